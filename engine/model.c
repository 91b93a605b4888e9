#include "model.h"

#include <inttypes.h>
#include <math.h>

static const Architecture architectures[] = {
    {"bitnet", .sub_norms = true},                             // 1bitLLM's models
    {"bitnet-b1.58", .tokenizer = "llama", .sub_norms = true}, // the same, from a later converter
    // The file does not say so, but BitNet 2B-4T needs squared ReLU. With SiLU its text still
    // looks plausible, and its perplexity is six times too high.
    {"bitnet-b1.58", .squared_relu = true, .sub_norms = true},
    {"bitnet-25", .squared_relu = true, .sub_norms = true}, // the same model's first upload
    {"qwen3", .qk_norms = true},                            // Bonsai
    {"llama", .adjacent_pairs = true}, // Falcon3, Falcon-E, Llama3-8B-1.58, TriLM
};

enum {
    MAX_LAYERS = 1 << 10,
    MAX_HEADS = 1 << 10,
    MAX_VOCABULARY = 1 << 21,
};

// Other things that come as GGUF files, often in the same folder as a model.
static bool check_is_model(const Gguf *gguf, Error *error) {
    static const struct {
        const char *key, *value, *what;
    } others[] = {
        {"general.type", "adapter", "a LoRA adapter, not a model; merge it into its base model"},
        {"general.type", "imatrix", "an importance matrix (imatrix) for quantizing, not a model"},
        {"general.architecture", "clip",
         "a projector for images or sound (mmproj), not a model; use the other file beside it"},
        {"general.architecture", "controlvector", "a control vector, not a model"},
    };
    for (size_t i = 0; i < COUNT(others); i++) {
        Text value = text_of("");
        gguf_text(gguf, others[i].key, &value, &(Error){0});
        if (text_is(value, others[i].value))
            return FAIL(error, "this is %s", others[i].what);
    }
    return true;
}

// Models that would otherwise run wrongly, or be refused for a reason that tells the user nothing.
static bool check_is_supported(const Gguf *gguf, Error *error) {
    int64_t parts = 1;
    Text architecture = text_of("");
    if (!gguf_int(gguf, "split.count", &parts, error) ||
        !gguf_text(gguf, "general.architecture", &architecture, error))
        return false;
    if (parts > 1)
        return FAIL(error,
                    "this is one of %" PRId64 " parts; join them with llama-gguf-split --merge",
                    parts);
    for (size_t i = 0; i < gguf->key_count; i++)
        if (text_starts_with(gguf->keys[i].name, "prism.hadamard."))
            return FAIL(error, "Bonsai 2's rotated weights (prism.hadamard) are not supported");
    if (text_is(architecture, "qwen35"))
        return FAIL(
            error,
            "the architecture qwen35 (Bonsai 27B) is not supported: it has recurrent layers");
    return !gguf_tensor(gguf, "blk.0.attn_q_norm_in.weight") ||
           FAIL(error, "BitNet-embedding is not supported: it gives vectors, not text");
}

bool model_parse(Model *model, Error *error) {
    return gguf_parse(&model->gguf, model->file.data, model->file.size, error) &&
           check_is_model(&model->gguf, error) && check_is_supported(&model->gguf, error);
}

void model_close(Model *model) {
    arena_free(&model->arena);
    gguf_free(&model->gguf);
    file_close(&model->file);
    *model = (Model){0};
}

// ---- Metadata

static bool find_architecture(Model *model, Error *error) {
    Text name = text_of(""), tokenizer = text_of("");
    if (!gguf_text(&model->gguf, "general.architecture", &name, error) ||
        !gguf_text(&model->gguf, "tokenizer.ggml.model", &tokenizer, error))
        return false;
    char known[128] = "";
    for (const Architecture *row = architectures; row < architectures + COUNT(architectures);
         row++) {
        if (text_is(name, row->name) && (!row->tokenizer || text_is(tokenizer, row->tokenizer))) {
            model->architecture = row;
            return true;
        }
        size_t used = strlen(known);
        if (!row->tokenizer)
            snprintf(known + used, sizeof known - used, "%s%s", used ? ", " : "", row->name);
    }
    return FAIL(error, "the architecture \"%.*s\" is not supported, only %s", TEXT_ARGS(name),
                known);
}

// Reads a number from 1 to `limit`. A `fallback` of 0 means that the key is required.
static bool read_size(const Model *model, const char *name, int *size, int fallback, int limit,
                      Error *error) {
    const char *key = KEY(model->architecture->name, name);
    int64_t value = fallback;
    if (!fallback && !gguf_key(&model->gguf, key))
        return FAIL(error, "key %s is missing", key);
    if (!gguf_int(&model->gguf, key, &value, error))
        return false;
    if (value < 1 || value > limit)
        return FAIL(error, "key %s is %" PRId64 "; it must be from 1 to %d", key, value, limit);
    *size = (int)value;
    return true;
}

