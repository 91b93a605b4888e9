// A weight matrix as the kernels see it. File formats end here: matrix_load turns each into one of
// a few layouts, so that a new format needs no new kernel.
#ifndef MATRIX_H
#define MATRIX_H

#include "base/platform.h"
#include "base/pool.h"
#include "formats.h"

enum {
    GROUP = 128, // low-bit rows come in groups of this many weights
    PANEL = 64,  // rows that are worked on side by side
    LANES = 16,  // float sums run in this many lanes, so float rows are a multiple of it
    // Ternary sums stay below 2 * 127 * 2^16 < 2^24, so that they are exact even as floats.
    MAX_COLUMNS = 1 << 16,
};

typedef enum {
    // Any other format, in place. Its rows are decoded to floats as they are used.
    LAYOUT_FLOATS,
    // Two-bit codes, row after row: a weight is (code - 1) * scale. Byte j of a group's 32 holds
    // its weights j, j + 32, j + 64 and j + 96, highest bits first. This is I2_S, used in place.
    // 32 readable bytes follow the last row, for vectors that are wider than a group.
    LAYOUT_ROWS,
    // The same codes, column after column, so that inputs of zero can be skipped. Bits 2k and
    // 2k + 1 of a column's byte j hold row k * stride + j. The stride is a multiple of PANEL.
    LAYOUT_COLUMNS,
    // One-bit weights as SignBlocks: all the groups of 64 rows, then the next 64 rows.
    // Two-bit weights with a scale for each group are stored this way too. -1, 0 and 1 are half the
    // sum of two signs, and 2 is half that of four; so a group holds 2 or 4 copies of its columns.
    LAYOUT_SIGNS,
} Layout;

// One group of 64 rows. Bit b of signs[j][r] is weight 8j + b of row r: 1 for plus the row's
// scale, 0 for minus. A vector load thus gives the same 8 columns of many rows.
typedef struct {
    uint16_t scales[PANEL]; // f16, at scale_slot(row)
    uint8_t signs[GROUP / 8][PANEL];
} SignBlock;

// The order in which the rows come out when byte lanes are widened to floats without shuffles.
static inline int scale_slot(int row) {
    return row % 4 * (PANEL / 4) + row / 4;
}

typedef struct {
    Layout layout;
    int rows, columns; // outputs, inputs
    size_t stride;     // bytes from one row, column or panel to the next
    const uint8_t *data;
    float scale;     // of all the weights
    bool has_code_3; // which means +2; no quantizer writes it
    int copy_shift;  // each input is repeated 2^copy_shift times, and `columns` counts them all
    const Format *format; // in the file
} Matrix;

// How a matrix will be used, which decides its layout and what stays of the file.
typedef enum {
    USE_DENSE,
    USE_SPARSE_INPUT, // most inputs are zero
    USE_EMBEDDING,    // its rows are also read with tensor_row
} Use;

typedef struct {
    const File *file;
    Pool *pool;   // NULL to check the matrices without making them ready
    Arena *arena; // receives rearranged weights
} Loader;

// Checks that the tensor has a supported type, and rows that suit it.
bool tensor_check(const GgufTensor *tensor, Error *error);
// One row of a checked tensor as floats. `buffer` is scratch space of the same size as `out`.
bool tensor_row(const File *file, const GgufTensor *tensor, int row, float *out, void *buffer);
bool matrix_load(Matrix *matrix, const GgufTensor *tensor, Use use, const Loader *loader,
                 Error *error);

#endif
