#include "transformer.h"

static float *allocate_rows(Runner *r, int width) {
    return arena_alloc(&r->arena, r->batch, width * sizeof(float));
}

static void allocate_scratch(Runner *r) {
    const Model *model = r->model;
    const Config *c = &model->config;
    int batch = r->batch;
    r->segments = arena_alloc(&r->arena, batch, sizeof *r->segments);
    r->x = allocate_rows(r, c->dim);
    r->branch = allocate_rows(r, c->dim);
    r->angles = allocate_rows(r, c->head_dim);
    r->q = allocate_rows(r, c->heads * c->head_dim);
    int mixed_width = MAX(c->heads * c->head_dim, c->delta_value_heads * DELTA_HEAD);
    r->mixed = allocate_rows(r, mixed_width);
    // The mixer and the feed-forward network take turns, so they share their widest arrays.
    int qkv_width = 0, gate_width = 0, pair_width = model->draft.is_loaded ? 2 * c->dim : 0;
    if (model->architecture->attention_gate || c->delta_layers > 0) {
        qkv_width = MAX(2 * c->heads * c->head_dim, delta_channels(c));
        gate_width = mixed_width;
    }
    r->qkv = r->up = allocate_rows(r, MAX(MAX(qkv_width, pair_width), c->hidden_dim));
    r->mixer_gate = r->gate = allocate_rows(r, MAX(gate_width, c->hidden_dim));
    r->alpha = allocate_rows(r, c->delta_value_heads);
    r->beta = allocate_rows(r, c->delta_value_heads);
    r->replayed = arena_reserve(&r->arena, deltanet_log_size(c), sizeof(float));
    r->k = allocate_rows(r, c->kv_heads * c->head_dim);
    r->v = allocate_rows(r, c->kv_heads * c->head_dim);
    r->logits = arena_reserve(&r->arena, MIN(batch, LOGIT_ROWS), c->vocabulary * sizeof(float));
    workspace_init(&r->workspace, r->cpu, batch, model->widest, &r->arena);
    attention_init(&r->attention, r->cpu, c, batch, &r->arena);
}

bool runner_init(Runner *r, const Model *model, const Kernels *kernels, int threads, int batch,
                 Error *error) {
    *r = (Runner){.model = model, .cpu = {kernels, pool_create(threads, error)}, .batch = batch};
    if (!r->cpu.pool)
        return false;
    allocate_scratch(r);
    return !r->arena.failed ||
           FAIL_AS(MEMORY, error, "out of memory for a batch of %d tokens", batch);
}

void runner_free(Runner *r) {
    pool_destroy(r->cpu.pool);
    arena_free(&r->arena);
    *r = (Runner){0};
}

// The rows of `logits` that neither a sequence nor a draft needs are never written.
uint64_t runner_bytes(const Runner *r, int sequences) {
    uint64_t unused = MAX(MIN(r->batch, LOGIT_ROWS) - MAX(sequences, FEW_TOKENS), 0);
    return r->arena.bytes - unused * r->model->config.vocabulary * sizeof(float);
}

uint64_t runner_count(const Model *model, Cpu cpu, int batch, int sequences) {
    Runner r = {.model = model, .cpu = cpu, .batch = batch, .arena = {.counts_only = true}};
    allocate_scratch(&r);
    return runner_bytes(&r, sequences);
}
