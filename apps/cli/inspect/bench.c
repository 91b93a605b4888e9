// --bench. ppN is a prompt of N random tokens, and the pick of one more. tgN is N tokens generated
// one by one, by the loop and the sampler that a user gets. Both start after `depth` tokens of
// context, and a first run to warm up is not counted. With -np, that many sequences generate
// together, and tgN is their total speed. Nothing is drafted, since random weights repeat
// themselves.
#include "inspect.h"

#include "apps/common/console.h"
#include "base/pool.h"

enum {
    STREAM_BYTES = 1 << 29, // far more than a cache holds
    STREAM_PIECE = 1 << 20,
    PREFETCH_BYTES = 8192, // how far ahead to prefetch
};

typedef struct {
    double median, low, high;
} Spread;

static Spread spread_of(double *values, int count) {
    double median = median_of(values, count);
    return (Spread){median, values[0], values[count - 1]};
}

// ---- The memory bandwidth: the most that generation could read in a second.

static void fill_task(void *buffer, int piece, int thread) {
    (void)thread;
    memset((uint8_t *)buffer + (size_t)piece * STREAM_PIECE, piece | 1, STREAM_PIECE);
}

// Reading one byte of a cache line loads all of it.
static void read_task(void *buffer, int piece, int thread) {
    (void)thread;
    const volatile uint8_t *bytes = (uint8_t *)buffer + (size_t)piece * STREAM_PIECE;
    for (size_t i = 0; i < STREAM_PIECE; i += 64) {
        __builtin_prefetch((const uint8_t *)bytes + i + PREFETCH_BYTES, 0, 2); // as the kernels do
        (void)bytes[i];
    }
}

static double stream_speed(Pool *pool, uint8_t *buffer) {
    double start = clock_seconds();
    for (int pass = 0; pass < 4; pass++)
        pool_for(pool, STREAM_BYTES / STREAM_PIECE, read_task, buffer);
    return 4.0 * STREAM_BYTES / (clock_seconds() - start);
}

// ---- The two tests.

typedef struct {
    const bitrun_model *model;
    bitrun_context *contexts[MAX_PARALLEL]; // the first is the session's
    const Options *options;
    int depth; // the tokens that every context has been filled with
    int *ids;
    Error *errors; // one for each context
    uint64_t random;
    uint8_t *stream; // a buffer to measure the bandwidth on; NULL unless one sequence generates
    Pool *pool;      // the threads that read it
    Spread prompt, generation, bandwidth;
    double bytes_per_token;
} Bench;

static void choose_ids(Bench *b, int first, int count) {
    for (int i = first; i < first + count; i++)
        b->ids[i] = (int)(next_random(&b->random) % bitrun_vocabulary_size(b->model));
}

// Gives each context its own tokens up to a greater depth. Those up to the last depth are reused.
static bool fill_depth(Bench *b, int depth, Error *error) {
    for (int i = 0; depth > 0 && i < b->options->parallel; i++) {
        int count;
        memcpy(b->ids, bitrun_tokens(b->contexts[i], &count), b->depth * sizeof *b->ids);
        choose_ids(b, b->depth, depth - b->depth);
        if (bitrun_evaluate(b->contexts[i], b->ids, depth, error) < 0)
            return false;
    }
    b->depth = depth;
    return true;
}

// Takes the context back to the depth, which is not timed, and sets up a prompt of new tokens.
static bool begin(Bench *b, bitrun_context *context, int prompt, int generated, Error *error) {
    bitrun_options options = b->options->library;
    options.max_tokens = generated;
    options.ignore_eos = options.no_draft = 1;
    options.stop = NULL;
    int depth = b->depth, count;
    options.no_reuse = depth == 0; // or a token that repeats would be reused
    memcpy(b->ids, bitrun_tokens(context, &count), depth * sizeof *b->ids);
    if (depth > 0 && bitrun_evaluate(context, b->ids, depth, error) < 0)
        return false;
    choose_ids(b, depth, prompt);
    return bitrun_begin(context, b->ids, depth + prompt, &options, NULL, NULL, error) >= 0;
}

// Times a prompt of new tokens after the depth, and what is generated from it, in `count` contexts.
// The last generated token is picked but not run, so each runs `prompt + generated - 1` tokens.
static bool time_tokens(Bench *b, int count, int prompt, int generated, double *speed,
                        Error *error) {
    int tokens = prompt + generated - 1, reasons[MAX_PARALLEL];
    *speed = 0;
    if (tokens == 0)
        return true;
    for (int i = 0; i < count; i++)
        if (!begin(b, b->contexts[i], prompt, generated, error))
            return false;
    bitrun_bytes_read(b->contexts[0]); // starts the count
    double start = clock_seconds();
    while (bitrun_step(b->contexts, count, reasons, b->errors) > 0)
        continue;
    *speed = (double)count * tokens / (clock_seconds() - start);
    for (int i = 0; i < count; i++)
        if (reasons[i] == BITRUN_FAILED) {
            *error = b->errors[i];
            return false;
        }
    return true;
}

// The keys and the values are each half of "kv_bytes", and in int8 a quarter.
static double kv_bytes_per_position(const Bench *b) {
    const bitrun_options *lib = &b->options->library;
    int quarters = (lib->cache_type_k == BITRUN_CACHE_INT8 ? 1 : 2) +
                   (lib->cache_type_v == BITRUN_CACHE_INT8 ? 1 : 2);
    return (double)bitrun_model_number(b->model, "kv_bytes") * quarters / 4;
}

