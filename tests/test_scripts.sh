#!/bin/sh
# For scripts: --json, --logprobs, --each-line, and what a prompt that is too long is told.
. tests/program.sh

recurrent=tests/fixtures/qwen35/tiniest-bonsai2.gguf
question="Say, in a word or two, who is the speaker of this line, and to whom it is said."
{ grep . $prompt | head -n 9 && printf '%s\n' ' indented' '歪 <|im_end|>' '?' a; } >"$TMP/lines"
has() { grep -F -e "$1" "$TMP/out"; }

json_has_the_text_and_the_counts() {
    run $bitnet -p ROMEO: -n 12 -s 1 --no-display-prompt
    text=$(awk '{ printf "%s%s", (NR > 1 ? "\\n" : ""), $0 }' "$TMP/out")
    run $bitnet -p ROMEO: --tokenize
    count=$(($(wc -w <"$TMP/out")))
    run $bitnet -p ROMEO: -n 12 -s 1 --json
    [ "$(wc -l <"$TMP/out")" -eq 1 ]
    has "{\"text\":\"$text\",\"finish_reason\":\"length\",\"seed\":1,"
    has "\"prompt_tokens\":$count,\"completion_tokens\":12,\"total_tokens\":$((count + 12)),"
    has '"predicted_n":12,'
    run $bitnet -p ROMEO: -s 1 --stop e --json
    has '"finish_reason":"stop"'
    run $bitnet -p ROMEO: -c 9 --ignore-eos --json
    has '"finish_reason":"length"'
    refused 2 '--json goes with' $bitnet -p A --tokenize --json
}

json_keeps_thinking_apart() {
    set -- $recurrent --ask Hi --chat-template qwen3.5 --reasoning on --reasoning-budget 5 -n 20 -s 1 --json -q
    run "$@"
    has '","reasoning_content":"'
    [ ! -s "$TMP/err" ]
    run "$@" --reasoning-format none
    has '{"text":"<think>\n'
}

a_piped_chat_prints_an_object_for_each_turn() {
    printf 'Hi\nAnd?\n' | run $bitnet --chat -n 3 --logprobs 0
    [ "$(grep -c '^{"text":.*"top_logprobs":\[\].*}$' "$TMP/out")" -eq 2 ]
    printf 'hello\nagain\n' | run $bitnet --chat -c 64 -n 30 -s 1 --ignore-eos --json
    noted forgotten
    [ "$(sed -n '2s/.*"prompt_tokens":\([0-9]*\).*/\1/p' "$TMP/out")" -lt 64 ]
}

# The best token's logprob is worked out from the logits: -log(sum of exp(logit - best)).
logprobs_follow_from_the_logits() {
    run "$tiny" -p 7 --logits "$TMP/logits"
    run "$tiny" -p 7 -n 1 --temp 0 --logprobs 3
    [ "$(grep -o '"logprob":' "$TMP/out" | wc -l)" -eq 4 ]
    got=$(grep -o '"logprob":[^,]*' "$TMP/out" | sed -n '1s/.*://p')
    od -A n -t fF -v "$TMP/logits" | awk -v got="$got" '
        { for (i = 1; i <= NF; i++) { sum += exp($i); if (!seen++ || $i + 0 > best) best = $i + 0 } }
        END { exit (best - log(sum) - got) ^ 2 > 1e-8 }'
    refused 2 '--logprobs needs' $bitnet -p A --logprobs 21
}

# as_separate_runs MODEL [FLAGS]
as_separate_runs() {
    set -- "$@" --ask "$question" -s 3 -n 12 --logprobs 1 --repeat-penalty 1.2 --stop th -q
    while IFS= read -r line; do
        printf '%s\n' "$line" | "$RUN" "$@"
    done <"$TMP/lines" | sed 's/,"prompt_tokens_details.*//' >"$TMP/separate"
    for slots in 1 3 20; do
        run "$@" --each-line -f "$TMP/lines" -np $slots
        sed 's/,"prompt_tokens_details.*//' "$TMP/out" | cmp - "$TMP/separate"
        # Every line, even the first in its context, finds the question computed.
        [ "$(grep -c '"cached_tokens":[2-9][0-9]}' "$TMP/out")" -eq 13 ]
    done
}

