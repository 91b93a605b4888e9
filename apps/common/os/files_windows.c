// Files and folders on Windows.
#include "os.h"

#ifdef _WIN32
#include "base/platform.h"
#include "base/windows/wide.h"

#include <direct.h>
#include <errno.h>
#include <fcntl.h>
#include <io.h>

static FileId id_of(HANDLE handle) {
    BY_HANDLE_FILE_INFORMATION info;
    if (GetFileType(handle) != FILE_TYPE_DISK || !GetFileInformationByHandle(handle, &info))
        return (FileId){0};
    uint64_t number = (uint64_t)info.nFileIndexHigh << 32 | info.nFileIndexLow;
    return (FileId){number != 0, info.dwVolumeSerialNumber, number}; // some network drives give 0
}

// Opening a named pipe would use up its connection, so devices are left alone.
FileId id_of_path(const char *path) {
    if (!path || is_special_file(path))
        return (FileId){0};
    DWORD sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
    HANDLE handle = CreateFileW(WIDE(path), 0, sharing, NULL, OPEN_EXISTING, 0, NULL);
    if (handle == INVALID_HANDLE_VALUE)
        return (FileId){0};
    FileId id = id_of(handle);
    CloseHandle(handle);
    return id;
}

static HANDLE handle_of(FILE *stream) {
    return (HANDLE)_get_osfhandle(_fileno(stream));
}

FileId id_of_stream(FILE *stream) {
    return id_of(handle_of(stream));
}

PathKind kind_of_path(const char *path) {
    if (is_special_file(path))
        return PATH_OTHER;
    DWORD attributes = GetFileAttributesW(WIDE(path));
    if (attributes == INVALID_FILE_ATTRIBUTES)
        return PATH_MISSING;
    return attributes & FILE_ATTRIBUTE_DIRECTORY ? PATH_FOLDER : PATH_FILE;
}

// Links are rare here, and are left as they are.
bool resolve_path(const char *path, char resolved[MAX_PATH_BYTES]) {
    wchar_t wide[WIDE_SIZE];
    return _wfullpath(wide, WIDE(path), WIDE_SIZE) && narrow(resolved, MAX_PATH_BYTES, wide);
}

bool make_folder(const char *path) {
    return _wmkdir(WIDE(path)) == 0;
}

bool remove_folder(const char *path) {
    return _wrmdir(WIDE(path)) == 0;
}

bool visit_folder(const char *path, Visitor *visit, void *user) {
    char name[MAX_PATH_BYTES];
    WIN32_FIND_DATAW entry;
    if (snprintf(name, sizeof name, "%s/*", path) >= MAX_PATH_BYTES)
        return true;
    HANDLE search = FindFirstFileW(WIDE(name), &entry);
    if (search == INVALID_HANDLE_VALUE)
        return true;
    bool ok = true;
    do {
        DWORD kind =
            entry.dwFileAttributes & (FILE_ATTRIBUTE_DIRECTORY | FILE_ATTRIBUTE_REPARSE_POINT);
        if (narrow(name, sizeof name, entry.cFileName))
            ok = visit(user, name, kind == FILE_ATTRIBUTE_DIRECTORY);
    } while (ok && FindNextFileW(search, &entry));
    FindClose(search);
    return ok;
}

// The lock is that nobody else may open the file for writing.
FILE *open_locked(const char *path, bool waits) {
    for (;; Sleep(200)) {
        HANDLE handle =
            CreateFileW(WIDE(path), GENERIC_READ | GENERIC_WRITE,
                        FILE_SHARE_READ | FILE_SHARE_DELETE, NULL, OPEN_ALWAYS, 0, NULL);
        if (handle != INVALID_HANDLE_VALUE)
            return _fdopen(_open_osfhandle((intptr_t)handle, _O_BINARY), "r+b");
        DWORD cause = GetLastError();
        errno = cause == ERROR_SHARING_VIOLATION ? EAGAIN
                : cause == ERROR_PATH_NOT_FOUND  ? ENOENT
                                                 : EACCES;
        if (!waits || errno != EAGAIN)
            return NULL;
    }
}

// Nothing here tells a file that a killed process has left from one of the user's, so it stays.
FILE *open_scratch(const char *path) {
    HANDLE handle = CreateFileW(WIDE(path), GENERIC_WRITE, FILE_SHARE_READ | FILE_SHARE_DELETE,
                                NULL, CREATE_NEW, 0, NULL);
    if (handle != INVALID_HANDLE_VALUE)
        return _fdopen(_open_osfhandle((intptr_t)handle, _O_BINARY), "wb");
    DWORD cause = GetLastError();
    errno = cause == ERROR_FILE_EXISTS ? EEXIST : cause == ERROR_PATH_NOT_FOUND ? ENOENT : EACCES;
    return NULL;
}

bool truncate_stream(FILE *stream, uint64_t size) {
    return _fseeki64(stream, (int64_t)size, SEEK_SET) == 0 && SetEndOfFile(handle_of(stream));
}

bool sync_stream(FILE *stream) {
    return fflush(stream) == 0 && _commit(_fileno(stream)) == 0;
}

// A file has the permissions of its folder.
void copy_permissions(const char *from, FILE *to) {
    (void)from, (void)to;
}

void keep_new_files_private(void) {
}

uint64_t bytes_left_in(FILE *stream) {
    if (GetFileType(handle_of(stream)) != FILE_TYPE_DISK)
        return 0;
    int64_t left = _filelengthi64(_fileno(stream)) - _telli64(_fileno(stream));
    return (uint64_t)MAX(left, 0);
}

int read_arrived(FILE *stream, char *to, int capacity) {
    return _read(_fileno(stream), to, (unsigned)capacity);
}

// Peeking fails once the pipe's writer has gone.
bool has_arrived(FILE *stream) {
    DWORD bytes = 0;
    if (GetFileType(handle_of(stream)) != FILE_TYPE_PIPE)
        return GetFileType(handle_of(stream)) == FILE_TYPE_DISK;
    return !PeekNamedPipe(handle_of(stream), NULL, 0, NULL, &bytes, NULL) || bytes > 0;
}
#endif
