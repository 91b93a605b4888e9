// --json: the result of a generation as one object, with the names of OpenAI's API.
#ifndef RESULT_H
#define RESULT_H

#include "openai/usage.h"
#include "session.h"

// Prints the line of --json. `reason` is what bitrun_generate returned.
bool print_result(const Session *s, const Output *output, int reason, Usage usage, Error *error);

#endif
