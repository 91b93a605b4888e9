#!/bin/sh
# Builds for other CPUs and systems, and runs under an emulator the builds that have one.
# `make test-cross` calls this. TARGETS picks some of the builds, and WITHOUT leaves some out. Those
# whose tools are missing are skipped; .ci/run lists the packages. ZIG is the command for zig, SIMDE
# the include folder of SIMDe 0.8 or later, and ANDROID_SYSROOT the NDK's folder
# toolchains/llvm/prebuilt/*/sysroot.
. tests/helpers/test.sh

: "${MAKE:=make}"
: "${ZIG:=zig}"
: "${TARGETS:=x86_64 simde i686 aarch64 aarch64_clang armv6 armv7 armv7_clang riscv64 windows musl
    wasm bare macos freebsd windows_arm64 android}"
export WINEDEBUG=-all WINEPREFIX="$TMP/wine" LC_ALL=C.UTF-8

# needs PROGRAMS: if one of them is missing, skips the target and fails.
needs() {
    for program in "$@"; do
        command -v "$program" >/dev/null && continue
        skip "$target" "$program is not installed"
        return 1
    done
}

compile() {
    $MAKE -s -j2 BUILD="$dir" RUN="$dir/run$exe" CC="$compiler" CFLAGS="-O3 -Werror" \
        LDFLAGS=-static "$@" "$dir/run$exe" "$dir/serve$exe" "$dir/core_run$exe" \
        "$dir/tests/core/test_kernels$exe" "$dir/tests/core/test_matmul$exe" "$dir/tests/server/test_http$exe"
}

# build COMPILER [SUFFIX]
build() {
    compiler=$1 exe=${2:-} dir=$BUILD/cross/$target
    check compile "$target builds"
}

# shellcheck disable=SC2086 # $emulator is a command with arguments, or nothing
{
    chooses_its_kernels() {
        $emulator "$dir/${1:-run}$exe" models/demo-bonsai.gguf -p A -n 1 2>"$TMP/err"
        grep "kernels $kernels," "$TMP/err"
        if grep '^warning' "$TMP/err"; then false; fi
    }
    the_core_chooses_its_kernels() { chooses_its_kernels core_run; }
    gives_the_same_bits() {
        sh tests/helpers/hashes.sh $emulator "$dir/run$exe" >"$TMP/hashes"
        diff "$TMP/hashes" tests/fixtures/hashes.txt
        sh tests/helpers/hashes_qwen35.sh $emulator "$dir/run$exe" >"$TMP/hashes"
        diff "$TMP/hashes" tests/fixtures/qwen35/hashes.txt
        sh tests/helpers/hashes_int8.sh $emulator "$dir/run$exe" >"$TMP/hashes"
        diff "$TMP/hashes" tests/fixtures/hashes_int8.txt
    }
    shares_its_prompt_cache() {
        sh tests/helpers/hashes_cache.sh $emulator "$dir/run$exe" >"$TMP/hashes"
        diff "$TMP/hashes" tests/fixtures/hashes_cache.txt
    }
    passes_the_kernel_tests() { $emulator "$dir/tests/core/test_kernels$exe"; }
    passes_the_matrix_tests() { $emulator "$dir/tests/core/test_matmul$exe"; }
    passes_the_http_tests() { $emulator "$dir/tests/server/test_http$exe"; }
    passes_the_selftest() { $emulator "$dir/run$exe" --selftest; }

    takes_any_name() {
        cp models/demo-bonsai.gguf "$TMP/模型.gguf"
        printf 'Привет, 歪\r\n\032.' >"$TMP/текст"
        $emulator "$dir/run$exe" "$TMP/模型.gguf" -p "Привет, 歪" -n 0 >"$TMP/out"
        printf 'Привет, 歪\n' | cmp - "$TMP/out"
        $emulator "$dir/run$exe" "$TMP/模型.gguf" -f "$TMP/текст" -n 0 --no-mmap >"$TMP/out"
        printf 'Привет, 歪\n\032.\n' | cmp - "$TMP/out"
        for _ in new replaced; do
            $emulator "$dir/run$exe" "$TMP/模型.gguf" -p A --logits "$TMP/логиты"
        done
        [ "$(wc -c <"$TMP/логиты")" -eq $((1021 * 4)) ]
    }
    # The file is sparse, so it takes no room.
    runs_a_file_of_5_gb() {
        cp models/demo-bitnet.gguf "$TMP/large.gguf"
        truncate -s 5G "$TMP/large.gguf"
        $emulator "$dir/run$exe" "$TMP/large.gguf" -p ROMEO: -n 8 --seed 1 | grep 'this is angry'
    }
    # The weights are random. The file and its repacked copy together have over 4 GB.
    runs_bonsai2_9b() {
        $MAKE -s BUILD="$BUILD" "$BUILD/tools/random_model"
        "$BUILD/tools/random_model" bonsai2-9b "$TMP/9b.gguf"
        $emulator "$dir/run" "$TMP/9b.gguf" -p 1 -n 1 -c 1024 2>"$TMP/err"
        grep 'generation: 1 token' "$TMP/err"
        rm "$TMP/9b.gguf"
    }
    # The second has too many weights to map, and the third needs too much memory.
    lists_only_what_32_bits_can_hold() {
        printf "%s file:///none %s $(printf %064d 0) MIT %s\n" \
            small 2182184672 1 large 3278680768 1 crowded 2100000000 2950 >"$TMP/list"
        BITRUN_MODEL_LIST=$TMP/list $emulator "$dir/run$exe" list >"$TMP/out"
        [ "$(awk 'NR > 1 && NR < 5 { print $6 }' "$TMP/out" | paste -s -d ' ' -)" = "yes no no" ]
    }
}

