// The modes that measure or describe a model.
#ifndef INSPECT_H
#define INSPECT_H

#include "apps/cli/session.h"
#include "base/platform.h"
#include "statistics.h"

// --logits writes the logits after each token, as little-endian f32: tokens x vocabulary.
bool write_logits(const Session *s, Error *error);

// --perplexity scores the session's tokens in chunks of the context's size, as llama-perplexity
// does.
bool perplexity(const Session *s, Error *error);

// --kl-divergence-base compares the model's logits with those of a file. That file sets the size of
// the context, so this calls session_start itself.
bool kl_divergence(Session *s, Error *error);

// --bench measures the speed of prefill and of generation, as llama-bench defines them.
bool bench(const Session *s, Error *error);

// --info says what it can about any GGUF file, and fails with the reason if it is not supported.
bool print_info(const Options *options, Error *error);

// --selftest prints a report to paste into a bug report, and fails if a kernel set computes
// wrongly.
bool print_selftest(int threads, Error *error);
// Fails if the options name a kernel set or a chat format that does not exist, and suggests one.
bool check_names(const bitrun_options *options, Error *error);

#endif
