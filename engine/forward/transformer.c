// The forward pass, for any number of tokens from any number of sequences. Each token is a row of
// the residual stream x, to which each layer adds two branches:
//
//     x = embedding[token]
//     for each layer:
//         x += attn_output(attention(rope(q), rope(k), v))    q, k, v = projections of RMSNorm(x)
//         x += ffn_down(activation(gate) * up)                gate, up = projections of RMSNorm(x)
//     logits = lm_head(RMSNorm(x))
//
// The sections below follow that order, and `forward` at the end puts them together.
//
// In some layers of qwen35, a delta-net takes the place of attention. Only these two mixers know
// which sequence a token belongs to. Everything else treats the tokens as independent rows, so they
// share each read of the weights, and none can change another's bits.
#include "transformer.h"

#include <math.h>

// ---- The embedding

// Undoes the rotation of an embedding row: x = signs * Hadamard(x). See model/rotations.c.
static void unrotate(const Runner *r, float *x) {
    const Model *model = r->model;
    for (int i = 0; i < model->config.dim; i += model->rotations.block)
        r->cpu.kernels->walsh_hadamard(x + i, model->rotations.block);
    for (int i = 0; i < model->config.dim; i++)
        x[i] *= model->embedding->input.signs[i];
}

// Adds the span's tokens to the pass. Each gets a row: its embedding in x, and its RoPE angles.
static bool embed(Runner *r, Span span, Error *error) {
    const Model *model = r->model;
    int position = span.sequence->position;
    r->segments[r->segment_count++] =
        (Segment){span.sequence, position, r->tokens, span.count, span.outputs, span.drafted};
    for (int i = 0; i < span.count; i++) {
        size_t row = r->tokens++;
        float *x = r->x + row * model->config.dim;
        if (!matrix_row(&model->file, model->embedding, span.ids[i], x, r->branch))
            return FAIL_AS(MODEL, error, "the model file can no longer be read");
        if (model->embedding->input.signs)
            unrotate(r, x);
        rope_angles(&model->rope, position + i, r->angles + row * 2 * model->rope.pairs);
    }
    return true;
}

// ---- What all branches share

// branch = RMSNorm(x)
static void enter_branch(const Runner *r, const float *weight) {
    const Config *c = &r->model->config;
    batch_rms_norm(r->cpu, r->branch, r->x, r->tokens, c->dim, weight, c->dim, c->epsilon);
}

// x += matrix * in
static void leave_branch(Runner *r, const Matrix *matrix, const float *in) {
    matmul(&r->workspace, in, r->tokens, &(Product){matrix, r->branch, NULL}, 1);
    batch_apply(r->cpu, r->cpu.kernels->add, r->x, r->branch, r->tokens, r->model->config.dim);
}

// RMSNorm of every `size` floats in rows of `width`. Where the architecture has no such norm, the
// weight is NULL and nothing happens.
static void norm_in_place(const Runner *r, float *rows, int width, const float *weight, int size) {
    if (weight)
        batch_rms_norm(r->cpu, rows, rows, r->tokens, width, weight, size,
                       r->model->config.epsilon);
}

// Once the last layer has stored what later tokens need, only the tokens whose logits are wanted
// have work left. This drops the others from x and from `rows`, a list of `count` more activations
// of `width` floats a token.
static void keep_outputs(Runner *r, float *const *rows, int count, size_t width) {
    size_t dim = r->model->config.dim, to = 0;
    for (Segment *s = r->segments; s < r->segments + r->segment_count; s++) {
        int skipped = s->tokens - s->outputs;
        size_t from = (size_t)s->row + skipped;
        memmove(r->x + to * dim, r->x + from * dim, s->outputs * dim * sizeof(float));
        for (int i = 0; i < count; i++)
            memmove(rows[i] + to * width, rows[i] + from * width,
                    s->outputs * width * sizeof(float));
        *s = (Segment){s->sequence, s->position + skipped, (int)to, s->outputs, s->outputs,
                       s->drafted};
        to += s->outputs;
    }
    r->tokens = (int)to;
}

// ---- The first branch: attention or a delta-net

// With gated attention, attn_q gives each head's query and then its gate.
static void split_queries_and_gates(const Runner *r) {
    size_t n = r->model->config.head_dim, heads = (size_t)r->tokens * r->model->config.heads;
    for (size_t head = 0; head < heads; head++) {
        memcpy(r->q + head * n, r->qkv + 2 * head * n, n * sizeof(float));
        memcpy(r->mixer_gate + head * n, r->qkv + (2 * head + 1) * n, n * sizeof(float));
    }
}

