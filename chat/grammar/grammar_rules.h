// The inside of a rule, for the matcher and the schema compiler.
#ifndef GRAMMAR_RULES_H
#define GRAMMAR_RULES_H

#include "grammar.h"

enum {
    // The most frames on one of the matcher's stacks. A level of JSON takes one frame, so whatever
    // is matched is shallow enough for json_parse.
    MAX_HEIGHT = 60,
    NO_MATCH = MAX_HEIGHT + 1, // the height of a rule that no text fits
    NO_LIMIT = INT32_MAX,
    MAX_MEMBERS = 256, // listed in a RULE_MEMBERS; the matcher keeps a bit for each
};

typedef enum {
    RULE_BYTE,    // one byte of `set`
    RULE_WORDS,   // one of `count` sorted, distinct `words`
    RULE_CHOICE,  // one of `count` `options`
    RULE_PAIR,    // `first` and then `second`
    RULE_REPEAT,  // `first` from `least` to `most` times, and then `second`
    RULE_UNTIL,   // like a repeat of characters that never spell `second`'s word, of `count` bytes
    RULE_MEMBERS, // from `least` to `most` of `members`, in any order
    RULE_OTHER_KEY, // a key that is none of `count` sorted `words`; see rule_other_key
    RULE_AUTOMATON, // from `least` to `most` characters that `string` accepts; `count` is 0 if none
                    // do
} RuleKind;

// Each member comes after a separator, and the last one is followed by `end`.
typedef struct {
    const Rule *first_separator, *separator, *end;
} Punctuation;

typedef struct {
    const Rule **listed; // each may come once, and the first `required` of them must
    int count, required;
    const Rule *other; // may come any number of times
    Punctuation punctuation;
} MemberRules;

typedef struct {
    uint8_t bits[32];
} ByteSet;

typedef struct Automaton Automaton;

typedef struct {
    const Automaton *automaton;
    const int32_t *shortest; // see shortest_table in automaton.c
    bool is_json;
} StringRule;

struct Rule {
    RuleKind kind;
    int height; // the fewest frames that a match needs; the matcher enters no rule that lacks room
    int count, least, most;
    union {
        const ByteSet *set;
        const Text *words;
        const Rule **options;
        const MemberRules *members;
        const StringRule *string;
    };
    const Rule *first, *second;
    Rule *newer; // the next rule that was made, for grammar_settle
};

static inline bool set_has(const ByteSet *set, int byte) {
    return set->bits[byte / 8] >> byte % 8 & 1;
}

static inline void set_add(ByteSet *set, int low, int high) {
    for (int byte = low; byte <= high; byte++)
        set->bits[byte / 8] |= 1 << byte % 8;
}

// A grammar has a budget of memory and one of work, which bound the cost of any schema. Once either
// is spent, both of these fail until the budgets are renewed. The memory is zeroed, and the grammar
// frees it.
void *grammar_alloc(Grammar *grammar, size_t count, size_t size);
bool grammar_spend(Grammar *grammar, size_t work);
// Gives the next rules, such as one tool's, fresh budgets, even if the last ones were exceeded.
// Each is smaller than the one before, so the total is bounded too. Rules that are not settled by
// now must not be used.
void grammar_renew_budgets(Grammar *grammar);

// Reports a failed malloc.
void grammar_lacks_memory(Grammar *grammar);

// Patterns have a budget of their own, so that a tool which is not strict loses only its patterns
// when that is spent. It is never renewed.
typedef struct CachedPattern CachedPattern;

typedef struct {
    size_t steps_left;
    const CachedPattern *newest;
} Patterns;

Patterns *grammar_patterns(Grammar *grammar);
bool patterns_spend(Grammar *grammar, size_t steps);
void *patterns_alloc(Grammar *grammar, size_t size);

const Rule *grammar_add_rule(Grammar *grammar, Rule contents);
const Rule *rule_byte(Grammar *grammar, const ByteSet *set);
// The matcher follows any number of words as one alternative.
const Rule *rule_words(Grammar *grammar, const Text *words, int count);
// The item must not match the empty text.
const Rule *rule_repeat(Grammar *grammar, const Rule *item, int least, int most, const Rule *then);
// members->listed must belong to the grammar.
const Rule *rule_members(Grammar *grammar, const MemberRules *members, int least, int most);
// The rest of a key, up to its `closing` byte, that is none of the `keys`. The rule itself matches
// a prefix of one of those, and `rest` matches from the first byte that differs.
const Rule *rule_other_key(Grammar *grammar, const Text *keys, int count, char closing,
                           const Rule *rest);
// A regular expression of our own, never a user's: bytes, \ before a byte, [a-z], (a|b), ?, {n} and
// {n,m}.
const Rule *rule_pattern(Grammar *grammar, const char *pattern);

// A forward reference, which allows recursion: the real rule is made later and put in options[0].
// Once all links have theirs, grammar_settle computes the heights again.
const Rule *rule_link(Grammar *grammar);
bool grammar_settle(Grammar *grammar);

#define RULES(...) (const Rule *[]){__VA_ARGS__}, (int)COUNT(((const Rule *[]){__VA_ARGS__}))
#define SEQUENCE(grammar, ...) rule_sequence(grammar, RULES(__VA_ARGS__))
#define CHOICE(grammar, ...) rule_choice(grammar, RULES(__VA_ARGS__))

static inline const Rule *rule_string(Grammar *grammar, const char *string) {
    return rule_text(grammar, text_of(string));
}

static inline const Rule *rule_nothing(Grammar *grammar) {
    return rule_choice(grammar, NULL, 0);
}

// A character of two to four bytes, as table 3-7 of the Unicode standard has them.
#define MULTIBYTE_PATTERN                                                                          \
    "([\xC2-\xDF]|\xE0[\xA0-\xBF]|\xED[\x80-\x9F]|([\xE1-\xEC\xEE\xEF]|\xF0[\x90-\xBF]|"           \
    "[\xF1-\xF3][\x80-\xBF]|\xF4[\x80-\x8F])[\x80-\xBF])[\x80-\xBF]"

#endif
