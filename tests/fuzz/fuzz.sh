#!/bin/sh
# Runs each fuzzer that FUZZ names, from seeds made of the project's own small files. What they learn
# and find stays under $BUILD. `make fuzz` calls this.
set -eu
: "${FUZZ:=model tokenizer options json http schema saved conversation request pull}" "${FUZZ_SECONDS:=900}" "${MAKE:=make}" "${BUILD:=build/fuzz}"

seed_model() {
    cp tests/fixtures/*.gguf tests/fixtures/qwen35/*.gguf "$1"
    "$BUILD/tools/random_model" tiniest "$1/tiniest.gguf"
}

seed_tokenizer() {
    for kind in 0 1 2 3 4 5 6; do
        printf "\\00$kind%s\\377\\0a b\\377\\0ab c\\377\\2<s>\\377\\3\\n" "abc's 12 aB<s>.. é" >"$1/$kind"
    done
}

seed_options() {
    grep -ho '"-[a-z-]*"' apps/cli/options.c apps/common/*flags.h apps/common/llama_cpp_flags.c | tr -d '"' | while read -r flag; do
        printf 'm\n--ask=a\\x41\n%s\n1' "$flag" >"$1/seed$flag"
    done
}

seed_json() {
    cp docs/speed.json "$1"
    printf '%s' '{"a": [-1.25e+3, true, false, null, {}], "\ud83d\ude00\u00e9\n": "é\""}' >"$1/all"
}

# The first byte is the size of the pieces in which the rest arrives.
seed_http() {
    post='POST /v1/models?a HTTP/1.1\r\nHost: [::1]:80\r\n'
    chunked="${post}Transfer-Encoding: chunked\r\n\r\n"
    printf '%b' "\0000${post}Content-Length: 2\r\nExpect: 100-continue\r\nAuthorization: Bearer k\r\n\r\n{}" >"$1/length"
    printf '%b' "\0003${chunked}2;a=b\r\n{}\r\n0\r\nA: b\r\n\r\n" >"$1/chunks"
    printf '%b' "\0011${post}Origin: http://localhost:1\r\n\r\nOPTIONS / HTTP/1.0\r\nConnection: close\r\n\r\n" >"$1/two"
    printf '%b%016300d%b' "\0377${post}A: " 0 '\r\n\r\n' >"$1/header"
    printf '%b%016300d%b' "\0377${chunked}0\r\nA: " 0 '\r\n\r\n' >"$1/trailer"
}

# A zero byte parts the schema from a text to match.
seed_schema() {
    number=0
    while IFS='|' read -r schema text; do
        number=$((number + 1))
        printf '%s\0%s' "$schema" "$text" >"$1/$number"
    done <<'END'
{"type":"object","properties":{"a":{"type":["string","null"],"minLength":1,"maxLength":3}},"required":["a","b"]}|{"a":"é","b":1}
{"properties":{"ab":true},"additionalProperties":{"type":"boolean"},"minProperties":1,"maxProperties":2}|{"a":true}
{"prefixItems":[{"const":{"a":[1]}}],"items":{"enum":[1.0,"a",null]},"minItems":1,"maxItems":3}|[{"a":[1]},"a"]
{"items":[{"type":"integer","minimum":-5,"exclusiveMaximum":1e3}],"additionalItems":false}|[999]
{"type":"number","exclusiveMinimum":0.25,"maximum":12.5}|0.251
{"$defs":{"a/b":{"anyOf":[{"type":"null"},{"type":"array","items":{"$ref":"#"}}]}},"$ref":"#/$defs/a~1b"}|[[null]]
{"oneOf":[{"format":"date-time","type":"string"},{"type":"integer"}],"allOf":[{"$id":"a","minimum":1}]}|"2024-02-29T00:00:00Z"
{"anyOf":[{"format":"email"},{"format":"ipv6"},{"format":"uri","enum":["a:b"]}],"propertyNames":{"type":"string"}}|"::1"
{"pattern":"a","patternProperties":{},"uniqueItems":true}|{}
^(?!\.)[\w.]+@(a*b?){1,3}$|"a@b"
END
}

# Each changes the number of tokens that were computed.
seed_saved() {
    for choice in 0 1 2 3 4 11; do
        printf '%b' "\\00$choice\\0040\\0\\0\\0105" >"$1/$choice"
    done
}

seed_conversation() {
    cp tests/fixtures/chat-1.json "$1"
    printf '%s' '[{"role": "developer", "content": [{"type": "text", "text": "a"}]}, {"role": "system", "content": ""},
        {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}]' >"$1/parts"
}

seed_pull() {
    number=0
    for text in 'a/b@v1/c d/é.gguf' 'https://hf.co/a/b/blob/main/c%20d/e.gguf?download=true' \
        'http://127.0.0.1:1/mirror/a/b/resolve/refs%2Fpr%2F1/c.gguf' 'http://u:p@localhost:2/a.gguf?b#c' \
        "HTTP/2 302\r\nX-Linked-Etag: \"$(printf %064d 0)\"\r\nX-Linked-Size: 5\r\nX-Error-Code: GatedRepo\r\n" \
        "HTTP/1.1 200 OK\r\nETag: W/\"$(printf %064d 0)\"\r\nContent-Length: 5\r\nLast-Modified: a\r\n"; do
        number=$((number + 1))
        printf '%b' "$text" >"$1/$number"
    done
}

# The first byte chooses the route, and the chat format.
seed_request() {
    number=0
    while IFS='|' read -r route body; do
        number=$((number + 1))
        printf '%s%s' "$route" "$body" >"$1/$number"
    done <<'END'
2|{"messages":[{"role":"user","content":"a"}],"n":2,"seed":1,"tools":[{"type":"function","function":{"name":"f"}}],"tool_choice":"none","logit_bias":{"1":2}}
3|{"prompt":["a",[1,2],"é"],"echo":true,"logprobs":1,"n":3,"max_tokens":0,"stop":["b"],"stream":true}
4|{"prompt":[1],"n_predict":3,"json_schema":{"const":1}}
5|{"input":"a","instructions":"b","max_output_tokens":9,"include":["message.output_text.logprobs"],"previous_response_id":null,"store":false,"truncation":"auto"}
5|{"input":[{"role":"developer","content":[{"type":"input_text","text":"a"}]},{"type":"reasoning","summary":[{"text":"s"}],"content":[{"text":"t"}]},{"type":"message","role":"assistant","content":[{"type":"output_text","text":"b"}]},{"type":"function_call","name":"f","arguments":"{}"},{"type":"function_call_output","output":[{"type":"input_image"}]}]}
0|{"input":[{"role":"user","content":"a"}],"tools":[{"type":"function","name":"f","parameters":{"type":"object"},"strict":true}],"tool_choice":{"type":"allowed_tools","mode":"required","tools":[{"name":"f"}]},"reasoning":{"effort":"low"},"text":{"format":{"type":"json_schema","schema":{}}}}
0|{"input":[{"type":"item_reference","id":"a"}],"tool_choice":{"type":"function","name":"f"}}
6|{"system":[{"type":"text","text":"x-anthropic-billing-header: a"},"b"],"messages":[{"role":"user","content":"a"},{"role":"assistant","content":[{"type":"thinking","thinking":"t"},{"type":"text","text":"b"},{"type":"tool_use","name":"f","input":{"a":1}}]},{"role":"user","content":[{"type":"tool_result","is_error":true,"content":[{"type":"image"}]},{"type":"text","text":"c"}]}]}
1|{"messages":[{"role":"user","content":"a"},{"role":"assistant","content":"{"}],"stop_sequences":["a","b"],"thinking":{"type":"enabled","budget_tokens":9,"display":"omitted"},"output_config":{"effort":"max","format":{"type":"json_schema","schema":{}}}}
1|{"messages":[{"role":"system","content":[]}],"tools":[{"type":"custom","name":"f","description":"d","input_schema":{}}],"tool_choice":{"type":"tool","name":"f","disable_parallel_tool_use":true}}
END
}

# Tracing the arithmetic would teach the fuzzer nothing, and take most of its time.
mkdir -p "$BUILD"
printf 'src:*%s\n' scalar.c sse2.c ssse3.c 'avx*.c' maths.c formats.c matmul.c shortlist.c attention.c \
    sampler.c hash.h >"$BUILD/untraced"
flags="-O2 -g -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all"
flags="$flags -fsanitize-coverage-ignorelist=$BUILD/untraced"
for name in $FUZZ; do
    fuzzer=$BUILD/tests/fuzz/fuzz_$name
    $MAKE -s BUILD="$BUILD" CC=clang CFLAGS="$flags" "$fuzzer" "$BUILD/tools/random_model"
    mkdir -p "$BUILD/corpus_$name"
    "seed_$name" "$BUILD/corpus_$name"
    "$fuzzer" -max_total_time="$FUZZ_SECONDS" -timeout=10 -artifact_prefix="$BUILD/" "$BUILD/corpus_$name" </dev/null
done
