// LAYOUT_ROWS times one token or a few: mask out each two-bit field, and take byte dot products
// with the activations.
#ifndef MATVEC_ROWS_H
#define MATVEC_ROWS_H

#include "vector.h"

// A token's activations as int8, in the order in which the kernels use them. Each vector of packed
// codes has four vectors of q, one for each field, from the highest field to the lowest.
typedef struct {
    int32_t sum;         // the sum of all q, because (code - 1) . q = code . q - sum
    int32_t padding[15]; // puts q a cache line from the start
    int8_t q[];
} PreparedRows;

static void prepare_rows(void *prepared, const int16_t *q, int n) {
    enum { ADJACENT = MIN(WIDTH, 32) }; // consecutive columns that stay adjacent
    PreparedRows *out = prepared;
    // Some kernels take two groups at a time. After an odd last group they must read zeros.
    if (n % (2 * GROUP) != 0)
        memset(out->q + n - GROUP, 0, (size_t)2 * GROUP);
    int32_t sum = 0;
    for (int c = 0; c < n; c += ADJACENT) {
        int byte = c / GROUP * 32 + c % 32, field = c % GROUP / 32;
        int8_t *restrict to = out->q + (byte / WIDTH * 4 + field) * WIDTH + byte % WIDTH;
        for (int i = 0; i < ADJACENT; i++)
            to[i] = (int8_t)q[c + i];
    }
    for (int c = 0; c < n; c++)
        sum += q[c];
    out->sum = sum;
}

enum {
    ROW_TILE_ROWS = 4,                                  // at most
    ROW_TILE_TOKENS = HAS_BYTE_DOT ? REGISTERS / 4 : 4, // at most
    // An int16 lane gains at most 2 * 12 * 127, or 4 * 2 * 3 * 127, from a vector of codes. So it
    // is widened after this many.
    VECTORS_IN_INT16 = 10,
};

typedef struct {
    const U8 *codes[ROW_TILE_ROWS];
    const uint8_t *coming[ROW_TILE_ROWS]; // the rows to prefetch
    const PreparedRows *prepared[ROW_TILE_TOKENS];
    int rows, tokens;
} RowTile;

// Points the tile at the listed rows from the i-th on. Past the list's end it repeats the last.
INLINE void take_rows(RowTile *tile, const Matrix *matrix, const int *rows, int i, int count) {
    int lead = (int)MIN(DIVIDE_UP(AHEAD, matrix->stride), LOOKAHEAD);
    for (int k = i; i % PANEL < tile->rows && k < MIN(i + PANEL, count); k++)
        preload(matrix->data + rows[k] * matrix->stride, matrix->stride);
    UNROLLED (int r = 0; r < tile->rows; r++) {
        int place = MIN(i + r, count - 1);
        tile->codes[r] = (const U8 *)(matrix->data + rows[place] * matrix->stride);
        tile->coming[r] = matrix->data + rows[place + lead] * matrix->stride;
        prefetch(tile->coming[r], 0); // rows do not start on cache lines
    }
}

// ---- One token, which is bound by memory. Two rows share each load of q.

// Adds the dot products of `count` vectors of codes with q to each row's lanes. To save shifts, two
// of the four fields are masked in place, which gives 4 * code, and their sums are divided by 4.
INLINE void add_two_rows(I32 lanes[2], const RowTile *tile, size_t first, int count) {
    I32 partial[2][4];
    UNROLLED (int i = 0; i < 8; i++)
        partial[i / 4][i % 4] = (I32){0};
    IN_ORDER (int i = 0; i < count; i++) {
        FENCE();
        U8 nibbles[2][2];
        UNROLLED (int r = 0; r < 2; r++) {
            if (i % LINE == 0)
                prefetch(tile->coming[r], (first + i) * WIDTH + 63);
            nibbles[r][1] = tile->codes[r][first + i];
            PIN(nibbles[r][1]); // without this, the compiler loads the vector three times
            nibbles[r][0] = (U8)((U16)nibbles[r][1] >> 4);
        }
        UNROLLED (int field = 0; field < 4; field++) {
            U8 q = ((const U8 *)tile->prepared[0]->q)[4 * (first + i) + field];
            PIN(q);
            UNROLLED (int r = 0; r < 2; r++) {
                U8 codes = nibbles[r][field / 2] & (uint8_t)(field % 2 ? 3 : 12);
                partial[r][field] = add_codes(partial[r][field], codes, q);
                PIN(partial[r][field]);
            }
        }
    }
    UNROLLED (int r = 0; r < 2; r++)
        lanes[r] += ((finish_codes(partial[r][0]) + finish_codes(partial[r][2])) >> 2) +
                    (finish_codes(partial[r][1]) + finish_codes(partial[r][3]));
}

