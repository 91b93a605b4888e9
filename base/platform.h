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

// A whole file in memory: mapped, or read into a buffer.
typedef struct {
    const uint8_t *data;
    size_t size;
    bool mapped;
    int descriptor;  // open as long as the file is mapped, and never 0, 1 or 2
    FileStamp stamp; // from when it was opened
    // These belong to changes.c.
    uint64_t fingerprint; // 0 unless file_remember was called
    FileStamp compared;   // from when the file was last hashed and compared with `fingerprint`
    bool differs;         // whether that comparison found other bytes
} File;

bool file_open(File *file, const char *path, bool map, Error *error);
void file_close(File *file);
// The present stamp of a mapped file.
bool file_stamp(const File *file, FileStamp *stamp);

// Copies a part of the file without making its pages resident.
bool file_copy(const File *file, void *to, const uint8_t *part, size_t size);
// Gives back the memory under a part of the file. A mapped file loads it again on demand; a buffer
// cannot, so a part of a buffer is kept if it is `needed_later`.
void file_release(const File *file, const uint8_t *part, size_t size, bool needed_later);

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

// The next three are shared by platform.c and windows/platform.c.
#define ADDRESS_HINT (sizeof(void *) < 8 ? "; a file this large needs a 64-bit build" : "")

static inline bool check_file_size(uint64_t size, bool map, Error *error) {
    uint64_t available = map ? UINT64_MAX : memory_limit();
    if (size == 0)
        return FAIL(error, "the file is empty");
    if (size > available)
        return too_little_memory(size, " to be read instead of mapped", available, error);
    return size <= PTRDIFF_MAX ||
           FAIL(error, "it has %llu bytes%s", (unsigned long long)size, ADDRESS_HINT);
}

// Shrinks a range to the whole pages within it, and returns its new size.
static inline size_t whole_pages(const uint8_t **start, size_t size, size_t page) {
    size_t skip = MIN(-(uintptr_t)*start % page, size);
    *start += skip;
    return (size - skip) / page * page;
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

// ---- changes.c notices when a mapped file changes, because the mapping then shows the new bytes.
// Deleting the file, or renaming another over it, leaves the mapping as it was.

#define FILE_CHANGED "the model file has changed while it was in use"

// Returns a hash of the whole file. This reads the file, unless file_remember has stored the hash.
bool file_fingerprint(const File *file, uint64_t *fingerprint, Error *error);
// Stores the hash in file->fingerprint. If the file is not mapped, call this before file_release.
bool file_remember(File *file, Error *error);

// Fails if the file's size or mtime has changed since it was opened. After file_remember, it fails
// only if the contents have changed. Any thread may call this.
bool file_unchanged(const File *file, Error *error);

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
