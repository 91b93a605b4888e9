#include "memory.h"

enum { SMALLEST_MARGIN = 4 * MEGABYTE };

// ---- The model

Budget budget_start(const bitrun_options *options) {
    uint64_t given = (uint64_t)MAX(options->memory, 0) * MEGABYTE;
    return (Budget){.system = given ? (SystemMemory){given, given} : system_memory(),
                    .is_given = given > 0,
                    .mapped = !options->no_mmap};
}

static uint64_t bytes_of_rows(const Matrix *matrix) {
    return (uint64_t)matrix->rows * matrix->stride;
}

// Of a mapped file, the embedding does not become resident, since single rows are copied from it.
// Nor does a float LM head that has a shortlist, or one of an embedding model, which is never read.
void budget_add_model(Budget *budget, const Model *model, uint64_t shortlist, uint64_t tokenizer) {
    uint64_t cold = bytes_of_rows(&model->own_embedding);
    if (model->lm_head.layout == LAYOUT_FLOATS && (shortlist > 0 || model->gives_vectors))
        cold += bytes_of_rows(&model->lm_head);
    budget->allocated =
        model->weights.bytes + model->draft.weights.bytes + model->arena.bytes + tokenizer;
    budget->shortlist = shortlist;
    budget->in_file = budget->mapped ? model->bytes_in_place - cold
                                     : model->bytes_in_place + model->gguf.header_size;
}

static uint64_t pageable(const Budget *budget) {
    return budget->mapped ? budget->in_file : 0;
}

bool budget_check_model(const Budget *budget, Error *error) {
    uint64_t limit = budget->system.limit;
    uint64_t needed = budget->allocated + budget->in_file - pageable(budget);
    if (budget->allocated + budget->in_file > SIZE_MAX)
        return FAIL_AS(MEMORY, error, "it needs %llu MB of memory%s",
                       (unsigned long long)((budget->allocated + budget->in_file) / MEGABYTE),
                       ADDRESS_HINT);
    if (needed <= limit)
        return true;
    if (budget->allocated <= limit)
        return too_little_memory(needed, " unless it is mapped", limit, error);
    if (needed - budget->shortlist > limit)
        return too_little_memory(needed, "", limit, error);
    too_little_memory(needed, " with the LM head's shortlist", limit, error);
    set_remedy(error, BITRUN_REMEDY_FULL_HEAD);
    return false;
}

bool budget_check_resident(const Budget *budget, Error *warning) {
    uint64_t needed = budget->allocated + budget->in_file;
    return needed <= budget->system.limit ||
           too_little_memory(needed, " to run at full speed", budget->system.limit, warning);
}

// ---- Its contexts

// A sequence's last huge page counts whole.
static uint64_t bytes_of_sequences(const Demand *demand, Plan plan) {
    uint64_t sequence =
        sequence_bytes(demand->config, demand->types, plan.capacity, plan.checkpoints);
    return plan.sequences * (ROUND_UP(sequence, HUGE_PAGE) + demand->context);
}

// The margin is for the program, its stacks, its texts and requests, and the system's page tables.
uint64_t budget_needed(const Budget *budget, const Demand *demand, Plan plan) {
    uint64_t bytes =
        budget->allocated + budget->in_file + demand->runner + bytes_of_sequences(demand, plan);
    return bytes + SMALLEST_MARGIN + MIN(bytes / 32, 256ULL * MEGABYTE);
}

// The memory that is free for the model and a new context. Other programs and contexts may have
// grown since the model was opened.
static uint64_t free_memory(const Budget *budget) {
    uint64_t held = budget->allocated + budget->in_file - pageable(budget);
    uint64_t at_first = budget->system.free,
             now = budget->is_given ? at_first : system_memory().free;
    return now < at_first ? MIN(now + held, at_first) : at_first;
}

typedef struct {
    const Budget *budget;
    const Demand *demand;
    uint64_t available;
    Plan plan;
} PlanSearch;

static bool fits(const PlanSearch *s) {
    return budget_needed(s->budget, s->demand, s->plan) <= s->available;
}

// Sets a field of the plan to the largest value up to `most` that fits, or else to `least`.
static void fit(PlanSearch *s, int *field, int least, int most) {
    for (least = MIN(least, most); least < most;) {
        *field = least + DIVIDE_UP(most - least, 2);
        if (fits(s))
            least = *field;
        else
            most = *field - 1;
    }
    *field = least;
}

