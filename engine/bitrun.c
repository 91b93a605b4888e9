// The public API: the parts put together. bitrun_generate, at the end, is the generation loop.
#include "library.h"

#include "kernels/maths.h"
#include "selftest.h"

#include <math.h>
#include <time.h>

enum { DEFAULT_BATCH = 128 };

// Somewhere to write a message that the caller does not want.
#define OR_UNSEEN(error) ((error) ? (error) : &(Error){""})

const char *bitrun_version(void) {
    return VERSION;
}

_Static_assert(sizeof(bitrun_options) ==
                   offsetof(bitrun_options, logit_bias_count) + sizeof(size_t),
               "padding at the end would be read as the next field that is added");

// A caller that was built with an older header has fewer fields; the rest keep their defaults.
static bool read_options(bitrun_options *all, const bitrun_options *given, Error *error) {
    *all = (bitrun_options)BITRUN_DEFAULTS;
    if (given && (given->size < sizeof given->size || given->size > sizeof *all))
        return FAIL(error, "the options do not come from BITRUN_DEFAULTS, or are for a later "
                           "bitrun than " VERSION);
    if (given)
        memcpy(all, given, given->size);
    return true;
}

static Pool *start_threads(int threads, Error *error) {
    if (threads <= MAX_THREADS)
        return pool_create(threads < 1 ? MIN(cpu_count(), MAX_THREADS) : threads, error);
    set_error(error, "there can be %d threads at most", MAX_THREADS);
    return NULL;
}

// ---- Models

bool load_weights(bitrun_model *m, const Kernels *wanted, const bitrun_options *options,
                  Error *error) {
    Cpu cpu = {wanted, start_threads(options->threads, error)};
    if (!cpu.pool)
        return false;
    m->model.progress = (Progress){options->progress, options->progress_user};
    m->sampling = sampling_of_file(&m->model.gguf);
    bool ok = check_arithmetic(false, error) && selftest_step_down(&cpu, error) &&
              model_load(&m->model, cpu, error) &&
              (options->full_head || model_build_shortlist(&m->model, cpu, error)) &&
              file_unchanged(&m->model.file, error) && keep_going(m->model.progress, 1, error);
    m->kernels = cpu.kernels;
    pool_destroy(cpu.pool);
    return ok;
}

static bool open_model(bitrun_model *m, const char *path, const bitrun_options *options,
                       Error *error) {
    if (!model_open(&m->model, path, !options->no_mmap, error))
        return false;
    m->chat = options->chat_format ? chat_find(options->chat_format) : chat_detect(&m->model);
    if (options->chat_format && !m->chat)
        return FAIL(error, "there is no chat format \"%s\"", options->chat_format);
    if (!options->chat_format)
        chat_differs(&m->model, &m->chat_warning);
    if (options->vocabulary_only)
        return true;
    const Kernels *kernels = kernels_choose(options->kernels, error);
    return kernels && load_weights(m, kernels, options, error);
}

bitrun_model *bitrun_open(const char *path, const bitrun_options *given, Error *error) {
    error = OR_UNSEEN(error);
    bitrun_options options;
    if (!read_options(&options, given, error))
        return NULL;
    bitrun_model *model = calloc(1, sizeof *model);
    if (model ? open_model(model, path, &options, error) : FAIL(error, "out of memory"))
        return model;
    blame(path, error);
    bitrun_close(model);
    return NULL;
}

void bitrun_close(bitrun_model *model) {
    if (model)
        model_close(&model->model);
    free(model);
}

int bitrun_vocabulary_size(const bitrun_model *model) {
    return MAX(model->model.config.vocabulary, tokenizer_size(model->model.tokenizer));
}

const char *bitrun_token_text(const bitrun_model *model, int id, size_t *size) {
    Text text = tokenizer_text(model->model.tokenizer, id);
    *size = text.size;
    return text.data;
}

