#!/bin/sh
# reference.c shares no code with the engine, and must give its logits byte for byte.
. tests/helpers/program.sh

ENGINE=$RUN
RUN=$BUILD/reference # what `run` and `refused` start
tiniest=$TMP/tiniest.gguf
bonsai2=$TMP/tiniest-bonsai2.gguf # 4 value heads share 2 key heads, and the LM head is tied

# Writes $TMP/NAME.gguf.
random_model() { ${EMULATOR:-} "$BUILD/tools/random_model" "$1" "$TMP/$1.gguf"; }
random_model tiniest
random_model tiniest-bonsai2

engine() { ${EMULATOR:-} "$ENGINE" "$@"; }

# same_logits MODEL TEXT
same_logits() {
    engine "$1" -p "$2" --logits "$TMP/expected"
    run "$1" -p "$2" --logits "$TMP/logits"
    [ -s "$TMP/logits" ]
    cmp "$TMP/logits" "$TMP/expected"
}

# same_text MODEL ARGUMENTS... Only the reference is greedy by default. On Windows, its lines end in
# CR LF.
same_text() {
    engine --temp 0 "$@" | tr -d '\r' >"$TMP/expected"
    run "$@"
    tr -d '\r' <"$TMP/out" | cmp - "$TMP/expected"
}

# patched MODEL TEXT OFFSET BYTES: copies the model to $TMP/patched.gguf, and writes a printf format
# at that offset from the start of the first TEXT.
patched() {
    at=$(dd if="$1" bs=60000 count=1 | tr -c 'a-z0-9_.' - |
        awk -v text="$2" '{ print index($0, text) - 1 }')
    [ "$at" -ge 0 ]
    cp "$1" "$TMP/patched.gguf"
    # shellcheck disable=SC2059
    printf "$4" | dd of="$TMP/patched.gguf" bs=1 seek=$((at + $3)) conv=notrunc
}

the_demo_models_give_the_same_logits() {
    text=$(head -n 5 $prompt)
    for model in $bitnet $bonsai $demo_bonsai2; do
        [ "$(engine "$model" -p "$text" --tokenize | wc -w)" -gt 64 ] # two blocks of attention
        same_logits "$model" "$text"
    done
}

many_blocks_of_attention_give_the_same_logits() {
    same_logits "$tiniest" "$(digits 200)$(head -n 2 $prompt)"
}

# These have an LM head of their own, three query heads for each key head, and F16 or F32 matrices.
other_shapes_and_types_give_the_same_logits() {
    for name in tiny-bitnet-25 tiny-bonsai tiny-float; do
        same_logits "$TMP/$name.gguf" "a bad cafe"
    done
}

# A tied head has rotations of version 2, and an untied one of version 1. The sharp gates reach the
# limits of floats, and tiniest-qwen35 is in Q1_0 without rotations, as Bonsai 27B is.
bonsai2_gives_the_same_logits() {
    for name in tiniest-bonsai2 tiniest-bonsai2-untied-mtp-sharp tiniest-qwen35; do
        random_model $name
        same_logits "$TMP/$name.gguf" "$(digits 40)$(head -n 2 $prompt)"
        [ "$(wc -c <"$TMP/logits")" -gt $((64 * 287 * 4)) ] # two blocks of attention
    done
}

# These have several blocks of the rotation in a row, and 3 value heads for each key head.
# tiny-qwen35 has BF16 gates.
wider_bonsai2_gives_the_same_logits() {
    for name in tiny-bonsai2 tiny-bonsai2-untied tiny-qwen35 tiny-rotated-qwen3; do
        random_model $name
        same_logits "$TMP/$name.gguf" "a bad cafe"
    done
}

# The second run has a factor of 1 in place of 4, which shows that YaRN took part in the first.
yarn_gives_the_same_logits() {
    same_logits "$tiny" 0123456789
    mv "$TMP/logits" "$TMP/stretched"
    patched "$tiny" scaling.factor 18 '\0\0\200\77'
    same_logits "$TMP/patched.gguf" 0123456789
    if cmp "$TMP/logits" "$TMP/stretched"; then false; fi
}

text_is_split_alike() {
    text=$(printf "I'll  go,\\t'Tis'd 1234 !?\\r\\n\\n  \\n   the(thee) caf\\303\\251\\177  ")
    same_logits $bitnet "$text"
    same_logits $bonsai "$text"
    same_logits "$bonsai2" "$text"
}

special_tokens_are_refused() {
    refused 1 "special token" $bitnet -p "A <|eot_id|>"
    refused 1 "special token" $bonsai -p "A <think>"
    same_logits $bitnet "<|eot"
}

an_empty_prompt_is_the_bos_token() {
    same_logits $bitnet ""
}

long_words_are_refused() {
    word=$(digits 300 | tr 0 l)
    same_logits $bonsai "$word"
    refused 1 "too long" $bonsai -p "${word}l"
}

greedy_text_is_the_same() {
    same_text $bitnet -p ROMEO: -n 24
    [ "$(wc -c <"$TMP/out")" -gt 30 ]
    same_text $bonsai -p JULIET: -n 24
    [ "$(wc -c <"$TMP/out")" -gt 30 ]
    same_text $demo_bonsai2 -p MERCUTIO: -n 24
    [ "$(wc -c <"$TMP/out")" -gt 30 ]
    same_text $bonsai -p JULIET: -n 0
}

