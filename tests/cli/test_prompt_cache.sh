#!/bin/sh
# --prompt-cache. tests/core/test_saved.c has the bytes themselves.
. tests/helpers/program.sh

cache=$TMP/cache
recurrent=tests/fixtures/qwen35/tiniest-bonsai2.gguf
digits 700 >"$TMP/document"
number() { sed "s/.*\"$1\":\([0-9]*\).*/\1/" "$TMP/out"; }
without_counts() { sed 's/,"usage".*//' "$TMP/out"; }

# ask MODEL QUESTION [FLAGS]: the answer's logprobs show its bits.
ask() {
    model=$1 question=$2
    shift 2
    run "$model" -sysf "$TMP/document" --ask "$question" -c 1024 -n 6 -s 1 \
        --ignore-eos --logprobs 2 -q "$@"
}

a_second_question_reuses_the_document() {
    for model in $bitnet $recurrent; do
        rm -f "$cache"
        ask "$model" Why?
        without_counts >"$TMP/uncached"
        ask "$model" Who? --prompt-cache "$cache" --kernels scalar -t 1
        [ "$(number cached_tokens)" -eq 0 ]
        cp "$cache" "$TMP/first"
        ask "$model" Why? --prompt-cache "$cache" -b 7
        [ "$(number cached_tokens)" -gt 700 ]
        without_counts | cmp - "$TMP/uncached"
        never_noted cache
        cmp "$cache" "$TMP/first" # so little is new that it is not written again
    done
}

a_chat_and_a_continuation_use_it_too() {
    rm -f "$cache"
    for least in 0 500; do
        printf '/read %s\nAnd %s?\n' "$TMP/document" $least |
            run $recurrent --chat --chat-template chatml -c 1024 -n 2 --json --prompt-cache "$cache"
        [ "$(number cached_tokens)" -ge $least ]
    done
    for cached in 0 700; do
        run "$tiny" -f "$TMP/document" -n 2 --json --prompt-cache "$cache"
        [ "$(number cached_tokens)" -eq $cached ]
    done
}

# The weights differ in one byte, at the end of the file.
another_model_or_damage_is_never_used() {
    rm -f "$cache"
    { head -c $(($(wc -c <$bitnet) - 4)) $bitnet && printf 'x' && tail -c 3 $bitnet; } >"$TMP/tuned.gguf"
    ask "$TMP/tuned.gguf" Who? --prompt-cache "$cache"
    ask $bitnet Who? --prompt-cache "$cache"
    noted 'warning: the prompt cache .* is not used: .*another model'
    [ "$(number cached_tokens)" -eq 0 ]
    without_counts >"$TMP/uncached"
    printf 'xyz' | dd of="$cache" bs=1 seek=9000 conv=notrunc
    ask $bitnet Who? --prompt-cache "$cache"
    noted 'is not used: .*damaged'
    without_counts | cmp - "$TMP/uncached"
    ask $bitnet Who? --prompt-cache "$cache"
    [ "$(number cached_tokens)" -gt 700 ]
}

other_files_are_never_overwritten() {
    cp $bonsai "$TMP/model.gguf"
    for file in "$TMP/model.gguf" "$TMP/document" "$TMP" /dev/null; do
        refused 1 'is not a prompt cache' "$TMP/model.gguf" -p A --prompt-cache "$file"
    done
    cmp $bonsai "$TMP/model.gguf"
    refused 1 'redirected into the prompt cache' $bonsai -p A --prompt-cache "$TMP/out"
    : >"$cache"
    run $bonsai -p A -n 1 --prompt-cache "$cache" --prompt-cache-ro
    [ ! -s "$cache" ]
    run $bonsai -p A -n 1 --prompt-cache "$cache"
    [ -s "$cache" ]
}

a_failed_write_keeps_the_old_cache_and_the_answer() {
    rm -f "$cache"
    run "$tiny" -p 1 -n 1 --prompt-cache "$cache"
    cp "$cache" "$TMP/first"
    (
        set +x
        trap '' XFSZ
        ulimit -f 64
        "$RUN" "$tiny" -f "$TMP/document" -n 1 --json --prompt-cache "$cache" 2>&1
    ) 2>&1 | tail -n 2 >"$TMP/err"
    noted 'the prompt cache is not saved: cannot write'
    noted '^{"text"'
    cmp "$cache" "$TMP/first"
    [ ! -e "$cache.bitrun-part" ]
}

a_question_before_its_document_is_pointed_out() {
    digits 1100 | run "$tiny" --ask Why? -n 1 --prompt-cache "$TMP/other"
    noted 'give the document with -sysf'
}

version_2_keeps_its_bytes() {
    sh tests/helpers/hashes_cache.sh "$RUN" | diff - tests/fixtures/hashes_cache.txt
}

check version_2_keeps_its_bytes
check a_second_question_reuses_the_document
check a_chat_and_a_continuation_use_it_too
check another_model_or_damage_is_never_used
check other_files_are_never_overwritten
check a_failed_write_keeps_the_old_cache_and_the_answer
check a_question_before_its_document_is_pointed_out
