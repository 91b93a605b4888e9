#!/bin/sh
# `bitrun pull` against tests/helpers/http_server.c.
. tests/helpers/test.sh
. tests/helpers/mock.sh

export BITRUN_MODELS="$TMP/my models" BITRUN_MODEL_LIST="$TMP/list"
unset HF_ENDPOINT

# 20,000 numbered lines, so that bytes in the wrong place change the hash.
awk 'BEGIN { for (i = 0; i < 20000; i++) printf "%09d\n", i }' >"$TMP/content"
size=200000
sha256=9eede68c48f64a4472eff7cbc7dd91f9f79dc61bb1825f54a5cfc4032d1dfa52

# A line on descriptor 3 releases a download that is held. It is opened for reading too, so that
# opening it does not wait for the mock.
mkfifo "$TMP/requests.input"
exec 3<>"$TMP/requests.input"
start_mock requests "$TMP/content"
port=$mock_port

# A second server has a real model.
model=models/demo-bonsai.gguf
start_mock "second requests" $model
second_port=$mock_port
pin=/resolve/683f7be2629342a50987627b40881e54761a2430

cat >"$TMP/list" <<END
# a comment, then an empty line

file http://127.0.0.1:$port/file $size $sha256 MIT
redirect http://127.0.0.1:$port/redirect $size $sha256 MIT
no-range http://127.0.0.1:$port/no-range $size $sha256 MIT
cut http://127.0.0.1:$port/cut $size $sha256 MIT
missing http://127.0.0.1:$port/missing $size $sha256 MIT
portal http://127.0.0.1:$port/portal $size $sha256 MIT
flood http://127.0.0.1:$port/flood $size $sha256 MIT
announced http://127.0.0.1:$port/announced $size $sha256 MIT
held http://127.0.0.1:$port/held $size $sha256 MIT
hub.gguf https://huggingface.co/file $size $sha256 MIT
other-size http://127.0.0.1:$port/file 200001 $sha256 MIT
other-hash http://127.0.0.1:$port/file $size 0${sha256%?} MIT
busy http://127.0.0.1:$port/busy $size $sha256 MIT
silent http://127.0.0.1:$port/silent $size $sha256 MIT
blocked http://127.0.0.1:$port/blocked $size $sha256 MIT
pinned http://127.0.0.1:$port$pin/file $size $sha256 MIT
gone http://127.0.0.1:$port$pin/none $size $sha256 MIT
proxied http://127.0.0.1:$second_port/file $size $sha256 MIT
down http://127.0.0.1:$second_port/down $size $sha256 MIT
grown http://127.0.0.1:$second_port/file 500000 $sha256 MIT
shrunk http://127.0.0.1:$second_port/file 600000 $sha256 MIT
swollen http://127.0.0.1:$second_port/file 100000 $sha256 MIT
END
case $RUN in /*) ;; *) RUN=$PWD/$RUN ;; esac

# Its pauses take 15 seconds, so it runs beside the other checks.
{
    BITRUN_MODELS=$TMP/down "$RUN" pull down
    echo "status $?"
} >"$TMP/gave up" 2>&1 &
patient=$!

# start NAME: begins a test with no files and no requests.
start() {
    rm -rf "$TMP/my models"
    : >"$TMP/requests"
    name=$1 target="$TMP/my models/$1.gguf"
}

# leave_part BYTES: as if an earlier run had stopped there.
leave_part() {
    mkdir -p "$TMP/my models"
    dd if="$TMP/content" of="$target.part" bs="$1" count=1
}

download() {
    PATH=${tools:-$PATH} "$RUN" pull "$name" 2>"$TMP/messages"
}

succeeds() {
    download
    cmp "$TMP/content" "$target"
    files_are "${target##*/}"
}

files_are() {
    [ "$(ls "$TMP/my models")" = "$1" ]
}

# part_is_intact BYTES: what leave_part left is still there, and nothing else is.
part_is_intact() {
    files_are "${target##*/}.part"
    dd if="$TMP/content" bs="$1" count=1 | cmp - "$target.part"
}

# await PATTERN FILE: gives another process up to half a minute to write it.
await() {
    tries=0
    until grep "$1" "$2"; do
        tries=$((tries + 1))
        [ $tries -lt 300 ]
        sleep 0.1
    done
}

# fails_with PATTERN: which the last line must match.
fails_with() {
    if download; then false; fi
    tail -n 1 "$TMP/messages" | grep "$1"
    [ ! -e "$target" ]
}

