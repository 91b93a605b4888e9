# shellcheck shell=sh
# What the tests of `pull` share: they download from http_server.c with curl. Source test.sh first.

if ! command -v curl >/dev/null; then
    skip_all "$(basename "$0" .sh)" "curl is not installed"
fi
# Neither a proxy nor the user's .curlrc may come between curl and the mock.
export no_proxy='*' NO_PROXY='*' CURL_HOME="$TMP"
: >"$TMP/.curlrc"

mocks=
cleanup() {
    for mock in $mocks; do
        kill "$mock"
    done
}

# start_mock NAME ARGUMENTS...: sets $mock_port. The requests are logged to $TMP/NAME. The mock's
# stdin is $TMP/NAME.input, if that exists.
start_mock() {
    mock_log=$TMP/$1
    shift
    mkfifo "$mock_log.port"
    [ -e "$mock_log.input" ] || : >"$mock_log.input"
    ${EMULATOR:-} "$BUILD/tests/helpers/http_server" "$@" <"$mock_log.input" >"$mock_log.port" 2>>"$mock_log" &
    mocks="$mocks $!"
    # Without a port, the tests' URLs would lead to whatever listens on port 80.
    if ! read -r mock_port <"$mock_log.port" || [ -z "$mock_port" ]; then
        fail "$BUILD/tests/helpers/http_server did not start"
        exit 1
    fi
}
