// files.h on POSIX systems.
#define _GNU_SOURCE // fileno, flock, realpath
#define _FILE_OFFSET_BITS 64
#include "files.h"

#ifndef _WIN32
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static FileId id_of(const struct stat *status) {
    return (FileId){S_ISREG(status->st_mode), (uint64_t)status->st_dev, (uint64_t)status->st_ino};
}

FileId id_of_path(const char *path) {
    struct stat status;
    return path && stat(path, &status) == 0 ? id_of(&status) : (FileId){0};
}

FileId id_of_stream(FILE *stream) {
    struct stat status;
    return fstat(fileno(stream), &status) == 0 ? id_of(&status) : (FileId){0};
}

PathKind kind_of_path(const char *path) {
    struct stat status;
    if (stat(path, &status) != 0)
        return PATH_MISSING;
    return S_ISREG(status.st_mode) ? PATH_FILE : S_ISDIR(status.st_mode) ? PATH_FOLDER : PATH_OTHER;
}

bool resolve_path(const char *path, char resolved[MAX_PATH_BYTES]) {
    return realpath(path, resolved) != NULL;
}

bool make_folder(const char *path) {
    return mkdir(path, 0777) == 0;
}

// A file system without locks, such as Android's shared storage, gets none.
FILE *open_locked(const char *path, bool waits) {
    for (;;) {
        int descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
        if (descriptor < 0)
            return NULL;
        bool is_busy =
            flock(descriptor, waits ? LOCK_EX : LOCK_EX | LOCK_NB) != 0 && errno == EAGAIN;
        FILE *stream = is_busy ? NULL : fdopen(descriptor, "r+b");
        if (!stream) {
            close(descriptor);
            return NULL;
        }
        FileId id = id_of_stream(stream);
        if (!id.valid || is_same_file(id, id_of_path(path)))
            return stream;
        fclose(stream); // the last holder has renamed or removed it
    }
}

bool truncate_stream(FILE *stream, uint64_t size) {
    return fseeko(stream, (off_t)size, SEEK_SET) == 0 &&
           ftruncate(fileno(stream), (off_t)size) == 0;
}

bool sync_stream(FILE *stream) {
    return fflush(stream) == 0 && fsync(fileno(stream)) == 0;
}

void copy_permissions(const char *from, FILE *to) {
    struct stat status;
    if (stat(from, &status) == 0)
        fchmod(fileno(to), status.st_mode & 0777);
}
#endif
