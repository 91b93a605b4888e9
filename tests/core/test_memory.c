// What the budget counts of a model, and the refusal of a model that cannot fit. With arguments, it
// only checks the count for those files.
#define _XOPEN_SOURCE 700 // mkstemp, ftruncate
#include "engine/library.h"
#include "tests/helpers/gguf_builder.h"
#include "tests/helpers/test.h"

#include <unistd.h>

static bitrun_error error;

// As --info does.
static Budget count(const char *path, bitrun_options options) {
    options.vocabulary_only = 1;
    bitrun_model *model = bitrun_open(path, &options, &error);
    Pool *pool = pool_create(1, &error);
    if (!model || !pool)
        abort();
    model->model.weights.counts_only = true;
    CHECKF(prepare_weights(model, pool, &options, &error), "%s", error.message);
    CHECK(!model->model.weights.last);
    Budget budget = model->budget;
    pool_destroy(pool);
    bitrun_close(model);
    return budget;
}

// The count leaves out the scratch memory in which the shortlist is built.
static void check_count(const char *path) {
    bitrun_options options = BITRUN_DEFAULTS;
    options.threads = 1;
    for (options.full_head = 0; options.full_head < 2; options.full_head++) {
        bitrun_model *model = bitrun_open(path, &options, &error);
        if (!CHECKF(model, "%s", error.message))
            return;
        Budget counted = count(path, options), real = model->budget;
        uint64_t scratch = 2 * sizeof(float) * model->shortlist.planes[0].codes.columns;
        CHECKF(counted.allocated + scratch == real.allocated, "%s: %.0f bytes for %.0f", path,
               (double)counted.allocated, (double)real.allocated);
        CHECK(counted.in_file == real.in_file);
        bitrun_close(model);
    }
}

static void the_count_is_what_loading_allocates(void) {
    check_count("models/demo-bitnet.gguf");
    check_count("models/demo-bonsai.gguf");
    check_count("tests/fixtures/llama-i2_s.gguf");
    check_count("tests/fixtures/embedding/model.gguf");
}

// Every matrix is rearranged, so only an LM head would be read from the file.
static void an_embedding_model_needs_no_lm_head(void) {
    Budget budget = count("tests/fixtures/embedding/model.gguf", (bitrun_options)BITRUN_DEFAULTS);
    CHECK(budget.shortlist == 0);
    CHECK(budget.in_file == 0);
}

// Of the second block of 32 MiB, 20 MiB and a little are written, which is 11 huge pages.
static void an_arena_counts_whole_huge_pages(void) {
    for (int counts_only = 0; counts_only < 2; counts_only++) {
        Arena arena = {.counts_only = counts_only, .limit = 45 << 20};
        CHECK((arena_alloc(&arena, 1, 19 << 20) == NULL) == counts_only);
        arena_alloc(&arena, 1, 20 << 20);
        arena_alloc(&arena, 1, 1 << 18);
        arena_alloc(&arena, 10, 10);
        CHECK(arena.bytes == (10 + 11) * 2097152 + 100 && !arena.failed);
        CHECK(!arena_alloc(&arena, 1, 4 << 20) && arena.failed);
        arena_free(&arena);
    }
}

static bool refused_with(const char *message) {
    return CHECK(bitrun_error_kind(&error) == BITRUN_ERROR_MEMORY) &&
           CHECKF(strstr(error.message, message), "%s", error.message);
}

static Budget within(uint64_t limit, bool mapped) {
    return (Budget){.system = {limit, limit},
                    .allocated = 300000000,
                    .shortlist = 100000000,
                    .in_file = 900000000,
                    .mapped = mapped};
}

static bool loads(Budget budget) {
    return budget_check_model(&budget, &error);
}

static bool is_resident(Budget budget) {
    return budget_check_resident(&budget, &error);
}

