// The estimate of a model's memory, and the refusal of a model that cannot fit. With arguments, it
// only checks the estimate for those files.
#define _XOPEN_SOURCE 700 // mkstemp, ftruncate
#include "engine/library.h"
#include "engine/memory.h"
#include "gguf_builder.h"
#include "test.h"

#include <unistd.h>

static bitrun_error error;

static Footprint estimate(const char *path, const bitrun_options *options) {
    Model shapes = {0};
    Footprint footprint = {0};
    if (CHECK(file_open(&shapes.file, path, true, &error) && model_parse(&shapes, &error) &&
              model_load(&shapes, NULL, (Progress){0}, &error)))
        footprint = footprint_of(&shapes, options);
    model_close(&shapes);
    return footprint;
}

// The estimate leaves out a few vectors of the shortlist: its mean, signs and scratch.
static void check_estimate(const char *path) {
    bitrun_options options = BITRUN_DEFAULTS;
    options.threads = 1;
    for (options.full_head = 0; options.full_head < 2; options.full_head++) {
        bitrun_model *model = bitrun_open(path, &options, &error);
        if (!CHECKF(model, "%s", error.message))
            return;
        uint64_t estimated = estimate(path, &options).allocated, real = model->model.arena.bytes;
        uint64_t slack = model->shortlist.lm_head ? 48 * model->model.config.dim : 0;
        CHECKF(estimated <= real && real <= estimated + slack, "%s: %.0f bytes for %.0f", path,
               (double)estimated, (double)real);
        bitrun_close(model);
    }
}

static void the_estimate_is_what_loading_allocates(void) {
    check_estimate("models/demo-bitnet.gguf");
    check_estimate("models/demo-bonsai.gguf");
    check_estimate("tests/fixtures/llama-i2_s.gguf");
    check_estimate("tests/fixtures/embedding/model.gguf");
}

// Every matrix is rearranged, so only an LM head would be read from the file.
static void an_embedding_model_needs_no_lm_head(void) {
    Footprint footprint =
        estimate("tests/fixtures/embedding/model.gguf", &(bitrun_options)BITRUN_DEFAULTS);
    CHECK(footprint.shortlist == 0);
    CHECK(footprint.in_file == 0);
}

static bool refused_with(const char *message) {
    return CHECK(bitrun_error_kind(&error) == BITRUN_ERROR_MEMORY) &&
           CHECKF(strstr(error.message, message), "%s", error.message);
}

static void only_what_cannot_be_paged_must_fit(void) {
    Footprint footprint = {.allocated = 300000000, .shortlist = 100000000, .in_file = 900000000};
    CHECK(check_footprint(footprint, true, 300000000, &error));
    CHECK(!check_footprint(footprint, true, 299999999, &error));
    refused_with("300 MB of memory with the LM head's shortlist, but this machine has 299 MB");
    CHECK(!check_footprint(footprint, true, 150000000, &error));
    refused_with("needs 300 MB of memory, but this machine has 150 MB");
    CHECK(check_footprint(footprint, false, 1200000000, &error));
    CHECK(!check_footprint(footprint, false, 1000000000, &error));
    refused_with("needs 1200 MB of memory unless it is mapped, but this machine has 1000 MB");
    CHECK(check_resident(footprint, 1200000000, &error));
    CHECK(!check_resident(footprint, 1100000000, &error));
    refused_with("needs 1200 MB of memory to run at full speed, but this machine has 1100 MB");
}

// ---- A model that is larger than this machine, in a file that is nearly all a hole.

enum { DIM = 1 << 14, HIDDEN = 1 << 16, HEAD = 256, VOCABULARY = 256, MOST_LAYERS = 1024 };

// Two-bit weights take 2.25 bits each in LAYOUT_SIGNS.
static const uint64_t layer_bytes = (3ULL * HIDDEN + 4ULL * HEAD) * DIM * 9 / 32;

// A matrix is TQ2_0, with 66 bytes for 256 weights, and a single row is F32.
static void add_hole(Builder *builder, uint64_t *end, const char *name, int columns, int rows) {
    builder->tensor_count++;
    bytes_text(&builder->tensors, text_of(name));
    bytes_uint(&builder->tensors, 2, 4);
    bytes_uint(&builder->tensors, columns, 8);
    bytes_uint(&builder->tensors, rows, 8);
    bytes_uint(&builder->tensors, rows == 1 ? TENSOR_F32 : TENSOR_TQ2_0, 4);
    bytes_uint(&builder->tensors, *end, 8);
    *end += rows == 1 ? 4ULL * columns : 66ULL * columns / 256 * rows;
}

