#include "options.h"

#include "../library.h"
#include "flags.h"
#include "input.h"
#include "terminal.h"

#include <ctype.h>
#include <limits.h>

const char options_help[] =
    "Usage: bitrun MODEL.gguf [options]        (./run in the source tree)\n"
    "  bitrun m.gguf                           chat; also --chat, with --system TEXT\n"
    "  bitrun m.gguf -p \"Once upon a time\"     continue a text; also -f FILE, a pipe\n"
    "  cat notes | bitrun m.gguf --ask \"Summarise\"      answer once, and exit\n"
    "\n"
    "  -n N   tokens to generate (no limit)    -t N   threads (one a fast core)\n"
    "  -c N   context (4096; 0 for the most)   -b N   prompt tokens a pass (128)\n"
    "  -s N   seed (random)                    -e     turn \\n in text into a newline\n"
    "  --temp X (0.8; 0 is greedy)  --top-k N (40)  --top-p X (0.95)\n"
    "  --min-p X (0.05)  --repeat-penalty X (1)     (the file may set other defaults)\n"
    "  --stop TEXT  --ignore-eos  --no-display-prompt  -q, --quiet\n"
    "  --chat-template NAME   bitnet, chatml, bonsai, llama3 or falcon3\n"
    "  --kernels NAME|list    --no-mmap    --full-head    -ngl N (ignored)\n"
    "\n"
    "  --info                 what the file holds and needs\n"
    "  --tokenize             print the prompt's ids    --logits FILE   write logits\n"
    "  --perplexity -f FILE [-c 512] [--chunks N]       --kl-divergence-base FILE\n"
    "  --bench [-p 512] [-n 128] [-d DEPTH] [-r 5] [--json]\n"
    "  --selftest    --version    --help                More: man bitrun\n";

// What the arguments say, before it is settled what they mean together.
typedef struct {
    int modes[MODE_VERSION + 1];
    int no_chat, escape, ignored;
    const char *seed, *layers, *model;
} Given;

static bool read_flags(Options *o, Given *g, char **arguments, Error *error) {
    bitrun_options *l = &o->library;
    const Flag flags[] = {
        {{"-m", "--model"}, .text = &g->model},
        {{"-p", "--prompt"}, .text = &o->prompt},
        {{"-f", "--file"}, .text = &o->prompt_file},
        {{"-e", "--escape"}, .on = &g->escape},
        {{"--no-escape"}, .on = &g->ignored},
        {{"--ask"}, .text = &o->question},
        {{"--chat", "-cnv", "--conversation"}, .on = &g->modes[MODE_CHAT]},
        {{"-no-cnv", "--no-conversation"}, .on = &g->no_chat},
        {{"--system", "-sys", "--system-prompt"}, .text = &o->system},
        {{"--chat-template"}, .text = &l->chat_format},
        {{"-n", "--n-predict", "--predict"}, .integer = &l->max_tokens, .min = -2, .max = INT_MAX},
        {{"-t", "--threads"}, .integer = &l->threads, .min = -1, .max = MAX_THREADS},
        {{"-c", "--ctx-size"}, .integer = &l->context, .max = MAX_CONTEXT},
        {{"-b", "--batch-size"}, .integer = &l->batch, .min = 1, .max = MAX_CONTEXT},
        {{"--temp", "-temp", "--temperature"}, .real = &l->temperature, .max = 1000},
        {{"--top-k"}, .integer = &l->top_k, .max = INT_MAX},
        {{"--top-p"}, .real = &l->top_p, .max = 1},
        {{"--min-p"}, .real = &l->min_p, .max = 1},
        {{"--repeat-penalty"}, .real = &l->repeat_penalty, .min = 0.01, .max = 100},
        {{"-s", "--seed"}, .text = &g->seed},
        {{"--stop"}, .list = o->stops, .max = MAX_STOPS},
        {{"--ignore-eos"}, .on = &l->ignore_eos},
        {{"--no-display-prompt"}, .on = &o->hide_prompt},
        {{"-q", "--quiet"}, .on = &o->quiet},
        {{"--no-mmap"}, .on = &l->no_mmap},
        {{"-ngl", "--n-gpu-layers"}, .text = &g->layers},
        {{"--kernels"}, .text = &l->kernels},
        {{"--full-head"}, .on = &l->full_head},
        {{"--tokenize"}, .on = &g->modes[MODE_TOKENIZE]},
        {{"--logits"}, .text = &o->logits_file},
        {{"--perplexity"}, .on = &g->modes[MODE_PERPLEXITY]},
        {{"--chunks"}, .integer = &o->chunks, .min = 1, .max = INT_MAX},
        {{"--kl-divergence-base"}, .text = &o->base_file},
        {{"--kl-divergence"}, .on = &g->modes[MODE_DIVERGENCE]},
        {{"--bench"}, .on = &g->modes[MODE_BENCH]},
        {{"-d", "--depth"}, .integer = &o->depth, .max = MAX_CONTEXT / 2.0},
        {{"-r", "--repetitions"}, .integer = &o->repetitions, .min = 1, .max = MAX_REPETITIONS},
        {{"--json"}, .on = &o->json},
        {{"--info"}, .on = &g->modes[MODE_INFO]},
        {{"--selftest"}, .on = &g->modes[MODE_SELFTEST]},
        {{"-h", "--help"}, .on = &g->modes[MODE_HELP]},
        {{"--version"}, .on = &g->modes[MODE_VERSION]},
        {.names = {NULL}},
    };
    if (arguments[0] && !flags_parse(flags, arguments + 1, &o->model, error))
        return false;
    if (g->model && o->model)
        return FAIL(error,
                    "unexpected argument \"%.*s\" beside -m; a prompt goes after -p, in quotes",
                    TEXT_ARGS(text_of(o->model)));
    o->model = o->model ? o->model : g->model;
    return true;
}

