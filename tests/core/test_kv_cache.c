// The int8 KV cache, and how a cache grows. test_model.c compares attention with doubles.
#define _POSIX_C_SOURCE 200809L // setrlimit
#include "tests/helpers/saved.h"
#include "tests/helpers/test.h"

#include <math.h>
#ifdef __linux__
#include <sys/resource.h>
#include <unistd.h>
#endif

#define BONSAI "models/demo-bonsai.gguf"

enum { TOKENS = 200 };

static bitrun_model *model;
static int ids[TOKENS];
static Error error;

static void open_model(const char *path) {
    File text;
    bitrun_close(model);
    if (!(model = bitrun_open(path, NULL, NULL)) || !file_open(&text, "LICENSE", false, &error) ||
        bitrun_tokenize(model, (const char *)file_view(&text, 0, text.size, &error), text.size, 0,
                        ids, TOKENS, NULL) < TOKENS)
        abort();
    file_close(&text);
}

static bitrun_options options_with(int cache_type, int threads, int batch) {
    bitrun_options options = BITRUN_DEFAULTS;
    options.cache_type_k = options.cache_type_v = cache_type;
    options.threads = threads;
    options.batch = batch;
    options.seed = options.ignore_eos = 1;
    return options;
}

static int keep_logits(void *all, int position, const float *logits) {
    size_t n = bitrun_vocabulary_size(model);
    memcpy((float *)all + position * n, logits, n * sizeof *logits);
    return 0;
}

static size_t logits_bytes(void) {
    return sizeof(float) * TOKENS * bitrun_vocabulary_size(model);
}

static float *all_logits(bitrun_options options) {
    float *logits = calloc(1, logits_bytes());
    bitrun_context *context = bitrun_context_new(model, &options, NULL);
    CHECK(bitrun_evaluate_logits(context, ids, TOKENS, 0, keep_logits, logits, NULL) == 0);
    bitrun_context_free(context);
    return logits;
}

static bool has_logits_at(bitrun_context *context, const float *all, size_t position) {
    size_t n = bitrun_vocabulary_size(model);
    const void *got = bitrun_logits(context, NULL), *expected = all + position * n;
    return got && memcmp(got, expected, n * sizeof *all) == 0;
}

// The mean KL divergence of an int8 cache from an int16 one.
static double int8_divergence(void) {
    float *p = all_logits(options_with(BITRUN_CACHE_INT16, 1, 0)),
          *q = all_logits(options_with(BITRUN_CACHE_INT8, 1, 0));
    double sum = 0;
    for (int n = bitrun_vocabulary_size(model), row = 0; row < TOKENS * n; row += n) {
        double p_total = log_sum_exp(p + row, n), q_total = log_sum_exp(q + row, n);
        for (int i = row; i < row + n; i++)
            sum += exp(p[i] - p_total) * (p[i] - p_total - q[i] + q_total);
    }
    free(p);
    free(q);
    return sum / TOKENS;
}

// ---- int8

// The model stays the same function, since each query channel shrinks as its key channel grows.
static void enlarge_key_channels(void) {
    static float norms[4][2][128];
    for (int i = 0; i < 4; i++) {
        Layer *layer = &model->model.layers[i];
        layer->k_norm = memcpy(norms[i][0], layer->k_norm, sizeof norms[i][0]);
        layer->q_norm = memcpy(norms[i][1], layer->q_norm, sizeof norms[i][1]);
        for (int channel = i; channel < 128; channel += 32) { // RoPE pairs those that are 64 apart
            norms[i][0][channel] *= 100;
            norms[i][1][channel] /= 100;
        }
    }
}

static void int8_is_close_even_with_outlier_channels(void) {
    open_model(BONSAI);
    double plain = int8_divergence();
    enlarge_key_channels();
    double with_outliers = int8_divergence();
    CHECKF(plain > 0 && plain < 3e-4 && with_outliers < 3e-4, "%g and %g", plain, with_outliers);
}

