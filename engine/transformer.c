// The forward pass, for one token or many. Each layer adds two branches to the residual stream x:
//
//     x += output(attention(rope(q), rope(k), v))     where q, k and v are products of norm(x)
//     x += down(activation(gate) * up)                where gate and up are too
#include "transformer.h"

#include "kernels/batch.h"

#include <math.h>

// Norms each `size` floats of each token's n. Where the architecture has no such norm, `out` must
// be `in`, and stays as it is.
static void norm(const Transformer *t, float *out, const float *in, int tokens, int n,
                 const float *weight, int size) {
    if (weight)
        batch_rms_norm(t->cpu, out, in, tokens, n, weight, size, t->model->config.epsilon);
}

// Computes the queries, and puts the keys and values into the cache.
static void project(Transformer *t, int index, int tokens) {
    const Config *c = &t->model->config;
    const Layer *layer = &t->model->layers[index];
    int q_dim = layer->q.rows, kv_dim = layer->k.rows;
    bool adjacent = t->model->architecture->adjacent_pairs;

    norm(t, t->branch, t->x, tokens, c->dim, layer->attn_norm, c->dim);
    Product qkv[] = {{&layer->q, t->q, NULL}, {&layer->k, t->k, NULL}, {&layer->v, t->v, NULL}};
    matmul(&t->workspace, t->branch, tokens, qkv, 3);
    norm(t, t->q, t->q, tokens, q_dim, layer->q_norm, c->head_dim);
    norm(t, t->k, t->k, tokens, kv_dim, layer->k_norm, c->head_dim);
    batch_rope(t->cpu, t->q, tokens, q_dim, t->angles, c->head_dim, adjacent);
    batch_rope(t->cpu, t->k, tokens, kv_dim, t->angles, c->head_dim, adjacent);
    attention_store(&t->attention, index, t->position, tokens, t->k, t->v);
}

// For the tokens of the batch from `first` on.
static void attend(Transformer *t, int index, int first, int tokens) {
    const Config *c = &t->model->config;
    const Layer *layer = &t->model->layers[index];
    int q_dim = layer->q.rows;

    attention_apply(&t->attention, index, t->position + first, tokens, t->q + (size_t)first * q_dim,
                    t->mixed);
    norm(t, t->mixed, t->mixed, tokens, q_dim, layer->attn_sub_norm, q_dim);
    matmul(&t->workspace, t->mixed, tokens, &(Product){&layer->output, t->branch, NULL}, 1);
    batch_add(t->cpu, t->x + (size_t)first * c->dim, t->branch, tokens, c->dim);
}

static void feed_forward(Transformer *t, int index, int first, int tokens) {
    const Config *c = &t->model->config;
    const Layer *layer = &t->model->layers[index];
    bool squared_relu = t->model->architecture->squared_relu;
    float *x = t->x + (size_t)first * c->dim;

    norm(t, t->branch, x, tokens, c->dim, layer->ffn_norm, c->dim);
    // Where squared ReLU closes the gate, the row of `up` need not be read.
    Product both[] = {{&layer->gate, t->gate, NULL},
                      {&layer->up, t->up, squared_relu ? t->gate : NULL}};
    matmul(&t->workspace, t->branch, tokens, both, 2);
    batch_gate(t->cpu, t->gate, t->up, tokens, c->hidden_dim, squared_relu);
    norm(t, t->gate, t->gate, tokens, c->hidden_dim, layer->ffn_sub_norm, c->hidden_dim);
    matmul(&t->workspace, t->gate, tokens, &(Product){&layer->down, t->branch, NULL}, 1);
    batch_add(t->cpu, x, t->branch, tokens, c->dim);
}

static bool embed(Transformer *t, const int *ids, int tokens, Error *error) {
    const Model *model = t->model;
    for (int i = 0; i < tokens; i++) {
        float *x = t->x + (size_t)i * model->config.dim;
        if (ids[i] < 0 || ids[i] >= model->config.vocabulary)
            return FAIL(error, "there is no token %d in this model", ids[i]);
        if (!tensor_row(&model->file, model->embedding, ids[i], x, t->branch))
            return FAIL(error, "the model file can no longer be read");
        rope_angles(&model->rope, t->position + i, t->angles + (size_t)i * model->config.head_dim);
    }
    return true;
}

