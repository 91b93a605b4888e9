#!/bin/sh
# `bitrun pull` of files that no list has. Two tests/helpers/http_server.c play the hub and its storage.
. tests/helpers/program.sh
. tests/helpers/mock.sh

export BITRUN_MODELS="$TMP/my models" HF_HOME="$TMP/hf"
unset HF_TOKEN HUGGING_FACE_HUB_TOKEN HF_TOKEN_PATH HF_HUB_DISABLE_IMPLICIT_TOKEN
mkdir "$HF_HOME"
sha256=$({ sha256sum || shasum -a 256 || sha256; } <$bonsai 2>/dev/null | cut -c 1-64)

start_mock storage $bonsai
storage_port=$mock_port
storage=http://127.0.0.1:$storage_port
start_mock hub $bonsai "$sha256" "$storage/file?signed"
hub_port=$mock_port
export HF_ENDPOINT="http://127.0.0.1:$hub_port"

start() {
    rm -rf "$BITRUN_MODELS" "$HF_HOME/token"
    mkdir "$BITRUN_MODELS"
    : >"$TMP/hub"
    : >"$TMP/storage"
    : >"$TMP/.curlrc"
}

files() { (cd "$BITRUN_MODELS" && find . -type f | cut -c 3- | sort | paste -s -d , -); }
is_empty() { [ -z "$(ls -A "$BITRUN_MODELS")" ]; }
asked() { [ "$(paste -s -d , - <"$TMP/$1")" = "$2" ]; }
lacks() { if grep -r "$@"; then false; fi; }

# saves SOURCE NAME: as the only file.
saves() {
    run pull "$1"
    [ "$(files)" = "$2.gguf" ]
    cmp $bonsai "$BITRUN_MODELS/$2.gguf"
}

# fails SOURCE CAUSE
fails() {
    ends_with 1 run pull "$1"
    noted "^error: .*$2"
    is_empty
}

a_file_of_the_hub_is_checked_and_runs_by_name() {
    start
    refused 1 'bitrun pull. downloads it' owner/repo/sub/m.gguf -p A
    saves owner/repo/sub/m.gguf owner/repo/sub/m
    never_noted warning
    noted '.bitrun owner/repo/sub/m. runs it'
    run owner/repo/sub/m -p A -n 1
    run owner/repo/sub/m.gguf -p A -n 1
    saves owner/repo/sub/m.gguf owner/repo/sub/m
    asked storage "/file?signed 0"
    echo more >>"$BITRUN_MODELS/owner/repo/sub/m.gguf"
    saves owner/repo/sub/m.gguf owner/repo/sub/m
}

the_server_takes_the_name_too() {
    start
    mkdir -p "$BITRUN_MODELS/owner/repo"
    echo "no model" >"$BITRUN_MODELS/owner/repo/m.gguf"
    if ${EMULATOR:-} "${SERVE:-./serve}" owner/repo/m --port 0 2>"$TMP/err"; then false; fi
    noted "my models/owner/repo/m.gguf"
}

a_pasted_url_names_the_same_file() {
    for url in "$HF_ENDPOINT/owner/repo/blob/main/a%20b/m.gguf" \
        "$HF_ENDPOINT/owner/repo/resolve/main/a%20b/m.gguf?download=true#c"; do
        start
        saves "$url" "owner/repo/a b/m"
        grep -x 'HEAD /owner/repo/resolve/main/a%20b/m.gguf 0' "$TMP/hub"
    done
    # These ask no server.
    run 'https://huggingface.co/owner/repo/blob/main/a%20b/m.gguf' -p A -n 1
    run rm 'https://hf.co/owner/repo/resolve/main/a%20b/m.gguf?download=true'
    is_empty
}

files_of_one_name_stay_apart() {
    start
    run pull owner/one/m.gguf owner/two/m.gguf "$HF_ENDPOINT/owner/two/blob/v1/m.gguf" "$storage/file" "$storage/file?b"
    files | grep -E -x '(file-[0-9a-f]{12}.gguf,){2}owner/one/m.gguf,owner/two/m.gguf,owner/two@v1/m.gguf'
    grep '^/owner/two/resolve/v1/m.gguf' "$TMP/hub"
}

a_wrong_hash_leaves_nothing() {
    start
    fails owner/wrong/m.gguf 'wrong sha256'
}

a_download_resumes() {
    for HF_TOKEN in '' hf_good; do
        export HF_TOKEN
        start
        mkdir -p "$BITRUN_MODELS/owner/repo"
        dd if=$bonsai of="$BITRUN_MODELS/owner/repo/m.gguf.part" bs=1000 count=1
        saves owner/repo/m.gguf owner/repo/m
        asked storage "/file?signed 1000"
    done
}

the_token_goes_to_the_hub_alone() {
    export HF_TOKEN=hf_good
    for repo in gated direct late renamed; do
        start
        printf '%s\n' location-trusted verbose "trace-ascii = $TMP/hf/trace" >"$TMP/.curlrc"
        saves owner/$repo/m.gguf owner/$repo/m
        never_noted 'no sha256'
        lacks -v ' hf_good$' "$TMP/hub"
        lacks hf_good "$TMP/storage" "$TMP/err" "$TMP/out" "$HF_HOME" "$BITRUN_MODELS"
    done
    start
    run pull "$storage/file"
    lacks hf_good "$TMP/storage"
    # The storage plays a proxy.
    (unset no_proxy NO_PROXY && export http_proxy="$storage" && run pull owner/direct/m.gguf)
    lacks hf_good "$TMP/storage"
}