static bool measure(Bench *b, Error *error) {
    const Options *o = b->options;
    double prompts[MAX_REPETITIONS], generations[MAX_REPETITIONS], streams[MAX_REPETITIONS];
    if (!time_tokens(b, 1, o->bench_prompt, 1, prompts, error) ||
        !time_tokens(b, o->parallel, 1, MIN(o->library.max_tokens, 1), generations, error))
        return false;
    // The bandwidth changes with what else the machine does, so it is measured in between.
    for (int i = 0; i < o->repetitions; i++) {
        if (!time_tokens(b, 1, o->bench_prompt, 1, &prompts[i], error))
            return false;
        streams[i] = b->stream ? stream_speed(b->pool, b->stream) : 0;
        if (!time_tokens(b, o->parallel, 1, o->library.max_tokens, &generations[i], error))
            return false;
    }
    b->prompt = spread_of(prompts, o->repetitions);
    b->generation = spread_of(generations, o->repetitions);
    b->bandwidth = spread_of(streams, o->repetitions);
    double weight_bytes = b->stream ? (double)bitrun_bytes_read(b->contexts[0]) : 0;
    double mean_position = b->depth + o->library.max_tokens / 2.0; // of a generated token
    double kv_bytes = mean_position * kv_bytes_per_position(b);
    if (o->parallel == 1)
        b->bytes_per_token = weight_bytes / MAX(o->library.max_tokens, 1) + kv_bytes;
    return true;
}

static double share_of_bandwidth(const Bench *b) {
    return b->stream ? b->bytes_per_token * b->generation.median / b->bandwidth.median : 0;
}

static void print_row(const char *test, int tokens, int sequences, int depth, Spread speed) {
    char name[64];
    int size = snprintf(name, sizeof name, "%s%d", test, tokens);
    if (sequences > 1)
        size += snprintf(name + size, sizeof name - size, " x %d", sequences);
    if (depth > 0)
        snprintf(name + size, sizeof name - size, " @ d%d", depth);
    if (tokens > 0)
        printf("%-14s %8.2f tokens/s  (%.2f to %.2f)\n", name, speed.median, speed.low, speed.high);
}

static void print_table(const Bench *b) {
    const Options *o = b->options;
    print_row("pp", o->bench_prompt, 1, b->depth, b->prompt);
    print_row("tg", o->library.max_tokens, o->parallel, b->depth, b->generation);
    if (!b->stream)
        return;
    printf("%-14s %8.2f GB/s      (%.2f to %.2f)\n", "memory", b->bandwidth.median / 1e9,
           b->bandwidth.low / 1e9, b->bandwidth.high / 1e9);
    printf("generation reads %.0f MB a token, at %.0f%% of the memory bandwidth\n",
           b->bytes_per_token / 1e6, 100 * share_of_bandwidth(b));
}

static void print_json_test(const char *name, int tokens, Spread speed) {
    printf("  \"%s\": {\"tokens\": %d, \"median\": %.2f, \"min\": %.2f, \"max\": %.2f},\n", name,
           tokens, speed.median, speed.low, speed.high);
}

static void print_json(const Bench *b) {
    const Options *o = b->options;
    printf("{\n  \"kernels\": \"%s\",\n  \"threads\": %d,\n  \"depth\": %d,\n",
           bitrun_model_info(b->model, "kernels"), o->library.threads, b->depth);
    printf("  \"repetitions\": %d,\n", o->repetitions);
    if (o->parallel > 1)
        printf("  \"sequences\": %d,\n", o->parallel);
    print_json_test("pp", o->bench_prompt, b->prompt);
    print_json_test("tg", o->library.max_tokens, b->generation);
    printf("  \"bytes_per_token\": %.0f,\n  \"bandwidth\": %.0f,\n  \"bandwidth_share\": %.3f\n}\n",
           b->bytes_per_token, b->bandwidth.median, share_of_bandwidth(b));
}

static bool measure_each_depth(Bench *b, Error *error) {
    const Options *o = b->options;
    for (int i = 0; i < o->depth_count; i++) {
        if (!fill_depth(b, o->depths[i], error) || !measure(b, error))
            return false;
        if (o->json)
            print_json(b);
        else
            print_table(b);
        if (!flush_output(error))
            return false;
    }
    return true;
}

bool bench(const Session *s, Error *error) {
    bitrun_context *context = s->run.context;
    const Options *options = &s->options;
    Arena arena = {0};
    Bench b = {s->run.model,
               {context},
               options,
               .errors = arena_alloc(&arena, options->parallel, sizeof(Error)),
               .ids = arena_alloc(&arena, bitrun_context_size(context), sizeof(int))};
    if (options->library.max_tokens > 0 && options->parallel == 1)
        b.stream = arena_alloc(&arena, STREAM_BYTES + PREFETCH_BYTES, 1);
    bool ok = !arena.failed || FAIL(error, "out of memory: the benchmark needs 540 MB more");
    for (int i = 1; ok && i < options->parallel; i++)
        ok = (b.contexts[i] = bitrun_context_share(context, &s->run.options, error)) != NULL;
    if (ok && b.stream)
        ok = (b.pool = pool_create(options->library.threads, error)) != NULL;
    if (b.pool)
        pool_for(b.pool, STREAM_BYTES / STREAM_PIECE, fill_task, b.stream);
    ok = ok && measure_each_depth(&b, error);
    pool_destroy(b.pool);
    for (int i = 1; i < options->parallel; i++)
        bitrun_context_free(b.contexts[i]);
    arena_free(&arena);
    return ok;
}
