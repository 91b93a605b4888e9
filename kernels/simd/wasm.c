// WebAssembly's SIMD128. A module cannot ask what its engine supports, and does not load at all if
// one instruction is unknown. So the compiler's flags choose, and the caller picks a module.
//
// Relaxed instructions may differ between machines, but not for the operands that they get here: a
// swizzle's index is below 16 or has its top bit set, and a dot product's second bytes are below
// 128 and too small to saturate it.
#include "kernels/kernels.h"

#ifdef __wasm_simd128__
#define WIDTH 16
#include "vector.h"

#include <wasm_simd128.h>

// Applies an instruction to two vectors of any type.
#define OP(name, a, b) wasm_##name((v128_t)(a), (v128_t)(b))

#define HAS_SHUFFLE
#define HAS_PAIRS
#define HAS_BYTE_DOT 0
#define FIELDS_IN_PLACE 1

#ifdef __wasm_relaxed_simd__
#define NAME "wasm-relaxed"

INLINE U8 shuffle(U8 tables, U8 indices) {
    return (U8)OP(i8x16_relaxed_swizzle, tables, indices);
}

INLINE I16 add_pairs(I16 sums, U8 codes, U8 q) {
    return (I16)((U16)sums + (U16)OP(i16x8_relaxed_dot_i8x16_i7x16, q, codes));
}

// The dot product takes signed bytes, so a magnitude m counts as (m - 128) - (-128).
INLINE I32 add_magnitudes(I32 partial, U8 magnitudes, U8 codes) {
    return (I32)((U16)add_pairs((I16)partial, codes, magnitudes ^ 128) -
                 (U16)add_pairs((I16){0}, codes, (U8){0} + 128));
}
#else
#define NAME "wasm"

INLINE U8 shuffle(U8 tables, U8 indices) {
    return (U8)OP(i8x16_swizzle, tables, indices);
}

INLINE I16 add_pairs(I16 sums, U8 codes, U8 q) {
    I16 even = (I16)((U16)q << 8) >> 8, odd = (I16)q >> 8;
    return (I16)((U16)sums + ((U16)codes & 255) * (U16)even + ((U16)codes >> 8) * (U16)odd);
}

INLINE I32 add_magnitudes(I32 partial, U8 magnitudes, U8 codes) {
    U16 m = (U16)magnitudes, c = (U16)codes;
    return (I32)((U16)partial + (m & 255) * (c & 255) + (m >> 8) * (c >> 8));
}
#endif

INLINE U8 lookup(const uint8_t table[16], U8 indices) {
    return shuffle(*(const U8 *)table, indices);
}

// A JIT builds each constant anew, and this needs fewer than convert_halves. The product moves the
// exponent, of a subnormal number too. Infinities and NaNs then get the largest one.
INLINE F32 load_halves(const uint16_t *halves) {
    F32 moved = (F32)((U32)wasm_i32x4_load16x4(halves) << 13 & 0x8fffe000) * 0x1p112F;
    U32 is_special = (U32)((F32)wasm_f32x4_abs((v128_t)moved) >= 0x1p16F);
    return (F32)((U32)moved | is_special >> 24 << 23);
}

INLINE I16 load_bytes(const int8_t *bytes) {
    return (I16)wasm_i16x8_load8x8(bytes);
}

INLINE U8 zip_low(U8 a, U8 b) {
    return __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
}

INLINE U8 zip_high(U8 a, U8 b) {
    return __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15,
                                   31);
}

INLINE I16 zip_words(I16 a, I16 b, bool high) {
    return high ? __builtin_shufflevector(a, b, 4, 12, 5, 13, 6, 14, 7, 15)
                : __builtin_shufflevector(a, b, 0, 8, 1, 9, 2, 10, 3, 11);
}

INLINE I32 add_neighbours(I32 a, I32 b) {
    return __builtin_shufflevector(a, b, 0, 2, 4, 6) + __builtin_shufflevector(a, b, 1, 3, 5, 7);
}

INLINE I32 widen_four(I16 words, bool high) {
    return (I32)(high ? wasm_i32x4_extend_high_i16x8((v128_t)words)
                      : wasm_i32x4_extend_low_i16x8((v128_t)words));
}

INLINE U8 average(U8 a, U8 b) {
    return (U8)OP(u8x16_avgr, a, b);
}

INLINE U16 widen_bytes(U8 bytes, bool high) {
    return (U16)(high ? wasm_u16x8_extend_high_u8x16((v128_t)bytes)
                      : wasm_u16x8_extend_low_u8x16((v128_t)bytes));
}

INLINE U16 add_scaled_bytes(U16 sums, U8 a, U8 b, uint8_t a_factor, uint8_t b_factor, bool high) {
    return sums + widen_bytes(a, high) * a_factor + widen_bytes(b, high) * b_factor;
}

typedef I32 Words;

INLINE Words add_words(Words partial, I16 a, I16 b) {
    return (I32)((U32)partial + (U32)OP(i32x4_dot_i16x8, a, b));
}

INLINE I32 finish_words(Words partial) {
    return partial;
}

INLINE I32 add_scaled_words(I32 sums, I16 a, I16 b, I16 a_factors, I16 b_factors, bool high) {
    return add_words(sums, zip_words(a, b, high), zip_words(a_factors, b_factors, high));
}

// `partial` holds int16 lanes until finish_codes widens them.
INLINE I32 add_codes(I32 partial, U8 codes, U8 q) {
    return (I32)add_pairs((I16)partial, codes, q);
}

INLINE I32 finish_codes(I32 partial) {
    return (I32)wasm_i32x4_extadd_pairwise_i16x8((v128_t)partial);
}

INLINE I32 add_multiple(I32 sums, I32 partial, int32_t multiplier, int32_t pair) {
    (void)multiplier;
    return add_words(sums, (I16)partial, (I16)((I32){0} + pair));
}

typedef I32 Quads;
#define add_quads add_codes
#define finish_quads finish_codes
#define PIN_QUADS PIN

#include "kernel_set.h"

const Kernels kernels_wasm = {.name = NAME, SIMD_KERNELS};
#else
const Kernels kernels_wasm = {.name = "wasm"}; // an empty set
#endif
