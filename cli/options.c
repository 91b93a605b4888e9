#include "options.h"

#include "engine/library.h"
#include "input.h"
#include "llama_cpp_flags.h"
#include "terminal.h"

#include <limits.h>
#include <math.h>

enum { MAX_FLAGS = 64 }; // rows in the table of read_flags

// What the arguments say, before it is settled what they mean together.
typedef struct {
    int chat, no_chat, interactive, tokenize, perplexity, divergence, bench, info, selftest;
    int help, version, repeat_last_n;
    const char *seed, *model;
    const char *r_values[MAX_STOPS + 1]; // -r is repetitions with --bench, and else a stop string
    const char *biases[MAX_BIASES + 1];

    const Flag *table; // while the flags are being read
    struct {
        const char *name; // NULL if the flag was not given
        unsigned modes;
        bool repeated;
    } uses[MAX_FLAGS];
} Given;

static void record_use(void *given, const Flag *flag, const char *name) {
    Given *g = given;
    if (!flag->modes)
        return;
    ptrdiff_t row = flag - g->table;
    g->uses[row].repeated = flag->once && g->uses[row].name;
    g->uses[row].name = name;
    g->uses[row].modes = flag->modes;
}

// The modes in which a flag has an effect, and whether a second use loses the first one's input.
#define WRITING .modes = MODES_THAT_WRITE
#define SAMPLING .modes = (MODES_THAT_WRITE | MODE_BENCH)
#define ONCE_IN(set) .modes = (set), .once = true
#define ONCE ONCE_IN(~0U)