requests_were() {
    [ "$(paste -s -d , - <"$TMP/requests")" = "$1" ]
}

download_saves_the_file() {
    start file
    succeeds
    grep '100.0%' "$TMP/messages"
}

download_needs_no_standard_stream() {
    for closed in '2>&-' '>&-' '<&-' '<&- >&- 2>&-'; do
        start file
        eval "\"\$RUN\" pull file $closed"
        cmp "$TMP/content" "$target"
    done
}

download_resumes_through_a_redirect() {
    start redirect
    leave_part 1000
    succeeds
    requests_were "/redirect 1000,/file 1000"
}

download_resumes_after_an_interruption() {
    start cut
    succeeds
    grep "interrupted at 100000 of $size bytes; trying again in 1 s" "$TMP/messages"
    requests_were "/cut 0,/cut 100000"
}

download_accepts_a_complete_part() {
    start file
    leave_part $size
    succeeds
    requests_were ""
}

download_replaces_an_overlong_part() {
    start file
    leave_part $size
    echo more >>"$target.part"
    succeeds
    requests_were "/file 0"
}

download_replaces_a_corrupt_part() {
    start file
    leave_part 1000
    echo bad >>"$target.part"
    succeeds
    requests_were "/file 1004,/file 0"
}

download_starts_again_if_range_is_ignored() {
    start no-range
    leave_part 1000
    succeeds
    grep "cannot resume" "$TMP/messages"
}

download_reports_an_http_error_and_keeps_the_part() {
    start missing
    leave_part 1000
    fails_with "HTTP 404"
    [ -s "$target.part" ]
}

download_refuses_the_wrong_size() {
    start other-size
    fails_with "$size bytes, not 200001"
    files_are ""
    leave_part $size # the server has nothing to add to it
    fails_with "$size bytes, not 200001"
    part_is_intact $size
}

download_keeps_the_part_behind_a_login_page() {
    start portal
    fails_with "21 bytes, not $size; is a login page in the way"
    files_are ""
    leave_part 1000
    fails_with "login page"
    part_is_intact 1000
}

download_hangs_up_on_too_much() {
    for path in flood announced; do
        start $path
        leave_part 1000
        fails_with "more than $size bytes"
        part_is_intact 1000
        # The server takes one request at a time, so its log is whole once it has answered another.
        curl --silent "http://127.0.0.1:$port/missing"
        requests_were "/$path 1000,hung up,/$path 0,hung up,/missing 0"
    done
}

two_downloads_of_one_file_take_turns() {
    start held
    download &
    first=$!
    await /held "$TMP/requests"
    "$RUN" pull held 2>"$TMP/second" &
    second=$!
    await "waiting for another download" "$TMP/second"
    if "$RUN" rm held 2>"$TMP/removal"; then false; fi
    grep "is being downloaded" "$TMP/removal"
    echo >&3
    wait $first
    wait $second
    cmp "$TMP/content" "$target"
    files_are held.gguf
    requests_were "/held 0"
}

download_checks_a_file_that_is_there() {
    start file
    succeeds
    succeeds
    grep "already there" "$TMP/messages"
    requests_were "/file 0"
    echo bad >>"$target"
    succeeds
    grep "not the listed file" "$TMP/messages"
}

download_takes_a_mirror_of_the_hub() {
    for HF_ENDPOINT in "http://127.0.0.1:$port" "http://127.0.0.1:$port/"; do
        export HF_ENDPOINT
        start hub
        succeeds
        requests_were "/file 0"
    done
}

download_goes_into_the_cache_folder() {
    unset BITRUN_MODELS XDG_CACHE_HOME
    HOME=$TMP/home "$RUN" pull file
    cmp "$TMP/content" "$(find "$TMP/home" -path '*/bitrun/file.gguf')"
}

download_keeps_the_wrong_hash_under_another_name() {
    start other-hash
    fails_with "wrong sha256.*bitrun other-hash.unverified. runs it"
    files_are other-hash.unverified.gguf
    cmp "$TMP/content" "$BITRUN_MODELS/other-hash.unverified.gguf"
    requests_were "/file 0"
}

a_replaced_model_of_another_size_runs_as_the_error_says() {
    for replaced in grown shrunk; do
        start $replaced
        leave_part 1000
        fails_with "522048 bytes, not .*bitrun $replaced.unverified. runs it"
        cmp $model "$BITRUN_MODELS/$replaced.unverified.gguf"
        "$RUN" $replaced.unverified -p A -n 1 </dev/null
    done
    start swollen
    fails_with "more than 200000 bytes"
    files_are ""
}