static void only_what_cannot_be_paged_must_fit(void) {
    CHECK(loads(within(300000000, true)));
    CHECK(!loads(within(299999999, true)));
    refused_with("300 MB of memory with the LM head's shortlist, but there are only 299 MB");
    CHECK(bitrun_error_remedy(&error) == BITRUN_REMEDY_FULL_HEAD);
    CHECK(!loads(within(150000000, true)));
    refused_with("needs 300 MB of memory, but there are only 150 MB");
    CHECK(bitrun_error_remedy(&error) == 0);
    CHECK(loads(within(1200000000, false)));
    CHECK(!loads(within(1000000000, false)));
    refused_with("needs 1200 MB of memory unless it is mapped, but there are only 1000 MB");
    CHECK(is_resident(within(1200000000, true)));
    CHECK(!is_resident(within(1100000000, true)));
    refused_with("needs 1200 MB of memory to run at full speed, but there are only 1100 MB");
}

// ---- Large models, in files that are nearly all a hole.

enum { DIM = 1 << 14, HIDDEN = 1 << 16, HEAD = 256, VOCABULARY = 256, MOST_LAYERS = 1024 };
enum { PATH_SIZE = 512 };

// Two-bit weights take 2.125 bits each in LAYOUT_FINE_CODES.
static const uint64_t layer_bytes = (3ULL * HIDDEN + 4ULL * HEAD) * DIM * 17 / 64;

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

static void add_keys(Builder *builder, int layers, int dim, int hidden) {
    char texts[VOCABULARY][3];
    const char *tokens[VOCABULARY];
    for (int byte = 0; byte < VOCABULARY; byte++) {
        spell_byte(texts[byte], byte);
        tokens[byte] = texts[byte];
    }
    builder_text(builder, "general.architecture", "llama");
    builder_int(builder, "llama.block_count", GGUF_U32, layers);
    builder_int(builder, "llama.embedding_length", GGUF_U32, dim);
    builder_int(builder, "llama.feed_forward_length", GGUF_U32, hidden);
    builder_int(builder, "llama.context_length", GGUF_U32, 64);
    builder_int(builder, "llama.attention.head_count", GGUF_U32, 1);
    builder_int(builder, "llama.attention.key_length", GGUF_U32, HEAD);
    builder_float(builder, "llama.attention.layer_norm_rms_epsilon", GGUF_F32, 1e-6);
    builder_text(builder, "tokenizer.ggml.model", "gpt2");
    builder_text(builder, "tokenizer.ggml.pre", "qwen2");
    builder_array(builder, "tokenizer.ggml.tokens", GGUF_STRING, tokens, VOCABULARY);
    builder_array(builder, "tokenizer.ggml.merges", GGUF_STRING, NULL, 0);
}

static bool write_model(char path[PATH_SIZE], int layers, int dim, int hidden) {
    const struct {
        const char *name;
        int columns, rows;
    } tensors[] = {
        {"attn_norm", dim, 1},     {"attn_q", dim, HEAD},      {"attn_k", dim, HEAD},
        {"attn_v", dim, HEAD},     {"attn_output", HEAD, dim}, {"ffn_norm", dim, 1},
        {"ffn_gate", dim, hidden}, {"ffn_up", dim, hidden},    {"ffn_down", hidden, dim},
    };
    Builder builder = {0};
    uint64_t end = 0;
    add_keys(&builder, layers, dim, hidden);
    add_hole(&builder, &end, "token_embd.weight", dim, VOCABULARY);
    add_hole(&builder, &end, "output_norm.weight", dim, 1);
    for (int layer = 0; layer < layers; layer++)
        for (size_t i = 0; i < COUNT(tensors); i++) {
            char name[64];
            snprintf(name, sizeof name, "blk.%d.%s.weight", layer, tensors[i].name);
            add_hole(&builder, &end, name, tensors[i].columns, tensors[i].rows);
        }
    Bytes header = builder_finish(&builder);
    const char *folder = getenv("TMPDIR");
    snprintf(path, PATH_SIZE, "%s/hole-XXXXXX", folder ? folder : "/tmp");
    int descriptor = mkstemp(path);
    bool ok = write(descriptor, header.data, header.size) == (ssize_t)header.size &&
              ftruncate(descriptor, (off_t)(header.size + end)) == 0;
    close(descriptor);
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
    snprintf(has, sizeof has, "but there are only %llu MB",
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
    refused_with(has);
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
    char path[PATH_SIZE];
    if (CHECK(write_model(path, (int)layers, DIM, HIDDEN)))
        check_huge_model(path, (int)layers);
    remove(path);
}

// The numbers of statm count all pages, the resident ones, and those of files among them.
enum { ADDRESSED = 1, RESIDENT = 2, RESIDENT_IN_FILES = 3 };

// Returns -1 if there is no such number.
static double statm_bytes(int number) {
    char line[128], *next = line;
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file)
        return -1;
    double pages = -1;
    for (int i = 0; i < number && (i > 0 || fgets(line, sizeof line, file)); i++)
        pages = strtod(next, &next);
    fclose(file);
    return pages * (double)sysconf(_SC_PAGESIZE);
}

