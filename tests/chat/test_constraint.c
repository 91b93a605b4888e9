// Generation with a schema, tools or logprobs. test_schema.c and test_tools.c test the rules.
#include "tests/helpers/test.h"

#include "chat/grammar/grammar.h"
#include "engine/context.h"

#include <math.h>

enum { CONTEXT = 1024, MOST_LOGITS = 1024 };

#define BITNET "models/demo-bitnet.gguf" // it has a shortlist
#define QWEN35 "tests/fixtures/qwen35/tiniest-bonsai2.gguf"
#define SCHEMA                                                                                     \
    "{\"type\": \"array\", \"minItems\": 3, \"maxItems\": 3, \"items\": {\"type\": \"object\", "   \
    "\"required\": [\"speaker\", \"line\", \"act\"], \"properties\": {"                            \
    "\"speaker\": {\"enum\": [\"ROMEO\", \"JULIET\"]}, "                                           \
    "\"line\": {\"type\": \"string\", \"maxLength\": 12}, "                                        \
    "\"act\": {\"type\": \"integer\", \"minimum\": 1, \"maximum\": 500}}}}"
#define TOOLS                                                                                      \
    "[{\"type\": \"function\", \"function\": {\"name\": \"f\", \"parameters\": {\"type\": "        \
    "\"object\", \"properties\": {\"n\": {\"type\": \"integer\"}}, \"required\": [\"n\"]}}}]"
#define CALL(n)                                                                                    \
    "<tool_call>\n<function=f>\n<parameter=n>\n" n "\n</parameter>\n</function>\n</tool_call>"
#define THINK "<|im_start|>assistant\n<think>\n"

typedef struct {
    bitrun_model *model;
    bitrun_context *context;
    bitrun_options options;
    int ids[CONTEXT], count; // the prompt
    char text[8 * CONTEXT], calls[256];
} Run;

// Drafts are made to look nearly free, so that the clock has no say.
static int add_text(void *user, const char *text, size_t size) {
    Run *r = user;
    strncat(r->text, text, size);
    r->context->drafter.token_cost = 0.01;
    return 0;
}

static int add_call(void *user, const char *name, const char *arguments) {
    Run *r = user;
    snprintf(r->calls + strlen(r->calls), 64, "%s(%s)", name, arguments);
    return 0;
}

static int tokenize(const Run *r, const char *text, int *ids) {
    return bitrun_tokenize(r->model, text, strlen(text), BITRUN_SPECIAL_TOKENS, ids, CONTEXT, NULL);
}

static void restart(Run *r) {
    r->text[0] = r->calls[0] = 0;
    CHECK(bitrun_evaluate(r->context, r->ids, r->count, NULL) >= 0);
}

static void start(Run *r, const char *path, const char *prompt) {
    *r = (Run){.options = BITRUN_DEFAULTS};
    r->options.threads = 1;
    r->options.seed = 1;
    r->options.context = CONTEXT;
    r->options.tool_callback = add_call;
    r->options.chat_format = strcmp(path, QWEN35) == 0 ? "qwen3.5" : NULL;
    r->model = bitrun_open(path, &r->options, NULL);
    r->context = bitrun_context_new(r->model, &r->options, NULL);
    r->count = tokenize(r, prompt, r->ids);
    restart(r);
}

static void finish(Run *r) {
    bitrun_context_free(r->context);
    bitrun_close(r->model);
}

static int generate(Run *r) {
    return bitrun_generate(r->context, &r->options, add_text, r, NULL);
}

// ---- Masking

