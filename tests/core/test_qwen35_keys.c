// The keys and tensors of qwen35 and rotated files. Each case loads a copy of a fixture with a few
// changes, which must either give the same logits or be refused with a line that names the cause.
#include "tests/helpers/exercise.h"
#include "tests/helpers/gguf_builder.h"
#include "tests/helpers/test.h"

#define ROTATION "prism.hadamard."
#define RECURRENT "qwen35.attention.recurrent_layers"

// In each, layer 0 is a delta-net and layer 1 has attention. The widths are 128 and 512.
static const char unrotated[] = "tests/fixtures/qwen35/tiniest-qwen35.gguf";
static const char version_1[] =
    "tests/fixtures/qwen35/tiniest-bonsai2-untied-mtp-sharp-pq2_0-code3.gguf";
static const char version_2[] = "tests/fixtures/qwen35/tiniest-bonsai2.gguf";

enum { SIGNS = 128 + 512, VOCABULARY = 287 };

static Error error;

// ---- The copy. Cases put their keys and tensors into `copy`, and the fixture's others follow.

static Builder copy;
static const char *left_out[4];
static size_t left_out_count;

// Leaves out a key or a tensor, and gives its name back, so that another can take its place.
static const char *drop(const char *name) {
    require(left_out_count < COUNT(left_out), "the changes fit");
    return left_out[left_out_count++] = name;
}

static bool is_dropped(const char *name) {
    for (size_t i = 0; i < left_out_count; i++)
        if (strcmp(name, left_out[i]) == 0)
            return true;
    return false;
}

static void set_int(const char *name, int value) {
    builder_int(&copy, drop(name), GGUF_I32, value);
}

static void set_text(const char *name, const char *value) {
    builder_text(&copy, drop(name), value);
}

static void set_array(const char *name, GgufType type, const void *values, size_t count) {
    builder_array(&copy, drop(name), type, values, count);
}

static void set_names(const char *key, const char *first, const char *second) {
    set_array(key, GGUF_STRING, (const char *[]){first, second}, second ? 2 : 1);
}

// All signs are plus, but for the last.
static void set_signs(size_t count, int32_t last) {
    int32_t signs[SIGNS + 1];
    for (size_t i = 0; i < count; i++)
        signs[i] = i + 1 < count ? 1 : last;
    set_array(ROTATION "sign_values", GGUF_I32, signs, count);
}

static void set_tensor(const char *name, uint32_t type, uint64_t columns, uint64_t rows) {
    builder_tensor(&copy, drop(name), type, 2, (uint64_t[]){columns, rows}, NULL,
                   (size_t)(columns * rows * sizeof(float)));
}

static void copy_key(const GgufKey *key) {
    char name[KEY_SIZE];
    snprintf(name, sizeof name, "%.*s", TEXT_ARGS(key->name));
    if (is_dropped(name))
        return;
    builder_key(&copy, name, key->is_array ? GGUF_ARRAY : key->type);
    if (key->is_array) {
        bytes_uint(&copy.keys, key->type, 4);
        bytes_uint(&copy.keys, key->count, 8);
    }
    const uint8_t *cursor = key->data;
    if (key->type == GGUF_STRING)
        for (size_t i = 0; i < key->count; i++)
            bytes_text(&copy.keys, gguf_next_text(&cursor));
    else
        bytes_add(&copy.keys, cursor, key->count * builder_value_size(key->type));
}

static void copy_tensor(File *file, const GgufTensor *tensor) {
    char name[KEY_SIZE];
    snprintf(name, sizeof name, "%.*s", TEXT_ARGS(tensor->name));
    if (!is_dropped(name))
        builder_tensor(&copy, name, tensor->type, 2, tensor->shape,
                       file_view(file, tensor->offset, tensor->size, &error), (size_t)tensor->size);
}

static Bytes finish_copy(const char *path) {
    Model model = {0};
    require(file_open(&model.file, path, true, &error) && model_parse(&model, &error),
            error.message);
    for (size_t i = 0; i < model.gguf.key_count; i++)
        copy_key(&model.gguf.keys[i]);
    for (size_t i = 0; i < model.gguf.tensor_count; i++)
        copy_tensor(&model.file, &model.gguf.tensors[i]);
    model_close(&model);
    left_out_count = 0;
    return builder_finish(&copy);
}

