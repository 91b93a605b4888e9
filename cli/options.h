// The command line. Flags have the names that they have in llama.cpp and bitnet.cpp.
#ifndef OPTIONS_H
#define OPTIONS_H

#include "text/stream.h"

enum { MAX_REPETITIONS = 100, MAX_BIASES = 1024, MAX_UNUSED = 16 };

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
} Mode;

enum {
    MODES_THAT_WRITE = MODE_CONTINUE | MODE_ASK | MODE_CHAT,
    MODES_WITH_PROMPT = MODE_CONTINUE | MODE_ASK | MODE_TOKENIZE | MODE_LOGITS | MODE_PERPLEXITY,
    MODES_WITH_ALL_LOGITS = MODE_LOGITS | MODE_PERPLEXITY | MODE_DIVERGENCE,
    // These print a fixed text, whatever the other flags are.
    MODES_ABOUT_BITRUN = MODE_LIST_KERNELS | MODE_HELP | MODE_VERSION,
    MODES_WITHOUT_MODEL = MODES_ABOUT_BITRUN | MODE_SELFTEST,
};

// The names of some flags, without duplicates, and then NULL.
typedef const char *FlagNames[MAX_UNUSED + 1];

typedef struct {
    Mode mode;
    bitrun_options library;
    const char *stops[MAX_STOPS + 1];
    bitrun_logit_bias biases[MAX_BIASES];
    const char *model;
    const char *prompt, *prompt_file, *question;
    const char *system, *system_file; // in a chat, -p and -f give these
    const char *logits_file, *base_file;
    int as_message;  // the prompt is a user's message, in the model's chat format
    int single_turn; // -st
    int escape, no_escape;
    int hide_prompt, quiet, json;
    int chunks;                           // for perplexity and divergence; -1 for all
    int bench_prompt, depth, repetitions; // for --bench, where -p and -n are numbers of tokens
    FlagNames repeated;                   // only the last use of each counts
    FlagNames unused;                     // these have no effect in this mode
} Options;

// The options point into the arguments, and -e changes those.
bool options_parse(Options *options, char **arguments, Error *error);

#endif
