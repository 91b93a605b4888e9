// Matrix products: quantizes the inputs, picks the kernel, and shares the rows among the threads.
#ifndef MATMUL_H
#define MATMUL_H

#include "kernels.h"

typedef struct {
    const Matrix *matrix;
    float *out;        // tokens x matrix->rows
    const float *gate; // optional, shaped like `out`: where it is <= 0, `out` is not needed
} Product;

// The scratch memory of products with up to `tokens` inputs, and up to `size` columns.
typedef struct {
    Cpu cpu;
    int16_t *q;
    float *steps;
    uint8_t *prepared;
    int *nonzero, nonzero_count; // the columns that a sparse input uses
    uint8_t *scratch;            // THREAD_SCRATCH bytes a thread
    uint64_t bytes_read;         // of weights, by single tokens; for the benchmark
} Workspace;

void workspace_init(Workspace *workspace, Cpu cpu, int tokens, int size, Arena *arena);

// Multiplies each of `tokens` inputs by `count` matrices of the same width. A gate may be the
// output of an earlier product in the list.
void matmul(Workspace *workspace, const float *in, int tokens, const Product *products, int count);

// For one row of a LAYOUT_FLOATS matrix: its weights without the matrix's scale, and its product
// with an input. `spare` has room for a row of floats.
void decode_row(const Kernels *kernels, const Matrix *matrix, const void *row, float *out);
float dot_floats(const Kernels *kernels, const Matrix *matrix, const void *row, const float *x,
                 float *spare);

#endif
