#include "draft_layer.h"

// ---- The state

// The layer is like a model that has nothing else.
static Config config_of_layer(const Model *model) {
    Config config = model->config;
    config.layers = 1;
    config.delta_layers = 0;
    return config;
}

static int pairs_for(int capacity) {
    return MIN(capacity, CACHED_PAIRS) + FEW_TOKENS;
}

uint64_t draft_state_bytes(const Model *model, int capacity) {
    Config config = config_of_layer(model);
    return kv_cache_bytes(&config, (KvTypes){0}, pairs_for(capacity));
}

void draft_state_init(DraftState *s, const Model *model, int capacity, Arena *arena) {
    Config config = config_of_layer(model);
    *s = (DraftState){.pairs.capacity = model->draft.is_loaded ? pairs_for(capacity) : 0};
    if (s->pairs.capacity == 0)
        return;
    kv_cache_init(&s->pairs.kv_cache, &config, (KvTypes){0}, s->pairs.capacity, arena);
    s->positions = arena_reserve(arena, s->pairs.capacity, sizeof *s->positions);
    s->hidden = arena_reserve(arena, WAITING_PAIRS, config.dim * sizeof *s->hidden);
}

void draft_state_free(DraftState *s) {
    sequence_clear(&s->pairs);
}

void draft_state_rewind(DraftState *s, int position) {
    while (s->pairs.position > 0 && s->positions[s->pairs.position - 1] >= position)
        s->pairs.position--;
    s->waiting = MAX(MIN(s->waiting, position - s->first_waiting), 0);
}

// When the waiting pairs overflow, at least half are dropped, so that they seldom have to move.
void draft_state_add(DraftState *s, const float *hidden, int position, int count, int dim) {
    if (s->pairs.capacity == 0)
        return;
    draft_state_rewind(s, position);
    size_t row = dim, kept = s->first_waiting + s->waiting == position ? s->waiting : 0;
    if (kept + count > WAITING_PAIRS) {
        kept = MIN(WAITING_PAIRS - count, MIN(s->waiting, WAITING_PAIRS / 2));
        memmove(s->hidden, s->hidden + (s->waiting - kept) * row, kept * row * sizeof *hidden);
    }
    memcpy(s->hidden + kept * row, hidden, count * row * sizeof *hidden);
    s->first_waiting = position - (int)kept;
    s->waiting = (int)kept + count;
}

// ---- Guessing

// Takes the waiting pairs through the layer. Returns the last one's output, or NULL.
static const float *run_waiting_pairs(DraftState *s, const Guesser *g) {
    if (s->pairs.position + s->waiting + FEW_TOKENS > s->pairs.capacity)
        s->pairs.position = 0;
    if (!budget_grow(g->budget, &s->pairs.kv_cache, s->pairs.position + s->waiting + FEW_TOKENS))
        return NULL;
    for (int i = 0; i < s->waiting; i++)
        s->positions[s->pairs.position + i] = s->first_waiting + i;
    const float *output = NULL;
    for (int done = 0, count; done < s->waiting; done += count) {
        count = MIN(g->runner->batch, s->waiting - done);
        Span span = {&s->pairs, g->ids + s->first_waiting + done + 1, count,
                     .outputs = done + count == s->waiting};
        output = forward_draft_layer(g->runner, span,
                                     s->hidden + (size_t)done * g->runner->model->config.dim);
        if (!output)
            break;
    }
    s->waiting = 0;
    return output;
}

// The LM head is larger than the layer. But a vocabulary is roughly in the order of frequency, or
// of languages, so a guess needs only its start: enough sixteenths to hold nearly all of the last
// tokens. The special tokens at its very end do not count.
int draft_head_rows(int vocabulary, const int *ids, int count) {
    enum { PARTS = 16, FEWEST_ROWS = 32768, SPECIAL = 1024, RECENT = 256, ONE_MISS_IN = 32 };
    int part_size = DIVIDE_UP(vocabulary, PARTS), recent = MIN(count, RECENT);
    int counts[PARTS] = {0}, parts = PARTS;
    for (const int *id = ids + count - recent; id < ids + count; id++)
        counts[*id / part_size] += *id < vocabulary - SPECIAL;
    for (int misses = 0; parts > 0 && (misses += counts[parts - 1]) <= recent / ONE_MISS_IN;)
        parts--;
    return MIN(MAX((parts + 1) * part_size, FEWEST_ROWS), vocabulary);
}

// Each guess after the first takes the layer's own output for the hidden state that the model has
// not computed yet. Those pairs are not kept. Returns how many guesses there are.
static int guess_in_turn(DraftState *s, const Guesser *g, const float *output, int wanted) {
    Runner *runner = g->runner;
    Matrix head = runner->model->lm_head;
    head.rows = draft_head_rows(head.rows, g->ids, g->count);
    uint64_t random = g->sampler->random;
    int kept = s->pairs.position, guessed = 0;
    while (output && file_unchanged(&runner->model->file, &(Error){""})) {
        int *next = g->ids + g->count + guessed;
        matmul(&runner->workspace, output, 1, &(Product){&head, runner->logits, NULL}, 1);
        sampler_set_history(g->sampler, g->ids, g->count + guessed);
        *next = sampler_guess(g->sampler, runner->logits, head.rows, &random);
        if (*next < 0 || ++guessed == wanted)
            break;
        output = forward_draft_layer(runner, (Span){&s->pairs, next, 1, .outputs = 1}, output);
    }
    s->pairs.position = kept;
    return guessed;
}

void draft_layer_guess(DraftState *s, Guesser g, Draft *draft) {
    bool has_last_pair = s->waiting > 0 && s->first_waiting + s->waiting == g.count - 1;
    bool is_usual = s->waiting <= FEW_TOKENS;
    double start = clock_seconds();
    draft->guessed =
        has_last_pair ? guess_in_turn(s, &g, run_waiting_pairs(s, &g), draft->guessed) : 0;
    draft->count = MIN(draft->count, draft->guessed);
    memcpy(draft->ids, g.ids + g.count, draft->guessed * sizeof *draft->ids);
    if (draft->guessed > 0 && is_usual)
        drafter_time_guess(g.drafter, (clock_seconds() - start) / draft->guessed);
}
