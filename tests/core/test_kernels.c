// Compares every kernel set with scalar, bit for bit, and scalar's float kernels with doubles.
// test_matmul.c checks scalar's integer kernels against the file formats.
#include "base/maths.h"
#include "kernels/kernels.h"
#include "tests/helpers/test.h"

#include <stdlib.h>

static const Kernels *scalar;

// ---- Trials. A trial makes its inputs from its number alone, so it can be run twice, with two
// kernel sets, and all its buffers compared.

enum {
    PATTERNS = 5, // of weights, and of activations; a round of trials has every pair of them
    GUARD = 64,
    UNWRITTEN = 0xa5,
};

typedef enum {
    INPUT, // has no guard bytes, so that a sanitizer sees a read past its end
    INTEGERS,
    FLOATS,  // every NaN counts as the same
    SCRATCH, // not compared
} Role;

typedef struct {
    uint8_t *data;
    size_t size, guard;
    Role role;
} Block;

typedef struct {
    uint64_t seed;
    int weights, values; // the patterns
    Block buffers[8 + 3 * FEW_TOKENS];
    int count;
} Trial;

static Trial trial_start(int number) {
    return (Trial){
        .seed = number, .weights = number % PATTERNS, .values = number / PATTERNS % PATTERNS};
}

static void trial_free(Trial *trial) {
    for (Block *b = trial->buffers; b < trial->buffers + trial->count; b++)
        free(b->data - b->guard);
}

static int between(Trial *trial, int low, int high) {
    trial->seed = trial->seed * 6364136223846793005U + 1442695040888963407U;
    return (int)(low + (int64_t)((trial->seed >> 32) * (uint64_t)((int64_t)high - low + 1) >> 32));
}

static void *buffer(Trial *trial, Role role, size_t count, size_t size) {
    size_t guard = role == INPUT ? 0 : GUARD, total = count * size + 2 * guard;
    uint8_t *memory = malloc(total + !total);
    if (!memory)
        abort();
    memset(memory, UNWRITTEN, total);
    trial->buffers[trial->count++] = (Block){memory + guard, count * size, guard, role};
    return memory + guard;
}

// Patterns 0 to 4 give floats that are ordinary, huge, tiny (with subnormals), zero, or any finite.
static float *floats(Trial *trial, Role role, int n, int pattern) {
    static const int exponents[PATTERNS][2] = {{122, 130}, {180, 254}, {0, 9}, {0, 0}, {0, 254}};
    float *x = buffer(trial, role, n, sizeof *x);
    for (int i = 0; i < n; i++) {
        uint32_t sign = between(trial, 0, 1), fraction = between(trial, 0, (1 << 23) - 1);
        uint32_t exponent = between(trial, exponents[pattern][0], exponents[pattern][1]);
        x[i] = float_from_bits(sign << 31 | exponent << 23 | (pattern == 3 ? 0 : fraction));
    }
    return x;
}

static float *scales(Trial *trial, int n, float size) {
    float *x = floats(trial, INPUT, n, 0);
    for (int i = 0; i < n; i++)
        x[i] = fabsf(x[i]) * size;
    return x;
}

// The f16 values are all ordinary, all subnormal, all huge, or any finite, chosen at random.
static void fill_halves(Trial *trial, uint16_t *halves, int n) {
    static const int ranges[][2] = {{0x3000, 0x3fff}, {0, 0x3ff}, {0x7800, 0x7bff}, {0, 0x7bff}};
    const int *range = ranges[between(trial, 0, COUNT(ranges) - 1)];
    for (int i = 0; i < n; i++) {
        int sign = between(trial, 0, 1) << 15;
        halves[i] = (uint16_t)(sign | between(trial, range[0], range[1]));
    }
}

// Patterns 0 to 4 give integers that are random, all +limit, all -limit, zero, or +-limit.
static int16_t *integers(Trial *trial, int n, int limit, int pattern) {
    int16_t *q = buffer(trial, INPUT, n, sizeof *q);
    for (int i = 0; i < n; i++) {
        int any = between(trial, -limit, limit);
        q[i] = (int16_t)(int[PATTERNS]){any, limit, -limit, 0, any < 0 ? -limit : limit}[pattern];
    }
    return q;
}

// Patterns 0 to 4 give codes that are random without a 3, all 0, all 2, random, or all 3. Read as
// signs, pattern 1 is all minus and pattern 4 all plus.
static uint8_t *codes(Trial *trial, size_t size) {
    uint8_t *bytes = buffer(trial, INPUT, size, 1);
    for (size_t i = 0; i < size; i++) {
        int any = between(trial, 0, 255), threes = any & any >> 1 & 0x55;
        bytes[i] = (uint8_t)(int[PATTERNS]){any ^ threes << 1, 0, 0xaa, any, 0xff}[trial->weights];
    }
    return bytes;
}

static Matrix low_bit_matrix(Trial *trial, Layout layout, int rows, int groups) {
    Matrix matrix = {layout, rows, groups * GROUP, .group = GROUP, GROUP, trial->weights >= 3};
    matrix.scale = (float)between(trial, 1, 999) / 777;
    if (layout == LAYOUT_FINE_CODES) {
        matrix.input_group = matrix.has_code_3 ? 32 : 64;
        matrix.group = between(trial, 0, 1) ? GROUP : 64;
    }
    if (layout == LAYOUT_ROWS) {
        matrix.input_group = matrix.columns;
        matrix.stride = matrix.columns / 4;
        matrix.data = codes(trial, rows * matrix.stride + 32);
    } else if (layout == LAYOUT_COLUMNS) {
        matrix.stride = (size_t)DIVIDE_UP(rows, 4 * PANEL) * PANEL;
        uint8_t *data = codes(trial, (matrix.columns + 1) * matrix.stride);
        memset(data + matrix.columns * matrix.stride, 0, matrix.stride);
        matrix.data = data;
    } else {
        size_t size = layout == LAYOUT_SIGNS ? sizeof(SignBlock) : code_block_size(matrix.group);
        matrix.stride = matrix.columns / matrix.group * size;
        uint8_t *data = codes(trial, DIVIDE_UP(rows, PANEL) * matrix.stride);
        for (size_t at = 0; at < DIVIDE_UP(rows, PANEL) * matrix.stride; at += size)
            fill_halves(trial, (uint16_t *)(data + at), PANEL);
        matrix.data = data;
    }
    return matrix;
}

