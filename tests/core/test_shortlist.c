// The LM head's shortlist against the whole head, on heads and states that are hard to estimate.
#include "base/maths.h"
#include "engine/sampling/shortlist.h"
#include "tests/helpers/test.h"

enum {
    ROWS = 5003,
    COLUMNS = 336, // not a multiple of 128, so it is padded
    STATES = 12,
};

typedef enum {
    PLAIN,
    OUTLIERS,     // a few columns, and a few rows, are far larger than the rest
    COMMON_MEAN,  // all rows share a large part
    NEAR_TWINS,   // rows differ by less than the estimates can tell, or not at all
    MOSTLY_ZEROS, // sparse rows, and rows of zeros
    KINDS,
} Kind;

static float weights[ROWS][COLUMNS];

static struct {
    Arena arena;
    File file;
    Cpu cpu;
    Matrix head;
    Shortlist shortlist;
    Workspace workspace;
    float state[COLUMNS], whole[ROWS], shortlisted[ROWS];
} s;

static float make_weight(Kind kind, int row, int column) {
    float weight = gaussian() / 8;
    if (kind == OUTLIERS)
        return weight * (column % 100 == 7 ? 12.0F : 1.0F) * (row % 500 == 3 ? 5.0F : 1.0F);
    if (kind == COMMON_MEAN && row > 0)
        return weight + 3 * weights[0][column];
    if (kind == NEAR_TWINS && row >= 100)
        return weights[row % 100][column] + (row % 7 ? weight / 100 : 0);
    if (kind == MOSTLY_ZEROS)
        return row % 5 == 0 || random_bits() % 8 ? 0 : 3 * weight;
    return weight;
}

static void make_head(Kind kind) {
    for (int row = 0; row < ROWS; row++)
        for (int column = 0; column < COLUMNS; column++)
            weights[row][column] = make_weight(kind, row, column);
}

static void build(void) {
    Error error;
    arena_free(&s.arena);
    GgufTensor tensor = {.type = TENSOR_F32, .shape = {COLUMNS, ROWS, 1, 1}};
    s.file.data = (const uint8_t *)weights;
    Loader loader = {&s.file, &s.arena, .pool = s.cpu.pool};
    workspace_init(&s.workspace, s.cpu, 1, COLUMNS, &s.arena);
    CHECK(matrix_load(&s.head, &tensor, USE_DENSE, &loader, &error));
    CHECK(shortlist_build(&s.shortlist, &s.head, s.cpu.kernels, &loader, &error));
}

// As in a trained model, most states lean towards one row; some have an outlier too.
static void make_state(int number) {
    const float *favourite = weights[random_bits() % ROWS];
    for (int i = 0; i < COLUMNS; i++)
        s.state[i] = gaussian() + favourite[i] * (float)(number % 3);
    if (number % 4 == 0)
        s.state[random_bits() % COLUMNS] = 20;
    matmul(&s.workspace, s.state, 1, &(Product){&s.head, s.whole, NULL}, 1);
}

static bool run_shortlist(CandidateRange range) {
    if (!shortlist_serves(&s.shortlist, &range))
        return false;
    shortlist_estimate(&s.shortlist, &s.workspace, s.state, 1, s.shortlisted);
    return shortlist_search(&s.shortlist, &s.workspace, s.state, &range, s.shortlisted);
}

// Returns the number of rows that the shortlist skipped.
static int check_range(CandidateRange range) {
    int skipped = 0;
    if (!run_shortlist(range))
        return 0;
    for (int row = 0; row < ROWS; row++) {
        skipped += s.shortlisted[row] == -INFINITY;
        CHECK(s.shortlisted[row] == -INFINITY || s.shortlisted[row] == s.whole[row]);
    }
    // No skipped row may be among the best, so count those that beat the best of them.
    float best_skipped = -INFINITY;
    for (int row = 0; row < ROWS; row++)
        if (s.shortlisted[row] == -INFINITY)
            best_skipped = MAX(best_skipped, s.whole[row]);
    int better = 0;
    for (int row = 0; row < ROWS; row++)
        better += s.whole[row] - range.gap > best_skipped;
    CHECKF(better >= range.top, "only %d of %d are above a skipped row", better, range.top);
    for (int i = 0; i < range.adjusted_count; i++)
        CHECK(s.shortlisted[range.adjusted[i].id] == s.whole[range.adjusted[i].id]);
    return skipped;
}

static void every_row_in_range_is_exact(void) {
    static const Adjustment three[] = {{.id = 0}, {.id = 77}, {.id = ROWS - 1}};
    static const CandidateRange ranges[] = {{.top = 1},
                                            {.top = 40},
                                            {.top = 1, .gap = 3},
                                            {.top = 9, .adjusted = three, .adjusted_count = 3}};
    for (Kind kind = PLAIN; kind < KINDS; kind++) {
        make_head(kind);
        build();
        int skipped = 0;
        for (int number = 0; number < STATES; number++) {
            make_state(number);
            for (size_t i = 0; i < COUNT(ranges); i++)
                skipped += check_range(ranges[i]);
        }
        CHECKF(skipped > ROWS / 2 * STATES * (int)COUNT(ranges), "kind %d: few skipped", kind);
    }
}

