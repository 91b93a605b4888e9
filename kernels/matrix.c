// Loads one tensor of a file as a Matrix, and reads single rows of it.
#include "matrix.h"

#include "base/maths.h"

#include <inttypes.h>
#include <math.h>

bool tensor_check(const GgufTensor *tensor, Error *error) {
    const Format *format = format_of(tensor->type);
    if (!format) {
        char names[256];
        list_formats(names, sizeof names);
        return FAIL(error, "tensor %.*s has the unsupported type %s (%" PRIu32 "); bitrun reads %s",
                    TEXT_ARGS(tensor->name), tensor_type_name(tensor->type), tensor->type, names);
    }
    if (tensor->shape[0] % format->weights != 0 || tensor->shape[0] > MAX_COLUMNS)
        return FAIL(error,
                    "tensor %.*s has rows of %" PRIu64 "; %s needs a multiple of %d up to %d",
                    TEXT_ARGS(tensor->name), tensor->shape[0], tensor_type_name(tensor->type),
                    format->weights, MAX_COLUMNS);
    return true;
}

// I2_S has its one scale as an f32 after the last row.
bool matrix_describe(Matrix *matrix, const File *file, const GgufTensor *tensor, Error *error) {
    const Format *format = format_of(tensor->type);
    *matrix = (Matrix){
        .layout = LAYOUT_FLOATS,
        .rows = (int)tensor->shape[1],
        .columns = (int)tensor->shape[0],
        .stride = (size_t)tensor->shape[0] / format->weights * format->bytes,
        .scale = 1,
        .group = GROUP,
        .input_group = GROUP,
        .format = format,
        .offset = tensor->offset,
    };
    uint64_t end = tensor->offset + (uint64_t)matrix->rows * matrix->stride;
    if (tensor->type == TENSOR_I2_S && !file_read(file, &matrix->scale, end, sizeof matrix->scale))
        return FAIL(error, CANNOT_READ);
    return isfinite(matrix->scale) || FAIL(error, SCALE_NOT_FINITE, TEXT_ARGS(tensor->name));
}

// ---- Loading

// Gives a matrix the layout and the sizes that it will have in memory.
static void choose_layout(Matrix *matrix, const Matrix *source, Use use, const Loader *loader) {
    uint32_t type = source->format->type;
    if (type == TENSOR_Q1_0) {
        matrix->layout = LAYOUT_SIGNS;
        matrix->stride = matrix->columns / GROUP * sizeof(SignBlock);
    } else if (!source->format->to_codes) {
        if (use != USE_DRAFT || source->columns % GROUP != 0)
            return;
        matrix->layout = LAYOUT_NIBBLES;
        matrix->stride = matrix->columns / 32 * sizeof(NibbleBlock);
    } else if (type != TENSOR_I2_S || loader->prefers_codes) {
        if (type == TENSOR_Q2_0 &&
            (source->columns % GROUP != 0 || has_two_scales(source, loader->pool)))
            matrix->group = Q2_0_WEIGHTS;
        bool fine = !loader->prefers_codes || matrix->group < GROUP;
        matrix->layout = fine ? LAYOUT_FINE_CODES : LAYOUT_CODES;
        matrix->stride = matrix->columns / matrix->group * code_block_size(matrix->group);
    } else {
        matrix->has_code_3 = has_code_3(source, loader->pool);
        matrix->input_group = matrix->columns;
        matrix->layout = use == USE_SPARSE_INPUT ? LAYOUT_COLUMNS : LAYOUT_ROWS;
        if (matrix->layout == LAYOUT_COLUMNS)
            matrix->stride = ROUND_UP((size_t)DIVIDE_UP(matrix->rows, 4), PANEL);
    }
}