int bitrun_token_flags(const bitrun_model *model, int id) {
    return (tokenizer_is_stop(model->model.tokenizer, id) ? BITRUN_TOKEN_ENDS_TEXT : 0) |
           (tokenizer_is_control(model->model.tokenizer, id) ? BITRUN_TOKEN_CONTROL : 0);
}

const char *bitrun_model_info(const bitrun_model *model, const char *key) {
    if (strcmp(key, "chat_format") == 0 && model->chat)
        return model->chat->name;
    if (strcmp(key, "chat_warning") == 0 && model->chat_warning.message[0])
        return model->chat_warning.message;
    if (strcmp(key, "architecture") == 0 && model->kernels)
        return model->model.architecture->name;
    return strcmp(key, "kernels") == 0 && model->kernels ? model->kernels->name : NULL;
}

static int hand_over(bool ok, Tokens tokens, int *ids, int capacity) {
    for (size_t i = 0; ok && i < tokens.count && (int)i < capacity; i++)
        ids[i] = tokens.ids[i];
    free(tokens.ids);
    return ok ? (int)tokens.count : -1;
}

int bitrun_tokenize(const bitrun_model *model, const char *text, size_t size, int flags, int *ids,
                    int capacity, Error *error) {
    error = OR_UNSEEN(error);
    const Tokenizer *tokenizer = model->model.tokenizer;
    int bos = flags & BITRUN_ADD_BOS ? tokenizer_bos(tokenizer) : -1;
    Tokens tokens = {0};
    bool ok = (bos < 0 || tokens_push(&tokens, bos, error)) &&
              tokenizer_encode(tokenizer, (Text){text, size}, flags & BITRUN_SPECIAL_TOKENS,
                               &tokens, error);
    if (bos >= 0 && tokens.count > 1 && tokens.ids[1] == bos) // the text has its own
        memmove(tokens.ids, tokens.ids + 1, --tokens.count * sizeof *ids);
    return hand_over(ok, tokens, ids, capacity);
}

int bitrun_format_chat(const bitrun_model *model, const bitrun_message *messages, int count,
                       int *ids, int capacity, Error *error) {
    Tokens tokens = {0};
    error = OR_UNSEEN(error);
    bool ok = file_unchanged(&model->model.file, error) && // the template is read from it
              chat_render(&model->model, model->chat, messages, count, &tokens, error);
    return hand_over(ok, tokens, ids, capacity);
}

// ---- Contexts

static bool start_context(bitrun_context *c, const bitrun_options *options, Error *error) {
    const Model *model = &c->owner->model;
    if (!c->owner->kernels)
        return FAIL(error, "the model was opened with vocabulary_only");
    if (options->context > MAX_CONTEXT)
        return FAIL(error, "a context can have %d tokens at most", MAX_CONTEXT);
    int size = context_for(&model->config, options->context);
    int batch = options->batch < 1 ? DEFAULT_BATCH : options->batch;
    c->progress = (Progress){options->progress, options->progress_user};
    c->pool = start_threads(options->threads, error);
    if (!c->pool || !generator_init(&c->generator, model, (Cpu){c->owner->kernels, c->pool}, size,
                                    batch, error))
        return false;
    // A full context can still give one more token.
    c->ids = arena_alloc(&c->generator.transformer.arena, size + 1, sizeof *c->ids);
    return c->ids || FAIL(error, "out of memory");
}

bitrun_context *bitrun_context_new(const bitrun_model *model, const bitrun_options *given,
                                   Error *error) {
    error = OR_UNSEEN(error);
    bitrun_options options;
    bitrun_context *context = calloc(1, sizeof *context);
    if (!context) {
        set_error(error, "out of memory");
        return NULL;
    }
    context->owner = model;
    if (read_options(&options, given, error) && start_context(context, &options, error))
        return context;
    bitrun_context_free(context);
    return NULL;
}

void bitrun_context_free(bitrun_context *context) {
    if (!context)
        return;
    generator_free(&context->generator);
    pool_destroy(context->pool);
    free(context);
}

