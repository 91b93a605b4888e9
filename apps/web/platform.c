// platform.h in WebAssembly. There is one file, which JavaScript reads, and it cannot be mapped.
#include "web.h"

#include "base/file.h"

#include <errno.h>

// Sizes and offsets are doubles, which are exact up to 2^53.
double IMPORT(source_size)(void);
bool IMPORT(source_read)(void *to, double offset, size_t size);
double IMPORT(milliseconds)(void);

int descriptor_open(const char *path, Error *error) {
    (void)path, (void)error;
    return 3;
}

void descriptor_close(int descriptor) {
    (void)descriptor;
}

bool descriptor_stamp(int descriptor, FileStamp *stamp) {
    (void)descriptor;
    *stamp = (FileStamp){.size = (uint64_t)source_size()};
    return true;
}

bool descriptor_read(int descriptor, void *to, uint64_t offset, size_t size) {
    (void)descriptor;
    errno = EIO;
    return source_read(to, (double)offset, size);
}

// These two stand for changes.c. source_read fails if the file has changed, and no sequence is
// saved here, so the file need not be hashed.
bool file_remember(File *file, Error *error) {
    (void)file, (void)error;
    return true;
}

bool file_unchanged(const File *file, Error *error) {
    (void)file, (void)error;
    return true;
}

void *pages_map(int descriptor, uint64_t offset, size_t size) {
    (void)descriptor, (void)offset, (void)size;
    return NULL;
}

void pages_unmap(void *pages, size_t size) {
    (void)pages, (void)size;
}

void pages_evict(const void *pages, size_t size) {
    (void)pages, (void)size;
}

// No load of a vector crosses a cache line, as with real pages.
void *pages_alloc(size_t size) {
    void *pages = aligned_alloc(64, ROUND_UP(size, 64));
    return pages ? memset(pages, 0, size) : NULL;
}

void pages_free(void *pages, size_t size) {
    (void)size;
    free(pages);
}

void prefer_huge_pages(void *start, size_t size) {
    (void)start, (void)size;
}

// engine.js always sets the option `memory`.
SystemMemory system_memory(void) {
    return (SystemMemory){UINT64_MAX, UINT64_MAX};
}

// The memory stays grown, for the allocation that follows.
bool can_reserve(uint64_t bytes) {
    void *volatile space = bytes <= PTRDIFF_MAX ? malloc((size_t)bytes) : NULL;
    bool fits = space != NULL;
    free(space);
    return fits;
}

double clock_seconds(void) {
    return milliseconds() / 1000;
}

// wasi-libc's would need WASI.
time_t time(time_t *unused) {
    (void)unused;
    return (time_t)clock_seconds();
}

int cpu_count(void) {
    return 1;
}

// Browsers do not report it. Nearly every CPU that runs one has this much for each core.
size_t cpu_cache_bytes(void) {
    return 512 << 10;
}

long process_id(void) {
    return 1;
}
