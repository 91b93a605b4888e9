#include "arena.h"

#include "platform.h"

#include <stdlib.h>

enum {
    CACHE_LINE = 64,
    HUGE_PAGE = 1 << 21,
    LARGE = 1 << 18,       // allocations from this size on share blocks with huge pages
    SHARED_SIZE = 1 << 25, // of such a block
};

// Each block begins with a pointer to the block before it.
static uint8_t *add_block(Arena *arena, size_t size, size_t alignment) {
    void **block = calloc(1, size + alignment);
    arena->failed = !block;
    if (!block)
        return NULL;
    *block = arena->last;
    arena->last = block;
    return (uint8_t *)block + alignment - (uintptr_t)block % alignment;
}

// Huge pages spare most page faults while loading, and most TLB misses afterwards.
static void *take_shared(Arena *arena, size_t size) {
    if (size > arena->left) {
        size_t block_size = MAX(ROUND_UP(size, HUGE_PAGE), SHARED_SIZE);
        if (!(arena->next = add_block(arena, block_size, HUGE_PAGE)))
            return NULL;
        arena->left = block_size;
        prefer_huge_pages(arena->next, block_size);
    }
    arena->next += size;
    arena->left -= size;
    return arena->next - size;
}

static void *allocate(Arena *arena, uint64_t count, uint64_t size, bool huge) {
    arena->bytes += count * size;
    arena->failed |= size > 0 && count > SIZE_MAX / 2 / size;
    if (arena->failed)
        return NULL;
    size_t bytes = (size_t)(count * size);
    return huge && bytes >= LARGE ? take_shared(arena, ROUND_UP(bytes, CACHE_LINE))
                                  : add_block(arena, bytes, CACHE_LINE);
}

void *arena_alloc(Arena *arena, uint64_t count, uint64_t size) {
    return allocate(arena, count, size, true);
}

void *arena_reserve(Arena *arena, uint64_t count, uint64_t size) {
    return allocate(arena, count, size, false);
}

void arena_free(Arena *arena) {
    while (arena->last) {
        void **block = arena->last;
        arena->last = *block;
        free(block);
    }
    *arena = (Arena){0};
}
