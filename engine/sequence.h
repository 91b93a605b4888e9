// What a transformer remembers of one sequence of tokens. It holds no threads and no scratch
// memory, so any Runner of the same model can extend it.
#ifndef SEQUENCE_H
#define SEQUENCE_H

#include "model.h"

enum { MAX_CONTEXT = 1 << 20 };

typedef struct {
    int capacity;      // the most tokens that it can hold
    int position;      // the tokens so far, and thus the position of the next one
    uint8_t *kv_cache; // attention.c has its layout; it becomes resident only as it fills
    Arena arena;
} Sequence;

// The capacity for a context option: 0 asks for all that the model was trained for, and a negative
// number for that but at most 4096.
static inline int context_for(const Config *config, int option) {
    return option > 0 ? option : MIN(config->context, option == 0 ? MAX_CONTEXT : 4096);
}

bool sequence_init(Sequence *sequence, const Config *config, int capacity, Error *error);
void sequence_free(Sequence *sequence);

// Forgets the tokens from position `wanted` on. Returns the new position, which is at most that.
int sequence_rewind(Sequence *sequence, int wanted);

#endif
