// Turns patterns into a deterministic automaton.
//
// Each place where a pattern takes a character has a variable, which says of the rest of the text:
// "it begins with a character of this set, and what follows that satisfies this formula". A choice
// is then OR, a look-ahead or a second pattern AND, and a negative look-ahead NOT. A state is a
// formula, and taking a character replaces each variable with its formula or with false. Formulas
// are binary decision diagrams (BDDs), so equal ones have the same number.
#include "pattern.h"

enum {
    MAX_VARIABLES = 1 << 15,
    MAX_FORMULAS = 1 << 18,
    MAX_STATES = 1 << 14,
    MAX_CELLS = 1 << 19,  // of the table of transitions
    MAX_RECURSION = 256,  // through formulas; that takes under 40 KB of stack
    MAX_STEPS = 1 << 23,  // for one automaton
    FIXED_COST = 1 << 12, // of clearing the tables, in steps
    BUCKETS = 1 << 14,
    MEMOS = 1 << 11,
};

enum { NEVER, ALWAYS };            // the first two formulas
enum { AT_START = 1, FIRST_FREE }; // variables; 0 is that of NEVER and ALWAYS

// Without a set, a variable is AT_START, or stands for the loop `next` while its body is built.
typedef struct {
    const Node *set;
    int next;
    int value; // what `substitute` puts in its place, unless a character is being taken
} Variable;

// "If `variable` then `yes`, else `no`", where those two have only lower variables.
typedef struct {
    int variable, yes, no;
    int chain;         // the next formula in its bucket
    int round, result; // of the latest substitution
    int state;
} Formula;

typedef struct {
    int test, yes, no, result;
} Memo;

typedef struct {
    size_t steps, most_steps;
    int depth, round, variable_count, formula_count;
    int32_t code; // the character that is being taken, or -1
    int ends[2];  // the formulas for $ in ECMA-262 and in Python
    Automaton automaton;
    int buckets[BUCKETS];
    Memo memos[MEMOS];
    // The rest is not cleared, and costs memory only as it fills.
    Variable variables[MAX_VARIABLES];
    Formula formulas[MAX_FORMULAS];
    int32_t starts[MAX_INTERVALS + 1], samples[MAX_INTERVALS];
    uint16_t columns[MAX_INTERVALS], renumbered[2 * MAX_INTERVALS], next[MAX_CELLS];
    int32_t states[MAX_STATES], shortest[MAX_STATES];
    Syntax syntax;
} Builder;

static const Node line_break = {NODE_RANGE, .least = '\n', .most = '\n'};
static const Node only_line_break = {NODE_SET, .last = &line_break};
static const Node any_character = {NODE_SET, .is_negated = true};

// Once this has failed, all results are thrown away.
static bool holds(Builder *b, bool is_within_limits) {
    if (!is_within_limits && !b->syntax.complaint)
        b->syntax.complaint = PATTERN_TOO_COMPLEX;
    return !b->syntax.complaint;
}

static bool spend(Builder *b, size_t steps) {
    b->steps += steps;
    return holds(b, b->steps <= b->most_steps && b->depth <= MAX_RECURSION);
}

// ---- Formulas

static uint32_t hash_of(uint32_t x, uint32_t y, uint32_t z) {
    return ((x * 0x9E3779B1U + y) * 0x85EBCA6BU + z) * 0xC2B2AE35U >> 16;
}

static int formula_of(Builder *b, int variable, int yes, int no) {
    if (yes == no)
        return yes;
    int *bucket = &b->buckets[hash_of(variable, yes, no) % BUCKETS];
    for (int i = *bucket; i; i = b->formulas[i].chain, b->steps++) {
        const Formula *f = &b->formulas[i];
        if (f->variable == variable && f->yes == yes && f->no == no)
            return i;
    }
    if (!holds(b, b->formula_count < MAX_FORMULAS))
        return NEVER;
    b->formulas[b->formula_count] = (Formula){variable, yes, no, .chain = *bucket};
    return *bucket = b->formula_count++;
}

