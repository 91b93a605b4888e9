#include "draft.h"

#define USUAL_TOKEN_COST 0.4
#define CAUTION 1.1 // raises the layer's measured cost, so that it is not used where it breaks even
#define PROBING_SHARE 0.005 // of the time, for finding out whether the layer has got better

enum { LONGEST_COMPARED = 32 }; // tokens; this bounds the search in a text that repeats

void drafter_init(Drafter *drafter) {
    *drafter = (Drafter){
        .hit_rates = {0.2F, 0.35F, 0.5F, 0.6F, 0.7F, 0.75F, 0.8F, 0.9F},
        .layer_rates = {0.7F, 0.7F},
        .token_cost = USUAL_TOKEN_COST,
        .guess_cost = 0.1,
    };
}

// Finds the longest earlier occurrence of the text's end, and among equals the latest. Returns its
// length, and sets `after` to the position that follows it.
static int find_match(const int *ids, int count, int *after) {
    int longest = 0;
    for (int end = count - 1; end > longest && longest < LONGEST_COMPARED; end--) {
        int length = 0, most = MIN(end, LONGEST_COMPARED);
        while (length < most && ids[end - 1 - length] == ids[count - 1 - length])
            length++;
        if (length > longest) {
            longest = length;
            *after = end;
        }
    }
    return longest;
}

// The hit rate for a draft's token, given that those before it were right. The match is then longer
// by their number.
static float *rate_of(Drafter *d, const Draft *draft, int index) {
    return draft->match > 0 ? &d->hit_rates[MIN(draft->match + index, LONG_MATCH) - 1]
                            : &d->layer_rates[index > 0];
}

// A token is run if it raises the expected tokens for the time.
static void weigh(Drafter *d, Draft *draft, double cost, int most) {
    double chance = 1, tokens = 1, time = 1;
    for (draft->count = 0; draft->count < most; draft->count++) {
        chance *= *rate_of(d, draft, draft->count);
        if (chance / cost <= tokens / time)
            break;
        tokens += chance;
        time += cost;
    }
    draft->gain = tokens / time;
}

Draft drafter_look_up(Drafter *drafter, const int *ids, int count, int most) {
    int after = 0;
    Draft draft = {.match = find_match(ids, count, &after), .gain = 1};
    if (draft.match == 0)
        return draft;
    // A match near the end runs on into the draft itself.
    for (int from = after; draft.guessed < FEW_TOKENS; from++)
        draft.ids[draft.guessed++] = from < count ? ids[from] : draft.ids[from - count];
    weigh(drafter, &draft, drafter->token_cost, most);
    return draft;
}

// A good layer could draft in every pass. Some passes go without, to time them.
Draft drafter_plan_layer(Drafter *d, const Draft *looked_up, int most) {
    Draft draft = {0};
    if (most == 0 || d->untimed >= d->timing_interval)
        return draft;
    weigh(d, &draft, (d->token_cost + d->guess_cost) * CAUTION, most);
    if (draft.gain > looked_up->gain) {
        draft.guessed = draft.count;
    } else if (draft.count == 0 && (d->allowance += PROBING_SHARE) >= d->guess_cost) {
        d->allowance = 0;
        draft.guessed = 1;
    }
    return draft;
}

// Nothing is known of a layer at first, so its first guesses count for more. The rate of its later
// guesses also follows that of the first, or else it could never recover from bad luck.
static void score_layer(Drafter *d, int index, bool is_hit) {
    int *trials = &d->layer_trials[index > 0];
    float *rate = &d->layer_rates[index > 0], *later = &d->layer_rates[1];
    *trials += *trials < 30;
    *rate += ((float)is_hit - *rate) / (float)(*trials + 3);
    if (index == 0)
        *later += (*rate - *later) / (d->layer_trials[1] > 0 ? 64.0F : 1.0F);
}

void drafter_score(Drafter *drafter, Draft *draft, int index, int picked) {
    if (index >= draft->guessed)
        return;
    bool is_hit = picked == draft->ids[index];
    float *rate = rate_of(drafter, draft, index);
    if (draft->match > 0)
        *rate += ((float)is_hit - *rate) / 16;
    else
        score_layer(drafter, index, is_hit);
    if (!is_hit)
        draft->guessed = 0;
}

// The clock is noisy, so one pass moves an estimate only a little. Without drafts, the cost drifts
// back to the usual one, so that a slow moment does not end them for good.
void drafter_time(Drafter *d, int drafted, double seconds) {
    d->untimed = drafted > 0 ? d->untimed + 1 : 0;
    if (drafted == 0) {
        d->timing_interval = MIN(MAX(4 * d->timing_interval, 4), 64);
        d->pass_seconds += (seconds - d->pass_seconds) / (d->pass_seconds > 0 ? 4 : 1);
        d->token_cost += (USUAL_TOKEN_COST - d->token_cost) / 256;
    } else if (d->pass_seconds > 0) {
        double cost = (seconds / d->pass_seconds - 1) / drafted;
        d->token_cost += (MIN(MAX(cost, 0.05), 1.2) - d->token_cost) / 8;
    }
}

void drafter_time_guess(Drafter *d, double seconds) {
    if (d->pass_seconds > 0)
        d->guess_cost += (MIN(seconds / d->pass_seconds, 1) - d->guess_cost) / 4;
}