// Runs one batch, and leaves the final states of its last `outputs` tokens in t->branch.
static bool forward(Transformer *t, const int *ids, int tokens, int outputs, Error *error) {
    const Config *c = &t->model->config;
    // Reading a mapped file that was cut would end the process, so look before as well as after.
    if (!file_unchanged(&t->model->file, error) || !embed(t, ids, tokens, error))
        return false;
    for (int layer = 0; layer < c->layers; layer++) {
        // Past the last layer's keys and values, only the outputs matter.
        int first = layer == c->layers - 1 ? tokens - outputs : 0;
        project(t, layer, tokens);
        attend(t, layer, first, tokens - first);
        feed_forward(t, layer, first, tokens - first);
    }
    const float *x = t->x + (size_t)(tokens - outputs) * c->dim;
    norm(t, t->branch, x, outputs, c->dim, t->model->output_norm, c->dim);
    if (!file_unchanged(&t->model->file, error))
        return false;
    t->position += tokens;
    return true;
}

const float *transformer_feed(Transformer *t, const int *ids, int count, int outputs,
                              Error *error) {
    if (count > t->context - t->position) {
        set_error(error, "%d tokens do not fit a context of %d", t->position + count, t->context);
        return NULL;
    }
    while (count > 0) {
        // All the outputs must come from the last batch.
        int tokens = count <= t->batch ? count : MIN(t->batch, count - outputs);
        if (!forward(t, ids, tokens, tokens == count ? outputs : 0, error))
            return NULL;
        ids += tokens;
        count -= tokens;
    }
    return t->branch;
}

bool transformer_logits(Transformer *t, const float *states, int count, float *logits,
                        Error *error) {
    const Matrix *head = &t->model->lm_head;
    if (!file_unchanged(&t->model->file, error))
        return false;
    matmul(&t->workspace, states, count, &(Product){head, logits, NULL}, 1);
    if (!file_unchanged(&t->model->file, error))
        return false;
    int broken = 0;
    for (size_t i = 0; i < (size_t)count * head->rows; i++)
        broken |= !(fabsf(logits[i]) < INFINITY);
    return !broken || FAIL(error, "the logits are not finite: the model's weights are damaged");
}

static bool allocate(Transformer *t, const Model *model, Cpu cpu, int context, int batch) {
    const Config *c = &model->config;
    int q_dim = c->heads * c->head_dim, kv_dim = c->kv_heads * c->head_dim;
    *t =
        (Transformer){.model = model, .cpu = cpu, .context = context, .batch = MIN(batch, context)};
    size_t column = t->batch * sizeof(float);
    t->x = arena_alloc(&t->arena, c->dim, column);
    t->branch = arena_alloc(&t->arena, c->dim, column);
    t->angles = arena_alloc(&t->arena, c->head_dim, column);
    t->q = arena_alloc(&t->arena, q_dim, column);
    t->mixed = arena_alloc(&t->arena, q_dim, column);
    t->k = arena_alloc(&t->arena, kv_dim, column);
    t->v = arena_alloc(&t->arena, kv_dim, column);
    t->gate = arena_alloc(&t->arena, c->hidden_dim, column);
    t->up = arena_alloc(&t->arena, c->hidden_dim, column);
    workspace_init(&t->workspace, cpu, t->batch, model->widest, &t->arena);
    attention_init(&t->attention, cpu, c, context, t->batch, &t->arena);
    return !t->arena.failed;
}

// Allocating writes nothing, so it is cheap to try smaller contexts for the message.
bool transformer_init(Transformer *t, const Model *model, Cpu cpu, int context, int batch,
                      Error *error) {
    if (allocate(t, model, cpu, context, batch))
        return true;
    unsigned long long needed = t->arena.bytes / 1000000;
    int smaller = context;
    do {
        transformer_free(t);
        smaller /= 2;
    } while (smaller > 0 && !allocate(t, model, cpu, smaller, batch));
    transformer_free(t);
    if (smaller == 0)
        return FAIL(error,
                    "out of memory: even the smallest context does not fit beside this model");
    return FAIL(error, "out of memory: a context of %d tokens needs %llu MB; -c %d would fit",
                context, needed, smaller);
}

void transformer_free(Transformer *t) {
    arena_free(&t->arena);
}
