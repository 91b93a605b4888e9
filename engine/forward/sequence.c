#include "sequence.h"

#include "mixers.h"

uint64_t recurrent_state_bytes(const Config *config) {
    return (uint64_t)config->delta_layers * deltanet_state_size(config) * sizeof(float);
}

static uint64_t draft_log_bytes(const Config *config) {
    return (uint64_t)config->delta_layers * deltanet_log_size(config) * sizeof(float);
}

uint64_t sequence_bytes(const Config *config, KvTypes types, int capacity, int checkpoints) {
    return (1 + checkpoints) * recurrent_state_bytes(config) + draft_log_bytes(config) +
           kv_cache_bytes(config, types, capacity);
}

bool sequence_init(Sequence *s, const Config *config, KvTypes types, int capacity,
                   int checkpoints) {
    uint64_t bytes = recurrent_state_bytes(config);
    *s = (Sequence){.capacity = capacity,
                    .recurrent_bytes = (size_t)bytes,
                    .checkpoint_limit = checkpoints,
                    .log_bytes = (size_t)draft_log_bytes(config)};
    kv_cache_init(&s->kv_cache, config, types, capacity, &s->arena);
    s->draft_log = arena_reserve(&s->arena, draft_log_bytes(config), 1);
    return !s->arena.failed && bytes <= PTRDIFF_MAX &&
           (bytes == 0 || (s->recurrent = huge_pages_alloc(s->recurrent_bytes)));
}

static void free_state(const Sequence *s, float *state) {
    if (state)
        pages_free(state, s->recurrent_bytes);
}

uint64_t sequence_grown_bytes(const Sequence *s) {
    uint64_t bytes = kv_cache_held(&s->kv_cache);
    for (int i = 0; i < CHECKPOINTS; i++)
        bytes += s->checkpoints[i].recurrent ? s->recurrent_bytes : 0;
    return bytes;
}

static void free_growth(Sequence *s) {
    for (int i = 0; i < CHECKPOINTS; i++)
        free_state(s, s->checkpoints[i].recurrent);
    memset(s->checkpoints, 0, sizeof s->checkpoints);
    kv_cache_free(&s->kv_cache);
}

void sequence_free(Sequence *s) {
    free_growth(s);
    free_state(s, s->recurrent);
    arena_free(&s->arena);
}

void sequence_clear(Sequence *s) {
    sequence_rewind(s, 0);
    free_growth(s);
}

static int checkpoints_up_to(const Sequence *s, int position) {
    int count = s->checkpoint_count;
    while (count > 0 && s->checkpoints[count - 1].position > position)
        count--;
    return count;
}

int sequence_rewound_position(const Sequence *s, int wanted) {
    if (wanted >= s->position || !s->recurrent)
        return MIN(wanted, s->position);
    int count = checkpoints_up_to(s, wanted);
    return count > 0 ? s->checkpoints[count - 1].position : 0;
}

// Attention never looks past a token's own position, so nothing is erased from the KV cache.
int sequence_rewind(Sequence *s, int wanted) {
    if (wanted >= s->position)
        return s->position;
    s->position = sequence_rewound_position(s, wanted);
    s->accepted = 0;
    if (!s->recurrent)
        return s->position;
    s->checkpoint_count = checkpoints_up_to(s, wanted);
    if (s->checkpoint_count == 0)
        memset(s->recurrent, 0, s->recurrent_bytes);
    else
        memcpy(s->recurrent, s->checkpoints[s->checkpoint_count - 1].recurrent, s->recurrent_bytes);
    return s->position;
}

static bool has_unused_checkpoint(Sequence *s) {
    if (s->checkpoint_count == s->checkpoint_limit)
        return false;
    float **state = &s->checkpoints[s->checkpoint_count].recurrent;
    return *state || (*state = huge_pages_alloc(s->recurrent_bytes));
}

static bool is_pinned(int position, const int pinned[PINNED_PLACES]) {
    for (int i = 0; i < PINNED_PLACES; i++)
        if (pinned[i] == position)
            return true;
    return false;
}

// Returns the checkpoint that gives way to one at `position`, or -1. Of those that are not pinned,
// that is the oldest, except that the very first comes last: it is often the end of a text that
// every prompt shares.
static int choose_to_evict(const Sequence *s, int position, const int pinned[PINNED_PLACES]) {
    for (int i = 1; i <= s->checkpoint_count; i++)
        if (!is_pinned(s->checkpoints[i % s->checkpoint_count].position, pinned))
            return i % s->checkpoint_count;
    return s->checkpoint_count > 0 && is_pinned(position, pinned) ? 0 : -1;
}

static void add_checkpoint(Sequence *s, int position, const void *recurrent,
                           const int pinned[PINNED_PLACES]) {
    if (!has_unused_checkpoint(s)) {
        int evicted = choose_to_evict(s, position, pinned);
        if (evicted < 0)
            return;
        int last = --s->checkpoint_count;
        Checkpoint dropped = s->checkpoints[evicted];
        memmove(&s->checkpoints[evicted], &s->checkpoints[evicted + 1],
                (last - evicted) * sizeof dropped);
        s->checkpoints[last] = dropped;
    }
    Checkpoint *checkpoint = &s->checkpoints[s->checkpoint_count++];
    checkpoint->position = position;
    memcpy(checkpoint->recurrent, recurrent, s->recurrent_bytes);
}

void sequence_add_checkpoint(Sequence *s, int position, const void *recurrent) {
    add_checkpoint(s, position, recurrent, (const int[PINNED_PLACES]){0});
}

void sequence_save_checkpoint(Sequence *s, const int pinned[PINNED_PLACES]) {
    int last_position =
        s->checkpoint_count > 0 ? s->checkpoints[s->checkpoint_count - 1].position : 0;
    if (s->recurrent && s->position != last_position)
        add_checkpoint(s, s->position, s->recurrent, pinned);
}

void sequence_drop_draft(Sequence *s, int count) {
    s->position -= count;
    s->accepted -= count;
}
