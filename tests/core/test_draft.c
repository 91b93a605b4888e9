// Drafting may change only the speed. With THOROUGH set, each model writes 20,000 tokens for each
// way of sampling, with drafts and without.
#include "engine/context.h"
#include "tests/helpers/test.h"

enum { CONTEXT = 200, PROMPT = 24, MOST_LOGITS = 1024 };

static const char *const paths[] = {
    "models/demo-bitnet.gguf",        "models/demo-bonsai.gguf",
    "tests/fixtures/llama-i2_s.gguf", "tests/fixtures/qwen35/tiniest-bonsai2.gguf",
    "models/demo-bonsai2.gguf",
};

typedef struct {
    char text[16 * CONTEXT];
    int calls, reasons[2], count, ids[CONTEXT + 1];
    float logits[MOST_LOGITS];
} Result;

typedef struct {
    bitrun_context *context;
    Result result;
    int cancel_at;
    int drafted, accepted;
} Run;

// Drafts are made to look nearly free, so that the clock has no say and many of them are wrong.
static int collect(void *user, const char *text, size_t size) {
    Run *run = user;
    strncat(run->result.text, text, size);
    run->context->drafter.token_cost = run->context->drafter.guess_cost = 0.01;
    return ++run->result.calls == run->cancel_at;
}

// Every second trial is greedy. They end at a limit, a full context, a stop string or by
// cancelling.
static bitrun_options options_of(int trial) {
    static const char *const stops[] = {"the ", "77", NULL};
    bitrun_options options = BITRUN_DEFAULTS;
    options.seed = trial;
    options.temperature = trial % 2 * 0.7;
    options.top_k = trial % 4 == 1 ? 0 : 3;
    options.repeat_penalty = trial % 3 == 2 ? 1.1 : 1;
    options.frequency_penalty = trial % 3 == 2 ? 0.02 : 0;
    options.max_tokens = trial % 5 == 0 ? -1 : 30 + trial % 17;
    options.stop = trial % 5 == 1 ? stops : NULL;
    options.ignore_eos = trial % 5 != 2;
    return options;
}

// Generates twice, so that the second call starts from what the drafts left behind.
static void run_trial(Run *run, int trial, bool drafts) {
    bitrun_options options = options_of(trial);
    options.no_draft = !drafts;
    Result *result = memset(&run->result, 0, sizeof run->result);
    run->cancel_at = trial % 5 == 3 ? 10 + trial % 7 : -1;
    int ids[PROMPT], accepted;
    for (int i = 0; i < PROMPT; i++)
        ids[i] = 32 + (trial * 31 + i % 9 * 17) % 200;
    drafter_init(&run->context->drafter);
    CHECK(bitrun_evaluate(run->context, ids, PROMPT, NULL) >= 0);
    for (int call = 0; call < 2; call++) {
        result->reasons[call] = bitrun_generate(run->context, &options, collect, run, NULL);
        CHECK(result->reasons[call] != BITRUN_FAILED);
        run->drafted += bitrun_drafted(run->context, &accepted);
        run->accepted += accepted;
    }
    const int *tokens = bitrun_tokens(run->context, &result->count);
    memcpy(result->ids, tokens, result->count * sizeof *tokens);
    const float *logits = bitrun_logits(run->context, NULL); // there are none past a full context
    if (logits)
        memcpy(result->logits, logits,
               bitrun_vocabulary_size(run->context->owner) * sizeof *logits);
}

static void compare_on(const char *path, int tokens) {
    static Run with, without;
    bitrun_options options = BITRUN_DEFAULTS;
    options.context = CONTEXT;
    options.threads = 1;
    bitrun_model *model = bitrun_open(path, &options, NULL);
    with = (Run){.context = bitrun_context_new(model, &options, NULL)};
    without = (Run){.context = bitrun_context_new(model, &options, NULL)};
    int generated[2] = {0};
    for (int trial = 0; trial < 10 || MIN(generated[0], generated[1]) < tokens; trial++) {
        run_trial(&with, trial, true);
        run_trial(&without, trial, false);
        CHECKF(memcmp((char *)&with.result, (char *)&without.result, sizeof(Result)) == 0,
               "%s, trial %d", path, trial);
        generated[trial % 2] += with.result.count - PROMPT;
    }
    CHECK(without.drafted == 0);
    CHECKF(with.accepted >= 20 && with.drafted - with.accepted >= 20, "%s: %d of %d accepted", path,
           with.accepted, with.drafted);
    bitrun_context_free(with.context);
    bitrun_context_free(without.context);
    bitrun_close(model);
}

static void drafts_change_no_token(void) {
    for (size_t i = 0; i < COUNT(paths); i++)
        compare_on(paths[i], getenv("THOROUGH") ? 20000 : 0);
}

