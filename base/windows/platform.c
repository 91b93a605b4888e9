// platform.h on Windows.
#include "base/platform.h"

#ifdef _WIN32
#include "wide.h"

#include <errno.h>
#include <fcntl.h>
#include <io.h>

static HANDLE handle_of(int descriptor) {
    return (HANDLE)_get_osfhandle(descriptor);
}

// Descriptors 0 to 2 are held until a higher one comes, and are then closed again.
static int open_for_reading(const char *path) {
    int descriptor = _wopen(WIDE(path), _O_RDONLY | _O_BINARY | _O_NOINHERIT);
    if (descriptor < 0 || descriptor > 2)
        return descriptor;
    int higher = open_for_reading(path);
    _close(descriptor);
    return higher;
}

int descriptor_open(const char *path, Error *error) {
    DWORD attributes = GetFileAttributesW(WIDE(path));
    if (attributes != INVALID_FILE_ATTRIBUTES && attributes & FILE_ATTRIBUTE_DIRECTORY)
        return FAIL(error, "this is a directory, not a model file");
    int descriptor = open_for_reading(path);
    if (descriptor < 0)
        return FAIL(error, "%s", strerror(errno));
    if (GetFileType(handle_of(descriptor)) == FILE_TYPE_DISK)
        return descriptor;
    _close(descriptor);
    return FAIL(error, "this is a pipe or device, not a model file");
}

void descriptor_close(int descriptor) {
    _close(descriptor);
}

// The time of writing stands for both times.
bool descriptor_stamp(int descriptor, FileStamp *stamp) {
    FILETIME written = {0};
    LARGE_INTEGER size;
    if (!GetFileSizeEx(handle_of(descriptor), &size))
        return false;
    GetFileTime(handle_of(descriptor), NULL, NULL, &written);
    uint64_t time = (uint64_t)written.dwHighDateTime << 32 | written.dwLowDateTime;
    *stamp = (FileStamp){(uint64_t)size.QuadPart, time, time};
    return true;
}

bool descriptor_read(int descriptor, void *to, uint64_t offset, size_t size) {
    uint8_t *next = to;
    errno = EIO;
    for (DWORD got; size > 0; next += got, offset += got, size -= got) {
        OVERLAPPED place = {.Offset = (DWORD)offset, .OffsetHigh = (DWORD)(offset >> 32)};
        if (!ReadFile(handle_of(descriptor), next, (DWORD)MIN(size, 1 << 30), &got, &place) ||
            got == 0)
            return false;
    }
    return true;
}

void *pages_map(int descriptor, uint64_t offset, size_t size) {
    HANDLE mapping = CreateFileMappingW(handle_of(descriptor), NULL, PAGE_READONLY, 0, 0, NULL);
    errno = mapping ? ENOMEM : EIO;
    if (!mapping)
        return NULL;
    void *pages = MapViewOfFile(mapping, FILE_MAP_READ, (DWORD)(offset >> 32), (DWORD)offset, size);
    CloseHandle(mapping);
    return pages;
}

void pages_unmap(void *pages, size_t size) {
    (void)size;
    UnmapViewOfFile(pages);
}

// Unlocking what is not locked takes it out of the working set.
void pages_evict(const void *pages, size_t size) {
    VirtualUnlock((void *)pages, size);
}

// Large pages need a privilege that users do not have.
void *pages_alloc(size_t size) {
    return VirtualAlloc(NULL, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void pages_free(void *pages, size_t size) {
    (void)size;
    VirtualFree(pages, 0, MEM_RELEASE);
}

void prefer_huge_pages(void *start, size_t size) {
    (void)start, (void)size;
}

FILE *stream_open(const char *path, const char *mode) {
    return _wfopen(WIDE(path), WIDE(mode));
}

bool replace_file(const char *from, const char *to) {
    errno = EACCES; // the likely cause of a failure: another program has `to` open
    return MoveFileExW(WIDE(from), WIDE(to), MOVEFILE_REPLACE_EXISTING);
}

void remove_file(const char *path) {
    _wremove(WIDE(path));
}

bool is_special_file(const char *path) {
    return _stricmp(path, "NUL") == 0 || strncmp(path, "\\\\.\\", 4) == 0;
}

double clock_seconds(void) {
    LARGE_INTEGER now, frequency;
    QueryPerformanceCounter(&now);
    QueryPerformanceFrequency(&frequency);
    return (double)now.QuadPart / (double)frequency.QuadPart;
}

// The cores, not their SMT siblings, that the process may use.
int cpu_count(void) {
    SYSTEM_LOGICAL_PROCESSOR_INFORMATION parts[512];
    DWORD size = sizeof parts;
    DWORD_PTR allowed, all;
    int cores = 0;
    if (GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all) &&
        GetLogicalProcessorInformation(parts, &size))
        for (size_t i = 0; i < size / sizeof *parts; i++)
            cores +=
                parts[i].Relationship == RelationProcessorCore && parts[i].ProcessorMask & allowed;
    return MAX(cores, 1);
}

// ullAvailPageFile is what can still be committed, in memory and the page files together. An
// allocation is committed at once, however little of it is written.
SystemMemory system_memory(void) {
    MEMORYSTATUSEX status = {.dwLength = sizeof status};
    if (!GlobalMemoryStatusEx(&status))
        return (SystemMemory){UINT64_MAX, UINT64_MAX};
    uint64_t unused = MIN(status.ullAvailPhys, status.ullAvailPageFile);
    return (SystemMemory){status.ullTotalPhys, free_with_swap(status.ullTotalPhys, unused,
                                                              status.ullAvailPageFile - unused)};
}

bool can_reserve(uint64_t bytes) {
    void *space =
        bytes > PTRDIFF_MAX ? NULL : VirtualAlloc(NULL, (size_t)bytes, MEM_RESERVE, PAGE_READWRITE);
    return space && VirtualFree(space, 0, MEM_RELEASE);
}

void cpu_yield(void) {
    SwitchToThread();
}

long process_id(void) {
    return (long)GetCurrentProcessId();
}
#endif
