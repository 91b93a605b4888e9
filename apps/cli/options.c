#include "options.h"

#include "apps/common/os/os.h"
#include "base/platform.h"
#include "base/pool.h"
#include "base/utf8.h"
#include "input.h"
#include "inspect/inspect.h"

const char run_usage[] =
    "Usage: bitrun FILE.gguf|NAME [options]        (./run in the source tree)\n"
    "  bitrun list | pull NAME|OWNER/REPO/FILE.gguf|URL... | rm NAME...\n"
    "  bitrun NAME               chat; also --chat, with --system TEXT or -sysf FILE\n"
    "  bitrun NAME -p \"Once upon a time\"       continue a text; also -f FILE, a pipe\n"
    "  cat notes | bitrun NAME --ask \"Summarise\"     answer once, or for --each-line\n"
    "\n"
    "  -n N   tokens to generate (4096)        -t N   threads (the fast cores)\n"
    "  -c N   context (all that fits)          -b N   batch size in tokens (128)\n"
    "  -s N   seed (random)                    -e     turn \\n in text into a newline\n"
    "  --temp X (0.8; 0 is greedy)  --top-k N (40)  --top-p X (0.95)\n"
    "  --min-p X (0.05)  --repeat-penalty X (1)     (the file may set other defaults)\n"
    "  --presence-penalty X (0)  --frequency-penalty X (0)  --repeat-last-n N (64)\n"
    "  --logit-bias ID+X  --ignore-eos  --stop TEXT  --special  --no-display-prompt\n"
    "  --reasoning on|off  --reasoning-effort low|medium|xhigh  --reasoning-budget N\n"
    "  -j SCHEMA, -jf FILE    write JSON that fits a JSON Schema; {} is any JSON\n"
    "  --json, --logprobs N   the result as JSON    --prompt-cache FILE   reuse work\n"
    "  --chat-template NAME  --kernels NAME|list  --no-mmap  --no-draft  --full-head\n"
    "  --embed [--pooling mean|last]   vectors      --info    what the file needs\n"
    "  --tokenize             print the prompt's ids    --logits FILE   write logits\n"
    "  --perplexity -f FILE [-c 512] [--chunks N]       --kl-divergence-base FILE\n"
    "  --bench [-p 512] [-n 128] [-d DEPTH,...] [-np 1] [-r 5] [--json]   --selftest\n"
    "  --memory MB  -ctk q8_0 -ctv q8_0  --version  --help  -q     More: man bitrun\n"
    "Exit status: 1 failed, 2 wrong usage, 3 an answer or a line cannot be used\n";

// ---- The flags

// The flags as they were typed, where their meaning depends on other flags.
typedef struct {
    int chat, no_chat, tokenize, perplexity, divergence, bench, info, selftest;
    int embed, help, version;
    bool list, pull, rm;
    int named; // the names that came right after `pull` or `rm`
    const char *model, *surplus, *threads, *pooling, *depths;
    // -r is the number of repetitions with --bench, and else a stop string.
    const char *r_values[BITRUN_MAX_STOPS + 1];
    SamplingFlags sampling;
    ReasoningFlags thinking;

    const Flag *table;     // is set while the flags are being read
    const char **repeated; // that of the Options
    struct {
        const char *name; // NULL if the flag was not given
        unsigned modes;
    } uses[MAX_FLAGS];
} RawFlags;

static void record_use(void *user, const Flag *flag, const char *name) {
    RawFlags *raw = user;
    if (!flag->modes)
        return;
    ptrdiff_t row = flag - raw->table;
    raw->repeated[row] = flag->once && raw->uses[row].name ? name : NULL;
    raw->uses[row].name = name;
    raw->uses[row].modes = flag->modes;
}

// These say in which modes a flag has an effect, and whether giving it twice deserves a warning.
#define GENERATING .modes = MODES_THAT_GENERATE
#define SAMPLING .modes = (MODES_THAT_GENERATE | MODE_BENCH)
#define ONCE_IN(set) .modes = (set), .once = true
#define ONCE ONCE_IN(~0U)