// ---- Running it

static Cpu cpu;

typedef struct {
    uint32_t bits[VOCABULARY];
} Logits;

static bool evaluate(bitrun_model *model, Logits *out) {
    bitrun_options options = BITRUN_DEFAULTS;
    options.context = 8;
    options.threads = 1;
    bitrun_context *context = bitrun_context_new(model, &options, &error);
    bool ok = context && bitrun_evaluate(context, (int[]){3, 141, 59, 265}, 4, &error) >= 0;
    const float *logits = ok ? bitrun_logits(context, &error) : NULL;
    if (logits)
        memcpy(out, logits, sizeof *out);
    bitrun_context_free(context);
    return logits != NULL;
}

static bool run_copy(const char *path, Logits *logits) {
    Bytes file = finish_copy(path);
    bitrun_model *model;
    bool ok = open_bytes(&model, file.data, file.size, &error) &&
              exercise_weights(model, cpu, &error) && evaluate(model, logits);
    close_bytes(model);
    free(file.data);
    return ok;
}

static Logits logits_of(const char *path) {
    Logits logits = {0};
    bool ran = run_copy(path, &logits);
    CHECKF(ran, "%s", error.message);
    return logits;
}

static bool gives(const char *path, const Logits *expected) {
    Logits logits = logits_of(path);
    return memcmp(&logits, expected, sizeof logits) == 0;
}

static void check_refused(const char *path, const char *cause) {
    if (CHECKF(!run_copy(path, &(Logits){0}), "it ran, instead of \"%s\"", cause))
        CHECKF(strstr(error.message, cause) && !strchr(error.message, '\n'), "\"%s\" lacks \"%s\"",
               error.message, cause);
}

// ---- Rotations

static void identity_signs_are_all_plus(void) {
    set_signs(SIGNS, 1);
    Logits all_plus = logits_of(version_2);
    set_text(ROTATION "sign_mode", "identity");
    drop(ROTATION "sign_widths");
    drop(ROTATION "sign_values");
    CHECK(gives(version_2, &all_plus));
    set_signs(SIGNS, -1);
    CHECK(!gives(version_2, &all_plus));
}

static void a_missing_rotation_key_is_named(void) {
    static const char *const keys[] = {"version",   "block_size",  "transform",   "axis",
                                       "sign_mode", "sign_widths", "sign_values", "weight_names"};
    for (size_t i = 0; i < COUNT(keys); i++) {
        char name[64], cause[96];
        snprintf(name, sizeof name, ROTATION "%s", keys[i]);
        snprintf(cause, sizeof cause, "key %s is missing", name);
        drop(name);
        check_refused(version_2, cause);
    }
}

static void a_rotation_key_of_the_wrong_type_is_named(void) {
    static const char *const keys[] = {"version",       "block_size",          "tied_output",
                                       "sign_widths",   "sign_values",         "weight_names",
                                       "gdn_v_grouped", "inverse_weight_names"};
    for (size_t i = 0; i < COUNT(keys); i++) {
        char name[64];
        snprintf(name, sizeof name, ROTATION "%s", keys[i]);
        set_text(name, "1");
        check_refused(version_2, name);
    }
    set_int(ROTATION "axis", 0);
    check_refused(version_2, ROTATION "axis");
}

static void another_transform_is_refused(void) {
    set_int(ROTATION "version", 3);
    check_refused(version_2, ROTATION "version is 3");
    set_text(ROTATION "transform", "dct");
    check_refused(version_2, ROTATION "transform is \"dct\"");
    set_text(ROTATION "axis", "output");
    check_refused(version_2, ROTATION "axis is \"output\"");
    set_text(ROTATION "sign_mode", "seeded\n");
    check_refused(version_2, ROTATION "sign_mode is \"seeded");
    set_int(ROTATION "permutation", 1);
    check_refused(version_2, ROTATION "permutation is not supported");
}

