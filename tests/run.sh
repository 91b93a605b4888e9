#!/bin/sh
# Runs the test programs and scripts that are named, and adds up the lines that they print.
# If MAY_SKIP is set, even to nothing, a skipped test fails unless its name is a word of MAY_SKIP.
strict=${MAY_SKIP+1} may_skip=${MAY_SKIP:-}
unset MAY_SKIP # a test may use this script in turn

for test in "$@"; do
    case $test in
    *.sh) sh "$test" 2>&1 ;;
    *) $EMULATOR "$test" 2>&1 ;;
    esac
    printf '\nend %s %s\n' $? "$test"
done | awk -v strict="$strict" -v may_skip=" $may_skip " '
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
    strict && /^skip / && !index(may_skip, " " substr($2, 1, length($2) - 1) " ") {
        sub(/^skip /, "FAIL may not skip ")
    }
    { print; fflush(); spoke = 1 }
    /^ok / { passed++ }
    /^FAIL / { failed++ }
    /^skip / { skipped++ }
    END {
        printf "%d passed, %d failed, %d skipped\n", passed, failed, skipped
        exit failed > 0 || passed + skipped == 0
    }'