// The plain way: all the logits, each of them masked, and then the sampler.
static void generate_by_brute_force(Run *r, Sampling sampling) {
    Error error;
    Arena arena = {0};
    Sampler sampler;
    int n = bitrun_vocabulary_size(r->model), ids[CONTEXT], count = r->count;
    sampler_init(&sampler, n, &arena);
    sampler_start(&sampler, sampling);
    Json *schema = json_parse(text_of(SCHEMA), &error);
    Grammar *grammar = grammar_new(&error);
    Matcher *matcher = matcher_new(schema_compile(grammar, schema, SCHEMA_STRICT, &error), &error);
    memcpy(ids, r->ids, sizeof ids);
    while (!matcher_must_end(matcher) && CHECK(count < CONTEXT)) {
        float logits[MOST_LOGITS];
        bitrun_evaluate(r->context, ids, count, NULL);
        memcpy(logits, bitrun_logits(r->context, NULL), n * sizeof *logits);
        for (int id = 0; id < n; id++)
            if (bitrun_token_flags(r->model, id) ||
                !matcher_allows(matcher, tokenizer_text(r->model->tokenizer, id)))
                logits[id] = -INFINITY;
        sampler_set_history(&sampler, ids, count);
        ids[count] = sampler_pick(&sampler, logits);
        Text text = tokenizer_text(r->model->tokenizer, ids[count++]);
        matcher_advance(matcher, text);
        add_text(r, text.data, text.size);
    }
    matcher_free(matcher);
    grammar_free(grammar);
    json_free(schema);
    arena_free(&arena);
}

static void compare_with_brute_force(const char *path) {
    // Temperature, top-k, top-p, min-p and the repeat penalty.
    static const double samplers[][5] = {
        {0, 1, 1, 0, 1}, {0.8, 40, 0.95, 0.05, 1.3}, {1.5, 0, 1, 0.01, 1}, {1, 0, 0.9, 0, 1}};
    static Run r;
    static char expected[sizeof r.text];
    int drafted = 0, accepted;
    start(&r, path, "ROMEO:\n");
    r.options.json_schema = SCHEMA;
    for (size_t i = 0; i < COUNT(samplers); i++) {
        const double *s = samplers[i];
        restart(&r);
        generate_by_brute_force(&r, (Sampling){s[0], (int)s[1], s[2], s[3], s[4], 0, 0, 64, 1});
        memcpy(expected, r.text, sizeof expected);
        r.options.temperature = s[0];
        r.options.top_k = (int)s[1];
        r.options.top_p = s[2];
        r.options.min_p = s[3];
        r.options.repeat_penalty = s[4];
        restart(&r);
        CHECK(generate(&r) == BITRUN_END_OF_TEXT);
        CHECKF(strcmp(r.text, expected) == 0, "sampler %zu: %s, not %s", i, r.text, expected);
        drafted += bitrun_drafted(r.context, &accepted);
    }
    CHECK(drafted > 0);
    finish(&r);
}

static void a_schema_equals_masking_all_logits(void) {
    compare_with_brute_force(BITNET);
    compare_with_brute_force(QWEN35);
}

static bool is_even(void *asked, int id) {
    ++*(int *)asked;
    return id % 2 == 0;
}

static void the_mask_is_asked_only_of_likely_tokens(void) {
    float values[MOST_LOGITS];
    for (int id = 0; id < MOST_LOGITS; id++)
        values[id] = (float)-id;
    Candidate best[3];
    int asked = 0;
    CHECK(select_allowed(best, 3, values, MOST_LOGITS, (Mask){is_even, &asked}) == 3);
    CHECK(best[2].id == 4 && asked == 5);
}

// Few tokens can begin a value, and the shortlist must compute no others.
static void a_schema_keeps_the_shortlist(void) {
    static Run r;
    start(&r, BITNET, "ROMEO:\n");
    r.options.json_schema = SCHEMA;
    r.options.max_tokens = 1;
    const Matrix *head = &r.model->model.lm_head;
    uint64_t *bytes = &r.context->shared->runner.workspace.bytes_read;
    *bytes = 0;
    CHECK(generate(&r) == BITRUN_MAX_TOKENS);
    CHECKF(*bytes > 0 && *bytes < head->rows * head->stride / 4, "%d bytes", (int)*bytes);
    finish(&r);
}

