// What rules are made of, and the further kinds that schemas need.
#ifndef GRAMMAR_RULES_H
#define GRAMMAR_RULES_H

#include "grammar.h"

enum {
    // The frames on one of the matcher's stacks. A level of JSON takes one, so json_parse can read
    // whatever is matched.
    MAX_HEIGHT = 60,
    NO_MATCH = MAX_HEIGHT + 1, // the height of a rule that no text fits
    NO_LIMIT = INT32_MAX,
};

typedef enum {
    RULE_BYTE,   // one byte of `set`
    RULE_WORDS,  // one of `count` sorted, distinct `words`
    RULE_CHOICE, // one of `count` `options`
    RULE_PAIR,   // `first` and then `second`
    RULE_REPEAT, // `first` from `least` to `most` times, and then `second`
    RULE_UNTIL,  // like a repeat of characters that never spell `count` bytes of `second`'s word
} RuleKind;

typedef struct {
    uint8_t bits[32];
} ByteSet;

struct Rule {
    RuleKind kind;
    int height; // the fewest frames in which it can be matched; this is what rules out dead ends
    int count, least, most;
    union {
        const ByteSet *set;
        const Text *words;
        const Rule **options;
    };
    const Rule *first, *second;
    Rule *newer;
};

static inline bool set_has(const ByteSet *set, int byte) {
    return set->bits[byte / 8] >> byte % 8 & 1;
}

static inline void set_add(ByteSet *set, int low, int high) {
    for (int byte = low; byte <= high; byte++)
        set->bits[byte / 8] |= 1 << byte % 8;
}

// Orders two Texts by their bytes, for qsort.
int compare_texts(const void *a, const void *b);

// A grammar has a budget of memory and one of steps, which bound the cost of any schema. Once
// either is spent, both of these fail for good. The memory is zeroed, and the grammar frees it.
void *grammar_alloc(Grammar *grammar, size_t count, size_t size);
bool grammar_spend(Grammar *grammar, size_t steps);

const Rule *rule_byte(Grammar *grammar, const ByteSet *set);
// The matcher follows any number of words as one alternative.
const Rule *rule_words(Grammar *grammar, const Text *words, int count);
// The item must not match the empty text.
const Rule *rule_repeat(Grammar *grammar, const Rule *item, int least, int most, const Rule *then);
// A regular expression of our own, never a user's: bytes, \ before a byte, [a-z], (a|b), ?, {n} and
// {n,m}.
const Rule *rule_pattern(Grammar *grammar, const char *pattern);

// Stands for a rule that is made later and put in options[0], which allows recursion. Heights are
// right again after grammar_settle.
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
