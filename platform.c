#define _GNU_SOURCE          // sched_getaffinity, madvise
#define _FILE_OFFSET_BITS 64 // files over 2 GB on 32-bit systems
#include "platform.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
    CACHE_LINE = 64,
    HUGE_PAGE = 1 << 21,
    LARGE = 1 << 18,       // allocations from this size on share blocks with huge pages
    SHARED_SIZE = 1 << 25, // of such a block
};

static bool read_at(int descriptor, uint8_t *to, size_t offset, size_t size) {
    while (size > 0) {
        ssize_t got = pread(descriptor, to, MIN(size, (size_t)1 << 30), (off_t)offset);
        if (got == 0)
            errno = EIO; // the file has shrunk
        if (got <= 0 && errno != EINTR)
            return false;
        size_t step = got > 0 ? (size_t)got : 0;
        to += step;
        offset += step;
        size -= step;
    }
    return true;
}

static bool load(File *file, bool map, Error *error) {
    struct stat status;
    if (fstat(file->descriptor, &status) != 0)
        return FAIL(error, "%s", strerror(errno));
    if (!S_ISREG(status.st_mode))
        return FAIL(error, "this is a %s, not a model file",
                    S_ISDIR(status.st_mode) ? "directory" : "pipe or device");
    if (status.st_size == 0)
        return FAIL(error, "the file is empty");
    if ((uint64_t)status.st_size > SIZE_MAX)
        return FAIL(error, "its %lld bytes need a 64-bit build", (long long)status.st_size);

    // The buffer is a mapping too, an anonymous one, so that parts of it can be given back.
    size_t size = (size_t)status.st_size;
    void *data = map ? mmap(NULL, size, PROT_READ, MAP_SHARED, file->descriptor, 0)
                     : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (data == MAP_FAILED)
        return FAIL(error, "cannot %s its %zu bytes: %s", map ? "map" : "hold", size,
                    strerror(errno));
    file->data = data;
    file->size = size;
    file->mapped = map;
    return map || read_at(file->descriptor, data, 0, size) ||
           FAIL(error, "cannot read it: %s", strerror(errno));
}

bool file_open(File *file, const char *path, bool map, Error *error) {
    // Without O_NONBLOCK, opening a pipe by mistake would wait for ever.
    *file = (File){.descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    if (file->descriptor < 0)
        return FAIL(error, "%s", strerror(errno));
    bool ok = load(file, map, error);
    if (!file->mapped)
        close(file->descriptor);
    if (!ok)
        file_close(file);
    return ok;
}

void file_close(File *file) {
    if (file->data)
        munmap((void *)file->data, file->size);
    if (file->mapped)
        close(file->descriptor);
    *file = (File){0};
}

bool file_copy(const File *file, void *to, const uint8_t *part, size_t size) {
    if (file->mapped)
        return read_at(file->descriptor, to, (size_t)(part - file->data), size);
    memcpy(to, part, size);
    return true;
}

void file_release(const File *file, const uint8_t *part, size_t size, bool needed_later) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t offset = (size_t)(part - file->data);
    size_t start = ROUND_UP(offset, page), end = (offset + size) / page * page;
    if (start < end && (file->mapped || !needed_later))
        madvise((void *)(file->data + start), end - start, MADV_DONTNEED);
}

void prefer_huge_pages(void *start, size_t size) {
#ifdef MADV_HUGEPAGE
    madvise(start, size, MADV_HUGEPAGE);
#else
    (void)start, (void)size;
#endif
}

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

void *arena_alloc(Arena *arena, uint64_t count, uint64_t size) {
    arena->bytes += count * size;
    arena->failed |= size > 0 && count > SIZE_MAX / 2 / size;
    if (arena->failed)
        return NULL;
    size_t bytes = (size_t)(count * size);
    return bytes < LARGE ? add_block(arena, bytes, CACHE_LINE)
                         : take_shared(arena, ROUND_UP(bytes, CACHE_LINE));
}

void arena_free(Arena *arena) {
    while (arena->last) {
        void **block = arena->last;
        arena->last = *block;
        free(block);
    }
    *arena = (Arena){0};
}

bool is_special_file(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0 && !S_ISREG(status.st_mode);
}

bool is_terminal(FILE *stream) {
    return isatty(fileno(stream));
}

double clock_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

int cpu_count(void) {
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        return CPU_COUNT(&allowed);
#endif
    return (int)MAX(sysconf(_SC_NPROCESSORS_ONLN), 1);
}

void cpu_yield(void) {
    sched_yield();
}
