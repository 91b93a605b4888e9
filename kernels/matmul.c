// Quantizes the activations, picks a kernel, and divides its work among the threads. A batch is
// taken in rounds of at most MANY_TOKENS, and multiply_round chooses each round's kernel.
#include "matmul.h"

// Consecutive products that have the same layout, and so share their quantized activations.
typedef struct {
    Workspace *workspace;
    const Kernels *kernels;
    const Product *products;
    int count;
    Layout layout;
    int columns;
    bool has_code_3;
    const float *in;   // of the round's first token
    int first, tokens; // the round's tokens
    int panels;        // the number of panels in all the products
    int parts;         // how many tasks divide the panels (LUT) or the columns
    int *ready;        // for each thread, what its scratch memory holds: 0 is nothing
} MatmulJob;

static int panels_in(const Product *product) {
    return DIVIDE_UP(product->matrix->rows, PANEL);
}

// Panels are numbered through all the job's products. The output starts at the round's first token.
static Panel panel_at(const MatmulJob *job, int index) {
    const Product *p = job->products;
    for (; index >= panels_in(p); p++)
        index -= panels_in(p);
    size_t start = (size_t)job->first * p->matrix->rows;
    return (Panel){p->matrix, index * PANEL, p->out + start, p->gate ? p->gate + start : NULL};
}

static int16_t *q_of(const MatmulJob *job, int token) {
    return job->workspace->q + (size_t)token * job->columns;
}

static float *scales_of(const MatmulJob *job, int token) {
    return job->workspace->scales +
           (size_t)token * (job->columns / job->products->matrix->input_group);
}

static uint8_t *scratch_of(const MatmulJob *job, int index) {
    return job->workspace->scratch + (size_t)index * THREAD_SCRATCH;
}

// Returns one token's slot in an array of what the layout's prepare kernel writes.
static uint8_t *slot_of(const MatmulJob *job, uint8_t *prepared, int token) {
    size_t size = job->layout == LAYOUT_ROWS      ? PREPARED_ROWS_SIZE(job->columns)
                  : job->layout == LAYOUT_COLUMNS ? PREPARED_COLUMNS_SIZE(job->columns)
                                                  : PREPARED_SIGNS_SIZE(job->columns);
    return prepared + token * size;
}

// Scales a panel's results, tokens x PANEL, into its output.
static void store_results(const MatmulJob *job, Panel panel, const float *results) {
    const Matrix *matrix = panel.matrix;
    int rows = MIN(PANEL, matrix->rows - panel.row);
    float scale = matrix->scale;
    for (size_t t = 0; t < (size_t)job->tokens; t++)
        for (int r = 0; r < rows; r++)
            panel.out[t * matrix->rows + panel.row + r] = results[t * PANEL + r] * scale;
}

void workspace_init(Workspace *workspace, Cpu cpu, int tokens, int size, Arena *arena) {
    uint64_t most = MIN(MAX(tokens, FEW_TOKENS), MANY_TOKENS);
    size = ROUND_UP(size, GROUP); // as the shortlist pads its rows
    *workspace = (Workspace){
        .cpu = cpu,
        .cache_bytes = cpu_cache_bytes(),
        .q = arena_reserve(arena, most * size, sizeof(int16_t)),
        .scales = arena_alloc(arena, most * size / 32, sizeof(float)),
        .prepared = arena_reserve(arena, most, PREPARED_COLUMNS_SIZE(size)),
        .nonzero = arena_alloc(arena, size, sizeof(int)),
        .scratch = arena_alloc(arena, pool_threads(cpu.pool), THREAD_SCRATCH),
    };
}

// Applies the matrix's own RMSNorm and rotation to a token's input, and returns the result. That is
// `out`, or the unchanged input if the matrix has neither.
static const float *transform(const MatmulJob *job, int token, float *out) {
    const Matrix *matrix = job->products->matrix;
    const float *in = job->in + (size_t)token * matrix->columns;
    if (matrix->input.norm) {
        job->kernels->rms_norm(out, in, matrix->input.norm, matrix->columns, matrix->input.epsilon);
        in = out;
    }
    if (!matrix->input.signs)
        return in;
    for (int first = 0; first < matrix->columns; first += matrix->input.block) {
        for (int i = first; i < first + matrix->input.block; i++)
            out[i] = in[i] * matrix->input.signs[i];
        job->kernels->walsh_hadamard(out + first, matrix->input.block);
    }
    return out;
}

