// Each fast path changes no result, so only counting the kernels' work shows that it is taken.
#include "engine/context.h"
#include "tests/helpers/test.h"

#include <pthread.h>

#define BITNET "models/demo-bitnet.gguf"
#define BONSAI_2 "tests/fixtures/qwen35/tiniest-bonsai2.gguf"
#define TQ_TYPES "tests/fixtures/llama-mixed.gguf"

static const Kernels *best;
static bitrun_options options = BITRUN_DEFAULTS;

// What the kernels were asked for, on one thread.
static struct {
    const Model *model;
    const Matrix *plane;
    int up_rows, gate_rows, down_columns, head_rows;
    int plane_rows, last_down_tokens;
    int lut_tasks, indexings, most_lut_panels, sorted_tokens, sorted_columns;
    int most_signs_tokens, most_codes_tokens, most_fine_tokens; // in one call
    int most_attention_rows, products, prefetched_products;
    const void *prefetched[2]; // by the last two products of attention
} work;

static void count_rows(int32_t *sums, const Matrix *matrix, const int *rows, int count,
                       const Activations *x, int tokens) {
    if (work.model) {
        work.up_rows += matrix == &work.model->layers[0].up ? count : 0;
        work.gate_rows += matrix == &work.model->layers[0].gate ? count : 0;
        work.plane_rows += matrix == work.plane ? count : 0;
    }
    best->matvec_rows(sums, matrix, rows, count, x, tokens);
}

static void count_columns(int32_t *sums, const Matrix *matrix, const int *columns, int count,
                          const Activations *x, int tokens) {
    if (work.model) {
        work.down_columns += matrix == &work.model->layers[0].down ? count : 0;
        work.last_down_tokens +=
            matrix == &work.model->layers[work.model->config.layers - 1].down ? tokens : 0;
    }
    best->matvec_columns(sums, matrix, columns, count, x, tokens);
}

static float count_head_rows(const uint16_t *row, const float *x, int n) {
    work.head_rows++;
    return best->dot_f16(row, x, n);
}

static void count_lut(const LutTask *task, void *scratch) {
    work.lut_tasks++;
    best->matmul_lut(task, scratch);
}

static void count_sorted(void *prepared, const Matrix *matrix, const int *columns, int count,
                         const int16_t *q) {
    if (work.model && matrix == &work.model->layers[0].down) {
        work.sorted_tokens++;
        work.sorted_columns += count;
    }
    best->prepare_columns(prepared, matrix, columns, count, q);
}

static void count_signs(float *out, const Panel *panel, const Activations *x, int tokens) {
    work.most_signs_tokens = MAX(work.most_signs_tokens, tokens);
    best->matvec_signs(out, panel, x, tokens);
}

static void count_fine(float *out, const Panel *panel, const Activations *x, int tokens) {
    work.most_fine_tokens = MAX(work.most_fine_tokens, tokens);
    best->matvec_fine(out, panel, x, tokens);
}

static void count_codes(float *out, const CodeBlock *blocks, int groups, const ByteGroup *x,
                        int tokens, void *scratch) {
    work.most_codes_tokens = MAX(work.most_codes_tokens, tokens);
    best->matmul_codes(out, blocks, groups, x, tokens, scratch);
}

static void count_pairs(int32_t *out, const int16_t *a, int m, const PairMatrix *b) {
    const void **prefetched = &work.prefetched[work.products++ % 2];
    work.prefetched_products += b->data == *prefetched;
    *prefetched = b->next;
    work.most_attention_rows = MAX(work.most_attention_rows, m);
    best->dot_pairs(out, a, m, b);
}

static bitrun_model *open_with(const char *path, const Kernels *kernels) {
    Error error;
    bitrun_options first_half = options;
    first_half.vocabulary_only = 1;
    bitrun_model *model = bitrun_open(path, &first_half, &error);
    work.model = NULL;
    if (!model || !load_weights(model, kernels, &options, &error))
        abort();
    return model;
}

// Without `for_many`, it has no kernels for many tokens.
static Kernels counting_set(bool for_many) {
    Kernels counting = *best;
    counting.matvec_rows = count_rows;
    counting.matvec_columns = count_columns;
    counting.matvec_signs = count_signs;
    counting.matvec_fine = count_fine;
    counting.matmul_codes = count_codes;
    counting.dot_pairs = count_pairs;
    counting.dot_f16 = count_head_rows;
    counting.matmul_lut = count_lut;
    counting.prepare_columns = count_sorted;
    if (!for_many)
        memset(counting.many_from, 0, sizeof counting.many_from);
    return counting;
}