static bool read_flags(Options *o, RawFlags *raw, char **arguments, Error *error) {
    bitrun_options *lib = &o->library;
    const Flag flags[] = {
        {{"-m", "--model"}, .text = &raw->model, ONCE},
        {{"-p", "--prompt"},
         .text = &o->prompt,
         ONCE_IN(MODES_WITH_PROMPT | MODE_CHAT | MODE_BENCH)},
        {{"-f", "--file"},
         .text = &o->prompt_file,
         ONCE_IN(MODES_WITH_PROMPT | MODE_CHAT | MODE_DIVERGENCE)},
        {{"-e", "--escape"}, .on = &o->escape},
        {{"--no-escape"}, .on = &o->no_escape},
        {{"--ask"}, .text = &o->question, ONCE},
        {{"--chat", "-cnv", "--conversation"}, .on = &raw->chat},
        {{"-no-cnv", "--no-conversation"}, .on = &raw->no_chat},
        {{"-st", "--single-turn"}, .on = &o->single_turn, .modes = MODES_WITH_MESSAGE},
        {{"-i", "--interactive", "-if", "--interactive-first"}, .on = &o->interactive, GENERATING},
        {{"--system", "-sys", "--system-prompt"}, .text = &o->system, ONCE},
        {{"-sysf", "--system-prompt-file"}, .text = &o->system_file, ONCE},
        {{"--chat-template"}, .text = &lib->chat_format},
        REASONING_FLAGS(lib, &raw->thinking),

        SAMPLING_FLAGS(lib, &raw->sampling, MODES_THAT_GENERATE | MODE_BENCH),
        {{"--stop", "--reverse-prompt"}, .list = o->stops, .max = BITRUN_MAX_STOPS, GENERATING},
        {{"-r"}, .list = raw->r_values, .max = BITRUN_MAX_STOPS, SAMPLING},
        {{"-j", "--json-schema"}, .text = &lib->json_schema, ONCE_IN(MODES_THAT_GENERATE)},
        {{"-jf", "--json-schema-file"}, .text = &o->schema_file, ONCE_IN(MODES_THAT_GENERATE)},
        {{"-sp", "--special"}, .on = &lib->special, GENERATING},
        {{"--no-display-prompt"}, .on = &o->hide_prompt},
        {{"--display-prompt"}, .off = &o->hide_prompt, .modes = MODE_CONTINUE},
        {{"--each-line"}, .on = &o->each_line},
        {{"--logprobs"}, .integer = &o->logprobs, .max = BITRUN_MAX_TOP_LOGPROBS, GENERATING},
        {{"--prompt-cache"}, .text = &o->cache_file, ONCE_IN(MODES_THAT_GENERATE)},
        {{"--prompt-cache-ro"}, .on = &o->cache_is_read_only, GENERATING},
        {{"-q", "--quiet", "--log-disable"}, .on = &o->quiet},

        {{"-t", "--threads"}, .text = &raw->threads},
        LOADING_FLAGS(lib),
        {{"--kernels"}, .text = &lib->kernels, .modes = ~(unsigned)MODE_SELFTEST},
        {{"-np", "--parallel"}, .integer = &o->parallel, .min = -1, .max = MAX_PARALLEL},

        {{"--embed"}, .on = &raw->embed},
        {{"--pooling"}, .text = &raw->pooling},
        {{"--tokenize"}, .on = &raw->tokenize},
        {{"--logits"}, .text = &o->logits_file, ONCE},
        {{"--perplexity"}, .on = &raw->perplexity},
        {{"--chunks"}, .integer = &o->chunks, .min = 1, .max = INT_MAX},
        {{"--kl-divergence-base"}, .text = &o->base_file, ONCE},
        {{"--kl-divergence"}, .on = &raw->divergence},
        {{"--bench"}, .on = &raw->bench},
        {{"-d", "--depth"}, .text = &raw->depths},
        {{"--repetitions"}, .integer = &o->repetitions, .min = 1, .max = MAX_REPETITIONS},
        {{"--json"}, .on = &o->json},
        {{"--info"}, .on = &raw->info},
        {{"--selftest"}, .on = &raw->selftest},
        {{"-h", "--help", "--usage"}, .on = &raw->help},
        {{"--version", "-V"}, .on = &raw->version},
        {.names = {NULL}},
    };
    _Static_assert(COUNT(flags) <= MAX_FLAGS, "each row needs a place in RawFlags.uses");
    Parser parser = {{flags, llama_cpp_flags}, &o->model, record_use, raw, &raw->surplus};
    raw->table = flags;
    bool ok = flags_parse(&parser, arguments, error);
    raw->table = NULL;
    return ok;
}

