// bitrun_save, bitrun_restore and bitrun_copy. tests/cli/test_prompt_cache.sh has the file of the
// command line.
#include "tests/helpers/saved.h"
#include "tests/helpers/test.h"

enum { TOKENS = 700, CONTEXT = 1024 };

static const char *const paths[] = {"models/demo-bitnet.gguf", RECURRENT_MODEL};

static bitrun_model *model;
static int ids[CONTEXT];
static KvTypes types; // of new contexts

static void open_model(const char *path, int no_mmap) {
    bitrun_options options = BITRUN_DEFAULTS;
    options.no_mmap = no_mmap;
    bitrun_close(model);
    if (!(model = bitrun_open(path, &options, NULL)))
        abort();
    for (int i = 0; i < CONTEXT; i++)
        ids[i] = 40 + i * 7 % 50;
}

static bitrun_context *context_with(int size, int evaluated) {
    bitrun_options options = BITRUN_DEFAULTS;
    options.context = size;
    options.threads = 1;
    options.cache_type_k = types.int8_keys;
    options.cache_type_v = types.int8_values;
    bitrun_context *context = bitrun_context_new(model, &options, NULL);
    if (!context || (evaluated > 0 && bitrun_evaluate(context, ids, evaluated, NULL) != 0))
        abort();
    return context;
}

static Buffer saved_tokens(int count) {
    bitrun_context *context = context_with(CONTEXT, count);
    Buffer saved = save_to_memory(context);
    bitrun_context_free(context);
    return saved;
}

// Returns the tokens that were reused, after checking the logits against those of a new context.
static int reuse(bitrun_context *context, int count) {
    bitrun_context *fresh = context_with(CONTEXT, count);
    int reused = bitrun_evaluate(context, ids, count, NULL);
    const float *expected = bitrun_logits(fresh, NULL), *got = bitrun_logits(context, NULL);
    size_t size = bitrun_vocabulary_size(model) * sizeof(float);
    CHECK(got && memcmp((const void *)expected, (const void *)got, size) == 0);
    bitrun_context_free(fresh);
    return reused;
}

static void a_restored_sequence_gives_the_same_bits(void) {
    for (size_t i = 0; i < COUNT(paths); i++) {
        open_model(paths[i], false);
        Buffer saved = saved_tokens(TOKENS);
        open_model(paths[i], true);
        bitrun_context *context = context_with(CONTEXT, 90);
        CHECK(bitrun_restore(context, saved.data, saved.size, NULL) == TOKENS);
        CHECK(reuse(context, TOKENS + 9) == TOKENS);

        // Another question follows the same document. A recurrent state has a checkpoint before it.
        CHECK(bitrun_restore(context, saved.data, saved.size, NULL) == TOKENS);
        ids[TOKENS - 20]++;
        CHECK(reuse(context, TOKENS) == (i == 0 ? TOKENS - 20 : TOKENS - 1 - 128));
        bitrun_context_free(context);
        free(saved.data);
    }
}

static void a_smaller_context_takes_the_start(void) {
    for (size_t i = 0; i < COUNT(paths); i++) {
        open_model(paths[i], false);
        Buffer saved = saved_tokens(TOKENS);
        bitrun_context *context = context_with(600, 0);
        CHECK(bitrun_restore(context, saved.data, saved.size, NULL) == 600);
        CHECK(reuse(context, 600) == (i == 0 ? 600 : TOKENS - 1 - 128));
        bitrun_context_free(context);
        free(saved.data);
    }
}

// The two checkpoints of the saved sequence are before its last token and 128 tokens earlier.
static void a_context_with_fewer_checkpoints_takes_the_latest(void) {
    open_model(RECURRENT_MODEL, false);
    Buffer saved = saved_tokens(TOKENS);
    bitrun_context *context = context_with(CONTEXT, 0);
    context->sequence.checkpoint_limit = 1;
    CHECK(bitrun_restore(context, saved.data, saved.size, NULL) == TOKENS);
    CHECK(context->sequence.checkpoint_count == 1 && reuse(context, TOKENS) == TOKENS - 1);
    bitrun_context_free(context);
    free(saved.data);
}

