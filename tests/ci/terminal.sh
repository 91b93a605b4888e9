#!/bin/sh
# The chat in a real terminal, which tmux provides. .ci/run calls this.
. tests/helpers/program.sh

export LC_ALL=C.UTF-8
saved=$TMP/saved.json
tmux() { command tmux -u -f /dev/null -S "$TMP/socket" "$@"; }
cleanup() { tmux kill-server 2>/dev/null; }
keys() { tmux send-keys "$@"; }
type_text() { keys -l -- "$1"; }
screen() { tmux capture-pane -p; }

# await COMMAND...: gives the terminal twenty seconds to get there.
await() {
    for _ in $(seq 1000); do
        "$@" >/dev/null 2>&1 && return
        sleep 0.02
    done 2>/dev/null
    screen | grep . | tail -n 5
    return 1
}

shows() { screen | grep -e "$1"; }
last_row_is() { [ "$(screen | grep . | tail -n 1)" = "$1" ]; }
cursor_is_at() { [ "$(tmux display -p '#{cursor_x}')" -eq "$1" ]; }
has_run() { type_text "$1" && keys Enter; }

# The shell is dash, which leaves the terminal's settings as a program has left them.
open_terminal() {
    [ ! -S "$TMP/socket" ] || tmux new-session -d -s spare
    tmux kill-session -t main 2>/dev/null || true
    tmux new-session -d -s main -x 60 -y 20 "PS1='$ ' dash"
    tmux kill-session -t spare 2>/dev/null || true
    await last_row_is '$'
}

start_chat() {
    has_run "clear; $RUN $bitnet -s 1 -t 1 $*"
    await last_row_is '>'
}

# send [TEXT]: and waits for the next mark.
send() {
    type_text "${1:-}"
    await shows '^[> ] .'
    keys Enter
    await last_row_is '>'
}

save() {
    rm -f "$saved"
    send "/save $saved"
    await test -f "$saved"
}

was_sent() { grep -F "{\"role\": \"user\", \"content\": \"$1\"}" "$saved"; }

chinese_and_emoji_are_edited_in_place() {
    open_terminal
    start_chat -n 4
    type_text '你好世界😀!'
    keys Left Left BSpace
    await last_row_is '> 你好世😀!'
    await cursor_is_at 8
    type_text '间'
    keys Home DC End BSpace
    await last_row_is '> 好世间😀'
    await cursor_is_at 10
    type_text "$(digits 48)尾"
    await last_row_is '  尾'
    keys Home
    await cursor_is_at 2
    send
    save
    was_sent "好世间😀$(digits 48)尾"
}

history_brings_messages_back() {
    open_terminal
    start_chat -n 4
    send first
    type_text "two\\"
    keys Enter
    await last_row_is "> two"
    send lines
    type_text unsent
    keys Up Up
    await last_row_is '> first'
    type_text ' edited'
    keys Down Down
    await last_row_is '> unsent'
    keys C-c
    await last_row_is '>'
    keys Up Up Up
    send ' again'
    save
    was_sent 'two\nlines'
    was_sent 'first edited again'
    if was_sent unsent; then false; fi
}

# Each paste is over 20 KB, and every second one is a single line.
fifty_long_pastes_lose_nothing() {
    open_terminal
    start_chat -n 1 -c 16384 -q
    for round in $(seq 50); do
        awk -v round="$round" 'BEGIN {
            for (i = 0; i < 1500; i++) printf "the king 歪%d%s", round, (round % 2 && i % 5 == 4 ? "\n" : " ")
            printf "end"
        }' >"$TMP/paste"
        tmux load-buffer "$TMP/paste"
        tmux paste-buffer -p
        await shows 'end$'
        send
        save
        was_sent "$(awk '{ printf "%s%s", (NR > 1 ? "\\n" : ""), $0 }' "$TMP/paste")" >/dev/null
        send /clear
    done 2>/dev/null
}

