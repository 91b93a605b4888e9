#!/bin/sh
# -j and -jf.
. tests/helpers/program.sh

schema='{"type": "object", "properties": {"who": {"const": "Roméo"}}, "required": ["who"]}'

stdout_holds_the_value_alone() {
    run $bitnet -p ROMEO: -j "$schema" -s 1
    [ "$(tr -d ' \t\n' <"$TMP/out")" = '{"who":"Roméo"}' ]
    never_noted warning
    run $bitnet -p ROMEO: --json-schema '{"const": 7}' --display-prompt
    printed ROMEO:7
}

a_saved_schema_gives_the_same() {
    run $bonsai -p ROMEO: -j "$schema" -s 1
    keep
    printf '\357\273\277%s\r\n' "$schema" >"$TMP/my schema.json"
    run $bonsai -p ROMEO: -jf "$TMP/my schema.json" -s 1
    same_as_kept
}

each_reply_of_a_chat_fits() {
    printf 'a\nb\n' | run "$tiny" --chat --chat-template chatml -j '{"const": "yes"}'
    [ "$(grep -c '^"yes"$' "$TMP/out")" -eq 2 ]
}

a_value_that_is_cut_off_has_status_3() {
    for mode in '-p ROMEO:' '--ask Who?' '--ask Who? --json' --chat '--chat --json'; do
        for limit in '-n 2' '-c 20'; do
            # shellcheck disable=SC2086 # lists of words
            echo A | (set -f && ends_with 3 run $bitnet $mode -j "$schema" -s 1 $limit)
            noted '^error: the JSON was cut off'
        done
    done
    grep '"finish_reason":"length".*"error":{"message":"the JSON was cut' "$TMP/out"
    run $bitnet -p A -j '{"const": 7}' -n 1 # the limit falls on its last token
    run $bitnet -p A -j '{"const": "yes"}' --stop e
    printed '"yes"'
    noted 'does not apply inside JSON'
}

# The context holds two or three turns, so it fills in the middle of many replies.
four_hundred_turns_are_four_hundred_values() {
    set -- '{"type": "object", "required": ["a"], "additionalProperties": false,
        "properties": {"a": {"type": "string", "minLength": 30, "maxLength": 60}}}'
    yes 'Speak!' | head -n 400 | run $bitnet --chat -s 1 -c 160 -t 1 -j "$1" 2>/dev/null
    [ "$(wc -l <"$TMP/out")" -eq 400 ]
    lead=$(printf '\300-\377') tail=$(printf '\200-\277')
    character="([] !#-[^-~]|\\\\[\"\\\\/bfnrt]|\\\\u[0-9a-fA-F]{4}|[$lead][$tail]+)"
    [ "$(grep -E -c "^\\{\"a\":\"$character{30,60}\"\\}\$" "$TMP/out")" -eq 400 ]
    [ "$(grep -c forgotten "$TMP/err")" -gt 100 ]
}

a_string_matches_its_pattern() {
    for seed in 1 2 3; do
        run $bitnet -p ROMEO: -s $seed -j '{"pattern": "^(?!A)[A-Z][a-z]+-\\d{2}$", "maxLength": 9}'
        grep -E '^"[B-Z][a-z]{1,5}-[0-9]{2}"$' "$TMP/out"
    done
    refused 1 'pattern.*look-behind' $bitnet -p a -j '{"pattern": "(?<=a)b"}'
}

bad_schemas_are_refused() {
    refused 1 '-j: .*column 2' $bitnet -p a -j '{type: object}'
    refused 1 uniqueItems $bitnet -p a -j '{"type": "array", "uniqueItems": true}'
    refused 1 missing.json $bitnet -p a -jf "$TMP/missing.json"
    : >"$TMP/empty.json"
    refused 1 'empty.json: .*ends too soon' $bitnet -p a -jf "$TMP/empty.json"
    refused 2 'not both' $bitnet -p a -j '{}' -jf "$TMP/empty.json"
}

check stdout_holds_the_value_alone
check a_saved_schema_gives_the_same
check each_reply_of_a_chat_fits
check a_value_that_is_cut_off_has_status_3
check four_hundred_turns_are_four_hundred_values
check a_string_matches_its_pattern
check bad_schemas_are_refused
