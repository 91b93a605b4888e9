// Makes grammar rules, and works out how many frames of the matcher's stack each one needs.
#include "grammar_rules.h"

#include "base/arena.h"

enum {
    BLOCK_SIZE = 1 << 15,
    MAX_UNITS = 1 << 23, // a budget in bytes would depend on the size of a pointer
    MAX_WORK = 1 << 26,
    MAX_PATTERN_STEPS = 1 << 26,
    STEPS_PER_BYTE = 4, // so that automata take 16 MB at most
};

struct Grammar {
    Arena arena;
    char *next; // the free part of the latest block
    size_t left;
    size_t units, work, most_units, most_work;
    bool too_large;
    Patterns patterns;
    Rule *unsettled, *newest; // the rules since grammar_settle, oldest first
};

Grammar *grammar_new(Error *error) {
    Grammar *grammar = checked_calloc(sizeof *grammar, error);
    if (grammar)
        *grammar = (Grammar){.most_units = MAX_UNITS,
                             .most_work = MAX_WORK,
                             .patterns = {.steps_left = MAX_PATTERN_STEPS}};
    return grammar;
}

// The limit for the next rules. They get half of what is left of twice the budget, and always a
// 256th of it, which is enough for a small schema.
static size_t next_limit(size_t spent, size_t budget) {
    return spent + budget / 256 + (spent < 2 * budget ? budget - spent / 2 : 0);
}

void grammar_renew_budgets(Grammar *grammar) {
    grammar->most_units = next_limit(grammar->units, MAX_UNITS);
    grammar->most_work = next_limit(grammar->work, MAX_WORK);
    grammar->too_large = false;
    grammar->unsettled = NULL;
}

void grammar_free(Grammar *grammar) {
    if (grammar)
        arena_free(&grammar->arena);
    free(grammar);
}

bool grammar_failure(const Grammar *grammar, Error *error) {
    return grammar->too_large ? FAIL(error, "the schema is too large or too complex")
                              : out_of_memory(error);
}

bool grammar_spend(Grammar *grammar, size_t work) {
    grammar->too_large |= work > grammar->most_work - grammar->work;
    grammar->work += grammar->too_large ? 0 : work;
    return !grammar->too_large && !grammar->arena.failed;
}

void *grammar_alloc(Grammar *grammar, size_t count, size_t size) {
    size_t units = 8 + (size == 1 ? count / 8 : 2 * count);
    grammar->too_large |= units > grammar->most_units - grammar->units;
    if (!grammar_spend(grammar, 1))
        return NULL;
    grammar->units += units;
    size_t bytes = ROUND_UP(MAX(count * size, 1), 8);
    if (bytes > BLOCK_SIZE / 8)
        return arena_reserve(&grammar->arena, bytes, 1);
    if (bytes > grammar->left) {
        grammar->next = arena_reserve(&grammar->arena, BLOCK_SIZE, 1);
        if (!grammar->next)
            return NULL;
        grammar->left = BLOCK_SIZE;
    }
    grammar->next += bytes;
    grammar->left -= bytes;
    return grammar->next - bytes;
}

void grammar_lacks_memory(Grammar *grammar) {
    grammar->arena.failed = true;
}

Patterns *grammar_patterns(Grammar *grammar) {
    return &grammar->patterns;
}

bool patterns_spend(Grammar *grammar, size_t steps) {
    grammar->patterns.steps_left -= MIN(steps, grammar->patterns.steps_left);
    return grammar->patterns.steps_left > 0;
}

void *patterns_alloc(Grammar *grammar, size_t size) {
    bool fits = patterns_spend(grammar, STEPS_PER_BYTE * (size + 128));
    return fits ? arena_reserve(&grammar->arena, size, 1) : NULL;
}

// ---- Heights

static int count_lower(const MemberRules *members, int height) {
    int count = 0;
    for (int i = 0; i < members->count; i++)
        count += members->listed[i]->height < height;
    return count;
}

// There must be room for the required members, and for enough of the others to make `least`.
static int members_height(const Rule *rule) {
    const MemberRules *m = rule->members;
    const Punctuation *p = &m->punctuation;
    if (rule->least > rule->most || m->required > rule->most)
        return NO_MATCH;
    int height = 1 + MAX(MAX(p->first_separator->height, p->separator->height), p->end->height);
    for (int i = 0; i < m->required; i++)
        height = MAX(height, 1 + m->listed[i]->height);
    while (height < NO_MATCH && m->other->height >= height && count_lower(m, height) < rule->least)
        height++;
    return MIN(height, NO_MATCH);
}