// The model may have come as an operand, after -m, or as the first name after a command.
static bool resolve_operands(Options *o, const RawFlags *raw, Error *error) {
    if (raw->help || raw->version)
        return true;
    if ((raw->pull || raw->rm) && (raw->surplus || (raw->named > 0 && (o->model || raw->model))))
        return FAIL(error, "%s takes up to %d names, which go before the flags",
                    raw->rm ? "rm" : "pull", MAX_NAMES);
    if (raw->model && o->model)
        return FAIL(error,
                    "unexpected argument \"%.*s\" beside -m; a question goes after --ask, and a "
                    "prompt goes after -p, in quotes",
                    TEXT_ARGS(text_of(o->model)));
    if (raw->surplus)
        return refuse_surplus(o, raw->surplus, error);
    if (!o->model)
        o->model = raw->model ? raw->model : o->names[0];
    o->names[0] = (char *)o->model;
    Flag threads = {.integer = &o->library.threads, .min = -1, .max = MAX_THREADS};
    return refuse_misplaced_values(o, raw->threads, raw->sampling.seed, error) &&
           (!raw->threads || flag_store_number(&threads, "-t", raw->threads, error));
}

// Returns the arguments after the command, if there is one, and after the names that it takes.
static char **read_command(Options *o, RawFlags *raw, char **arguments) {
    raw->help = is_command(*arguments, "help");
    raw->version = is_command(*arguments, "version");
    raw->list = is_command(*arguments, "list");
    raw->pull = is_command(*arguments, "pull");
    raw->rm = is_command(*arguments, "rm");
    bool takes_names = raw->pull || raw->rm;
    arguments += raw->help || raw->version || raw->list || takes_names;
    while (takes_names && *arguments && **arguments != '-' && raw->named < MAX_NAMES)
        o->names[raw->named++] = *arguments++;
    return arguments;
}

// ---- The mode

