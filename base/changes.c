// Fingerprints a model file, and notices when it changes under its mapping.
#include "file.h"
#include "hash.h"

#include <pthread.h>

static bool hash_file(const File *file, uint64_t *hash, Error *error) {
    enum { CHUNK = 1 << 18 };
    uint8_t *chunk = malloc(CHUNK);
    bool ok = chunk || out_of_memory(error);
    *hash = 0;
    for (uint64_t done = 0; ok && done < file->size; done += CHUNK) {
        size_t size = (size_t)MIN(CHUNK, file->size - done);
        ok = file_read(file, chunk, done, size) || FAIL_AS(MODEL, error, FILE_CHANGED);
        *hash = ok ? hash_bytes(*hash, chunk, size) : 0;
    }
    free(chunk);
    return ok;
}

bool file_fingerprint(const File *file, uint64_t *fingerprint, Error *error) {
    *fingerprint = file->fingerprint;
    return *fingerprint || hash_file(file, fingerprint, error);
}

bool file_remember(File *file, Error *error) {
    return hash_file(file, &file->fingerprint, error);
}

static bool same_stamps(FileStamp a, FileStamp b) {
    return a.size == b.size && a.modified == b.modified && a.changed == b.changed;
}

// Hashes the file once for each new stamp. `compared` and `differs` are the only fields of an open
// model that ever change, so they alone need a lock.
static bool compare_bytes(File *file, FileStamp stamp, Error *error) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    uint64_t hash;
    bool ok = true;
    pthread_mutex_lock(&lock);
    if (!same_stamps(stamp, file->compared) && (ok = hash_file(file, &hash, error))) {
        file->compared = stamp;
        file->differs = hash != file->fingerprint;
    }
    ok = ok && (!file->differs || FAIL_AS(MODEL, error, FILE_CHANGED));
    pthread_mutex_unlock(&lock);
    return ok;
}

bool file_unchanged(const File *file, Error *error) {
    FileStamp stamp;
    if (!file->descriptor)
        return true;
    if (!descriptor_stamp(file->descriptor, &stamp) || stamp.size != file->size)
        return FAIL_AS(MODEL, error, FILE_CHANGED);
    if (!file->fingerprint)
        return stamp.modified == file->stamp.modified || FAIL_AS(MODEL, error, FILE_CHANGED);
    return same_stamps(stamp, file->stamp) || compare_bytes((File *)file, stamp, error);
}