// Cuts first what users miss least. A context that holds a long document is worth more than
// checkpoints, which only save time, and than sequences side by side, which can take turns.
static void shrink(PlanSearch *s) {
    enum { DOCUMENT = 8192 }; // tokens
    Plan *plan = &s->plan, wanted = s->demand->wanted, least = s->demand->least;
    *plan = wanted;
    fit(s, &plan->capacity, MAX(least.capacity, DOCUMENT), wanted.capacity);
    fit(s, &plan->checkpoints, 2, wanted.checkpoints);
    fit(s, &plan->sequences, least.sequences, wanted.sequences);
    fit(s, &plan->capacity, MAX(least.capacity, CHAT_CONTEXT), wanted.capacity);
    if (fits(s))
        return;
    // Weights that are paged from the file cost speed, but a shorter context would lose text.
    s->available += pageable(s->budget);
    int capacity = plan->capacity;
    fit(s, &plan->checkpoints, least.checkpoints, plan->checkpoints);
    fit(s, &plan->capacity, least.capacity, capacity);
}

static void name_cut(Error *cuts, int number, int wanted, const char *what) {
    Error so_far = *cuts;
    if (number < wanted)
        set_error(cuts, "%s%s%d of %d %s", so_far.message, *so_far.message ? ", " : "", number,
                  wanted, what);
}

static void describe_cuts(Plan plan, const Demand *demand, uint64_t available, Error *warning) {
    Error cuts = {""};
    name_cut(&cuts, plan.capacity, demand->wanted.capacity, "tokens of context");
    name_cut(&cuts, plan.sequences, demand->wanted.sequences, "slots");
    if (recurrent_state_bytes(demand->config) > 0)
        name_cut(&cuts, plan.checkpoints, demand->wanted.checkpoints, "checkpoints");
    char with_int8[64] = "";
    if (plan.int8_capacity > plan.capacity)
        snprintf(with_int8, sizeof with_int8, "; %d tokens would fit with an int8 KV cache",
                 plan.int8_capacity);
    if (*cuts.message)
        set_error(warning, "%llu MB of memory have room for %s%s",
                  (unsigned long long)(available / MEGABYTE), cuts.message, with_int8);
}

// Names the largest context that would fit, if there is one.
static void describe_excess(PlanSearch s, uint64_t available, bool fits_as_int8, Error *warning) {
    Error fact;
    char others[32] = "";
    if (s.plan.sequences > 1)
        snprintf(others, sizeof others, " in each of %d slots", s.plan.sequences);
    set_error(&fact,
              "a full context of %d tokens%s needs %llu MB with the model, but %llu MB are free",
              s.plan.capacity, others,
              (unsigned long long)DIVIDE_UP(budget_needed(s.budget, s.demand, s.plan), MEGABYTE),
              (unsigned long long)(available / MEGABYTE));
    fit(&s, &s.plan.capacity, 0, s.plan.capacity);
    *warning = fact;
    if (s.plan.capacity == 0)
        return;
    set_error(warning, "%s; one of %d would fit%s", fact.message, s.plan.capacity,
              fits_as_int8 ? ", or all of it with an int8 KV cache" : "");
}

// A plan that exceeds the free memory only draws a warning, since other programs may end and the
// context may never fill.
bool budget_plan(const Budget *budget, const Demand *demand, Plan *plan, Error *warning,
                 Error *error) {
    uint64_t available = free_memory(budget);
    Demand int8_demand = *demand;
    int8_demand.types = KV_INT8;
    PlanSearch search = {budget, demand, .available = available},
               int8_search = {budget, &int8_demand, .available = available};
    shrink(&search);
    shrink(&int8_search);
    *plan = search.plan;
    plan->int8_capacity = MAX(int8_search.plan.capacity, plan->capacity);
    *warning = (Error){""};
    if (fits(&search)) {
        describe_cuts(*plan, demand, available, warning);
        return true;
    }
    describe_excess(search, available, fits(&int8_search), warning);
    Plan smallest = demand->least;
    smallest.capacity = MIN(smallest.capacity, SMALLEST_CONTEXT);
    uint64_t needed = budget_needed(budget, demand, smallest) - pageable(budget);
    return needed <= budget->system.limit ||
           too_little_memory(needed, " with the smallest context", budget->system.limit, error);
}

uint64_t budget_spare(const Budget *budget, const Demand *demand, Plan plan) {
    return budget->system.free - MIN(budget_needed(budget, demand, plan), budget->system.free);
}

// Linux grants memory that it does not have, and kills the process when that is written.
bool budget_has_room(const Budget *budget, uint64_t bytes) {
    return (budget->is_given || bytes + SMALLEST_MARGIN <= system_memory().free) &&
           can_reserve(bytes);
}

bool budget_grow(const Budget *budget, KvCache *cache, int positions) {
    uint64_t growth = kv_cache_growth(cache, positions);
    return growth == 0 || (budget_has_room(budget, growth) && kv_cache_grow(cache, positions));
}
