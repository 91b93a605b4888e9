// What the programs print. Results go to stdout; notes, warnings and progress go to stderr.
#ifndef CONSOLE_H
#define CONSOLE_H

#include "base/platform.h"
#include "os/os.h"

// Ctrl-C sets this once catch_interrupts has been called.
extern atomic_int interrupted;

void console_start(bool quiet);
bool is_quiet(void);

// Flushes stdout. If its reader has gone, as `head` does, the program ends quietly.
bool flush_output(Error *error);
// Writes text to stdout, and flushes it.
bool show(Text text, Error *error);
// Writes text to stderr, dimmed if that is a terminal.
void show_dimmed(Text text);
// Writes a newline to stderr if the terminal's cursor is in the middle of a line.
void end_line(void);
// The "> " before a chat message, coloured on a terminal. It takes two columns.
const char *input_mark(void);

// Each of these writes one line. --quiet leaves out notes and progress, but not warnings.
PRINTF(1) void note(const char *format, ...);
PRINTF(1) void warn(const char *format, ...);

// On a terminal, each line replaces the last. Elsewhere only the milestones are written.
PRINTF(2) void note_progress(bool milestone, const char *format, ...);
void end_progress(void);
// Shows the share of a job that is `done`, and the time left, if it takes more than two seconds.
// Call it with 0 at the start, and with 1 at the end.
void show_progress(const char *job_name, double done);
// Returns the options with a callback that shows the progress of a job under this name, and
// cancels the job on Ctrl-C.
bitrun_options with_progress(bitrun_options options, const char *job_name);

// The number of tokens that the model was trained for.
int trained_context(const bitrun_model *model);
// Warns if the model at `path` can run only by paging, or if the best kernel set is faulty or
// was not built. `selftest` is how the user can run --selftest.
void warn_of_model(const bitrun_model *model, const char *path, const char *selftest);
// Warns if a context of `size` tokens is longer than the model was trained for.
void warn_of_long_context(const bitrun_model *model, int size);

// ---- The int8 KV cache, and other ways to save memory

#define INT8_FLAGS "-ctk q8_0 -ctv q8_0"

// Returns "int8 keys", "int8 values" or "int8 keys and values"; NULL for the default cache.
const char *describe_cache(const bitrun_options *options);
// The library's messages name no flags. If an option would avoid this error, this adds its flag,
// and a second call adds nothing. Returns false.
bool add_flag_hint(Error *error);
// Returns the flags to print after a line of the library's that advises int8; else "".
const char *int8_flags_after(const char *line);

#endif
