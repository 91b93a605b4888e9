// The part of bitrun.h that is about contexts. A context is a list of token ids, and a Sequence
// that catches up with them when a result is needed.
#include "context.h"

enum {
    SMALL_BATCH = 512, // up to this, a batch is granted even if the context is shorter
};

static bool create_runner(bitrun_context *c, const bitrun_options *options, int capacity,
                          Error *error) {
    int threads = count_threads(options->threads, error);
    int batch =
        options->batch < 1 ? DEFAULT_BATCH : MIN(options->batch, MAX(capacity, SMALL_BATCH));
    if (!threads)
        return false;
    SharedRunner *shared = c->shared = calloc(1, sizeof *shared);
    if (!shared)
        return out_of_memory(error);
    shared->users = 1;
    shared->first = c;
    Runner *runner = &shared->runner;
    if (!runner_init(runner, &c->owner->model, c->owner->kernels, threads, batch, error))
        return false;
    shared->spans = arena_alloc(&runner->arena, batch, sizeof *shared->spans);
    shared->indexes = arena_alloc(&runner->arena, batch, sizeof *shared->indexes);
    return !runner->arena.failed || out_of_memory(error);
}

// The budget may shrink a default context, but not one whose size the caller has given.
static Demand demand_of(const Config *config, const bitrun_options *options) {
    int capacity =
        options->context > 0 ? options->context : MIN(config->context, BITRUN_MAX_CONTEXT);
    int fewest = MAX(options->fewest_sequences, 1);
    return (Demand){
        .config = config,
        .types = kv_types_of(options),
        .wanted = {capacity, CHECKPOINTS, .sequences = MAX(options->sequences, fewest)},
        .least = {options->context > 0 ? capacity : MIN(capacity, SMALLEST_CONTEXT), 1,
                  .sequences = fewest},
    };
}

// A context that asks for what `other` did takes its plan, however much memory is free by now. So
// it accepts the same prompts, and if they do not fit together, they take turns.
static bool plan_context(bitrun_context *c, const bitrun_context *other, Error *error) {
    Demand *demand = &c->demand;
    if (other && kv_types_equal(demand->types, other->demand.types) &&
        demand->wanted.capacity == other->demand.wanted.capacity &&
        demand->least.capacity == other->demand.least.capacity) {
        c->plan = other->plan;
        c->warning = other->warning;
        return true;
    }
    if (other)
        demand->wanted.sequences = demand->least.sequences = 1;
    demand->runner = runner_bytes(&c->shared->runner, demand->wanted.sequences);
    demand->context = c->arena.bytes;
    if (c->owner->model.draft.is_loaded)
        demand->context += draft_state_bytes(&c->owner->model, demand->wanted.capacity);
    return budget_plan(&c->owner->budget, demand, &c->plan, &c->warning, error);
}

static bool create_sequence(bitrun_context *c, Error *error) {
    return sequence_init(&c->sequence, c->demand.config, c->demand.types, c->plan.capacity,
                         c->plan.checkpoints) ||
           out_of_memory(error);
}

static bool check_cache_type(int type, Error *error) {
    return type == BITRUN_CACHE_INT16 || type == BITRUN_CACHE_INT8 ||
           FAIL(error, "there is no cache type %d", type);
}

static bool init_context(bitrun_context *c, const bitrun_context *other,
                         const bitrun_options *given, Error *error) {
    const Config *config = &c->owner->model.config;
    bitrun_options options;
    if (!read_options(&options, given, error) || !check_has_weights(c->owner, error) ||
        !check_cache_type(options.cache_type_k, error) ||
        !check_cache_type(options.cache_type_v, error))
        return false;
    if (options.context > BITRUN_MAX_CONTEXT)
        return FAIL(error, "a context can have %d tokens at most", BITRUN_MAX_CONTEXT);
    c->demand = demand_of(config, &options);
    if (other && !given)
        c->demand.types = other->demand.types;
    int most = c->demand.wanted.capacity;
    if (!c->shared && !create_runner(c, &options, most, error))
        return false;
    c->has_default_size = options.context < 0;
    c->progress = (Progress){options.progress, options.progress_user};
    c->ids = arena_reserve(&c->arena, most + 1, sizeof *c->ids); // the last is never evaluated
    c->hidden = arena_alloc(&c->arena, config->dim, sizeof *c->hidden);
    c->logits = arena_reserve(&c->arena, config->vocabulary, sizeof *c->logits);
    drafter_init(&c->drafter);
    draft_state_init(&c->draft_state, &c->owner->model, most, &c->arena);
    sampler_init(&c->sampler, config->vocabulary, &c->arena);
    return c->arena.failed ? out_of_memory(error)
                           : plan_context(c, other, error) && create_sequence(c, error);
}

static bitrun_context *new_context(const bitrun_model *model, const bitrun_context *other,
                                   const bitrun_options *options, Error *error) {
    bitrun_context *context = checked_calloc(sizeof *context, error);
    if (!context)
        return NULL;
    context->owner = model;
    if (other) {
        context->shared = other->shared;
        context->shared->users++;
        context->next = context->shared->first;
        context->shared->first = context;
    }
    if (init_context(context, other, options, error))
        return context;
    bitrun_context_free(context);
    return NULL;
}

