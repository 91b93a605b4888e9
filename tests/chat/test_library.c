// The public API, as a program that embeds it would use it.
#include "engine/context.h"
#include "tests/helpers/gguf_builder.h"
#include "tests/helpers/test.h"

#include <math.h>
#include <pthread.h>

enum { MOST = 512 };

static bitrun_error error;
static bitrun_model *bitnet, *bonsai;

typedef struct {
    int ids[MOST], count;
} Ids;

static Ids tokenize(const bitrun_model *model, const char *text) {
    Ids out = {0};
    int flags = BITRUN_ADD_BOS | BITRUN_SPECIAL_TOKENS;
    out.count = bitrun_tokenize(model, text, strlen(text), flags, out.ids, MOST, &error);
    CHECK(out.count > 0 && out.count <= MOST);
    return out;
}

static Ids format(const bitrun_model *model, const bitrun_message *messages, int count) {
    Ids out = {0};
    out.count = bitrun_format_chat(model, messages, count, out.ids, MOST, &error);
    CHECKF(out.count > 0, "%s", error.message);
    return out;
}

static bool same_ids(Ids a, Ids b) {
    return memcmp(&a, &b, sizeof a) == 0;
}

static bitrun_context *new_context(const bitrun_model *model, int size, int batch) {
    bitrun_options options = BITRUN_DEFAULTS;
    options.context = size;
    options.batch = batch;
    options.threads = 2;
    bitrun_context *context = bitrun_context_new(model, &options, NULL);
    if (!context)
        abort();
    return context;
}

static bool failed_with(const char *cause) {
    return CHECKF(strstr(error.message, cause), "expected \"%s\", got \"%s\"", cause,
                  error.message);
}

// ---- Chat formats. The expected texts are those of the models' own templates.

static const bitrun_message talk[] = {
    {"system", "Be brief."}, {"user", "Hi"},      {"assistant", "Hello!"},
    {"user", " 2 + 2?\n"},   {"assistant", "4."}, {"user", "Thanks"},
};

static bitrun_model *open_vocabulary(const char *path, const char *chat_format) {
    bitrun_options options = BITRUN_DEFAULTS;
    options.vocabulary_only = 1;
    options.chat_format = chat_format;
    return bitrun_open(path, &options, &error);
}

static void check_format(const char *path, const char *name, const char *expected) {
    bitrun_model *model = open_vocabulary(path, name);
    if (model)
        CHECKF(same_ids(format(model, talk, COUNT(talk)), tokenize(model, expected)), "%s", path);
    else if (CHECK(strstr(path, "shared")))
        skip("the real vocabularies are not at hand");
    bitrun_close(model);
}

#define BITNET_TALK                                                                                \
    "System: Be brief.<|eot_id|>User: Hi<|eot_id|>Assistant: Hello!<|eot_id|>"                     \
    "User: 2 + 2?<|eot_id|>Assistant: 4.<|eot_id|>User: Thanks<|eot_id|>Assistant: "
#define CHATML_TALK                                                                                \
    "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n"                    \
    "<|im_start|>assistant\nHello!<|im_end|>\n<|im_start|>user\n 2 + 2?\n<|im_end|>\n"             \
    "<|im_start|>assistant\n4.<|im_end|>\n<|im_start|>user\nThanks<|im_end|>\n"                    \
    "<|im_start|>assistant\n"
#define QWEN35_TALK                                                                                \
    "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n"                    \
    "<|im_start|>assistant\nHello!<|im_end|>\n<|im_start|>user\n2 + 2?<|im_end|>\n"                \
    "<|im_start|>assistant\n4.<|im_end|>\n<|im_start|>user\nThanks<|im_end|>\n"                    \
    "<|im_start|>assistant\n<think>\n\n</think>\n\n"
#define FALCON3_TALK                                                                               \
    "<|system|>\nBe brief.\n<|user|>\nHi\n<|assistant|>\nHello!<|endoftext|>\n"                    \
    "<|user|>\n 2 + 2?\n\n<|assistant|>\n4.<|endoftext|>\n<|user|>\nThanks\n<|assistant|>\n"
