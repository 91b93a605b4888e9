// Finds each of a model's tensors by name, checks its shape, and makes it ready to run.
#include "model.h"

#include <inttypes.h>
#include <math.h>

typedef struct {
    Model *model;
    int layer;  // whose tensors are being read, or -1
    bool *used; // for each tensor of the file
    Error *error;
} Reader;

// In layer 3, NAME(reader, "ssm_a") is "blk.3.ssm_a", until the end of the enclosing block.
#define NAME(reader, name) in_layer((char[KEY_SIZE]){0}, reader, name)

static const char *in_layer(char full[KEY_SIZE], const Reader *reader, const char *name) {
    snprintf(full, KEY_SIZE, "blk.%d.%.64s", reader->layer, name);
    return reader->layer < 0 ? name : full;
}

// Marks the tensor as used, and checks its shape.
static const GgufTensor *claim_tensor(Reader *reader, const char *full, int columns, int rows) {
    const Gguf *gguf = &reader->model->gguf;
    const GgufTensor *tensor = gguf_tensor(gguf, full);
    if (!tensor) {
        set_error(reader->error, "tensor %s is missing", full);
        return NULL;
    }
    const uint64_t *shape = tensor->shape, expected[] = {columns, rows, 1, 1};
    if (memcmp(shape, expected, sizeof expected) != 0) {
        set_error(reader->error,
                  "tensor %s is %" PRIu64 " x %" PRIu64 ", but the metadata says %d x %d", full,
                  shape[0], shape[1] * shape[2] * shape[3], columns, rows);
        return NULL;
    }
    reader->used[tensor - gguf->tensors] = true;
    return tensor;
}

static const GgufTensor *find_tensor(Reader *reader, const char *name, int columns, int rows) {
    const GgufTensor *tensor =
        claim_tensor(reader, NAME(reader, KEY(name, "weight")), columns, rows);
    return tensor && tensor_check(tensor, reader->error) ? tensor : NULL;
}

// Returns a copy of an F32 tensor, or NULL.
static float *read_floats(Reader *reader, const char *full, int columns, int rows) {
    const GgufTensor *tensor = claim_tensor(reader, full, columns, rows);
    if (!tensor)
        return NULL;
    float *floats = arena_alloc(&reader->model->arena, columns, rows * sizeof *floats);
    if (tensor->type != TENSOR_F32)
        set_error(reader->error, "tensor %s is %s, not F32", full, tensor_type_name(tensor->type));
    else if (!floats)
        out_of_memory(reader->error);
    else if (!file_read(&reader->model->file, floats, tensor->offset, (size_t)tensor->size))
        set_error(reader->error, CANNOT_READ);
    else
        return floats;
    return NULL;
}

// Leaves *factors as it is if the file has no such tensor.
static bool read_factors(Reader *reader, const char *full, int count, const float **factors) {
    return !gguf_tensor(&reader->model->gguf, full) ||
           (*factors = read_floats(reader, full, count, 1));
}

static bool read_rope_factors(Reader *reader) {
    Rope *rope = &reader->model->rope;
    const float *factors = NULL;
    if (!read_factors(reader, "rope_freqs.weight", rope->pairs, &factors))
        return false;
    for (int i = 0; factors && i < rope->pairs; i++) {
        if (!(factors[i] > 1e-3F))
            return FAIL(reader->error, "tensor rope_freqs.weight has the impossible factor %g",
                        factors[i]);
        rope->frequencies[i] /= factors[i];
    }
    return true;
}

static bool is_draft_layer(const Reader *reader) {
    return reader->layer == reader->model->config.layers;
}

static bool read_norm(Reader *reader, const char *name, int size, const float **norm) {
    const GgufTensor *tensor = find_tensor(reader, name, size, 1);
    Matrix row;
    if (!tensor || !matrix_describe(&row, &reader->model->file, tensor, reader->error))
        return false;
    float *weights = arena_alloc(&reader->model->arena, 2, size * sizeof *weights);
    *norm = weights;
    if (!weights)
        return out_of_memory(reader->error);
    if (!matrix_row(&reader->model->file, &row, 0, weights, weights + size))
        return FAIL(reader->error, CANNOT_READ);
    // Any other layer's fault shows in the logits.
    for (int i = 0; is_draft_layer(reader) && i < size; i++)
        if (!isfinite(weights[i]))
            return FAIL(reader->error, NOT_FINITE, TEXT_ARGS(tensor->name));
    return true;
}

