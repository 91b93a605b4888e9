// The part of bitrun.h that turns texts into vectors. A text's vector is the final hidden state of
// the end token that follows it, or with mean_pooling the mean of all its final hidden states,
// scaled to unit length. The key pooling_type is not read: the published file asks for the mean
// there, but its makers say to take the last token.
//
// Texts share a pass as separate Sequences, each in some blocks of the context's own KV cache.
#include "context.h"

#include <limits.h>
#include <math.h>

// The first unfinished text lies at the start of the KV cache, and the context's own Sequence has
// its position.
struct Embedder {
    bitrun_context *context;
    int count;           // of texts
    Tokens tokens;       // of all the texts, one after the other
    int *lengths;        // the tokens of each text
    float *vectors;      // the caller's
    Sequence *sequences; // one for each span of a pass
    double *sum;         // dim: the pooled hidden states of the first unfinished text
    int finished;        // the texts that have their vectors
    size_t finished_tokens;
    Arena arena;
};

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

int embedder_tokens_left(const bitrun_context *c) {
    const Embedder *e = c->generation.embedder;
    return (int)(e->tokens.count - e->finished_tokens) - c->sequence.position;
}

int embedder_positions(const bitrun_context *c) {
    const Embedder *e = c->generation.embedder;
    return e->lengths[e->finished];
}

// The first text may take several passes. The texts after it join only if they fit whole.
int embedder_next_spans(bitrun_context *c, Span *spans, int room) {
    const Embedder *e = c->generation.embedder;
    const int *ids = e->tokens.ids + e->finished_tokens + c->sequence.position;
    int start = 0, added = 0;
    for (int text = e->finished; text < e->count && room > 0; text++, added++) {
        int length = e->lengths[text], position = added == 0 ? c->sequence.position : 0;
        if (added > 0 && (length > room || start + length > c->sequence.capacity ||
                          !budget_grow(&c->owner->budget, &c->sequence.kv_cache, start + length)))
            break;
        e->sequences[added] = (Sequence){length, position, .kv_cache = c->sequence.kv_cache};
        e->sequences[added].kv_cache.pages += start / KV_BLOCK;
        int count = MIN(length - position, room);
        int outputs = c->owner->mean_pooling ? count : position + count == length;
        spans[added] = (Span){&e->sequences[added], ids, count, .outputs = outputs};
        ids += count;
        room -= count;
        start += ROUND_UP(length, KV_BLOCK);
    }
    return added;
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

bool embedder_take_outputs(bitrun_context *c, const Span *span, const float *hidden, Error *error) {
    Embedder *e = c->generation.embedder;
    const Sequence *text = span->sequence;
    int dim = c->owner->model.config.dim;
    add_hidden(e->sum, hidden, span->outputs, dim,
               !c->owner->mean_pooling || text->position == span->count);
    c->sequence.position = text->position % text->capacity;
    if (text->position < text->capacity)
        return true;
    e->finished_tokens += text->capacity;
    if (!normalize(e->vectors + (size_t)e->finished++ * dim, e->sum, dim, error))
        return false;
    if (e->finished == e->count)
        context_reset_generation(c);
    return true;
}

_Static_assert(BITRUN_END_OF_TEXT == 0, "a generation that is reset has ended so");

static void destroy(Embedder *e) {
    free(e->tokens.ids);
    arena_free(&e->arena);
    free(e);
}

void embedder_free(bitrun_context *c) {
    if (!c->generation.embedder)
        return;
    destroy(c->generation.embedder);
    c->sequence.position = 0;
}

static bool prepare(Embedder *e, const char *const *texts, Error *error) {
    const Runner *runner = &e->context->shared->runner;
    e->lengths = arena_alloc(&e->arena, e->count, sizeof *e->lengths);
    e->sequences = arena_alloc(&e->arena, MIN(runner->batch, e->count), sizeof *e->sequences);
    e->sum = arena_alloc(&e->arena, runner->model->config.dim, sizeof *e->sum);
    return (!e->arena.failed || out_of_memory(error)) && tokenize_texts(e, texts, error);
}

int bitrun_begin_embedding(bitrun_context *c, const char *const *texts, int count, float *vectors,
                           Error *error) {
    error = OR_UNSEEN(error);
    bool gives_vectors = c->owner->model.gives_vectors;
    if (!gives_vectors || count < 0) {
        set_error(error, gives_vectors ? "the number of texts is negative"
                                       : "this model writes text; vectors need an embedding model");
        return -1;
    }
    Embedder *e = checked_calloc(sizeof *e, error);
    if (!e)
        return -1;
    *e = (Embedder){c, count, .vectors = vectors};
    if (!prepare(e, texts, error)) {
        destroy(e);
        return -1;
    }
    int tokens = (int)e->tokens.count;
    context_reset_generation(c);
    c->count = sequence_rewind(&c->sequence, 0);
    c->has_hidden = false;
    c->generation = (Generation){BITRUN_RUNNING, ++c->shared->turns, .tokens_left = -1,
                                 .options.no_draft = 1, .embedder = e};
    if (count == 0)
        context_reset_generation(c);
    return tokens;
}

int bitrun_embed(bitrun_context *c, const char *const *texts, int count, float *vectors,
                 Error *error) {
    error = OR_UNSEEN(error);
    int tokens = bitrun_begin_embedding(c, texts, count, vectors, error), reason;
    if (tokens < 0)
        return -1;
    bool ok = true;
    while (ok && c->generation.embedder)
        ok = keep_going(c->progress, 1 - (double)embedder_tokens_left(c) / tokens, error) &&
             bitrun_step(&c, 1, &reason, error) >= 0 && reason != BITRUN_FAILED;
    context_reset_generation(c);
    return ok && keep_going(c->progress, 1, error) ? tokens : -1;
}
