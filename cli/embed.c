#include "embed.h"

#include "console.h"
#include "input.h"
#include "os/files.h"

#include <errno.h>

enum {
    // One call of the library gets lines until there are this many of them, or of their bytes.
    GROUP_LINES = 256,
    GROUP_BYTES = 1 << 13,
    MAX_LINE_BYTES = 1 << 25,
};

typedef struct {
    bitrun_context *context;
    int dim;
    float *vectors; // GROUP_LINES x dim

    FILE *file;
    const char *name;           // of the input
    unsigned long long printed; // the lines that have their vectors
    // The lines that wait for theirs, each with a terminator.
    Buffer group;
    int count;
} Filter;

bool check_model_kind(const Session *s, Error *error) {
    const Options *o = &s->options;
    bool gives_vectors = bitrun_model_info(s->model, "embedding_size") != NULL;
    if (o->mode == MODE_EMBED && !gives_vectors)
        return FAIL(error, "%s writes text; --embed needs an embedding model", o->model);
    if (o->mode != MODE_EMBED && gives_vectors)
        return FAIL(error, "%s is an embedding model, which writes no text; use --embed", o->model);
    return true;
}

// ---- Output

// Nine digits tell any two floats apart.
static bool print_vectors(Filter *f, int count, Error *error) {
    end_progress();
    for (const float *vector = f->vectors; count > 0; count--, vector += f->dim) {
        for (int i = 0; i < f->dim; i++)
            printf("%c%.9g", i == 0 ? '[' : ',', vector[i]);
        fputs("]\n", stdout);
        f->printed++;
    }
    return flush_output(error);
}

static bool embed_texts(const Filter *f, const char *const *texts, int count, Error *error) {
    if (bitrun_embed(f->context, texts, count, f->vectors, error) >= 0)
        return true;
    Error cause = *error;
    return bitrun_error_kind(error) == BITRUN_ERROR_TOO_LONG &&
           FAIL(error, "%s; -c sets it", cause.message);
}

// Names the first line that has no vector yet. Returns false.
static bool blame_line(const Filter *f, Error *error) {
    Error place;
    set_error(&place, "line %llu of %s", f->printed + 1, f->name);
    return blame(place.message, error);
}

// If a group is refused, its lines go one by one, so that all before the bad one get their vectors.
static bool print_group(Filter *f, Error *error) {
    const char *texts[GROUP_LINES], *next = f->group.data;
    int count = f->count;
    for (int i = 0; i < count; i++, next += strlen(next) + 1)
        texts[i] = next;
    f->group.size = f->count = 0;
    if (count == 0 || embed_texts(f, texts, count, error))
        return print_vectors(f, count, error);
    for (int i = 0; i < count; i++) {
        if (!embed_texts(f, texts + i, 1, error))
            return blame_line(f, error);
        if (!print_vectors(f, 1, error))
            return false;
    }
    return true;
}

// ---- Input

// Reads a line with its newline, if it has one. At the end of the input the line is empty.
static bool read_line(FILE *file, Buffer *line, Error *error) {
    line->size = 0;
    for (int byte = 0; byte != '\n' && (byte = getc(file)) != EOF;) {
        if (line->size == MAX_LINE_BYTES)
            return FAIL(error, "the text is longer than the limit of %d bytes", MAX_LINE_BYTES);
        if (!buffer_add(line, (Text){&(char){(char)byte}, 1}, error))
            return false;
    }
    return !ferror(file) || FAIL(error, "%s", strerror(errno));
}

// The text of a line is without its LF or CRLF, and without the byte-order mark that begins a file.
static bool add_line(Filter *f, Text line, Error *error) {
    if (!check_encoding(line, "the text", error))
        return false;
    if (text_starts_with(line, "\xEF\xBB\xBF"))
        line = (Text){line.data + 3, line.size - 3};
    bool has_newline = line.size > 0 && line.data[line.size - 1] == '\n';
    bool is_whole_input = !has_newline && f->printed == 0 && f->count == 0;
    line.size -= has_newline;
    line.size -= line.size > 0 && line.data[line.size - 1] == '\r';
    if (is_whole_input && memchr(line.data, '\r', line.size))
        return FAIL(error, "the lines end in CR alone; save them with LF or CRLF");
    if (!buffer_add(&f->group, line, error) || !buffer_add(&f->group, (Text){"", 1}, error))
        return false;
    f->count++;
    return true;
}

// A program that writes a line and waits for its vector must get it without writing more.
static bool is_group_complete(const Filter *f) {
    return f->count == GROUP_LINES || f->group.size >= GROUP_BYTES ||
           (f->file == stdin && !input_is_waiting());
}

static bool filter_lines(Filter *f, Buffer *line, Error *error) {
    for (;;) {
        if (!read_line(f->file, line, error) ||
            (line->size > 0 && !add_line(f, (Text){line->data, line->size}, error))) {
            Error cause = *error;
            if (!print_group(f, error))
                return false;
            *error = cause;
            return blame_line(f, error);
        }
        if (line->size == 0)
            return print_group(f, error);
        if (is_group_complete(f) && !print_group(f, error))
            return false;
    }
}

static bool filter_input(Filter *f, const char *path, Error *error) {
    f->name = path ? path : "the piped input";
    if (is_same_file(id_of_stream(stdout), path ? id_of_path(path) : id_of_stream(stdin)))
        return FAIL(error, "the output is redirected into the input; send it elsewhere");
    if (!(f->file = path ? stream_open(path, "rb") : stdin))
        return FAIL(error, "%s: %s", path, strerror(errno));
    if (!path)
        setvbuf(stdin, NULL, _IONBF, 0); // input_is_waiting cannot see into a buffer
    Buffer line = {0};
    bool ok = filter_lines(f, &line, error);
    if (ok && f->printed == 0)
        warn("warning: %s is empty, so there are no vectors; give a text with -p", f->name);
    free(line.data);
    if (path)
        fclose(f->file);
    return ok;
}

bool print_embeddings(const Session *s, Error *error) {
    const Options *o = &s->options;
    Filter f = {s->context, (int)strtol(bitrun_model_info(s->model, "embedding_size"), NULL, 10),
                .count = 0};
    if (!(f.vectors = calloc(GROUP_LINES, f.dim * sizeof(float))))
        return out_of_memory(error);
    bool ok = o->prompt ? check_encoding(text_of(o->prompt), "the prompt", error) &&
                              embed_texts(&f, &o->prompt, 1, error) && print_vectors(&f, 1, error)
                        : filter_input(&f, o->prompt_file, error);
    free(f.vectors);
    free(f.group.data);
    return ok;
}
