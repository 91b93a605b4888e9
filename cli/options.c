#include "options.h"

#include "../transformer.h"
#include "../unicode.h"

#include <limits.h>
#include <stdlib.h>
#include <time.h>

const char options_help[] =
    "Usage: run MODEL.gguf -p \"prompt\" [options]\n"
    "\n"
    "  -m FILE       the model, if it is not the first argument\n"
    "  -p TEXT       the text to continue; or -f FILE, or a pipe\n"
    "  -n N          tokens to generate (until the model stops or the context is full)\n"
    "  -t N          threads (one for each fast core)\n"
    "  -c N          context in tokens (the model's, up to 4096; 0 for all of it)\n"
    "  -b N          prompt tokens in one pass (128)\n"
    "  --temp X      temperature (0.8); 0 always takes the best token\n"
    "  --top-k N (40)   --top-p X (0.95)   --min-p X (0.05)   --repeat-penalty X (1)\n"
    "  -s, --seed N  the same seed gives the same text on every machine (random)\n"
    "  --stop TEXT   end before TEXT; may be repeated\n"
    "  --ignore-eos  never let the model end the text\n"
    "  --no-display-prompt   print only the new text\n"
    "  --no-mmap     read the file into memory instead of mapping it\n"
    "  --kernels NAME        use this kernel set; `list` shows those that this CPU can run\n"
    "  --full-head   compute every logit; slower, and the text is the same\n"
    "  --bench       measure speed: -p N (512), -n N (128), -d DEPTH, -r REPETITIONS (5), --json\n"
    "  --selftest    compare every kernel set with scalar, and print a report\n"
    "  --info        show what the file holds and needs\n"
    "  --perplexity -f FILE [-c 512] [--chunks N]   --kl-divergence-base FILE\n"
    "  --tokenize    print the prompt's token ids\n"
    "  --logits FILE         write the logits after each prompt token, as f32\n"
    "  -ngl N (ignored)   --help   --version\n";

// Exactly one of the pointers is set.
typedef struct {
    const char *names[3];
    bool *on;
    const char **text;
    Stops *stops;
    int *integer;
    double *real;
    double min, max;
} Flag;

static bool parse_number(const Flag *flag, const char *name, const char *value, Error *error) {
    char *end;
    double number = strtod(value, &end);
    bool ok = end != value && !*end && number >= flag->min && number <= flag->max;
    if (!ok || (flag->integer && number != (int)number))
        return FAIL(error, "%s needs a %snumber from %.10g to %.10g, not \"%s\"", name,
                    flag->integer ? "whole " : "", flag->min, flag->max, value);
    if (flag->integer)
        *flag->integer = (int)number;
    else
        *flag->real = number;
    return true;
}

static bool add_stop(Stops *stops, const char *value, Error *error) {
    Text stop = text_of(value);
    if (stops->count == MAX_STOPS)
        return FAIL(error, "--stop can be given %d times at most", MAX_STOPS);
    if (stop.size == 0 || stop.size > MAX_STOP_BYTES || utf8_valid_size(stop) < stop.size)
        return FAIL(error, "--stop needs UTF-8 text of 1 to %d bytes", MAX_STOP_BYTES);
    stops->strings[stops->count++] = value;
    return true;
}

static bool set_value(const Flag *flag, const char *name, const char *value, Error *error) {
    if (flag->stops)
        return add_stop(flag->stops, value, error);
    if (!flag->text)
        return parse_number(flag, name, value, error);
    *flag->text = value;
    return true;
}

static const Flag *find_flag(const Flag *flags, const char *name) {
    for (; flags->names[0]; flags++)
        for (size_t i = 0; i < COUNT(flags->names) && flags->names[i]; i++)
            if (strcmp(name, flags->names[i]) == 0)
                return flags;
    return NULL;
}

static bool parse_arguments(Options *options, const Flag *flags, char **arguments, Error *error) {
    while (*arguments) {
        const char *name = *arguments++;
        const Flag *flag = find_flag(flags, name);
        if (!flag && name[0] == '-')
            return FAIL(error, "there is no option %s; see --help", name);
        if (!flag && options->model)
            return FAIL(error, "unexpected argument \"%.80s\"; a prompt goes after -p, in quotes",
                        name);
        if (!flag)
            options->model = name;
        else if (flag->on)
            *flag->on = true;
        else if (!*arguments)
            return FAIL(error, "%s needs a value", name);
        else if (!set_value(flag, name, *arguments++, error))
            return false;
    }
    return true;
}