// Turns the patterns with a code 3 into others, for the kernels that take none.
static void avoid_code_3(Trial *trial) {
    trial->weights = (int[PATTERNS]){0, 1, 2, 0, 2}[trial->weights];
}

static Activations activations(Trial *trial, int groups, int limit,
                               void (*prepare)(void *, const int16_t *, int)) {
    void *prepared = buffer(trial, SCRATCH, (size_t)groups * GROUP, PREPARED_SIGNS_SIZE(1));
    const int16_t *q = integers(trial, groups * GROUP, limit, trial->values);
    if (prepare)
        prepare(prepared, q, groups * GROUP);
    return (Activations){q, scales(trial, 4 * groups, 1), prepared};
}

// Fills x for one token or a few, and returns their number.
static int few_tokens(Activations x[FEW_TOKENS], Trial *trial, int groups, int limit,
                      void (*prepare)(void *, const int16_t *, int)) {
    int tokens = between(trial, 0, 3) ? between(trial, 2, FEW_TOKENS) : 1;
    for (int t = 0; t < tokens; t++)
        x[t] = activations(trial, groups, limit, prepare);
    return tokens;
}

// Returns a random ascending list of numbers below n. It may hold none, some or all of them.
static int *some_of(Trial *trial, int n, int *count) {
    int *list = buffer(trial, INPUT, n, sizeof *list), odds = between(trial, 0, 11);
    *count = 0;
    for (int i = n - 1; i >= 0; i--)
        if (between(trial, 0, 7) < odds)
            list[n - ++*count] = i;
    return list + n - *count;
}

static int some_length(Trial *trial) {
    return LANES * between(trial, 1, 16);
}

static void keep(Trial *trial, float result) {
    *(float *)buffer(trial, FLOATS, 1, sizeof result) = result;
}

// ---- One function for each kernel.

static void try_elementwise(void (*kernel)(float *, const float *, int), Trial *trial) {
    int n = some_length(trial);
    float *x = floats(trial, FLOATS, n, trial->values);
    kernel(x, floats(trial, INPUT, n, trial->weights), n);
}

static void try_add(const Kernels *kernels, Trial *trial) {
    try_elementwise(kernels->add, trial);
}

static void try_gate_silu(const Kernels *kernels, Trial *trial) {
    try_elementwise(kernels->gate_silu, trial);
}

static void try_gate_relu2(const Kernels *kernels, Trial *trial) {
    try_elementwise(kernels->gate_relu2, trial);
}

static void try_rms_norm(const Kernels *kernels, Trial *trial) {
    int n = some_length(trial);
    float *x = floats(trial, FLOATS, n, trial->values);
    float *out = between(trial, 0, 1) ? x : buffer(trial, FLOATS, n, sizeof *out);
    kernels->rms_norm(out, x, floats(trial, INPUT, n, trial->weights), n, 1e-5F);
}

static void try_rope(const Kernels *kernels, Trial *trial) {
    int pairs = some_length(trial) / 2;
    float *head = floats(trial, FLOATS, 2 * pairs, trial->values);
    const float *cosines = floats(trial, INPUT, pairs, trial->weights);
    kernels->rope(head, cosines, floats(trial, INPUT, pairs, trial->weights), pairs);
}

static void try_quantize(const Kernels *kernels, Trial *trial) {
    int group = some_length(trial), groups = between(trial, 1, 5), n = group * groups;
    int limit = (int[]){TERNARY_LIMIT, SIGN_LIMIT, INT16_MAX}[trial->weights % 3];
    int16_t *q = buffer(trial, INTEGERS, n, sizeof *q);
    float *group_scales = buffer(trial, FLOATS, groups, sizeof *group_scales);
    kernels->quantize(q, group_scales, floats(trial, INPUT, n, trial->values), n, group, limit);
}

static void try_quantize_length(const Kernels *kernels, Trial *trial) {
    int n = some_length(trial);
    int16_t *q = buffer(trial, INTEGERS, n, sizeof *q);
    keep(trial, kernels->quantize_length(q, floats(trial, INPUT, n, trial->values), n));
}

static void try_softmax(const Kernels *kernels, Trial *trial) {
    int rows = between(trial, 1, ATTENTION_ROWS), size = rows * KV_BLOCK, visible[ATTENTION_ROWS];
    int16_t *weights = buffer(trial, INTEGERS, size, sizeof *weights);
    int32_t *dots = buffer(trial, INPUT, size, sizeof *dots);
    const int16_t *q = integers(trial, size, INT16_MAX, trial->values);
    for (int i = 0; i < size; i++)
        dots[i] = q[i] * INT16_MAX;
    const float *key_scales = scales(trial, KV_BLOCK, 1e-4F),
                *value_scales = scales(trial, KV_BLOCK, 1e-4F);
    float query_scales[ATTENTION_ROWS];
    for (int r = 0; r < rows; r++) {
        query_scales[r] =
            (float[PATTERNS]){1e-6F, 1e-5F, 1e-4F, 1e12F, 1e-30F}[(trial->weights + r) % PATTERNS];
        visible[r] = between(trial, 0, 3) ? between(trial, 1, KV_BLOCK) : KV_BLOCK;
    }
    kernels->softmax(buffer(trial, FLOATS, 3 * rows, sizeof(float)), weights,
                     &(Scores){dots, query_scales, key_scales, value_scales, visible, rows});
}

// A Softmax is three floats.
static void try_merge_softmax(const Kernels *kernels, Trial *trial) {
    int n = some_length(trial), rows = between(trial, 1, ATTENTION_ROWS);
    float *out = floats(trial, FLOATS, rows * n, trial->values);
    Softmax *wholes = (Softmax *)floats(trial, FLOATS, 3 * rows, trial->weights);
    const Softmax *parts = (Softmax *)floats(trial, INPUT, 3 * rows, trial->weights);
    int32_t *sums = buffer(trial, INPUT, (size_t)rows * n, sizeof *sums);
    for (int i = 0; i < rows * n; i++)
        sums[i] = between(trial, -INT32_MAX, INT32_MAX) / (1 << i % 31);
    kernels->merge_softmax(out, wholes, sums, parts, rows, n);
}

