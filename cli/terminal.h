// The terminal, the standard streams and Ctrl-C: what the command line needs from an operating
// system, beyond platform.h.
#ifndef TERMINAL_H
#define TERMINAL_H

#include "base/arena.h"

#include <stdatomic.h>

bool is_terminal(FILE *stream);
// Whether stdin is a pipe or a plain file, and not a device.
bool input_is_pipe_or_file(void);
// Whether a pipe or a file at stdin has bytes to read now. It neither waits nor takes any.
bool input_is_waiting(void);

// Writes whole UTF-8 characters.
void write_text(FILE *stream, Text text);
// Makes the standard streams pass bytes unchanged, and returns the arguments as UTF-8, or NULL.
char **start_program(char **argv, Arena *arena);

// Reads from the terminal at stdin: up to a line's end, or with `pasted` only what is waiting
// already. Returns the bytes read, 0 at the end or if none wait, and -1 after Ctrl-C.
int terminal_read(char *to, int size, bool pasted);
// From now on Ctrl-C sets the flag instead of ending the program.
void catch_interrupts(atomic_int *flag);
// Prepares a terminal for colour codes, and tells whether it takes them.
bool takes_colour(FILE *stream);

#endif
