// Finds the memory for a growing KV cache. If there is none, a context takes that of the others on
// its runner. They keep their tokens, and get the same bits when they compute them again. So a text
// that fits alone never fails because of what runs beside it.
#include "context.h"

static uint64_t held_by_others(const bitrun_context *c) {
    uint64_t bytes = 0;
    for (const bitrun_context *other = c->shared->first; other; other = other->next)
        bytes += other == c ? 0 : kv_cache_held(&other->sequence.kv_cache);
    return bytes;
}

// `held` bytes would be given back first.
static bool fits(const bitrun_context *c, uint64_t bytes, uint64_t held) {
    return bytes <= held || budget_has_room(&c->owner->budget, bytes - held);
}

static bool refuse_growth(const bitrun_context *c, int positions, Error *error) {
    const KvCache *cache = &c->sequence.kv_cache;
    KvCache int8 = {.page_bytes =
                        (size_t)kv_cache_bytes(&c->owner->model.config, KV_INT8, KV_BLOCK),
                    .page_limit = cache->page_limit};
    bool fits_as_int8 =
        !kv_types_equal(cache->types, KV_INT8) &&
        fits(c, kv_cache_growth(&int8, positions), kv_cache_held(cache) + held_by_others(c));
    set_error_as(BITRUN_ERROR_MEMORY, error,
                 "out of memory: the KV cache needs %llu MB more to hold %d tokens%s",
                 (unsigned long long)DIVIDE_UP(kv_cache_growth(cache, positions), MEGABYTE),
                 positions, fits_as_int8 ? FITS_AS_INT8 : "");
    if (fits_as_int8)
        set_remedy(error, BITRUN_REMEDY_INT8_CACHE);
    return false;
}

bool context_can_grow(const bitrun_context *c, int positions, Error *error) {
    return fits(c, kv_cache_growth(&c->sequence.kv_cache, positions), held_by_others(c)) ||
           refuse_growth(c, positions, error);
}

// Prefers a context that is not generating. Returns false if no other has anything to give.
static bool evict_another(const bitrun_context *c) {
    bitrun_context *victim = NULL;
    for (bitrun_context *other = c->shared->first; other; other = other->next)
        if (other != c && !other->keeps_cache && other->sequence.kv_cache.page_count > 0 &&
            (!victim || victim->generation.reason == BITRUN_RUNNING))
            victim = other;
    if (!victim)
        return false;
    sequence_clear(&victim->sequence);
    victim->has_hidden = false;
    return true;
}

bool context_grow(bitrun_context *c, int positions, Error *error) {
    KvCache *cache = &c->sequence.kv_cache;
    while (!fits(c, kv_cache_growth(cache, positions), 0) || !kv_cache_grow(cache, positions))
        if (!context_can_grow(c, positions, error) || !evict_another(c))
            return refuse_growth(c, positions, error);
    return true;
}