static void the_pages_of_rearranged_weights_are_given_back(void) {
    char path[PATH_SIZE];
    double before = statm_bytes(RESIDENT_IN_FILES);
    if (before <= 0) {
        skip("this needs Linux");
        return;
    }
    CHECK(write_model(path, 2, 4096, 12288));
    bitrun_model *model = bitrun_open(path, NULL, &error);
    if (CHECKF(model, "%s", error.message))
        CHECK(statm_bytes(RESIDENT_IN_FILES) - before < (double)model->model.file.size / 2);
    bitrun_close(model);
    remove(path);
}

static int note_address_space(void *most, double done) {
    (void)done;
    *(double *)most = MAX(*(double *)most, statm_bytes(ADDRESSED));
    return 0;
}

static void the_file_is_never_held_beside_its_copy(void) {
    char path[PATH_SIZE];
    CHECK(write_model(path, 12, 2048, 12288));
    for (int no_mmap = 0; no_mmap < 2 && statm_bytes(ADDRESSED) > 0; no_mmap++) {
        double before = statm_bytes(ADDRESSED), most = 0;
        bitrun_options options = BITRUN_DEFAULTS;
        options.no_mmap = no_mmap;
        options.threads = 1;
        options.progress = note_address_space;
        options.progress_user = &most;
        bitrun_model *model = bitrun_open(path, &options, &error);
        if (CHECKF(model, "%s", error.message))
            CHECKF(most > before && most - before < 1.7 * (double)model->model.file.size,
                   "%.0f bytes", most - before);
        bitrun_close(model);
    }
    remove(path);
    if (statm_bytes(ADDRESSED) <= 0)
        skip("this needs Linux");
}

// glibc's malloc would keep these, from the second on, below the small blocks that are still in
// use.
static void a_freed_arena_goes_back_to_the_system(void) {
    enum { SIZE = 24 << 20 };
    Arena small = {0};
    double before = statm_bytes(RESIDENT);
    if (before <= 0) {
        skip("this needs Linux");
        return;
    }
    for (int round = 0; round < 3; round++) {
        Arena arena = {0};
        memset(arena_reserve(&arena, 1, SIZE), 1, SIZE);
        arena_alloc(&small, 1, 200000);
        arena_free(&arena);
    }
    CHECK(statm_bytes(RESIDENT) - before < SIZE / 2.0);
    arena_free(&small);
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        check_count(argv[i]);
        report(argv[i]);
    }
    if (argc == 1) {
        RUN(a_freed_arena_goes_back_to_the_system);
        RUN(the_count_is_what_loading_allocates);
        RUN(an_arena_counts_whole_huge_pages);
        RUN(an_embedding_model_needs_no_lm_head);
        RUN(only_what_cannot_be_paged_must_fit);
        RUN(a_model_larger_than_the_machine_is_refused);
        RUN(the_file_is_never_held_beside_its_copy);
        RUN(the_pages_of_rearranged_weights_are_given_back);
    }
    return failed_tests > 0;
}
