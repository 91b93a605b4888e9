// How much memory a model will take, from its shapes alone: for --info, and to refuse a model that
// cannot fit before any time is spent on loading it.
#ifndef MEMORY_H
#define MEMORY_H

#include "model.h"

// In bytes. A context's KV cache and recurrent state are not included.
typedef struct {
    uint64_t allocated; // rearranged weights, the shortlist and the norms
    uint64_t shortlist; // its share of that
    // What stays resident of the file. If the file is mapped, the system can page this part out.
    uint64_t in_file;
} Footprint;

// For a model that was loaded without a pool, so that its matrices are only described. It reads
// `no_mmap` and `full_head` of the options. No weight is looked at, so the rare matrix that needs a
// wider layout, for a code 3 or for two scales in a group, takes more.
Footprint footprint_of(const Model *shapes, const bitrun_options *options);

// Fails if the part that cannot be paged out to the file is larger than `available`.
bool check_footprint(Footprint footprint, bool mapped, uint64_t available, Error *error);
// For a footprint that passed that check: fails if the model can run only by paging.
bool check_resident(Footprint footprint, uint64_t available, Error *warning);

#endif