// Leaves the mode as it is if no flag asks for one.
static bool take_named_mode(Options *o, RawFlags *raw, Error *error) {
    const struct {
        const char *flag;
        Mode mode;
        bool wanted;
    } modes[] = {
        {"list", MODE_LIST_MODELS, raw->list},
        {"pull", MODE_PULL, raw->pull},
        {"rm", MODE_REMOVE, raw->rm},
        {"--ask", MODE_ASK, o->question && !raw->tokenize && !o->logits_file},
        {"--chat", MODE_CHAT, raw->chat && !raw->no_chat && !o->single_turn},
        {"--embed", MODE_EMBED, raw->embed},
        {"--tokenize", MODE_TOKENIZE, raw->tokenize},
        {"--logits", MODE_LOGITS, o->logits_file != NULL},
        {"--perplexity", MODE_PERPLEXITY, raw->perplexity && !o->base_file},
        {"--kl-divergence-base", MODE_DIVERGENCE, o->base_file != NULL},
        {"--bench", MODE_BENCH, raw->bench},
        {"--info", MODE_INFO, raw->info},
        {"--selftest", MODE_SELFTEST, raw->selftest},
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

// Returns the mode to use when no flag names one.
static Mode implied_mode(const Options *o, const RawFlags *raw, bool no_prompt) {
    if (raw->no_chat)
        return MODE_CONTINUE;
    if (no_prompt)
        return MODE_CHAT;
    if (o->single_turn)
        return MODE_ASK;
    return o->interactive && is_terminal(stdin) ? MODE_CHAT : MODE_CONTINUE;
}

static bool choose_mode(Options *o, RawFlags *raw, Error *error) {
    bool list_kernels = o->library.kernels && strcmp(o->library.kernels, "list") == 0;
    if (raw->version || raw->help || list_kernels) {
        o->mode = raw->version ? MODE_VERSION : raw->help ? MODE_HELP : MODE_LIST_KERNELS;
        return true;
    }
    if (raw->divergence && !o->base_file)
        return FAIL(error, "--kl-divergence needs --kl-divergence-base FILE");
    bool no_prompt = !o->prompt && !o->prompt_file && !o->question && is_terminal(stdin);
    o->mode = implied_mode(o, raw, no_prompt);
    if (!take_named_mode(o, raw, error))
        return false;
    bool single_turn = o->single_turn && !raw->no_chat;
    o->as_message =
        o->question || (single_turn && o->mode & (MODE_ASK | MODE_TOKENIZE | MODE_LOGITS));
    if (!o->model && !(o->mode & MODES_WITHOUT_MODEL))
        return FAIL(error, "no model given; `bitrun list` shows their names, and --help the rest");
    if (o->model && o->mode == MODE_LIST_MODELS)
        return FAIL(error, "list takes no argument; --info describes one model");
    if (no_prompt && o->mode & MODES_WITH_PROMPT)
        return FAIL(error, "no prompt given; use -p TEXT, -f FILE or a pipe");
    return true;
}

// Lists the flags that have no effect in this mode. One without `modes`, such as -t, is not listed.
static void list_unused_flags(Options *o, const RawFlags *raw) {
    for (int row = 0; row < MAX_FLAGS; row++)
        if (raw->uses[row].name && !(raw->uses[row].modes & o->mode))
            append_to_list(o->unused, sizeof o->unused, raw->uses[row].name);
    const ReasoningFlags *t = &raw->thinking;
    if (!(o->mode & MODES_WITH_MESSAGE) &&
        (t->reasoning || t->effort || t->format || *t->template_kwargs ||
         o->library.reasoning_budget >= 0))
        append_to_list(o->unused, sizeof o->unused, "the --reasoning flags");
    if (o->json && o->hide_prompt == 0 && o->mode == MODE_CONTINUE)
        append_to_list(o->unused, sizeof o->unused, "--display-prompt");
}

// ---- Prompts, schemas and stop strings

static bool resolve_stops(Options *o, const RawFlags *raw, Error *error) {
    int count = 0;
    while (o->stops[count])
        count++;
    for (const char *const *value = raw->r_values; *value && o->mode != MODE_BENCH; value++) {
        if (count == BITRUN_MAX_STOPS)
            return FAIL(error, "--stop and -r can be given %d times at most", BITRUN_MAX_STOPS);
        o->stops[count++] = *value;
    }
    for (int i = 0; i < count; i++) {
        if (o->escape)
            unescape((char *)o->stops[i]);
        Text stop = text_of(o->stops[i]);
        if (stop.size == 0 || stop.size > BITRUN_MAX_STOP_BYTES ||
            utf8_valid_size(stop) < stop.size)
            return FAIL(error, "--stop needs UTF-8 text of 1 to %d bytes", BITRUN_MAX_STOP_BYTES);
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

// With a schema, stdout holds the JSON alone, unless --display-prompt asks for the prompt too.
static bool resolve_schema(Options *o, Error *error) {
    if (o->library.json_schema && o->schema_file)
        return FAIL(error, "give the schema with -j or with -jf, not both");
    if (!(o->mode & MODES_THAT_GENERATE))
        o->library.json_schema = o->schema_file = NULL;
    if (o->hide_prompt < 0)
        o->hide_prompt = o->library.json_schema || o->schema_file || o->json || o->logprobs >= 0;
    return true;
}

static bool resolve_script_flags(Options *o, Error *error) {
    if (o->json && !(o->mode & (MODES_THAT_GENERATE | MODE_BENCH)))
        return FAIL(error, "--json goes with -p, --ask, --chat or --bench");
    if (o->each_line && (o->mode != MODE_ASK || !o->question))
        return FAIL(error, "--each-line goes with --ask, which says what to do with each line");
    if (o->each_line && !o->prompt_file && is_terminal(stdin))
        return FAIL(error, "--each-line needs lines; give them with -f FILE or a pipe");
    if (o->cache_file && !*o->cache_file)
        return FAIL(error, "--prompt-cache needs the name of a file");
    if (!(o->mode & MODES_THAT_GENERATE))
        o->cache_file = NULL;
    else if (o->logprobs >= 0)
        o->json = true;
    o->library.top_logprobs = MAX(o->logprobs, 0);
    return true;
}

static bool resolve_texts(Options *o, Error *error) {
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

static bool resolve_pooling(Options *o, const char *pooling, Error *error) {
    if (!pooling)
        return true;
    if (!(o->mode & (MODE_EMBED | MODE_INFO)))
        return FAIL(error, "--pooling goes with --embed");
    o->library.mean_pooling = strcmp(pooling, "mean") == 0;
    return o->library.mean_pooling || strcmp(pooling, "last") == 0 ||
           FAIL(error, "--pooling needs mean or last, not \"%s\"", pooling);
}

// ---- --bench

static bool add_depth(Options *o, int depth, Error *error) {
    int place = 0;
    while (place < o->depth_count && o->depths[place] < depth)
        place++;
    if (place < o->depth_count && o->depths[place] == depth)
        return true;
    if (o->depth_count == MAX_DEPTHS)
        return FAIL(error, "-d takes %d depths at most", MAX_DEPTHS);
    for (int i = o->depth_count++; i > place; i--)
        o->depths[i] = o->depths[i - 1];
    o->depths[place] = depth;
    return true;
}

// As in llama-bench, commas separate the depths.
static bool read_depths(Options *o, const char *list, Error *error) {
    int depth;
    Flag flag = {.integer = &depth, .max = BITRUN_MAX_CONTEXT / 2.0};
    do {
        char number[64];
        int size = (int)strcspn(list, ",");
        snprintf(number, sizeof number, "%.*s", size, list);
        if (!flag_store_number(&flag, "-d", number, error) || !add_depth(o, depth, error))
            return false;
        list += size;
    } while (*list++ == ',');
    return true;
}

static bool resolve_bench(Options *o, const RawFlags *raw, Error *error) {
    bitrun_options *lib = &o->library;
    if (!read_depths(o, raw->depths ? raw->depths : "0", error))
        return false;
    int deepest = o->depths[o->depth_count - 1];
    if (o->mode != MODE_BENCH && (deepest || o->repetitions))
        return FAIL(error, "-d and --repetitions go with --bench");
    if (o->mode != MODE_BENCH)
        return true;
    if (lib->context >= 0)
        return FAIL(error, "--bench takes its context from -p, -n and -d, not from -c");
    if (lib->max_tokens < 0)
        lib->max_tokens = 128;
    if (lib->max_tokens > BITRUN_MAX_CONTEXT / 2)
        return FAIL(error, "--bench generates %d tokens at most", BITRUN_MAX_CONTEXT / 2);
    lib->sequences = lib->fewest_sequences = o->parallel = MAX(o->parallel, 1);
    if (o->repetitions == 0)
        o->repetitions = 5;
    Flag repetitions = {.integer = &o->repetitions, .min = 1, .max = MAX_REPETITIONS};
    for (const char *const *value = raw->r_values; *value; value++)
        if (!flag_store_number(&repetitions, "with --bench, -r", *value, error))
            return false;
    Flag tokens = {.integer = &o->bench_prompt, .max = BITRUN_MAX_CONTEXT / 2.0};
    if (!flag_store_number(&tokens, "with --bench, -p", o->prompt ? o->prompt : "512", error))
        return false;
    lib->context = MAX(deepest + MAX(o->bench_prompt, lib->max_tokens), 1);
    return true;
}

// The library could pick a random seed itself, but would not show it.
static bool resolve_generation(Options *o, const RawFlags *raw, Error *error) {
    bitrun_options *lib = &o->library;
    if (!resolve_sampling(lib, o->biases, &raw->sampling, error))
        return false;
    if (lib->seed < 0)
        lib->seed = random_seed();
    return resolve_reasoning(lib, &o->inline_reasoning, &raw->thinking, error);
}

bool options_parse(Options *o, char **arguments, Error *error) {
    *o = (Options){.library = BITRUN_DEFAULTS, .hide_prompt = -1, .logprobs = -1, .chunks = -1};
    RawFlags raw = {.sampling = NO_SAMPLING_FLAGS, .repeated = o->repeated};
    arguments += arguments[0] != NULL; // the program's name
    if (!refuse_foreign_command(*arguments, error) ||
        !read_flags(o, &raw, read_command(o, &raw, arguments), error) ||
        !resolve_operands(o, &raw, error) || !choose_mode(o, &raw, error))
        return false;
    if (o->mode & MODES_ABOUT_BITRUN)
        return true;
    list_unused_flags(o, &raw);

    bitrun_options *lib = &o->library;
    lib->vocabulary_only = o->mode == MODE_TOKENIZE;
    if (o->mode & MODES_WITH_ALL_LOGITS)
        lib->full_head = 1;
    if (o->mode == MODE_PERPLEXITY && lib->context < 0)
        lib->context = 512;
    if (o->each_line) {
        lib->sequences = o->parallel > 0 ? o->parallel : USUAL_PARALLEL;
        lib->fewest_sequences = o->parallel;
    }
    lib->hash_file = o->mode == MODE_CHAT; // it may last for hours
    if (lib->threads < 1)
        lib->threads = MIN(cpu_count(), MAX_THREADS);
    return resolve_texts(o, error) && resolve_schema(o, error) && resolve_script_flags(o, error) &&
           resolve_stops(o, &raw, error) && check_names(&o->library, error) &&
           resolve_pooling(o, raw.pooling, error) && resolve_bench(o, &raw, error) &&
           resolve_generation(o, &raw, error);
}