static bool make_copy(Matrix *matrix, const Matrix *source, Text name, const Loader *loader,
                      Error *error) {
    bool by_columns = matrix->layout == LAYOUT_COLUMNS;
    int lines = by_columns ? matrix->columns + 1 : DIVIDE_UP(matrix->rows, PANEL);
    uint8_t *target = arena_alloc(loader->arena, lines, matrix->stride);
    matrix->data = target;
    if (loader->arena->failed)
        return FAIL_AS(MEMORY, error, "out of memory at tensor %.*s%s", TEXT_ARGS(name),
                       ADDRESS_HINT);
    bool found = target && rearrange(target, matrix, source, loader->pool);
    if (matrix->layout == LAYOUT_NIBBLES && found)
        return FAIL(error, NOT_FINITE, TEXT_ARGS(name));
    matrix->has_code_3 |= found;
    if (matrix->layout == LAYOUT_FINE_CODES)
        matrix->input_group = matrix->has_code_3 ? 32 : 64;
    return true;
}

// Of all weights, only Q2_0's scales decide how much room a layout takes.
static bool needs_weights(const GgufTensor *tensor, Use use, const Loader *loader) {
    if (use == USE_EMBEDDING)
        return !loader->file->mapped && !loader->arena->counts_only;
    return !loader->arena->counts_only || (loader->pool && tensor->type == TENSOR_Q2_0);
}

bool matrix_load(Matrix *matrix, const GgufTensor *tensor, Use use, const Loader *loader,
                 Error *error) {
    Matrix source;
    if (!matrix_describe(&source, loader->file, tensor, error))
        return false;
    if (needs_weights(tensor, use, loader) &&
        !(source.data = file_view(loader->file, tensor->offset, tensor->size, error)))
        return false;
    *matrix = source;
    if (use != USE_EMBEDDING)
        choose_layout(matrix, &source, use, loader);
    if (is_in_place(matrix))
        return true;
    bool ok = make_copy(matrix, &source, tensor->name, loader, error);
    file_release(loader->file, source.data);
    return ok;
}

// ---- Single rows

bool matrix_copy_row(const File *file, const Matrix *matrix, int row, void *to) {
    if (file->mapped || !matrix->data)
        return file_read(file, to, matrix->offset + (uint64_t)row * matrix->stride, matrix->stride);
    memcpy(to, matrix->data + row * matrix->stride, matrix->stride);
    return true;
}

// In these two, `row` counts from the start of the panel.
static void row_of_signs(float *out, const SignBlock *block, int row, int columns) {
    for (const float *end = out + columns; out < end; out += GROUP, block++) {
        float scale = half_to_float(block->scales[row]);
        for (int c = 0; c < GROUP; c++)
            out[c] = block->signs[c / 8][sign_place(row)] >> c % 8 & 1 ? scale : -scale;
    }
}

static void row_of_codes(float *out, const uint8_t *panel, int row, int columns, int group) {
    for (const float *end = out + columns; out < end; out += group) {
        const CodeBlock *block = (const CodeBlock *)panel;
        float scale = half_to_float(block->scales[row]);
        for (int c = 0; c < group; c++) {
            int code = (int)(block->words[c / SUBGROUP][row] >> (c % 4 * 8 + c / 4 % 4 * 2) & 3);
            out[c] = (float)(code - 1) * scale;
        }
        panel += code_block_size(group);
    }
}

bool matrix_row(const File *file, const Matrix *matrix, int row, float *out, void *buffer) {
    int n = matrix->columns;
    if (is_in_place(matrix)) {
        if (!matrix_copy_row(file, matrix, row, buffer))
            return false;
        format_decode(matrix->format, out, buffer, n);
    } else {
        const uint8_t *panel = matrix->data + row / PANEL * matrix->stride;
        if (matrix->layout == LAYOUT_SIGNS)
            row_of_signs(out, (const SignBlock *)panel, row % PANEL, n);
        else
            row_of_codes(out, panel, row % PANEL, n, matrix->group);
    }
    for (int i = 0; matrix->format->type == TENSOR_I2_S && i < n; i++)
        out[i] *= matrix->scale;
    return true;
}
