// One engine thread runs all requests. Connections queue jobs and wait for their output, so a slow
// client never holds up the engine. A running job has a slot: a context with its own KV cache.
#ifndef SCHEDULER_H
#define SCHEDULER_H

#include "apps/common/openai/openai.h"

#include <pthread.h>
#include <stdatomic.h>

enum { MAX_SLOTS = 64, MAX_WAITING_JOBS = 64 };

// A cache hit shows in `cached_tokens` and in the latency, and so would confirm a guess at another
// client's prompt. Therefore a slot's cached sequence is reused only for the same owner.
typedef struct {
    int key;       // the index of the API key
    uint64_t salt; // a hash of the request's cache_salt
} CacheOwner;

typedef struct Scheduler Scheduler;

// One generation or embedding for the engine thread. Start it zeroed. It must stay in place from
// job_submit until job_release.
typedef struct EngineJob {
    // A generation has ids and options. Any logprobs_callback in them must be output_add_logprobs.
    const int *ids;
    bitrun_options options;
    CacheOwner owner;
    int streams; // output is handed over as it comes, and not only at the end
    // An embedding has texts, and room for their vectors.
    const char *const *texts;
    float *vectors;
    int count; // of the ids or texts

    // These are the results, once the job has ended.
    int reason; // as from bitrun_generate
    Error error;
    bool is_truncated; // by a limit, or because the model ended its turn inside its thinking
    Usage usage;

    int tokens_taken; // the tokens whose output job_wait has given so far

    // The rest belongs to the scheduler.
    Scheduler *scheduler;
    struct EngineJob *next;
    pthread_cond_t changed;
    Output pending;   // only the engine thread touches this until the job has ended
    Output ready;     // moved here from `pending`, for job_wait to take
    int tokens_ready; // the tokens whose output has reached `ready`
    bool started, ended;
    atomic_bool cancelled;
} EngineJob;

// The options are those of bitrun_context_new, and each of its sequences is a slot.
Scheduler *scheduler_start(const bitrun_model *model, const bitrun_options *options, Error *error);
// The first slot's context, which tells the size and number of all. Use it only before any job.
const bitrun_context *scheduler_context(const Scheduler *scheduler);
// Release all jobs first. NULL is allowed.
void scheduler_stop(Scheduler *scheduler);

// Returns false if the queue is full.
bool job_submit(EngineJob *job, Scheduler *scheduler);
// Waits a tenth of a second at most for output, and moves it into an empty `output`. Returns true
// when the job has ended and no more output is left.
bool job_wait(EngineJob *job, Output *output);
// Cancels the job if it has not ended, which may take until the end of a pass.
void job_release(EngineJob *job);

#endif