static void add_keys(Builder *builder, int layers) {
    char texts[VOCABULARY][3];
    const char *tokens[VOCABULARY];
    for (int byte = 0; byte < VOCABULARY; byte++) {
        spell_byte(texts[byte], byte);
        tokens[byte] = texts[byte];
    }
    builder_text(builder, "general.architecture", "llama");
    builder_int(builder, "llama.block_count", GGUF_U32, layers);
    builder_int(builder, "llama.embedding_length", GGUF_U32, DIM);
    builder_int(builder, "llama.feed_forward_length", GGUF_U32, HIDDEN);
    builder_int(builder, "llama.context_length", GGUF_U32, 64);
    builder_int(builder, "llama.attention.head_count", GGUF_U32, 1);
    builder_int(builder, "llama.attention.key_length", GGUF_U32, HEAD);
    builder_float(builder, "llama.attention.layer_norm_rms_epsilon", GGUF_F32, 1e-6);
    builder_text(builder, "tokenizer.ggml.model", "gpt2");
    builder_text(builder, "tokenizer.ggml.pre", "qwen2");
    builder_array(builder, "tokenizer.ggml.tokens", GGUF_STRING, tokens, VOCABULARY);
    builder_array(builder, "tokenizer.ggml.merges", GGUF_STRING, NULL, 0);
}

static bool write_huge_model(int descriptor, int layers) {
    static const struct {
        const char *name;
        int columns, rows;
    } tensors[] = {
        {"attn_norm", DIM, 1},     {"attn_q", DIM, HEAD},      {"attn_k", DIM, HEAD},
        {"attn_v", DIM, HEAD},     {"attn_output", HEAD, DIM}, {"ffn_norm", DIM, 1},
        {"ffn_gate", DIM, HIDDEN}, {"ffn_up", DIM, HIDDEN},    {"ffn_down", HIDDEN, DIM},
    };
    Builder builder = {0};
    uint64_t end = 0;
    add_keys(&builder, layers);
    add_hole(&builder, &end, "token_embd.weight", DIM, VOCABULARY);
    add_hole(&builder, &end, "output_norm.weight", DIM, 1);
    for (int layer = 0; layer < layers; layer++)
        for (size_t i = 0; i < COUNT(tensors); i++) {
            char name[64];
            snprintf(name, sizeof name, "blk.%d.%s.weight", layer, tensors[i].name);
            add_hole(&builder, &end, name, tensors[i].columns, tensors[i].rows);
        }
    Bytes header = builder_finish(&builder);
    bool ok = write(descriptor, header.data, header.size) == (ssize_t)header.size &&
              ftruncate(descriptor, (off_t)(header.size + end)) == 0;
    free(header.data);
    return ok;
}

// If the model were not refused, this would end its loading before the first layer.
static int cancel(void *user, double done) {
    (void)user, (void)done;
    return 1;
}

static void check_huge_model(const char *path, int layers) {
    char has[64];
    snprintf(has, sizeof has, "but this machine has %llu MB",
             (unsigned long long)(memory_limit() / 1000000));
    bitrun_options options = BITRUN_DEFAULTS;
    options.progress = cancel;
    CHECK(!bitrun_open(path, &options, &error));
    if (!refused_with(has))
        return;
    double needed = 1e6 * strtod(strstr(error.message, "it needs ") + strlen("it needs "), NULL);
    double weights = (double)layer_bytes * layers;
    CHECKF(needed > weights && needed < 1.01 * weights, "%s", error.message);
    options.no_mmap = 1;
    CHECK(!bitrun_open(path, &options, &error));
    refused_with("to be read instead of mapped");
}

static void a_model_larger_than_the_machine_is_refused(void) {
#if defined(__linux__) && SIZE_MAX > UINT32_MAX
    uint64_t layers = 2 * (memory_limit() / layer_bytes + 1);
#else
    uint64_t layers = UINT64_MAX;
#endif
    if (layers > MOST_LAYERS) {
        skip("this needs 64-bit Linux with less than 450 GB of memory");
        return;
    }
    char path[512];
    const char *folder = getenv("TMPDIR");
    snprintf(path, sizeof path, "%s/huge-XXXXXX", folder ? folder : "/tmp");
    int descriptor = mkstemp(path);
    if (CHECK(descriptor >= 0 && write_huge_model(descriptor, (int)layers)))
        check_huge_model(path, (int)layers);
    close(descriptor);
    remove(path);
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        check_estimate(argv[i]);
        report(argv[i]);
    }
    if (argc == 1) {
        RUN(the_estimate_is_what_loading_allocates);
        RUN(an_embedding_model_needs_no_lm_head);
        RUN(only_what_cannot_be_paged_must_fit);
        RUN(a_model_larger_than_the_machine_is_refused);
    }
    return failed_tests > 0;
}
