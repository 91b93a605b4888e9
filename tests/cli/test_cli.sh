#!/bin/sh
# The program, as people use it.
. tests/helpers/program.sh

# ---- The same bits

same_logits() {
    rm -f "$TMP/logits"
    run "$model" -f "$TMP/short" --logits "$TMP/logits" "$@"
    cmp "$TMP/logits" "$TMP/first"
}

check_same_logits() {
    model=$1
    head -n 5 $prompt >"$TMP/short"
    run "$model" -f "$TMP/short" --tokenize
    tokens=$(wc -w <"$TMP/out")
    [ "$tokens" -gt 66 ] # two batches of 33, and two blocks of attention
    run "$model" -f "$TMP/short" --logits "$TMP/first"
    [ ! -s "$TMP/out" ]
    [ "$(wc -c <"$TMP/first")" -eq $((tokens * $2 * 4)) ]
    run --kernels list
    sets=$(cat "$TMP/out")
    for kernels in $sets; do
        same_logits --kernels "$kernels" -t 1 -b 1
        noted "kernels $kernels, 1 thread,"
        [ "$kernels" = scalar ] || same_logits --kernels "$kernels" -t 1 -b 512
    done
    same_logits -t 3 -b 1
    noted '3 threads'
    same_logits -t 3 -b 33
    same_logits -b 512 --no-mmap
}

same_logits_demo_bitnet() { check_same_logits $bitnet 1024; }
same_logits_demo_bonsai() { check_same_logits $bonsai 1021; }
same_logits_demo_bonsai2() { check_same_logits $demo_bonsai2 1024; }
same_logits_tiny_bitnet_25() { check_same_logits "$TMP/tiny-bitnet-25.gguf" 608; }
same_logits_tiny_bonsai() { check_same_logits "$TMP/tiny-bonsai.gguf" 613; }
same_logits_tiny_float() { check_same_logits "$TMP/tiny-float.gguf" 613; }

the_bits_are_those_of_every_machine() {
    # shellcheck disable=SC2086 # a command with arguments, or nothing
    sh tests/helpers/hashes.sh ${EMULATOR:-} "$RUN" | diff - tests/fixtures/hashes.txt
}

the_selftest_gives_the_documented_fingerprint() {
    run --kernels list
    sets=$(wc -l <"$TMP/out")
    known=$(sed -n 's/^ *scalar .* fingerprint //p' docs/porting.md)
    run --selftest
    [ "$(grep -c " ok  fingerprint $known\$" "$TMP/out")" -eq "$sets" ]
}

# The second position's best logit, read back as a float, against the one from transformers.
logits_are_floats_by_token() {
    run $bonsai -f $prompt --logits "$TMP/logits"
    sed -n 3p tests/fixtures/demo-bonsai.ref >"$TMP/line"
    read -r id expected _ <"$TMP/line"
    od -A n -t fF -j $(((1021 + id) * 4)) -N 4 "$TMP/logits" |
        awk -v e="$expected" 'NF { near = ($1 - e) ^ 2 < 0.04 } END { exit !near }'
}

the_best_kernels_are_the_default() {
    run --kernels list
    [ "$(head -n 1 "$TMP/out")" = scalar ]
    best=$(tail -n 1 "$TMP/out")
    run $bitnet -p A -n 1
    noted "^$bitnet: bitnet-b1.58, .*kernels $best,"
}

# ---- Generation

bitnet_cpp_command_lines_work() {
    run -m $bitnet -n 128 -t 4 -p "Explain …" -ngl 0 -c 2048 --temp 0.1 -b 1
    head -n 1 "$TMP/out" | grep '^Explain …'
    noted '4 threads, context 2048'
    noted 'trained for 512 tokens'
    [ "$(generated)" -eq 128 ]
    run -m $bitnet -p "Once upon a time" -n 128 --no-mmap
    head -n 1 "$TMP/out" | grep '^Once upon a time'
    [ "$(generated)" -eq 128 ]
    [ "$(wc -l <"$TMP/err")" -eq 2 ]
}

