// A model's own draft layer: how it is loaded, what it guesses, and that it changes no text.
// test_model.c compares its logits with floats, and test_draft.c has what all drafts share. With
// THOROUGH set, each way of continuing a text is tried for 20,000 tokens.
#include "tests/helpers/saved.h"
#include "tests/helpers/test.h"

#include <math.h>

#define DEMO "models/demo-bonsai2.gguf"
#define ROTATED "tests/fixtures/qwen35/tiniest-bonsai2-untied-mtp-sharp-pq2_0-code3.gguf"

static bitrun_model *model;
static Error error;

static void open_model(const char *path, bitrun_options options) {
    bitrun_close(model);
    if (!(model = bitrun_open(path, &options, &error)))
        abort();
}

static bitrun_options options_of(int seed, double temperature) {
    bitrun_options options = BITRUN_DEFAULTS;
    options.threads = options.ignore_eos = 1;
    options.max_tokens = 60;
    options.seed = seed;
    options.temperature = temperature;
    return options;
}

static bitrun_context *context_after(const char *prompt, const bitrun_options *options) {
    int ids[512], count = bitrun_tokenize(model, prompt, strlen(prompt), 0, ids, 512, NULL);
    bitrun_context *context = bitrun_context_new(model, options, NULL);
    if (!context || bitrun_evaluate(context, ids, count, NULL) < 0)
        abort();
    return context;
}

// ---- Its weights

// Returns the relative error of a random 70 x 256 matrix times two inputs.
static double error_of_product(uint32_t type) {
    enum { ROWS = 70, COLUMNS = 256 };
    static uint8_t bytes[ROWS * COLUMNS * 2];
    float x[2][COLUMNS], out[2][ROWS], row[COLUMNS];
    const Format *format = format_of(type);
    for (size_t i = 0; i < sizeof bytes; i++) // each block begins with an f16 near 1
        bytes[i] = (uint8_t)(i % (type == TENSOR_F16 ? 2 : format->bytes) == 1
                                 ? (random_bits() & 0x83) + 0x3b
                                 : random_bits());
    for (int i = 0; i < 2 * COLUMNS; i++)
        x[i % 2][i / 2] = (float)(random_bits() % 201) - 100;
    Arena arena = {0};
    Cpu cpu = {kernels_choose(NULL, &error), pool_create(1, &error)};
    Workspace workspace;
    workspace_init(&workspace, cpu, 2, COLUMNS, &arena);
    Matrix matrix;
    GgufTensor tensor = {.type = type, .shape = {COLUMNS, ROWS, 1, 1}};
    Loader loader = {&(File){.data = bytes}, &arena, .pool = cpu.pool};
    CHECK(matrix_load(&matrix, &tensor, USE_DRAFT, &loader, &error) &&
          matrix.layout == LAYOUT_NIBBLES);
    matmul(&workspace, *x, 2, &(Product){&matrix, *out, NULL}, 1);
    double squares = 0, errors = 0;
    for (size_t i = 0; i < 2 * (size_t)ROWS; i++) {
        format_decode(format, row, bytes + i / 2 * (COLUMNS / format->weights) * format->bytes,
                      COLUMNS);
        double sum = 0;
        for (int c = 0; c < COLUMNS; c++)
            sum += (double)row[c] * x[i % 2][c];
        squares += sum * sum;
        errors += pow(out[i % 2][i / 2] - sum, 2);
    }
    pool_destroy(cpu.pool);
    arena_free(&arena);
    return sqrt(errors / squares);
}

// Uniform numbers have an error of 1 / 256 in eight bits, and of 1 / 16 in four.
static void q4_0_stays_as_it_is_and_finer_types_are_rounded(void) {
    CHECK(error_of_product(TENSOR_Q4_0) < 0.006);
    CHECK(error_of_product(TENSOR_Q8_0) < 0.08);
    CHECK(error_of_product(TENSOR_F16) < 0.08);
}

