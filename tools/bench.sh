#!/bin/sh
# Runs bitrun and, if PEER names a llama-bench, that peer in turn: a shared machine changes from
# minute to minute, so only ratios from the same round mean much. `make bench` calls this.
#
# Each argument is a case, MODEL[:PROMPT[:GENERATE[:DEPTHS[:KERNELS[:CACHE]]]]]. MODEL is a GGUF file
# or a name that tools/random_model.c knows, DEPTHS is a list with commas, and CACHE is the KV cache's
# type for both engines. Prints a table, and writes $BUILD/bench/results.json.
set -eu
: "${BUILD:=build}" "${RUN:=./run}" "${PEER:=}" "${PEER_FLAGS:=}"
: "${THREADS:=2}" "${ROUNDS:=3}" "${REPETITIONS:=1}"
dir=$BUILD/bench
mkdir -p "$dir"

fail() {
    echo "bench: $*" >&2
    exit 1
}

# ik_llama.cpp, the only one with -gp, loads I2_S but computes garbage from it.
is_ik() {
    "$PEER" --help 2>&1 | grep -q -e '-gp <'
}

# Sets $file and $peer_file.
find_files() {
    file=$1
    if [ ! -f "$file" ]; then
        file=$dir/$1.gguf
        [ -f "$file" ] || "$BUILD/tools/random_model" "$1" "$file"
    fi
    peer_file=$file
    if [ -n "$PEER" ] && is_ik && head -c 100 "$file" | grep -aq bitnet; then
        peer_file=$dir/$(basename "$file" .gguf).iq2_bn_r4.gguf
        [ -f "$peer_file" ] && return
        "$(dirname "$PEER")/llama-quantize" --allow-requantize "$file" "$peer_file.part" \
            iq2_bn_r4 >"$dir/log" 2>&1 || fail "the peer cannot convert $file; see $dir/log"
        mv "$peer_file.part" "$peer_file"
    fi
}

# These two print a line for each test: its name, its depth, and tokens a second.
ours() {
    "$RUN" "$file" --bench --json -t "$THREADS" -r "$REPETITIONS" -p "$prompt" -n "$generate" \
        -d "$depths" -ctk "$cache" -ctv "$cache" ${kernels:+--kernels "$kernels"} 2>"$dir/log" |
        awk -F '[:,"]+' '$2 == "depth" { depth = $3 + 0 }
            $2 ~ /^(pp|tg)$/ && $5 + 0 > 0 { print $2 ($5 + 0), depth, $8 + 0 }' |
        grep . || fail "$(cat "$dir/log")"
}

# ik_llama.cpp cannot time a prompt at a depth, and gives a depth as the prompt of its -gp tests.
peers() {
    set -- -p "$prompt" -n "$generate" -d "$depths"
    if is_ik; then
        set -- -p "$prompt" -n "$generate"
        for depth in $(echo "$depths" | tr , ' '); do
            [ "$depth" = 0 ] || [ "$generate" = 0 ] || set -- "$@" -gp "$depth,$generate"
        done
    fi
    # shellcheck disable=SC2086 # PEER_FLAGS is a list
    "$PEER" -m "$peer_file" -t "$THREADS" -r "$REPETITIONS" -ctk "$cache" -ctv "$cache" -o json "$@" \
        $PEER_FLAGS 2>"$dir/log" |
        awk -F '[:,"]+' '{ n[$2] = $3 + 0 } $2 == "avg_ts" {
            if (n["n_gen"]) print "tg" n["n_gen"], n["n_depth"] + n["n_prompt"], $3 + 0
            else print "pp" n["n_prompt"], n["n_depth"] + 0, $3 + 0 }' |
        grep . || fail "the peer failed; see $dir/log"
}

median() {
    sort -n | awk '{ v[NR] = $1 } END { printf "%.2f", (v[int((NR + 1) / 2)] + v[int(NR / 2) + 1]) / 2 }'
}

# Each line of $dir/rounds becomes a test, its depth, and both speeds. A test that the peer lacks has 0.
run_rounds() {
    : >"$dir/rounds"
    round=0
    while [ $((round += 1)) -le "$ROUNDS" ]; do
        ours >"$dir/ours"
        if [ -n "$PEER" ]; then peers; else echo; fi >"$dir/peers"
        awk 'NR == FNR { peer[$1, $2] = $3; next } { print $0, peer[$1, $2] + 0 }' \
            "$dir/peers" "$dir/ours" >>"$dir/rounds"
    done
}

# report TEST DEPTH
report() {
    grep "^$1 $2 " "$dir/rounds" >"$dir/test"
    mine=$(cut -d ' ' -f 3 "$dir/test" | median)
    other=$(cut -d ' ' -f 4 "$dir/test" | median)
    ratio=$(awk '{ print $4 ? $3 / $4 : 0 }' "$dir/test" | median)
    name=$(basename "$file" .gguf)
    print_row "$name" "$1" "$2" "${kernels:-best}" "$cache" "$mine" "$other" "$ratio"
    {
        printf '{"model": "%s", "test": "%s", "depth": %s, ' "$name" "$1" "$2"
        printf '"kernels": "%s", "cache": "%s", "threads": %s, ' "${kernels:-best}" "$cache" "$THREADS"
        printf '"bitrun": %s, "peer": %s, "ratio": %s}\n' "$mine" "$other" "$ratio"
    } >>"$dir/results"
}

print_row() {
    [ -n "$PEER" ] || set -- "$1" "$2" "$3" "$4" "$5" "$6"
    printf '%-14s %-7s %6s %-8s %-5s %9s %9s %6s\n' "$@"
}

: >"$dir/results"
print_row model test depth kernels cache tokens/s peer ratio
for case in "$@"; do
    IFS=: read -r model prompt generate depths kernels cache <<END
$case
END
    : "${prompt:=512}" "${generate:=128}" "${depths:=0}" "${cache:=f16}"
    find_files "$model"
    run_rounds
    while read -r test depth _; do report "$test" "$depth"; done <"$dir/ours"
done
sed '1s/^/[/; 1!s/^/ /; $!s/$/,/; $s/$/]/' "$dir/results" >"$dir/results.json"
