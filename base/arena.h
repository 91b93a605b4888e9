// Allocations that are freed together.
#ifndef ARENA_H
#define ARENA_H

#include "common.h"

// Start it zeroed. A failure sticks, so that a run of allocations needs only one check.
typedef struct {
    void *last;
    uint8_t *next; // the free part of the block that large allocations share
    size_t left;
    uint64_t bytes; // asked for so far
    bool failed;
} Arena;

// Zeroed and aligned to a cache line. Large blocks cost memory only as they are written.
void *arena_alloc(Arena *arena, uint64_t count, uint64_t size);
// The same without huge pages, for memory that mostly stays untouched, and so is not resident.
void *arena_reserve(Arena *arena, uint64_t count, uint64_t size);
void arena_free(Arena *arena);

#endif
