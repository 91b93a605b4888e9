// Reads a file or a pipe a line at a time, for the modes that print a result for each line.
#ifndef LINES_H
#define LINES_H

#include "base/common.h"

typedef struct {
    FILE *file;
    const char *name;
    Buffer line;              // the latest, without its LF or CRLF
    unsigned long long count; // of the lines so far
    bool has_ended;
} Lines;

// A path of NULL is stdin. Call lines_close even if this fails.
bool lines_open(Lines *lines, const char *path, Error *error);
void lines_close(Lines *lines);

// Reads a line of UTF-8, or sets `has_ended`.
bool lines_read(Lines *lines, Error *error);
// Whether the next line has begun to arrive. A program that writes a line and waits for its result
// must get that without writing more.
bool lines_are_waiting(const Lines *lines);

// Puts "line N of NAME" before the message. Returns false.
bool blame_line(const Lines *lines, unsigned long long number, Error *error);

#endif
