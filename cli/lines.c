#include "lines.h"

#include "console.h"
#include "input.h"
#include "os/files.h"

#include <errno.h>

enum { MAX_LINE_BYTES = 1 << 25 };

bool lines_open(Lines *lines, const char *path, Error *error) {
    *lines = (Lines){.name = path ? path : "the piped input"};
    if (is_same_file(id_of_stream(stdout), path ? id_of_path(path) : id_of_stream(stdin)))
        return FAIL(error, "the output is redirected into the input; send it elsewhere");
    if (!(lines->file = path ? stream_open(path, "rb") : stdin))
        return FAIL(error, "%s: %s", path, strerror(errno));
    if (!path)
        setvbuf(stdin, NULL, _IONBF, 0); // input_is_waiting cannot see into a buffer
    return true;
}

void lines_close(Lines *lines) {
    if (lines->file && lines->file != stdin)
        fclose(lines->file);
    free(lines->line.data);
}

// Reads a line with its newline, if it has one. At the end of the input the line is empty.
static bool read_bytes(FILE *file, Buffer *line, Error *error) {
    line->size = 0;
    for (int byte = 0; byte != '\n' && (byte = getc(file)) != EOF;) {
        if (line->size == MAX_LINE_BYTES)
            return FAIL(error, "the text is longer than the limit of %d bytes", MAX_LINE_BYTES);
        if (!buffer_add(line, (Text){&(char){(char)byte}, 1}, error))
            return false;
    }
    return !ferror(file) || FAIL(error, "%s", strerror(errno));
}

// Any line may have a byte-order mark, since files get joined.
static bool clean_line(Buffer *line, bool is_first, Error *error) {
    Text text = {line->data, line->size};
    if (!check_encoding(text, "the text", error))
        return false;
    text = without_byte_order_mark(text);
    bool has_newline = text.size > 0 && text.data[text.size - 1] == '\n';
    text.size -= has_newline;
    text.size -= text.size > 0 && text.data[text.size - 1] == '\r';
    if (is_first && !has_newline && memchr(text.data, '\r', text.size))
        return FAIL(error, "the lines end in CR alone; save them with LF or CRLF");
    memmove(line->data, text.data, text.size);
    line->size = text.size;
    line->data[line->size] = 0;
    return true;
}

bool lines_read(Lines *lines, Error *error) {
    bool ok = read_bytes(lines->file, &lines->line, error);
    lines->has_ended = ok && lines->line.size == 0;
    if (lines->has_ended)
        return true;
    lines->count++;
    return (ok && clean_line(&lines->line, lines->count == 1, error)) ||
           blame_line(lines, lines->count, error);
}

bool lines_are_waiting(const Lines *lines) {
    return lines->file != stdin || input_is_waiting();
}

bool blame_line(const Lines *lines, unsigned long long number, Error *error) {
    Error place;
    set_error(&place, "line %llu of %s", number, lines->name);
    return blame(place.message, error);
}
