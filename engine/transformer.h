// The forward pass: token ids in, logits out.
#ifndef TRANSFORMER_H
#define TRANSFORMER_H

#include "attention.h"
#include "kernels/matmul.h"

enum { MAX_CONTEXT = 1 << 20 };

// One sequence being run through a model.
typedef struct {
    const Model *model;
    Cpu cpu;
    int context;  // the most tokens in the sequence
    int batch;    // the most tokens in one pass
    int position; // tokens so far; lower it to forget the last ones

    // Each is batch x its size.
    float *x;         // dim: the residual stream
    float *branch;    // dim: what goes into a branch, and what comes out of it
    float *angles;    // head_dim: RoPE's cosines and sines
    float *q, *mixed; // heads * head_dim: queries, and the values that attention mixes for them
    float *k, *v;     // kv_heads * head_dim
    float *gate, *up; // hidden_dim

    Attention attention;
    Workspace workspace;
    Arena arena;
} Transformer;

// The context for a wish: 0 asks for all that the model was trained for, and -1 for up to 4096.
static inline int context_for(const Config *config, int wish) {
    return wish > 0 ? wish : MIN(config->context, wish == 0 ? MAX_CONTEXT : 4096);
}

// Allocates all that running needs. Whether or not it succeeds, call transformer_free afterwards.
bool transformer_init(Transformer *t, const Model *model, Cpu cpu, int context, int batch,
                      Error *error);
void transformer_free(Transformer *t);

// Appends any number of tokens to the sequence. Returns the final states, outputs x dim, of the
// last `outputs` of them (at most a batch), or NULL. They last until the next call.
const float *transformer_feed(Transformer *t, const int *ids, int count, int outputs, Error *error);

// The logits, count x vocabulary, of final states: how well each token would fit next.
bool transformer_logits(Transformer *t, const float *states, int count, float *logits,
                        Error *error);

#endif