static bool is_left_out(const char *cause) {
    const char *warning = bitrun_model_info(model, "draft_warning");
    return CHECKF(!model->model.draft.is_loaded && warning && strstr(warning, cause), "%s",
                  warning ? warning : "no warning");
}

static uint64_t hash_of_text(void) {
    bitrun_options options = options_of(1, 0.8);
    bitrun_context *context = context_after("ROMEO:", &options);
    CHECK(bitrun_generate(context, &options, NULL, NULL, NULL) == BITRUN_MAX_TOKENS);
    uint64_t hash = hash_bytes(0, context->ids, context->count * sizeof *context->ids);
    bitrun_context_free(context);
    return hash;
}

// Loads the model with some bytes changed, in a tensor's data or from the end of its name on.
static void open_changed(const char *path, const char *tensor, bool in_data, int offset,
                         Text bytes) {
    bitrun_options options = BITRUN_DEFAULTS;
    static uint8_t contents[2 << 20];
    options.vocabulary_only = 1;
    open_model(path, options);
    Model *m = &model->model;
    File changed = {.size = m->file.size, .data = contents};
    CHECK(changed.size <= sizeof contents && file_read(&m->file, contents, 0, changed.size));
    char name[KEY_SIZE];
    int64_t blocks = 0;
    gguf_int(&m->gguf, "qwen35.block_count", &blocks, &error);
    snprintf(name, sizeof name, "blk.%d.%s.weight", (int)blocks - 1, tensor);
    const GgufTensor *t = gguf_tensor(&m->gguf, name);
    uint64_t at = in_data
                      ? t->offset
                      : (uint64_t)((const uint8_t *)t->name.data - m->gguf.header) + t->name.size;
    memcpy(contents + at + offset, bytes.data, bytes.size);
    gguf_close(&m->gguf);
    file_close(&m->file);
    m->file = changed;
    CHECKF(model_parse(m, &error) &&
               load_weights(model, kernels_choose(NULL, &error), &options, &error),
           "%s", error.message);
}

static void a_damaged_layer_is_left_out(void) {
    const char *const paths[] = {DEMO, ROTATED};
    for (size_t i = 0; i < COUNT(paths); i++) {
        open_model(paths[i], options_of(1, 0));
        CHECK(model->model.draft.is_loaded && !bitrun_model_info(model, "draft_warning"));
        uint64_t expected = hash_of_text();
        open_changed(paths[i], "ffn_up", false, -1, text_of("x"));
        CHECK(is_left_out("ffn_up.weight is missing") && hash_of_text() == expected);
        open_changed(paths[i], "attn_v", false, 12, text_of("\x20")); // the rows
        CHECK(is_left_out("but the metadata says") && hash_of_text() == expected);
        open_changed(paths[i], "nextn.eh_proj", true, 5 * Q4_0_BYTES, text_of("\xff\xff"));
        CHECK(is_left_out("eh_proj.weight has weights that are not finite") &&
              hash_of_text() == expected);
        open_changed(paths[i], "nextn.hnorm", true, 8, text_of("\xff\xff\xff\xff"));
        CHECK(is_left_out("hnorm.weight has weights that are not finite") &&
              hash_of_text() == expected);
        open_changed(paths[i], "nextn.hnorm", true, 8,
                     text_of("\x7f\x7f\x7f\x7f")); // it overflows later
        CHECK(model->model.draft.is_loaded && hash_of_text() == expected);
    }
}

static void the_layer_takes_only_memory_that_is_spare(void) {
    bitrun_options options = options_of(1, 0);
    options.no_draft = 1;
    open_model(DEMO, options);
    CHECK(!model->model.draft.is_loaded && !bitrun_model_info(model, "draft_warning"));
    uint64_t without = model->budget.allocated;
    open_model(DEMO, options_of(1, 0));
    CHECK(model->budget.allocated > without);
    options = options_of(1, 0);
    options.memory = 24;
    options.batch = 512;
    open_model(DEMO, options);
    bitrun_context_free(context_after("A", &options));
    CHECK(is_left_out("does not fit the memory") && model->budget.allocated == without);
}

// ---- Its guesses