# on NAME KERNELS EMULATOR [MORE CHECKS]
on() {
    name=$1 kernels=$2 emulator=$3
    shift 3
    for step in chooses_its_kernels gives_the_same_bits shares_its_prompt_cache passes_the_kernel_tests "$@"; do
        check "$step" "$target on $name ($kernels) $step"
    done
}

# The last CPU of each build can run all its kernel sets.
all="passes_the_matrix_tests passes_the_selftest"

# qemu ARCHITECTURE CPU KERNELS [MORE CHECKS]
qemu() {
    architecture=$1 cpu=$2 kernels=$3
    shift 3
    on "$cpu" "$kernels" "qemu-$architecture -cpu $cpu" "$@"
}

# What this machine's own CPU should get, according to Linux.
native_kernels() {
    for pair in avx512_vnni=avx512 avx_vnni=avxvnni avx2=avx2 ssse3=ssse3 sse2=sse2; do
        grep -qw "${pair%=*}" /proc/cpuinfo && echo "${pair#*=}" && return
    done
}

# Were this to link, the build for ARMv6 would say nothing about 64-bit atomics.
armv6_lacks_wide_atomics() {
    echo '_Atomic long long n; int main(void) { return n++; }' >"$TMP/atomic.c"
    if $compiler -static -pthread "$TMP/atomic.c" -o "$TMP/atomic" 2>"$TMP/err"; then false; fi
    grep __atomic_fetch_add_8 "$TMP/err"
}

