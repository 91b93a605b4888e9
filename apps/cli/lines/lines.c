#include "lines.h"

#include "apps/cli/input.h"
#include "apps/common/console.h"

#include <errno.h>

bool lines_open(LineReader *lines, const Session *session, Error *error) {
    const char *path = session->options.prompt_file;
    *lines = (LineReader){session, .name = path ? path : "the piped input"};
    if (is_same_file(id_of_stream(stdout), path ? id_of_path(path) : id_of_stream(stdin)))
        return FAIL(error, "the output is redirected into the input; send it elsewhere");
    lines->file = path ? open_input(path, error) : stdin;
    return lines->file && buffer_add(&lines->bytes, text_of(""), error);
}

void lines_close(LineReader *lines) {
    if (lines->file && lines->file != stdin)
        fclose(lines->file);
    free(lines->bytes.data);
}

// ---- Finding the end of a line

// Drops the lines that are done, and adds one read's worth of bytes.
static void receive(LineReader *lines) {
    Buffer *bytes = &lines->bytes;
    if (lines->start > 0) {
        bytes->size -= lines->start;
        memmove(bytes->data, bytes->data + lines->start, bytes->size + 1);
        lines->start = 0;
    }
    char chunk[READ_BYTES];
    int size = read_arrived(lines->file, chunk, sizeof chunk);
    if (size < 0)
        lines->read_errno = errno;
    else if (!buffer_add(bytes, (Text){chunk, (size_t)size}, &(Error){""}))
        lines->read_errno = ENOMEM;
    lines->has_ended = size == 0 || lines->read_errno;
}

// Extends `scanned` up to the next LF, and returns whether there is one.
static bool find_newline(LineReader *lines) {
    const char *line = lines->bytes.data + lines->start;
    size_t size = lines->bytes.size - lines->start;
    const char *newline = memchr(line + lines->scanned, '\n', size - lines->scanned);
    lines->scanned = newline ? (size_t)(newline - line) : size;
    return newline != NULL;
}

static void pass_scanned(LineReader *lines, bool has_newline) {
    lines->start += lines->scanned + has_newline;
    lines->scanned = lines->checked = 0;
}

// Whether the next line has arrived whole. What is left of a refused line is dropped first.
static bool has_whole_line(LineReader *lines) {
    if (lines->is_skipping) {
        lines->is_skipping = !find_newline(lines);
        pass_scanned(lines, !lines->is_skipping);
    }
    return find_newline(lines) || lines->has_ended;
}

bool lines_are_waiting(LineReader *lines) {
    if (!has_whole_line(lines) && lines->scanned < READ_BYTES && has_arrived(lines->file))
        receive(lines);
    return has_whole_line(lines);
}

// ---- Checking a line

static Text scanned_text(const LineReader *lines) {
    return (Text){lines->bytes.data + lines->start, lines->scanned};
}

// Any line may begin with a byte-order mark, since the input may be several files joined by cat.
static Text without_marks(Text text) {
    while (text.size > 0 && text.data[text.size - 1] == '\r')
        text.size--;
    return without_byte_order_mark(text);
}

// Taking a lone CR for a line's end would give more rows than `wc -l` and `paste` expect.
static bool check_no_return(Text text, Error *error) {
    text = without_marks(text);
    return !memchr(text.data, '\r', text.size) ||
           FAIL(error, "the lines end in CR alone, or one has a stray CR; use LF or CRLF");
}

static bool check_size(const LineReader *lines, Text text, Error *error) {
    return session_check_size(lines->session, "the text has", text, error) &&
           (text.size <= MAX_TEXT_BYTES || too_many_bytes("the text", error));
}

// A line that can never fit is given up before its end. Checking it each time that it has doubled
// keeps the work linear.
static bool wait_for_line(LineReader *lines) {
    while (!has_whole_line(lines)) {
        if (lines->scanned > MIN(2 * lines->checked, MAX_TEXT_BYTES)) {
            lines->checked = lines->scanned;
            if (!check_size(lines, scanned_text(lines), &(Error){""}))
                return false;
        }
        receive(lines);
    }
    return find_newline(lines);
}

LineKind lines_read(LineReader *lines, Error *error) {
    bool has_newline = wait_for_line(lines);
    Text text = scanned_text(lines);
    if (!has_newline && lines->read_errno) {
        set_error(error, "%s: %s", lines->name, strerror(lines->read_errno));
        return LINE_FAILED;
    }
    if (!has_newline && without_marks(text).size == 0)
        return LINE_END;
    lines->count++;
    lines->is_skipping = !has_newline;
    pass_scanned(lines, has_newline);

    // UTF-16 and CR line ends fail the whole input, because its lines cannot be told apart.
    if (lines->count == 1 && (!check_not_utf16(text, "the text", error) ||
                              (!has_newline && !check_no_return(text, error)))) {
        blame_line(lines, 1, error);
        return LINE_FAILED;
    }
    if (!check_no_return(text, error) || !check_size(lines, text, error) ||
        !check_encoding(text, "the text", error))
        return LINE_BAD;
    lines->line = without_marks(text);
    ((char *)lines->line.data)[lines->line.size] = 0;
    return LINE_TEXT;
}

// ---- Lines that fail

enum { MAX_REPORTED = 10 };

bool is_fault_of_line(const Error *error) {
    int kind = bitrun_error_kind(error);
    return kind == BITRUN_ERROR_ARGUMENT || kind == BITRUN_ERROR_TOO_LONG ||
           kind == BITRUN_ERROR_MEMORY;
}

void report_line(Session *s, const LineReader *lines, unsigned long long number,
                 const char *cause) {
    Error error;
    set_error(&error, "%s", cause);
    blame_line(lines, number, &error);
    if (s->unusable++ < MAX_REPORTED)
        warn("error: %s", error.message);
}

void report_failed_lines(const Session *s, const LineReader *lines) {
    if (s->unusable > MAX_REPORTED)
        warn("error: %llu of %llu lines have an error in their row", s->unusable, lines->count);
}

bool blame_line(const LineReader *lines, unsigned long long number, Error *error) {
    Error place;
    set_error(&place, "line %llu of %s", number, lines->name);
    return blame(place.message, error);
}