static void try_dot_f32(const Kernels *kernels, Trial *trial) {
    int n = some_length(trial);
    const float *row = floats(trial, INPUT, n, trial->weights);
    keep(trial, kernels->dot_f32(row, floats(trial, INPUT, n, trial->values), n));
}

static void try_dot_f16(const Kernels *kernels, Trial *trial) {
    int n = some_length(trial);
    uint16_t *row = buffer(trial, INPUT, n, sizeof *row);
    fill_halves(trial, row, n);
    keep(trial, kernels->dot_f16(row, floats(trial, INPUT, n, trial->values), n));
}

static void try_dot_four(const Kernels *kernels, Trial *trial) {
    int n = some_length(trial);
    const float *row = floats(trial, INPUT, n, trial->weights);
    const float *x = floats(trial, INPUT, 4 * n, trial->values);
    kernels->dot_four(buffer(trial, FLOATS, 4, sizeof *x), row, x, n);
}

static void try_widen(const Kernels *kernels, Trial *trial) {
    int n = some_length(trial);
    uint16_t *halves = buffer(trial, INPUT, n, sizeof *halves);
    fill_halves(trial, halves, n);
    halves[0] |= 0x7c00; // an infinity or a NaN
    kernels->widen(buffer(trial, FLOATS, n, sizeof(float)), halves, n);
}

static void try_hadamard8(const Kernels *kernels, Trial *trial) {
    int n = GROUP * between(trial, 1, 5);
    const float *x = floats(trial, INPUT, n, trial->values), *signs = floats(trial, INPUT, n, 0);
    kernels->hadamard8(buffer(trial, FLOATS, n, sizeof(float)), x, signs, n);
}

static void try_walsh_hadamard(const Kernels *kernels, Trial *trial) {
    int n = 1 << between(trial, 4, 12);
    kernels->walsh_hadamard(floats(trial, FLOATS, n, trial->values), n);
}

static void try_gate_sigmoid(const Kernels *kernels, Trial *trial) {
    try_elementwise(kernels->gate_sigmoid, trial);
}

static void try_quantize_bytes(const Kernels *kernels, Trial *trial) {
    kernels->quantize_bytes(buffer(trial, INTEGERS, 1, sizeof(ByteGroup)),
                            floats(trial, INPUT, GROUP, trial->values));
}

static void try_convolve(const Kernels *kernels, Trial *trial) {
    float *x = floats(trial, FLOATS, DELTA_HEAD, trial->values);
    float *history = floats(trial, FLOATS, (CONV_TAPS - 1) * DELTA_HEAD, trial->weights);
    kernels->convolve(x, history, floats(trial, INPUT, CONV_TAPS * DELTA_HEAD, 0),
                      (float)between(trial, 0, 2) / 2);
}

static void try_delta_rule(const Kernels *kernels, Trial *trial) {
    float *state = floats(trial, FLOATS, DELTA_HEAD * DELTA_HEAD, trial->weights);
    DeltaInput inputs[3];
    int tokens = between(trial, 1, COUNT(inputs));
    for (int t = 0; t < tokens; t++) {
        const float *in = floats(trial, INPUT, 3 * DELTA_HEAD, trial->values);
        inputs[t] =
            (DeltaInput){in, in + DELTA_HEAD, in + 2 * DELTA_HEAD, 0.75F, *scales(trial, 1, 0.1F)};
    }
    kernels->delta_rule(buffer(trial, FLOATS, (size_t)tokens * DELTA_HEAD, sizeof(float)), state,
                        inputs, tokens);
}

static ByteGroup *byte_groups(Trial *trial, int count) {
    ByteGroup *x = buffer(trial, INPUT, count, sizeof *x);
    const int16_t *q = integers(trial, count * GROUP, TERNARY_LIMIT, trial->values);
    for (ByteGroup *group = x; group < x + count; group++) {
        *group = (ByteGroup){.scale = (float)between(trial, 1, 999) / 777};
        for (int j = 0; j < GROUP / SUBGROUP; j++) {
            int multiplier =
                trial->values == 0 ? between(trial, 1, MAX_MULTIPLIER) : MAX_MULTIPLIER;
            group->multipliers[j].value = multiplier;
            group->multipliers[j].pair = multiplier * 0x10001;
        }
        for (int i = 0; i < GROUP; i++) {
            group->q[i] = (int8_t)*q++;
            group->sum += group->q[i] * group->multipliers[i / SUBGROUP].value;
        }
    }
    return x;
}

static void try_matmul_codes(const Kernels *kernels, Trial *trial) {
    int groups = between(trial, 1, 3), tokens = between(trial, 1, 17);
    CodeBlock *blocks = (CodeBlock *)codes(trial, groups * sizeof *blocks);
    for (int g = 0; g < groups; g++)
        fill_halves(trial, blocks[g].scales, PANEL);
    const ByteGroup *x = byte_groups(trial, groups * tokens);
    float *out = buffer(trial, FLOATS, (size_t)tokens * PANEL, sizeof *out);
    kernels->matmul_codes(out, blocks, groups, x, tokens, buffer(trial, SCRATCH, PANEL, GROUP));
}

static void try_matmul_nibbles(const Kernels *kernels, Trial *trial) {
    int groups = between(trial, 1, 3), tokens = between(trial, 1, 3);
    NibbleBlock *blocks = (NibbleBlock *)codes(trial, 4 * groups * sizeof *blocks);
    for (int b = 0; b < 4 * groups; b++)
        fill_halves(trial, blocks[b].scales, PANEL);
    const ByteGroup *x = byte_groups(trial, groups * tokens);
    kernels->matmul_nibbles(buffer(trial, FLOATS, (size_t)tokens * PANEL, sizeof(float)), blocks,
                            groups, x, tokens);
}

static void try_take_codes(const Kernels *kernels, Trial *trial) {
    int n = GROUP * between(trial, 1, 5);
    float *x = floats(trial, FLOATS, n, trial->values), scale = *scales(trial, 1, 1);
    kernels->take_codes(buffer(trial, INTEGERS, n / 4, 1), x, n, scale);
}