static void a_copy_gives_the_same_bits(void) {
    for (size_t i = 0; i < COUNT(paths); i++) {
        open_model(paths[i], false);
        bitrun_context *from = context_with(CONTEXT, 200), *to = context_with(CONTEXT, 30);
        CHECK(bitrun_copy(to, from, NULL) == 200);
        CHECK(bitrun_copy(to, to, NULL) == -1);
        bitrun_context_free(from);
        CHECK(reuse(to, 209) == 200);
        bitrun_context_free(to);
    }
}

// A recurrent state has its checkpoint 128 tokens before the last.
static void a_prefix_is_copied_as_far_as_it_can_be_reused(void) {
    for (size_t i = 0; i < COUNT(paths); i++) {
        open_model(paths[i], false);
        bitrun_context *from = context_with(CONTEXT, TOKENS), *to = context_with(CONTEXT, 30);
        CHECK(bitrun_copy_prefix(to, from, ids, TOKENS + 9, NULL) == TOKENS &&
              reuse(to, TOKENS + 9) == TOKENS);
        ids[TOKENS - 20]++;
        int expected = i == 0 ? TOKENS - 20 : TOKENS - 1 - 128;
        CHECK(bitrun_copy_prefix(to, from, ids, TOKENS, NULL) == expected &&
              reuse(to, TOKENS) == expected);
        CHECK(bitrun_copy_prefix(to, from, (int[]){1, 2}, 2, NULL) == 0 &&
              reuse(to, TOKENS + 1) == TOKENS);
        bitrun_context_free(from);
        bitrun_context_free(to);
    }
}

static void the_state_is_kept_only_for_the_same_cache_types(void) {
    for (int i = 0; i < 4 * 4 * (int)COUNT(paths); i++) {
        int before = i % 4, after = i / 4 % 4;
        open_model(paths[i / 16], false);
        types = (KvTypes){before % 2, before / 2};
        bitrun_context *from = context_with(CONTEXT, 70);
        Buffer saved = save_to_memory(from);
        types = (KvTypes){after % 2, after / 2};
        bitrun_context *to = context_with(CONTEXT, 3);
        CHECK(bitrun_restore(to, saved.data, saved.size, NULL) == 70);
        int count;
        CHECK(memcmp(bitrun_tokens(to, &count), ids, 70 * sizeof *ids) == 0 && count == 70);
        CHECKF(reuse(to, 72) == (before == after ? 70 : 0), "case %d", i);
        CHECK(bitrun_copy(to, from, NULL) == 70);
        CHECKF(reuse(to, 72) == (before == after ? 70 : 0), "case %d", i);
        bitrun_context_free(from);
        bitrun_context_free(to);
        free(saved.data);
    }
    types = (KvTypes){0};
}

static void generated_tokens_are_saved_too(void) {
    for (size_t i = 0; i < COUNT(paths); i++) {
        open_model(paths[i], false);
        bitrun_context *first = context_with(CONTEXT, 60), *second = context_with(CONTEXT, 0);
        bitrun_options options = BITRUN_DEFAULTS;
        options.max_tokens = 30;
        options.seed = options.ignore_eos = 1;
        CHECK(bitrun_generate(first, &options, NULL, NULL, NULL) == BITRUN_MAX_TOKENS);
        Buffer saved = save_to_memory(first);
        CHECK(bitrun_restore(second, saved.data, saved.size, NULL) == 90);
        int count;
        memcpy(ids, bitrun_tokens(first, &count), 90 * sizeof *ids);
        CHECK(reuse(second, 95) == bitrun_reusable(first, ids, 95));
        bitrun_context_free(first);
        bitrun_context_free(second);
        free(saved.data);
    }
}

static bool is_refused(bitrun_context *context, Buffer saved, size_t size, const char *cause) {
    Error error;
    return bitrun_restore(context, saved.data, size, &error) < 0 && strstr(error.message, cause);
}

