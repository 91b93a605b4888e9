// The rule for a call. In the form with tags, a parameter's value is JSON unless it is a string.
#include "tools_schema.h"

#define VALUE_END "\n" PARAMETER_CLOSE

enum { MAX_KEY_LENGTH = 64 }; // of a parameter that the schema does not list

// JSON of only these types.
static const Rule *json_rule(Compiler *c, const Parts *parts, int types) {
    // In 16 pieces, because the grammar's budget counts items.
    Schema *only = grammar_alloc(c->grammar, 16, DIVIDE_UP(sizeof *only, 16));
    if (!only)
        return NULL;
    *only = parts_merge(&(Parts){0});
    only->json = c->root;
    only->types = types;
    Parts narrowed = *parts;
    parts_add(c, &narrowed, only);
    return value_rule(c, &narrowed);
}

// A choice of what `make` gives for each option of the anyOf or oneOf at an index.
static const Rule *each_option(Compiler *c, const Parts *parts, int index, Maker *make) {
    const Schema *s = parts->at[index];
    const Rule **rules = grammar_alloc(c->grammar, s->options.count, sizeof(const Rule *));
    if (!rules || !compiler_descend(c, s))
        return NULL;
    for (int i = 0; i < s->options.count && !c->failed; i++) {
        Parts chosen = parts_choose(c, parts, index, s->options.at[i]);
        rules[i] = make(c, &chosen);
    }
    c->depth--;
    return rule_choice(c->grammar, rules, s->options.count);
}

// ---- Values in tags

static const Rule *python_rule(Compiler *c, const Parts *parts) {
    Text words[COUNT(python_values)];
    int count = 0;
    for (size_t i = 0; i < COUNT(python_values); i++)
        if (fits_parameter(c, parts, &python_values[i].json))
            words[count++] = text_of(python_values[i].word);
    return rule_words(c->grammar, words, count);
}

static const Rule *listed_strings_rule(Compiler *c, const Parts *parts, const Schema *list) {
    Text *words = grammar_alloc(c->grammar, list->value_count, sizeof *words);
    int count = 0;
    const Json *value = list->values;
    for (int i = 0; words && i < list->value_count; i++, value = value->next)
        if (value->type == JSON_STRING && value_fit(c, parts, list, value) == FITS &&
            !text_has(value->text, "</parameter>"))
            words[count++] = value->text;
    return words ? rule_words(c->grammar, words, count) : NULL;
}

// The newline before the closing tag counts as a character here, so that a model which leaves it
// out can still end the string. tools_read_call takes it off.
static const Rule *string_rule(Compiler *c, const Parts *parts) {
    Range length = parts_merge(parts).length;
    const Rule *format = held_format(c, parts, length);
    if (format)
        return SEQUENCE(c->grammar, format, rule_string(c->grammar, VALUE_END));
    if (length.least > length.most || length.least == NO_LIMIT)
        return c->nothing;
    return rule_until(c->grammar, text_of(PARAMETER_CLOSE), length.least + (length.least > 0),
                      length.most == NO_LIMIT ? -1 : length.most + 1);
}

// A value and its closing tag.
static const Rule *tagged_value_rule(Compiler *c, const Parts *parts) {
    Grammar *g = c->grammar;
    const Schema *list = find_list(parts);
    int index = find_options(parts), types = wanted_types(parts);
    if (!list && index >= 0)
        return each_option(c, parts, index, tagged_value_rule);
    if (!list && types == TYPE_STRING)
        return string_rule(c, parts);
    const Rule *word = CHOICE(g, json_rule(c, parts, types & ~TYPE_STRING), python_rule(c, parts),
                              list ? listed_strings_rule(c, parts, list) : c->nothing);
    return CHOICE(g, SEQUENCE(g, word, rule_string(g, VALUE_END)),
                  !list && types & TYPE_STRING ? string_rule(c, parts) : c->nothing);
}

// ---- Arguments

