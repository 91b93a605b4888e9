// Regular expressions from schemas, compiled to deterministic automata over code points.
//
// Validators read a pattern as ECMA-262 (with the u flag) or as Python's re, and the two differ in
// $ . \d \s and \w. So a pattern has two readings: the texts that match under both, and those that
// may match under either.
#ifndef PATTERN_H
#define PATTERN_H

#include "grammar_rules.h"

enum { CODE_END = 0x110000, DEAD_STATE = 0 };

#define PATTERN_TOO_COMPLEX "is too large or too complex"

typedef enum {
    TERM_MATCH,     // the text matches under both dialects
    TERM_MAY_MATCH, // it may match under one of them
    TERM_NO_MATCH,  // it matches under neither
    TERM_FORMAT,    // all of it matches a pattern of schema_formats.c
} TermKind;

// A condition on a text.
typedef struct {
    TermKind kind;
    Text text;
} Term;

// Code points are cut into intervals, and intervals that no pattern tells apart share a column.
struct Automaton {
    int start, state_count, interval_count, column_count;
    const int32_t *starts;   // of each interval, and then CODE_END
    const uint16_t *columns; // of each interval
    const uint16_t *next;    // [state][column]
    const int32_t *shortest; // the fewest characters from a state to a match, or NO_LIMIT
};

// The index of the first of these sorted codes that is above `code`.
static inline int first_above(const int32_t *codes, int count, int32_t code) {
    int from = 0;
    while (from < count) {
        int middle = from + (count - from) / 2;
        if (codes[middle] <= code)
            from = middle + 1;
        else
            count = middle;
    }
    return from;
}

// ---- pattern_parse.c

typedef enum {
    NODE_SET,      // a character in a child of the next two kinds; `least` is a look-up's cost
    NODE_RANGE,    // the code points from `least` to `most`
    NODE_CLASS,    // \d, \W and so on, or the dot; `least` is that character
    NODE_SEQUENCE, // its children
    NODE_CHOICE,   // one of its children
    NODE_REPEAT,   // its child, from `least` to `most` times
    NODE_AHEAD,    // a look-ahead for its child
    NODE_START,
    NODE_END,
} NodeKind;

typedef struct Node {
    NodeKind kind;
    bool is_negated; // for a set or a look-ahead
    bool is_lenient; // for a set or $: one dialect that matches is enough
    int least, most;
    const struct Node *last, *previous; // children are listed from the last to the first
} Node;

enum { MAX_NODES = 1 << 14, MAX_INTERVALS = 1 << 12 };

// Start with a zero count and no complaint.
typedef struct {
    int count;
    const char *complaint; // the first one, to follow the keyword's name in a message
    Node nodes[MAX_NODES];
} Syntax;

// Returns a node that matches at the start of the texts that meet the condition. It is of no use
// if there is a complaint.
const Node *pattern_parse(Syntax *syntax, Term term);

// ---- pattern_sets.c

bool pattern_set_has(const Node *set, int32_t code);
// Writes the sorted starts of intervals within which no set changes, and then CODE_END. There must
// be room for MAX_INTERVALS + 1. Returns the number of intervals, or 0 if there are too many.
int pattern_intervals(const Syntax *syntax, int32_t *starts);

// ---- pattern_compile.c

// The automaton for the texts that meet all the conditions. It belongs to the grammar, which
// compiles equal lists only once. Returns NULL with a complaint.
const Automaton *pattern_compile(Grammar *grammar, const Term *terms, int count,
                                 const char **complaint);

// ---- automaton.c

bool automaton_accepts(const Automaton *automaton, Text text);
// The texts of an automaton that have `least` to `most` characters, as they are or with JSON's
// escapes. Returns NULL if the budget for patterns is spent.
const Rule *rule_automaton(Grammar *grammar, const Automaton *automaton, int least, int most,
                           bool is_json);

// A place in a RULE_AUTOMATON.
typedef struct {
    int state, length;
    int size; // of the character that has been begun
    char bytes[12];
} Cursor;

// Takes a byte, and returns false if no text of the rule goes on with it.
bool cursor_advance(const Rule *rule, Cursor *cursor, int byte);
bool cursor_may_go_on(const Rule *rule, const Cursor *cursor);
bool cursor_may_end(const Rule *rule, const Cursor *cursor);

#endif
