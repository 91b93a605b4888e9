// bitrun_step. One step runs a forward pass over all the contexts that need one, and the LM head
// for each that has reached the end of its tokens. generate.c turns those logits into a token.
#include "context.h"

#include <math.h>

typedef struct {
    bitrun_context *const *contexts;
    int count;
    Error *errors; // may be NULL
    SharedRunner *shared;
} Step;

static bool is_running(const bitrun_context *c) {
    return c->generation.reason == BITRUN_RUNNING;
}

static void fail(const Step *step, int index, const Error *error) {
    step->contexts[index]->generation.reason = BITRUN_FAILED;
    if (step->errors)
        step->errors[index] = *error;
}

// Lets chat/ narrow the next pick. Returns true if it has taken a token itself, so none is picked.
static bool steer(bitrun_context *c) {
    return c->generation.reply && c->owner->hooks->steer(c);
}

// ---- The LM head

static bool uses_shortlist(const bitrun_context *c) {
    CandidateRange range = sampler_candidate_range(&c->sampler);
    return !c->generation.options.logprobs_callback &&
           shortlist_serves(&c->owner->shortlist, &range);
}

// The part of the LM head that serves `count` hidden states at once, for samplers like this
// context's. Each gets a row of runner->logits, which pick_token finishes.
static bool start_logits(const bitrun_context *c, const float *hidden, int count, Error *error) {
    Runner *runner = &c->shared->runner;
    if (!uses_shortlist(c))
        return compute_logits(runner, hidden, count, runner->logits, error);
    shortlist_estimate(&c->owner->shortlist, &runner->workspace, hidden, count, runner->logits);
    return true;
}

static bool pick_token(bitrun_context *c, size_t row, Error *error) {
    Runner *runner = &c->shared->runner;
    float *logits = runner->logits + row * runner->model->config.vocabulary;
    sampler_set_history(&c->sampler, c->ids, c->count);
    if (uses_shortlist(c)) {
        CandidateRange range = sampler_candidate_range(&c->sampler);
        if (shortlist_search(&c->owner->shortlist, &runner->workspace, c->hidden, &range, logits))
            return file_unchanged(&runner->model->file, error) && sample_token(c, logits, error);
        if (!compute_logits(runner, c->hidden, 1, logits, error))
            return false;
    }
    return check_logits(runner->model, logits, error) && sample_token(c, logits, error);
}

// ---- A step for any contexts

// A recurrent state that has had all the tokens goes back to a checkpoint to run the last one
// again.
static int tokens_to_run(const bitrun_context *c) {
    return c->generation.embedder
               ? embedder_tokens_left(c)
               : c->count - sequence_rewound_position(&c->sequence, c->count - 1);
}

// A context that has to wait for memory is left out of the pass.
static void grow_caches(const Step *step) {
    for (int index = 0; index < step->count; index++) {
        bitrun_context *c = step->contexts[index];
        Error error;
        if (is_running(c) &&
            !context_grow_in_turn(c, c->generation.embedder ? embedder_positions(c) : c->count,
                                  &error))
            fail(step, index, &error);
    }
}

static bool wants_pass(const bitrun_context *c) {
    return is_running(c) && c->keeps_cache && !c->has_hidden && !c->is_in_pass;
}

// Another prompt may be waiting for a part of this one.
static int tokens_awaited(const bitrun_context *c) {
    int requested = c->checkpoint_at[REQUESTED] - c->sequence.position;
    return requested > 0 && !c->generation.embedder ? MIN(requested, tokens_to_run(c))
                                                    : tokens_to_run(c);
}

// Of the contexts that have yet to join the pass, returns the index of the one with the fewest
// tokens to run, or -1. *first_prompt becomes that of the first with more than one.
static int find_shortest(const Step *step, int *first_prompt) {
    int shortest = *first_prompt = -1;
    for (int index = step->count - 1; index >= 0; index--) {
        const bitrun_context *c = step->contexts[index];
        if (wants_pass(c) &&
            (shortest < 0 || tokens_awaited(c) <= tokens_awaited(step->contexts[shortest])))
            shortest = index;
        if (wants_pass(c) && tokens_to_run(c) > 1)
            *first_prompt = index;
    }
    return shortest;
}

