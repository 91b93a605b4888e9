// x86 with AVX2 and F16C: Intel since Haswell, AMD since Zen. vector.h explains the operations.
#include "kernels.h"

#if defined(__AVX2__) && defined(__F16C__)
#include <immintrin.h>

#define WIDTH 32
#include "vector.h"

INLINE U8 lookup(const uint8_t table[16], U8 indices) {
    __m256i twice = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table));
    return (U8)_mm256_shuffle_epi8(twice, (__m256i)indices);
}

INLINE F32 load_halves(const uint16_t *halves) {
    return (F32)_mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)halves));
}

INLINE U8 zip_low(U8 a, U8 b) {
    return (U8)_mm256_unpacklo_epi8((__m256i)a, (__m256i)b);
}

INLINE U8 zip_high(U8 a, U8 b) {
    return (U8)_mm256_unpackhi_epi8((__m256i)a, (__m256i)b);
}

INLINE I16 dot2(U8 codes, U8 q) {
    return (I16)_mm256_maddubs_epi16((__m256i)codes, (__m256i)q);
}

INLINE I32 add_dot2(I32 sums, I16 a, I16 b) {
    return (I32)_mm256_add_epi32((__m256i)sums, _mm256_madd_epi16((__m256i)a, (__m256i)b));
}

// The partial sums are int16.
INLINE I32 add_codes(I32 partial, U8 codes, U8 q) {
    return (I32)((I16)partial + dot2(codes, q));
}

INLINE I32 finish_codes(I32 partial) {
    return add_dot2((I32){0}, (I16)partial, (I16){0} + 1);
}

#include "simd.h"

const Kernels kernels_avx2 = {.name = "avx2", SIMD_KERNELS};
#else
const Kernels kernels_avx2 = {0}; // the compiler or the target lacks these instructions
#endif
