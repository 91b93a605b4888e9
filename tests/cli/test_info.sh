#!/bin/sh
# --info and the memory budget, for models with delta-nets, rotations or embeddings.
. tests/helpers/program.sh

for name in tiny-bonsai2 tiny-bonsai2-untied-mtp-q2_0 tiny-qwen35-q1_0 tiny-rotated-qwen3-pq2_0 \
    tiny-bonsai2-q2_0-unpaired tiny-qwen35-q2_0-code3 tiny-bonsai2-q2_0-unpaired-code3; do
    ${EMULATOR:-} "$BUILD/tools/random_model" $name "$TMP/$name.gguf" || exit 1
done

shows() { grep "^$1  *$2" "$TMP/out"; }
lacks() { if shows "$1" ''; then false; fi; }

# Each of the 4 delta-nets has 6 heads of 128 x 128 floats, and a little for its convolution.
info_describes_delta_nets_and_rotations() {
    run "$TMP/tiny-bonsai2.gguf" --info
    shows 'layer kinds' '4 delta-net, 1 attention$'
    shows 'delta heads' '6 of size 128, sharing 2 '
    shows rotation 'Hadamard, in blocks of 256, on 32 tensors'
    shows state '1.6 MB more, and as much for each of up to 4 checkpoints'
    lacks fits
    run "$TMP/tiny-bonsai2-untied-mtp-q2_0.gguf" --info
    shows 'layer kinds' '4 delta-net, 1 attention; 1 more for drafts'
}

info_describes_an_embedding_model() {
    run tests/fixtures/embedding/model.gguf --info
    shows embeddings '128 floats'
    shows supported yes
    lacks 'chat format'
}

info_adds_nothing_for_other_models() {
    run $bonsai --info
    for label in 'layer kinds' rotation state embeddings fits budget; do lacks "$label"; done
}

info_reports_the_context_that_a_run_gets() {
    run "$TMP/tiny-bonsai2.gguf" --info --memory 35 -t 2
    size=$(sed -n 's/^here  *3[0-5] MB when the context of \([0-9]*\) is full$/\1/p' "$TMP/out")
    [ "$size" -lt 8192 ]
    shows budget "35 MB of memory have room for $size of 8192 tokens of context"
    run "$TMP/tiny-bonsai2.gguf" -p A -n 1 --memory 35 -t 2
    noted "35 MB of memory have room for $size of 8192 tokens of context"
    run "$TMP/tiny-bonsai2.gguf" --info --memory 5
    shows fits 'no: it needs [0-9]* MB of memory with the smallest context, but there are only 5 MB'
    refused 1 'with the smallest context' "$TMP/tiny-bonsai2.gguf" -p A --memory 5
}

# Only the weights show that each 64 of them need a scale, and not each 128. That is 7 MB more, less rounding.
info_sees_a_wider_layout() {
    for name in q2_0 q2_0-unpaired; do
        ${EMULATOR:-} "$BUILD/tools/random_model" bonsai2-2b-$name-cut8 "$TMP/cut"
        run "$TMP/cut" --info
        shows memory '' | awk '{ print $2 }' >"$TMP/$name"
    done
    rm "$TMP/cut"
    [ $(($(cat "$TMP/q2_0-unpaired") - $(cat "$TMP/q2_0"))) -ge 4 ]
}

the_count_holds_for_every_packing() {
    ${EMULATOR:-} "$BUILD/tests/core/test_memory" "$TMP"/*.gguf
}

check info_describes_delta_nets_and_rotations
check info_describes_an_embedding_model
check info_adds_nothing_for_other_models
check info_reports_the_context_that_a_run_gets
check info_sees_a_wider_layout
check the_count_holds_for_every_packing
