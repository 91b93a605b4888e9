#!/bin/sh
# Runs the test programs and scripts that are named, and adds up the lines that they print.
for test in "$@"; do
    case $test in
    *.sh) output=$(sh "$test" 2>&1) ;;
    *) output=$($EMULATOR "$test" 2>&1) ;;
    esac
    status=$?
    printf '%s\n' "$output"
    # A crash, or a test that stopped before saying anything, counts as a failure.
    if [ $status -ne 0 ] || [ -z "$output" ]; then
        printf '%s\n' "$output" | grep -q '^FAIL ' || echo "FAIL $test: exit status $status"
    fi
done | awk '
    { print; fflush() }
    /^ok / { passed++ }
    /^FAIL / { failed++ }
    END {
        printf "%d passed, %d failed\n", passed, failed
        exit failed > 0 || passed == 0
    }'
