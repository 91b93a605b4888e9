// Matrix products from GGUF bytes to results, on every kernel set. The decoders here follow the
// descriptions of the formats and share no code with the engine.
#define _POSIX_C_SOURCE 200809L // mkstemp, nanosleep
#include "kernels/matmul.h"
#include "tests/helpers/gguf_builder.h"
#include "tests/helpers/test.h"

#include <math.h>
#include <time.h>
#include <unistd.h>

// ---- The formats. Weights are numbered through the whole tensor, which has `total` of them.

static int between(int low, int high) {
    return low + (int)(random_bits() % (uint32_t)(high - low + 1));
}

static void add_random_half(Bytes *bytes) {
    bytes_uint(bytes, (random_bits() & 0x83ff) | (uint32_t)between(13, 16) << 10, 2);
}

static void make_f32(Bytes *bytes, size_t total) {
    for (size_t i = 0; i < total; i++)
        bytes_add(bytes, &(float){(float)between(-9999, 9999) / 7777}, 4);
}

static void make_f16(Bytes *bytes, size_t total) {
    for (size_t i = 0; i < total; i++)
        add_random_half(bytes);
}

// The 28 bytes after the scale are not always zero in published files.
static void end_i2_s(Bytes *bytes, float scale) {
    bytes_add(bytes, &scale, 4);
    for (int i = 0; i < 28; i++)
        bytes_uint(bytes, 0xff, 1);
}

static void make_i2_s(Bytes *bytes, size_t total) {
    for (size_t i = 0; i < total / 4; i++) {
        uint32_t any = random_bits() & 0xff, threes = any & any >> 1 & 0x55;
        bytes_uint(bytes, any ^ threes << 1, 1);
    }
    end_i2_s(bytes, (float)between(100, 9999) / 7777);
}

// A single 3, in the last row, has to be found.
static void make_i2_s_code_3(Bytes *bytes, size_t total) {
    make_i2_s(bytes, total);
    bytes->data[total / 4 - (size_t)between(1, 32)] |= (uint8_t)(3 << 2 * between(0, 3));
}

static void make_q1_0(Bytes *bytes, size_t total) {
    for (size_t block = 0; block < total / 128; block++) {
        add_random_half(bytes);
        for (int i = 0; i < 4; i++)
            bytes_uint(bytes, random_bits(), 4);
    }
}

// Random blocks with the f16 scale at `scale`. With `ternary`, no pair of bits is 3.
static void make_blocks(Bytes *bytes, size_t blocks, int size, int scale, bool ternary) {
    for (size_t i = 0; i < blocks * size; i++) {
        uint32_t any = random_bits() & 0xff, threes = any & any >> 1 & 0x55;
        if ((int)(i % size) == scale)
            add_random_half(bytes);
        else if ((int)(i % size) != scale + 1)
            bytes_uint(bytes, ternary ? any ^ threes << 1 : any, 1);
    }
}

static void make_q2_0(Bytes *bytes, size_t total) {
    make_blocks(bytes, total / 64, 18, 0, true);
}

static void make_pq2_0_code_3(Bytes *bytes, size_t total) {
    make_blocks(bytes, total / 128, 34, 0, true);
    bytes->data[bytes->size - (size_t)between(1, 32)] |= (uint8_t)(3 << 2 * between(0, 3));
}

static void make_pq2_0(Bytes *bytes, size_t total) {
    make_blocks(bytes, total / 128, 34, 0, true);
}

// Both blocks of each 128 weights have the same scale.
static void make_q2_0_paired(Bytes *bytes, size_t total) {
    make_q2_0(bytes, total);
    for (size_t at = 0; at < bytes->size; at += 36)
        memcpy(bytes->data + at + 18, bytes->data + at, 2);
}

static void make_ptq1_0(Bytes *bytes, size_t total) {
    make_blocks(bytes, total / 128, 28, 26, false);
}

static void make_tq2_0(Bytes *bytes, size_t total) {
    make_blocks(bytes, total / 256, 66, 64, true);
}

static void make_tq1_0(Bytes *bytes, size_t total) {
    make_blocks(bytes, total / 256, 54, 52, false);
}

static void make_q8_0(Bytes *bytes, size_t total) {
    make_blocks(bytes, total / 32, 34, 0, false);
}