int bitrun_context_size(const bitrun_context *context) {
    return context->generator.transformer.context;
}

const int *bitrun_tokens(const bitrun_context *context, int *count) {
    *count = context->count;
    return context->ids;
}

// Feeds the transformer what it has not seen of the sequence, and so brings c->state up to date.
static bool catch_up(bitrun_context *c, Progress progress, Error *error) {
    Transformer *t = &c->generator.transformer;
    if (c->count == 0)
        return FAIL(error, "the sequence is empty; evaluate a prompt first");
    if (t->position == c->count && !c->state)
        t->position--;
    for (int first = t->position; t->position < c->count;) {
        int tokens = MIN(t->batch, c->count - t->position), last = t->position + tokens == c->count;
        c->state = NULL;
        if (!keep_going(progress, (double)(t->position - first) / (c->count - first), error))
            return false;
        const float *state = transformer_feed(t, c->ids + t->position, tokens, last, error);
        if (!state)
            return false;
        c->state = last ? state : NULL;
    }
    return keep_going(progress, 1, error);
}

static bool check_ids(const bitrun_context *c, const int *ids, int count, Error *error) {
    if (count < 1)
        return FAIL(error, "the prompt is empty");
    if (count > bitrun_context_size(c))
        return FAIL(error, "the prompt has %d tokens, but the context holds %d", count,
                    bitrun_context_size(c));
    for (int i = 0; i < count; i++)
        if (ids[i] < 0 || ids[i] >= bitrun_vocabulary_size(c->owner))
            return FAIL(error, "there is no token %d in this model", ids[i]);
    return true;
}

int bitrun_evaluate(bitrun_context *c, const int *ids, int count, Error *error) {
    error = OR_UNSEEN(error);
    if (!check_ids(c, ids, count, error))
        return -1;
    Transformer *t = &c->generator.transformer;
    int same = 0;
    while (same < MIN(count, t->position) && ids[same] == c->ids[same])
        same++;
    if (same < t->position)
        c->state = NULL;
    t->position = same;
    memmove(c->ids, ids, count * sizeof *ids);
    c->count = count;
    c->generating = false;
    c->stream = (Stream){0};
    return catch_up(c, c->progress, error) ? same : -1;
}

const float *bitrun_logits(bitrun_context *c, Error *error) {
    error = OR_UNSEEN(error);
    Generator *g = &c->generator;
    bool ok = catch_up(c, (Progress){0}, error) &&
              transformer_logits(&g->transformer, c->state, 1, g->logits, error);
    return ok ? g->logits : NULL;
}

// ---- Generation

int64_t random_seed(void) {
    uint64_t state = (uint64_t)time(NULL) + (uint64_t)(clock_seconds() * 1e9);
    return (int64_t)(next_random(&state) % 1000000000);
}

static double given_or(double given, double fallback) {
    return given < 0 ? fallback : given;
}

static Sampling sampling_of_options(const bitrun_options *o, const Sampling *file) {
    return (Sampling){
        .temperature = given_or(o->temperature, file->temperature),
        .top_k = o->top_k < 0 ? file->top_k : o->top_k,
        .top_p = given_or(o->top_p, file->top_p),
        .min_p = given_or(o->min_p, file->min_p),
        .repeat_penalty = given_or(o->repeat_penalty, file->repeat_penalty),
        .presence_penalty =
            o->presence_penalty == BITRUN_AUTO ? file->presence_penalty : o->presence_penalty,
        .frequency_penalty =
            o->frequency_penalty == BITRUN_AUTO ? file->frequency_penalty : o->frequency_penalty,
        .penalty_window = o->repeat_last_n < 0 ? file->penalty_window : o->repeat_last_n,
        .seed = (uint64_t)(o->seed < 0 ? random_seed() : o->seed),
    };
}

