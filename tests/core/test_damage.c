// Damaged files, any text, and a long run. With THOROUGH set, the counts are the full ones.
#include "tests/helpers/exercise.h"
#include "tests/helpers/test.h"

#include <sys/resource.h>

static Cpu cpu;
static Error error;
static bool thorough;

static const char *const paths[] = {
    "models/demo-bonsai.gguf",
    "tests/fixtures/llama-mixed.gguf",
    "tests/fixtures/qwen3-q2_0-g128.gguf",
    "tests/fixtures/llama-i2_s.gguf",
    "tests/fixtures/qwen35/tiniest-qwen35.gguf",
    "tests/fixtures/qwen35/tiniest-bonsai2.gguf",
    "tests/fixtures/qwen35/tiniest-bonsai2-untied-mtp-sharp-pq2_0-code3.gguf"};

typedef struct {
    uint8_t *data;
    size_t size, header;
    size_t marks[256], mark_count; // where the keys and the tensors' entries have their numbers
} Sample;

static Sample read_sample(const char *path) {
    Model model = {0};
    require(file_open(&model.file, path, true, &error) && model_parse(&model, &error),
            error.message);
    const Gguf *gguf = &model.gguf;
    Sample s = {malloc(model.file.size), model.file.size, .header = model.file.size,
                .mark_count = 1};
    require(s.data && gguf->key_count + gguf->tensor_count < COUNT(s.marks), "the sample fits");
    require(file_read(&model.file, s.data, 0, s.size), "the sample is read");
    for (size_t i = 0; i < gguf->key_count + gguf->tensor_count; i++) {
        Text name =
            i < gguf->key_count ? gguf->keys[i].name : gguf->tensors[i - gguf->key_count].name;
        s.marks[s.mark_count++] = (size_t)(name.data + name.size - (const char *)gguf->header);
    }
    for (size_t i = 0; i < gguf->tensor_count; i++)
        s.header = MIN(s.header, (size_t)gguf->tensors[i].offset);
    model_close(&model);
    return s;
}

static void a_cut_file_is_refused(void) {
    Sample s = read_sample(paths[0]);
    CHECK(exercise_model(s.data, s.size, cpu, &error));
    size_t step = (s.size - s.header - 32) / 1000; // the last bytes may be padding
    for (size_t size = 4; size < s.size - 32; size += size >= s.header ? step : thorough ? 1 : 7)
        CHECKF(!exercise_model(s.data, size, cpu, &error) && strstr(error.message, "cut short"),
               "at %zu: %s", size, error.message);
    for (size_t size = 0; size < 4; size++)
        CHECK(!exercise_model(s.data, size, cpu, &error));
    free(s.data);
}

// Most of a header is the text of tokens, so most changes are aimed at the numbers.
static void mutate(const Sample *s, uint8_t *bytes) {
    static const uint64_t edges[] = {0,
                                     1,
                                     2,
                                     3,
                                     16,
                                     41,
                                     42,
                                     128,
                                     255,
                                     256,
                                     65536,
                                     INT32_MAX,
                                     1U << 31,
                                     UINT32_MAX,
                                     0x7f800000,
                                     0x7fc00000,
                                     (uint64_t)1 << 40,
                                     INT64_MAX,
                                     UINT64_MAX};
    size_t at = random_bits() % 4 ? s->marks[random_bits() % s->mark_count] + random_bits() % 8 * 4
                                  : random_bits() % s->header;
    uint64_t edge = edges[random_bits() % COUNT(edges)];
    if (random_bits() % 2)
        memcpy(bytes + at, &edge, (size_t)1 << random_bits() % 4);
    else
        bytes[at] ^= (uint8_t)(1 << random_bits() % 8);
}

