// What the files that turn schemas into rules share.
#ifndef SCHEMA_COMPILER_H
#define SCHEMA_COMPILER_H

#include "matcher.h"
#include "schema_tree.h"

enum {
    MAX_PARTS = 32,
    WHOLE_DIGITS = 20, // before a decimal point, which is enough for 2^64
    JOB_BUCKETS = 1 << 12,
};

// The schemas that one value must fit at once. What their `all` lists hold is among them, and
// counts no further. With none, any value fits.
typedef struct {
    int count;
    const Schema *at[MAX_PARTS];
} Parts;

typedef struct Job Job;

typedef struct {
    Grammar *grammar;
    const Json *root;
    Strictness strictness;
    Error *error;
    bool failed; // the error is set, and whatever is made from here on is thrown away
    int depth;   // of the recursion through schemas

    const Rule *nothing, *empty, *space, *comma, *colon, *quote, *array_end, *object_end;
    const Rule *multibyte, *character, *string_end, *digit, *point, *any_integer, *any_number;
    const Rule *whole_lengths[2][WHOLE_DIGITS]; // without and with a fraction, by the first place
    const Rule *formats[FORMAT_COUNT];
    Matcher *format_matchers[FORMAT_COUNT];
    Job *first_job, *last_job, *buckets[JOB_BUCKETS];
} Compiler;

// Returns false, and keeps the first error.
bool compiler_complain(Compiler *c, const Schema *s, const char *keyword, const char *complaint);
// Returns false once compiling has failed.
bool compiler_spend(Compiler *c, size_t steps);
// Returns false if the recursion is too deep. Otherwise, lower c->depth afterwards.
bool compiler_descend(Compiler *c, const Schema *s);
const Rule *compiler_format(Compiler *c, int format);
// Frees what the grammar does not own.
void compiler_free(Compiler *c);

// ---- schema_parts.c. NULL is a schema that allows anything.

void parts_add(Compiler *c, Parts *parts, const Schema *schema);
// The parts with an option in place of the anyOf or oneOf at an index.
Parts parts_choose(Compiler *c, const Parts *parts, int index, const Schema *option);
Parts parts_of_member(Compiler *c, const Parts *parts, const Text *key); // NULL is an unlisted key
Parts parts_of_item(Compiler *c, const Parts *parts, int index);
const Schema *schema_of_member(Compiler *c, const Schema *s, Text key);
const Schema *schema_of_item(const Schema *s, int index);
// The types and counts that all the parts allow.
Schema parts_merge(const Parts *parts);
// True only if no value can fit.
bool parts_conflict(Compiler *c, const Parts *parts);

// ---- schema_values.c

// Returns one of the TYPE_ bits.
int value_type(const Json *value);

// It is unsure about unusual spellings of formats, and numbers that a double cannot tell apart.
typedef enum { MISFITS, MAY_FIT, FITS } Fit;

// How a value from one of the parts, an enum or const, fits the others.
Fit value_fit(Compiler *c, const Parts *parts, const Schema *list, const Json *value);
// The values of an enum or const that fit all the parts.
const Rule *values_rule(Compiler *c, const Parts *parts, const Schema *list);
// A string as JSON spells it.
const Rule *quoted_rule(Compiler *c, Text text);

// ---- schema_object.c

typedef struct {
    Text *keys;
    bool *required;
    int count;
} Members;

// The keys that the parts describe or require, in order. Start `members` zeroed.
bool list_members(Compiler *c, const Parts *parts, Members *members);
// Whether an object may be written with other keys than those.
bool allows_others(const Parts *parts);
const Rule *object_rule(Compiler *c, const Parts *parts, Range count);

// ---- The rest

typedef const Rule *Maker(Compiler *c, const Parts *parts);

// As schema_compile, but `make` gives the outermost rule, which need not be JSON.
const Rule *schema_compile_with(Grammar *grammar, const Json *root, const Json *schema,
                                Strictness strictness, Maker *make, Error *error);
// A link to the rule for these parts, which is made later.
const Rule *value_rule(Compiler *c, const Parts *parts);
const Rule *number_rule(Compiler *c, const Parts *parts, bool is_integer);
// The rule of a format whose every text has a length in the range, or NULL.
const Rule *held_format(Compiler *c, const Parts *parts, Range length);

#endif