static void check_same_picks(Sampling sampling, bool shortcut) {
    Sampler whole, shortlisted;
    int history[70];
    sampling.penalty_window = 64;
    for (int i = 0; i < 2; i++) {
        Sampler *sampler = i ? &whole : &shortlisted;
        sampler_init(sampler, ROWS, &s.arena);
        sampler_start(sampler, sampling);
        sampler_add_bias(sampler, 7, 3);
        sampler_add_bias(sampler, 8, -INFINITY);
    }
    make_state(0); // the same state again and again, so that the penalty decides
    for (int step = 0; step < 70; step++) {
        float logits[ROWS];
        memcpy(logits, s.whole, sizeof logits);
        int expected = sampler_pick(&whole, logits);
        if (!CHECK(run_shortlist(sampler_candidate_range(&shortlisted)) == shortcut) || !shortcut)
            return;
        CHECK(sampler_pick(&shortlisted, s.shortlisted) == expected);
        history[step] = step % 2 ? expected : (int)(random_bits() % ROWS);
        sampler_set_history(&whole, history, step + 1);
        sampler_set_history(&shortlisted, history, step + 1);
    }
}

static void every_sampler_picks_the_same(void) {
    make_head(PLAIN);
    build();
    // Temperature, top-k, top-p, min-p and the repeat penalty.
    static const double settings[][5] = {
        {0, 40, 1, 0, 1},  {0.8, 40, 0.95, 0.05, 1}, {9, 40, 1, 0, 1},   {9, 0, 1, 0.001, 1},
        {0, 40, 1, 0, 50}, {9, 5, 0.9, 0, 50},       {1, 5, 1, 0, 0.05}, {9, 0, 1, 0.1, 50},
    };
    for (size_t i = 0; i < COUNT(settings); i++) {
        const double *x = settings[i];
        check_same_picks((Sampling){x[0], (int)x[1], x[2], x[3], x[4], .seed = i}, true);
    }
    // These depend on every logit.
    check_same_picks((Sampling){1, 0, 0.9, 0.05, .repeat_penalty = 1}, false);
    check_same_picks((Sampling){1, 0, 1, 0, .repeat_penalty = 1}, false);
}

static void scale_errors(float factor) {
    for (int row = 0; row < ROWS; row++)
        s.shortlist.planes[1].errors[row] *= factor;
}

// With an endless gap every estimate is checked. The worst of 5,000 Gaussian errors is between 2.7
// and 5.4 deviations, so the check must pass at 0.9 of the margin of 6, and fail at 0.45.
static void errors_are_as_predicted_and_are_checked(void) {
    for (Kind kind = PLAIN; kind <= COMMON_MEAN; kind++) {
        make_head(kind);
        build();
        scale_errors(0.9F);
        for (int number = 0; number < 4; number++) {
            make_state(number);
            CHECKF(run_shortlist((CandidateRange){.top = 1, .gap = 1e9F}), "kind %d, state %d",
                   kind, number);
        }
        scale_errors(0.5F);
        make_state(3);
        CHECKF(!run_shortlist((CandidateRange){.top = 1, .gap = 1e9F}), "kind %d", kind);
    }
}

// A first plane that is wrong drops every row, so no exact logit is left to check the second.
static void a_wrong_first_plane_means_the_whole_head(void) {
    make_head(PLAIN);
    build();
    make_state(1);
    CHECK(run_shortlist((CandidateRange){.top = 1}));
    for (int row = 0; row < ROWS; row++)
        s.shortlist.planes[0].gains[row] = s.shortlist.planes[0].errors[row] = 1e-6F;
    CHECK(!run_shortlist((CandidateRange){.top = 1}));
}

// The best row passes the first plane's check, and is then dropped before the second can check it.
static void a_lost_row_means_the_whole_head(void) {
    make_head(PLAIN);
    build();
    make_state(2);
    int best = 0;
    for (int row = 0; row < ROWS; row++)
        best = s.whole[row] > s.whole[best] ? row : best;
    CHECK(run_shortlist((CandidateRange){.top = 1}));
    s.shortlist.planes[1].gains[best] = 0;
    CHECK(!run_shortlist((CandidateRange){.top = 1}));
}

static void damaged_weights_are_not_skipped(void) {
    make_head(PLAIN);
    weights[1234][5] = NAN;
    build();
    make_state(0);
    CHECK(!run_shortlist((CandidateRange){.top = 1}));
}

int main(void) {
    Error error;
    s.cpu = (Cpu){kernels_choose(NULL, &error), pool_create(3, &error)};
    RUN(every_row_in_range_is_exact);
    RUN(every_sampler_picks_the_same);
    RUN(errors_are_as_predicted_and_are_checked);
    RUN(a_wrong_first_plane_means_the_whole_head);
    RUN(a_lost_row_means_the_whole_head);
    RUN(damaged_weights_are_not_skipped);
    arena_free(&s.arena);
    pool_destroy(s.cpu.pool);
    return failed_tests > 0;
}
