// Makes a rule for each set of schemas that some value must fit. A set gets a forward reference
// (rule_link) first and its rule later, so recursive schemas need no recursion here.
#include "schema_compiler.h"

// A link that waits for the rule of its parts. `chain` is the next in its hash bucket.
struct PendingRule {
    const Rule *link;
    const Schema **parts;
    int count;
    PendingRule *chain, *next;
};

bool compiler_complain(Compiler *c, const Schema *s, const char *keyword, const char *complaint) {
    if (!c->failed)
        schema_error(c->root, s->json, keyword, complaint, c->error);
    c->failed = true;
    return false;
}

bool compiler_spend(Compiler *c, size_t work) {
    if (!c->failed && !grammar_spend(c->grammar, work))
        c->failed = !grammar_failure(c->grammar, c->error);
    return !c->failed;
}

bool compiler_descend(Compiler *c, const Schema *s) {
    if (c->depth == 2 * JSON_MAX_DEPTH)
        return compiler_complain(c, s, NULL, "is nested too deeply");
    c->depth++;
    return true;
}

void compiler_free(Compiler *c) {
    for (int i = 0; i < FORMAT_COUNT; i++)
        matcher_free(c->format_matchers[i]);
}

const Rule *value_rule(Compiler *c, const Parts *parts) {
    uint64_t hash = 0;
    for (int i = 0; i < parts->count; i++)
        hash = next_random(&hash) + (uintptr_t)parts->at[i];
    size_t size = parts->count * sizeof(const Schema *);
    PendingRule **bucket = &c->buckets[next_random(&hash) % PENDING_BUCKETS];
    for (const PendingRule *pending = *bucket; pending; pending = pending->chain)
        if (pending->count == parts->count && memcmp(pending->parts, parts->at, size) == 0)
            return pending->link;
    PendingRule *pending = grammar_alloc(c->grammar, 1, sizeof *pending);
    const Schema **copy = grammar_alloc(c->grammar, parts->count, sizeof(const Schema *));
    if (!pending || !copy)
        return NULL;
    *pending = (PendingRule){rule_link(c->grammar), memcpy(copy, parts->at, size), parts->count,
                             *bucket, NULL};
    *(c->last_pending ? &c->last_pending->next : &c->first_pending) = pending;
    *bucket = c->last_pending = pending;
    return pending->link;
}

const Rule *typed_value_rule(Compiler *c, const Parts *parts, int types) {
    Schema *only = schema_new(c->grammar, c->root);
    if (!only)
        return NULL;
    only->types = types;
    Parts narrowed = *parts;
    parts_add(c, &narrowed, only);
    return value_rule(c, &narrowed);
}

// ---- Types

static const Rule *string_rule(Compiler *c, const Parts *parts, Range length) {
    Grammar *g = c->grammar;
    const Rule *held = held_string(c, parts, length, NULL);
    held = held ? held : held_format(c, parts, length);
    if (held)
        return SEQUENCE(g, c->quote, held, c->quote);
    if (length.least == 0 && length.most == NO_LIMIT)
        return SEQUENCE(g, c->quote, c->string_end);
    return SEQUENCE(g, c->quote, rule_repeat(g, c->character, length.least, length.most, c->quote));
}

static const Rule *item_rule(Compiler *c, const Parts *parts, int index) {
    Parts item = parts_of_item(c, parts, index);
    return SEQUENCE(c->grammar, index == 0 ? c->space : c->comma, value_rule(c, &item));
}

// The first item, and those that have schemas of their own, are spelled out. The rest repeat.
static const Rule *array_rule(Compiler *c, const Parts *parts, Range count) {
    Grammar *g = c->grammar;
    if (count.least > count.most)
        return c->nothing;
    int spelled = 1;
    for (int i = 0; i < parts->count; i++)
        spelled = MAX(spelled, parts->at[i]->prefix_items.count);
    spelled = MIN(spelled, count.most);
    const Rule *rest = c->array_end;
    if (count.most > spelled) {
        int most = count.most == NO_LIMIT ? NO_LIMIT : count.most - spelled;
        rest =
            rule_repeat(g, item_rule(c, parts, spelled), MAX(count.least - spelled, 0), most, rest);
    }
    for (int i = spelled - 1; i >= 0 && rest; i--) {
        rest = SEQUENCE(g, item_rule(c, parts, i), rest);
        rest = i >= count.least ? CHOICE(g, c->array_end, rest) : rest;
    }
    return SEQUENCE(g, rule_string(g, "["), rest);
}

static const Rule *types_rule(Compiler *c, const Parts *parts) {
    Schema merged = parts_merge(parts);
    // A schema with "properties" but no "type" is surely meant to give an object as the answer.
    bool takes_hint = merged.types == TYPE_ANY && merged.hinted_types && !is_for_tool(c);
    int types = takes_hint ? merged.hinted_types : merged.types;
    const Rule *options[6];
    int count = 0;
    if (types & TYPE_NULL)
        options[count++] = rule_string(c->grammar, "null");
    if (types & TYPE_BOOLEAN)
        options[count++] = rule_words(c->grammar, (Text[]){text_of("true"), text_of("false")}, 2);
    if (types & TYPE_NUMBER)
        options[count++] = number_rule(c, parts, !(types & TYPE_FRACTION));
    if (types & TYPE_STRING)
        options[count++] = string_rule(c, parts, merged.length);
    if (types & TYPE_ARRAY)
        options[count++] = array_rule(c, parts, merged.item_count);
    if (types & TYPE_OBJECT)
        options[count++] = object_rule(c, parts, merged.member_count);
    return rule_choice(c->grammar, options, count);
}

// ---- Options