static bool takes_bytes(const MatmulJob *job) {
    return job->layout == LAYOUT_CODES || job->layout == LAYOUT_NIBBLES;
}

// Quantizes one token's activations. BitNet was trained with one scale for each token. Bonsai was
// not, and its activations have outliers, so the other layouts have smaller input groups.
static void quantize_task(void *argument, int token, int thread) {
    const MatmulJob *job = argument;
    const float *in = transform(job, token, (float *)scratch_of(job, thread));
    if (takes_bytes(job)) {
        ByteGroup *bytes = (ByteGroup *)job->workspace->prepared + token;
        for (size_t g = 0; g < (size_t)job->columns / GROUP; g++)
            job->kernels->quantize_bytes(&bytes[g * job->tokens], in + g * GROUP);
        return;
    }
    bool ternary = job->layout == LAYOUT_ROWS || job->layout == LAYOUT_COLUMNS;
    job->kernels->quantize(q_of(job, token), scales_of(job, token), in, job->columns,
                           job->products->matrix->input_group,
                           ternary ? TERNARY_LIMIT : SIGN_LIMIT);
}

// ---- LAYOUT_CODES and LAYOUT_NIBBLES by dot products: a task is one panel.

static void bytes_task(void *argument, int index, int thread) {
    const MatmulJob *job = argument;
    Panel panel = panel_at(job, index);
    float *results = (float *)scratch_of(job, thread);
    const void *blocks = panel_blocks(&panel), *x = job->workspace->prepared;
    if (job->layout == LAYOUT_NIBBLES)
        job->kernels->matmul_nibbles(results, blocks, job->columns / GROUP, x, job->tokens);
    else
        job->kernels->matmul_codes(results, blocks, job->columns / GROUP, x, job->tokens,
                                   results + job->tokens * PANEL);
    store_results(job, panel, results);
}

// ---- Matvec: for decode, for drafts, for a few sequences at once, and for short prompts.

_Static_assert((MAX_COLUMNS + 4 * PANEL) * sizeof(int32_t) * FEW_TOKENS <= THREAD_SCRATCH &&
                   PREPARED_SIGNS_SIZE(MAX_COLUMNS) <= THREAD_SCRATCH,
               "a thread's scratch memory must hold the sums of FEW_TOKENS, or a token's tables");

// Describes the round's tokens in x. `prepared` holds what the prepare kernel wrote, or is NULL.
static void list_tokens(const MatmulJob *job, Activations x[FEW_TOKENS], uint8_t *prepared) {
    for (int t = 0; t < job->tokens; t++)
        x[t] = (Activations){q_of(job, t), scales_of(job, t),
                             prepared ? slot_of(job, prepared, t) : NULL};
}

// ---- Matvec on LAYOUT_ROWS, LAYOUT_SIGNS and LAYOUT_FINE_CODES: a task is one panel.

enum { LISTED_ROWS = PANEL + 2 * LOOKAHEAD };

// Lists a panel's rows, except those whose gate is closed (<= 0) for all the tokens, and returns
// how many there are. The list goes on into the next panel, for the kernel to prefetch.
static int list_rows(const MatmulJob *job, Panel panel, int rows[LISTED_ROWS]) {
    int first = panel.row, candidates = MIN(LISTED_ROWS, panel.matrix->rows - first);
    if (!panel.gate) {
        for (int i = 0; i < LISTED_ROWS; i++)
            rows[i] = first + MIN(i, candidates - 1);
        return MIN(PANEL, candidates);
    }
    int is_open[LISTED_ROWS] = {0};
    for (size_t t = 0; t < (size_t)job->tokens; t++)
        for (int i = 0; i < candidates; i++)
            is_open[i] |= !(panel.gate[t * panel.matrix->rows + first + i] <= 0);
    int listed = 0, in_panel = 0;
    for (int i = 0; i < candidates; i++) {
        rows[listed] = first + i;
        listed += is_open[i];
        in_panel = i < PANEL ? listed : in_panel;
    }
    while (listed < in_panel + LOOKAHEAD)
        rows[listed++] = first + candidates - 1;
    return in_panel;
}

