// Guesses the next tokens, and weighs the chance that each is right against the cost of running it.
// A guess can change only the speed, never a token. There are two sources:
//
// - Prompt look-up: where the text's last tokens occurred before, what followed them then is likely
//   to follow again.
// - The model's own draft layer, if it has one. engine/draft_layer.c runs that.
#ifndef DRAFT_H
#define DRAFT_H

#include "kernels/kernels.h"

enum { LONG_MATCH = 8 }; // longer matches count as this long

typedef struct {
    int match; // the length of the earlier text that the end repeats; 0 for the draft layer
    int ids[FEW_TOKENS];
    int guessed; // how many ids there are
    int count;   // how many of those are worth running
    double gain; // the expected speed, over that without a draft
} Draft;

// What one context has learnt of its text and of the machine. A cost is a share of `pass_seconds`.
typedef struct {
    float hit_rates[LONG_MATCH];  // how often the token after a match of each length was right
    float layer_rates[2];         // the same for the layer's first guess, and for its later ones
    int layer_trials[2];          // how many guesses those are from
    double pass_seconds;          // of a pass without a draft; 0 until one is timed
    double token_cost;            // what each drafted token adds to a pass
    double guess_cost;            // what each guess of the layer takes
    double allowance;             // what may be spent on the layer while it does not pay
    int untimed, timing_interval; // passes since the last one without a draft, and the most
} Drafter;

void drafter_init(Drafter *drafter);
// The draft has at most `most` tokens.
Draft drafter_look_up(Drafter *drafter, const int *ids, int count, int most);
// Sets `guessed` to how many guesses the layer should make, and leaves the ids to it. They replace
// the draft that was looked up if their `gain` is higher. It is 1 if the layer does not pay. Call
// this once for each pass.
Draft drafter_plan_layer(Drafter *drafter, const Draft *looked_up, int most);
// Learns from the token that was picked in place of draft->ids[index], whether or not that was run.
// If they differ, the later guesses no longer count.
void drafter_score(Drafter *drafter, Draft *draft, int index, int picked);
// These learn from the time of a pass with that many drafted tokens, and of one guess of the layer.
void drafter_time(Drafter *drafter, int drafted, double seconds);
void drafter_time_guess(Drafter *drafter, double seconds);

#endif