# Lines of Shakespeare are about half made of these words, and use many of them.
common='a all am an and are as at be but by come do for from good have he her here him his how i if
in is it king let lord love me more my no not now o of on or our shall she sir so that the thee then
there they this thou thy to was we well what when which will with would you your'

check_readable() {
    run "$1" -p "$2" -n 160 --seed 1
    tr -cs '[:alpha:]' '[\n*]' <"$TMP/out" | tr '[:upper:]' '[:lower:]' >"$TMP/words"
    words=$(wc -w <"$TMP/words")
    echo "$common" | tr ' ' '\n' | grep -F -x -f - "$TMP/words" >"$TMP/known"
    [ "$words" -ge 60 ]
    [ $(($(wc -l <"$TMP/known") * 100 / words)) -ge 35 ]
    [ "$(sort -u "$TMP/known" | wc -l)" -ge 18 ]
    [ "$(wc -l <"$TMP/out")" -ge 6 ]
}

demo_bitnet_is_readable() { check_readable $bitnet ROMEO:; }
demo_bonsai_is_readable() { check_readable $bonsai JULIET:; }
demo_bonsai2_is_readable() { check_readable $demo_bonsai2 MERCUTIO:; }

a_seed_repeats_the_text() {
    run "$tiny" -p A -n 40
    keep
    seed=$(sed -n 's/.*, seed //p' "$TMP/err")
    run "$tiny" -p A -n 40 --seed "$seed" --kernels scalar -t 3
    same_as_kept
    run "$tiny" -p A -n 40 -s 1
    keep
    run "$tiny" -p A -n 40 -s 2
    differs_from_kept
    run "$tiny" -p A -n 1 -s -1
    never_noted "seed $seed\$"
}

each_sampling_flag_has_its_effect() {
    run "$tiny" -p A -n 40 --temp 0 -s 1
    keep
    for greedy in '-temp 0' '--top-k 1' '--top-p 0' '--min-p 1'; do
        # shellcheck disable=SC2086 # a flag and its value
        run "$tiny" -p A -n 40 -s 2 $greedy
        same_as_kept
    done
    run "$tiny" -p A -n 40 --temp 0 --repeat-penalty 0.1
    differs_from_kept
}

the_full_head_gives_the_same_text() {
    for model in $bitnet "$TMP/tiny-float.gguf"; do
        run "$model" -p ROMEO: -n 40 -s 1 --repeat-penalty 1.2
        keep
        run "$model" -p ROMEO: -n 40 -s 1 --repeat-penalty 1.2 --full-head
        same_as_kept
    done
}

the_prompt_is_echoed_unless_hidden() {
    run $bonsai -p 'Où, 歪' -n 0
    printed 'Où, 歪'
    run $bonsai -p ROMEO: -n 9 -s 1 --no-display-prompt
    printf ROMEO: | cat - "$TMP/out" >"$TMP/kept"
    run $bonsai -p ROMEO: -n 9 -s 1
    same_as_kept
}

# Every token is about equally likely: stop tokens, control tokens and halves of characters too.
babble() {
    run "$@" -p A -s 1 --temp 1000 --top-k 0 --top-p 1 --min-p 0
}

stop_tokens_end_the_text_unseen() {
    for model in "$TMP/tiny-bitnet-25.gguf" "$tiny"; do
        babble "$model" -n 3000
        count=$(generated)
        [ "$count" -lt 3000 ]
        babble "$model" -n $((count + 100)) --ignore-eos
        [ "$(generated)" -eq $((count + 100)) ]
        if grep '<|[a-z_0-9]*|>' "$TMP/out"; then false; fi
    done
}

output_is_valid_utf8() {
    babble "$tiny" -n 300 --ignore-eos
    iconv -f UTF-8 -t UTF-16LE "$TMP/out" >/dev/null
    tr -d '\000' <"$TMP/out" | grep -q "$(printf '\357\277\275')"
}

# Seven characters are several tokens. They are cut out of a run without --stop.
a_stop_string_ends_the_text_before_it() {
    run $bitnet -p ROMEO: -n 80 -s 1 --no-display-prompt
    text=$(cat "$TMP/out")
    stop=$(printf %s "$text" | dd bs=1 skip=30 count=7 2>/dev/null)
    run $bitnet -p ROMEO: -n 80 -s 1 --no-display-prompt --stop @@@ --stop "$stop"
    printed "${text%%"$stop"*}"
    [ "$(generated)" -lt 40 ]
}

