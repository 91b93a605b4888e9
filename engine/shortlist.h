// A shortcut through the head, which in BitNet 2B is larger than all the layers together.
//
// A 2-bit copy of the head estimates every logit. Rows that its error could lift into the
// sampler's reach get two more bits, and those that still could get their exact logit.
#ifndef SHORTLIST_H
#define SHORTLIST_H

#include "kernels/matmul.h"
#include "sampler.h"

enum { ROTATION_ROUNDS = 8 };

// Two bits of each weight. The second plane holds what the first one left over.
typedef struct {
    Matrix codes;  // a weight is (code - 1.5) * step
    float *steps;  // one for each row, like the next two
    float *gains;  // times this, the planes so far neither shrink nor stretch the row
    float *errors; // the root mean square of the error that then remains
} Plane;

typedef struct {
    const File *file;
    const Matrix *lm_head; // NULL if there is no shortlist
    float *mean;  // of some rows. Trained rows have much in common, and the planes hold the rest
    float *signs; // of the rotation: ROTATION_ROUNDS x the planes' width, each +-1 / sqrt(8)
    int shifts[ROTATION_ROUNDS][8];
    Plane planes[2];
} Shortlist;

// Leaves the shortlist empty if the head is low-bit already.
bool shortlist_build(Shortlist *shortlist, const Matrix *lm_head, const Kernels *kernels,
                     const Loader *loader, Error *error);

// Gives each token within reach the logit that the whole head would, and each other token that or
// minus infinity. Returns false if it cannot; then the caller computes the whole head.
bool shortlist_logits(const Shortlist *shortlist, Workspace *workspace, const float *state,
                      const Reach *reach, float *logits);

#endif
