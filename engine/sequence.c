#include "sequence.h"

#include "attention.h"

static bool allocate(Sequence *sequence, const Config *config, int capacity) {
    *sequence = (Sequence){.capacity = capacity};
    sequence->kv_cache = arena_alloc(&sequence->arena, kv_cache_bytes(config, capacity), 1);
    return !sequence->arena.failed;
}

// Allocating writes nothing, so it is cheap to try smaller capacities for the message.
bool sequence_init(Sequence *sequence, const Config *config, int capacity, Error *error) {
    if (allocate(sequence, config, capacity))
        return true;
    unsigned long long needed = sequence->arena.bytes / 1000000;
    int smaller = capacity;
    do {
        sequence_free(sequence);
        smaller /= 2;
    } while (smaller > 0 && !allocate(sequence, config, smaller));
    sequence_free(sequence);
    if (smaller == 0)
        return FAIL_AS(MEMORY, error,
                       "out of memory: even the smallest context does not fit beside this model");
    return FAIL_AS(MEMORY, error,
                   "out of memory: a context of %d tokens needs %llu MB; one of %d would fit",
                   capacity, needed, smaller);
}

void sequence_free(Sequence *sequence) {
    arena_free(&sequence->arena);
}

// Attention never looks past a token's own position, so nothing has to be erased.
int sequence_rewind(Sequence *sequence, int wanted) {
    sequence->position = MIN(sequence->position, wanted);
    return sequence->position;
}
