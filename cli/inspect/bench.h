// --bench: prompt and generation speed, as llama-bench defines them.
#ifndef BENCH_H
#define BENCH_H

#include "cli/options.h"

bool bench(bitrun_context *context, const Options *options, Error *error);

#endif
