#!/bin/sh
# Checks each published model that has been downloaded against its known answers, and
# writes a summary to REPORT.
. tests/helpers/test.sh

list=${MODELS:-models.txt}
folder=${MODEL_FOLDER:-models}
downloads=${MODEL_FOLDER:-$(${EMULATOR:-} "$RUN" list 2>&1 | sed -n 's/.* downloads into //p')}
answers=${ANSWERS:-tests/published/known_answers.txt}
report=${REPORT:-$TMP/report}

answers_for() {
    awk -v name="$1" '
        NR == 1 || /^#/ || !NF { next }
        $1 != "models" { if (wanted) print; next }
        { wanted = 0; for (i = 2; i <= NF; i++) if ($i == name || $i == "*") wanted = 1 }' "$answers"
}

# On ARM, Linux names only the board.
cpu_name() {
    {
        sed -n 's/^model name[^:]*: //p; s/^Model[^:]*: //p; s/^Hardware[^:]*: //p' /proc/cpuinfo
        sysctl -n machdep.cpu.brand_string || sysctl -n hw.model
        getprop ro.soc.model
    } 2>/dev/null | awk 'NF && !seen[$0]++' | paste -s -d ';' -
}

# run_answers NAME BYTES
run_answers() {
    if [ $(($(wc -c <"$model"))) != "$2" ]; then
        echo "FAIL $model: not the file of $2 bytes that $list names"
    elif answers_for "$1" | ${EMULATOR:-} "$BUILD/tests/published/known_answers" "$model" >"$TMP/results"; then
        cat "$TMP/results"
        grep -q '^ok' "$TMP/results" || echo "FAIL $model: $answers has no answer for it"
    else
        cat "$TMP/results"
        grep -q '^FAIL' "$TMP/results" || echo "FAIL $model: the checks did not finish"
    fi
}

# check_model NAME BYTES
check_model() {
    model=$folder/$1
    [ -f "$model" ] || [ ! -f "$downloads/$1" ] || model=$downloads/$1
    if [ ! -f "$model" ]; then
        skip "$1" "not downloaded; make $model"
        return
    fi
    run_answers "$@" | tee "$TMP/lines"
    grep -q '^FAIL' "$TMP/lines" && failures=$((failures + 1))
    awk -v name="${1%.gguf}" '
        /^ok / { right++ }
        /^FAIL / { wrong++ }
        sub(/^  speed: /, "; ") { speed = $0 }
        END { printf "%s: %s, %d of %d right%s\n", name, wrong ? "FAILED" : "passed", right, right + wrong, speed }
    ' "$TMP/lines" >>"$report"
}

{
    echo "$(${EMULATOR:-} "$RUN" --version) on $(uname -s -r -m)"
    echo "CPU: $(cpu_name)"
    echo "Kernel sets: $(${EMULATOR:-} "$RUN" --kernels list | paste -s -d ' ' -)"
} >"$report"
if [ "$(sed -n 1p "$answers")" != "version 1" ]; then
    fail "$answers: not version 1"
    exit
fi
while read -r name _ bytes _ || [ -n "$name" ]; do
    case $name in
    '' | '#'*) ;;
    *) check_model "$name" "$bytes" ;;
    esac
done <"$list"
grep -q ' right' "$report" || echo "No published file is here; \`$RUN pull NAME\` downloads one." >>"$report"
