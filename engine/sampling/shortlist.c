// Rows and hidden states are first turned by the same pseudo-random rotation, which keeps their dot
// products. Each row is scaled so that its rounding error is at right angles to it. Under a
// uniformly random rotation the rest of any hidden state then points in a uniformly random
// direction, whatever outliers the two have. So an estimate's error has a known deviation, and
// tails no heavier than a Gaussian's (Gao and Long, "RaBitQ", 2024, prove this for one-bit codes).
//
// The margin is thus a probability over the rotation: an error passes 6 deviations on one side once
// in 10^9 times. Every exact logit is also compared with its estimates, as a check.
#include "shortlist.h"

#include <float.h>
#include <math.h>
#include <stdatomic.h>

#define MARGIN 6.0F

enum {
    CHUNK = 1024,  // rows in a task
    MAX_TOP = 256, // for a longer range, the whole head is as fast
    SAMPLES = 256, // rows that the mean is taken from
    SEEDS = 4,     // exact logits computed for each place in the range, to find its lower threshold
};

// Pads a vector to the planes' width, and rotates it. `x` needs room for twice that width.
//
// A round flips random signs, mixes each element with seven others, and shifts each eighth of the
// result by a random distance. Four rounds can spread an element over 4,096 places, but in a
// pattern: a row with a few outliers is left with a few values, whose rounding errors line up with
// the hidden state. tests/core/test_outliers.c fails with four rounds; eight leave room to spare.
static void rotate(const Shortlist *shortlist, const Kernels *kernels, float *x) {
    size_t n = shortlist->planes[0].codes.columns, part = n / 8;
    float *mixed = x + n;
    memset(x + shortlist->lm_head->columns, 0, (n - shortlist->lm_head->columns) * sizeof *x);
    for (size_t round = 0; round < ROTATION_ROUNDS; round++) {
        kernels->hadamard8(mixed, x, shortlist->signs + round * n, (int)n);
        for (size_t k = 0; k < 8; k++) {
            size_t start = k * part, shift = shortlist->shifts[round][k];
            memcpy(x + start, mixed + start + shift, (part - shift) * sizeof *x);
            memcpy(x + start + part - shift, mixed + start, shift * sizeof *x);
        }
    }
}

static void choose_rotation(Shortlist *shortlist, int n) {
    uint64_t random = 0;
    for (int i = 0; i < ROTATION_ROUNDS * n; i++)
        shortlist->signs[i] = sqrtf(1.0F / 8) * (next_random(&random) & 1 ? 1.0F : -1.0F);
    for (int round = 0; round < ROTATION_ROUNDS; round++)
        for (int k = 0; k < 8; k++)
            shortlist->shifts[round][k] = (int)(next_random(&random) % (n / 8));
}

// ---- Building

typedef struct {
    const Shortlist *shortlist;
    const Kernels *kernels;
    float least_error; // covers the float rounding in the mean's share of a logit
    float *scratch;    // twice the width for each thread
    atomic_bool failed;
} Build;

static void read_row(Build *build, int row, float *weights) {
    const Matrix *lm_head = build->shortlist->lm_head;
    void *copy = weights + lm_head->columns;
    if (!matrix_copy_row(build->shortlist->file, lm_head, row, copy))
        atomic_store(&build->failed, true);
    decode_row(build->kernels, lm_head, copy, weights);
}

static void find_mean(Build *build) {
    const Shortlist *shortlist = build->shortlist;
    int n = shortlist->lm_head->columns;
    for (int64_t i = 0; i < SAMPLES; i++) {
        read_row(build, (int)(i * shortlist->lm_head->rows / SAMPLES), build->scratch);
        for (int c = 0; c < n; c++)
            shortlist->mean[c] += build->scratch[c] / SAMPLES;
    }
    build->least_error =
        sqrtf(build->kernels->dot_f32(shortlist->mean, shortlist->mean, n)) / 10000;
}

static void encode_row(const Build *build, int row, const float *weights, float *rest) {
    const Shortlist *shortlist = build->shortlist;
    const Kernels *kernels = build->kernels;
    int n = shortlist->planes[0].codes.columns;
    float length2 = kernels->dot_f32(weights, weights, n) + 1e-30F, rest2 = length2;
    memcpy(rest, weights, n * sizeof *rest);
    for (const Plane *plane = shortlist->planes; plane < shortlist->planes + 2; plane++) {
        // For Gaussian values, the best spacing of four levels is their deviation.
        plane->scales[row] = sqrtf(rest2 / (float)n);
        kernels->take_codes((uint8_t *)plane->codes.data + row * plane->codes.stride, rest, n,
                            plane->scales[row]);
        rest2 = kernels->dot_f32(rest, rest, n) + 1e-30F;
        // The hidden states that matter point along the row, so the error must be at right angles
        // to it.
        float overlap = kernels->dot_f32(rest, weights, n);
        float gain = length2 / (length2 - overlap);
        float error2 = gain * gain * (length2 - 2 * overlap + rest2) - length2;
        plane->gains[row] = gain;
        error2 = MAX(error2, length2 / 100); // see make_query
        plane->errors[row] = sqrtf(error2 / (float)n) + build->least_error;
    }
}

