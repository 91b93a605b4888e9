// Gathers the kernels that every vector set has, written once over the operations of vector.h. The
// low-bit layouts and attention have files of their own, and the rest is here. kernels.h has their
// contracts.
#ifndef KERNEL_SET_H
#define KERNEL_SET_H

#include "dot_pairs.h"
#include "kernels/delta.h"
#include "kernels/softmax.h"
#include "matmul_codes.h"
#include "matmul_lut.h"
#include "matmul_nibbles.h"
#include "matvec_columns.h"
#include "matvec_fine.h"
#include "matvec_rows.h"
#include "matvec_signs.h"
#include "matvec_sorted.h"
#include "vector.h"

static void widen(float *out, const uint16_t *halves, int n) {
    for (int i = 0; i < n; i += FLOATS)
        *(F32 *)(out + i) = load_halves(halves + i);
}

#if FLUSHES_SUBNORMALS
#define vector_dot_f16 plain_dot_f16
#define vector_dot_four plain_dot_four
#define vector_delta_rule plain_delta_rule
#else
static void vector_dot_four(float out[4], const float *row, const float *x, int n) {
    F32 lanes[4][LINE] = {0};
    for (int i = 0; i < n; i += LANES)
        UNROLLED (int v = 0; v < LINE; v++)
            UNROLLED (size_t t = 0; t < 4; t++)
                lanes[t][v] += ((const F32 *)(row + i))[v] * ((const F32 *)(x + t * n + i))[v];
    UNROLLED (int t = 0; t < 4; t++)
        out[t] = fold_lanes((const float *)lanes[t]);
}

static float vector_dot_f16(const uint16_t *row, const float *x, int n) {
    F32 lanes[LINE] = {0};
    for (int i = 0; i < n; i += LANES) {
        prefetch(row + i, AHEAD);
        UNROLLED (int v = 0; v < LINE; v++)
            lanes[v] += load_halves(row + i + v * FLOATS) * ((const F32 *)(x + i))[v];
    }
    return fold_lanes((const float *)lanes);
}

// The vectors of a strip that are updated together. Each needs three registers.
enum { BAND = WIDTH == 16 && REGISTERS == 32 ? 4 : 2 };

// Takes a band of the state S through one token. `recalled` comes as key^T S. If there is a next
// token, the same sweep leaves it as that token's.
INLINE void update_band(F32 *out, float *band, F32 recalled[BAND], const DeltaInput *x, int column,
                        bool has_next) {
    const float *key = x->key, *query = x->query, *next_key = x[has_next].key;
    float decay = zero_if_tiny(x->decay);
    F32 delta[BAND], sums[BAND];
    UNROLLED (int v = 0; v < BAND; v++) {
        delta[v] = x->beta * (((const F32 *)(x->value + column))[v] - decay * recalled[v]);
        delta[v] = (F32)((I32)delta[v] & ~((F32)((I32)delta[v] & INT32_MAX) < TINY));
        sums[v] = recalled[v] = (F32){0};
    }
    for (int i = 0; i < DELTA_HEAD; i++, band += STRIP) {
        float k = key[i], q = query[i], next = next_key[i];
        UNROLLED (int v = 0; v < BAND; v++) {
            F32 element = (((F32 *)band)[v] * decay + k * delta[v]) + STATE_FLOOR;
            ((F32 *)band)[v] = element;
            sums[v] += element * q;
            if (has_next)
                recalled[v] += element * next;
        }
    }
    UNROLLED (int v = 0; v < BAND; v++)
        out[v] = sums[v];
}

static void vector_delta_rule(float *out, float *state, const DeltaInput *inputs, int tokens) {
    for (int column = 0; column < DELTA_HEAD; column += BAND * FLOATS) {
        float *band = state + column / STRIP * STRIP * DELTA_HEAD + column % STRIP,
              *to = out + column;
        F32 recalled[BAND] = {0};
        for (int i = 0; i < DELTA_HEAD; i++)
            UNROLLED (int v = 0; v < BAND; v++)
                recalled[v] += ((const F32 *)(band + i * STRIP))[v] * inputs->key[i];
        for (int t = 0; t < tokens - 1; t++, to += DELTA_HEAD)
            update_band((F32 *)to, band, recalled, &inputs[t], column, true);
        update_band((F32 *)to, band, recalled, &inputs[tokens - 1], column, false);
    }
}
#endif

// The faster a set's matvec kernels are, the more tokens the others need to beat them. The numbers
// follow the order of Layout. With AVX-512, no number of tokens lets the tables beat matmul_codes.
#if WIDTH == 64
#define MANY_FROM 0, 29, 15, 0, 26, 9
#elif WIDTH == 32 || HAS_BYTE_DOT
#define MANY_FROM 0, 11, 12, 12, 8, 2
#elif defined(HAS_SHUFFLE)
#define MANY_FROM 0, 8, 10, 8, 7, 2
#else
#define MANY_FROM 0, 4, 2, 4, 4, 2
#endif

#ifndef MATMUL_CODES
#define MATMUL_CODES matmul_codes
#endif
#ifndef MATMUL_LUT
#define MATMUL_LUT matmul_lut
#endif

// These are the entries that every vector kernel set puts in its Kernels table.
#define SIMD_KERNELS                                                                               \
    FLOAT_KERNELS,                                                                                 \
        .convolve = convolve, .delta_rule = vector_delta_rule, .dot_four = vector_dot_four,        \
        .widen = widen, .dot_f16 = vector_dot_f16, .prepare_rows = prepare_rows,                   \
        .prepare_signs = prepare_signs, .prepare_fine = prepare_fine, .matvec_rows = matvec_rows,  \
        .matvec_columns = matvec_columns, .matvec_signs = matvec_signs,                            \
        .matvec_fine = matvec_fine, .matmul_codes = MATMUL_CODES, .matmul_lut = MATMUL_LUT,        \
        .matmul_nibbles = matmul_nibbles, .prepare_columns = prepare_columns,                      \
        .matvec_sorted = matvec_sorted, .many_from = {MANY_FROM}, .dot_pairs = dot_pairs,          \
        .softmax = softmax, .merge_softmax = merge_softmax

#endif
