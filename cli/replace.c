#include "replace.h"

#include "base/platform.h"
#include "os/process.h"

#include <errno.h>
#include <stdatomic.h>

static char part[MAX_PATH_BYTES];
static atomic_bool is_unfinished;

static void remove_unfinished(void) {
    if (atomic_exchange(&is_unfinished, false))
        remove_file(part);
}

static bool cannot_write(const char *path, Error *error) {
    return FAIL(error, "cannot write %s: %s", path, strerror(errno));
}

static bool write_and_rename(FILE *file, const char *path, Replacement r, Error *error) {
    copy_permissions(path, file);
    if (id_of_stream(file).valid && !truncate_stream(file, 0))
        return cannot_write(path, error);
    if (!r.write(file, r.user, error))
        return false;
    if (ferror(file) || !(r.durable ? sync_stream(file) : fflush(file) == 0))
        return cannot_write(path, error);
    return replace_file(part, path) || cannot_write(path, error);
}

bool replace_whole(const char *path, Replacement r, Error *error) {
    char target[MAX_PATH_BYTES];
    if (is_special_file(path) && resolve_path(path, target))
        path = target;
    if (!FORMAT_PATH(part, error, "%s%s", path, r.suffix))
        return false;
    undo_at_exit(remove_unfinished);
    FILE *file = open_locked(part, true);
    if (!file)
        return cannot_write(path, error);
    is_unfinished = true;
    bool ok = write_and_rename(file, path, r, error);
    is_unfinished = !ok;
    remove_unfinished();
    fclose(file);
    return ok;
}

bool check_writable(const char *path, Error *error) {
    FILE *file = stream_open(path, "r+b");
    if (!file)
        return errno == ENOENT || cannot_write(path, error);
    fclose(file);
    return true;
}

// Returns the number of bytes, or -1.
static int read_start(const char *path, char *bytes, size_t capacity) {
    FILE *file = kind_of_path(path) == PATH_FILE ? stream_open(path, "rb") : NULL;
    if (!file)
        return -1;
    int size = (int)fread(bytes, 1, capacity, file);
    size = ferror(file) ? -1 : size;
    fclose(file);
    return size;
}

bool is_empty_or_missing(const char *path) {
    return kind_of_path(path) == PATH_MISSING || read_start(path, &(char){0}, 1) == 0;
}

bool file_starts_with(const char *path, const char *start) {
    char bytes[64];
    int size = read_start(path, bytes, sizeof bytes);
    return size >= 0 && text_starts_with((Text){bytes, (size_t)size}, start);
}
