// The forward pass: token ids in, logits out. A Sequence holds what is remembered of earlier
// tokens. A Runner holds the threads and the scratch memory; it remembers nothing from one pass to
// the next, so one Runner serves any number of sequences.
#ifndef TRANSFORMER_H
#define TRANSFORMER_H

#include "kernels/matmul.h"
#include "mixers.h"
#include "sequence.h"

// ---- runner.c

enum { LOGIT_ROWS = 32 }; // the most hidden states that go through the LM head together

// The rows of the activations that belong to one sequence during a forward pass.
typedef struct {
    Sequence *sequence;
    int position; // of the first token
    int row, tokens;
    int outputs; // the last tokens, whose final hidden states are wanted
    int drafted;
} Segment;

typedef struct {
    const Model *model;
    Cpu cpu;
    int batch; // the most tokens in one pass

    // The pass that is running.
    Segment *segments;
    int segment_count, tokens;

    // Activations. Each has a row for each token, of the width given.
    float *x;          // dim: the residual stream
    float *branch;     // dim: what goes into a branch, and what comes out of it
    float *angles;     // 2 * rope.pairs: RoPE's cosines and sines
    float *q, *k, *v;  // heads * head_dim for q, and kv_heads * head_dim for k and v
    float *qkv;        // a delta-net's q, k and v; or attention's q interleaved with its gates
    float *alpha;      // delta_value_heads: sets a delta-net's decay
    float *beta;       // delta_value_heads: sets its learning rate
    float *mixer_gate; // as wide as `mixed`
    float *mixed;      // attn_output's columns: the result of attention or of a delta-net
    float *gate, *up;  // hidden_dim
    float *replayed;   // scratch for deltanet_apply
    float *logits;     // vocabulary, for up to LOGIT_ROWS tokens

    Attention attention;
    bool has_smoothing; // attention.smoothing has been measured
    Workspace workspace;
    Arena arena;
} Runner;

// Starts the threads and allocates all that running needs. Whether or not it succeeds, call
// runner_free afterwards.
bool runner_init(Runner *runner, const Model *model, const Kernels *kernels, int threads, int batch,
                 Error *error);
void runner_free(Runner *runner);
// The memory that it takes while it generates for this many sequences.
uint64_t runner_bytes(const Runner *runner, int sequences);
// The same for a runner that does not exist yet.
uint64_t runner_count(const Model *model, Cpu cpu, int batch, int sequences);

// ---- transformer.c

// Some tokens to append to a sequence. A span has one token in decode, and many in prefill.
typedef struct {
    Sequence *sequence;
    const int *ids;
    int count;   // at least 1, and the KV cache must have grown to hold them
    int outputs; // how many of the last tokens' final hidden states are wanted
    int drafted; // how many of the last tokens sequence_drop_draft may take back
} Span;

// Appends each span to its sequence, in one pass over the weights. No two spans may have the same
// sequence, and together they have at most runner->batch tokens.
// Returns the wanted final hidden states, `dim` floats each and span after span, or NULL. They last
// until the next pass.
const float *forward(Runner *runner, const Span *spans, int count, Error *error);

// Lets the recurrent state take in the accepted tokens of a draft now, and not in the next pass.
void settle_draft(Runner *runner, Sequence *sequence);

// Takes pairs through the draft layer: each of the span's tokens, with a row of `hidden`, the final
// hidden state before it. The span's sequence is the layer's own. Returns the wanted outputs, as
// `forward` does, or NULL.
const float *forward_draft_layer(Runner *runner, Span span, const float *hidden);

// Multiplies final hidden states by the LM head: `logits` gets count x vocabulary.
bool compute_logits(Runner *runner, const float *hidden, int count, float *logits, Error *error);
// Fails if any of one token's logits is not finite.
bool check_logits(const Model *model, const float *logits, Error *error);

// A step of `forward`: computes the queries, keys and values from runner->branch, and appends the
// segments' keys and values to their KV caches.
void project_qkv(Runner *runner, const Layer *layer);

// ---- smoothing.c

// Measures attention.smoothing, unless that has been done. It overwrites the activations.
void measure_smoothing(Runner *runner);

// ---- selftest.c

enum { SELFTEST_TRIALS = 7 };

// Runs small made-up models on a kernel set, and adds all their results to *hash.
bool selftest_trial(const Kernels *kernels, int threads, int trial, uint64_t *hash, Error *error);
// Runs the first trial, and lowers *kernels to the best set that agrees with scalar.
bool selftest_fall_back(const Kernels **kernels, Error *error);

#endif
