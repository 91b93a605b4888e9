#!/bin/sh
# Lines that were written for llama.cpp, and input that would otherwise be lost in silence.
. tests/helpers/program.sh

# ---- Pasted lines

# The flags of PrismML's run_llama.sh, followed by those that its own tests add.
the_bonsai_launcher_line_runs() {
    run $bonsai --ask 'The meaning of life is' -c 256 -n 50 -s 1 --temp 0.5 --top-p 0.85 \
        --top-k 20 --min-p 0
    keep
    run -m $bonsai -ngl 99 -fa on -c 8192 --log-disable --temp 0.5 --top-p 0.85 --top-k 20 \
        --min-p 0 -c 256 -st -n 50 -p 'The meaning of life is' -s 1
    same_as_kept
    never_noted warning
    never_noted '^prompt:'
}

flags_that_change_no_result_are_accepted() {
    run $bitnet -p ROMEO: -n 20 -s 1 --top-k 9 --repeat-penalty 1.3
    keep
    run -fa $bitnet --color -p ROMEO: -n 20 -s 1 --top_k 9 --repeat_penalty=1.3 -fa on --jinja \
        --color off --mlock --no-warmup --simple-io -tb 4 -ub 512 -sm row --no-context-shift \
        --keep -1 -ngl all --typical 1.0 --mirostat 0 -ctk f16 --dry_multiplier 0.0 --dry-base 2 \
        --no-display-prompt --display-prompt --in-prefix '' --flash-attn=auto
    same_as_kept
    never_noted warning
}

flags_that_would_change_the_result_are_refused() {
    refused 2 'no option --mirostat 2 (only "0" is accepted)' $bitnet -p A --mirostat 2
    refused 2 '-ctk q4_0 (only int16 and q8_0.*-ctv bf16 (' $bitnet -p A -ctk q4_0 -ctv bf16
    refused 2 '--in-prefix 0 (only ""' $bitnet -p A --in-prefix 0
    refused 2 '--mirostat needs a value' $bitnet -p A --mirostat
    refused 2 '--mlock takes no value' $bitnet -p A --mlock=1
}

all_unknown_flags_are_named_at_once() {
    refused 2 'no options --lora, --sead (did you mean --seed?), --typical 0.9 (.*), -hf, --yarn;' \
        $bitnet --lora a.gguf -n x --sead -1 -p --text --typical 0.9 -hf --yarn=3
}

r_is_a_stop_string_outside_bench() {
    run $bitnet -p ROMEO: -n 80 -s 1
    cp "$TMP/out" "$TMP/whole"
    run $bitnet -p ROMEO: -n 80 -s 1 --stop ' the'
    keep
    if cmp "$TMP/kept" "$TMP/whole"; then false; fi
    run $bitnet -p ROMEO: -n 80 -s 1 -e -r User: -r '\x20the'
    same_as_kept
    run $bitnet -p ROMEO: -n 80 -s 1 --reverse-prompt ' the'
    same_as_kept
    run "$tiny" --bench -p 1 -n 0 -r 2 --json
    grep '"repetitions": 2,' "$TMP/out"
    refused 2 '-r needs a whole number' "$tiny" --bench -r User:
}

single_turn_sends_the_prompt_as_a_message() {
    run $bitnet --tokenize --ask Hi -sys Brief.
    keep
    run $bitnet --tokenize -cnv -st -p Hi -sys Brief.
    same_as_kept
    echo Hi | run $bitnet --tokenize -st -sys Brief.
    same_as_kept
    run $bitnet -st -no-cnv -p Hi -n 0
    printed Hi
    run tests/fixtures/llama-i2_s.gguf -st -p Hi -n 0 # it has no chat format
    printed Hi
}

a_file_gives_the_system_prompt() {
    printf '\357\273\277Be\r\nbrief.\r\n' >"$TMP/system"
    run $bitnet --tokenize --ask Hi -sys "$(printf 'Be\nbrief.')"
    keep
    run $bitnet --tokenize --ask Hi -sysf "$TMP/system"
    same_as_kept
    run $bitnet --ask Hi -sysf "$TMP/system" -n 20 -s 1
    keep
    echo Hi | run $bitnet --chat -sysf "$TMP/system" -n 20 -s 1
    same_as_kept
    refused 2 'not both' $bitnet --ask Hi -sys A -sysf "$TMP/system"
    refused 1 'nowhere: No such file' $bitnet --chat -sysf "$TMP/nowhere"
}

