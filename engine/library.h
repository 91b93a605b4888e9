// What the opaque types of bitrun.h hold. The command line looks inside, but only to report.
#ifndef LIBRARY_H
#define LIBRARY_H

#include "generator.h"
#include "text/chat.h"
#include "text/stream.h"

#define VERSION "0.1.0"

struct bitrun_model {
    Model model;
    const Kernels *kernels; // NULL if no weights were loaded
    const ChatFormat *chat; // NULL if it has none
    Error chat_warning;     // how that departs from the file's template; empty if it does not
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

// The second half of bitrun_open. It uses the wanted kernel set only if that computes correctly.
bool load_weights(bitrun_model *model, const Kernels *wanted, const bitrun_options *options,
                  Error *error);
// Sets the context's sampler and stop strings. Options that are refused change nothing.
bool start_sampler(bitrun_context *context, const bitrun_options *options, Error *error);
// A seed that is short enough to type again.
int64_t random_seed(void);

#endif