static void a_bad_block_size_is_refused(void) {
    static const int sizes[] = {0, -128, 8, 96, 1 << 20};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        set_int(ROTATION "block_size", sizes[i]);
        check_refused(version_2, "it must be a power of two");
    }
    set_int(ROTATION "block_size", 256);
    check_refused(version_2, ROTATION "sign_widths has 128");
    set_int(ROTATION "block_size", 256);
    set_text(ROTATION "sign_mode", "identity");
    check_refused(version_2, "does not divide the 128 columns of token_embd.weight");
}

static void bad_signs_are_refused(void) {
    set_signs(SIGNS, 0);
    check_refused(version_2, ROTATION "sign_values has 0, not 1 or -1");
    set_signs(SIGNS - 1, 1);
    check_refused(version_2, ROTATION "sign_values has 639 entries");
    set_signs(SIGNS + 1, 1);
    check_refused(version_2, ROTATION "sign_values has 641 entries");
    set_array(ROTATION "sign_widths", GGUF_I32, NULL, 0);
    check_refused(version_2, ROTATION "sign_widths is empty");
    set_array(ROTATION "sign_widths", GGUF_I32, (int32_t[]){128, 256, 256}, 3);
    check_refused(version_2, ROTATION "sign_widths has 256");
    set_array(ROTATION "sign_widths", GGUF_I32, (int32_t[]){-128, 768}, 2);
    check_refused(version_2, ROTATION "sign_widths has -128");
    set_array(ROTATION "sign_widths", GGUF_I32, (int32_t[]){128}, 1);
    set_signs(128, 1);
    check_refused(version_2, ROTATION "sign_widths lacks the 512 columns of blk.0.ssm_out.weight");
}

static void bad_lists_of_names_are_refused(void) {
    const char *names = ROTATION "weight_names", *inverse = ROTATION "inverse_weight_names";
    set_names(names, "blk.0.ssm_alpha.weight", NULL);
    check_refused(version_2, ROTATION "weight_names lists blk.0.ssm_alpha.weight, which cannot");
    set_names(names, "token_embd.weight", NULL);
    check_refused(version_2, ROTATION "weight_names lists token_embd.weight, which cannot");
    set_names(names, "blk.9.ffn_up.weight", NULL);
    check_refused(version_2, "blk.9.ffn_up.weight, which is not in the file");
    set_names(names, "blk.0.ffn_up.weight", "blk.0.ffn_up.weight");
    check_refused(version_2, "blk.0.ffn_up.weight, which is listed twice");
    set_names(inverse, "token_embd.weight", "output.weight");
    check_refused(version_1, ROTATION "inverse_weight_names lists output.weight, which cannot");
}

// llama.cpp regroups the heads only for an ssm_out that is listed.
static void grouped_heads_need_a_rotated_output(void) {
    set_names(ROTATION "weight_names", "blk.0.ffn_up.weight", NULL);
    check_refused(version_2, ROTATION "gdn_v_grouped is true, but blk.0.ssm_out.weight");
    set_names(ROTATION "weight_names", "blk.0.ffn_up.weight", NULL);
    drop(ROTATION "gdn_v_grouped");
    logits_of(version_2);
}

static void the_version_must_suit_the_head(void) {
    set_int(ROTATION "version", 1);
    check_refused(version_2, ROTATION "tied_output must be true in version 2, and only there");
    drop(ROTATION "tied_output");
    check_refused(version_2, ROTATION "tied_output must be true in version 2");
    drop(ROTATION "inverse_weight_names");
    check_refused(version_2, "inverse_weight_names lacks token_embd.weight");
    set_int(ROTATION "version", 2);
    set_int(ROTATION "tied_output", 1);
    check_refused(version_1, ROTATION "tied_output is true, but the file has output.weight");
    set_int(ROTATION "version", 1);
    drop(ROTATION "tied_output");
    check_refused(version_2, "needs " ROTATION "version 2");
}

// ---- Layers and tensors