# ---- Sampling. In the demo models, token 0 is ! and token 1 is ".

# The biases put ! 50 above ", and both far above the rest, whatever the model itself prefers.
two_tokens() { run $bonsai -n 6 --temp 0 --no-display-prompt -l 0+500 --logit-bias=1+450 "$@"; }

biases_and_penalties_reach_the_sampler() {
    two_tokens -p A
    printed '!!!!!!'
    two_tokens -p A -l 0-inf
    printed '""""""'
    two_tokens -p A --presence-penalty 100
    printed '!"!!!!'
    two_tokens -p A --frequency-penalty 100
    printed '!"!"!"'
    two_tokens -p A --presence-penalty 100 --repeat-last-n 1
    printed '!"!"!"'
    two_tokens -p A --presence-penalty 100 --repeat-last-n 0
    printed '!!!!!!'
    two_tokens -p "!$(digits 70)" --presence-penalty 100 -n 1
    printed '!'
    two_tokens -p "!$(digits 70)" --presence-penalty 100 -n 1 --repeat-last-n -1
    printed '"'
    for bias in 5 5+ +1 5+1x 5+nan 5+inf 5=1 99999999999+1; do
        refused 2 '--logit-bias needs' $bonsai -p A -l $bias
    done
    if run $bonsai -p A -l 5000+1; then false; fi
    noted '^error: .*no token 5000'
}

# Token 1021 is the start token, and 1023 ends a turn. Each token can win once.
special_tokens_are_shown_but_not_remembered() {
    printf 'A\nB\n' >"$TMP/messages"
    set -- $bitnet --chat --temp 0 --presence-penalty 100 --repeat-last-n 3 \
        -l 0+500 -l 1021+470 -l 1+440 -l 1023+420
    run "$@" <"$TMP/messages"
    printed "$(printf '!"\n!"')"
    sed -n 's/^prompt: \([0-9]*\) .*/\1/p' "$TMP/err" >"$TMP/kept"
    run "$@" --special <"$TMP/messages"
    printed "$(printf '!<|begin_of_text|>"<|eot_id|>\n!<|begin_of_text|>"<|eot_id|>')"
    sed -n 's/^prompt: \([0-9]*\) .*/\1/p' "$TMP/err" | cmp - "$TMP/kept"
    printf 'A\n/save %s\n' "$TMP/stopped.json" >"$TMP/messages"
    run "$@" --special --stop 'text|>"' <"$TMP/messages"
    printed '!<|begin_of_'
    grep '"assistant", "content": "!"}' "$TMP/stopped.json"
}

# The second reply fills the context while it is still the start of the stop string.
a_stop_string_is_seen_across_forgetting() {
    printf '%s\nB\n' "$(digits 54)" >"$TMP/messages"
    run $bitnet --chat -c 96 -l 0+500 --stop "$(digits 30 | tr 0 !)" <"$TMP/messages"
    noted forgotten
    printf '\n\n' | cmp - "$TMP/out"
}

# ---- Input that is ignored

# warned ADVICE ARGUMENTS...: the run succeeds, and --quiet leaves exactly this one line.
warned() {
    advice=$1
    shift
    run "$@" -q
    [ "$(wc -l <"$TMP/err")" -eq 1 ]
    noted "$advice"
}

silent() {
    run "$@" -q
    [ ! -s "$TMP/err" ]
}

# The pipe is open for writing too, so it never ends, and a read of it would wait for ever.
unread_input_is_pointed_out_and_left_alone() {
    mkfifo "$TMP/pipe"
    exec 3<>"$TMP/pipe"
    silent $bitnet -p Summarise: -n 0 <&3
    echo text >&3
    warned 'piped input is ignored beside -p.*--ask' $bitnet -p Summarise: -n 0 <&3
    printed Summarise:
    warned 'ignored beside -f' $bitnet -f $prompt --tokenize <&3
    warned 'ignored beside -f' $bitnet --ask A -f $prompt --tokenize <&3
    read -r line <&3
    [ "$line" = text ]
    warned 'ignored beside -p' $bitnet -p A -n 0 <$prompt
    silent $bitnet -f /dev/stdin -n 0 <$prompt
}