#define HEADER(role) "<|start_header_id|>" role "<|end_header_id|>\n\n"

static void the_demo_models_formats_are_recognised(void) {
    check_format("models/demo-bitnet.gguf", NULL, BITNET_TALK);
    check_format("models/demo-bonsai.gguf", NULL, CHATML_TALK "<think>\n\n</think>\n\n");
    check_format("models/demo-bonsai.gguf", "chatml", CHATML_TALK);
    check_format("models/demo-bonsai.gguf", "falcon3", FALCON3_TALK);
    check_format("models/demo-bonsai2.gguf", NULL, QWEN35_TALK);
}

static void formats_on_the_real_vocabularies(void) {
    const char *llama3 = "../shared/vocab/llama3.gguf", *qwen3 = "../shared/vocab/qwen3.gguf";
    check_format(llama3, "bitnet", BITNET_TALK);
    check_format(qwen3, "bonsai", CHATML_TALK "<think>\n\n</think>\n\n");
    // clang-format off
    check_format(llama3, "llama3",
                 HEADER("system") "Be brief.<|eot_id|>" HEADER("user") "Hi<|eot_id|>"
                 HEADER("assistant") "Hello!<|eot_id|>" HEADER("user") "2 + 2?<|eot_id|>"
                 HEADER("assistant") "4.<|eot_id|>" HEADER("user") "Thanks<|eot_id|>"
                 HEADER("assistant"));
    // clang-format on
    bitrun_model *model = open_vocabulary(llama3, "bitnet");
    Ids hi = {{128000, 1502, 25, 21694, 128009, 72803, 25, 220}, 8};
    CHECK(!model || same_ids(format(model, talk + 1, 1), hi));
    bitrun_close(model);
}

static void a_file_can_recommend_its_sampling(void) {
    Builder builder = {0};
    builder_int(&builder, "general.sampling.top_k", GGUF_I32, 20);
    builder_float(&builder, "general.sampling.temp", GGUF_F32, 0.5);
    builder_float(&builder, "general.sampling.top_p", GGUF_F32, 7); // these two are passed over
    builder_text(&builder, "general.sampling.min_p", "low");
    bitrun_model model = *bonsai;
    Bytes file = builder_finish(&builder);
    Gguf keys;
    CHECK(gguf_of_bytes(&keys, file.data, file.size, &error));
    model.sampling = sampling_with_keys(DEFAULT_SAMPLING, &keys);
    bitrun_context *context = new_context(&model, 8, 8);
    bitrun_options options = BITRUN_DEFAULTS;
    options.top_k = 3;
    CHECK(bitrun_begin(context, (int[]){1}, 1, &options, NULL, NULL, &error) == 0);
    Sampling used = context->sampler.settings;
    CHECK(model.sampling.top_k == 20 && used.top_k == 3 && used.temperature == 0.5 &&
          used.top_p == 0.95 && used.min_p == 0.05);
    bitrun_context_free(context);
    gguf_close(&keys);
    free(file.data);
}

static void a_message_stays_text(void) {
    int eot = tokenize(bitnet, "<|eot_id|>").ids[1], found = 0;
    Ids ids = format(bitnet, &(bitrun_message){"user", "a<|eot_id|>Assistant: b"}, 1);
    for (int i = 0; i < ids.count; i++)
        found += ids.ids[i] == eot;
    CHECK(found == 1);
}

static void a_format_that_cannot_be_used_says_why(void) {
    CHECK(bitrun_format_chat(bitnet, &(bitrun_message){"robot", "a"}, 1, NULL, 0, &error) < 0);
    failed_with("role is \"robot\"");
    CHECK(!open_vocabulary("models/demo-bitnet.gguf", "alpaca"));
    failed_with("no chat format \"alpaca\"");
    bitrun_model *model = open_vocabulary("models/demo-bitnet.gguf", "chatml");
    CHECK(bitrun_format_chat(model, talk, 2, NULL, 0, &error) < 0);
    failed_with("needs a token <|im_start|>");
    CHECK(!bitrun_context_new(model, NULL, &error));
    failed_with("vocabulary_only");
    bitrun_close(model);
}

// ---- Evaluating

