// The operations of vector.h for ARM's NEON, 32- and 64-bit.
#ifndef ARM_H
#define ARM_H

#include "vector.h"

#include <arm_neon.h>

#define HAS_LOOKUP

#ifdef __aarch64__
INLINE U8 lookup(const uint8_t table[16], U8 indices) {
    return (U8)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)indices);
}

INLINE F32 load_halves(const uint16_t *halves) {
    return (F32)vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(halves)));
}
#else
INLINE U8 lookup(const uint8_t table[16], U8 indices) {
    uint8x8x2_t halves = {{vld1_u8(table), vld1_u8(table + 8)}};
    return (U8)vcombine_u8(vtbl2_u8(halves, vget_low_u8((uint8x16_t)indices)),
                           vtbl2_u8(halves, vget_high_u8((uint8x16_t)indices)));
}

INLINE F32 load_halves(const uint16_t *halves) {
    return convert_halves(halves);
}
#endif

// On ARM, pair i is bytes i and i + 8 of a vector, because NEON widens half a vector at a time.
INLINE U8 pair_low(U8 a, U8 b) {
    uint64x2_t x = (uint64x2_t)a, y = (uint64x2_t)b;
    return (U8)(uint64x2_t){x[0], y[0]};
}

INLINE U8 pair_high(U8 a, U8 b) {
    uint64x2_t x = (uint64x2_t)a, y = (uint64x2_t)b;
    return (U8)(uint64x2_t){x[1], y[1]};
}

INLINE I16 add_pairs(I16 sums, U8 codes, U8 q) {
    int8x16_t a = (int8x16_t)codes, b = (int8x16_t)q;
    int16x8_t low = vmlal_s8((int16x8_t)sums, vget_low_s8(a), vget_low_s8(b));
    return (I16)vmlal_s8(low, vget_high_s8(a), vget_high_s8(b));
}

#ifdef __ARM_FEATURE_DOTPROD
INLINE I32 add_codes(I32 partial, U8 codes, U8 q) {
    return (I32)vdotq_s32((int32x4_t)partial, (int8x16_t)codes, (int8x16_t)q);
}

INLINE I32 finish_codes(I32 partial) {
    return partial;
}

typedef I32 Quads;
#define add_quads add_codes
#define PIN_QUADS PIN

INLINE I32 add_multiple(I32 sums, Quads partial, int32_t multiplier, int32_t pair) {
    (void)pair;
    return sums + partial * multiplier;
}
#else
// Without a dot product instruction, `partial` holds int16 lanes until finish_codes widens them.
INLINE I32 add_codes(I32 partial, U8 codes, U8 q) {
    return (I32)add_pairs((I16)partial, codes, q);
}

INLINE I32 finish_codes(I32 partial) {
    return (I32)vpaddlq_s16((int16x8_t)partial);
}

// Each byte's products stay in an int16 lane of their own until add_multiple.
typedef struct {
    int16x8_t low, high;
} Quads;
#define PIN_QUADS(quads) (void)(quads)

INLINE Quads add_quads(Quads partial, U8 codes, U8 q) {
    int8x16_t a = (int8x16_t)codes, b = (int8x16_t)q;
    return (Quads){vmlal_s8(partial.low, vget_low_s8(a), vget_low_s8(b)),
                   vmlal_s8(partial.high, vget_high_s8(a), vget_high_s8(b))};
}

INLINE I32 add_multiple(I32 sums, Quads partial, int32_t multiplier, int32_t pair) {
    (void)pair;
#ifdef __aarch64__
    int16x8_t pairs = vpaddq_s16(partial.low, partial.high);
#else
    int16x8x2_t split = vuzpq_s16(partial.low, partial.high);
    int16x8_t pairs = vaddq_s16(split.val[0], split.val[1]);
#endif
    return sums + (I32)vpaddlq_s16(pairs) * multiplier;
}
#endif

// Each of the eight products has its own int32 lane, and finish_words adds the neighbours.
typedef struct {
    int32x4_t low, high;
} Words;

INLINE Words add_words(Words partial, I16 a, I16 b) {
    int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    return (Words){vmlal_s16(partial.low, vget_low_s16(x), vget_low_s16(y)),
                   vmlal_s16(partial.high, vget_high_s16(x), vget_high_s16(y))};
}

INLINE I32 finish_words(Words partial) {
    int32x4x2_t split = vuzpq_s32(partial.low, partial.high);
    return (I32)((U32)split.val[0] + (U32)split.val[1]);
}

#endif