// Counts the work for that many sequences, each with a prompt of `tokens` and one greedy pick.
static Config count_work_of(const char *path, int sequences, int tokens, bool for_many) {
    Kernels counting = counting_set(for_many);
    bitrun_model *model = open_with(path, &counting);
    bitrun_context *contexts[FEW_TOKENS] = {bitrun_context_new(model, &options, NULL)};
    memset(&work, 0, sizeof work);
    work.model = &model->model;
    work.plane = &model->shortlist.planes[0].codes;
    int ids[LUT_TOKENS + FEW_TOKENS], reasons[FEW_TOKENS];
    for (size_t i = 0; i < COUNT(ids); i++)
        ids[i] = 200 + (int)i;
    for (int i = 0; i < sequences; i++) {
        if (i > 0)
            contexts[i] = bitrun_context_share(contexts[0], &options, NULL);
        CHECK(bitrun_begin(contexts[i], ids + i, tokens, &options, NULL, NULL, NULL) == 0);
    }
    while (bitrun_step(contexts, sequences, reasons, NULL) > 0)
        continue;
    for (int i = 0; i < sequences; i++) {
        CHECK(reasons[i] == BITRUN_MAX_TOKENS);
        bitrun_context_free(contexts[i]);
    }
    Config config = model->model.config;
    bitrun_close(model);
    return config;
}

static Config count_work(int tokens, bool for_many) {
    return count_work_of(BITNET, 1, tokens, for_many);
}

static void closed_gates_skip_rows_of_up(void) {
    Config config = count_work(1, false);
    CHECK(work.gate_rows == config.hidden_dim);
    CHECKF(work.up_rows > 0 && work.up_rows < config.hidden_dim * 3 / 4, "%d", work.up_rows);
}

static void zero_inputs_skip_columns_of_down(void) {
    Config config = count_work(1, false);
    CHECKF(work.down_columns > 0 && work.down_columns < config.hidden_dim * 3 / 4, "%d",
           work.down_columns);
}

static void the_shortlist_skips_rows_of_the_head(void) {
    Config config = count_work(1, false);
    CHECKF(work.head_rows > 0 && work.head_rows < config.vocabulary / 4, "%d", work.head_rows);
}

static void the_last_layer_finishes_only_the_last_token(void) {
    count_work(9, false);
    CHECK(work.last_down_tokens == 1);
}

static bool is_scalar(void) {
    if (best == kernels_available(0))
        skip("this CPU runs only the scalar set");
    return best == kernels_available(0);
}

// Only the last token of the last layer, and the LM head, are left to the other kernels.
static void every_family_reads_a_prompt_by_tables(void) {
    static const char *const paths[] = {BITNET, "models/demo-bonsai.gguf", BONSAI_2, TQ_TYPES};
    for (size_t i = 0; i < COUNT(paths) && !is_scalar(); i++) {
        if (strcmp(paths[i], BONSAI_2) == 0 && strcmp(best->name, "avx512") == 0)
            continue; // its dot products are faster
        count_work_of(paths[i], 1, LUT_TOKENS, true);
        CHECKF(work.lut_tasks > 0 && work.gate_rows == 0 &&
                   work.most_signs_tokens + work.most_codes_tokens + work.most_fine_tokens <= 1,
               "%s", paths[i]);
    }
}

static void each_token_of_a_prompt_skips_its_own_zeros(void) {
    if (is_scalar())
        return;
    Config config = count_work(LUT_TOKENS, true);
    CHECK(work.sorted_tokens == LUT_TOKENS && work.down_columns == 0);
    CHECKF(work.sorted_columns < LUT_TOKENS * config.hidden_dim / 2, "%d", work.sorted_columns);
}

// Stands in for the kernel, on one thread at a time.
static void note_task(const LutTask *task, void *scratch) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    (void)scratch;
    pthread_mutex_lock(&mutex);
    work.lut_tasks++;
    work.indexings += !task->is_indexed;
    work.most_lut_panels = MAX(work.most_lut_panels, task->panel_count);
    pthread_mutex_unlock(&mutex);
}

// Divides 2,048 rows of LAYOUT_CODES times MANY_TOKENS tokens.
static void divide_among(int threads, size_t cache_bytes) {
    static float in[MANY_TOKENS * GROUP], out[MANY_TOKENS * 2048];
    Kernels noting = *best;
    noting.matmul_lut = note_task;
    noting.many_from[LAYOUT_CODES] = 1;
    Matrix matrix = {LAYOUT_CODES, 2048, GROUP, .group = GROUP, GROUP};
    Cpu cpu = {&noting, pool_create(threads, &(Error){""})};
    Arena arena = {0};
    Workspace workspace;
    workspace_init(&workspace, cpu, MANY_TOKENS, GROUP, &arena);
    workspace.cache_bytes = cache_bytes;
    memset(&work, 0, sizeof work);
    matmul(&workspace, in, MANY_TOKENS, &(Product){&matrix, out, NULL}, 1);
    arena_free(&arena);
    pool_destroy(cpu.pool);
}

