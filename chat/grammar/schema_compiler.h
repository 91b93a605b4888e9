// The inside of the schema compiler. schema_read.c checks a schema's keywords and looks up its
// references, which gives a graph of Schema nodes. The other files turn that graph into rules.
#ifndef SCHEMA_COMPILER_H
#define SCHEMA_COMPILER_H

#include "pattern.h"

// Sets of types. "number" is both kinds of number.
enum {
    TYPE_NULL = 1 << 0,
    TYPE_BOOLEAN = 1 << 1,
    TYPE_INTEGER = 1 << 2,
    TYPE_FRACTION = 1 << 3,
    TYPE_STRING = 1 << 4,
    TYPE_ARRAY = 1 << 5,
    TYPE_OBJECT = 1 << 6,
    TYPE_NUMBER = TYPE_INTEGER | TYPE_FRACTION,
    TYPE_ANY = (1 << 7) - 1,
};

typedef struct {
    int least, most;
} Range;

typedef struct {
    const Json *number; // NULL if there is no bound
    bool is_exclusive;
} Bound;

typedef struct {
    Text text;
    const Automaton *automaton; // for TERM_MATCH; NULL if there is no pattern, or it is left out
} Pattern;

typedef struct Schema Schema;

typedef struct {
    Schema **at;
    int count;
} Schemas;

typedef enum { SCHEMA_UNREAD, SCHEMA_READING, SCHEMA_READ } ReadState;

// A value must fit all of its fields. Each enum, const, anyOf and oneOf is a schema of its own in
// `all`, beside what $ref and allOf name.
struct Schema {
    const Json *json;
    int types;
    int hinted_types; // those that its keywords are about, such as a string for maxLength
    Range length, item_count, member_count;
    Bound lower[2], upper[2];
    int format; // 0, or a number from format_named
    Pattern pattern;

    Schemas prefix_items, properties; // a property's key is json->key
    const Schema *items, *additional; // NULL if they are absent
    bool lists_properties;
    const Json *required;

    Schemas all;
    Schemas options; // of an anyOf or oneOf
    bool needs_exactly_one;
    const Json *values; // the first of an enum, or a const
    int value_count;

    // Only schema_read.c uses these.
    const Json *resource; // what "#" means here
    ReadState state;
    Schema *chain, *queued;
};

// ---- schema_read.c and schema_pointer.c

// The schemas belong to the grammar. A new one allows any value.
Schema *schema_new(Grammar *grammar, const Json *json);
const Schema *schema_read(Grammar *grammar, const Json *root, Strictness strictness, Error *error);
// Sets an error such as `"not" at #/items is not supported`, and returns false.
bool schema_error(const Json *root, const Json *json, const char *keyword, const char *complaint,
                  Error *error);
// Returns what a $ref names, or NULL, and moves `resource` to the last $id on the way there.
const Json *schema_follow(Grammar *grammar, Text reference, const Json **resource);
// Whether "#" means this schema inside it.
bool schema_is_resource(const Json *json);

// ---- The compiler

enum { MAX_PARTS = 32, PENDING_BUCKETS = 1 << 12, FORMAT_COUNT = 16 };

// White space in a call, and that before a comma or colon. It covers the usual layouts, and is
// short otherwise, because a model that is denied the token it wants often takes white space.
#define CALL_SPACE_PATTERN "([ \t]{0,4}| ?(\r?\n){1,3}[ \t]{0,80})"
#define CALL_GAP_PATTERN "[ \t\r\n]{0,2}"
#define HEX "[0-9a-fA-F]"

// The schemas that one value must fit at once. allOf and $ref are already flattened into this
// list; do not follow `all` again. With no parts, any value fits.
typedef struct {
    int count;
    const Schema *at[MAX_PARTS];
} Parts;

typedef struct PendingRule PendingRule;

typedef struct {
    Grammar *grammar;
    const Json *root;
    Strictness strictness;
    Error *error;
    bool is_untrained; // the model never learnt to call tools
    bool failed;       // the error is set, and whatever is made from here on is thrown away
    int depth;         // of the recursion through schemas

    // Rules that are made once. `nothing` matches no text, and `empty` only "".
    const Rule *nothing, *empty, *space, *comma, *colon, *quote, *array_end, *object_end;
    const Rule *multibyte, *character, *string_end, *key_rest;
    const Rule *digit, *point, *any_integer, *any_number;
    const Rule *zeros;         // may pad a number that has a point
    const Rule *zero_fraction; // may pad a number that has none
    const Rule *raw_string;    // for arguments in tags; whoever starts the compiler sets it
    Punctuation in_braces;     // its separators end with the quote that opens a key
    const Rule *formats[FORMAT_COUNT];
    Matcher *format_matchers[FORMAT_COUNT];
    PendingRule *first_pending, *last_pending, *buckets[PENDING_BUCKETS];
} Compiler;

static inline bool is_for_tool(const Compiler *c) {
    return c->strictness != SCHEMA_STRICT;
}

// Records an error about a keyword of `s`, unless there is one already. Returns false.
bool compiler_complain(Compiler *c, const Schema *s, const char *keyword, const char *complaint);
// Charges `work` to the grammar's budget. Returns false once compiling has failed.
bool compiler_spend(Compiler *c, size_t work);
// Returns false if the recursion is too deep. Otherwise, lower c->depth afterwards.
bool compiler_descend(Compiler *c, const Schema *s);
// Frees what the grammar does not own.
void compiler_free(Compiler *c);

