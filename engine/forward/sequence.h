// What a transformer remembers of one sequence of tokens. It holds no threads and no scratch
// memory, so any Runner of the same model can extend it.
#ifndef SEQUENCE_H
#define SEQUENCE_H

#include "kv_cache.h"

enum {
    CHECKPOINTS = 4, // the most that a sequence keeps
    PINNED_PLACES = 3,
};

// A copy of the recurrent state as it was at a position.
typedef struct {
    int position;
    float *recurrent;
} Checkpoint;

// The KV cache and the checkpoints are allocated as they are needed.
typedef struct {
    int capacity; // the most tokens that it can hold
    int position; // the tokens so far, and thus the position of the next one
    KvCache kv_cache;
    // The state of the delta-net layers, if there are any. Tokens cannot be taken out of it, so
    // rewinding needs a checkpoint.
    float *recurrent;
    size_t recurrent_bytes;
    Checkpoint checkpoints[CHECKPOINTS]; // the first `checkpoint_count`, by rising position
    int checkpoint_count, checkpoint_limit;
    // The last `accepted` tokens, of a draft, are not in `recurrent` yet. The log has their inputs.
    float *draft_log;
    size_t log_bytes;
    int accepted;
    Arena arena;
} Sequence;

// What a sequence takes when it is full. It keeps from 1 to CHECKPOINTS checkpoints.
uint64_t sequence_bytes(const Config *config, KvTypes types, int capacity, int checkpoints);
// Returns false if memory runs out. Either way, call sequence_free afterwards.
bool sequence_init(Sequence *sequence, const Config *config, KvTypes types, int capacity,
                   int checkpoints);
void sequence_free(Sequence *sequence);
// What sequence_clear would free.
uint64_t sequence_grown_bytes(const Sequence *sequence);
// Forgets all tokens, and frees the KV cache's pages and the checkpoints.
void sequence_clear(Sequence *sequence);

// The bytes of the recurrent state, and of each checkpoint. It is 0 for a model without delta-nets.
uint64_t recurrent_state_bytes(const Config *config);

// Returns where sequence_rewind would leave the sequence.
int sequence_rewound_position(const Sequence *sequence, int wanted);
// Forgets the tokens from position `wanted` on, and returns the new position. With a recurrent
// state, that is the last checkpoint up to `wanted`, or 0.
int sequence_rewind(Sequence *sequence, int wanted);
// Lets the sequence be rewound to its present position, if there is memory for that. Call
// settle_draft first. Checkpoints at the `pinned` positions are the last to be evicted.
void sequence_save_checkpoint(Sequence *sequence, const int pinned[PINNED_PLACES]);
// Copies a recurrent state into a checkpoint. `position` must lie after those of the others.
void sequence_add_checkpoint(Sequence *sequence, int position, const void *recurrent);

// After a pass with a draft, forgets its last `count` tokens, which were rejected.
void sequence_drop_draft(Sequence *sequence, int count);

#endif
