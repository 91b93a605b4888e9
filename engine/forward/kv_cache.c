#include "kv_cache.h"

// Pages are allocated together until they have this many bytes, so that most of them lie in the
// system's huge pages. Those spare attention most of its TLB misses.
enum { CHUNK_BYTES = 1 << 24 };

static size_t array_bytes(const Config *config, bool is_int8) {
    return (size_t)KV_BLOCK * config->head_dim * (is_int8 ? sizeof(int8_t) : sizeof(int16_t));
}

static size_t floats_in_block(const Config *config, KvTypes types) {
    return 2 * KV_BLOCK + (types.int8_keys ? config->head_dim : 0);
}

static size_t block_bytes(const Config *config, KvTypes types) {
    return floats_in_block(config, types) * sizeof(float) + array_bytes(config, types.int8_keys) +
           array_bytes(config, types.int8_values);
}

KvBlock kv_cache_block(const KvCache *cache, const Config *config, int page, int layer,
                       int kv_head) {
    size_t index = (size_t)layer * config->kv_heads + kv_head;
    float *floats = (float *)(cache->pages[page] + index * block_bytes(config, cache->types));
    uint8_t *keys = (uint8_t *)(floats + floats_in_block(config, cache->types));
    return (KvBlock){floats, floats + KV_BLOCK, floats + 2 * KV_BLOCK, keys,
                     keys + array_bytes(config, cache->types.int8_keys)};
}

uint64_t kv_cache_bytes(const Config *config, KvTypes types, int positions) {
    uint64_t blocks = (uint64_t)(config->layers - config->delta_layers) * config->kv_heads;
    return DIVIDE_UP(positions, KV_BLOCK) * blocks * block_bytes(config, types);
}

// A model without attention has no pages.
void kv_cache_init(KvCache *cache, const Config *config, KvTypes types, int capacity,
                   Arena *arena) {
    uint64_t page_bytes = kv_cache_bytes(config, types, KV_BLOCK);
    int pages = page_bytes > 0 ? DIVIDE_UP(capacity, KV_BLOCK) : 0;
    arena->failed |= page_bytes > PTRDIFF_MAX;
    *cache = (KvCache){types, (size_t)page_bytes, arena_reserve(arena, pages, sizeof *cache->pages),
                       .page_limit = pages};
}

static int chunk_end(const KvCache *cache, int first_page) {
    return MIN(first_page + (int)DIVIDE_UP(CHUNK_BYTES, cache->page_bytes), cache->page_limit);
}

static void shrink(KvCache *cache, int page_count) {
    for (int first = page_count, end; first < cache->page_count; first = end) {
        end = chunk_end(cache, first);
        pages_free(cache->pages[first], (end - first) * cache->page_bytes);
    }
    cache->page_count = page_count;
}

void kv_cache_free(KvCache *cache) {
    shrink(cache, 0);
}

static int pages_after_growth(const KvCache *cache, int positions) {
    int pages = cache->page_count;
    while (pages < MIN(DIVIDE_UP(positions, KV_BLOCK), cache->page_limit))
        pages = chunk_end(cache, pages);
    return pages;
}

uint64_t kv_cache_growth(const KvCache *cache, int positions) {
    return (uint64_t)(pages_after_growth(cache, positions) - cache->page_count) * cache->page_bytes;
}

bool kv_cache_grow(KvCache *cache, int positions) {
    int before = cache->page_count, wanted = pages_after_growth(cache, positions);
    while (cache->page_count < wanted) {
        int end = chunk_end(cache, cache->page_count);
        uint8_t *chunk = huge_pages_alloc((end - cache->page_count) * cache->page_bytes);
        if (!chunk) {
            shrink(cache, before);
            return false;
        }
        for (; cache->page_count < end; chunk += cache->page_bytes)
            cache->pages[cache->page_count++] = chunk;
    }
    return true;
}
