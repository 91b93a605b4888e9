// Files, the clock, the CPU count and the size of memory: all that the engine needs from an
// operating system. Paths are UTF-8 everywhere.
#ifndef PLATFORM_H
#define PLATFORM_H

#include "arena.h"

#include <time.h>

// What the system says of a file. The times are in its own units.
typedef struct {
    uint64_t size;
    uint64_t modified; // mtime: when it was last written, unless a program has set another time
    uint64_t changed;  // ctime: when its contents, name or mtime last changed
} FileStamp;

// file.h is built on these. A descriptor is never 1 or 2, and 0 means that opening has failed.
int descriptor_open(const char *path, Error *error);
void descriptor_close(int descriptor);
bool descriptor_stamp(int descriptor, FileStamp *stamp);
// This and pages_map leave the cause of a failure in errno.
bool descriptor_read(int descriptor, void *to, uint64_t offset, size_t size);

enum { MAP_UNIT = 1 << 16 }; // Windows' unit, and a multiple of every system's page size

// Maps a part of a file for reading, or returns NULL. `offset` is a multiple of MAP_UNIT.
void *pages_map(int descriptor, uint64_t offset, size_t size);
void pages_unmap(void *pages, size_t size);
// Gives back the memory under a mapping, which loads it again on demand.
void pages_evict(const void *pages, size_t size);

// Zeroed memory that becomes resident as it is written, or NULL.
void *pages_alloc(size_t size);
void pages_free(void *pages, size_t size);
// A hint, for memory that has not been written yet.
void prefer_huge_pages(void *start, size_t size);

// For memory that is written from its start, and then read again and again.
static inline void *huge_pages_alloc(size_t size) {
    void *pages = pages_alloc(size);
    if (pages)
        prefer_huge_pages(pages, size);
    return pages;
}

// In bytes. Each is UINT64_MAX where the system does not say.
typedef struct {
    uint64_t limit; // of the machine and the container. Swap is too slow to hold a model
    uint64_t free;  // how much of `limit` a process could take now
} SystemMemory;

SystemMemory system_memory(void);
// Whether there is address space for one allocation of this size. Asking takes no memory.
bool can_reserve(uint64_t bytes);

// SystemMemory.free, given `unused` bytes of RAM and `swap` bytes of free swap. Other programs can
// be swapped out to make room, but only up to three quarters of the limit.
static inline uint64_t free_with_swap(uint64_t limit, uint64_t unused, uint64_t swap) {
    return MAX(unused, MIN(unused + swap, limit / 4 * 3));
}

static inline uint64_t memory_limit(void) {
    return system_memory().limit;
}

// Sets a memory error, and returns false. `condition` is "", or words such as " to be read".
static inline bool too_little_memory(uint64_t needed, const char *condition, uint64_t available,
                                     Error *error) {
    return FAIL_AS(MEMORY, error, "it needs %llu MB of memory%s, but there are only %llu MB",
                   (unsigned long long)DIVIDE_UP(needed, 1000000), condition,
                   (unsigned long long)(available / 1000000));
}

// Like fopen, rename and remove.
FILE *stream_open(const char *path, const char *mode);
bool replace_file(const char *from, const char *to);
void remove_file(const char *path);
// Whether something other than a plain file has this name: a pipe, a device or a link.
bool is_special_file(const char *path);

double clock_seconds(void);

// A seed that differs from run to run, and is short enough to type again.
static inline int64_t random_seed(void) {
    uint64_t seed = (uint64_t)time(NULL) + (uint64_t)(clock_seconds() * 1e9);
    return (int64_t)(next_random(&seed) % 1000000000);
}

// The number of threads that is likely to be fastest.
int cpu_count(void);
// The L2 cache that one core can count on. It is at least a Raspberry Pi 4's 256 KB, because the
// system may not say, or may describe a phone's little core.
size_t cpu_cache_bytes(void);
void cpu_yield(void);
long process_id(void);

// ---- topology.c works out cpu_count and system_memory from what Linux and macOS report.

enum { MAX_CPUS = 1024 }; // their numbers are below this

// On Linux and Android, from the files in /sys and /proc. `cpus` lists those in the affinity mask.
// `root` is "" except in tests. At least 1.
int topology_threads(const char *root, const int *cpus, int count);

// On Linux and Android, the first CPU's share of its L2 cache, in bytes; 0 if that is unknown.
size_t topology_cache(const char *root);

// On Linux and Android, what the machine and this process's control groups allow.
SystemMemory topology_memory(const char *root);

// On macOS. `query` is sysctlbyname except in tests. At least 1.
typedef int Sysctl(const char *name, void *value, size_t *size, void *new_value, size_t new_size);
int topology_apple_threads(Sysctl *query);

#endif