// Streams come first, and then the short prompts, so that none waits for a long one. A quarter of
// the prompts' room is kept for the first of them, which so is never starved. Returns the spans.
static int plan_pass(const Step *step) {
    SharedRunner *shared = step->shared;
    int count = 0, room = shared->runner.batch, kept = 0, favoured = -1, first_prompt;
    for (int index; room > 0 && (index = find_shortest(step, &first_prompt)) >= 0;) {
        bitrun_context *c = step->contexts[index];
        if (favoured < 0 && tokens_to_run(c) > 1) {
            favoured = first_prompt;
            kept = room / 4;
        }
        kept = index == favoured ? 0 : kept;
        c->is_in_pass = true;
        int end = count;
        if (c->generation.embedder)
            end += embedder_next_spans(c, shared->spans + count, room - kept);
        else if (room > kept)
            shared->spans[end++] = context_next_span(c, room - kept);
        for (; count < end; room -= shared->spans[count++].count)
            shared->indexes[count] = index;
    }
    return count;
}

static bool take_outputs(bitrun_context *c, const Span *span, const float *hidden, Error *error) {
    if (c->generation.embedder)
        return embedder_take_outputs(c, span, hidden, error);
    context_take_outputs(c, span, hidden);
    return score_prompt(c, span, hidden, error);
}

static void run_pass(const Step *step) {
    SharedRunner *shared = step->shared;
    Error error;
    int count = plan_pass(step);
    const float *hidden = count > 0 ? forward(&shared->runner, shared->spans, count, &error) : NULL;
    for (int i = 0; i < count; i++) {
        bitrun_context *c = step->contexts[shared->indexes[i]];
        if (is_running(c) && (!hidden || !take_outputs(c, &shared->spans[i], hidden, &error)))
            fail(step, shared->indexes[i], &error);
        if (hidden)
            hidden += (size_t)shared->spans[i].outputs * shared->runner.model->config.dim;
    }
}

// The contexts that are listed in shared->indexes go through the LM head together.
static void pick_together(const Step *step, int count) {
    Runner *runner = &step->shared->runner;
    size_t dim = runner->model->config.dim;
    const int *indexes = step->shared->indexes;
    Error error;
    for (int i = 0; i < count; i++)
        memcpy(runner->branch + i * dim, step->contexts[indexes[i]]->hidden, dim * sizeof(float));
    bool started = start_logits(step->contexts[indexes[0]], runner->branch, count, &error);
    for (int i = 0; i < count; i++)
        if (!started || !pick_token(step->contexts[indexes[i]], i, &error))
            fail(step, indexes[i], &error);
}

// Picks for the contexts that use the shortlist, or for the others.
static void pick_tokens(const Step *step, bool by_shortlist) {
    int waiting = 0, most = MIN(by_shortlist ? FEW_TOKENS : LOGIT_ROWS, step->shared->runner.batch);
    for (int index = 0; index < step->count; index++) {
        bitrun_context *c = step->contexts[index];
        if (!is_running(c) || !c->has_hidden || uses_shortlist(c) != by_shortlist || steer(c))
            continue;
        step->shared->indexes[waiting++] = index;
        if (waiting == most) {
            pick_together(step, waiting);
            waiting = 0;
        }
    }
    if (waiting > 0)
        pick_together(step, waiting);
}

// ---- A step with a draft (speculative decoding). One token leaves the CPU waiting for memory, so
// a few more in the pass cost little. They are guessed, and the pass gives the logits after each.
// If a pick equals its guess, the next row of logits is valid too. So every token is picked as it
// would be without a draft, from the same logits and with the same random number.

// Returns the index of the only running context if it can draft, or -1. Several contexts make good
// use of a pass already.
static int find_drafting_context(const Step *step) {
    int lone = -1;
    for (int index = 0; index < step->count; index++) {
        const bitrun_context *c = step->contexts[index];
        if (!is_running(c))
            continue;
        if (lone >= 0 || c->generation.options.no_draft || !wants_pass(c) || tokens_to_run(c) > 1)
            return -1;
        lone = index;
    }
    return lone;
}

// The KV cache does not grow for a draft, which may never be needed.
static int room_for_draft(const bitrun_context *c) {
    int room = MIN(MIN(FEW_TOKENS, c->shared->runner.batch) - 1, c->sequence.capacity - c->count);
    while (kv_cache_growth(&c->sequence.kv_cache, c->count + room) > 0)
        room--;
    return c->generation.tokens_left < 0 ? room : MIN(room, c->generation.tokens_left - 1);
}

enum { LOOKED_UP, FROM_LAYER, SOURCES };

