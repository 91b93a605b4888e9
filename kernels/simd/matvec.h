// The vector kernels for decode, written once over the operations of vector.h: a matvec for each
// low-bit layout, the f16 dot products, and attention's int16 matmul. kernels.h has their
// contracts, and matrix.h draws the layouts.
//
// Decode is bound by memory bandwidth, so these loops need only keep up with it. They spend about
// 14 operations on each vector of weights.
#ifndef MATVEC_H
#define MATVEC_H

#include "kernels/delta.h"
#include "matmul_codes.h"
#include "matmul_lut.h"
#include "vector.h"

static void widen(float *out, const uint16_t *halves, int n) {
    for (int i = 0; i < n; i += FLOATS)
        *(F32 *)(out + i) = load_halves(halves + i);
}

#ifdef __arm__
// ARMv7's NEON flushes subnormal floats to zero. Only products with float weights can be so small.
#define vector_dot_f16 plain_dot_f16
#define vector_dot_four plain_dot_four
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
#endif

// ---- LAYOUT_ROWS: mask out each two-bit field, and take byte dot products with the activations.

// A token's activations as int8, in the order in which the kernels use them. Each vector of packed
// codes has four vectors of q, one for each field, from the highest field to the lowest.
typedef struct {
    int32_t sum;         // the sum of all q, because (code - 1) . q = code . q - sum
    int32_t padding[15]; // puts q a cache line from the start
    int8_t q[];
} PreparedRows;

static void prepare_rows(void *prepared, const int16_t *q, int n) {
    enum { RUN = MIN(WIDTH, 32) }; // consecutive columns that stay adjacent
    PreparedRows *out = prepared;
    // Some kernels take two groups at a time. After an odd last group they must read zeros.
    if (n % (2 * GROUP) != 0)
        memset(out->q + n - GROUP, 0, (size_t)2 * GROUP);
    int32_t sum = 0;
    for (int c = 0; c < n; c += RUN) {
        int byte = c / GROUP * 32 + c % 32, field = c % GROUP / 32;
        int8_t *restrict run = out->q + (byte / WIDTH * 4 + field) * WIDTH + byte % WIDTH;
        for (int i = 0; i < RUN; i++)
            run[i] = (int8_t)q[c + i];
    }
    for (int c = 0; c < n; c++)
        sum += q[c];
    out->sum = sum;
}

// Returns lanes that add up to the dot product of `count` vectors of codes with q, and prefetches
// as many bytes from `coming`. To save shifts, two of the four fields are masked in place, which
// gives 4 * code, and their sums are divided by 4 at the end. An int16 lane gains at most 2 * 12 *
// 127 from each vector, so `count` must not exceed 10.
INLINE I32 dot_codes(const U8 *codes, const U8 *q, int count, const uint8_t *coming) {
    I32 partial[4] = {0};
    UNROLLED (int v = 0; v < count; v++, q += 4) {
        if (v % LINE == 0) {
            FENCE();
            prefetch(coming, (size_t)v * WIDTH);
        }
        U8 low = codes[v];
        PIN(low); // without this, the compiler loads the vector three times
        U8 high = (U8)((U16)low >> 4);
        partial[0] = add_codes(partial[0], high & 12, q[0]);
        partial[1] = add_codes(partial[1], high & 3, q[1]);
        partial[2] = add_codes(partial[2], low & 12, q[2]);
        partial[3] = add_codes(partial[3], low & 3, q[3]);
        UNROLLED (int k = 0; k < 4; k++)
            PIN(partial[k]);
    }
    return ((finish_codes(partial[0]) + finish_codes(partial[2])) >> 2) +
           (finish_codes(partial[1]) + finish_codes(partial[3]));
}

static void matvec_rows(int32_t *sums, const Matrix *matrix, const int *rows, int count,
                        const Activations *x) {
    const PreparedRows *prepared = x->prepared;
    const U8 *q = (const U8 *)prepared->q;
    int vectors = DIVIDE_UP(matrix->columns / 4, WIDTH);
    int lead = (int)MIN(DIVIDE_UP(AHEAD, matrix->stride), LOOKAHEAD);
    for (int i = 0; i < count; i++) {
        const U8 *codes = (const U8 *)(matrix->data + rows[i] * matrix->stride);
        const U8 *coming = (const U8 *)(matrix->data + rows[i + lead] * matrix->stride);
        I32 lanes = {0};
        int v = 0;
        for (; v + 10 <= vectors; v += 10)
            lanes += dot_codes(codes + v, q + 4 * v, 10, (const uint8_t *)(coming + v));
        for (; v + 2 <= vectors; v += 2)
            lanes += dot_codes(codes + v, q + 4 * v, 2, (const uint8_t *)(coming + v));
        if (v < vectors)
            lanes += dot_codes(codes + v, q + 4 * v, 1, (const uint8_t *)(coming + v));
        prefetch(coming, matrix->stride - 1); // rows do not start on cache lines
        sums[i] = sum_lanes(lanes) - prepared->sum;
    }
}

