// Sums run in a fixed order and use our own exponential, so a seed gives the same text everywhere.
#include "sampler.h"

#include "base/maths.h"

bool sampling_check(const Sampling *s, Error *error) {
    const struct {
        const char *name;
        double value, least, most;
    } ranges[] = {
        {"temperature", s->temperature, 0, 1000},
        {"top-p", s->top_p, 0, 1},
        {"min-p", s->min_p, 0, 1},
        {"repeat penalty", s->repeat_penalty, 0.01, 100},
        {"presence penalty", s->presence_penalty, -100, 100},
        {"frequency penalty", s->frequency_penalty, -100, 100},
    };
    for (size_t i = 0; i < COUNT(ranges); i++)
        if (!(ranges[i].value >= ranges[i].least && ranges[i].value <= ranges[i].most))
            return FAIL(error, "impossible sampling: %s %g is not from %g to %g", ranges[i].name,
                        ranges[i].value, ranges[i].least, ranges[i].most);
    return true;
}

// These keys are only advice, so an impossible one is passed over, and does not cost the file.
static void take_advice(Sampling *s, double *setting, const Gguf *gguf, const char *name) {
    Error unseen;
    double before = *setting;
    if (!gguf_float(gguf, KEY("general.sampling", name), setting, &unseen) ||
        !sampling_check(s, &unseen))
        *setting = before;
}

Sampling sampling_with_keys(Sampling s, const Gguf *gguf) {
    int64_t top_k = s.top_k;
    gguf_int(gguf, "general.sampling.top_k", &top_k, &(Error){""});
    take_advice(&s, &s.temperature, gguf, "temp");
    take_advice(&s, &s.top_p, gguf, "top_p");
    take_advice(&s, &s.min_p, gguf, "min_p");
    take_advice(&s, &s.repeat_penalty, gguf, "penalty_repeat");
    s.top_k = top_k > 0 && top_k <= INT32_MAX ? (int)top_k : 0;
    return s;
}

void sampler_init(Sampler *sampler, int vocabulary, Arena *arena) {
    *sampler = (Sampler){
        .settings = DEFAULT_SAMPLING,
        .vocabulary = vocabulary,
        .adjusted = arena_reserve(arena, vocabulary, sizeof(Adjustment)),
        .entry_of = arena_reserve(arena, vocabulary, sizeof(int)),
        .candidates = arena_reserve(arena, vocabulary, sizeof(Candidate)),
    };
}

// ---- Biases and penalties

// Finds a token's entry, or adds one.
static Adjustment *adjustment_of(Sampler *sampler, int id) {
    if (!sampler->entry_of[id]) {
        sampler->adjusted[sampler->adjusted_count++] = (Adjustment){.id = id};
        sampler->entry_of[id] = sampler->adjusted_count;
    }
    return &sampler->adjusted[sampler->entry_of[id] - 1];
}

static void keep_first_adjustments(Sampler *sampler, int count) {
    while (sampler->adjusted_count > count)
        sampler->entry_of[sampler->adjusted[--sampler->adjusted_count].id] = 0;
}

void sampler_start(Sampler *sampler, Sampling settings) {
    if (settings.top_k >= sampler->vocabulary)
        settings.top_k = 0;
    if (settings.temperature <= 0)
        settings.top_k = 1;
    if (settings.repeat_penalty == 1 && settings.presence_penalty == 0 &&
        settings.frequency_penalty == 0)
        settings.penalty_window = 0;
    sampler->settings = settings;
    sampler->mask = (Mask){0};
    sampler->random = settings.seed;
    sampler->biased_count = 0;
    keep_first_adjustments(sampler, 0);
}

void sampler_add_bias(Sampler *sampler, int id, float bias) {
    adjustment_of(sampler, id)->bias += bias;
    sampler->biased_count = sampler->adjusted_count;
}

void sampler_set_history(Sampler *sampler, const int *ids, int count) {
    keep_first_adjustments(sampler, sampler->biased_count);
    for (int i = 0; i < sampler->biased_count; i++)
        sampler->adjusted[i].repeats = 0;
    for (int i = MAX(count - sampler->settings.penalty_window, 0); i < count; i++)
        adjustment_of(sampler, ids[i])->repeats++;
}

static float adjust(const Sampling *settings, Adjustment adjustment, float logit) {
    logit += adjustment.bias;
    if (adjustment.repeats == 0)
        return logit;
    float penalty = (float)settings->repeat_penalty;
    logit = logit > 0 ? logit / penalty : logit * penalty;
    return logit - ((float)adjustment.repeats * (float)settings->frequency_penalty +
                    (float)settings->presence_penalty);
}

// ---- Selection, in a heap whose root is the worst candidate.

static bool is_worse(Candidate a, Candidate b) {
    return a.logit < b.logit || (a.logit == b.logit && a.id > b.id);
}

static void sift_down(Candidate *heap, int size, int at, Candidate candidate) {
    for (int child; (child = 2 * at + 1) < size; at = child) {
        child += child + 1 < size && is_worse(heap[child + 1], heap[child]);
        if (!is_worse(heap[child], candidate))
            break;
        heap[at] = heap[child];
    }
    heap[at] = candidate;
}

static void make_heap(Candidate *heap, int size) {
    for (int at = size / 2 - 1; at >= 0; at--)
        sift_down(heap, size, at, heap[at]);
}

// Unlike qsort, this allocates nothing.
void sort_best_first(Candidate *candidates, int count) {
    make_heap(candidates, count);
    while (--count > 0) {
        Candidate last = candidates[count];
        candidates[count] = candidates[0];
        sift_down(candidates, count, 0, last);
    }
}