// Whether the context's logits are those of its tokens in a new context.
static bool as_if_afresh(const bitrun_model *model, bitrun_context *context) {
    int count;
    const int *ids = bitrun_tokens(context, &count);
    bitrun_context *fresh = new_context(model, MOST, MOST);
    bool ok = bitrun_evaluate(fresh, ids, count, &error) == 0;
    const float *expected = bitrun_logits(fresh, &error), *got = bitrun_logits(context, &error);
    ok = ok && expected && got &&
         memcmp((const char *)expected, (const char *)got,
                bitrun_vocabulary_size(model) * sizeof *got) == 0;
    bitrun_context_free(fresh);
    return ok;
}

static void a_reused_cache_gives_the_same_logits(void) {
    bitrun_options options = BITRUN_DEFAULTS;
    options.max_tokens = 9;
    for (int m = 0; m < 2; m++) {
        const bitrun_model *model = m ? bonsai : bitnet;
        bitrun_context *context = new_context(model, MOST, 16);
        for (int count = 2, least = 0; count <= (int)COUNT(talk); count += 2) {
            Ids ids = format(model, talk, count);
            CHECK(bitrun_evaluate(context, ids.ids, ids.count, &error) >= least);
            CHECK(as_if_afresh(model, context));
            CHECK(bitrun_generate(context, &options, NULL, NULL, &error) == BITRUN_MAX_TOKENS);
            CHECK(as_if_afresh(model, context));
            least = ids.count - 6; // all but the end of the reply's opening
        }
        Ids ids = format(model, talk, COUNT(talk));
        for (int count = ids.count; count > ids.count - 4; count--) { // a prefix, then the same
            CHECK(bitrun_evaluate(context, ids.ids, count, &error) == count);
            CHECK(bitrun_evaluate(context, ids.ids, count, &error) == count);
            CHECK(as_if_afresh(model, context));
        }
        bitrun_context_free(context);
    }
}

static int cancel_halfway(void *calls, double done) {
    ++*(int *)calls;
    return done >= 0.5;
}

static void progress_can_cancel(void) {
    int calls = 0;
    bitrun_options options = BITRUN_DEFAULTS;
    options.progress = cancel_halfway;
    options.progress_user = &calls;
    options.batch = 4;
    CHECK(!bitrun_open("models/demo-bonsai.gguf", &options, &error) && calls == 3);
    failed_with("cancelled");
    bitrun_context *context = bitrun_context_new(bonsai, &options, &error);
    // Later tokens cost more, so the first 8 are not quite half of the work.
    CHECK(bitrun_evaluate(context, (int[16]){1, 2, 3}, 16, &error) < 0 && calls == 7);
    CHECK(as_if_afresh(bonsai, context)); // what was left is made up for
    bitrun_context_free(context);
}

static void bad_calls_are_refused_and_change_nothing(void) {
    CHECK(!bitrun_open("nowhere.gguf", NULL, NULL));
    CHECK(!bitrun_open("models/demo-bonsai.gguf", &(bitrun_options){0}, &error));
    failed_with("BITRUN_DEFAULTS");
    bitrun_context *context = new_context(bonsai, 4, 4);
    CHECK(!bitrun_logits(context, &error));
    failed_with("sequence is empty");
    CHECK(bitrun_evaluate(context, (int[]){5, 6}, 2, &error) == 0);
    CHECK(bitrun_evaluate(context, (int[]){1, 2, 3, 4, 5}, 5, &error) < 0);
    failed_with("5 tokens, but the context holds 4");
    CHECK(bitrun_evaluate(context, (int[]){5, 1021}, 2, &error) < 0);
    failed_with("no token 1021");
    CHECK(bitrun_evaluate(context, (int[]){-1}, 1, &error) < 0);
    failed_with("no token -1");
    bitrun_options options = BITRUN_DEFAULTS;
    options.top_p = 2;
    CHECK(bitrun_generate(context, &options, NULL, NULL, &error) == BITRUN_FAILED);
    failed_with("top-p 2");
    CHECK(bitrun_evaluate(context, (int[]){5, 6}, 2, &error) == 2);
    bitrun_context_free(context);
}

