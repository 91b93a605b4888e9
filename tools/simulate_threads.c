// Estimates how bitrun scales to more cores than this machine has.
//
// This file takes the place of base/pool.c. It runs every task on one core and times it, and gives
// it to the simulated thread that the real pool would: the one that is free first, which takes from
// its own run of indices and then from the others'. A loop lasts as long as its busiest thread,
// plus a microsecond for the barrier. What happens outside the loops counts in full. The memory
// bandwidth and the traffic between the cores' caches are ignored, so real speed-ups are lower.
#include "apps/cli/inspect/statistics.h"
#include "base/platform.h"
#include "base/pool.h"

enum { PROMPT = 256, GENERATED = 128, ROUNDS = 3 };

#define BARRIER_SECONDS 1e-6

struct Pool {
    int threads;
    struct {
        int next, end;
        double busy; // seconds
    } workers[MAX_THREADS];
};

static double saved_seconds; // the real time of all loops, less their simulated time
static long barriers;

Pool *pool_create(int threads, Error *error) {
    Pool *pool = calloc(1, sizeof *pool);
    if (pool)
        pool->threads = threads;
    else
        out_of_memory(error);
    return pool;
}

void pool_destroy(Pool *pool) {
    free(pool);
}

int pool_threads(const Pool *pool) {
    return pool->threads;
}

static int first_free(const Pool *pool) {
    int thread = 0;
    for (int i = 1; i < pool->threads; i++)
        thread = pool->workers[i].busy < pool->workers[thread].busy ? i : thread;
    return thread;
}

static int claim(Pool *pool, int thread) {
    while (pool->workers[thread].next == pool->workers[thread].end)
        thread = (thread + 1) % pool->threads;
    return pool->workers[thread].next++;
}

void pool_for(Pool *pool, int count, Task *task, void *job) {
    if (count <= 1 || pool->threads == 1) {
        for (int i = 0; i < count; i++)
            task(job, i, 0);
        return;
    }
    double start = clock_seconds(), now = start, longest = 0;
    for (int i = 0; i < pool->threads; i++) {
        pool->workers[i].next = DIVIDE_UP(count * i, pool->threads);
        pool->workers[i].end = DIVIDE_UP(count * (i + 1), pool->threads);
        pool->workers[i].busy = 0;
    }
    for (int i = 0; i < count; i++) {
        int thread = first_free(pool);
        task(job, claim(pool, thread), thread);
        double before = now;
        now = clock_seconds();
        pool->workers[thread].busy += now - before;
        longest = MAX(longest, pool->workers[thread].busy);
    }
    saved_seconds += now - start - longest - BARRIER_SECONDS;
    barriers++;
}

static double simulated_seconds(void) {
    return clock_seconds() - saved_seconds;
}

typedef struct {
    int threads;
    bitrun_context *context;
    double prompt, generation; // tokens a second
    long barriers;             // for each generated token
} Trial;

// An interrupt counts in full against one simulated thread, while the others wait for it. So this
// takes the median step, and `measure` keeps the best round.
static bool time_steps(Trial *trial, const int *id, double *seconds, Error *error) {
    bitrun_options options = BITRUN_DEFAULTS;
    options.ignore_eos = options.no_draft = 1;
    if (bitrun_begin(trial->context, id, 1, &options, NULL, NULL, error) < 0)
        return false;
    double steps[GENERATED];
    barriers = 0;
    for (int i = 0, reason; i < GENERATED; i++) {
        double start = simulated_seconds();
        if (bitrun_step(&trial->context, 1, &reason, error) != 1)
            return reason != BITRUN_FAILED && FAIL(error, "the model's context is too short");
        steps[i] = simulated_seconds() - start;
    }
    trial->barriers = barriers / GENERATED;
    *seconds = median_of(steps, GENERATED);
    return true;
}

static bool measure(Trial *trial, const int ids[PROMPT + 1], Error *error) {
    double start = simulated_seconds(), step;
    if (bitrun_evaluate(trial->context, ids + 1, PROMPT, error) < 0)
        return false;
    trial->prompt = MAX(trial->prompt, PROMPT / (simulated_seconds() - start));
    if (!time_steps(trial, ids, &step, error))
        return false;
    trial->generation = MAX(trial->generation, 1 / step);
    return true;
}

// The first trial is the one with a single thread.
static bool simulate(const bitrun_model *model, Trial *trials, int count, Error *error) {
    int ids[PROMPT + 1];
    for (int i = 0; i <= PROMPT; i++)
        ids[i] = i % bitrun_vocabulary_size(model);
    for (Trial *t = trials; t < trials + count; t++) {
        bitrun_options options = BITRUN_DEFAULTS;
        options.threads = t->threads;
        if (t->threads < 1)
            return FAIL(error, "each of THREADS has to be a number from 1 on");
        if (!(t->context = bitrun_context_new(model, &options, error)))
            return false;
    }
    for (int i = 0; i < ROUNDS * count; i++)
        if (!measure(&trials[i % count], ids, error))
            return false;
    printf("1 thread: pp%d %.1f tokens/s, tg%d %.1f tokens/s\n", PROMPT, trials->prompt, GENERATED,
           trials->generation);
    for (const Trial *t = trials + 1; t < trials + count; t++)
        printf("%d simulated threads: pp%d %.1f times, tg%d %.1f times, %ld barriers a token\n",
               t->threads, PROMPT, t->prompt / trials->prompt, GENERATED,
               t->generation / trials->generation, t->barriers);
    return true;
}

int main(int argc, char **argv) {
    if (argc < 3 || argc > MAX_THREADS) {
        fprintf(stderr, "usage: simulate_threads MODEL THREADS...\n");
        return 2;
    }
    Error error;
    bitrun_model *model = bitrun_open(argv[1], NULL, &error);
    Trial trials[MAX_THREADS] = {{.threads = 1}};
    for (int i = 2; i < argc; i++)
        trials[i - 1].threads = (int)strtol(argv[i], NULL, 10);
    bool ok = model && simulate(model, trials, argc - 1, &error);
    if (!ok)
        fprintf(stderr, "simulate_threads: %s\n", error.message);
    for (int i = 0; i < argc - 1; i++)
        bitrun_context_free(trials[i].context);
    bitrun_close(model);
    return !ok;
}