# ---- The context

# The last token is shown without being fed, so a full context still gives one.
prompts_at_the_edge_of_the_context() {
    run "$tiny" -p "$(digits 63)" -c 64 --ignore-eos
    [ "$(generated)" -eq 2 ]
    run "$tiny" -p "$(digits 64)" -c 64 --ignore-eos
    [ "$(generated)" -eq 1 ]
    noted 'context of 64 tokens is full'
    refused 1 'has 65 tokens, but the context holds 64' "$tiny" -p "$(digits 65)" -c 64
}

generation_stops_when_the_context_is_full() {
    run "$tiny" -p 12 -c 32 -n 100 --ignore-eos
    [ "$(generated)" -eq 31 ]
    noted 'context of 32 tokens is full'
    run "$tiny" -p 12 -c 32 -n 31 --ignore-eos
    never_noted full
}

the_context_defaults_to_the_models() {
    run $bitnet -p A -n 1
    noted 'context 512,'
    run "$tiny" -p A -n 1 -c 0
    noted 'context 4096,'
}

# ---- Prompts

tokenize_gives_the_ids_of_transformers() {
    run $bitnet -f $prompt --tokenize
    printed "$(head -n 1 tests/fixtures/demo-bitnet.ref)"
    run $bonsai -f $prompt --tokenize
    printed "$(head -n 1 tests/fixtures/demo-bonsai.ref)"
    run $demo_bonsai2 -f $prompt --tokenize
    printed "$(head -n 1 tests/fixtures/demo-bonsai2.ref)"
    [ ! -s "$TMP/err" ]
}

special_text_is_a_token_and_only_bitnet_adds_bos() {
    run $bitnet -p '!<|eot_id|>' --tokenize
    printed '1021 0 1023'
    run $bonsai -p '!<|im_end|>' --tokenize
    printed '0 1018'
}

files_and_pipes_are_prompts() {
    run $bonsai -p "$(cat $prompt)" -n 8 -s 1
    keep
    run $bonsai -f $prompt -n 8 -s 1
    same_as_kept
    # shellcheck disable=SC2002 # a pipe, not a file
    cat $prompt | run $bonsai -n 8 -s 1
    same_as_kept
}

# reads_as BYTES TEXT: both are printf formats.
# shellcheck disable=SC2059
reads_as() {
    printf "$1" >"$TMP/my prompt"
    printf "$2\n" >"$TMP/kept"
    run "$tiny" -f "$TMP/my prompt" -n 0
    same_as_kept
    printf "$1" | run "$tiny" -n 0
    same_as_kept
}

what_editors_add_is_removed() {
    reads_as 'a\nb\n' 'a\nb'
    reads_as 'a\n\n' 'a\n'
    reads_as '\357\273\277a\r\nb\r\n' 'a\nb'
    never_noted warning
    reads_as 'a\rb\r' 'a\rb\r'
    noted 'end in CR alone'
}

# ---- Bad input

wrong_usage_is_refused() {
    refused 2 'no model given'
    refused 2 'no option --frobnicate' $bitnet -p A --frobnicate
    refused 2 '-p needs a value' $bitnet -p
    refused 2 'not both' $bitnet -p A -f $prompt
    refused 2 'no kernel set "mmx".* scalar' $bitnet -p A --kernels mmx
    refused 2 '"upon"; a prompt goes after -p' $bitnet -p Once upon a time
    refused 2 'a prompt goes after -p' $bitnet "$(cat $prompt $prompt)"
}

