// The values that enum and const list: which of them fit the other keywords, and their rules.
#include "schema_compiler.h"

#include "base/utf8.h"

static Fit fit_of(Compiler *c, const Schema *s, const Json *value);

static Fit both(Fit a, Fit b) {
    return MIN(a, b);
}

static Fit fit_if(bool holds) {
    return holds ? FITS : MISFITS;
}

static Fit count_fit(Range range, int count) {
    return fit_if(count >= range.least && count <= range.most);
}

// Up to 2^53 a double holds every integer.
static bool is_exact(double number) {
    return number > -0x1p53 && number < 0x1p53;
}

int value_type(const Json *value) {
    static const int types[] = {TYPE_NULL,   TYPE_BOOLEAN, TYPE_INTEGER,
                                TYPE_STRING, TYPE_ARRAY,   TYPE_OBJECT};
    bool is_fraction = value->type == JSON_NUMBER && is_exact(value->number) &&
                       value->number != (double)(int64_t)value->number;
    return is_fraction ? TYPE_FRACTION : types[value->type];
}

static const Json *member_named(Compiler *c, const Json *object, Text key) {
    const Json *member = object->first;
    while (member && compiler_spend(c, 1 + key.size / 64) && !same_text(member->key, key))
        member = member->next;
    return member;
}

// Parsers differ on what such an object means.
static bool repeats_a_key(Compiler *c, const Json *value) {
    for (const Json *member = value->first; member; member = member->next)
        if (value->type == JSON_OBJECT && member_named(c, value, member->key) != member)
            return true;
    return false;
}

static Fit equality(Compiler *c, const Json *a, const Json *b) {
    if (!compiler_spend(c, 1 + a->text.size / 64) || a == b)
        return FITS;
    if (a->type != b->type || a->boolean != b->boolean || a->number != b->number)
        return MISFITS;
    if (a->type == JSON_NUMBER)
        return is_exact(a->number) || same_text(a->text, b->text) ? FITS : MAY_FIT;
    if (a->type == JSON_STRING)
        return fit_if(same_text(a->text, b->text));
    if (repeats_a_key(c, a) || repeats_a_key(c, b))
        return MAY_FIT;
    Fit fit = fit_if(a->count == b->count);
    for (const Json *x = a->first, *y = b->first; x && y && fit; x = x->next, y = y->next) {
        const Json *other = a->type == JSON_OBJECT ? member_named(c, b, x->key) : y;
        fit = other ? both(fit, equality(c, x, other)) : MISFITS;
    }
    return fit;
}

// `side` is 1 for a lower bound and -1 for an upper one.
static Fit bound_fit(Compiler *c, Bound bound, int side, const Json *value) {
    if (!bound.number || side * value->number > side * bound.number->number)
        return FITS;
    Fit equal = equality(c, value, bound.number);
    return equal == FITS && bound.is_exclusive ? MISFITS : equal;
}

static Fit number_fit(Compiler *c, const Schema *s, const Json *value) {
    return both(both(bound_fit(c, s->lower[0], 1, value), bound_fit(c, s->lower[1], 1, value)),
                both(bound_fit(c, s->upper[0], -1, value), bound_fit(c, s->upper[1], -1, value)));
}

static bool has_format(Compiler *c, int format, Text text) {
    const Rule *rule = format_rule(c, format);
    Matcher **matcher = &c->format_matchers[format];
    if (!compiler_spend(c, 1024 + 64 * MIN(text.size, 1 << 12)))
        return false;
    if (!*matcher)
        *matcher = matcher_new(rule, c->error);
    c->failed = !*matcher;
    if (c->failed)
        return false;
    matcher_reset(*matcher);
    return matcher_advance(*matcher, text) && matcher_may_end(*matcher);
}

static Fit string_fit(Compiler *c, const Schema *s, Text text) {
    if (!(s->hinted_types & TYPE_STRING) || !compiler_spend(c, text.size))
        return FITS;
    int length = 0;
    for (size_t i = 0; i < text.size; i++)
        length += (text.data[i] & 0xC0) != 0x80;
    Fit format = !s->format || has_format(c, s->format, text) ? FITS : MAY_FIT;
    return both(both(count_fit(s->length, length), format), pattern_fit(c, s->pattern, text));
}

static Fit array_fit(Compiler *c, const Schema *s, const Json *array) {
    Fit fit = count_fit(s->item_count, array->count);
    int index = 0;
    for (const Json *item = array->first; item && fit; item = item->next)
        fit = both(fit, fit_of(c, schema_of_item(s, index++), item));
    return fit;
}