static void multiply_rows(const MatmulJob *job, Panel panel, const Activations *x) {
    const Matrix *matrix = panel.matrix;
    int wanted[LISTED_ROWS], count = list_rows(job, panel, wanted);
    int32_t sums[FEW_TOKENS * PANEL];
    job->kernels->matvec_rows(sums, matrix, wanted, count, x, job->tokens);
    for (int t = 0; t < job->tokens; t++) {
        float *out = panel.out + (size_t)t * matrix->rows, scale = matrix->scale * x[t].scales[0];
        for (int i = 0; i < count; i++)
            out[wanted[i]] = (float)sums[t * count + i] * scale;
    }
}

// Each thread prepares the activations for itself, because that is faster than reading them from
// another core's cache.
static void panel_task(void *argument, int index, int thread) {
    const MatmulJob *job = argument;
    const Kernels *kernels = job->kernels;
    bool signs = job->layout == LAYOUT_SIGNS;
    void (*prepare)(void *, const int16_t *, int) =
        signs ? kernels->prepare_signs : kernels->prepare_fine;
    if (job->layout == LAYOUT_ROWS)
        prepare = kernels->prepare_rows;
    uint8_t *prepared = scratch_of(job, thread);
    if (prepare && !job->ready[thread]) {
        job->ready[thread] = 1;
        for (int t = 0; t < job->tokens; t++)
            prepare(slot_of(job, prepared, t), q_of(job, t), job->columns);
    }
    Activations x[FEW_TOKENS];
    list_tokens(job, x, prepared);
    Panel panel = panel_at(job, index);
    if (job->layout == LAYOUT_ROWS) {
        multiply_rows(job, panel, x);
        return;
    }
    _Alignas(64) float results[FEW_TOKENS * PANEL];
    (signs ? kernels->matvec_signs : kernels->matvec_fine)(results, &panel, x, job->tokens);
    store_results(job, panel, results);
}

// The products share one parallel loop. A product with a gate starts a new loop, because its gate
// may be an earlier product's output.
static void multiply_panels(MatmulJob job) {
    job.ready = (int[MAX_THREADS]){0};
    for (const Product *next = job.products, *end = next + job.count; next < end;) {
        job.products = next;
        int panels = panels_in(next++);
        while (next < end && !next->gate)
            panels += panels_in(next++);
        pool_for(job.workspace->cpu.pool, panels, panel_task, &job);
    }
}

// ---- Matvec on LAYOUT_COLUMNS: each thread sums a part of the columns, and the parts are added.

enum { SUMMED_ROWS = 256 }; // rows in a task that adds the parts

// Lists the columns from `start` to `end` where some token's q is not 0, and returns their number.
static inline int list_columns(int *list, const int16_t *q, size_t columns, int tokens, int start,
                               int end) {
    int count = 0;
    for (int c = start; c < end; c++) {
        int any = 0;
        for (int t = 0; t < tokens; t++)
            any |= (uint8_t)q[t * columns + c]; // the kernels see only this byte of a NaN's q
        list[count] = c;
        count += any != 0;
    }
    return count;
}

static void columns_task(void *argument, int part, int thread) {
    (void)thread;
    const MatmulJob *job = argument;
    Activations x[FEW_TOKENS];
    list_tokens(job, x, NULL);
    int start = job->columns * part / job->parts, end = job->columns * (part + 1) / job->parts;
    int *list = job->workspace->nonzero + start;
    int count = list_columns(list, q_of(job, 0), job->columns, job->tokens, start, end);
    job->kernels->matvec_columns((int32_t *)scratch_of(job, part), job->products->matrix, list,
                                 count, x, job->tokens);
}

