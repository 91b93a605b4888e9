// How the memory budget sizes contexts. tests/ci/peak_memory.sh fills them and watches the process.
#include "tests/helpers/saved.h"
#include "tests/helpers/test.h"

enum { MB = 1000000, PAGE = 2097152 };

// Bonsai 2 2B. Its 18 delta-nets have a state of 20,201,472 bytes. In each of its 6 other layers, a
// token has 2 heads of 256 keys and values of 2 bytes, and 2 steps for each: 12,384 bytes in all.
static const Config config = {.layers = 24,
                              .kv_heads = 2,
                              .head_dim = 256,
                              .delta_layers = 18,
                              .delta_key_heads = 16,
                              .delta_value_heads = 16};
// The log of a draft has 7 tokens of 6,144 channels and 32 gates for each delta-net.
static const uint64_t draft_log = 18 * 7 * 6176 * 4, state = 20201472, token = 12384,
                      model_bytes = 500 * MB;

static Budget budget;
static Demand demand;
static Error warning, error;

static void ask_for(int capacity, bool is_default, int sequences) {
    budget = (Budget){.is_given = true, .allocated = model_bytes, .mapped = true};
    demand = (Demand){.config = &config,
                      .wanted = {capacity, 4, .sequences = sequences},
                      .least = {is_default ? 256 : capacity, 1, .sequences = 1}};
}

// What docs/models.md says that a plan needs.
static uint64_t needed(int capacity, int checkpoints, int sequences) {
    uint64_t sequence = (1 + checkpoints) * state + draft_log + capacity * token;
    uint64_t bytes = model_bytes + sequences * ROUND_UP(sequence, PAGE);
    return bytes + bytes / 32 + 4ULL * MB;
}

// Up to a huge page of further tokens comes for free.
static bool plans(uint64_t memory, int capacity, int checkpoints, int sequences) {
    Plan plan;
    budget.system = (SystemMemory){memory, memory};
    return budget_plan(&budget, &demand, &plan, &warning, &error) &&
           CHECKF(plan.capacity >= capacity && plan.capacity <= capacity + (int)(PAGE / token) &&
                      plan.checkpoints == checkpoints && plan.sequences == sequences,
                  "%d tokens, %d checkpoints, %d sequences", plan.capacity, plan.checkpoints,
                  plan.sequences);
}

static bool plans_just(int capacity, int checkpoints, int sequences) {
    return plans(needed(capacity, checkpoints, sequences), capacity, checkpoints, sequences);
}

static bool warned(const char *text) {
    return CHECKF(strstr(warning.message, text), "%s", warning.message);
}

static void what_is_missed_least_shrinks_first(void) {
    ask_for(16384, true, 3);
    CHECK(plans_just(16384, 4, 3) && !*warning.message);
    CHECK(plans_just(10240, 4, 3) && warned(" of 16384 tokens of context"));
    CHECK(!strstr(warning.message, "slots") && !strstr(warning.message, "checkpoints"));
    CHECK(plans_just(8192, 3, 3) && warned("tokens of context, 3 of 4 checkpoints"));
    CHECK(plans_just(8192, 2, 2) && warned(", 2 of 3 slots, 2 of 4 checkpoints"));
    CHECK(plans_just(12800, 2, 1)); // what the second sequence leaves goes to the first
    CHECK(plans_just(2048, 2, 1));
    CHECK(plans_just(1024, 1, 1));
    CHECK(plans_just(256, 1, 1) && warned("MB of memory have room for"));
    CHECK(!plans(needed(256, 1, 1) - 1, 0, 0, 0));
    CHECK(bitrun_error_kind(&error) == BITRUN_ERROR_MEMORY);
    CHECKF(
        strstr(error.message, "570 MB of memory with the smallest context, but there are only 569"),
        "%s", error.message);
}

static void sizes_that_were_named_stay(void) {
    ask_for(16384, false, 3);
    CHECK(plans_just(16384, 2, 2) && !strstr(warning.message, "tokens"));
    CHECK(plans(needed(4096, 1, 1), 16384, 1, 1) && warned("context of 16384 tokens needs 775 MB"));
    CHECK(warned("; one of 4"));
    ask_for(16384, true, 3);
    demand.least.sequences = 3;
    CHECK(plans_just(4096, 2, 3));
}

// In int8, a token has bytes in place of words, and its share of a center of 256 floats.
static void a_plan_knows_what_int8_would_hold(void) {
    const uint64_t int8_token = 6 * 2 * (2 * 256 + 8 + 256 * 4 / 64);
    Plan plan;
    ask_for(262144, true, 1);
    budget.system.limit = budget.system.free = needed(20480, 4, 1);
    CHECK(budget_plan(&budget, &demand, &plan, &warning, &error));
    CHECK(abs(plan.int8_capacity - (int)(plan.capacity * token / int8_token)) < 2 * KV_BLOCK);
    demand.types = KV_INT8;
    CHECK(plans(budget.system.free, plan.int8_capacity, 4, 1));

    ask_for(16384, false, 1);
    CHECK(plans(needed(10240, 1, 1), 16384, 1, 1) && warned("all of it with an int8 KV cache"));
    CHECK(plans(needed(4096, 1, 1), 16384, 1, 1) && !strstr(warning.message, "int8"));
}

