// A file that is used part by part. Each part is mapped, or read into memory, only while it is
// needed. So a model never holds its file beside the rearranged weights, and the file may be larger
// than the address space.
#ifndef FILE_H
#define FILE_H

#include "platform.h"

#define CANNOT_READ "the file cannot be read, or has changed"
#define ADDRESS_HINT (sizeof(void *) < 8 ? "; a 32-bit program has 4 GB at most" : "")

typedef struct FileView FileView;

typedef struct {
    uint64_t size;
    const uint8_t *data; // set only by a caller that has all the bytes, and so opens no file
    bool mapped;         // views are mappings, and not copies
    int descriptor;      // 0 if there is none
    FileStamp stamp;     // from when it was opened
    FileView *views;     // the newest first
    // These belong to changes.c.
    uint64_t fingerprint; // 0 unless file_remember was called
    FileStamp compared;   // from when the file was last hashed and compared with `fingerprint`
    bool differs;         // whether that comparison found other bytes
} File;

// Reads nothing yet. Whether or not it succeeds, file_close may be called.
bool file_open(File *file, const char *path, bool map, Error *error);
// Releases the views that are left.
void file_close(File *file);
// Lets go of a file that is not mapped, which may then change or vanish. Only its views remain.
void file_detach(File *file);

// Copies a part of the file, and leaves none of its pages resident. Any thread may call this.
bool file_read(const File *file, void *to, uint64_t offset, size_t size);
// Returns a part of the file, aligned at least as its offset is, or NULL.
const uint8_t *file_view(File *file, uint64_t offset, uint64_t size, Error *error);
// Ends a view. NULL is allowed.
void file_release(File *file, const uint8_t *view);

// ---- changes.c notices when an open file changes, because its mappings then show the new bytes.
// Deleting the file, or renaming another over it, leaves them as they were.

#define FILE_CHANGED "the model file has changed while it was in use"

// Returns a hash of the whole file. This reads the file, unless file_remember has stored the hash.
bool file_fingerprint(const File *file, uint64_t *fingerprint, Error *error);
// Stores the hash in file->fingerprint. Call this before file_detach.
bool file_remember(File *file, Error *error);

// Fails if the file's size or mtime has changed since it was opened. After file_remember, it fails
// only if the contents have changed, and after file_detach never. Any thread may call this.
bool file_unchanged(const File *file, Error *error);

#endif