static void add_parts_task(void *argument, int index, int thread) {
    (void)thread;
    const MatmulJob *job = argument;
    const Matrix *matrix = job->products->matrix;
    int first = index * SUMMED_ROWS, rows = MIN(SUMMED_ROWS, matrix->rows - first);
    for (int t = 0; t < job->tokens; t++) {
        int32_t sums[SUMMED_ROWS] = {0};
        for (int part = 0; part < job->parts; part++) {
            const int32_t *more = (const int32_t *)scratch_of(job, part) + 4 * matrix->stride * t;
            for (int r = 0; r < rows; r++)
                sums[r] += more[first + r];
        }
        float *out = panel_at(job, 0).out + (size_t)t * matrix->rows + first;
        float scale = matrix->scale * scales_of(job, t)[0];
        for (int r = 0; r < rows; r++)
            out[r] = (float)sums[r] * scale;
    }
}

static void multiply_columns(MatmulJob job) {
    Pool *pool = job.workspace->cpu.pool;
    job.parts = pool_threads(pool);
    pool_for(pool, job.parts, columns_task, &job);
    pool_for(pool, DIVIDE_UP(job.products->matrix->rows, SUMMED_ROWS), add_parts_task, &job);
}

// ---- LAYOUT_COLUMNS by sorted additions.

static void sort_task(void *argument, int token, int thread) {
    const MatmulJob *job = argument;
    const int16_t *q = q_of(job, token);
    int *list = (int *)scratch_of(job, thread);
    int count = list_columns(list, q, job->columns, 1, 0, job->columns);
    job->kernels->prepare_columns(slot_of(job, job->workspace->prepared, token),
                                  job->products->matrix, list, count, q);
}

// A task is one token times one cache line of every column. A thread takes consecutive tasks, and
// so finds the lines in its cache: the last few tokens prefetch nearly all of the next ones.
static void sorted_task(void *argument, int index, int thread) {
    (void)thread;
    const MatmulJob *job = argument;
    const Matrix *matrix = job->products->matrix;
    int token = index % job->tokens, first = index / job->tokens * PANEL;
    int32_t sums[4][PANEL];
    job->kernels->matvec_sorted(sums[0], matrix->data + first,
                                slot_of(job, job->workspace->prepared, token),
                                token >= job->tokens - FEW_TOKENS);
    float *out = panel_at(job, 0).out + (size_t)token * matrix->rows;
    float scale = matrix->scale * *scales_of(job, token);
    for (int field = 0; field < 4; field++, first += (int)matrix->stride)
        for (int r = 0; r < MIN(PANEL, matrix->rows - first); r++)
            out[first + r] = (float)sums[field][r] * scale;
}

// ---- Prefill by lookup tables.

// A task is one part of the panels times one tile of tokens. A thread takes consecutive tasks, and
// so can mostly keep the indices that it has made for the part.
static void lut_task(void *argument, int index, int thread) {
    const MatmulJob *job = argument;
    const Workspace *w = job->workspace;
    int tiles = DIVIDE_UP(job->tokens, LUT_TOKENS), part = index / tiles;
    LutTask task = {w->q, w->scales, (const ByteGroup *)w->prepared, .tokens = job->tokens};
    task.first_token = index % tiles * LUT_TOKENS;
    task.is_indexed = job->ready[thread] == part + 1;
    job->ready[thread] = part + 1;
    int end = (int)((int64_t)job->panels * (part + 1) / job->parts);
    for (int p = (int)((int64_t)job->panels * part / job->parts); p < end; p++)
        task.panels[task.panel_count++] = panel_at(job, p);
    job->kernels->matmul_lut(&task, scratch_of(job, thread));
}

// The most panels in a LutTask. The cache lines of sums that a row keeps from slice to slice should
// stay in the L2 cache, and leave half of it to the tables and to the weights that stream through.
static int most_lut_panels(const MatmulJob *job) {
    size_t lines = job->layout == LAYOUT_ROWS ? 1 : job->layout == LAYOUT_CODES ? 4 : 3;
    size_t rows = MIN(job->workspace->cache_bytes / 2 / (64 * lines),
                      (THREAD_SCRATCH - LUT_TABLE_BYTES) / LUT_ROW_BYTES(job->products->matrix));
    return (int)MAX(MIN(rows / PANEL, LUT_PANELS), 1);
}

