// Causal grouped-query attention over a cache of 16-bit keys and values.
#ifndef ATTENTION_H
#define ATTENTION_H

#include "model.h"

typedef struct {
    Cpu cpu;
    const Config *config;
    uint8_t *cache;   // blocks of 64 positions: [block][layer][key head]
    int16_t *queries; // scratch, like all that follows
    float *query_steps;
    int32_t *sums;
    Softmax *softmaxes;
} Attention;

uint64_t kv_cache_bytes(const Config *config, int context);

// For up to `context` positions, `batch` at a time. The cache costs memory only as it fills.
void attention_init(Attention *attention, Cpu cpu, const Config *config, int context, int batch,
                    Arena *arena);

// Stores the keys and values of `tokens` positions from `position` on.
void attention_store(const Attention *attention, int layer, int position, int tokens,
                     const float *keys, const float *values);

// out = softmax(q . k / sqrt(head_dim)) . v for each head of each query, over the stored positions
// up to the query's own.
void attention_apply(const Attention *attention, int layer, int position, int tokens,
                     const float *queries, float *out);

#endif
