#define _POSIX_C_SOURCE 200809L // clock_gettime
#include "scheduler.h"

#include "base/platform.h"

enum {
    ENGINE_STACK_BYTES = 4 << 20, // schemas are compiled by recursion, and musl's default is small
    WAIT_NANOSECONDS = 100000000,
};

// In seconds. Waking a connection's thread takes a core from the forward pass for a moment, which
// with a tiny model costs more than a token. So tokens within this interval are sent together.
#define HAND_OVER_INTERVAL 0.005

enum { WORTHWHILE_TOKENS = 16 }; // fewer are not worth a wait or a checkpoint

// A context that jobs run in. A free slot keeps its last sequence as a cache for later prompts.
typedef struct {
    bitrun_context *context;
    CacheOwner owner;      // of the context's sequence
    EngineJob *job;        // NULL if the slot is free
    int prompt_count;      // the tokens of the latest prompt
    bool has_returned;     // that prompt built on the one before it, so its client may come again
    int64_t released;      // the scheduler's ended_jobs when this slot was last freed, or 0
    double handed_over_at; // when its output was last handed over, or 0
} Slot;

struct Scheduler {
    // Only the engine thread uses these once it runs.
    Slot slots[MAX_SLOTS];
    Slot *running[MAX_SLOTS]; // in order of arrival
    int slot_count, running_count;
    int64_t ended_jobs;
    Error errors[MAX_SLOTS];

    // The mutex guards these, and each job's `next`, `ready`, `tokens_ready`, `started` and
    // `ended`. It is never held while the model runs.
    pthread_mutex_t mutex;
    pthread_cond_t has_work;
    EngineJob *queue;
    int jobs; // queued or running
    bool stopping;
    pthread_t thread;
};

// ---- Choosing a slot

static bool is_same_owner(CacheOwner a, CacheOwner b) {
    return a.key == b.key && a.salt == b.salt;
}

static bool may_reuse(const Slot *slot, const EngineJob *job) {
    return job->ids && !job->options.no_reuse && !job->options.prompt_logprobs &&
           is_same_owner(slot->owner, job->owner);
}

static int reusable_in(const Slot *slot, const EngineJob *job) {
    return may_reuse(slot, job) ? bitrun_reusable(slot->context, job->ids, job->count) : 0;
}

// The tokens that the prompt has in common with the slot's, whether those are computed or not. Its
// last one does not count, since that is always run.
static int shared_with(const Slot *slot, const EngineJob *job) {
    int count, same = 0;
    const int *ids = bitrun_tokens(slot->context, &count);
    int most = may_reuse(slot, job) ? MIN(count, job->count - 1) : 0;
    while (same < most && ids[same] == job->ids[same])
        same++;
    return same;
}

// Returns the slot, free or not, for which `measure` is highest.
static Slot *best_slot(Scheduler *s, const EngineJob *job,
                       int measure(const Slot *, const EngineJob *)) {
    Slot *best = s->slots;
    for (int i = 1, most = measure(best, job), next; i < s->slot_count; i++)
        if ((next = measure(&s->slots[i], job)) > most) {
            best = &s->slots[i];
            most = next;
        }
    return best;
}

// Whether a running job is about to compute a part of this one's prompt.
static bool gains_by_waiting(Scheduler *s, const EngineJob *job) {
    int reusable = reusable_in(best_slot(s, job, reusable_in), job);
    for (int i = 0; i < s->running_count; i++) {
        int shared = shared_with(s->running[i], job);
        if (shared - reusable >= WORTHWHILE_TOKENS &&
            bitrun_keep_prefix(s->running[i]->context, shared))
            return true;
    }
    return false;
}