static double float_at(const uint8_t *bytes) {
    float value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

// For normal numbers only.
static double read_half(const uint8_t *bytes) {
    double size = ldexp(1024 + (bytes[1] & 3) * 256 + bytes[0], (bytes[1] >> 2 & 31) - 25);
    return bytes[1] >> 7 ? -size : size;
}

static double read_f32(const uint8_t *bytes, size_t total, size_t e) {
    (void)total;
    return float_at(bytes + 4 * e);
}

static double read_f16(const uint8_t *bytes, size_t total, size_t e) {
    (void)total;
    return read_half(bytes + 2 * e);
}

static double read_i2_s(const uint8_t *bytes, size_t total, size_t e) {
    int code = bytes[32 * (e / 128) + e % 32] >> (6 - 2 * (e % 128 / 32)) & 3;
    return (code - 1) * float_at(bytes + total / 4);
}

static double read_q1_0(const uint8_t *bytes, size_t total, size_t e) {
    (void)total;
    const uint8_t *block = bytes + 18 * (e / 128);
    return block[2 + e % 128 / 8] >> e % 8 & 1 ? read_half(block) : -read_half(block);
}

static double read_q2_0(const uint8_t *bytes, size_t total, size_t e) {
    (void)total;
    const uint8_t *block = bytes + 18 * (e / 64);
    return ((block[2 + e % 64 / 4] >> 2 * (e % 4) & 3) - 1) * read_half(block);
}

static double read_pq2_0(const uint8_t *bytes, size_t total, size_t e) {
    (void)total;
    const uint8_t *block = bytes + 34 * (e / 128);
    return ((block[2 + e % 128 / 4] >> 2 * (e % 4) & 3) - 1) * read_half(block);
}

static double read_tq2_0(const uint8_t *bytes, size_t total, size_t e) {
    (void)total;
    const uint8_t *block = bytes + 66 * (e / 256);
    size_t j = e % 256;
    return ((block[32 * (j / 128) + j % 32] >> 2 * (j % 128 / 32) & 3) - 1) * read_half(block + 64);
}

// The weight in digit k of a byte of TQ1_0 or PTQ1_0.
static int read_trit(uint8_t byte, size_t k) {
    return ((byte * (int[]){1, 3, 9, 27, 81}[k] & 255) * 3 >> 8) - 1;
}

static double read_tq1_0(const uint8_t *bytes, size_t total, size_t e) {
    (void)total;
    const uint8_t *block = bytes + 54 * (e / 256);
    size_t j = e % 256;
    size_t byte = j < 160 ? j % 32 : j < 240 ? 32 + (j - 160) % 16 : 48 + (j - 240) % 4;
    size_t k = j < 160 ? j / 32 : j < 240 ? (j - 160) / 16 : (j - 240) / 4;
    return read_trit(block[byte], k) * read_half(block + 52);
}

static double read_ptq1_0(const uint8_t *bytes, size_t total, size_t e) {
    (void)total;
    const uint8_t *block = bytes + 28 * (e / 128);
    size_t j = e % 128;
    size_t byte = j < 80 ? j % 16 : j < 120 ? 16 + (j - 80) % 8 : 24 + (j - 120) % 2;
    size_t k = j < 80 ? j / 16 : j < 120 ? (j - 80) / 8 : (j - 120) / 2;
    return read_trit(block[byte], k) * read_half(block + 26);
}

static double read_q8_0(const uint8_t *bytes, size_t total, size_t e) {
    (void)total;
    return (int8_t)bytes[34 * (e / 32) + 2 + e % 32] * read_half(bytes + 34 * (e / 32));
}

typedef struct {
    const char *name;
    uint32_t type;
    int unit;         // rows are a multiple of this long
    int limit, group; // activations become +-limit, with a scale a group (0: a token)
    void (*make)(Bytes *bytes, size_t total);
    double (*read)(const uint8_t *bytes, size_t total, size_t e);
} Coding;

enum {
    F32,
    F16,
    I2_S,
    I2_S_CODE_3,
    Q1_0,
    Q2_0,
    PQ2_0_CODE_3,
    PQ2_0,
};

static const Coding formats[] = {
    [F32] = {"f32", 0, 16, 1 << 20, 0, make_f32, read_f32},
    [F16] = {"f16", 1, 16, 1 << 20, 0, make_f16, read_f16},
    [I2_S] = {"i2_s", 36, 128, 127, 0, make_i2_s, read_i2_s},
    [I2_S_CODE_3] = {"i2_s_code_3", 36, 128, 127, 0, make_i2_s_code_3, read_i2_s},
    [Q1_0] = {"q1_0", 41, 128, 255, 128, make_q1_0, read_q1_0},
    [Q2_0] = {"q2_0", 42, 64, 255, 64, make_q2_0, read_q2_0},
    [PQ2_0_CODE_3] = {"pq2_0_code_3", 142, 128, 255, 32, make_pq2_0_code_3, read_pq2_0},
    [PQ2_0] = {"pq2_0", 142, 128, 255, 64, make_pq2_0, read_pq2_0},
    {"q2_0_paired", 42, 128, 255, 64, make_q2_0_paired, read_q2_0},
    {"ptq1_0", 143, 128, 255, 64, make_ptq1_0, read_ptq1_0},
    {"tq2_0", 35, 256, 255, 64, make_tq2_0, read_tq2_0},
    {"tq1_0", 34, 256, 255, 64, make_tq1_0, read_tq1_0},
    {"q8_0", 8, 32, 1 << 20, 0, make_q8_0, read_q8_0},
};

// ---- Loading and multiplying.

enum {
    MOST_TOKENS = 70,
    GUARD = 64, // floats on each side of an output
};

static const Use uses[] = {USE_DENSE, USE_SPARSE_INPUT};
static Cpu cpus[32]; // each kernel set, with 1 and with 3 threads
static int cpu_total;

typedef struct {
    const Coding *format;
    int rows, columns;
    bool prefers_codes;
    Bytes bytes; // of the tensor
    Bytes file;
    Arena arena;
    Matrix matrix;
} Weights;

static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory)
        abort();
    return memory;
}