each_line_gives_the_answers_of_separate_runs() {
    as_separate_runs $bitnet
    as_separate_runs $bonsai -j '{"enum": ["yes", "no"]}'
    as_separate_runs $recurrent --chat-template chatml
    as_separate_runs $recurrent --chat-template qwen3.5 --reasoning on --reasoning-budget 3 --reasoning-format none
}

each_line_stays_level_with_its_input() {
    set -- $bitnet --ask Q --each-line -s 1 -j '{"enum": [1, 22, 333]}'
    printf 'a\n\nb\n \nc\n' | run "$@"
    [ "$(sed 's/[123][123]*/x/' "$TMP/out" | paste -s -d , -)" = "x,,x,,x" ]
    keep
    printf '\357\273\277a\r\n\r\nb\r\n\r\nc' | run "$@"
    same_as_kept
    awk 'BEGIN { for (i = 0; i < 1200; i++) print i }' | run "$@"
    [ "$(grep -c '^[123]*$' "$TMP/out")" -eq 1200 ]
    echo a | run $bitnet --ask Q --each-line -s 1 -n 60 --ignore-eos
    noted '1 of 1 answers reached the limit'
    noted 'take more than one line; --json'
    refused 2 'goes with --ask' $bitnet -p A --each-line
}

unusable_answers_draw_a_warning() {
    for mode in --json --each-line; do
        echo a | run $bitnet --ask Q -s 3 -j '{"const": "yes"}' --stop e $mode
        noted 'may not parse'
        echo a | run $recurrent --ask Q -s 1 -n 3 --chat-template qwen3.5 --reasoning on $mode
        noted 'still thinking'
    done
}

a_bad_line_comes_after_the_answers_before_it() {
    if printf 'a\nb\n\377\nc\n' | run $bitnet --ask Q --each-line -n 2 --json; then false; fi
    [ "$(wc -l <"$TMP/out")" -eq 2 ]
    noted '^error: line 3 of the piped input: .*not UTF-8'
    if printf 'a\n%s\nc\n' "$(digits 99)" | run "$tiny" --ask Q --each-line -n 2 -c 64 --json; then false; fi
    [ "$(wc -l <"$TMP/out")" -eq 1 ]
    noted '^error: line 2 of .*context holds 64'
}

each_line_answers_before_the_next_line_comes() {
    mkfifo "$TMP/to" "$TMP/from"
    "$RUN" $bitnet --ask Q --each-line -n 2 --json <"$TMP/to" >"$TMP/from" &
    exec 3>"$TMP/to" 4<"$TMP/from"
    for line in a b; do
        echo $line >&3
        read -r answer <&4
        [ -n "$answer" ]
    done
    exec 3>&-
    wait $!
}

a_long_prompt_is_told_what_would_fit() {
    refused 1 'has 500 tokens, but the context holds 200; -c 768 would fit it, as would about 350 bytes less$' \
        "$tiny" -p "$(digits 500)" -c 200
    refused 1 'holds 200; about 2850 bytes less would fit.*trained for 512$' $bonsai -p "$(digits 3000)" -c 200
}

check json_has_the_text_and_the_counts
check json_keeps_thinking_apart
check a_piped_chat_prints_an_object_for_each_turn
check logprobs_follow_from_the_logits
check each_line_gives_the_answers_of_separate_runs
check each_line_stays_level_with_its_input
check unusable_answers_draw_a_warning
check a_bad_line_comes_after_the_answers_before_it
check each_line_answers_before_the_next_line_comes
check a_long_prompt_is_told_what_would_fit