// The cost of evicting a free slot's cache for this job: the cached tokens that it would overwrite.
// It is 0 if the prompt continues the slot's own conversation. Otherwise it halves with every few
// jobs since the slot was freed, because the slot's client may never return. If that client has
// returned before, the cost is higher and fades more slowly, unless this job reuses most of the
// cache and so probably is that client's.
static int loss_in(const Scheduler *s, const Slot *slot, const EngineJob *job) {
    // A chat's next prompt has all of the previous one, except for the think block at its end.
    enum { THINK_BLOCK_TOKENS = 8 };
    int cached, reused = reusable_in(slot, job);
    bitrun_tokens(slot->context, &cached);
    if (slot->prompt_count - reused <= MIN(THINK_BLOCK_TOKENS, reused - 1))
        return 0;
    bool is_awaited = slot->has_returned && 2 * reused <= cached;
    int64_t halvings = (s->ended_jobs - slot->released) / (is_awaited ? 32 : 2);
    return (cached - reused) * (is_awaited ? 8 : 1) >> MIN(halvings, 30);
}

// Returns the free slot with the least loss; among equals, that with the most to reuse, and then
// the least recently used. There must be a free one.
static Slot *choose_slot(Scheduler *s, const EngineJob *job) {
    Slot *best = NULL;
    int64_t least = 0;
    for (Slot *slot = s->slots; slot < s->slots + s->slot_count; slot++) {
        if (slot->job)
            continue;
        int64_t cost =
            (int64_t)loss_in(s, slot, job) * (BITRUN_MAX_CONTEXT + 1) - reusable_in(slot, job);
        if (!best || cost < least || (cost == least && slot->released < best->released)) {
            best = slot;
            least = cost;
        }
    }
    return best;
}

// ---- The engine thread

// A context keeps its compiled schema and tools until its next generation, and the memory budget
// does not count them. An empty generation frees them, and leaves the sequence.
static void free_constraint(bitrun_context *context) {
    bitrun_options options = BITRUN_DEFAULTS;
    options.max_tokens = 0;
    bitrun_begin(context, NULL, 0, &options, NULL, NULL, NULL);
}

// The connection may free the job as soon as the mutex is released.
static void end_job(Scheduler *s, Slot *slot, int reason) {
    EngineJob *job = slot->job;
    job->reason = reason;
    job->is_truncated = is_limit(reason) || bitrun_is_reasoning(slot->context);
    if (output_failed(&job->pending)) {
        job->reason = BITRUN_FAILED;
        out_of_memory(&job->error);
    }
    if (job->options.json_schema || job->options.tools)
        free_constraint(slot->context);
    slot->job = NULL;
    slot->released = ++s->ended_jobs;
    pthread_mutex_lock(&s->mutex);
    s->jobs--;
    job->ended = true;
    pthread_cond_signal(&job->changed);
    pthread_mutex_unlock(&s->mutex);
}

static bool begin_embedding(const Slot *slot, EngineJob *job) {
    job->usage.prompt =
        bitrun_begin_embedding(slot->context, job->texts, job->count, job->vectors, &job->error);
    return job->usage.prompt >= 0;
}

// The slot starts from the best prefix that any holds. If that cannot be copied, it is computed.
static bool begin_generation(Scheduler *s, Slot *slot, EngineJob *job) {
    Slot *source = best_slot(s, job, reusable_in);
    int reusable = reusable_in(source, job),
        shared = shared_with(best_slot(s, job, shared_with), job);
    bool has_returned = 2 * reusable > source->prompt_count;
    source->has_returned &= !has_returned; // its client moves to this slot
    if (reusable > reusable_in(slot, job) + 1 &&
        bitrun_copy_prefix(slot->context, source->context, job->ids, job->count, NULL) > 0)
        slot->owner = job->owner;

    bitrun_options options = job->options;
    options.reasoning_callback = output_add_reasoning;
    options.tool_callback = output_add_call;
    options.no_reuse |= !is_same_owner(slot->owner, job->owner);
    job->usage = usage_start(job->count);
    job->usage.cached = bitrun_begin(slot->context, job->ids, job->count, &options,
                                     output_add_content, &job->pending, &job->error);
    if (job->usage.cached < 0) // the old sequence stays, and so must its owner
        return false;
    *slot = (Slot){slot->context, job->owner, job, job->count, .has_returned = has_returned};
    if (shared - job->usage.cached >= WORTHWHILE_TOKENS) // a third prompt may depart there too
        bitrun_keep_prefix(slot->context, shared);
    return true;
}

