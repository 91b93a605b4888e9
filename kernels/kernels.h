// The inner loops. A kernel set is a table of these functions for one instruction set.
//
// scalar.c and floats.h define every result, and each other set gives the same bits: products of
// weights and activations are summed as integers, which is exact in any order, and all float
// operations happen in one fixed order. A kernel keeps no state and starts no threads.
//
// Quantized activations are integers q and a float scale: x is about q * scale. A matvec kernel
// takes one token or a few, as in decode, and a matmul kernel takes many, as in prefill.
//
// matrix.h defines a code, a group (128 columns) and a panel (64 rows). The kernels divide their
// work further:
//
//   slice   the columns that a kernel unpacks, or builds tables for, at one time
//   tile    some rows times some tokens, whose sums are kept close by: in registers, or for
//           matmul_lut in the cache
#ifndef KERNELS_H
#define KERNELS_H

#include "matrix.h"

enum {
    // The largest |q| for ternary weights. It is that of int8, which BitNet was trained with.
    TERNARY_LIMIT = 127,
    // The largest |q| for signs and fine codes. A group's sum, at most 128 * 255, fits an int16.
    SIGN_LIMIT = 255,
    FEW_TOKENS = 8,    // the most that a matvec kernel takes
    MANY_TOKENS = 128, // the most that a matmul kernel takes
    // The tokens in a tile of matmul_lut. One int16 for each of them fills a cache line.
    LUT_TOKENS = 32,
    LUT_PANELS = 64,           // the most panels in a LutTask
    LUT_TABLE_BYTES = 1 << 16, // of scratch memory, which matmul_lut needs for any number of rows
    THREAD_SCRATCH = 1 << 22,  // bytes of scratch memory for each thread
    LOOKAHEAD = 16,            // how many rows ahead matvec_rows may prefetch
    MAX_HEAD_DIM = 512,
    KV_BLOCK = 64,       // positions in a block of the KV cache
    ATTENTION_ROWS = 16, // the most queries that meet such a block together
    // The largest multiplier in a ByteGroup. A group's sum is then at most 128 * 3 * 127 * 255,
    // which is below 2^24, and so exact as a float.
    MAX_MULTIPLIER = 255,
    DELTA_HEAD = 128, // the size of a delta-net head
    CONV_TAPS = 4,    // the length of the delta-net's convolution
};

// The most bytes that each prepare kernel writes for n columns. prepare_fine writes less than
// prepare_signs.
#define PREPARED_ROWS_SIZE(n) ((size_t)(n) + 192)
#define PREPARED_SIGNS_SIZE(n) ((size_t)(n)*9)
#define PREPARED_COLUMNS_SIZE(n) ((size_t)(n)*4 + 18432)
// The scratch memory that matmul_lut needs for a row's indices, scales, sums and totals.
#define LUT_ROW_BYTES(matrix)                                                                      \
    ((size_t)(matrix)->columns / 4 + (matrix)->columns / (matrix)->input_group * 4 + 8 * LUT_TOKENS)

// One token's quantized input to a low-bit matrix.
typedef struct {
    const int16_t *q;
    const float *scales;  // one for each input group
    const void *prepared; // what this set's prepare kernel for the layout made of q
} Activations;

// One group of one token's input to LAYOUT_CODES: x[i] is about q[i] * multiplier * scale. Each
// subgroup has its own multiplier, so that it can use the whole range of an int8. That is as
// precise as a float scale for each subgroup, but the sum over the group stays an integer.
typedef struct {
    int8_t q[GROUP];
    struct {
        int32_t value;
        int32_t pair; // the value in both int16 halves
    } multipliers[GROUP / SUBGROUP];
    int32_t sum; // of q * multiplier, which turns a sum over codes into one over code - 1
    float scale;
} ByteGroup;

// One token's input to the delta rule, for one value head.
typedef struct {
    const float *query, *key, *value; // DELTA_HEAD floats each, as convolve left them
    float decay, beta;
} DeltaInput;

// One panel of a matrix, and where its results go.
typedef struct {
    const Matrix *matrix;
    int row;           // the panel's first row, a multiple of PANEL
    float *out;        // tokens x matrix->rows: the output of the whole matrix
    const float *gate; // as in Product
} Panel;