static bool read_flags(Options *o, Given *g, char **arguments, Error *error) {
    bitrun_options *l = &o->library;
    const Flag flags[] = {
        {{"-m", "--model"}, .text = &g->model, ONCE},
        {{"-p", "--prompt"},
         .text = &o->prompt,
         ONCE_IN(MODES_WITH_PROMPT | MODE_CHAT | MODE_BENCH)},
        {{"-f", "--file"}, .text = &o->prompt_file, ONCE_IN(MODES_WITH_PROMPT | MODE_CHAT)},
        {{"-e", "--escape"}, .on = &o->escape},
        {{"--no-escape"}, .on = &o->no_escape},
        {{"--ask"}, .text = &o->question, ONCE},
        {{"--chat", "-cnv", "--conversation"}, .on = &g->chat},
        {{"-no-cnv", "--no-conversation"}, .on = &g->no_chat},
        {{"-st", "--single-turn"}, .on = &o->single_turn},
        {{"-i", "--interactive", "-if", "--interactive-first"},
         .on = &g->interactive,
         .modes = MODE_CHAT},
        {{"--system", "-sys", "--system-prompt"}, .text = &o->system, ONCE},
        {{"-sysf", "--system-prompt-file"}, .text = &o->system_file, ONCE},
        {{"--chat-template"}, .text = &l->chat_format},

        {{"-n", "--n-predict", "--predict"},
         .integer = &l->max_tokens,
         .min = -2,
         .max = INT_MAX,
         SAMPLING},
        {{"--temp", "-temp", "--temperature"}, .real = &l->temperature, .max = 1000, SAMPLING},
        {{"--top-k"}, .integer = &l->top_k, .max = INT_MAX, SAMPLING},
        {{"--top-p"}, .real = &l->top_p, .max = 1, SAMPLING},
        {{"--min-p"}, .real = &l->min_p, .max = 1, SAMPLING},
        {{"--repeat-penalty"}, .real = &l->repeat_penalty, .min = 0.01, .max = 100, SAMPLING},
        {{"--presence-penalty"}, .real = &l->presence_penalty, .min = -100, .max = 100, SAMPLING},
        {{"--frequency-penalty"}, .real = &l->frequency_penalty, .min = -100, .max = 100, SAMPLING},
        {{"--repeat-last-n"}, .integer = &g->repeat_last_n, .min = -1, .max = INT_MAX, SAMPLING},
        {{"-l", "--logit-bias"}, .list = g->biases, .max = MAX_BIASES, SAMPLING},
        {{"--ignore-eos"}, .on = &l->ignore_eos, SAMPLING},
        {{"-s", "--seed"}, .text = &g->seed, SAMPLING},
        {{"--stop", "--reverse-prompt"}, .list = o->stops, .max = MAX_STOPS, WRITING},
        {{"-r"}, .list = g->r_values, .max = MAX_STOPS, SAMPLING},
        {{"-sp", "--special"}, .on = &l->special, WRITING},
        {{"--no-display-prompt"}, .on = &o->hide_prompt},
        {{"--display-prompt"}, .off = &o->hide_prompt},
        {{"-q", "--quiet", "--log-disable"}, .on = &o->quiet},

        {{"-t", "--threads"}, .integer = &l->threads, .min = -1, .max = MAX_THREADS},
        {{"-c", "--ctx-size"},
         .integer = &l->context,
         .max = MAX_CONTEXT,
         .modes = ~(unsigned)MODE_DIVERGENCE},
        {{"-b", "--batch-size"}, .integer = &l->batch, .min = 1, .max = MAX_CONTEXT},
        {{"--no-mmap"}, .on = &l->no_mmap},
        {{"--mmap"}, .off = &l->no_mmap},
        {{"--kernels"}, .text = &l->kernels, .modes = ~(unsigned)MODE_SELFTEST},
        {{"--full-head"}, .on = &l->full_head},

        {{"--tokenize"}, .on = &g->tokenize},
        {{"--logits"}, .text = &o->logits_file, ONCE},
        {{"--perplexity"}, .on = &g->perplexity},
        {{"--chunks"}, .integer = &o->chunks, .min = 1, .max = INT_MAX},
        {{"--kl-divergence-base"}, .text = &o->base_file, ONCE},
        {{"--kl-divergence"}, .on = &g->divergence},
        {{"--bench"}, .on = &g->bench},
        {{"-d", "--depth"}, .integer = &o->depth, .max = MAX_CONTEXT / 2.0},
        {{"--repetitions"}, .integer = &o->repetitions, .min = 1, .max = MAX_REPETITIONS},
        {{"--json"}, .on = &o->json},
        {{"--info"}, .on = &g->info},
        {{"--selftest"}, .on = &g->selftest},
        {{"-h", "--help", "--usage"}, .on = &g->help},
        {{"--version"}, .on = &g->version},
        {.names = {NULL}},
    };
    _Static_assert(COUNT(flags) <= MAX_FLAGS, "each row needs a place in Given.uses");
    Parser parser = {{flags, llama_cpp_flags}, &o->model, record_use, g};
    g->table = flags;
    bool ok = !arguments[0] || flags_parse(&parser, arguments + 1, error);
    g->table = NULL;
    if (ok && g->model && o->model)
        return FAIL(error,
                    "unexpected argument \"%.*s\" beside -m; a prompt goes after -p, in quotes",
                    TEXT_ARGS(text_of(o->model)));
    o->model = o->model ? o->model : g->model;
    return ok;
}

// ---- The mode

// Leaves the mode as it is if no flag asks for one.
static bool take_named_mode(Options *o, const Given *g, Error *error) {
    const struct {
        const char *flag;
        Mode mode;
        bool wanted;
    } modes[] = {
        {"--ask", MODE_ASK, o->question && !g->tokenize && !o->logits_file},
        {"--chat", MODE_CHAT, g->chat && !g->no_chat && !o->single_turn},
        {"--tokenize", MODE_TOKENIZE, g->tokenize},
        {"--logits", MODE_LOGITS, o->logits_file != NULL},
        {"--perplexity", MODE_PERPLEXITY, g->perplexity && !o->base_file},
        {"--kl-divergence-base", MODE_DIVERGENCE, o->base_file != NULL},
        {"--bench", MODE_BENCH, g->bench},
        {"--info", MODE_INFO, g->info},
        {"--selftest", MODE_SELFTEST, g->selftest},
    };
    const char *chosen = NULL;
    for (size_t i = 0; i < COUNT(modes); i++) {
        if (!modes[i].wanted)
            continue;
        if (chosen)
            return FAIL(error, "%s and %s do not go together", chosen, modes[i].flag);
        chosen = modes[i].flag;
        o->mode = modes[i].mode;
    }
    return true;
}

