// Checks a kernel set against scalar. Each trial makes up a small model of each family, and takes
// each through a prompt and some greedy tokens. With the shortlist's two kernels, that calls every
// kernel that can change a result.
#include "transformer.h"

#include "base/hash.h"
#include "base/maths.h"

enum {
    RANDOM = -1,
    HEAD_DIM = 64,
    VOCABULARY = 83,
    CONTEXT = 128,
    QUICK_TRIAL = 0, // a few milliseconds
};

typedef struct {
    int dim, hidden_dim;
    int prompt, generated; // tokens
    int byte;              // of all low-bit weights, or RANDOM
} Trial;

// A trial whose weights are all equal has equal activations too, and so gives the largest sums that
// a kernel must hold.
static const Trial trials[SELFTEST_TRIALS] = {
    {128, 128, 37, 1, RANDOM},  {384, 640, 71, 9, RANDOM}, {256, 3200, 7, 2, RANDOM},
    {2816, 128, 37, 1, RANDOM}, {128, 6912, 37, 2, 0x00},  {128, 6912, 37, 2, 0xaa},
    {2816, 128, 37, 1, 0xff},
};

typedef enum { BONSAI, BITNET, BONSAI_2, TERNARY_BONSAI, FAMILIES } Family;

typedef struct {
    const Trial *trial;
    Family family;
    uint64_t random;
    Model model;
    Layer layers[2];
} MadeUp;

// An f16 of either sign from 1/16 to 1/4, or 1/8 if the trial's weights are all equal.
static uint16_t make_half(MadeUp *m) {
    uint64_t bits = next_random(&m->random);
    return (uint16_t)(m->trial->byte == RANDOM ? 0x2c00 + (bits & 0x87ff) : 0x3000);
}

static const float *make_norm(MadeUp *m, int size) {
    float *weights = arena_alloc(&m->model.arena, size, sizeof *weights);
    for (int i = 0; weights && i < size; i++)
        weights[i] = 8 * half_to_float(make_half(m));
    return weights;
}

// A line of zeros follows, as LAYOUT_COLUMNS needs.
static uint8_t *make_bytes(MadeUp *m, size_t lines, size_t stride) {
    uint8_t *data = arena_alloc(&m->model.arena, lines + 1, stride);
    for (size_t i = 0; data && i < lines * stride; i++) {
        uint8_t bits = (uint8_t)next_random(&m->random);
        uint8_t codes = (uint8_t)((bits & 0x55) + (bits >> 1 & 0x55));
        data[i] = m->trial->byte != RANDOM ? (uint8_t)m->trial->byte
                  : m->family == BONSAI    ? bits
                                           : codes;
    }
    return data;
}

static Matrix make_ternary(MadeUp *m, Layout layout, int rows, int columns) {
    Matrix matrix = {
        layout, rows, columns, .scale = 0.037F, GROUP, columns, m->trial->byte == 0xff};
    bool by_rows = layout == LAYOUT_ROWS;
    matrix.stride = by_rows ? (size_t)columns / 4 : (size_t)DIVIDE_UP(rows, 4 * PANEL) * PANEL;
    matrix.data = make_bytes(m, by_rows ? rows + 1 : columns, matrix.stride);
    return matrix;
}

// The fingerprint fixes which random numbers go to which row: the signs are drawn in the order of
// the rows, and the scales for the rows 0, 4, 8 and so on.
static void place_signs(SignBlock *block) {
    SignBlock drawn = *block;
    for (int r = 0; r < PANEL; r++) {
        block->scales[r] = drawn.scales[r % 4 * 16 + r / 4];
        for (int j = 0; j < GROUP / 8; j++)
            block->signs[j][sign_place(r)] = drawn.signs[j][r];
    }
}