bitrun_context *bitrun_context_new(const bitrun_model *model, const bitrun_options *options,
                                   Error *error) {
    return new_context(model, NULL, options, OR_UNSEEN(error));
}

bitrun_context *bitrun_context_share(bitrun_context *other, const bitrun_options *options,
                                     Error *error) {
    return new_context(other->owner, other, options, OR_UNSEEN(error));
}

void context_reset_generation(bitrun_context *c) {
    if (c->generation.reply)
        c->owner->hooks->free_reply(c->generation.reply);
    embedder_free(c);
    c->generation = (Generation){0};
}

static void leave_runner(bitrun_context *c) {
    bitrun_context **link = &c->shared->first;
    while (*link != c)
        link = &(*link)->next;
    *link = c->next;
    if (--c->shared->users > 0)
        return;
    runner_free(&c->shared->runner);
    free(c->shared);
}

void bitrun_context_free(bitrun_context *context) {
    if (!context)
        return;
    if (context->shared)
        leave_runner(context);
    context_reset_generation(context);
    sequence_free(&context->sequence);
    draft_state_free(&context->draft_state);
    arena_free(&context->arena);
    free(context);
}

int bitrun_context_size(const bitrun_context *context) {
    return context->sequence.capacity;
}

int bitrun_context_int8_size(const bitrun_context *context) {
    return context->plan.int8_capacity;
}

int bitrun_context_sequences(const bitrun_context *context) {
    return context->plan.sequences;
}

const char *bitrun_context_warning(const bitrun_context *context) {
    const char *message = context->warning.message;
    return *message ? message : NULL;
}

const int *bitrun_tokens(const bitrun_context *context, int *count) {
    *count = context->count;
    return context->ids;
}

// ---- Evaluating

bool context_check_length(const bitrun_context *c, const char *subject, size_t count,
                          Error *error) {
    if (count <= (size_t)c->sequence.capacity)
        return true;
    bool fits_as_int8 = count <= (size_t)c->plan.int8_capacity;
    set_error_as(BITRUN_ERROR_TOO_LONG, error, "the %s has %zu tokens, but the context holds %d%s",
                 subject, count, c->sequence.capacity, fits_as_int8 ? FITS_AS_INT8 : "");
    if (fits_as_int8)
        set_remedy(error, BITRUN_REMEDY_INT8_CACHE);
    return false;
}

bool context_check_ids(const bitrun_context *c, const int *ids, int count, Error *error) {
    if (count < 1)
        return FAIL(error, "the prompt is empty");
    if (!context_check_length(c, "prompt", count, error))
        return false;
    for (int i = 0; i < count; i++)
        if (ids[i] < 0 || ids[i] >= c->owner->model.config.vocabulary)
            return FAIL(error, "there is no token %d in this model", ids[i]);
    return context_can_grow(c, count, error);
}

// Chooses where later prompts are likely to depart from this one, which has `same` tokens in common
// with the one before. A checkpoint costs a copy of the state and ends a pass early, so it has to
// save some tokens.
static void plan_checkpoints(bitrun_context *c, int same) {
    enum { WORTHWHILE = 16, QUESTION = 128 }; // tokens
    const ChatHooks *hooks = c->owner->hooks;
    TurnPositions turns =
        hooks ? hooks->find_turns(c->owner->tokenizer, c->ids, c->count) : (TurnPositions){0};
    int reused = c->sequence.position, last = c->count - 1, reply = turns.reply_start;
    c->checkpoint_at[AFTER_SYSTEM] = turns.after_system >= WORTHWHILE ? turns.after_system : 0;
    c->checkpoint_at[LAST_DIVERGENCE] = same - reused >= WORTHWHILE ? same : 0;
    // A chat's next prompt may have the reply shortened, or split into other tokens.
    c->checkpoint_at[REPLY_START] = reply;
    // The next question takes the thinking out of all the replies since this one.
    c->checkpoint_at[FIRST_REPLY] = turns.first_reply;
    // A prompt that is evaluated again has to run its last token.
    c->checkpoint_at[LAST_TOKEN] =
        last > reused && (reply == 0 || last - reply >= WORTHWHILE) ? last : 0;
    // A long message is often a document and a question, and the next prompt changes the question.
    c->checkpoint_at[BEFORE_QUESTION] = last - reused >= 4 * QUESTION ? last - QUESTION : 0;
}

static int count_same(const bitrun_context *c, const int *ids, int count) {
    int same = 0;
    while (same < MIN(MIN(count, c->count), c->sequence.position) && ids[same] == c->ids[same])
        same++;
    return same;
}

static bool keeps_hidden(const bitrun_context *c, int same, int count) {
    return c->has_hidden && same == count && count == c->count;
}

int bitrun_reusable(const bitrun_context *c, const int *ids, int count) {
    int same = count_same(c, ids, count);
    bool runs_last_token = c->sequence.recurrent && !keeps_hidden(c, same, count);
    return sequence_rewound_position(&c->sequence,
                                     runs_last_token ? MIN(same, MAX(count - 1, 0)) : same);
}

