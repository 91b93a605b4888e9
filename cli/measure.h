// The modes that report on a model instead of writing text.
#ifndef MEASURE_H
#define MEASURE_H

#include "../transformer.h"

// The ids on one line of stdout.
bool print_ids(const Tokens *tokens, Error *error);
// The logits after each token, as little-endian f32: tokens x vocabulary.
bool write_logits(Transformer *transformer, const Tokens *tokens, const char *path, Error *error);

#endif