static void a_busy_machine_gets_a_warning_and_no_refusal(void) {
    Plan plan;
    ask_for(16384, true, 1);
    budget.system = (SystemMemory){8000ULL * MB, 400ULL * MB};
    CHECK(budget_plan(&budget, &demand, &plan, &warning, &error) && plan.capacity == 256);
    warned("but 400 MB are free");
}

static void weights_are_paged_before_a_chat_is_cut_short(void) {
    ask_for(16384, true, 1);
    budget.allocated -= budget.in_file = 300ULL * MB;
    CHECK(plans_just(4096, 2, 1));
    CHECK(plans(needed(256, 1, 1) - 100ULL * MB, 2048, 2, 1));
    budget.mapped = false;
    CHECK(!plans(needed(256, 1, 1) - 100ULL * MB, 0, 0, 0));
}

// ---- Through the library

static bitrun_model *open_within(int megabytes, bitrun_options *options) {
    *options = (bitrun_options)BITRUN_DEFAULTS;
    options->memory = megabytes;
    options->threads = options->batch = 1;
    bitrun_model *model = bitrun_open(RECURRENT_MODEL, options, NULL);
    if (!model)
        abort();
    return model;
}

static void the_default_context_is_the_trained_one(void) {
    bitrun_options options;
    bitrun_model *model = open_within(0, &options);
    bitrun_context *context = bitrun_context_new(model, &options, NULL);
    CHECK(bitrun_context_size(context) == 8192 && !bitrun_context_warning(context));
    bitrun_context_free(context);
    bitrun_close(model);
}

static void a_prompt_that_would_fit_in_int8_is_told_so(void) {
    static int ids[8193];
    bitrun_options options;
    bitrun_model *model = open_within(24, &options);
    options.sequences = options.fewest_sequences = 6;
    bitrun_context *context = bitrun_context_new(model, &options, NULL);
    int size = bitrun_context_size(context), int8_size = bitrun_context_int8_size(context);
    CHECKF(size < int8_size, "%d and %d", size, int8_size);
    CHECK(bitrun_evaluate(context, ids, int8_size, &error) < 0 && strstr(error.message, "int8"));
    CHECK(bitrun_error_kind(&error) == BITRUN_ERROR_TOO_LONG);
    CHECK(bitrun_error_remedy(&error) == BITRUN_REMEDY_INT8_CACHE);
    CHECK(bitrun_evaluate(context, ids, int8_size + 1, &error) < 0);
    CHECK(!strstr(error.message, "int8") && bitrun_error_remedy(&error) == 0);
    bitrun_context_free(context);

    options.cache_type_k = options.cache_type_v = BITRUN_CACHE_INT8;
    context = bitrun_context_new(model, &options, NULL);
    CHECK(bitrun_context_size(context) == int8_size &&
          bitrun_context_int8_size(context) == int8_size);
    bitrun_context_free(context);
    bitrun_close(model);
}

static void shared_contexts_fit_together(void) {
    bitrun_options options;
    bitrun_model *model = open_within(24, &options);
    options.sequences = options.fewest_sequences = 5;
    bitrun_context *contexts[5] = {bitrun_context_new(model, &options, NULL)};
    int size = bitrun_context_size(contexts[0]);
    CHECK(size < 8192 && bitrun_context_sequences(contexts[0]) == 5);
    uint64_t bytes = model->budget.allocated + contexts[0]->shared->runner.arena.bytes;
    for (int i = 0; i < 5; i++) {
        if (i > 0)
            contexts[i] = bitrun_context_share(contexts[0], NULL, NULL);
        CHECK(bitrun_context_size(contexts[i]) == size && bitrun_context_warning(contexts[i]));
        bytes += contexts[i]->arena.bytes + sequence_bytes(&model->model.config, (KvTypes){0}, size,
                                                           contexts[i]->plan.checkpoints);
    }
    CHECK(bytes < 24ULL * MB);
    bitrun_context *unplanned = bitrun_context_share(contexts[0], NULL, NULL);
    CHECK(bitrun_context_size(unplanned) == size);
    bitrun_context_free(unplanned);
    for (int i = 0; i < 5; i++)
        bitrun_context_free(contexts[i]);
    bitrun_close(model);
}

int main(void) {
    RUN(what_is_missed_least_shrinks_first);
    RUN(sizes_that_were_named_stay);
    RUN(a_plan_knows_what_int8_would_hold);
    RUN(a_busy_machine_gets_a_warning_and_no_refusal);
    RUN(weights_are_paged_before_a_chat_is_cut_short);
    RUN(the_default_context_is_the_trained_one);
    RUN(a_prompt_that_would_fit_in_int8_is_told_so);
    RUN(shared_contexts_fit_together);
    return failed_tests > 0;
}
