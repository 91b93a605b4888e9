// The part of bitrun.h that is about opening a model.
#include "library.h"

#include "base/maths.h"
#include "draft_layer.h"

const char *bitrun_version(void) {
    return BITRUN_VERSION;
}

_Static_assert(sizeof(bitrun_options) == offsetof(bitrun_options, reserved_2) + sizeof(int),
               "padding at the end would be read as the next field that is added");

// A caller that was built with an older header has fewer fields; the rest keep their defaults.
bool read_options(bitrun_options *all, const bitrun_options *given, Error *error) {
    *all = (bitrun_options)BITRUN_DEFAULTS;
    if (given && (given->size < sizeof given->size || given->size > sizeof *all))
        return FAIL(error, "the options do not come from BITRUN_DEFAULTS, or are for a later "
                           "bitrun than " BITRUN_VERSION);
    if (given)
        memcpy(all, given, given->size);
    return true;
}

int bitrun_error_kind(const Error *error) {
    int kind = error->message[ERROR_KIND] & 15;
    return kind ? kind : BITRUN_ERROR_ARGUMENT;
}

int bitrun_error_remedy(const Error *error) {
    return error->message[ERROR_KIND] >> 4;
}

int count_threads(int option, Error *error) {
    if (option <= MAX_THREADS)
        return option < 1 ? MIN(cpu_count(), MAX_THREADS) : option;
    set_error_as(BITRUN_ERROR_ARGUMENT, error, "there can be %d threads at most", MAX_THREADS);
    return 0;
}

bool check_has_weights(const bitrun_model *m, Error *error) {
    return m->kernels || FAIL(error, "the model was opened with vocabulary_only");
}

bool check_writes_text(const bitrun_model *m, Error *error) {
    return !m->model.gives_vectors ||
           FAIL(error, "this is an embedding model, which gives vectors and writes no text");
}

// ---- Opening

// MinGW resolves a weak definition reliably only in its own file, so no other file calls this.
__attribute__((weak)) const ChatHooks *chat_hooks(void) {
    return NULL;
}

bool load_chat_format(bitrun_model *m, const char *name, Error *error) {
    if (m->hooks)
        return m->hooks->open(m, name, error);
    return !name || FAIL_AS(ARGUMENT, error, "chat_format" NEEDS_CHAT);
}

bool load_vocabulary(bitrun_model *m, const char *chat_format, Error *error) {
    if (!model_parse(&m->model, error))
        return false;
    m->hooks = chat_hooks();
    m->tokenizer = tokenizer_open(&m->model.gguf, m->hooks ? m->hooks->markup_of : NULL, error);
    return m->tokenizer && load_chat_format(m, chat_format, error);
}

static bool read_pooled_token(bitrun_model *m, Error *error) {
    int64_t id = -1;
    if (m->model.config.delta_layers > 0)
        return FAIL(error, "embedding models with delta-net layers are not supported");
    if (!gguf_int(&m->model.gguf, "tokenizer.ggml.eos_token_id", &id, error))
        return false;
    if (id < 0 || id >= tokenizer_size(m->tokenizer))
        return FAIL(error, "an embedding model needs an end token, but "
                           "tokenizer.ggml.eos_token_id is missing or names none");
    m->pooled_token = (int)id;
    return true;
}

static bool read_model(bitrun_model *m, Error *error) {
    const Config *config = &m->model.config;
    if (!model_read(&m->model, error) || (m->model.gives_vectors && !read_pooled_token(m, error)))
        return false;
    snprintf(m->embedding_size, sizeof m->embedding_size, "%d", config->dim);
    snprintf(m->layers, sizeof m->layers, "%d", config->layers);
    snprintf(m->context_length, sizeof m->context_length, "%d", config->context);
    return config->vocabulary >= tokenizer_size(m->tokenizer) ||
           FAIL(error, "tensor token_embd.weight has %d rows for %d tokens", config->vocabulary,
                tokenizer_size(m->tokenizer));
}