// Makes a draft from each source, and returns the one to run.
static const Draft *make_drafts(bitrun_context *c, Draft drafts[SOURCES]) {
    int room = room_for_draft(c);
    Draft *looked_up = &drafts[LOOKED_UP], *from_layer = &drafts[FROM_LAYER];
    *looked_up = drafter_look_up(&c->drafter, c->ids, c->count, room);
    *from_layer = c->owner->model.draft.is_loaded ? drafter_plan_layer(&c->drafter, looked_up, room)
                                                  : (Draft){0};
    if (from_layer->guessed > 0) {
        Guesser guesser = {&c->owner->budget, &c->shared->runner, &c->sampler, &c->drafter, c->ids,
                           c->count};
        draft_layer_guess(&c->draft_state, guesser, from_layer);
    } else if (from_layer->gain == 1) {
        c->draft_state.waiting = 0; // the layer does not pay, so its cache is not worth filling
    }
    return from_layer->guessed > 0 && from_layer->gain > looked_up->gain ? from_layer : looked_up;
}

// Picks tokens until one differs from the draft that was run. Both drafts learn from each. Returns
// how many were equal, or -1 on failure.
static int verify_draft(bitrun_context *c, Draft drafts[SOURCES], const Draft *run,
                        const float *hidden, Error *error) {
    int dim = c->owner->model.config.dim;
    for (int row = 0;; row++, hidden += dim) {
        int count = c->count;
        context_take_hidden(c, hidden);
        draft_state_add(&c->draft_state, hidden, count - 1, 1, dim);
        if (!steer(c) && !pick_token(c, row, error))
            return -1;
        for (int i = 0; c->count > count && i < SOURCES; i++)
            drafter_score(&c->drafter, &drafts[i], row, c->ids[count]);
        if (c->count == count || row == run->count || c->ids[count] != run->ids[row] ||
            !is_running(c))
            return row;
    }
}

static bool step_with_draft(bitrun_context *c, Error *error) {
    Span span = context_next_span(c, 1);
    Draft drafts[SOURCES];
    const Draft *draft = make_drafts(c, drafts);
    memcpy(c->ids + c->count, draft->ids, draft->count * sizeof *c->ids);
    span.outputs = span.count += span.drafted = draft->count;

    double start = clock_seconds();
    const float *hidden = forward(&c->shared->runner, &span, 1, error);
    if (!hidden)
        return false;
    bool started = start_logits(c, hidden, span.count, error);
    drafter_time(&c->drafter, draft->count, clock_seconds() - start);

    int accepted = started ? verify_draft(c, drafts, draft, hidden, error) : -1;
    sequence_drop_draft(&c->sequence, draft->count - MAX(accepted, 0));
    c->generation.drafted += draft->count;
    c->generation.accepted += MAX(accepted, 0);
    return accepted >= 0;
}

// ---- The public calls

static bool check_list(const Step *step, Error *error) {
    for (int i = 0; i < step->count; i++) {
        if (step->contexts[i]->shared != step->shared)
            return FAIL(error, "contexts can be stepped together only if they share their threads");
        for (int j = 0; j < i; j++)
            if (step->contexts[j] == step->contexts[i])
                return FAIL(error, "a context is listed twice");
    }
    return true;
}

int bitrun_step(bitrun_context *const *contexts, int count, int *reasons, Error *errors) {
    if (count < 1)
        return 0;
    Step step = {contexts, count, errors, contexts[0]->shared};
    Error error;
    if (!check_list(&step, &error)) {
        for (int i = 0; i < count; i++)
            reasons[i] = BITRUN_FAILED;
        for (int i = 0; errors && i < count; i++)
            errors[i] = error;
        return -1;
    }
    for (int i = 0; i < count; i++) {
        stop_at_limits(contexts[i]);
        contexts[i]->stepped_at = INFINITY;
    }
    grow_caches(&step);
    int lone = find_drafting_context(&step);
    if (lone < 0) {
        run_pass(&step);
        pick_tokens(&step, true);
        pick_tokens(&step, false);
    } else if (!step_with_draft(contexts[lone], &error)) {
        fail(&step, lone, &error);
    }
    int running = 0;
    for (int i = 0; i < count; i++) {
        reasons[i] = contexts[i]->generation.reason;
        running += is_running(contexts[i]);
        contexts[i]->stepped_at = clock_seconds();
        contexts[i]->keeps_cache = contexts[i]->is_in_pass = false;
    }
    return running;
}

int bitrun_drafted(const bitrun_context *context, int *accepted) {
    *accepted = context->generation.accepted;
    return context->generation.drafted;
}