static void build_task(void *argument, int chunk, int thread) {
    Build *build = argument;
    const Shortlist *shortlist = build->shortlist;
    size_t n = shortlist->planes[0].codes.columns;
    float *weights = build->scratch + 2 * n * thread;
    for (int row = chunk * CHUNK; row < MIN((chunk + 1) * CHUNK, shortlist->lm_head->rows); row++) {
        read_row(build, row, weights);
        for (int c = 0; c < shortlist->lm_head->columns; c++)
            weights[c] -= shortlist->mean[c];
        rotate(shortlist, build->kernels, weights);
        encode_row(build, row, weights, weights + n);
    }
}

bool shortlist_build(Shortlist *shortlist, const Matrix *lm_head, const Kernels *kernels,
                     const Loader *loader, Error *error) {
    if (lm_head->layout != LAYOUT_FLOATS || lm_head->input.signs)
        return true;
    int n = ROUND_UP(lm_head->columns, GROUP), rows = lm_head->rows;
    Arena *arena = loader->arena;
    *shortlist = (Shortlist){loader->file, lm_head, .mean = arena_alloc(arena, n, sizeof(float)),
                             .signs = arena_alloc(arena, n, ROTATION_ROUNDS * sizeof(float))};
    for (Plane *plane = shortlist->planes; plane < shortlist->planes + 2; plane++)
        *plane = (Plane){
            .codes = {LAYOUT_ROWS, rows, n, n / 4, .data = arena_alloc(arena, rows + 1, n / 4)},
            .scales = arena_alloc(arena, rows, sizeof(float)),
            .gains = arena_alloc(arena, rows, sizeof(float)),
            .errors = arena_alloc(arena, rows, sizeof(float)),
        };
    if (arena->counts_only)
        return true;
    float *scratch = arena_alloc(arena, pool_threads(loader->pool), 2 * sizeof(float) * n);
    if (arena->failed)
        return FAIL_AS(MEMORY, error, "out of memory for the LM head's shortlist");

    choose_rotation(shortlist, n);
    Build build = {shortlist, kernels, .scratch = scratch};
    find_mean(&build);
    pool_for(loader->pool, DIVIDE_UP(rows, CHUNK), build_task, &build);
    return !atomic_load(&build.failed) || FAIL(error, "cannot read the head");
}

// ---- Multiplying a plane

// A hidden state, rotated and rounded to int8.
typedef struct {
    Activations x;
    float scale;  // the scale of x's integers
    float offset; // half the sum of x: matvec_rows uses code - 1, and a plane code - 1.5
    float base;   // the mean row's logit
    float margin; // an estimate is trusted to within this times its row's error
} Query;

// The query's integers go into the workspace, at one of FEW_TOKENS places.
static Query make_query(const Shortlist *shortlist, const Workspace *workspace, const float *hidden,
                        size_t slot) {
    const Kernels *kernels = workspace->cpu.kernels;
    int n = shortlist->planes[0].codes.columns, sum = 0;
    float *x = (float *)workspace->scratch, scale;
    int16_t *q = workspace->q + slot * n;
    uint8_t *prepared = workspace->prepared + slot * PREPARED_ROWS_SIZE(n);
    memcpy(x, hidden, shortlist->lm_head->columns * sizeof *x);
    rotate(shortlist, kernels, x);
    kernels->quantize(q, &scale, x, n, n, TERNARY_LIMIT);
    if (kernels->prepare_rows)
        kernels->prepare_rows(prepared, q, n);
    for (int i = 0; i < n; i++)
        sum += q[i];
    return (Query){
        .x = {q, NULL, prepared},
        .scale = scale,
        .offset = (float)sum / 2,
        .base = kernels->dot_f32(shortlist->mean, hidden, shortlist->lm_head->columns),
        // Rounding adds a variance of scale^2 / 12 an element, which meets the whole row, and that
        // is at most 10 times its error.
        .margin = MARGIN * sqrtf(kernels->dot_f32(x, x, n) + 10 * (float)n * scale * scale),
    };
}

