#!/bin/sh
# Too little memory, too few threads, a full disk, and input past the limits.
. tests/helpers/program.sh

# Fails each of the run's requests in turn, until there is none left to fail.
fail_each() {
    set +x
    printf 'Hi\nAnd?\n' >"$TMP/in"
    FAULT=0 "$BUILD/tests/helpers/faulty_run" "$@" -t 3 <"$TMP/in" >/dev/null 2>"$TMP/err"
    total=$(sed -n 's/^requests \([0-9]*\) held 0$/\1/p' "$TMP/err")
    [ "$total" -gt 10 ]
    while [ "$total" -gt 0 ]; do
        echo "request $total"
        FAULT=$total "$BUILD/tests/helpers/faulty_run" "$@" -t 3 <"$TMP/in" >/dev/null 2>"$TMP/err" && return 1
        case $?:$* in 1:* | 3:*--each-line*) ;; *) return 1 ;; esac # 3 if only a line has failed
        case $(cat "$TMP/err") in
        *error:\ *memory*" held 0" | *error:\ *threads*" held 0") ;;
        *) cat "$TMP/err" && return 1 ;;
        esac
        total=$((total - 1))
    done
}

# The context is so small that the second turn needs the first to be forgotten.
each_failure_in_a_chat_is_an_error() { fail_each $bitnet --chat --system Be -n 2 -s 1 -c 32; }

# Only a flag that would help is named: --full-head for the shortlist, and none for threads.
failures_name_the_flag_that_helps() {
    set +x
    FAULT=0 "$BUILD/tests/helpers/faulty_run" $bitnet -p A -n 1 -t 2 >/dev/null 2>"$TMP/err"
    total=$(sed -n 's/^requests \([0-9]*\) held 0$/\1/p' "$TMP/err")
    while [ "$total" -gt 0 ]; do
        FAULT=$total "$BUILD/tests/helpers/faulty_run" $bitnet -p A -n 1 -t 2 >/dev/null || true
        total=$((total - 1))
    done 2>"$TMP/err"
    noted "shortlist; --full-head needs none$"
    noted '^error: .*threads'
    never_noted '^error: .*threads.*; -'
}

each_failure_elsewhere_is_an_error() {
    fail_each tests/fixtures/qwen3-q2_0-g64.gguf --kernels scalar --no-mmap --logits "$TMP/logits"
    fail_each tests/fixtures/llama-mixed.gguf --kernels scalar --kl-divergence-base tests/fixtures/llama-mixed.kld
    fail_each $bitnet --ask Hi --tokenize
    fail_each tests/fixtures/llama-i2_s.gguf --kernels scalar --chat-template chatml --ask Q --each-line -np 1 -n 1 \
        -s 1 --logprobs 1
}

# shellcheck disable=SC3045 # every shell that has -v is fine, and the others skip these
{
    # The whole context would take 4 GB.
    a_context_takes_address_space_only_as_it_fills() {
        ulimit -v 200000
        run $bonsai -p A -n 5 -c 1000000 -t 1
        noted 'context 1000000,'
    }

    slots_do_not_crowd_out_the_context() {
        ulimit -v 200000
        echo a | "$RUN" $bonsai --ask Q --each-line -n 1 -t 1 2>"$TMP/err"
        noted 'context 512,'
    }

    input_past_a_limit_is_refused_in_little_memory() {
        ulimit -v 400000
        yes | refused 1 'longer than the limit' $bonsai
        refused 2 '-t needs' $bonsai -p A -t 513
        refused 2 '-c needs' $bonsai -p A -c 1048577
        printf 'GGUF\3\0\0\0\377\377\377\377\0\0\0\0\1\0\0\0\0\0\0\0' >"$TMP/bad.gguf"
        refused 1 'the limits are' "$TMP/bad.gguf" -p A
    }

    # Tokenizing 24 MB would take several times the limit.
    a_huge_text_is_refused_from_its_size() {
        dd if=/dev/zero bs=1000000 count=24 | tr '\000' a >"$TMP/huge"
        ulimit -v 150000
        for flags in -f '--ask Q -f' '--ask Q -sysf' "--logits $TMP/logits -f"; do
            # shellcheck disable=SC2086 # a list of words
            refused 1 'at least [0-9]* tokens, but the context holds 512' $bonsai $flags "$TMP/huge"
        done
        refused 1 'at least' $bonsai --chat -q -t 1 <"$TMP/huge"
        echo "/read $TMP/huge" | refused 1 'at least' $bonsai --chat -q -t 1
        for flags in "$bonsai --ask Q --each-line -n 1" 'tests/fixtures/embedding/model.gguf --embed'; do
            # shellcheck disable=SC2086 # a list of words
            printf '\na\n' | cat "$TMP/huge" "$TMP/huge" - | ends_with 3 run $flags -t 1
            head -n 1 "$TMP/out" | grep 'error.*at least'
            [ "$(wc -l <"$TMP/out")" -eq 2 ]
        done
    }

    can_limit_memory() { (ulimit -v 400000 && run --version) 2>/dev/null && [ "$(uname)" = Linux ]; }
}

a_full_disk_keeps_the_earlier_logits() {
    echo earlier >"$TMP/logits"
    (
        set +x
        trap '' XFSZ
        ulimit -f 64
        "$RUN" $bonsai -f $prompt --logits "$TMP/logits" 2>&1 || echo "status $?"
    ) 2>&1 | tail -n 2 >"$TMP/err"
    noted '^error: cannot write the logits'
    noted '^status 1'
    [ "$(cat "$TMP/logits")" = earlier ]
    [ ! -e "$TMP/logits.bitrun-part" ]
}

# Either it runs, or it is wrong usage with one line that names the flag.
every_number_at_its_edges() {
    for flag in -n -t -c -b -s -ngl --temp --top-k --top-p --min-p --repeat-penalty --chunks -d \
        --repetitions --presence-penalty --frequency-penalty --repeat-last-n --logit-bias; do
        for value in 0 -1 -7 99999999999999999999 1e400 nan inf 1x ''; do
            run tests/fixtures/llama-i2_s.gguf -p A -n 3 -c 20 "$flag" "$value" && continue
            refused 2 "${flag#-}.* needs" $bonsai -p A "$flag" "$value"
        done
    done
}

if [ -x "$BUILD/tests/helpers/faulty_run" ]; then
    check each_failure_in_a_chat_is_an_error
    check each_failure_elsewhere_is_an_error
    check failures_name_the_flag_that_helps
else
    skip each_failure_is_an_error "this needs glibc and a linker with --wrap"
fi
if can_limit_memory; then
    check a_context_takes_address_space_only_as_it_fills
    check slots_do_not_crowd_out_the_context
    check input_past_a_limit_is_refused_in_little_memory
    check a_huge_text_is_refused_from_its_size
else
    skip memory_limits "this build or system cannot run under ulimit -v"
fi
check a_full_disk_keeps_the_earlier_logits
check every_number_at_its_edges
