// Attention's integer matmul, for queries times keys and for softmax weights times values. An int8
// matrix is widened as it is loaded, so both types share the int16 arithmetic.
#ifndef DOT_PAIRS_H
#define DOT_PAIRS_H

#include "vector.h"

// All of these are constants in the hot loop.
typedef struct {
    int rows, vectors; // of the sums, which stay in registers
    bool is_int8, prefetches;
} PairTile;

// `b` is where the tile's first column begins. The tile prefetches as many bytes as it reads, from
// `next` on and in address order, and returns where it has stopped.
INLINE const uint8_t *multiply_pairs(PairTile tile, int32_t *out, const int16_t *a,
                                     const uint8_t *b, const PairMatrix *matrix,
                                     const uint8_t *next) {
    size_t n = matrix->n, k = matrix->k, size = tile.is_int8 ? WIDTH / 2 : WIDTH;
    size_t stride = n / FLOATS * size, step = tile.vectors * size;
    Words sums[4][4] = {0};
    for (const int16_t *end = a + k; a < end; a += 2, b += stride) {
        I16 columns[4];
        UNROLLED (int v = 0; v < tile.vectors; v++) {
            columns[v] =
                tile.is_int8 ? load_bytes((const int8_t *)b + v * size) : ((const I16 *)b)[v];
            PIN(columns[v]); // or gcc would load it again for each row
        }
        if (tile.prefetches) {
            prefetch_lines(next, 0, DIVIDE_UP(step, 64));
            next += step;
        }
        UNROLLED (int r = 0; r < tile.rows; r++)
            UNROLLED (int v = 0; v < tile.vectors; v++)
                sums[r][v] = add_words(sums[r][v], (I16)repeat_quad(a + r * k), columns[v]);
    }
    UNROLLED (int r = 0; r < tile.rows; r++)
        UNROLLED (int v = 0; v < tile.vectors; v++)
            ((I32 *)(out + r * n))[v] = finish_words(sums[r][v]);
    return next;
}

// Multiplies tile.rows rows by all the columns.
INLINE void multiply_rows(PairTile tile, int32_t *out, const int16_t *a, const PairMatrix *b) {
    const uint8_t *data = b->data, *next = b->next;
    size_t column_bytes = tile.is_int8 ? 2 : 4;
    int j = 0;
    for (; j + tile.vectors * FLOATS <= b->n; j += tile.vectors * FLOATS)
        next = multiply_pairs(tile, out + j, a, data + j * column_bytes, b, next);
    tile.vectors = 1;
    for (; j < b->n; j += FLOATS)
        next = multiply_pairs(tile, out + j, a, data + j * column_bytes, b, next);
}

// The first rows prefetch for all.
INLINE void dot_pairs_of_type(int32_t *out, const int16_t *a, int m, const PairMatrix *b,
                              bool is_int8) {
    enum { FOR_FOUR_ROWS = WIDTH == 64 ? 4 : 2 }; // vectors
    for (size_t row = 0, rows; row < (size_t)m; row += rows) {
        int32_t *to = out + row * b->n;
        const int16_t *from = a + row * b->k;
        rows = m - row >= 4 ? 4 : MIN(m - row, 2);
        if (rows == 4 && row > 0)
            multiply_rows((PairTile){4, FOR_FOUR_ROWS, is_int8, false}, to, from, b);
        else if (rows == 4)
            multiply_rows((PairTile){4, FOR_FOUR_ROWS, is_int8, true}, to, from, b);
        else if (rows == 2)
            multiply_rows((PairTile){2, 4, is_int8, true}, to, from, b);
        else
            multiply_rows((PairTile){1, 4, is_int8, true}, to, from, b);
    }
}

static void dot_pairs(int32_t *out, const int16_t *a, int m, const PairMatrix *b) {
    if (b->is_int8)
        dot_pairs_of_type(out, a, m, b, true);
    else
        dot_pairs_of_type(out, a, m, b, false);
}

#endif
