// Several contexts in one pass: each must get the bytes that it gets alone.
#include "tests/helpers/test.h"

#include <math.h>

enum {
    JOBS = 8,
    CONTEXT = 256,
    MOST_LOGITS = 1024,
};

static const char *const paths[] = {"models/demo-bitnet.gguf", "models/demo-bonsai.gguf"};
static const int prompt_sizes[JOBS] = {1, 2, 17, 33, 64, 65, 130, 5};

typedef struct {
    char text[2048];
    int calls, reason, count, ids[CONTEXT];
    float logits[MOST_LOGITS];
} Result;

static int collect(void *user, const char *text, size_t size) {
    Result *result = user;
    strncat(result->text, text, size);
    result->calls++;
    return 0;
}

// Every job has its own prompt and options. Those with a top-k of 0 need the whole LM head.
static bitrun_options options_of(int job, int *ids) {
    static const char *const stops[] = {"e ", NULL};
    bitrun_options options = BITRUN_DEFAULTS;
    options.context = CONTEXT;
    options.seed = job;
    options.max_tokens = 10 + 3 * job;
    options.top_k = job % 2 ? 0 : 40;
    options.temperature = job % 3 * 0.6;
    options.presence_penalty = job % 4;
    options.stop = job == 5 ? stops : NULL;
    for (int i = 0; i < prompt_sizes[job]; i++)
        ids[i] = 256 + (job * 131 + i * 17) % 700;
    return options;
}

static void finish(const bitrun_model *model, bitrun_context *context, Result *result) {
    const int *ids = bitrun_tokens(context, &result->count);
    memcpy(result->ids, ids, result->count * sizeof *ids);
    const float *logits = bitrun_logits(context, NULL);
    if (CHECK(logits))
        memcpy(result->logits, logits, bitrun_vocabulary_size(model) * sizeof *logits);
    bitrun_context_free(context);
}

static void run_alone(const bitrun_model *model, int job, Result *result) {
    int ids[CONTEXT];
    bitrun_options options = options_of(job, ids);
    options.threads = 1;
    bitrun_context *context = bitrun_context_new(model, &options, NULL);
    CHECK(bitrun_evaluate(context, ids, prompt_sizes[job], NULL) == 0);
    result->reason = bitrun_generate(context, &options, collect, result, NULL);
    finish(model, context, result);
}

static void share_contexts(const bitrun_model *model, int batch, bitrun_context **contexts,
                           int count) {
    bitrun_options options = BITRUN_DEFAULTS;
    options.context = CONTEXT;
    options.batch = batch;
    options.threads = 3;
    contexts[0] = bitrun_context_new(model, &options, NULL);
    for (int i = 1; i < count; i++)
        contexts[i] = bitrun_context_share(contexts[i - 1], &options, NULL);
}

// Steps all the contexts, or with `shuffled` a random choice of them in a random order.
static void step_some(bitrun_context **contexts, Result *results, bool shuffled) {
    bitrun_context *chosen[JOBS];
    int jobs[JOBS], reasons[JOBS], count = 0, first = shuffled ? (int)(random_bits() % JOBS) : 0;
    for (int i = 0; i < JOBS; i++) {
        jobs[count] = (first + 3 * i) % JOBS;
        chosen[count] = contexts[jobs[count]];
        count += !shuffled || random_bits() % 3;
    }
    int running = bitrun_step(chosen, count, reasons, NULL);
    for (int i = 0; i < count; i++) {
        results[jobs[i]].reason = reasons[i];
        running -= reasons[i] == BITRUN_RUNNING;
    }
    CHECK(running == 0);
}

static void run_together(const bitrun_model *model, int batch, bool shuffled, Result *results) {
    bitrun_context *contexts[JOBS];
    share_contexts(model, batch, contexts, JOBS);
    for (int job = 0; job < JOBS; job++) {
        int ids[CONTEXT];
        bitrun_options options = options_of(job, ids);
        results[job] = (Result){.reason = BITRUN_RUNNING};
        CHECK(bitrun_begin(contexts[job], ids, prompt_sizes[job], &options, collect, &results[job],
                           NULL) == 0);
    }
    for (int job = 0; job < JOBS; job++)
        while (results[job].reason == BITRUN_RUNNING)
            step_some(contexts, results, shuffled);
    for (int job = 0; job < JOBS; job++)
        finish(model, contexts[job], &results[job]);
}