// Fails unless no value can fit two options of the oneOf at an index.
static bool check_disjoint(Compiler *c, const Parts *parts, int index) {
    const Schema *s = parts->at[index];
    for (int i = 0; i < s->options.count; i++) {
        Parts one = parts_choose(c, parts, index, s->options.at[i]);
        for (int k = 0; k < i && !c->failed; k++) {
            Parts two = one;
            parts_add(c, &two, s->options.at[k]);
            if (!parts_conflict(c, &two, 0))
                compiler_complain(c, s, "oneOf", "is not supported with options that may overlap");
        }
    }
    return !c->failed;
}

// Each option is joined by the other parts, so that the keywords beside an anyOf hold too.
const Rule *options_rule(Compiler *c, const Parts *parts, int index, RuleMaker *make) {
    const Schema *s = parts->at[index];
    const Rule **rules = grammar_alloc(c->grammar, s->options.count, sizeof(const Rule *));
    if (!rules || (s->needs_exactly_one && !check_disjoint(c, parts, index)) ||
        !compiler_descend(c, s))
        return NULL;
    for (int i = 0; i < s->options.count && !c->failed; i++) {
        Parts chosen = parts_choose(c, parts, index, s->options.at[i]);
        rules[i] = make(c, &chosen);
    }
    c->depth--;
    return rule_choice(c->grammar, rules, s->options.count);
}

static const Rule *pending_rule(Compiler *c, const PendingRule *pending) {
    Parts parts = {.count = pending->count};
    memcpy(parts.at, pending->parts, pending->count * sizeof(const Schema *));
    const Schema *list = parts_value_list(&parts);
    if (list)
        return values_rule(c, &parts, list);
    int index = parts_options_index(&parts);
    return index >= 0 ? options_rule(c, &parts, index, value_rule) : types_rule(c, &parts);
}

// ---- The whole schema

// Half a surrogate pair is no character.
#define SHORT_ESCAPE "\\\\[\"\\\\bfnrt]"
#define ASCII_ESCAPE "\\\\(/|u00[0-7]" HEX ")"
#define WIDE_ESCAPE                                                                                \
    "\\\\u(00[89a-fA-F]" HEX "|0[1-9a-fA-F]" HEX "{2}|[1-9a-cefA-CEF]" HEX "{3}|[dD]([0-7]" HEX    \
    "{2}|[89abAB]" HEX "{2}\\\\u[dD][c-fC-F]" HEX "{2}))"
#define INTEGER_PATTERN "-?(0|[1-9][0-9]{0,19})"

static void make_shared_rules(Compiler *c) {
    Grammar *g = c->grammar;
    bool is_free = is_for_tool(c);
    c->nothing = rule_nothing(g);
    c->empty = rule_string(g, "");
    // In an answer, white space is short, and none comes before a comma or colon.
    c->space = rule_pattern(g, is_free ? CALL_SPACE_PATTERN : "| |\n[ \t]{0,40}");
    c->comma = SEQUENCE(g, rule_pattern(g, is_free ? CALL_GAP_PATTERN "," : ","), c->space);
    c->colon = rule_pattern(g, is_free ? CALL_GAP_PATTERN ":" CALL_SPACE_PATTERN : ": ?");
    c->array_end = SEQUENCE(g, c->space, rule_pattern(g, "]"));
    c->object_end = SEQUENCE(g, c->space, rule_pattern(g, "}"));
    c->quote = rule_pattern(g, "\"");
    c->in_braces = (Punctuation){SEQUENCE(g, c->space, c->quote), SEQUENCE(g, c->comma, c->quote),
                                 c->object_end};
    c->multibyte = rule_pattern(g, MULTIBYTE_PATTERN);
    // This leaves out the escapes of characters that need none, which could disguise a listed key.
    const Rule *undisguised =
        CHOICE(g, rule_pattern(g, "[ !#-[\\]-\x7F]|" SHORT_ESCAPE "|" WIDE_ESCAPE), c->multibyte);
    c->character = CHOICE(g, undisguised, rule_pattern(g, ASCII_ESCAPE));
    c->string_end = rule_repeat(g, c->character, 0, NO_LIMIT, c->quote);
    c->key_rest = CHOICE(g, c->quote, SEQUENCE(g, undisguised, c->string_end));
    c->digit = rule_pattern(g, "[0-9]");
    c->point = rule_pattern(g, ".");
    c->zeros = rule_pattern(g, is_free ? "0{0,20}" : "");
    c->zero_fraction = rule_pattern(g, is_free ? "|.0{1,20}" : "");
    if (!is_free) { // number_rule makes the far larger ones for a tool when it needs them
        c->any_integer = rule_pattern(g, INTEGER_PATTERN);
        c->any_number = rule_pattern(g, INTEGER_PATTERN "(.[0-9]{1,20})?([eE][+\\-]?[0-9]{1,2})?");
    }
}

const Rule *compiler_run(Compiler *c, RuleMaker *make) {
    const Schema *schema = schema_read(c->grammar, c->root, c->strictness, c->error);
    if (!schema)
        return NULL;
    make_shared_rules(c);
    Parts parts = {0};
    parts_add(c, &parts, schema);
    const Rule *rule = make(c, &parts);
    for (const PendingRule *pending = c->first_pending; pending && compiler_spend(c, 1);
         pending = pending->next)
        pending->link->options[0] = pending_rule(c, pending);
    if (!c->failed)
        grammar_settle(c->grammar);
    if (compiler_spend(c, 1) && rule->height > MAX_HEIGHT)
        compiler_complain(c, schema, NULL, "fits no value that can be written");
    compiler_free(c);
    return c->failed ? NULL : rule;
}

const Rule *schema_compile(Grammar *grammar, const Json *schema, Strictness strictness,
                           Error *error) {
    Compiler c = {grammar, schema, strictness, .error = error};
    return compiler_run(&c, value_rule);
}
