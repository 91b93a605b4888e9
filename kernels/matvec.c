// Divides the work of the matvec kernels among the threads: for decode, for drafts, for a few
// sequences at once, and for short prompts.
#include "job.h"

_Static_assert((MAX_COLUMNS + 4 * PANEL) * sizeof(int32_t) * FEW_TOKENS <= THREAD_SCRATCH &&
                   PREPARED_SIGNS_SIZE(4 * MAX_COLUMNS) <= THREAD_SCRATCH,
               "a thread's scratch memory must hold the sums of a few tokens, or one's tables");

// The current tokens. `prepared` is where they were prepared, or NULL.
static void list_tokens(const Job *job, Activations x[FEW_TOKENS], const uint8_t *prepared) {
    for (int t = 0; t < job->tokens; t++)
        x[t] = (Activations){q_of(job, job->first + t), steps_of(job, job->first + t),
                             prepared ? prepared + t * prepared_size(job) : NULL};
}

// ---- LAYOUT_ROWS and LAYOUT_SIGNS: a task is one panel.

enum { LISTED_ROWS = PANEL + 2 * LOOKAHEAD };

// Lists a panel's rows, except those whose gate is closed (<= 0) for all the tokens, and returns
// how many there are. The list goes on into the next panel, for the kernel to prefetch.
static int list_rows(const Job *job, const Product *product, int first, int rows[LISTED_ROWS]) {
    const Matrix *matrix = product->matrix;
    int span = MIN(LISTED_ROWS, matrix->rows - first), is_open[LISTED_ROWS];
    for (int i = 0; i < span; i++)
        is_open[i] = !product->gate;
    for (int t = job->first; product->gate && t < job->first + job->tokens; t++) {
        const float *gate = product->gate + (size_t)t * matrix->rows + first;
        for (int i = 0; i < span; i++)
            is_open[i] |= !(gate[i] <= 0);
    }
    int listed = 0, in_panel = 0;
    for (int i = 0; i < span; i++) {
        rows[listed] = first + i;
        listed += is_open[i];
        in_panel = i < PANEL ? listed : in_panel;
    }
    while (listed < in_panel + LOOKAHEAD)
        rows[listed++] = first + span - 1;
    return in_panel;
}

static void multiply_rows(const Job *job, const Product *product, int row, const Activations *x) {
    const Matrix *matrix = product->matrix;
    int wanted[LISTED_ROWS], count = list_rows(job, product, row, wanted);
    int32_t sums[FEW_TOKENS * PANEL];
    job->kernels->matvec_rows(sums, matrix, wanted, count, x, job->tokens);
    for (int t = 0; t < job->tokens; t++) {
        float *out = product->out + (size_t)(job->first + t) * matrix->rows;
        float scale = matrix->scale * x[t].steps[0];
        for (int i = 0; i < count; i++)
            out[wanted[i]] = (float)sums[t * count + i] * scale;
    }
}

static void multiply_signs(const Job *job, const Product *product, int row, const Activations *x) {
    const Matrix *matrix = product->matrix;
    const uint8_t *blocks = matrix->data + row / PANEL * matrix->stride;
    float results[FEW_TOKENS * PANEL];
    job->kernels->matvec_signs(results, (const SignBlock *)blocks, job->columns / GROUP, x,
                               job->tokens);
    store_results(job, (Panel){matrix, row, product->out + (size_t)job->first * matrix->rows},
                  results);
}

// Each thread prepares the activations for itself, because that is faster than reading them from
// another core's cache.
static void panel_task(void *argument, int panel, int thread) {
    const Job *job = argument;
    uint8_t *prepared = scratch_of(job, thread);
    if (!job->is_prepared[thread]) {
        job->is_prepared[thread] = true;
        for (int i = 0; i < job->tokens; i++)
            prepare(job, prepared, i);
    }
    Activations x[FEW_TOKENS];
    list_tokens(job, x, prepared);
    int row;
    const Product *product = find_panel(job, panel, &row);
    if (job->layout == LAYOUT_ROWS)
        multiply_rows(job, product, row, x);
    else
        multiply_signs(job, product, row, x);
}

// The products share one parallel loop, except that a gated one waits for those before it.
static void multiply_panels(Job job) {
    job.is_prepared = (bool[MAX_THREADS]){0};
    for (const Product *next = job.products, *end = next + job.count; next < end;) {
        job.products = next;
        int panels = panels_in(next++);
        while (next < end && !next->gate)
            panels += panels_in(next++);
        pool_for(job.workspace->cpu.pool, panels, panel_task, &job);
    }
}

// ---- LAYOUT_COLUMNS: each thread sums a part of the columns, and then the parts are added.

enum { SUMMED_ROWS = 256 }; // rows in a task that adds the parts

// Skips the columns whose activation is zero for all the tokens.
static void columns_task(void *argument, int part, int thread) {
    (void)thread;
    const Job *job = argument;
    Activations x[FEW_TOKENS];
    list_tokens(job, x, NULL);
    int start = job->columns * part / job->parts, end = job->columns * (part + 1) / job->parts;
    int *nonzero = job->workspace->nonzero + start, count = 0;
    for (int c = start; c < end; c++) {
        int any = 0;
        for (int t = 0; t < job->tokens; t++)
            any |= x[t].q[c];
        nonzero[count] = c;
        count += any != 0;
    }
    job->kernels->matvec_columns((int32_t *)scratch_of(job, part), job->products->matrix, nonzero,
                                 count, x, job->tokens);
}

static void add_parts_task(void *argument, int index, int thread) {
    (void)thread;
    const Job *job = argument;
    const Matrix *matrix = job->products->matrix;
    int first = index * SUMMED_ROWS, rows = MIN(SUMMED_ROWS, matrix->rows - first);
    for (int t = 0; t < job->tokens; t++) {
        int32_t sums[SUMMED_ROWS] = {0};
        for (int part = 0; part < job->parts; part++) {
            const int32_t *more = (const int32_t *)scratch_of(job, part) + 4 * matrix->stride * t;
            for (int r = 0; r < rows; r++)
                sums[r] += more[first + r];
        }
        float *out = job->products->out + (size_t)(job->first + t) * matrix->rows + first;
        float scale = matrix->scale * steps_of(job, job->first + t)[0];
        for (int r = 0; r < rows; r++)
            out[r] = (float)sums[r] * scale;
    }
}

static void multiply_columns(Job job) {
    Pool *pool = job.workspace->cpu.pool;
    job.parts = pool_threads(pool);
    pool_for(pool, job.parts, columns_task, &job);
    pool_for(pool, DIVIDE_UP(job.products->matrix->rows, SUMMED_ROWS), add_parts_task, &job);
}

// The tokens are divided evenly, so that no read of the matrix serves only a few of them.
void multiply_by_matvec(Job job) {
    int most = (int)MIN(FEW_TOKENS, THREAD_SCRATCH / prepared_size(&job));
    for (int tokens = job.tokens; job.first < tokens; job.first += job.tokens) {
        int left = tokens - job.first;
        job.tokens = DIVIDE_UP(left, DIVIDE_UP(left, most));
        if (job.layout == LAYOUT_COLUMNS)
            multiply_columns(job);
        else
            multiply_panels(job);
    }
}
