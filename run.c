// bitrun runs 1-bit and ternary language models on a CPU. This program takes a prompt through the
// library in bitrun.h in four steps: open, tokenize, evaluate and generate.
//
// To learn how the models work, read reference.c, which has them in one file of plain C. The
// library computes the same bits, fast:
//
//     gguf.c        reads the model file
//     tokenizer.c   turns text into token ids, with the vocabulary in text/
//     engine/       the API, the transformer, the KV cache and the sampler
//     kernels/      the weight formats, and the matrix products for each CPU
//     base/         errors, memory, threads and the operating system
//
// That is all that `make core` builds. `make` adds chat/ to the library, and apps/cli/ to this
// program, which then has chat, models by name and measurements around the same steps.
#include "run.h"

#include "base/platform.h"
#include "base/pool.h"
#include "base/utf8.h"
#include "bitrun.h"

#include <limits.h>
#include <math.h>
#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

// Step 1. The model is the weights and the vocabulary of a GGUF file.
static bool open_model(Run *r, Error *error) {
    r->model = bitrun_open(r->path, &r->options, error);
    return r->model != NULL;
}

// Step 2. The prompt becomes token ids. One id for each byte is nearly always enough room. If it is
// not, the library returns the count that it needs, like snprintf.
static bool tokenize(Run *r, Error *error) {
    int count = (int)MAX(r->prompt.size + 64, r->tokens.capacity);
    do {
        free(r->tokens.ids);
        r->tokens = (Tokens){calloc(count, sizeof(int)), .capacity = count};
        if (!r->tokens.ids)
            return out_of_memory(error);
        count = r->format_chat ? r->format_chat(r, error)
                               : bitrun_tokenize(r->model, r->prompt.data, r->prompt.size,
                                                 r->token_flags, r->tokens.ids, count, error);
    } while (count > (int)r->tokens.capacity);
    r->tokens.count = MAX(count, 0);
    return count >= 0;
}

// A context holds one sequence of tokens, its KV cache, and the threads that work on it.
static bool new_context(Run *r, Error *error) {
    r->context = bitrun_context_new(r->model, &r->options, error);
    return r->context != NULL;
}

// Step 3, the prefill. All the prompt's tokens go through the transformer and fill the KV cache.
static bool evaluate(Run *r, Error *error) {
    double start = clock_seconds();
    r->reused = bitrun_evaluate(r->context, r->tokens.ids, (int)r->tokens.count, error);
    r->prefill_seconds = clock_seconds() - start;
    return r->reused >= 0;
}

// Step 4. The library samples a token, hands its text to `print`, runs the token through the
// transformer, and repeats that until the text ends.
static bool generate(Run *r, Error *error) {
    int total;
    r->reason = bitrun_generate(r->context, &r->options, r->print, r->print_user, error);
    bitrun_tokens(r->context, &total);
    r->generated = total - (int)r->tokens.count;
    return r->reason != BITRUN_FAILED;
}

static void close_run(Run *r) {
    bitrun_context_free(r->context);
    bitrun_close(r->model);
    free(r->tokens.ids);
}

int main(int argc, char **argv) {
    (void)argc;
    const RunSteps steps = {open_model, tokenize, new_context, evaluate, generate, close_run};
    return command_line(argv, &steps);
}

// ---- The rest of this file is the command line of the core build. First, its flags.

static const char usage[] =
    "Usage: run MODEL.gguf -p PROMPT [options]       (the core build of bitrun)\n"
    "  -n N   tokens to generate (4096)        -t N   threads (the fast cores)\n"
    "  -c N   context (all that fits)          -s N   seed (random)\n"
    "  --temp X (0.8; 0 is greedy)  --top-k N (40)  --top-p X (0.95)\n"
    "  --min-p X (0.05)  --repeat-penalty X (1)     (the file may set other defaults)\n"
    "  --presence-penalty X (0)  --frequency-penalty X (0)  --repeat-last-n N (64)\n"
    "  -ctk TYPE, -ctv TYPE   keys and values in the KV cache: int16, or q8_0 for int8\n"
    "  --logit-bias ID+X  --ignore-eos  --kernels NAME  --help\n";

static Run run = {.options = BITRUN_DEFAULTS,
                  .token_flags = BITRUN_ADD_BOS | BITRUN_SPECIAL_TOKENS};
static int wants_help;

static bool set_path(const char *path, Error *error) {
    if (run.path)
        return FAIL(error, "unexpected argument \"%s\"; a prompt goes after -p, in quotes", path);
    run.path = path;
    return true;
}