wrong_values_are_refused() {
    for pair in -n=ten -n=1.5 -n= -n=1e10 -t=9999 -c=-1 -b=0 --temp=nan --temp=-1 --top-k=-1 \
        --top-p=1.5 --min-p=2 --repeat-penalty=0 --seed=x --seed=99999999999999999999 --stop=; do
        refused 2 "${pair%=*} needs" $bitnet -p A "${pair%=*}" "${pair#*=}"
    done
    refused 2 '--stop needs UTF-8' $bitnet -p A --stop "$(printf '\377')"
    refused 2 '--stop needs.* 256 bytes' $bitnet -p A --stop "$(digits 257)"
    set -- --stop a --stop b --stop c --stop d
    refused 2 '16 times at most' $bitnet -p A "$@" "$@" "$@" "$@" --stop e
}

# refused_text CAUSE BYTES: as a printf format.
# shellcheck disable=SC2059
refused_text() {
    printf "$2" >"$TMP/text"
    refused 1 "text.*$1" $bonsai -f "$TMP/text"
    printf "$2" | refused 1 "piped input.*$1" $bonsai
}

bad_prompts_are_refused() {
    refused 1 'prompt is empty' $bonsai -p ''
    refused 1 'prompt is empty' $bonsai </dev/null
    refused 1 'nowhere: No such file' $bonsai -f "$TMP/nowhere"
    refused 1 'tests: Is a directory' $bonsai -f tests
    refused 1 'not UTF-8: byte 1 is 0xE6' $bonsai -p "$(printf 'a\346\255')"
    refused_text 'is UTF-16' '\377\376a\000'
    refused_text 'is UTF-16' '\376\377\000a'
    refused_text 'NUL at byte 1.*UTF-16' 'a\000b\000'
    refused_text 'not UTF-8: byte 3 is 0xE9' 'caf\351s'
}

refused_model() {
    refused 1 "bad.gguf: .*$1" "$TMP/bad.gguf" -p A
    refused 1 "bad.gguf: .*$1" "$TMP/bad.gguf" -p A --no-mmap
}

foreign_files_are_refused() {
    refused 1 'nowhere.gguf: No such file' "$TMP/nowhere.gguf" -p A
    refused 1 'tests: this is a directory' tests -p A
    : >"$TMP/bad.gguf"
    refused_model empty
    echo '<!doctype html>' >"$TMP/bad.gguf"
    refused_model 'web page'
    echo 'version https://git-lfs.github.com/spec/v1' >"$TMP/bad.gguf"
    refused_model 'LFS pointer'
    cp $prompt "$TMP/bad.gguf"
    refused_model 'not a GGUF file'
}

cut_files_are_refused() {
    for size in 10 5000 300000 $(($(wc -c <$bitnet) - 1)); do
        dd if=$bitnet of="$TMP/bad.gguf" bs="$size" count=1
        refused_model "cut short.* $size bytes"
    done
}

# damage OFFSET BYTES: writes a printf format into a copy of the tiny model.
# shellcheck disable=SC2059
damage() {
    cp "$tiny" "$TMP/bad.gguf"
    printf "$2" | dd of="$TMP/bad.gguf" bs=1 seek="$1" conv=notrunc
}

# The offset of the byte after the first TEXT in the tiny model.
offset_after() {
    dd if="$tiny" bs=30000 count=1 | tr -c 'a-z0-9_.' - |
        awk -v text="$1" '{ print index($0, text) - 1 + length(text) }'
}

unsupported_models_are_refused() {
    damage 4 '\011'
    refused_model 'version 9'
    # The key's type and the text's length come before the text.
    architecture=$(($(offset_after general.architecture) + 4 + 8))
    damage $architecture mamba
    refused_model 'architecture "mamba"'
    damage $architecture 'a\nb\033c'
    refused_model 'architecture "a b c"'
    # The number of dimensions and the two sizes come before the type.
    damage $(($(offset_after blk.1.ffn_up.weight) + 4 + 16)) '\143'
    refused_model 'blk.1.ffn_up.weight has the unsupported type .*(99)'
}

# These show only once the model runs, so the line that describes the model comes first.
failed_running() {
    [ "$status" -eq 1 ]
    [ "$(wc -l <"$TMP/err")" -eq 2 ]
    tail -n 1 "$TMP/err" | grep "^error: .*$1"
}