// The mode when no flag names one.
static Mode implied_mode(const Options *o, const Given *g, bool no_prompt) {
    if (g->no_chat)
        return MODE_CONTINUE;
    if (no_prompt)
        return MODE_CHAT;
    if (o->single_turn)
        return MODE_ASK;
    return g->interactive && is_terminal(stdin) ? MODE_CHAT : MODE_CONTINUE;
}

static bool choose_mode(Options *o, const Given *g, Error *error) {
    bool list_kernels = o->library.kernels && strcmp(o->library.kernels, "list") == 0;
    if (g->version || g->help || list_kernels) {
        o->mode = g->version ? MODE_VERSION : g->help ? MODE_HELP : MODE_LIST_KERNELS;
        return true;
    }
    if (g->divergence && !o->base_file)
        return FAIL(error, "--kl-divergence needs --kl-divergence-base FILE");
    bool no_prompt = !o->prompt && !o->prompt_file && !o->question && is_terminal(stdin);
    o->mode = implied_mode(o, g, no_prompt);
    if (!take_named_mode(o, g, error))
        return false;
    bool single_turn = o->single_turn && !g->no_chat;
    o->as_message =
        o->question || (single_turn && o->mode & (MODE_ASK | MODE_TOKENIZE | MODE_LOGITS));
    if (!o->model && !(o->mode & MODES_WITHOUT_MODEL))
        return FAIL(error, "no model given; see --help");
    if (no_prompt && o->mode & MODES_WITH_PROMPT)
        return FAIL(error, "no prompt given; use -p TEXT, -f FILE or a pipe");
    return true;
}

static void list_lost_flags(Options *o, const Given *g) {
    int repeated = 0, unused = 0;
    for (int row = 0; row < MAX_FLAGS; row++) {
        if (g->uses[row].repeated && repeated < MAX_UNUSED)
            o->repeated[repeated++] = g->uses[row].name;
        if (g->uses[row].name && !(g->uses[row].modes & o->mode) && unused < MAX_UNUSED)
            o->unused[unused++] = g->uses[row].name;
    }
}

// ---- Texts

static bool settle_stops(Options *o, const Given *g, Error *error) {
    int count = 0;
    while (o->stops[count])
        count++;
    for (const char *const *value = g->r_values; *value && o->mode != MODE_BENCH; value++) {
        if (count == MAX_STOPS)
            return FAIL(error, "--stop and -r can be given %d times at most", MAX_STOPS);
        o->stops[count++] = *value;
    }
    Stops stops = {0};
    Error cause;
    for (int i = 0; i < count; i++) {
        if (o->escape)
            unescape((char *)o->stops[i]);
        if (!stops_add(&stops, o->stops[i], &cause))
            return FAIL(error, "--%s", cause.message);
    }
    o->library.stop = o->stops;
    return true;
}

static bool check_texts(const Options *o, Error *error) {
    bool has_prompt = o->prompt || o->prompt_file, has_system = o->system || o->system_file;
    if (o->prompt && o->prompt_file)
        return FAIL(error, "give the prompt with -p or with -f, not both");
    if (o->prompt && o->question)
        return FAIL(error, "give the text with -p or with --ask, not both");
    if (o->system && o->system_file)
        return FAIL(error, "give the system prompt with --system or with -sysf, not both");
    if (o->mode == MODE_CHAT && has_prompt && has_system)
        return FAIL(error,
                    "in a chat -p and -f give the system prompt; use them or --system, not both");
    if ((has_system || o->library.chat_format) && !o->as_message && o->mode != MODE_CHAT)
        return FAIL(error, "--system, -sysf and --chat-template go with --ask or --chat");
    if (o->chunks > 0 && !(o->mode & (MODE_PERPLEXITY | MODE_DIVERGENCE)))
        return FAIL(error, "--chunks goes with --perplexity or --kl-divergence-base");
    return !o->system || check_encoding(text_of(o->system), "the system prompt", error);
}

