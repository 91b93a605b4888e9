// Many tokens times a ternary panel, for CPUs whose byte dot products beat the tables of tiles.h.
//
// A slice of 256 columns is unpacked to one code a byte, 16 KB that stay in the first cache, and
// all the tokens pass over it, STRIP at a time. The kernel set defines STRIP before including this
// file, and the three functions that it declares afterwards.
#ifndef MATMUL_DOT_H
#define MATMUL_DOT_H

#include "matvec.h"

enum {
    SLICE = 256,
    ACROSS = PANEL / FLOATS, // vectors that hold 32 bits for each row of a panel
};

// Lane r of codes[i] holds the four codes of row r that meet bytes 4i to 4i + 3 of the slice in a
// PreparedRows.
typedef struct {
    U8 codes[SLICE / 4][ACROSS];
    I32 sums[][ACROSS]; // tokens x 64 rows
} SliceScratch;

static void unpack_rows(SliceScratch *scratch, const Panel *panel, int slice);
static void unpack_columns(SliceScratch *scratch, const Panel *panel, int slice);
// Adds the slice to the sums of `count` tokens, whose activations are `stride` bytes apart.
INLINE void multiply_strip(SliceScratch *scratch, int token, int count, const uint8_t *q,
                           size_t stride);

_Static_assert(sizeof(SliceScratch) + (DOT_TOKENS + STRIP) * PANEL * 4 <= THREAD_SCRATCH,
               "THREAD_SCRATCH is too small");

// Where the `index`-th cache line of a slice is: one for each row, or one for each column. Rows and
// columns past the end repeat the last; they are not stored, or meet activations of 0.
INLINE const uint8_t *slice_line(const Panel *panel, int slice, int index) {
    const Matrix *matrix = panel->matrix;
    if (matrix->layout == LAYOUT_ROWS)
        return matrix->data + MIN(panel->row + index, matrix->rows - 1) * matrix->stride +
               (size_t)slice * SLICE / 4;
    return matrix->data + MIN(slice * SLICE + index, matrix->columns - 1) * matrix->stride +
           panel->row % (unsigned)matrix->stride;
}

// The i of codes[i] for four columns of the slice.
INLINE int codes_index(int column) {
    int byte = column / GROUP * 32 + column % 32, field = column % GROUP / 32;
    return ((byte / WIDTH * 4 + field) * WIDTH + byte % WIDTH) / 4;
}

// A slice's share of the weights to come: the next panel's rows in order, or the next columns.
INLINE void prefetch_line(const Panel *panel, int slice, int index) {
    const Matrix *matrix = panel->matrix;
    if (matrix->layout == LAYOUT_ROWS)
        prefetch(matrix->data,
                 (panel->row + PANEL) * matrix->stride + (size_t)64 * (slice * PANEL + index));
    else
        prefetch(slice_line(panel, slice + 1, index), 0);
}

static void multiply_slice(SliceScratch *scratch, const Panel *panel, const Batch *batch,
                           int slice) {
    const uint8_t *q = batch->prepared + offsetof(PreparedRows, q) + (size_t)slice * SLICE;
    int lines = panel->matrix->layout == LAYOUT_ROWS ? PANEL : SLICE, fetched = 0;
    int share = DIVIDE_UP(lines * STRIP, batch->tokens);
    for (int token = 0; token < batch->tokens;) {
        for (int end = MIN(fetched + share, lines); fetched < end; fetched++)
            prefetch_line(panel, slice, fetched);
        int left = batch->tokens - token;
        int count = left >= STRIP ? STRIP : MIN(left, 2);
        if (count == STRIP)
            multiply_strip(scratch, token, STRIP, q + token * batch->stride, batch->stride);
        else if (count == 2)
            multiply_strip(scratch, token, 2, q + token * batch->stride, batch->stride);
        else
            multiply_strip(scratch, token, 1, q + token * batch->stride, batch->stride);
        token += count;
    }
}

static void matmul_dot(const Panel *panel, const Batch *batch, void *memory) {
    SliceScratch *scratch = memory;
    const Matrix *matrix = panel->matrix;
    for (int t = 0; t < batch->tokens; t++)
        UNROLLED (int v = 0; v < ACROSS; v++) {
            const PreparedRows *prepared =
                (const PreparedRows *)(batch->prepared + t * batch->stride);
            scratch->sums[t][v] = (I32){0} - prepared->sum;
        }
    for (int slice = 0; slice < DIVIDE_UP(matrix->columns, SLICE); slice++) {
        if (matrix->layout == LAYOUT_ROWS)
            unpack_rows(scratch, panel, slice);
        else
            unpack_columns(scratch, panel, slice);
        multiply_slice(scratch, panel, batch, slice);
    }
    int rows = MIN(PANEL, matrix->rows - panel->row);
    for (size_t t = 0; t < (size_t)batch->tokens; t++) {
        float scale = matrix->scale * batch->steps[t * (matrix->columns / GROUP)];
        float *out = panel->out + t * matrix->rows + panel->row;
        for (int r = 0; r < rows; r++)
            out[r] = (float)((const int32_t *)scratch->sums[t])[r] * scale;
    }
}

#endif
