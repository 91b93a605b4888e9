#!/bin/sh
# What users built and stored with commit 6dc3aad, the last of version 0.1.0, still works. That
# version wrote all of tests/fixtures/6dc3aad but program.c, and gave the figures here.
# .ci/run calls this after `make all library`; it needs gzip. tests/ci/install.sh has the first header.
. tests/helpers/program.sh

old=tests/fixtures/6dc3aad

its_program_runs_on_the_new_library() {
    cc -Wall -Werror $old/program.c "$BUILD/libbitrun.so.0" -o "$TMP/program"
    for model in $bitnet $bonsai; do
        LD_LIBRARY_PATH=$BUILD "$TMP/program" "$model"
    done | diff - $old/program.txt
}

# reuses_cache MODEL TOKENS
reuses_cache() {
    gzip -d <"$old/$(basename "$1" .gguf).cache.gz" >"$TMP/cache"
    run "$1" -p "ROMEO: Is the day so young?" -n 4 -s 1 --logprobs 1
    sed 's/,"usage".*//' "$TMP/out" >"$TMP/uncached"
    run "$1" -p "ROMEO: Is the day so young?" -n 4 -s 1 --logprobs 1 --prompt-cache "$TMP/cache"
    grep "\"cached_tokens\":$2}" "$TMP/out"
    sed 's/,"usage".*//' "$TMP/out" | cmp - "$TMP/uncached"
}

its_prompt_caches_are_reused() {
    reuses_cache $bonsai 10
    reuses_cache tests/fixtures/qwen35/tiniest-bonsai2.gguf 25
}

its_chat_goes_on() {
    cp $old/chat.json "$TMP/chat.json"
    printf '/load %s\n/save %s\nAnd?\n' "$TMP/chat.json" "$TMP/again.json" |
        run $bitnet --chat -n 12 -s 1
    [ "$(cksum <"$TMP/out")" = "3313446862 32" ]
    cmp "$TMP/again.json" $old/chat.json
}

its_list_of_models_opens_whole() {
    export BITRUN_MODEL_LIST=$old/models.txt
    run list
    awk '!/^#/ { print $1, $5 }' $old/models.txt >"$TMP/listed"
    awk 'NR > 1 && !/^demo-/ && $NF != "?" { print $1 ".gguf", $NF }' "$TMP/out" | diff - "$TMP/listed"
    grep '^bonsai2-2b  *429 MB  *500 MB ' "$TMP/out"
}

check its_program_runs_on_the_new_library
check its_prompt_caches_are_reused
check its_chat_goes_on
check its_list_of_models_opens_whole
