// The operations of vector.h for x86. WIDTH, USE_SSSE3 and VNNI select the instructions.
#ifndef X86_H
#define X86_H

#include "vector.h"

#include <immintrin.h>

#if WIDTH == 16
typedef __m128i Bits;
#define OP(name) _mm_##name
#define REPEAT(sixteen) (sixteen)
#elif WIDTH == 32
typedef __m256i Bits;
#define OP(name) _mm256_##name
#define REPEAT(sixteen) _mm256_broadcastsi128_si256(sixteen)
#else
typedef __m512i Bits;
#define OP(name) _mm512_##name
#define REPEAT(sixteen) _mm512_broadcast_i32x4(sixteen)
#endif

INLINE F32 load_halves(const uint16_t *halves) {
#if WIDTH == 16
    return convert_halves(halves);
#else
    typedef VECTOR(long long, WIDTH / 2) Halves;
    return (F32)OP(cvtph_ps)(*(const Halves *)halves);
#endif
}

INLINE I16 load_bytes(const int8_t *bytes) {
#if WIDTH == 16
    __m128i low = _mm_loadl_epi64((const __m128i *)bytes);
    return (I16)_mm_unpacklo_epi8(low, low) >> 8;
#else
    typedef VECTOR(long long, WIDTH / 2) Bytes;
    return (I16)OP(cvtepi8_epi16)(*(const Bytes *)bytes);
#endif
}

INLINE U8 zip_low(U8 a, U8 b) {
    return (U8)OP(unpacklo_epi8)((Bits)a, (Bits)b);
}

INLINE U8 zip_high(U8 a, U8 b) {
    return (U8)OP(unpackhi_epi8)((Bits)a, (Bits)b);
}

INLINE I16 zip_words(I16 a, I16 b, bool high) {
    return (I16)(high ? OP(unpackhi_epi16)((Bits)a, (Bits)b)
                      : OP(unpacklo_epi16)((Bits)a, (Bits)b));
}

INLINE I32 widen_four(I16 words, bool high) {
    return (I32)zip_words(words, words, high) >> 16;
}

INLINE U8 average(U8 a, U8 b) {
    return (U8)OP(avg_epu8)((Bits)a, (Bits)b);
}

INLINE I32 add_neighbours(I32 a, I32 b) {
    return (I32)OP(shuffle_ps)((F32)a, (F32)b, 0x88) + (I32)OP(shuffle_ps)((F32)a, (F32)b, 0xdd);
}

#if WIDTH > 16 || defined(USE_SSSE3)
#define HAS_SHUFFLE
INLINE U8 shuffle(U8 tables, U8 indices) {
    return (U8)OP(shuffle_epi8)((Bits)tables, (Bits)indices);
}

INLINE U8 lookup(const uint8_t table[16], U8 indices) {
    return shuffle((U8)REPEAT(_mm_loadu_si128((const __m128i *)table)), indices);
}

// Adds the products of bytes 2i and 2i + 1 to lane i.
INLINE I16 add_pairs(I16 sums, U8 codes, U8 q) {
    return (I16)((U16)sums + (U16)OP(maddubs_epi16)((Bits)codes, (Bits)q));
}

INLINE U16 add_scaled_bytes(U16 sums, U8 a, U8 b, uint8_t a_factor, uint8_t b_factor, bool high) {
    U16 factors = (U16){0} + (uint16_t)(a_factor | b_factor << 8);
    return (U16)add_pairs((I16)sums, high ? zip_high(a, b) : zip_low(a, b), (U8)factors);
}
#else
INLINE I16 add_pairs(I16 sums, U8 codes, U8 q) {
    I16 even = (I16)((U16)q << 8) >> 8, odd = (I16)q >> 8;
    return (I16)((U16)sums + ((U16)codes & 255) * (U16)even + ((U16)codes >> 8) * (U16)odd);
}
#endif

typedef I32 Words;

INLINE I32 finish_words(Words partial) {
    return partial;
}

#ifdef VNNI // the kernel set defines VNNI(name) as its intrinsic for that instruction
#define HAS_BYTE_DOT 1
#define FIELDS_IN_PLACE 4
INLINE Words add_words(Words partial, I16 a, I16 b) {
    return (I32)VNNI(dpwssd)((Bits)partial, (Bits)a, (Bits)b);
}

INLINE I32 add_codes(I32 partial, U8 codes, U8 q) {
    return (I32)VNNI(dpbusd)((Bits)partial, (Bits)codes, (Bits)q);
}

INLINE I32 finish_codes(I32 partial) {
    return partial;
}

// A lane's total fits its low int16, and the multiplier's high half is zero.
INLINE I32 add_multiple(I32 sums, I32 partial, int32_t multiplier, int32_t pair) {
    (void)pair;
    return add_words(sums, (I16)partial, (I16)((I32){0} + multiplier));
}
#else
#define HAS_BYTE_DOT 0
#define FIELDS_IN_PLACE 1
#define HAS_PAIRS

INLINE Words add_words(Words partial, I16 a, I16 b) {
    return (I32)OP(add_epi32)((Bits)partial, OP(madd_epi16)((Bits)a, (Bits)b));
}

// Without VNNI, `partial` holds int16 lanes until finish_codes widens them.
INLINE I32 add_codes(I32 partial, U8 codes, U8 q) {
    return (I32)add_pairs((I16)partial, codes, q);
}

INLINE I32 finish_codes(I32 partial) {
    return add_words((I32){0}, (I16)partial, (I16){0} + 1);
}

INLINE I32 add_multiple(I32 sums, I32 partial, int32_t multiplier, int32_t pair) {
    (void)multiplier;
    return add_words(sums, (I16)partial, (I16)((I32){0} + pair));
}
#endif

INLINE I32 add_scaled_words(I32 sums, I16 a, I16 b, I16 a_factors, I16 b_factors, bool high) {
    return add_words(sums, zip_words(a, b, high), zip_words(a_factors, b_factors, high));
}

// On x86, add_codes already keeps each lane's products in that lane.
typedef I32 Quads;
#define add_quads add_codes
#define add_magnitudes add_codes // whose first bytes are the unsigned ones
#define finish_quads finish_codes
#define PIN_QUADS PIN

#endif