static Weights random_weights(const Coding *format, int rows, int columns) {
    Weights weights = {.format = format, .rows = rows, .columns = columns};
    format->make(&weights.bytes, (size_t)rows * columns);
    return weights;
}

static double weight_at(const Weights *weights, size_t row, size_t column) {
    size_t total = (size_t)weights->rows * weights->columns;
    return weights->format->read(weights->bytes.data, total, row * weights->columns + column);
}

static Bytes file_of(const Weights *weights) {
    Builder builder = {0};
    builder_tensor(&builder, "w", weights->format->type, 2,
                   (uint64_t[]){weights->columns, weights->rows}, weights->bytes.data,
                   weights->bytes.size);
    return builder_finish(&builder);
}

static void must(bool ok, const Error *error) {
    if (!ok) {
        printf("FAIL setting up: %s\n", error->message);
        exit(1);
    }
}

static void load_from(Weights *weights, File *file, Use use) {
    Gguf gguf;
    Error error;
    must(gguf_read(&gguf, file, &error), &error);
    GgufTensor tensor = gguf.tensors[0];
    gguf_close(&gguf);
    Loader loader = {file, &weights->arena, .pool = cpus[1].pool, weights->prefers_codes};
    must(tensor_check(&tensor, &error), &error);
    must(matrix_load(&weights->matrix, &tensor, use, &loader, &error), &error);
}

// The file is on the heap, where a sanitizer knows its end.
static void load(Weights *weights, Use use) {
    free(weights->file.data);
    weights->file = file_of(weights);
    load_from(weights, &(File){.data = weights->file.data, .size = weights->file.size}, use);
}

static void weights_free(Weights *weights) {
    free(weights->bytes.data);
    free(weights->file.data);
    arena_free(&weights->arena);
}

// Fills the output and its guards with NaNs, so that a result that was never written shows.
static float *output_new(size_t count) {
    float *memory = allocate(count + (size_t)2 * GUARD, sizeof *memory);
    for (size_t i = 0; i < count + (size_t)2 * GUARD; i++)
        memory[i] = NAN;
    return memory + GUARD;
}

static void output_free(float *out, size_t count) {
    for (size_t i = 0; i < GUARD; i++)
        CHECKF(isnan((out - GUARD)[i]) && isnan(out[count + i]), "written outside the output");
    free(out - GUARD);
}

// Calls matmul on a copy of the input and a fresh workspace, so that a sanitizer sees overruns.
static void run_products(Cpu cpu, const float *in, int tokens, const Product *products, int count) {
    size_t columns = products->matrix->columns;
    float *copy = memcpy(allocate(tokens * columns, sizeof *in), in, tokens * columns * sizeof *in);
    Arena arena = {0};
    Workspace workspace;
    workspace_init(&workspace, cpu, tokens, (int)columns, &arena);
    if (pool_threads(cpu.pool) > 1)
        workspace.cache_bytes = 1 << 15; // so that small matrices are divided too
    matmul(&workspace, copy, tokens, products, count);
    arena_free(&arena);
    free(copy);
}

static float *product_of(Cpu cpu, const Weights *weights, const float *in, int tokens) {
    float *out = output_new((size_t)tokens * weights->rows);
    run_products(cpu, in, tokens, &(Product){&weights->matrix, out, NULL}, 1);
    return out;
}

// The activations are whole multiples of a scale, so quantization loses nothing and the tolerance
// can be tight. Token 1 is all zero, and every third token is mostly zero.
static float *random_inputs(const Weights *weights, int tokens) {
    int limit = weights->format->limit;
    int group = weights->format->group ? weights->format->group : weights->columns;
    float *in = allocate((size_t)tokens * weights->columns, sizeof *in);
    for (int first = 0; first < tokens * weights->columns; first += group) {
        int token = first / weights->columns;
        double scale = token == 1 ? 0 : between(300, 999) / 77.0 / limit;
        for (int i = 0; i < group; i++)
            if (token % 3 != 2 || between(0, 7) == 0)
                in[first + i] = (float)(between(-limit, limit) * scale);
        in[first + between(0, group - 1)] = (float)((between(0, 1) ? limit : -limit) * scale);
    }
    return in;
}

// Dequantizes and multiplies in double. Each input may be off by `rounding`.
static void check_with_doubles(const Weights *weights, const float *in, int tokens,
                               const float *out, double rounding) {
    size_t rows = weights->rows, columns = weights->columns;
    double *row = allocate(columns, sizeof *row);
    for (size_t r = 0; r < rows; r++) {
        for (size_t c = 0; c < columns; c++)
            row[c] = weight_at(weights, r, c);
        for (size_t t = 0; t < (size_t)tokens; t++) {
            double sum = 0, error = 0;
            for (size_t c = 0; c < columns; c++) {
                sum += row[c] * in[t * columns + c];
                error += fabs(row[c]) * (1e-6 * fabsf(in[t * columns + c]) + rounding);
            }
            CHECKF(fabs(out[t * rows + r] - sum) <= error,
                   "%s %zux%zu, token %zu, row %zu: %g, not %g", weights->format->name, rows,
                   columns, t, r, out[t * rows + r], sum);
        }
    }
    free(row);
}