static int given(const Builder *b, int formula, int variable, bool value) {
    const Formula *f = &b->formulas[formula];
    return f->variable != variable ? formula : value ? f->yes : f->no;
}

static int if_else(Builder *b, int test, int yes, int no) {
    if (test <= ALWAYS || yes == no)
        return test == NEVER ? no : yes;
    if (yes == ALWAYS && no == NEVER)
        return test;
    Memo *memo = &b->memos[hash_of(test, yes, no) % MEMOS];
    if (memo->test == test && memo->yes == yes && memo->no == no)
        return memo->result;
    if (!spend(b, 2))
        return NEVER;
    const Formula *f = b->formulas;
    int top = MAX(f[test].variable, MAX(f[yes].variable, f[no].variable)), halves[2];
    b->depth++;
    for (int i = 0; i < 2; i++)
        halves[i] = if_else(b, given(b, test, top, i), given(b, yes, top, i), given(b, no, top, i));
    b->depth--;
    *memo = (Memo){test, yes, no, formula_of(b, top, halves[1], halves[0])};
    return memo->result;
}

static bool has_character(Builder *b, const Node *set, int32_t code) {
    return spend(b, set->least) && pattern_set_has(set, code);
}

// Replaces all variables. Results are reused until b->round changes.
static int substitute(Builder *b, int formula) {
    Formula *f = &b->formulas[formula];
    if (formula <= ALWAYS || f->round == b->round)
        return formula <= ALWAYS ? formula : f->result;
    if (!spend(b, 1))
        return NEVER;
    const Variable *v = &b->variables[f->variable];
    int test = b->code < 0 ? v->value : has_character(b, v->set, b->code) ? v->next : NEVER;
    b->depth++;
    int yes = test == NEVER ? NEVER : substitute(b, f->yes);
    f->result = if_else(b, test, yes, substitute(b, f->no));
    b->depth--;
    f->round = b->round;
    return f->result;
}

static int add_variable(Builder *b, const Node *set, int next) {
    if (!holds(b, b->variable_count < MAX_VARIABLES))
        return NEVER;
    int formula = formula_of(b, b->variable_count, ALWAYS, NEVER);
    b->variables[b->variable_count++] = (Variable){set, next, formula};
    return formula;
}

// ---- From a tree to the formula for "the node matches, and then `next` holds"

static int build(Builder *b, const Node *node, int next);

// A round of the loop that takes no character adds nothing, so there the loop counts as false.
static int build_loop(Builder *b, const Node *body, int next) {
    int loop = add_variable(b, NULL, NEVER);
    Variable *v = &b->variables[b->formulas[loop].variable];
    int once = build(b, body, loop);
    v->value = NEVER;
    b->round++;
    return v->next = if_else(b, substitute(b, once), ALWAYS, next);
}

static int build_repeat(Builder *b, const Node *node, int next) {
    int rest = node->most == NO_LIMIT ? build_loop(b, node->last, next) : next;
    for (int i = node->least; i < node->most && node->most != NO_LIMIT && spend(b, 1); i++)
        rest = if_else(b, build(b, node->last, rest), ALWAYS, next);
    for (int i = 0; i < node->least && spend(b, 1); i++)
        rest = build(b, node->last, rest);
    return rest;
}

static int build(Builder *b, const Node *node, int next) {
    if (!spend(b, 1))
        return NEVER;
    int result = NEVER;
    switch (node->kind) {
    case NODE_SET:
        return add_variable(b, node, next);
    case NODE_REPEAT:
        return build_repeat(b, node, next);
    case NODE_START:
        return if_else(b, b->variables[AT_START].value, next, NEVER);
    case NODE_END:
        return if_else(b, b->ends[node->is_lenient], next, NEVER);
    case NODE_AHEAD:
        result = build(b, node->last, ALWAYS);
        return node->is_negated ? if_else(b, result, NEVER, next) : if_else(b, result, next, NEVER);
    case NODE_CHOICE:
        for (const Node *child = node->last; child; child = child->previous)
            result = if_else(b, build(b, child, next), ALWAYS, result);
        return result;
    default:
        for (const Node *child = node->last; child; child = child->previous)
            next = build(b, child, next);
        return next;
    }
}

