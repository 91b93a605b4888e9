// What matmul.c and matvec.c share. Nothing else needs this file.
#ifndef JOB_H
#define JOB_H

#include "matmul.h"

// A job is a run of products that have the same layout, and so share their quantized activations.
typedef struct {
    Workspace *workspace;
    const Kernels *kernels;
    const Product *products;
    int count;
    Layout layout;
    int columns, copy_shift;
    const float *in;
    int first, tokens; // the range of tokens now being multiplied
    int panels;        // the number of panels in all the products
    int parts;         // how many tasks divide the panels (LUT) or the columns
    bool *is_prepared; // for each thread: whether it has prepared the current tokens
} Job;

static inline int panels_in(const Product *product) {
    return DIVIDE_UP(product->matrix->rows, PANEL);
}

// Panels are numbered through all the job's products. Returns the product that holds this one, and
// sets `row` to the panel's first row in it.
static inline const Product *find_panel(const Job *job, int panel, int *row) {
    const Product *product = job->products;
    for (; panel >= panels_in(product); product++)
        panel -= panels_in(product);
    *row = panel * PANEL;
    return product;
}

// Returns the job's panel of that number, with its output starting at `token`.
static inline Panel panel_at(const Job *job, int panel, int token) {
    int row;
    const Product *product = find_panel(job, panel, &row);
    return (Panel){product->matrix, row, product->out + (size_t)token * product->matrix->rows};
}

static inline int16_t *q_of(const Job *job, int token) {
    return job->workspace->q + (size_t)token * job->columns;
}

static inline float *steps_of(const Job *job, int token) {
    return job->workspace->steps + (size_t)token * (job->columns / GROUP);
}

static inline uint8_t *scratch_of(const Job *job, int index) {
    return job->workspace->scratch + (size_t)index * THREAD_SCRATCH;
}

static inline size_t prepared_size(const Job *job) {
    return job->layout == LAYOUT_SIGNS ? PREPARED_SIGNS_SIZE(job->columns)
                                       : PREPARED_ROWS_SIZE(job->columns);
}

// Runs the layout's prepare kernel on token job->first + index, into slot `index` of `prepared`.
static inline void prepare(const Job *job, uint8_t *prepared, int index) {
    void (*kernel)(void *, const int16_t *, int) =
        job->layout == LAYOUT_SIGNS ? job->kernels->prepare_signs : job->kernels->prepare_rows;
    if (kernel)
        kernel(prepared + index * prepared_size(job), q_of(job, job->first + index), job->columns);
}

// Scales a panel's results, tokens x PANEL, into its output.
static inline void store_results(const Job *job, Panel panel, const float *results) {
    const Matrix *matrix = panel.matrix;
    int rows = MIN(PANEL, matrix->rows - panel.row);
    float scale = matrix->scale;
    for (size_t t = 0; t < (size_t)job->tokens; t++)
        for (int r = 0; r < rows; r++)
            panel.out[t * matrix->rows + panel.row + r] = results[t * PANEL + r] * scale;
}

// Multiplies the job's quantized tokens from job.first on by the layout's matvec kernel.
void multiply_by_matvec(Job job);

#endif