// ---- LAYOUT_COLUMNS: interleave two columns, and multiply each byte pair by their activations.

// The pairs of columns that are summed in int16 before widening: 8 * 2 * 12 * 127 < 2^15.
enum { PAIRS = 8 };

typedef struct {
    const uint8_t *codes[2 * PAIRS];
    U8 q[PAIRS]; // each pair's two int8 activations, repeated across a vector
} ColumnBatch;

// Columns past the end of the list repeat the last one, with an activation of 0.
INLINE void gather_columns(ColumnBatch *batch, const Matrix *matrix, const int *columns, int first,
                           int count, const int16_t *q) {
    uint8_t bytes[2 * PAIRS];
    for (int i = 0; i < 2 * PAIRS; i++) {
        int column = columns[MIN(first + i, count - 1)];
        batch->codes[i] = matrix->data + column * matrix->stride;
        bytes[i] = first + i < count ? (uint8_t)q[column] : 0;
    }
    for (int p = 0; p < PAIRS; p++)
        batch->q[p] = pair_low((U8){0} + bytes[2 * p], (U8){0} + bytes[2 * p + 1]);
}

// Multiplies the WIDTH bytes at `offset` of each column in the batch. Field k adds to the WIDTH
// sums from k * stride + offset on. Those stay in lane order, and for odd k are 4 times too large,
// until finish_column_sums.
INLINE void add_column_batch(int32_t *sums, size_t stride, const ColumnBatch *batch,
                             const ColumnBatch *coming, size_t offset) {
    I16 partial[4][2] = {0};
    UNROLLED (int p = 0; p < PAIRS; p++) {
        FENCE();
        // A cache line takes LINE calls, so each call prefetches for its share of the columns.
        for (int i = 0; i < 2; i++)
            if ((2 * p + i) % LINE == (int)(offset / WIDTH % LINE))
                prefetch(coming->codes[2 * p + i], offset);
        U8 a = *(const U8 *)(batch->codes[2 * p] + offset);
        U8 b = *(const U8 *)(batch->codes[2 * p + 1] + offset);
        UNROLLED (int half = 0; half < 2; half++) {
            U8 low = half ? pair_high(a, b) : pair_low(a, b), high = (U8)((U16)low >> 4);
            partial[0][half] = add_pairs(partial[0][half], low & 3, batch->q[p]);
            partial[1][half] = add_pairs(partial[1][half], low & 12, batch->q[p]);
            partial[2][half] = add_pairs(partial[2][half], high & 3, batch->q[p]);
            partial[3][half] = add_pairs(partial[3][half], high & 12, batch->q[p]);
            UNROLLED (int k = 0; k < 4; k++)
                PIN(partial[k][half]);
        }
    }
    UNROLLED (int k = 0; k < 4; k++) {
        I32 *run = (I32 *)(sums + k * stride + offset);
        UNROLLED (int half = 0; half < 2; half++) {
            run[2 * half] += low_words((U16)partial[k][half]);
            run[2 * half + 1] += high_words((U16)partial[k][half]);
        }
    }
}

// Puts WIDTH sums into row order, shifts out the factor of 4 if they have it, and subtracts the sum
// of q, because a weight is its code minus 1.
INLINE void finish_column_sums(int32_t *run, int shift, int32_t q_sum) {
    int32_t lanes[WIDTH];
    memcpy(lanes, run, sizeof lanes);
    for (int row = 0; row < WIDTH; row += 8) {
        const int32_t *even = lanes + row / 8 % 2 * 2 * FLOATS + row / 16 * 4;
        for (int i = 0; i < 4; i++) {
            run[row + 2 * i] = (even[i] >> shift) - q_sum;
            run[row + 2 * i + 1] = (even[FLOATS + i] >> shift) - q_sum;
        }
    }
}

static void matvec_columns(int32_t *sums, const Matrix *matrix, const int *columns, int count,
                           const int16_t *q) {
    size_t stride = matrix->stride;
    memset(sums, 0, 4 * stride * sizeof *sums);
    for (int first = 0; first < count; first += 2 * PAIRS) {
        ColumnBatch batch, coming;
        gather_columns(&batch, matrix, columns, first, count, q);
        gather_columns(&coming, matrix, columns, first + 2 * PAIRS, count, q);
        for (size_t line = 0; line < stride; line += 64)
            UNROLLED (size_t v = 0; v < LINE; v++)
                add_column_batch(sums, stride, &batch, &coming, line + v * WIDTH);
    }
    int32_t q_sum = 0;
    for (int i = 0; i < count; i++)
        q_sum += q[columns[i]];
    for (size_t row = 0; row < 4 * stride; row += WIDTH)
        finish_column_sums(sums + row, (int)(row / stride % 2 * 2), q_sum);
}