// Drafts are made to look nearly free, so that the clock has no say. Prompt look-up is made to look
// useless, so that all drafts are the layer's.
static int favour_the_layer(void *context, const char *text, size_t size) {
    (void)text, (void)size;
    Drafter *drafter = &((bitrun_context *)context)->drafter;
    drafter->token_cost = drafter->guess_cost = 0.01;
    memset(drafter->hit_rates, 0, sizeof drafter->hit_rates);
    return 0;
}

// The share of passes in which the first guess was right.
static double hit_rate_of(bitrun_context *context, bitrun_options options) {
    int reason = BITRUN_RUNNING, drafts = 0, hits = 0;
    options.max_tokens = 200;
    CHECK(bitrun_begin(context, NULL, 0, &options, favour_the_layer, context, NULL) >= 0);
    while (reason == BITRUN_RUNNING) {
        Generation before = context->generation;
        bitrun_step(&context, 1, &reason, NULL);
        drafts += context->generation.drafted > before.drafted;
        hits += context->generation.accepted > before.accepted;
        CHECK(context->sequence.position == context->count - 1); // nothing has to be computed again
    }
    bitrun_context_free(context);
    return drafts > 20 ? (double)hits / drafts : 0;
}

static void the_trained_layer_guesses_well(void) {
    open_model(DEMO, options_of(1, 0));
    bitrun_options greedy = options_of(1, 0), sampled = options_of(1, 0.8);
    double rate = hit_rate_of(context_after("ROMEO:", &greedy), greedy);
    CHECKF(rate > 0.5, "%g", rate);
    rate = hit_rate_of(context_after("ROMEO:", &sampled), sampled);
    CHECKF(rate > 0.3, "%g", rate);

    bitrun_context *from = context_after("JULIET:\nO Romeo, Romeo", &greedy),
                   *to = context_after("A", &greedy);
    CHECK(bitrun_copy(to, from, NULL) > 0);
    rate = hit_rate_of(to, greedy);
    CHECKF(rate > 0.5, "%g", rate);
    bitrun_context_free(from);
}

static void only_the_end_of_a_prompt_waits_for_the_layer(void) {
    static const int ids[300];
    bitrun_options options = options_of(1, 0);
    open_model(DEMO, options);
    bitrun_context *context = bitrun_context_new(model, &options, NULL);
    const DraftState *state = &context->draft_state;
    CHECK(bitrun_evaluate(context, ids, 300, NULL) == 0 && state->pairs.position == 0);
    CHECK(state->first_waiting == 300 - WAITING_PAIRS && state->waiting == WAITING_PAIRS);
    bitrun_context_free(context);
}

// A sixteenth of Bonsai 2's vocabulary is 15,520 tokens.
static void guesses_come_from_the_start_of_the_vocabulary(void) {
    enum { VOCABULARY = 248320 };
    int ids[64] = {248045, 248046, 248068, 200000, 200000};
    CHECK(draft_head_rows(VOCABULARY, ids, 64) == 32768 &&
          draft_head_rows(1000, ids + 5, 59) == 1000);
    ids[9] = 100000;
    CHECK(draft_head_rows(VOCABULARY, ids, 64) == 8 * 15520);
    ids[9] = 240000;
    CHECK(draft_head_rows(VOCABULARY, ids, 64) == 14 * 15520);
}

// ---- The same text

typedef enum { GO_ON, REWIND, RESTORE, COPY, SCHEMA, SHARE_A_PASS, WAYS } Way;

// Returns the context that goes on, which may be a new one.
static bitrun_context *change_context(bitrun_context *context, Way way,
                                      const bitrun_options *options) {
    if (way == REWIND) {
        int count, ids[512];
        memcpy(ids, bitrun_tokens(context, &count), context->count * sizeof *ids);
        ids[count - 1 - options->seed % 9] ^= 1;
        CHECK(bitrun_evaluate(context, ids, count, NULL) >= 0);
    }
    if (way != RESTORE && way != COPY)
        return context;
    bitrun_context *other = context_after("Something else", options);
    if (options->seed % 2) // then the state has all the tokens, and has to go back for the last
        CHECK(bitrun_logits(context, NULL));
    Buffer saved = way == RESTORE ? save_to_memory(context) : (Buffer){0};
    CHECK((way == COPY ? bitrun_copy(other, context, NULL)
                       : bitrun_restore(other, saved.data, saved.size, NULL)) > 0);
    free(saved.data);
    bitrun_context_free(context);
    return other;
}

