#include "generator.h"

bool generator_init(Generator *g, const Model *model, Cpu cpu, int context, int batch,
                    Error *error) {
    if (!transformer_init(&g->transformer, model, cpu, context, batch, error))
        return false;
    Arena *arena = &g->transformer.arena;
    sampler_init(&g->sampler, model->config.vocabulary, arena);
    g->logits = arena_alloc(arena, model->config.vocabulary, sizeof *g->logits);
    return !arena->failed || FAIL(error, "out of memory");
}

void generator_free(Generator *g) {
    transformer_free(&g->transformer);
}

bool generator_pick(Generator *g, const float *state, int *next, Error *error) {
    Transformer *t = &g->transformer;
    Reach reach = sampler_reach(&g->sampler);
    if (!shortlist_logits(&t->model->shortlist, &t->workspace, state, &reach, g->logits) &&
        !transformer_logits(t, state, 1, g->logits, error))
        return false;
    if (!file_unchanged(&t->model->file, error))
        return false;
    *next = sampler_pick(&g->sampler, g->logits);
    return *next >= 0 || FAIL(error, "every token is banned by the logit biases");
}

bool generator_next(Generator *g, const int *ids, int count, int *next, Error *error) {
    sampler_set_history(&g->sampler, ids, count);
    const float *state = transformer_feed(&g->transformer, ids, count, 1, error);
    return state && generator_pick(g, state, next, error);
}
