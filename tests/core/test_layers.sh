#!/bin/sh
# The rules of the source tree: which part may include which, and what lies at the top level.
. tests/helpers/test.sh

export LC_ALL=C
for folder in base kernels text engine chat apps examples; do
    [ ! -d $folder ] || find $folder -name '*.[ch]'
done >"$TMP/sources"
printf '%s\n' ./*.[ch] | cut -c 3- >>"$TMP/sources"

# Writes a line "FILE PART HEADER PART" for each of our headers that a file includes, directly or
# through others. Parts are named after their folders.
awk '
function part(path) {
    if (path == "bitrun.h") return "api"
    if (path ~ /^tokenizer\.[ch]$/) return "text"
    if (path !~ /\//) return substr(path, 1, length(path) - 2)
    if (path !~ /^(apps|engine)\/[a-z]*\//) return substr(path, 1, index(path, "/") - 1)
    match(path, /^[a-z]*\/[a-z]*/)
    return substr(path, 1, RLENGTH)
}
function exists(path,    line, found) {
    found = (getline line < path) >= 0
    close(path)
    return found
}
# Like the compiler, this looks beside the file first, and then at the top level.
function resolve(file, name, quoted,    beside) {
    beside = file
    sub(/[^\/]*$/, "", beside)
    beside = beside name
    if (quoted && exists(beside)) name = beside
    while (sub(/[^\/.]+\/\.\.\//, "", name) || sub(/^\.\//, "", name)) continue
    return exists(name) ? name : ""
}
function visit(source, file,    i, header) {
    for (i = 1; i <= count[file]; i++) {
        header = includes[file, i]
        if ((source, header) in seen) continue
        seen[source, header] = 1
        print source, part(source), header, part(header)
        visit(source, header)
    }
}
{
    sources[$0] = 1
    names = 0
    while ((getline line < $0) > 0)
        if (line ~ /^[ \t]*#[ \t]*include/ && match(line, /["<][^">]*/))
            name[++names] = substr(line, RSTART, RLENGTH)
    close($0)
    for (i = 1; i <= names; i++)
        if ((header = resolve($0, substr(name[i], 2), name[i] ~ /^"/)) != "")
            includes[$0, ++count[$0]] = header
}
END { for (source in sources) visit(source, source) }
' "$TMP/sources" >"$TMP/includes"

# Fails if any include meets an awk condition on file, from (its part), header and to (its part).
no_include() {
    awk '{ file = $1; from = $2; header = $3; to = $4 }
         '"$1"' { print file " reaches " header; found = 1 }
         END { exit found }' "$TMP/includes"
}

# Without this, a mistake in the script above would let all the rules pass.
includes_are_followed() {
    grep -x 'run.c run bitrun.h api' "$TMP/includes"
    grep -x 'apps/server/http/reply.c apps/server chat/grammar/json.h chat' "$TMP/includes"
    grep -x 'engine/forward/transformer.c engine/forward gguf.h gguf' "$TMP/includes"
}

# Each row has a part, and then all that it may include beside itself. Of chat/, the programs get
# only JSON. A part that has no row may include nothing.
includes_point_inward() {
    awk 'NR == FNR { for (i = 2; i <= NF; i++) allowed[$1, $i] = 1; next }
         $2 != $4 && !(($2, $4) in allowed) && !(($2, $3) in allowed) { print $1 " reaches " $3; found = 1 }
         END { exit found }' - "$TMP/includes" <<EOF
base            api
gguf            api base
kernels         api base gguf
text            api base gguf
engine/model    api base gguf kernels
engine/forward  api base gguf kernels engine/model
engine/sampling api base gguf kernels text
engine          api base gguf kernels text engine/model engine/forward engine/sampling
run             api base
chat            api base gguf kernels text engine/model engine/forward engine/sampling engine
apps/common     api base chat/grammar/json.h
apps/cli        api base chat/grammar/json.h apps/common run
apps/server     api base chat/grammar/json.h apps/common
apps/web        api base apps/common
examples        api
EOF
}

the_http_layer_knows_no_routes() {
    no_include 'file ~ /^apps\/server\/http\// && from == to && header !~ /^apps\/server\/http\//'
}

# So they can be tested and fuzzed from memory.
the_http_parser_and_the_guards_use_no_sockets() {
    grep '^apps/server/http/server.c .* apps/server/http/net.h ' "$TMP/includes"
    no_include 'file ~ /^apps\/server\/http\/(parser|guard)\./ && header == "apps/server/http/net.h"'
}

the_core_knows_no_chat_markup() {
    grep -q -F '"<|im_start|>' chat/*.c
    grep -v -E '^(chat|apps|examples)/|^reference' "$TMP/sources" >"$TMP/core"
    if xargs grep -E '<.im_start.>|<.start_header_id.>|</?think>|</?tool_call>' <"$TMP/core"; then false; fi
}

the_top_level_is_small() {
    [ "$(grep -c -v / "$TMP/sources")" -le 8 ]
    ls -d run.c gguf.c gguf.h kernels/ tokenizer.c Makefile tests/ models.txt README.md
}

# Other programs' flags, such as a compiler's, may be named.
library_messages_name_no_flags() {
    flags=$(sed -n '/{{"-/s/"}.*//p' apps/cli/options.c apps/common/*flags.h | tr '"' '\n' |
        grep -e '^-' | paste -s -d '|' -)
    echo "$flags" | grep -e '|--full-head|'
    grep -E '^(base/|kernels/|text/|engine/|chat/|gguf\.|tokenizer\.)' "$TMP/sources" >"$TMP/library"
    xargs grep -n '"' <"$TMP/library" | sed 's| *// .*||' >"$TMP/strings"
    if grep -E "\"([^\"]*[^\"[:alnum:]-])?($flags)[^[:alnum:]-]" "$TMP/strings"; then false; fi
}

check includes_are_followed
check includes_point_inward
check the_http_layer_knows_no_routes
check the_http_parser_and_the_guards_use_no_sockets
check the_core_knows_no_chat_markup
check the_top_level_is_small
check library_messages_name_no_flags