// Python's $ also matches before a line break that ends the text.
static void build_anchors(Builder *b) {
    b->formulas[NEVER] = b->formulas[ALWAYS] = (Formula){0};
    b->formula_count = ALWAYS + 1;
    b->variable_count = AT_START;
    add_variable(b, NULL, NEVER);
    b->ends[0] = if_else(b, add_variable(b, &any_character, ALWAYS), NEVER, ALWAYS);
    b->ends[1] = if_else(b, add_variable(b, &only_line_break, b->ends[0]), ALWAYS, b->ends[0]);
}

// Leaves only the variables that take a character. A formula mentions only the loops around it,
// whose variables are older. Returns the first state.
static int resolve(Builder *b, int root) {
    b->variables[AT_START].value = ALWAYS;
    b->round++;
    root = substitute(b, root);
    b->variables[AT_START].value = NEVER;
    b->round++;
    for (Variable *v = b->variables + FIRST_FREE; v < b->variables + b->variable_count; v++) {
        v->next = substitute(b, v->next);
        v->value = v->set ? v->value : v->next;
    }
    return root;
}

// ---- The table

static bool is_surrogate(int32_t code) {
    return code >> 11 == 0xD800 >> 11;
}

// Splits each column into the intervals inside the set and those outside it.
static void split_columns(Builder *b, const Node *set) {
    Automaton *a = &b->automaton;
    memset(b->renumbered, 0, sizeof *b->renumbered * 2 * a->column_count);
    a->column_count = 0;
    for (int i = 0; i < a->interval_count; i++) {
        uint16_t *number = &b->renumbered[2 * b->columns[i] + has_character(b, set, b->starts[i])];
        if (!*number) {
            b->samples[a->column_count++] = b->starts[i];
            *number = (uint16_t)a->column_count;
        }
        b->columns[i] = *number - 1;
    }
}

// Also stores in each set's `least` what a look-up in it costs.
static void find_columns(Builder *b) {
    Automaton *a = &b->automaton;
    a->interval_count = pattern_intervals(&b->syntax, b->starts);
    a->column_count = 2;
    for (int i = 0; i < a->interval_count; i++)
        b->columns[i] = is_surrogate(b->starts[i]);
    split_columns(b, &only_line_break);
    for (int i = 0; i < b->syntax.count && holds(b, a->interval_count > 0); i++) {
        Node *set = &b->syntax.nodes[i];
        if (set->kind != NODE_SET)
            continue;
        for (const Node *item = set->last; item; item = item->previous)
            set->least += item->kind == NODE_CLASS ? 4 : 1;
        split_columns(b, set);
    }
}

// The empty text makes all variables false.
static bool takes_empty_text(Builder *b, int formula) {
    for (; formula > ALWAYS; b->steps++)
        formula = b->formulas[formula].no;
    return formula == ALWAYS;
}

static int state_of(Builder *b, int formula) {
    Automaton *a = &b->automaton;
    Formula *f = &b->formulas[formula];
    if (formula != NEVER && !f->state &&
        holds(b, a->state_count < MIN(MAX_STATES, MAX_CELLS / a->column_count))) {
        f->state = a->state_count++;
        b->states[f->state] = formula;
    }
    return f->state;
}

static void find_states(Builder *b, int root) {
    Automaton *a = &b->automaton;
    b->states[a->state_count++] = NEVER;
    a->start = state_of(b, root);
    for (int state = 0; state < a->state_count && spend(b, a->column_count); state++) {
        b->shortest[state] = takes_empty_text(b, b->states[state]) ? 0 : NO_LIMIT;
        for (int column = 0; column < a->column_count; column++) {
            b->code = b->samples[column];
            b->round++;
            int next = is_surrogate(b->code) ? NEVER : substitute(b, b->states[state]);
            b->next[state * a->column_count + column] = (uint16_t)state_of(b, next);
        }
    }
}