// Multiplies with scalar, on one thread, token by token. Every other way must give these bits.
static float *one_by_one(const Weights *weights, const float *in, int tokens) {
    float *out = allocate((size_t)tokens * weights->rows, sizeof *out);
    Arena arena = {0};
    Workspace workspace;
    workspace_init(&workspace, cpus[0], 1, weights->matrix.columns, &arena);
    for (size_t t = 0; t < (size_t)tokens; t++)
        matmul(&workspace, in + t * weights->columns, 1,
               &(Product){&weights->matrix, out + t * weights->rows, NULL}, 1);
    arena_free(&arena);
    return out;
}

static void check_bits(Cpu cpu, const Weights *weights, int tokens, const float *got,
                       const float *wanted, const float *gate) {
    size_t count = (size_t)tokens * weights->rows, i = 0;
    while (i < count && ((gate && gate[i] <= 0) ||
                         (got[i] == wanted[i] && !signbit(got[i]) == !signbit(wanted[i]))))
        i++;
    CHECKF(i == count, "%s %dx%d in layout %d, %s, %d threads, %d tokens: output %zu differs",
           weights->format->name, weights->rows, weights->columns, (int)weights->matrix.layout,
           cpu.kernels->name, pool_threads(cpu.pool), tokens, i);
}

// Checks one shape with every use, kernel set, thread count and token count. The list of token
// counts ends with 0.
static void check_shape(const Coding *format, int rows, int units, const int *token_counts) {
    int most = 0;
    for (const int *tokens = token_counts; *tokens; tokens++)
        most = MAX(most, *tokens);
    Weights weights = random_weights(format, rows, units * format->unit);
    load(&weights, USE_DENSE);
    float *in = random_inputs(&weights, most), *wanted = one_by_one(&weights, in, most);
    check_with_doubles(&weights, in, most, wanted, 0);
    for (size_t u = 0; u < COUNT(uses); u++) {
        Layout dense = weights.matrix.layout;
        load(&weights, uses[u]);
        bool seen = u > 0 && weights.matrix.layout == dense; // then one token count is enough
        for (const int *tokens = token_counts; *tokens && !(seen && tokens > token_counts);
             tokens++)
            for (const Cpu *cpu = cpus; cpu < cpus + cpu_total; cpu++) {
                float *got = product_of(*cpu, &weights, in, *tokens);
                check_bits(*cpu, &weights, *tokens, got, wanted, NULL);
                output_free(got, (size_t)*tokens * rows);
            }
    }
    free(in);
    free(wanted);
    weights_free(&weights);
}

// ---- Tests of each format.

static void odd_shapes(const Coding *format) {
    static const int tokens[] = {1, 2, 5, 8, 11, 17, 31, 32, 33, MOST_TOKENS, 0};
    check_shape(format, 1, 5, tokens);
    check_shape(format, 63, 2, tokens);
    check_shape(format, 65, 3, tokens);
    check_shape(format, 151, 1, tokens);
}

static void several_tiles_of_rows(const Coding *format) {
    check_shape(format, LUT_PANELS * PANEL + 65, 1, (int[]){1, 29, 0});
}

static void long_rows(const Coding *format) {
    check_shape(format, 3, 23, (int[]){1, 29, 0});
}

static void any_input_is_within_its_rounding(const Coding *format) {
    Weights weights = random_weights(format, 65, format->unit);
    load(&weights, USE_DENSE);
    float *in = allocate(weights.columns, sizeof *in);
    for (int c = 0; c < weights.columns; c++)
        in[c] = (float)(random_bits() / 0x1p31 - 1);
    float *out = one_by_one(&weights, in, 1);
    check_with_doubles(&weights, in, 1, out, 0.5 / format->limit);
    free(in);
    free(out);
    weights_free(&weights);
}

static void open_as_file(File *file, const Weights *weights, bool map) {
    char path[512];
    const char *directory = getenv("TMPDIR");
    snprintf(path, sizeof path, "%s/bitrun-XXXXXX", directory ? directory : "/tmp");
    Bytes bytes = file_of(weights);
    Error error = {"cannot write a temporary file"};
    int descriptor = mkstemp(path);
    must(descriptor >= 0 && write(descriptor, bytes.data, bytes.size) == (ssize_t)bytes.size,
         &error);
    close(descriptor);
    must(file_open(file, path, map, &error), &error);
    unlink(path);
    free(bytes.data);
}

static void check_rows(const Weights *weights, const File *file) {
    float *row = output_new(weights->columns), *buffer = output_new(weights->columns);
    for (int r = 0; r < weights->rows; r++) {
        bool same = matrix_row(file, &weights->matrix, r, row, buffer);
        for (int c = 0; c < weights->columns; c++)
            same &= row[c] == weight_at(weights, r, c);
        CHECKF(same, "row %d of a %s file", r, file->mapped ? "mapped" : "read");
    }
    output_free(row, weights->columns);
    output_free(buffer, weights->columns);
}