# The demo models take the default top-k, top-p and min-p, and $bonsai2 has keys for them. Its
# random weights also draw control tokens, of which only some end the text, and bytes that are not
# UTF-8, which the engine replaces. So there only the ASCII is compared.
seeded_text_is_the_same() {
    same_text $bitnet -p ROMEO: -n 24 --temp 0.8 --seed 1
    same_text $bonsai -p JULIET: -n 24 --temp 5 --seed 123456789012345678
    keep
    run $bonsai -p JULIET: -n 24 --temp 5 --seed 2
    differs_from_kept
    for seed in 1 2 3 4; do
        set -- "$bonsai2" -p A -n 60 --temp 1.5 --seed $seed
        engine "$@" | tr -d '\r\200-\377' >"$TMP/expected"
        run "$@"
        tr -d '\r\200-\377' <"$TMP/out" | cmp - "$TMP/expected"
    done
}

the_context_is_the_limit() {
    patched $bonsai context_length 18 '\10\0\0\0'
    same_text "$TMP/patched.gguf" -p JULIET:
    refused 1 "does not fit the context" "$TMP/patched.gguf" -p "$(digits 9)"
    refused 1 "does not fit the context" "$tiniest" -p "$(digits 4097)"
}

cut_files_are_refused() {
    for model in $bitnet $bonsai; do
        for size in 3 20 100 5000 30000 200000 $(($(wc -c <"$model") - 1)); do
            dd if="$model" of="$TMP/cut.gguf" bs="$size" count=1
            refused 1 "cut short" "$TMP/cut.gguf" -p A
        done
    done
}

other_files_are_refused() {
    refused 1 "cannot read" "$TMP/missing.gguf" -p A
    refused 1 "read" "$TMP" -p A
    refused 1 "not a GGUF file" $prompt -p A
    refused 1 'architecture "llama"' tests/fixtures/llama-i2_s.gguf -p A
    refused 1 'architecture "llama"' tests/fixtures/llama-mixed.gguf -p A
    refused 1 'architecture "bitnet"' tests/fixtures/bitnet-scaled.gguf -p A
    refused 1 "is not I2_S, Q1_0" tests/fixtures/qwen3-q2_0-g128.gguf -p A
    refused 1 "is not I2_S, Q1_0" tests/fixtures/qwen3-q2_0-g64.gguf -p A
    refused 1 "is not PTQ1_0" tests/fixtures/qwen35/tiniest-bonsai2-sharp-q2_0-unpaired.gguf -p A
}

# refused_patch CAUSE TEXT OFFSET BYTES [MODEL]
refused_patch() {
    patched "${5:-$tiny}" "$2" "$3" "$4"
    refused 1 "$1" "$TMP/patched.gguf" -p A
}

other_variants_are_refused() {
    refused_patch "tokenizer is not" qwen2 0 gpt-2
    refused_patch "only plain RoPE and YaRN" yarn 0 long
    refused_patch "tensors that are not supported" block_count 15 '\1'
    refused_patch "tensor blk.2.* is missing" block_count 15 '\3'
    refused_patch "block_count must be from 1" block_count 15 '\0'
    refused_patch "unsupported shape" feed_forward_length 23 '\0'
}

other_rotations_are_refused() {
    refused_patch "version must be from 1 to 2" hadamard.version 20 '\3' "$bonsai2"
    refused_patch "rotation is not supported" hadamard.version 20 '\1' "$bonsai2"
    refused_patch "rotation is not supported" sylvester 0 x "$bonsai2"
    refused_patch "rotation is not supported" explicit 0 identity "$bonsai2"
    refused_patch "rotation is not supported" block_size 14 '\140' "$bonsai2"
    refused_patch "rotation does not fit" block_size 14 '\0\1' "$bonsai2"
    refused_patch "rotation does not fit" sign_widths 0 x "$bonsai2"
    refused_patch "key prism.hadamard.xdn_v_grouped" gdn_v_grouped 0 x "$bonsai2"
}

# The patch makes the repeat penalty 4.
a_penalty_is_refused_when_sampling() {
    patched "$bonsai2" penalty_repeat 21 '\100'
    refused 1 "general.sampling keys" "$TMP/patched.gguf" -p A --temp 1
    run "$TMP/patched.gguf" -p A -n 1
}

# The file ends with the last weight of the final RMSNorm, which becomes a NaN.
damaged_weights_are_refused() {
    cp "$tiny" "$TMP/nan.gguf"
    printf '\377\377' | dd of="$TMP/nan.gguf" bs=1 seek=$(($(wc -c <"$tiny") - 2)) conv=notrunc
    refused 1 "not finite" "$TMP/nan.gguf" -p A --logits "$TMP/logits"
}

bad_arguments_are_refused() {
    refused 1 usage
    refused 1 usage "$tiny"
    refused 1 usage "$tiny" -p
    refused 1 usage "$tiny" -p A -n
    refused 1 "unknown option --top-k" "$tiny" -p A --top-k 1
    for option in -n --temp --seed; do
        for value in "" -1 1x nan; do
            refused 1 "$option needs a number" "$tiny" -p A $option "$value"
        done
    done
    refused 1 "prompt is empty" "$tiny" -p ""
    refused 1 "cannot write" "$tiny" -p A --logits "$TMP/missing/logits"
    refused 1 "names the model" "$tiny" -p A --logits "$tiny"
}

check the_demo_models_give_the_same_logits
check many_blocks_of_attention_give_the_same_logits
check other_shapes_and_types_give_the_same_logits
check bonsai2_gives_the_same_logits
check wider_bonsai2_gives_the_same_logits
check yarn_gives_the_same_logits
check text_is_split_alike
check special_tokens_are_refused
check an_empty_prompt_is_the_bos_token
check long_words_are_refused
check greedy_text_is_the_same
check seeded_text_is_the_same
check the_context_is_the_limit
check cut_files_are_refused
check other_files_are_refused
check other_variants_are_refused
check other_rotations_are_refused
check a_penalty_is_refused_when_sampling
check damaged_weights_are_refused
check bad_arguments_are_refused