static void begin_job(Scheduler *s, EngineJob *job) {
    Slot *slot = choose_slot(s, job);
    slot->job = job;
    if (job->texts ? begin_embedding(slot, job) : begin_generation(s, slot, job))
        s->running[s->running_count++] = slot;
    else
        end_job(s, slot, BITRUN_FAILED);
}

static void move_output(Output *to, Output *from) {
    *to = *from;
    *from = (Output){0};
}

// Moves `pending` to `ready`. Until the connection has emptied `ready`, `pending` keeps growing.
static void hand_over(Scheduler *s, Slot *slot, double now) {
    EngineJob *job = slot->job;
    if (!job->streams || output_is_empty(&job->pending) || output_failed(&job->pending) ||
        now - slot->handed_over_at < HAND_OVER_INTERVAL)
        return;
    pthread_mutex_lock(&s->mutex);
    if (output_is_empty(&job->ready)) {
        move_output(&job->ready, &job->pending);
        job->tokens_ready = job->usage.generated;
        slot->handed_over_at = now;
    }
    pthread_mutex_unlock(&s->mutex);
    pthread_cond_signal(&job->changed);
}

static void step(Scheduler *s) {
    bitrun_context *contexts[MAX_SLOTS] = {0};
    int reasons[MAX_SLOTS], count = s->running_count;
    for (int i = 0; i < count; i++)
        contexts[i] = s->running[i]->context;
    bitrun_step(contexts, count, reasons, s->errors);

    double now = clock_seconds();
    s->running_count = 0;
    for (int i = 0; i < count; i++) {
        Slot *slot = s->running[i];
        int length;
        bitrun_tokens(slot->context, &length);
        if (slot->job->ids)
            usage_update(&slot->job->usage, length - slot->job->count);
        if (reasons[i] == BITRUN_FAILED)
            slot->job->error = s->errors[i];
        if (reasons[i] != BITRUN_RUNNING || slot->job->cancelled) {
            end_job(s, slot, reasons[i] == BITRUN_RUNNING ? BITRUN_CANCELLED : reasons[i]);
        } else {
            hand_over(s, slot, now);
            s->running[s->running_count++] = slot;
        }
    }
}

// Sleeps while there is nothing to do. If a slot is free, takes the first queued job that has no
// reason to wait. Returns false when the scheduler stops.
static bool await_work(Scheduler *s, EngineJob **job) {
    pthread_mutex_lock(&s->mutex);
    while (s->jobs == 0 && !s->stopping)
        pthread_cond_wait(&s->has_work, &s->mutex);
    EngineJob **link = &s->queue;
    bool has_free_slot = s->running_count < s->slot_count;
    while (has_free_slot && *link && gains_by_waiting(s, *link))
        link = &(*link)->next;
    *job = has_free_slot ? *link : NULL;
    if (*job) {
        *link = (*job)->next;
        (*job)->started = true;
    }
    bool stopping = s->stopping;
    pthread_mutex_unlock(&s->mutex);
    return !stopping;
}

static void *run_engine(void *scheduler) {
    Scheduler *s = scheduler;
    for (EngineJob *job; await_work(s, &job);) {
        if (job)
            begin_job(s, job);
        else
            step(s);
    }
    return NULL;
}

// ---- Starting and stopping

static bool create_slots(Scheduler *s, const bitrun_model *model, bitrun_options options,
                         Error *error) {
    bitrun_context *first = s->slots[0].context = bitrun_context_new(model, &options, error);
    if (!first)
        return false;
    s->slot_count = bitrun_context_sequences(first);
    for (int i = 1; i < s->slot_count; i++)
        if (!(s->slots[i].context = bitrun_context_share(first, &options, error)))
            return bitrun_error_kind(error) == BITRUN_ERROR_MEMORY &&
                   FAIL_AS(MEMORY, error,
                           "out of memory: only %d of %d contexts fit; lower -np or -c", i,
                           s->slot_count);
    return true;
}

