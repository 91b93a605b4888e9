#!/bin/sh
# Downloads the model that LIST (see models.txt) gives for TARGET's file name. The bytes collect in
# TARGET.part, where a later run resumes, and become TARGET only if the size and sha256 are right.
# A second download of the same target waits for the first.
set -u

say() {
    printf 'download: %s\n' "$*" >&2
}

fail() {
    say "$@"
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

# Sets url, bytes, sha256 and licence.
look_up() {
    known=
    while read -r entry url bytes sha256 licence || [ -n "$entry" ]; do
        case $entry in
        '' | '#'*) ;;
        "$name") return ;;
        *) known="$known $entry" ;;
        esac
    done <"$list"
    fail "$name is not in $list, which has:$known"
}

size_of() {
    if [ -f "$1" ]; then echo $(($(wc -c <"$1"))); else echo 0; fi
}

sha256_of() {
    if have sha256sum; then sha256sum; else shasum -a 256; fi <"$1" | cut -d ' ' -f 1
}

# Sets `rival` to the lowest process id among the other live downloads of the target, if any.
find_rival() {
    rival=
    for claim in "$lock".*; do
        pid=${claim##*.}
        if [ "$pid" = $$ ] || [ ! -e "$claim" ]; then
            continue
        elif ! kill -0 "$pid" 2>/dev/null; then
            rm -f "$claim"
        elif [ -z "$rival" ] || [ "$pid" -lt "$rival" ]; then
            rival=$pid
        fi
    done
}

# A process makes a claim file of its own, and has the lock if it then sees no other claim. So one
# that was killed holds nobody up. Of two that meet, the one with the higher id withdraws.
take_lock() {
    told=
    while :; do
        true >"$lock.$$" || fail "cannot write $lock.$$"
        find_rival
        [ -n "$rival" ] || return 0
        [ "$rival" -gt $$ ] || rm -f "$lock.$$"
        [ -n "$told" ] || say "waiting for process $rival, which holds $lock.$rival"
        told=yes
        sleep 1
    done
}

# Appends what FILE lacks. Before version 8.4, curl's own size limit believes the server's header,
# so the system's limit, in blocks of 512 bytes, stands behind it.
run_curl() (
    trap '' XFSZ
    ulimit -f $((bytes / 512 + 1)) 2>/dev/null
    exec curl --fail --location --progress-bar --continue-at - --output "$1" --max-filesize "$bytes" \
        --connect-timeout 30 --speed-time 60 --write-out '%{http_code}' --url "$url"
)

# Brings FILE to the listed size. If the server has something else to offer, this leaves FILE as it
# was, sets `problem` and returns 1.
fetch() {
    before=$(size_of "$1")
    [ "$before" -lt "$bytes" ] || return 0
    http=$(run_curl "$1")
    status=$?
    after=$(size_of "$1")
    [ "$after" -le "$bytes" ] || status=63 # curl's code for a file that is too large
    [ "$after" != "$bytes" ] || return 0
    case $status/$http in
    0/*) problem="the server has $after bytes, not $bytes" ;;
    63/*) problem="the server has more than $bytes bytes" ;;
    33/* | 22/416) problem="the server cannot resume" ;;
    22/*) fail "the server answered HTTP $http for $url" ;;
    23/*) fail "cannot write $1; is the disk full?" ;;
    */000) fail "cannot reach $url (curl error $status)" ;;
    *) fail "interrupted at $after of $bytes bytes; run this again to resume" ;;
    esac
    if [ "$before" -gt 0 ]; then dd if=/dev/null of="$1" bs=1 seek="$before" 2>/dev/null; else rm -f "$1"; fi
    return 1
}

# Completes FILE and makes it the target. Returns 1 and sets `problem` if it is not the right file.
download_to() {
    fetch "$1" || return 1
    if [ "$(sha256_of "$1")" != "$sha256" ]; then
        problem="the download has the wrong sha256"
        rm -f "$1"
        return 1
    fi
    mv "$1" "$target" || exit 1
}

# What an earlier run left may be the fault, so it gets a second try from the start. But the server
# may be at fault too, as a login page is, so a part that is not proved wrong waits for the outcome.
download() {
    resumed=$(size_of "$part")
    download_to "$part" && return
    [ "$resumed" -gt 0 ] || return 1
    say "$problem; starting again"
    if [ -f "$part" ]; then download_to "$spare"; else download_to "$part"; fi
}

[ $# -eq 2 ] || fail "usage: download.sh LIST TARGET"
list=$1 target=$2 part=$2.part spare=$2.again.part lock=$2.lock name=${2##*/}
[ -f "$list" ] || fail "cannot read $list"
look_up
have curl || fail "curl is not installed; save $url as $target"
have sha256sum || have shasum || fail "neither sha256sum nor shasum is installed"
mkdir -p "$(dirname "$target")" || exit 1
trap 'fail "stopped; run this again to resume"' HUP INT TERM
trap 'rm -f "$lock.$$"' EXIT
take_lock
trap 'rm -f "$spare" "$lock.$$"' EXIT

if [ -f "$target" ] && [ "$(sha256_of "$target")" = "$sha256" ]; then
    say "$target is already there"
    exit 0
fi
say "$name, $bytes bytes, licence $licence, from $url"
download || fail "$problem; is a login page in the way, or $list out of date?"
rm -f "$part"
say "saved $target"
