// The part of bitrun.h that describes and measures: a file, a text's logits, a machine. Nothing
// else in the library needs this file.
#include "context.h"

#include <math.h>

// ---- Describing a file

typedef struct {
    void (*line)(void *user, const char *label, const char *text);
    void *user;
} Report;

PRINTF(3) static void report(Report to, const char *label, const char *format, ...) {
    char text[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    to.line(to.user, label, text);
}

static void report_key(Report to, const char *label, const Gguf *gguf, const char *key) {
    Error clean;
    Text value = {0};
    if (!gguf_text(gguf, key, &value, &clean) || !value.data)
        return;
    set_error(&clean, "%.*s", TEXT_ARGS(value)); // this removes control characters
    report(to, label, "%s", clean.message);
}

static void report_tensors(Report to, const Gguf *gguf) {
    enum { TYPES = 256 };
    size_t counts[TYPES] = {0};
    double weights = 0;
    for (const GgufTensor *t = gguf->tensors; t < gguf->tensors + gguf->tensor_count; t++) {
        counts[MIN(t->type, TYPES - 1)]++;
        weights += (double)(t->shape[0] * t->shape[1] * t->shape[2] * t->shape[3]);
    }
    char list[4096] = ""; // enough for every type, with 65,536 tensors in all
    for (uint32_t type = 0, used = 0; type < TYPES && used < sizeof list; type++)
        if (counts[type])
            used += snprintf(list + used, sizeof list - used, "%s %zu %s", used ? "," : ":",
                             counts[type], tensor_type_name(type));
    report(to, "weights", "%.1f million", weights / 1e6);
    report(to, "tensors", "%zu%s", gguf->tensor_count, list);
}

static void report_shape(Report to, const bitrun_model *m) {
    const Model *model = &m->model;
    const Config *c = &model->config;
    report(to, "layers", "%d, of width %d and feed-forward width %d", c->layers, c->dim,
           c->hidden_dim);
    if (model->architecture->delta_layers) {
        char mtp[64] = "";
        if (model->mtp_layers > 0)
            snprintf(mtp, sizeof mtp, "; %d more for drafts%s", model->mtp_layers,
                     model->draft.is_loaded ? "" : ", not loaded");
        report(to, "layer kinds", "%d delta-net, %d attention%s", c->delta_layers,
               c->layers - c->delta_layers, mtp);
        report(to, "delta heads", "%d of size %d, sharing %d for queries and keys",
               c->delta_value_heads, DELTA_HEAD, c->delta_key_heads);
    }
    report(to, "heads", "%d of size %d, sharing %d for keys and values", c->heads, c->head_dim,
           c->kv_heads);
    if (model->rotations.block > 0) {
        int rotated = 0;
        for (size_t i = 0; i < model->gguf.tensor_count; i++)
            rotated += model->rotations.is_rotated[i];
        report(to, "rotation", "Hadamard, in blocks of %d, on %d tensors", model->rotations.block,
               rotated);
    }
    report(to, "vocabulary", "%d", c->vocabulary);
    report(to, "context", "%d", c->context);
    const char *chat_format = bitrun_model_info(m, "chat_format");
    if (model->gives_vectors)
        report(to, "embeddings", "%d floats for a text", c->dim);
    else
        report(to, "chat format", "%s", chat_format ? chat_format : "none");
}

static double megabytes_needed(const bitrun_context *context, Plan plan) {
    return ceil((double)budget_needed(&context->owner->budget, &context->demand, plan) / 1e6);
}

// A context takes no memory until it is used, so one is made to see what the budget grants.
static void report_memory(Report to, const bitrun_model *m, const bitrun_options *options) {
    const Config *c = &m->model.config;
    report(to, "memory", "%.0f MB for the model, and %.1f kB for each token of a context",
           (double)(m->budget.allocated + m->budget.in_file) / 1e6,
           (double)kv_cache_bytes(c, kv_types_of(options), KV_BLOCK) / KV_BLOCK / 1e3);
    if (c->delta_layers > 0)
        report(to, "state", "%.1f MB more, and as much for each of up to %d checkpoints",
               (double)recurrent_state_bytes(c) / 1e6, CHECKPOINTS);
    Error error;
    bitrun_context *context =
        budget_check_model(&m->budget, &error) ? bitrun_context_new(m, options, &error) : NULL;
    if (!context) {
        report(to, "fits", "no: %s", error.message);
        return;
    }
    // As in models.txt.
    Plan brief = {MIN(1024, context->demand.wanted.capacity), CHECKPOINTS, .sequences = 1};
    report(to, "needs", "%.0f MB in all with a context of %d", megabytes_needed(context, brief),
           brief.capacity);
    report(to, "here", "%.0f MB when the context of %d is full",
           megabytes_needed(context, context->plan), context->plan.capacity);
    if (!budget_check_resident(&m->budget, &error))
        report(to, "fits", "by paging: %s", error.message);
    if (*m->draft_warning.message)
        report(to, "drafts", "%s", m->draft_warning.message);
    if (bitrun_context_warning(context))
        report(to, "budget", "%s", bitrun_context_warning(context));
    bitrun_context_free(context);
}

// The weights are searched for what decides their layout, but nothing is allocated for them.
static bool count_weights(bitrun_model *m, const bitrun_options *options, Error *error) {
    m->model.weights.counts_only = true;
    m->wanted_kernels = m->kernels = kernels_choose(options->kernels, error);
    int threads = m->kernels ? count_threads(options->threads, error) : 0;
    Pool *pool = threads ? pool_create(threads, error) : NULL;
    bool ok = pool && prepare_weights(m, pool, options, error);
    pool_destroy(pool);
    return ok;
}

int bitrun_describe(const char *path, const bitrun_options *given,
                    void (*line)(void *user, const char *label, const char *text), void *user,
                    Error *error) {
    error = OR_UNSEEN(error);
    bitrun_options options;
    bitrun_model *m =
        read_options(&options, given, error) ? checked_calloc(sizeof *m, error) : NULL;
    if (!m)
        return -1;
    m->budget = budget_start(&options);
    bool ok = file_open(&m->model.file, path, !options.no_mmap, error) &&
              load_vocabulary(m, NULL, error) && count_weights(m, &options, error);
    const Gguf *gguf = &m->model.gguf;
    Report to = {line, user};
    if (gguf->keys) {
        report(to, "file", "%llu bytes", (unsigned long long)m->model.file.size);
        report_key(to, "name", gguf, "general.name");
        report_key(to, "architecture", gguf, "general.architecture");
        report_tensors(to, gguf);
        report_key(to, "tokenizer", gguf, "tokenizer.ggml.model");
        report_key(to, "pre-tokenizer", gguf, "tokenizer.ggml.pre");
        if (ok) {
            report_shape(to, m);
            report_memory(to, m, &options);
        }
        report(to, "supported", "%s", ok ? "yes" : "no");
    }
    bitrun_close(m);
    if (ok)
        return 0;
    blame_model(path, error);
    return -1;
}

// ---- The logits at every position

int bitrun_evaluate_logits(bitrun_context *c, const int *ids, int count, int first,
                           LogitsCallback *callback, void *user, Error *error) {
    error = OR_UNSEEN(error);
    if (!check_writes_text(c->owner, error) || !context_check_ids(c, ids, count, error) ||
        !context_grow(c, count, error))
        return -1;
    if (first < 0 || first >= count) {
        set_error(error, "there is no position %d in %d tokens", first, count);
        return -1;
    }
    context_set_ids(c, ids, count, true);
    c->has_hidden = false;
    Runner *runner = &c->shared->runner;
    int reused = sequence_rewind(&c->sequence, first);
    for (int start = reused, end; start < count; start = end) {
        end = MIN(start + runner->batch, count);
        int outputs = MAX(end - MAX(start, first), 0);
        Span span = {&c->sequence, c->ids + start, end - start, .outputs = outputs};
        const float *hidden = forward(runner, &span, 1, error);
        if (!hidden ||
            !deliver_logits(runner, hidden, end - outputs, outputs, callback, user, error))
            return -1;
        if (end == count)
            context_take_hidden(c, hidden + (size_t)(outputs - 1) * runner->model->config.dim);
    }
    return reused;
}

// ---- The machine

const char *bitrun_kernels_name(int index) {
    const Kernels *kernels = kernels_available(index);
    return kernels ? kernels->name : NULL;
}

int bitrun_selftest(const char *name, int threads, uint64_t *hashes, int capacity, Error *error) {
    error = OR_UNSEEN(error);
    const Kernels *kernels = kernels_choose(name, error);
    if (!kernels || !(threads = count_threads(threads, error)))
        return -1;
    for (int trial = 0; trial < MIN(capacity, SELFTEST_TRIALS); trial++) {
        hashes[trial] = 0;
        if (!selftest_trial(kernels, threads, trial, &hashes[trial], error))
            return -1;
    }
    return SELFTEST_TRIALS;
}

uint64_t bitrun_bytes_read(bitrun_context *context) {
    Workspace *workspace = &context->shared->runner.workspace;
    uint64_t bytes = workspace->counts_bytes ? workspace->bytes_read : 0;
    workspace->counts_bytes = true;
    workspace->bytes_read = 0;
    return bytes;
}