// -1 asks for a random seed.
static bool set_seed(const char *value, Error *error) {
    size_t digits = strspn(value, "0123456789");
    run.options.seed = strtoll(value, NULL, 10);
    return strcmp(value, "-1") == 0 || (digits >= 1 && digits <= 18 && !value[digits]) ||
           FAIL(error, "--seed needs a whole number of up to 18 digits, not \"%s\"", value);
}

// The value is a token id, a sign and a number: 15043+1.5, or 15043-inf to ban the token.
static bool add_bias(const char *value, Error *error) {
    static bitrun_logit_bias biases[1024];
    bitrun_options *o = &run.options;
    char *end;
    size_t digits = strspn(value, "0123456789");
    float bias = strtof(value + digits, &end);
    if (digits < 1 || digits > 9 || !strspn(value + digits, "+-") || *end || !(bias < INFINITY))
        return FAIL(error, "--logit-bias needs a token id, a sign and a number, not \"%s\"", value);
    if (o->logit_bias_count == COUNT(biases))
        return FAIL(error, "--logit-bias can be given %zu times at most", COUNT(biases));
    biases[o->logit_bias_count++] = (bitrun_logit_bias){(int)strtol(value, NULL, 10), bias};
    o->logit_bias = biases;
    return true;
}

// llama.cpp's names are q8_0, and f16 for its default.
static bool set_cache_type(int *type, const char *name, const char *value, Error *error) {
    *type = text_is_among(text_of(value), "q8_0 int8") ? BITRUN_CACHE_INT8 : BITRUN_CACHE_INT16;
    return text_is_among(text_of(value), "q8_0 int8 f16 int16") ||
           FAIL(error, "%s needs int16 or q8_0, not \"%s\"", name, value);
}

typedef struct {
    const char *names[3];
    double min, max; // the range of a number
    // Exactly one of these is set. A flag with `on` takes no value.
    int *on;
    const char **text;
    bool (*parse)(const char *value, Error *error);
    int *cache_type, *integer;
    double *real;
} Flag;

static const Flag flags[] = {
    {{"-m", "--model"}, .parse = set_path},
    {{"-p", "--prompt"}, .text = &run.prompt.data},
    {{"-n", "--n-predict", "--predict"}, -2, INT_MAX, .integer = &run.options.max_tokens},
    {{"-t", "--threads"}, -1, MAX_THREADS, .integer = &run.options.threads},
    {{"-c", "--ctx-size"}, 0, BITRUN_MAX_CONTEXT, .integer = &run.options.context},
    {{"-ctk", "--cache-type-k"}, .cache_type = &run.options.cache_type_k},
    {{"-ctv", "--cache-type-v"}, .cache_type = &run.options.cache_type_v},
    {{"-s", "--seed"}, .parse = set_seed},
    {{"--temp", "-temp", "--temperature"}, 0, 1000, .real = &run.options.temperature},
    {{"--top-k"}, 0, INT_MAX, .integer = &run.options.top_k},
    {{"--top-p"}, 0, 1, .real = &run.options.top_p},
    {{"--min-p"}, 0, 1, .real = &run.options.min_p},
    {{"--repeat-penalty"}, 0.01, 100, .real = &run.options.repeat_penalty},
    {{"--presence-penalty"}, -100, 100, .real = &run.options.presence_penalty},
    {{"--frequency-penalty"}, -100, 100, .real = &run.options.frequency_penalty},
    {{"--repeat-last-n"}, -1, INT_MAX, .integer = &run.options.repeat_last_n},
    {{"-l", "--logit-bias"}, .parse = add_bias},
    {{"--ignore-eos"}, .on = &run.options.ignore_eos},
    {{"--kernels"}, .text = &run.options.kernels},
    {{"-h", "--help"}, .on = &wants_help},
};

static const Flag *find_flag(const char *name) {
    for (const Flag *flag = flags; flag < flags + COUNT(flags); flag++)
        for (size_t i = 0; i < COUNT(flag->names); i++)
            if (flag->names[i] && strcmp(name, flag->names[i]) == 0)
                return flag;
    return NULL;
}

static bool set_number(const Flag *f, const char *name, const char *value, Error *error) {
    char *end;
    double x = strtod(value, &end);
    if (end == value || *end || !(x >= f->min && x <= f->max) || (f->integer && x != (int)x))
        return FAIL(error, "%s needs a %snumber from %.10g to %.10g, not \"%s\"", name,
                    f->integer ? "whole " : "", f->min, f->max, value);
    if (f->real)
        *f->real = x;
    else
        *f->integer = (int)x;
    if (f->integer == &run.options.repeat_last_n && x == -1) // the whole context
        *f->integer = INT_MAX;
    return true;
}