static bool read_epsilon(Model *model, Error *error) {
    const char *key = KEY(model->architecture->name, "attention.layer_norm_rms_epsilon");
    double epsilon = 0;
    if (!gguf_float(&model->gguf, key, &epsilon, error))
        return false;
    if (!(epsilon >= 1e-30 && epsilon < 1))
        return FAIL(error, "key %s is missing, or not between 0 and 1", key);
    model->config.epsilon = (float)epsilon;
    return true;
}

static bool read_vocabulary_size(Model *model, Error *error) {
    const GgufTensor *embedding = gguf_tensor(&model->gguf, "token_embd.weight");
    if (!embedding)
        return FAIL(error, "tensor token_embd.weight is missing");
    if (embedding->shape[1] > MAX_VOCABULARY)
        return FAIL(error, "tensor token_embd.weight has %" PRIu64 " rows; the limit is %d",
                    embedding->shape[1], MAX_VOCABULARY);
    model->config.vocabulary = (int)embedding->shape[1];
    return true;
}

static bool read_config(Model *model, Error *error) {
    Config *c = &model->config;
    if (!read_size(model, "block_count", &c->layers, 0, MAX_LAYERS, error) ||
        !read_size(model, "embedding_length", &c->dim, 0, MAX_COLUMNS, error) ||
        !read_size(model, "feed_forward_length", &c->hidden_dim, 0, MAX_COLUMNS, error) ||
        !read_size(model, "context_length", &c->context, 0, INT32_MAX, error) ||
        !read_size(model, "attention.head_count", &c->heads, 0, MAX_HEADS, error) ||
        !read_size(model, "attention.head_count_kv", &c->kv_heads, c->heads, c->heads, error) ||
        !read_size(model, "attention.key_length", &c->head_dim, c->dim / c->heads, MAX_HEAD_DIM,
                   error))
        return false;
    if (c->heads % c->kv_heads != 0)
        return FAIL(error, "%d query heads cannot share %d key heads evenly", c->heads,
                    c->kv_heads);
    if (c->head_dim % LANES != 0)
        return FAIL(error, "heads have %d elements; only multiples of %d are supported",
                    c->head_dim, LANES);
    return read_epsilon(model, error) && read_vocabulary_size(model, error) &&
           rope_load(&model->rope, &model->gguf, model->architecture->name, c->head_dim, c->context,
                     error);
}

// ---- Tensors

typedef struct {
    Model *model;
    Loader loader;
    int layer;  // whose tensors are being read, or -1
    bool *used; // for each tensor of the file
    Error *error;
} Reader;

static void name_tensor(char full[KEY_SIZE], const Reader *reader, const char *name,
                        const char *suffix) {
    if (reader->layer < 0)
        snprintf(full, KEY_SIZE, "%s.%s", name, suffix);
    else
        snprintf(full, KEY_SIZE, "blk.%d.%s.%s", reader->layer, name, suffix);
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
    char full[KEY_SIZE];
    name_tensor(full, reader, name, "weight");
    const GgufTensor *tensor = claim_tensor(reader, full, columns, rows);
    return tensor && tensor_check(tensor, reader->error) ? tensor : NULL;
}

// Leaves the factors as they are if the file has no such tensor.
static bool read_factors(Reader *reader, const char *full, float *factors, int count) {
    if (!gguf_tensor(&reader->model->gguf, full))
        return true;
    const GgufTensor *tensor = claim_tensor(reader, full, count, 1);
    if (tensor && tensor->type != TENSOR_F32)
        return FAIL(reader->error, "tensor %s is %s, not F32", full, gguf_type_name(tensor->type));
    if (tensor)
        memcpy(factors, tensor->data, count * sizeof *factors);
    return tensor != NULL;
}

static bool read_rope_factors(Reader *reader) {
    Rope *rope = &reader->model->rope;
    float factors[COUNT(rope->frequencies)];
    for (size_t i = 0; i < COUNT(factors); i++)
        factors[i] = 1;
    if (!read_factors(reader, "rope_freqs.weight", factors, rope->pairs))
        return false;
    for (int i = 0; i < rope->pairs; i++) {
        if (!(factors[i] > 1e-3F))
            return FAIL(reader->error, "tensor rope_freqs.weight has the impossible factor %g",
                        factors[i]);
        rope->frequencies[i] /= factors[i];
    }
    return true;
}

static bool read_norm(Reader *reader, const char *name, int size, const float **norm) {
    const GgufTensor *tensor = find_tensor(reader, name, size, 1);
    if (!tensor)
        return false;
    float *weights = arena_alloc(reader->loader.arena, 2, size * sizeof *weights);
    *norm = weights;
    if (!weights)
        return out_of_memory(reader->error);
    return tensor_row(reader->loader.file, tensor, 0, weights, weights + size) ||
           FAIL(reader->error, "cannot read tensor %.*s", TEXT_ARGS(tensor->name));
}