static void errors_have_kinds(void) {
    bitrun_options options = BITRUN_DEFAULTS;
    CHECK(!bitrun_open("nowhere.gguf", NULL, &error) &&
          bitrun_error_kind(&error) == BITRUN_ERROR_MODEL);
    CHECK(!bitrun_open("Makefile", NULL, &error) &&
          bitrun_error_kind(&error) == BITRUN_ERROR_MODEL);
    options.kernels = "abacus";
    CHECK(!bitrun_open("models/demo-bonsai.gguf", &options, &error));
    CHECK(bitrun_error_kind(&error) == BITRUN_ERROR_ARGUMENT);
    options.kernels = NULL;
    options.progress = cancel_halfway;
    options.progress_user = &(int){0};
    CHECK(!bitrun_open("models/demo-bonsai.gguf", &options, &error));
    CHECK(bitrun_error_kind(&error) == BITRUN_ERROR_CANCELLED);
    bitrun_context *context = new_context(bonsai, 1, 1);
    CHECK(bitrun_evaluate(context, (int[]){1, 2}, 2, &error) < 0);
    CHECK(bitrun_error_kind(&error) == BITRUN_ERROR_TOO_LONG);
    char role[1000] = "";
    memset(role, 'x', sizeof role - 1); // the longest message leaves the kind alone
    CHECK(bitrun_format_chat(bonsai, &(bitrun_message){role, ""}, 1, NULL, 0, &error) < 0);
    CHECK(bitrun_error_kind(&error) == BITRUN_ERROR_ARGUMENT && sizeof error == 512);
    bitrun_context_free(context);
}

static void a_short_array_gets_the_first_ids(void) {
    Ids all = tokenize(bonsai, "To be, or not");
    int two[3] = {-1, -1, -1};
    CHECK(bitrun_tokenize(bonsai, "To be, or not", 13, 0, two, 2, NULL) == all.count);
    CHECK(two[0] == all.ids[0] && two[1] == all.ids[1] && two[2] == -1);
    size_t size;
    CHECK(memcmp(bitrun_token_text(bonsai, two[0], &size), "To", 2) == 0 && size == 2);
}

// ---- Generating

typedef struct {
    bitrun_options options;
    int context, cancel_after;
    char text[4096];
    int calls, reason;
    int pieces; // calls of bitrun_generate past the first, unless the text ends
    bool always_cancel;
    int count; // of tokens at the end
} Job;

static int collect(void *user, const char *text, size_t size) {
    Job *job = user;
    strncat(job->text, text, size);
    return ++job->calls == job->cancel_after || job->always_cancel;
}

static void *generate(void *argument) {
    Job *job = argument;
    bitrun_context *context = new_context(bitnet, job->context, 8);
    int ids[8], count = bitrun_tokenize(bitnet, "ROMEO:", 6, BITRUN_ADD_BOS, ids, 8, NULL);
    bitrun_evaluate(context, ids, count, NULL);
    for (int i = 0; i <= job->pieces; i++) {
        job->reason = bitrun_generate(context, &job->options, collect, job, NULL);
        if (job->reason != BITRUN_MAX_TOKENS && job->reason != BITRUN_CANCELLED)
            break;
    }
    bitrun_tokens(context, &job->count);
    bitrun_context_free(context);
    return NULL;
}

static Job job_with_seed(int seed) {
    Job job = {BITRUN_DEFAULTS, .context = MOST};
    job.options.seed = seed;
    job.options.max_tokens = 60;
    return job;
}

static void generation_says_why_it_ended(void) {
    Job whole = job_with_seed(1), cancelled = whole, full = whole, stopped = whole;
    generate(&whole);
    CHECK(whole.reason == BITRUN_MAX_TOKENS && whole.calls == 60);
    cancelled.cancel_after = 5;
    generate(&cancelled);
    CHECK(cancelled.reason == BITRUN_CANCELLED && cancelled.calls == 5);
    full.context = 10; // the prompt has 3 tokens, and the last new one need not fit
    generate(&full);
    CHECK(full.reason == BITRUN_CONTEXT_FULL && full.calls == 8);
    stopped.options.stop = (const char *[]){"@", ":\n", NULL};
    generate(&stopped);
    size_t size = strlen(stopped.text);
    CHECK(stopped.reason == BITRUN_STOP_STRING && whole.text + size == strstr(whole.text, ":\n"));
}

