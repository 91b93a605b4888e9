// Allocations that are freed together.
#ifndef ARENA_H
#define ARENA_H

#include "common.h"

// Start it zeroed. `failed` stays set, so that several allocations need only one check.
typedef struct {
    void *last;       // the newest block, which links to the one before
    uint8_t *next;    // the free part of the block that large allocations share
    uint64_t left;    // bytes from `next` to the end of that block
    uint64_t bytes;   // the resident size once everything is written, in whole huge pages
    uint64_t limit;   // if not 0, allocations fail once `bytes` exceeds it
    bool counts_only; // if set, `bytes` grows as usual, but each allocation is NULL
    bool failed;
} Arena;

enum {
    HUGE_PAGE = 1 << 21,
    ARENA_BLOCK = 1 << 25, // bytes in a block that large allocations share
};

// Returns count * size bytes, zeroed and aligned to a cache line. Large blocks cost memory only as
// they are written.
void *arena_alloc(Arena *arena, uint64_t count, uint64_t size);
// The same without huge pages, for memory that mostly stays untouched, and so is not resident.
void *arena_reserve(Arena *arena, uint64_t count, uint64_t size);
void arena_free(Arena *arena);

#endif
