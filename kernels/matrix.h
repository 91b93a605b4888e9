// A weight matrix as the kernels see it. matrix_load turns every file format into one of seven
// layouts, so that a new format needs no new kernel. A row belongs to an output, and a column to an
// input. The low-bit layouts use these terms:
//
//   code    a two-bit weight as it is stored: 0, 1, 2 and 3 mean -1, 0, +1 and +2
//   field   one of the four two-bit places in a byte of codes
//   group   128 consecutive columns, or 64 in a Q2_0 matrix that has a scale for each 64
//   panel   64 consecutive rows, the unit of work that threads and kernels take
#ifndef MATRIX_H
#define MATRIX_H

#include "base/pool.h"
#include "gguf.h"

enum {
    GROUP = 128,   // columns in a group
    SUBGROUP = 16, // the columns that a 32-bit word of codes holds
    PANEL = 64,    // rows in a panel
    LANES = 16,    // lanes of a float sum; the length of a float row is a multiple of it
    // Ternary sums stay below 2 * 127 * 2^16 < 2^24, so that they are exact even as floats.
    MAX_COLUMNS = 1 << 16,
    MAX_BLOCK = 256, // the most weights in a block of any format
};

// Small arrays stay in registers only if the loops over them are unrolled.
// Given a count, clang would unroll by it before inlining has made the loop's bounds constant.
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed" // at low optimization levels, it cannot unroll
#define UNROLLED(...) _Pragma("clang loop unroll(full)") for (__VA_ARGS__)
#else
#define UNROLLED(...) _Pragma("GCC unroll 32") for (__VA_ARGS__)
#endif

// Keeps a loop as it is, where unrolling would spill registers or defeat the vectorizer.
#define ROLLED(...) _Pragma("GCC unroll 1") for (__VA_ARGS__)

// ---- The formats of a file (formats.c)

// A row is a run of blocks. Exactly one of the two decoders is set.
typedef struct {
    uint32_t type;
    int weights, bytes; // in a block
    void (*to_floats)(float *out, const uint8_t *block);
    // Unpacks a block of two-bit weights to one code a byte, and returns its scale as an f16. A
    // weight is (code - 1) * scale.
    uint16_t (*to_codes)(uint8_t *codes, const uint8_t *block);
} Format;

// Returns NULL if the GGUF tensor type is not supported.
const Format *format_of(uint32_t type);
// Writes "I2_S, Q1_0, ...", for a message.
void list_formats(char *names, size_t size);
// Decodes n weights to floats. I2_S has one scale for the whole tensor, which the caller applies.
void format_decode(const Format *format, float *out, const uint8_t *row, int n);

static inline uint16_t half_at(const uint8_t *bytes) {
    return (uint16_t)(bytes[0] | bytes[1] << 8);
}

// ---- The layouts in memory (matrix.c)

// Their order matters to MANY_FROM in simd/kernel_set.h, to add_lut_slice and to bytes_of.
typedef enum {
    // Every format of more than two bits. It is used in place, and each row is decoded to floats
    // when it is needed.
    LAYOUT_FLOATS,
    // I2_S, used in place: codes, row after row. A weight is (code - 1) * scale. A group of a row
    // takes 32 bytes, and byte j holds these columns:
    //
    //     bits     7-6    5-4      3-2      1-0
    //     column   j      j + 32   j + 64   j + 96
    //
    // 32 readable bytes follow the last row, for vectors that are wider than a group.
    LAYOUT_ROWS,
    // One-bit weights, as SignBlock[panels][groups].
    LAYOUT_SIGNS,
    // Two-bit weights with a scale for each group, as CodeBlock[panels][groups]. Their inputs are
    // ByteGroups, which suit rotated activations, and are the fastest.
    LAYOUT_CODES,
    // The same blocks, with inputs of nine bits and a scale for each 64 (32 if there is a code 3).
    // Those have about half the squared error of ByteGroups.
    LAYOUT_FINE_CODES,
    // I2_S transposed, column after column, so that activations of zero can be skipped. A column of
    // zero bytes follows the last. The stride is a multiple of PANEL, and byte j of a column holds
    // these rows:
    //
    //     bits   7-6              5-4              3-2          1-0
    //     row    j + 3 * stride   j + 2 * stride   j + stride   j
    LAYOUT_COLUMNS,
    // A draft layer's weights in four bits, as NibbleBlock[panels][columns / 32]. Q4_0 is kept
    // exactly, and finer types are rounded. Their inputs are ByteGroups.
    LAYOUT_NIBBLES,
    LAYOUTS,
} Layout;

// One group of one panel. Field f of byte b of words[j][r] is column 16j + 4f + b of row r, and the
// lowest bits are field 0. So a vector load, a shift and a mask give the same four columns of many
// rows, one row in each 32-bit lane. The block of a shorter group ends after its last word.
typedef struct {
    uint16_t scales[PANEL]; // f16
    uint32_t words[GROUP / SUBGROUP][PANEL];
} CodeBlock;