// Softmax ignores what all keys have in common, and so should their rounding.
static void an_offset_of_all_keys_costs_no_precision(void) {
    enum { N = 64, POSITIONS = 3 * KV_BLOCK };
    static float queries[POSITIONS][N], keys[POSITIONS][N], values[POSITIONS][N],
        out[2][POSITIONS][N];
    for (int i = 0; i < POSITIONS * N; i++) {
        queries[i / N][i % N] = (float)(random_bits() % 9) - 4;
        keys[i / N][i % N] = (float)(random_bits() % 1001) / 500 - 1 + (i % N == 5 ? 100.0F : 0);
        values[i / N][i % N] = i / N < KV_BLOCK ? 0 : (float)(random_bits() % 2);
    }
    for (int i = 0; i < POSITIONS; i++) { // the first block has no center, so it gets no weight
        queries[i][0] = 4;
        keys[i][0] -= i < KV_BLOCK ? 30 : 0;
    }
    Config config = {.layers = 1, .heads = 1, .kv_heads = 1, .head_dim = N};
    Cpu cpu = {kernels_choose(NULL, &error), pool_create(1, &error)};
    Arena arena = {0};
    Attention attention;
    attention_init(&attention, cpu, &config, POSITIONS, &arena);
    for (int i = 0; i < N; i++)
        attention.smoothing[i] = 1;
    for (int is_int8 = 0; is_int8 < 2; is_int8++) {
        KvCache cache;
        kv_cache_init(&cache, &config, (KvTypes){.int8_keys = is_int8}, POSITIONS, &arena);
        CHECK(kv_cache_grow(&cache, POSITIONS));
        attention_store(&attention, (CacheRange){&cache, .tokens = POSITIONS}, *keys, *values);
        attention_apply(&attention, (CacheRange){&cache, .tokens = POSITIONS}, *queries,
                        *out[is_int8]);
        kv_cache_free(&cache);
    }
    double squares = 0;
    for (int i = 2 * KV_BLOCK * N; i < POSITIONS * N; i++)
        squares += pow(out[0][i / N][i % N] - out[1][i / N][i % N], 2);
    CHECKF(sqrt(squares / KV_BLOCK / N) < 0.004, "%g", sqrt(squares / KV_BLOCK / N));
    arena_free(&arena);
    pool_destroy(cpu.pool);
}

static void int8_has_one_result_for_any_threads_and_batch(void) {
    const char *const paths[] = {"models/demo-bitnet.gguf", RECURRENT_MODEL};
    for (size_t i = 0; i < COUNT(paths); i++) {
        open_model(paths[i]);
        void *expected = all_logits(options_with(BITRUN_CACHE_INT8, 1, 0));
        for (int batch = 1; batch < 100; batch += 4 * batch) {
            void *got = all_logits(options_with(BITRUN_CACHE_INT8, 1 + batch % 4, batch));
            CHECKF(memcmp(got, expected, logits_bytes()) == 0, "%s in batches of %d", paths[i],
                   batch);
            free(got);
        }
        free(expected);
    }
}

// Another text has left its centers in the cache, and the last prompts end around a block's edge.
static void int8_has_one_result_after_any_rewind(void) {
    open_model(BONSAI);
    bitrun_options options = options_with(BITRUN_CACHE_INT8, 1, 0);
    float *expected = all_logits(options);
    bitrun_context *context = bitrun_context_new(model, &options, NULL);
    for (int same = KV_BLOCK - 2; same <= KV_BLOCK + 2; same++) {
        int other[TOKENS] = {0};
        CHECK(bitrun_evaluate(context, memcpy(other, ids, same * sizeof *ids), TOKENS, NULL) >= 0);
        CHECK(bitrun_evaluate(context, ids, TOKENS, NULL) == same);
        CHECK(has_logits_at(context, expected, TOKENS - 1));
    }
    bitrun_context_free(context);
    free(expected);
}

static void int8_takes_little_more_than_half(void) {
    for (int head_dim = 32; head_dim <= MAX_HEAD_DIM; head_dim *= 2) {
        Config config = {.layers = 3, .kv_heads = 2, .head_dim = head_dim};
        CHECK(kv_cache_bytes(&config, KV_INT8, 100) * 100 <=
              kv_cache_bytes(&config, (KvTypes){0}, 100) * 55);
    }
}

static void a_shared_context_has_the_others_types_or_its_own(void) {
    open_model(BONSAI);
    bitrun_options int8 = options_with(BITRUN_CACHE_INT8, 1, 0), int16 = BITRUN_DEFAULTS;
    bitrun_context *first = bitrun_context_new(model, &int8, NULL);
    bitrun_context *same = bitrun_context_share(first, NULL, NULL),
                   *own = bitrun_context_share(first, &int16, NULL);
    CHECK(same->sequence.kv_cache.types.int8_values && !own->sequence.kv_cache.types.int8_values);
    int16.cache_type_v = 2;
    CHECK(!bitrun_context_share(first, &int16, &error) && strstr(error.message, "cache type 2"));
    bitrun_context_free(first);
    bitrun_context_free(same);
    bitrun_context_free(own);
}

