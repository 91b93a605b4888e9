// The command line. Flags mean what they mean in llama.cpp and bitnet.cpp.
#ifndef OPTIONS_H
#define OPTIONS_H

#include "../sampler.h"
#include "../stream.h"

#define VERSION "0.1.0"

typedef struct {
    const char *model;
    const char *prompt, *prompt_file;
    int predict; // tokens to generate; negative for no limit
    int context; // 0 for all that the model was trained for; -1 for the default
    int threads, batch;
    const char *kernels;
    Sampling sampling;
    Stops stops;
    bool no_mmap, hide_prompt;

    // Instead of generating:
    const char *logits_file;
    bool tokenize, help, version;
} Options;

bool options_parse(Options *options, int argc, char **argv, Error *error);
extern const char options_help[];

#endif