// A row keeps 256 bytes of sums, so 512 rows fill half of 256 KB.
static void table_tasks_suit_the_cache_and_the_threads(void) {
    divide_among(1, 1 << 20);
    CHECK(work.lut_tasks == 4 && work.indexings == 1 && work.most_lut_panels == 32);
    divide_among(1, 1 << 18);
    CHECK(work.lut_tasks == 16 && work.indexings == 4 && work.most_lut_panels == 8);
    divide_among(4, 1 << 20);
    CHECK(work.lut_tasks == 8 && work.most_lut_panels == 16);
    divide_among(16, 1 << 20); // by tokens first: 4 tiles times 4 parts
    CHECK(work.lut_tasks == 16 && work.most_lut_panels == 8);
}

static void a_few_sequences_share_each_read_of_the_weights(void) {
    Config config = count_work_of(BITNET, FEW_TOKENS, 1, false);
    CHECK(work.gate_rows == config.hidden_dim);
    CHECK(work.down_columns > 0 && work.down_columns <= config.hidden_dim);
    CHECK(work.plane_rows == config.vocabulary);
    count_work_of("models/demo-bonsai.gguf", FEW_TOKENS, 1, false);
    CHECK(work.most_signs_tokens == FEW_TOKENS);
}

static void two_bit_weights_go_by_their_codes(void) {
    count_work_of(BONSAI_2, 4, 1, false);
    CHECK(work.most_codes_tokens == 4 && work.most_signs_tokens + work.most_fine_tokens == 0);
    count_work_of(TQ_TYPES, 4, 1, false);
    CHECK(work.most_fine_tokens == 4 && work.most_signs_tokens + work.most_codes_tokens == 0);
}

static void add_nothing(float *x, const float *y, int n) {
    (void)x, (void)y, (void)n;
}

static void opening_a_model_checks_its_kernels(void) {
    Kernels faulty = *best;
    faulty.add = add_nothing;
    bitrun_model *model = open_with(BITNET, &faulty);
    CHECK(model->kernels != &faulty && bitrun_model_info(model, "faulty_kernels"));
    bitrun_close(model);
}

// The demo has 4 layers, each with 2 KV heads that 2 query heads share.
static void attention_shares_and_prefetches_its_blocks(void) {
    static const int ids[3 * KV_BLOCK];
    Kernels counting = counting_set(true);
    bitrun_model *model = open_with(BITNET, &counting);
    bitrun_context *context = bitrun_context_new(model, &options, NULL);
    const float *merged = context->shared->runner.attention.results;
    CHECK(bitrun_evaluate(context, ids, 2 * KV_BLOCK, NULL) == 0);
    CHECK(work.most_attention_rows == ATTENTION_ROWS);
    float before = *merged;

    memset(&work, 0, sizeof work);
    CHECK(bitrun_evaluate(context, (int[3 * KV_BLOCK]){[2 * KV_BLOCK] = 1}, 2 * KV_BLOCK + 1,
                          NULL) > 0);
    CHECK(work.most_attention_rows == 2 && work.products == 4 * 2 * 3 * 2);
    CHECK(work.prefetched_products == work.products - 4 * 2); // all but a layer's first block
    CHECK(*merged != before);                                 // each block was a task
    bitrun_context_free(context);
    bitrun_close(model);
}

int main(void) {
    best = kernels_choose(NULL, &(Error){""});
    options.threads = options.max_tokens = 1;
    options.temperature = 0;
    RUN(closed_gates_skip_rows_of_up);
    RUN(zero_inputs_skip_columns_of_down);
    RUN(the_shortlist_skips_rows_of_the_head);
    RUN(the_last_layer_finishes_only_the_last_token);
    RUN(every_family_reads_a_prompt_by_tables);
    RUN(each_token_of_a_prompt_skips_its_own_zeros);
    RUN(table_tasks_suit_the_cache_and_the_threads);
    RUN(a_few_sequences_share_each_read_of_the_weights);
    RUN(two_bit_weights_go_by_their_codes);
    RUN(attention_shares_and_prefetches_its_blocks);
    RUN(opening_a_model_checks_its_kernels);
    return failed_tests > 0;
}