static bool start_thread(Scheduler *s, Error *error) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, ENGINE_STACK_BYTES);
    int failure = pthread_create(&s->thread, &attributes, run_engine, s);
    pthread_attr_destroy(&attributes);
    return !failure || FAIL_AS(MEMORY, error, "cannot start a thread: %s", strerror(failure));
}

static void free_scheduler(Scheduler *s) {
    for (int i = 0; i < s->slot_count; i++)
        bitrun_context_free(s->slots[i].context);
    pthread_cond_destroy(&s->has_work);
    pthread_mutex_destroy(&s->mutex);
    free(s);
}

Scheduler *scheduler_start(const bitrun_model *model, const bitrun_options *options, Error *error) {
    Scheduler *s = calloc(1, sizeof *s);
    if (!s) {
        out_of_memory(error);
        return NULL;
    }
    pthread_mutex_init(&s->mutex, NULL);
    pthread_cond_init(&s->has_work, NULL);
    if (create_slots(s, model, *options, error) && start_thread(s, error))
        return s;
    free_scheduler(s);
    return NULL;
}

const bitrun_context *scheduler_context(const Scheduler *s) {
    return s->slots[0].context;
}

void scheduler_stop(Scheduler *s) {
    if (!s)
        return;
    pthread_mutex_lock(&s->mutex);
    s->stopping = true;
    pthread_cond_signal(&s->has_work);
    pthread_mutex_unlock(&s->mutex);
    pthread_join(s->thread, NULL);
    free_scheduler(s);
}

// ---- The connections' threads

// Returns the link that points to a queued job, or the last link for NULL.
static EngineJob **link_to(Scheduler *s, const EngineJob *job) {
    EngineJob **link = &s->queue;
    while (*link != job)
        link = &(*link)->next;
    return link;
}

bool job_submit(EngineJob *job, Scheduler *s) {
    pthread_mutex_lock(&s->mutex);
    bool has_room = s->jobs < s->slot_count + MAX_WAITING_JOBS;
    if (has_room) {
        job->scheduler = s;
        pthread_cond_init(&job->changed, NULL);
        *link_to(s, NULL) = job;
        s->jobs++;
        pthread_cond_signal(&s->has_work);
    }
    pthread_mutex_unlock(&s->mutex);
    return has_room;
}

bool job_wait(EngineJob *job, Output *output) {
    Scheduler *s = job->scheduler;
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += (deadline.tv_nsec + WAIT_NANOSECONDS) / 1000000000;
    deadline.tv_nsec = (deadline.tv_nsec + WAIT_NANOSECONDS) % 1000000000;
    pthread_mutex_lock(&s->mutex);
    for (int late = 0; !late && !job->ended && output_is_empty(&job->ready);)
        late = pthread_cond_timedwait(&job->changed, &s->mutex, &deadline);
    bool is_last = job->ended && output_is_empty(&job->ready);
    move_output(output, is_last ? &job->pending : &job->ready);
    job->tokens_taken = is_last ? job->usage.generated : job->tokens_ready;
    pthread_mutex_unlock(&s->mutex);
    return is_last;
}

void job_release(EngineJob *job) {
    Scheduler *s = job->scheduler;
    job->cancelled = true;
    pthread_mutex_lock(&s->mutex);
    if (!job->started) {
        *link_to(s, job) = job->next;
        s->jobs--;
    }
    while (job->started && !job->ended)
        pthread_cond_wait(&job->changed, &s->mutex);
    pthread_mutex_unlock(&s->mutex);
    pthread_cond_destroy(&job->changed);
    output_free(&job->pending);
    output_free(&job->ready);
}
