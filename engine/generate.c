// Picks one context's next token, and decides what becomes of it. step.c runs the model.
#include "library.h"

int bitrun_is_reasoning(const bitrun_context *c) {
    return c->generation.thinks && c->generation.reasoning.phase == PHASE_THINKING;
}

// ---- Handing a token over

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

// c->logits holds the logits as they were before the sampler changed them.
static void deliver_logprobs(const bitrun_context *c, int token) {
    const Generation *g = &c->generation;
    Candidate best[BITRUN_MAX_TOP_LOGPROBS];
    bitrun_logprob top[BITRUN_MAX_TOP_LOGPROBS];
    int n = c->sampler.vocabulary;
    int count = g->top_logprobs > 0 ? select_best(best, g->top_logprobs, c->logits, n) : 0;
    double total = log_sum_exp(c->logits, n);
    for (int i = 0; i < count; i++)
        top[i] = (bitrun_logprob){best[i].id, (float)(best[i].logit - total)};
    g->logprobs_callback(g->user, (bitrun_logprob){token, (float)(c->logits[token] - total)}, top,
                         count);
}

// These three return whether a callback cancels.
static bool deliver_text(bitrun_context *c, int token) {
    Generation *g = &c->generation;
    if (g->logprobs_callback)
        deliver_logprobs(c, token);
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

// A call ends the text before it, so nothing is held back for a stop string or a character.
static bool deliver_part_of_call(Generation *g) {
    g->stream.partial_size = 0;
    return deliver(g, stream_flush(&g->stream));
}

static bool deliver_call(Generation *g, Error *error) {
    Writer name = {0}, arguments = {0};
    bool ok = constraint_read_call(g->constraint, &name, &arguments, error);
    if (ok && g->tool_callback &&
        g->tool_callback(g->user, written(&name).data, written(&arguments).data))
        g->reason = BITRUN_CANCELLED;
    free(name.buffer.data);
    free(arguments.buffer.data);
    return ok;
}

// ---- Accepting a token

static bool is_constrained(const Generation *g) {
    return g->constraint && !constraint_is_free(g->constraint);
}

static bool ends_text(const bitrun_context *c, int token) {
    const Tokenizer *tokenizer = c->owner->tokenizer;
    return tokenizer_is_stop(tokenizer, token) ||
           (!c->generation.ignore_eos && !is_constrained(&c->generation) &&
            tokenizer_interrupts(tokenizer, c->ids, c->count, token));
}

// A text that has ended is never reported as cancelled, since its caller might then ask for more.
static void end_text(bitrun_context *c, Text last) {
    Generation *g = &c->generation;
    g->reason = BITRUN_END_OF_TEXT;
    g->stream.stops.count = 0; // so that the stream holds nothing back
    if (bitrun_is_reasoning(c))
        g->stream.partial_size = 0; // that is no part of the answer
    Text rest = stream_push(&g->stream, last);
    if (rest.size > 0)
        deliver(g, rest);
}

static bool accept_in_answer(bitrun_context *c, int token, Error *error) {
    Generation *g = &c->generation;
    Taken taken = g->constraint ? constraint_take(g->constraint, token) : TAKEN_TEXT;
    if (taken == TAKEN_TEXT ? deliver_text(c, token) : deliver_part_of_call(g))
        g->reason = BITRUN_CANCELLED;
    if (taken == TAKEN_CALL_END && !deliver_call(g, error))
        return false;
    if (g->stream.stopped)
        g->reason = BITRUN_STOP_STRING;
    else if (g->constraint && constraint_is_complete(g->constraint))
        end_text(c, text_of(""));
    return true;
}

static bool accept(bitrun_context *c, int token, Error *error) {
    Generation *g = &c->generation;
    if (ends_text(c, token)) {
        // A value that could have gone on is JSON only without its end token.
        bool shown = g->special && !is_constrained(g);
        end_text(c, shown ? tokenizer_text(c->owner->tokenizer, token) : text_of(""));
        return true;
    }
    c->ids[c->count++] = token;
    c->has_state = false;
    g->tokens_left -= g->tokens_left > 0;
    ReplyPart part = reasoning_advance(&g->reasoning, token);
    if (g->thinks && part != PART_ANSWER) {
        if (deliver_reasoning(c, token, part))
            g->reason = BITRUN_CANCELLED;
    } else if (!accept_in_answer(c, token, error)) {
        return false;
    }
    stop_at_limits(c);
    return true;
}

// ---- Picking a token

static bool is_allowed(void *generation, int id) {
    Generation *g = generation;
    return constraint_allows(g->constraint, g->thinks ? &g->reasoning : NULL, id);
}

void prepare_sampler(bitrun_context *c) {
    sampler_set_history(&c->sampler, c->ids, c->count);
    c->sampler.mask = (Mask){is_constrained(&c->generation) ? is_allowed : NULL, &c->generation};
}

bool sample_token(bitrun_context *c, float *logits, Error *error) {
    if (c->generation.logprobs_callback)
        memcpy(c->logits, logits, c->sampler.vocabulary * sizeof *logits);
    int token = sampler_pick(&c->sampler, logits);
    if (token >= 0)
        return accept(c, token, error);
    return is_constrained(&c->generation)
               ? FAIL(error, "the model lacks a token that the schema needs next, or the logit "
                             "biases ban it")
               : FAIL(error, "every token is banned by the logit biases");
}

// Only a tool call can make `accept` fail, and these tokens are no part of one.
bool close_reasoning(bitrun_context *c) {
    const Generation *g = &c->generation;
    int token =
        reasoning_forced_token(&g->reasoning, g->reasoning_budget, g->stream.partial_size > 0);
    return token >= 0 && accept(c, token, &(Error){""});
}
