// The flags about thinking, with the names and values that llama.cpp gives them.
#ifndef REASONING_FLAGS_H
#define REASONING_FLAGS_H

#include "options.h"

// The values as they were typed; NULL if a flag was not given.
typedef struct {
    const char *reasoning, *effort, *format, *template_kwargs;
} ReasoningFlags;

bool resolve_reasoning(Options *options, const ReasoningFlags *flags, Error *error);

#endif
