#!/bin/sh
# The program never harms its input, leaves nothing behind, and notices when the model changes.
. tests/program.sh

# shellcheck disable=SC2094 # reading and writing one file is the mistake under test
an_output_never_overwrites_an_input() {
    model=$TMP/copy.gguf text=$TMP/text.part
    cp "$tiny" "$model"
    echo 123 >"$text"
    ln -s "$model" "$TMP/soft"
    ln "$model" "$TMP/hard"
    ln -s "$model" "$TMP/other.part"
    for output in "$model" "$TMP/./copy.gguf" "$TMP/soft" "$TMP/hard" "$TMP/other"; do
        refused 1 'would overwrite the model' "$model" -p a --logits "$output"
    done
    refused 1 'would overwrite the model' "$TMP/soft" -p a --logits "$model"
    for output in "$text" "$TMP/text"; do
        refused 1 'would overwrite the prompt file' "$model" -f "$text" --logits "$output"
        refused 1 'the system prompt file' "$model" --ask a -sysf "$text" --logits "$output"
        refused 1 'the file at stdin' "$model" --logits "$output" <"$text"
    done
    if "$RUN" "$model" -p a -n 1 >>"$model" 2>"$TMP/err"; then false; fi
    noted 'redirected into a file that this run reads'
    cmp "$model" "$tiny"
    [ "$(cat "$text")" = 123 ]
    run "$model" -p a --logits /dev/null </dev/null # a device may be both
}

# The unfinished file is a pipe here, so the run waits in the middle of writing it.
a_killed_run_leaves_nothing() {
    echo earlier >"$TMP/logits"
    mkfifo "$TMP/logits.part"
    "$RUN" $bonsai -f $prompt --logits "$TMP/logits" &
    pid=$!
    exec 3<"$TMP/logits.part"
    dd bs=1 count=1 of=/dev/null <&3
    kill $pid
    wait $pid && status=0 || status=$?
    [ "$(kill -l "$status")" = TERM ]
    [ ! -e "$TMP/logits.part" ]
    [ "$(cat "$TMP/logits")" = earlier ]
}

# chat_around COMMAND...: runs the command between two turns of a chat with $TMP/live.gguf. What is
# printed after the first turn is left in $TMP/out and $TMP/err.
chat_around() {
    rm -f "$TMP/messages" "$TMP/notes" "$TMP/live.gguf"
    mkfifo "$TMP/messages" "$TMP/notes"
    cp $bitnet "$TMP/live.gguf"
    touch -t 202001010000 "$TMP/live.gguf" # so that a coarse clock still shows a change
    "$RUN" "$TMP/live.gguf" --chat -n 8 -s 1 -t 3 <"$TMP/messages" >"$TMP/both" 2>"$TMP/notes" &
    pid=$!
    exec 3>"$TMP/messages" 4<"$TMP/notes"
    echo Hi >&3
    while read -r line <&4 && [ "${line#prompt:}" = "$line" ]; do :; done
    first=$(wc -c <"$TMP/both")
    "$@"
    echo 'And then?' >&3
    exec 3>&-
    cat <&4 >"$TMP/err"
    wait $pid && status=0 || status=$?
    tail -c +$((first + 1)) "$TMP/both" >"$TMP/out"
}

# reported_the_change [CAUSE]
reported_the_change() {
    [ "$status" -eq 1 ]
    [ ! -s "$TMP/out" ]
    [ "$(wc -l <"$TMP/err")" -eq 1 ]
    grep -E "^error: .*the model file (${1:-has changed})" "$TMP/err"
}

a_model_that_is_cut_ends_the_chat() {
    for size in 0 300000; do
        chat_around dd if=/dev/null of="$TMP/live.gguf" bs=1 seek=$size
        reported_the_change
    done
}

a_model_that_is_overwritten_ends_the_chat() {
    chat_around cp $bonsai "$TMP/live.gguf"
    reported_the_change
    chat_around dd if=/dev/zero of="$TMP/live.gguf" bs=4096 seek=20 count=40 conv=notrunc
    reported_the_change
}

# The run keeps the old file, which nobody has written to.
a_model_that_is_replaced_does_no_harm() {
    chat_around true
    keep
    cp $bonsai "$TMP/new.gguf"
    chat_around mv "$TMP/new.gguf" "$TMP/live.gguf"
    [ "$status" -eq 0 ]
    same_as_kept
}

# The prompt takes many passes, and would end long after the cut. The warning about so large
# a context comes just before them.
a_model_that_is_cut_during_a_pass_gives_one_line() {
    cp $bitnet "$TMP/cut.gguf"
    mkfifo "$TMP/stderr"
    "$RUN" "$TMP/cut.gguf" -p "$(digits 20000)" -c 30000 -q -t 3 --ignore-eos \
        >"$TMP/out" 2>"$TMP/stderr" &
    pid=$!
    exec 3<"$TMP/stderr"
    read -r line <&3
    cmp $bitnet "$TMP/cut.gguf" # which also lets the first pass begin
    : >"$TMP/cut.gguf"
    cat <&3 >"$TMP/err"
    wait $pid && status=0 || status=$?
    reported_the_change 'has changed|can no longer be read'
}

check an_output_never_overwrites_an_input
check a_killed_run_leaves_nothing
check a_model_that_is_cut_ends_the_chat
check a_model_that_is_overwritten_ends_the_chat
check a_model_that_is_replaced_does_no_harm
check a_model_that_is_cut_during_a_pass_gives_one_line
