#!/bin/sh
# Runs each fuzzer that FUZZ names, from seeds made of the project's own small files. What they learn
# and find stays under $BUILD. `make fuzz` calls this.
set -eu
: "${FUZZ:=model tokenizer options json}" "${FUZZ_SECONDS:=900}" "${MAKE:=make}" "${BUILD:=build/fuzz}"

seed_model() {
    cp tests/fixtures/*.gguf tests/fixtures/qwen35/*.gguf "$1"
    "$BUILD/tools/random_model" tiniest "$1/tiniest.gguf"
}

seed_tokenizer() {
    for kind in 0 1 2 3 4 5 6; do
        printf "\\00$kind%s\\377\\0a b\\377\\0ab c\\377\\2<s>\\377\\3\\n" "abc's 12 aB<s>.. é" >"$1/$kind"
    done
}

seed_options() {
    grep -ho '"-[a-z-]*"' cli/options.c cli/llama_cpp_flags.c | tr -d '"' | while read -r flag; do
        printf 'm\n--ask=a\\x41\n%s\n1' "$flag" >"$1/seed$flag"
    done
}

seed_json() {
    cp docs/speed.json "$1"
    printf '%s' '{"a": [-1.25e+3, true, false, null, {}], "\ud83d\ude00\u00e9\n": "é\""}' >"$1/all"
}

# Tracing the arithmetic would teach the fuzzer nothing, and take most of its time.
mkdir -p "$BUILD"
printf 'src:*%s\n' scalar.c sse2.c ssse3.c 'avx*.c' maths.c formats.c matmul.c shortlist.c attention.c \
    sampler.c >"$BUILD/untraced"
flags="-O2 -g -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all"
flags="$flags -fsanitize-coverage-ignorelist=$BUILD/untraced"
for name in $FUZZ; do
    fuzzer=$BUILD/tests/fuzz_$name
    $MAKE -s BUILD="$BUILD" CC=clang CFLAGS="$flags" "$fuzzer" "$BUILD/tools/random_model"
    mkdir -p "$BUILD/corpus_$name"
    "seed_$name" "$BUILD/corpus_$name"
    "$fuzzer" -max_total_time="$FUZZ_SECONDS" -timeout=10 -artifact_prefix="$BUILD/" "$BUILD/corpus_$name" </dev/null
done