static Fit object_fit(Compiler *c, const Schema *s, const Json *object) {
    if (repeats_a_key(c, object))
        return MAY_FIT;
    Fit fit = count_fit(s->member_count, object->count);
    for (const Json *key = s->required ? s->required->first : NULL; key && fit; key = key->next)
        fit = fit_if(compiler_spend(c, 1) && member_named(c, object, key->text));
    for (const Json *member = object->first; member && fit; member = member->next)
        fit = both(fit, fit_of(c, schema_of_member(c, s, member->key), member));
    return fit;
}

static Fit listed_fit(Compiler *c, const Schema *s, const Json *value) {
    Fit best = MISFITS;
    const Json *listed = s->values;
    for (int i = 0; i < s->value_count && best != FITS; i++, listed = listed->next) {
        Fit fit = equality(c, value, listed);
        best = MAX(best, fit);
    }
    return best;
}

static Fit options_fit(Compiler *c, const Schema *s, const Json *value) {
    int counts[FITS + 1] = {0};
    for (int i = 0; i < s->options.count && !c->failed; i++)
        counts[fit_of(c, s->options.at[i], value)]++;
    if (s->needs_exactly_one && counts[FITS] + counts[MAY_FIT] > 1)
        return counts[FITS] > 1 ? MISFITS : MAY_FIT;
    return counts[FITS] ? FITS : counts[MAY_FIT] ? MAY_FIT : MISFITS;
}

// Leaves out the schema's `all` list.
static Fit own_fit(Compiler *c, const Schema *s, const Json *value) {
    if (!compiler_spend(c, 1) || !(s->types & value_type(value)))
        return MISFITS;
    if (s->values)
        return listed_fit(c, s, value);
    if (s->options.count > 0)
        return options_fit(c, s, value);
    return value->type == JSON_NUMBER   ? number_fit(c, s, value)
           : value->type == JSON_STRING ? string_fit(c, s, value->text)
           : value->type == JSON_ARRAY  ? array_fit(c, s, value)
           : value->type == JSON_OBJECT ? object_fit(c, s, value)
                                        : FITS;
}

static Fit fit_of(Compiler *c, const Schema *s, const Json *value) {
    if (!s || !compiler_descend(c, s))
        return fit_if(compiler_spend(c, 1));
    Fit fit = own_fit(c, s, value);
    for (int i = 0; i < s->all.count && fit; i++)
        fit = both(fit, fit_of(c, s->all.at[i], value));
    c->depth--;
    return fit;
}

Fit value_fit(Compiler *c, const Parts *parts, const Schema *list, const Json *value) {
    Fit fit = FITS;
    for (int i = 0; i < parts->count && fit; i++)
        if (parts->at[i] != list)
            fit = both(fit, own_fit(c, parts->at[i], value));
    return fit;
}

// ---- Spellings

// What other programs escape in a string without need, and so a model may.
enum { ESCAPES_WIDE = 1, ESCAPES_IN_CAPITALS = 2, ESCAPES_SLASH = 4, ESCAPES_HTML = 8 };

static const int escape_styles[] = {ESCAPES_WIDE, ESCAPES_WIDE | ESCAPES_IN_CAPITALS, ESCAPES_SLASH,
                                    ESCAPES_WIDE | ESCAPES_SLASH, ESCAPES_HTML};

enum { MAX_SPELLINGS = 1 + COUNT(escape_styles) };

static void write_in_style(Buffer *buffer, Text json, int style) {
    const char *escape = style & ESCAPES_IN_CAPITALS ? "\\u%04X" : "\\u%04x";
    for (size_t at = 0, size; at < json.size; at += size) {
        int32_t code = utf8_decode((Text){json.data + at, json.size - at}, &size);
        bool is_escaped =
            code >= 0x80 ? style & ESCAPES_WIDE : style & ESCAPES_HTML && is_one_of(code, "<>&'");
        if (is_escaped && code > 0xFFFF) {
            write_format(buffer, escape, 0xD800 + ((code - 0x10000) >> 10));
            write_format(buffer, escape, 0xDC00 + (code & 0x3FF));
        } else if (is_escaped) {
            write_format(buffer, escape, code);
        } else {
            bool is_slash = code == '/' && style & ESCAPES_SLASH;
            write_text(buffer, is_slash ? text_of("\\/") : (Text){json.data + at, size});
        }
    }
}

// Frees the buffer. The copy lives as long as the grammar.
static Text keep_text(Compiler *c, Buffer *buffer) {
    Text text = written(buffer);
    char *copy = grammar_alloc(c->grammar, text.size, 1);
    if (buffer->failed && !c->failed)
        c->failed = !out_of_memory(c->error);
    text = copy ? (Text){memcpy(copy, text.data, text.size), text.size} : text_of("");
    free(buffer->data);
    return text;
}

