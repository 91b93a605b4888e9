#!/bin/sh
# The KV cache's types, the advice to use int8, and memory that runs out while the cache grows.
. tests/helpers/program.sh

recurrent=tests/fixtures/qwen35/tiniest-bonsai2.gguf
cache=$TMP/cache
advice='int8 KV cache.* (-ctk q8_0 -ctv q8_0)'
int8() { run "$@" -ctk q8_0 -ctv q8_0; }
without_counts() { sed 's/"line":[0-9]*,//; s/,"usage".*//' "$TMP/out"; }
cached() { sed 's/.*"cached_tokens":\([0-9]*\).*/\1/' "$TMP/out"; }

# ---- The types

keys_and_values_each_have_a_type() {
    while read -r name flags; do
        # shellcheck disable=SC2086 # a list of words
        run $bonsai -f $prompt --logits "$TMP/logits" $flags
        noted "context 512$(echo "$name" | tr _ ' ') seed" >&2
        echo "$name $(cksum <"$TMP/logits")"
    done >"$TMP/sums" <<END
,
, -ctk f16 -ctv int16
, -ctk q8_0 --cache-type-k=int16
_with_int8_keys, -ctk q8_0
_with_int8_keys, --cache-type-k int8 -ctv f16
_with_int8_values, --cache-type-v q8_0
_with_int8_keys_and_values, -ctk int8 -ctv q8_0
END
    [ "$(sort -u "$TMP/sums" | wc -l)" -eq 4 ]
    [ "$(cut -d ' ' -f 2 "$TMP/sums" | sort -u | wc -l)" -eq 4 ]
}

every_mode_takes_them() {
    for flags in "$bonsai --perplexity -c 64 -f $prompt" "$bonsai --info" \
        "$bonsai --chat -n 2 -s 1 --logprobs 1" 'tests/fixtures/embedding/model.gguf --embed' \
        'tests/fixtures/llama-mixed.gguf --kl-divergence-base tests/fixtures/llama-mixed.kld'; do
        # shellcheck disable=SC2086 # a list of words
        echo 'Who goes there?' | run $flags
        without_counts >"$TMP/kept"
        # shellcheck disable=SC2086 # a list of words
        echo 'Who goes there?' | int8 $flags
        if without_counts | cmp - "$TMP/kept"; then false; fi
    done
}

# The logprobs show the bits. The lines are longer than a block of the cache.
int8_gives_one_text() {
    for n in 1 2 3 4 5; do echo "$n $(digits $((n * 37)))"; done >"$TMP/lines"
    for model in $bonsai $recurrent; do
        set -- "$model" --chat-template chatml --ask Why? -c 512 -n 8 -s 1 --ignore-eos --logprobs 2
        while read -r line; do
            echo "$line" | int8 "$@" --no-draft -t 1
            without_counts
        done <"$TMP/lines" >"$TMP/alone"
        int8 "$@" --each-line -np 3 -b 19 -t 2 <"$TMP/lines"
        without_counts | cmp - "$TMP/alone"
        rm -f "$cache"
        while read -r line; do
            echo "$line" | int8 "$@" --prompt-cache "$cache"
            echo "$line" | int8 "$@" --prompt-cache "$cache" --kernels scalar
            [ "$(cached)" -gt 37 ]
            without_counts
        done <"$TMP/lines" >"$TMP/cached"
        cmp "$TMP/cached" "$TMP/alone"
    done
}

# The bias makes every token the same, so that every guess is right.
drafts_keep_its_bits() {
    set -- $bitnet -p A -n 150 --temp 0 -s 1 -l 300+1000
    int8 "$@"
    noted 'drafts: [1-9]'
    int8 "$@" --logprobs 2
    without_counts >"$TMP/kept"
    int8 "$@" --logprobs 2 --no-draft
    without_counts | cmp - "$TMP/kept"
}