static void try_matvec_rows(const Kernels *kernels, Trial *trial) {
    int groups = between(trial, 0, 15) ? between(trial, 1, 55) : MAX_COLUMNS / GROUP, count;
    Matrix matrix = low_bit_matrix(trial, LAYOUT_ROWS, between(trial, 1, 9), groups);
    Activations x[FEW_TOKENS];
    int tokens = few_tokens(x, trial, groups, TERNARY_LIMIT, kernels->prepare_rows);
    const int *some = some_of(trial, matrix.rows, &count);
    int *rows = buffer(trial, INPUT, count + LOOKAHEAD, sizeof *rows);
    for (int i = 0; i < count + LOOKAHEAD; i++)
        rows[i] = i < count ? some[i] : matrix.rows - 1;
    int32_t *sums = buffer(trial, INTEGERS, (size_t)tokens * count, sizeof *sums);
    kernels->matvec_rows(sums, &matrix, rows, count, x, tokens);
}

static void try_matvec_columns(const Kernels *kernels, Trial *trial) {
    int groups = between(trial, 1, 3), count;
    Matrix matrix = low_bit_matrix(trial, LAYOUT_COLUMNS, between(trial, 1, 700), groups);
    Activations x[FEW_TOKENS];
    int tokens = few_tokens(x, trial, groups, TERNARY_LIMIT, NULL);
    const int *columns = some_of(trial, matrix.columns, &count);
    int32_t *sums = buffer(trial, INTEGERS, 4 * matrix.stride * tokens, sizeof *sums);
    kernels->matvec_columns(sums, &matrix, columns, count, x, tokens);
}

static void try_matvec_signs(const Kernels *kernels, Trial *trial) {
    int groups = between(trial, 1, 7);
    Matrix matrix = low_bit_matrix(trial, LAYOUT_SIGNS, PANEL, groups);
    Activations x[FEW_TOKENS];
    int tokens = few_tokens(x, trial, groups, SIGN_LIMIT, kernels->prepare_signs);
    float *out = buffer(trial, FLOATS, (size_t)tokens * PANEL, sizeof *out);
    kernels->matvec_signs(out, &(Panel){.matrix = &matrix}, x, tokens);
}

static void try_matvec_fine(const Kernels *kernels, Trial *trial) {
    int groups = between(trial, 1, 3);
    Matrix matrix = low_bit_matrix(trial, LAYOUT_FINE_CODES, PANEL, groups);
    Activations x[FEW_TOKENS];
    int tokens = few_tokens(x, trial, groups, SIGN_LIMIT, kernels->prepare_fine);
    float *out = buffer(trial, FLOATS, (size_t)tokens * PANEL, sizeof *out);
    kernels->matvec_fine(out, &(Panel){.matrix = &matrix}, x, tokens);
}

static void try_dot_pairs(const Kernels *kernels, Trial *trial) {
    int m = between(trial, 1, 11), n = LANES * between(trial, 1, 12),
        k = 2 * between(trial, 1, 128);
    const int16_t *a = integers(trial, m * k, INT16_MAX, trial->values);
    const int16_t *b = integers(trial, k * n, INT16_MAX, trial->weights);
    kernels->dot_pairs(buffer(trial, INTEGERS, (size_t)m * n, sizeof(int32_t)), a, m,
                       &(PairMatrix){b, b, k, n, .is_int8 = between(trial, 0, 1)});
}

// ---- The kernels for many tokens. Scalar has none, so its matvec kernels define the result.

// Random activations give each q a few columns, and squeezing them gives some q many. Taking every
// int8 in turn, 13 times, makes the longest list.
static void try_matvec_sorted(const Kernels *kernels, Trial *trial) {
    avoid_code_3(trial);
    bool in_turn = trial->values == 3;
    int groups = in_turn ? 26 : between(trial, 1, 20), squeeze = between(trial, 0, 1) ? 1 : 9,
        count = 0;
    Matrix matrix = low_bit_matrix(trial, LAYOUT_COLUMNS, 4 * PANEL, groups);
    int16_t *q = integers(trial, matrix.columns, TERNARY_LIMIT, trial->values);
    int *columns = buffer(trial, SCRATCH, matrix.columns, sizeof *columns);
    for (int c = 0; c < matrix.columns; c++) {
        q[c] = (int16_t)(in_turn ? c % 256 - 128 : trial->values == 0 ? q[c] / squeeze : q[c]);
        if (q[c] != 0)
            columns[count++] = c;
    }
    void *prepared = buffer(trial, SCRATCH, 1, PREPARED_COLUMNS_SIZE(matrix.columns));
    int32_t *sums = buffer(trial, INTEGERS, (size_t)4 * PANEL, sizeof *sums);
    if (kernels == scalar) {
        scalar->matvec_columns(sums, &matrix, columns, count, &(Activations){q, NULL, NULL}, 1);
        return;
    }
    kernels->prepare_columns(prepared, &matrix, columns, count, q);
    kernels->matvec_sorted(sums, matrix.data, prepared, count % 2);
}

enum { LUT_GROUPS = 5 }; // at most

static void multiply_token(const LutTask *task, const Panel *panel, size_t token) {
    const Matrix *matrix = panel->matrix;
    int groups = matrix->columns / GROUP, count = MIN(PANEL, matrix->rows - panel->row);
    Activations x = {task->q + token * matrix->columns,
                     task->scales + token * (matrix->columns / matrix->input_group), NULL};
    float results[PANEL], scale = matrix->scale;
    if (matrix->layout == LAYOUT_ROWS) {
        scale *= x.scales[0];
        for (int r = 0; r < count; r++) {
            int32_t sum;
            scalar->matvec_rows(&sum, matrix, &(int){panel->row + r}, 1, &x, 1);
            results[r] = (float)sum;
        }
    } else if (matrix->layout == LAYOUT_CODES) {
        ByteGroup bytes[LUT_GROUPS];
        for (size_t g = 0; g < (size_t)groups; g++)
            bytes[g] = task->bytes[g * task->tokens + token];
        scalar->matmul_codes(results, (const CodeBlock *)panel_blocks(panel), groups, bytes, 1,
                             NULL);
    } else {
        (matrix->layout == LAYOUT_SIGNS ? scalar->matvec_signs : scalar->matvec_fine)(results,
                                                                                      panel, &x, 1);
    }
    for (int r = 0; r < count; r++)
        panel->out[token * matrix->rows + panel->row + r] = results[r] * scale;
}

