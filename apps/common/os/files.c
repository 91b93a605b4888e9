// Files and folders on POSIX systems.
#define _GNU_SOURCE // fileno, flock, realpath
#define _FILE_OFFSET_BITS 64
#include "os.h"

#ifndef _WIN32
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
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

bool remove_folder(const char *path) {
    return rmdir(path) == 0;
}

bool visit_folder(const char *path, Visitor *visit, void *user) {
    DIR *folder = opendir(path);
    if (!folder)
        return true;
    bool ok = true;
    struct stat status;
    for (const struct dirent *entry; ok && (entry = readdir(folder));)
        if (fstatat(dirfd(folder), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0)
            ok = visit(user, entry->d_name, S_ISDIR(status.st_mode));
    closedir(folder);
    return ok;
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

// A file that others may read, or that has a second name, was not made by open_scratch.
static bool is_scratch(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_nlink == 1 &&
           status.st_uid == geteuid() && (status.st_mode & 0077) == 0;
}

FILE *open_scratch(const char *path) {
    int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    bool is_left_over = descriptor < 0 && errno == EEXIST;
    if (descriptor < 0 && !is_left_over)
        return NULL;
    if (is_left_over && is_scratch(path))
        descriptor = open(path, O_WRONLY | O_NOFOLLOW | O_CLOEXEC);
    FILE *stream = descriptor < 0 ? NULL : fdopen(descriptor, "wb");
    bool is_busy = !stream || (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EAGAIN);
    // The last holder of the lock may have renamed the file since it was opened.
    if (!is_busy && is_same_file(id_of_stream(stream), id_of_path(path)) &&
        truncate_stream(stream, 0))
        return stream;
    if (stream)
        fclose(stream);
    else if (descriptor >= 0)
        close(descriptor);
    errno = EEXIST;
    return NULL;
}

void keep_new_files_private(void) {
    umask(umask(0) | 0077);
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

uint64_t bytes_left_in(FILE *stream) {
    struct stat status;
    if (fstat(fileno(stream), &status) != 0 || !S_ISREG(status.st_mode))
        return 0;
    off_t left = status.st_size - lseek(fileno(stream), 0, SEEK_CUR);
    return (uint64_t)MAX(left, 0);
}

static bool wait_for_bytes(FILE *stream, int milliseconds) {
    struct pollfd input = {.fd = fileno(stream), .events = POLLIN};
    return poll(&input, 1, milliseconds) > 0;
}

// The parent process may have made a pipe non-blocking.
int read_arrived(FILE *stream, char *to, int capacity) {
    for (;;) {
        ssize_t size = read(fileno(stream), to, capacity);
        if (size >= 0 || (errno != EINTR && errno != EAGAIN))
            return (int)size;
        wait_for_bytes(stream, -1);
    }
}

bool has_arrived(FILE *stream) {
    return wait_for_bytes(stream, 0);
}
#endif
