// Runs a job for each choice of a request, and hands their output to the reply, choice by choice.
//
// A request holds one place in the scheduler, as any other does. Further choices run ahead on spare
// places. All requests together get two fewer of those than there are slots, so that one request
// leaves a slot free, and many cannot fill the queue.
#include "routes.h"

#include "apps/common/os/os.h"
#include "base/platform.h"

// Clients give up on a silent stream, and LangChain does not count an SSE comment as a sign of
// life.
enum { KEEP_ALIVE_SECONDS = 10 };
#define RETRY_SECONDS 0.01

typedef struct {
    Request *request;
    const Completion *completion;
    Reply *reply;
    EngineJob *jobs;
    int count, submitted, released;
} Choices;

// Choice i of a prompt has the request's seed plus i, so a client can reproduce it alone.
static EngineJob job_of(const Completion *c, int index) {
    EngineJob job = c->job;
    job.ids = c->prompts[index / c->n].ids;
    job.count = c->prompts[index / c->n].count;
    job.options.seed = (int64_t)(((uint64_t)job.options.seed + index % c->n) & INT64_MAX);
    return job;
}

static bool submit_next(Choices *c) {
    bool has_room = job_submit(&c->jobs[c->submitted], c->request->service->scheduler);
    c->submitted += has_room;
    return has_room;
}

static void run_ahead(Choices *c) {
    Service *service = c->request->service;
    while (c->submitted < c->count)
        if (atomic_fetch_add(&service->spare_jobs, 1) >= service->slots - 2 || !submit_next(c)) {
            service->spare_jobs--;
            return;
        }
}

// Fails if the oldest job did, or if it is given up before it has ended.
static bool release_oldest(Choices *c, bool ended) {
    int index = c->released++;
    c->request->service->spare_jobs -= c->released < c->submitted;
    bool ok = request_release(c->request, &c->jobs[index], ended);
    Usage *sum = &c->request->usage, usage = c->jobs[index].usage;
    if (index % c->completion->n == 0) { // a prompt counts once
        sum->prompt += usage.prompt;
        sum->cached += MAX(usage.cached, 0); // it is -1 if the job could not begin
        sum->prompt_seconds += usage.prompt_seconds;
    }
    sum->generated += usage.generated;
    sum->generation_seconds += usage.generation_seconds;
    return ok;
}

static void cancel_the_rest(Choices *c) {
    for (; c->released < c->submitted; c->released++) {
        job_release(&c->jobs[c->released]);
        c->request->service->spare_jobs -= c->released + 1 < c->submitted;
    }
}

// Returns whether the client still waits.
static bool stay_in_touch(Choices *c) {
    double now = clock_seconds();
    if (c->reply->job->streams && now - c->reply->last_event >= KEEP_ALIVE_SECONDS)
        c->reply->format->keep_alive(c->reply);
    return !c->reply->is_broken && !http_is_abandoned(c->request->connection);
}

// Returns false if the reply broke off before the job's end.
static bool relay_output(Choices *c, EngineJob *job) {
    for (;;) {
        run_ahead(c);
        Output output;
        bool ended = job_wait(job, &output);
        reply_add(c->reply, &output, ended);
        output_free(&output);
        if (ended || !stay_in_touch(c))
            return ended;
    }
}

// A request that has begun is never refused: if the queue is full, its next choice waits.
static bool run_choice(Choices *c, int index) {
    const Completion *completion = c->completion;
    EngineJob *job = &c->jobs[index];
    enum { MOST_MEGABYTES = 32 }; // of the earlier choices, which no memory budget counts
    if (c->reply->body.size > MOST_MEGABYTES * 1000000)
        return FAIL_FIELD(
            c->request, "n",
            "the choices have more than %d MB together; ask for fewer, or for a stream",
            MOST_MEGABYTES);
    reply_begin_choice(c->reply, job, index,
                       completion->echoes ? &completion->prompts[index / completion->n] : NULL);
    while (c->submitted == index && !submit_next(c)) {
        if (!stay_in_touch(c))
            return refuse_abandoned(c->request);
        sleep_seconds(RETRY_SECONDS);
    }
    if (!release_oldest(c, relay_output(c, job)))
        return false;
    c->reply->format->end_choice(c->reply);
    return true;
}

bool run_choices(Request *r, const Completion *completion, Reply *reply) {
    Choices c = {r, completion, reply, .count = completion->prompt_count * completion->n};
    c.jobs = request_alloc(r, c.count, sizeof *c.jobs);
    if (!c.jobs)
        return false;
    for (int i = 0; i < c.count; i++)
        c.jobs[i] = job_of(completion, i);
    if (!request_submit(r, c.jobs))
        return false;
    c.submitted = 1;
    bool ok = true;
    for (int i = 0; ok && i < c.count; i++)
        ok = run_choice(&c, i);
    cancel_the_rest(&c);
    return reply_end(reply, ok);
}
