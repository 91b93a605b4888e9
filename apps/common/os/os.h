// What the programs need from an operating system, beyond base/platform.h. Each section has a file
// for POSIX systems, and one for Windows.
#ifndef OS_H
#define OS_H

#include "base/arena.h"

#include <stdatomic.h>

// ---- files.c: the identities of files, folders and locks. A function that fails sets errno.

enum { MAX_PATH_BYTES = 4096 };

// Like snprintf, but a path that does not fit is an error.
#define FORMAT_PATH(path, error, ...)                                                              \
    (snprintf(path, MAX_PATH_BYTES, __VA_ARGS__) < MAX_PATH_BYTES ||                               \
     FAIL(error, "a path is too long"))

// The part of a path after its folders.
static inline const char *file_name(const char *path) {
    for (const char *c = path; *c; c++)
        if (*c == '/' || *c == '\\')
            path = c + 1;
    return path;
}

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

typedef enum {
    PATH_MISSING,
    PATH_FILE,
    PATH_FOLDER,
    PATH_OTHER, // a pipe or a device
} PathKind;

// Links are followed.
PathKind kind_of_path(const char *path);
// Gives the absolute path of something that exists, with links followed.
bool resolve_path(const char *path, char resolved[MAX_PATH_BYTES]);
bool make_folder(const char *path);
// Fails unless it is empty.
bool remove_folder(const char *path);
// Gets the name of an entry. A link to a folder is no folder. Returns false to end the visits.
typedef bool Visitor(void *user, const char *entry, bool is_folder);
// Returns false if `visit` did. A folder that cannot be read has no entries.
bool visit_folder(const char *path, Visitor *visit, void *user);

// Opens or creates a file for reading and writing, which no other process can then open in this
// way. Its holder may rename or remove it. The lock ends with fclose, or with the process however
// that ends. Unless `waits`, a file that is locked gives NULL and EAGAIN.
FILE *open_locked(const char *path, bool waits);
// Creates a file that only its owner can read, and locks it in the same way. Such a file that a
// killed process has left is emptied and used again. Anything else of that name gives EEXIST.
FILE *open_scratch(const char *path);
// From now on, every new file is readable by its owner alone.
void keep_new_files_private(void);
// Cuts the file, and moves to its new end.
bool truncate_stream(FILE *stream, uint64_t size);
// Waits until the file is on the disk.
bool sync_stream(FILE *stream);
// Gives the stream's file the permissions of another, if that exists.
void copy_permissions(const char *from, FILE *to);

// The bytes from a plain file's position to its end; 0 for a pipe or a device.
uint64_t bytes_left_in(FILE *stream);
// These two bypass the stream's buffer, so do not mix them with fread.
// Waits for one byte, and reads all that have arrived. Returns their number, 0 at the end, or -1.
int read_arrived(FILE *stream, char *to, int capacity);
// Whether read_arrived would return without waiting.
bool has_arrived(FILE *stream);

// ---- process.c: where this process is, how it cleans up when it ends, and how it starts another

// Gives the path of the running program's file, with links followed.
bool program_path(char path[MAX_PATH_BYTES]);
// Copies a variable of the environment. Fails if it is unset, empty or too long.
bool read_environment(const char *name, char value[MAX_PATH_BYTES]);

// Has a function called when the program ends, by exit or by a signal that is not caught or ignored
// already. It must be safe in a signal handler, and may be given again. There is room for two.
void undo_at_exit(void (*undo)(void));
// From now on, reading a part of a mapped file that no longer exists writes this line to stderr,
// and ends the program with status 1.
void catch_lost_mapping(const char *line);

void sleep_seconds(double seconds);

// Another program, whose stdout this one reads.
typedef struct {
    FILE *output;
    intptr_t id;
} Child;

enum { CHILD_NOT_FOUND = 127 };

#ifdef _WIN32
#define NULL_DEVICE "NUL"
#else
#define NULL_DEVICE "/dev/null"
#endif

// Looks for the program in PATH, and uses no shell. The arguments end with NULL. For the sake of
// Windows, none may hold a double quote or end with a backslash. If the program is missing, either
// this fails with ENOENT, or the status is CHILD_NOT_FOUND. `input` is all of its stdin. It
// must fit into a pipe, so keep it below 4096 bytes.
bool child_start(Child *child, const char *const *arguments, Text input);
// Closes its output, waits for its end, and returns its status, or -1 if it was killed.
int child_finish(Child *child);

// ---- terminal.c: the terminal, the standard streams and Ctrl-C

bool is_terminal(FILE *stream);
// Tells whether stdin is a pipe or a plain file, and not a device.
bool input_is_pipe_or_file(void);
// Tells whether a pipe or a file at stdin has bytes to read now, without waiting or reading any.
bool input_is_waiting(void);

// Writes whole UTF-8 characters.
void print_text(FILE *stream, Text text);
// Makes the standard streams pass bytes unchanged, and keeps files off the descriptors of those
// that are closed. Returns the arguments as UTF-8, or NULL.
char **start_program(char **argv, Arena *arena);

#ifndef _WIN32
// Waits until stdin can be read, for ever if `milliseconds` is negative. Returns 1 if it can, 0 if
// the time is up, and -1 with errno after a signal.
int await_input(int milliseconds);
#endif
// Reads a line from the terminal at stdin, or with `pasted` only one that is waiting already.
// Returns the number of bytes, which is 0 at the end of input or if none wait, or -1 after Ctrl-C.
int terminal_read(char *to, int size, bool pasted);
// From now on Ctrl-C sets the flag instead of ending the program.
void catch_interrupts(atomic_int *flag);
// Prepares a terminal for the codes that set colours and move the cursor, and tells whether it
// takes them.
bool takes_escape_codes(FILE *stream);

typedef struct {
    int columns, rows;
} TerminalSize;

// Both are 0 if the stream is no terminal, or if that does not say.
TerminalSize terminal_size(FILE *stream);

#endif
