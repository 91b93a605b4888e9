// Checks the options of a generation, and sets it up. step.c runs the model.
#include "context.h"

#include <math.h>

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

static void start_sampler(bitrun_context *c, Sampling sampling, const bitrun_options *o) {
    if (c->generation.has_begun && o->seed == c->generation.options.seed)
        sampling.seed = c->sampler.random;
    sampler_start(&c->sampler, sampling);
    for (size_t i = 0; i < o->logit_bias_count; i++)
        sampler_add_bias(&c->sampler, o->logit_bias[i].id, o->logit_bias[i].bias);
    for (int id = 0; o->ignore_eos && id < c->sampler.vocabulary; id++)
        if (tokenizer_is_end(c->owner->tokenizer, id))
            sampler_add_bias(&c->sampler, id, -INFINITY);
}

// Returns the name of an option that only chat/ can obey, or NULL.
static const char *find_chat_option(const bitrun_options *o) {
    if (o->json_schema)
        return "json_schema";
    if (o->tools || o->tool_required)
        return "tools";
    bool reasons = o->reasoning > 0 || o->reasoning_budget >= 0 || o->reasoning_effort ||
                   o->reasoning_callback;
    return reasons ? "reasoning" : NULL;
}

// Checks the options that the core obeys, and copies the stop strings.
static bool check_generation(const bitrun_model *model, const bitrun_options *o, Stops *stops,
                             Error *error) {
    if (!model->hooks && find_chat_option(o))
        return FAIL(error, "%s" NEEDS_CHAT, find_chat_option(o));
    for (const char *const *stop = o->stop; stop && *stop; stop++)
        if (!stops_add(stops, *stop, error))
            return false;
    if (o->top_logprobs < 0 || o->top_logprobs > BITRUN_MAX_TOP_LOGPROBS)
        return FAIL(error, "top_logprobs is %d, and not from 0 to %d", o->top_logprobs,
                    BITRUN_MAX_TOP_LOGPROBS);
    Sampling sampling = sampling_of_options(o, &model->sampling);
    return check_writes_text(model, error) && sampling_check(&sampling, error) &&
           check_biases(o, model->model.config.vocabulary, error);
}

int bitrun_check_options(const bitrun_model *model, const bitrun_options *given, Error *error) {
    error = OR_UNSEEN(error);
    bitrun_options options;
    bool ok = check_has_weights(model, error) && read_options(&options, given, error) &&
              check_generation(model, &options, &(Stops){0}, error) &&
              (!model->hooks || model->hooks->check_options(model, &options, error));
    return ok ? 0 : -1;
}

static bool find_start(GenerationStart *start, const bitrun_context *c, const int *ids, int count,
                       bool resumes, const bitrun_options *o, Error *error) {
    // A model that falls into a loop must not fill a context of a quarter of a million tokens.
    enum { DEFAULT_TOKEN_LIMIT = 4096 };
    *start = (GenerationStart){.sampling = c->owner->sampling, .token_limit = DEFAULT_TOKEN_LIMIT};
    if (ids && !context_check_ids(c, ids, count, error))
        return false;
    count = ids ? count : c->count;
    if (count == 0 && o->max_tokens != 0)
        return FAIL(error, EMPTY_SEQUENCE);
    if (o->reply_tokens < 0 || o->reply_tokens > count)
        return FAIL(error, "reply_tokens is %d, but the sequence has %d tokens", o->reply_tokens,
                    count);
    const ChatHooks *hooks = c->owner->hooks;
    return !hooks || hooks->begin_reply(start, c, ids ? ids : c->ids, count, resumes, o, error);
}

// The reply may end inside a character or a stop string. Its text is not shown again.
static void resume_stream(bitrun_context *c, int reply_tokens) {
    Stream *stream = &c->generation.stream;
    for (int i = c->count - reply_tokens; i < c->count; i++) {
        stream_push(stream, tokenizer_text(c->owner->tokenizer, c->ids[i]));
        stream->stopped = false;
    }
    stream_flush(stream);
}

static void start_generation(bitrun_context *c, const GenerationStart *start,
                             const bitrun_options *o) {
    Generation *g = &c->generation;
    if (g->reply && g->reply != start->reply)
        c->owner->hooks->free_reply(g->reply);
    g->reply = start->reply;
    g->mask_error = NULL;
    g->turn = ++c->shared->turns;
    g->reason = start->has_ended ? BITRUN_END_OF_TEXT : BITRUN_RUNNING;
    g->tokens_left = o->max_tokens < 0 && c->has_default_size
                         ? MAX(start->token_limit - o->reply_tokens, 0)
                         : o->max_tokens;
    g->drafted = g->accepted = 0;
    g->options = *o;
    g->has_begun = true;
}

// Everything is checked before anything is changed, so a refused call leaves the context as it was.
int bitrun_begin(bitrun_context *c, const int *ids, int count, const bitrun_options *given,
                 bitrun_callback *callback, void *user, Error *error) {
    error = OR_UNSEEN(error);
    Generation *g = &c->generation;
    bool resumes = !ids && g->has_begun; // the last generation goes on
    bitrun_options options;
    Stops stops = {0};
    GenerationStart start;
    if (!read_options(&options, given, error) ||
        !check_generation(c->owner, &options, &stops, error) ||
        !find_start(&start, c, ids, count, resumes, &options, error))
        return -1;

    bool scores = ids && options.prompt_logprobs && options.logprobs_callback;
    int reused =
        ids ? context_set_ids(c, ids, count, !options.no_reuse && !scores) : c->sequence.position;
    start_sampler(c, sampling_of_options(&options, &start.sampling), &options);
    start_generation(c, &start, &options);
    g->unscored = scores ? count - 1 : 0;
    g->callback = callback;
    g->user = user;
    g->stream.stops = stops;
    g->stream.stopped = false;
    if (!resumes)
        resume_stream(c, options.reply_tokens);
    return reused;
}
