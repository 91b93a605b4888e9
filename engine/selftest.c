// Each trial has two models of one layer, a BitNet and a Bonsai, and takes each through a prompt
// and some greedy tokens. With the shortlist's two kernels, that calls every one. The fingerprint
// thus depends on the arithmetic alone, and not on how the shortlist or the sampler is tuned.
#include "selftest.h"

#include "kernels/maths.h"
#include "library.h"
#include "text/vocabulary.h"

enum {
    RANDOM = -1,
    HEAD_DIM = 64,
    VOCABULARY = 83,
};

typedef struct {
    int dim, hidden_dim;
    int prompt, generated; // tokens
    int byte;              // of all low-bit weights, or RANDOM
} Trial;

// Equal weights meet equal activations, and so give the largest sums that a kernel must hold.
static const Trial trials[SELFTEST_TRIALS] = {
    {128, 128, 28, 1, RANDOM},  {384, 640, 71, 9, RANDOM}, {256, 3200, 7, 2, RANDOM},
    {2816, 128, 29, 1, RANDOM}, {128, 6912, 29, 2, 0x00},  {128, 6912, 29, 2, 0xaa},
    {2816, 128, 29, 1, 0xff},
};

typedef struct {
    const Trial *trial;
    bool ternary;
    uint64_t random;
    bitrun_model whole;
    Layer layer;
    GgufTensor embedding;
} MadeUp;

// From 1/16 to 1/4 in size, or 1/8 if the trial's weights are all equal.
static uint16_t make_half(MadeUp *m) {
    uint64_t bits = next_random(&m->random);
    return (uint16_t)(m->trial->byte == RANDOM ? 0x2c00 + (bits & 0x87ff) : 0x3000);
}

static const float *make_norm(MadeUp *m, int size) {
    float *weights = arena_alloc(&m->whole.model.arena, size, sizeof *weights);
    for (int i = 0; weights && i < size; i++)
        weights[i] = 8 * half_to_float(make_half(m));
    return weights;
}

static Matrix make_matrix(MadeUp *m, Layout ternary_layout, int rows, int columns) {
    Matrix matrix = {m->ternary ? ternary_layout : LAYOUT_SIGNS, rows, columns,
                     .scale = m->ternary ? 0.037F : 1};
    size_t lines = rows + 1, blocks = 0;
    matrix.stride = columns / 4;
    if (matrix.layout == LAYOUT_COLUMNS) {
        lines = columns;
        matrix.stride = (size_t)DIVIDE_UP(rows, 4 * PANEL) * PANEL;
    } else if (matrix.layout == LAYOUT_SIGNS) {
        lines = DIVIDE_UP(rows, PANEL);
        blocks = lines * (columns / GROUP);
        matrix.stride = columns / GROUP * sizeof(SignBlock);
    }
    uint8_t *data = arena_alloc(&m->whole.model.arena, lines, matrix.stride);
    for (size_t i = 0; data && i < lines * matrix.stride; i++) {
        uint8_t bits = (uint8_t)next_random(&m->random);
        uint8_t codes = (uint8_t)((bits & 0x55) + (bits >> 1 & 0x55));
        data[i] = m->trial->byte != RANDOM ? (uint8_t)m->trial->byte : m->ternary ? codes : bits;
    }
    for (size_t i = 0; data && i < blocks * PANEL; i++)
        ((SignBlock *)data)[i / PANEL].scales[i % PANEL] = make_half(m);
    matrix.data = data;
    matrix.has_code_3 = m->trial->byte == 0xff;
    return matrix;
}

static void make_layer(MadeUp *m) {
    int dim = m->trial->dim, hidden_dim = m->trial->hidden_dim;
    Layer *layer = &m->layer;
    layer->attn_norm = layer->ffn_norm = m->whole.model.output_norm = make_norm(m, dim);
    if (m->ternary)
        layer->ffn_sub_norm = make_norm(m, hidden_dim);
    else
        layer->q_norm = layer->k_norm = make_norm(m, HEAD_DIM);
    layer->q = make_matrix(m, LAYOUT_ROWS, 2 * HEAD_DIM, dim);
    layer->k = make_matrix(m, LAYOUT_ROWS, HEAD_DIM, dim);
    layer->v = make_matrix(m, LAYOUT_ROWS, HEAD_DIM, dim);
    layer->output = make_matrix(m, LAYOUT_ROWS, dim, 2 * HEAD_DIM);
    layer->gate = make_matrix(m, LAYOUT_ROWS, hidden_dim, dim);
    layer->up = make_matrix(m, LAYOUT_ROWS, hidden_dim, dim);
    layer->down = make_matrix(m, LAYOUT_COLUMNS, dim, hidden_dim);
}