// Most blocks of values have nothing that belongs in the heap, and this loop is vectorized.
enum { SCAN_BLOCK = 32 };

static bool any_above(const float *values, float least) {
    int any = 0;
    _Pragma("GCC unroll 8") for (int i = 0; i < SCAN_BLOCK; i++) any |= values[i] > least ? -1 : 0;
    return any;
}

// Whether the mask allows a token. If not, refused[id] becomes minus infinity.
static inline bool passes(Mask mask, int id, float *refused) {
    if (!mask.allows || mask.allows(mask.user, id))
        return true;
    refused[id] = -INFINITY;
    return false;
}

int select_allowed(Candidate *best, int count, float *values, int n, Mask mask) {
    int found = 0, id = 0;
    for (; id < n && found < count; id++)
        if (values[id] > -INFINITY && passes(mask, id, values))
            best[found++] = (Candidate){values[id], id};
    make_heap(best, found);
    while (id < n) {
        int end = MIN(id + SCAN_BLOCK, n);
        if (end - id == SCAN_BLOCK && !any_above(values + id, best[0].logit))
            id = end;
        for (; id < end; id++)
            if (values[id] > best[0].logit && passes(mask, id, values))
                sift_down(best, found, 0, (Candidate){values[id], id});
    }
    sort_best_first(best, found);
    return found;
}

int select_best(Candidate *best, int count, const float *values, int n) {
    return select_allowed(best, count, (float *)values, n, (Mask){0}); // only a mask writes
}

// ---- Sampling

// Top-p without top-k depends on the sum over all tokens, so there all of them matter.
CandidateRange sampler_candidate_range(const Sampler *sampler) {
    const Sampling *settings = &sampler->settings;
    CandidateRange range = {settings->top_k, 0, sampler->adjusted, sampler->adjusted_count,
                            sampler->mask};
    if (settings->top_k == 0 && settings->top_p >= 1 && settings->min_p > 0) {
        range.top = 1;
        range.gap = 0.01F - (float)portable_log(settings->min_p); // a little more, for rounding
    }
    return range;
}

// The best candidates that together have `share` of the probability, in which `total` is all of it.
static int keep_top_p(const Candidate *sorted, int count, double share, double total) {
    int kept = 0;
    for (double sum = 0; kept < count && (kept == 0 || sum < share * total); kept++)
        sum += exp_float(sorted[kept].logit - sorted[0].logit);
    return kept;
}

// Leaves the tokens that pass top-k and top-p in sampler->candidates, and returns their number.
static int filter(Sampler *sampler, float *logits, float *peak) {
    const Sampling *settings = &sampler->settings;
    Candidate *candidates = sampler->candidates;
    int count = select_allowed(candidates, MAX(settings->top_k, 1), logits, sampler->vocabulary,
                               sampler->mask);
    if (count == 0)
        return 0;
    double total = 0;
    *peak = candidates[0].logit;
    if (settings->top_k > 0) {
        for (int i = 0; i < count; i++)
            total += exp_float(candidates[i].logit - *peak);
    } else {
        // Sorting everything is slow. Tokens below this cutoff fail min-p, or are so unlikely that
        // all of them together fit outside top-p.
        double cutoff = fmax(settings->min_p, (1 - settings->top_p) / sampler->vocabulary);
        count = 0;
        for (int id = 0; id < sampler->vocabulary; id++) {
            if (logits[id] == -INFINITY || !passes(sampler->mask, id, logits))
                continue;
            float odds = exp_float(logits[id] - *peak);
            total += odds;
            if (odds >= cutoff)
                candidates[count++] = (Candidate){logits[id], id};
        }
        if (settings->top_p < 1)
            sort_best_first(candidates, count);
    }
    return settings->top_p < 1 ? keep_top_p(candidates, count, settings->top_p, total) : count;
}

// A candidate's chance, relative to the best one's; 0 if it fails min-p.
static double weight_of(const Sampling *settings, Candidate candidate, float peak) {
    if (exp_float(candidate.logit - peak) < settings->min_p)
        return 0;
    return exp_float((float)fmax((candidate.logit - peak) / settings->temperature, -100));
}

int sampler_pick(Sampler *sampler, float *logits) {
    for (int i = 0; i < sampler->adjusted_count; i++) {
        float *logit = &logits[sampler->adjusted[i].id];
        *logit = adjust(&sampler->settings, sampler->adjusted[i], *logit);
    }
    float peak;
    const Candidate *candidates = sampler->candidates;
    int count = filter(sampler, logits, &peak);
    if (count == 0)
        return -1;
    if (sampler->settings.temperature <= 0)
        return candidates[0].id;

    double total = 0;
    for (int i = 0; i < count; i++)
        total += weight_of(&sampler->settings, candidates[i], peak);
    double uniform = (double)(next_random(&sampler->random) >> 11) * 0x1p-53; // in [0, 1)
    double target = uniform * total, sum = 0;
    for (int i = 0; i < count; i++) {
        sum += weight_of(&sampler->settings, candidates[i], peak);
        if (sum > target)
            return candidates[i].id;
    }
    return candidates[0].id;
}

int sampler_guess(const Sampler *sampler, float *logits, int count, uint64_t *random) {
    Sampler copy = *sampler;
    copy.vocabulary = count;
    copy.random = *random;
    copy.mask = (Mask){0};
    int id = sampler_pick(&copy, logits);
    *random = copy.random;
    return id;
}

double log_sum_exp(const float *logits, int n) {
    Candidate best = {0};
    select_best(&best, 1, logits, n);
    double total = 0;
    for (int id = 0; id < n; id++)
        total += exp_float(logits[id] - best.logit);
    return best.logit + portable_log(total);
}