// Beside another text nothing is drafted, but the last draft's tokens have to be replayed.
static void share_some_passes(bitrun_context *context, bitrun_options options) {
    bitrun_context *both[2] = {bitrun_context_share(context, NULL, NULL), context};
    int reasons[2];
    options.max_tokens = 3;
    bitrun_begin(both[0], (int[]){7, 8, 9}, 3, &options, NULL, NULL, NULL);
    bitrun_begin(context, NULL, 0, &options, NULL, NULL, NULL);
    while (bitrun_step(both, 2, reasons, NULL) > 0)
        continue;
    bitrun_context_free(both[0]);
}

static struct { int tokens, drafted, accepted; } counts;

// Hashes the tokens and the last logits of a text that is written in three parts.
static uint64_t write_in_parts(int trial, Way way, bool drafts) {
    bitrun_options options = options_of(trial, trial % 2 * 0.8);
    options.no_draft = !drafts;
    options.max_tokens = 20 + trial % 23;
    options.repeat_penalty = trial % 3 == 2 ? 1.2 : 1;
    options.presence_penalty = trial % 3 == 2 ? 0.5 : 0;
    options.cache_type_k = options.cache_type_v = trial % 5 == 4;
    options.batch = trial % 7 == 3 ? 5 : 0;
    options.json_schema =
        way == SCHEMA ? "{\"items\": {\"type\": \"string\"}, \"minItems\": 50, \"type\": \"array\"}"
                      : NULL;
    bitrun_context *context = context_after(&"ROMEO:\nIs the day so young?"[trial % 20], &options);
    for (int part = 0, accepted; part < 3; part++) {
        CHECK(bitrun_generate(context, &options, favour_the_layer, context, NULL) ==
              BITRUN_MAX_TOKENS);
        counts.drafted += bitrun_drafted(context, &accepted);
        counts.accepted += accepted;
        counts.tokens += drafts ? options.max_tokens : 0;
        if (way == SHARE_A_PASS)
            share_some_passes(context, options);
        context = change_context(context, way, &options);
    }
    uint64_t hash = hash_bytes(0, context->ids, context->count * sizeof *context->ids);
    hash = hash_bytes(hash, bitrun_logits(context, NULL),
                      bitrun_vocabulary_size(model) * sizeof(float));
    bitrun_context_free(context);
    return hash;
}

static void the_layer_changes_no_token_however_a_text_goes_on(void) {
    open_model(DEMO, options_of(1, 0));
    for (Way way = 0; way < WAYS; way++) {
        memset(&counts, 0, sizeof counts);
        for (int trial = 0; counts.tokens < (getenv("THOROUGH") ? 20000 : 300); trial++)
            CHECKF(write_in_parts(trial, way, true) == write_in_parts(trial, way, false),
                   "way %d, trial %d", (int)way, trial);
        CHECKF(counts.accepted >= 20 && counts.drafted - counts.accepted >= 20, "way %d: %d of %d",
               (int)way, counts.accepted, counts.drafted);
    }
}

int main(void) {
    RUN(q4_0_stays_as_it_is_and_finer_types_are_rounded);
    RUN(a_damaged_layer_is_left_out);
    RUN(the_layer_takes_only_memory_that_is_spare);
    RUN(the_trained_layer_guesses_well);
    RUN(only_the_end_of_a_prompt_waits_for_the_layer);
    RUN(guesses_come_from_the_start_of_the_vocabulary);
    RUN(the_layer_changes_no_token_however_a_text_goes_on);
    bitrun_close(model);
    return failed_tests > 0;
}
