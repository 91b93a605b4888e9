#!/bin/sh
# Runs bitrun and, if PEER names a llama-bench, that peer in turn: a shared machine changes from
# minute to minute, so only ratios from the same round mean much. `make bench` calls this.
#
# Each argument is a case, MODEL[:PROMPT[:GENERATE[:DEPTH[:KERNELS]]]]. MODEL is a GGUF file or a
# name that tools/random_model.c knows. Prints a table, and writes $BUILD/bench/results.json.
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

# These two print tokens a second for $1 prompt tokens or $2 generated ones; the other is 0.
ours() {
    "$RUN" "$file" --bench --json -t "$THREADS" -r "$REPETITIONS" -p "$1" -n "$2" -d "$depth" \
        ${kernels:+--kernels "$kernels"} 2>"$dir/log" |
        awk -F '[:,]' '/"(pp|tg)"/ && $3 > 0 { print $5 + 0 }' | grep . || fail "$(cat "$dir/log")"
}

peers() {
    if [ "$depth" = 0 ]; then
        set -- -p "$1" -n "$2"
    elif ! is_ik; then
        set -- -p "$1" -n "$2" -d "$depth"
    elif [ "$1" = 0 ]; then
        set -- -p 0 -n 0 -gp "$depth,$2"
    else
        fail "this peer cannot time a prompt at a depth"
    fi
    # shellcheck disable=SC2086 # PEER_FLAGS is a list
    "$PEER" -m "$peer_file" -t "$THREADS" -r "$REPETITIONS" -o json "$@" $PEER_FLAGS 2>"$dir/log" |
        awk -F '[:,]' '/"avg_ts"/ { print $2 + 0 }' | grep . || fail "the peer failed; see $dir/log"
}

median() {
    sort -n | awk '{ v[NR] = $1 } END { printf "%.2f", (v[int((NR + 1) / 2)] + v[int(NR / 2) + 1]) / 2 }'
}

measure() {
    test=$1 round=0
    shift
    : >"$dir/rounds"
    while [ $((round += 1)) -le "$ROUNDS" ]; do
        mine=$(ours "$@")
        other=0
        [ -z "$PEER" ] || other=$(peers "$@")
        echo "$mine $other" >>"$dir/rounds"
    done
    mine=$(cut -d ' ' -f 1 "$dir/rounds" | median)
    other=$(cut -d ' ' -f 2 "$dir/rounds" | median)
    ratio=$(awk '{ print $2 ? $1 / $2 : 0 }' "$dir/rounds" | median)
    name=$(basename "$file" .gguf)
    [ "$depth" = 0 ] || test="$test@d$depth"
    print_row "$name" "$test" "${kernels:-best}" "$mine" "$other" "$ratio"
    printf '{"model": "%s", "test": "%s", "kernels": "%s", "threads": %s, ' \
        "$name" "$test" "${kernels:-best}" "$THREADS" >>"$dir/results"
    printf '"bitrun": %s, "peer": %s, "ratio": %s}\n' "$mine" "$other" "$ratio" >>"$dir/results"
}

print_row() {
    [ -n "$PEER" ] || set -- "$1" "$2" "$3" "$4"
    printf '%-14s %-13s %-8s %9s %9s %6s\n' "$@"
}

: >"$dir/results"
print_row model test kernels tokens/s peer ratio
for case in "$@"; do
    IFS=: read -r model prompt generate depth kernels <<END
$case
END
    : "${prompt:=512}" "${generate:=128}" "${depth:=0}"
    find_files "$model"
    [ "$prompt" = 0 ] || measure "pp$prompt" "$prompt" 0
    [ "$generate" = 0 ] || measure "tg$generate" 0 "$generate"
done
sed '1s/^/[/; 1!s/^/ /; $!s/$/,/; $s/$/]/' "$dir/results" >"$dir/results.json"
