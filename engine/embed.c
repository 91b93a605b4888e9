// The part of bitrun.h that turns texts into vectors. A text's vector is the final hidden state of
// the end token that follows it, or with mean_pooling the mean of all its final hidden states,
// scaled to unit length. The key pooling_type is not read: the published file asks for the mean
// there, but its makers say to take the last token.
//
// Texts share a pass as separate Sequences, each in some blocks of the context's own KV cache.
#include "context.h"

#include <limits.h>
#include <math.h>

typedef struct {
    bitrun_context *context;
    int count;           // of texts
    Tokens tokens;       // of all the texts, one after the other
    int *lengths;        // the tokens of each text
    Sequence *sequences; // one for each span of a pass
    double *sum;         // dim: the pooled hidden states of the first unfinished text
    int finished;        // the texts that have their vectors
    size_t evaluated;    // the tokens that have been through the model
} Embedder;

static bool tokenize_text(Embedder *e, const char *text, int *length, Error *error) {
    const bitrun_model *model = e->context->owner;
    int bos = tokenizer_bos(model->tokenizer);
    size_t start = e->tokens.count;
    if ((bos >= 0 && !tokens_push(&e->tokens, bos, error)) ||
        !tokenizer_encode(model->tokenizer, text_of(text), false, &e->tokens, error) ||
        !tokens_push(&e->tokens, model->pooled_token, error))
        return false;
    if (!context_check_length(e->context, "text", e->tokens.count - start, error))
        return false;
    *length = (int)(e->tokens.count - start);
    return e->tokens.count <= INT_MAX || FAIL(error, "there are too many tokens for one call");
}

static bool tokenize_texts(Embedder *e, const char *const *texts, Error *error) {
    for (int i = 0; i < e->count; i++)
        if (!tokenize_text(e, texts[i], &e->lengths[i], error)) {
            char name[32];
            snprintf(name, sizeof name, "text %d of %d", i + 1, e->count);
            return e->count > 1 && blame(name, error);
        }
    return true;
}

// Lists the spans of the next pass, and returns their number. The first text lies at the start of
// the KV cache, and may take several passes. The texts after it join only if they fit whole.
// `*positions` becomes the part of the KV cache that they take.
static int plan_pass(const Embedder *e, int *positions) {
    const bitrun_context *c = e->context;
    const int *ids = e->tokens.ids + e->evaluated;
    int room = c->shared->runner.batch, start = 0, spans = 0;
    for (int text = e->finished; text < e->count && room > 0; text++, spans++) {
        int length = e->lengths[text], position = spans == 0 ? e->sequences[0].position : 0;
        if (spans > 0 && (length > room || start + length > c->sequence.capacity))
            break;
        e->sequences[spans] = (Sequence){length, position, .kv_cache = c->sequence.kv_cache};
        e->sequences[spans].kv_cache.pages += start / KV_BLOCK;
        int count = MIN(length - position, room);
        int outputs = c->owner->mean_pooling ? count : position + count == length;
        c->shared->spans[spans] = (Span){&e->sequences[spans], ids, count, .outputs = outputs};
        ids += count;
        room -= count;
        start += ROUND_UP(length, KV_BLOCK);
    }
    *positions = start;
    return spans;
}

static bool normalize(float *vector, const double *sum, int dim, Error *error) {
    double squares = 0;
    for (int i = 0; i < dim; i++)
        squares += sum[i] * sum[i];
    if (!(squares > 0 && squares < INFINITY))
        return FAIL_AS(MODEL, error,
                       "a vector is zero or not finite: the model's weights are damaged");
    double length = sqrt(squares);
    for (int i = 0; i < dim; i++)
        vector[i] = (float)(sum[i] / length);
    return true;
}

// The order is that of the tokens, so the sum is the same wherever a pass ends.
static void add_hidden(double *sum, const float *hidden, int count, int dim, bool are_first) {
    for (int token = 0; token < count; token++, hidden += dim)
        for (int i = 0; i < dim; i++)
            sum[i] = are_first && token == 0 ? hidden[i] : sum[i] + hidden[i];
}

static bool run_pass(Embedder *e, float *vectors, Error *error) {
    SharedRunner *shared = e->context->shared;
    int dim = shared->runner.model->config.dim, positions, count = plan_pass(e, &positions);
    if (!context_grow(e->context, positions, error))
        return false;
    const float *hidden = forward(&shared->runner, shared->spans, count, error);
    if (!hidden)
        return false;
    for (const Span *span = shared->spans; span < shared->spans + count; span++) {
        Sequence *sequence = span->sequence;
        bool are_first = !e->context->owner->mean_pooling || sequence->position == span->count;
        add_hidden(e->sum, hidden, span->outputs, dim, are_first);
        hidden += (size_t)span->outputs * dim;
        e->evaluated += span->count;
        if (sequence->position < sequence->capacity)
            continue;
        if (!normalize(vectors + (size_t)e->finished++ * dim, e->sum, dim, error))
            return false;
        sequence->position = 0;
    }
    return true;
}

static bool run_passes(Embedder *e, float *vectors, Error *error) {
    bitrun_context *c = e->context;
    c->count = sequence_rewind(&c->sequence, 0);
    c->has_hidden = false;
    while (e->finished < e->count)
        if (!keep_going(c->progress, (double)e->evaluated / (double)e->tokens.count, error) ||
            !run_pass(e, vectors, error))
            return false;
    return keep_going(c->progress, 1, error);
}

int bitrun_embed(bitrun_context *context, const char *const *texts, int count, float *vectors,
                 Error *error) {
    error = OR_UNSEEN(error);
    bool gives_vectors = context->owner->model.gives_vectors;
    if (!gives_vectors || count < 0) {
        set_error(error, gives_vectors ? "the number of texts is negative"
                                       : "this model writes text; vectors need an embedding model");
        return -1;
    }
    Arena arena = {0};
    Embedder e = {
        .context = context,
        .count = count,
        .lengths = arena_alloc(&arena, count, sizeof(int)),
        .sequences = arena_alloc(&arena, context->shared->runner.batch, sizeof(Sequence)),
        .sum = arena_alloc(&arena, context->owner->model.config.dim, sizeof(double)),
    };
    bool ok = (!arena.failed || out_of_memory(error)) && tokenize_texts(&e, texts, error) &&
              run_passes(&e, vectors, error);
    arena_free(&arena);
    free(e.tokens.ids);
    return ok ? (int)e.tokens.count : -1;
}
