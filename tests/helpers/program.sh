# shellcheck shell=sh disable=SC2034
# What the tests of the command line share.
. tests/helpers/test.sh

export LC_ALL=C
exec </dev/null # the program reads or mentions whatever is waiting there
bitnet=models/demo-bitnet.gguf
bonsai=models/demo-bonsai.gguf
demo_bonsai2=models/demo-bonsai2.gguf
prompt=tests/fixtures/prompt.txt
for name in tiny-bitnet-25 tiny-bonsai tiny-float; do
    ${EMULATOR:-} "$BUILD/tools/random_model" $name "$TMP/$name.gguf"
done
# In its vocabulary each digit is a token, and it adds no BOS.
tiny=$TMP/tiny-bonsai.gguf

# Runs the program, and keeps what it prints in $TMP/out and $TMP/err. Those appear in the log of a
# failed test.
run() {
    status=0
    ${EMULATOR:-} "$RUN" "$@" >"$TMP/out" 2>"$TMP/err" || status=$?
    cat "$TMP/err" >&2
    return $status
}

keep() { cp "$TMP/out" "$TMP/kept"; }
same_as_kept() { cmp "$TMP/out" "$TMP/kept"; }
differs_from_kept() { if same_as_kept; then false; fi; }
printed() { printf '%s\n' "$1" | cmp - "$TMP/out"; }
noted() { grep -e "$1" "$TMP/err"; }
never_noted() { if noted "$1"; then false; fi; }
generated() { sed -n 's/.*generation: \([0-9]*\) tokens.*/\1/p' "$TMP/err"; }
digits() { printf "%0$1d" 0; }

# ends_with STATUS COMMAND...: the command is `run`, or a function that calls it last.
ends_with() {
    expected=$1
    shift
    if "$@"; then false; fi
    [ "$status" -eq "$expected" ]
}

# refused STATUS CAUSE ARGUMENTS...: one line on stderr, and nothing on stdout.
refused() {
    expected=$1 cause=$2
    shift 2
    if run "$@"; then false; fi
    [ "$status" -eq "$expected" ]
    [ ! -s "$TMP/out" ]
    [ "$(wc -l <"$TMP/err")" -eq 1 ]
    noted "^error: .*$cause"
}
