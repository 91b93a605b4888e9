// Finds the kernel sets that this CPU can run. Like everything outside simd/, this file is compiled
// for the architecture's baseline, so no newer instruction runs before the check.
#include "kernels.h"

extern const Kernels kernels_scalar, kernels_sse2, kernels_ssse3, kernels_avx2, kernels_avxvnni,
    kernels_avx512, kernels_neon, kernels_dotprod, kernels_i8mm, kernels_wasm;

enum {
    HAS_SSE2 = 1,
    HAS_SSSE3 = 2,
    HAS_AVX2 = 4,
    HAS_AVXVNNI = 8,
    HAS_AVX512 = 16,
    HAS_NEON = 32,
    HAS_DOTPROD = 64,
    HAS_I8MM = 128,
    HAS_SIMD128 = 256,
};

static const struct {
    const Kernels *kernels; // it has only a name if the compiler could not build it
    unsigned needs;
} sets[] = {
    {&kernels_scalar, 0},
    {&kernels_sse2, HAS_SSE2},
    {&kernels_ssse3, HAS_SSSE3},
    {&kernels_avx2, HAS_AVX2},
    {&kernels_avxvnni, HAS_AVX2 | HAS_AVXVNNI},
    {&kernels_avx512, HAS_AVX2 | HAS_AVX512},
    {&kernels_neon, HAS_NEON},
    {&kernels_dotprod, HAS_DOTPROD},
    {&kernels_i8mm, HAS_DOTPROD | HAS_I8MM},
    {&kernels_wasm, HAS_SIMD128},
};

#if defined(__x86_64__) || defined(__i386__)
#include <cpuid.h>

static bool has_all(unsigned bits, unsigned wanted) {
    return (bits & wanted) == wanted;
}

// Wide registers are usable only if the operating system saves them when it switches threads.
static unsigned wide_features(void) {
    enum {
        SAVES_YMM = 0x06,
        SAVES_ZMM = 0xe6,
    };
    unsigned a = 0, b = 0, c = 0, d = 0, saved;
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!has_all(saved, SAVES_YMM) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) ||
        !has_all(b, bit_AVX2 | bit_BMI2))
        return 0;
    bool avx512 = has_all(saved, SAVES_ZMM) && (c & bit_AVX512VNNI) &&
                  has_all(b, bit_AVX512F | bit_AVX512BW | bit_AVX512VL);
    bool avxvnni = a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 4 & 1;
    return HAS_AVX2 | (avxvnni ? HAS_AVXVNNI : 0) | (avx512 ? HAS_AVX512 : 0);
}

static unsigned cpu_features(void) {
    unsigned a = 0, b = 0, c = 0, d = 0;
    __get_cpuid(1, &a, &b, &c, &d);
    bool wide = has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C);
    return HAS_SSE2 | (c & bit_SSSE3 ? HAS_SSSE3 : 0) | (wide ? wide_features() : 0);
}
#elif defined(__aarch64__) && defined(__APPLE__)
int sysctlbyname(const char *, void *, size_t *, void *, size_t); // its header is not ISO C

static bool has(const char *name) {
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, NULL, 0) == 0 && value;
}

static unsigned cpu_features(void) {
    return HAS_NEON | (has("hw.optional.arm.FEAT_DotProd") ? HAS_DOTPROD : 0) |
           (has("hw.optional.arm.FEAT_I8MM") ? HAS_I8MM : 0);
}
#elif defined(__aarch64__) && defined(_WIN32)
#include <windows.h>

// Older headers lack the names PF_ARM_V82_DP_ and PF_ARM_V82_I8MM_INSTRUCTIONS_AVAILABLE.
enum {
    FEATURE_DOTPROD = 43,
    FEATURE_I8MM = 66,
};

static unsigned cpu_features(void) {
    return HAS_NEON | (IsProcessorFeaturePresent(FEATURE_DOTPROD) ? HAS_DOTPROD : 0) |
           (IsProcessorFeaturePresent(FEATURE_I8MM) ? HAS_I8MM : 0);
}
#elif (defined(__aarch64__) || defined(__arm__)) && (defined(__linux__) || defined(__FreeBSD__))
#include <sys/auxv.h>

// Linux, Android and FreeBSD number these bits alike.
static bool has(int word, int bit) {
    unsigned long bits = 0;
#ifdef __FreeBSD__
    elf_aux_info(word, &bits, sizeof bits);
#else
    bits = getauxval((unsigned long)word);
#endif
    return bits >> bit & 1;
}

static unsigned cpu_features(void) {
#ifdef __aarch64__
    return HAS_NEON | (has(AT_HWCAP, 20) ? HAS_DOTPROD : 0) | (has(AT_HWCAP2, 13) ? HAS_I8MM : 0);
#else
    return has(AT_HWCAP, 12) ? HAS_NEON : 0;
#endif
}
#elif defined(__wasm_simd128__)
static unsigned cpu_features(void) {
    return HAS_SIMD128;
}
#elif defined(__ARM_NEON)
static unsigned cpu_features(void) {
    return HAS_NEON;
}
#else
static unsigned cpu_features(void) {
    return 0;
}
#endif

// 32-bit NEON flushes subnormal floats to zero, and no pragma keeps clang from using it for them.
#if defined(__arm__) && defined(__ARM_NEON) && defined(__clang__) && !defined(NO_SLP_VECTORIZE)
#warning "for the same bits as elsewhere, compile with -fno-slp-vectorize -DNO_SLP_VECTORIZE"
#endif

// tests/ci/cross.sh builds the widest sets with their instructions written out in plain C.
#ifndef EMULATED_FEATURES
#define EMULATED_FEATURES 0
#endif

static bool is_built(const Kernels *kernels) {
    return kernels->add != NULL;
}

const Kernels *kernels_available(int index) {
    unsigned features = cpu_features() | EMULATED_FEATURES;
    for (size_t i = 0; i < COUNT(sets); i++)
        if (is_built(sets[i].kernels) && (sets[i].needs & ~features) == 0 && index-- == 0)
            return sets[i].kernels;
    return NULL;
}

const char *kernels_missing(void) {
    unsigned features = cpu_features();
    size_t best = COUNT(sets) - 1;
    while (sets[best].needs & ~features)
        best--;
    return is_built(sets[best].kernels) ? NULL : sets[best].kernels->name;
}

const Kernels *kernels_choose(const char *name, Error *error) {
    const Kernels *chosen = NULL, *kernels;
    char names[128] = "";
    for (int i = 0; (kernels = kernels_available(i)); i++) {
        if (!name || strcmp(name, kernels->name) == 0)
            chosen = kernels;
        size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, " %s", kernels->name);
    }
    if (!chosen)
        set_error(error, "there is no kernel set \"%s\" for this CPU; it can run:%s", name, names);
    return chosen;
}
