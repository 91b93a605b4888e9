// The machine that runs a model: threads, activations and scratch memory. It remembers nothing from
// one forward pass to the next, so one Runner serves any number of sequences.
#ifndef RUNNER_H
#define RUNNER_H

#include "attention.h"
#include "kernels/matmul.h"
#include "sequence.h"

enum { LOGIT_ROWS = 32 }; // the most states that go through the LM head together

// The rows of the activations that belong to one sequence during a forward pass.
typedef struct {
    Sequence *sequence;
    int position; // of the first token
    int row, tokens;
    int outputs; // the last tokens, whose final states are wanted
} Segment;

typedef struct {
    const Model *model;
    Cpu cpu;
    int batch; // the most tokens in one pass

    // The pass that is running.
    Segment *segments;
    int segment_count, tokens;

    // Activations. Each has a row for each token, of the width given.
    float *x;            // dim: the residual stream
    float *branch;       // dim: what goes into a branch, and what comes out of it
    float *angles;       // head_dim: RoPE's cosines and sines
    float *q, *attended; // heads * head_dim: the queries, and the values that attention gives them
    float *k, *v;        // kv_heads * head_dim
    float *gate, *up;    // hidden_dim
    float *logits;       // vocabulary, for up to LOGIT_ROWS tokens

    Attention attention;
    Workspace workspace;
    Arena arena;
} Runner;

// Starts the threads and allocates all that running needs. Whether or not it succeeds, call
// runner_free afterwards.
bool runner_init(Runner *runner, const Model *model, const Kernels *kernels, int threads, int batch,
                 Error *error);
void runner_free(Runner *runner);

#endif
