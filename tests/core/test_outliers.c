// The LM head's shortlist on seeded heads with outlier columns and heavy tails, as trained models
// have. With THOROUGH=1 there are 1,200 heads.
#include "base/maths.h"
#include "engine/sampling/shortlist.h"
#include "tests/helpers/test.h"

enum {
    ROWS = 3000,
    MAX_WIDTH = 2560,
    STATES = 6,
    NOISE = 1 << 20,
};

typedef struct {
    int width, outlier_count, outliers[8];
    float factor;
    int every;       // the outliers are in one row of this many
    bool same_sizes; // they are one size, which gives a rotation the most to hide
    bool heavy_tails;
} Recipe;

static float weights[ROWS * MAX_WIDTH], gaussians[NOISE], heavy[NOISE];
static int trials, whole_heads;
static uint64_t bytes_read, bytes_in_all;

static int between(int least, int most) {
    return least + (int)(random_bits() % (uint32_t)(most - least + 1));
}

// Student's t with two degrees of freedom has no finite variance.
static void make_noise(void) {
    for (int i = 0; i < NOISE; i++) {
        float a = gaussian(), b = gaussian();
        gaussians[i] = gaussian();
        heavy[i] = gaussian() / sqrtf((a * a + b * b) / 2 + 1e-6F);
    }
}

static Recipe make_recipe(int number) {
    Recipe recipe = {
        .width = number % 3 == 0 ? 256 << between(0, 3) : LANES * between(16, MAX_WIDTH / LANES),
        .outlier_count = between(1, 8),
        .factor = 30 * exp_float((float)between(0, 350) / 100), // up to 1,000
        .every = number % 4 == 3 ? 1000 : 1,
        .same_sizes = number % 5 == 1,
        .heavy_tails = number % 7 < 2,
    };
    if (number % 16 == 2)
        recipe.width = MAX_WIDTH;
    for (int i = 0; i < recipe.outlier_count; i++) // some side by side, and some a power of 2 apart
        recipe.outliers[i] = number % 11 < 2 ? i << number % 6 : between(0, recipe.width - 1);
    return recipe;
}

static void make_vector(float *x, const Recipe *recipe, bool with_outliers, float scale) {
    const float *noise = (recipe->heavy_tails ? heavy : gaussians) + between(0, NOISE - MAX_WIDTH);
    for (int c = 0; c < recipe->width; c++)
        x[c] = noise[c] * scale;
    for (int i = 0; with_outliers && i < recipe->outlier_count; i++) {
        int c = recipe->outliers[i];
        x[c] = (recipe->same_sizes ? copysignf(1, noise[c]) : noise[c]) * scale * recipe->factor;
    }
}

// Most states have the head's outliers. Some also point along a row, as a sure model's do.
static void make_state(float *state, const Recipe *recipe, int number) {
    make_vector(state, recipe, number > 0, number % 2 ? 1 : 1 / recipe->factor);
    const float *row = weights + (size_t)between(0, 2) * 1000 * recipe->width;
    for (int c = 0; number > 3 && c < recipe->width; c++)
        state[c] += 50 * row[c];
}

// Beyond the pick itself, every token that could have been picked must have its exact logit.
static void check_sampling(const Shortlist *shortlist, Workspace *workspace, const float *state,
                           const float *whole, Sampler *sampler, Sampling sampling) {
    float logits[2][ROWS];
    Candidate best[40];
    memcpy(logits[0], whole, sizeof logits[0]);
    sampler_start(sampler, sampling);
    CandidateRange range = sampler_candidate_range(sampler);
    int expected = sampler_pick(sampler, logits[0]);
    trials++;
    shortlist_estimate(shortlist, workspace, state, 1, logits[1]);
    if (!shortlist_search(shortlist, workspace, state, &range, logits[1])) {
        whole_heads++;
        return;
    }
    select_best(best, range.top, whole, ROWS);
    for (int row = 0; row < ROWS; row++)
        if (whole[row] >= best[range.top - 1].logit - range.gap)
            CHECKF(logits[1][row] == whole[row], "trial %d, row %d", trials, row);
    sampler_start(sampler, sampling);
    CHECKF(sampler_pick(sampler, logits[1]) == expected, "trial %d", trials);
}

static void check_head(Cpu cpu, int number) {
    static const Sampling samplings[] = {
        {.top_p = 1, .repeat_penalty = 1},
        {.temperature = 5, .top_k = 40, .top_p = 1, .repeat_penalty = 1},
        {.temperature = 5, .top_p = 1, .min_p = 0.02, .repeat_penalty = 1},
    };
    Recipe recipe = make_recipe(number);
    for (size_t row = 0; row < ROWS; row++)
        make_vector(weights + row * recipe.width, &recipe, row % recipe.every == 0, 0.05F);
    GgufTensor tensor = {.type = TENSOR_F32, .shape = {recipe.width, ROWS, 1, 1}};
    Arena arena = {0};
    Loader loader = {&(File){.data = (const uint8_t *)weights}, &arena, .pool = cpu.pool};
    Error error;
    Matrix head;
    Shortlist shortlist;
    Workspace workspace;
    Sampler sampler;
    workspace_init(&workspace, cpu, 1, MAX_WIDTH, &arena);
    sampler_init(&sampler, ROWS, &arena);
    CHECK(matrix_load(&head, &tensor, USE_DENSE, &loader, &error) &&
          shortlist_build(&shortlist, &head, cpu.kernels, &loader, &error));
    for (int i = 0; i < STATES; i++) {
        float state[MAX_WIDTH], whole[ROWS], all[ROWS];
        make_state(state, &recipe, i);
        matmul(&workspace, state, 1, &(Product){&head, whole, NULL}, 1);
        workspace.bytes_read = 0;
        for (size_t k = 0; k < COUNT(samplings); k++)
            check_sampling(&shortlist, &workspace, state, whole, &sampler, samplings[k]);
        bytes_read += workspace.bytes_read;
        bytes_in_all += COUNT(samplings) * ROWS * head.stride;
        // With an endless gap, every row's estimate is checked against its margin.
        shortlist_estimate(&shortlist, &workspace, state, 1, all);
        CHECKF(shortlist_search(&shortlist, &workspace, state,
                                &(CandidateRange){.top = 1, .gap = INFINITY}, all),
               "head %d, state %d: an error passed its margin", number, i);
    }
    arena_free(&arena);
}

static void outliers_change_no_pick_and_break_no_margin(void) {
    Error error;
    Cpu cpu = {kernels_choose(NULL, &error), pool_create(2, &error)};
    int heads = getenv("THOROUGH") ? 1200 : 8;
    make_noise();
    for (int number = 0; number < heads; number++)
        check_head(cpu, number);
    pool_destroy(cpu.pool);
    CHECKF(whole_heads == 0, "%d of %d picks needed the whole head", whole_heads, trials);
    CHECK(bytes_read < bytes_in_all / 2);
    if (getenv("THOROUGH"))
        printf("  %d heads, %d picks, %.0f%% of the bytes read\n", heads, trials,
               100.0 * (double)bytes_read / (double)bytes_in_all);
}

int main(void) {
    RUN(outliers_change_no_pick_and_break_no_margin);
    return failed_tests > 0;
}