# The file ends with the weights of the last norm.
damaged_weights_give_no_text_and_no_logits() {
    damage $(($(wc -c <"$tiny") - 4)) '\377\377\377\177'
    if run "$TMP/bad.gguf" -p A; then false; fi
    failed_running 'not finite'
    [ ! -s "$TMP/out" ]
    echo earlier >"$TMP/logits"
    if run "$TMP/bad.gguf" -p A --logits "$TMP/logits"; then false; fi
    failed_running 'not finite'
    [ "$(cat "$TMP/logits")" = earlier ]
    [ ! -e "$TMP/logits.bitrun-part" ]
}

failed_writes_are_reported() {
    if run "$tiny" -p A --logits "$TMP/nowhere/logits"; then false; fi
    failed_running 'nowhere/logits: No such file'
    ${EMULATOR:-} "$RUN" "$tiny" -p A -n 1 1<$prompt 2>"$TMP/err" && status=0 || status=$?
    failed_running 'cannot write the output'
}

# ---- The benchmark

# By hand: 2 layers of 256 x (384 + 2 x 128 + 384 + 3 x 640) weights and a head of 640 x 256, at 18
# bytes for 128, are 235,008 bytes. The cache adds 2 x 2 x 128 x 2 bytes for 10 + 4 / 2 positions.
bench_reports_both_tests() {
    run "$tiny" --bench -p 8 -n 4 -d 10 -r 1 --json
    grep '"pp": {"tokens": 8, "median": [1-9]' "$TMP/out"
    grep '"tg": {"tokens": 4, "median": [1-9]' "$TMP/out"
    grep '"bytes_per_token": 247296,' "$TMP/out"
    run "$tiny" --bench -p 8 -n 0 -d 10 -r 2
    grep '^pp8 @ d10  *[1-9][0-9.]* tokens/s' "$TMP/out"
    [ "$(wc -l <"$TMP/out")" -eq 1 ]
    refused 2 'with --bench, -p needs a whole number' "$tiny" --bench -p Hello
    refused 2 'go with --bench' "$tiny" -p A -d 5
}

# With int8 keys, a position takes 3 bytes for every 4.
bench_sweeps_depths() {
    run "$tiny" --bench -p 0 -n 4 -d 100,0,10,100 -r 1 --json -ctk q8_0
    [ "$(sed -n 's/.*"depth": //p; s/.*"bytes_per_token": //p' "$TMP/out" | tr -d '\n')" = \
        0,236544,10,244224,100,313344, ]
    run "$tiny" --bench -p 8 -n 2 -d 0,70 -np 2 -r 1
    [ "$(sed 's/ *[0-9.]* tokens.*/,/' "$TMP/out" | tr -d '\n')" = 'pp8,tg2 x 2,pp8 @ d70,tg2 x 2 @ d70,' ]
    for list in '1,' ,1 1,x 1,-1 "$(awk 'BEGIN { for (i = 32; i > 0; i--) printf "%d,", i }')0"; do
        refused 2 '-d ' "$tiny" --bench -d "$list"
    done
}

# The peer is made up, and has llama-bench's output for one of the tests.
the_bench_script_pairs_tests_and_depths() {
    printf '%s\n' '#!/bin/sh' 'cat <<END' '  "n_prompt": 0,' '  "n_gen": 2,' '  "n_depth": 9,' '  "avg_ts": 4.5,' END >"$TMP/peer"
    chmod +x "$TMP/peer"
    BUILD=$TMP PEER=$TMP/peer ROUNDS=1 sh tools/bench.sh "$tiny:3:2:0,9::q8_0" >"$TMP/out"
    [ "$(grep -c '"cache": "q8_0", "threads": 2, "bitrun": [1-9]' "$TMP/bench/results.json")" -eq 4 ]
    [ "$(grep -c '"peer": 0.00' "$TMP/bench/results.json")" -eq 3 ]
    grep '"test": "tg2", "depth": 9, .*"peer": 4.50' "$TMP/bench/results.json"
}

bench_runs_several_sequences() {
    run "$tiny" --bench -p 0 -n 4 -d 10 -np 3 -r 1
    grep '^tg4 x 3 @ d10  *[1-9][0-9.]* tokens/s' "$TMP/out"
    run "$tiny" --bench -p 0 -n 4 --parallel 3 -r 1 --json
    grep '"sequences": 3,' "$TMP/out"
    refused 2 -np "$tiny" --bench -np 100000
}