// Most transitions lead to later states, so a few passes from the back are enough.
static void find_shortest(Builder *b) {
    int width = b->automaton.column_count, cells = b->automaton.state_count * width;
    for (bool changed = true; changed && spend(b, cells / 4);) {
        changed = false;
        for (int cell = cells - 1; cell >= 0; cell--) {
            int32_t *own = &b->shortest[cell / width], after = b->shortest[b->next[cell]];
            if (after < *own - 1) {
                *own = after + 1;
                changed = true;
            }
        }
    }
}

static const void *keep(Grammar *grammar, const void *data, size_t size) {
    void *copy = patterns_alloc(grammar, size);
    return copy ? memcpy(copy, data, size) : NULL;
}

static const Automaton *keep_automaton(Grammar *grammar, const Builder *b) {
    Automaton a = b->automaton;
    a.starts = keep(grammar, b->starts, sizeof *a.starts * (a.interval_count + 1));
    a.columns = keep(grammar, b->columns, sizeof *a.columns * a.interval_count);
    a.next = keep(grammar, b->next, sizeof *a.next * a.state_count * a.column_count);
    a.shortest = keep(grammar, b->shortest, sizeof *a.shortest * a.state_count);
    return a.starts && a.columns && a.next && a.shortest ? keep(grammar, &a, sizeof a) : NULL;
}

static bool run_builder(Builder *b, const Term *terms, int count) {
    int root = ALWAYS;
    build_anchors(b);
    for (int i = 0; i < count && spend(b, 1); i++)
        root = build(b, pattern_parse(&b->syntax, terms[i]), root);
    root = resolve(b, root);
    find_columns(b);
    if (spend(b, FIXED_COST))
        find_states(b, root);
    find_shortest(b);
    return !b->syntax.complaint;
}

// ---- The cache

struct CachedPattern {
    Text key;
    const Automaton *automaton;
    const char *complaint;
    const CachedPattern *older;
};

static void compile(Grammar *grammar, const Term *terms, int count, CachedPattern *result) {
    Builder *b = malloc(sizeof *b);
    if (!b) {
        grammar_lacks_memory(grammar);
        return;
    }
    memset(b, 0, offsetof(Builder, variables));
    b->most_steps = MIN(MAX_STEPS, grammar_patterns(grammar)->steps_left);
    b->code = -1;
    b->syntax.count = 0;
    b->syntax.complaint = NULL;
    if (run_builder(b, terms, count))
        result->automaton = keep_automaton(grammar, b);
    else
        result->complaint = b->syntax.complaint;
    patterns_spend(grammar, FIXED_COST + b->steps);
    free(b);
}

static const CachedPattern *find_or_compile(Grammar *grammar, const Term *terms, int count,
                                            Text key) {
    Patterns *patterns = grammar_patterns(grammar);
    for (const CachedPattern *old = patterns->newest; old; old = old->older) {
        if (!patterns_spend(grammar, 1 + (old->key.size == key.size ? key.size / 64 : 0)))
            return NULL;
        if (same_text(old->key, key))
            return old;
    }
    CachedPattern *entry = patterns_alloc(grammar, sizeof *entry);
    key.data = keep(grammar, key.data, key.size);
    if (!entry || !key.data)
        return NULL;
    *entry = (CachedPattern){key, NULL, PATTERN_TOO_COMPLEX, patterns->newest};
    compile(grammar, terms, count, entry);
    return patterns->newest = entry;
}

const Automaton *pattern_compile(Grammar *grammar, const Term *terms, int count,
                                 const char **complaint) {
    Buffer key = {0};
    bool ok = true;
    for (int i = 0; i < count && ok; i++) {
        size_t size = terms[i].text.size;
        ok = size <= 4 * (size_t)MAX_NODES && patterns_spend(grammar, 16 + size / 8);
        write_format(&key, "%d %d ", (int)terms[i].kind, (int)size);
        write_text(&key, ok ? terms[i].text : text_of(""));
    }
    if (key.failed)
        grammar_lacks_memory(grammar);
    const CachedPattern *entry =
        ok && !key.failed ? find_or_compile(grammar, terms, count, written(&key)) : NULL;
    free(key.data);
    *complaint = entry ? entry->complaint : PATTERN_TOO_COMPLEX;
    return entry ? entry->automaton : NULL;
}
