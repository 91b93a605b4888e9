#!/bin/sh
# Downloads the model that LIST (see models.txt) gives for TARGET's file name. The bytes collect in
# TARGET.part, where a later run resumes, and become TARGET only if the size and sha256 are right.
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

part_size() {
    if [ -f "$part" ]; then echo $(($(wc -c <"$part"))); else echo 0; fi
}

part_sha256() {
    if have sha256sum; then sha256sum; else shasum -a 256; fi <"$part" | cut -d ' ' -f 1
}

# Appends the rest of the file to the part. Returns 1 if the server will not resume.
fetch() {
    http=$(curl --fail --location --progress-bar --continue-at - --output "$part" \
        --connect-timeout 30 --speed-time 60 --write-out '%{http_code}' --url "$url")
    status=$?
    case $status/$http in
    0/*) ;;
    33/* | 22/416) return 1 ;;
    22/*) fail "the server answered HTTP $http for $url" ;;
    23/*) fail "cannot write $part; is the disk full?" ;;
    */000) fail "cannot reach $url (curl error $status)" ;;
    *) fail "interrupted at $(part_size) of $bytes bytes; run this again to resume" ;;
    esac
}

# Completes the part. Returns 1 and sets `problem` if it cannot become the right file.
complete_part() {
    if [ "$(part_size)" -lt "$bytes" ] && ! fetch; then
        problem="the server cannot resume"
    elif [ "$(part_size)" != "$bytes" ]; then
        problem="$part has $(part_size) bytes, not $bytes"
    elif [ "$(part_sha256)" != "$sha256" ]; then
        problem="$part has the wrong sha256"
    else
        return 0
    fi
    rm -f "$part"
    return 1
}

[ $# -eq 2 ] || fail "usage: download.sh LIST TARGET"
list=$1 target=$2 part=$2.part name=${2##*/}
[ -f "$list" ] || fail "cannot read $list"
look_up
have curl || fail "curl is not installed; save $url as $target"
have sha256sum || have shasum || fail "neither sha256sum nor shasum is installed"
mkdir -p "$(dirname "$target")" || exit 1
trap 'fail "stopped; run this again to resume"' INT TERM

say "$name, $bytes bytes, licence $licence, from $url"
resumed=$(part_size)
# What an earlier run left may be the fault, so that case gets a second try.
until complete_part; do
    [ "$resumed" -gt 0 ] || fail "$problem, so it was removed; is $list out of date?"
    say "$problem; starting again"
    resumed=0
done
mv "$part" "$target" || exit 1
say "saved $target"