a_paste_without_marks_stays_together() {
    open_terminal
    start_chat -n 1
    printf 'one\ntwo\nthree' | tmux load-buffer -
    tmux paste-buffer
    await last_row_is '  three'
    send
    save
    was_sent 'one\ntwo\nthree'
}

a_chat_goes_on_after_save_quit_and_load() {
    open_terminal
    start_chat -n 8
    send 'Who goes there?'
    save
    mv "$saved" "$TMP/before.json"
    keys C-d
    await last_row_is '$'
    start_chat -n 8
    send "/load $TMP/before.json"
    send "/load $prompt"
    shows '^error: '
    send 'And then?'
    save
    was_sent 'Who goes there?'
    was_sent 'And then?'
}

# The program is stopped in its reply, so that the keys wait for it.
another_chats_file_takes_two_saves_even_typed_ahead() {
    open_terminal
    has_run "clear; sh -c 'echo \$\$ >$TMP/pid; exec $RUN $bitnet -t 1 -s 1 --ignore-eos -n 4000 -c 8192' | cat"
    await last_row_is '>'
    cp tests/fixtures/chat-1.json "$saved"
    has_run Speak
    await shows '^[A-Z]*:$'
    kill -s STOP "$(cat "$TMP/pid")"
    keys "/save $saved" Enter "/save $TMP/other.json" Enter
    kill -s CONT "$(cat "$TMP/pid")"
    await test -f "$TMP/other.json"
    await shows 'holds another'
    cmp tests/fixtures/chat-1.json "$saved"
    send "/save $saved"
    send "/save $saved"
    await was_sent Speak
}

a_failed_turn_loses_no_chat() {
    open_terminal
    cp $bitnet "$TMP/live.gguf"
    has_run "clear; $RUN $TMP/live.gguf -s 1 -t 1 -n 4"
    await last_row_is '>'
    send first
    touch "$TMP/live.gguf"
    send touched
    : >"$TMP/live.gguf"
    for line in cut /regen "/read $prompt"; do
        keys C-l
        send "$line"
        await shows '^error: .*has changed'
    done
    save
    was_sent first
    was_sent touched
    if was_sent cut; then false; fi
}

a_backslash_continues_a_message_without_the_editor() {
    open_terminal
    has_run "clear; TERM=dumb $RUN $bitnet -t 1 -n 1"
    await last_row_is '>'
    has_run "a\\"
    sleep 1 # a line that follows at once is taken for a paste, which keeps its backslash
    has_run b
    await last_row_is '>'
    save
    was_sent 'a\nb'
}

replies_wrap_at_words() {
    open_terminal
    tmux resize-window -x 24 -y 100
    run $bitnet --ask Speak -s 1 -n 100
    grep '.\{30\}' "$TMP/out"
    has_run "clear; $RUN $bitnet --ask Speak -s 1 -n 100 2>/dev/null"
    await last_row_is '$'
    await shows "$(tail -c 4 "$TMP/out")"
    [ "$(screen | sed '/^\$$/d' | tr -s ' \n' '  ' | sed 's/^ //')" = "$(tr -s ' \n' '  ' <"$TMP/out" | sed 's/^ //')" ]
}

settings() { stty -g -F "$(tmux display -p '#{pane_tty}')"; }
settings_are() { [ "$(settings)" = "$1" ]; }

# A terminal that still marked pastes would hand the marks to the shell.
is_restored() {
    await settings_are "$usual"
    rm -f "$TMP/pasted"
    echo "touch $TMP/pasted" | tmux load-buffer -
    await last_row_is '$'
    tmux paste-buffer -p
    await test -f "$TMP/pasted"
}

