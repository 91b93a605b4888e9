// bitrun_embed, as a server would use it. test_embed.sh compares its vectors with transformers'.
#include "engine/context.h"
#include "tests/helpers/test.h"

#include <math.h>

enum { SIZE = 128 };

#define FOLDER "tests/fixtures/embedding/"
#define MODEL FOLDER "model.gguf"

static bitrun_error error;
static bitrun_model *model;
static int passes, cancel_at;

// In this vocabulary each digit is a token, and so is " the".
static const char *const texts[] = {"123", "", "1234567 the", "<|im_end|>"};

static int count_passes(void *user, double done) {
    (void)user;
    passes += done < 1;
    return passes == cancel_at;
}

static bitrun_context *new_context(const bitrun_model *owner, int size, int batch) {
    bitrun_options options = BITRUN_DEFAULTS;
    options.context = size;
    options.batch = batch;
    options.progress = count_passes;
    bitrun_context *context = bitrun_context_new(owner, &options, NULL);
    if (!context)
        abort();
    passes = 0;
    cancel_at = -1;
    return context;
}

static bool failed_with(int kind, const char *cause) {
    return CHECKF(bitrun_error_kind(&error) == kind && strstr(error.message, cause), "%s",
                  error.message);
}

static void texts_share_a_pass_and_their_tokens_are_counted(void) {
    float vectors[4][SIZE];
    bitrun_context *context = new_context(model, 256, 128);
    CHECK(strcmp(bitrun_model_info(model, "embedding_size"), "128") == 0);
    CHECK(bitrun_embed(context, texts, 4, vectors[0], &error) == 4 + 1 + 9 + 11);
    CHECK(passes == 1);
    CHECK(bitrun_embed(context, NULL, 0, NULL, NULL) == 0);
    CHECK(bitrun_embed(context, texts, -1, vectors[0], NULL) == -1);
    bitrun_context_free(context);
}

static void short_texts_share_passes_with_a_long_one(void) {
    char digits[201] = "";
    const char *long_text = memset(digits, '7', 200);
    float alone[5][SIZE], together[5][SIZE];
    bitrun_context *contexts[2] = {new_context(model, 256, 48)};
    contexts[1] = bitrun_context_share(contexts[0], NULL, NULL);
    CHECK(bitrun_embed(contexts[0], &long_text, 1, alone[4], NULL) > 0 &&
          bitrun_embed(contexts[0], texts, 4, alone[0], NULL) > 0);
    int reasons[2], steps = 1;
    CHECK(bitrun_begin_embedding(contexts[0], &long_text, 1, together[4], NULL) == 201);
    CHECK(bitrun_begin_embedding(contexts[1], texts, 4, together[0], NULL) == 25);
    CHECK(bitrun_step(contexts, 2, reasons, NULL) == 1 && reasons[1] == BITRUN_END_OF_TEXT);
    for (; reasons[0] == BITRUN_RUNNING; steps++)
        bitrun_step(contexts, 2, reasons, NULL);
    CHECK(steps == DIVIDE_UP(201 + 25, 48) &&
          memcmp((void *)alone, (void *)together, sizeof alone) == 0);
    bitrun_context_free(contexts[0]);
    bitrun_context_free(contexts[1]);
}

static void a_long_text_is_named_before_any_work(void) {
    float vectors[3][SIZE];
    bitrun_context *context = new_context(model, 8, 128);
    CHECK(bitrun_embed(context, texts, 3, vectors[0], &error) == -1 && passes == 0);
    failed_with(BITRUN_ERROR_TOO_LONG,
                "text 3 of 3: the text has 9 tokens, but the context holds 8");
    bitrun_context_free(context);
}

static void a_cancelled_call_leaves_no_trace(void) {
    float first[4][SIZE], again[4][SIZE];
    bitrun_context *context = new_context(model, 256, 3);
    CHECK(bitrun_embed(context, texts, 4, first[0], &error) > 0);
    cancel_at = passes + 4;
    CHECK(bitrun_embed(context, texts, 4, again[0], &error) == -1);
    failed_with(BITRUN_ERROR_CANCELLED, "cancelled");
    cancel_at = -1;
    CHECK(bitrun_embed(context, texts, 4, again[0], &error) > 0);
    CHECK(memcmp((char *)first, (char *)again, sizeof first) == 0);
    bitrun_context_free(context);
}

