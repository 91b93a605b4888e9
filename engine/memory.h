// The memory budget: what a model takes, and how much context fits beside it. A KV cache grows
// as it fills, so without a budget a process could run out of memory long after it
// started. The figures are those of the arenas that the loader and the contexts allocate from.
#ifndef MEMORY_H
#define MEMORY_H

#include "forward/sequence.h"

enum { MEGABYTE = 1000000 };

// In bytes.
typedef struct {
    SystemMemory system; // as it was before the model was opened, or what the user allows
    bool is_given;       // the user has set it, with the option `memory`
    uint64_t allocated;  // by the model: rearranged weights, the shortlist, norms and tokenizer
    uint64_t shortlist;  // the shortlist's part of `allocated`
    uint64_t in_file;    // what stays resident of the file
    bool mapped;         // if so, the system can page `in_file` out
} Budget;

// Call this before anything is loaded. It reads `memory` and `no_mmap`.
Budget budget_start(const bitrun_options *options);
// Enters a model whose matrices were loaded or counted, and the bytes of its shortlist and
// tokenizer.
void budget_add_model(Budget *budget, const Model *model, uint64_t shortlist, uint64_t tokenizer);

// The kind byte of an Error holds its kind in the low four bits, and its remedy above them.
static inline void set_remedy(Error *error, int remedy) {
    error->message[ERROR_KIND] = (char)(error->message[ERROR_KIND] | remedy << 4);
}

#define FITS_AS_INT8 "; it would fit with an int8 KV cache"

// Fails if the part that cannot be paged out to the file is larger than the limit.
bool budget_check_model(const Budget *budget, Error *error);
// For a model that passed that check: fails if it can run only by paging.
bool budget_check_resident(const Budget *budget, Error *warning);

// The sizes of contexts that share a Runner.
typedef struct {
    int capacity, checkpoints; // of each Sequence
    int sequences;
    int int8_capacity; // what `capacity` would be with an int8 KV cache
} Plan;

// What a new context asks of the budget: the plan that it wants, and the least that it accepts.
typedef struct {
    const Config *config;
    KvTypes types;
    Plan wanted, least;
    uint64_t runner, context; // the bytes of the Runner, and of each context beside its Sequence
} Demand;

// All that the process needs, with the model, when the plan's contexts are full.
uint64_t budget_needed(const Budget *budget, const Demand *demand, Plan plan);
// Shrinks the wanted plan until it fits. `warning` becomes empty, or says what has shrunk or what
// does not fit even so. Fails only if the smallest context exceeds the system's limit.
bool budget_plan(const Budget *budget, const Demand *demand, Plan *plan, Error *warning,
                 Error *error);

// The memory that is left beside the model and a plan's contexts.
uint64_t budget_spare(const Budget *budget, const Demand *demand, Plan plan);

// Whether the process can take this many more bytes now.
bool budget_has_room(const Budget *budget, uint64_t bytes);
// Grows a KV cache to hold this many positions, if there is room.
bool budget_grow(const Budget *budget, KvCache *cache, int positions);

// In tokens.
enum {
    CHAT_CONTEXT = 2048,    // is long enough to chat
    SMALLEST_CONTEXT = 256, // down to which a default context shrinks
};

#endif