// A SignBlock and a CodeBlock both begin with their scales. Any numbers will do as a rotation's
// signs.
static Matrix make_matrix(MadeUp *m, Layout ternary_layout, int rows, int columns) {
    if (m->family == BITNET)
        return make_ternary(m, ternary_layout, rows, columns);
    bool signs = m->family == BONSAI;
    size_t size = signs ? sizeof(SignBlock) : sizeof(CodeBlock), groups = columns / GROUP;
    size_t blocks = DIVIDE_UP(rows, PANEL) * groups;
    uint8_t *data = make_bytes(m, blocks, size);
    for (size_t i = 0; data && i < blocks * PANEL; i++)
        ((uint16_t *)(data + i / PANEL * size))[i % PANEL] = make_half(m);
    for (size_t i = 0; data && signs && i < blocks; i++)
        place_signs((SignBlock *)data + i);
    Matrix matrix = {LAYOUT_SIGNS, rows, columns, groups * size,
                     data,         1,    GROUP,   .input_group = GROUP};
    if (!signs) {
        matrix.layout = m->family == BONSAI_2 ? LAYOUT_CODES : LAYOUT_FINE_CODES;
        matrix.has_code_3 = m->trial->byte == 0xff;
        matrix.input = (InputTransform){.signs = make_norm(m, columns), .block = GROUP};
    }
    if (m->family == TERNARY_BONSAI)
        matrix.input_group = matrix.has_code_3 ? 32 : 64;
    return matrix;
}

static void make_feed_forward(MadeUp *m, Layer *layer, int hidden_dim) {
    int dim = m->trial->dim;
    layer->attn_norm = layer->ffn_norm = m->model.output_norm = make_norm(m, dim);
    layer->ffn_sub_norm = m->family == BITNET ? make_norm(m, hidden_dim) : NULL;
    layer->gate = make_matrix(m, LAYOUT_ROWS, hidden_dim, dim);
    layer->up = make_matrix(m, LAYOUT_ROWS, hidden_dim, dim);
    layer->down = make_matrix(m, LAYOUT_COLUMNS, dim, hidden_dim);
}

static void make_attention_layer(MadeUp *m, Layer *layer) {
    int dim = m->trial->dim;
    layer->q_norm = layer->k_norm = m->family == BITNET ? NULL : make_norm(m, HEAD_DIM);
    layer->q = make_matrix(m, LAYOUT_ROWS, (m->family == BONSAI_2 ? 4 : 2) * HEAD_DIM, dim);
    layer->k = make_matrix(m, LAYOUT_ROWS, HEAD_DIM, dim);
    layer->v = make_matrix(m, LAYOUT_ROWS, HEAD_DIM, dim);
    layer->output = make_matrix(m, LAYOUT_ROWS, dim, 2 * HEAD_DIM);
    make_feed_forward(m, layer, m->trial->hidden_dim);
}

// It has one head, and the feed-forward network of the layer before it.
static void add_delta_layer(MadeUp *m) {
    static const float rate = -0.01F, bias = 0.5F;
    Config *config = &m->model.config;
    Layer *layer = &m->layers[config->layers++];
    config->delta_layers = config->delta_key_heads = config->delta_value_heads = 1;
    *layer = m->layers[0];
    layer->mixer = MIXER_DELTA_NET;
    layer->delta.qkv = make_matrix(m, LAYOUT_ROWS, 3 * DELTA_HEAD, config->dim);
    layer->delta.gate = make_matrix(m, LAYOUT_ROWS, DELTA_HEAD, config->dim);
    layer->delta.alpha = layer->delta.beta = make_matrix(m, LAYOUT_ROWS, 1, config->dim);
    layer->delta.taps = layer->delta.norm = make_norm(m, 3 * DELTA_HEAD * CONV_TAPS);
    layer->delta.rates = &rate;
    layer->delta.dt_bias = &bias;
}

static bool make_model(MadeUp *m, Error *error) {
    static const Architecture architectures[FAMILIES] = {
        [BITNET] = {.squared_relu = true}, [BONSAI_2] = {.attention_gate = true}};
    int dim = m->trial->dim;
    Model *model = &m->model;
    model->architecture = &architectures[m->family];
    model->config = (Config){1,          dim,     m->trial->hidden_dim, 2, 1, HEAD_DIM,
                             VOCABULARY, CONTEXT, .epsilon = 1e-5F};
    model->widest = MAX(dim, m->trial->hidden_dim);
    model->layers = m->layers;
    model->embedding = &model->lm_head;
    make_attention_layer(m, &m->layers[0]);
    if (m->family == BONSAI_2)
        add_delta_layer(m);
    uint16_t *halves = arena_alloc(&model->arena, VOCABULARY, dim * sizeof *halves);
    if (model->arena.failed)
        return out_of_memory(error);
    for (int i = 0; i < VOCABULARY * dim; i++)
        halves[i] = make_half(m);
    GgufTensor tensor = {.type = TENSOR_F16, .shape = {dim, VOCABULARY, 1, 1}};
    model->file.data = (const uint8_t *)halves;
    Loader loader = {&model->file, .arena = &model->arena};
    return rope_load(&model->rope, &model->gguf, "", HEAD_DIM, model->config.context, error) &&
           matrix_load(&model->lm_head, &tensor, USE_DENSE, &loader, error);
}