// In BitNet's embedding models, each projection has an RMSNorm of its own.
static bool read_input_norm(Reader *reader, const char *name, int size, InputTransform *input) {
    if (!reader->model->gives_vectors || reader->layer < 0)
        return true;
    char norm[KEY_SIZE / 2];
    snprintf(norm, sizeof norm, "%s_norm_in", name);
    input->epsilon = reader->model->config.epsilon;
    return read_norm(reader, norm, size, &input->norm);
}

static bool read_matrix(Reader *reader, const char *name, int columns, int rows, Use use,
                        Matrix *matrix) {
    const GgufTensor *tensor = find_tensor(reader, name, columns, rows);
    const float *scale = &(float){1};
    InputTransform input = {0};
    if (!tensor ||
        (reader->layer >= 0 &&
         !read_factors(reader, NAME(reader, KEY(name, "scale")), 1, &scale)) ||
        !read_input_norm(reader, name, columns, &input) ||
        !rotations_find(reader->model, tensor, &input, reader->error))
        return false;
    if (is_draft_layer(reader))
        use = USE_DRAFT;
    reader->model->sources[reader->model->source_count++] =
        (MatrixSource){matrix, tensor, use, reader->layer, *scale, input};
    return matrix_describe(matrix, &reader->model->file, tensor, reader->error) &&
           (isfinite(matrix->scale * *scale) ||
            FAIL(reader->error, SCALE_NOT_FINITE, TEXT_ARGS(tensor->name)));
}

static bool read_attention(Reader *r, Layer *layer) {
    const Config *c = &r->model->config;
    const Architecture *architecture = r->model->architecture;
    int q_dim = c->heads * c->head_dim, kv_dim = c->kv_heads * c->head_dim;
    if (architecture->qk_norms && !(read_norm(r, "attn_q_norm", c->head_dim, &layer->q_norm) &&
                                    read_norm(r, "attn_k_norm", c->head_dim, &layer->k_norm)))
        return false;
    if (architecture->sub_norms && !read_norm(r, "attn_sub_norm", q_dim, &layer->attn_sub_norm))
        return false;
    int q_rows = architecture->attention_gate ? 2 * q_dim : q_dim;
    return read_matrix(r, "attn_q", c->dim, q_rows, USE_DENSE, &layer->q) &&
           read_matrix(r, "attn_k", c->dim, kv_dim, USE_DENSE, &layer->k) &&
           read_matrix(r, "attn_v", c->dim, kv_dim, USE_DENSE, &layer->v) &&
           read_matrix(r, "attn_output", q_dim, c->dim, USE_DENSE, &layer->output);
}

// The file has each channel's taps together. The kernel wants each tap's channels together.
static bool read_taps(Reader *r, DeltaWeights *delta) {
    int channels = delta_channels(&r->model->config);
    float *taps = read_floats(r, NAME(r, "ssm_conv1d.weight"), CONV_TAPS, channels);
    delta->taps = taps;
    for (int head = 0; taps && head < channels / DELTA_HEAD; head++) {
        float stored[DELTA_HEAD][CONV_TAPS];
        memcpy(stored, taps, sizeof stored);
        for (int tap = 0; tap < CONV_TAPS; tap++)
            for (int c = 0; c < DELTA_HEAD; c++)
                *taps++ = stored[c][tap];
    }
    return taps != NULL;
}

static bool check_not_joined(Reader *r, const char *name) {
    const char *full = NAME(r, KEY(name, "weight"));
    return !gguf_tensor(&r->model->gguf, full) ||
           FAIL(r->error,
                "tensor %s joins two tensors, which is not supported; use a file that "
                "keeps them apart, as the published ones do",
                full);
}

// llama.cpp applies gdn_v_grouped only to layers whose ssm_out is rotated, and deltanet.c applies
// it to every layer. A file on which the two would differ is refused.
static bool check_grouping(Reader *r) {
    const MatrixSource *ssm_out = &r->model->sources[r->model->source_count - 1];
    return !r->model->rotations.groups_value_heads || ssm_out->input.signs ||
           FAIL(r->error, "key prism.hadamard.gdn_v_grouped is true, but %.*s is not rotated",
                TEXT_ARGS(ssm_out->tensor->name));
}

