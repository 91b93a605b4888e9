// Guesses with a model's draft layer, for one context.
//
// The layer takes a pair, the final hidden state at a position and the token after that position,
// and predicts the token after both. It attends to earlier pairs through a KV cache of its own.
// That cache may have gaps, since a worse guess costs only time: it gets only the end of a prompt,
// nothing while the layer is not used, and is not saved.
#ifndef DRAFT_LAYER_H
#define DRAFT_LAYER_H

#include "forward/transformer.h"
#include "memory.h"
#include "sampling/draft.h"
#include "sampling/sampler.h"

enum {
    WAITING_PAIRS = 128, // the most that have yet to go through the layer
    CACHED_PAIRS = 4096, // then its KV cache starts again
};

typedef struct {
    Sequence pairs; // that have been through the layer. Its capacity is 0 if there is no layer
    int *positions; // in the text, of each one's hidden state
    float *hidden;  // dim each: of the waiting pairs, whose positions follow one another
    int first_waiting, waiting;
} DraftState;

// What a state takes at most if the layer is loaded, beside what it allocates from `arena`.
uint64_t draft_state_bytes(const Model *model, int capacity);
// For a context of `capacity` tokens. Check arena->failed afterwards.
void draft_state_init(DraftState *state, const Model *model, int capacity, Arena *arena);
// Frees the KV cache, which can then grow again.
void draft_state_free(DraftState *state);

// Forgets the hidden states from this position on.
void draft_state_rewind(DraftState *state, int position);
// Adds the final hidden states of up to WAITING_PAIRS tokens, from `position` on.
void draft_state_add(DraftState *state, const float *hidden, int position, int count, int dim);

// How many rows of the LM head are computed for a guess after these ids.
int draft_head_rows(int vocabulary, const int *ids, int count);

// The text whose next tokens are guessed, and how they will be picked.
typedef struct {
    const Budget *budget;
    Runner *runner;
    Sampler *sampler;
    Drafter *drafter;
    int *ids; // with room for the guesses after them. The last has not been through the model
    int count;
} Guesser;

// Makes the guesses that are planned in `draft`, or fewer. It overwrites the runner's scratch.
void draft_layer_guess(DraftState *state, Guesser guesser, Draft *draft);

#endif
