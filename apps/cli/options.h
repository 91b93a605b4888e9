// bitrun's flags, and the mode that they choose. They have the names of llama.cpp and bitnet.cpp.
#ifndef OPTIONS_H
#define OPTIONS_H

#include "apps/common/generation_flags.h"

enum { MAX_REPETITIONS = 100, USUAL_PARALLEL = 8, MAX_PARALLEL = 256, MAX_NAMES = 64 };
enum { MAX_DEPTHS = 32 }; // of --bench
enum { MAX_FLAGS = 96 };  // rows in the table of options.c

// Each mode is a bit, so that modes can be put into sets.
typedef enum {
    MODE_CONTINUE = 1 << 0,
    MODE_ASK = 1 << 1,
    MODE_CHAT = 1 << 2,
    MODE_TOKENIZE = 1 << 3,
    MODE_LOGITS = 1 << 4,
    MODE_PERPLEXITY = 1 << 5,
    MODE_DIVERGENCE = 1 << 6,
    MODE_BENCH = 1 << 7,
    MODE_INFO = 1 << 8,
    MODE_SELFTEST = 1 << 9,
    MODE_LIST_KERNELS = 1 << 10,
    MODE_HELP = 1 << 11,
    MODE_VERSION = 1 << 12,
    MODE_EMBED = 1 << 13,
    MODE_LIST_MODELS = 1 << 14,
    MODE_PULL = 1 << 15,
    MODE_REMOVE = 1 << 16,
} Mode;

enum {
    MODES_THAT_GENERATE = MODE_CONTINUE | MODE_ASK | MODE_CHAT,
    MODES_WITH_PROMPT =
        MODE_CONTINUE | MODE_ASK | MODE_TOKENIZE | MODE_LOGITS | MODE_PERPLEXITY | MODE_EMBED,
    // In these the prompt can be a message in the model's chat format.
    MODES_WITH_MESSAGE = MODES_THAT_GENERATE | MODE_TOKENIZE | MODE_LOGITS,
    MODES_WITH_ALL_LOGITS = MODE_LOGITS | MODE_PERPLEXITY | MODE_DIVERGENCE,
    // These print a fixed text, whatever the other flags are.
    MODES_ABOUT_BITRUN = MODE_LIST_KERNELS | MODE_HELP | MODE_VERSION,
    MODES_WITHOUT_MODEL = MODES_ABOUT_BITRUN | MODE_SELFTEST | MODE_LIST_MODELS,
};

typedef struct {
    Mode mode;
    bitrun_options library;
    const char *stops[BITRUN_MAX_STOPS + 1];
    bitrun_logit_bias biases[MAX_BIASES];
    const char *model;
    char *names[MAX_NAMES + 1]; // for `pull` or `rm`, then NULL
    const char *prompt, *prompt_file, *question;
    const char *system, *system_file; // in a chat, -p and -f give these
    const char *schema_file;
    const char *logits_file, *base_file;
    const char *cache_file; // --prompt-cache
    int cache_is_read_only;
    int as_message;       // the prompt is a user's message, in the model's chat format
    int single_turn;      // -st
    int interactive;      // -i
    int inline_reasoning; // the thinking goes to stdout between its tags, and not to stderr
    int escape, no_escape;
    int hide_prompt, quiet, json, each_line;
    int logprobs; // how many of the top tokens the JSON has; -1 for no logprobs at all
    int chunks;   // for perplexity and divergence; -1 for all
    int bench_prompt, repetitions;       // for --bench, where -p and -n are numbers of tokens
    int depths[MAX_DEPTHS], depth_count; // also for --bench: at least one, in ascending order
    int parallel;                    // the sequences that --bench or --each-line generates together
    const char *repeated[MAX_FLAGS]; // by row: the name of a flag whose earlier value was lost
    char unused[400];                // a list of the flags that have no effect in this mode
} Options;

extern const char run_usage[]; // the text of --help

// The options point into the arguments, which -e unescapes in place.
bool options_parse(Options *options, char **arguments, Error *error);

// ---- usage_hints.c: refuses arguments that people type from habit, and names the right flag

// Whether the argument is this command, such as `list`, and not a GGUF file of the same name.
bool is_command(const char *argument, const char *command);
// Fails if the first argument, which may be NULL, is a command of another program.
bool refuse_foreign_command(const char *argument, Error *error);
// Says what to do with an argument after the model that belongs to no flag. Returns false.
bool refuse_surplus(const Options *o, const char *argument, Error *error);
// Fails if a value evidently belongs to another flag. The threads and the seed are as they were
// typed; the threads may be NULL.
bool refuse_misplaced_values(const Options *o, const char *threads, const char *seed, Error *error);

// ---- warnings.c: input that is accepted, but does not do what its user probably expects

void warn_of_ignored_flags(const Options *options);
// Warns if the model is about to be mapped from storage on which that is slow.
void warn_of_slow_storage(const Options *options);
// Warns, at most once, if text is waiting at stdin in a mode that does not read it. A slow program
// may not have written yet, so this is worth calling both early and late.
void warn_of_unread_input(const Options *options);

#endif