static bool read_delta_net(Reader *r, Layer *layer) {
    const Config *c = &r->model->config;
    DeltaWeights *delta = &layer->delta;
    int heads = c->delta_value_heads;
    return check_not_joined(r, "attn_qkv_gate") && check_not_joined(r, "ssm_beta_alpha") &&
           read_matrix(r, "attn_qkv", c->dim, delta_channels(c), USE_DENSE, &delta->qkv) &&
           read_matrix(r, "attn_gate", c->dim, heads * DELTA_HEAD, USE_DENSE, &delta->gate) &&
           read_matrix(r, "ssm_alpha", c->dim, heads, USE_DENSE, &delta->alpha) &&
           read_matrix(r, "ssm_beta", c->dim, heads, USE_DENSE, &delta->beta) &&
           read_taps(r, delta) && (delta->rates = read_floats(r, NAME(r, "ssm_a"), heads, 1)) &&
           (delta->dt_bias = read_floats(r, NAME(r, "ssm_dt.bias"), heads, 1)) &&
           read_norm(r, "ssm_norm", DELTA_HEAD, &delta->norm) &&
           read_matrix(r, "ssm_out", heads * DELTA_HEAD, c->dim, USE_DENSE, &layer->output) &&
           check_grouping(r);
}

static bool read_feed_forward(Reader *r, Layer *layer) {
    const Config *c = &r->model->config;
    const Architecture *architecture = r->model->architecture;
    if (architecture->sub_norms &&
        !read_norm(r, "ffn_sub_norm", c->hidden_dim, &layer->ffn_sub_norm))
        return false;
    const char *norm = architecture->ffn_norm ? architecture->ffn_norm : "ffn_norm";
    // Squared ReLU makes more than half of the inputs of ffn_down exactly zero.
    Use down = architecture->squared_relu ? USE_SPARSE_INPUT : USE_DENSE;
    return read_norm(r, norm, c->dim, &layer->ffn_norm) &&
           read_matrix(r, "ffn_gate", c->dim, c->hidden_dim, USE_DENSE, &layer->gate) &&
           read_matrix(r, "ffn_up", c->dim, c->hidden_dim, USE_DENSE, &layer->up) &&
           read_matrix(r, "ffn_down", c->hidden_dim, c->dim, down, &layer->down);
}

static bool read_layer(Reader *r, Layer *layer) {
    return read_norm(r, "attn_norm", r->model->config.dim, &layer->attn_norm) &&
           (layer->mixer == MIXER_DELTA_NET ? read_delta_net(r, layer)
                                            : read_attention(r, layer)) &&
           read_feed_forward(r, layer);
}

// Without output.weight, the embedding serves as the LM head too.
static bool read_embedding_and_head(Reader *r) {
    Model *model = r->model;
    const Config *c = &model->config;
    bool tied = !gguf_tensor(&model->gguf, "output.weight");
    model->embedding = tied ? &model->lm_head : &model->own_embedding;
    if (!read_matrix(r, "token_embd", c->dim, c->vocabulary, tied ? USE_DENSE : USE_EMBEDDING,
                     tied ? &model->lm_head : &model->own_embedding))
        return false;
    return read_norm(r, "output_norm", c->dim, &model->output_norm) &&
           (tied || read_matrix(r, "output", c->dim, c->vocabulary, USE_DENSE, &model->lm_head));
}

bool is_in_mtp_layer(const Model *model, Text name) {
    for (int i = 0; i < model->mtp_layers; i++) {
        char prefix[KEY_SIZE];
        snprintf(prefix, sizeof prefix, "blk.%d.", model->config.layers + i);
        if (text_starts_with(name, prefix))
            return true;
    }
    return false;
}

// A tensor that nothing reads, such as a bias, means an operation that the forward pass lacks.
static bool check_all_used(const Reader *reader) {
    const Gguf *gguf = &reader->model->gguf;
    for (size_t i = 0; i < gguf->tensor_count; i++)
        if (!reader->used[i] && !is_in_mtp_layer(reader->model, gguf->tensors[i].name))
            return FAIL(reader->error, "this variant of %s is not supported: it has a tensor %.*s",
                        reader->model->architecture->name, TEXT_ARGS(gguf->tensors[i].name));
    return true;
}

