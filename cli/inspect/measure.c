#include "measure.h"

#include "cli/console.h"

#include <errno.h>
#include <stdlib.h>

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

void sort_doubles(double *values, size_t count) {
    qsort(values, count, sizeof *values, compare_doubles);
}

double quantile(const double *sorted, size_t count, double share) {
    double place = share * (double)(count - 1);
    size_t below = (size_t)place, above = MIN(below + 1, count - 1);
    return sorted[below] + (sorted[above] - sorted[below]) * (place - (double)below);
}

bool print_ids(const Tokens *tokens, Error *error) {
    for (size_t i = 0; i < tokens->count; i++)
        printf(i ? " %d" : "%d", tokens->ids[i]);
    return show(text_of("\n"), error);
}

bool visit_logits(Transformer *t, const int *ids, int count, Visitor *visit, void *state,
                  Error *error) {
    const Config *c = &t->model->config;
    float *logits = calloc(c->vocabulary, TILE_TOKENS * sizeof *logits);
    bool ok = logits || FAIL(error, "out of memory");
    for (int done = 0; ok && done < count; done += t->batch) {
        int tokens = MIN(t->batch, count - done);
        const float *states = transformer_feed(t, ids + done, tokens, tokens, error);
        ok = states != NULL;
        for (int i = 0; ok && i < tokens; i++) {
            if (i % TILE_TOKENS == 0)
                ok = transformer_logits(t, states + (size_t)i * c->dim,
                                        MIN(TILE_TOKENS, tokens - i), logits, error);
            const float *row = logits + (size_t)(i % TILE_TOKENS) * c->vocabulary;
            ok = ok && visit(state, row, c->vocabulary, error);
        }
    }
    free(logits);
    return ok;
}

static bool write_row(void *file, const float *logits, int vocabulary, Error *error) {
    return fwrite(logits, sizeof *logits, vocabulary, file) == (size_t)vocabulary ||
           FAIL(error, "cannot write the logits: %s", strerror(errno));
}

// A failure must not cost an earlier file, so the logits go under another name until they are all
// written. A link, a pipe or a device is written directly.
bool name_unfinished_logits(const char *path, char name[MAX_PATH_BYTES], Error *error) {
    int size = snprintf(name, MAX_PATH_BYTES, is_special_file(path) ? "%s" : "%s.part", path);
    return size < MAX_PATH_BYTES || FAIL(error, "the name of the logits file is too long");
}

static bool write_all_rows(Transformer *t, const Tokens *tokens, FILE *file, const char *path,
                           Error *error) {
    bool ok = visit_logits(t, tokens->ids, (int)tokens->count, write_row, file, error);
    bool closed = fclose(file) == 0;
    return ok && (closed || FAIL(error, "cannot write %s: %s", path, strerror(errno)));
}

bool write_logits(Transformer *transformer, const Tokens *tokens, const char *path, Error *error) {
    char part[MAX_PATH_BYTES];
    if (!name_unfinished_logits(path, part, error))
        return false;
    bool direct = strcmp(part, path) == 0;
    FILE *file = direct ? stream_open(path, "wb") : open_unfinished(part);
    if (!file)
        return FAIL(error, "cannot write %s: %s", path, strerror(errno));
    bool ok = write_all_rows(transformer, tokens, file, path, error);
    if (direct)
        return ok;
    if (ok && !replace_file(part, path))
        ok = FAIL(error, "cannot write %s: %s", path, strerror(errno));
    if (!ok)
        remove_file(part);
    forget_unfinished();
    return ok;
}
