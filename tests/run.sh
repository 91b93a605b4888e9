#!/bin/sh
# Runs the test programs and scripts that are named, and adds up the lines that they print.
for test in "$@"; do
    case $test in
    *.sh) sh "$test" 2>&1 ;;
    *) $EMULATOR "$test" 2>&1 ;;
    esac
    printf '\nend %s %s\n' $? "$test"
done | awk '
    # A crash, or a test that stopped before saying anything, counts as a failure.
    /^end [0-9]+ / {
        if (($2 != 0 || !spoke) && failed == failed_before) {
            print "FAIL " $3 ": exit status " $2
            failed++
        }
        spoke = 0
        failed_before = failed
        next
    }
    !NF { next }
    { print; fflush(); spoke = 1 }
    /^ok / { passed++ }
    /^FAIL / { failed++ }
    /^skip / { skipped++ }
    END {
        printf "%d passed, %d failed, %d skipped\n", passed, failed, skipped
        exit failed > 0 || passed + skipped == 0
    }'
