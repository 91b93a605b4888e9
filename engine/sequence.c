#include "sequence.h"

#include "attention.h"
#include "deltanet.h"

uint64_t recurrent_state_bytes(const Config *config) {
    return (uint64_t)config->delta_layers * deltanet_state_size(config) * sizeof(float);
}

static bool allocate(Sequence *sequence, const Config *config, int capacity) {
    *sequence = (Sequence){.capacity = capacity};
    sequence->kv_cache = arena_alloc(&sequence->arena, kv_cache_bytes(config, capacity), 1);
    uint64_t bytes = recurrent_state_bytes(config);
    if (bytes > 0) {
        sequence->recurrent_bytes = (size_t)bytes;
        sequence->recurrent = arena_alloc(&sequence->arena, bytes, 1);
        for (int i = 0; i < CHECKPOINTS; i++)
            sequence->checkpoints[i].recurrent = arena_alloc(&sequence->arena, bytes, 1);
        sequence->before_draft.recurrent = arena_alloc(&sequence->arena, bytes, 1);
    }
    return !sequence->arena.failed;
}

// Allocating writes nothing, so it is cheap to try smaller capacities for the message.
bool sequence_init(Sequence *sequence, const Config *config, int capacity, Error *error) {
    if (allocate(sequence, config, capacity))
        return true;
    unsigned long long needed = sequence->arena.bytes / 1000000;
    int smaller = capacity;
    do {
        sequence_free(sequence);
        smaller /= 2;
    } while (smaller > 0 && !allocate(sequence, config, smaller));
    sequence_free(sequence);
    if (smaller == 0)
        return FAIL_AS(MEMORY, error,
                       "out of memory: even the smallest context does not fit beside this model");
    return FAIL_AS(MEMORY, error,
                   "out of memory: a context of %d tokens needs %llu MB; one of %d would fit",
                   capacity, needed, smaller);
}

void sequence_free(Sequence *sequence) {
    arena_free(&sequence->arena);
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
    if (!s->recurrent)
        return s->position;
    s->checkpoint_count = checkpoints_up_to(s, wanted);
    if (s->checkpoint_count == 0)
        memset(s->recurrent, 0, s->recurrent_bytes);
    else
        memcpy(s->recurrent, s->checkpoints[s->checkpoint_count - 1].recurrent, s->recurrent_bytes);
    return s->position;
}

// When all are in use, the second one goes. The first is usually the end of a system prompt, which
// every new conversation shares, and the later ones are where the present one will return to.
void sequence_save_checkpoint(Sequence *s) {
    int last_position =
        s->checkpoint_count > 0 ? s->checkpoints[s->checkpoint_count - 1].position : 0;
    if (!s->recurrent || s->position == last_position)
        return;
    if (s->checkpoint_count == CHECKPOINTS) {
        Checkpoint second = s->checkpoints[1];
        memmove(&s->checkpoints[1], &s->checkpoints[2], (CHECKPOINTS - 2) * sizeof second);
        s->checkpoints[--s->checkpoint_count] = second;
    }
    Checkpoint *checkpoint = &s->checkpoints[s->checkpoint_count++];
    checkpoint->position = s->position;
    memcpy(checkpoint->recurrent, s->recurrent, s->recurrent_bytes);
}

void sequence_begin_draft(Sequence *s) {
    s->before_draft.position = s->position;
    if (s->recurrent)
        memcpy(s->before_draft.recurrent, s->recurrent, s->recurrent_bytes);
}

void sequence_drop_draft(Sequence *s, int count) {
    s->position -= count;
    if (!s->recurrent || count == 0)
        return;
    float *spoilt = s->recurrent;
    s->recurrent = s->before_draft.recurrent;
    s->position = s->before_draft.position;
    s->before_draft.recurrent = spoilt;
}
