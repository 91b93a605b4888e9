#!/bin/sh
# Takes the core out of the project: `make core` without the outer rings, and the recipe for vendoring
# in docs/library.md. .ci/run calls this after `make programs`; it needs nm and cmake.
. tests/helpers/test.sh

core="bitrun.h gguf.c gguf.h tokenizer.c tokenizer.h base engine kernels text"
copy=$TMP/copy

# The copy keeps the objects and their dates, so make compiles only what has lost a header.
# shellcheck disable=SC2086 # $core is a list
the_core_builds_alone() {
    mkdir -p "$copy/build"
    cp -pR Makefile run.c run.h $core "$copy"
    (cd "$BUILD" && cp -pR command ./*.[od] base engine kernels text "$copy/build")
    make -s -j2 -C "$copy" core
}

# seeded PROGRAM MODEL: the kernel set, and then the text.
seeded() {
    "$1" "$2" -p "ROMEO:" -n 40 -t 2 -c 128 --seed 1 --temp 0.9 --top-k 30 --top-p 0.9 --min-p 0.01 \
        --repeat-penalty 1.1 --presence-penalty 0 --ignore-eos >"$TMP/text" 2>"$TMP/err"
    grep -o 'kernels [a-z0-9]*,' "$TMP/err"
    cat "$TMP/text"
}

it_gives_the_full_programs_text() {
    for model in models/demo-*.gguf tests/fixtures/qwen35/*.gguf; do
        seeded "$RUN" "$model" >"$TMP/full"
        seeded "$copy/run" "$model" >"$TMP/core"
        [ "$(wc -c <"$TMP/core")" -gt 60 ]
        cmp "$TMP/full" "$TMP/core"
    done
}

each_build_replaces_the_other() {
    cp -pR apps chat models.txt "$copy"
    cp -pR "$BUILD/apps" "$BUILD/chat" "$BUILD/models_txt.h" "$copy/build"
    for _ in 1 2; do
        make -s -j2 -C "$copy" run
        "$copy/run" --help | grep -e --chat
        make -s -j2 -C "$copy" core
        "$copy/run" --help | grep 'the core build'
    done
}

# Every C name that the CPU libraries of llama.cpp b9222 export begins in one of these ways.
no_symbol_is_in_llama_cpps_name_space() {
    theirs='ggml|llama|LLAMA|LICENSES|mtmd|stbi|ma_|g_|common_|(de)?quantize_|iq[23]xs_'
    theirs="$theirs|unicode_(map|ranges|set)|gguf_(add|find|free|get|init|remove|set|type|write)"
    (cd "$BUILD" && find gguf.o tokenizer.o base engine kernels text chat -name '*.o' -exec nm -g {} +) |
        awk 'NF == 3 { print $3 }' >"$TMP/symbols"
    grep -x gguf_read "$TMP/symbols"
    if grep -E "^($theirs)" "$TMP/symbols"; then false; fi
}

# The program calls nothing in chat/, and prints the chat format, which only chat/ knows.
# tests/ci/cross.sh has the optimized builds, so this one saves the time.
# shellcheck disable=SC2086 # $core is a list
the_cmake_recipe_keeps_the_chat_ring() {
    mkdir -p "$TMP/app/bitrun"
    cp -R $core chat "$TMP/app/bitrun"
    {
        printf 'cmake_minimum_required(VERSION 3.12)\nproject(app C)\n'
        # shellcheck disable=SC2016 # these are Markdown's backquotes
        sed -n '/^```cmake/,/^```$/p' docs/library.md | sed '/^```/d; s/-O3/-O0/'
    } >"$TMP/app/CMakeLists.txt"
    cat >"$TMP/app/app.c" <<'END'
#include "bitrun/bitrun.h"
#include <stdio.h>
int main(int argc, char **argv) {
    bitrun_model *model = bitrun_open(argv[argc - 1], NULL, NULL);
    const char *format = bitrun_model_info(model, "chat_format");
    printf("%s %s\n", bitrun_model_info(model, "kernels"), format ? format : "none");
}
END
    cmake -S "$TMP/app" -B "$TMP/app/build"
    cmake --build "$TMP/app/build" -j 2
    kernels=$(seeded "$RUN" models/demo-bonsai.gguf | sed -n '1s/kernels \(.*\),/\1/p')
    [ "$("$TMP/app/build/app" models/demo-bonsai.gguf)" = "$kernels bonsai" ]
}

an_archive_keeps_it_with_the_documented_flag() {
    find "$TMP/app/build/CMakeFiles/bitrun.dir" -name '*.o' -exec ar qcs "$TMP/all.a" {} +
    cc "$TMP/app/app.c" -Wl,-u,bitrun_format_chat "$TMP/all.a" -lm -pthread -o "$TMP/linked"
    "$TMP/linked" models/demo-bonsai.gguf | grep ' bonsai$'
}

unset MAKEFLAGS
check the_core_builds_alone
check it_gives_the_full_programs_text
check each_build_replaces_the_other
check no_symbol_is_in_llama_cpps_name_space
check the_cmake_recipe_keeps_the_chat_ring
check an_archive_keeps_it_with_the_documented_flag
