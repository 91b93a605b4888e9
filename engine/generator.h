// The step that generation repeats: feed tokens, compute logits, pick the next token.
#ifndef GENERATOR_H
#define GENERATOR_H

#include "sampler.h"
#include "transformer.h"

typedef struct {
    Transformer transformer;
    Sampler sampler;
    float *logits;
} Generator;

// Whether or not it succeeds, call generator_free afterwards.
bool generator_init(Generator *g, const Model *model, Cpu cpu, int context, int batch,
                    Error *error);
void generator_free(Generator *g);

// Picks the token that follows a final state.
bool generator_pick(Generator *g, const float *state, int *next, Error *error);
// Appends tokens to the sequence, and picks the one that follows them.
bool generator_next(Generator *g, const int *ids, int count, int *next, Error *error);

#endif