# The bias makes every token the same, so that every guess is right.
drafts_are_reported_and_can_be_turned_off() {
    run $bitnet -p A -n 100 --temp 0 -l 300+1000
    noted 'tokens/s; drafts: \([1-9][0-9]*\) of \1 tokens accepted$'
    keep
    run $bitnet -p A -n 100 --temp 0 -l 300+1000 --no-draft
    never_noted drafts
    same_as_kept
}

# Each layer has at least four parallel loops, and the model has several layers.
the_simulator_counts_barriers() {
    ${EMULATOR:-} "$BUILD/tools/simulate_threads" $bitnet 4 >"$TMP/out"
    [ "$(sed -n 's/^4 simulated threads: .* \([0-9]*\) barriers a token$/\1/p' "$TMP/out")" -ge 8 ]
}

# ---- The program itself

help_and_version_go_to_stdout() {
    run --help
    grep '^Usage: ' "$TMP/out"
    [ ! -s "$TMP/err" ]
    run --version
    grep '^bitrun [0-9]' "$TMP/out"
}

# Before glibc 2.34, threads were a library of their own.
only_libc_and_libm_are_needed() {
    if grep NEEDED "$TMP/libraries" | grep -E -v '\[(libc|libm|libpthread|ld-.*)\.'; then false; fi
}

the_readmes_first_command_prints_what_it_shows() {
    grep -x -F './run models/demo-bitnet.gguf -p "ROMEO:" -n 50 --seed 1' README.md
    run $bitnet -p ROMEO: -n 50 --seed 1
    printed "$(sed -n '/^    ROMEO:/,/^That model/p' README.md | sed '$d; s/^    //')"
}

check same_logits_demo_bitnet
check same_logits_demo_bonsai
check same_logits_demo_bonsai2
check same_logits_tiny_bitnet_25
check same_logits_tiny_bonsai
check same_logits_tiny_float
check the_bits_are_those_of_every_machine
check the_selftest_gives_the_documented_fingerprint
check logits_are_floats_by_token
check the_best_kernels_are_the_default
check bitnet_cpp_command_lines_work
check demo_bitnet_is_readable
check demo_bonsai_is_readable
check demo_bonsai2_is_readable
check a_seed_repeats_the_text
check each_sampling_flag_has_its_effect
check the_full_head_gives_the_same_text
check the_prompt_is_echoed_unless_hidden
check stop_tokens_end_the_text_unseen
if command -v iconv >/dev/null; then
    check output_is_valid_utf8
else
    skip output_is_valid_utf8 "iconv is not installed"
fi
check a_stop_string_ends_the_text_before_it
check prompts_at_the_edge_of_the_context
check generation_stops_when_the_context_is_full
check the_context_defaults_to_the_models
check tokenize_gives_the_ids_of_transformers
check special_text_is_a_token_and_only_bitnet_adds_bos
check files_and_pipes_are_prompts
check what_editors_add_is_removed
check wrong_usage_is_refused
check wrong_values_are_refused
check bad_prompts_are_refused
check foreign_files_are_refused
check cut_files_are_refused
check unsupported_models_are_refused
check damaged_weights_give_no_text_and_no_logits
check failed_writes_are_reported
check bench_reports_both_tests
check bench_sweeps_depths
check the_bench_script_pairs_tests_and_depths
check bench_runs_several_sequences
check drafts_are_reported_and_can_be_turned_off
check the_simulator_counts_barriers
check help_and_version_go_to_stdout
if grep -q -e -fsanitize "$BUILD/command"; then
    skip only_libc_and_libm_are_needed "sanitizers add libraries"
elif readelf -d "$RUN" >"$TMP/libraries" 2>/dev/null; then
    check only_libc_and_libm_are_needed
else
    skip only_libc_and_libm_are_needed "readelf is not installed, or this is not an ELF system"
fi
check the_readmes_first_command_prints_what_it_shows
