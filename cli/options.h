// The command line. Flags mean what they mean in llama.cpp and bitnet.cpp.
#ifndef OPTIONS_H
#define OPTIONS_H

#include "../stream.h"

enum { MAX_REPETITIONS = 100 };

typedef enum {
    MODE_CONTINUE,
    MODE_ASK,
    MODE_CHAT,
    MODE_TOKENIZE,
    MODE_LOGITS,
    MODE_PERPLEXITY,
    MODE_DIVERGENCE,
    MODE_BENCH,
    // These open no model through the library.
    MODE_INFO,
    MODE_SELFTEST,
    MODE_LIST_KERNELS,
    MODE_HELP,
    MODE_VERSION,
} Mode;

typedef struct {
    Mode mode;
    bitrun_options library;
    const char *stops[MAX_STOPS + 1];
    const char *model;
    const char *prompt, *prompt_file, *question, *system;
    const char *logits_file, *base_file;
    int hide_prompt, quiet, json;
    int chunks;                           // for perplexity and divergence; -1 for all
    int bench_prompt, depth, repetitions; // for --bench, where -p and -n are numbers of tokens
} Options;

// The options point into the arguments, and -e changes those.
bool options_parse(Options *options, char **arguments, Error *error);
extern const char options_help[];

#endif