a_repeated_text_is_pointed_out() {
    echo first >"$TMP/a"
    echo second >"$TMP/b"
    warned '-f is given more than once' $bitnet -f "$TMP/a" -f "$TMP/b" -n 0
    printed second
    warned '--prompt is given more than once' $bitnet -p a --prompt b -n 0
    warned '--system is given' $bitnet --ask a -sys a --system b --tokenize
    warned '-m is given' -m $bonsai -m $bitnet -p a -n 0
    silent $bitnet -p a -n 9 -n 0 -s 1 -s 2 # a launcher's settings are there to be overridden
}

empty_input_is_pointed_out() {
    : >"$TMP/empty"
    silent $bitnet --ask Summarise --tokenize
    keep
    : | warned 'piped input is empty' $bitnet --ask Summarise --tokenize
    same_as_kept
    warned 'empty is empty' $bitnet --ask Summarise -f "$TMP/empty" --tokenize
    warned 'so the system prompt is too' $bitnet --ask A -sysf "$TMP/empty" --tokenize
    : | warned 'starts from nothing' $bitnet -n 1
    warned 'no message.*--ask' $bitnet -cnv -p 'Who are you?'
}

literal_escapes_are_pointed_out() {
    warned 'add -e' $bitnet -p 'a\nb' -n 0
    printed 'a\nb'
    warned 'add -e' $bitnet -p a --stop '\n' -n 0
    warned 'add -e' $bitnet --ask 'a\tb' --tokenize
    warned 'add -e' $bitnet --ask a --system 'a\n' --tokenize
    warned '-e does not apply to files' $bitnet -e -f $prompt -n 0
    warned '--no-escape is ignored' $bitnet -e --no-escape -p a -n 0
    silent $bitnet -p 'a\nb' -n 0 --no-escape
    silent $bitnet -p 'a\\nb' -n 0 -e
    silent $bitnet -p 'C:\Users' -n 0
}

a_text_that_ends_at_once_is_pointed_out() {
    warned 'ended the text at once; a question needs --ask' $bonsai -p 'Why?' -l 1018+500
    printed 'Why?'
    silent $bonsai -p 'Why?' -l 0+500 -l 1018+450 --presence-penalty 100
}

flags_of_another_mode_are_pointed_out() {
    warned 'ignores -n, --temp; leave them out' $bitnet -p A --tokenize --temp 0 -n 3
    warned 'ignores -p; leave it out' $bitnet -p A --info
    warned 'ignores -j;' $bitnet --info -j '{}'
    warned 'ignores -j;' $bitnet -p A --tokenize -j '{}'
    warned 'ignores -jf;' $bitnet --info -jf "$TMP/none"
    warned 'ignores --prompt-cache;' $bitnet --info --prompt-cache README.md
    warned 'ignores -st;' $bitnet --info -st
    warned 'ignores the --reasoning flags;' $bitnet --info --reasoning off
    warned 'ignores --display-prompt;' $bitnet --ask A --stop e --display-prompt
    warned 'ignores --display-prompt;' $bitnet -p A -n 1 --json --display-prompt
}

flags_of_pasted_lines_are_pointed_out() {
    warned '-f and -c are ignored' tests/fixtures/llama-mixed.gguf -f $prompt -c 9 --chunks 1 \
        --kl-divergence-base tests/fixtures/llama-mixed.kld
    warned '-i is ignored.*--chat' $bitnet -p A -n 0 -i
    printed A
}

check the_bonsai_launcher_line_runs
check flags_that_change_no_result_are_accepted
check flags_that_would_change_the_result_are_refused
check all_unknown_flags_are_named_at_once
check r_is_a_stop_string_outside_bench
check single_turn_sends_the_prompt_as_a_message
check a_file_gives_the_system_prompt
check biases_and_penalties_reach_the_sampler
check special_tokens_are_shown_but_not_remembered
check a_stop_string_is_seen_across_forgetting
check unread_input_is_pointed_out_and_left_alone
check a_repeated_text_is_pointed_out
check empty_input_is_pointed_out
check literal_escapes_are_pointed_out
check a_text_that_ends_at_once_is_pointed_out
check flags_of_another_mode_are_pointed_out
check flags_of_pasted_lines_are_pointed_out