static void try_matmul_lut(const Kernels *kernels, Trial *trial, Layout layout, int limit) {
    if (layout != LAYOUT_SIGNS)
        avoid_code_3(trial);
    int groups = between(trial, 1, LUT_GROUPS);
    Matrix matrix = low_bit_matrix(trial, layout, between(trial, 1, 2 * PANEL), groups);
    matrix.scale *= between(trial, 0, 3) ? 1 : 1e-40F;
    LutTask task = {.tokens = between(trial, 1, LUT_TOKENS + 12)};
    task.q = integers(trial, task.tokens * matrix.columns, limit, trial->values);
    task.scales = scales(trial, task.tokens * (matrix.columns / matrix.input_group), 1);
    if (layout == LAYOUT_CODES)
        task.bytes = byte_groups(trial, task.tokens * groups);
    float *out = buffer(trial, FLOATS, (size_t)task.tokens * matrix.rows, sizeof *out);
    for (int row = 0; row < matrix.rows; row += PANEL)
        task.panels[task.panel_count++] = (Panel){&matrix, row, out, NULL};
    size_t rows = (size_t)task.panel_count * PANEL;
    void *scratch = buffer(trial, SCRATCH, 1, LUT_TABLE_BYTES + rows * LUT_ROW_BYTES(&matrix));
    for (; kernels != scalar && task.first_token < task.tokens; task.first_token += LUT_TOKENS) {
        kernels->matmul_lut(&task, scratch);
        task.is_indexed = true;
    }
    for (int p = 0; kernels == scalar && p < task.panel_count; p++)
        for (int t = 0; t < task.tokens; t++)
            multiply_token(&task, &task.panels[p], t);
}

static void try_matmul_lut_rows(const Kernels *kernels, Trial *trial) {
    try_matmul_lut(kernels, trial, LAYOUT_ROWS, TERNARY_LIMIT);
}

static void try_matmul_lut_signs(const Kernels *kernels, Trial *trial) {
    try_matmul_lut(kernels, trial, LAYOUT_SIGNS, SIGN_LIMIT);
}

static void try_matmul_lut_codes(const Kernels *kernels, Trial *trial) {
    try_matmul_lut(kernels, trial, LAYOUT_CODES, TERNARY_LIMIT);
}

static void try_matmul_lut_fine(const Kernels *kernels, Trial *trial) {
    try_matmul_lut(kernels, trial, LAYOUT_FINE_CODES, SIGN_LIMIT);
}

// ---- The comparison with scalar.

typedef struct {
    const char *name;
    void (*run)(const Kernels *kernels, Trial *trial);
    int rounds;
} Comparison;

static const Comparison comparisons[] = {
    {"add", try_add, 4},
    {"rms_norm", try_rms_norm, 8},
    {"rope", try_rope, 8},
    {"gate_silu", try_gate_silu, 8},
    {"gate_relu2", try_gate_relu2, 8},
    {"quantize", try_quantize, 8},
    {"quantize_length", try_quantize_length, 8},
    {"softmax", try_softmax, 4},
    {"merge_softmax", try_merge_softmax, 2},
    {"dot_four", try_dot_four, 4},
    {"widen", try_widen, 2},
    {"hadamard8", try_hadamard8, 2},
    {"walsh_hadamard", try_walsh_hadamard, 1},
    {"gate_sigmoid", try_gate_sigmoid, 2},
    {"quantize_bytes", try_quantize_bytes, 8},
    {"convolve", try_convolve, 1},
    {"delta_rule", try_delta_rule, 1},
    {"matmul_codes", try_matmul_codes, 3},
    {"matmul_nibbles", try_matmul_nibbles, 2},
    {"take_codes", try_take_codes, 2},
    {"dot_f32", try_dot_f32, 16},
    {"dot_f16", try_dot_f16, 16},
    {"matvec_rows", try_matvec_rows, 8},
    {"matvec_columns", try_matvec_columns, 4},
    {"matvec_signs", try_matvec_signs, 4},
    {"dot_pairs", try_dot_pairs, 4},
    {"matvec_fine", try_matvec_fine, 2},
    {"matvec_sorted", try_matvec_sorted, 2},
    {"matmul_lut_rows", try_matmul_lut_rows, 2},
    {"matmul_lut_signs", try_matmul_lut_signs, 2},
    {"matmul_lut_codes", try_matmul_lut_codes, 1},
    {"matmul_lut_fine", try_matmul_lut_fine, 1},
};

static bool guards_hold(const Trial *trial) {
    bool ok = true;
    for (const Block *b = trial->buffers; b < trial->buffers + trial->count; b++)
        for (size_t i = 0; i < b->guard; i++)
            ok &= (b->data - b->guard)[i] == UNWRITTEN && b->data[b->size + i] == UNWRITTEN;
    return ok;
}

static bool same_buffers(const Block *a, const Block *b) {
    if (a->role != FLOATS)
        return a->role == SCRATCH || memcmp(a->data, b->data, a->size) == 0;
    const float *x = (const float *)a->data, *y = (const float *)b->data;
    bool same = true;
    for (size_t i = 0; i < a->size / sizeof *x; i++)
        same &= float_bits(x[i]) == float_bits(y[i]) || (isnan(x[i]) && isnan(y[i]));
    return same;
}

static void compare_with_scalar(const Comparison *comparison, int number) {
    Trial wanted = trial_start(number);
    comparison->run(scalar, &wanted);
    CHECKF(guards_hold(&wanted), "scalar writes out of bounds in trial %d", number);
    const Kernels *kernels;
    for (int set = 1; (kernels = kernels_available(set)); set++) {
        Trial got = trial_start(number);
        comparison->run(kernels, &got);
        CHECKF(guards_hold(&got), "%s writes out of bounds in trial %d", kernels->name, number);
        for (int i = 0; i < wanted.count; i++)
            CHECKF(same_buffers(&wanted.buffers[i], &got.buffers[i]),
                   "%s differs in buffer %d of trial %d", kernels->name, i, number);
        trial_free(&got);
    }
    trial_free(&wanted);
}