a_prompt_cache_of_other_types_is_replaced() {
    rm -f "$cache"
    set -- $bonsai -f $prompt -n 2 -s 1 --logprobs 2
    int8 "$@"
    without_counts >"$TMP/kept"
    run "$@" --prompt-cache "$cache"
    for count in 0 196; do
        int8 "$@" --prompt-cache "$cache"
        [ "$(cached)" -eq $count ]
        without_counts | cmp - "$TMP/kept"
    done
}

# ---- Advice

# Sets $size and $int8_size to the contexts that these arguments get. Memory must cut the first.
find_sizes() {
    int8 "$@"
    int8_size=$(sed -n 's/.* context \([0-9]*\) with .*/\1/p' "$TMP/err")
    never_noted 'int8 KV'
    run "$@"
    size=$(sed -n 's/.* context \([0-9]*\), .*/\1/p' "$TMP/err")
    noted "room for $size of .*; $int8_size tokens would fit with an int8 KV cache (-ctk q8_0 -ctv q8_0)"
}

# In this model each digit is a token, and 25 MB cut its context.
${EMULATOR:-} "$BUILD/tools/random_model" tiny-bonsai2 "$TMP/long.gguf"
cut_short="$TMP/long.gguf --memory 25 -t 1 -b 128 --reasoning off"

# shellcheck disable=SC2086 # lists of words
{
    int8_is_advised_only_if_the_text_would_fit() {
        find_sizes $cut_short -p A -n 1
        digits $((size + 1)) >"$TMP/fits"
        digits $((int8_size + 1)) >"$TMP/never"
        for flags in -f '--ask Q -f' "--logits $TMP/logits -f" '--ask Q -sysf' '-c 0 -f' \
            '--ask Q --each-line -np 1 -f' '--ask Q --each-line -np 1 -sysf'; do
            if run $cut_short $flags "$TMP/fits"; then false; fi
            noted "^error: .*holds $size; it would fit with an $advice"
            if run $cut_short $flags "$TMP/never"; then false; fi
            never_noted '^error: .*int8'
        done
        for line in "$(cat "$TMP/fits")" "/read $TMP/fits"; do
            echo "$line" | ends_with 1 run $cut_short --chat
            noted "^error: .*it would fit with an $advice"
        done
        int8 $cut_short -f "$TMP/fits" -n 1
        ends_with 1 int8 $cut_short -f "$TMP/never"
        never_noted 'int8 KV'
        ends_with 1 run $cut_short -f "$TMP/fits" -c $size
        never_noted int8
    }

    a_full_context_says_if_int8_holds_more() {
        find_sizes $cut_short -p A -n 1
        digits $((size - 30)) >"$TMP/text"
        run $cut_short --ignore-eos -f "$TMP/text"
        noted "^stopped: the context .* is full.*$advice"
        run $cut_short --ignore-eos -f "$TMP/text" --ask Q --each-line -np 1
        noted "^warning: an answer has filled the context.*$advice"
        printf 'A\n' | cat - "$TMP/text" | run $cut_short --ignore-eos -n 16 --chat
        noted "forgotten.*$advice"
        run $cut_short --ignore-eos -p A -c 20
        noted 'is full'
        never_noted int8
    }
}

# The cache takes 4.2 kB for each token.
a_context_that_is_too_large_says_if_int8_fits() {
    run $bonsai -p A -n 1 -c 100000 --memory 300
    noted "^warning: a full context.*$advice"
    run $bonsai --info -c 100000 --memory 300
    grep "^budget .*$advice" "$TMP/out"
    run $bonsai -p A -n 1 -c 100000 --memory 100
    noted '^warning: a full context'
    never_noted int8
}

# ---- Memory that runs out. The demo's cache grows by 4,096 tokens, in 17 MB.

roomy="$bonsai -c 20000 -t 1 -s 1 --ignore-eos"
lack='out of memory: the KV cache needs'