// In place: \n, \r, \t, \\, quotes and \xHH. Any other backslash stays.
static void unescape(const char *argument) {
    static const char letters[] = "nrt\\'\"", bytes[] = "\n\r\t\\'\"";
    char *to = (char *)argument;
    for (const char *from = argument; from && *from; from++) {
        const char *letter = from[0] == '\\' && from[1] ? strchr(letters, from[1]) : NULL;
        bool hex = strncmp(from, "\\x", 2) == 0 && isxdigit((uint8_t)from[2]) &&
                   isxdigit((uint8_t)from[3]);
        long code = hex ? strtol((char[]){from[2], from[3], 0}, NULL, 16) : 0;
        *to++ = (char)(letter ? bytes[letter - letters] : code ? code : *from);
        from += letter ? 1 : code ? 3 : 0;
    }
    if (to)
        *to = 0;
}

static bool choose_mode(Options *o, Given *g, Error *error) {
    static const char *const flags[MODE_VERSION + 1] = {"",
                                                        "--ask",
                                                        "--chat",
                                                        "--tokenize",
                                                        "--logits",
                                                        "--perplexity",
                                                        "--kl-divergence-base",
                                                        "--bench",
                                                        "--info",
                                                        "--selftest",
                                                        "--kernels list",
                                                        "--help",
                                                        "--version"};
    if (g->modes[MODE_DIVERGENCE] && !o->base_file)
        return FAIL(error, "--kl-divergence needs --kl-divergence-base FILE");
    g->modes[MODE_DIVERGENCE] = o->base_file != NULL;
    g->modes[MODE_PERPLEXITY] &= !o->base_file;
    g->modes[MODE_LOGITS] = o->logits_file != NULL;
    g->modes[MODE_ASK] = o->question && !g->modes[MODE_TOKENIZE] && !o->logits_file;
    g->modes[MODE_CHAT] &= !g->no_chat;
    g->modes[MODE_LIST_KERNELS] = o->library.kernels && strcmp(o->library.kernels, "list") == 0;
    for (Mode mode = MODE_VERSION; mode > MODE_CONTINUE && o->mode < MODE_LIST_KERNELS; mode--) {
        if (g->modes[mode] && o->mode)
            return FAIL(error, "%s and %s do not go together", flags[mode], flags[o->mode]);
        if (g->modes[mode])
            o->mode = mode;
    }
    bool no_prompt = !o->prompt && !o->prompt_file && !o->question && is_terminal(stdin);
    if (no_prompt && o->mode == MODE_CONTINUE && !g->no_chat)
        o->mode = MODE_CHAT;
    if (!o->model && o->mode <= MODE_INFO)
        return FAIL(error, "no model given; see --help");
    bool needs_prompt = o->mode <= MODE_PERPLEXITY && o->mode != MODE_CHAT;
    return !(no_prompt && needs_prompt) ||
           FAIL(error, "no prompt given; use -p TEXT, -f FILE or a pipe");
}

