// --embed. The lines go to the library in groups, whose texts share passes.
#include "lines.h"

#include "apps/cli/input.h"
#include "apps/cli/reply.h"
#include "apps/common/console.h"

enum {
    // One call of the library gets lines until there are this many of them, or of their bytes.
    GROUP_LINES = 256,
    GROUP_BYTES = 1 << 13,
};

typedef struct {
    Session *session;
    int dim;
    float *vectors; // GROUP_LINES x dim

    LineReader input;
    unsigned long long printed; // the lines that have their rows
    // The lines that wait to be embedded, each with a terminator.
    Buffer group;
    int count;
} Embedder;

// ---- Output

// Nine digits tell any two floats apart.
static bool print_vectors(Embedder *e, int count, Error *error) {
    end_progress();
    for (const float *vector = e->vectors; count > 0; count--, vector += e->dim) {
        for (int i = 0; i < e->dim; i++)
            printf("%c%.9g", i == 0 ? '[' : ',', vector[i]);
        fputs("]\n", stdout);
        e->printed++;
    }
    return flush_output(error);
}

static bool embed_texts(const Embedder *e, const char *const *texts, int count, Error *error) {
    if (bitrun_embed(e->session->run.context, texts, count, e->vectors, error) >= 0)
        return true;
    add_flag_hint(error);
    Error cause = *error;
    return bitrun_error_kind(error) == BITRUN_ERROR_TOO_LONG &&
           FAIL_AS(TOO_LONG, error, "%s; %s", cause.message, session_context_limit(e->session));
}

// A line without a vector gets a JSON object with the error in its row.
static bool print_failure(Embedder *e, Error cause, Error *error) {
    report_line(e->session, &e->input, ++e->printed, cause.message);
    return print_failed_line(e->printed, cause.message, error);
}

// If a group is refused, its lines go one by one, so that all but the bad ones get their vectors.
static bool print_group(Embedder *e, Error *error) {
    const char *texts[GROUP_LINES], *next = e->group.data;
    int count = e->count;
    for (int i = 0; i < count; i++, next += strlen(next) + 1)
        texts[i] = next;
    e->group.size = e->count = 0;
    if (count == 0 || embed_texts(e, texts, count, error))
        return print_vectors(e, count, error);
    for (int i = 0; i < count; i++) {
        bool ok = embed_texts(e, texts + i, 1, error)
                      ? print_vectors(e, 1, error)
                      : is_fault_of_line(error) && print_failure(e, *error, error);
        if (!ok)
            return false;
    }
    return true;
}

// ---- Input

static bool embed_lines(Embedder *e, Error *error) {
    for (;;) {
        Error cause;
        LineKind kind = lines_read(&e->input, &cause);
        Text line = e->input.line;
        if (kind == LINE_TEXT && !buffer_add(&e->group, (Text){line.data, line.size + 1}, error))
            return false;
        e->count += kind == LINE_TEXT;
        bool is_full = e->count == GROUP_LINES || e->group.size >= GROUP_BYTES;
        if ((kind != LINE_TEXT || is_full || !lines_are_waiting(&e->input)) &&
            !print_group(e, error))
            return false;
        if (kind == LINE_BAD && !print_failure(e, cause, error))
            return false;
        if (kind == LINE_FAILED)
            *error = cause;
        if (kind == LINE_FAILED || kind == LINE_END)
            return kind == LINE_END;
    }
}

static bool embed_input(Embedder *e, Error *error) {
    bool ok = lines_open(&e->input, e->session, error) && embed_lines(e, error);
    if (ok && e->printed == 0)
        warn("warning: %s is empty, so there are no vectors; give a text with -p", e->input.name);
    report_failed_lines(e->session, &e->input);
    lines_close(&e->input);
    return ok;
}

bool print_embeddings(Session *s, Error *error) {
    const Options *o = &s->options;
    Embedder e = {.session = s, .dim = (int)bitrun_model_number(s->run.model, "embedding_size")};
    if (!(e.vectors = calloc(GROUP_LINES, e.dim * sizeof(float))))
        return out_of_memory(error);
    bool ok = o->prompt ? check_encoding(text_of(o->prompt), "the prompt", error) &&
                              embed_texts(&e, &o->prompt, 1, error) && print_vectors(&e, 1, error)
                        : embed_input(&e, error);
    free(e.vectors);
    free(e.group.data);
    return ok;
}
