#!/bin/sh
# --info and the estimate of memory, for models with delta-nets, rotations or embeddings.
. tests/program.sh

for name in tiny-bonsai2 tiny-bonsai2-untied-mtp-q2_0 tiny-qwen35-q1_0 tiny-rotated-qwen3-pq2_0; do
    ${EMULATOR:-} "$BUILD/tools/random_model" $name "$TMP/$name.gguf"
done

shows() { grep "^$1  *$2" "$TMP/out"; }
lacks() { if shows "$1" ''; then false; fi; }

# Each of the 4 delta-nets has 6 heads of 128 x 128 floats, and a little for its convolution.
info_describes_delta_nets_and_rotations() {
    run "$TMP/tiny-bonsai2.gguf" --info
    shows 'layer kinds' '4 delta-net, 1 attention$'
    shows 'delta heads' '6 of size 128, sharing 2 '
    shows rotation 'Hadamard, in blocks of 256, on 32 tensors'
    shows state '1.6 MB more, and as much for each of up to 5 checkpoints'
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
    for label in 'layer kinds' rotation state embeddings fits; do lacks "$label"; done
}

the_estimate_holds_for_every_packing() {
    ${EMULATOR:-} "$BUILD/tests/test_memory" "$TMP"/*.gguf
}

check info_describes_delta_nets_and_rotations
check info_describes_an_embedding_model
check info_adds_nothing_for_other_models
check the_estimate_holds_for_every_packing
