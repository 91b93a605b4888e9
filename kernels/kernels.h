// The inner loops, as a table of functions for each instruction set.
//
// scalar.c and floats.h define every result, and each other set gives the same bits: products of
// weights and activations are summed as integers, which is exact in any order, and all float
// operations happen in one fixed order. A kernel keeps no state and starts no threads.
#ifndef KERNELS_H
#define KERNELS_H

#include "matrix.h"

enum {
    TERNARY_LIMIT = 127, // activations that meet ternary weights are int8, as BitNet was trained
    SIGN_LIMIT = 255,    // for one-bit weights: the most of which 128 add up within an int16
    TILE_TOKENS = 32,    // tokens that matmul_lut takes at once: a cache line of int16
    TILE_PANELS = 48,    // and the most panels
    THREAD_SCRATCH = 1 << 22, // the bytes of scratch memory that it may use
    DOT_TOKENS = 128,         // the most that matmul_dot takes
    LOOKAHEAD = 16,           // see matvec_rows
    MAX_HEAD_DIM = 512,
    KV_BLOCK = 64, // positions that attention takes at once
};

// The most bytes that prepare_rows and prepare_signs write for n columns.
#define PREPARED_ROWS_SIZE(n) ((size_t)(n) + 192)
#define PREPARED_SIGNS_SIZE(n) ((size_t)(n)*9)

// One token's input to a low-bit matrix: x[i] is about q[i] * step.
typedef struct {
    const int16_t *q;
    const float *steps;   // one in all for ternary weights, one a group for one-bit weights
    const void *prepared; // q in the form that this kernel set's prepare kernel gave it
} Activations;

// Up to 64 rows of a matrix, from a multiple of 64, and where their results go.
typedef struct {
    const Matrix *matrix;
    int row;
    float *out; // tokens x matrix->rows, from row 0
} Panel;

// Some panels, all of one layout and width, times up to 32 tokens.
typedef struct {
    Panel panels[TILE_PANELS];
    int panel_count, tokens;
    const int16_t *q;   // 32 x columns; those past `tokens` are read and ignored
    const float *steps; // 32 x columns / GROUP, likewise
} Tile;

// The inputs of many tokens to a ternary matrix, each as prepare_rows gave it.
typedef struct {
    const uint8_t *prepared;
    size_t stride;      // from one token's to the next
    const float *steps; // tokens x columns / GROUP
    int tokens;
} Batch;

// Attention over some of the positions, before the division by `total`.
typedef struct {
    float peak;  // the highest score
    float total; // the sum of e^(score - peak)
    float step;  // the value of 1 in the integer sums of weights times values
} Softmax;

typedef struct {
    const char *name;

    // Floats (floats.h). Every n is a multiple of LANES.
    void (*add)(float *x, const float *y, int n);
    void (*rms_norm)(float *out, const float *x, const float *weight, int n, float epsilon);
    void (*rope)(float *head, const float *cosines, const float *sines, int pairs);
    void (*gate_silu)(float *gate, const float *up, int n);
    void (*gate_relu2)(float *gate, const float *up, int n);
    void (*quantize)(int16_t *q, float *steps, const float *x, int n, int group, int limit);
    float (*quantize_length)(int16_t *q, const float *x, int n);
    Softmax (*softmax)(int16_t *weights, const int32_t *dots, float query_step,
                       const float *key_steps, const float *value_steps, int count);
    void (*blend)(float *out, float keep, const int32_t *sums, float step, int n);
    void (*hadamard8)(float *out, const float *x, const float *signs, int n);
    void (*take_codes)(uint8_t *codes, float *x, int n, float step);
    float (*dot_f32)(const float *row, const float *x, int n);
    // dot_f32 for four inputs, n apart.
    void (*dot_four)(float out[4], const float *row, const float *x, int n);
    void (*widen)(float *out, const uint16_t *halves, int n);
    float (*dot_f16)(const uint16_t *row, const float *x, int n);

    // One token times a low-bit matrix. The prepare kernels are optional.
    void (*prepare_rows)(void *prepared, const int16_t *q, int n);
    void (*prepare_signs)(void *prepared, const int16_t *q, int n);
    // sums[i] = the sum of (code - 1) * q over row rows[i]. LOOKAHEAD more rows follow the
    // `count` in the list: those that will be wanted next, to be fetched from memory.
    void (*matvec_rows)(int32_t *sums, const Matrix *matrix, const int *rows, int count,
                        const Activations *x);
    // sums[r] = the sum of (code - 1) * q over the listed columns of row r, for 4 * stride rows.
    void (*matvec_columns)(int32_t *sums, const Matrix *matrix, const int *columns, int count,
                           const int16_t *q);
    // The finished results of the 64 rows of a panel.
    void (*matvec_signs)(float *out, const SignBlock *blocks, int groups, const Activations *x);

    // Many tokens times a low-bit matrix. Optional: without it, tokens go one by one.
    void (*matmul_lut)(const Tile *tile, void *scratch);
    int lut_from; // tokens; a tile costs the same for 1 as for 32, so fewer go one by one
    // Optional, and only for ternary weights: taken in preference to tiles.
    void (*matmul_dot)(const Panel *panel, const Batch *batch, void *scratch);

    // out (m x n) = a (m x k) times b (k x n), where b is stored as k / 2 x n pairs: rows 2i and
    // 2i + 1 interleaved. n is a multiple of LANES. Sums wrap; the caller keeps them in range.
    void (*dot_pairs)(int32_t *out, const int16_t *a, const int16_t *b, int m, int n, int k);
} Kernels;

// The sets that this CPU can run, scalar first and the best last; NULL past the last.
const Kernels *kernels_available(int index);
// The set of that name, or the best for NULL.
const Kernels *kernels_choose(const char *name, Error *error);

// What runs the arithmetic.
typedef struct {
    const Kernels *kernels;
    Pool *pool;
} Cpu;

#endif