static bool make_model(MadeUp *m, Error *error) {
    static const Architecture architectures[] = {{.name = "1-bit"},
                                                 {"ternary", .squared_relu = true}};
    int dim = m->trial->dim;
    Model *model = &m->whole.model;
    model->architecture = &architectures[m->ternary];
    model->config =
        (Config){1, dim, m->trial->hidden_dim, 2, 1, HEAD_DIM, VOCABULARY, 128, .epsilon = 1e-5F};
    model->widest = MAX(dim, m->trial->hidden_dim);
    model->layers = &m->layer;
    model->embedding = &m->embedding;
    make_layer(m);
    uint16_t *halves = arena_alloc(&model->arena, VOCABULARY, dim * sizeof *halves);
    if (model->arena.failed)
        return out_of_memory(error);
    for (int i = 0; i < VOCABULARY * dim; i++)
        halves[i] = make_half(m);
    m->embedding = (GgufTensor){
        .type = TENSOR_F16, .shape = {dim, VOCABULARY, 1, 1}, .data = (const uint8_t *)halves};
    Loader loader = {&model->file, NULL, .arena = &model->arena};
    return rope_load(&model->rope, &model->gguf, "", HEAD_DIM, model->config.context, error) &&
           matrix_load(&model->lm_head, &m->embedding, USE_EMBEDDING, &loader, error);
}

static uint64_t add_to_hash(uint64_t hash, const float *values, int count) {
    for (int i = 0; i < count; i++) {
        hash ^= float_bits(values[i]);
        hash = next_random(&hash);
    }
    return hash;
}

typedef struct {
    const Runner *runner;
    uint64_t hash;
} Hasher;

static int hash_logits(void *user, const char *text, size_t size) {
    (void)text, (void)size;
    Hasher *hasher = user;
    hasher->hash = add_to_hash(hasher->hash, hasher->runner->logits, VOCABULARY);
    return 0;
}

// Hashes the final states of a prompt, and then the logits of greedy tokens. Logits that are not
// finite end the generation, and so make the fingerprint differ; they are not an error here.
static bool run_model(MadeUp *m, int threads, uint64_t *fingerprint, Error *error) {
    bitrun_options options = BITRUN_DEFAULTS;
    options.threads = threads;
    options.temperature = 0;
    options.max_tokens = m->trial->generated;
    bitrun_context *context = bitrun_context_new(&m->whole, &options, error);
    if (!context)
        return false;
    int count = m->trial->prompt;
    for (int i = 0; i < count; i++)
        context->ids[i] = (int)(next_random(&m->random) % VOCABULARY);
    context->ids[count] = context->ids[0];
    context->count = count + 1;
    Runner *runner = &context->shared->runner;
    const float *states =
        forward(runner, &(Span){&context->sequence, context->ids, count, count}, 1, error);
    if (states) {
        Hasher hasher = {runner, add_to_hash(*fingerprint, states, count * m->trial->dim)};
        bitrun_generate(context, &options, hash_logits, &hasher, NULL);
        *fingerprint = hasher.hash;
    }
    bitrun_context_free(context);
    return states != NULL;
}

static uint64_t try_shortlist_kernels(const Kernels *kernels, uint64_t hash) {
    enum { SIZE = 3 * GROUP };
    float x[2 * SIZE], rotated[SIZE];
    uint8_t codes[SIZE / 4];
    uint64_t random = 0;
    for (int i = 0; i < 2 * SIZE; i++)
        x[i] = (float)(int16_t)next_random(&random) / 30000;
    kernels->hadamard8(rotated, x, x + SIZE, SIZE);
    kernels->take_codes(codes, rotated, SIZE, 1);
    for (int i = 0; i < SIZE / 4; i++)
        rotated[i] += (float)codes[i];
    return add_to_hash(hash, rotated, SIZE);
}

bool selftest_trial(const Kernels *kernels, int threads, int trial, uint64_t *fingerprint,
                    Error *error) {
    *fingerprint = try_shortlist_kernels(kernels, *fingerprint);
    bool ok = true;
    for (int ternary = 0; ok && ternary < 2; ternary++) {
        Tokenizer no_tokens = {0};
        MadeUp m = {
            &trials[trial], ternary, .random = trial,
            .whole = {.tokenizer = &no_tokens, .kernels = kernels, .sampling = DEFAULT_SAMPLING}};
        ok = make_model(&m, error) && run_model(&m, threads, fingerprint, error);
        arena_free(&m.whole.model.arena);
    }
    return ok;
}

static const Kernels *set_below(const Kernels *kernels) {
    int index = 0;
    while (kernels_available(index + 1) &&
           strcmp(kernels_available(index + 1)->name, kernels->name) != 0)
        index++;
    return kernels_available(index);
}

bool selftest_step_down(const Kernels **kernels, Error *error) {
    const Kernels *scalar = kernels_available(0);
    uint64_t expected = 0;
    if (*kernels != scalar && !selftest_trial(scalar, 1, QUICK_TRIAL, &expected, error))
        return false;
    for (; *kernels != scalar; *kernels = set_below(*kernels)) {
        uint64_t got = 0;
        if (!selftest_trial(*kernels, 1, QUICK_TRIAL, &got, error))
            return false;
        if (got == expected)
            break;
    }
    return true;
}