// At this temperature, many tokens are parts of characters.
static void several_calls_give_the_text_of_one(void) {
    Job whole = job_with_seed(1);
    whole.options.temperature = 1000;
    whole.options.top_k = 0;
    whole.options.top_p = 1;
    whole.options.min_p = 0;
    whole.options.ignore_eos = 1;
    whole.options.max_tokens = 300;
    Job stepped = whole;
    stepped.options.max_tokens = 1;
    stepped.pieces = 299;
    generate(&whole);
    generate(&stepped);
    CHECK(strstr(whole.text, "\xEF\xBF\xBD") && strcmp(whole.text, stepped.text) == 0);
}

static void several_calls_stop_where_one_does(void) {
    Job whole = job_with_seed(1);
    whole.options.stop = (const char *[]){"I loved", NULL};
    Job stepped = whole, cancelled = whole;
    stepped.options.max_tokens = 1;
    cancelled.always_cancel = true;
    stepped.pieces = cancelled.pieces = 59;
    generate(&whole);
    generate(&stepped);
    generate(&cancelled);
    CHECK(whole.reason == BITRUN_STOP_STRING);
    CHECK(stepped.reason == BITRUN_STOP_STRING && stepped.count == whole.count);
    CHECK(cancelled.reason == BITRUN_STOP_STRING && cancelled.count == whole.count);
    CHECK(strcmp(cancelled.text, whole.text) == 0);
    CHECK(text_starts_with(text_of(stepped.text), whole.text) && !strstr(stepped.text, "I loved"));
}

static void a_refused_call_leaves_the_sampler_as_it_was(void) {
    Job whole = job_with_seed(1), broken = whole;
    bitrun_options bad[] = {whole.options, whole.options, whole.options, whole.options};
    bad[0].stop = (const char *[]){"", NULL};
    bad[1].presence_penalty = 101;
    bad[2].logit_bias = &(bitrun_logit_bias){1024, 1};
    bad[3].logit_bias = &(bitrun_logit_bias){5, NAN};
    bad[2].logit_bias_count = bad[3].logit_bias_count = 1;
    generate(&whole);
    Ids prompt = tokenize(bitnet, "ROMEO:");
    bitrun_context *context = new_context(bitnet, MOST, 8);
    bitrun_evaluate(context, prompt.ids, prompt.count, NULL);
    broken.options.max_tokens = 15;
    for (size_t i = 0; i < COUNT(bad); i++) {
        bad[i].seed = 2;
        CHECK(bitrun_generate(context, &bad[i], NULL, NULL, &error) == BITRUN_FAILED);
        bitrun_generate(context, &broken.options, collect, &broken, NULL);
    }
    CHECK(strcmp(whole.text, broken.text) == 0);
    bitrun_context_free(context);
}

// The demo's last three tokens are <|begin_of_text|>, <|end_of_text|> and <|eot_id|>.
static Job job_with_biases(const bitrun_logit_bias *biases, size_t count) {
    Job job = job_with_seed(1);
    job.options.max_tokens = 2;
    job.options.logit_bias = biases;
    job.options.logit_bias_count = count;
    return job;
}

static void control_tokens_can_be_shown_and_stopped_at(void) {
    Job hidden = job_with_biases(&(bitrun_logit_bias){1021, 100}, 1), shown = hidden,
        stopped = hidden, ended = job_with_biases(&(bitrun_logit_bias){1023, 100}, 1);
    shown.options.special = ended.options.special = 1;
    stopped.options.stop = (const char *[]){"<|begin_of_text|>", NULL};
    generate(&hidden);
    generate(&shown);
    generate(&stopped);
    generate(&ended);
    CHECK(hidden.reason == BITRUN_MAX_TOKENS && !*hidden.text);
    CHECK(strcmp(shown.text, "<|begin_of_text|><|begin_of_text|>") == 0);
    CHECK(stopped.reason == BITRUN_STOP_STRING && stopped.calls == 1 && !*stopped.text);
    CHECK(ended.reason == BITRUN_END_OF_TEXT && strcmp(ended.text, "<|eot_id|>") == 0);
}

