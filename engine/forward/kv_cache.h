// The keys and values of a sequence's tokens, in all the layers with attention. The cache takes
// memory and address space only as it grows.
#ifndef KV_CACHE_H
#define KV_CACHE_H

#include "engine/model/model.h"

// The elements that are not int8 are int16.
typedef struct {
    bool int8_keys, int8_values;
} KvTypes;

#define KV_INT8 ((KvTypes){true, true})

static inline KvTypes kv_types_of(const bitrun_options *options) {
    return (KvTypes){options->cache_type_k == BITRUN_CACHE_INT8,
                     options->cache_type_v == BITRUN_CACHE_INT8};
}

static inline bool kv_types_equal(KvTypes a, KvTypes b) {
    return a.int8_keys == b.int8_keys && a.int8_values == b.int8_values;
}

// KV_BLOCK positions of one KV head in one layer. Its arrays lie in this order.
typedef struct {
    float *key_scales, *value_scales; // KV_BLOCK each
    float *center;                    // head_dim, only for int8 keys: they are relative to it
    // Each is a PairMatrix: [head_dim / 2][KV_BLOCK][2] and [KV_BLOCK / 2][head_dim][2].
    uint8_t *keys, *values;
} KvBlock;

// A page is an array [layer][KV head] of blocks, and so holds all there is of KV_BLOCK positions.
typedef struct {
    KvTypes types;
    size_t page_bytes;
    uint8_t **pages;
    int page_count, page_limit; // those that are allocated, and the most that can be
} KvCache;

// `layer` is a Layer's slot.
KvBlock kv_cache_block(const KvCache *cache, const Config *config, int page, int layer,
                       int kv_head);

// What a cache takes when it holds this many positions.
uint64_t kv_cache_bytes(const Config *config, KvTypes types, int positions);

// Makes an empty cache that can grow to `capacity` positions. Check arena->failed afterwards.
void kv_cache_init(KvCache *cache, const Config *config, KvTypes types, int capacity, Arena *arena);
// Frees the pages. The cache can then grow again.
void kv_cache_free(KvCache *cache);

static inline uint64_t kv_cache_held(const KvCache *cache) {
    return (uint64_t)cache->page_count * cache->page_bytes;
}

// The bytes that kv_cache_grow would allocate.
uint64_t kv_cache_growth(const KvCache *cache, int positions);
// Makes room for this many positions in all. If memory runs out, it returns false and changes
// nothing.
bool kv_cache_grow(KvCache *cache, int positions);

#endif
