#!/bin/sh
# As hashes.sh, with an int8 KV cache. Every machine must print what tests/fixtures/hashes_int8.txt
# holds.
set -e
export LC_ALL=C
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
for model in models/demo-bonsai.gguf tests/fixtures/qwen35/tiniest-bonsai2.gguf; do
    # Two blocks or more, so that one has a center.
    head -n 5 tests/fixtures/prompt.txt | "$@" "$model" -ctk q8_0 -ctv q8_0 --logits "$scratch/logits"
    "$@" "$model" -ctk q8_0 -ctv q8_0 -p "ROMEO:" -n 8 --seed 1 --logprobs 1 </dev/null >"$scratch/result"
    echo "$model logits $(cksum <"$scratch/logits") result $(sed 's/,"timings.*//' "$scratch/result" | cksum)"
done