# gcc takes over a minute for SIMDe's code at -O2.
builds_without_wide_instructions() {
    emulated="-mavx2 -mfma -mf16c -Wno-psabi -isystem $SIMDE -include tests/ci/simde.h"
    compile CFLAGS="-O1 -Werror" FLAGS_avx512="$emulated" FLAGS_avxvnni="$emulated" \
        FLAGS_dispatch=-DEMULATED_FEATURES=~0U
    objdump -d "$dir"/kernels/simd/*.o >"$TMP/code"
    if grep -m 1 -E '%zmm|%k[0-7]|vpdp' "$TMP/code"; then false; fi
}

avxvnni_gives_the_same_bits() {
    printf '#!/bin/sh\nexec "$@" --kernels avxvnni\n' >"$TMP/with_avxvnni"
    emulator="sh $TMP/with_avxvnni $avx2_cpu"
    gives_the_same_bits
}

# qemu's Haswell has neither set, whatever this machine has.
both_sets_pass_the_selftest_on_haswell() {
    qemu-x86_64 -cpu Haswell "$dir/run" --selftest >"$TMP/out"
    grep '^avxvnni  *ok' "$TMP/out"
    grep '^avx512  *ok' "$TMP/out"
}

# One plain line compiles the core. It leaves one object, which is linked twice: with run.c alone, and
# with the outer rings, whose flags the hashes need. The argument is the -O flag.
# shellcheck disable=SC2046 # lists of files
compile_plainly() {
    mkdir -p "$dir"
    $compiler "$1" -I. gguf.c tokenizer.c $(find base engine kernels text -name '*.c') -r -o "$dir/core.o"
    $compiler -I. run.c "$dir/core.o" -static -lm -pthread -o "$dir/core_run"
}

# shellcheck disable=SC2046
builds_from_a_plain_line() {
    compile_plainly -O3
    $compiler -I. run.c "$dir/core.o" $(find chat apps/common apps/cli -name '*.c') -static -lm -pthread -o "$dir/run"
}

# plain_line COMPILER KERNELS EMULATOR
plain_line() {
    compiler=$1 kernels=$2 emulator=$3 dir=$TMP/plain exe=''
    for step in builds_from_a_plain_line the_core_chooses_its_kernels gives_the_same_bits; do
        check $step "bare $compiler ($kernels) $step"
    done
}

an_old_clang_names_the_set_that_it_lacks() {
    compiler="clang-14 --target=aarch64-linux-gnu" dir=$TMP/plain
    compile_plainly -O0
    for cpu in cortex-a72 cortex-a76; do
        qemu-aarch64 -cpu $cpu "$dir/core_run" models/demo-bonsai.gguf -p A -n 1 2>"$TMP/$cpu"
        grep 'kernels neon,' "$TMP/$cpu"
    done
    grep '^warning: .*faster dotprod kernels' "$TMP/cortex-a76"
    if grep '^warning' "$TMP/cortex-a72"; then false; fi
}

# Without the Makefile's flags, either compiler would fuse multiplications and additions on ARM.
# The logits of reference.c must be the engine's all the same.
bare_reference_gives_the_same_bits() {
    text=$(head -n 5 tests/fixtures/prompt.txt)
    for compiler in aarch64-linux-gnu-gcc "clang --target=aarch64-linux-gnu"; do
        $compiler -O2 -static reference.c -o "$TMP/reference" -lm
        for model in models/demo-*.gguf; do
            qemu-aarch64 "$TMP/reference" "$model" -p "$text" --logits "$TMP/logits"
            grep -F "$model logits $(cksum <"$TMP/logits") " tests/fixtures/hashes.txt
        done
    done
}

# Ubuntu's fortified memcpy must be inlined, which gcc refuses if a target pragma comes after it.
builds_for_one_arm_core_when_fortified() {
    for name in dotprod i8mm; do
        aarch64-linux-gnu-gcc -O1 -I. -D_FORTIFY_SOURCE=2 -mcpu=cortex-a76 -c kernels/simd/$name.c -o "$TMP/set.o"
    done
}

big_endian_is_refused() {
    if $MAKE -s BUILD="$TMP/big" CC="aarch64-linux-gnu-gcc -mbig-endian" objects 2>"$TMP/err"; then false; fi
    grep 'needs a little-endian CPU' "$TMP/err"
}

# The DLL's table of exports has lines such as "[   0] bitrun_close".
the_dll_works_and_exports_exactly_the_header() {
    $MAKE -s BUILD="$dir" CC="$compiler" CFLAGS="-O3 -Werror" LDFLAGS=-static library
    $compiler -I. examples/ask.c "$dir/bitrun.dll" -o "$dir/ask.exe"
    wine "$dir/ask.exe" models/demo-bitnet.gguf "Who goes there?" | grep '[a-z]'
    grep -v '^typedef' bitrun.h | grep -o 'bitrun_[a-z0-9_]*(' | tr -d '(' | sort -u >"$TMP/declared"
    x86_64-w64-mingw32-objdump -p "$dir/bitrun.dll" |
        sed -n '/Name Pointer] Table/,/^$/s/.*[0-9]] //p' | sort | diff - "$TMP/declared"
}

# node runs them as WASI programs. tests/ci/web.py has the hashes of whole models.
both_wasm_sets_pass_the_kernel_tests() {
    wasi='const wasi = new (require("node:wasi").WASI)({version: "preview1"});
        const code = new WebAssembly.Module(require("node:fs").readFileSync(process.argv[1]));
        process.exitCode = wasi.start(new WebAssembly.Instance(code, wasi.getImportObject()));'
    relaxed=$(node --v8-options | grep -o -m 1 -e --experimental-wasm-relaxed-simd || true)
    for name in wasm wasm-relaxed; do
        $MAKE -s -j2 BUILD="$BUILD" "$BUILD/wasm/test_kernels-$name"
        node ${relaxed:+"$relaxed"} -e "$wasi" "$BUILD/wasm/test_kernels-$name" >"$TMP/out"
        grep '^ok matvec_signs_equals_scalar' "$TMP/out" # with scalar alone, it is skipped
    done
}

# ---- Systems that nothing here can run

# make_only GOALS, at -O1 since that is quick.
make_only() {
    $MAKE -s -j2 BUILD="$dir" RUN="$dir/run$exe" CC="$compiler" CFLAGS="-O1 -g0 -Werror" "$@"
}

# The object of a set that the compiler could not build holds only an empty table.
links_with_its_kernels() {
    make_only "$dir/run$exe" "$dir/serve$exe" "$dir/core_run$exe" "$goal"
    for name in $kernels; do
        [ "$(wc -c <"$dir/kernels/simd/$name.o")" -gt 20000 ]
    done
}

# zig_links TRIPLE GOAL KERNELS [SUFFIX]
zig_links() {
    compiler="$ZIG cc -target $1" dir=$BUILD/cross/$1 goal=$2 kernels=$3 exe=${4:-}
    check links_with_its_kernels "$1 links, with $kernels"
}

the_install_name_follows_the_prefix() {
    for prefix in /first /second; do
        make_only "$dir/libbitrun.0.dylib" PREFIX=$prefix
        grep -a -c "$prefix/lib/libbitrun.0.dylib" "$dir/libbitrun.0.dylib"
    done
}

compiles_for_android() {
    for triple in aarch64-linux-android24 armv7a-linux-androideabi24; do
        compiler="clang --target=$triple --sysroot=$ANDROID_SYSROOT" dir=$BUILD/cross/$triple exe=''
        make_only objects
    done
}

cleanup() {
    [ ! -d "$WINEPREFIX" ] || wineserver -k
}

# shellcheck disable=SC2086 # $all is a list
for target in $TARGETS; do
    case " ${WITHOUT:-} " in *" $target "*) continue ;; esac
    case $target in
    x86_64)
        needs gcc qemu-x86_64 || continue
        build gcc
        qemu x86_64 qemu64 sse2
        qemu x86_64 core2duo ssse3
        qemu x86_64 IvyBridge ssse3
        qemu x86_64 Snowridge ssse3
        qemu x86_64 Haswell,-xsave ssse3 # as under a system that does not save wide registers
        emulator='qemu-x86_64 -cpu Haswell,-bmi2' kernels=ssse3
        check chooses_its_kernels 'x86_64 without BMI2 gets ssse3'
        qemu x86_64 Haswell avx2
        ;;
    simde)
        needs gcc objdump qemu-x86_64 || continue
        if [ ! -d "${SIMDE:-}/simde" ]; then
            skip simde "SIMDE does not name the include folder of SIMDe"
            continue
        fi
        compiler=gcc exe='' dir=$BUILD/cross/simde avx2_cpu=''
        grep -qw avx2 /proc/cpuinfo || avx2_cpu="qemu-x86_64 -cpu Haswell"
        check builds_without_wide_instructions
        on "any CPU" avx512 "$avx2_cpu" passes_the_matrix_tests
        check avxvnni_gives_the_same_bits
        check both_sets_pass_the_selftest_on_haswell
        ;;
    wasm)
        needs clang-19 wasm-ld-19 node || continue
        check both_wasm_sets_pass_the_kernel_tests
        ;;
    i686)
        needs i686-linux-gnu-gcc qemu-i386 || continue
        build i686-linux-gnu-gcc
        qemu i386 n270 ssse3 runs_a_file_of_5_gb
        qemu i386 max avx2 $all
        ;;
    aarch64)
        needs aarch64-linux-gnu-gcc qemu-aarch64 || continue
        build aarch64-linux-gnu-gcc
        qemu aarch64 cortex-a53 neon
        qemu aarch64 cortex-a72 neon
        qemu aarch64 cortex-a76 dotprod
        qemu aarch64 max i8mm $all
        ;;
    aarch64_clang)
        needs clang aarch64-linux-gnu-gcc qemu-aarch64 || continue
        build "clang --target=aarch64-linux-gnu"
        qemu aarch64 max i8mm $all
        ;;
    armv6)
        # The defaults of gcc on the 32-bit Raspberry Pi OS. Debian's C library needs ARMv7 all the same.
        needs arm-linux-gnueabihf-gcc qemu-arm || continue
        build "arm-linux-gnueabihf-gcc -march=armv6 -mfpu=vfp -marm"
        check armv6_lacks_wide_atomics
        qemu arm cortex-a7,neon=off scalar lists_only_what_32_bits_can_hold
        qemu arm cortex-a7 neon passes_the_selftest
        ;;
    armv7)
        needs arm-linux-gnueabihf-gcc qemu-arm || continue
        build arm-linux-gnueabihf-gcc
        qemu arm cortex-a7,neon=off scalar runs_a_file_of_5_gb
        qemu arm cortex-a7 neon $all passes_the_http_tests runs_bonsai2_9b
        ;;
    armv7_clang)
        needs clang arm-linux-gnueabihf-gcc qemu-arm || continue
        build "clang --target=arm-linux-gnueabihf"
        qemu arm cortex-a7 neon passes_the_selftest
        ;;
    riscv64)
        needs riscv64-linux-gnu-gcc qemu-riscv64 || continue
        build riscv64-linux-gnu-gcc
        qemu riscv64 rv64 scalar $all
        ;;
    windows)
        needs x86_64-w64-mingw32-gcc wine || continue
        build x86_64-w64-mingw32-gcc .exe
        on wine "$(native_kernels)" wine $all takes_any_name runs_a_file_of_5_gb passes_the_http_tests \
            the_core_chooses_its_kernels
        check the_dll_works_and_exports_exactly_the_header
        ;;
    musl)
        needs musl-gcc || continue
        build musl-gcc
        on "this CPU" "$(native_kernels)" "" $all takes_any_name runs_a_file_of_5_gb passes_the_http_tests
        ;;
    bare)
        needs gcc aarch64-linux-gnu-gcc qemu-aarch64 || continue
        a76="qemu-aarch64 -cpu cortex-a76"
        plain_line gcc "$(native_kernels)" ""
        plain_line aarch64-linux-gnu-gcc dotprod "$a76"
        check builds_for_one_arm_core_when_fortified
        check big_endian_is_refused
        needs clang clang-14 clang-16 || continue
        plain_line clang-16 "$(native_kernels)" ""
        plain_line "clang-16 --target=aarch64-linux-gnu" dotprod "$a76"
        check an_old_clang_names_the_set_that_it_lacks
        check bare_reference_gives_the_same_bits
        ;;
    macos)
        needs "${ZIG%% *}" || continue
        zig_links aarch64-macos programs "neon dotprod i8mm"
        check the_install_name_follows_the_prefix
        zig_links x86_64-macos objects "ssse3 avx2 avxvnni avx512"
        ;;
    freebsd)
        needs "${ZIG%% *}" || continue
        zig_links aarch64-freebsd programs "neon dotprod i8mm"
        zig_links x86_64-freebsd objects "ssse3 avx2 avxvnni avx512"
        ;;
    windows_arm64)
        needs "${ZIG%% *}" || continue
        zig_links aarch64-windows-gnu objects "neon dotprod i8mm" .exe
        ;;
    android)
        if [ -z "${ANDROID_SYSROOT:-}" ]; then
            skip android "ANDROID_SYSROOT does not name the sysroot of an NDK"
        elif needs clang; then
            check compiles_for_android
        fi
        ;;
    *) echo "FAIL $target: there is no such target" ;;
    esac
done
