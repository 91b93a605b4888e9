// The scalar kernel set, in plain C. It defines the results of the integer kernels, whose contracts
// are in kernels.h, and every other set must give the same bits.
#include "delta.h"
#include "floats.h"
#include "softmax.h"

static void widen(float *out, const uint16_t *halves, int n) {
    for (int i = 0; i < n; i++)
        out[i] = half_to_float(halves[i]);
}

static int32_t dot_row(const uint8_t *codes, const int16_t *q, int columns) {
    int32_t sum = 0;
    for (const int16_t *end = q + columns; q < end; q += GROUP, codes += 32)
        for (int j = 0; j < 32; j++)
            sum += ((codes[j] >> 6) - 1) * q[j] + ((codes[j] >> 4 & 3) - 1) * q[j + 32] +
                   ((codes[j] >> 2 & 3) - 1) * q[j + 64] + ((codes[j] & 3) - 1) * q[j + 96];
    return sum;
}

static void matvec_rows(int32_t *sums, const Matrix *matrix, const int *rows, int count,
                        const Activations *x, int tokens) {
    for (int t = 0; t < tokens; t++)
        for (int i = 0; i < count; i++)
            *sums++ = dot_row(matrix->data + rows[i] * matrix->stride, x[t].q, matrix->columns);
}

static void add_column(int32_t *restrict sums, const uint8_t *codes, size_t stride, int q) {
    for (int k = 0; k < 4; k++)
        for (size_t j = 0; j < stride; j++)
            sums[k * stride + j] += ((codes[j] >> 2 * k & 3) - 1) * q;
}

static void matvec_columns(int32_t *sums, const Matrix *matrix, const int *columns, int count,
                           const Activations *x, int tokens) {
    size_t stride = matrix->stride;
    memset(sums, 0, 4 * stride * tokens * sizeof *sums);
    for (int t = 0; t < tokens; t++, sums += 4 * stride)
        for (int i = 0; i < count; i++)
            add_column(sums, matrix->data + columns[i] * stride, stride, x[t].q[columns[i]]);
}

static void add_signs(float *out, const SignBlock *block, const int16_t *q, float q_scale) {
    int32_t sums[PANEL] = {0};
    for (int c = 0; c < GROUP; c++)
        for (int i = 0; i < PANEL; i++)
            sums[i] += block->signs[c / 8][i] >> c % 8 & 1 ? q[c] : -q[c];
    for (int r = 0; r < PANEL; r++)
        out[r] += (float)sums[sign_place(r)] * (half_to_float(block->scales[r]) * q_scale);
}

static void matvec_signs(float *out, const Panel *panel, const Activations *x, int tokens) {
    const SignBlock *blocks = (const SignBlock *)panel_blocks(panel);
    memset(out, 0, sizeof *out * tokens * PANEL);
    for (int t = 0; t < tokens; t++, out += PANEL)
        for (int g = 0; g < panel->matrix->columns / GROUP; g++)
            add_signs(out, &blocks[g], x[t].q + g * GROUP, x[t].scales[g]);
}

// Adds each row's dot product with q over one subgroup, times a multiplier, to its sum.
static void add_words(int32_t *restrict sums, const uint32_t words[PANEL], const int16_t *q,
                      int multiplier) {
    const uint8_t(*bytes)[4] = (const uint8_t(*)[4])words;
    for (int r = 0; r < PANEL; r++) {
        int16_t dot = 0;
        UNROLLED (int c = 0; c < SUBGROUP; c++)
            dot = (int16_t)(dot + ((bytes[r][c % 4] >> c / 4 * 2 & 3) - 1) * q[c]);
        sums[r] += dot * multiplier;
    }
}

static void add_scaled(float *out, const int32_t *sums, const CodeBlock *block, float q_scale) {
    for (int r = 0; r < PANEL; r++)
        out[r] += (float)sums[r] * (half_to_float(block->scales[r]) * q_scale);
}