// ---- Growth

// A page of Bonsai 1.7B has 28 x 8 blocks of 33,280 bytes, so three pages make a chunk.
static void a_cache_grows_by_chunks_up_to_its_capacity(void) {
    const uint64_t page = 28 * 8 * 33280;
    Config config = {.layers = 28, .kv_heads = 8, .head_dim = 128};
    Arena arena = {0};
    KvCache cache;
    kv_cache_init(&cache, &config, (KvTypes){0}, 4 * KV_BLOCK, &arena);
    CHECK(kv_cache_growth(&cache, 0) == 0 && kv_cache_growth(&cache, 1) == 3 * page);
    CHECK(kv_cache_grow(&cache, 1) && kv_cache_growth(&cache, 3 * KV_BLOCK) == 0);
    const uint8_t *first = cache.pages[0];
    CHECK(kv_cache_growth(&cache, 1000) == page && kv_cache_grow(&cache, 1000));
    CHECK(cache.page_count == 4 && cache.pages[0] == first && cache.pages[2] == first + 2 * page);
    kv_cache_free(&cache);
    arena_free(&arena);
}

static void memory_that_is_not_free_is_not_taken(void) {
    uint64_t limit = system_memory().limit;
    if (limit == UINT64_MAX)
        skip("this system does not tell its memory");
    else
        CHECK(budget_has_room(&(Budget){0}, 1 << 20) && !budget_has_room(&(Budget){0}, limit));
}

// Lets the process take this many more bytes of address space, or any number for 0.
static bool limit_address_space(uint64_t more) {
#ifdef __linux__
    char line[200] = "";
    struct rlimit limit;
    FILE *file = fopen("/proc/self/statm", "r");
    bool ok = file && fgets(line, sizeof line, file) && getrlimit(RLIMIT_AS, &limit) == 0;
    if (file)
        fclose(file);
    uint64_t taken = strtoull(line, NULL, 10) * sysconf(_SC_PAGESIZE);
    if (!ok || taken > 1ULL << 40) // a sanitizer needs what it asks for
        return false;
    limit.rlim_cur = more ? taken + more : limit.rlim_max;
    return setrlimit(RLIMIT_AS, &limit) == 0 && (!more || !can_reserve(2 * more));
#else
    return !more;
#endif
}

// Each page is made as large as a chunk, so that the limit comes after few tokens.
static bitrun_context *context_with_large_pages(bitrun_context *other,
                                                const bitrun_options *options) {
    bitrun_context *context = other ? bitrun_context_share(other, options, NULL)
                                    : bitrun_context_new(model, options, NULL);
    context->sequence.kv_cache.page_bytes = 1 << 24;
    return context;
}

static void check_generation_to_the_limit(bitrun_context *context, bitrun_options options) {
    int reason, count;
    CHECK(bitrun_begin(context, ids, 2 * KV_BLOCK - 5, &options, NULL, NULL, NULL) > 0);
    while (bitrun_step(&context, 1, &reason, &error) > 0)
        continue;
    CHECK(reason == BITRUN_FAILED && strstr(error.message, "to hold 129 tokens"));
    CHECK(bitrun_tokens(context, &count) && count == 2 * KV_BLOCK + 1);
    CHECK(!bitrun_logits(context, &error) && bitrun_error_kind(&error) == BITRUN_ERROR_MEMORY);
}

static void a_sequence_outlives_the_end_of_memory(void) {
    open_model(BONSAI);
    bitrun_options options = options_with(BITRUN_CACHE_INT16, 1, 0);
    float *expected = all_logits(options);
    bitrun_context *context = context_with_large_pages(NULL, &options);
    CHECK(bitrun_evaluate(context, ids, 50, NULL) == 0);
    if (limit_address_space(3 << 23)) { // one and a half pages
        CHECK(bitrun_evaluate(context, ids, TOKENS, &error) < 0);
        CHECKF(
            strstr(error.message, "needs 51 MB more to hold 200 tokens; it would fit with an int8"),
            "%s", error.message);
        CHECK(bitrun_error_remedy(&error) == BITRUN_REMEDY_INT8_CACHE);
        CHECK(has_logits_at(context, expected, 49));
        check_generation_to_the_limit(context, options);
        CHECK(limit_address_space(0) &&
              bitrun_evaluate(context, ids, TOKENS, NULL) >= 2 * KV_BLOCK - 5);
        CHECK(has_logits_at(context, expected, TOKENS - 1));
    } else {
        limit_address_space(0);
        skip("this build or system cannot limit the address space");
    }
    bitrun_context_free(context);
    free(expected);
}

