// Turns the fields of a request into the library's options, and has the library check them.
#ifndef GENERATION_H
#define GENERATION_H

#include "request.h"

// Reads what all completions have: limits, sampling, stop strings and the answer's schema.
bool read_generation(Request *r, bitrun_options *options);
// Reads what only a chat has: thinking and tools. tool_choice may leave generation fewer tools than
// the prompt has, so those are given in *prompt_tools.
bool read_chat_options(Request *r, bitrun_options *options, const char **prompt_tools);

#endif
