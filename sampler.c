// Sums run in a fixed order and use our own exponential, so a seed gives the same text everywhere.
#include "sampler.h"

#include "kernels/maths.h"

bool sampling_check(const Sampling *s, Error *error) {
    bool ok = s->temperature >= 0 && s->temperature <= 1000 && s->top_p >= 0 && s->top_p <= 1 &&
              s->min_p >= 0 && s->min_p <= 1 && s->repeat_penalty >= 0.01 &&
              s->repeat_penalty <= 100;
    return ok ||
           FAIL(error, "impossible sampling: temperature %g, top-p %g, min-p %g, repeat penalty %g",
                s->temperature, s->top_p, s->min_p, s->repeat_penalty);
}

bool sampling_of_file(Sampling *s, const Gguf *gguf, Error *error) {
    *s = DEFAULT_SAMPLING;
    int64_t top_k = s->top_k;
    bool ok = gguf_int(gguf, "general.sampling.top_k", &top_k, error) &&
              gguf_float(gguf, "general.sampling.temp", &s->temperature, error) &&
              gguf_float(gguf, "general.sampling.top_p", &s->top_p, error) &&
              gguf_float(gguf, "general.sampling.min_p", &s->min_p, error) &&
              gguf_float(gguf, "general.sampling.penalty_repeat", &s->repeat_penalty, error);
    s->top_k = top_k > 0 && top_k <= INT32_MAX ? (int)top_k : 0;
    return ok && sampling_check(s, error);
}

void sampler_init(Sampler *sampler, Sampling settings, const Tokenizer *tokenizer, int vocabulary,
                  Arena *arena) {
    sampler->vocabulary = vocabulary;
    sampler->candidates = arena_alloc(arena, vocabulary, sizeof(Candidate));
    sampler_start(sampler, settings, tokenizer);
}

void sampler_start(Sampler *sampler, Sampling settings, const Tokenizer *tokenizer) {
    int vocabulary = sampler->vocabulary;
    if (settings.top_k >= vocabulary)
        settings.top_k = 0;
    if (settings.temperature <= 0)
        settings.top_k = 1;
    *sampler = (Sampler){
        .settings = settings,
        .vocabulary = vocabulary,
        .random = settings.seed,
        .candidates = sampler->candidates,
    };
    for (int id = 0; settings.ignore_eos && id < vocabulary; id++)
        if (tokenizer_is_stop(tokenizer, id) && sampler->banned_count < MAX_BANNED)
            sampler->banned[sampler->banned_count++] = id;
}

void sampler_accept(Sampler *sampler, int id) {
    sampler->recent[sampler->seen++ % PENALTY_WINDOW] = id;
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

int select_best(Candidate *best, int count, const float *values, int n) {
    int found = 0, id = 0;
    for (; id < n && found < count; id++)
        if (values[id] > -INFINITY)
            best[found++] = (Candidate){values[id], id};
    make_heap(best, found);
    for (; id < n; id++)
        if (values[id] > best[0].logit)
            sift_down(best, found, 0, (Candidate){values[id], id});
    sort_best_first(best, found);
    return found;
}

// ---- Sampling

// The tokens to which the repeat penalty applies, each once.
static int list_penalized(const Sampler *sampler, int ids[PENALTY_WINDOW]) {
    int count = 0, recent = (int)MIN(sampler->seen, PENALTY_WINDOW);
    for (int i = 0; i < recent && sampler->settings.repeat_penalty != 1; i++) {
        bool listed = false;
        for (int j = 0; j < count; j++)
            listed |= ids[j] == sampler->recent[i];
        if (!listed)
            ids[count++] = sampler->recent[i];
    }
    return count;
}

static void penalize(const Sampler *sampler, float *logits) {
    int ids[PENALTY_WINDOW], count = list_penalized(sampler, ids);
    float penalty = (float)sampler->settings.repeat_penalty;
    for (int i = 0; i < count; i++) {
        float *logit = &logits[ids[i]];
        *logit = *logit > 0 ? *logit / penalty : *logit * penalty;
    }
    for (int i = 0; i < sampler->banned_count; i++)
        logits[sampler->banned[i]] = -INFINITY;
}

// Each penalized or banned token may make room for one more. Top-p without top-k depends on the
// sum over all tokens.
Reach sampler_reach(const Sampler *sampler) {
    const Sampling *settings = &sampler->settings;
    Reach reach = {0};
    reach.id_count = list_penalized(sampler, reach.ids);
    int displaced = reach.id_count + sampler->banned_count;
    if (settings->top_k > 0) {
        reach.top = settings->top_k + displaced;
    } else if (settings->top_p >= 1 && settings->min_p > 0) {
        reach.top = 1 + displaced;
        reach.gap = 0.01F - (float)exact_log(settings->min_p); // a little more, for rounding
    }
    return reach;
}

// The best candidates that together have `share` of the probability, in which `total` is all of it.
static int keep_top_p(const Candidate *sorted, int count, double share, double total) {
    int kept = 0;
    for (double sum = 0; kept < count && (kept == 0 || sum < share * total); kept++)
        sum += exp_float(sorted[kept].logit - sorted[0].logit);
    return kept;
}

// Leaves the tokens that pass top-k and top-p in sampler->candidates, and returns their number.
static int filter(Sampler *sampler, const float *logits, float *peak) {
    const Sampling *settings = &sampler->settings;
    Candidate *candidates = sampler->candidates;
    int count = select_best(candidates, MAX(settings->top_k, 1), logits, sampler->vocabulary);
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
            float odds = exp_float(logits[id] - *peak);
            total += odds;
            if (odds >= cutoff && logits[id] > -INFINITY)
                candidates[count++] = (Candidate){logits[id], id};
        }
        if (settings->top_p < 1)
            sort_best_first(candidates, count);
    }
    return settings->top_p < 1 ? keep_top_p(candidates, count, settings->top_p, total) : count;
}

// From 0 up to but not including 1.
static double uniform(Sampler *sampler) {
    return (double)(next_random(&sampler->random) >> 11) * 0x1p-53;
}

// A candidate's chance, relative to the best one's; 0 if it fails min-p.
static double weight_of(const Sampling *settings, Candidate candidate, float peak) {
    if (exp_float(candidate.logit - peak) < settings->min_p)
        return 0;
    return exp_float((float)fmax((candidate.logit - peak) / settings->temperature, -100));
}

int sampler_pick(Sampler *sampler, float *logits) {
    penalize(sampler, logits);
    float peak;
    const Candidate *candidates = sampler->candidates;
    int count = filter(sampler, logits, &peak);
    if (sampler->settings.temperature <= 0)
        return candidates[0].id;

    double total = 0;
    for (int i = 0; i < count; i++)
        total += weight_of(&sampler->settings, candidates[i], peak);
    double target = uniform(sampler) * total, sum = 0;
    for (int i = 0; i < count; i++) {
        sum += weight_of(&sampler->settings, candidates[i], peak);
        if (sum > target)
            return candidates[i].id;
    }
    return candidates[0].id;
}