static void a_list_of_recurrent_layers_overrides_the_interval(void) {
    Logits expected = logits_of(unrotated);
    set_int("qwen35.full_attention_interval", 1);
    check_refused(unrotated, "blk.0.attn_q_norm.weight is missing");
    set_int("qwen35.full_attention_interval", 1);
    set_array(RECURRENT, GGUF_BOOL, (uint8_t[]){1, 0}, 2);
    CHECK(gives(unrotated, &expected));
    drop("qwen35.full_attention_interval");
    set_array(RECURRENT, GGUF_U32, (uint32_t[]){1, 0}, 2);
    CHECK(gives(unrotated, &expected));
    set_array(RECURRENT, GGUF_BOOL, (uint8_t[]){1, 1}, 2);
    check_refused(unrotated, "blk.1.attn_qkv.weight is missing");
    set_array(RECURRENT, GGUF_BOOL, (uint8_t[]){1}, 1);
    check_refused(unrotated, RECURRENT " has 1 entries for 2 layers");
}

static void a_draft_layer_is_never_read(void) {
    Logits expected = logits_of(version_1);
    set_array(RECURRENT, GGUF_BOOL, (uint8_t[]){1, 0, 0}, 3);
    set_tensor("blk.2.ffn_up.weight", 43, 128, 128);
    CHECK(gives(version_1, &expected));
    set_int("qwen35.nextn_predict_layers", 3);
    check_refused(version_1, "nextn_predict_layers is 3, of 3 layers");
    drop("qwen35.nextn_predict_layers");
    set_int("qwen35.block_count", 2);
    check_refused(version_1, "it has a tensor blk.2.");
}

static void other_shapes_of_delta_net_are_refused(void) {
    set_int("qwen35.ssm.conv_kernel", 3);
    check_refused(unrotated, "ssm.conv_kernel is 3");
    set_int("qwen35.ssm.state_size", 64);
    check_refused(unrotated, "ssm.state_size is 64");
    set_int("qwen35.ssm.inner_size", 256);
    check_refused(unrotated, "ssm.inner_size is 256");
    set_int("qwen35.ssm.group_count", 3);
    check_refused(unrotated, "4 value heads of a delta-net cannot share 3 key heads");
}

static void joined_tensors_are_named(void) {
    drop("blk.0.attn_qkv.weight");
    drop("blk.0.attn_gate.weight");
    set_tensor("blk.0.attn_qkv_gate.weight", TENSOR_F32, 128, 1024 + 512);
    check_refused(unrotated, "blk.0.attn_qkv_gate.weight joins two tensors");
    drop("blk.0.ssm_alpha.weight");
    drop("blk.0.ssm_beta.weight");
    set_tensor("blk.0.ssm_beta_alpha.weight", TENSOR_F32, 128, 4 + 4);
    check_refused(unrotated, "blk.0.ssm_beta_alpha.weight joins two tensors");
}

static void the_types_of_other_forks_are_named(void) {
    static const struct {
        uint32_t id;
        const char *name;
    } types[] = {{43, "F8_E4M3"},  {144, "IQ4_KS"},  {145, "IQ2_KS"},
                 {159, "unknown"}, {160, "unknown"}, {161, "unknown"}};
    for (size_t i = 0; i < COUNT(types); i++) {
        char cause[96];
        snprintf(cause, sizeof cause, "blk.0.ffn_up.weight has the unsupported type %s (%d)",
                 types[i].name, (int)types[i].id);
        set_tensor("blk.0.ffn_up.weight", types[i].id, 128, 128);
        check_refused(version_2, cause);
    }
    set_tensor("blk.0.ssm_a", TENSOR_F16, 4, 1);
    check_refused(version_2, "blk.0.ssm_a is F16, not F32");
}

int main(void) {
    cpu = (Cpu){kernels_choose(NULL, &error), pool_create(1, &error)};
    RUN(identity_signs_are_all_plus);
    RUN(a_missing_rotation_key_is_named);
    RUN(a_rotation_key_of_the_wrong_type_is_named);
    RUN(another_transform_is_refused);
    RUN(a_bad_block_size_is_refused);
    RUN(bad_signs_are_refused);
    RUN(bad_lists_of_names_are_refused);
    RUN(grouped_heads_need_a_rotated_output);
    RUN(the_version_must_suit_the_head);
    RUN(a_list_of_recurrent_layers_overrides_the_interval);
    RUN(a_draft_layer_is_never_read);
    RUN(other_shapes_of_delta_net_are_refused);
    RUN(joined_tensors_are_named);
    RUN(the_types_of_other_forks_are_named);
    pool_destroy(cpu.pool);
    return failed_tests > 0;
}