// A file that is read is closed after loading, so the matrix must hold all that it needs.
static void from_mapped_and_read_files(const Coding *format) {
    Weights weights = random_weights(format, 301, 3 * format->unit);
    float *in = random_inputs(&weights, 1);
    for (size_t i = 0; i < 2 * (COUNT(uses) + 1); i++) {
        Use use = i / 2 < COUNT(uses) ? uses[i / 2] : USE_EMBEDDING;
        File file;
        open_as_file(&file, &weights, i % 2);
        load_from(&weights, &file, use);
        file_detach(&file);
        if (weights.matrix.layout != LAYOUT_COLUMNS)
            check_rows(&weights, &file);
        if (use != USE_EMBEDDING) {
            float *out = one_by_one(&weights, in, 1);
            check_with_doubles(&weights, in, 1, out, 0);
            free(out);
        }
        file_close(&file);
    }
    free(in);
    weights_free(&weights);
}

static void run_for(const Coding *format, void (*test)(const Coding *), const char *name) {
    char full_name[128];
    snprintf(full_name, sizeof full_name, "%s_%s", format->name, name);
    test(format);
    report(full_name);
}

#define RUN_FOR(format, test) run_for(format, test, #test)

// ---- Several products in one call.

typedef struct {
    int format, rows;
    Use use;
    bool gated; // by the product before it
} Part;

enum { MOST_PARTS = 14 };

static void check_call(Cpu cpu, const Part *parts, int count, const Weights *weights,
                       const float *in, int tokens, float *const *wanted) {
    Product products[MOST_PARTS] = {0};
    for (int i = 0; i < count; i++)
        products[i] = (Product){&weights[i].matrix, output_new((size_t)tokens * parts[i].rows),
                                parts[i].gated ? products[i - 1].out : NULL};
    for (int i = 0; i < count; i++) // a gate that is read too early is closed
        for (int j = 0; j < tokens * parts[i].rows; j++)
            products[i].out[j] = -1;
    run_products(cpu, in, tokens, products, count);
    for (int i = 0; i < count; i++)
        check_bits(cpu, &weights[i], tokens, products[i].out, wanted[i], products[i].gate);
    for (int i = 0; i < count; i++)
        output_free(products[i].out, (size_t)tokens * parts[i].rows);
}

// Each product must give what it gives alone.
static void check_together(const Part *parts, int count) {
    static const int token_counts[] = {1, 3, 17, 35}, most = 35;
    Weights weights[MOST_PARTS];
    float *wanted[MOST_PARTS], *in = NULL;
    for (int i = 0; i < count; i++) {
        weights[i] = random_weights(&formats[parts[i].format], parts[i].rows, 3 * 128);
        load(&weights[i], parts[i].use);
        in = in ? in : random_inputs(&weights[i], most);
        wanted[i] = one_by_one(&weights[i], in, most);
    }
    for (const Cpu *cpu = cpus; cpu < cpus + cpu_total; cpu++)
        for (size_t t = 0; t < COUNT(token_counts); t++)
            check_call(*cpu, parts, count, weights, in, token_counts[t], wanted);
    for (int i = 0; i < count; i++) {
        free(wanted[i]);
        weights_free(&weights[i]);
    }
    free(in);
}

static void products_of_mixed_formats_share_a_call(void) {
    static const Part parts[] = {
        {Q1_0, 65, USE_DENSE, false},        {Q1_0, 1, USE_DENSE, false},
        {I2_S, 65, USE_DENSE, false},        {I2_S_CODE_3, 3, USE_DENSE, false},
        {I2_S, 63, USE_DENSE, false},        {I2_S, 5, USE_SPARSE_INPUT, false},
        {I2_S, 70, USE_SPARSE_INPUT, false}, {F16, 3, USE_DENSE, false},
        {F16, 65, USE_DENSE, false},         {F32, 2, USE_DENSE, false},
        {Q1_0, 7, USE_DENSE, false},         {PQ2_0, 65, USE_DENSE, false},
        {Q2_0, 5, USE_DENSE, false},         {PQ2_0_CODE_3, 9, USE_DENSE, false},
    };
    check_together(parts, COUNT(parts));
}

static void gated_products_are_right_where_the_gate_is_open(void) {
    static const Part parts[] = {
        {I2_S, 151, USE_DENSE, false}, {I2_S, 151, USE_DENSE, true}, {I2_S, 9, USE_DENSE, false},
        {Q1_0, 9, USE_DENSE, false},   {I2_S, 9, USE_DENSE, true},   {Q1_0, 9, USE_DENSE, true},
    };
    check_together(parts, COUNT(parts));
}

static void slow_matvec_rows(int32_t *sums, const Matrix *matrix, const int *rows, int count,
                             const Activations *x, int tokens) {
    nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
    cpus[0].kernels->matvec_rows(sums, matrix, rows, count, x, tokens);
}

