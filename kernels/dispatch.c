// Which kernel sets this CPU can run. Like everything outside the sets' own files, this is compiled
// for the baseline of the architecture, so no newer instruction runs before the check.
#include "kernels.h"

extern const Kernels kernels_scalar, kernels_avx2, kernels_avx512;

enum {
    HAS_AVX2 = 1,
    HAS_AVX512 = 2,
};

static const struct {
    const Kernels *kernels; // without a name if it was not compiled in
    unsigned needs;
} sets[] = {
    {&kernels_scalar, 0},
    {&kernels_avx2, HAS_AVX2},
    {&kernels_avx512, HAS_AVX512},
};

#if defined(__x86_64__) || defined(__i386__)
#include <cpuid.h>

static bool has_all(unsigned bits, unsigned wanted) {
    return (bits & wanted) == wanted;
}

static unsigned cpu_features(void) {
    enum {
        SAVES_YMM = 0x06,
        SAVES_ZMM = 0xe6,
    };
    unsigned a = 0, b = 0, c = 0, d = 0, saved;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C))
        return 0;
    // Wide registers are usable only if the operating system saves them when it switches threads.
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!has_all(saved, SAVES_YMM) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(b & bit_AVX2))
        return 0;
    bool avx512 = has_all(saved, SAVES_ZMM) && (c & bit_AVX512VNNI) &&
                  has_all(b, bit_AVX512F | bit_AVX512BW | bit_AVX512VL);
    return HAS_AVX2 | (avx512 ? HAS_AVX512 : 0);
}
#else
static unsigned cpu_features(void) {
    return 0;
}
#endif

const Kernels *kernels_available(int index) {
    unsigned features = cpu_features();
    for (size_t i = 0; i < COUNT(sets); i++)
        if (sets[i].kernels->name && (sets[i].needs & ~features) == 0 && index-- == 0)
            return sets[i].kernels;
    return NULL;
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
