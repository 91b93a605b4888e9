// x86 with AVX-512 F, BW, VL and VNNI: Intel since Cascade Lake, AMD since Zen 4. vector.h explains
// the operations.
#include "kernels.h"

#if defined(__AVX512BW__) && defined(__AVX512VL__) && defined(__AVX512VNNI__)
#include <immintrin.h>

#define WIDTH 64
#include "vector.h"

INLINE U8 lookup(const uint8_t table[16], U8 indices) {
    __m512i four_times = _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)table));
    return (U8)_mm512_shuffle_epi8(four_times, (__m512i)indices);
}

INLINE F32 load_halves(const uint16_t *halves) {
    return (F32)_mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)halves));
}

INLINE U8 zip_low(U8 a, U8 b) {
    return (U8)_mm512_unpacklo_epi8((__m512i)a, (__m512i)b);
}

INLINE U8 zip_high(U8 a, U8 b) {
    return (U8)_mm512_unpackhi_epi8((__m512i)a, (__m512i)b);
}

INLINE I16 dot2(U8 codes, U8 q) {
    return (I16)_mm512_maddubs_epi16((__m512i)codes, (__m512i)q);
}

INLINE I32 add_dot2(I32 sums, I16 a, I16 b) {
    return (I32)_mm512_dpwssd_epi32((__m512i)sums, (__m512i)a, (__m512i)b);
}

// The partial sums are int32 already.
INLINE I32 add_codes(I32 partial, U8 codes, U8 q) {
    return (I32)_mm512_dpbusd_epi32((__m512i)partial, (__m512i)codes, (__m512i)q);
}

INLINE I32 finish_codes(I32 partial) {
    return partial;
}

#include "simd.h"

#include "vnni.h"

const Kernels kernels_avx512 = {.name = "avx512", SIMD_KERNELS, .multiply_panel = multiply_panel};
#else
const Kernels kernels_avx512 = {0}; // the compiler or the target lacks these instructions
#endif