// Every task builds its own tables, so this takes the fewest parts that load all threads evenly.
// But every thread makes its own indices, so a part of 16 panels or more serves at most two.
static void multiply_by_lut(MatmulJob job) {
    Pool *pool = job.workspace->cpu.pool;
    int tiles = DIVIDE_UP(job.tokens, LUT_TOKENS), threads = pool_threads(pool);
    job.ready = (int[MAX_THREADS]){0};
    job.parts = DIVIDE_UP(job.panels, most_lut_panels(&job));
    job.parts = MAX(job.parts, MIN(threads / 2, job.panels / 16));
    while (job.parts < job.panels && tiles * job.parts % threads != 0 &&
           tiles * job.parts < 8 * threads)
        job.parts++;
    pool_for(pool, tiles * job.parts, lut_task, &job);
}

// ---- Float weights.

void decode_row(const Kernels *kernels, const Matrix *matrix, const void *row, float *out) {
    if (matrix->format->type == TENSOR_F16)
        kernels->widen(out, row, matrix->columns);
    else
        format_decode(matrix->format, out, row, matrix->columns);
}

float dot_floats(const Kernels *kernels, const Matrix *matrix, const void *row, const float *x,
                 float *spare) {
    if (matrix->format->type == TENSOR_F16)
        return kernels->dot_f16(row, x, matrix->columns) * matrix->scale;
    if (matrix->format->type == TENSOR_F32)
        return kernels->dot_f32(row, x, matrix->columns) * matrix->scale;
    decode_row(kernels, matrix, row, spare);
    return kernels->dot_f32(spare, x, matrix->columns) * matrix->scale;
}

// Multiplies `count` rows, already decoded to floats, by all the tokens.
static void multiply_decoded(const MatmulJob *job, const Panel *panel, const float *rows,
                             int count) {
    const Matrix *matrix = panel->matrix;
    size_t n = job->columns;
    for (size_t t = 0, together; t < (size_t)job->tokens; t += together) {
        together = job->tokens - t >= 4 ? 4 : 1;
        for (int r = 0; r < count; r++) {
            float dots[4];
            if (together == 4)
                job->kernels->dot_four(dots, rows + r * n, job->in + t * n, job->columns);
            else
                dots[0] = job->kernels->dot_f32(rows + r * n, job->in + t * n, job->columns);
            for (size_t i = 0; i < together; i++)
                panel->out[(t + i) * matrix->rows + panel->row + r] = dots[i] * matrix->scale;
        }
    }
}

// Several tokens share each decoded row. F32 rows need no decoding.
static void floats_task(void *argument, int index, int thread) {
    enum { ROWS_AT_ONCE = THREAD_SCRATCH / MAX_COLUMNS / sizeof(float) };
    const MatmulJob *job = argument;
    Panel panel = panel_at(job, index);
    const Matrix *matrix = panel.matrix;
    float *decoded = (float *)scratch_of(job, thread);
    bool in_place = matrix->format->type == TENSOR_F32;
    for (int end = MIN(panel.row + PANEL, matrix->rows); panel.row < end;
         panel.row += ROWS_AT_ONCE) {
        int count = MIN(ROWS_AT_ONCE, end - panel.row);
        const uint8_t *rows = matrix->data + panel.row * matrix->stride;
        for (size_t r = 0; r < (size_t)count; r++) {
            const uint8_t *row = rows + r * matrix->stride;
            if (job->tokens == 1)
                panel.out[panel.row + r] = dot_floats(job->kernels, matrix, row, job->in, decoded);
            else if (!in_place)
                decode_row(job->kernels, matrix, row, decoded + r * job->columns);
        }
        if (job->tokens > 1)
            multiply_decoded(job, &panel, in_place ? (const float *)rows : decoded, count);
    }
}

static void transform_task(void *argument, int token, int thread) {
    (void)thread;
    const MatmulJob *job = argument;
    transform(job, token, (float *)job->workspace->prepared + (size_t)token * job->columns);
}