static void run_comparison(const Comparison *comparison) {
    for (int number = 0; number < comparison->rounds * PATTERNS * PATTERNS; number++)
        compare_with_scalar(comparison, number);
    if (!kernels_available(1))
        skip("this CPU runs only the scalar set");
    char name[64];
    snprintf(name, sizeof name, "%s_equals_scalar", comparison->name);
    report(name);
}

// ---- Two fast paths that show only in what they leave in the scratch memory.

static void avx512_leaves_a_narrow_tile_to_avx2(void) {
    const Kernels *sets[] = {kernels_choose("avx2", &(Error){""}),
                             kernels_choose("avx512", &(Error){""})};
    Trial trial = trial_start(0);
    Matrix matrix = low_bit_matrix(&trial, LAYOUT_SIGNS, PANEL, 1);
    LutTask task = {integers(&trial, 16 * GROUP, SIGN_LIMIT, 0), scales(&trial, 16, 1),
                    .tokens = 16, .panel_count = 1};
    task.panels[0] =
        (Panel){&matrix, 0, buffer(&trial, FLOATS, (size_t)16 * PANEL, sizeof(float)), NULL};
    void *scratch[2];
    for (int i = 0; i < 2; i++)
        sets[i]->matmul_lut(&task, scratch[i] = buffer(&trial, SCRATCH, 2, LUT_TABLE_BYTES));
    CHECK(memcmp(scratch[0], scratch[1], LUT_TABLE_BYTES) == 0);
    trial_free(&trial);
}

// SMMLA takes 8 activations of one token, then 8 of the next.
static void i8mm_takes_tokens_in_pairs(void) {
    const Kernels *i8mm = kernels_choose("i8mm", &(Error){""});
    Trial trial = trial_start(0);
    Matrix matrix = low_bit_matrix(&trial, LAYOUT_CODES, PANEL, 1);
    const ByteGroup *x = byte_groups(&trial, 4);
    int8_t *scratch = buffer(&trial, SCRATCH, PANEL, GROUP);
    float out[4 * PANEL];
    i8mm->matmul_codes(out, (const CodeBlock *)matrix.data, 1, x, 4, scratch);
    CHECK(memcmp(scratch, x[0].q, 8) == 0 && memcmp(scratch + 8, x[1].q, 8) == 0);
    trial_free(&trial);
}

// ---- Scalar against double precision.

enum {
    N = 208 // 13 times LANES
};

#define CHECK_NEAR(got, wanted, error)                                                             \
    CHECKF(fabs((double)(got) - (wanted)) <= (error), "%s is %.17g, not %.17g", #got,              \
           (double)(got), (double)(wanted))

static void fill(float *x, int n, double size) {
    for (int i = 0; i < n; i++)
        x[i] = (float)((random_bits() / 0x1p31 - 1) * size);
}

static double half_value(int half) {
    int exponent = half >> 10 & 31, fraction = half & 1023;
    double size = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
    if (exponent == 31)
        size = fraction ? NAN : INFINITY;
    return half >> 15 ? -size : size;
}

static void half_to_float_is_exact_for_every_value(void) {
    for (int half = 0; half < 1 << 16; half++) {
        float got = half_to_float((uint16_t)half), wanted = (float)half_value(half);
        CHECKF(isnan(wanted) ? isnan(got) : float_bits(got) == float_bits(wanted), "0x%04x", half);
    }
}

static void exp_float_is_within_two_units(void) {
    for (int i = -64000; i <= 88000; i++) {
        float x = (float)i / 1000;
        double wanted = exp(x);
        CHECK_NEAR(exp_float(x), wanted, ldexp(2, ilogb(wanted) - 23));
    }
    CHECK(exp_float(0) == 1 && isnan(exp_float(NAN)));
    CHECK(exp_float(-64.01F) == 0 && exp_float(-1e30F) == 0 && exp_float(-INFINITY) == 0);
    CHECK_NEAR(exp_float(1e30F), exp(88), 1e32);
}

static void portable_functions_match_the_c_library(void) {
    for (int i = -5000; i <= 5000; i++) {
        double x = i / 7.3, angle = i * abs(i) / 191.0, sine, cosine;
        CHECK_NEAR(portable_exp(x), exp(x), exp(x) * 4e-16 * (2 + fabs(x)));
        CHECK_NEAR(portable_log(exp(x)), log(exp(x)), 4e-16 * (2 + fabs(x)));
        portable_sincos(angle, &sine, &cosine);
        CHECK_NEAR(sine, sin(angle), 4e-16 * (2 + fabs(angle)) + 1e-15);
        CHECK_NEAR(cosine, cos(angle), 4e-16 * (2 + fabs(angle)) + 4e-15);
    }
    CHECK(portable_exp(0) == 1 && portable_log(1) == 0);
}

static void add_and_merge_match_doubles(void) {
    float x[N], y[N], sum[N], merged[N];
    int32_t sums[N];
    fill(x, N, 1);
    fill(y, N, 1);
    for (int i = 0; i < N; i++)
        sums[i] = (int32_t)random_bits();
    scalar->add(memcpy(sum, x, sizeof x), y, N);
    Softmax whole = {.peak = 1, .total = 3}, part = {.peak = 1.25F, .total = 2, .scale = 0x1p-31F};
    scalar->merge_softmax(memcpy(merged, x, sizeof x), &whole, sums, &part, 1, N);
    CHECK_NEAR(whole.peak, 1.25, 0);
    CHECK_NEAR(whole.total, 3 * exp(-0.25) + 2, 1e-6);
    for (int i = 0; i < N; i++) {
        CHECK_NEAR(sum[i], (double)x[i] + y[i], 2e-7);
        CHECK_NEAR(merged[i], x[i] * exp(-0.25) + sums[i] * 0x1p-31, 3e-7);
    }
}