static bool check_texts(const Options *o, Error *error) {
    bool has_prompt = o->prompt || o->prompt_file;
    if (o->prompt && o->prompt_file)
        return FAIL(error, "give the prompt with -p or with -f, not both");
    if (o->prompt && o->question)
        return FAIL(error, "give the text with -p or with --ask, not both");
    if (o->mode == MODE_CHAT && has_prompt && o->system)
        return FAIL(error,
                    "in a chat -p and -f give the system prompt; use them or --system, not both");
    if ((o->system || o->library.chat_format) && !o->question && o->mode != MODE_CHAT)
        return FAIL(error, "--system and --chat-template go with --ask or --chat");
    if (o->system && !check_encoding(text_of(o->system), "the system prompt", error))
        return false;
    if (o->chunks > 0 && o->mode != MODE_PERPLEXITY && o->mode != MODE_DIVERGENCE)
        return FAIL(error, "--chunks goes with --perplexity or --kl-divergence-base");
    Stops stops = {0};
    Error cause;
    for (const char *const *stop = o->stops; *stop; stop++)
        if (!stops_add(&stops, *stop, &cause))
            return FAIL(error, "--%s", cause.message);
    return true;
}

static bool check_names(const bitrun_options *l, Error *error) {
    Guess guess = {0};
    Error cause;
    if (l->kernels && !kernels_choose(l->kernels, &cause)) {
        for (int i = 0; kernels_available(i); i++)
            guess_offer(&guess, l->kernels, kernels_available(i)->name);
    } else if (l->chat_format && !chat_find(l->chat_format)) {
        set_error(
            &cause,
            "there is no chat template \"%s\", only bitnet, chatml, bonsai, llama3 and falcon3",
            l->chat_format);
        for (int i = 0; chat_format(i); i++)
            guess_offer(&guess, l->chat_format, chat_format(i)->name);
    } else {
        return true;
    }
    return guess.name ? FAIL(error, "%s; did you mean %s?", cause.message, guess.name)
                      : FAIL(error, "%s", cause.message);
}

// As in llama.cpp, -1 asks for a random one. It is chosen here so that it can be shown.
static bool choose_seed(int64_t *seed, const char *text, Error *error) {
    size_t digits = strspn(text, "0123456789");
    bool random = strcmp(text, "-1") == 0;
    if (!random && (digits == 0 || digits > 18 || text[digits]))
        return FAIL(error, "--seed needs a whole number of up to 18 digits, not \"%s\"", text);
    *seed = random ? random_seed() : strtoll(text, NULL, 10);
    return true;
}

static bool settle_bench(Options *o, Error *error) {
    bitrun_options *l = &o->library;
    if (o->mode != MODE_BENCH)
        return !(o->depth || o->repetitions || o->json) ||
               FAIL(error, "-d, -r and --json go with --bench");
    if (l->context >= 0)
        return FAIL(error, "--bench takes its context from -p, -n and -d, not from -c");
    if (l->max_tokens < 0)
        l->max_tokens = 128;
    if (l->max_tokens > MAX_CONTEXT / 2)
        return FAIL(error, "--bench generates %d tokens at most", MAX_CONTEXT / 2);
    if (o->repetitions == 0)
        o->repetitions = 5;
    Flag tokens = {.integer = &o->bench_prompt, .max = MAX_CONTEXT / 2.0};
    if (!flag_number(&tokens, "with --bench, -p", o->prompt ? o->prompt : "512", error))
        return false;
    l->context = MAX(o->depth + MAX(o->bench_prompt, l->max_tokens), 1);
    return true;
}

bool options_parse(Options *o, char **arguments, Error *error) {
    *o = (Options){.library = BITRUN_DEFAULTS, .chunks = -1};
    Given given = {.seed = "-1"};
    if (!read_flags(o, &given, arguments, error) || !choose_mode(o, &given, error))
        return false;
    if (o->mode >= MODE_LIST_KERNELS)
        return true;
    const char *const texts[] = {o->prompt, o->question, o->system};
    for (size_t i = 0; given.escape && i < COUNT(texts) + MAX_STOPS; i++)
        unescape(i < COUNT(texts) ? texts[i] : o->stops[i - COUNT(texts)]);

    bitrun_options *l = &o->library;
    l->stop = o->stops;
    l->vocabulary_only = o->mode == MODE_TOKENIZE;
    l->full_head |= o->mode >= MODE_LOGITS && o->mode <= MODE_DIVERGENCE;
    if (o->mode == MODE_PERPLEXITY && l->context < 0)
        l->context = 512;
    if (l->threads < 1)
        l->threads = MIN(cpu_count(), MAX_THREADS);
    return check_texts(o, error) && check_names(l, error) && settle_bench(o, error) &&
           choose_seed(&l->seed, given.seed, error);
}