// A frame holds the place of `second` while `first` is matched, and is gone when that is reached.
static int height_of(const Rule *rule) {
    if (rule->kind == RULE_BYTE || rule->kind == RULE_WORDS || rule->kind == RULE_AUTOMATON)
        return rule->count > 0 ? 1 : NO_MATCH;
    if (rule->kind == RULE_MEMBERS)
        return members_height(rule);
    if (rule->kind == RULE_OTHER_KEY)
        return rule->first->height;
    int height = NO_MATCH;
    if (rule->kind == RULE_CHOICE) {
        for (int i = 0; i < rule->count; i++)
            height = rule->options[i] ? MIN(height, rule->options[i]->height) : height;
    } else if (rule->least <= rule->most) {
        bool skips_first = rule->kind == RULE_REPEAT && rule->least == 0;
        height = MAX(skips_first ? 1 : 1 + rule->first->height, rule->second->height);
    }
    return MIN(height, NO_MATCH);
}

// Iterates to a fixed point. Heights start at NO_MATCH and only fall, so a rule whose recursion has
// no base case stays at NO_MATCH.
bool grammar_settle(Grammar *grammar) {
    for (bool changed = true; changed;) {
        changed = false;
        for (Rule *rule = grammar->unsettled; rule; rule = rule->newer) {
            bool has_list = rule->kind == RULE_CHOICE || rule->kind == RULE_MEMBERS;
            if (!grammar_spend(grammar, has_list ? 1 + rule->count : 2))
                return false;
            int height = height_of(rule);
            changed |= height != rule->height;
            rule->height = height;
        }
    }
    grammar->unsettled = NULL;
    return true;
}

// ---- Rules

const Rule *grammar_add_rule(Grammar *grammar, Rule contents) {
    Rule *rule = grammar_alloc(grammar, 1, sizeof *rule);
    if (!rule)
        return NULL;
    *rule = contents;
    rule->height = height_of(rule);
    *(grammar->unsettled ? &grammar->newest->newer : &grammar->unsettled) = rule;
    grammar->newest = rule;
    return rule;
}

const Rule *rule_byte(Grammar *grammar, const ByteSet *set) {
    ByteSet *copy = grammar_alloc(grammar, 1, sizeof *copy);
    if (!copy)
        return NULL;
    *copy = *set;
    bool has_any = memcmp(set, &(ByteSet){{0}}, sizeof *set) != 0;
    return grammar_add_rule(grammar, (Rule){.kind = RULE_BYTE, .count = has_any, .set = copy});
}

static int compare_texts(const void *a, const void *b) {
    const Text *x = a, *y = b;
    int order = memcmp(x->data, y->data, MIN(x->size, y->size));
    return order ? order : (x->size > y->size) - (x->size < y->size);
}

const Rule *rule_words(Grammar *grammar, const Text *words, int count) {
    Text *copies = grammar_alloc(grammar, count, sizeof *copies);
    if (!copies)
        return NULL;
    for (int i = 0; i < count; i++) {
        char *bytes = grammar_alloc(grammar, words[i].size, 1);
        if (!bytes)
            return NULL;
        if (words[i].size > 0)
            memcpy(bytes, words[i].data, words[i].size);
        copies[i] = (Text){bytes, words[i].size};
    }
    qsort(copies, count, sizeof *copies, compare_texts);
    int distinct = 0;
    for (int i = 0; i < count; i++)
        if (distinct == 0 || compare_texts(&copies[distinct - 1], &copies[i]) != 0)
            copies[distinct++] = copies[i];
    return grammar_add_rule(grammar,
                            (Rule){.kind = RULE_WORDS, .count = distinct, .words = copies});
}

const Rule *rule_text(Grammar *grammar, Text text) {
    return rule_words(grammar, &text, 1);
}

// The pairs nest to the right, as in (a, (b, c)), so that a sequence of any length takes one frame.
const Rule *rule_sequence(Grammar *grammar, const Rule *const *parts, int count) {
    const Rule *rest = count > 0 ? parts[count - 1] : rule_string(grammar, "");
    for (int i = count - 2; i >= 0 && rest; i--) {
        Rule pair = {.kind = RULE_PAIR, .first = parts[i], .second = rest};
        rest = parts[i] ? grammar_add_rule(grammar, pair) : NULL;
    }
    return rest;
}

const Rule *rule_choice(Grammar *grammar, const Rule *const *options, int count) {
    if (count == 1)
        return options[0];
    const Rule **copies = grammar_alloc(grammar, count, sizeof(const Rule *));
    if (!copies)
        return NULL;
    for (int i = 0; i < count; i++) {
        copies[i] = options[i];
        if (!options[i])
            return NULL;
    }
    return grammar_add_rule(grammar,
                            (Rule){.kind = RULE_CHOICE, .count = count, .options = copies});
}

