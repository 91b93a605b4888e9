// Parses a regular expression into a tree. What is not regular, or has one structure in ECMA-262
// and another in Python, draws a complaint.
#include "pattern.h"

#include "base/utf8.h"

enum {
    MAX_GROUP_DEPTH = 40,
    // In a format, a count this high only keeps a URI short, and is not worth its states.
    FORMAT_ENDLESS = 99,
};

#define DIGITS "0123456789"
#define INVALID "is no valid regular expression"
#define UNSUPPORTED(what) "is not supported with " what

typedef struct {
    Syntax *syntax;
    Text rest;
    bool is_format, is_lenient;
    int depth;
} Parser;

// Ends the parse, by dropping the rest of the text.
static void refuse(Parser *p, const char *complaint) {
    if (!p->syntax->complaint)
        p->syntax->complaint = complaint;
    p->rest.size = 0;
}

static Node *add_node(Parser *p, NodeKind kind, int least, int most) {
    Syntax *s = p->syntax;
    if (s->count == MAX_NODES)
        refuse(p, PATTERN_TOO_COMPLEX);
    else
        s->count++;
    s->nodes[s->count - 1] = (Node){kind, false, p->is_lenient, least, most, NULL, NULL};
    return &s->nodes[s->count - 1];
}

static Node *adopt(Node *parent, Node *child) {
    child->previous = parent->last;
    parent->last = child;
    return parent;
}

static Node *wrap(Parser *p, NodeKind kind, Node *child) {
    return adopt(add_node(p, kind, 0, 0), child);
}

static bool take(Parser *p, const char *word) {
    bool found = text_starts_with(p->rest, word);
    text_take(&p->rest, found ? strlen(word) : 0);
    return found;
}

static bool is_next(const Parser *p, const char *bytes) {
    return p->rest.size > 0 && is_one_of(p->rest.data[0], bytes);
}

static void expect(Parser *p, const char *word) {
    if (!take(p, word))
        refuse(p, INVALID);
}

static int32_t take_character(Parser *p) {
    size_t size = 0;
    int32_t code = p->rest.size > 0 ? utf8_decode(p->rest, &size) : -1;
    text_take(&p->rest, size);
    if (code < 0)
        refuse(p, INVALID);
    return MAX(code, 0);
}

// ---- Characters

static int32_t take_hex(Parser *p, int least_digits, int most_digits) {
    char digits[8] = "";
    int count = 0;
    while (count < most_digits && is_next(p, HEX_DIGITS))
        digits[count++] = (char)take_character(p);
    int32_t code = (int32_t)strtol(digits, NULL, 16);
    if (count < least_digits || code >= CODE_END)
        refuse(p, INVALID);
    return code;
}

static int32_t take_unicode_escape(Parser *p) {
    bool has_braces = take(p, "{");
    int32_t code = has_braces ? take_hex(p, 1, 6) : take_hex(p, 4, 4);
    if (has_braces)
        expect(p, "}");
    // Python would see two characters, and ECMA-262 one.
    if (code >> 10 == 0xD800 >> 10 && (take(p, "\\ud") || take(p, "\\uD")))
        refuse(p, UNSUPPORTED("an escaped surrogate pair"));
    return code;
}

// What follows a backslash, unless it is a class.
static int32_t take_escape(Parser *p, bool is_in_set) {
    static const char letters[] = "tnvfr";
    int32_t code = take_character(p);
    if (code == 'x' || code == 'u')
        return code == 'x' ? take_hex(p, 2, 2) : take_unicode_escape(p);
    if (code >= 0x80)
        return code;
    if (is_one_of(code, letters))
        return '\t' + (int32_t)(strchr(letters, code) - letters);
    if ((code == 'b' && is_in_set) || (code == '0' && !is_next(p, DIGITS)))
        return code == 'b' ? '\b' : 0;
    if (is_one_of(code, DIGITS "k"))
        refuse(p, UNSUPPORTED("a back-reference or an octal escape"));
    else if (is_one_of(code, "bB"))
        refuse(p, UNSUPPORTED("a word boundary"));
    else if (is_one_of(code, "pP"))
        refuse(p, UNSUPPORTED("a Unicode property"));
    else if ((code | 0x20) >= 'a' && (code | 0x20) <= 'z')
        refuse(p, UNSUPPORTED("an unknown escape"));
    return code;
}

// A character or a class.
static Node *parse_item(Parser *p, bool is_in_set) {
    bool is_escape = take(p, "\\");
    if (is_escape ? is_next(p, "dDsSwW") : is_next(p, ".") && !is_in_set && !p->is_format)
        return add_node(p, NODE_CLASS, take_character(p), 0);
    int32_t code = is_escape ? take_escape(p, is_in_set) : take_character(p);
    return add_node(p, NODE_RANGE, code, code);
}

// A hyphen beside a class, as in [\w-.], stands for itself.
static void parse_range(Parser *p, Node *set) {
    Node *low = parse_item(p, true);
    adopt(set, low);
    if (text_starts_with(p->rest, "-]") || !take(p, "-"))
        return;
    Node *high = parse_item(p, true);
    if (low->kind != NODE_RANGE || high->kind != NODE_RANGE)
        adopt(adopt(set, high), add_node(p, NODE_RANGE, '-', '-'));
    else if (high->most < low->least)
        refuse(p, INVALID);
    else
        low->most = high->most;
}