// means.txt has a line for each of texts.txt, computed in floats.
static void check_mean(const float *vector, FILE *means) {
    char line[4096], *next = line;
    double cosine = 0;
    if (!CHECK(fgets(line, sizeof line, means)))
        return;
    for (int i = 0; i < SIZE; i++)
        cosine += vector[i] * strtod(next + 1, &next);
    CHECKF(cosine > 0.9995 && cosine < 1.00001, "the cosine is %f", cosine);
}

static void mean_pooling_is_right_and_the_same_in_any_batch(void) {
    enum { TEXTS = 12 };
    static char lines[TEXTS][1024];
    const char *list[TEXTS];
    float first[TEXTS][SIZE], again[TEXTS][SIZE];
    bitrun_options options = BITRUN_DEFAULTS;
    options.mean_pooling = 1;
    bitrun_model *pooling = bitrun_open(MODEL, &options, &error);
    FILE *file = fopen(FOLDER "texts.txt", "rb"), *means = fopen(FOLDER "means.txt", "rb");
    if (!pooling || !file || !means)
        abort();
    bitrun_context *alone = new_context(pooling, 256, 256);
    for (int i = 0; i < TEXTS; i++) {
        CHECK(fgets(lines[i], sizeof lines[i], file));
        lines[i][strcspn(lines[i], "\n")] = 0;
        list[i] = lines[i];
        CHECK(bitrun_embed(alone, list + i, 1, first[i], &error) > 0);
        check_mean(first[i], means);
    }
    for (int batch = 1; batch <= 512; batch *= 8) {
        bitrun_context *together = new_context(pooling, 512, batch);
        CHECK(bitrun_embed(together, list, TEXTS, again[0], &error) > 0);
        CHECKF(memcmp((char *)first, (char *)again, sizeof first) == 0, "batch %d", batch);
        bitrun_context_free(together);
    }
    fclose(file);
    fclose(means);
    bitrun_context_free(alone);
    bitrun_close(pooling);
}

static void the_overwritten_cache_is_not_reused(void) {
    float vector[SIZE];
    bitrun_context *context = new_context(model, 64, 128);
    CHECK(bitrun_evaluate(context, (int[]){1, 2, 3}, 3, &error) == 0);
    CHECK(bitrun_embed(context, texts, 1, vector, &error) == 4);
    CHECK(bitrun_evaluate(context, (int[]){1, 2, 3}, 3, &error) == 0);
    bitrun_context_free(context);
}

static void each_kind_of_model_refuses_the_other_work(void) {
    bitrun_context *context = new_context(model, 64, 128);
    CHECK(bitrun_evaluate(context, (int[]){1}, 1, &error) == 0);
    CHECK(bitrun_generate(context, NULL, NULL, NULL, &error) == BITRUN_FAILED);
    failed_with(BITRUN_ERROR_ARGUMENT, "this is an embedding model");
    CHECK(!bitrun_logits(context, &error));
    bitrun_context_free(context);

    bitrun_model *writer = bitrun_open("models/demo-bonsai.gguf", NULL, &error);
    context = new_context(writer, 64, 128);
    CHECK(!bitrun_model_info(writer, "embedding_size"));
    CHECK(bitrun_embed(context, texts, 1, NULL, &error) == -1);
    failed_with(BITRUN_ERROR_ARGUMENT, "vectors need an embedding model");
    bitrun_context_free(context);
    bitrun_close(writer);
}

// This spoils the model, so it comes last.
static void damaged_weights_give_no_vector(void) {
    float vector[SIZE];
    bitrun_context *context = new_context(model, 64, 128);
    ((float *)model->model.output_norm)[5] = NAN;
    CHECK(bitrun_embed(context, texts, 1, vector, &error) == -1);
    failed_with(BITRUN_ERROR_MODEL, "weights are damaged");
    bitrun_context_free(context);
}

int main(void) {
    if (!(model = bitrun_open(MODEL, NULL, &error)))
        return 1;
    RUN(texts_share_a_pass_and_their_tokens_are_counted);
    RUN(short_texts_share_passes_with_a_long_one);
    RUN(a_long_text_is_named_before_any_work);
    RUN(a_cancelled_call_leaves_no_trace);
    RUN(mean_pooling_is_right_and_the_same_in_any_batch);
    RUN(the_overwritten_cache_is_not_reused);
    RUN(each_kind_of_model_refuses_the_other_work);
    RUN(damaged_weights_give_no_vector);
    bitrun_close(model);
    return failed_tests > 0;
}
