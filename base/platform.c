// platform.h on Linux, Android, macOS and other POSIX systems.
#define _GNU_SOURCE          // sched_getaffinity, madvise
#define _FILE_OFFSET_BITS 64 // files over 2 GB on 32-bit systems
#include "platform.h"

#ifndef _WIN32
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
#include <mach/mach.h>
#include <sys/sysctl.h>
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

#ifndef MAP_NORESERVE // FreeBSD never reserves swap
#define MAP_NORESERVE 0
#endif

// Without O_NONBLOCK, opening a pipe by mistake would wait for ever. In a program that was started
// with stdin closed, the file would become its input.
static int open_for_reading(const char *path) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0 || descriptor > STDERR_FILENO)
        return descriptor;
    int higher = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(descriptor);
    return higher;
}

int descriptor_open(const char *path, Error *error) {
    int descriptor = open_for_reading(path);
    struct stat status;
    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        set_error(error, "%s", strerror(errno));
    else if (!S_ISREG(status.st_mode))
        set_error(error, "this is a %s, not a model file",
                  S_ISDIR(status.st_mode) ? "directory" : "pipe or device");
    else
        return descriptor;
    if (descriptor >= 0)
        close(descriptor);
    return 0;
}

void descriptor_close(int descriptor) {
    close(descriptor);
}

static uint64_t nanoseconds(struct timespec time) {
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

bool descriptor_stamp(int descriptor, FileStamp *stamp) {
    struct stat status;
    if (fstat(descriptor, &status) != 0)
        return false;
    *stamp = (FileStamp){(uint64_t)status.st_size, nanoseconds(status.st_mtim),
                         nanoseconds(status.st_ctim)};
    return true;
}

bool descriptor_read(int descriptor, void *to, uint64_t offset, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(descriptor, (uint8_t *)to + done, MIN(size - done, (size_t)1 << 30),
                            (off_t)(offset + done));
        if (got == 0)
            errno = EIO; // the file has shrunk
        if (got <= 0 && errno != EINTR)
            return false;
        done += (size_t)MAX(got, 0);
    }
    return true;
}

void *pages_map(int descriptor, uint64_t offset, size_t size) {
    void *pages = mmap(NULL, size, PROT_READ, MAP_SHARED, descriptor, (off_t)offset);
    return pages == MAP_FAILED ? NULL : pages;
}

void pages_unmap(void *pages, size_t size) {
    munmap(pages, size);
}

void pages_evict(const void *pages, size_t size) {
    madvise((void *)pages, size, MADV_DONTNEED);
}

void *pages_alloc(size_t size) {
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

void pages_free(void *pages, size_t size) {
    munmap(pages, size);
}

void prefer_huge_pages(void *start, size_t size) {
#ifdef MADV_HUGEPAGE
    madvise(start, size, MADV_HUGEPAGE);
#else
    (void)start, (void)size;
#endif
}

FILE *stream_open(const char *path, const char *mode) {
    return fopen(path, mode);
}

bool replace_file(const char *from, const char *to) {
    return rename(from, to) == 0;
}

void remove_file(const char *path) {
    remove(path);
}

bool is_special_file(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0 && !S_ISREG(status.st_mode);
}

double clock_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

int cpu_count(void) {
#if defined(__linux__)
    cpu_set_t allowed;
    int cpus[MAX_CPUS], count = 0;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
        for (int cpu = 0; cpu < MIN(MAX_CPUS, CPU_SETSIZE); cpu++)
            if (CPU_ISSET(cpu, &allowed))
                cpus[count++] = cpu;
        return topology_threads("", cpus, count);
    }
#elif defined(__APPLE__)
    return topology_apple_threads(sysctlbyname);
#endif
    return (int)MAX(sysconf(_SC_NPROCESSORS_ONLN), 1);
}

// macOS adds swap as it is needed.
SystemMemory system_memory(void) {
#ifdef __APPLE__
    uint64_t physical;
    if (sysctlbyname("hw.memsize", &physical, &(size_t){sizeof physical}, NULL, 0) != 0)
        return (SystemMemory){UINT64_MAX, UINT64_MAX};
    return (SystemMemory){physical, free_with_swap(physical, 0, physical)};
#else
    return topology_memory("");
#endif
}

bool can_reserve(uint64_t bytes) {
    if (bytes > PTRDIFF_MAX)
        return false;
    int flags = MAP_PRIVATE | MAP_ANON | MAP_NORESERVE;
    void *space = mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    return space != MAP_FAILED && munmap(space, (size_t)bytes) == 0;
}

// On macOS, sched_yield also drops the thread to the lowest priority.
void cpu_yield(void) {
#ifdef __APPLE__
    thread_switch(MACH_PORT_NULL, SWITCH_OPTION_NONE, 0);
#else
    sched_yield();
#endif
}

long process_id(void) {
    return getpid();
}
#endif
