// --perplexity and --kl-divergence-base, by the method of llama.cpp's llama-perplexity.
#ifndef PERPLEXITY_H
#define PERPLEXITY_H

#include "engine/library.h"

// Over chunks of the context's size; at most `chunks` of them, unless that is negative.
bool perplexity(bitrun_context *c, const Tokens *tokens, int chunks, Error *error);

// The file that llama-perplexity --kl-divergence-base writes: some tokens, and a model's logits.
typedef struct {
    File file;
    int context, vocabulary, chunks;
} Base;

// Whether or not it succeeds, close base->file afterwards.
bool base_open(Base *base, const char *path, Error *error);
bool kl_divergence(bitrun_context *c, const Base *base, int chunks, Error *error);

#endif