static void any_grouping_gives_the_bytes_of_running_alone(void) {
    static const int batches[] = {128, 3, 37, 512};
    static Result alone[JOBS], together[JOBS];
    for (size_t m = 0; m < COUNT(paths); m++) {
        bitrun_model *model = bitrun_open(paths[m], NULL, NULL);
        memset(alone, 0, sizeof alone);
        for (int job = 0; job < JOBS; job++)
            run_alone(model, job, &alone[job]);
        CHECK(alone[0].calls == 10 && alone[7].calls == 31);
        for (size_t b = 0; b < COUNT(batches); b++) {
            run_together(model, batches[b], b > 0, together);
            for (int job = 0; job < JOBS; job++)
                CHECKF(memcmp((char *)&alone[job], (char *)&together[job], sizeof *alone) == 0,
                       "%s, batch %d, job %d", paths[m], batches[b], job);
        }
        bitrun_close(model);
    }
}

// The prompt comes first in the list, and needs 130 / 15 steps beside the other's token.
static void a_long_prompt_does_not_hold_up_a_stream(void) {
    bitrun_model *model = bitrun_open(paths[0], NULL, NULL);
    bitrun_context *contexts[2];
    Result results[2] = {0};
    int ids[CONTEXT], reasons[2];
    share_contexts(model, 16, contexts, 2);
    bitrun_options options = options_of(6, ids);
    bitrun_begin(contexts[0], ids, 130, &options, collect, &results[0], NULL);
    bitrun_begin(contexts[1], ids, 1, &options, collect, &results[1], NULL);
    for (int step = 1; step <= 9; step++) {
        CHECK(bitrun_step(contexts, 2, reasons, NULL) == 2);
        CHECK(results[1].calls == step && results[0].calls == (step == 9));
    }
    bitrun_context_free(contexts[0]);
    bitrun_context_free(contexts[1]);
    bitrun_close(model);
}

static bitrun_context *begin_prompt(const bitrun_model *model, bitrun_context *other,
                                    const int *ids, int count, bitrun_options options) {
    bitrun_context *context = other ? bitrun_context_share(other, &options, NULL)
                                    : bitrun_context_new(model, &options, NULL);
    CHECK(bitrun_begin(context, ids, count, &options, NULL, NULL, NULL) == 0);
    return context;
}

// The short prompt is a chat with a system prompt, so checkpoints end two of its spans.
static void a_short_prompt_gets_its_token_within_three_passes(void) {
    static const int long_prompt[4000];
    bitrun_options options = BITRUN_DEFAULTS;
    options.chat_format = "qwen3.5";
    options.batch = 64;
    options.max_tokens = options.ignore_eos = 1;
    bitrun_model *model = bitrun_open("tests/fixtures/qwen35/tiniest-bonsai2.gguf", &options, NULL);
    const bitrun_message messages[] = {{"system", "Be brief, please."}, {"user", "Hello"}};
    int ids[CONTEXT], count = bitrun_format_chat(model, messages, 2, ids, CONTEXT, NULL),
                      reasons[3];
    bitrun_context *contexts[3] = {begin_prompt(model, NULL, long_prompt, 4000, options)};
    contexts[1] = begin_prompt(model, contexts[0], long_prompt, 3000, options);
    contexts[2] = begin_prompt(model, contexts[0], ids, count, options);
    for (int pass = 0; pass < 3; pass++)
        bitrun_step(contexts, 3, reasons, NULL);
    CHECK(reasons[2] == BITRUN_MAX_TOKENS);
    CHECK(bitrun_keep_prefix(contexts[0], 3 * 16) == 0); // it has had its quarter of each pass
    CHECK(bitrun_keep_prefix(contexts[0], 3 * 16 + 1) == 1);
    // A prompt that is neither the first nor the shortest gets to a part that another waits for.
    CHECK(bitrun_begin(contexts[2], long_prompt, 3500, &options, NULL, NULL, NULL) == 0);
    CHECK(bitrun_keep_prefix(contexts[2], 20) == 1);
    bitrun_step(contexts, 3, reasons, NULL);
    CHECK(bitrun_keep_prefix(contexts[2], 20) == 0);
    for (int i = 0; i < 3; i++)
        bitrun_context_free(contexts[i]);
    bitrun_close(model);
}

