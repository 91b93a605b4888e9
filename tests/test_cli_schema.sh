#!/bin/sh
# -j and -jf.
. tests/program.sh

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

a_value_that_is_cut_off_draws_a_warning() {
    run $bitnet -p ROMEO: -j "$schema" -n 2
    noted 'JSON was cut off'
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
check a_value_that_is_cut_off_draws_a_warning
check bad_schemas_are_refused