# This curl asks nobody, and records what it is given.
the_token_is_no_argument_and_needs_a_private_channel() {
    mkdir "$TMP/bin"
    printf '#!/bin/sh\necho "$*" >"%s/arguments"; cat >"%s/input"; exit 2\n' "$TMP" "$TMP" >"$TMP/bin/curl"
    chmod +x "$TMP/bin/curl"
    export HF_TOKEN=hf_good PATH="$TMP/bin:$PATH"
    start
    for HF_ENDPOINT in https://hub.invalid "http://localhost:$hub_port/"; do
        fails owner/repo/m.gguf 'refuses its options'
        grep -x 'Authorization: Bearer hf_good' "$TMP/input"
        lacks hf_good "$TMP/arguments"
    done
    for HF_ENDPOINT in http://hub.invalid http://localhost.invalid http://localhost:1@hub.invalid; do
        fails owner/repo/m.gguf 'refuses its options'
        [ ! -s "$TMP/input" ]
    done
    HF_ENDPOINT=https://hub.invalid
    for url in https://hub.invalid.invalid/m.gguf https://hub.invalid@other.invalid/m.gguf http://hub.invalid/m.gguf; do
        fails $url 'refuses its options'
        [ ! -s "$TMP/input" ]
    done
}

the_token_may_come_from_a_login() {
    start
    printf ' hf_good\r\n' >"$HF_HOME/token"
    (export HF_TOKEN=hf_other && fails owner/gated/m.gguf 'your token has no access')
    (export HF_HUB_DISABLE_IMPLICIT_TOKEN=1 && fails owner/gated/m.gguf 'set HF_TOKEN')
    saves owner/gated/m.gguf owner/gated/m
    start
    printf 'hf_good\nA: b\n' >"$HF_HOME/token"
    fails owner/gated/m.gguf 'more than a token'
    never_noted hf_good
    asked hub ""
}

refusals_say_what_to_do() {
    start
    fails owner/gated/m.gguf 'is gated; accept its terms'
    fails owner/empty/m.gguf 'has no such file'
    fails owner/none/m.gguf 'no such repository, or it is private'
    fails owner/loop/m.gguf 'more than 10 times'
    fails owner/local/m.gguf 'no http or https URL'
    fails "$storage/missing" 'HTTP 404'
    fails "$storage/portal" 'no GGUF file; is a login page'
}

a_name_cannot_leave_the_folder() {
    start
    for source in owner/repo owner/repo/m.bin owner/../m.gguf /owner/repo/m.gguf owner/repo/../../../m.gguf \
        'owner/repo/a\..\m.gguf' owner/repo/c:m.gguf owner/repo@../m.gguf owner/repo//m.gguf; do
        fails "$source" 'not of the form'
    done
    for path in blob/main/%2e%2e/%2E%2E%2f../m.gguf resolve/main/a%0Ab.gguf tree/main; do
        fails "$HF_ENDPOINT/owner/repo/$path" 'is on the hub, but'
    done
    fails "$HF_ENDPOINT/-o/repo/blob/main/m.gguf" 'is on the hub, but'
    fails "file://$PWD/$bonsai" 'must begin with'
    fails "$storage/a\" -o \"b" 'no spaces'
    asked hub ""
    asked storage ""
}

another_url_is_saved_with_a_warning() {
    for path in file redirect unsized cut; do
        start
        run pull "$storage/$path"
        noted 'gives no sha256'
        name=$(files)
        cmp $bonsai "$BITRUN_MODELS/$name"
        run "${name%.gguf}" -p A -n 1
        run rm "$storage/$path"
        is_empty
    done
    grep -x '/cut 261024' "$TMP/storage"
}

two_versions_are_never_joined() {
    start
    for _ in 1 2; do
        ends_with 1 run pull "$storage/changing"
        noted 'has changed on the server'
    done
    lacks -v ' 0$' "$TMP/storage"
    is_empty
}

a_file_without_a_hash_is_not_called_checked() {
    start
    run pull "$storage/file"
    run pull "$storage/file"
    noted 'already there, but without a sha256'
}

an_error_shows_no_secret_of_the_url() {
    start
    fails "http://me:secret@127.0.0.1:$storage_port/missing?secret" 'HTTP 404'
    never_noted secret
}

check a_file_of_the_hub_is_checked_and_runs_by_name
check the_server_takes_the_name_too
check a_pasted_url_names_the_same_file
check files_of_one_name_stay_apart
check a_wrong_hash_leaves_nothing
check a_download_resumes
check the_token_goes_to_the_hub_alone
check the_token_is_no_argument_and_needs_a_private_channel
check the_token_may_come_from_a_login
check refusals_say_what_to_do
check a_name_cannot_leave_the_folder
check another_url_is_saved_with_a_warning
check two_versions_are_never_joined
check a_file_without_a_hash_is_not_called_checked
check an_error_shows_no_secret_of_the_url