static bool read_flags(char **next, Error *error) {
    bool ok = true;
    while (ok && *next) {
        const char *word = *next++;
        const Flag *flag = find_flag(word);
        if (word[0] != '-')
            ok = set_path(word, error);
        else if (!flag)
            ok = FAIL(error, "this is the core build, which has no option %s; see --help", word);
        else if (flag->on)
            *flag->on = 1;
        else if (!*next)
            ok = FAIL(error, "%s needs a value", word);
        else if (flag->text)
            *flag->text = *next++;
        else if (flag->cache_type)
            ok = set_cache_type(flag->cache_type, word, *next++, error);
        else if (flag->parse)
            ok = flag->parse(*next++, error);
        else
            ok = set_number(flag, word, *next++, error);
    }
    if (ok && !wants_help && !(run.path && run.prompt.data))
        return FAIL(error, "this is the core build, which needs a model and -p PROMPT; see --help");
    return ok;
}

// ---- Its output. Text goes to stdout, and all else to stderr.

static double first_token_time, last_token_time;

// The prompt is printed with the first token, so that a model that cannot run prints nothing.
static int print(void *user, const char *text, size_t size) {
    (void)user;
    last_token_time = clock_seconds();
    if (first_token_time == 0) {
        first_token_time = last_token_time;
        fputs(run.prompt.data, stdout);
    }
    fwrite(text, 1, size, stdout);
    return fflush(stdout) != 0 || ferror(stdout);
}

static void warn_if(const char *before, const char *fact, const char *after) {
    if (fact)
        fprintf(stderr, "warning: %s%s%s\n", before, fact, after);
}

static void describe(const Run *r) {
    fprintf(stderr, "%s: kernels %s, context %d, seed %lld\n", r->path,
            bitrun_model_info(r->model, "kernels"), bitrun_context_size(r->context),
            (long long)r->options.seed);
    warn_if("the ", bitrun_model_info(r->model, "faulty_kernels"), " kernels compute wrongly here");
    warn_if("this CPU could run the faster ", bitrun_model_info(r->model, "missing_kernels"),
            " kernels, but the compiler could not build them; see docs/porting.md");
    warn_if("", bitrun_model_info(r->model, "memory_warning"), "");
    warn_if("", bitrun_context_warning(r->context), "");
}

static bool continue_prompt(Run *r, Error *error) {
    r->prompt = text_of(r->prompt.data);
    r->print = print;
    r->options.reasoning = 0; // only a reply in a chat thinks
    if (r->options.seed < 0)
        r->options.seed = random_seed(); // the library would pick one too, but not show it
    if (!open_model(r, error) || !tokenize(r, error) || !new_context(r, error))
        return false;
    if (utf8_valid_size(r->prompt) < r->prompt.size)
        return FAIL(error, "the prompt is not UTF-8");
    describe(r);
    if (!evaluate(r, error) || !generate(r, error))
        return false;

    // The first token comes from the prefill, so the generation is timed from there on.
    double seconds = last_token_time - first_token_time;
    if (print(NULL, "\n", 1) != 0)
        return FAIL(error, "cannot write the output");
    if (r->reason == BITRUN_CONTEXT_FULL)
        fprintf(stderr, "stopped: the context is full\n");
    fprintf(stderr, "prompt: %zu tokens, %.1f tokens/s; generation: %d tokens, %.1f tokens/s\n",
            r->tokens.count, (double)r->tokens.count / r->prefill_seconds, r->generated,
            r->generated > 1 ? (r->generated - 1) / seconds : 0);
    return true;
}

__attribute__((weak)) int command_line(char **argv, const RunSteps *steps) {
#ifdef _WIN32
    _setmode(_fileno(stdout), _O_BINARY); // or each LF would become CRLF
#endif
    Error error;
    bool parsed = read_flags(argv + (*argv != NULL), &error);
    if (parsed && wants_help)
        return fputs(usage, stdout) < 0;
    bool ok = parsed && continue_prompt(&run, &error);
    bool is_wrong_usage = !ok && !run.model && bitrun_error_kind(&error) == BITRUN_ERROR_ARGUMENT;
    steps->close(&run);
    if (ok)
        return EXIT_SUCCESS;
    fprintf(stderr, "error: %s\n", error.message);
    return is_wrong_usage ? EXIT_USAGE : EXIT_FAILURE;
}