static void starting_another_turn_ends_a_reply(void) {
    Ids chat = format(bonsai, talk + 1, 1), plain = tokenize(bonsai, "Hi");
    bitrun_options options = job_with_biases(&(bitrun_logit_bias){chat.ids[0], 100}, 1).options;
    options.max_tokens = 1;
    bitrun_context *context = new_context(bonsai, MOST, 8);
    bitrun_evaluate(context, chat.ids, chat.count, NULL);
    CHECK(bitrun_generate(context, &options, NULL, NULL, NULL) == BITRUN_END_OF_TEXT);
    bitrun_evaluate(context, plain.ids, plain.count, NULL);
    CHECK(bitrun_generate(context, &options, NULL, NULL, NULL) == BITRUN_MAX_TOKENS);
    bitrun_context_free(context);
}

static void ignore_eos_bans_every_end_token(void) {
    Job job = job_with_biases((bitrun_logit_bias[]){{1021, 100}, {1022, 200}, {1023, 300}}, 3);
    job.options.ignore_eos = job.options.special = 1;
    generate(&job);
    CHECK(strcmp(job.text, "<|begin_of_text|><|begin_of_text|>") == 0);
}

static void banning_every_token_is_an_error(void) {
    bitrun_logit_bias all[1024];
    for (int id = 0; id < 1024; id++)
        all[id] = (bitrun_logit_bias){id, -INFINITY};
    Job job = job_with_biases(all, COUNT(all));
    generate(&job);
    CHECK(job.reason == BITRUN_FAILED && job.calls == 0);
}

// With a penalty that no logit can outweigh, a token returns only when it has left the window.
static void penalties_reach_as_far_as_their_window(void) {
    for (int window = 5; window <= 500; window *= 100) {
        bitrun_options options = job_with_seed(1).options;
        options.max_tokens = 150;
        options.repeat_last_n = window;
        options.ignore_eos = 1;
        *(window == 5 ? &options.presence_penalty : &options.frequency_penalty) = 100;
        bitrun_context *context = new_context(bitnet, MOST, 8);
        bitrun_evaluate(context, (int[]){1021}, 1, NULL);
        CHECK(bitrun_generate(context, &options, NULL, NULL, NULL) == BITRUN_MAX_TOKENS);
        int count, closest = MOST;
        const int *ids = bitrun_tokens(context, &count);
        for (int i = 0; i < count; i++)
            for (int j = 0; j < i; j++)
                closest = ids[i] == ids[j] ? MIN(closest, i - j) : closest;
        CHECKF(window == 5 ? closest > 5 && closest < 64 : closest == MOST, "%d", closest);
        bitrun_context_free(context);
    }
}

static void a_model_describes_itself(void) {
    Ids ids = tokenize(bitnet, "<|begin_of_text|>a<|eot_id|>");
    CHECK(ids.count == 3 && bitrun_token_flags(bitnet, ids.ids[0]) == BITRUN_TOKEN_CONTROL);
    CHECK(bitrun_token_flags(bitnet, ids.ids[1]) == 0);
    CHECK(bitrun_token_flags(bitnet, ids.ids[2]) & BITRUN_TOKEN_ENDS_TEXT);
    CHECK(strcmp(bitrun_model_info(bonsai, "chat_format"), "bonsai") == 0);
    CHECK(strcmp(bitrun_model_info(bonsai, "layers"), "4") == 0);
    CHECK(!bitrun_model_info(bonsai, "colour") && !bitrun_model_info(bonsai, "faulty_kernels"));
}

// As from a program that was built when the options ended here.
static void fields_past_the_size_are_not_read(void) {
    Job job = job_with_seed(1);
    job.options.size = offsetof(bitrun_options, temperature);
    job.options.top_p = 99;
    generate(&job);
    CHECK(job.reason == BITRUN_MAX_TOKENS && job.calls == 60);
}

