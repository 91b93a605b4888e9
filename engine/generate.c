// Generation: sample a token, append it, stream its text, and stop at an end token, a stop string
// or a limit. begin.c sets a generation up, and step.c runs the model that gives the logits.
#include "context.h"

int bitrun_generate(bitrun_context *context, const bitrun_options *options,
                    bitrun_callback *callback, void *user, Error *error) {
    int reason = BITRUN_FAILED;
    if (bitrun_begin(context, NULL, 0, options, callback, user, error) >= 0)
        while (bitrun_step(&context, 1, &reason, error) > 0)
            continue;
    return reason;
}

bool sample_token(bitrun_context *c, float *logits, Error *error) {
    Generation *g = &c->generation;
    if (g->options.logprobs_callback) // the sampler changes the logits
        memcpy(c->logits, logits, c->sampler.vocabulary * sizeof *logits);
    int id = sampler_pick(&c->sampler, logits);
    if (id < 0)
        return FAIL(error, "%s",
                    g->mask_error ? g->mask_error : "every token is banned by the logit biases");
    if (g->reply)
        return c->owner->hooks->accept(c, id, error);
    Text bytes = tokenizer_text(c->owner->tokenizer, id);
    if (ends_text(c, id)) {
        end_text(g, g->options.special ? bytes : text_of(""));
        return true;
    }
    append_token(c, id);
    Pick pick = measure_pick(c, id);
    deliver_logprobs(g, &pick);
    bool is_hidden = !g->options.special && tokenizer_is_control(c->owner->tokenizer, id);
    deliver_text(g, g->callback,
                 (is_hidden ? stream_push_control : stream_push)(&g->stream, bytes));
    if (g->stream.stopped)
        g->reason = BITRUN_STOP_STRING;
    stop_at_limits(c);
    return true;
}

void append_token(bitrun_context *c, int id) {
    c->ids[c->count++] = id;
    c->has_hidden = false;
    c->generation.tokens_left -= c->generation.tokens_left > 0;
}

// ---- The callbacks

bool deliver_logits(Runner *runner, const float *hidden, int position, int count,
                    LogitsCallback *callback, void *user, Error *error) {
    const Config *config = &runner->model->config;
    for (int i = 0; i < count; i++) {
        const float *logits = runner->logits + (size_t)(i % LOGIT_ROWS) * config->vocabulary;
        if (i % LOGIT_ROWS == 0 &&
            !compute_logits(runner, hidden + (size_t)i * config->dim, MIN(LOGIT_ROWS, count - i),
                            runner->logits, error))
            return false;
        if (!check_logits(runner->model, logits, error))
            return false;
        if (callback(user, position + i, logits))
            return FAIL_AS(CANCELLED, error, "cancelled");
    }
    return true;
}

static Pick measure(const bitrun_context *c, const float *logits, int id) {
    Pick pick = {.token = {.id = id}};
    Candidate best[BITRUN_MAX_TOP_LOGPROBS];
    int n = c->sampler.vocabulary, wanted = c->generation.options.top_logprobs;
    pick.top_count = wanted > 0 ? select_best(best, wanted, logits, n) : 0;
    double total = log_sum_exp(logits, n);
    for (int i = 0; i < pick.top_count; i++)
        pick.top[i] = (bitrun_logprob){best[i].id, (float)(best[i].logit - total)};
    pick.token.logprob = (float)(logits[id] - total);
    return pick;
}

Pick measure_pick(const bitrun_context *c, int id) {
    return c->generation.options.logprobs_callback ? measure(c, c->logits, id)
                                                   : (Pick){.token.id = id};
}

static int score_next_id(void *context, int position, const float *logits) {
    bitrun_context *c = context;
    Pick pick = measure(c, logits, c->ids[position + 1]);
    deliver_logprobs(&c->generation, &pick);
    c->generation.unscored--;
    return 0;
}

bool score_prompt(bitrun_context *c, const Span *span, const float *hidden, Error *error) {
    int end = MIN(c->sequence.position, c->count - 1),
        first = c->count - 1 - c->generation.unscored;
    if (first >= end)
        return true;
    int skipped = first - (c->sequence.position - span->outputs);
    if (!deliver_logits(&c->shared->runner, hidden + (size_t)skipped * c->owner->model.config.dim,
                        first, end - first, score_next_id, c, error))
        return false;
    stop_at_limits(c);
    return true;
}

void deliver_logprobs(const Generation *g, const Pick *pick) {
    if (g->options.logprobs_callback)
        g->options.logprobs_callback(g->user, pick->token, pick->top, pick->top_count);
}

void deliver_text(Generation *g, bitrun_callback *callback, Text text) {
    if (callback && callback(g->user, text.data, text.size))
        g->reason = BITRUN_CANCELLED;
}

// ---- Stopping

bool ends_text(const bitrun_context *c, int id) {
    const bitrun_model *model = c->owner;
    return tokenizer_is_end(model->tokenizer, id) ||
           (model->hooks && !c->generation.options.ignore_eos &&
            model->hooks->interrupts(model->tokenizer, c->ids, c->count, id));
}

// A text that has ended is never reported as cancelled, since its caller might then ask for more.
void end_text(Generation *g, Text last) {
    Text rest = stream_push_without_stops(&g->stream, last);
    if (rest.size > 0)
        deliver_text(g, g->callback, rest);
    g->reason = BITRUN_END_OF_TEXT;
}

void stop_at_limits(bitrun_context *c) {
    Generation *g = &c->generation;
    if (g->reason != BITRUN_RUNNING || g->unscored > 0 ||
        (g->tokens_left != 0 && c->count <= c->sequence.capacity))
        return;
    g->reason = g->tokens_left == 0 ? BITRUN_MAX_TOKENS : BITRUN_CONTEXT_FULL;
    if (g->reply)
        c->owner->hooks->cut_off(c);
    Text rest = stream_flush(&g->stream);
    if (rest.size > 0)
        deliver_text(g, g->callback, rest);
}