// 32 columns of one panel. Byte b of words[w][r] holds the columns 4w + b and, in its high nibble,
// 16 + 4w + b of row r. A weight is (nibble - 8) * scale.
typedef struct {
    uint16_t scales[PANEL]; // f16
    uint32_t words[4][PANEL];
} NibbleBlock;

// One group of one panel. Bit b of signs[j][sign_place(r)] is column 8j + b of row r: 1 means plus
// the row's scale, and 0 minus. One vector load thus gives the same 8 columns of many rows.
typedef struct {
    uint16_t scales[PANEL]; // f16
    uint8_t signs[GROUP / 8][PANEL];
} SignBlock;

// The rows are in the order 0 to 3, 16 to 19, 32 to 35, 48 to 51, 4 to 7, and so on, because
// vectors widen within each 16 bytes. This function is its own inverse.
static inline int sign_place(int row) {
    return row % 16 / 4 * 16 + row / 16 * 4 + row % 4;
}

// What happens to a matrix's input before the product. Usually nothing does.
typedef struct {
    const float *norm; // if set, the weights of an RMSNorm that belongs to this matrix alone
    float epsilon;
    // If set, the input is then multiplied by these, +-1 / sqrt(block), and each `block` elements
    // get a Walsh-Hadamard transform. The weights were rotated to match.
    const float *signs;
    int block;
} InputTransform;

typedef struct {
    Layout layout;
    int rows, columns; // outputs, inputs
    size_t stride;     // bytes from one row, column or panel to the next
    const uint8_t *data;
    float scale;          // multiplies every weight
    int group;            // columns in a group
    int input_group;      // columns whose quantized inputs share a scale
    bool has_code_3;      // whether a ternary matrix holds a +2; no quantizer writes one
    const Format *format; // the tensor's format in the file
    InputTransform input;
    uint64_t offset; // of the tensor in the file
} Matrix;

// Whether its weights keep the order of the file.
static inline bool is_in_place(const Matrix *matrix) {
    return matrix->layout == LAYOUT_FLOATS || matrix->layout == LAYOUT_ROWS;
}

static inline size_t code_block_size(int group) {
    return offsetof(CodeBlock, words) + (size_t)group * PANEL / 4;
}

// How a matrix will be used, which decides its layout and what stays of the file.
typedef enum {
    USE_DENSE,
    USE_SPARSE_INPUT, // most activations are zero, as after squared ReLU
    USE_EMBEDDING,    // only matrix_row reads it, so it stays in a mapped file and has no data
    USE_DRAFT,        // it only guesses, and so may be rounded
} Use;

typedef struct {
    File *file;
    // Receives the rearranged weights. With arena->counts_only, a matrix gets its layout and size
    // but no data. `pool` may then be NULL: no weight is read, and the smallest layout is assumed.
    Arena *arena;
    Pool *pool;
    bool prefers_codes; // two-bit weights get LAYOUT_CODES where their scales allow it
} Loader;

#define NOT_FINITE "tensor %.*s has weights that are not finite"
#define SCALE_NOT_FINITE "the scale of tensor %.*s is not finite"

// Checks that the tensor's type is supported, and that its row length suits the type.
bool tensor_check(const GgufTensor *tensor, Error *error);
// Describes a checked tensor as it lies in the file. The matrix has no data, but suits matrix_row.
bool matrix_describe(Matrix *matrix, const File *file, const GgufTensor *tensor, Error *error);
// Chooses the layout of a checked tensor. If that needs the weights rearranged, they are in view
// only for as long as that takes; otherwise, until the file is closed.
bool matrix_load(Matrix *matrix, const GgufTensor *tensor, Use use, const Loader *loader,
                 Error *error);
// Copies the bytes of one row of a matrix that is in place. No page of a mapping becomes resident.
bool matrix_copy_row(const File *file, const Matrix *matrix, int row, void *to);
// Reads one row as floats, from any layout but LAYOUT_COLUMNS and LAYOUT_NIBBLES. `buffer` is
// scratch space as large as `out`.
bool matrix_row(const File *file, const Matrix *matrix, int row, float *out, void *buffer);

// ---- rearrange.c. A `source` is a matrix as it lies in the file.

// These search I2_S and Q2_0, in that order. They find nothing in a source that has no data.
bool has_code_3(const Matrix *source, Pool *pool);
bool has_two_scales(const Matrix *source, Pool *pool);
// Writes the source's weights in the layout of `matrix`. Returns whether it has put a code 3 into a
// CodeBlock, or a scale that is not finite into a NibbleBlock.
bool rearrange(uint8_t *target, const Matrix *matrix, const Matrix *source, Pool *pool);

#endif