static void float_dot_products_match_doubles(void) {
    float row[N], x[N];
    uint16_t halves[N];
    fill(row, N, 1);
    fill(x, N, 1);
    double of_floats = 0, of_halves = 0;
    for (int n = 1; n <= N; n++) {
        halves[n - 1] = (uint16_t)(random_bits() & 0xbbff); // below 1
        of_floats += (double)row[n - 1] * x[n - 1];
        of_halves += half_value(halves[n - 1]) * x[n - 1];
        if (n % LANES == 0) {
            CHECK_NEAR(scalar->dot_f32(row, x, n), of_floats, 1e-5);
            CHECK_NEAR(scalar->dot_f16(halves, x, n), of_halves, 1e-5);
        }
    }
}

static void rms_norm_matches_doubles(void) {
    static const double sizes[] = {1, 1e6, 1e-3, 0}; // epsilon matters for the last two
    for (size_t s = 0; s < COUNT(sizes); s++) {
        float x[N], weight[N], out[N];
        fill(x, N, sizes[s]);
        fill(weight, N, 1);
        double squares = 0;
        for (int i = 0; i < N; i++)
            squares += (double)x[i] * x[i];
        scalar->rms_norm(out, x, weight, N, 1e-5F);
        for (int i = 0; i < N; i++)
            CHECK_NEAR(out[i], x[i] / sqrt(squares / N + 1e-5) * weight[i], 1e-6);
    }
}

static void rope_adds_the_angle_to_each_point(void) {
    float head[N], cosines[N / 2], sines[N / 2];
    for (int i = 0; i < N / 2; i++) {
        head[i] = (float)(3 * cos(i));
        head[i + N / 2] = (float)(3 * sin(i));
        cosines[i] = (float)cos(0.3 * i);
        sines[i] = (float)sin(0.3 * i);
    }
    scalar->rope(head, cosines, sines, N / 2);
    for (int i = 0; i < N / 2; i++) {
        CHECK_NEAR(head[i], 3 * cos(1.3 * i), 1e-6);
        CHECK_NEAR(head[i + N / 2], 3 * sin(1.3 * i), 1e-6);
    }
}

static void gates_match_doubles(void) {
    for (int size = 1; size <= 1000; size *= 10) {
        float gate[N], up[N], silu[N], relu2[N];
        fill(gate, N, size);
        fill(up, N, 1);
        scalar->gate_silu(memcpy(silu, gate, sizeof gate), up, N);
        scalar->gate_relu2(memcpy(relu2, gate, sizeof gate), up, N);
        for (int i = 0; i < N; i++) {
            double smooth = gate[i] / (1 + exp(-gate[i])) * up[i];
            double squared = pow(fmax(gate[i], 0), 2) * up[i];
            CHECK_NEAR(silu[i], smooth, 5e-7 * fabs(smooth) + 1e-30);
            CHECK_NEAR(relu2[i], squared, 2e-7 * fabs(squared));
        }
    }
}

static void quantize_scales_each_group_to_the_limit(void) {
    static const double sizes[] = {1, 3e38, 1e-3, 1e-6, 1e-40, 0};
    float x[COUNT(sizes)][N], group_scales[COUNT(sizes)];
    int16_t q[COUNT(sizes)][N];
    for (size_t g = 0; g < COUNT(sizes); g++)
        fill(x[g], N, sizes[g]);
    scalar->quantize((int16_t *)q, group_scales, (float *)x, COUNT(sizes) * N, N, 127);
    for (size_t g = 0; g < COUNT(sizes); g++) {
        float largest = 1e-5F;
        for (int i = 0; i < N; i++) // with fmax here, gcc 12 for AArch64 crashes
            largest = MAX(largest, fabsf(x[g][i]));
        double scale = largest / 127.0;
        CHECK_NEAR(group_scales[g], scale, 2e-7 * scale);
        for (int i = 0; i < N; i++)
            CHECK_NEAR(q[g][i], x[g][i] / scale, 0.5001);
    }
}

static void quantize_rounds_ties_to_even(void) {
    static const float x[LANES] = {-127, 0.5F, 1.5F, 2.5F, -0.5F, -1.5F, -2.5F, 126.5F};
    static const int16_t wanted[LANES] = {-127, 0, 2, 2, 0, -2, -2, 126};
    int16_t q[LANES];
    float scale;
    scalar->quantize(q, &scale, x, LANES, LANES, 127);
    CHECK(scale == 1 && memcmp(q, wanted, sizeof q) == 0);
}

// A vector with one large element comes closest to the end of an int16.
static void quantize_length_scales_to_32767(void) {
    for (int trial = 0; trial < 200; trial++) {
        float x[N] = {0};
        int16_t q[N];
        fill(x, trial % 2 ? N : 1, pow(10, trial % 17 - 4));
        double squares = 1e-20;
        for (int i = 0; i < N; i++)
            squares += (double)x[i] * x[i];
        double scale = sqrt(squares) / 32767;
        CHECK_NEAR(scalar->quantize_length(q, x, N), scale, 4e-7 * scale);
        for (int i = 0; i < N; i++)
            CHECK_NEAR(q[i], x[i] / scale, 0.51);
    }
}

static void check_softmax(int count, float query_scale, int32_t lowest_dot) {
    int32_t dots[KV_BLOCK];
    int16_t weights[KV_BLOCK];
    float key_scales[KV_BLOCK], value_scales[KV_BLOCK];
    double scores[KV_BLOCK], peak = -INFINITY, total = 0, sum = 0;
    for (int i = 0; i < KV_BLOCK; i++) { // the scores are exact even as floats
        dots[i] = lowest_dot + (int32_t)(random_bits() % 1000);
        key_scales[i] = i < count ? (float)(1 + random_bits() % 8) / 8 : NAN;
        value_scales[i] = i < count ? (float)(1 + random_bits() % 100) / 1000 : NAN;
        scores[i] = (double)dots[i] * key_scales[i] * query_scale;
        peak = fmax(peak, scores[i]);
    }
    for (int i = 0; i < KV_BLOCK; i++) {
        total += i < count ? exp(scores[i] - peak) : 0;
        sum += scores[i] = i < count ? exp(scores[i] - peak) * value_scales[i] : 0;
    }
    Softmax got;
    scalar->softmax(&got, weights,
                    &(Scores){dots, &query_scale, key_scales, value_scales, &count, 1});
    CHECK_NEAR(got.peak, peak, 0);
    CHECK_NEAR(got.total, total, 1e-6 * total);
    CHECK_NEAR(got.scale, sum / 32767, 1e-6 * sum / 32767);
    for (int i = 0; i < KV_BLOCK; i++)
        CHECK_NEAR(weights[i], scores[i] / sum * 32767, 0.52);
}

