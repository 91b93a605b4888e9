#!/bin/sh
# tests/run.sh itself, on made-up tests.
. tests/test.sh

echo 'echo "ok one"' >"$TMP/passes.sh"
echo 'echo "FAIL two"' >"$TMP/fails.sh"
echo 'echo "skip three: no reason"' >"$TMP/skips.sh"
echo 'echo "ok four"; exit 3' >"$TMP/crashes.sh"
: >"$TMP/silent.sh"

# ends_with STATUS LINE TESTS...
ends_with() {
    expected="$1 $2" status=0
    shift 2
    sh tests/run.sh "$@" >"$TMP/out" || status=$?
    [ "$status $(tail -n 1 "$TMP/out")" = "$expected" ]
}

the_closing_line_counts_every_outcome() {
    ends_with 0 "1 passed, 0 failed, 1 skipped" "$TMP/passes.sh" "$TMP/skips.sh"
    ends_with 0 "0 passed, 0 failed, 1 skipped" "$TMP/skips.sh"
    ends_with 1 "1 passed, 1 failed, 0 skipped" "$TMP/passes.sh" "$TMP/fails.sh"
    ends_with 1 "1 passed, 2 failed, 0 skipped" "$TMP/crashes.sh" "$TMP/silent.sh"
    ends_with 1 "0 passed, 0 failed, 0 skipped"
}

a_skip_fails_unless_it_is_allowed() {
    for MAY_SKIP in "" "thre threes"; do
        export MAY_SKIP
        ends_with 1 "1 passed, 1 failed, 0 skipped" "$TMP/passes.sh" "$TMP/skips.sh"
    done
    MAY_SKIP="other three"
    ends_with 0 "1 passed, 0 failed, 1 skipped" "$TMP/passes.sh" "$TMP/skips.sh"
}

tests_side_by_side_are_counted_too() {
    export JOBS=3
    ends_with 1 "2 passed, 3 failed, 1 skipped" "$TMP"/*.sh
}

check tests_side_by_side_are_counted_too
check the_closing_line_counts_every_outcome
check a_skip_fails_unless_it_is_allowed
