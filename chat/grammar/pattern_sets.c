// The characters in a pattern's sets, under ECMA-262 and under Python's re.
#include "pattern.h"

// A reading of the classes has a bit for each choice. Python's \d and \w depend on its version of
// Unicode, so their wide forms are supersets, and each choice is tried with each of the others.
enum { WIDE_DIGITS = 1, WIDE_WORDS = 2, PYTHON_SPACES = 4, READINGS = 8 };
enum { ALWAYS = 0, ECMA_ONLY = -1 };

// The dot's entries are the characters that it does not match.
static const struct {
    char name;
    int when;
    int32_t low, high;
} members[] = {
    {'d', ALWAYS, '0', '9'},
    {'d', WIDE_DIGITS, 0x660, 0x1CFF},
    {'d', WIDE_DIGITS, 0xA620, 0xABFF},
    {'d', WIDE_DIGITS, 0xFF10, 0xFF19},
    {'d', WIDE_DIGITS, 0x10000, 0x1EFFF},
    {'d', WIDE_DIGITS, 0x1FBF0, 0x1FBF9},
    {'w', ALWAYS, '0', '9'},
    {'w', ALWAYS, 'A', 'Z'},
    {'w', ALWAYS, '_', '_'},
    {'w', ALWAYS, 'a', 'z'},
    {'w', WIDE_WORDS, 0xAA, CODE_END - 1},
    {'s', ALWAYS, '\t', '\r'},
    {'s', ALWAYS, ' ', ' '},
    {'s', ALWAYS, 0xA0, 0xA0},
    {'s', ALWAYS, 0x1680, 0x1680},
    {'s', ALWAYS, 0x2000, 0x200A},
    {'s', ALWAYS, 0x2028, 0x2029},
    {'s', ALWAYS, 0x202F, 0x202F},
    {'s', ALWAYS, 0x205F, 0x205F},
    {'s', ALWAYS, 0x3000, 0x3000},
    {'s', PYTHON_SPACES, 0x1C, 0x1F},
    {'s', PYTHON_SPACES, 0x85, 0x85},
    {'s', ECMA_ONLY, 0xFEFF, 0xFEFF},
    {'.', ALWAYS, '\n', '\n'},
    {'.', ECMA_ONLY, '\r', '\r'},
    {'.', ECMA_ONLY, 0x2028, 0x2029},
};

enum { ALL_READINGS = (1 << READINGS) - 1 };

// These three return a bit for each reading.
static unsigned readings_with(int when) {
    unsigned readings = 0;
    for (int i = 0; i < READINGS; i++)
        readings |= (unsigned)(when == ECMA_ONLY ? !(i & PYTHON_SPACES) : (i & when) == when) << i;
    return readings;
}

static unsigned class_readings(int name, int32_t code) {
    unsigned readings = 0;
    for (size_t i = 0; i < COUNT(members); i++)
        if (members[i].name == (name | 0x20) && code >= members[i].low && code <= members[i].high)
            readings |= readings_with(members[i].when);
    return name >= 'a' ? readings : readings ^ ALL_READINGS;
}

static unsigned set_readings(const Node *set, int32_t code) {
    unsigned readings = 0;
    for (const Node *item = set->last; item && readings != ALL_READINGS; item = item->previous)
        if (item->kind == NODE_CLASS)
            readings |= class_readings(item->least, code);
        else if (code >= item->least && code <= item->most)
            readings = ALL_READINGS;
    return set->is_negated ? readings ^ ALL_READINGS : readings;
}

bool pattern_set_has(const Node *set, int32_t code) {
    unsigned readings = set_readings(set, code);
    return set->is_lenient ? readings != 0 : readings == ALL_READINGS;
}

// Keeps the starts sorted and distinct. A full list takes no more.
static void cut_at(int32_t *starts, int *count, int32_t code) {
    int at = first_above(starts, *count, code);
    if (*count > MAX_INTERVALS || (at > 0 && starts[at - 1] == code))
        return;
    memmove(starts + at + 1, starts + at, (*count - at) * sizeof *starts);
    starts[at] = code;
    ++*count;
}

static void cut_around(int32_t *starts, int *count, int32_t low, int32_t high) {
    cut_at(starts, count, low);
    cut_at(starts, count, high + 1);
}

int pattern_intervals(const Syntax *syntax, int32_t *starts) {
    int count = 0;
    cut_around(starts, &count, 0, CODE_END - 1);
    cut_around(starts, &count, 0xD800, 0xDFFF);
    for (size_t i = 0; i < COUNT(members); i++)
        cut_around(starts, &count, members[i].low, members[i].high);
    for (int i = 0; i < syntax->count; i++)
        if (syntax->nodes[i].kind == NODE_RANGE)
            cut_around(starts, &count, syntax->nodes[i].least, syntax->nodes[i].most);
    return count > MAX_INTERVALS ? 0 : count - 1;
}