static void multiply_floats(MatmulJob job) {
    const Matrix *matrix = job.products->matrix;
    if (matrix->input.norm || matrix->input.signs) {
        pool_for(job.workspace->cpu.pool, job.tokens, transform_task, &job);
        job.in = (const float *)job.workspace->prepared;
    }
    pool_for(job.workspace->cpu.pool, job.panels, floats_task, &job);
}

// ---- Choosing the kernel

static void quantize_round(MatmulJob *job, int tokens) {
    job->tokens = tokens;
    pool_for(job->workspace->cpu.pool, tokens, quantize_task, job);
}

// Multiplies some of the job's tokens, from the first on, and returns how many.
static int multiply_round(MatmulJob job) {
    Pool *pool = job.workspace->cpu.pool;
    int tokens = job.tokens, from = job.has_code_3 ? 0 : job.kernels->many_from[job.layout];
    bool many = from > 0 && tokens >= from;
    if (job.layout == LAYOUT_FLOATS) {
        multiply_floats(job);
    } else if (many && job.layout == LAYOUT_COLUMNS) {
        quantize_round(&job, tokens);
        pool_for(pool, tokens, sort_task, &job);
        pool_for(pool, (int)(job.products->matrix->stride / PANEL) * tokens, sorted_task, &job);
    } else if (many) {
        // A last tile with too few tokens is left to the next round.
        quantize_round(&job, tokens - (tokens % LUT_TOKENS < from ? tokens % LUT_TOKENS : 0));
        multiply_by_lut(job);
    } else if (takes_bytes(&job)) {
        quantize_round(&job, tokens);
        pool_for(pool, job.panels, bytes_task, &job);
    } else {
        // The tokens are divided evenly, so that no read of the matrix serves only a few of them.
        int most = (int)MIN(FEW_TOKENS, THREAD_SCRATCH / PREPARED_SIGNS_SIZE(job.columns));
        quantize_round(&job, DIVIDE_UP(tokens, DIVIDE_UP(tokens, most)));
        (job.layout == LAYOUT_COLUMNS ? multiply_columns : multiply_panels)(job);
    }
    return job.tokens;
}

// Returns the bytes of weights that the product has just read for a single token.
static uint64_t bytes_of(const Workspace *workspace, const Product *product) {
    const Matrix *matrix = product->matrix;
    bool in_panels = matrix->layout >= LAYOUT_SIGNS && matrix->layout != LAYOUT_COLUMNS;
    int lines = in_panels ? panels_in(product) : matrix->rows;
    if (matrix->layout == LAYOUT_COLUMNS) {
        lines = 0;
        for (int c = 0; c < matrix->columns; c++)
            lines += workspace->q[c] != 0;
    }
    if (product->gate && matrix->layout == LAYOUT_ROWS)
        for (int r = 0; r < matrix->rows; r++)
            lines -= product->gate[r] <= 0;
    return (uint64_t)lines * matrix->stride;
}

// Whether two matrices can share their quantized inputs, and the tables made from those.
static bool take_same_input(const Matrix *a, const Matrix *b) {
    return a->layout == b->layout && a->layout != LAYOUT_COLUMNS && a->columns == b->columns &&
           a->input_group == b->input_group && a->input.norm == b->input.norm &&
           a->input.signs == b->input.signs;
}

void matmul(Workspace *workspace, const float *in, int tokens, const Product *products, int count) {
    for (const Product *end = products + count; products < end;) {
        MatmulJob job = {
            .workspace = workspace,
            .kernels = workspace->cpu.kernels,
            .products = products,
            .layout = products->matrix->layout,
            .columns = products->matrix->columns,
        };
        do {
            job.has_code_3 |= products->matrix->has_code_3;
            job.panels += panels_in(products++);
            job.count++;
        } while (products < end && take_same_input(products->matrix, job.products->matrix));
        for (; job.first < tokens; job.first += multiply_round(job)) {
            job.in = in + (size_t)job.first * job.columns;
            job.tokens = MIN(tokens - job.first, MANY_TOKENS);
        }
        if (tokens == 1 && workspace->counts_bytes)
            for (int i = 0; i < job.count; i++)
                workspace->bytes_read += bytes_of(workspace, &job.products[i]);
    }
}