void project_qkv(Runner *r, const Layer *layer) {
    const Model *model = r->model;
    int head_dim = model->config.head_dim, q_dim = model->config.heads * head_dim;
    int kv_dim = layer->k.rows, pairs = model->rope.pairs;
    bool adjacent = model->architecture->adjacent_pairs,
         gated = model->architecture->attention_gate;

    Product qkv[] = {
        {&layer->q, gated ? r->qkv : r->q, NULL}, {&layer->k, r->k, NULL}, {&layer->v, r->v, NULL}};
    matmul(&r->workspace, r->branch, r->tokens, qkv, 3);
    if (gated)
        split_queries_and_gates(r);
    norm_in_place(r, r->q, q_dim, layer->q_norm, head_dim);
    norm_in_place(r, r->k, kv_dim, layer->k_norm, head_dim);
    batch_rope(r->cpu, r->q, r->tokens, q_dim, head_dim, r->angles, pairs, adjacent);
    batch_rope(r->cpu, r->k, r->tokens, kv_dim, head_dim, r->angles, pairs, adjacent);
    for (const Segment *s = r->segments; s < r->segments + r->segment_count; s++) {
        CacheRange range = {&s->sequence->kv_cache, layer->slot, s->position, s->tokens};
        size_t start = (size_t)s->row * kv_dim;
        attention_store(&r->attention, range, r->k + start, r->v + start);
    }
}

// mixed = attention(q, k, v), with the gate or the norm that the architecture adds
static void mix_by_attention(Runner *r, const Layer *layer, bool is_last) {
    int q_dim = r->model->config.heads * r->model->config.head_dim;
    bool gated = r->model->architecture->attention_gate;

    project_qkv(r, layer);
    if (is_last)
        keep_outputs(r, (float *[]){r->q, r->mixer_gate}, gated ? 2 : 1, q_dim);
    for (const Segment *s = r->segments; s < r->segments + r->segment_count; s++) {
        CacheRange range = {&s->sequence->kv_cache, layer->slot, s->position, s->tokens};
        size_t start = (size_t)s->row * q_dim;
        attention_apply(&r->attention, range, r->q + start, r->mixed + start);
    }
    if (gated)
        batch_apply(r->cpu, r->cpu.kernels->gate_sigmoid, r->mixed, r->mixer_gate, r->tokens,
                    q_dim);
    norm_in_place(r, r->mixed, q_dim, layer->attn_sub_norm, q_dim);
}

// A sequence's part of a delta-net layer, as yet without any new tokens.
static DeltaRows delta_rows_of(const Runner *r, const Sequence *sequence, const Layer *layer) {
    const Config *c = &r->model->config;
    return (DeltaRows){
        .state = sequence->recurrent + layer->slot * deltanet_state_size(c),
        .log = sequence->draft_log + layer->slot * deltanet_log_size(c),
        .accepted = sequence->accepted,
        .replayed = r->replayed,
        .scratch = r->workspace.scratch,
    };
}

// mixed = the output of the delta-net, which deltanet.c explains
static void mix_by_delta_net(Runner *r, const Layer *layer, bool is_last) {
    const Config *c = &r->model->config;
    const DeltaWeights *w = &layer->delta;
    size_t heads = c->delta_value_heads, width = heads * DELTA_HEAD;

    Product all[] = {{&w->qkv, r->qkv, NULL},
                     {&w->gate, r->mixer_gate, NULL},
                     {&w->alpha, r->alpha, NULL},
                     {&w->beta, r->beta, NULL}};
    matmul(&r->workspace, r->branch, r->tokens, all, 4);
    for (const Segment *s = r->segments; s < r->segments + r->segment_count; s++) {
        size_t row = s->row;
        DeltaRows rows = delta_rows_of(r, s->sequence, layer);
        rows.tokens = s->tokens;
        rows.drafted = s->drafted;
        rows.qkv = r->qkv + row * delta_channels(c);
        rows.gate = r->mixer_gate + row * width;
        rows.alpha = r->alpha + row * heads;
        rows.beta = r->beta + row * heads;
        rows.out = r->mixed + row * width;
        deltanet_apply(r->cpu, r->model, w, rows);
    }
    if (is_last)
        keep_outputs(r, &r->mixed, 1, width);
}

static void mix_tokens(Runner *r, const Layer *layer, bool is_last) {
    enter_branch(r, layer->attn_norm);
    if (layer->mixer == MIXER_ATTENTION)
        mix_by_attention(r, layer, is_last);
    else
        mix_by_delta_net(r, layer, is_last);
    leave_branch(r, &layer->output, r->mixed);
}

