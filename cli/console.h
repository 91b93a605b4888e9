// What the program reads and writes. Text goes to stdout, everything else to stderr.
#ifndef CONSOLE_H
#define CONSOLE_H

#include "options.h"

// The prompt from -p, -f or a pipe, as valid UTF-8. Free prompt->data afterwards.
bool read_prompt(const Options *options, Text *prompt, Error *error);

// Writes text to stdout at once.
bool show(Text text, Error *error);

// Writes one line to stderr.
PRINTF(1) void note(const char *format, ...);
// On a terminal, each line replaces the last. Elsewhere only the milestones are written.
PRINTF(2) void note_progress(bool milestone, const char *format, ...);
void end_progress(void);

#endif
