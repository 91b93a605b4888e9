// The vector types and helpers that all instruction sets share.
//
// A kernel set defines WIDTH, the bytes in a vector, and includes this file. Then it defines the
// few operations that C cannot express, as x86.h and arm.h do, and includes kernel_set.h, which
// builds the kernels from them. Below, `codes` are bytes of at most 15, and `q` are int8
// activations.
//
//   U8 shuffle(U8 tables, U8 indices), U8 lookup(const uint8_t table[16], U8 indices)
//       Each index picks a byte of the 16 that it lies in, or of the one table. An index of 128
//       gives 0. These two are optional: define HAS_SHUFFLE.
//   F32 load_halves(const uint16_t *halves)
//       Loads f16 values as f32.
//   I16 load_bytes(const int8_t *bytes)
//       Loads int8 values as int16.
//   U8 zip_low(U8 a, U8 b), U8 zip_high(U8 a, U8 b)
//       Within each 16 bytes, these interleave the first (or last) 8 bytes of a and b.
//   I16 zip_words(I16 a, I16 b, bool high)
//       Likewise, with 4 words.
//   I32 add_neighbours(I32 a, I32 b)
//       Within each four lanes, returns a0 + a1, a2 + a3, b0 + b1 and b2 + b3.
//   I32 add_codes(I32 partial, U8 codes, U8 q), I32 finish_codes(I32 partial)
//       The first accumulates byte products in any form, which may be int16 lanes of two
//       products a call. The second returns int32 lanes that add up to the total.
//   Words add_words(Words partial, I16 a, I16 b), I32 finish_words(Words partial)
//       The first accumulates int16 products in a type of the set's choice. The second returns
//       the sum for elements 2i and 2i + 1 in lane i.
//   Quads add_quads(Quads partial, U8 codes, U8 q), I32 finish_quads(Quads partial)
//       A quad is the four bytes of a 32-bit lane. The first accumulates each quad's products in
//       a type of the set's choice, which may hold two in an int16. The second returns each
//       lane's total.
//   Quads add_quads_by_lane(Quads partial, U8 codes, const int8_t q[16], int lane)
//       As add_quads, with quad `lane` of q in every lane. Optional: define HAS_LANE_DOT.
//   Quads add_magnitudes(Quads partial, U8 magnitudes, U8 codes)
//       As add_quads, for unsigned activations.
//   I16 add_pairs(I16 sums, U8 codes, U8 q)
//       Adds the products of bytes 2i and 2i + 1 to lane i. Optional: define HAS_PAIRS.
//   I32 widen_four(I16 words, bool high)
//       Widens the first (or last) 4 of each 8 words.
//   I32 add_scaled_words(I32 sums, I16 a, I16 b, I16 a_factors, I16 b_factors, bool high)
//       Adds a * a_factors + b * b_factors to `sums`, for the words that widen_four takes.
//   U16 add_scaled_bytes(U16 sums, U8 a, U8 b, uint8_t a_factor, uint8_t b_factor, bool high)
//       Likewise for the first (or last) 8 of each 16 bytes, and factors of at most 64.
//   U8 average(U8 a, U8 b)
//       Returns (a + b) / 2 without overflow, where a + b is even.
//   I32 add_multiple(I32 sums, Quads partial, int32_t multiplier, int32_t pair)
//       Adds each lane's total, which fits an int16, times the multiplier to `sums`. `pair` is the
//       multiplier in both of its halves.
//
// The set also defines HAS_BYTE_DOT, as 1 if add_codes and add_quads sum in int32 lanes. They then
// accept larger codes, so a field of a byte can be masked without a shift. FIELDS_IN_PLACE is the
// number of fields for which that works.
#ifndef VECTOR_H
#define VECTOR_H

#include "kernels/floats.h"

// may_alias and aligned(1) let a pointer to one of these read and write any memory.
#define VECTOR(type, bytes) type __attribute__((vector_size(bytes), may_alias, aligned(1)))
typedef VECTOR(uint8_t, WIDTH) U8;
typedef VECTOR(uint16_t, WIDTH) U16;
typedef VECTOR(int16_t, WIDTH) I16;
typedef VECTOR(uint32_t, WIDTH) U32;
typedef VECTOR(int32_t, WIDTH) I32;
typedef VECTOR(uint64_t, WIDTH) U64;
typedef VECTOR(float, WIDTH) F32;
typedef VECTOR(int32_t, 16) Four;

enum {
    FLOATS = WIDTH / 4, // 32-bit lanes in a vector
    LINE = 64 / WIDTH,  // vectors in a cache line
#if WIDTH == 64 || defined(__aarch64__)
    REGISTERS = 32,
#else
    REGISTERS = 16,
#endif
};

#ifdef __arm__
#define FLUSHES_SUBNORMALS 1 // ARMv7's vectors do, so floats that may be so small must avoid them
#else
#define FLUSHES_SUBNORMALS 0
#endif

#ifdef __wasm__
#define HAS_PREFETCH 0
#else
#define HAS_PREFETCH 1
#endif

enum { AHEAD = 8192 }; // bytes between a prefetch and its use

#define INLINE static inline __attribute__((always_inline))

INLINE F32 to_floats(I32 integers) {
    return __builtin_convertvector(integers, F32);
}