const Rule *rule_optional(Grammar *grammar, const Rule *rule) {
    return CHOICE(grammar, rule, rule_string(grammar, ""));
}

const Rule *rule_link(Grammar *grammar) {
    const Rule **target = grammar_alloc(grammar, 1, sizeof(const Rule *));
    Rule link = {.kind = RULE_CHOICE, .count = 1, .options = target};
    return target ? grammar_add_rule(grammar, link) : NULL;
}

const Rule *rule_repeat(Grammar *grammar, const Rule *item, int least, int most, const Rule *then) {
    Rule rule = {.kind = RULE_REPEAT, .least = least, .most = most, .first = item, .second = then};
    return item && then ? grammar_add_rule(grammar, rule) : NULL;
}

const Rule *rule_until(Grammar *grammar, Text end, int least, int most) {
    Rule rule = {.kind = RULE_UNTIL,
                 .count = (int)end.size,
                 .least = least,
                 .most = most < 0 ? NO_LIMIT : most,
                 .first = rule_pattern(grammar, MULTIBYTE_PATTERN),
                 .second = rule_text(grammar, end)};
    return rule.first && rule.second ? grammar_add_rule(grammar, rule) : NULL;
}

const Rule *rule_members(Grammar *grammar, const MemberRules *members, int least, int most) {
    const Punctuation *p = &members->punctuation;
    MemberRules *copy = grammar_alloc(grammar, 1, sizeof *copy);
    bool ok = copy && members->other && p->first_separator && p->separator && p->end;
    for (int i = 0; i < members->count; i++)
        ok = ok && members->listed[i];
    if (!ok)
        return NULL;
    *copy = *members;
    return grammar_add_rule(grammar, (Rule){.kind = RULE_MEMBERS,
                                            .count = members->count,
                                            .least = least,
                                            .most = most,
                                            .members = copy});
}

const Rule *rule_other_key(Grammar *grammar, const Text *keys, int count, char closing,
                           const Rule *rest) {
    const Rule *sorted = rule_words(grammar, keys, count);
    if (!sorted || !rest)
        return NULL;
    return grammar_add_rule(grammar, (Rule){.kind = RULE_OTHER_KEY,
                                            .count = sorted->count,
                                            .least = closing,
                                            .words = sorted->words,
                                            .first = rest});
}

// ---- Patterns. They are our own constants, so their syntax is not checked.

static const Rule *parse_choice(Grammar *grammar, const char **at);

static bool take(const char **at, char byte) {
    bool found = **at == byte;
    *at += found;
    return found;
}

static int take_byte(const char **at) {
    take(at, '\\');
    return (uint8_t) * (*at)++;
}

static int take_count(const char **at) {
    char *end;
    int count = (int)strtol(*at, &end, 10);
    *at = end;
    return count;
}

static const Rule *parse_atom(Grammar *grammar, const char **at) {
    if (take(at, '(')) {
        const Rule *group = parse_choice(grammar, at);
        take(at, ')');
        return group;
    }
    ByteSet set = {{0}};
    bool is_class = take(at, '[');
    do {
        int low = take_byte(at);
        set_add(&set, low, is_class && take(at, '-') ? take_byte(at) : low);
    } while (is_class && !take(at, ']'));
    return rule_byte(grammar, &set);
}

static const Rule *parse_sequence(Grammar *grammar, const char **at) {
    if (!**at || is_one_of(**at, "|)"))
        return rule_string(grammar, "");
    const Rule *atom = parse_atom(grammar, at);
    if (take(at, '{')) {
        int least = take_count(at), most = take(at, ',') ? take_count(at) : least;
        take(at, '}');
        return rule_repeat(grammar, atom, least, most, parse_sequence(grammar, at));
    }
    if (take(at, '?'))
        atom = rule_optional(grammar, atom);
    if (!**at || is_one_of(**at, "|)"))
        return atom;
    const Rule *rest = parse_sequence(grammar, at);
    return SEQUENCE(grammar, atom, rest);
}

static const Rule *parse_choice(Grammar *grammar, const char **at) {
    const Rule *first = parse_sequence(grammar, at);
    if (!take(at, '|'))
        return first;
    const Rule *others = parse_choice(grammar, at);
    return CHOICE(grammar, first, others);
}

const Rule *rule_pattern(Grammar *grammar, const char *pattern) {
    return parse_choice(grammar, &pattern);
}