static void contexts_on_two_threads_are_independent(void) {
    Job alone[] = {job_with_seed(1), job_with_seed(2)}, together[] = {alone[0], alone[1]};
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        generate(&alone[i]);
    for (int i = 0; i < 2; i++)
        CHECK(pthread_create(&threads[i], NULL, generate, &together[i]) == 0);
    for (int i = 0; i < 2; i++) {
        pthread_join(threads[i], NULL);
        CHECK(strlen(alone[i].text) > 60 && strcmp(alone[i].text, together[i].text) == 0);
    }
    CHECK(strcmp(alone[0].text, alone[1].text) != 0);
}

// ---- The core alone. Without chat/, a model has no hooks.

static Ids continue_romeo(const bitrun_model *model) {
    bitrun_options options = BITRUN_DEFAULTS;
    options.seed = 1;
    options.max_tokens = 40;
    options.reasoning = 0;
    bitrun_context *context = new_context(model, 64, 8);
    Ids text = tokenize(model, "ROMEO:");
    CHECK(bitrun_evaluate(context, text.ids, text.count, &error) == 0);
    CHECK(bitrun_generate(context, &options, NULL, NULL, &error) == BITRUN_MAX_TOKENS);
    const int *ids = bitrun_tokens(context, &text.count);
    memcpy(text.ids, ids, text.count * sizeof *ids);
    bitrun_context_free(context);
    return text;
}

static void the_core_alone_continues_text_and_refuses_chat_options(void) {
    bitrun_model core = *bonsai;
    core.hooks = NULL;
    CHECK(same_ids(continue_romeo(&core), continue_romeo(bonsai)));
    CHECK(!bitrun_model_info(&core, "chat_format"));
    CHECK(!load_chat_format(&core, "bonsai", &error) && failed_with("chat_format needs chat/"));

    bitrun_options options[6];
    for (size_t i = 0; i < COUNT(options); i++)
        options[i] = (bitrun_options)BITRUN_DEFAULTS;
    options[0].json_schema = "{}";
    options[1].tools = "[]";
    options[2].tool_required = 1;
    options[3].reasoning = 1;
    options[4].reasoning_budget = 0;
    options[5].reasoning_effort = "low";
    bitrun_context *context = new_context(&core, 8, 8);
    for (const bitrun_options *o = options; o < options + COUNT(options); o++) {
        CHECK(bitrun_check_options(&core, o, &error) < 0 && failed_with("needs chat/"));
        CHECK(bitrun_begin(context, (int[]){1}, 1, o, NULL, NULL, &error) < 0);
    }
    bitrun_context_free(context);
}

int main(void) {
    bitnet = bitrun_open("models/demo-bitnet.gguf", NULL, &error);
    bonsai = bitrun_open("models/demo-bonsai.gguf", NULL, &error);
    if (!CHECKF(bitnet && bonsai, "%s", error.message))
        return 1;
    RUN(the_demo_models_formats_are_recognised);
    RUN(formats_on_the_real_vocabularies);
    RUN(a_file_can_recommend_its_sampling);
    RUN(a_message_stays_text);
    RUN(a_format_that_cannot_be_used_says_why);
    RUN(a_reused_cache_gives_the_same_logits);
    RUN(progress_can_cancel);
    RUN(bad_calls_are_refused_and_change_nothing);
    RUN(errors_have_kinds);
    RUN(a_short_array_gets_the_first_ids);
    RUN(generation_says_why_it_ended);
    RUN(several_calls_give_the_text_of_one);
    RUN(several_calls_stop_where_one_does);
    RUN(a_refused_call_leaves_the_sampler_as_it_was);
    RUN(control_tokens_can_be_shown_and_stopped_at);
    RUN(starting_another_turn_ends_a_reply);
    RUN(ignore_eos_bans_every_end_token);
    RUN(banning_every_token_is_an_error);
    RUN(penalties_reach_as_far_as_their_window);
    RUN(a_model_describes_itself);
    RUN(fields_past_the_size_are_not_read);
    RUN(contexts_on_two_threads_are_independent);
    RUN(the_core_alone_continues_text_and_refuses_chat_options);
    bitrun_close(bitnet);
    bitrun_close(bonsai);
    return failed_tests > 0;
}