static const Rule *parameter_rule(Compiler *c, const Parts *parts, Text key, bool is_required) {
    Grammar *g = c->grammar;
    if (text_has(key, TAG_END))
        compiler_complain(c, parts->at[0], "properties", "has a key that cannot stand in a tag");
    Parts value = parts_of_member(c, parts, &key);
    const Rule *rule = SEQUENCE(g, rule_string(g, PARAMETER_OPEN), rule_text(g, key),
                                rule_string(g, TAG_END), tagged_value_rule(c, &value));
    return is_required ? rule : rule_optional(g, rule);
}

// Keys may repeat, so only one counts towards minProperties.
static const Rule *unlisted_parameters_rule(Compiler *c, const Parts *parts) {
    Grammar *g = c->grammar;
    const Rule *character = CHOICE(g, rule_pattern(g, "[ -;=?-~]"), c->multibyte);
    const Rule *key = rule_repeat(g, character, 1, MAX_KEY_LENGTH, rule_string(g, TAG_END));
    Parts value = parts_of_member(c, parts, NULL);
    const Rule *one =
        SEQUENCE(g, rule_string(g, PARAMETER_OPEN), key, tagged_value_rule(c, &value));
    Range count = parts_merge(parts).member_count;
    return rule_repeat(g, one, MIN(count.least, 1), count.most, c->empty);
}

// Beside listed keys there are no others, which could spell one of them and escape its schema.
static const Rule *tagged_arguments_rule(Compiler *c, const Parts *parts) {
    const Schema *list = find_list(parts);
    int index = find_options(parts);
    if (list)
        compiler_complain(c, list, NULL, "lists whole objects, which cannot be written in tags");
    if (index >= 0)
        return each_option(c, parts, index, tagged_arguments_rule);
    Members members = {0};
    if (!(parts_merge(parts).types & TYPE_OBJECT) || !list_members(c, parts, &members))
        return c->nothing;
    if (members.count == 0 && allows_others(parts))
        return unlisted_parameters_rule(c, parts);
    const Rule *rest = c->empty;
    for (int i = members.count - 1; i >= 0 && !c->failed; i--)
        rest = SEQUENCE(c->grammar, parameter_rule(c, parts, members.keys[i], members.required[i]),
                        rest);
    return rest;
}

static const Rule *json_arguments_rule(Compiler *c, const Parts *parts) {
    return json_rule(c, parts, TYPE_OBJECT);
}

// ---- Calls

// From the name to the end of the arguments.
static const Rule *tool_rule(Grammar *g, const Json *tool, ToolFormat format, Error *error) {
    const Json *schema = tool_schema(tool);
    Maker *make = format == TOOLS_QWEN3 ? json_arguments_rule : tagged_arguments_rule;
    const Rule *arguments = schema_compile_with(g, schema, schema, SCHEMA_RELAXED, make, error);
    if (!arguments) {
        blame_tool(tool, error);
        return NULL;
    }
    const Rule *rule = SEQUENCE(g, rule_text(g, tool_name(tool)),
                                rule_string(g, call_forms[format].after_name), arguments);
    if (!rule)
        grammar_failure(g, error);
    return rule;
}

const Rule *tools_call_rule(Grammar *g, const Json *tools, ToolFormat format, Error *error) {
    const Rule **rules = grammar_alloc(g, tools->count, sizeof(const Rule *));
    int count = 0;
    for (const Json *tool = tools->first; rules && tool; tool = tool->next) {
        rules[count] = tool_rule(g, tool, format, error);
        if (!rules[count++])
            return NULL;
    }
    const Rule *call =
        SEQUENCE(g, rule_string(g, CALL_OPEN), rule_string(g, call_forms[format].before_name),
                 rules ? rule_choice(g, rules, count) : NULL,
                 rule_string(g, call_forms[format].after_arguments), rule_string(g, CALL_CLOSE));
    if (!call)
        grammar_failure(g, error);
    return call;
}