static void matvec_fine(float *out, const Panel *panel, const Activations *x, int tokens) {
    int group = panel->matrix->group, inputs = panel->matrix->input_group;
    memset(out, 0, sizeof *out * tokens * PANEL);
    for (int t = 0; t < tokens; t++, out += PANEL)
        for (int first = 0; first < panel->matrix->columns; first += inputs) {
            const CodeBlock *block =
                (const CodeBlock *)(panel_blocks(panel) + first / group * code_block_size(group));
            int32_t sums[PANEL] = {0};
            for (int c = first; c < first + inputs; c += SUBGROUP)
                add_words(sums, block->words[c % group / SUBGROUP], x[t].q + c, 1);
            add_scaled(out, sums, block, x[t].scales[first / inputs]);
        }
}

static void matmul_codes(float *out, const CodeBlock *blocks, int groups, const ByteGroup *x,
                         int tokens, void *scratch) {
    (void)scratch;
    memset(out, 0, sizeof *out * tokens * PANEL);
    for (int g = 0; g < groups; g++)
        for (int t = 0; t < tokens; t++, x++) {
            int32_t sums[PANEL] = {0};
            int16_t q[GROUP];
            for (int c = 0; c < GROUP; c++)
                q[c] = (int16_t)x->q[c];
            for (int j = 0; j < GROUP / SUBGROUP; j++)
                add_words(sums, blocks[g].words[j], q + j * SUBGROUP, x->multipliers[j].value);
            add_scaled(out + t * PANEL, sums, &blocks[g], x->scale);
        }
}

// x has the block's columns in its subgroups j and j + 1.
static void add_nibbles(float *out, const NibbleBlock *block, const ByteGroup *x, int j) {
    for (int r = 0; r < PANEL; r++) {
        int32_t sum = 0;
        for (int c = 0; c < 2 * SUBGROUP; c++) {
            int nibble = (int)(block->words[c % 16 / 4][r] >> (c % 4 * 8 + c / 16 * 4) & 15);
            sum += (nibble - 8) * x->q[j * SUBGROUP + c] * x->multipliers[j + c / 16].value;
        }
        out[r] += (float)sum * (half_to_float(block->scales[r]) * x->scale);
    }
}

static void matmul_nibbles(float *out, const NibbleBlock *blocks, int groups, const ByteGroup *x,
                           int tokens) {
    memset(out, 0, sizeof *out * tokens * PANEL);
    for (int g = 0; g < groups; g++, x += tokens)
        for (int j = 0; j < GROUP / SUBGROUP; j += 2, blocks++)
            for (int t = 0; t < tokens; t++)
                add_nibbles(out + t * PANEL, blocks, &x[t], j);
}

static void dot_pairs(int32_t *restrict out, const int16_t *a, int m, const PairMatrix *b) {
    size_t n = b->n, k = b->k;
    int16_t widened[2 * MAX_HEAD_DIM] = {0};
    memset(out, 0, m * n * sizeof *out);
    for (size_t i = 0; i < k; i += 2) {
        for (size_t j = 0; b->is_int8 && j < 2 * n; j++)
            widened[j] = (int16_t)((const int8_t *)b->data)[i * n + j];
        const int16_t *pairs = b->is_int8 ? widened : (const int16_t *)b->data + i * n;
        for (size_t row = 0; row < (size_t)m; row++)
            for (size_t j = 0; j < n; j++)
                out[row * n + j] = (int32_t)((uint32_t)out[row * n + j] +
                                             (uint32_t)(a[row * k + i] * pairs[2 * j]) +
                                             (uint32_t)(a[row * k + i + 1] * pairs[2 * j + 1]));
    }
}

const Kernels kernels_scalar = {
    .name = "scalar",
    FLOAT_KERNELS,
    .convolve = convolve,
    .delta_rule = plain_delta_rule,
    .matmul_codes = matmul_codes,
    .matmul_nibbles = matmul_nibbles,
    .dot_four = plain_dot_four,
    .widen = widen,
    .dot_f16 = plain_dot_f16,
    .matvec_rows = matvec_rows,
    .matvec_columns = matvec_columns,
    .matvec_signs = matvec_signs,
    .matvec_fine = matvec_fine,
    .dot_pairs = dot_pairs,
    .softmax = softmax,
    .merge_softmax = merge_softmax,
};