// ---- LAYOUT_SIGNS: four signs are an index into a 16-entry lookup table (LUT) of sums.

#ifdef HAS_LOOKUP
// Each 4 columns have a table. An entry is the sum of |q| over the columns where the weight's sign
// agrees with q's, so it is never negative, and a group's dot product is 2 * (the sum of its
// entries) - (the sum of |q|).
//
// The fastest lookup is a byte shuffle, but an entry can reach 4 * 255. So it is split into a low
// and a high part of 5 bits each, and eight such parts add up within a byte: 8 * 31 < 256.
typedef struct {
    uint8_t tables[GROUP / 4][2][16]; // low part, high part
    uint16_t magnitude;               // sum |q|
    uint16_t padding[31];
} PreparedGroup;

static void prepare_signs(void *prepared, const int16_t *q, int n) {
    static const int16_t signs[4][16] = {
        {-1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1},
        {-1, -1, 1, 1, -1, -1, 1, 1, -1, -1, 1, 1, -1, -1, 1, 1},
        {-1, -1, -1, -1, 1, 1, 1, 1, -1, -1, -1, -1, 1, 1, 1, 1},
        {-1, -1, -1, -1, -1, -1, -1, -1, 1, 1, 1, 1, 1, 1, 1, 1},
    };
    PreparedGroup *group = prepared;
    for (const int16_t *end = q + n; q < end; q += GROUP, group++) {
        int16_t entries[GROUP / 4][2][16];
        for (int t = 0; t < GROUP / 4; t++)
            EACH_LANE (index) {
                int16_t entry = 0;
                UNROLLED (int bit = 0; bit < 4; bit++) {
                    int16_t product = (int16_t)(signs[bit][index] * q[4 * t + bit]);
                    entry = (int16_t)(entry + MAX(product, 0));
                }
                entries[t][0][index] = (int16_t)(entry & 31);
                entries[t][1][index] = (int16_t)(entry >> 5);
            }
        for (size_t i = 0; i < sizeof group->tables; i++)
            ((uint8_t *)group->tables)[i] = (uint8_t)((const int16_t *)entries)[i];
        uint16_t magnitude = 0;
        for (int c = 0; c < GROUP; c++)
            magnitude += (uint16_t)(q[c] < 0 ? -q[c] : q[c]);
        group->magnitude = magnitude;
    }
}

// Computes one group's dot products for WIDTH rows, as int16: the even rows in sums[0], and the odd
// rows in sums[1].
INLINE void dot_signs(U16 sums[2], const uint8_t *signs, const PreparedGroup *group) {
    // Each 16-bit lane holds an even and an odd row's byte. `both` sums whole lanes, which gives
    // even + 256 * odd modulo 2^16, and `odd` sums the high bytes. The even rows follow by
    // subtraction.
    U16 both[2] = {0}, odd[2] = {0};
    UNROLLED (int first = 0; first < GROUP / 8; first += 4) {
        U8 parts[2] = {0};
        FENCE();
        UNROLLED (int j = first; j < first + 4; j++) {
            U8 bits = *(const U8 *)(signs + (size_t)j * PANEL);
            U8 low = bits & 15, high = bits >> 4;
            UNROLLED (int k = 0; k < 2; k++) {
                parts[k] += lookup(group->tables[2 * j][k], low);
                parts[k] += lookup(group->tables[2 * j + 1][k], high);
                PIN(parts[k]);
            }
        }
        UNROLLED (int k = 0; k < 2; k++) {
            both[k] += (U16)parts[k];
            odd[k] += (U16)parts[k] >> 8;
        }
    }
    U16 odd_rows = odd[0] + (odd[1] << 5);
    U16 even_rows = both[0] + (both[1] << 5) - (odd_rows << 8);
    sums[0] = even_rows + even_rows - group->magnitude;
    sums[1] = odd_rows + odd_rows - group->magnitude;
}

#else
// SSE2 has no byte shuffle, so each sign bit becomes a mask for q. A group's dot product is twice
// the sum of q where the bit is 1, minus the sum of all q.
typedef struct {
    uint32_t q_pairs[GROUP]; // each q in both 16-bit halves, ready to broadcast
    uint16_t sum;
} PreparedGroup;

static void prepare_signs(void *prepared, const int16_t *q, int n) {
    PreparedGroup *group = prepared;
    for (const int16_t *end = q + n; q < end; q += GROUP, group++) {
        group->sum = 0;
        for (int c = 0; c < GROUP; c++) {
            group->q_pairs[c] = (uint16_t)q[c] * 0x10001U;
            group->sum += (uint16_t)q[c];
        }
    }
}