// Inlined beside rows_times_few, gcc spills a mask and this runs about 5% slower on Zen 3.
__attribute__((noinline)) static void rows_times_one(int32_t *sums, const Matrix *matrix,
                                                     const int *rows, int count,
                                                     const Activations *x) {
    RowTile tile = {.prepared = {x->prepared}, .rows = 2, .tokens = 1};
    int vectors = DIVIDE_UP(matrix->columns / 4, WIDTH);
    for (int i = 0; i < count; i += 2) {
        take_rows(&tile, matrix, rows, i, count);
        I32 lanes[2] = {0};
        int v = 0;
        for (; v + VECTORS_IN_INT16 <= vectors; v += VECTORS_IN_INT16)
            add_two_rows(lanes, &tile, v, VECTORS_IN_INT16);
        for (; v + 2 <= vectors; v += 2)
            add_two_rows(lanes, &tile, v, 2);
        if (v < vectors)
            add_two_rows(lanes, &tile, v, 1);
        UNROLLED (int r = 0; r < 2; r++)
            sums[MIN(i + r, count - 1)] = sum_lanes(lanes[r]) - tile.prepared[0]->sum;
    }
}

// ---- A few tokens. Each field is masked out once for all the tokens of a tile.

// Adds one field of the vectors from `first` to `end` to partial[token * rows + row].
INLINE void add_row_field(I32 *partial, const RowTile *tile, int field, bool in_place, size_t first,
                          size_t end) {
    int shift = 6 - 2 * field;
    for (size_t v = first; v < end; v++) {
        if (field < tile->rows && v % LINE == 0) // each field prefetches one of the rows
            prefetch(tile->coming[field], v * WIDTH + 63);
        U8 codes[ROW_TILE_ROWS];
        UNROLLED (int r = 0; r < tile->rows; r++)
            codes[r] = take_field(tile->codes[r][v], shift, in_place ? shift : 0);
        UNROLLED (int t = 0; t < tile->tokens; t++) {
            U8 q = ((const U8 *)tile->prepared[t]->q)[4 * v + field];
            PIN(q);
            UNROLLED (int r = 0; r < tile->rows; r++) {
                I32 *sum = &partial[t * tile->rows + r];
                *sum = add_codes(*sum, codes[r], q);
                PIN(*sum);
            }
        }
    }
}

// The fields that can be masked in place come first, from the highest down. After each, the sums
// are a multiple of 4, and dividing them by it gives them the scale of the next field.
INLINE void add_row_vectors(Four *sums, const RowTile *tile, int first, int end) {
    I32 partial[ROW_TILE_ROWS * ROW_TILE_TOKENS] = {0};
    int count = tile->rows * tile->tokens;
    UNROLLED (int i = 0; i < 4; i++) {
        int field = (i + 4 - FIELDS_IN_PLACE) % 4;
        add_row_field(partial, tile, field, i < FIELDS_IN_PLACE, first, end);
        UNROLLED (int k = 0; k < count; k++)
            partial[k] >>= i + 1 < FIELDS_IN_PLACE ? 2 : 0;
    }
    UNROLLED (int k = 0; k < count; k += 4) {
        const I32 *p = partial + k;
        sums[k / 4] +=
            fold_fours(add_neighbours(add_neighbours(finish_codes(p[0]), finish_codes(p[1])),
                                      add_neighbours(finish_codes(p[2]), finish_codes(p[3]))));
    }
}

INLINE void rows_times_few(int32_t *sums, const Matrix *matrix, const int *rows, int count,
                           const Activations *x, int tokens) {
    RowTile tile = {.rows = MIN(ROW_TILE_ROWS, (REGISTERS - 6) / tokens), .tokens = tokens};
    int vectors = DIVIDE_UP(matrix->columns / 4, WIDTH);
    int slice = HAS_BYTE_DOT ? vectors : VECTORS_IN_INT16;
    UNROLLED (int t = 0; t < tokens; t++)
        tile.prepared[t] = x[t].prepared;
    for (int i = 0; i < count; i += tile.rows) {
        take_rows(&tile, matrix, rows, i, count);
        Four results[ROW_TILE_TOKENS] = {0};
        for (int v = 0; v < vectors; v += slice)
            add_row_vectors(results, &tile, v, MIN(v + slice, vectors));
        UNROLLED (int r = 0; r < tile.rows; r++)
            UNROLLED (int t = 0; t < tokens; t++)
                sums[t * count + MIN(i + r, count - 1)] =
                    results[(t * tile.rows + r) / 4][(t * tile.rows + r) % 4] -
                    tile.prepared[t]->sum;
    }
}

static void matvec_rows(int32_t *sums, const Matrix *matrix, const int *rows, int count,
                        const Activations *x, int tokens) {
    for (int t = 0, together; t < tokens; t += together) {
        together = next_tile_tokens(tokens - t, ROW_TILE_TOKENS);
        if (together == 1)
            rows_times_one(sums + t * count, matrix, rows, count, x + t);
        UNROLLED (int size = 2; size <= ROW_TILE_TOKENS; size++)
            if (together == size)
                rows_times_few(sums + t * count, matrix, rows, count, x + t, size);
    }
}

#endif