// One plane's share of an estimate, before the gain.
static float plane_product(const Plane *plane, const Query *query, int row, int32_t sum) {
    return ((float)sum - query->offset) * (plane->scales[row] * query->scale);
}

// Multiplies the listed rows of a plane. The list needs room for LOOKAHEAD more.
static void multiply_plane(int32_t *sums, const Workspace *workspace, const Plane *plane, int *rows,
                           int count, const Activations *x, int queries) {
    for (int i = count; count > 0 && i < count + LOOKAHEAD; i++)
        rows[i] = MIN(rows[i - 1] + 1, plane->codes.rows - 1);
    workspace->cpu.kernels->matvec_rows(sums, &plane->codes, rows, count, x, queries);
}

static int list_chunk(const Shortlist *shortlist, int chunk, int rows[CHUNK]) {
    for (int i = 0; i < CHUNK; i++)
        rows[i] = chunk * CHUNK + i;
    return MIN(CHUNK, shortlist->lm_head->rows - chunk * CHUNK);
}

// ---- Estimating: one pass over the first plane serves a few hidden states.

typedef struct {
    const Shortlist *shortlist;
    const Workspace *workspace;
    Query queries[FEW_TOKENS];
    Activations x[FEW_TOKENS];
    int count;
    float *estimates;
} Estimation;

static void estimate_task(void *argument, int chunk, int thread) {
    const Estimation *e = argument;
    const Plane *plane = &e->shortlist->planes[0];
    int32_t *sums = (int32_t *)(e->workspace->scratch + (size_t)thread * THREAD_SCRATCH);
    int rows[CHUNK + LOOKAHEAD], count = list_chunk(e->shortlist, chunk, rows);
    multiply_plane(sums, e->workspace, plane, rows, count, e->x, e->count);
    for (int t = 0; t < e->count; t++, sums += count) {
        float *restrict estimates = e->estimates + (size_t)t * plane->codes.rows;
        for (int i = 0, row = rows[0]; i < count; i++, row++)
            estimates[row] = plane_product(plane, &e->queries[t], row, sums[i]);
    }
}

bool shortlist_serves(const Shortlist *shortlist, const CandidateRange *range) {
    return shortlist->lm_head && range->top > 0 && range->top <= MAX_TOP;
}

void shortlist_estimate(const Shortlist *shortlist, Workspace *workspace, const float *hidden,
                        int count, float *estimates) {
    const Matrix *lm_head = shortlist->lm_head;
    Estimation e = {shortlist, workspace, .count = count, .estimates = estimates};
    for (size_t t = 0; t < (size_t)count; t++) {
        e.queries[t] = make_query(shortlist, workspace, hidden + t * lm_head->columns, t);
        e.x[t] = e.queries[t].x;
    }
    pool_for(workspace->cpu.pool, DIVIDE_UP(lm_head->rows, CHUNK), estimate_task, &e);
    workspace->bytes_read += (uint64_t)lm_head->rows * shortlist->planes[0].codes.stride;
}

// ---- Searching for one hidden state's shortlist

typedef struct {
    const Shortlist *shortlist;
    Workspace *workspace;
    const float *hidden;
    const CandidateRange *range;
    Query query;
    float threshold; // no logit below this is in range
    float *logits;   // a row holds its estimate before the gain, until it is dropped or exact
    Candidate seeds[SEEDS * MAX_TOP];
    atomic_int refined, exact; // rows, for the benchmark
    atomic_bool failed;
} Search;

static float estimate(const Search *search, const Plane *plane, int row) {
    return search->query.base + search->logits[row] * plane->gains[row];
}

static void check_estimate(Search *search, const Plane *plane, int row, float exact) {
    if (!(fabsf(exact - estimate(search, plane, row)) <= plane->errors[row] * search->query.margin))
        atomic_store(&search->failed, true);
}

// Drops the rows that are out of range from the list, and returns how many remain. A NaN remains.
// Which rows remain cannot be predicted, so the loop has no branch: indexing a pair chooses between
// a dropped logit and the present one.
static int keep_in_range(const Search *search, const Plane *plane, int *rows, int count) {
    int kept = 0;
    for (int i = 0; i < count; i++) {
        int row = rows[i];
        float most = estimate(search, plane, row) + plane->errors[row] * search->query.margin;
        bool remains = !(most < search->threshold);
        search->logits[row] = (float[]){-INFINITY, search->logits[row]}[remains];
        rows[kept] = row;
        kept += remains;
    }
    return kept;
}

