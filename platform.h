// Files, memory, the clock and the CPU count: all that differs between operating systems.
#ifndef PLATFORM_H
#define PLATFORM_H

#include "common.h"

// A whole file in memory: mapped, or read into a buffer.
typedef struct {
    const uint8_t *data;
    size_t size;
    bool mapped;
    int descriptor; // open as long as the file is mapped
} File;

bool file_open(File *file, const char *path, bool map, Error *error);
void file_close(File *file);

// Copies a part of the file without making its pages resident.
bool file_copy(const File *file, void *to, const uint8_t *part, size_t size);
// Gives back the memory under a part of the file. A mapped file loads it again on demand; a buffer
// cannot, so it lets go only of what is not `needed_later`.
void file_release(const File *file, const uint8_t *part, size_t size, bool needed_later);

// A hint, for memory that has not been written yet.
void prefer_huge_pages(void *start, size_t size);

// Allocations that are freed together. Start it zeroed. A failure sticks, so that a run of
// allocations needs only one check.
typedef struct {
    void *last;
    uint8_t *next; // the free part of the block that large allocations share
    size_t left;
    uint64_t bytes; // asked for so far
    bool failed;
} Arena;

// Zeroed and aligned to a cache line. Large blocks cost memory only as they are written.
void *arena_alloc(Arena *arena, uint64_t count, uint64_t size);
void arena_free(Arena *arena);

// Whether something other than a plain file has this name: a pipe, a device or a link.
bool is_special_file(const char *path);
bool is_terminal(FILE *stream);

double clock_seconds(void);
int cpu_count(void);
void cpu_yield(void);

#endif