// A slow kernel gives the other threads time to reach the second product.
static void a_gated_product_waits_for_its_gate(void) {
    static const Part parts[] = {{I2_S, 64, USE_DENSE, false}, {I2_S, 64, USE_DENSE, true}};
    Kernels slow = *cpus[0].kernels;
    slow.matvec_rows = slow_matvec_rows;
    Weights weights = random_weights(&formats[I2_S], 64, 128);
    load(&weights, USE_DENSE);
    float *in = random_inputs(&weights, 1), *wanted = one_by_one(&weights, in, 1);
    check_call((Cpu){&slow, cpus[1].pool}, parts, 2, (Weights[]){weights, weights}, in, 1,
               (float *[]){wanted, wanted});
    free(in);
    free(wanted);
    weights_free(&weights);
}

static void unusable_tensors_are_refused(void) {
    static const struct {
        uint32_t type;
        uint64_t columns;
        const char *message;
    } cases[] = {
        {19, 256, "unsupported type IQ1_S"},
        {36, 8640, "rows of 8640"},
        {1, 24, "rows of 24"},
        {41, 65536 + 128, "rows of 65664"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        GgufTensor tensor = {text_of("w"), cases[i].type, .shape = {cases[i].columns, 1, 1, 1}};
        Error error = {"accepted"};
        CHECKF(!tensor_check(&tensor, &error) && strstr(error.message, cases[i].message), "%s",
               error.message);
    }
}

// ---- Faults that other engines have shipped, with answers worked out by hand.

enum {
    ALL_MINUS = 0x00, // bytes of I2_S
    ALL_ZERO = 0x55,
    ALL_PLUS = 0xaa,
    ALL_TWO = 0xff,
    HALF_ONE = 0x3c00,
    HALF_EIGHTH = 0x3000,
};

static Weights ternary(int rows, int columns, uint8_t byte, float scale) {
    Weights weights = {.format = &formats[I2_S], .rows = rows, .columns = columns};
    for (int i = 0; i < rows * columns / 4; i++)
        bytes_uint(&weights.bytes, byte, 1);
    end_i2_s(&weights.bytes, scale);
    return weights;
}

static Weights one_bit(int rows, int columns, uint8_t byte, uint16_t scale) {
    Weights weights = {.format = &formats[Q1_0], .rows = rows, .columns = columns};
    for (int block = 0; block < rows * columns / 128; block++) {
        bytes_uint(&weights.bytes, scale, 2);
        for (int i = 0; i < 16; i++)
            bytes_uint(&weights.bytes, byte, 1);
    }
    return weights;
}

static void check_answer(Cpu cpu, const Weights *weights, const float *in, int tokens,
                         const double *wanted, double error) {
    float *got = product_of(cpu, weights, in, tokens);
    for (int i = 0; i < tokens * weights->rows; i++)
        CHECKF(fabs(got[i] - wanted[i % weights->rows]) <= error,
               "%s in layout %d, %d tokens: output %d is %.9g, not %.9g", cpu.kernels->name,
               (int)weights->matrix.layout, tokens, i, got[i], wanted[i % weights->rows]);
    output_free(got, (size_t)tokens * weights->rows);
}

// The input, alone and repeated to fill a tile, must give `wanted` in every way. Frees the weights.
static void expect(Weights weights, const float *x, const double *wanted, double error) {
    float *in = allocate((size_t)LUT_TOKENS * weights.columns, sizeof *in);
    for (size_t t = 0; t < LUT_TOKENS; t++)
        memcpy(in + t * weights.columns, x, weights.columns * sizeof *x);
    for (Use use = USE_DENSE; use <= USE_SPARSE_INPUT; use++) {
        load(&weights, use);
        for (const Cpu *cpu = cpus; cpu < cpus + cpu_total; cpu++) {
            check_answer(*cpu, &weights, in, 1, wanted, error);
            if (cpu->kernels->matmul_lut)
                check_answer(*cpu, &weights, in, LUT_TOKENS, wanted, error);
        }
    }
    free(in);
    weights_free(&weights);
}

// Like expect, for a single row and an input whose elements all equal `value`.
static void expect_sum(Weights weights, float value, double wanted, double error) {
    float *x = allocate(weights.columns, sizeof *x);
    for (int c = 0; c < weights.columns; c++)
        x[c] = value;
    expect(weights, x, &wanted, error);
    free(x);
}

static const float *counting_from(int first) {
    static float x[128];
    for (int c = 0; c < 128; c++)
        x[c] = (float)(first + c);
    return x;
}

static void every_kernel_set_writes_the_sum(void) {
    expect(ternary(1, 128, ALL_PLUS, 1), counting_from(0), (double[]){8128}, 0);
    expect(one_bit(1, 128, 0xff, HALF_ONE), counting_from(128), (double[]){24512}, 0);
}

static void each_of_128_weights_meets_its_own_activation(void) {
    Weights codes = ternary(128, 128, ALL_ZERO, 1), signs = one_bit(128, 128, 0, HALF_ONE);
    double of_codes[128], of_signs[128];
    for (int r = 0; r < 128; r++) {
        codes.bytes.data[32 * r + r % 32] = (uint8_t[]){0x95, 0x65, 0x59, 0x56}[r / 32];
        signs.bytes.data[18 * r + 2 + r / 8] = (uint8_t)(1 << r % 8);
        of_codes[r] = r - 127;
        of_signs[r] = 2 * (128 + r) - 24512;
    }
    expect(codes, counting_from(-127), of_codes, 0);
    expect(signs, counting_from(128), of_signs, 0);
}

static void a_byte_holds_weights_32_apart_highest_bits_first(void) {
    Weights weights = ternary(2, 128, ALL_ZERO, 1);
    weights.bytes.data[5] = 0x86;       // +1, -1, 0, +1
    weights.bytes.data[32 + 31] = 0x24; // -1, +1, 0, -1
    expect(weights, counting_from(0), (double[]){5 - 37 + 101, -31 + 63 - 127}, 0);
}

static void a_batch_equals_its_tokens_one_by_one(void) {
    check_shape(&formats[I2_S], 8, 2, (int[]){1, 2, 15, 16, 17, 33, 0});
    check_shape(&formats[Q1_0], 8, 2, (int[]){1, 2, 15, 16, 17, 33, 0});
}

static void a_long_row_does_not_overflow_16_bits(void) {
    expect_sum(ternary(1, 6912, ALL_PLUS, 1), 127, 877824, 0);
    expect_sum(ternary(1, 6912, ALL_PLUS, 1), -127, -877824, 0);
    expect_sum(ternary(1, 6912, ALL_MINUS, 1), 127, -877824, 0);
}

static void the_largest_same_sign_products_do_not_overflow(void) {
    expect_sum(ternary(1, 4096, ALL_PLUS, 1), 127, 520192, 0);
    expect_sum(ternary(1, 4096, ALL_TWO, 1), -127, -1040384, 0);
    expect_sum(ternary(1, 65536, ALL_TWO, 1), 127, 16646144, 0);
    expect_sum(ternary(1, 65536, ALL_PLUS, 1), 127, 8323072, 0);
    expect_sum(one_bit(1, 4096, 0xff, HALF_ONE), 255, 1044480, 0);
    expect_sum(one_bit(1, 4096, 0x00, HALF_ONE), 255, -1044480, 0);
}

static void minus_128_times_minus_one_is_plus_128(void) {
    static const float x[128] = {-128};
    expect(ternary(1, 128, ALL_MINUS, 1), x, (double[]){128}, 1e-4);
    expect(one_bit(1, 128, 0x00, HALF_ONE), x, (double[]){128}, 1e-4);
}

static void a_block_sum_below_one_is_not_truncated(void) {
    Weights weights = one_bit(1, 128, 0x0f, HALF_EIGHTH);
    weights.bytes.data[2] = 0x1f; // 65 times plus, 63 times minus
    expect_sum(weights, 1.6F, 0.4, 1e-7);
}

static void the_scale_after_the_codes_multiplies_the_output(void) {
    expect_sum(ternary(1, 256, ALL_PLUS, 0.37F), 1, 94.72, 2e-5);
}

static void a_ternary_row_of_zeros_gives_exactly_zero(void) {
    float x[384];
    for (size_t c = 0; c < COUNT(x); c++)
        x[c] = (float)between(1, 99999) / 777;
    expect(ternary(1, COUNT(x), ALL_ZERO, 0.37F), x, (double[]){0}, 0);
}

static void batches_around_32_tokens_stay_inside_their_buffers(void) {
    for (size_t f = 0; f < COUNT(formats); f++)
        check_shape(&formats[f], 5, 3, (int[]){31, 32, 33, 0});
}

static void a_batch_may_take_several_rounds(void) {
    static const int tokens[] = {MANY_TOKENS + 1, 2 * MANY_TOKENS + 15, 0};
    check_shape(&formats[F16], 5, 3, tokens);
    check_shape(&formats[I2_S], 5, 1, tokens);
    check_shape(&formats[Q1_0], 5, 1, tokens);
    check_shape(&formats[PQ2_0], 5, 1, tokens);
}

// Each way must give the bits of scalar's tokens one by one. Frees the weights.
static void check_every_cpu(Weights weights, float *in, int tokens) {
    float *wanted = one_by_one(&weights, in, tokens);
    for (const Cpu *cpu = cpus; cpu < cpus + cpu_total; cpu++) {
        float *got = product_of(*cpu, &weights, in, tokens);
        check_bits(*cpu, &weights, tokens, got, wanted, NULL);
        output_free(got, (size_t)tokens * weights.rows);
    }
    free(wanted);
    free(in);
    weights_free(&weights);
}

// No input is above 13, so ByteGroups round it by less than 13 / 250.
static void two_bit_formats_can_take_byte_inputs(void) {
    for (const Coding *format = formats; format < formats + COUNT(formats); format++) {
        if (!format_of(format->type)->to_codes || format == &formats[Q2_0])
            continue;
        Weights weights = random_weights(format, 65, 2 * format->unit);
        weights.prefers_codes = true;
        load(&weights, USE_DENSE);
        CHECK(weights.matrix.layout == LAYOUT_CODES);
        float *in = random_inputs(&weights, 35), *out = one_by_one(&weights, in, 1);
        check_with_doubles(&weights, in, 1, out, 13.0 / 250);
        free(out);
        check_every_cpu(weights, in, 35);
    }
}

static void each_round_transforms_its_own_inputs(void) {
    static const int kinds[] = {F32, I2_S, PQ2_0};
    for (size_t i = 0; i < COUNT(kinds); i++) {
        Weights weights = random_weights(&formats[kinds[i]], 3, 128);
        load(&weights, USE_DENSE);
        weights.matrix.input = (InputTransform){counting_from(1), 1e-5F, counting_from(1), 64};
        check_every_cpu(weights, random_inputs(&weights, MANY_TOKENS + 3), MANY_TOKENS + 3);
    }
}

// Quantizing a NaN gives its payload, which is outside the range that the kernels count on.
static void any_nan_reaches_only_its_own_tokens_output(void) {
    static const uint32_t nans[] = {0x7fc00000, 0x7fc00080, 0x7fc00100, 0xffc08000};
    static const int kinds[] = {I2_S, Q1_0, PQ2_0};
    for (size_t i = 0; i < 2 * COUNT(kinds); i++) {
        Weights weights = random_weights(&formats[kinds[i / 2]], 1, 384);
        weights.prefers_codes = i == 5;
        load(&weights, uses[i % 2]);
        float *in = random_inputs(&weights, LUT_TOKENS),
              *sound = one_by_one(&weights, in, LUT_TOKENS);
        for (size_t t = 0; t < COUNT(nans); t++)
            memcpy(in + t * weights.columns + 7, &nans[t], sizeof *in);
        for (const Cpu *cpu = cpus; cpu < cpus + cpu_total; cpu++) {
            float *got = product_of(*cpu, &weights, in, LUT_TOKENS);
            for (size_t t = 0; t < LUT_TOKENS; t++)
                CHECKF(t < COUNT(nans) ? isnan(got[t]) : got[t] == sound[t], "%s: token %zu",
                       cpu->kernels->name, t);
            output_free(got, LUT_TOKENS);
        }
        free(in);
        free(sound);
        weights_free(&weights);
    }
}

// SiLU would let part of a negative gate through. Behind a closed gate, `up` may hold anything.
static void squared_relu_turns_a_negative_gate_into_zero(void) {
    static const float up[16] = {5, NAN, INFINITY, 5, 2, -8}, wanted[16] = {0, 0, 0, 0, 18, -2};
    for (const Cpu *cpu = cpus; cpu < cpus + cpu_total; cpu++) {
        float gate[16] = {-1, -3, 0, -1e-9F, 3, 0.5F};
        cpu->kernels->gate_relu2(gate, up, 16);
        for (int i = 0; i < 16; i++)
            CHECKF(gate[i] == wanted[i], "%s: element %d is %g", cpu->kernels->name, i, gate[i]);
    }
}

int main(void) {
    Error error;
    Pool *one = pool_create(1, &error), *three = pool_create(3, &error);
    must(one && three, &error);
    for (int i = 0; kernels_available(i); i++) {
        cpus[cpu_total++] = (Cpu){kernels_available(i), one};
        cpus[cpu_total++] = (Cpu){kernels_available(i), three};
    }
    for (const Coding *format = formats; format < formats + COUNT(formats); format++) {
        RUN_FOR(format, odd_shapes);
        RUN_FOR(format, several_tiles_of_rows);
        RUN_FOR(format, long_rows);
        RUN_FOR(format, any_input_is_within_its_rounding);
        RUN_FOR(format, from_mapped_and_read_files);
    }
    RUN(products_of_mixed_formats_share_a_call);
    RUN(gated_products_are_right_where_the_gate_is_open);
    RUN(a_gated_product_waits_for_its_gate);
    RUN(unusable_tensors_are_refused);
    RUN(every_kernel_set_writes_the_sum);
    RUN(each_of_128_weights_meets_its_own_activation);
    RUN(a_byte_holds_weights_32_apart_highest_bits_first);
    RUN(a_batch_equals_its_tokens_one_by_one);
    RUN(a_long_row_does_not_overflow_16_bits);
    RUN(the_largest_same_sign_products_do_not_overflow);
    RUN(minus_128_times_minus_one_is_plus_128);
    RUN(a_block_sum_below_one_is_not_truncated);
    RUN(the_scale_after_the_codes_multiplies_the_output);
    RUN(a_ternary_row_of_zeros_gives_exactly_zero);
    RUN(batches_around_32_tokens_stay_inside_their_buffers);
    RUN(a_batch_may_take_several_rounds);
    RUN(two_bit_formats_can_take_byte_inputs);
    RUN(each_round_transforms_its_own_inputs);
    RUN(any_nan_reaches_only_its_own_tokens_output);
    RUN(squared_relu_turns_a_negative_gate_into_zero);
    pool_destroy(one);
    pool_destroy(three);
    return failed_tests > 0;
}
