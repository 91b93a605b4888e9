// What the program writes. Text goes to stdout, everything else to stderr.
#ifndef CONSOLE_H
#define CONSOLE_H

#include "base/platform.h"
#include "terminal.h"

// Set by Ctrl-C, once that is being caught.
extern atomic_int interrupted;

void console_start(bool quiet);

// Writes text to stdout at once. If the reader has gone, as `head` does, the program ends quietly.
bool show(Text text, Error *error);
// Asks for a chat message, if there is a terminal to ask.
void show_input_mark(void);

// One line each. --quiet leaves out the notes and the progress.
PRINTF(1) void note(const char *format, ...);
PRINTF(1) void warn(const char *format, ...);

// On a terminal, each line replaces the last. Elsewhere only the milestones are written.
PRINTF(2) void note_progress(bool milestone, const char *format, ...);
void end_progress(void);
// For bitrun_options: shows a job's progress once it is slow, and cancels it on Ctrl-C.
int report_progress(void *job_name, double done);

#endif