INLINE void dot_signs(U16 sums[2], const uint8_t *signs, const PreparedGroup *group) {
    sums[0] = sums[1] = (U16){0};
    for (size_t j = 0; j < GROUP / 8; j++) {
        U16 odd = *(const U16 *)(signs + j * PANEL), even = odd << 8;
        UNROLLED (int bit = 7; bit >= 0; bit--, even += even, odd += odd) {
            U16 q = (U16)((U32){0} + group->q_pairs[8 * j + bit]);
            sums[0] += (U16)((I16)even >> 15) & q;
            sums[1] += (U16)((I16)odd >> 15) & q;
        }
    }
    UNROLLED (int k = 0; k < 2; k++)
        sums[k] = sums[k] + sums[k] - group->sum;
}
#endif

static void matvec_signs(float *out, const SignBlock *blocks, int groups, const Activations *x) {
    const PreparedGroup *prepared = x->prepared;
    F32 totals[4][LINE] = {0}; // in the order of scale_slot
    for (int g = 0; g < groups; g++) {
        for (int v = 0; v < LINE; v++) {
            UNROLLED (size_t line = 0; line < DIVIDE_UP(sizeof *blocks / 64, LINE); line++)
                prefetch(&blocks[g], AHEAD + v * (sizeof *blocks / LINE) + 64 * line);
            U16 sums[2];
            dot_signs(sums, &blocks[g].signs[0][(size_t)v * WIDTH], &prepared[g]);
            UNROLLED (int k = 0; k < 4; k++) {
                I32 sum = k < 2 ? low_words(sums[k]) : high_words(sums[k - 2]);
                F32 scales = load_halves(blocks[g].scales + scale_slot(v * WIDTH + k));
                totals[k][v] += to_floats(sum) * (scales * x->steps[g]);
            }
        }
    }
    for (int i = 0; i < PANEL / 4; i++)
        for (int k = 0; k < 4; k++)
            out[4 * i + k] = ((const float *)totals[k])[i];
}

// ---- Attention: an int16 matmul, for queries times keys and for softmax weights times values.

// Multiplies two rows of `a` by `count` vectors of b's columns, for a `count` of at most 4.
INLINE void dot_pairs_two_rows(int32_t *const out[2], const int16_t *const a[2], const int16_t *b,
                               int n, int k, int count, bool fetch) {
    Words sums[2][4] = {0};
    for (int i = 0; i < k; i += 2, b += 2 * n) {
        int32_t pairs[2];
        memcpy(&pairs[0], a[0] + i, sizeof *pairs);
        memcpy(&pairs[1], a[1] + i, sizeof *pairs);
        UNROLLED (int v = 0; v < count; v++) {
            // The KV cache is stored in reading order, so the next `b` follows this one.
            if (fetch && v % LINE == 0)
                prefetch((const I16 *)b + v, (size_t)n * k * sizeof *b);
            UNROLLED (int r = 0; r < 2; r++)
                sums[r][v] = add_words(sums[r][v], (I16)((I32){0} + pairs[r]), ((const I16 *)b)[v]);
        }
    }
    UNROLLED (int r = 0; r < 2; r++)
        UNROLLED (int v = 0; v < count; v++)
            ((I32 *)out[r])[v] = finish_words(sums[r][v]);
}

static void dot_pairs(int32_t *out, const int16_t *a, const int16_t *b, int m, int n, int k) {
    for (int row = 0; row < m; row += 2) {
        int other = MIN(row + 1, m - 1); // an odd last row is done twice
        const int16_t *const rows[2] = {a + row * k, a + other * k};
        for (int j = 0; j < n;) {
            int32_t *const results[2] = {out + row * n + j, out + other * n + j};
            int count = n - j >= 4 * FLOATS ? 4 : 1;
            if (count == 1)
                dot_pairs_two_rows(results, rows, b + 2 * j, n, k, 1, false);
            else if (row == 0)
                dot_pairs_two_rows(results, rows, b + 2 * j, n, k, 4, true);
            else
                dot_pairs_two_rows(results, rows, b + 2 * j, n, k, 4, false);
            j += count * FLOATS;
        }
    }
}

// These are the entries that every vector kernel set puts in its Kernels table.
#define SIMD_KERNELS                                                                               \
    FLOAT_KERNELS, DELTA_KERNELS,                                                                  \
        .matmul_codes = matmul_codes, .dot_four = vector_dot_four, .widen = widen,                 \
        .dot_f16 = vector_dot_f16, .prepare_rows = prepare_rows, .prepare_signs = prepare_signs,   \
        .matvec_rows = matvec_rows, .matvec_columns = matvec_columns,                              \
        .matvec_signs = matvec_signs, .matmul_lut = matmul_lut, .lut_from = 16 + 3 * WIDTH / 16,   \
        .dot_pairs = dot_pairs

#endif