static Node *parse_set(Parser *p) {
    Node *set = add_node(p, NODE_SET, 0, 0);
    set->is_negated = take(p, "^");
    if (is_next(p, "]")) // it closes the set in ECMA-262, and is a member in Python
        refuse(p, UNSUPPORTED("a class that begins with ]"));
    while (p->rest.size > 0 && !is_next(p, "]")) {
        Text name = text_before(p->rest, "]");
        if (name.size > 4 && text_starts_with(name, "[:") && text_ends_with(name, ":"))
            refuse(p, UNSUPPORTED("a POSIX class"));
        parse_range(p, set);
    }
    expect(p, "]");
    return set;
}

// ---- Structure

static Node *parse_choice(Parser *p);

static void skip_group_prefix(Parser *p) {
    if (take(p, "?<=") || take(p, "?<!")) {
        refuse(p, UNSUPPORTED("a look-behind"));
    } else if (take(p, "?P=")) {
        refuse(p, UNSUPPORTED("a back-reference"));
    } else if (take(p, "?<") || take(p, "?P<")) {
        text_take(&p->rest, text_before(p->rest, ">").size);
        expect(p, ">");
    } else if (!take(p, "?:") && take(p, "?")) {
        refuse(p, UNSUPPORTED("flags or a special group"));
    }
}

// To be sure that a negative look-ahead holds, its contents must match under neither dialect.
static Node *parse_group(Parser *p) {
    bool is_negated = take(p, "?!"), is_ahead = is_negated || take(p, "?=");
    if (!is_ahead)
        skip_group_prefix(p);
    if (++p->depth > MAX_GROUP_DEPTH)
        refuse(p, "is nested too deeply");
    p->is_lenient ^= is_negated;
    Node *group = wrap(p, is_ahead ? NODE_AHEAD : NODE_SEQUENCE, parse_choice(p));
    group->is_negated = is_negated;
    p->is_lenient ^= is_negated;
    p->depth--;
    expect(p, ")");
    return group;
}

// Returns -1 if there is no digit.
static int take_count(Parser *p) {
    int count = -1;
    while (is_next(p, DIGITS))
        count = MIN(MAX(count, 0), NO_LIMIT / 16) * 10 + take_character(p) - '0';
    return count;
}

// A brace that begins no count stands for itself.
static bool take_braces(Parser *p, int *least, int *most) {
    Parser ahead = *p;
    if (!take(&ahead, "{"))
        return false;
    *least = take_count(&ahead);
    bool has_comma = take(&ahead, ",");
    *most = has_comma ? take_count(&ahead) : *least;
    if (!take(&ahead, "}") || (*least < 0 && !has_comma))
        return false;
    *p = ahead;
    if (*most < 0 || (p->is_format && *most >= FORMAT_ENDLESS))
        *most = NO_LIMIT;
    if (*least < 0 || *least > *most) // {,n} is a count only in Python
        refuse(p, *least < 0 ? UNSUPPORTED("a count that has no minimum") : INVALID);
    return true;
}

static bool take_quantifier(Parser *p, int *least, int *most) {
    if (!is_next(p, "*+?"))
        return take_braces(p, least, most);
    int32_t sign = take_character(p);
    *least = sign == '+';
    *most = sign == '?' ? 1 : NO_LIMIT;
    return true;
}

static Node *parse_piece(Parser *p) {
    int least, most;
    if (take_quantifier(p, &least, &most))
        refuse(p, UNSUPPORTED("a quantifier that has nothing to repeat, or is possessive"));
    if (is_next(p, "^$"))
        return add_node(p, take_character(p) == '^' ? NODE_START : NODE_END, 0, 0);
    Node *atom = take(p, "(")   ? parse_group(p)
                 : take(p, "[") ? parse_set(p)
                                : wrap(p, NODE_SET, parse_item(p, false));
    if (!take_quantifier(p, &least, &most))
        return atom;
    take(p, "?"); // a lazy quantifier matches the same texts
    return adopt(add_node(p, NODE_REPEAT, least, most), atom);
}

static Node *parse_choice(Parser *p) {
    Node *choice = add_node(p, NODE_CHOICE, 0, 0);
    do {
        Node *sequence = add_node(p, NODE_SEQUENCE, 0, 0);
        while (p->rest.size > 0 && !is_next(p, "|)"))
            adopt(sequence, parse_piece(p));
        adopt(choice, sequence);
    } while (take(p, "|"));
    return choice;
}

const Node *pattern_parse(Syntax *syntax, Term term) {
    Parser p = {syntax, term.text, term.kind == TERM_FORMAT,
                term.kind == TERM_MAY_MATCH || term.kind == TERM_NO_MATCH, 0};
    Node *all = add_node(&p, NODE_SEQUENCE, 0, 0);
    if (!p.is_format) { // a match may begin anywhere
        Node *any = wrap(&p, NODE_SET, add_node(&p, NODE_RANGE, 0, CODE_END - 1));
        adopt(all, adopt(add_node(&p, NODE_REPEAT, 0, NO_LIMIT), any));
    }
    adopt(all, parse_choice(&p));
    if (p.rest.size > 0)
        refuse(&p, INVALID);
    if (p.is_format)
        adopt(all, add_node(&p, NODE_END, 0, 0));
    Node *condition = wrap(&p, NODE_AHEAD, all);
    condition->is_negated = term.kind == TERM_NO_MATCH;
    return condition;
}
