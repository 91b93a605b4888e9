// Checks a kernel set against scalar, by running small made-up models on both.
#ifndef SELFTEST_H
#define SELFTEST_H

#include "kernels/kernels.h"

enum {
    QUICK_TRIAL = 0, // a few milliseconds
    SELFTEST_TRIALS = 7,
};

// Runs one trial, and adds all its logits to the hash in *fingerprint.
bool selftest_trial(const Kernels *kernels, int threads, int trial, uint64_t *fingerprint,
                    Error *error);

// Runs the quick trial, and steps *kernels down to the best set that agrees with scalar.
bool selftest_step_down(const Kernels **kernels, Error *error);

#endif
