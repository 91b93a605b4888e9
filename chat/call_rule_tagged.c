// The grammar for arguments in Qwen3.5's <parameter> tags. A value is JSON unless it is a string.
#include "call_arguments.h"

enum { MAX_KEY_LENGTH = 256 }; // of a parameter that the schema does not list

// ---- Raw strings
//
// A string has no escapes, so it may hold PARAMETER_CLOSE, as an XML file does. That ends it only
// if PARAMETER_OPEN or FUNCTION_CLOSE comes next; or, at the start of a line, any tag. These rules
// are the states of an automaton that watches for that.

typedef struct {
    Grammar *grammar;
    const Rule *multibyte;
    const Rule *in_line, *at_line_start, *after_bracket; // links
} Watcher;

// A character that is not `excluded`, a line break or <, and then the rest of the string.
static const Rule *ordinary(const Watcher *w, const char *excluded) {
    ByteSet set = {{0}};
    for (int byte = 0; byte < 0x80; byte++)
        if (byte != '\n' && byte != '<' && !is_one_of(byte, excluded))
            set_add(&set, byte, byte);
    return SEQUENCE(w->grammar, CHOICE(w->grammar, rule_byte(w->grammar, &set), w->multibyte),
                    w->in_line);
}

static const Rule *after(const Watcher *w, char byte, const Rule *rest) {
    return SEQUENCE(w->grammar, rule_text(w->grammar, (Text){&byte, 1}), rest);
}

// The rest of a string that does not go on with one of the `excluded` bytes.
static const Rule *other_than(const Watcher *w, const char *excluded) {
    return CHOICE(w->grammar, ordinary(w, excluded), after(w, '\n', w->at_line_start),
                  after(w, '<', w->after_bracket));
}

// The rest of a string, which is `then` if it goes on with the word.
static const Rule *watch_for(const Watcher *w, const char *word, const Rule *then) {
    if (!*word)
        return then;
    const Rule *rest = watch_for(w, word + 1, then);
    return CHOICE(w->grammar, after(w, *word, rest), other_than(w, (char[]){*word, 0}));
}

// What follows a PARAMETER_CLOSE: nothing, or white space and more of the string.
static const Rule *end_or_go_on(const Watcher *w, const Rule *after_bracket) {
    Grammar *g = w->grammar;
    const Rule *more = CHOICE(g, ordinary(w, " \t\r"), after(w, '<', after_bracket));
    return rule_optional(g, rule_repeat(g, rule_pattern(g, "[ \t\r\n]"), 0, NO_LIMIT, more));
}

const Rule *raw_string_rule(Grammar *g) {
    Watcher w = {g, rule_pattern(g, MULTIBYTE_PATTERN), rule_link(g), rule_link(g), rule_link(g)};
    const Rule *closed_in_line = rule_link(g), *nothing = rule_nothing(g);
    if (!w.in_line || !w.at_line_start || !w.after_bracket || !closed_in_line)
        return NULL;
    const Rule *closing_tag =
        CHOICE(g, after(&w, 'f', watch_for(&w, "unction>", nothing)),
               after(&w, 'p', watch_for(&w, "arameter>", closed_in_line)), other_than(&w, "fp"));
    const Rule *tag = CHOICE(g, after(&w, 'p', watch_for(&w, "arameter=", nothing)),
                             after(&w, '/', closing_tag), other_than(&w, "p/"));
    closed_in_line->options[0] = end_or_go_on(&w, tag);
    w.in_line->options[0] = other_than(&w, "");
    w.after_bracket->options[0] = watch_for(&w, "/parameter>", closed_in_line);
    w.at_line_start->options[0] =
        CHOICE(g, ordinary(&w, ""), after(&w, '\n', w.at_line_start),
               after(&w, '<', watch_for(&w, "/parameter>", end_or_go_on(&w, nothing))));
    return grammar_settle(g) ? w.in_line : NULL;
}

// ---- Values

static const Rule *python_rule(Compiler *c, const Parts *parts) {
    Text words[COUNT(python_values)];
    int count = 0;
    for (size_t i = 0; i < COUNT(python_values); i++)
        if (fits_parameter(c, parts, &python_values[i].json))
            words[count++] = text_of(python_values[i].word);
    return rule_words(c->grammar, words, count);
}

// A string has a line break at each end. A model may leave those out, unless they are `needed` to
// tell them from the string's own.
static const Rule *on_its_line(Compiler *c, const Rule *string, bool needed) {
    const Rule *line_break = rule_pattern(c->grammar, needed ? "\n" : "\n?");
    return SEQUENCE(c->grammar, line_break, string, line_break,
                    rule_string(c->grammar, PARAMETER_CLOSE));
}

static const Rule *listed_strings_rule(Compiler *c, const Parts *parts, const Schema *list) {
    Text *words = grammar_alloc(c->grammar, list->value_count, sizeof *words);
    int count = 0;
    bool has_breaks = false;
    const Json *value = list->values;
    for (int i = 0; words && i < list->value_count; i++, value = value->next)
        if (value->type == JSON_STRING && value_fit(c, parts, list, value) >= least_fit(c) &&
            !text_has(value->text, PARAMETER_CLOSE)) {
            words[count++] = value->text;
            has_breaks |= text_has(value->text, "\n");
        }
    return words ? on_its_line(c, rule_words(c->grammar, words, count), has_breaks) : NULL;
}