static void a_changed_header_runs_or_is_refused(void) {
    for (size_t i = 0; i < COUNT(paths); i++) {
        Sample s = read_sample(paths[i]);
        uint8_t *bytes = malloc(s.size);
        int count = !thorough ? 300 : i == 0 ? 100000 : 10000, ran = 0;
        for (int trial = 0; bytes && trial < count; trial++) {
            memcpy(bytes, s.data, s.size);
            for (int changes = 1 + trial % 3; changes > 0; changes--)
                mutate(&s, bytes);
            ran += exercise_model(bytes, s.size, cpu, &error);
        }
        CHECKF(ran > 0 && ran < count / 2, "%s: %d of %d ran", paths[i], ran, count);
        free(bytes);
        free(s.data);
    }
}

static void decoding_an_encoding_gives_the_text(void) {
    static const char *const pieces[] = {
        " ",        "  ",   "\n",       "\r\n",       "\t",         "the",     "Thou", "'s",
        "'LL",      "1",    "2024",     ".",          "--",         "é",       "歪",   "🦙",
        "\xC2\xA0", "\xFF", "\xE6\xAD", "<|im_end|>", "<|eot_id|>", "<think>", "<|"};
    for (int m = 0; m < 2; m++) {
        bitrun_model *model = bitrun_open(m ? "models/demo-bitnet.gguf" : paths[0], NULL, &error);
        require(model, error.message);
        for (int trial = 0; trial < 2000; trial++) {
            Buffer text = {0};
            for (int i = 0; i <= trial % 20; i++) {
                char byte = (char)random_bits();
                Text piece = text_of(pieces[random_bits() % COUNT(pieces)]);
                require(buffer_add(&text, i % 5 == 4 ? (Text){&byte, 1} : piece, &error),
                        error.message);
            }
            CHECK(exercise_tokenizer(model->tokenizer, (Text){text.data, text.size}, trial % 2));
            free(text.data);
        }
        bitrun_close(model);
    }
}

static long peak_memory(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

static int ignore_logits(void *user, int position, const float *logits) {
    (void)user, (void)position, (void)logits;
    return 0;
}

// Each length of pass touches scratch memory of its own, and the clock decides when a draft first
// has it.
static void run_every_length_of_draft(bitrun_context *context) {
    const int ids[FEW_TOKENS] = {1000}; // no round begins with it
    for (int count = 1; count <= FEW_TOKENS; count++)
        CHECK(bitrun_evaluate_logits(context, ids, count, 0, ignore_logits, NULL, &error) == 0);
}

// This runs first, while the process's peak is still its own.
static void memory_stays_flat_over_many_contexts(void) {
    bitrun_options options = BITRUN_DEFAULTS;
    options.ignore_eos = 1;
    options.threads = 1;
    options.context = 100;
    bitrun_model *model = bitrun_open("models/demo-bitnet.gguf", &options, &error);
    bitrun_context *context = model ? bitrun_context_new(model, &options, &error) : NULL;
    require(context, error.message);
    run_every_length_of_draft(context);
    long settled = 0;
    for (int round = 0; round < (thorough ? 1000 : 10); round++) {
        options.seed = round;
        CHECK(bitrun_evaluate(context, (int[]){round}, 1, &error) == 0);
        CHECK(bitrun_generate(context, &options, NULL, NULL, &error) == BITRUN_CONTEXT_FULL);
        settled = round == 2 ? peak_memory() : settled;
    }
    CHECKF(peak_memory() <= settled + settled / 50, "from %ld to %ld", settled, peak_memory());
    bitrun_context_free(context);
    bitrun_close(model);
}

int main(void) {
    thorough = getenv("THOROUGH") != NULL;
    cpu = (Cpu){kernels_choose(NULL, &error), pool_create(1, &error)};
    RUN(memory_stays_flat_over_many_contexts);
    RUN(a_cut_file_is_refused);
    RUN(a_changed_header_runs_or_is_refused);
    RUN(decoding_an_encoding_gives_the_text);
    pool_destroy(cpu.pool);
    return failed_tests > 0;
}