static void short_calls_give_the_value_of_a_long_one(void) {
    static Run r;
    static char expected[sizeof r.text];
    start(&r, QWEN35, "1");
    r.options.json_schema = SCHEMA;
    generate(&r);
    memcpy(expected, r.text, sizeof expected);
    restart(&r);
    r.options.max_tokens = 3;
    while (generate(&r) == BITRUN_MAX_TOKENS)
        continue;
    CHECK(generate(&r) == BITRUN_END_OF_TEXT);
    CHECKF(strcmp(r.text, expected) == 0, "%s, not %s", r.text, expected);
    finish(&r);
}

// ---- Scripted replies

// The model wants nothing but this token. Returns whether it gets it, or it ends the text.
static bool receives(Run *r, int id) {
    bitrun_options options = r->options;
    options.max_tokens = 1;
    options.logit_bias = &(bitrun_logit_bias){id, 1e6F};
    options.logit_bias_count = 1;
    int before, after;
    bitrun_tokens(r->context, &before);
    int reason = bitrun_generate(r->context, &options, add_text, r, NULL);
    const int *ids = bitrun_tokens(r->context, &after);
    if (bitrun_token_flags(r->model, id) & BITRUN_TOKEN_ENDS_TEXT)
        return reason == BITRUN_END_OF_TEXT && after == before;
    return after > before && ids[before] == id;
}

static bool says(Run *r, const char *text) {
    int ids[CONTEXT], count = tokenize(r, text, ids), said = 0;
    while (said < count && receives(r, ids[said]))
        said++;
    return said == count;
}

static void a_schema_holds_from_the_end_of_thinking(void) {
    static const struct {
        const char *allowed, *refused, *answer;
    } cases[] = {
        {"no JSON", "<|im_end|>", NULL},
        {"so", "<|im_start|>", NULL},
        {"</think>\n\n", "x", NULL},
        {"</think>\n\n", "\n\n\n\n\n", NULL},
        {"</think>\"a", "<|im_end|>", NULL},
        {"</think>\"a", "<|im_start|>", NULL},
        {"hm</think>\n\n\"a\"", "\n", "\"a\""},
        {"</think>12<|im_end|>", NULL, "12"},
    };
    static Run r;
    start(&r, QWEN35, THINK);
    r.options.json_schema = "{}";
    for (size_t i = 0; i < COUNT(cases); i++) {
        restart(&r);
        CHECKF(says(&r, cases[i].allowed), "%s", cases[i].allowed);
        CHECKF(!cases[i].refused || !says(&r, cases[i].refused), "case %zu", i);
        CHECKF(!cases[i].answer || strcmp(r.text, cases[i].answer) == 0, "%s", r.text);
    }
    finish(&r);
}

static void calls_are_told_from_the_text(void) {
    static Run r;
    start(&r, QWEN35, THINK "\n</think>\n\n");
    r.options.tools = TOOLS;
    r.options.stop = (const char *const[]){"here!", "parameter", NULL};
    CHECK(says(&r, "See here" CALL("1") "\n" CALL("2") "<|im_end|>"));
    CHECKF(strcmp(r.text, "See here") == 0, "%s", r.text);
    CHECKF(strcmp(r.calls, "f({\"n\": 1})f({\"n\": 2})") == 0, "%s", r.calls);

    restart(&r);
    CHECK(!says(&r, CALL("x")));
    restart(&r);
    CHECK(says(&r, CALL("1") "\nx") && strcmp(r.text, "x") == 0);

    restart(&r);
    r.options.tool_required = r.options.max_tool_calls = 1;
    CHECK(!says(&r, "x"));
    restart(&r);
    CHECK(says(&r, CALL("3")) && !says(&r, "\n") && generate(&r) == BITRUN_END_OF_TEXT);
    CHECKF(strcmp(r.calls, "f({\"n\": 3})") == 0, "%s", r.calls);
    finish(&r);
}

// ---- What a server asks for