static struct {
    bitrun_logprob picked[CONTEXT];
    int count;
} scored;

static void keep_logprob(void *user, bitrun_logprob picked, const bitrun_logprob *top, int count) {
    (void)user;
    CHECK(count == 2 && top[0].logprob >= picked.logprob);
    scored.picked[scored.count++] = picked;
}

static int compare_with_scored(void *ids, int position, const float *logits) {
    double total = 0;
    for (int id = 0; id < MOST_LOGITS; id++)
        total += exp((double)logits[id]);
    int next = ((const int *)ids)[position + 1];
    CHECK(scored.picked[position].id == next &&
          fabs(scored.picked[position].logprob - (logits[next] - log(total))) < 1e-4);
    return 0;
}

static void a_prompt_is_scored_before_the_answer(void) {
    bitrun_model *model = bitrun_open("models/demo-bonsai2.gguf", NULL, NULL);
    for (int trial = 0; trial < 4; trial++) {
        int ids[CONTEXT], reason, count = prompt_sizes[6];
        bitrun_options options = options_of(6, ids);
        options.prompt_logprobs = options.ignore_eos = 1;
        options.logprobs_callback = keep_logprob;
        options.top_logprobs = 2;
        options.max_tokens = trial % 2 * 3;
        options.batch = trial < 2 ? 43 : 200;
        scored.count = 0;
        bitrun_context *context = begin_prompt(model, NULL, ids, count, options);
        while (bitrun_step(&context, 1, &reason, NULL) > 0)
            continue;
        CHECK(reason == BITRUN_MAX_TOKENS && scored.count == count - 1 + options.max_tokens);
        CHECK(bitrun_evaluate_logits(context, ids, count - 1, 0, compare_with_scored, ids, NULL) ==
              0);
        bitrun_context_free(context);
    }
    bitrun_close(model);
}

static void a_failure_stays_with_its_context(void) {
    bitrun_model *model = bitrun_open(paths[0], NULL, NULL);
    bitrun_context *contexts[3];
    bitrun_error errors[3];
    bitrun_logit_bias bans[MOST_LOGITS];
    int reasons[3];
    share_contexts(model, 16, contexts, 2);
    share_contexts(model, 16, contexts + 2, 1);
    bitrun_options options = BITRUN_DEFAULTS;
    options.ignore_eos = 1;
    bitrun_begin(contexts[1], (int[]){300}, 1, &options, NULL, NULL, NULL);
    for (int id = 0; id < MOST_LOGITS; id++)
        bans[id] = (bitrun_logit_bias){id, -INFINITY};
    options.logit_bias = bans;
    options.logit_bias_count = COUNT(bans);
    bitrun_begin(contexts[0], (int[]){300}, 1, &options, NULL, NULL, NULL);

    CHECK(bitrun_step(contexts, 3, reasons, errors) == -1 && strstr(errors[2].message, "share"));
    CHECK(bitrun_step((bitrun_context *[]){contexts[1], contexts[1]}, 2, reasons, errors) == -1);
    CHECK(bitrun_step(contexts, 2, reasons, errors) == 1);
    CHECK(reasons[0] == BITRUN_FAILED && strstr(errors[0].message, "banned"));
    CHECK(reasons[1] == BITRUN_RUNNING);
    for (int i = 0; i < 3; i++)
        bitrun_context_free(contexts[i]);
    bitrun_close(model);
}

int main(void) {
    RUN(any_grouping_gives_the_bytes_of_running_alone);
    RUN(a_long_prompt_does_not_hold_up_a_stream);
    RUN(a_short_prompt_gets_its_token_within_three_passes);
    RUN(a_prompt_is_scored_before_the_answer);
    RUN(a_failure_stays_with_its_context);
    return failed_tests > 0;
}
