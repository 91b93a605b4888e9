#!/bin/sh
# The command line that run.c has by itself, in the core build, against that of the full program.
. tests/helpers/program.sh

full=$RUN
core=$BUILD/core_run
RUN=$core

in_full() {
    RUN=$full
    "$@"
    RUN=$core
}

# Both programs succeed, and print the same text.
agree() {
    in_full run "$@"
    keep
    run "$@"
    same_as_kept
}

# The flags change the text, in the same way in both.
have_effect() {
    run $bonsai -p 'ROMEO: the the' -n 40 -s 1
    cp "$TMP/out" "$TMP/plain"
    agree $bonsai -p 'ROMEO: the the' -n 40 -s 1 "$@"
    if cmp "$TMP/out" "$TMP/plain"; then false; fi
}

each_flag_gives_the_full_programs_text() {
    for flags in '-n 7' '--n-predict 0' '--predict 1' '-c 16' '--ctx-size 20 -n -2' '-s 2' \
        '--seed 999999999999999999' '--temp 0' '-temp 2' '--temperature 0.2' '--top-k 2' \
        '--top-p 0.3' '--min-p 0.6' '--repeat-penalty 3' '--presence-penalty 4' \
        '--frequency-penalty -1' '-l 5+20' '--logit-bias 5+20 -l 6+21 -l 6-inf' '--prompt A'; do
        # shellcheck disable=SC2086
        have_effect $flags
    done
    agree -m $bitnet -p '<|begin_of_text|>é' -n 9 -s 1 -t 3 --kernels scalar
    noted 'kernels scalar'
    agree --model $bitnet -p '' -n 9 -s 1 --threads -1
}

# Tokens 0 and 1 are ! and ", and 1023 ends a turn.
the_window_and_the_end_token_are_the_same_too() {
    set -- $bitnet -p "!$(digits 70)" --temp 0 -l 0+500 -l 1+450 --presence-penalty 100 -n 1
    agree "$@"
    printed "!$(digits 70)!"
    agree "$@" --repeat-last-n -1
    printed "!$(digits 70)\""
    agree $bitnet -p A -l 1023+500 -l 0+400 -n 3
    printed A
    agree $bitnet -p A -l 1023+500 -l 0+400 -n 3 --ignore-eos
    printed 'A!!!'
}

cache_types_are_the_same_too() {
    set -- $bonsai -p ROMEO: -n 400 -s 1 --temp 3 --top-k 0 --top-p 1 --min-p 0 --ignore-eos
    for flags in '' '-ctk q8_0' '-ctv q8_0'; do
        # shellcheck disable=SC2086
        agree "$@" $flags
        cksum <"$TMP/out"
    done >"$TMP/sums"
    [ "$(sort -u "$TMP/sums" | wc -l)" -eq 3 ]
}

# Each row has a flag, the two ends of its range, and values that are just outside or malformed.
both_have_the_same_ranges() {
    while read -r flag least most bad; do
        agree $bonsai -p A -s 1 "$flag" "$least" -n 1 </dev/null
        agree $bonsai -p A -s 1 "$flag" "$most" -n 1 -c 8 -t 1 </dev/null
        for value in $bad '' 1x nan; do
            refused 2 needs $bonsai -p A "$flag" "$value"
            in_full refused 2 needs $bonsai -p A "$flag" "$value"
        done
    done <<END
-n -2 2147483647 -3 2147483648 1.5
-t -1 512 -2 513
-c 0 1048576 -1 1048577
--temp 0 1000 -0.1 1001 0,5
--top-k 0 2147483647 -1 0.5
--top-p 0 1 -0.1 1.1
--min-p 0 1 -0.1 1.1
--repeat-penalty 0.01 100 0.009 101
--presence-penalty -100 100 -101 101
--frequency-penalty -100 100 -101 101
--repeat-last-n -1 2147483647 -2
-s 0 999999999999999999 -2 1000000000000000000
-ctk f16 q8_0 q4_0 bf16
--cache-type-v int16 int8 f32 Q8_0
-l 0-inf 5+1e9 5 5+ +1 5+1x 5+nan 5+inf 9999999999+1
END
}

other_flags_are_refused() {
    refused 2 'core build.* --ask;' $bonsai --ask A
    refused 2 'core build.* --info;' $bonsai --info
    refused 2 'core build.* --top;' $bonsai -p A --top 1
    refused 2 'core build.*-p PROMPT' $bonsai
    refused 2 'core build.*a model' -p A
    refused 2 '-p needs a value' $bonsai -p
    refused 2 'unexpected argument "B"' $bonsai -p A B
    refused 2 'scalar' $bonsai -p A --kernels none
    run --help
    grep 'core build' "$TMP/out"
}

failures_print_no_text() {
    refused 1 'missing.gguf' "$TMP/missing.gguf" -p A
    refused 1 'not UTF-8' $bonsai -p "$(printf 'A\377')"
    ends_with 1 run $bonsai -p A -l 5000+1
    noted '^error: .*no token 5000'
    [ ! -s "$TMP/out" ]
}

the_seed_and_the_speed_are_shown() {
    run $bitnet -p A -n 20 --ignore-eos
    [ "$(generated)" -eq 20 ]
    keep
    in_full run $bitnet -p A -n 20 --ignore-eos -s "$(sed -n 's/.* seed //p' "$TMP/err")"
    same_as_kept
}

check each_flag_gives_the_full_programs_text
check the_window_and_the_end_token_are_the_same_too
check cache_types_are_the_same_too
check both_have_the_same_ranges
check other_flags_are_refused
check failures_print_no_text
check the_seed_and_the_speed_are_shown