// A string of `least` characters or more that may hold PARAMETER_CLOSE after those. Each counted
// piece leaves the watcher in mid-line and outside a tag, as it is at the start of a raw string.
static const Rule *long_raw_string_rule(Compiler *c, int least) {
    Grammar *g = c->grammar;
    const Rule *piece = CHOICE(g, rule_pattern(g, "/|\n{0,9}<?[\t -.0-;=-~]"), c->multibyte);
    return SEQUENCE(g, rule_string(g, "\n"), rule_repeat(g, piece, least, least, c->raw_string));
}

// The line breaks around a string may be left out unless it begins or ends with one of its own.
static const Rule *held_string_rule(Compiler *c, const Parts *parts, Range length) {
    const Rule *any = held_string(c, parts, length, PARAMETER_CLOSE);
    if (!any)
        return NULL;
    const Rule *trimmed = held_string(c, parts, length, PARAMETER_CLOSE "|^\n|\n$");
    return CHOICE(c->grammar, on_its_line(c, any, true),
                  trimmed ? on_its_line(c, trimmed, false) : c->nothing);
}

// Where the length is bounded, the line break before the closing tag counts as a character, so that
// a model which leaves it out can still end the string. tools_read_call takes it off.
static const Rule *string_rule(Compiler *c, const Parts *parts) {
    Grammar *g = c->grammar;
    Range length = parts_merge(parts).length;
    const Rule *held = held_string_rule(c, parts, length);
    if (held)
        return held;
    const Rule *format = held_format(c, parts, length);
    if (format)
        return on_its_line(c, format, false);
    if (length.least == 0 && length.most == NO_LIMIT)
        return c->raw_string;
    if (length.least > length.most || length.least == NO_LIMIT)
        return c->nothing;
    const Rule *counted =
        SEQUENCE(g, rule_string(g, "\n"),
                 rule_until(g, text_of(PARAMETER_CLOSE), length.least + (length.least > 0),
                            length.most == NO_LIMIT ? -1 : length.most + 1));
    return length.most == NO_LIMIT ? CHOICE(g, counted, long_raw_string_rule(c, length.least))
                                   : counted;
}

// A value and its closing tag.
static const Rule *tagged_value_rule(Compiler *c, const Parts *parts) {
    Grammar *g = c->grammar;
    const Schema *list = parts_value_list(parts);
    int index = parts_options_index(parts), types = wanted_types(parts);
    if (!list && index >= 0)
        return options_rule(c, parts, index, tagged_value_rule);
    const Rule *string = !(types & TYPE_STRING) ? c->nothing
                         : list                 ? listed_strings_rule(c, parts, list)
                                                : string_rule(c, parts);
    if (types == TYPE_STRING)
        return string;
    const Rule *word =
        CHOICE(g, typed_value_rule(c, parts, types & ~TYPE_STRING), python_rule(c, parts));
    return CHOICE(g, SEQUENCE(g, c->space, word, c->space, rule_string(g, PARAMETER_CLOSE)),
                  string);
}

// ---- Arguments

static void check_keys(Compiler *c, const Parts *parts) {
    Members members = {0};
    bool listed = list_members(c, parts, &members);
    for (int i = 0; listed && i < members.count; i++)
        if (text_has(members.keys[i], c->strictness == SCHEMA_RELAXED ? TAG_END : ">"))
            compiler_complain(c, parts->at[0], "properties",
                              "has a key that cannot stand in a tag");
}

static const Rule *tagged_key_rule(Compiler *c, Text key) {
    return SEQUENCE(c->grammar, rule_text(c->grammar, key), rule_string(c->grammar, ">"));
}

static const Rule *other_tagged_key_rule(Compiler *c, const Members *members) {
    Grammar *g = c->grammar;
    const Rule *character = CHOICE(g, rule_pattern(g, "[ -;=?-~]"), c->multibyte);
    const Rule *rest = rule_repeat(g, character, 0, MAX_KEY_LENGTH, rule_string(g, ">"));
    return rule_other_key(g, members->keys, members->count, '>', rest);
}

const Rule *tagged_arguments_rule(Compiler *c, const Parts *parts) {
    Grammar *g = c->grammar;
    const Schema *list = parts_value_list(parts);
    int index = parts_options_index(parts);
    if (list)
        compiler_complain(c, list, NULL, "lists whole objects, which cannot be written in tags");
    if (index >= 0)
        return options_rule(c, parts, index, tagged_arguments_rule);
    if (!(parts_merge(parts).types & TYPE_OBJECT))
        return c->nothing;
    check_keys(c, parts);
    const Rule *separator = SEQUENCE(g, c->space, rule_string(g, PARAMETER_OPEN));
    MemberSyntax tags = {
        {separator, separator, SEQUENCE(g, c->space, rule_string(g, FUNCTION_CLOSE))},
        tagged_key_rule,
        other_tagged_key_rule,
        c->empty,
        tagged_value_rule};
    return members_rule(c, parts, &tags);
}
