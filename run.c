// bitrun runs 1-bit and ternary language models on a CPU. Start reading here:
//
//     load       model.c         a GGUF file (gguf.c) to checked weights
//     tokenize   tokenizer.c     text to token ids
//     forward    transformer.c   ids to logits, on the inner loops in kernels/
//     sample     sampler.c       logits to the next id
//     print      stream.c        ids to whole characters
#include "cli/bench.h"
#include "cli/console.h"
#include "cli/info.h"
#include "cli/measure.h"
#include "cli/perplexity.h"
#include "cli/report.h"
#include "selftest.h"

#include <inttypes.h>
#include <stdlib.h>

enum { EXIT_USAGE = 2 };

typedef struct {
    Options options;
    Cpu cpu;
    Model model;
    Text prompt;
    Tokens tokens; // of the prompt
    Generator generator;
    Base base;
} Program;

static bool generate(Program *p, Error *error) {
    const Tokenizer *tokenizer = p->model.tokenizer;
    const Transformer *transformer = &p->generator.transformer;
    Stream stream = {.stops = p->options.stops};
    int prompt_count = (int)p->tokens.count, generated = 0, token;
    bool full = false;

    double start = clock_seconds();
    if (!generator_next(&p->generator, p->tokens.ids, prompt_count, &token, error) ||
        (!p->options.hide_prompt && !show(p->prompt, error)))
        return false;
    double prompt_end = clock_seconds();
    while (generated != p->options.predict && !tokenizer_is_stop(tokenizer, token)) {
        if (!tokenizer_is_control(tokenizer, token) &&
            !show(stream_push(&stream, tokenizer_text(tokenizer, token)), error))
            return false;
        if (++generated == p->options.predict || stream.stopped)
            break;
        if ((full = transformer->position == transformer->context))
            break;
        if (!generator_next(&p->generator, &token, 1, &token, error))
            return false;
    }
    double end = clock_seconds();
    if (!show(stream_finish(&stream), error) || !show(text_of("\n"), error))
        return false;

    if (full)
        note("stopped: the context of %d tokens is full; -c sets it", transformer->context);
    int steps = transformer->position - prompt_count;
    note("prompt: %d tokens, %.1f tokens/s; generation: %d tokens, %.1f tokens/s", prompt_count,
         prompt_count / (prompt_end - start), generated, steps ? steps / (end - prompt_end) : 0);
    return true;
}

static bool tokenize(Program *p, Error *error) {
    int bos = tokenizer_bos(p->model.tokenizer);
    return read_prompt(&p->options, &p->prompt, error) &&
           (bos < 0 || tokens_push(&p->tokens, bos, error)) &&
           tokenizer_encode(p->model.tokenizer, p->prompt, !p->options.perplexity, &p->tokens,
                            error);
}

static bool prepare(Program *p, Error *error) {
    const Options *options = &p->options;
    const Config *config = &p->model.config;
    int context = context_for(config, options->context);
    if (options->bench)
        context = bench_context(options);
    else if (options->base_file)
        context = p->base.context;
    else if (p->tokens.count == 0)
        return FAIL(error, "the prompt is empty; give one with -p");
    if (p->tokens.count > (size_t)context && !options->perplexity)
        return FAIL(error, "the prompt has %zu tokens, but the context holds %d; -c sets it",
                    p->tokens.count, context);
    if (!generator_init(&p->generator, &p->model, p->cpu, context, options->batch,
                        options->sampling, error))
        return false;

    note("%s: %s, %d layers; kernels %s, %d thread%s, context %d, seed %" PRIu64, options->model,
         p->model.architecture->name, config->layers, p->cpu.kernels->name, options->threads,
         options->threads == 1 ? "" : "s", context, options->sampling.seed);
    if (context > config->context && !options->bench)
        note("warning: the model was trained for %d tokens, and writes badly past them",
             config->context);
    return true;
}

// A compiler or a CPU that gets a kernel wrong must cost speed, not the answer.
static bool start_cpu(Program *p, Error *error) {
    const Kernels *wanted = p->cpu.kernels;
    p->cpu.pool = pool_create(p->options.threads, error);
    if (!p->cpu.pool || !selftest_step_down(&p->cpu, error))
        return false;
    if (p->cpu.kernels != wanted)
        note("warning: the %s kernels compute wrongly here, so %s is used; please report what "
             "--selftest prints",
             wanted->name, p->cpu.kernels->name);
    return true;
}

static bool run(Program *p, Error *error) {
    const Options *options = &p->options;
    if (options->selftest)
        return report_selftest(options->threads, error);
    if (options->info)
        return print_info(options, error);
    if (!model_open(&p->model, options->model, !options->no_mmap, error))
        return blame(options->model, error);
    if (options->base_file ? !base_open(&p->base, options->base_file, error)
                           : !options->bench && !tokenize(p, error))
        return false;
    if (options->tokenize)
        return print_ids(&p->tokens, error);

    if (!start_cpu(p, error))
        return false;
    bool screen =
        !options->full_head && !options->logits_file && !options->perplexity && !options->base_file;
    if (!model_load(&p->model, p->cpu, error) ||
        (screen && !model_build_screen(&p->model, p->cpu, error)))
        return blame(options->model, error);
    if (!prepare(p, error))
        return false;
    if (options->bench)
        return bench(&p->generator, options, error);
    if (options->base_file)
        return kl_divergence(&p->generator.transformer, &p->base, options->chunks, error);
    if (options->perplexity)
        return perplexity(&p->generator.transformer, &p->tokens, options->chunks, error);
    if (options->logits_file)
        return write_logits(&p->generator.transformer, &p->tokens, options->logits_file, error);
    return generate(p, error);
}

static void clean_up(Program *p) {
    file_close(&p->base.file);
    generator_free(&p->generator);
    free(p->tokens.ids);
    free((void *)p->prompt.data);
    model_close(&p->model);
    pool_destroy(p->cpu.pool);
}

// Answers the options that need no model. Returns false if there is none of them.
static bool describe(const Options *options) {
    if (options->help)
        fputs(options_help, stdout);
    else if (options->version)
        puts("bitrun " VERSION);
    else if (options->kernels && strcmp(options->kernels, "list") == 0)
        for (int i = 0; kernels_available(i); i++)
            puts(kernels_available(i)->name);
    else
        return false;
    return true;
}

static bool check_usage(Program *p, Error *error) {
    const Options *options = &p->options;
    if (options->selftest)
        return true;
    if (!options->model)
        return FAIL(error, "no model given; try: run models/demo-bitnet.gguf -p \"ROMEO:\"");
    if (!options->prompt && !options->prompt_file && !options->bench && !options->info &&
        !options->base_file && is_terminal(stdin))
        return FAIL(error, "no prompt given; use -p TEXT, -f FILE or a pipe");
    p->cpu.kernels = kernels_choose(options->kernels, error);
    return p->cpu.kernels != NULL;
}

static int run_command(char **arguments, Error *error) {
    Program program = {0};
    if (!options_parse(&program.options, arguments, error))
        return EXIT_USAGE;
    if (describe(&program.options))
        return EXIT_SUCCESS;
    if (!check_usage(&program, error))
        return EXIT_USAGE;
    bool ok = run(&program, error);
    clean_up(&program);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv) {
    (void)argc;
    Arena arena = {0};
    Error error = {"out of memory"};
    char **arguments = start_program(argv, &arena);
    int status = arguments ? run_command(arguments, &error) : EXIT_FAILURE;
    if (status != EXIT_SUCCESS)
        note("error: %s", error.message);
    arena_free(&arena);
    return status;
}