// ---- schema_formats.c

enum { FORMAT_UNSUPPORTED = -1 };

// 0 for a name that the standard does not have, which is only an annotation.
int format_named(Text name);
// Matches the characters between the quotes. None of them needs an escape. An answer gets the usual
// spellings, and a tool's arguments get the format in full.
const Rule *format_rule(Compiler *c, int format);
// The source of that rule.
const char *format_pattern(const Compiler *c, int format);
// Whether the full rule matches every valid value that occurs in practice.
bool format_is_complete(int format);
// Of the shortest and the longest text that such a rule matches.
Range format_length(const Rule *rule);

// ---- schema_parts.c. NULL is a schema that allows anything.

void parts_add(Compiler *c, Parts *parts, const Schema *schema);
// The parts with an option in place of the anyOf or oneOf at an index.
Parts parts_choose(Compiler *c, const Parts *parts, int index, const Schema *option);
Parts parts_of_member(Compiler *c, const Parts *parts, const Text *key); // NULL is an unlisted key
Parts parts_of_item(Compiler *c, const Parts *parts, int index);
const Schema *schema_of_member(Compiler *c, const Schema *s, Text key);
const Schema *schema_of_item(const Schema *s, int index);
// The first enum or const among the parts, or NULL.
const Schema *parts_value_list(const Parts *parts);
// The index of the first anyOf or oneOf, or -1.
int parts_options_index(const Parts *parts);
// The types and counts that all the parts allow.
Schema parts_merge(const Parts *parts);
// True only if no value can fit. `depth` is that of the search, which starts at 0.
bool parts_conflict(Compiler *c, const Parts *parts, int depth);

// ---- schema_values.c

// Returns one of the TYPE_ bits.
int value_type(const Json *value);

// MAY_FIT is for unusual spellings of formats, and numbers that a double cannot tell apart.
typedef enum { MISFITS, MAY_FIT, FITS } Fit;

// How well a listed value must fit to be offered to the model.
static inline Fit least_fit(const Compiler *c) {
    return c->strictness == SCHEMA_RELAXED ? MAY_FIT : FITS;
}

// How a value fits the parts. `list` is NULL, or the enum or const that has it, which is skipped.
Fit value_fit(Compiler *c, const Parts *parts, const Schema *list, const Json *value);
// The values of an enum or const that fit all the parts.
const Rule *values_rule(Compiler *c, const Parts *parts, const Schema *list);
// A value that is no array or object, as JSON spells it.
const Rule *scalar_rule(Compiler *c, const Json *value);
// The same for a string, without its opening quote.
const Rule *key_rule(Compiler *c, Text text);

// ---- schema_string.c

// The characters of a string that has the parts' patterns and formats, with JSON's escapes. If
// `never` is given, they are raw instead, and hold no match of that pattern. Returns NULL if there
// is nothing to hold, if held_format is enough, or if they are left out.
const Rule *held_string(Compiler *c, const Parts *parts, Range length, const char *never);
// The rule of the first format whose every text has a length in the range, or NULL.
const Rule *held_format(Compiler *c, const Parts *parts, Range length);
// True only if no string of such a length can match all the patterns.
bool patterns_conflict(Compiler *c, const Parts *parts, Range length);
Fit pattern_fit(Compiler *c, Pattern pattern, Text text);

// ---- schema_object.c

typedef struct {
    Text *keys;
    bool *required;
    int count;
} Members;

// The keys that the parts describe or require, in order. Start `members` zeroed.
bool list_members(Compiler *c, const Parts *parts, Members *members);
const Rule *object_rule(Compiler *c, const Parts *parts, Range count);

typedef const Rule *RuleMaker(Compiler *c, const Parts *parts);

// How members are written: as JSON, or in tags.
typedef struct {
    Punctuation punctuation;
    const Rule *(*key)(Compiler *c, Text key);
    const Rule *(*other_key)(Compiler *c, const Members *members);
    const Rule *colon;
    RuleMaker *value;
} MemberSyntax;

// An object's members in any order, and its end.
const Rule *members_rule(Compiler *c, const Parts *parts, const MemberSyntax *syntax);

// ---- schema_compiler.c and schema_number.c

// As schema_compile, but `make` gives the outermost rule, which need not be JSON. The compiler must
// be new, and is spent afterwards.
const Rule *compiler_run(Compiler *c, RuleMaker *make);
// A link to the rule for these parts, which is made later.
const Rule *value_rule(Compiler *c, const Parts *parts);
// The same for only these types.
const Rule *typed_value_rule(Compiler *c, const Parts *parts, int types);
const Rule *number_rule(Compiler *c, const Parts *parts, bool is_integer);
// The other spellings of a number, such as 2.50 and 25e-1 for 2.5.
const Rule *same_number_rule(Compiler *c, const Json *number);
// A choice of what `make` gives for each option of the anyOf or oneOf at an index.
const Rule *options_rule(Compiler *c, const Parts *parts, int index, RuleMaker *make);

#endif