// The bias leaves one token possible, so every guess is right. The prompt repeats it already.
static void one_step_gives_several_tokens_by_default(void) {
    bitrun_options options = BITRUN_DEFAULTS;
    options.logit_bias = &(bitrun_logit_bias){300, 1000};
    options.logit_bias_count = 1;
    bitrun_model *model = bitrun_open(paths[0], NULL, NULL);
    bitrun_context *context = bitrun_context_new(model, NULL, NULL);
    int ids[PROMPT], reason, count, accepted;
    for (int i = 0; i < PROMPT; i++)
        ids[i] = 300;
    context->drafter.token_cost = 0.1;
    bitrun_begin(context, ids, PROMPT, &options, NULL, NULL, NULL);
    for (int step = 0; step < 2; step++)
        bitrun_step(&context, 1, &reason, NULL);
    bitrun_tokens(context, &count);
    CHECK(count == PROMPT + 1 + FEW_TOKENS);
    CHECK(bitrun_drafted(context, &accepted) == FEW_TOKENS - 1 && accepted == FEW_TOKENS - 1);
    bitrun_context_free(context);
    bitrun_close(model);
}

// The end, 1 2 3 4 5 6, occurs whole at the start, and in part later.
static const int text[] = {1, 2, 3, 4, 5, 6, 70, 71, 72, 5, 6, 80, 1, 2, 3, 4, 5, 6};

static Draft guess(Drafter *drafter) {
    return drafter_look_up(drafter, text, COUNT(text), FEW_TOKENS - 1);
}

static void the_longest_match_is_followed(void) {
    Drafter drafter;
    drafter_init(&drafter);
    Draft draft = guess(&drafter);
    CHECK(draft.match == 6 && draft.count >= 2 && draft.ids[0] == 70 && draft.ids[1] == 71);
    CHECK(drafter_look_up(&drafter, text, COUNT(text), 1).count == 1);
    CHECK(drafter_look_up(&drafter, text, 9, FEW_TOKENS - 1).count == 0);
}

static void wrong_guesses_end_drafting_and_right_ones_bring_it_back(void) {
    Drafter drafter;
    drafter_init(&drafter);
    for (int i = 0; i < 40; i++) {
        Draft draft = guess(&drafter);
        CHECK(i != 20 || draft.count == 0);
        drafter_score(&drafter, &draft, 0, i < 20 ? 99 : 70);
    }
    CHECK(guess(&drafter).count > 0);
}

// Here a pass with three drafted tokens takes as long as four steps.
static void a_machine_that_gains_nothing_does_not_draft(void) {
    Drafter drafter;
    drafter_init(&drafter);
    drafter_time(&drafter, 0, 0.01);
    for (int i = 0; i < 20; i++)
        drafter_time(&drafter, 3, 0.04);
    CHECK(guess(&drafter).count == 0);
}

// ---- Weighing the draft layer, with a made-up clock

// Returns the speed over that without drafts, for 200 tokens. A pass takes 1, and a guess 0.1.
static double speed_with_layer(Drafter *drafter, unsigned percent_right, double token_cost) {
    double time = 0;
    int tokens = 0;
    while (tokens < 200) {
        Draft draft = drafter_plan_layer(drafter, &(Draft){.gain = 1}, FEW_TOKENS - 1);
        if (draft.guessed > 0)
            drafter_time_guess(drafter, 0.1);
        drafter_time(drafter, draft.count, 1 + token_cost * draft.count);
        time += 1 + token_cost * draft.count + 0.1 * draft.guessed;
        for (int row = 0, is_right = 1; is_right && row <= draft.count; row++, tokens++) {
            is_right = random_bits() % 100 < percent_right;
            drafter_score(drafter, &draft, row, draft.ids[row] + !is_right);
        }
    }
    return tokens / time;
}

static double speed_at_first(unsigned percent_right, double token_cost) {
    Drafter drafter;
    drafter_init(&drafter);
    return speed_with_layer(&drafter, percent_right, token_cost);
}

// At best, three guesses give (1 + 0.8 + 0.64 + 0.51) / (1 + 3 x 0.3) = 1.55.
static void a_good_layer_is_used_and_a_bad_one_costs_little(void) {
    CHECK(speed_at_first(80, 0.2) > 1.35);
    for (int tenths = 1; tenths <= 12; tenths++)
        CHECKF(speed_at_first(0, tenths / 10.0) > 0.97, "%d tenths", tenths);
    CHECK(speed_at_first(80, 1) > 0.97);
}

static void a_layer_that_gets_better_is_used_again(void) {
    Drafter drafter;
    drafter_init(&drafter);
    CHECK(speed_with_layer(&drafter, 0, 0.2) < 1);
    speed_with_layer(&drafter, 90, 0.2);
    CHECK(speed_with_layer(&drafter, 90, 0.2) > 1.3);
}

static void a_long_match_beats_the_layer(void) {
    Drafter drafter;
    drafter_init(&drafter);
    drafter_time(&drafter, 0, 1);
    Draft looked_up = guess(&drafter);
    CHECK(drafter_plan_layer(&drafter, &looked_up, FEW_TOKENS - 1).guessed == 0);
    CHECK(drafter_plan_layer(&drafter, &(Draft){.gain = 1}, FEW_TOKENS - 1).guessed > 0);
}

int main(void) {
    RUN(drafts_change_no_token);
    RUN(one_step_gives_several_tokens_by_default);
    RUN(the_longest_match_is_followed);
    RUN(wrong_guesses_end_drafting_and_right_ones_bring_it_back);
    RUN(a_machine_that_gains_nothing_does_not_draft);
    RUN(a_good_layer_is_used_and_a_bad_one_costs_little);
    RUN(a_layer_that_gets_better_is_used_again);
    RUN(a_long_match_beats_the_layer);
    return failed_tests > 0;
}
