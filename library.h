// What the opaque types of bitrun.h hold. The command line looks inside, but only to report.
#ifndef LIBRARY_H
#define LIBRARY_H

#include "chat.h"
#include "generator.h"
#include "stream.h"

#define VERSION "0.1.0"

struct bitrun_model {
    Model model;
    const Kernels *kernels; // NULL if no weights were loaded
    const ChatFormat *chat; // NULL if it has none
    Sampling sampling;      // what the file recommends
};

struct bitrun_context {
    const bitrun_model *owner;
    Pool *pool;
    Generator generator;
    Progress progress;
    int *ids, count;    // the sequence. The transformer may not have seen the end of it yet
    const float *state; // after the last token that it has seen, or NULL
    // Until the next bitrun_evaluate, one call of bitrun_generate goes on where the last one ended.
    bool generating;
    int64_t seed;
    Stream stream;
};

// Sets the context's sampler from the options, the file's defaults, and the sequence so far.
bool start_sampler(bitrun_context *context, const bitrun_options *options, Error *error);
// A seed that is short enough to type again.
int64_t random_seed(void);

#endif