// A copied row leaves no page of the head resident, but costs a system call.
static float exact_logit(Search *search, int row, bool copy, int thread) {
    const Matrix *lm_head = search->shortlist->lm_head;
    const uint8_t *weights = lm_head->data + row * lm_head->stride;
    uint8_t *buffer = search->workspace->scratch + (size_t)thread * THREAD_SCRATCH;
    if (copy && matrix_copy_row(search->shortlist->file, lm_head, row, buffer))
        weights = buffer;
    float logit = dot_floats(search->workspace->cpu.kernels, lm_head, weights, search->hidden,
                             (float *)buffer + lm_head->columns);
    if (!isfinite(logit))
        atomic_store(&search->failed, true);
    return logit;
}

static void seed_task(void *argument, int index, int thread) {
    Search *search = argument;
    Candidate *seed = &search->seeds[index];
    seed->logit = exact_logit(search, seed->id, true, thread);
    check_estimate(search, &search->shortlist->planes[0], seed->id, seed->logit);
}

static void adjusted_task(void *argument, int index, int thread) {
    Search *search = argument;
    int row = search->range->adjusted[index].id;
    search->logits[row] = exact_logit(search, row, true, thread);
}

static void refine_task(void *argument, int chunk, int thread) {
    Search *search = argument;
    const Plane *coarse = &search->shortlist->planes[0], *fine = coarse + 1;
    int rows[CHUNK + LOOKAHEAD], count = list_chunk(search->shortlist, chunk, rows);
    count = keep_in_range(search, coarse, rows, count);
    atomic_fetch_add(&search->refined, count);
    int32_t sums[CHUNK];
    multiply_plane(sums, search->workspace, fine, rows, count, &search->query.x, 1);
    for (int i = 0; i < count; i++)
        search->logits[rows[i]] += plane_product(fine, &search->query, rows[i], sums[i]);
    count = keep_in_range(search, fine, rows, count);
    atomic_fetch_add(&search->exact, count);
    for (int i = 0; i < count; i++) {
        float exact = exact_logit(search, rows[i], count < CHUNK / 4, thread);
        check_estimate(search, fine, rows[i], exact);
        search->logits[rows[i]] = exact;
    }
}

// A mask can leave the threshold so low that most rows are above it, so those that it refuses must
// go before any more is spent on them. It serves one thread at a time.
static void drop_masked(Search *search) {
    Mask mask = search->range->mask;
    for (int chunk = 0; chunk * CHUNK < search->shortlist->lm_head->rows; chunk++) {
        int rows[CHUNK], count = list_chunk(search->shortlist, chunk, rows);
        count = keep_in_range(search, &search->shortlist->planes[0], rows, count);
        for (int i = 0; i < count; i++)
            if (!mask.allows(mask.user, rows[i]))
                search->logits[rows[i]] = -INFINITY;
    }
}

bool shortlist_search(const Shortlist *shortlist, Workspace *workspace, const float *hidden,
                      const CandidateRange *range, float *logits) {
    Pool *pool = workspace->cpu.pool;
    int rows = shortlist->lm_head->rows, chunks = DIVIDE_UP(rows, CHUNK);
    Search search = {
        shortlist,       workspace, hidden, range, make_query(shortlist, workspace, hidden, 0),
        .logits = logits};
    for (int i = 0; i < range->adjusted_count; i++)
        logits[range->adjusted[i].id] = -INFINITY; // these take no part in the search

    // The k-th best logit of any subset is a lower bound on the true k-th best, so it is a safe
    // threshold.
    int seeds = select_allowed(search.seeds, SEEDS * range->top, logits, rows, range->mask);
    pool_for(pool, seeds, seed_task, &search);
    sort_best_first(search.seeds, seeds);
    search.threshold =
        seeds < range->top ? -FLT_MAX : search.seeds[range->top - 1].logit - range->gap;

    if (range->mask.allows)
        drop_masked(&search);
    pool_for(pool, chunks, refine_task, &search);
    pool_for(pool, range->adjusted_count, adjusted_task, &search);
    workspace->bytes_read +=
        (uint64_t)atomic_load(&search.refined) * shortlist->planes[0].codes.stride +
        (uint64_t)(seeds + atomic_load(&search.exact) + range->adjusted_count) *
            shortlist->lm_head->stride;
    // The seeds that set the threshold are in range, so dropping one shows a wrong estimate.
    for (int i = 0; i < MIN(range->top, seeds); i++)
        if (logits[search.seeds[i].id] != search.seeds[i].logit)
            return false;
    return !atomic_load(&search.failed);
}
