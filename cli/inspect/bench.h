// --bench: prompt and generation speed, as llama-bench defines them.
#ifndef BENCH_H
#define BENCH_H

#include "cli/options.h"
#include "engine/generator.h"

bool bench(Generator *generator, const Options *options, Error *error);

#endif
