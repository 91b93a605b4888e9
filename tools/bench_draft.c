// Estimates what a draft layer gains, on a model whose weights are random. The layer runs as
// always, but each guess is then replaced: by the right token with a given chance, and else by a
// wrong one. The Makefile links this with --wrap=sampler_guess, which needs the GNU linker or lld.
//
//     bench_draft MODEL.gguf KERNELS ROUNDS PROMPT GENERATE CHANCE...
#include "engine/context.h"

enum { MOST_TOKENS = 4096, MOST_ROUNDS = 99 };

static struct {
    const bitrun_context *context;
    int ids[MOST_TOKENS + FEW_TOKENS]; // the text without drafts
    double chance;
    uint64_t random;
    int at_count, guesses; // how many guesses have followed that many tokens
} forced;

// NOLINTBEGIN(*-reserved-identifier,cert-dcl*): the linker chooses these names
int __real_sampler_guess(const Sampler *sampler, float *logits, int count, uint64_t *random);

int __wrap_sampler_guess(const Sampler *sampler, float *logits, int count, uint64_t *random) {
    __real_sampler_guess(sampler, logits, count, random);
    forced.guesses = forced.at_count == forced.context->count ? forced.guesses + 1 : 0;
    forced.at_count = forced.context->count;
    int right = forced.ids[forced.at_count + forced.guesses];
    return (double)(next_random(&forced.random) >> 11) * 0x1p-53 < forced.chance ? right : !right;
}
// NOLINTEND(*-reserved-identifier,cert-dcl*)

typedef struct {
    double prefill, decode; // seconds
    int drafted, accepted;
} Timing;

// Each run has a new context, so that it has to learn the layer's hit rate as a user's would.
static Timing run(const bitrun_model *model, bitrun_options options, int prompt) {
    Error error;
    bitrun_context *context = bitrun_context_new(model, &options, &error);
    forced.context = context;
    forced.at_count = -1;
    double start = clock_seconds();
    bool ok = context && bitrun_evaluate(context, forced.ids, prompt, &error) >= 0;
    Timing timing = {.prefill = clock_seconds() - start};
    if (!ok || bitrun_generate(context, &options, NULL, NULL, &error) == BITRUN_FAILED) {
        fprintf(stderr, "error: %s\n", error.message);
        exit(1);
    }
    timing.decode = clock_seconds() - start - timing.prefill;
    timing.drafted = bitrun_drafted(context, &timing.accepted);
    memcpy(forced.ids, context->ids, context->count * sizeof *forced.ids);
    bitrun_context_free(context);
    return timing;
}

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values, int count) {
    qsort(values, count, sizeof *values, compare_doubles);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

// Both runs share the weights. The one without drafts sees them as if the layer were not loaded.
static void compare(bitrun_model *model, bitrun_options options, int rounds, int prompt) {
    double prefill[MOST_ROUNDS], decode[MOST_ROUNDS], seconds[MOST_ROUNDS];
    int drafted = 0, accepted = 0;
    for (int round = 0; round < rounds; round++) {
        model->model.draft.is_loaded = !(options.no_draft = 1);
        Timing without = run(model, options, prompt);
        model->model.draft.is_loaded = !(options.no_draft = 0);
        Timing with = run(model, options, prompt);
        prefill[round] = without.prefill / with.prefill;
        decode[round] = without.decode / with.decode;
        seconds[round] = without.decode;
        drafted += with.drafted;
        accepted += with.accepted;
    }
    printf("chance %.2f: decode %.2f times %.1f tokens/s, prefill %.2f times; %d of %d accepted\n",
           forced.chance, median(decode, rounds), options.max_tokens / median(seconds, rounds),
           median(prefill, rounds), accepted, drafted);
}

int main(int argc, char **argv) {
    bitrun_options options = BITRUN_DEFAULTS;
    int rounds = argc > 6 ? (int)strtol(argv[3], NULL, 10) : 0;
    int prompt = argc > 6 ? (int)strtol(argv[4], NULL, 10) : 0;
    options.max_tokens = argc > 6 ? (int)strtol(argv[5], NULL, 10) : 0;
    if (rounds < 1 || rounds > MOST_ROUNDS || prompt < 1 || options.max_tokens < 1 ||
        options.max_tokens > MOST_TOKENS - prompt) {
        fputs("Usage: bench_draft MODEL.gguf KERNELS ROUNDS PROMPT GENERATE CHANCE...\n", stderr);
        return 2;
    }
    options.kernels = argv[2];
    options.context = MOST_TOKENS;
    options.temperature = 2; // so that nothing repeats, and prompt look-up finds nothing
    options.min_p = 0;
    options.seed = options.ignore_eos = 1;
    Error error = {"the model has no draft layer"};
    bitrun_model *model = bitrun_open(argv[1], &options, &error);
    if (!model || !model->model.draft.is_loaded) {
        fprintf(stderr, "error: %s\n", error.message);
        return 1;
    }
    for (int i = 0; i < prompt; i++)
        forced.ids[i] = (int)(next_random(&forced.random) % bitrun_vocabulary_size(model));
    for (int i = 6; i < argc; i++) {
        forced.chance = strtod(argv[i], NULL);
        compare(model, options, rounds, prompt);
    }
    bitrun_close(model);
    return 0;
}
