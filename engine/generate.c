// One context's generation: setting it up, and what becomes of each token that is picked. step.c
// runs the model.
#include "library.h"

#include <math.h>

// ---- Setting up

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
    Generation *g = &c->generation;
    if (g->is_seeded && o->seed == g->seed)
        sampling.seed = c->sampler.random;
    g->is_seeded = true;
    g->seed = o->seed;
    sampler_start(&c->sampler, sampling);
    for (size_t i = 0; i < o->logit_bias_count; i++)
        sampler_add_bias(&c->sampler, o->logit_bias[i].id, o->logit_bias[i].bias);
    for (int id = 0; o->ignore_eos && id < c->sampler.vocabulary; id++)
        if (tokenizer_is_stop(c->owner->tokenizer, id))
            sampler_add_bias(&c->sampler, id, -INFINITY);
}

static void copy_stops(Generation *g, const Stops *stops) {
    g->stream.stopped = false;
    g->stream.stops.count = g->stop_count = stops->count;
    for (int i = 0; i < stops->count; i++)
        g->stream.stops.strings[i] =
            memcpy(g->stops[i], stops->strings[i], strlen(stops->strings[i]) + 1);
}

// A call that continues another takes over its place in the reply.
static Reasoning place_in_reply(const bitrun_context *c, const int *ids, int count) {
    if (!ids && c->generation.is_seeded)
        return c->generation.reasoning;
    return reasoning_at_end(c->owner->tokenizer, ids ? ids : c->ids, ids ? count : c->count);
}

// Everything is checked before anything is changed, so a refused call leaves the context as it was.
int bitrun_begin(bitrun_context *c, const int *ids, int count, const bitrun_options *given,
                 bitrun_callback *callback, void *user, Error *error) {
    error = OR_UNSEEN(error);
    bitrun_options options;
    if (!read_options(&options, given, error) || !check_writes_text(c->owner, error))
        return -1;
    const bitrun_model *model = c->owner;
    Reasoning reasoning = place_in_reply(c, ids, count);
    bool is_reply = reasoning.phase != PHASE_NO_REPLY, thinks = is_to_think(model, &options);
    Sampling sampling =
        sampling_of_options(&options, is_reply ? &model->reply_sampling[thinks] : &model->sampling);
    Stops stops = {0};
    for (const char *const *stop = options.stop; stop && *stop; stop++)
        if (!stops_add(&stops, *stop, error))
            return -1;
    if (!sampling_check(&sampling, error) ||
        !check_biases(&options, c->sampler.vocabulary, error) ||
        (ids && !context_check_ids(c, ids, count, error)))
        return -1;
    if (!ids && c->count == 0 && options.max_tokens != 0) {
        set_error(error, EMPTY_SEQUENCE);
        return -1;
    }

    int reused = ids ? context_set_ids(c, ids, count) : c->sequence.position;
    start_sampler(c, sampling, &options);
    Generation *g = &c->generation;
    copy_stops(g, &stops);
    g->reason = BITRUN_RUNNING;
    g->tokens_left = options.max_tokens;
    g->drafted = g->accepted = 0;
    g->drafts = !options.no_draft;
    g->special = options.special;
    g->ignore_eos = options.ignore_eos;
    g->thinks = thinks;
    g->reasoning = reasoning;
    g->reasoning_budget = thinks ? options.reasoning_budget : -1;
    g->reasoning_callback = options.reasoning_callback;
    g->callback = callback;
    g->user = user;
    return reused;
}

int bitrun_is_reasoning(const bitrun_context *c) {
    return c->generation.thinks && c->generation.reasoning.phase == PHASE_THINKING;
}

// ---- One context's next token

// Returns whether the callback cancels.
static bool deliver(const Generation *g, Text text) {
    return g->callback && g->callback(g->user, text.data, text.size);
}

void stop_at_limits(bitrun_context *c) {
    Generation *g = &c->generation;
    if (g->reason != BITRUN_RUNNING || (g->tokens_left != 0 && c->count <= c->sequence.capacity))
        return;
    g->reason = g->tokens_left == 0 ? BITRUN_MAX_TOKENS : BITRUN_CONTEXT_FULL;
    Text rest = stream_flush(&g->stream);
    if (rest.size > 0 && deliver(g, rest))
        g->reason = BITRUN_CANCELLED;
}

static bool ends_text(const bitrun_context *c, int token) {
    const Tokenizer *tokenizer = c->owner->tokenizer;
    return tokenizer_is_stop(tokenizer, token) ||
           (!c->generation.ignore_eos && tokenizer_interrupts(tokenizer, c->ids, c->count, token));
}

// These two return whether the callback cancels.
static bool deliver_answer(bitrun_context *c, int token) {
    Generation *g = &c->generation;
    Text bytes = tokenizer_text(c->owner->tokenizer, token);
    bool hidden = tokenizer_is_control(c->owner->tokenizer, token) && !g->special;
    g->stream.stops.count = g->stop_count;
    return deliver(g, hidden ? stream_push_control(&g->stream, bytes)
                             : stream_push(&g->stream, bytes));
}

static bool deliver_reasoning(bitrun_context *c, int token, ReplyPart part) {
    Generation *g = &c->generation;
    bool hidden = part == PART_MARKUP || tokenizer_is_control(c->owner->tokenizer, token);
    g->stream.stops.count = 0;
    Text text =
        stream_push(&g->stream, hidden ? text_of("") : tokenizer_text(c->owner->tokenizer, token));
    if (part == PART_MARKUP)
        g->stream.partial_size = 0; // an unfinished character must not reach into the answer
    return g->reasoning_callback ? g->reasoning_callback(g->user, text.data, text.size)
                                 : deliver(g, text_of(""));
}

// A text that has ended is never reported as cancelled, since its caller might then ask for more.
static void accept(bitrun_context *c, int token) {
    Generation *g = &c->generation;
    Text bytes = tokenizer_text(c->owner->tokenizer, token);
    if (ends_text(c, token)) {
        g->reason = BITRUN_END_OF_TEXT;
        g->stream.stops.count = 0; // so that the stream holds nothing back
        if (bitrun_is_reasoning(c))
            g->stream.partial_size = 0; // that is no part of the answer
        Text rest = stream_push(&g->stream, g->special ? bytes : text_of(""));
        if (rest.size > 0)
            deliver(g, rest);
        return;
    }
    c->ids[c->count++] = token;
    c->has_state = false;
    g->tokens_left -= g->tokens_left > 0;
    ReplyPart part = reasoning_advance(&g->reasoning, token);
    if (g->thinks && part != PART_ANSWER ? deliver_reasoning(c, token, part)
                                         : deliver_answer(c, token))
        g->reason = BITRUN_CANCELLED;
    if (g->stream.stopped)
        g->reason = BITRUN_STOP_STRING;
    stop_at_limits(c);
}

bool sample_token(bitrun_context *c, float *logits, Error *error) {
    int token = sampler_pick(&c->sampler, logits);
    if (token < 0)
        return FAIL(error, "every token is banned by the logit biases");
    accept(c, token);
    return true;
}

bool close_reasoning(bitrun_context *c) {
    const Generation *g = &c->generation;
    int token =
        reasoning_forced_token(&g->reasoning, g->reasoning_budget, g->stream.partial_size > 0);
    if (token >= 0)
        accept(c, token);
    return token >= 0;
}
