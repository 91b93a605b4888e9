// The two ways in which a layer mixes information between tokens: attention and the delta-net.
#ifndef MIXERS_H
#define MIXERS_H

#include "kv_cache.h"

// ---- Causal grouped-query attention (GQA) over a KV cache of integers

// Scratch memory, which serves any sequence.
typedef struct {
    Cpu cpu;
    const Config *config;
    float *smoothing; // for int8 keys: a factor for each channel of each KV head in each layer
    int16_t *queries; // quantized, with a scale for each head
    float *query_scales;
    // For a few tokens: each block's partial result for each query, and the blocks merged so far.
    int32_t *sums;
    float *results;
    Softmax *parts, *wholes;
} Attention;

// Some consecutive positions in one layer of a sequence's KV cache. `layer` is a Layer's slot.
typedef struct {
    const KvCache *cache;
    int layer, position, tokens;
} CacheRange;

// For up to `batch` tokens at a time. Check arena->failed afterwards.
void attention_init(Attention *attention, Cpu cpu, const Config *config, int batch, Arena *arena);

// Stores the range's keys and values, each tokens x kv_heads x head_dim.
void attention_store(const Attention *attention, CacheRange range, const float *keys,
                     const float *values);

// out = softmax(q . k / sqrt(head_dim)) . v for each head of each of the range's queries, over the
// stored positions up to the query's own. Both arrays are tokens x heads x head_dim.
void attention_apply(const Attention *attention, CacheRange range, const float *queries,
                     float *out);

// ---- The gated delta-net, which three of four layers of qwen35 have in place of attention

// Some consecutive tokens of one sequence. Each array has a row for each token.
typedef struct {
    float *state; // the layer's part of the sequence's recurrent state
    int tokens;
    float *qkv;                // delta_channels: queries, keys and values; it is overwritten
    float *gate;               // value heads x DELTA_HEAD; it is overwritten
    const float *alpha, *beta; // value heads
    float *out;                // value heads x DELTA_HEAD

    // The last `drafted` tokens leave the state as it is, and only write their inputs to `log`. The
    // next call first replays as many of those as were `accepted`, in the scratch memory
    // `replayed`.
    int drafted, accepted;
    float *log, *replayed; // deltanet_log_size
    uint8_t *scratch;      // THREAD_SCRATCH bytes for each thread
} DeltaRows;

// The floats of recurrent state in one layer. They start as zeros, and do not grow with the
// sequence.
size_t deltanet_state_size(const Config *config);
// The floats of one layer's inputs for the longest draft.
size_t deltanet_log_size(const Config *config);

// Computes `out`, the input of ssm_out, from the tokens' projections, and advances `state`.
void deltanet_apply(Cpu cpu, const Model *model, const DeltaWeights *weights, DeltaRows rows);

#endif
