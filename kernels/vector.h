// The vector types that all instruction sets share.
//
// A kernel set defines WIDTH, the bytes in a vector, and includes this file. Then it defines the
// few operations that C cannot express, and includes simd.h, which builds the kernels from them:
//
//   U8 lookup(const uint8_t table[16], U8 indices)    table[index], for indices below 16
//   F32 load_halves(const uint16_t *halves)           f16 to f32
//   U8 zip_low(U8 a, U8 b), zip_high                  a0 b0 a1 b1 ... from each half of 16 bytes
//   I16 dot2(U8 codes, U8 q)                          unsigned times signed, adjacent pairs added
//   I32 add_dot2(I32 sums, I16 a, I16 b)              the same for int16, added to sums
//   I32 add_codes(I32 partial, U8 codes, U8 q)        unsigned times signed, added up in any way
//   I32 finish_codes(I32 partial)                     such that these lanes add up to the total
#ifndef VECTOR_H
#define VECTOR_H

#include "floats.h"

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

// Arrays of vectors stay in registers only if the loops over them are unrolled.
#define UNROLLED(...) _Pragma("GCC unroll 32") for (__VA_ARGS__)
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

INLINE int32_t sum_lanes(I32 lanes) {
    typedef VECTOR(int32_t, 16) Four;
    Four fours[WIDTH / 16], sum = {0};
    memcpy(fours, &lanes, sizeof fours);
    UNROLLED (int i = 0; i < WIDTH / 16; i++)
        sum += fours[i];
    return sum[0] + sum[1] + sum[2] + sum[3];
}

// Fetches what lies `ahead` of a place, which need not be inside the same array.
INLINE void prefetch(const void *place, size_t ahead) {
    __builtin_prefetch((const void *)((uintptr_t)place + ahead)); // NOLINT(*-no-int-to-ptr)
}

// Makes the compiler finish a sum here. Left alone, gcc reorders a long unrolled sum so that all
// its terms are alive at once, and spills them.
#if defined(__SSE2__)
#define PIN(vector) __asm__("" : "+v"(vector))
#else
#define PIN(vector) (void)(vector)
#endif

#endif
