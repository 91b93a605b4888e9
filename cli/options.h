// The command line. Flags mean what they mean in llama.cpp and bitnet.cpp.
#ifndef OPTIONS_H
#define OPTIONS_H

#include "../sampler.h"
#include "../stream.h"

#define VERSION "0.1.0"

enum { MAX_REPETITIONS = 100 };

typedef struct {
    const char *model;
    const char *prompt, *prompt_file;
    int predict; // tokens to generate; negative for no limit
    int context; // 0 for all that the model was trained for; -1 for the default
    int threads, batch;
    const char *kernels;
    Sampling sampling;
    Stops stops;
    bool no_mmap, hide_prompt, full_head;

    // Instead of generating:
    const char *logits_file, *base_file;
    int chunks; // for --perplexity and --kl-divergence-base; -1 for all
    bool tokenize, perplexity, info, bench, selftest, help, version;

    int bench_prompt, depth, repetitions; // for --bench, where -p and -n are numbers of tokens
    bool json;
} Options;

bool options_parse(Options *options, char **argv, Error *error);
extern const char options_help[];

#endif
