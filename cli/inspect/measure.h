// --tokenize and --logits, and what the measuring modes share.
#ifndef MEASURE_H
#define MEASURE_H

#include "cli/files.h"
#include "engine/library.h"

// Receives one position's logits.
typedef bool Visitor(void *state, const float *logits, int vocabulary, Error *error);
// Appends tokens to the context's Sequence, and shows the visitor, if any, the logits after each.
bool visit_logits(bitrun_context *c, const int *ids, int count, Visitor *visit, void *state,
                  Error *error);

void sort_doubles(double *values, size_t count);
// The value below which this share of the sorted values lies.
double quantile(const double *sorted, size_t count, double share);

// The ids on one line of stdout.
bool print_ids(const Tokens *tokens, Error *error);
// The logits after each token, as little-endian f32: tokens x vocabulary.
bool write_logits(bitrun_context *c, const Tokens *tokens, const char *path, Error *error);
// The name that write_logits writes to until it is done.
bool name_unfinished_logits(const char *path, char name[MAX_PATH_BYTES], Error *error);

#endif