static bool read_matrix(Reader *reader, const char *name, int columns, int rows, Use use,
                        Matrix *matrix) {
    const GgufTensor *tensor = find_tensor(reader, name, columns, rows);
    char full[KEY_SIZE];
    name_tensor(full, reader, name, "scale"); // older BitNet files keep it apart
    float scale = 1;
    if (!tensor || !matrix_load(matrix, tensor, use, &reader->loader, reader->error) ||
        (reader->layer >= 0 && !read_factors(reader, full, &scale, 1)))
        return false;
    matrix->scale *= scale;
    reader->model->widest = MAX(reader->model->widest, matrix->columns);
    return isfinite(matrix->scale) ||
           FAIL(reader->error, "the scale of tensor %.*s is not finite", TEXT_ARGS(tensor->name));
}

static bool read_layer(Reader *r, Layer *layer) {
    const Config *c = &r->model->config;
    const Architecture *architecture = r->model->architecture;
    int q_dim = c->heads * c->head_dim, kv_dim = c->kv_heads * c->head_dim;
    if (architecture->qk_norms && !(read_norm(r, "attn_q_norm", c->head_dim, &layer->q_norm) &&
                                    read_norm(r, "attn_k_norm", c->head_dim, &layer->k_norm)))
        return false;
    if (architecture->sub_norms &&
        !(read_norm(r, "attn_sub_norm", q_dim, &layer->attn_sub_norm) &&
          read_norm(r, "ffn_sub_norm", c->hidden_dim, &layer->ffn_sub_norm)))
        return false;
    // Squared ReLU makes more than half of the inputs of ffn_down exactly zero.
    Use down = architecture->squared_relu ? USE_SPARSE_INPUT : USE_DENSE;
    return read_norm(r, "attn_norm", c->dim, &layer->attn_norm) &&
           read_matrix(r, "attn_q", c->dim, q_dim, USE_DENSE, &layer->q) &&
           read_matrix(r, "attn_k", c->dim, kv_dim, USE_DENSE, &layer->k) &&
           read_matrix(r, "attn_v", c->dim, kv_dim, USE_DENSE, &layer->v) &&
           read_matrix(r, "attn_output", q_dim, c->dim, USE_DENSE, &layer->output) &&
           read_norm(r, "ffn_norm", c->dim, &layer->ffn_norm) &&
           read_matrix(r, "ffn_gate", c->dim, c->hidden_dim, USE_DENSE, &layer->gate) &&
           read_matrix(r, "ffn_up", c->dim, c->hidden_dim, USE_DENSE, &layer->up) &&
           read_matrix(r, "ffn_down", c->hidden_dim, c->dim, down, &layer->down);
}

// Without output.weight, the embedding serves as the LM head too.
static bool read_ends(Reader *r) {
    Model *model = r->model;
    const Config *c = &model->config;
    bool tied = !gguf_tensor(&model->gguf, "output.weight");
    model->embedding = find_tensor(r, "token_embd", c->dim, c->vocabulary);
    return model->embedding && read_norm(r, "output_norm", c->dim, &model->output_norm) &&
           read_matrix(r, tied ? "token_embd" : "output", c->dim, c->vocabulary,
                       tied ? USE_EMBEDDING : USE_DENSE, &model->lm_head);
}

// A tensor that nothing reads, such as a bias, means a step that the forward pass lacks.
static bool check_all_used(const Reader *reader) {
    const Gguf *gguf = &reader->model->gguf;
    for (size_t i = 0; i < gguf->tensor_count; i++)
        if (!reader->used[i])
            return FAIL(reader->error, "this variant of %s is not supported: it has a tensor %.*s",
                        reader->model->architecture->name, TEXT_ARGS(gguf->tensors[i].name));
    return true;
}

bool model_load(Model *model, Pool *pool, Progress progress, Error *error) {
    if (model->gguf.tensor_count == 0)
        return FAIL(error, "this is only a vocabulary: it can tokenize, but has no weights to run");
    if (!find_architecture(model, error) || !read_config(model, error))
        return false;
    Reader reader = {
        .model = model,
        .loader = {&model->file, pool, &model->arena},
        .layer = -1,
        .used = arena_alloc(&model->arena, model->gguf.tensor_count, sizeof(bool)),
        .error = error,
    };
    model->layers = arena_alloc(&model->arena, model->config.layers, sizeof *model->layers);
    if (model->arena.failed)
        return out_of_memory(error);
    if (!read_rope_factors(&reader) || !read_ends(&reader))
        return false;
    for (reader.layer = 0; reader.layer < model->config.layers; reader.layer++)
        if (!keep_going(progress, (double)reader.layer / model->config.layers, error) ||
            !read_layer(&reader, &model->layers[reader.layer]))
            return false;
    return check_all_used(&reader);
}