// Does half_to_float on a vector, for CPUs that have no instruction for it.
INLINE F32 convert_halves(const uint16_t *halves) {
    typedef VECTOR(uint16_t, WIDTH / 2) Halves;
    I32 half = __builtin_convertvector(*(const Halves *)halves, I32), rest = half & 0x7fff;
    I32 normal = (rest << 13) + ((127 - 15) << 23) + ((rest >= 0x7c00) & ((127 - 15) << 23));
    I32 subnormal = (I32)(to_floats(rest) * 0x1p-24F), small = rest < 0x400;
    return (F32)((U32)(half & 0x8000) << 16 | (U32)((subnormal & small) | (normal & ~small)));
}

// Returns the i-th 16 bytes of a vector.
INLINE Four sixteen_bytes(U8 bytes, int i) {
    Four parts[WIDTH / 16];
    memcpy(parts, &bytes, sizeof parts);
    return parts[i];
}

// Lane i of the result is the sum of lanes i, i + 4, and so on.
INLINE Four fold_fours(I32 lanes) {
    Four sum = {0};
    UNROLLED (int i = 0; i < WIDTH / 16; i++)
        sum += sixteen_bytes((U8)lanes, i);
    return sum;
}

INLINE int32_t sum_lanes(I32 lanes) {
    Four sum = fold_fours(lanes);
    return sum[0] + sum[1] + sum[2] + sum[3];
}

// lines[j][i] becomes the j-th 32-bit value at `from` + i * `stride` bytes.
INLINE void transpose_4x4(Four lines[4], const void *from, size_t stride) {
    UNROLLED (int i = 0; i < 4; i++)
        lines[i] = *(const Four *)((const uint8_t *)from + i * stride);
    UNROLLED (int round = 0; round < 2; round++) {
        Four a = lines[0], b = lines[2], c = lines[1], d = lines[3];
        lines[0] = (Four){a[0], b[0], a[1], b[1]};
        lines[1] = (Four){a[2], b[2], a[3], b[3]};
        lines[2] = (Four){c[0], d[0], c[1], d[1]};
        lines[3] = (Four){c[2], d[2], c[3], d[3]};
    }
}

// Where a kernel for a few tokens gets its weights from.
typedef enum {
    FROM_BLOCK,
    FROM_BLOCK_KEPT, // likewise, and it stores them unpacked for the later tokens
    FROM_UNPACKED,
} WeightSource;

// Returns the two-bit field at `shift` of each byte, moved to bit `place`.
INLINE U8 take_field(U8 packed, int shift, int place) {
#if defined(__aarch64__) || defined(__arm__) // NEON can shift bytes
    if (shift == 6 && place == 0)
        return packed >> 6;
#endif
    return (U8)((U16)packed >> (shift - place)) & (uint8_t)(3 << place);
}

INLINE U8 high_nibbles(U8 bytes) {
#ifdef __wasm__ // on x86, a JIT would build a mask anew for each shift of bytes
    return (U8)((U16)bytes >> 4) & 15;
#else
    return bytes >> 4;
#endif
}

// Puts one quad of int8 activations into every 32-bit lane.
INLINE U8 repeat_quad(const void *q) {
    int32_t quad;
    memcpy(&quad, q, sizeof quad);
    return (U8)((I32){0} + quad);
}

// Returns the number of tokens in the next tile, when the `left` remaining tokens are divided
// evenly among tiles of at most `most`.
INLINE int next_tile_tokens(int left, int most) {
    return DIVIDE_UP(left, DIVIDE_UP(left, most));
}

// Prefetches the address `ahead` bytes past `place`, which may be outside the array, into the L2
// cache. L1 can have only a few misses outstanding, too few to use the memory bandwidth.
INLINE void prefetch(const void *place, size_t ahead) {
    __builtin_prefetch((const void *)((uintptr_t)place + ahead), 0, 2); // NOLINT(*-no-int-to-ptr)
}

INLINE void prefetch_lines(const void *place, size_t ahead, size_t lines) {
    for (size_t i = 0; i < lines; i++)
        prefetch(place, ahead + 64 * i);
}

// Stands in for prefetches where there are none: it reads a byte of each cache line. The misses of
// so tight a loop overlap, while those of a kernel would come one after the other.
INLINE void preload(const void *bytes, size_t size) {
    for (size_t i = 0; !HAS_PREFETCH && i < size; i += 64)
        (void)((const volatile uint8_t *)bytes)[i];
}

// FENCE keeps the compiler from moving loads above this point. Without it, gcc hoists so many loads
// that it spills registers. IN_ORDER is a loop whose iterations are fenced. For WebAssembly,
// clang would move the arithmetic down past it instead, so there the loop stays rolled.
#ifdef __wasm__
#define FENCE() (void)0
#define IN_ORDER ROLLED
#else
#define FENCE() __asm__ volatile("" ::: "memory")
#define IN_ORDER UNROLLED
#endif

// Hides a pointer's value from the compiler. Without it, gcc derives a separate pointer for each
// constant offset from it, and spends registers or instructions on them.
#define OPAQUE(pointer) __asm__("" : "+r"(pointer))

// Forces a vector into a register at this point. Without it, gcc reorders a long unrolled sum so
// that all its terms are live at once, and spills registers.
#if WIDTH == 64
#define PIN(vector) __asm__("" : "+v"(vector))
#elif defined(__x86_64__) || defined(__i386__)
#define PIN(vector) __asm__("" : "+x"(vector))
#elif defined(__aarch64__) || defined(__arm__)
#define PIN(vector) __asm__("" : "+w"(vector))
#else
#define PIN(vector) (void)(vector)
#endif

#endif