static bool read_draft_tensors(Reader *r, DraftLayer *draft) {
    int dim = r->model->config.dim;
    draft->output_norm = r->model->output_norm;
    return read_norm(r, "nextn.enorm", dim, &draft->embedding_norm) &&
           read_norm(r, "nextn.hnorm", dim, &draft->hidden_norm) &&
           read_matrix(r, "nextn.eh_proj", 2 * dim, dim, USE_DRAFT, &draft->join) &&
           read_layer(r, &draft->layer) &&
           (!gguf_tensor(&r->model->gguf, NAME(r, "nextn.shared_head_norm.weight")) ||
            read_norm(r, "nextn.shared_head_norm", dim, &draft->output_norm));
}

// A fault of this layer is no fault of the model. The layer uses the model's embedding and LM head,
// even if it has copies of its own.
static void read_draft_layer(Reader reader) {
    Model *model = reader.model;
    int own_sources = model->source_count;
    reader.layer = model->config.layers;
    reader.error = &model->draft.fault;
    if (model->mtp_layers > 0 && read_draft_tensors(&reader, &model->draft))
        model->draft.source_count = model->source_count - own_sources;
    model->source_count = own_sources;
}

bool model_read_tensors(Model *model, Error *error) {
    size_t tensors = model->gguf.tensor_count;
    Reader reader = {model, -1, arena_alloc(&model->arena, tensors, sizeof(bool)), error};
    model->sources = calloc(tensors, sizeof *model->sources);
    if (!reader.used || !model->sources)
        return out_of_memory(error);
    if (!read_rope_factors(&reader) || !read_embedding_and_head(&reader))
        return false;
    for (reader.layer = 0; reader.layer < model->config.layers; reader.layer++)
        if (!read_layer(&reader, &model->layers[reader.layer]))
            return false;
    read_draft_layer(reader);
    return check_all_used(&reader);
}

// Attention's int16 products take about as long for each element as those of float weights, and
// three times as long as those of low-bit weights.
static double estimate_attention_share(const Model *model) {
    const Config *c = &model->config;
    double weights = 0;
    for (const MatrixSource *s = model->sources; s < model->sources + model->source_count; s++)
        if (s->layer >= 0)
            weights += (double)s->matrix->rows * s->matrix->columns /
                       (s->matrix->layout == LAYOUT_FLOATS ? 1 : 3);
    return 2.0 * (c->layers - c->delta_layers) * c->heads * c->head_dim / weights;
}

static bool load_source(Model *model, const MatrixSource *s, const Loader *loader, Error *error) {
    if (!matrix_load(s->matrix, s->tensor, s->use, loader, error))
        return false;
    s->matrix->scale *= s->scale;
    s->matrix->input = s->input;
    if (is_in_place(s->matrix))
        model->bytes_in_place += (uint64_t)s->matrix->rows * s->matrix->stride;
    model->widest = MAX(model->widest, s->matrix->columns);
    return true;
}

bool model_load_matrices(Model *model, Pool *pool, Progress progress, Error *error) {
    // LAYOUT_CODES is the fastest for two-bit weights, but would round the activations of
    // first-generation Ternary Bonsai more coarsely, and BitNet's otherwise than in its training.
    bool prefers_codes =
        model->architecture->delta_layers || model->rotations.block > 0 || model->gives_vectors;
    Loader loader = {&model->file, &model->weights, pool, prefers_codes};
    model->bytes_in_place = 0;
    for (const MatrixSource *s = model->sources; s < model->sources + model->source_count; s++) {
        bool starts_layer = s->layer >= 0 && s->layer != s[-1].layer; // the embedding comes first
        if ((starts_layer &&
             !keep_going(progress, (double)s->layer / model->config.layers, error)) ||
            !load_source(model, s, &loader, error))
            return false;
    }
    model->attention_share = estimate_attention_share(model);
    return true;
}

void model_load_draft_layer(Model *model, Pool *pool, uint64_t room) {
    DraftLayer *draft = &model->draft;
    const MatrixSource *sources = model->sources + model->source_count;
    draft->weights = (Arena){.limit = MAX(room, 1), .counts_only = model->weights.counts_only};
    Loader loader = {&model->file, &draft->weights, pool, .prefers_codes = true};
    draft->is_loaded = draft->source_count > 0;
    for (int i = 0; draft->is_loaded && i < draft->source_count; i++)
        draft->is_loaded = load_source(model, &sources[i], &loader, &draft->fault);
    if (draft->weights.failed)
        set_error(&draft->fault, "it does not fit the memory");
    if (!draft->is_loaded)
        arena_free(&draft->weights);
}
