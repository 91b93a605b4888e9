// Writes a line to stderr for each request.
#define _POSIX_C_SOURCE 200809L // poll
#include "routes.h"

#ifdef _WIN32
#include <sys/stat.h>
#else
#include <poll.h>
#endif

enum { MAX_METHOD_BYTES = 16, MAX_PATH_SHOWN = 80 }; // so that a line fits one write to a pipe

// Only printable ASCII gets through, so that no client can begin a line or reach a terminal.
static void write_escaped(Buffer *out, Text text, size_t most) {
    for (size_t i = 0; i < MIN(text.size, most); i++) {
        uint8_t byte = (uint8_t)text.data[i];
        write_format(out, byte >= ' ' && byte < 127 && byte != '\\' ? "%c" : "\\x%02x", byte);
    }
}

// What an error quotes may be a part of the prompt, and may itself have quotes.
static void write_cause(Buffer *out, const char *cause) {
    const char *first = strchr(cause, '"'), *last = strrchr(cause, '"');
    write_format(out, " cause=\"");
    write_escaped(out, (Text){cause, strcspn(cause, "\"")}, SIZE_MAX);
    if (first) {
        write_format(out, "[...]");
        write_escaped(out, text_of(last > first ? last + 1 : ""), SIZE_MAX);
    }
    write_format(out, "\"");
}

// A program that starts the server may read its first lines from a pipe, and no more. Windows
// cannot tell whether a pipe is full.
static bool has_room(void) {
#ifdef _WIN32
    struct _stat status;
    return _fstat(2, &status) == 0 && (status.st_mode & _S_IFMT) != _S_IFIFO;
#else
    struct pollfd error_stream = {2, POLLOUT, 0};
    return poll(&error_stream, 1, 0) == 1 && error_stream.revents == POLLOUT;
#endif
}

static void print_or_drop(const Buffer *line) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static unsigned long dropped;
    pthread_mutex_lock(&mutex);
    if (dropped > 0 && has_room()) {
        fprintf(stderr, "note: %lu lines were dropped while stderr was full\n", dropped);
        dropped = 0;
    }
    if (!line->failed && has_room())
        fwrite(line->data, 1, line->size, stderr);
    else
        dropped++;
    fflush(stderr);
    pthread_mutex_unlock(&mutex);
}

void log_request(const HttpRecord *record) {
    Buffer line = {0};
    write_escaped(&line, record->method.size ? record->method : text_of("-"), MAX_METHOD_BYTES);
    write_format(&line, " ");
    write_escaped(&line, record->path.size ? record->path : text_of("-"), MAX_PATH_SHOWN);
    write_format(&line, " %d %.3fs%s", record->status, record->seconds, record->note);
    if (*record->cause.message)
        write_cause(&line, record->cause.message);
    write_format(&line, "\n");
    print_or_drop(&line);
    free(line.data);
}

static double per_second(int tokens, double seconds) {
    return seconds > 0 ? tokens / seconds : 0;
}

void log_usage(const Request *r) {
    HttpRecord *record = http_record(r->connection);
    Usage u = r->usage;
    if (u.prompt > 0)
        snprintf(record->note, sizeof record->note,
                 " prompt=%d cached=%d generated=%d prompt/s=%.1f generated/s=%.1f", u.prompt,
                 u.cached, u.generated, per_second(u.prompt - u.cached, u.prompt_seconds),
                 per_second(u.generated, u.generation_seconds));
}
