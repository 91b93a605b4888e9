// The vector types that all instruction sets share.
//
// A kernel set defines WIDTH, the bytes in a vector, and includes this file. Then it defines the
// few operations that C cannot express (see x86.h and arm.h), and includes simd.h, which builds
// the kernels from them:
//
//   U8 lookup(const uint8_t table[16], U8 indices)   table[index], for indices below 16; optional
//   F32 load_halves(const uint16_t *halves)          f16 to f32
//   U8 pair_low(U8 a, U8 b), pair_high               the first or last 8 of each 16 bytes of both
//   I16 add_pairs(I16 sums, U8 codes, U8 q)          for such pairs: lane i gains both its products
//   I32 add_codes(I32 partial, U8 codes, U8 q)       byte products, added up in any way
//   I32 finish_codes(I32 partial)                    such that these lanes add up to the total
//   Words add_words(Words partial, I16 a, I16 b)     int16 products, in a type of the set's choice
//   I32 finish_words(Words partial)                  such that lane i has those of 2i and 2i + 1
//
// Codes are at most 12, and q is an int8.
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
typedef VECTOR(float, WIDTH) F32;

enum {
    FLOATS = WIDTH / 4, // in a vector
    LINE = 64 / WIDTH,  // vectors in a cache line
};

#define INLINE static inline __attribute__((always_inline))

// The int16 in the low and in the high half of each 32-bit lane.
INLINE I32 low_words(U16 words) {
    return (I32)((U32)words << 16) >> 16;
}

INLINE I32 high_words(U16 words) {
    return (I32)words >> 16;
}

INLINE F32 to_floats(I32 integers) {
    return __builtin_convertvector(integers, F32);
}

// half_to_float for a vector, where the CPU has no instruction for it.
INLINE F32 convert_halves(const uint16_t *halves) {
    typedef VECTOR(uint16_t, WIDTH / 2) Halves;
    I32 half = __builtin_convertvector(*(const Halves *)halves, I32), rest = half & 0x7fff;
    I32 normal = (rest << 13) + ((127 - 15) << 23) + ((rest >= 0x7c00) & ((127 - 15) << 23));
    I32 subnormal = (I32)(to_floats(rest) * 0x1p-24F), small = rest < 0x400;
    return (F32)((U32)(half & 0x8000) << 16 | (U32)((subnormal & small) | (normal & ~small)));
}

INLINE int32_t sum_lanes(I32 lanes) {
    typedef VECTOR(int32_t, 16) Four;
    Four fours[WIDTH / 16], sum = {0};
    memcpy(fours, &lanes, sizeof fours);
    UNROLLED (int i = 0; i < WIDTH / 16; i++)
        sum += fours[i];
    return sum[0] + sum[1] + sum[2] + sum[3];
}

// Fetches what lies `ahead` of a place, which need not be inside the same array, into the second
// cache. The first can wait for only a few lines at once, too few to keep memory busy.
INLINE void prefetch(const void *place, size_t ahead) {
    __builtin_prefetch((const void *)((uintptr_t)place + ahead), 0, 2); // NOLINT(*-no-int-to-ptr)
}

// The same from the second cache into the first.
INLINE void prefetch_near(const void *place, size_t ahead) {
    __builtin_prefetch((const void *)((uintptr_t)place + ahead), 0, 3); // NOLINT(*-no-int-to-ptr)
}

// Keeps loads from being moved above this point. Left alone, gcc starts so many early, or takes
// them out of a loop, that it has to spill them.
#define FENCE() __asm__ volatile("" ::: "memory")

// Makes the compiler finish a sum here. Left alone, gcc reorders a long unrolled sum so that all
// its terms are alive at once, and spills them.
#if defined(__AVX512F__)
#define PIN(vector) __asm__("" : "+v"(vector))
#elif defined(__SSE2__)
#define PIN(vector) __asm__("" : "+x"(vector))
#elif defined(__ARM_NEON)
#define PIN(vector) __asm__("" : "+w"(vector))
#else
#define PIN(vector) (void)(vector)
#endif

#endif
