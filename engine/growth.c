// Finds the memory for a growing KV cache. If there is none, a context takes that of the others on
// its runner. They keep their tokens, and get the same bits when they compute them again. So a text
// that fits alone never fails because of what runs beside it.
#include "context.h"

// A generation that has not been stepped for this many seconds may have been given up.
#define PATIENCE 1.0

// A call that cannot wait takes its turn before all generations, and counting takes any context.
#define AT_ONCE 0
#define ANY_CONTEXT UINT64_MAX

static uint64_t held_by(const bitrun_context *c) {
    return sequence_grown_bytes(&c->sequence) + sequence_grown_bytes(&c->draft_state.pairs);
}

// If generations could evict those that began before them, two could do so in turn for ever.
static bool gives_way(const bitrun_context *other, uint64_t turn) {
    const Generation *g = &other->generation;
    bool goes_first = g->reason == BITRUN_RUNNING && g->turn < turn &&
                      clock_seconds() - other->stepped_at < PATIENCE;
    return turn == ANY_CONTEXT || !(other->keeps_cache || goes_first);
}

static uint64_t held_by_others(const bitrun_context *c, uint64_t turn) {
    uint64_t bytes = 0;
    for (const bitrun_context *other = c->shared->first; other; other = other->next)
        bytes += other != c && gives_way(other, turn) ? held_by(other) : 0;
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
    bool fits_as_int8 = !kv_types_equal(cache->types, KV_INT8) &&
                        fits(c, kv_cache_growth(&int8, positions),
                             kv_cache_held(cache) + held_by_others(c, ANY_CONTEXT));
    set_error_as(BITRUN_ERROR_MEMORY, error,
                 "out of memory: the KV cache needs %llu MB more to hold %d tokens%s",
                 (unsigned long long)DIVIDE_UP(kv_cache_growth(cache, positions), MEGABYTE),
                 positions, fits_as_int8 ? FITS_AS_INT8 : "");
    if (fits_as_int8)
        set_remedy(error, BITRUN_REMEDY_INT8_CACHE);
    return false;
}

bool context_can_grow(const bitrun_context *c, int positions, Error *error) {
    return fits(c, kv_cache_growth(&c->sequence.kv_cache, positions),
                held_by_others(c, ANY_CONTEXT)) ||
           refuse_growth(c, positions, error);
}

// Prefers a context that is not generating. Returns false if no other has anything to give.
static bool evict_another(const bitrun_context *c, uint64_t turn) {
    bitrun_context *victim = NULL;
    for (bitrun_context *other = c->shared->first; other; other = other->next)
        if (other != c && gives_way(other, turn) && held_by(other) > 0 &&
            (!victim || victim->generation.reason == BITRUN_RUNNING))
            victim = other;
    if (!victim)
        return false;
    sequence_clear(&victim->sequence);
    draft_state_free(&victim->draft_state);
    victim->has_hidden = false;
    return true;
}

// Nothing is evicted unless that can be enough.
static bool grow(bitrun_context *c, int positions, uint64_t turn) {
    KvCache *cache = &c->sequence.kv_cache;
    while (!budget_grow(&c->owner->budget, cache, positions))
        if (!fits(c, kv_cache_growth(cache, positions), held_by_others(c, turn)) ||
            !evict_another(c, turn))
            return false;
    return true;
}

bool context_grow(bitrun_context *c, int positions, Error *error) {
    return grow(c, positions, AT_ONCE) || refuse_growth(c, positions, error);
}

bool context_grow_in_turn(bitrun_context *c, int positions, Error *error) {
    uint64_t turn = c->generation.turn;
    // The clock may end the wait between two of these calls, so this is asked first.
    bool can_wait = kv_cache_growth(&c->sequence.kv_cache, positions) > 0 &&
                    held_by_others(c, turn) < held_by_others(c, ANY_CONTEXT);
    c->keeps_cache = grow(c, positions, turn);
    return c->keeps_cache ||
           (can_wait ? context_can_grow(c, positions, error) : refuse_growth(c, positions, error));
}