static bool settle_texts(Options *o, Error *error) {
    const char *const texts[] = {o->prompt, o->question, o->system};
    for (size_t i = 0; i < COUNT(texts); i++)
        if (o->escape && texts[i])
            unescape((char *)texts[i]);
    if (!check_texts(o, error))
        return false;
    // As in bitnet.cpp, -p and -f give a chat's system prompt.
    if (o->mode == MODE_CHAT && (o->prompt || o->prompt_file)) {
        o->system = o->prompt;
        o->system_file = o->prompt_file;
        o->prompt = o->prompt_file = NULL;
    }
    return true;
}

// ---- Other values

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

// As in llama.cpp: 15043+1, 15043-0.5, or 15043-inf to ban the token.
static bool parse_bias(const char *text, bitrun_logit_bias *bias, Error *error) {
    size_t digits = strspn(text, "0123456789");
    const char *sign = text + digits;
    char *end;
    float value = strtof(sign, &end);
    bool has_id = digits > 0 && digits <= 9, has_sign = *sign == '+' || *sign == '-';
    if (!has_id || !has_sign || *end || isnan(value) || value == INFINITY)
        return FAIL(error,
                    "--logit-bias needs a token id, a sign and a number, such as 15043+1.5 "
                    "or 15043-inf, not \"%s\"",
                    text);
    *bias = (bitrun_logit_bias){(int)strtol(text, NULL, 10), value};
    return true;
}

static bool settle_sampling(Options *o, const Given *g, Error *error) {
    bitrun_options *l = &o->library;
    if (g->repeat_last_n != BITRUN_AUTO)
        l->repeat_last_n = g->repeat_last_n == -1 ? INT_MAX : g->repeat_last_n; // -1 is everything
    l->logit_bias = o->biases;
    for (const char *const *text = g->biases; *text; text++)
        if (!parse_bias(*text, &o->biases[l->logit_bias_count++], error))
            return false;
    return choose_seed(&l->seed, g->seed, error);
}

static bool settle_bench(Options *o, const Given *g, Error *error) {
    bitrun_options *l = &o->library;
    if (o->mode != MODE_BENCH)
        return !(o->depth || o->repetitions || o->json) ||
               FAIL(error, "-d, --repetitions and --json go with --bench");
    if (l->context >= 0)
        return FAIL(error, "--bench takes its context from -p, -n and -d, not from -c");
    if (l->max_tokens < 0)
        l->max_tokens = 128;
    if (l->max_tokens > MAX_CONTEXT / 2)
        return FAIL(error, "--bench generates %d tokens at most", MAX_CONTEXT / 2);
    if (o->repetitions == 0)
        o->repetitions = 5;
    Flag repetitions = {.integer = &o->repetitions, .min = 1, .max = MAX_REPETITIONS};
    for (const char *const *value = g->r_values; *value; value++)
        if (!flag_number(&repetitions, "with --bench, -r", *value, error))
            return false;
    Flag tokens = {.integer = &o->bench_prompt, .max = MAX_CONTEXT / 2.0};
    if (!flag_number(&tokens, "with --bench, -p", o->prompt ? o->prompt : "512", error))
        return false;
    l->context = MAX(o->depth + MAX(o->bench_prompt, l->max_tokens), 1);
    return true;
}

bool options_parse(Options *o, char **arguments, Error *error) {
    *o = (Options){.library = BITRUN_DEFAULTS, .chunks = -1};
    Given given = {.seed = "-1", .repeat_last_n = BITRUN_AUTO};
    if (!read_flags(o, &given, arguments, error) || !choose_mode(o, &given, error))
        return false;
    if (o->mode & MODES_ABOUT_BITRUN)
        return true;
    list_lost_flags(o, &given);

    bitrun_options *l = &o->library;
    l->vocabulary_only = o->mode == MODE_TOKENIZE;
    if (o->mode & MODES_WITH_ALL_LOGITS)
        l->full_head = 1;
    if (o->mode == MODE_PERPLEXITY && l->context < 0)
        l->context = 512;
    if (l->threads < 1)
        l->threads = MIN(cpu_count(), MAX_THREADS);
    return settle_texts(o, error) && settle_stops(o, &given, error) && check_names(l, error) &&
           settle_bench(o, &given, error) && settle_sampling(o, &given, error);
}