// Returns the panel's first SignBlock, CodeBlock or NibbleBlock.
static inline const uint8_t *panel_blocks(const Panel *panel) {
    return panel->matrix->data + panel->row / PANEL * panel->matrix->stride;
}

// The work of one call of matmul_lut: some panels times a tile of the tokens. The panels' matrices
// have the same layout and columns, and no code 3.
typedef struct {
    const int16_t *q;       // tokens x columns
    const float *scales;    // tokens x input groups
    const ByteGroup *bytes; // groups x tokens, for LAYOUT_CODES in place of those two
    int tokens, first_token;
    bool is_indexed; // the scratch memory is as a task with the same panels left it
    int panel_count;
    Panel panels[LUT_PANELS];
} LutTask;

// The keys or the values of a block of the KV cache, as a k x n matrix. It is stored as
// [k / 2][n][2], with rows 2i and 2i + 1 interleaved. n is a multiple of LANES.
typedef struct {
    const void *data;
    const void *next; // as many bytes, which are prefetched
    int k, n;
    bool is_int8; // or else int16
} PairMatrix;

// The scores of up to ATTENTION_ROWS queries with the keys of one block.
typedef struct {
    const int32_t *dots;                    // rows x KV_BLOCK: the integer dot products
    const float *query_scales;              // one for each row
    const float *key_scales, *value_scales; // KV_BLOCK each
    const int *visible; // for each row, how many of the positions it attends to; at least 1
    int rows;
} Scores;

// The softmax over one block of the KV cache, not yet divided by `total`.
typedef struct {
    float peak;  // the highest score
    float total; // the sum of e^(score - peak)
    float scale; // of the integer sums of weights times values
} Softmax;

