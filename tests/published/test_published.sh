#!/bin/sh
# The runner of `make test-published`, on the demo models: right answers pass and wrong ones fail.
. tests/helpers/test.sh

mkdir "$TMP/models"
cp models/demo-bitnet.gguf models/demo-bonsai.gguf "$TMP/models"
cp tests/fixtures/embedding/model.gguf "$TMP/models/embedding.gguf"
# The demo models never end a reply. In this copy the end token is ":\n", whose id is 267.
cp models/demo-bonsai.gguf "$TMP/models/ending.gguf"
key=tokenizer.ggml.eos_token_id
value_at=$(dd if=models/demo-bonsai.gguf bs=30000 count=1 2>/dev/null | LC_ALL=C tr -c 'a-z_.' - |
    awk -v key=$key '{ print index($0, key) - 1 + length(key) + 4 }')
printf '\013\001' | dd of="$TMP/models/ending.gguf" bs=1 seek="$value_at" conv=notrunc 2>/dev/null

cat >"$TMP/list" <<END
# name URL bytes sha256 licence
demo-bitnet.gguf - 1270656 - MIT
demo-bonsai.gguf - 522048 - MIT
absent.gguf - 1 - MIT
ending.gguf - 522048 - MIT
embedding.gguf - 179552 - MIT
END

cat >"$TMP/answers" <<END
version 1
# From transformers: the seventh position of fixtures/demo-bitnet.ref, the sixth of demo-bonsai.ref.
models demo-bitnet.gguf
prompt MIRANDA
ids 1021 44 40 49 647 35 32
logits 0.3 44 12.7129 50 10.4334 267 9.2348
greedy 44

models demo-bonsai.gguf ending.gguf
prompt MIRANDA
logits 0.15 530 11.6057 38 7.7892

# From llama.cpp.
models demo-bonsai.gguf
chat Hi
count 17
ids 1017 395 274 198 39 72 1018 198 1017 885 616 446 198 1019 272 1020 272
greedy 1005 267 40 476 928 343
tokens 1017 395 274 198 39 72 1018 198 1017 885 616 446 198 1019 272 1020 272 1005
greedy 267 40

models ending.gguf
chat Hi
reply LEONTES

# The first line of fixtures/embedding/means.txt.
models embedding.gguf
prompt query: What is BitNet?
vector 0.01 0.038657 -0.095337 0.082926
END

# publish [EDIT]: runs the runner, after a sed command has changed the list and the answers.
publish() {
    sed "${1:-}" "$TMP/list" >"$TMP/edited-list"
    sed "${1:-}" "$TMP/answers" >"$TMP/edited-answers"
    MODELS="$TMP/edited-list" MODEL_FOLDER="$TMP/models" ANSWERS="$TMP/edited-answers" \
        REPORT="$TMP/report" sh tests/published/published.sh >"$TMP/out"
}

lines() {
    grep -c "^$1 " "$TMP/out" || true
}

# fails_once EDIT PATTERN: with only one model, which keeps this quick.
fails_once() {
    if publish "/ MIT\$/{/^$only/!d;};$1"; then false; fi
    [ "$(lines FAIL)" = 1 ]
    grep "$2" "$TMP/out"
}

right_answers_pass_and_absent_files_are_named() {
    publish
    [ "$(lines ok) $(lines FAIL) $(lines skip)" = "11 0 1" ]
    grep '^skip absent.gguf' "$TMP/out"
    best=$(${EMULATOR:-} "$RUN" --kernels list | tail -n 1)
    speed='[1-9][0-9.]* tokens/s'
    grep "^Kernel sets: scalar" "$TMP/report"
    grep "^demo-bitnet: passed, 3 of 3 right; $best, [0-9]* threads, prompt $speed, generation $speed\$" "$TMP/report"
    grep "^embedding: passed, 1 of 1 right; .* prompt $speed\$" "$TMP/report"
}

wrong_prompt_ids_fail() {
    only=demo-bonsai
    fails_once 's/^ids 1017 395/ids 1017 396/' '^FAIL .*: ids for "Hi"'
    fails_once 's/ 1020 272$/ 1020/' '^FAIL .*: ids for "Hi"'
    fails_once 's/^count 17/count 18/' 'got 17, not 18'
}

a_wrong_greedy_id_fails() {
    only=demo-bonsai
    fails_once 's/928 343$/928 344/' 'got "1005 267 40 476 928 343"'
    grep '^demo-bonsai: FAILED, 4 of 5 right' "$TMP/report"
    fails_once 's/^greedy 267 40/greedy 267 41/' 'got "267 40"'
}

wrong_logits_fail() {
    only=demo-bitnet
    fails_once 's/10.4334/11.1/' 'logit 50 is .* not within 0.3 of 11.1'
    fails_once 's/ 50 10.4334//' 'logit 50 is .* not listed'
    fails_once 's/ 267 9.2348/ 1024 9.2348/' '^FAIL .*: logits'
}

a_wrong_or_endless_reply_fails() {
    only=ending
    fails_once 's/^reply .*/reply ROMEO/' 'the reply is "LEONTES"'
    only=demo-bonsai
    fails_once 's/^models ending.gguf/models */' 'no end within'
}

a_wrong_vector_fails() {
    only=embedding
    fails_once 's/-0.095337/-0.07/' 'value 1 is .* not within 0.01 of -0.07'
}

mistakes_in_the_files_fail() {
    only=demo-bonsai
    fails_once 's/^count/cuont/' 'unknown kind of line'
    fails_once 's/^version 1/version 2/' 'not version 1'
    fails_once 's/522048/522049/' 'not the file of 522049 bytes'
    fails_once 's/^models demo-bonsai.gguf/models other.gguf/' 'no answer for it'
}

# As `make test-published` runs it before any download.
the_projects_own_list_and_answers_are_read() {
    mkdir "$TMP/empty"
    MODEL_FOLDER="$TMP/empty" REPORT="$TMP/report" sh tests/published/published.sh >"$TMP/out"
    [ "$(lines skip)" -eq "$(grep -c '^[a-z]' models.txt)" ]
    grep 'No published file is here' "$TMP/report"
}

# A misspelt name would leave its answers unchecked for good.
known_answers_name_only_listed_models() {
    sed -n 's/^models //p' tests/published/known_answers.txt | tr ' ' '\n' | grep -v '^\*$' | sort -u >"$TMP/named"
    [ -s "$TMP/named" ]
    cut -d ' ' -f 1 models.txt | sort | comm -13 - "$TMP/named" | cmp - /dev/null
}

check right_answers_pass_and_absent_files_are_named
check wrong_prompt_ids_fail
check a_wrong_greedy_id_fails
check wrong_logits_fail
check a_wrong_or_endless_reply_fails
check a_wrong_vector_fails
check mistakes_in_the_files_fail
check the_projects_own_list_and_answers_are_read
check known_answers_name_only_listed_models
