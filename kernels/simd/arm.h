// The operations of vector.h for ARM's NEON, 32- and 64-bit.
#ifndef ARM_H
#define ARM_H

#include "vector.h"

#include <arm_neon.h>

#define HAS_SHUFFLE

#ifdef __aarch64__
INLINE U8 shuffle(U8 tables, U8 indices) {
    return (U8)vqtbl1q_u8((uint8x16_t)tables, (uint8x16_t)indices);
}

INLINE I32 add_neighbours(I32 a, I32 b) {
    return (I32)vpaddq_s32((int32x4_t)a, (int32x4_t)b);
}

INLINE F32 load_halves(const uint16_t *halves) {
    return (F32)vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(halves)));
}
#else
INLINE U8 shuffle(U8 tables, U8 indices) {
    uint8x8x2_t halves = {{vget_low_u8((uint8x16_t)tables), vget_high_u8((uint8x16_t)tables)}};
    return (U8)vcombine_u8(vtbl2_u8(halves, vget_low_u8((uint8x16_t)indices)),
                           vtbl2_u8(halves, vget_high_u8((uint8x16_t)indices)));
}

INLINE I32 add_neighbours(I32 a, I32 b) {
    int32x4x2_t split = vuzpq_s32((int32x4_t)a, (int32x4_t)b);
    return (I32)((U32)split.val[0] + (U32)split.val[1]);
}

INLINE F32 load_halves(const uint16_t *halves) {
    return convert_halves(halves);
}
#endif

INLINE I16 load_bytes(const int8_t *bytes) {
    return (I16)vmovl_s8(vld1_s8(bytes));
}

INLINE U8 lookup(const uint8_t table[16], U8 indices) {
    return shuffle(*(const U8 *)table, indices);
}

INLINE U8 zip_low(U8 a, U8 b) {
    return (U8)vzipq_u8((uint8x16_t)a, (uint8x16_t)b).val[0];
}

INLINE U8 zip_high(U8 a, U8 b) {
    return (U8)vzipq_u8((uint8x16_t)a, (uint8x16_t)b).val[1];
}

INLINE I16 zip_words(I16 a, I16 b, bool high) {
    return (I16)vzipq_s16((int16x8_t)a, (int16x8_t)b).val[high];
}

INLINE U8 average(U8 a, U8 b) {
    return (U8)vhaddq_u8((uint8x16_t)a, (uint8x16_t)b);
}

