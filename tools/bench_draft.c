// Estimates what a draft layer gains, on a model whose weights are random. The layer runs as
// always, but each guess is then replaced: by the right token with a given chance, and else by a
// wrong one. The Makefile links this with --wrap=sampler_guess, which needs the GNU linker or lld.
//
//     bench_draft MODEL.gguf KERNELS ROUNDS PROMPT GENERATE CHANCE...
#include "apps/cli/inspect/statistics.h"
#include "engine/context.h"

enum { MOST_TOKENS = 4096, MOST_ROUNDS = 99 };

typedef struct {
    bitrun_context *context;
    int reason;
    double seconds[2]; // of prefill and of decode
} Run;

static Run plain, drafting;
static double chance;
static uint64_t random_state;

// NOLINTBEGIN(*-reserved-identifier,cert-dcl*): the linker chooses these names
int __real_sampler_guess(const Sampler *sampler, float *logits, int count, uint64_t *random);

int __wrap_sampler_guess(const Sampler *sampler, float *logits, int count, uint64_t *random) {
    __real_sampler_guess(sampler, logits, count, random);
    static int last_count, guesses; // how many guesses have followed that many tokens
    guesses = last_count == drafting.context->count ? guesses + 1 : 0;
    last_count = drafting.context->count;
    int right = plain.context->ids[last_count + guesses];
    return (double)(next_random(&random_state) >> 11) * 0x1p-53 < chance ? right : !right;
}
// NOLINTEND(*-reserved-identifier,cert-dcl*)

static void require(bool holds, const Error *error) {
    if (holds)
        return;
    fprintf(stderr, "error: %s\n", error->message);
    exit(1);
}

// Both runs share the weights. The plain one sees them as if the layer were not loaded.
static void take_step(bitrun_model *model, Run *run, int prompt) {
    Error error;
    bool is_decode = run->context->count > prompt;
    model->model.draft.is_loaded = run == &drafting;
    double start = clock_seconds();
    bitrun_step(&run->context, 1, &run->reason, &error);
    run->seconds[is_decode] += clock_seconds() - start;
    model->model.draft.is_loaded = true;
    require(run->reason != BITRUN_FAILED, &error);
}

// The runs take turns pass by pass, so that both meet the same noise. In decode, the plain one
// stays a draft ahead. The contexts are new, so the layer's hit rate has to be learnt.
static void run_both(bitrun_model *model, bitrun_context *first, bitrun_options options,
                     int prompt) {
    static int ids[MOST_TOKENS];
    Error error;
    for (int i = 0; i < prompt; i++)
        ids[i] = (int)(next_random(&random_state) % bitrun_vocabulary_size(model));
    for (int i = 0; i < 2; i++) {
        Run *run = i == 0 ? &plain : &drafting;
        options.no_draft = run == &plain;
        bitrun_context_free(run->context);
        *run = (Run){bitrun_context_share(first, &options, &error), .reason = BITRUN_RUNNING};
        require(run->context &&
                    bitrun_begin(run->context, ids, prompt, &options, NULL, NULL, &error) >= 0,
                &error);
    }
    while (drafting.reason == BITRUN_RUNNING) {
        int lead = plain.context->sequence.position - drafting.context->sequence.position;
        bool is_behind = lead < (drafting.context->count > prompt ? FEW_TOKENS : 1);
        take_step(model, is_behind && plain.reason == BITRUN_RUNNING ? &plain : &drafting, prompt);
    }
}

static void compare(bitrun_model *model, bitrun_context *first, bitrun_options options, int rounds,
                    int prompt) {
    double prefill[MOST_ROUNDS], decode[MOST_ROUNDS], seconds[MOST_ROUNDS];
    int drafted = 0, accepted = 0;
    for (int round = 0; round < rounds; round++) {
        run_both(model, first, options, prompt);
        prefill[round] = plain.seconds[0] / drafting.seconds[0];
        decode[round] = plain.seconds[1] / drafting.seconds[1];
        seconds[round] = plain.seconds[1];
        drafted += drafting.context->generation.drafted;
        accepted += drafting.context->generation.accepted;
    }
    printf("chance %.2f: decode %.2f times %.1f tokens/s, prefill %.2f times; %d of %d accepted\n",
           chance, median_of(decode, rounds), (options.max_tokens - 1) / median_of(seconds, rounds),
           median_of(prefill, rounds), accepted, drafted);
}

int main(int argc, char **argv) {
    bitrun_options options = BITRUN_DEFAULTS;
    int rounds = argc > 6 ? (int)strtol(argv[3], NULL, 10) : 0;
    int prompt = argc > 6 ? (int)strtol(argv[4], NULL, 10) : 0;
    options.max_tokens = argc > 6 ? (int)strtol(argv[5], NULL, 10) : 0;
    if (rounds < 1 || rounds > MOST_ROUNDS || prompt < 1 || options.max_tokens < 2 ||
        options.max_tokens > MOST_TOKENS - prompt) {
        fputs("Usage: bench_draft MODEL.gguf KERNELS ROUNDS PROMPT GENERATE CHANCE...\n", stderr);
        return 2;
    }
    options.kernels = argv[2];
    options.context = MOST_TOKENS + FEW_TOKENS;
    options.temperature = 2; // so that nothing repeats, and prompt look-up finds nothing
    options.min_p = 0;
    options.seed = options.ignore_eos = 1;
    Error error = {"the model has no draft layer"};
    bitrun_model *model = bitrun_open(argv[1], &options, &error);
    require(model && model->model.draft.is_loaded, &error);
    bitrun_context *first = bitrun_context_new(model, &options, &error);
    static const int warm_up[MANY_TOKENS];
    require(first && bitrun_evaluate(first, warm_up, MIN(prompt, MANY_TOKENS), &error) >= 0,
            &error);
    for (int i = 6; i < argc; i++) {
        chance = strtod(argv[i], NULL);
        compare(model, first, options, rounds, prompt);
    }
    bitrun_context_free(plain.context);
    bitrun_context_free(drafting.context);
    bitrun_context_free(first);
    bitrun_close(model);
    return 0;
}