// As in llama.cpp, -1 asks for a random one.
static bool choose_seed(uint64_t *seed, const char *text, Error *error) {
    if (strcmp(text, "-1") == 0) {
        uint64_t state = (uint64_t)time(NULL) + (uint64_t)(clock_seconds() * 1e9);
        *seed = next_random(&state) % 1000000000; // short enough to type again
        return true;
    }
    size_t digits = strspn(text, "0123456789");
    if (digits == 0 || digits > 19 || text[digits])
        return FAIL(error, "--seed needs a whole number of up to 19 digits, not \"%s\"", text);
    *seed = strtoull(text, NULL, 10);
    return true;
}

static bool settle_bench(Options *o, Error *error) {
    if (!o->bench)
        return !(o->depth || o->repetitions || o->json) ||
               FAIL(error, "-d, -r and --json go with --bench");
    if (o->predict < 0)
        o->predict = 128;
    if (o->predict > MAX_CONTEXT / 2)
        return FAIL(error, "--bench generates %d tokens at most", MAX_CONTEXT / 2);
    if (o->repetitions == 0)
        o->repetitions = 5;
    Flag tokens = {.integer = &o->bench_prompt, .max = MAX_CONTEXT / 2.0};
    return parse_number(&tokens, "with --bench, -p", o->prompt ? o->prompt : "512", error);
}

bool options_parse(Options *options, char **argv, Error *error) {
    Options *o = options;
    *o = (Options){
        .predict = -1, .context = -1, .chunks = -1, .batch = 128, .sampling = DEFAULT_SAMPLING};
    const char *seed = "-1";
    int ignored;
    bool compare = false;
    const Flag flags[] = {
        {{"-m", "--model"}, .text = &o->model},
        {{"-p", "--prompt"}, .text = &o->prompt},
        {{"-f", "--file"}, .text = &o->prompt_file},
        {{"-n", "--n-predict"}, .integer = &o->predict, .min = -2, .max = INT_MAX},
        {{"-t", "--threads"}, .integer = &o->threads, .min = -1, .max = MAX_THREADS},
        {{"-c", "--ctx-size"}, .integer = &o->context, .max = MAX_CONTEXT},
        {{"-b", "--batch-size"}, .integer = &o->batch, .min = 1, .max = MAX_CONTEXT},
        {{"--temp", "-temp"}, .real = &o->sampling.temperature, .max = 1000},
        {{"--top-k"}, .integer = &o->sampling.top_k, .max = INT_MAX},
        {{"--top-p"}, .real = &o->sampling.top_p, .max = 1},
        {{"--min-p"}, .real = &o->sampling.min_p, .max = 1},
        {{"--repeat-penalty"}, .real = &o->sampling.repeat_penalty, .min = 0.01, .max = 100},
        {{"-s", "--seed"}, .text = &seed},
        {{"--stop"}, .stops = &o->stops},
        {{"--ignore-eos"}, .on = &o->sampling.ignore_eos},
        {{"--no-display-prompt"}, .on = &o->hide_prompt},
        {{"--no-mmap"}, .on = &o->no_mmap},
        {{"-ngl", "--n-gpu-layers"}, .integer = &ignored, .min = -1, .max = INT_MAX},
        {{"--kernels"}, .text = &o->kernels},
        {{"--full-head"}, .on = &o->full_head},
        {{"--bench"}, .on = &o->bench},
        {{"-d", "--depth"}, .integer = &o->depth, .max = MAX_CONTEXT / 2.0},
        {{"-r", "--repetitions"}, .integer = &o->repetitions, .min = 1, .max = MAX_REPETITIONS},
        {{"--json"}, .on = &o->json},
        {{"--selftest"}, .on = &o->selftest},
        {{"--info"}, .on = &o->info},
        {{"--perplexity"}, .on = &o->perplexity},
        {{"--chunks"}, .integer = &o->chunks, .min = 1, .max = INT_MAX},
        {{"--kl-divergence-base"}, .text = &o->base_file},
        {{"--kl-divergence"}, .on = &compare},
        {{"--tokenize"}, .on = &o->tokenize},
        {{"--logits"}, .text = &o->logits_file},
        {{"-h", "--help"}, .on = &o->help},
        {{"--version"}, .on = &o->version},
        {.names = {NULL}},
    };
    if (argv[0] && !parse_arguments(o, flags, argv + 1, error))
        return false;
    if (o->prompt && o->prompt_file)
        return FAIL(error, "give the prompt with -p or with -f, not both");
    if (compare && !o->base_file)
        return FAIL(error, "--kl-divergence needs --kl-divergence-base FILE");
    if (o->perplexity && o->context < 0)
        o->context = 512;
    if (o->threads < 1)
        o->threads = MIN(cpu_count(), MAX_THREADS);
    return settle_bench(o, error) && choose_seed(&o->sampling.seed, seed, error);
}
