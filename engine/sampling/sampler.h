// Logits to one token. The stages and their order are llama.cpp's: logit biases, penalties, top-k,
// top-p, min-p, and last the temperature.
#ifndef SAMPLER_H
#define SAMPLER_H

#include "base/arena.h"
#include "gguf.h"

typedef struct {
    double temperature;    // 0 takes the best token
    int top_k;             // 0 is off
    double top_p;          // 1 is off
    double min_p;          // 0 is off
    double repeat_penalty; // 1 is off
    double presence_penalty, frequency_penalty;
    int penalty_window; // the penalties look at this many of the last tokens
    uint64_t seed;
} Sampling;

#define DEFAULT_SAMPLING                                                                           \
    ((Sampling){.temperature = 0.8,                                                                \
                .top_k = 40,                                                                       \
                .top_p = 0.95,                                                                     \
                .min_p = 0.05,                                                                     \
                .repeat_penalty = 1,                                                               \
                .penalty_window = 64})

typedef struct {
    float logit;
    int id;
} Candidate;

// A token whose logit is changed before the pick.
typedef struct {
    int id;
    float bias;
    int repeats; // within the penalties' window
} Adjustment;

// Bans tokens. Asking costs time, so only the tokens whose logits could matter are asked about.
// That gives the same pick as setting all the banned logits to minus infinity first.
typedef struct {
    bool (*allows)(void *user, int id); // NULL allows all
    void *user;
} Mask;

typedef struct {
    Sampling settings;
    Mask mask;
    int vocabulary;
    uint64_t random;
    Adjustment *adjusted; // the tokens with a bias, and then those with only penalties
    int biased_count, adjusted_count;
    int *entry_of; // for each token, 1 + its index in `adjusted`, or 0
    Candidate *candidates;
} Sampler;

// Which logits can matter to the next pick; the rest may be left at minus infinity. They are those
// of the `adjusted` tokens, and of the other allowed tokens that are at most `gap` below the k-th
// best of them, where k is `top`. If `top` is 0, all logits matter.
typedef struct {
    int top;
    float gap;
    const Adjustment *adjusted;
    int adjusted_count;
    Mask mask;
} CandidateRange;

// Overlays `sampling` with those of the file's general.sampling.* keys that are in range.
Sampling sampling_with_keys(Sampling sampling, const Gguf *gguf);
bool sampling_check(const Sampling *sampling, Error *error);

// Check arena->failed afterwards.
void sampler_init(Sampler *sampler, int vocabulary, Arena *arena);
// Starts again with these settings, and no biases or mask.
void sampler_start(Sampler *sampler, Sampling settings);
// Adds to a token's logit in all later picks. Minus infinity bans the token.
void sampler_add_bias(Sampler *sampler, int id, float bias);
// Gives the penalties the sequence that the next pick continues.
void sampler_set_history(Sampler *sampler, const int *ids, int count);
CandidateRange sampler_candidate_range(const Sampler *sampler);
// Changes the logits. Returns -1 if every token is banned.
int sampler_pick(Sampler *sampler, float *logits);
// Foresees a pick from estimates of the first `count` logits. It uses *random and not its own
// random numbers, and ignores the mask. With the same random number, similar logits give the same
// token.
int sampler_guess(const Sampler *sampler, float *logits, int count, uint64_t *random);

// Finds the `count` highest of n values, best first, and the lower index first among equals.
// Values of minus infinity are left out. Returns how many were found.
int select_best(Candidate *best, int count, const float *values, int n);
// The same among the indexes that a mask allows. Those that it refuses become minus infinity.
int select_allowed(Candidate *best, int count, float *values, int n, Mask mask);
void sort_best_first(Candidate *candidates, int count);

// Returns the logarithm of the sum of e^logit. Taking that off a logit gives its logprob.
double log_sum_exp(const float *logits, int n);

#endif
