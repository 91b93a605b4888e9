// --bench: prompt and generation speed, as llama-bench defines them.
#ifndef BENCH_H
#define BENCH_H

#include "../generator.h"
#include "options.h"

bool bench(Generator *generator, const Options *options, Error *error);

#endif