typedef struct {
    const char *name;

    // The float kernels, which floats.h describes. Every n is a multiple of LANES.
    void (*add)(float *x, const float *y, int n);
    void (*rms_norm)(float *out, const float *x, const float *weight, int n, float epsilon);
    void (*rope)(float *head, const float *cosines, const float *sines, int pairs);
    void (*gate_silu)(float *gate, const float *up, int n);
    void (*gate_relu2)(float *gate, const float *up, int n);
    void (*quantize)(int16_t *q, float *scales, const float *x, int n, int group, int limit);
    float (*quantize_length)(int16_t *q, const float *x, int n);
    void (*hadamard8)(float *out, const float *x, const float *signs, int n);
    void (*take_codes)(uint8_t *codes, float *x, int n, float scale);
    void (*quantize_bytes)(ByteGroup *out, const float *x);
    void (*walsh_hadamard)(float *x, int n);
    void (*gate_sigmoid)(float *x, const float *gate, int n);
    void (*convolve)(float *x, float *history, const float *taps, float length);
    void (*delta_rule)(float *out, float *state, const DeltaInput *inputs, int tokens);
    float (*dot_f32)(const float *row, const float *x, int n);
    // Computes dot_f32 of one row with four inputs that lie n floats apart.
    void (*dot_four)(float out[4], const float *row, const float *x, int n);
    void (*widen)(float *out, const uint16_t *halves, int n); // f16 to f32
    float (*dot_f16)(const uint16_t *row, const float *x, int n);

    // Matvec: up to FEW_TOKENS tokens times a low-bit matrix, which is read once for all of them.
    // x has an entry for each token, and their results follow one another. The optional prepare
    // kernels rewrite a token's q once, into the form that their matvec kernel reads fastest.
    void (*prepare_rows)(void *prepared, const int16_t *q, int n);
    void (*prepare_signs)(void *prepared, const int16_t *q, int n);
    void (*prepare_fine)(void *prepared, const int16_t *q, int n);
    // For LAYOUT_ROWS: sums[i] = the sum of (code - 1) * q over row rows[i], for i < count. The
    // list must hold LOOKAHEAD more rows after those, which are only prefetched.
    void (*matvec_rows)(int32_t *sums, const Matrix *matrix, const int *rows, int count,
                        const Activations *x, int tokens);
    // For LAYOUT_COLUMNS: sums[r] = the sum of (code - 1) * q over the `count` listed columns of
    // row r. A token has 4 * matrix->stride sums, which includes the padding rows.
    void (*matvec_columns)(int32_t *sums, const Matrix *matrix, const int *columns, int count,
                           const Activations *x, int tokens);
    // For LAYOUT_SIGNS and LAYOUT_FINE_CODES: these compute one panel's outputs, tokens x PANEL.
    // The scales of the weights' groups and of x are applied, but matrix->scale is not.
    void (*matvec_signs)(float *out, const Panel *panel, const Activations *x, int tokens);
    void (*matvec_fine)(float *out, const Panel *panel, const Activations *x, int tokens);
    // Likewise for LAYOUT_CODES, and up to MANY_TOKENS tokens. x is groups x tokens. The scratch
    // memory is THREAD_SCRATCH / 2 bytes.
    void (*matmul_codes)(float *out, const CodeBlock *blocks, int groups, const ByteGroup *x,
                         int tokens, void *scratch);
    // Likewise for LAYOUT_NIBBLES.
    void (*matmul_nibbles)(float *out, const NibbleBlock *blocks, int groups, const ByteGroup *x,
                           int tokens);

    // The kernels for many tokens need a matrix without a code 3. They are used from
    // many_from[layout] tokens on; where that is 0, they may be NULL.
    int many_from[LAYOUTS];
    void (*matmul_lut)(const LutTask *task, void *scratch);
    // For LAYOUT_COLUMNS. The first sorts the listed columns by one token's q. The second computes
    // that token's sums, as matvec_columns does, for the 64 bytes at `line` of the first column:
    // PANEL rows for each field. With `fetch_next` it prefetches the 64 bytes after those it reads.
    void (*prepare_columns)(void *prepared, const Matrix *matrix, const int *columns, int count,
                            const int16_t *q);
    void (*matvec_sorted)(int32_t sums[4 * PANEL], const uint8_t *line, const void *prepared,
                          bool fetch_next);

    // Attention, for up to ATTENTION_ROWS rows and one block. dot_pairs computes out (m x n) = a
    // (m x k) times b. Its sums wrap on overflow, so the caller keeps them in range.
    void (*dot_pairs)(int32_t *out, const int16_t *a, int m, const PairMatrix *b);
    // Writes each row's result, and its KV_BLOCK weights for the values.
    void (*softmax)(Softmax *results, int16_t *weights, const Scores *scores);
    // Adds a block to the rows' results `out`, of n floats each. `wholes` describes the blocks so
    // far, `parts` the new one, and `sums` are its weights times its values.
    void (*merge_softmax)(float *out, Softmax *wholes, const int32_t *sums, const Softmax *parts,
                          int rows, int n);
} Kernels;

// Lists the sets that this CPU can run, from scalar to the fastest. Returns NULL past the last.
const Kernels *kernels_available(int index);
// Returns the set of that name, or the fastest if `name` is NULL.
const Kernels *kernels_choose(const char *name, Error *error);
// Returns the name of this CPU's fastest set if the compiler could not build it, and else NULL.
const char *kernels_missing(void);

// The kernel set and the threads that a computation runs on.
typedef struct {
    const Kernels *kernels;
    Pool *pool;
} Cpu;

// ---- batch.c applies the float kernels to a batch, on all threads. Each array of activations is
// tokens x n floats.

// A kernel that combines each x[i] with y[i]: `add`, or one of the three gates.
typedef void Elementwise(float *x, const float *y, int n);
void batch_apply(Cpu cpu, Elementwise *kernel, float *x, const float *y, int tokens, int n);
// RMSNorm of each `size` consecutive floats: out = in * weight / sqrt(mean(in^2) + epsilon). `out`
// may be `in`.
void batch_rms_norm(Cpu cpu, float *out, const float *in, int tokens, int n, const float *weight,
                    int size, float epsilon);
// Applies RoPE to the first 2 * pairs elements of each attention head. For each token, `angles`
// holds `pairs` cosines, then as many sines. Element i goes with i + pairs, or 2i with 2i + 1.
// Adjacent pairs are first moved into the two halves and stay there; queries and keys are permuted
// alike, so their dot products do not change.
void batch_rope(Cpu cpu, float *heads, int tokens, int n, int head_dim, const float *angles,
                int pairs, bool adjacent_pairs);

#endif