static struct { bitrun_logprob picked, top[3]; } seen;

static void see_logprobs(void *user, bitrun_logprob picked, const bitrun_logprob *top, int count) {
    (void)user;
    seen.picked = picked;
    if (CHECK(count == 3))
        memcpy(seen.top, top, sizeof seen.top);
}

static void logprobs_are_the_models_own(void) {
    static Run r;
    start(&r, BITNET, "ROMEO:\n");
    float logits[MOST_LOGITS];
    int n = bitrun_vocabulary_size(r.model), better = 0;
    memcpy(logits, bitrun_logits(r.context, NULL), n * sizeof *logits);
    r.options.logprobs_callback = see_logprobs;
    r.options.top_logprobs = 3;
    CHECK(receives(&r, 70));
    double total = 0;
    for (int id = 0; id < n; id++) {
        total += exp((double)logits[id]);
        better += logits[id] > logits[seen.top[2].id];
    }
    CHECK(seen.picked.id == 70 && fabs(seen.picked.logprob - (logits[70] - log(total))) < 1e-4);
    CHECK(better == 2 && fabs(seen.top[0].logprob - (logits[seen.top[0].id] - log(total))) < 1e-4);
    finish(&r);
}

static void check_reusable(const char *path) {
    static Run r;
    start(&r, path, "<|im_start|>user\n123456789012345678901234567890<|im_end|>\n" THINK);
    r.options.max_tokens = 2;
    int reused_in_all = 0;
    for (int trial = 0; trial < 12; trial++) {
        int ids[CONTEXT], count = r.count - trial % 3;
        memcpy(ids, r.ids, sizeof ids);
        ids[trial * 4 % count] ^= trial % 2;
        restart(&r);
        r.options.no_reuse = trial == 6;
        int reusable = bitrun_reusable(r.context, ids, count);
        int reused = bitrun_begin(r.context, ids, count, &r.options, NULL, NULL, NULL);
        CHECKF(reused == (trial == 6 ? 0 : reusable), "trial %d: %d, not %d", trial, reused,
               reusable);
        reused_in_all += reused;
    }
    CHECK(reused_in_all > r.count);
    finish(&r);
}

static void reusable_foretells_what_is_reused(void) {
    check_reusable(BITNET);
    check_reusable(QWEN35);
}

static void bad_options_are_refused_without_a_context(void) {
    static Run r;
    start(&r, QWEN35, "1");
    bitrun_options bad[5] = {r.options, r.options, r.options, r.options, r.options};
    static const char *const causes[] = {"line 1", "pattern", "no tools", "top_logprobs", "top-p"};
    bad[0].json_schema = "{";
    bad[1].json_schema = "{\"type\": \"string\", \"pattern\": \"(?<=a)\"}";
    bad[2].tool_required = 1;
    bad[3].top_logprobs = 21;
    bad[4].top_p = 2;
    for (size_t i = 0; i < COUNT(bad); i++) {
        Error error = {""};
        CHECKF(bitrun_check_options(r.model, &bad[i], &error) == -1 &&
                   strstr(error.message, causes[i]),
               "%s: %s", causes[i], error.message);
        CHECK(bitrun_generate(r.context, &bad[i], NULL, NULL, NULL) == BITRUN_FAILED);
    }
    CHECK(bitrun_check_options(r.model, &r.options, NULL) == 0);
    finish(&r);
}

int main(void) {
    RUN(a_schema_equals_masking_all_logits);
    RUN(the_mask_is_asked_only_of_likely_tokens);
    RUN(a_schema_keeps_the_shortlist);
    RUN(short_calls_give_the_value_of_a_long_one);
    RUN(a_schema_holds_from_the_end_of_thinking);
    RUN(calls_are_told_from_the_text);
    RUN(logprobs_are_the_models_own);
    RUN(reusable_foretells_what_is_reused);
    RUN(bad_options_are_refused_without_a_context);
    return failed_tests > 0;
}