// ---- The second branch: the gated feed-forward network

static void feed_forward(Runner *r, const Layer *layer) {
    int hidden_dim = r->model->config.hidden_dim;
    bool squared_relu = r->model->architecture->squared_relu;

    enter_branch(r, layer->ffn_norm);
    // Squared ReLU is 0 where gate <= 0, so matmul may skip those rows of `up`.
    Product both[] = {{&layer->gate, r->gate, NULL},
                      {&layer->up, r->up, squared_relu ? r->gate : NULL}};
    matmul(&r->workspace, r->branch, r->tokens, both, 2);
    Elementwise *activation = squared_relu ? r->cpu.kernels->gate_relu2 : r->cpu.kernels->gate_silu;
    batch_apply(r->cpu, activation, r->gate, r->up, r->tokens, hidden_dim);
    norm_in_place(r, r->gate, hidden_dim, layer->ffn_sub_norm, hidden_dim);
    leave_branch(r, &layer->down, r->gate);
}

// ---- The whole pass, and the LM head

// Reading a truncated mapped file would end the process, and one that was overwritten would give
// garbage. So this and compute_logits check the file both before and after their work.
const float *forward(Runner *r, const Span *spans, int count, Error *error) {
    const Model *model = r->model;
    if (!file_unchanged(&model->file, error))
        return NULL;
    for (int i = 0; i < count; i++)
        if (spans[i].sequence->kv_cache.types.int8_keys)
            measure_smoothing(r);
    r->segment_count = r->tokens = 0;
    for (int i = 0; i < count; i++)
        if (!embed(r, spans[i], error))
            return NULL;

    for (int i = 0; i < model->config.layers; i++) {
        mix_tokens(r, &model->layers[i], i == model->config.layers - 1);
        feed_forward(r, &model->layers[i]);
    }
    enter_branch(r, model->output_norm);

    if (!file_unchanged(&model->file, error))
        return NULL;
    for (int i = 0; i < count; i++) {
        spans[i].sequence->position += spans[i].count;
        spans[i].sequence->accepted = spans[i].drafted;
    }
    return r->branch;
}

bool compute_logits(Runner *r, const float *hidden, int count, float *logits, Error *error) {
    if (!file_unchanged(&r->model->file, error))
        return false;
    matmul(&r->workspace, hidden, count, &(Product){&r->model->lm_head, logits, NULL}, 1);
    return file_unchanged(&r->model->file, error);
}

bool check_logits(const Model *model, const float *logits, Error *error) {
    int broken = 0;
    for (int id = 0; id < model->config.vocabulary; id++)
        broken |= !(fabsf(logits[id]) < INFINITY);
    return !broken ||
           FAIL_AS(MODEL, error, "the logits are not finite: the model's weights are damaged");
}

// ---- For drafts

void settle_draft(Runner *r, Sequence *sequence) {
    const Model *model = r->model;
    for (const Layer *layer = model->layers; layer < model->layers + model->config.layers; layer++)
        if (sequence->accepted > 0 && layer->mixer == MIXER_DELTA_NET)
            deltanet_apply(r->cpu, model, &layer->delta, delta_rows_of(r, sequence, layer));
    sequence->accepted = 0;
}

// x = join * (RMSNorm(embedding), RMSNorm(hidden)), and then one layer like the model's own.
const float *forward_draft_layer(Runner *r, Span span, const float *hidden) {
    const DraftLayer *draft = &r->model->draft;
    size_t dim = r->model->config.dim;
    float *pairs = r->up, epsilon = r->model->config.epsilon;
    for (size_t i = 0; i < (size_t)span.count; i++) // first, since `hidden` may be r->branch
        r->cpu.kernels->rms_norm(pairs + (2 * i + 1) * dim, hidden + i * dim, draft->hidden_norm,
                                 (int)dim, epsilon);
    r->segment_count = r->tokens = 0;
    if (!file_unchanged(&r->model->file, &(Error){""}) || !embed(r, span, &(Error){""}))
        return NULL;
    for (size_t i = 0; i < (size_t)span.count; i++)
        r->cpu.kernels->rms_norm(pairs + 2 * i * dim, r->x + i * dim, draft->embedding_norm,
                                 (int)dim, epsilon);
    matmul(&r->workspace, pairs, span.count, &(Product){&draft->join, r->x, NULL}, 1);
    mix_tokens(r, &draft->layer, true);
    feed_forward(r, &draft->layer);
    enter_branch(r, draft->output_norm);
    span.sequence->position += span.count;
    return r->branch;
}
