#include "arena.h"

#include "platform.h"

enum {
    CACHE_LINE = 64,
    LARGE = 1 << 18, // allocations from this size on share blocks with huge pages
};

// What each block begins with.
typedef struct Block {
    struct Block *previous;
    size_t size;
} Block;

// Large blocks come from the system, because malloc may keep a freed one, and then has to clear all
// of it for the next caller.
static uint8_t *add_block(Arena *arena, uint64_t size, size_t alignment) {
    if (arena->failed || arena->counts_only)
        return NULL;
    size_t whole = (size_t)size + sizeof(Block) + alignment;
    Block *block = NULL;
    if (size <= SIZE_MAX / 2)
        block = whole < LARGE ? calloc(1, whole) : pages_alloc(whole);
    arena->failed = !block;
    if (!block)
        return NULL;
    *block = (Block){arena->last, whole};
    arena->last = block;
    uint8_t *start = (uint8_t *)(block + 1);
    return start + -(uintptr_t)start % alignment;
}

static void count_bytes(Arena *arena, uint64_t bytes) {
    arena->bytes += bytes;
    arena->failed |= arena->limit > 0 && arena->bytes > arena->limit;
}

// Huge pages spare most page faults while loading, and most TLB misses afterwards.
static void *take_shared(Arena *arena, uint64_t size) {
    if (size > arena->left) {
        arena->left = MAX(ROUND_UP(size, HUGE_PAGE), ARENA_BLOCK);
        arena->next = add_block(arena, arena->left, HUGE_PAGE);
        if (arena->next)
            prefer_huge_pages(arena->next, (size_t)arena->left);
    }
    uint64_t untouched_pages = arena->left / HUGE_PAGE;
    arena->left -= size;
    count_bytes(arena, (untouched_pages - arena->left / HUGE_PAGE) * HUGE_PAGE);
    if (arena->failed || arena->counts_only)
        return NULL;
    arena->next += size;
    return arena->next - size;
}

static void *allocate(Arena *arena, uint64_t count, uint64_t size, bool huge) {
    arena->failed |= size > 0 && count > INT64_MAX / size;
    if (arena->failed)
        return NULL;
    uint64_t bytes = count * size;
    // A 32-bit program cannot spare the address space at the end of each shared block.
    if (huge && bytes >= LARGE && sizeof(void *) >= 8)
        return take_shared(arena, ROUND_UP(bytes, CACHE_LINE));
    count_bytes(arena, bytes);
    return add_block(arena, bytes, CACHE_LINE);
}

void *arena_alloc(Arena *arena, uint64_t count, uint64_t size) {
    return allocate(arena, count, size, true);
}

void *arena_reserve(Arena *arena, uint64_t count, uint64_t size) {
    return allocate(arena, count, size, false);
}

void arena_free(Arena *arena) {
    while (arena->last) {
        Block *block = arena->last;
        arena->last = block->previous;
        if (block->size < LARGE)
            free(block);
        else
            pages_free(block, block->size);
    }
    *arena = (Arena){0};
}