// Applies a widening multiply-add, such as vmlal_s16, to the low or the high halves of a and b.
#ifdef __aarch64__
#define ADD_HALVES(type, sums, a, b, high)                                                         \
    ((high) ? vmlal_high_##type(sums, a, b)                                                        \
            : vmlal_##type(sums, vget_low_##type(a), vget_low_##type(b)))
#else
#define HALF(type, x, high) ((high) ? vget_high_##type(x) : vget_low_##type(x))
#define ADD_HALVES(type, sums, a, b, high)                                                         \
    vmlal_##type(sums, HALF(type, a, high), HALF(type, b, high))
#endif

INLINE I32 widen_four(I16 words, bool high) {
    return (I32)vmovl_s16(high ? vget_high_s16((int16x8_t)words) : vget_low_s16((int16x8_t)words));
}

INLINE I32 add_scaled_words(I32 sums, I16 a, I16 b, I16 a_factors, I16 b_factors, bool high) {
    int32x4_t with_a = ADD_HALVES(s16, (int32x4_t)sums, (int16x8_t)a, (int16x8_t)a_factors, high);
    return (I32)ADD_HALVES(s16, with_a, (int16x8_t)b, (int16x8_t)b_factors, high);
}

INLINE U16 add_scaled_bytes(U16 sums, U8 a, U8 b, uint8_t a_factor, uint8_t b_factor, bool high) {
    uint16x8_t with_a = ADD_HALVES(u8, (uint16x8_t)sums, (uint8x16_t)a, vdupq_n_u8(a_factor), high);
    return (U16)ADD_HALVES(u8, with_a, (uint8x16_t)b, vdupq_n_u8(b_factor), high);
}

#if defined(USE_DOTPROD) || (defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD))
#define HAS_BYTE_DOT 1
#define FIELDS_IN_PLACE 3 // codes are signed here, so the top field is shifted
INLINE I32 add_codes(I32 partial, U8 codes, U8 q) {
    return (I32)vdotq_s32((int32x4_t)partial, (int8x16_t)codes, (int8x16_t)q);
}

INLINE I32 finish_codes(I32 partial) {
    return partial;
}

typedef I32 Quads;
#define add_quads add_codes
#define finish_quads finish_codes

INLINE Quads add_magnitudes(Quads partial, U8 magnitudes, U8 codes) {
    return (Quads)vdotq_u32((uint32x4_t)partial, (uint8x16_t)magnitudes, (uint8x16_t)codes);
}

// The lane must be a literal constant. Around the intrinsic, gcc 12 copies and spills the sums;
// clang needs it to order the instructions well for a Cortex-A55.
#ifdef __clang__
#define PIN_QUADS PIN
#define SDOT(sums, a, b, lane)                                                                     \
    sums = (I32)vdotq_laneq_s32((int32x4_t)(sums), (int8x16_t)(a), b, lane)
#else
#define PIN_QUADS(quads) (void)(quads)
#define SDOT(sums, a, b, lane)                                                                     \
    __asm__("sdot %0.4s, %1.16b, %2.4b[" #lane "]" : "+w"(sums) : "w"(a), "w"(b))
#endif
#define HAS_LANE_DOT
INLINE Quads add_quads_by_lane(Quads partial, U8 codes, const int8_t q[16], int lane) {
    int8x16_t quads = vld1q_s8(q);
    if (lane == 0)
        SDOT(partial, codes, quads, 0);
    if (lane == 1)
        SDOT(partial, codes, quads, 1);
    if (lane == 2)
        SDOT(partial, codes, quads, 2);
    if (lane == 3)
        SDOT(partial, codes, quads, 3);
    return partial;
}
#else
#define HAS_BYTE_DOT 0
#define FIELDS_IN_PLACE 1

// Without a dot product instruction, `partial` holds int16 lanes until finish_codes widens them.
INLINE I32 add_codes(I32 partial, U8 codes, U8 q) {
    int8x16_t a = (int8x16_t)codes, b = (int8x16_t)q;
    int16x8_t low = ADD_HALVES(s8, (int16x8_t)partial, a, b, false);
    return (I32)ADD_HALVES(s8, low, a, b, true);
}

INLINE I32 finish_codes(I32 partial) {
    return (I32)vpaddlq_s16((int16x8_t)partial);
}

// Each byte's products stay in an int16 lane of their own until finish_quads.
typedef struct {
    int16x8_t low, high;
} Quads;
#define PIN_QUADS(quads) __asm__("" : "+w"((quads).low), "+w"((quads).high))

INLINE Quads add_quads(Quads partial, U8 codes, U8 q) {
    int8x16_t a = (int8x16_t)codes, b = (int8x16_t)q;
    return (Quads){ADD_HALVES(s8, partial.low, a, b, false),
                   ADD_HALVES(s8, partial.high, a, b, true)};
}

INLINE Quads add_magnitudes(Quads partial, U8 magnitudes, U8 codes) {
    uint8x16_t a = (uint8x16_t)magnitudes, b = (uint8x16_t)codes;
    return (Quads){(int16x8_t)ADD_HALVES(u8, (uint16x8_t)partial.low, a, b, false),
                   (int16x8_t)ADD_HALVES(u8, (uint16x8_t)partial.high, a, b, true)};
}

INLINE I32 finish_quads(Quads partial) {
#ifdef __aarch64__
    int16x8_t pairs = vpaddq_s16(partial.low, partial.high);
#else
    int16x8x2_t split = vuzpq_s16(partial.low, partial.high);
    int16x8_t pairs = vaddq_s16(split.val[0], split.val[1]);
#endif
    return (I32)vpaddlq_s16(pairs);
}
#endif

INLINE I32 add_multiple(I32 sums, Quads partial, int32_t multiplier, int32_t pair) {
    (void)pair;
    return sums + finish_quads(partial) * multiplier;
}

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
    return add_neighbours((I32)partial.low, (I32)partial.high);
}

#endif
