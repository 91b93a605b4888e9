#include "memory.h"

typedef struct {
    const Model *model;
    uint64_t rearranged; // the bytes of the matrices that get a layout of their own
    uint64_t released;   // the bytes that those had in the file
    uint64_t in_place;   // the bytes of the others, which every token reads from the file
} Tally;

static uint64_t stored_bytes(const Matrix *matrix) {
    return (uint64_t)matrix->rows * matrix->stride;
}

// This follows matrix_load. It returns 0 for a matrix that is used in place.
static uint64_t rearranged_bytes(const Model *model, const Matrix *matrix, Use use) {
    uint64_t rows = matrix->rows, columns = matrix->columns, panels = DIVIDE_UP(rows, PANEL);
    bool prefers_codes = model_prefers_codes(model);
    if (matrix->layout == LAYOUT_FLOATS)
        return 0;
    if (matrix->layout == LAYOUT_ROWS && !prefers_codes)
        return use == USE_SPARSE_INPUT ? columns * ROUND_UP(DIVIDE_UP(rows, 4), PANEL) : 0;
    if (!matrix->format->to_codes)
        return panels * (columns / GROUP) * sizeof(SignBlock);
    if (prefers_codes && columns % GROUP == 0)
        return panels * (columns / GROUP) * sizeof(CodeBlock);
    return panels * (2 * columns / GROUP) * sizeof(SignBlock);
}

static void add_matrix(Tally *tally, const Matrix *matrix, Use use) {
    uint64_t bytes = rearranged_bytes(tally->model, matrix, use);
    tally->rearranged += bytes;
    if (bytes == 0)
        tally->in_place += stored_bytes(matrix);
    else if (use != USE_EMBEDDING)
        tally->released += stored_bytes(matrix);
}

// The matrices of the other kind of mixer are zeroed, and so add nothing.
static void add_layer(Tally *tally, const Layer *layer) {
    const DeltaWeights *delta = &layer->delta;
    const Matrix *dense[] = {&layer->q,    &layer->k,    &layer->v,     &delta->qkv,
                             &delta->gate, &delta->beta, &delta->alpha, &layer->output,
                             &layer->gate, &layer->up};
    for (size_t i = 0; i < COUNT(dense); i++)
        add_matrix(tally, dense[i], USE_DENSE);
    add_matrix(tally, &layer->down,
               tally->model->architecture->squared_relu ? USE_SPARSE_INPUT : USE_DENSE);
}

// Each of its two planes has two bits for each weight, and three floats for each row.
static uint64_t shortlist_bytes(const Matrix *lm_head) {
    uint64_t row_bytes = ROUND_UP(lm_head->columns, GROUP) / 4 + 3 * sizeof(float);
    return 2 * row_bytes * lm_head->rows;
}

// Only single rows are read of the embedding, and of a float LM head that has a shortlist. An
// embedding model never reads its LM head.
Footprint footprint_of(const Model *model, const bitrun_options *options) {
    const Matrix *head = &model->lm_head;
    bool is_float = head->layout == LAYOUT_FLOATS;
    Tally tally = {.model = model};
    for (int i = 0; i < model->config.layers; i++)
        add_layer(&tally, &model->layers[i]);
    uint64_t shortlist = 0;
    if (is_float && !model->gives_vectors && !options->full_head && !head->input.signs)
        shortlist = shortlist_bytes(head);
    else if (!is_float || !model->gives_vectors)
        add_matrix(&tally, head, head->data == model->embedding->data ? USE_EMBEDDING : USE_DENSE);
    uint64_t unreleased = model->file.size - MIN(tally.released, model->file.size);
    return (Footprint){
        .allocated = model->arena.bytes + tally.rearranged + shortlist,
        .shortlist = shortlist,
        .in_file = options->no_mmap ? unreleased : tally.in_place,
    };
}

bool check_footprint(Footprint footprint, bool mapped, uint64_t available, Error *error) {
    uint64_t needed = footprint.allocated + (mapped ? 0 : footprint.in_file);
    if (needed <= available)
        return true;
    const char *cause = "";
    if (footprint.allocated <= available)
        cause = " unless it is mapped";
    else if (needed - footprint.shortlist <= available)
        cause = " with the LM head's shortlist";
    return too_little_memory(needed, cause, available, error);
}

bool check_resident(Footprint footprint, uint64_t available, Error *warning) {
    uint64_t needed = footprint.allocated + footprint.in_file;
    return needed <= available ||
           too_little_memory(needed, " to run at full speed", available, warning);
}
