// Follows the bytes of a string through an automaton over code points, and counts its characters.
// A byte is taken only if the text can still be completed at an allowed length.
#include "pattern.h"

#include "base/utf8.h"

static int interval_of(const Automaton *a, int32_t code) {
    return first_above(a->starts, a->interval_count, code) - 1;
}

static int next_state(const Automaton *a, int state, int interval) {
    return a->next[state * a->column_count + a->columns[interval]];
}

bool automaton_accepts(const Automaton *a, Text text) {
    int state = a->start;
    for (size_t size; text.size > 0 && state != DEAD_STATE; text_take(&text, size)) {
        int32_t code = utf8_decode(text, &size);
        state = code < 0 ? DEAD_STATE : next_state(a, state, interval_of(a, code));
    }
    return a->shortest[state] == 0;
}

// ---- Lengths

// Row n has, for each state, the length of the shortest way to a match that is no shorter than n.
static const int32_t *shortest_table(Grammar *grammar, const Automaton *a, int least) {
    uint64_t cells = ((uint64_t)least + 1) * a->state_count;
    if (!patterns_spend(grammar, 0) || cells > 1 << 20 ||
        !patterns_spend(grammar, (size_t)(cells * a->column_count / 4)))
        return NULL;
    int32_t *table = patterns_alloc(grammar, (size_t)cells * sizeof *table);
    if (!table)
        return NULL;
    memcpy(table, a->shortest, a->state_count * sizeof *table);
    for (int cell = a->state_count; cell < (int)cells; cell++) {
        int state = cell % a->state_count;
        const int32_t *row_before = table + (cell - state - a->state_count);
        int32_t best = NO_LIMIT - 1;
        for (int column = 0; column < a->column_count; column++)
            best = MIN(best, row_before[a->next[state * a->column_count + column]]);
        table[cell] = best + 1;
    }
    return table;
}

static bool can_finish(const Rule *rule, int state, int length) {
    const StringRule *s = rule->string;
    int32_t more = s->shortest[MAX(rule->least - length, 0) * s->automaton->state_count + state];
    return more != NO_LIMIT && more <= rule->most - length;
}

const Rule *rule_automaton(Grammar *grammar, const Automaton *a, int least, int most,
                           bool is_json) {
    least = least > a->shortest[a->start] ? least : 0;
    StringRule *s = grammar_alloc(grammar, 1, sizeof *s);
    const int32_t *shortest = least > 0 ? shortest_table(grammar, a, least) : a->shortest;
    if (!s || !shortest)
        return NULL;
    *s = (StringRule){a, shortest, is_json};
    Rule rule = {.kind = RULE_AUTOMATON, .least = least, .most = most, .string = s};
    rule.count = can_finish(&rule, a->start, 0);
    return grammar_add_rule(grammar, rule);
}

// ---- The characters that some bytes may begin

typedef struct {
    int32_t low, high;
} Codes;

static const Codes NO_CODES = {1, 0}, ALL_CODES = {0, CODE_END - 1};

typedef struct {
    Codes codes, others; // \uD may begin a surrogate pair, or a character below the surrogates
    bool is_whole;
} Begun;

static Begun begun_in_utf8(Text bytes) {
    size_t size;
    int32_t code = utf8_decode(bytes, &size);
    if (code != UTF8_INCOMPLETE)
        return (Begun){code < 0 ? NO_CODES : (Codes){code, code}, NO_CODES, true};
    uint8_t first = bytes.data[0];
    int whole = 2 + (first >= 0xE0) + (first >= 0xF0), missing = 6 * (whole - (int)bytes.size);
    code = first & 0x7F >> whole;
    for (size_t i = 1; i < bytes.size; i++)
        code = code << 6 | (bytes.data[i] & 0x3F);
    int32_t lowest = whole == 2 ? 0x80 : whole == 3 ? 0x800 : 0x10000;
    return (Begun){{MAX(code << missing, lowest), ((code + 1) << missing) - 1}, NO_CODES, false};
}

// The values from `low` to `high` of a \uXXXX that begins with up to six of these bytes.
static Codes begun_units(Text bytes, int32_t low, int32_t high) {
    char least[] = "\\u0000", most[] = "\\uFFFF";
    for (size_t i = 0; i < MIN(bytes.size, 6); i++) {
        if (i < 2 ? bytes.data[i] != least[i] : !is_one_of(bytes.data[i], HEX_DIGITS))
            return NO_CODES;
        least[i] = most[i] = bytes.data[i];
    }
    Codes units = {(int32_t)strtol(least + 2, NULL, 16), (int32_t)strtol(most + 2, NULL, 16)};
    return (Codes){MAX(units.low, low), MIN(units.high, high)};
}

static int32_t pair_of(int32_t first, int32_t second) {
    return 0x10000 + ((first - 0xD800) << 10) + (second - 0xDC00);
}

static Begun begun_in_escape(Text bytes) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    if (bytes.size == 2 && is_one_of(bytes.data[1], letters)) {
        int32_t code = (uint8_t)meanings[strchr(letters, bytes.data[1]) - letters];
        return (Begun){{code, code}, NO_CODES, true};
    }
    Text start = text_take(&bytes, 6);
    Codes first = begun_units(start, 0xD800, 0xDBFF), second = begun_units(bytes, 0xDC00, 0xDFFF);
    if (first.low > first.high)
        return (Begun){begun_units(start, 0, 0xFFFF), NO_CODES, start.size == 6};
    if (second.low > second.high)
        return (Begun){NO_CODES, NO_CODES, true};
    Codes paired = {pair_of(first.low, second.low), pair_of(first.high, second.high)};
    return (Begun){paired, begun_units(start, 0, 0xFFFF), bytes.size == 6};
}

// ---- The cursor

// Returns the state after a character among the codes that leads to no dead end, or DEAD_STATE.
static int live_state(const Rule *rule, const Cursor *cursor, Codes codes) {
    const Automaton *a = rule->string->automaton;
    if (codes.low > codes.high)
        return DEAD_STATE;
    for (int i = interval_of(a, codes.low); i < a->interval_count && a->starts[i] <= codes.high;
         i++) {
        int state = next_state(a, cursor->state, i);
        if (can_finish(rule, state, cursor->length + 1))
            return state;
    }
    return DEAD_STATE;
}

bool cursor_advance(const Rule *rule, Cursor *cursor, int byte) {
    bool is_json = rule->string->is_json;
    if (is_json && cursor->size == 0 && (byte < ' ' || byte == '"'))
        return false;
    cursor->bytes[cursor->size++] = (char)byte;
    Text bytes = {cursor->bytes, cursor->size};
    Begun begun = is_json && bytes.data[0] == '\\' ? begun_in_escape(bytes) : begun_in_utf8(bytes);
    int state = live_state(rule, cursor, begun.codes);
    if (!begun.is_whole)
        return state != DEAD_STATE || live_state(rule, cursor, begun.others) != DEAD_STATE;
    // Past the minimum and with no maximum, the count stays as it is, so that DFA states repeat.
    bool counts = cursor->length < rule->least || rule->most != NO_LIMIT;
    *cursor = (Cursor){.state = state, .length = cursor->length + counts};
    return state != DEAD_STATE;
}

bool cursor_may_go_on(const Rule *rule, const Cursor *cursor) {
    return live_state(rule, cursor, ALL_CODES) != DEAD_STATE;
}

bool cursor_may_end(const Rule *rule, const Cursor *cursor) {
    return cursor->size == 0 && cursor->length >= rule->least &&
           rule->string->automaton->shortest[cursor->state] == 0;
}