# shellcheck disable=SC2086,SC3045 # lists of words; a shell without ulimit -v skips these
{
    within() { (ulimit -v "$1" && shift && "$@"); }

    # Leaves this shell the address space for the program, with these flags, and one such step.
    allow_one_step() {
        limit=16000
        until within $limit run $roomy -n 1 "$@"; do
            limit=$((limit + 4000))
            [ $limit -lt 400000 ]
        done 2>/dev/null
        ulimit -v $((limit + 4000))
    }

    generated_text_stays() {
        digits 4090 >"$TMP/text"
        set -- $roomy -f "$TMP/text" -l 65+1000 --no-display-prompt -n 50
        run "$@" -n 7
        keep
        allow_one_step -p A
        ends_with 1 run "$@"
        same_as_kept
        noted "^error: $lack .* 4097 tokens.*$advice"
        ends_with 1 run "$@" --json
        grep "^{\"text\":\"$(cat "$TMP/kept")\",\"finish_reason\":\"length\".*\"message\":\"$lack" "$TMP/out"
        int8 "$@"
    }

    a_prompt_cache_outlasts_it() {
        rm -f "$cache"
        digits 4090 >"$TMP/text"
        run $roomy -p "$(digits 4200)" -n 0 --prompt-cache "$TMP/large"
        before=$(cksum <"$TMP/large")
        allow_one_step -p A
        ends_with 1 run $roomy -f "$TMP/text" --prompt-cache "$cache"
        [ "$(wc -c <"$cache")" -gt 16000000 ]
        before_small=$(cksum <"$cache")
        ends_with 1 run $roomy -p "$(digits 5000)" --prompt-cache "$cache"
        noted "^error: $lack"
        [ "$(cksum <"$cache")" = "$before_small" ]
        run $roomy -p A -n 1 --prompt-cache "$TMP/large"
        noted 'is not used: .*memory'
        [ "$(cksum <"$TMP/large")" = "$before" ]
    }

    # Three contexts exist, but only one can have a cache.
    other_lines_get_their_answers() {
        set -- $roomy --ask Q --each-line -np 3 -n 20
        printf 'a\nb\n%s\nc\n%s\nd\n' "$(digits 5000)" "$(digits 4065)" >"$TMP/lines"
        run "$@" -f "$TMP/lines"
        sed '3d; 5d' "$TMP/out" >"$TMP/kept"
        allow_one_step --ask Q --each-line -np 3 -f /dev/null
        ends_with 3 run "$@" -f "$TMP/lines"
        sed '3d; 5d' "$TMP/out" | cmp - "$TMP/kept"
        sed -n 3p "$TMP/out" | grep "^error: $lack .* 50[0-9][0-9] tokens.*$advice"
        sed -n 5p "$TMP/out" | grep "^error: $lack .* 4097 tokens"
    }

    can_limit_memory() { within 400000 run --version 2>/dev/null && [ "$(uname)" = Linux ]; }
}

int8_has_the_bits_of_every_machine_and_set() {
    run --kernels list
    while read -r kernels; do
        # shellcheck disable=SC2086 # a command with arguments, or nothing
        sh tests/helpers/hashes_int8.sh ${EMULATOR:-} "$RUN" --kernels "$kernels" | diff - tests/fixtures/hashes_int8.txt
    done <"$TMP/out"
}

check int8_has_the_bits_of_every_machine_and_set
check keys_and_values_each_have_a_type
check every_mode_takes_them
check int8_gives_one_text
check drafts_keep_its_bits
check a_prompt_cache_of_other_types_is_replaced
check int8_is_advised_only_if_the_text_would_fit
check a_full_context_says_if_int8_holds_more
check a_context_that_is_too_large_says_if_int8_fits
if [ -z "${EMULATOR:-}" ] && can_limit_memory; then
    check generated_text_stays
    check a_prompt_cache_outlasts_it
    check other_lines_get_their_answers
else
    skip memory_limits "this build or system cannot run under ulimit -v"
fi
