// --perplexity and --kl-divergence-base, by the method of llama.cpp's llama-perplexity.
#ifndef PERPLEXITY_H
#define PERPLEXITY_H

#include "engine/transformer.h"

// Over chunks of the transformer's context; at most `chunks` of them, unless that is negative.
bool perplexity(Transformer *t, const Tokens *tokens, int chunks, Error *error);

// The file that llama-perplexity --kl-divergence-base writes: some tokens, and a model's logits.
typedef struct {
    File file;
    int context, vocabulary, chunks;
} Base;

// Whether or not it succeeds, close base->file afterwards.
bool base_open(Base *base, const char *path, Error *error);
bool kl_divergence(Transformer *t, const Base *base, int chunks, Error *error);

#endif
