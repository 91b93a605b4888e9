// Logits to one token. The steps and their order are llama.cpp's: the repeat penalty, top-k,
// top-p, min-p, and last the temperature.
#ifndef SAMPLER_H
#define SAMPLER_H

#include "platform.h"
#include "tokenizer.h"

enum {
    PENALTY_WINDOW = 64, // the repeat penalty looks at this many of the last tokens
    MAX_BANNED = 8,
};

typedef struct {
    double temperature;    // 0 takes the best token
    int top_k;             // 0 is off
    double top_p;          // 1 is off
    double min_p;          // 0 is off
    double repeat_penalty; // 1 is off
    bool ignore_eos;       // never pick a token that would end the text
    uint64_t seed;
} Sampling;

#define DEFAULT_SAMPLING                                                                           \
    ((Sampling){.temperature = 0.8, .top_k = 40, .top_p = 0.95, .min_p = 0.05, .repeat_penalty = 1})

typedef struct {
    float logit;
    int id;
} Candidate;

typedef struct {
    Sampling settings;
    int vocabulary;
    uint64_t random;
    int recent[PENALTY_WINDOW]; // a ring
    size_t seen;                // tokens that have gone through it
    int banned[MAX_BANNED], banned_count;
    Candidate *candidates;
} Sampler;

// The logits that can matter to the next pick: those no lower than the top-th best less `gap`, and
// those of `ids`. The others may be minus infinity. If `top` is 0, all of them matter.
typedef struct {
    int top;
    float gap;
    int ids[PENALTY_WINDOW], id_count;
} Reach;

// The defaults, overlaid with the file's general.sampling.* keys.
bool sampling_of_file(Sampling *sampling, const Gguf *gguf, Error *error);
bool sampling_check(const Sampling *sampling, Error *error);

// Check arena->failed afterwards.
void sampler_init(Sampler *sampler, Sampling settings, const Tokenizer *tokenizer, int vocabulary,
                  Arena *arena);
// Starts again with other settings.
void sampler_start(Sampler *sampler, Sampling settings, const Tokenizer *tokenizer);
// Tells the repeat penalty of a token, from the prompt or generated.
void sampler_accept(Sampler *sampler, int id);
Reach sampler_reach(const Sampler *sampler);
// Changes the logits.
int sampler_pick(Sampler *sampler, float *logits);

// Finds the `count` highest of n values, best first, and the lower index first among equals.
// Values of minus infinity are left out. Returns how many were found.
int select_best(Candidate *best, int count, const float *values, int n);
void sort_best_first(Candidate *candidates, int count);

#endif