download_waits_for_a_busy_server() {
    start busy
    leave_part 1000
    succeeds
    requests_were "/busy 1000,/busy 1000,/busy 1000"
    grep "HTTP 429 .* in 1 s" "$TMP/messages"
    grep "HTTP 503 .* in 2 s" "$TMP/messages"
    start silent
    succeeds
}

download_gives_up_after_five_tries() {
    [ "$(grep -c '^/down 0$' "$TMP/second requests")" -eq 5 ]
    grep '^error: .*HTTP 503' "$TMP/gave up"
    grep -x 'status 1' "$TMP/gave up"
    [ -z "$(ls "$TMP/down")" ]
}

download_names_a_blocked_host() {
    start blocked
    fails_with "cannot reach localhost:[0-9]* .*redirected"
    requests_were "/blocked 0"
}

download_tries_main_if_the_revision_is_gone() {
    start pinned
    succeeds
    requests_were "$pin/file 0,/resolve/main/file 0"
    start gone
    fails_with "HTTP 404"
    files_are ""
    requests_were "$pin/none 0,/resolve/main/none 0"
}

# Only the first server, which plays the proxy, has the listed bytes.
a_curlrc_sets_the_proxy_and_spoils_nothing() {
    export CURL_HOME="$TMP/home"
    unset no_proxy NO_PROXY http_proxy all_proxy ALL_PROXY
    mkdir -p "$CURL_HOME" "$TMP/here"
    cd "$TMP/here"
    for setting in remote-name-all include remote-header-name 'dump-header = -' 'retry = 3' fail \
        'write-out = done' 'continue-at = -' 'max-filesize = 9' silent; do
        printf '%s\n' "proxy = http://127.0.0.1:$port" "$setting" >"$CURL_HOME/.curlrc"
        start proxied
        succeeds
        [ -z "$(ls)" ]
    done
    : >"$CURL_HOME/.curlrc"
    start proxied
    (http_proxy=http://127.0.0.1:$port && export http_proxy && succeeds)
    printf '%s\n' 'noproxy = *' remote-name >"$CURL_HOME/.curlrc"
    start file
    fails_with "does .curlrc set output or remote-name"
}

pull_takes_several_names_and_checks_them_first() {
    start file
    if "$RUN" pull file unknown; then false; fi
    requests_were ""
    "$RUN" pull file redirect
    cmp "$TMP/content" "$target"
    cmp "$TMP/content" "$BITRUN_MODELS/redirect.gguf"
}

download_suggests_a_name() {
    start fil
    fails_with "fil is not in .*; did you mean file?"
}

download_gives_the_url_without_curl() {
    start file
    tools=$TMP/nothing
    fails_with "curl is not installed; save http://127.0.0.1:$port/file"
}

model_list_is_well_formed() {
    line='^[a-z0-9.-]+\.gguf https://[^ ]+ [0-9]+ [0-9a-f]{64} [^ ]+ [0-9]+$'
    [ "$(grep -E -c "$line" models.txt)" = "$(grep -v -c '^#' models.txt)" ]
}

check download_saves_the_file
check download_needs_no_standard_stream
check download_resumes_through_a_redirect
check download_resumes_after_an_interruption
check download_accepts_a_complete_part
check download_replaces_an_overlong_part
check download_replaces_a_corrupt_part
check download_starts_again_if_range_is_ignored
check download_reports_an_http_error_and_keeps_the_part
check download_refuses_the_wrong_size
check download_keeps_the_part_behind_a_login_page
check download_hangs_up_on_too_much
check two_downloads_of_one_file_take_turns
check download_checks_a_file_that_is_there
check download_takes_a_mirror_of_the_hub
check download_goes_into_the_cache_folder
check download_keeps_the_wrong_hash_under_another_name
check a_replaced_model_of_another_size_runs_as_the_error_says
check download_waits_for_a_busy_server
check download_names_a_blocked_host
check download_tries_main_if_the_revision_is_gone
check a_curlrc_sets_the_proxy_and_spoils_nothing
check pull_takes_several_names_and_checks_them_first
check download_suggests_a_name
check download_gives_the_url_without_curl
check model_list_is_well_formed
wait $patient
check download_gives_up_after_five_tries
