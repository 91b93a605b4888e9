// --info: what a model file holds and needs.
#ifndef INFO_H
#define INFO_H

#include "cli/options.h"

// Says what it can about any GGUF file, and fails with the reason if it is not supported.
bool print_info(const Options *options, Error *error);

#endif