static bool has_optional_escapes(Text text) {
    for (size_t i = 0; i < text.size; i++)
        if ((uint8_t)text.data[i] >= 0x80 || is_one_of(text.data[i], "/<>&'"))
            return true;
    return false;
}

// Lists the texts of a value that is no array or object, and returns their number.
static int spell(Compiler *c, const Json *value, Text *spellings) {
    Buffer buffer = {0};
    if (compiler_spend(c, 4 * MIN(value->text.size, 1 << 28)))
        write_json(&buffer, value);
    spellings[0] = keep_text(c, &buffer);
    if (!is_for_tool(c) || !has_optional_escapes(spellings[0]))
        return 1;
    for (size_t i = 0; i < COUNT(escape_styles); i++) {
        buffer = (Buffer){0};
        if (compiler_spend(c, 4 * spellings[0].size))
            write_in_style(&buffer, spellings[0], escape_styles[i]);
        spellings[1 + i] = keep_text(c, &buffer);
    }
    return MAX_SPELLINGS;
}

// ---- Rules

const Rule *key_rule(Compiler *c, Text text) {
    Text words[MAX_SPELLINGS];
    int count = spell(c, &(Json){.type = JSON_STRING, .text = text}, words);
    for (int i = 0; i < count && words[i].size > 0; i++)
        words[i] = (Text){words[i].data + 1, words[i].size - 1};
    return rule_words(c->grammar, words, count);
}

static const Rule *literal_rule(Compiler *c, const Json *value);

static const Rule *unordered_literal_rule(Compiler *c, const Json *object) {
    Grammar *g = c->grammar;
    MemberRules rules = {grammar_alloc(g, object->count, sizeof(const Rule *)), 0, object->count,
                         c->nothing, c->in_braces};
    if (!rules.listed)
        return NULL;
    for (const Json *member = object->first; member; member = member->next)
        rules.listed[rules.count++] =
            SEQUENCE(g, key_rule(c, member->key), c->colon, literal_rule(c, member));
    return SEQUENCE(g, rule_string(g, "{"), rule_members(g, &rules, 0, NO_LIMIT));
}

const Rule *scalar_rule(Compiler *c, const Json *value) {
    Text words[MAX_SPELLINGS];
    const Rule *rule = rule_words(c->grammar, words, spell(c, value, words));
    bool has_others = value->type == JSON_NUMBER && is_for_tool(c);
    return has_others ? CHOICE(c->grammar, rule, same_number_rule(c, value)) : rule;
}

static const Rule *literal_rule(Compiler *c, const Json *value) {
    Grammar *g = c->grammar;
    bool is_object = value->type == JSON_OBJECT;
    if (!is_object && value->type != JSON_ARRAY)
        return scalar_rule(c, value);
    if (is_object && is_for_tool(c) && value->count <= MAX_MEMBERS && !repeats_a_key(c, value))
        return unordered_literal_rule(c, value);
    const Rule **parts = grammar_alloc(g, 4 * value->count + 2, sizeof(const Rule *));
    if (!parts)
        return NULL;
    int count = 0;
    parts[count++] = rule_string(g, is_object ? "{" : "[");
    for (const Json *child = value->first; child; child = child->next) {
        parts[count++] = child == value->first ? c->space : c->comma;
        if (is_object) {
            parts[count++] = scalar_rule(c, &(Json){.type = JSON_STRING, .text = child->key});
            parts[count++] = c->colon;
        }
        parts[count++] = literal_rule(c, child);
    }
    parts[count++] = is_object ? c->object_end : c->array_end;
    return rule_sequence(g, parts, count);
}

// The matcher follows all the words as one alternative, so a long list has its numbers among them.
const Rule *values_rule(Compiler *c, const Parts *parts, const Schema *list) {
    enum { SHORT_LIST = 64 };
    size_t most_words = (size_t)list->value_count * (is_for_tool(c) ? MAX_SPELLINGS : 1);
    Text *words = grammar_alloc(c->grammar, most_words, sizeof *words);
    const Rule **options = grammar_alloc(c->grammar, list->value_count + 1, sizeof(const Rule *));
    if (!words || !options)
        return NULL;
    int word_count = 0, option_count = 1;
    const Json *value = list->values;
    for (int i = 0; i < list->value_count; i++, value = value->next) {
        if (value_fit(c, parts, list, value) < least_fit(c))
            continue;
        if (value->type == JSON_ARRAY || value->type == JSON_OBJECT ||
            (value->type == JSON_NUMBER && list->value_count <= SHORT_LIST))
            options[option_count++] = literal_rule(c, value);
        else
            word_count += spell(c, value, words + word_count);
    }
    options[0] = rule_words(c->grammar, words, word_count);
    return rule_choice(c->grammar, options, option_count);
}