static void damage_is_found_and_changes_nothing(void) {
    for (size_t i = 0; i < COUNT(paths); i++) {
        open_model(paths[i], false);
        Buffer saved = saved_tokens(40);
        bitrun_context *context = context_with(CONTEXT, 70);
        for (size_t at = 0; at < saved.size; at += at < 100 ? 1 : 1 + (saved.size - at) / 20) {
            ((uint8_t *)saved.data)[at] ^= 1 << at % 8;
            CHECKF(is_refused(context, saved, saved.size, ""), "a flipped bit at %zu", at);
            ((uint8_t *)saved.data)[at] ^= 1 << at % 8;
            CHECKF(is_refused(context, saved, at, at < 16 ? "no saved" : "cut short"), "%zu", at);
        }
        CHECK(is_refused(context, saved, saved.size + 1, "checksum"));
        saved.data[16] = 3;
        CHECK(is_refused(context, saved, saved.size, "version 3"));
        CHECK(reuse(context, 75) == 70);
        bitrun_context_free(context);
        free(saved.data);
    }
}

static void a_right_checksum_does_not_excuse_wrong_numbers(void) {
    enum {
        COUNT_AT = 20,
        POSITION_AT = 32,
        CHECKPOINTS_AT = 36,
        FIRST_AT = 40,
        KEY_TYPE_AT = 56,
        VALUE_TYPE_AT = 60,
        IDS_AT = 64
    };
    const uint32_t cases[][2] = {{COUNT_AT, 39},      {COUNT_AT, ~0U}, {POSITION_AT, 41},
                                 {CHECKPOINTS_AT, 5}, {FIRST_AT, 0},   {FIRST_AT, 41},
                                 {IDS_AT, 1000000},   {IDS_AT, ~0U},   {KEY_TYPE_AT, 2},
                                 {VALUE_TYPE_AT, ~0U}};
    open_model(RECURRENT_MODEL, false);
    bitrun_context *context = context_with(CONTEXT, 0);
    for (size_t i = 0; i < COUNT(cases); i++) {
        Buffer saved = saved_tokens(40);
        mend_checksum(model, saved);
        CHECK(bitrun_restore(context, saved.data, saved.size, NULL) == 40);
        memcpy(saved.data + cases[i][0], &cases[i][1], sizeof(uint32_t));
        mend_checksum(model, saved);
        CHECKF(is_refused(context, saved, saved.size, "damaged"), "case %zu", i);
        CHECKF(!is_refused(context, saved, saved.size, "checksum"), "case %zu", i);
        free(saved.data);
    }
    bitrun_context_free(context);
}

static int fail_to_write(void *calls_left, const void *bytes, size_t size) {
    (void)bytes, (void)size;
    return (*(int *)calls_left)-- == 0;
}

// The header, the ids, the KV cache and the checksum.
static void a_failed_write_fails_the_save(void) {
    open_model(paths[0], false);
    bitrun_context *context = context_with(CONTEXT, 5);
    for (int good_calls = 0; good_calls <= 4; good_calls++)
        CHECK(bitrun_save(context, fail_to_write, &(int){good_calls}, NULL) ==
              (good_calls < 4 ? -1 : 5));
    bitrun_context_free(context);
}

int main(void) {
    RUN(a_restored_sequence_gives_the_same_bits);
    RUN(a_smaller_context_takes_the_start);
    RUN(a_context_with_fewer_checkpoints_takes_the_latest);
    RUN(a_copy_gives_the_same_bits);
    RUN(a_prefix_is_copied_as_far_as_it_can_be_reused);
    RUN(the_state_is_kept_only_for_the_same_cache_types);
    RUN(generated_tokens_are_saved_too);
    RUN(damage_is_found_and_changes_nothing);
    RUN(a_right_checksum_does_not_excuse_wrong_numbers);
    RUN(a_failed_write_fails_the_save);
    bitrun_close(model);
    return failed_tests > 0;
}