static void softmax_matches_doubles(void) {
    for (int count = 1; count <= KV_BLOCK; count++) {
        check_softmax(count, 0x1p-7F, -500);
        check_softmax(count, 0x1p-7F, -2000); // all below zero
        check_softmax(count, 0x1p20F, -500);  // far beyond the range of e^x
    }
}

static void check_dot_pairs(bool is_int8) {
    enum { ROWS = 3, COLUMNS = 48, DEPTH = 10 };
    int16_t a[ROWS][DEPTH], pairs[DEPTH / 2][COLUMNS][2];
    int8_t bytes[DEPTH / 2][COLUMNS][2];
    int32_t out[ROWS][COLUMNS];
    for (int i = 0; i < DEPTH; i++) {
        for (int r = 0; r < ROWS; r++)
            a[r][i] = (int16_t)((int16_t)random_bits() / 8);
        for (int c = 0; c < COLUMNS; c++) {
            pairs[i / 2][c][i % 2] = (int16_t)((int16_t)random_bits() / (is_int8 ? 256 : 1));
            bytes[i / 2][c][i % 2] = (int8_t)pairs[i / 2][c][i % 2];
        }
    }
    const void *b = is_int8 ? (void *)bytes : (void *)pairs;
    scalar->dot_pairs((int32_t *)out, (int16_t *)a, ROWS,
                      &(PairMatrix){b, b, DEPTH, COLUMNS, is_int8});
    for (int r = 0; r < ROWS; r++)
        for (int c = 0; c < COLUMNS; c++) {
            double sum = 0;
            for (int i = 0; i < DEPTH; i++)
                sum += (double)a[r][i] * pairs[i >> 1][c][i & 1];
            CHECK_NEAR(out[r][c], sum, 0);
        }
}

static void dot_pairs_is_a_matrix_product(void) {
    check_dot_pairs(false);
    check_dot_pairs(true);
}

static void sets_are_chosen_by_name_and_the_last_by_default(void) {
    Error error;
    const Kernels *last = NULL;
    for (int i = 0; kernels_available(i); i++) {
        last = kernels_available(i);
        CHECK(kernels_choose(last->name, &error) == last);
    }
    CHECK(strcmp(scalar->name, "scalar") == 0 && kernels_choose(NULL, &error) == last);
    CHECK(!kernels_choose("mmx", &error) && strstr(error.message, "\"mmx\"") &&
          strstr(error.message, " scalar"));
}

static void walsh_hadamard_has_sylvesters_signs(void) {
    enum { N = 128 };
    for (unsigned j = 0; j < N; j++) {
        float x[N] = {0};
        x[j] = 1;
        scalar->walsh_hadamard(x, N);
        for (unsigned i = 0; i < N; i++)
            CHECK(x[i] == (__builtin_parity(i & j) ? -1 : 1));
    }
}

// Each subgroup is ten times smaller than the one before, down to where the multiplier is 1.
static void each_subgroup_is_rounded_on_its_own_scale(void) {
    float x[GROUP];
    ByteGroup group;
    for (int i = 0; i < GROUP; i++)
        x[i] = sinf((float)i) * powf(10, (float)-(i / SUBGROUP % 3));
    scalar->quantize_bytes(&group, x);
    int sum = 0;
    for (int i = 0; i < GROUP; i++) {
        int value = group.q[i] * group.multipliers[i / SUBGROUP].value;
        double size = pow(10, -(i / SUBGROUP % 3)) + 1.0 / MAX_MULTIPLIER;
        CHECKF(fabs(value * (double)group.scale - x[i]) <= size / 253, "element %d", i);
        sum += value;
    }
    CHECK(sum == group.sum);
    x[77] = NAN;
    scalar->quantize_bytes(&group, x);
    CHECK(isnan(group.scale));
}

static void a_fading_state_never_becomes_subnormal(void) {
    static float state[DELTA_HEAD * DELTA_HEAD], in[DELTA_HEAD], out[DELTA_HEAD];
    for (int i = 0; i < DELTA_HEAD * DELTA_HEAD; i++)
        in[i % DELTA_HEAD] = state[i] = i % 2 ? 0.05F : -0.03F;
    for (int token = 0; token < 300; token++) {
        scalar->delta_rule(out, state, &(DeltaInput){in, in, in, .decay = 0.6F, .beta = 0}, 1);
        for (size_t i = 0; i < COUNT(state); i++)
            CHECK(state[i] == 0 || fabsf(state[i]) >= 0x1p-88F);
    }
    CHECK(fabsf(state[0]) < 1e-18F);
}

int main(void) {
    scalar = kernels_available(0);
    for (size_t i = 0; i < COUNT(comparisons); i++)
        run_comparison(&comparisons[i]);
    if (kernels_choose("avx512", &(Error){""}))
        RUN(avx512_leaves_a_narrow_tile_to_avx2);
    if (kernels_choose("i8mm", &(Error){""}))
        RUN(i8mm_takes_tokens_in_pairs);
    RUN(half_to_float_is_exact_for_every_value);
    RUN(exp_float_is_within_two_units);
    RUN(portable_functions_match_the_c_library);
    RUN(add_and_merge_match_doubles);
    RUN(float_dot_products_match_doubles);
    RUN(rms_norm_matches_doubles);
    RUN(walsh_hadamard_has_sylvesters_signs);
    RUN(each_subgroup_is_rounded_on_its_own_scale);
    RUN(a_fading_state_never_becomes_subnormal);
    RUN(rope_adds_the_angle_to_each_point);
    RUN(gates_match_doubles);
    RUN(quantize_scales_each_group_to_the_limit);
    RUN(quantize_rounds_ties_to_even);
    RUN(quantize_length_scales_to_32767);
    RUN(softmax_matches_doubles);
    RUN(dot_pairs_is_a_matrix_product);
    RUN(sets_are_chosen_by_name_and_the_last_by_default);
    return failed_tests > 0;
}
