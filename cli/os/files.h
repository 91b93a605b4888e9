// What the command line needs from an operating system to keep files safe: their identities, and
// cleaning up when the program is killed.
#ifndef FILES_H
#define FILES_H

#include "base/common.h"

enum { MAX_PATH_BYTES = 4096 };

// All the names of a plain file, and all links to it, have one id. For a pipe, a device or a
// missing file, the id is not valid.
typedef struct {
    bool valid;
    uint64_t device, number;
} FileId;

// The path may be NULL.
FileId id_of_path(const char *path);
FileId id_of_stream(FILE *stream);

static inline bool is_same_file(FileId a, FileId b) {
    return a.valid && b.valid && a.device == b.device && a.number == b.number;
}

// Opens a file for writing. Until forget_unfinished, it is removed if Ctrl-C or another signal ends
// the program. There is one such file at a time.
FILE *open_unfinished(const char *path);
void forget_unfinished(void);

// From now on, reading a part of a mapped file that no longer exists writes this line to stderr,
// and ends the program with status 1.
void catch_lost_mapping(const char *line);

#endif