every_exit_restores_the_terminal() {
    open_terminal
    usual=$(settings)
    has_run "PS1='
$ '"
    for way in /exit TERM HUP QUIT SEGV; do
        has_run "clear; sh -c 'ulimit -c 0; echo \$\$ >$TMP/pid; exec $RUN $bitnet'"
        await last_row_is '>'
        if settings_are "$usual"; then false; fi
        case $way in
        /*) has_run $way ;;
        *) kill -s $way "$(cat "$TMP/pid")" ;;
        esac
        is_restored
    done
}

ctrl_z_restores_it_until_fg() {
    open_terminal
    usual=$(settings)
    start_chat -n 4
    type_text before
    await last_row_is '> before'
    keys C-z
    is_restored
    has_run fg
    await last_row_is '> before'
    keys Home
    send 'after '
    save
    was_sent 'after before'
}

ctrl_c_stops_a_reply() {
    open_terminal
    start_chat --ignore-eos -c 100000
    has_run Speak
    await shows '^[A-Z]*:$'
    keys C-c
    await last_row_is '>'
    save
    was_sent Speak
}

# The prompt would take many minutes. This terminal is narrow, and the line must not move down.
a_long_prompt_shows_its_progress() {
    open_terminal
    digits 400000 >"$TMP/long"
    has_run "clear; $RUN $bonsai -t 1 -c 1000000 -n 4"
    await last_row_is '>'
    send "/read $TMP/long"
    has_run Why?
    await shows '^reading the prompt: [0-9]*%, [0-9]*:[0-5][0-9] left$'
    row=$(tmux display -p '#{cursor_y}')
    first=$(shows 'left$')
    await has_changed "$first"
    [ "$(tmux display -p '#{cursor_y}')" -eq "$row" ]
    keys C-c
    await last_row_is '>'
    shows '^> Why?$'
    if shows 'reading\|left$'; then false; fi
}

has_changed() { shows 'left$' | grep -vxF "$1"; }

# The cache grows by 4,096 tokens, in 17 MB, and there is room for one such step.
a_chat_outlasts_a_lack_of_memory() {
    open_terminal
    has_run "clear; sh -c 'echo \$\$ >$TMP/pid; exec $RUN $bonsai -t 1 -c 20000 -n 100 -l 65+1000'"
    await last_row_is '>'
    send first
    pid=$(cat "$TMP/pid")
    prlimit --pid "$pid" --as=$(($(awk '/^VmSize/ { print $2 }' "/proc/$pid/status") * 1024 + 8000000))
    digits 5000 >"$TMP/long"
    send "/read $TMP/long"
    send refused
    await shows '^error: out of memory'
    digits 3900 >"$TMP/long"
    send "/read $TMP/long"
    keys C-l
    send 'cut short'
    await shows '^error: out of memory'
    save
    was_sent first
    was_sent "$(digits 3900)\\n\\ncut short"
    [ "$(grep -c '"assistant", "content": "..' "$saved")" -eq 2 ]
    if grep refused "$saved"; then false; fi
    send /clear
    send again
    save
    was_sent again
}

a_missing_model_is_offered() {
    open_terminal
    echo "far.gguf file://$PWD/$bitnet $(wc -c <$bitnet) $(sha256sum <$bitnet | cut -c 1-64) MIT" >"$TMP/list"
    has_run "export BITRUN_MODEL_LIST=$TMP/list BITRUN_MODELS=$TMP/models"
    for answer in n ''; do
        [ ! -e "$TMP/models/far.gguf" ]
        has_run "clear; $RUN far"
        await shows 'Y/n'
        has_run "$answer"
        [ -z "$answer" ] || await last_row_is '$'
    done
    await last_row_is '>'
    cmp $bitnet "$TMP/models/far.gguf"
}

check chinese_and_emoji_are_edited_in_place
check history_brings_messages_back
check fifty_long_pastes_lose_nothing
check a_paste_without_marks_stays_together
check a_chat_goes_on_after_save_quit_and_load
check another_chats_file_takes_two_saves_even_typed_ahead
check a_failed_turn_loses_no_chat
check a_backslash_continues_a_message_without_the_editor
check replies_wrap_at_words
check every_exit_restores_the_terminal
check ctrl_z_restores_it_until_fg
check ctrl_c_stops_a_reply
check a_long_prompt_shows_its_progress
check a_chat_outlasts_a_lack_of_memory
check a_missing_model_is_offered