int context_shared_prefix(const bitrun_context *c, const int *ids, int count) {
    return sequence_rewound_position(&c->sequence,
                                     count_same(c, ids, c->sequence.recurrent ? count - 1 : count));
}

int bitrun_keep_prefix(bitrun_context *c, int count) {
    int *requested = &c->checkpoint_at[REQUESTED], position = c->sequence.position;
    if (count <= position || count > c->count)
        return 0;
    if (*requested <= position || count < *requested)
        *requested = count;
    return 1;
}

int context_set_ids(bitrun_context *c, const int *ids, int count, bool reuses) {
    int same = reuses ? count_same(c, ids, count) : 0;
    c->has_hidden = keeps_hidden(c, same, count);
    draft_state_rewind(&c->draft_state, same < c->count ? same - 1 : same);
    memmove(c->ids, ids, count * sizeof *ids);
    c->count = count;
    c->checkpoint_at[REQUESTED] = 0;
    context_reset_generation(c);
    int reused = sequence_rewind(&c->sequence, same);
    if (c->sequence.recurrent && !c->has_hidden) {
        reused = sequence_rewind(&c->sequence, count - 1);
        plan_checkpoints(c, same);
    }
    return reused;
}

Span context_next_span(bitrun_context *c, int most) {
    // The KV cache has no final hidden states, so a complete sequence runs its last token again.
    int position = sequence_rewind(&c->sequence, c->count - 1);
    int count = MIN(most, c->count - position);
    for (int i = 0; i < CHECKPOINT_PLACES; i++) {
        if (c->checkpoint_at[i] == position) {
            settle_draft(&c->shared->runner, &c->sequence);
            sequence_save_checkpoint(&c->sequence, c->checkpoint_at);
        }
        if (c->checkpoint_at[i] > position)
            count = MIN(count, c->checkpoint_at[i] - position);
    }
    int wanted = c->owner->model.draft.is_loaded ? WAITING_PAIRS : 1; // final hidden states
    wanted = MAX(wanted, c->generation.unscored + 1);
    int outputs = MIN(MAX(position + count - (c->count - wanted), 0), count);
    return (Span){&c->sequence, c->ids + position, count, .outputs = outputs};
}

void context_take_outputs(bitrun_context *c, const Span *span, const float *hidden) {
    int dim = c->owner->model.config.dim, end = c->sequence.position;
    int pairs = MIN(span->outputs, WAITING_PAIRS);
    draft_state_add(&c->draft_state, hidden + (size_t)(span->outputs - pairs) * dim, end - pairs,
                    pairs, dim);
    if (end == c->count)
        context_take_hidden(c, hidden + (size_t)(span->outputs - 1) * dim);
}

void context_take_hidden(bitrun_context *c, const float *hidden) {
    memcpy(c->hidden, hidden, c->owner->model.config.dim * sizeof *hidden);
    c->has_hidden = true;
}

// The time that the tokens before `position` take, counted in tokens at the start of a sequence.
static double work_before(const Model *model, int position) {
    return position + (double)position * position / 2 * model->attention_share;
}

// Runs the tokens that the sequence lacks, a batch at a time.
static bool catch_up(bitrun_context *c, Progress progress, Error *error) {
    Runner *runner = &c->shared->runner;
    for (int first = -1; !c->has_hidden;) {
        Span span = context_next_span(c, runner->batch);
        first = first < 0 ? c->sequence.position : first;
        double skipped = work_before(runner->model, first);
        double done = (work_before(runner->model, c->sequence.position) - skipped) /
                      (work_before(runner->model, c->count) - skipped);
        if (!keep_going(progress, done, error))
            return false;
        const float *hidden = forward(runner, &span, 1, error);
        if (!hidden)
            return false;
        context_take_outputs(c, &span, hidden);
    }
    return keep_going(progress, 1, error);
}

int bitrun_evaluate(bitrun_context *c, const int *ids, int count, Error *error) {
    error = OR_UNSEEN(error);
    if (!context_check_ids(c, ids, count, error) || !context_grow(c, count, error))
        return -1;
    int reused = context_set_ids(c, ids, count, true);
    return catch_up(c, c->progress, error) ? reused : -1;
}

static bool check_has_logits(const bitrun_context *c, Error *error) {
    if (c->count > c->sequence.capacity)
        return FAIL_AS(TOO_LONG, error, "%d tokens do not fit a context of %d", c->count,
                       c->sequence.capacity);
    return c->count > 0 || FAIL(error, EMPTY_SEQUENCE);
}

const float *bitrun_logits(bitrun_context *c, Error *error) {
    error = OR_UNSEEN(error);
    bool ok = check_writes_text(c->owner, error) && check_has_logits(c, error) &&
              context_grow(c, c->count, error) && catch_up(c, (Progress){0}, error) &&
              compute_logits(&c->shared->runner, c->hidden, 1, c->logits, error) &&
              check_logits(&c->owner->model, c->logits, error);
    return ok ? c->logits : NULL;
}
