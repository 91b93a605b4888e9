// The modes that print a row for each line of their input, which may have any length.
#ifndef LINES_H
#define LINES_H

#include "apps/cli/session.h"

// --each-line asks the question of --ask about every line, and prints the answers in order.
bool answer_each_line(Session *s, Error *error);
// --embed prints a vector for each line, or for the text of -p.
bool print_embeddings(Session *s, Error *error);

// ---- lines.c: reads a file or a pipe a line at a time, also for a piped chat

typedef struct {
    const Session *session; // whose context limits the size of a line
    FILE *file;
    const char *name;
    Text line;                // the latest, without its LF or CRLF. Valid until the next call
    unsigned long long count; // of the lines so far

    Buffer bytes;     // what has arrived
    size_t start;     // of the next line in `bytes`
    size_t scanned;   // the bytes from `start` on that are known to have no LF
    size_t checked;   // the size at which the next line was last checked for being too long
    bool is_skipping; // a line was refused before its end came, so its rest is being dropped
    bool has_ended;   // no more bytes will arrive
    int read_errno;   // why reading has failed, or 0
} LineReader;

typedef enum {
    LINE_TEXT, // `line` is UTF-8 with a terminator
    LINE_BAD,  // the error says why this line cannot be used; the next one can be read
    LINE_END,
    LINE_FAILED, // the error says why the input cannot be read
} LineKind;

// Opens the file of -f, or else stdin. Call lines_close even if this fails.
bool lines_open(LineReader *lines, const Session *session, Error *error);
void lines_close(LineReader *lines);

LineKind lines_read(LineReader *lines, Error *error);
// Whether lines_read would return without waiting. A program that writes a line and waits for its
// result must get that without writing more.
bool lines_are_waiting(LineReader *lines);

// Whether an error of the library is due to one line, so that the others may still succeed. A lack
// of memory counts, since a shorter line needs less.
bool is_fault_of_line(const Error *error);
// Counts a line whose row has an error, and for the first few prints it on stderr too.
void report_line(Session *s, const LineReader *lines, unsigned long long number, const char *cause);
// At the end, prints the number of those lines if not all were shown.
void report_failed_lines(const Session *s, const LineReader *lines);
// Puts "line N of NAME" before the message. Returns false.
bool blame_line(const LineReader *lines, unsigned long long number, Error *error);

#endif