// Returns a hash of the tokens of three texts, each of which needs two pages in the end.
static uint64_t generate_together(uint64_t address_space, bool share_passes) {
    bitrun_options options = options_with(BITRUN_CACHE_INT16, 1, 16);
    options.max_tokens = 20;
    bitrun_context *contexts[3] = {0};
    int reasons[3] = {0}, count;
    for (int i = 0; i < 3; i++)
        contexts[i] = context_with_large_pages(contexts[0], &options);
    if (!limit_address_space(address_space))
        skip("this build or system cannot limit the address space");
    for (int i = 0; i < 3; i++)
        CHECK(bitrun_begin(contexts[i], ids, KV_BLOCK - 12 + 5 * i, &options, NULL, NULL, NULL) ==
              0);
    for (int running = 1, steps = 0; running > 0 && CHECK(steps++ < 1000);) {
        running = share_passes ? bitrun_step(contexts, 3, reasons, NULL) : 0;
        for (int i = 2; !share_passes && i >= 0; i--)
            running += bitrun_step(&contexts[i], 1, &reasons[i], NULL);
    }
    limit_address_space(0);
    uint64_t hash = 0;
    for (int i = 0; i < 3; i++) {
        const int *tokens = bitrun_tokens(contexts[i], &count);
        CHECK(reasons[i] == BITRUN_MAX_TOKENS);
        hash = hash_bytes(hash, tokens, count * sizeof *tokens);
        bitrun_context_free(contexts[i]);
    }
    return hash;
}

static void texts_that_fit_alone_take_turns(void) {
    const char *const paths[] = {BONSAI, RECURRENT_MODEL};
    for (size_t i = 0; i < COUNT(paths); i++) {
        open_model(paths[i]);
        uint64_t expected = generate_together(0, true);
        for (int trial = 0; trial < 4; trial++)
            CHECKF(generate_together((5 + trial / 2 * 2) << 23, trial % 2) == expected, "trial %d",
                   trial);
    }
}

// ---- Progress

static int keep_progress(void *shares, double done) {
    *(*(double **)shares)++ = done;
    return 0;
}

// A layer of the demo has 786,432 low-bit weights, and attention has 1,024 products for each
// earlier token. At three times the cost, the token at position p takes 1 + p / 256 as long as the
// first.
static void progress_allows_for_the_depth(void) {
    double shares[3], *next = shares;
    open_model(BONSAI);
    bitrun_options options = options_with(BITRUN_CACHE_INT16, 1, 100);
    options.progress = keep_progress;
    options.progress_user = (void *)&next;
    bitrun_context *context = bitrun_context_new(model, &options, NULL);
    CHECK(bitrun_evaluate(context, ids, 200, NULL) == 0 && next == shares + 3);
    double half = (100 + 100.0 * 100 / 512) / (200 + 200.0 * 200 / 512);
    CHECKF(shares[0] == 0 && fabs(shares[1] - half) < 1e-9 && shares[2] == 1, "%g", shares[1]);
    bitrun_context_free(context);
}

int main(void) {
    RUN(int8_is_close_even_with_outlier_channels);
    RUN(an_offset_of_all_keys_costs_no_precision);
    RUN(int8_has_one_result_for_any_threads_and_batch);
    RUN(int8_has_one_result_after_any_rewind);
    RUN(int8_takes_little_more_than_half);
    RUN(a_shared_context_has_the_others_types_or_its_own);
    RUN(a_cache_grows_by_chunks_up_to_its_capacity);
    RUN(memory_that_is_not_free_is_not_taken);
    RUN(a_sequence_outlives_the_end_of_memory);
    RUN(texts_that_fit_alone_take_turns);
    RUN(progress_allows_for_the_depth);
    bitrun_close(model);
    return failed_tests > 0;
}
