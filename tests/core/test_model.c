// Loading a model and running it: against transformers, against plain arithmetic in doubles, and
// against itself in other batches.
#define _POSIX_C_SOURCE 200809L // mkstemp
#include "tests/helpers/test.h"

#include "engine/forward/transformer.h"
#include "tests/helpers/gguf_builder.h"

#include <math.h>
#include <unistd.h>

static Cpu cpu;
static Error error;
static Arena arena;

static void *allocate(size_t count, size_t size) {
    void *memory = arena_alloc(&arena, count, size);
    if (!memory)
        abort();
    return memory;
}

// From -1 to 1.
static float random_float(void) {
    return (float)(random_bits() >> 8) * 0x1p-23F - 1;
}

static float *random_floats(size_t count, float size) {
    float *values = allocate(count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = random_float() * size;
    return values;
}

static int *random_ids(int count) {
    int *ids = allocate(count, sizeof *ids);
    for (int i = 0; i < count; i++)
        ids[i] = (int)(random_bits() % 256);
    return ids;
}

static bool same_bits(const void *a, const void *b, size_t floats) {
    return memcmp(a, b, floats * sizeof(float)) == 0;
}

static bool succeeded(bool ok) {
    CHECKF(ok, "%s", error.message);
    return ok;
}

static bool load(Model *model, const char *path) {
    *model = (Model){0};
    return file_open(&model->file, path, true, &error) && model_parse(model, &error) &&
           model_read(model, &error) && model_load_matrices(model, cpu.pool, (Progress){0}, &error);
}

// One sequence, with a runner of its own.
typedef struct {
    Runner runner;
    Sequence sequence;
} Stepper;

static bool start(Stepper *t, const Model *model, int capacity, int batch) {
    *t = (Stepper){0};
    return runner_init(&t->runner, model, cpu.kernels, 2, batch, &error) &&
           sequence_init(&t->sequence, &model->config, (KvTypes){0}, capacity, CHECKPOINTS) &&
           kv_cache_grow(&t->sequence.kv_cache, capacity);
}

static void finish(Stepper *t) {
    runner_free(&t->runner);
    sequence_free(&t->sequence);
}

// Runs one pass, and writes the logits after the last `outputs` of its tokens.
static bool feed(Stepper *t, const int *ids, int count, int outputs, float *logits) {
    const Model *model = t->runner.model;
    const float *states =
        forward(&t->runner, &(Span){&t->sequence, ids, count, .outputs = outputs}, 1, &error);
    bool ok = states && compute_logits(&t->runner, states, outputs, logits, &error);
    for (size_t i = 0; ok && i < (size_t)outputs; i++)
        ok = check_logits(model, logits + i * model->config.vocabulary, &error);
    return ok;
}

// The logits after each token, or NULL.
static float *all_logits(const Model *model, const int *ids, int count, int batch) {
    size_t vocabulary = model->config.vocabulary;
    float *logits = allocate(count * vocabulary, sizeof *logits);
    Stepper t;
    bool ok = start(&t, model, count, batch);
    for (int done = 0; ok && done < count; done += batch) {
        int tokens = MIN(batch, count - done);
        ok = feed(&t, ids + done, tokens, tokens, logits + done * vocabulary);
    }
    finish(&t);
    return ok ? logits : NULL;
}

// Row p is for the hidden state at p and the id after it. The layer runs in two passes.
static float *all_draft_logits(Model *model, const int *ids, int count) {
    size_t dim = model->config.dim;
    float *hidden = allocate(count, dim * sizeof *hidden),
          *outputs = allocate(count, dim * sizeof *outputs);
    float *logits = allocate(count, model->config.vocabulary * sizeof *logits);
    model_load_draft_layer(model, cpu.pool, UINT64_MAX);
    Stepper t;
    if (!model->draft.is_loaded || !start(&t, model, count, count))
        return NULL;
    memcpy(hidden,
           forward(&t.runner, &(Span){&t.sequence, ids, count, .outputs = count}, 1, &error),
           count * dim * sizeof *hidden);
    sequence_rewind(&t.sequence, 0);
    for (int done = 0, pairs = count - 4; done < count - 1; done += pairs, pairs = 3) {
        Span span = {&t.sequence, ids + done + 1, pairs, .outputs = pairs};
        memcpy(outputs + done * dim, forward_draft_layer(&t.runner, span, hidden + done * dim),
               pairs * dim * sizeof *outputs);
    }
    bool ok = compute_logits(&t.runner, outputs, count - 1, logits, &error);
    finish(&t);
    return ok ? logits : NULL;
}

// ---- The demo models against transformers. tools/reference.py writes the fixtures.

enum {
    FIXTURE_BYTES = 1 << 16,
    FIXTURE_TOKENS = 512,
    FIXTURE_TOP = 8,
};

// A missing file reads as an empty one.
static char *read_fixture(const char *path) {
    char *text = allocate(FIXTURE_BYTES + 1, 1);
    FILE *file = fopen(path, "r");
    if (file) {
        CHECK(fread(text, 1, FIXTURE_BYTES, file) < FIXTURE_BYTES);
        fclose(file);
    }
    return text;
}

// Activations are rounded to integers, and where a value is close to a tie, the last bit of a float
// decides which way. So single logits may be off by much more than the typical one.
static void check_fixture(const char *model_path, const char *path, double typical, double worst) {
    char *text = read_fixture(path);
    int ids[FIXTURE_TOKENS], count = 0;
    while (*text && *text != '\n' && count < FIXTURE_TOKENS)
        ids[count++] = (int)strtol(text, &text, 10);
    if (!CHECKF(count > LUT_TOKENS, "%s is missing or short", path))
        return;
    Model model;
    const float *logits = NULL;
    if (load(&model, model_path))
        logits = strstr(path, "-draft") ? all_draft_logits(&model, ids, count--)
                                        : all_logits(&model, ids, count, 256);
    if (succeeded(logits != NULL)) {
        double squares = 0;
        for (int i = 0; i < count * FIXTURE_TOP; i++) {
            long position = i / FIXTURE_TOP, id = strtol(text, &text, 10);
            double logit = logits[position * model.config.vocabulary + id];
            double off = logit - strtod(text, &text);
            CHECKF(fabs(off) < worst, "position %ld, token %ld is off by %g", position, id, off);
            squares += off * off;
        }
        double rms = sqrt(squares / (count * FIXTURE_TOP));
        CHECKF(rms < typical, "the root mean square error is %g", rms);
    }
    model_close(&model);
}

static void bitnet_agrees_with_transformers(void) {
    check_fixture("models/demo-bitnet.gguf", "tests/fixtures/demo-bitnet.ref", 0.04, 0.3);
}

static void bonsai_agrees_with_transformers(void) {
    check_fixture("models/demo-bonsai.gguf", "tests/fixtures/demo-bonsai.ref", 0.025, 0.15);
}

static void bonsai2_agrees_with_transformers(void) {
    check_fixture("models/demo-bonsai2.gguf", "tests/fixtures/demo-bonsai2.ref", 0.025, 0.15);
}

static void the_draft_layer_agrees_with_floats(void) {
    check_fixture("models/demo-bonsai2.gguf", "tests/fixtures/demo-bonsai2-draft.ref", 0.025, 0.15);
}

// Random weights in every other format and architecture; tools/fixtures.py says what each covers.
static void other_formats_agree_with_transformers(void) {
    static const char *const names[] = {"bitnet-scaled", "llama-i2_s", "llama-mixed",
                                        "qwen3-q2_0-g64", "qwen3-q2_0-g128"};
    for (size_t i = 0; i < COUNT(names); i++) {
        char stem[64];
        snprintf(stem, sizeof stem, "tests/fixtures/%s", names[i]);
        check_fixture(KEY(stem, "gguf"), KEY(stem, "ref"), 0.08, 0.3);
    }
}

// ---- Attention

enum { POSITIONS = 2 * KV_BLOCK + 5 };

typedef struct {
    Config config;
    KvTypes types;
    float *queries, *keys, *values; // POSITIONS x heads x head_dim
} Heads;

// The largest difference between `out` and one head's attention at one position.
static double attention_error(const Heads *s, int position, int head, const float *out) {
    const Config *c = &s->config;
    size_t n = c->head_dim, kv_head = head / (c->heads / c->kv_heads);
    size_t row = ((size_t)position * c->heads + head) * n;
    double mixed[MAX_HEAD_DIM] = {0}, total = 0, worst = 0;
    for (size_t past = 0; past <= (size_t)position; past++) {
        size_t start = (past * c->kv_heads + kv_head) * n;
        double score = 0;
        for (size_t i = 0; i < n; i++)
            score += (double)s->queries[row + i] * s->keys[start + i];
        double weight = exp(score / sqrt((double)n));
        total += weight;
        for (size_t i = 0; i < n; i++)
            mixed[i] += weight * s->values[start + i];
    }
    for (size_t i = 0; i < n; i++)
        worst = isnan(out[row + i]) ? INFINITY : fmax(worst, fabs(out[row + i] - mixed[i] / total));
    return worst;
}

// Runs layer 1, while the layers on both sides of it store something else.
static float *attend_in_batches(const Heads *s, int batch) {
    const Config *c = &s->config;
    size_t q_dim = (size_t)c->heads * c->head_dim, kv_dim = (size_t)c->kv_heads * c->head_dim;
    float *out = allocate(POSITIONS * q_dim, sizeof *out);
    Attention attention;
    attention_init(&attention, cpu, c, batch, &arena);
    for (size_t i = 0; i < c->layers * kv_dim; i++) // any factors leave the scores as they are
        attention.smoothing[i] = 1 + (float)(i % 7) / 16;
    KvCache *cache = &(KvCache){0};
    kv_cache_init(cache, c, s->types, POSITIONS, &arena);
    CHECK(kv_cache_grow(cache, POSITIONS));
    for (int at = 0; at < POSITIONS; at += batch) {
        int tokens = MIN(batch, POSITIONS - at);
        attention_store(&attention, (CacheRange){cache, 1, at, tokens}, s->keys + at * kv_dim,
                        s->values + at * kv_dim);
        attention_store(&attention, (CacheRange){cache, 0, at, tokens}, s->values, s->keys);
        attention_store(&attention, (CacheRange){cache, 2, at, tokens}, s->values, s->keys);
        attention_apply(&attention, (CacheRange){cache, 1, at, tokens}, s->queries + at * q_dim,
                        out + at * q_dim);
    }
    kv_cache_free(cache);
    return out;
}

// Larger queries make the softmax sharper.
static void check_attention(KvTypes types, int heads, int kv_heads, int head_dim,
                            float query_size) {
    size_t q_size = (size_t)POSITIONS * heads * head_dim, kv_size = q_size / heads * kv_heads;
    Heads s = {.config = {.layers = 3, .heads = heads, .kv_heads = kv_heads, .head_dim = head_dim},
               types};
    double tolerance =
        (types.int8_values ? 3e-2 : 2e-4) + (types.int8_keys ? 4e-3 : 1e-4) * query_size;
    s.queries = random_floats(q_size, query_size);
    s.keys = random_floats(kv_size, 1);
    s.values = random_floats(kv_size, 1);
    const float *out = attend_in_batches(&s, POSITIONS);
    for (int position = 0; position < POSITIONS; position++)
        for (int head = 0; head < heads; head++) {
            double off = attention_error(&s, position, head, out);
            CHECKF(off < tolerance, "head %d of %d at position %d is off by %g", head, heads,
                   position, off);
        }
    const int batches[] = {1, 3, FEW_TOKENS - 1, 21};
    for (size_t i = 0; i < COUNT(batches); i++)
        CHECKF(same_bits(out, attend_in_batches(&s, batches[i]), q_size),
               "%d heads, in batches of %d", heads, batches[i]);
}

static void attention_agrees_with_doubles(void) {
    for (int i = 0; i < 4; i++) {
        KvTypes types = {i % 2, i / 2};
        check_attention(types, 1, 1, MAX_HEAD_DIM, 6);
        check_attention(types, 2, 2, 16, 0);
        check_attention(types, 4, 2, 128, 6);
        check_attention(types, 9, 3, 80, 1);
        check_attention(types, 5, 1, 64, 100);
        check_attention(types, 38, 2, 16, 6); // a group of 19 is more than a task takes at once
    }
}

// ---- RoPE, for heads of 128

static bool load_rope(Rope *rope, const char *scaling, double base, int original_context) {
    Builder builder = {0};
    builder_float(&builder, "qwen3.rope.freq_base", GGUF_F32, base);
    builder_text(&builder, "qwen3.rope.scaling.type", scaling);
    builder_float(&builder, "qwen3.rope.scaling.factor", GGUF_F32, 4);
    builder_int(&builder, "qwen3.rope.scaling.original_context_length", GGUF_U32, original_context);
    Bytes file = builder_finish(&builder);
    Gguf gguf;
    bool ok = gguf_of_bytes(&gguf, file.data, file.size, &error) &&
              rope_load(rope, &gguf, "qwen3", 128, 4 * original_context, &error);
    gguf_close(&gguf);
    free(file.data);
    return ok;
}

// Pairs up to `low` keep their speed, those from `high` on are four times slower.
static void check_rope(const char *scaling, double base, int original_context, int low, int high,
                       double magnitude) {
    Rope rope;
    if (!succeeded(load_rope(&rope, scaling, base, original_context)))
        return;
    for (int position = 0; position < 100000; position = 3 * position + 1) {
        float angles[128];
        rope_angles(&rope, position, angles);
        for (int i = 0; i < 64; i++) {
            double ramp = fmin(fmax((double)(i - low) / (high - low), 0), 1);
            double angle = position * pow(base, -i / 64.0) * (1 - ramp + ramp / 4);
            CHECKF(fabs(angles[i] - magnitude * cos(angle)) < 3e-7 &&
                       fabs(angles[64 + i] - magnitude * sin(angle)) < 3e-7,
                   "%s, base %g: pair %d at position %d", scaling, base, i, position);
        }
    }
}

static void yarn_has_the_ramps_of_the_bonsai_models(void) {
    check_rope("yarn", 1e6, 8192, 17, 34, 1.1386294);  // 1.7B
    check_rope("yarn", 5e6, 8192, 15, 30, 1.1386294);  // 4B
    check_rope("yarn", 1e6, 16384, 20, 37, 1.1386294); // 8B
}

static void other_scalings_slow_all_pairs_or_none(void) {
    Rope rope;
    check_rope("linear", 1e4, 4096, -2, -1, 1);
    check_rope("none", 5e5, 4096, 64, 65, 1);
    CHECK(!load_rope(&rope, "longrope", 1e4, 4096) && strstr(error.message, "\"longrope\""));
    CHECK(!load_rope(&rope, "none", 0, 4096) && strstr(error.message, "base 0"));
}

static void the_old_key_for_linear_scaling_is_read(void) {
    Builder builder = {0};
    builder_float(&builder, "llama.rope.scale_linear", GGUF_F32, 4);
    builder_int(&builder, "llama.rope.scaling.original_context_length", GGUF_U32, 0);
    Bytes file = builder_finish(&builder);
    Gguf gguf;
    Rope rope;
    if (succeeded(gguf_of_bytes(&gguf, file.data, file.size, &error) &&
                  rope_load(&rope, &gguf, "llama", 128, 4096, &error)))
        CHECK(rope.frequencies[0] == 0.25);
    gguf_close(&gguf);
    free(file.data);
}

// ---- A tiny model with random weights, and perhaps a flaw

enum {
    DIM = 128,
    HIDDEN = 256,
    HEAD = 32,
    KV_DIM = 2 * HEAD,
    VOCABULARY = 256,
    TENSOR_IQ1_S = 19,
};

typedef enum {
    NO_FLAW,
    MISSING,
    VALUE, // of a key
    WRONG_SHAPE,
    WRONG_TYPE,
    EXTRA,
    EXTRA_KEY,
    NOT_A_NUMBER,
    HUGE_VALUE,
} Flaw;

typedef struct {
    const char *architecture;
    Flaw flaw;
    const char *name; // of the key or tensor that has the flaw
    int value;
} Recipe;

static bool has_flaw(const Recipe *recipe, const char *name, Flaw flaw) {
    return recipe->flaw == flaw && strcmp(recipe->name, name) == 0;
}

static void add_size(Builder *builder, const Recipe *recipe, const char *name, int value) {
    if (!has_flaw(recipe, name, MISSING))
        builder_int(builder, KEY(recipe->architecture, name), GGUF_U32,
                    has_flaw(recipe, name, VALUE) ? recipe->value : value);
}

// One token for each byte.
static void add_vocabulary(Builder *builder) {
    builder_text(builder, "tokenizer.ggml.model", "gpt2");
    builder_text(builder, "tokenizer.ggml.pre", "qwen2");
    char texts[VOCABULARY][3] = {""};
    const char *tokens[VOCABULARY];
    int32_t types[VOCABULARY];
    for (int byte = 0; byte < VOCABULARY; byte++) {
        spell_byte(texts[byte], byte);
        tokens[byte] = texts[byte];
        types[byte] = 1;
    }
    builder_array(builder, "tokenizer.ggml.tokens", GGUF_STRING, tokens, VOCABULARY);
    builder_array(builder, "tokenizer.ggml.token_type", GGUF_I32, types, VOCABULARY);
    builder_array(builder, "tokenizer.ggml.merges", GGUF_STRING, NULL, 0);
}

// If `broken`, the first float or scale is a NaN.
static Bytes random_weights(uint32_t type, int count, bool broken) {
    Bytes data = {0};
    for (int i = 0; type == TENSOR_F32 && i < count; i++)
        bytes_add(&data, &(float){broken && i == 0 ? NAN : 1 + random_float() / 2}, 4);
    for (int i = 0; type == TENSOR_Q1_0 && i < count / 128 * 9; i++)
        bytes_uint(&data, i % 9 ? random_bits() : broken && i == 0 ? 0x7E00 : 0x3000, 2);
    for (int i = 0; type == TENSOR_I2_S && i < count / 4; i++) {
        uint32_t bits = random_bits();
        bytes_uint(&data, (bits & 0x55) + (bits >> 1 & 0x55), 1);
    }
    if (type == TENSOR_I2_S)
        bytes_add(&data, (float[8]){broken ? NAN : 0.125F}, 32);
    if (type == TENSOR_IQ1_S)
        bytes_add(&data, NULL, (size_t)count / 256 * 50);
    return data;
}

static void add_tensor(Builder *builder, const Recipe *recipe, const char *name, uint32_t type,
                       int columns, int rows) {
    if (has_flaw(recipe, name, MISSING))
        return;
    columns *= has_flaw(recipe, name, WRONG_SHAPE) ? 2 : 1;
    type = has_flaw(recipe, name, WRONG_TYPE) ? TENSOR_IQ1_S : type;
    Bytes data = random_weights(type, columns * rows, has_flaw(recipe, name, NOT_A_NUMBER));
    if (has_flaw(recipe, name, HUGE_VALUE))
        memcpy(data.data, &(float){1e30F}, sizeof(float));
    builder_tensor(builder, KEY(name, "weight"), type, rows > 1 ? 2 : 1,
                   (uint64_t[]){columns, rows}, data.data, data.size);
    free(data.data);
}

static void add_layer(Builder *builder, const Recipe *recipe, const char *layer) {
    bool qwen = strcmp(recipe->architecture, "qwen3") == 0;
    uint32_t type = qwen ? TENSOR_Q1_0 : TENSOR_I2_S;
    if (qwen) {
        add_tensor(builder, recipe, KEY(layer, "attn_q_norm"), TENSOR_F32, HEAD, 1);
        add_tensor(builder, recipe, KEY(layer, "attn_k_norm"), TENSOR_F32, HEAD, 1);
    } else {
        add_tensor(builder, recipe, KEY(layer, "attn_sub_norm"), TENSOR_F32, DIM, 1);
        add_tensor(builder, recipe, KEY(layer, "ffn_sub_norm"), TENSOR_F32, HIDDEN, 1);
    }
    add_tensor(builder, recipe, KEY(layer, "attn_norm"), TENSOR_F32, DIM, 1);
    add_tensor(builder, recipe, KEY(layer, "attn_q"), type, DIM, DIM);
    add_tensor(builder, recipe, KEY(layer, "attn_k"), type, DIM, KV_DIM);
    add_tensor(builder, recipe, KEY(layer, "attn_v"), type, DIM, KV_DIM);
    add_tensor(builder, recipe, KEY(layer, "attn_output"), type, DIM, DIM);
    add_tensor(builder, recipe, KEY(layer, "ffn_norm"), TENSOR_F32, DIM, 1);
    add_tensor(builder, recipe, KEY(layer, "ffn_gate"), type, DIM, HIDDEN);
    add_tensor(builder, recipe, KEY(layer, "ffn_up"), type, DIM, HIDDEN);
    add_tensor(builder, recipe, KEY(layer, "ffn_down"), type, HIDDEN, DIM);
}

static Bytes build_tiny(const Recipe *recipe) {
    Builder builder = {0};
    builder_text(&builder, "general.architecture", recipe->architecture);
    add_size(&builder, recipe, "block_count", 2);
    add_size(&builder, recipe, "embedding_length", DIM);
    add_size(&builder, recipe, "feed_forward_length", HIDDEN);
    add_size(&builder, recipe, "context_length", 4096);
    add_size(&builder, recipe, "attention.head_count", DIM / HEAD);
    add_size(&builder, recipe, "attention.head_count_kv", KV_DIM / HEAD);
    add_size(&builder, recipe, "rope.dimension_count", HEAD);
    if (!has_flaw(recipe, "epsilon", MISSING))
        builder_float(&builder, KEY(recipe->architecture, "attention.layer_norm_rms_epsilon"),
                      GGUF_F32, 1e-5);
    add_vocabulary(&builder);
    add_tensor(&builder, recipe, "token_embd", TENSOR_Q1_0, DIM, VOCABULARY);
    add_tensor(&builder, recipe, "output_norm", TENSOR_F32, DIM, 1);
    add_layer(&builder, recipe, "blk.0");
    add_layer(&builder, recipe, "blk.1");
    if (recipe->flaw == EXTRA_KEY)
        builder_int(&builder, recipe->name, GGUF_U16, recipe->value);
    if (recipe->flaw == EXTRA)
        builder_tensor(&builder, recipe->name, TENSOR_F32, 1, (uint64_t[]){16}, NULL, 64);
    return builder_finish(&builder);
}

static bool load_tiny(Model *model, Recipe recipe) {
    const char *folder = getenv("TMPDIR");
    char path[FILENAME_MAX];
    snprintf(path, sizeof path, "%s/bitrun-XXXXXX", folder ? folder : "/tmp");
    Bytes file = build_tiny(&recipe);
    int descriptor = mkstemp(path);
    CHECK(descriptor >= 0 && write(descriptor, file.data, file.size) == (ssize_t)file.size);
    close(descriptor);
    free(file.data);
    bool ok = load(model, path);
    remove(path);
    return ok;
}

static void on_tiny_models(void (*test)(const Model *model)) {
    const char *architectures[] = {"bitnet-b1.58", "qwen3"};
    for (size_t i = 0; i < COUNT(architectures); i++) {
        Model model;
        if (succeeded(load_tiny(&model, (Recipe){.architecture = architectures[i]})))
            test(&model);
        model_close(&model);
    }
}

// ---- Batches

// Feeds pieces of random lengths, and asks for some of their logits.
// Before each piece, it feeds other tokens and forgets them.
static void feed_in_pieces(Stepper *t, const int *ids, const float *expected) {
    float *logits = allocate(t->runner.batch, VOCABULARY * sizeof *logits);
    for (int done = 0, count; done < POSITIONS; done += count) {
        count = 1 + (int)(random_bits() % MIN(t->runner.batch, POSITIONS - done));
        int outputs = (int)(random_bits() % (count + 1));
        succeeded(feed(t, random_ids(count), count, 0, logits));
        CHECK(sequence_rewind(&t->sequence, done) == done);
        succeeded(feed(t, ids + done, count, outputs, logits));
        CHECKF(same_bits(logits, expected + (size_t)(done + count - outputs) * VOCABULARY,
                         (size_t)outputs * VOCABULARY),
               "batch %d: %d outputs of %d tokens after %d", t->runner.batch, outputs, count, done);
    }
}

static void check_splits(const Model *model) {
    static const int batches[] = {1, 2, 15, 16, 17, 31, 32, 33, 64, 65, POSITIONS};
    const int *ids = random_ids(POSITIONS);
    const float *expected = all_logits(model, ids, POSITIONS, 1);
    for (size_t i = 0; succeeded(expected != NULL) && i < COUNT(batches); i++) {
        const float *logits = all_logits(model, ids, POSITIONS, batches[i]);
        CHECKF(logits && same_bits(logits, expected, (size_t)POSITIONS * VOCABULARY), "batch %d",
               batches[i]);
        Stepper t;
        if (succeeded(start(&t, model, POSITIONS, batches[i])))
            feed_in_pieces(&t, ids, expected);
        finish(&t);
    }
}

static void any_split_of_a_prompt_gives_the_same_bits(void) {
    on_tiny_models(check_splits);
}

static void check_long_prompt(const Model *model) {
    enum { LONG = 4200 }; // past 64 blocks, which a single token takes in two waves
    const int *ids = random_ids(LONG);
    const float *single = all_logits(model, ids, LONG, 1);
    const float *batched = all_logits(model, ids, LONG, 512);
    if (!succeeded(single && batched))
        return;
    CHECK(same_bits(single, batched, (size_t)LONG * VOCABULARY));
    for (int i = 0; i < LONG * VOCABULARY; i++)
        CHECK(isfinite(single[i]));
}

static void a_long_prompt_is_finite_and_the_same_batched(void) {
    on_tiny_models(check_long_prompt);
}

// ---- Refusals

static bool failed_with(bool ok, const char *cause) {
    return CHECKF(!ok && strstr(error.message, cause), "expected \"%s\", got \"%s\"", cause,
                  ok ? "no error" : error.message);
}

static void check_refused(Recipe recipe, const char *cause) {
    Model model;
    failed_with(load_tiny(&model, recipe), cause);
    model_close(&model);
}

static void bad_metadata_is_refused(void) {
    check_refused((Recipe){.architecture = "mamba"}, "architecture \"mamba\" is not supported");
    check_refused((Recipe){"qwen3", VALUE, "block_count", 0}, "qwen3.block_count is 0");
    check_refused((Recipe){"qwen3", VALUE, "block_count", 1 << 30}, "is 1073741824");
    check_refused((Recipe){"qwen3", MISSING, "block_count", 0}, "qwen3.block_count is missing");
    check_refused((Recipe){"qwen3", MISSING, "epsilon", 0}, "rms_epsilon is missing");
    check_refused((Recipe){"qwen3", VALUE, "attention.head_count", 0}, "head_count is 0");
    check_refused((Recipe){"qwen3", VALUE, "attention.head_count_kv", 3}, "cannot share 3");
    check_refused((Recipe){"qwen3", VALUE, "attention.head_count", 16}, "heads have 8 elements");
    check_refused((Recipe){"qwen3", VALUE, "rope.dimension_count", 34}, "RoPE covers 34");
}

static void models_that_would_run_wrongly_are_refused(void) {
    check_refused((Recipe){"qwen3", EXTRA_KEY, "prism.hadamard.version", 1}, "prism.hadamard.");
    check_refused((Recipe){"qwen3", EXTRA_KEY, "split.count", 3}, "one of 3 parts");
    check_refused((Recipe){"qwen3", EXTRA, "blk.0.attn_q_norm_in.weight", 0},
                  "attn_q_norm_in.weight is 16 x 1");
    check_refused((Recipe){"qwen3", EXTRA, "rope_freqs.weight", 0}, "impossible factor 0");
    check_refused((Recipe){"qwen3", EXTRA, "blk.0.attn_q.scale", 0}, "attn_q.scale is 16 x 1");
}

static void check_named(const char *key, const char *value, bool has_tokens, const char *cause) {
    Builder builder = {0};
    builder_text(&builder, key, value);
    if (has_tokens)
        add_vocabulary(&builder);
    Bytes file = builder_finish(&builder);
    Model model = {.file = {.data = file.data, .size = file.size}};
    failed_with(model_parse(&model, &error) && model_read(&model, &error) &&
                    model_load_matrices(&model, cpu.pool, (Progress){0}, &error),
                cause);
    model.file = (File){0};
    model_close(&model);
    free(file.data);
}

static void files_that_are_no_models_are_named(void) {
    check_named("general.type", "adapter", false, "a LoRA adapter");
    check_named("general.type", "imatrix", false, "an importance matrix");
    check_named("general.architecture", "clip", false, "(mmproj)");
    check_named("general.architecture", "controlvector", false, "a control vector");
    check_named("general.architecture", "llama", true, "only a vocabulary");
}

static void bad_tensors_are_refused(void) {
    check_refused((Recipe){"qwen3", MISSING, "token_embd", 0}, "token_embd.weight is missing");
    check_refused((Recipe){"qwen3", MISSING, "blk.1.attn_k_norm", 0},
                  "blk.1.attn_k_norm.weight is missing");
    check_refused((Recipe){"bitnet-25", MISSING, "blk.0.ffn_sub_norm", 0},
                  "blk.0.ffn_sub_norm.weight is missing");
    check_refused((Recipe){"qwen3", VALUE, "block_count", 3}, "tensor blk.2.");
    check_refused((Recipe){"qwen3", VALUE, "block_count", 1}, "it has a tensor blk.1.");
    check_refused((Recipe){"qwen3", EXTRA, "blk.0.attn_q.bias", 0}, "a tensor blk.0.attn_q.bias");
    check_refused((Recipe){"qwen3", WRONG_SHAPE, "blk.1.attn_v", 0},
                  "blk.1.attn_v.weight is 256 x 64, but the metadata says 128 x 64");
    check_refused((Recipe){"qwen3", VALUE, "feed_forward_length", 128},
                  "ffn_gate.weight is 128 x 256, but the metadata says 128 x 128");
    check_refused((Recipe){"qwen3", WRONG_TYPE, "blk.0.ffn_up", 0},
                  "blk.0.ffn_up.weight has the unsupported type IQ1_S");
}

// Rounding to integers, or a closed gate, could hide a NaN and leave plausible nonsense.
static void check_nan(const char *architecture, const char *name) {
    Model model;
    bool loaded = load_tiny(&model, (Recipe){architecture, NOT_A_NUMBER, name, 0});
    for (int batch = 1; batch <= 40; batch += 39)
        if (!failed_with(loaded && all_logits(&model, random_ids(40), 40, batch), "not finite"))
            printf("  with a NaN in %s of %s, batch %d\n", name, architecture, batch);
    model_close(&model);
}

static void a_nan_in_any_tensor_is_an_error(void) {
    static const char *const names[] = {
        "token_embd",     "output_norm",  "blk.0.attn_norm",   "blk.0.attn_q",
        "blk.0.attn_k",   "blk.0.attn_v", "blk.0.attn_output", "blk.1.ffn_norm",
        "blk.1.ffn_gate", "blk.1.ffn_up", "blk.1.ffn_down",
    };
    for (size_t i = 0; i < COUNT(names); i++) {
        check_nan("bitnet-b1.58", names[i]);
        check_nan("qwen3", names[i]);
    }
    check_nan("bitnet-b1.58", "blk.1.attn_sub_norm");
    check_nan("bitnet-b1.58", "blk.1.ffn_sub_norm");
    check_nan("qwen3", "blk.1.attn_q_norm");
    check_nan("qwen3", "blk.1.attn_k_norm");
}

// 1e30 is finite, but its square is not. A norm must not turn that into zeros, and so into a
// uniform choice of tokens.
static void an_overflow_is_an_error(void) {
    Model model;
    if (succeeded(load_tiny(&model, (Recipe){"bitnet-25", HUGE_VALUE, "blk.1.ffn_sub_norm", 0})))
        failed_with(all_logits(&model, random_ids(9), 9, 9) != NULL, "not finite");
    model_close(&model);
}

int main(void) {
    cpu = (Cpu){kernels_choose(NULL, &error), pool_create(2, &error)};
    if (!succeeded(cpu.pool != NULL))
        return 1;
    RUN(bitnet_agrees_with_transformers);
    RUN(bonsai_agrees_with_transformers);
    RUN(bonsai2_agrees_with_transformers);
    RUN(the_draft_layer_agrees_with_floats);
    RUN(other_formats_agree_with_transformers);
    RUN(attention_agrees_with_doubles);
    RUN(yarn_has_the_ramps_of_the_bonsai_models);
    RUN(other_scalings_slow_all_pairs_or_none);
    RUN(the_old_key_for_linear_scaling_is_read);
    RUN(any_split_of_a_prompt_gives_the_same_bits);
    RUN(a_long_prompt_is_finite_and_the_same_batched);
    RUN(bad_metadata_is_refused);
    RUN(models_that_would_run_wrongly_are_refused);
    RUN(files_that_are_no_models_are_named);
    RUN(bad_tensors_are_refused);
    RUN(a_nan_in_any_tensor_is_an_error);
    RUN(an_overflow_is_an_error);
    pool_destroy(cpu.pool);
    arena_free(&arena);
    return failed_tests > 0;
}
