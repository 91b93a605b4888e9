// The forward pass, for any number of tokens from any number of sequences. Each layer adds two
// branches to the residual stream x:
//
//     x += attn_output(attention(rope(q), rope(k), v))    q, k and v are projections of norm(x)
//     x += ffn_down(activation(gate) * up)                and so are gate and up
//
// Only attention knows which sequence a token belongs to. Every other step treats the tokens as
// independent rows, so they share each read of the weights, and none can change another's bits.
#include "transformer.h"

#include "kernels/batch.h"

#include <math.h>

// RMSNorm of every `size` floats in rows of `width`. Where the architecture has no such norm, the
// weight is NULL and nothing happens.
static void norm_in_place(const Runner *r, float *rows, int width, const float *weight, int size) {
    if (weight)
        batch_rms_norm(r->cpu, rows, rows, r->tokens, width, weight, size,
                       r->model->config.epsilon);
}

// branch = RMSNorm(x)
static void enter_branch(const Runner *r, const float *weight) {
    const Config *c = &r->model->config;
    batch_rms_norm(r->cpu, r->branch, r->x, r->tokens, c->dim, weight, c->dim, c->epsilon);
}

// x += matrix * in
static void leave_branch(Runner *r, const Matrix *matrix, const float *in) {
    matmul(&r->workspace, in, r->tokens, &(Product){matrix, r->branch, NULL}, 1);
    batch_add(r->cpu, r->x, r->branch, r->tokens, r->model->config.dim);
}

// Computes the queries, and appends the keys and values to the KV caches.
static void project_qkv(Runner *r, int index) {
    const Layer *layer = &r->model->layers[index];
    int head_dim = r->model->config.head_dim, q_dim = layer->q.rows, kv_dim = layer->k.rows;
    bool adjacent = r->model->architecture->adjacent_pairs;

    enter_branch(r, layer->attn_norm);
    Product qkv[] = {{&layer->q, r->q, NULL}, {&layer->k, r->k, NULL}, {&layer->v, r->v, NULL}};
    matmul(&r->workspace, r->branch, r->tokens, qkv, 3);
    norm_in_place(r, r->q, q_dim, layer->q_norm, head_dim);
    norm_in_place(r, r->k, kv_dim, layer->k_norm, head_dim);
    batch_rope(r->cpu, r->q, r->tokens, q_dim, r->angles, head_dim, adjacent);
    batch_rope(r->cpu, r->k, r->tokens, kv_dim, r->angles, head_dim, adjacent);
    for (const Segment *s = r->segments; s < r->segments + r->segment_count; s++) {
        CacheRange range = {s->sequence->kv_cache, index, s->position, s->tokens};
        size_t start = (size_t)s->row * kv_dim;
        attention_store(&r->attention, range, r->k + start, r->v + start);
    }
}

static void attend(Runner *r, int index) {
    const Layer *layer = &r->model->layers[index];
    int q_dim = layer->q.rows;

    for (const Segment *s = r->segments; s < r->segments + r->segment_count; s++) {
        CacheRange range = {s->sequence->kv_cache, index, s->position, s->tokens};
        size_t start = (size_t)s->row * q_dim;
        attention_apply(&r->attention, range, r->q + start, r->attended + start);
    }
    norm_in_place(r, r->attended, q_dim, layer->attn_sub_norm, q_dim);
    leave_branch(r, &layer->output, r->attended);
}

static void feed_forward(Runner *r, int index) {
    const Layer *layer = &r->model->layers[index];
    int hidden_dim = r->model->config.hidden_dim;
    bool squared_relu = r->model->architecture->squared_relu;

    enter_branch(r, layer->ffn_norm);
    // Where squared ReLU closes the gate, the row of `up` need not be read.
    Product both[] = {{&layer->gate, r->gate, NULL},
                      {&layer->up, r->up, squared_relu ? r->gate : NULL}};
    matmul(&r->workspace, r->branch, r->tokens, both, 2);
    batch_gate(r->cpu, r->gate, r->up, r->tokens, hidden_dim, squared_relu);
    norm_in_place(r, r->gate, hidden_dim, layer->ffn_sub_norm, hidden_dim);
    leave_branch(r, &layer->down, r->gate);
}

// Gives the span the next rows: each token's embedding, and the RoPE angles of its position.
static bool embed(Runner *r, Span span, Error *error) {
    const Model *model = r->model;
    int position = span.sequence->position;
    r->segments[r->segment_count++] =
        (Segment){span.sequence, position, r->tokens, span.count, span.outputs};
    for (int i = 0; i < span.count; i++) {
        size_t row = r->tokens++;
        float *x = r->x + row * model->config.dim;
        if (!tensor_row(&model->file, model->embedding, span.ids[i], x, r->branch))
            return FAIL_AS(MODEL, error, "the model file can no longer be read");
        rope_angles(&model->rope, position + i, r->angles + row * model->config.head_dim);
    }
    return true;
}

static void move_rows(float *rows, size_t width, int to, int from, int count) {
    memmove(rows + to * width, rows + from * width, count * width * sizeof *rows);
}

// Once the last layer has stored its keys and values, only the outputs have work left. This drops
// the other tokens' rows.
static void keep_outputs(Runner *r) {
    const Config *c = &r->model->config;
    r->tokens = 0;
    for (Segment *s = r->segments; s < r->segments + r->segment_count; s++) {
        int dropped = s->tokens - s->outputs;
        move_rows(r->x, c->dim, r->tokens, s->row + dropped, s->outputs);
        move_rows(r->q, (size_t)c->heads * c->head_dim, r->tokens, s->row + dropped, s->outputs);
        *s = (Segment){s->sequence, s->position + dropped, r->tokens, s->outputs, s->outputs};
        r->tokens += s->outputs;
    }
}

// Reading a mapped file that was cut would end the process, and one that was overwritten would give
// garbage. So this and compute_logits check the file both before and after their work.
const float *forward(Runner *r, const Span *spans, int count, Error *error) {
    const Model *model = r->model;
    if (!file_unchanged(&model->file, error))
        return NULL;
    r->segment_count = r->tokens = 0;
    for (int i = 0; i < count; i++)
        if (!embed(r, spans[i], error))
            return NULL;

    for (int layer = 0; layer < model->config.layers; layer++) {
        project_qkv(r, layer);
        if (layer == model->config.layers - 1)
            keep_outputs(r);
        attend(r, layer);
        feed_forward(r, layer);
    }
    enter_branch(r, model->output_norm);

    if (!file_unchanged(&model->file, error))
        return NULL;
    for (int i = 0; i < count; i++)
        spans[i].sequence->position += spans[i].count;
    return r->branch;
}

bool compute_logits(Runner *r, const float *states, int count, float *logits, Error *error) {
    if (!file_unchanged(&r->model->file, error))
        return false;
    matmul(&r->workspace, states, count, &(Product){&r->model->lm_head, logits, NULL}, 1);
    return file_unchanged(&r->model->file, error);
}

bool check_logits(const Model *model, const float *logits, Error *error) {
    int broken = 0;
    for (int id = 0; id < model->config.vocabulary; id++)
        broken |= !(fabsf(logits[id]) < INFINITY);
    return !broken ||
           FAIL_AS(MODEL, error, "the logits are not finite: the model's weights are damaged");
}