// Fills model.weights with the matrices and the shortlist, or only counts them, for the budget.
static bool load_matrices(bitrun_model *m, Pool *pool, const bitrun_options *options,
                          Error *error) {
    Model *model = &m->model;
    if (!model_load_matrices(model, pool, (Progress){options->progress, options->progress_user},
                             error))
        return false;
    uint64_t before = model->weights.bytes;
    Loader loader = {&model->file, &model->weights, .pool = pool};
    if (!options->full_head && !model->gives_vectors &&
        !shortlist_build(&m->shortlist, &model->lm_head, m->kernels, &loader, error)) {
        if (model->weights.failed)
            set_remedy(error, BITRUN_REMEDY_FULL_HEAD);
        return false;
    }
    budget_add_model(&m->budget, model, model->weights.bytes - before,
                     tokenizer_bytes(m->tokenizer));
    return true;
}

// The text is the same without a draft layer, so it gets only what the contexts of these options
// leave.
static uint64_t room_for_draft_layer(const bitrun_model *m, const bitrun_options *o, Pool *pool) {
    const Config *c = &m->model.config;
    Plan plan = {o->context > 0 ? o->context : MIN(CHAT_CONTEXT, c->context), 2,
                 .sequences = MAX(o->fewest_sequences, 1)};
    int batch = o->batch > 0 ? MIN(o->batch, BITRUN_MAX_CONTEXT) : DEFAULT_BATCH;
    Demand demand = {
        c,
        kv_types_of(o),
        .runner =
            HUGE_PAGE + runner_count(&m->model, (Cpu){m->kernels, pool}, batch, plan.sequences),
        .context = draft_state_bytes(&m->model, MAX(c->context, o->context)) +
                   sizeof(float) * (WAITING_PAIRS * c->dim + 8ULL * c->vocabulary +
                                    MIN(c->context, BITRUN_MAX_CONTEXT)),
    };
    return budget_spare(&m->budget, &demand, plan);
}

static void add_draft_layer(bitrun_model *m, Pool *pool, const bitrun_options *options) {
    Model *model = &m->model;
    if (options->no_draft || model->mtp_layers == 0)
        return;
    model_load_draft_layer(model, pool, room_for_draft_layer(m, options, pool));
    budget_add_model(&m->budget, model, m->budget.shortlist, tokenizer_bytes(m->tokenizer));
    if (*model->draft.fault.message)
        set_error(&m->draft_warning, "the draft layer is left out, so generation is slower: %s",
                  model->draft.fault.message);
}

static bool load_all_matrices(bitrun_model *m, Pool *pool, const bitrun_options *options,
                              Error *error) {
    if (!load_matrices(m, pool, options, error))
        return false;
    add_draft_layer(m, pool, options);
    return true;
}

bool prepare_weights(bitrun_model *m, Pool *pool, const bitrun_options *options, Error *error) {
    return read_model(m, error) && load_all_matrices(m, pool, options, error);
}

// Refuses a model before any time is spent on it. No weight is read, so a matrix that proves to
// need a wider layout counts too low; the limit of the arena catches that later.
static bool check_fits(bitrun_model *m, bitrun_options options, Error *error) {
    m->model.weights.counts_only = true;
    options.progress = NULL;
    return load_matrices(m, NULL, &options, error) && budget_check_model(&m->budget, error);
}

bool load_weights(bitrun_model *m, const Kernels *wanted, const bitrun_options *options,
                  Error *error) {
    Model *model = &m->model;
    m->wanted_kernels = m->kernels = wanted;
    m->mean_pooling = options->mean_pooling;
    m->sampling = sampling_with_keys(DEFAULT_SAMPLING, &model->gguf);
    int threads = count_threads(options->threads, error);
    if (!threads || !check_arithmetic(false, error) || !read_model(m, error) ||
        !check_fits(m, *options, error) || !selftest_fall_back(&m->kernels, error))
        return false;
    // A file that is not mapped is closed once it is loaded, and so cannot be hashed later.
    if ((options->hash_file || !model->file.mapped) && !file_remember(&model->file, error))
        return false;
    model->weights = (Arena){.limit = m->budget.system.limit};
    Pool *pool = pool_create(threads, error);
    bool ok = pool && load_all_matrices(m, pool, options, error) &&
              file_unchanged(&model->file, error) &&
              keep_going((Progress){options->progress, options->progress_user}, 1, error);
    pool_destroy(pool);
    if (!ok)
        return false;
    // Most of the header is the vocabulary, of which the tokenizer has a copy.
    if (model->file.mapped)
        pages_evict(model->gguf.header, model->gguf.header_size);
    budget_check_resident(&m->budget, &m->memory_warning);
    return true;
}

