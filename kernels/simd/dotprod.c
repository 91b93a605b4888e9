// 64-bit ARM with byte dot products: the Raspberry Pi 5, phones since the Cortex-A55, Apple's M1.
#include "kernels/kernels.h"

#if defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD)
#define WIDTH 16
#include "arm_matmul_dot.h"

// Adds 16 rows x 4 columns to one token's sums. `lane` picks 4 of the 16 activations in q, and the
// intrinsic needs it as a literal constant.
INLINE void add_sixteen(int32x4_t sums[4], const U8 *codes, int8x16_t q, int lane) {
    UNROLLED (int v = 0; v < 4; v++) {
        int8x16_t w = (int8x16_t)codes[v];
        sums[v] = lane == 0   ? vdotq_laneq_s32(sums[v], w, q, 0)
                  : lane == 1 ? vdotq_laneq_s32(sums[v], w, q, 1)
                  : lane == 2 ? vdotq_laneq_s32(sums[v], w, q, 2)
                              : vdotq_laneq_s32(sums[v], w, q, 3);
    }
}

INLINE void multiply_strip(SliceScratch *scratch, int token, int count, const uint8_t *q,
                           size_t stride) {
    for (int first = 0; first < ACROSS; first += 4) {
        int32x4_t sums[STRIP][4];
        UNROLLED (int t = 0; t < count; t++) {
            prefetch_near(q, (STRIP + t) * stride + (size_t)first * 16);
            UNROLLED (int v = 0; v < 4; v++)
                sums[t][v] = (int32x4_t)scratch->sums[token + t][first + v];
        }
        const U8 *codes = &scratch->codes[0][first];
        for (size_t i = 0; i < SLICE; i += 16)
            UNROLLED (int lane = 0; lane < 4; lane++, codes += ACROSS)
                UNROLLED (int t = 0; t < count; t++)
                    add_sixteen(sums[t], codes, vld1q_s8((const int8_t *)q + t * stride + i), lane);
        UNROLLED (int t = 0; t < count; t++)
            UNROLLED (int v = 0; v < 4; v++)
                scratch->sums[token + t][first + v] = (I32)sums[t][v];
    }
}

const Kernels kernels_dotprod = {.name = "dotprod", SIMD_KERNELS, .matmul_dot = matmul_dot};
#else
const Kernels kernels_dotprod = {0}; // the compiler or the target lacks these instructions
#endif
