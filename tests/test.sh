# shellcheck shell=sh
# The harness of the shell tests, which print the same lines as the C tests (see test.h).
BUILD=${BUILD:-build}
RUN=${RUN:-./run}
TMP=$(mktemp -d)
failures=0

cleanup() { :; }
trap 'cleanup; rm -rf "$TMP"; exit $((failures > 0))' EXIT

# check FUNCTION [NAME]
# Runs a function, which fails at its first failing command. Its output is shown only then.
check() {
    (
        set -ex
        "$1"
    ) >"$TMP/check.log" 2>&1
    # shellcheck disable=SC2181 # inside an `if`, the shell would ignore set -e
    if [ $? -eq 0 ]; then
        echo "ok ${2:-$1}"
    else
        tail -n 8 "$TMP/check.log" | cut -c 1-200 | sed 's/^/  /'
        echo "FAIL ${2:-$1}"
        failures=$((failures + 1))
    fi
}

skip() {
    echo "skip $1: $2"
}