static bool load_with_kernels(bitrun_model *m, const bitrun_options *options, Error *error) {
    const Kernels *kernels = kernels_choose(options->kernels, error);
    if (kernels)
        return load_weights(m, kernels, options, error);
    error->message[ERROR_KIND] = BITRUN_ERROR_ARGUMENT;
    return false;
}

static bool open_model(bitrun_model *m, const char *path, const bitrun_options *options,
                       Error *error) {
    m->budget = budget_start(options);
    bool ok = file_open(&m->model.file, path, !options->no_mmap, error) &&
              load_vocabulary(m, options->chat_format, error) &&
              (options->vocabulary_only || load_with_kernels(m, options, error));
    file_detach(&m->model.file);
    return ok;
}

void blame_model(const char *path, Error *error) {
    if (!error->message[ERROR_KIND])
        error->message[ERROR_KIND] = BITRUN_ERROR_MODEL;
    blame(path, error);
}

bitrun_model *bitrun_open(const char *path, const bitrun_options *given, Error *error) {
    error = OR_UNSEEN(error);
    bitrun_options options;
    if (!read_options(&options, given, error))
        return NULL;
    bitrun_model *model = checked_calloc(sizeof *model, error);
    if (model && open_model(model, path, &options, error))
        return model;
    blame_model(path, error);
    bitrun_close(model);
    return NULL;
}

void bitrun_close(bitrun_model *model) {
    if (!model)
        return;
    free(model->chat_model);
    tokenizer_close(model->tokenizer);
    model_close(&model->model);
    free(model);
}

int bitrun_check_file(const bitrun_model *model, Error *error) {
    return file_unchanged(&model->model.file, OR_UNSEEN(error)) ? 0 : -1;
}

const char *bitrun_model_info(const bitrun_model *m, const char *key) {
    bool has_weights = m->kernels != NULL;
    const struct {
        const char *key, *value;
    } facts[] = {
        {"architecture", has_weights ? m->model.architecture->name : NULL},
        {"layers", has_weights ? m->layers : NULL},
        {"context_length", has_weights ? m->context_length : NULL},
        {"embedding_size", m->model.gives_vectors ? m->embedding_size : NULL},
        {"kernels", has_weights ? m->kernels->name : NULL},
        {"missing_kernels", kernels_missing()},
        {"memory_warning", m->memory_warning.message[0] ? m->memory_warning.message : NULL},
        {"draft_warning", m->draft_warning.message[0] ? m->draft_warning.message : NULL},
        {"faulty_kernels",
         has_weights && m->kernels != m->wanted_kernels ? m->wanted_kernels->name : NULL},
    };
    for (size_t i = 0; i < COUNT(facts); i++)
        if (strcmp(key, facts[i].key) == 0)
            return facts[i].value;
    return m->hooks ? m->hooks->info(m, key) : NULL;
}

int64_t bitrun_model_number(const bitrun_model *m, const char *key) {
    const Config *c = &m->model.config;
    if (strcmp(key, "layers") == 0)
        return c->layers;
    if (strcmp(key, "context_length") == 0)
        return c->context;
    if (strcmp(key, "embedding_size") == 0)
        return m->model.gives_vectors ? c->dim : 0;
    if (strcmp(key, "kv_bytes") == 0)
        return (int64_t)sizeof(int16_t) * 2 * (c->layers - c->delta_layers) * c->kv_heads *
               c->head_dim;
    return 0;
}
