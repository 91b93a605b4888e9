// Recognises a model from the keys of its file, and reads its hyperparameters.
#include "model.h"

#include <inttypes.h>

static const Architecture architectures[] = {
    {"bitnet", .sub_norms = true},                             // 1bitLLM's models
    {"bitnet-b1.58", .tokenizer = "llama", .sub_norms = true}, // the same, from a later converter
    // The file does not say so, but BitNet 2B-4T needs squared ReLU. With SiLU its text still
    // looks plausible, and its perplexity is six times too high.
    {"bitnet-b1.58", .squared_relu = true, .sub_norms = true},
    {"bitnet-25", .squared_relu = true, .sub_norms = true}, // the same model's first upload
    {"qwen3", .qk_norms = true},                            // Bonsai
    // Bonsai 27B and Bonsai 2
    {"qwen35", .qk_norms = true, .attention_gate = true, .delta_layers = true,
     .ffn_norm = "post_attention_norm"},
    {"llama", .adjacent_pairs = true}, // Falcon3, Falcon-E, Llama3-8B-1.58, TriLM
};

enum {
    MAX_LAYERS = 1 << 10,
    MAX_HEADS = 1 << 10,
    MAX_VOCABULARY = 1 << 21,
};

// Refuses a part of a model, and other things that come as GGUF files, often in the same folder.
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
    int64_t parts = 1;
    return gguf_int(gguf, "split.count", &parts, error) &&
           (parts <= 1 ||
            FAIL(error, "this is one of %" PRId64 " parts; join them with llama-gguf-split --merge",
                 parts));
}

bool model_parse(Model *model, Error *error) {
    return gguf_read(&model->gguf, &model->file, error) && check_is_model(&model->gguf, error);
}

void model_close(Model *model) {
    free(model->sources);
    arena_free(&model->weights);
    arena_free(&model->arena);
    gguf_close(&model->gguf);
    arena_free(&model->draft.weights);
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

// A file may end in multi-token prediction (MTP) layers, which guess the token after the next one.
// They are no part of the forward pass.
static bool count_mtp_layers(Model *model, Error *error) {
    const char *key = KEY(model->architecture->name, "nextn_predict_layers");
    int64_t count = 0;
    if (!gguf_int(&model->gguf, key, &count, error))
        return false;
    if (count < 0 || count >= model->config.layers)
        return FAIL(error, "key %s is %" PRId64 ", of %d layers", key, count, model->config.layers);
    model->mtp_layers = (int)count;
    model->config.layers -= model->mtp_layers;
    return true;
}

static bool require_size(const Model *model, const char *name, int wanted, Error *error) {
    int size;
    return read_size(model, name, &size, wanted, INT32_MAX, error) &&
           (size == wanted || FAIL(error, "key %s is %d; only %d is supported",
                                   KEY(model->architecture->name, name), size, wanted));
}

static bool read_delta_config(Model *model, Error *error) {
    Config *c = &model->config;
    int most = MAX_COLUMNS / DELTA_HEAD;
    if (!count_mtp_layers(model, error) ||
        !read_size(model, "ssm.group_count", &c->delta_key_heads, 0, most, error) ||
        !read_size(model, "ssm.time_step_rank", &c->delta_value_heads, 0, most, error))
        return false;
    if (c->delta_value_heads % c->delta_key_heads != 0)
        return FAIL(error, "%d value heads of a delta-net cannot share %d key heads evenly",
                    c->delta_value_heads, c->delta_key_heads);
    return require_size(model, "ssm.conv_kernel", CONV_TAPS, error) &&
           require_size(model, "ssm.state_size", DELTA_HEAD, error) &&
           require_size(model, "ssm.inner_size", DELTA_HEAD * c->delta_value_heads, error);
}

// Where there are delta-nets, every `interval`-th layer has attention, unless a list says
// otherwise.
static bool read_mixers(Model *model, Error *error) {
    Config *c = &model->config;
    const char *key = KEY(model->architecture->name, "attention.recurrent_layers");
    const GgufKey *list = NULL;
    int interval = 1;
    if (model->architecture->delta_layers &&
        !(read_delta_config(model, error) &&
          read_size(model, "full_attention_interval", &interval, 4, INT32_MAX, error) &&
          gguf_array(&model->gguf, key, GGUF_I32, &list, error)))
        return false;
    if (list && list->count < (size_t)c->layers)
        return FAIL(error, "key %s has %zu entries for %d layers", key, list->count, c->layers);
    if (!(model->layers = arena_alloc(&model->arena, c->layers, sizeof *model->layers)))
        return out_of_memory(error);
    for (int i = 0; i < c->layers; i++) {
        bool is_delta = list ? gguf_int_at(list, i) != 0 : (i + 1) % interval != 0;
        model->layers[i].mixer = is_delta ? MIXER_DELTA_NET : MIXER_ATTENTION;
        model->layers[i].slot = is_delta ? c->delta_layers : i - c->delta_layers;
        c->delta_layers += is_delta;
    }
    return true;
}

bool model_read(Model *model, Error *error) {
    if (model->gguf.tensor_count == 0)
        return FAIL(error, "this is only a vocabulary: it can tokenize, but has no weights to run");
    model->gives_vectors = gguf_tensor(&model->gguf, "blk.0.attn_q_norm_in.weight") != NULL;
    return find_architecture(model, error) && read_config(model, error) &&
           read_mixers(model, error) && rotations_load(model, error) &&
           model_read_tensors(model, error);
}