static bool check_biases(const bitrun_options *o, int vocabulary, Error *error) {
    for (size_t i = 0; i < o->logit_bias_count; i++) {
        bitrun_logit_bias entry = o->logit_bias[i];
        if (entry.id < 0 || entry.id >= vocabulary)
            return FAIL(error, "there is no token %d in this model to bias", entry.id);
        if (!(entry.bias <= 1e9F)) // so that no sum of them overflows
            return FAIL(error, "the bias of token %d is %g; the most is 1e9", entry.id, entry.bias);
    }
    return true;
}

bool start_sampler(bitrun_context *c, const bitrun_options *o, Error *error) {
    Sampler *sampler = &c->generator.sampler;
    Sampling sampling = sampling_of_options(o, &c->owner->sampling);
    Stops stops = {0};
    for (const char *const *stop = o->stop; stop && *stop; stop++)
        if (!stops_add(&stops, *stop, error))
            return false;
    if (!sampling_check(&sampling, error) || !check_biases(o, sampler->vocabulary, error))
        return false;

    if (c->generating && o->seed == c->seed)
        sampling.seed = sampler->random;
    c->generating = true;
    c->seed = o->seed;
    c->stream.stops = stops;
    c->stream.stopped = false;
    sampler_start(sampler, sampling);
    for (size_t i = 0; i < o->logit_bias_count; i++)
        sampler_add_bias(sampler, o->logit_bias[i].id, o->logit_bias[i].bias);
    for (int id = 0; o->ignore_eos && id < sampler->vocabulary; id++)
        if (tokenizer_is_stop(c->owner->model.tokenizer, id))
            sampler_add_bias(sampler, id, -INFINITY);
    return true;
}

static Text push_token(bitrun_context *c, int token, bool special) {
    const Tokenizer *tokenizer = c->owner->model.tokenizer;
    Text bytes = tokenizer_text(tokenizer, token);
    return tokenizer_is_control(tokenizer, token) && !special
               ? stream_push_control(&c->stream, bytes)
               : stream_push(&c->stream, bytes);
}

// A text that has ended is never reported as cancelled: its caller might ask for more.
int bitrun_generate(bitrun_context *c, const bitrun_options *given, bitrun_callback *callback,
                    void *user, Error *error) {
    error = OR_UNSEEN(error);
    const Tokenizer *tokenizer = c->owner->model.tokenizer;
    bitrun_options options;
    if (!read_options(&options, given, error) || !start_sampler(c, &options, error))
        return BITRUN_FAILED;

    int reason = BITRUN_MAX_TOKENS, token = -1;
    for (int generated = 0; generated != options.max_tokens; generated++) {
        if (c->count > bitrun_context_size(c)) {
            reason = BITRUN_CONTEXT_FULL;
            break;
        }
        sampler_set_history(&c->generator.sampler, c->ids, c->count);
        if (!catch_up(c, (Progress){0}, error) ||
            !generator_pick(&c->generator, c->state, &token, error))
            return BITRUN_FAILED;
        if (tokenizer_is_stop(tokenizer, token) ||
            (!options.ignore_eos && tokenizer_interrupts(tokenizer, c->ids, c->count, token))) {
            reason = BITRUN_END_OF_TEXT;
            break;
        }
        c->ids[c->count++] = token;
        Text text = push_token(c, token, options.special);
        bool cancelled = callback && callback(user, text.data, text.size);
        if (cancelled || c->stream.stopped)
            return c->stream.stopped ? BITRUN_STOP_STRING : BITRUN_CANCELLED;
    }
    if (reason == BITRUN_END_OF_TEXT)
        c->stream.stops.count = 0; // nothing follows that could complete one
    Text rest = reason == BITRUN_END_OF_TEXT && options.special ? push_token(c, token, true)
                                                                : stream_flush(&c->stream);
    bool cancelled = callback && rest.size > 0 && callback(user, rest.data, rest.size);
    return cancelled && reason != BITRUN_END_OF_TEXT ? BITRUN_CANCELLED : reason;
}