static uint64_t add_to_hash(uint64_t hash, const float *values, int count) {
    for (int i = 0; i < count; i++)
        hash = hash_word(hash, float_bits(values[i]));
    return hash;
}

// Hashes the final hidden states of a prompt, and then the logits of greedy tokens.
static bool run_model(MadeUp *m, Runner *runner, Sequence *sequence, uint64_t *hash, Error *error) {
    int ids[CONTEXT] = {0}, count = m->trial->prompt;
    for (int i = 0; i < count; i++)
        ids[i] = (int)(next_random(&m->random) % VOCABULARY);
    // The last five tokens get a pass of their own, to run the matvec kernels on several tokens.
    Span spans[] = {{sequence, ids, count - 5, .outputs = count - 5},
                    {sequence, ids + count - 5, 5, .outputs = 5}};
    for (size_t i = 0; i < COUNT(spans); i++) {
        const float *hidden = forward(runner, &spans[i], 1, error);
        if (!hidden)
            return false;
        *hash = add_to_hash(*hash, hidden, spans[i].count * m->trial->dim);
    }
    float *logits = runner->logits;
    for (int i = 0, next = ids[0]; i < m->trial->generated; i++) {
        const float *hidden = forward(runner, &(Span){sequence, &next, 1, .outputs = 1}, 1, error);
        if (!hidden || !compute_logits(runner, hidden, 1, logits, error))
            return false;
        *hash = add_to_hash(*hash, logits, VOCABULARY);
        next = 0;
        for (int id = 1; id < VOCABULARY; id++)
            next = logits[id] > logits[next] ? id : next;
    }
    return true;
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

static bool try_family(const Kernels *kernels, int threads, int trial, Family family,
                       uint64_t *hash, Error *error) {
    MadeUp m = {&trials[trial], family, .random = trial};
    Runner runner = {0};
    Sequence sequence = {0};
    KvTypes types = family == TERNARY_BONSAI ? KV_INT8 : (KvTypes){0};
    bool ok = make_model(&m, error) &&
              runner_init(&runner, &m.model, kernels, threads, CONTEXT, error) &&
              ((sequence_init(&sequence, &m.model.config, types, CONTEXT, 1) &&
                kv_cache_grow(&sequence.kv_cache, CONTEXT)) ||
               out_of_memory(error)) &&
              run_model(&m, &runner, &sequence, hash, error);
    sequence_free(&sequence);
    runner_free(&runner);
    arena_free(&m.model.arena);
    return ok;
}

// The published fingerprint covers three families. Ternary Bonsai, which also tries the int8 KV
// cache, changes it only if it differs from scalar.
bool selftest_trial(const Kernels *kernels, int threads, int trial, uint64_t *hash, Error *error) {
    const Kernels *scalar = kernels_available(0);
    uint64_t got = 0, expected = 0;
    if (kernels != scalar &&
        !(try_family(kernels, threads, trial, TERNARY_BONSAI, &got, error) &&
          try_family(scalar, threads, trial, TERNARY_BONSAI, &expected, error)))
        return false;
    *hash = try_shortlist_kernels(kernels, *hash ^ got ^ expected);
    for (Family family = BONSAI; family < TERNARY_BONSAI; family++)
        if (!try_family(kernels, threads, trial, family, hash, error))
            return false;
    return true;
}

static const Kernels *set_below(const Kernels *kernels) {
    int index = 0;
    while (kernels_available(index + 1) &&
           strcmp(kernels_available(index + 1)->name, kernels->name) != 0)
        index++;
    return kernels_available(index);
}

bool selftest_fall_back(const Kernels **kernels, Error *error) {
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
