#include "embed.h"

#include "console.h"
#include "input.h"
#include "lines.h"

enum {
    // One call of the library gets lines until there are this many of them, or of their bytes.
    GROUP_LINES = 256,
    GROUP_BYTES = 1 << 13,
};

typedef struct {
    bitrun_context *context;
    int dim;
    float *vectors; // GROUP_LINES x dim

    Lines input;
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
            return blame_line(&f->input, f->printed + 1, error);
        if (!print_vectors(f, 1, error))
            return false;
    }
    return true;
}

// ---- Input

static bool add_line(Filter *f, Error *error) {
    const Buffer *line = &f->input.line;
    if (!buffer_add(&f->group, (Text){line->data, line->size + 1}, error))
        return false;
    f->count++;
    return true;
}

static bool is_group_complete(const Filter *f) {
    return f->count == GROUP_LINES || f->group.size >= GROUP_BYTES || !lines_are_waiting(&f->input);
}

static bool filter_lines(Filter *f, Error *error) {
    for (;;) {
        Error cause;
        if (!lines_read(&f->input, &cause)) {
            if (print_group(f, error))
                *error = cause;
            return false;
        }
        if (f->input.has_ended)
            return print_group(f, error);
        if (!add_line(f, error) || (is_group_complete(f) && !print_group(f, error)))
            return false;
    }
}

static bool filter_input(Filter *f, const char *path, Error *error) {
    bool ok = lines_open(&f->input, path, error) && filter_lines(f, error);
    if (ok && f->printed == 0)
        warn("warning: %s is empty, so there are no vectors; give a text with -p", f->input.name);
    lines_close(&f->input);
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
