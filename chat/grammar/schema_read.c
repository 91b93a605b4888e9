// Reads the keywords of each schema that can be reached, as draft 2020-12 defines them. The older
// forms of tuples and of exclusive bounds are understood too.
#include "schema_compiler.h"

enum { BUCKETS = 1 << 12 };

// Only the schemas that apply to the same value are read by recursion. Those of items and members
// wait in a queue, so a schema that is met again while it is being read is a cycle.
typedef struct {
    Grammar *grammar;
    const Json *root;
    Strictness strictness;
    Error *error;
    int depth;
    Schema *last_queued, *buckets[BUCKETS];
} Reader;

static bool read_schema(Reader *r, Schema *schema);

// Fails, except for SCHEMA_RELAXED: then it returns true, and the caller leaves the keyword out.
static bool complain(const Reader *r, const Schema *s, const char *keyword, const char *complaint) {
    return r->strictness == SCHEMA_RELAXED ||
           schema_error(r->root, s->json, keyword, complaint, r->error);
}

static bool unsupported(const Reader *r, const Schema *s, const char *keyword) {
    return complain(r, s, keyword, "is not supported");
}

Schema *schema_new(Grammar *grammar, const Json *json) {
    // The budget charges for each item and not for its bytes, so this large one counts as 16.
    Schema *s = grammar_alloc(grammar, 16, DIVIDE_UP(sizeof *s, 16));
    Range any = {0, NO_LIMIT};
    if (s)
        *s = (Schema){json, TYPE_ANY, .length = any, .item_count = any, .member_count = any};
    return s;
}

static Schema *schema_at(Reader *r, const Json *json, const Json *resource) {
    Schema **bucket = &r->buckets[next_random(&(uint64_t){(uintptr_t)json}) % BUCKETS];
    for (Schema *s = *bucket; s; s = s->chain)
        if (s->json == json)
            return s;
    Schema *s = schema_new(r->grammar, json);
    if (!s)
        return NULL;
    s->resource = schema_is_resource(json) ? json : resource;
    s->chain = *bucket;
    if (r->last_queued)
        r->last_queued->queued = s;
    return *bucket = r->last_queued = s;
}

// ---- Keywords that hold no schema

// Tools that are not strict may also have Python's names, or the capitals of Gemini's API.
static int type_named(const Reader *r, const Json *name) {
    static const struct {
        const char *name, *in_python, *in_capitals;
        int type;
    } types[] = {
        {"null", "None", "NULL", TYPE_NULL},         {"boolean", "bool", "BOOLEAN", TYPE_BOOLEAN},
        {"integer", "int", "INTEGER", TYPE_INTEGER}, {"number", "float", "NUMBER", TYPE_NUMBER},
        {"string", "str", "STRING", TYPE_STRING},    {"array", "list", "ARRAY", TYPE_ARRAY},
        {"object", "dict", "OBJECT", TYPE_OBJECT},
    };
    for (size_t i = 0; i < COUNT(types) && name->type == JSON_STRING; i++)
        if (text_is(name->text, types[i].name) ||
            (r->strictness == SCHEMA_RELAXED && (text_is(name->text, types[i].in_python) ||
                                                 text_is(name->text, types[i].in_capitals))))
            return types[i].type;
    return 0;
}

static bool read_type(Reader *r, Schema *s) {
    const Json *type = json_get(s->json, "type");
    bool is_list = type && type->type == JSON_ARRAY;
    int types = type ? 0 : TYPE_ANY;
    for (const Json *name = is_list ? type->first : type; name;
         name = is_list ? name->next : NULL) {
        if (!type_named(r, name))
            return complain(r, s, "type",
                            "must be null, boolean, integer, number, string, array or object");
        types |= type_named(r, name);
    }
    s->types = types;
    return true;
}

static bool read_count(Reader *r, Schema *s, const char *keyword, int type, int *count) {
    const Json *json = json_get(s->json, keyword);
    if (!json)
        return true;
    double number = json->type == JSON_NUMBER ? MIN(json->number, NO_LIMIT) : -1;
    if (number < 0 || number != (int)number)
        return complain(r, s, keyword, "must be a whole number that is not negative");
    *count = (int)number;
    s->hinted_types |= type;
    return true;
}

static bool read_bounds(Reader *r, Schema *s, const char *keyword, const char *exclusive_keyword,
                        Bound bounds[2]) {
    const Json *plain = json_get(s->json, keyword), *strict = json_get(s->json, exclusive_keyword);
    bool is_flag = strict && strict->type == JSON_BOOLEAN;
    if (plain && plain->type != JSON_NUMBER)
        return complain(r, s, keyword, "must be a number");
    if (strict && strict->type != JSON_NUMBER && !is_flag)
        return complain(r, s, exclusive_keyword, "must be a number");
    bounds[0] = (Bound){plain, is_flag && strict->boolean};
    bounds[1] = (Bound){is_flag ? NULL : strict, true};
    s->hinted_types |= plain || strict ? TYPE_NUMBER : 0;
    return true;
}

static bool read_limits(Reader *r, Schema *s) {
    return read_count(r, s, "minLength", TYPE_STRING, &s->length.least) &&
           read_count(r, s, "maxLength", TYPE_STRING, &s->length.most) &&
           read_count(r, s, "minItems", TYPE_ARRAY, &s->item_count.least) &&
           read_count(r, s, "maxItems", TYPE_ARRAY, &s->item_count.most) &&
           read_count(r, s, "minProperties", TYPE_OBJECT, &s->member_count.least) &&
           read_count(r, s, "maxProperties", TYPE_OBJECT, &s->member_count.most) &&
           read_bounds(r, s, "minimum", "exclusiveMinimum", s->lower) &&
           read_bounds(r, s, "maximum", "exclusiveMaximum", s->upper);
}

static bool read_format(Reader *r, Schema *s) {
    const Json *name = json_get(s->json, "format");
    if (name && name->type != JSON_STRING)
        return complain(r, s, "format", "must be a string");
    int format = name ? format_named(name->text) : 0;
    bool is_held = format > 0 && (r->strictness != SCHEMA_RELAXED || format_is_complete(format));
    s->format = is_held ? format : 0;
    s->hinted_types |= format ? TYPE_STRING : 0;
    return format != FORMAT_UNSUPPORTED || unsupported(r, s, "format");
}

static bool compile_pattern(Reader *r, Schema *s, const char *keyword, Text text,
                            Pattern *pattern) {
    const char *complaint;
    *pattern =
        (Pattern){text, pattern_compile(r->grammar, &(Term){TERM_MATCH, text}, 1, &complaint)};
    return pattern->automaton || complain(r, s, keyword, complaint);
}

static bool read_pattern(Reader *r, Schema *s) {
    const Json *pattern = json_get(s->json, "pattern");
    if (!pattern || !(s->types & TYPE_STRING))
        return true;
    if (pattern->type != JSON_STRING)
        return complain(r, s, "pattern", "must be a string");
    s->hinted_types |= TYPE_STRING;
    return compile_pattern(r, s, "pattern", pattern->text, &s->pattern);
}

static bool read_required(Reader *r, Schema *s) {
    const Json *required = json_get(s->json, "required");
    if (!required)
        return true;
    bool ok = required->type == JSON_ARRAY;
    for (const Json *key = required->first; key; key = key->next)
        ok = ok && key->type == JSON_STRING;
    if (!ok)
        return complain(r, s, "required", "must be a list of strings");
    s->required = required;
    s->hinted_types |= TYPE_OBJECT;
    return true;
}

// Keywords such as "then" and "minContains" do nothing without one of these.
static bool refuse_the_rest(const Reader *r, const Schema *s) {
    static const char *const keywords[] = {"patternProperties",
                                           "multipleOf",
                                           "not",
                                           "if",
                                           "contains",
                                           "dependentRequired",
                                           "dependentSchemas",
                                           "dependencies",
                                           "unevaluatedItems",
                                           "$dynamicRef",
                                           "unevaluatedProperties",
                                           "$recursiveRef",
                                           "divisibleBy",
                                           "disallow",
                                           "extends"};
    for (size_t i = 0; i < COUNT(keywords); i++)
        if (json_get(s->json, keywords[i]))
            return unsupported(r, s, keywords[i]);
    const Json *unique = json_get(s->json, "uniqueItems");
    if (unique && (unique->type != JSON_BOOLEAN || unique->boolean))
        return unsupported(r, s, "uniqueItems");
    // zod says of every record that its keys are strings.
    const Json *names = json_get(s->json, "propertyNames"), *type = json_get(names, "type");
    bool is_idle = !names || (type && names->count == 1 && type_named(r, type) == TYPE_STRING);
    return is_idle || unsupported(r, s, "propertyNames");
}

// ---- Items and members

static bool read_child(Reader *r, Schema *s, const char *keyword, int type, const Schema **child) {
    const Json *json = json_get(s->json, keyword);
    if (!json)
        return true;
    s->hinted_types |= type;
    *child = schema_at(r, json, s->resource);
    return *child != NULL;
}

static bool read_children(Reader *r, Schema *s, const char *keyword, JsonType type, Schemas *list) {
    const Json *json = json_get(s->json, keyword);
    if (!json)
        return true;
    if (json->type != type)
        return complain(r, s, keyword, type == JSON_ARRAY ? "must be a list" : "must be an object");
    list->at = grammar_alloc(r->grammar, json->count, sizeof(Schema *));
    for (const Json *child = json->first; child && list->at; child = child->next) {
        list->at[list->count] = schema_at(r, child, s->resource);
        if (!list->at[list->count++])
            return false;
    }
    return list->at != NULL;
}

static bool read_items(Reader *r, Schema *s) {
    bool is_old = json_is(json_get(s->json, "items"), JSON_ARRAY);
    if (is_old && json_get(s->json, "prefixItems"))
        return complain(r, s, "items", "must be one schema beside \"prefixItems\"");
    bool ok = read_children(r, s, is_old ? "items" : "prefixItems", JSON_ARRAY, &s->prefix_items);
    s->hinted_types |= s->prefix_items.at ? TYPE_ARRAY : 0;
    return ok && read_child(r, s, is_old ? "additionalItems" : "items", TYPE_ARRAY, &s->items);
}

static bool read_members(Reader *r, Schema *s) {
    if (!read_children(r, s, "properties", JSON_OBJECT, &s->properties))
        return false;
    s->hinted_types |= s->properties.at ? TYPE_OBJECT : 0;
    // Where patterns are left out, any key may be one that they would have allowed.
    if (json_get(s->json, "patternProperties"))
        return true;
    s->lists_properties = s->properties.at != NULL;
    return read_child(r, s, "additionalProperties", TYPE_OBJECT, &s->additional);
}

// ---- Schemas that apply to the same value

static bool add_to_all(Schema *s, Schema *part) {
    s->all.at[s->all.count++] = part;
    return part != NULL;
}

// A part that cannot be read by recursion gives way to a schema that allows anything.
static bool read_part(Reader *r, Schema **part) {
    Schema *s = *part;
    if (s->state == SCHEMA_READ || (s->state == SCHEMA_UNREAD && r->depth < JSON_MAX_DEPTH))
        return read_schema(r, s);
    return complain(r, s, NULL,
                    s->state == SCHEMA_READING
                        ? "refers to itself with no array or object in between"
                        : "is at the end of too long a chain of references") &&
           (*part = schema_new(r->grammar, s->json));
}

static bool read_each(Reader *r, Schemas list) {
    for (int i = 0; i < list.count; i++)
        if (!read_part(r, &list.at[i]))
            return false;
    return true;
}

static bool read_reference(Reader *r, Schema *s) {
    const Json *reference = json_get(s->json, "$ref"), *resource = s->resource;
    if (!reference)
        return true;
    if (reference->type != JSON_STRING)
        return complain(r, s, "$ref", "must be a string");
    const Json *json = schema_follow(r->grammar, reference->text, &resource);
    if (!grammar_spend(r->grammar, 1))
        return false;
    if (!json) {
        char complaint[160];
        snprintf(complaint, sizeof complaint, "names no part of this schema: \"%.*s\"",
                 TEXT_ARGS(reference->text));
        return complain(r, s, "$ref", complaint);
    }
    Schema *target = schema_at(r, json, resource);
    return target && read_part(r, &target) && add_to_all(s, target);
}

static bool read_options(Reader *r, Schema *s, const char *keyword, bool needs_exactly_one) {
    if (!json_get(s->json, keyword))
        return true;
    Schema *part = schema_new(r->grammar, s->json);
    if (!add_to_all(s, part) || !read_children(r, s, keyword, JSON_ARRAY, &part->options))
        return false;
    part->needs_exactly_one = needs_exactly_one && r->strictness != SCHEMA_RELAXED;
    part->types = part->options.count > 0 || r->strictness == SCHEMA_RELAXED ? TYPE_ANY : 0;
    return read_each(r, part->options);
}

static bool read_values(Reader *r, Schema *s, const char *keyword, bool is_list) {
    const Json *json = json_get(s->json, keyword);
    if (!json)
        return true;
    if (is_list && json->type != JSON_ARRAY)
        return complain(r, s, keyword, "must be a list");
    Schema *part = schema_new(r->grammar, s->json);
    if (!add_to_all(s, part))
        return false;
    part->values = is_list ? json->first : json;
    part->value_count = is_list ? json->count : 1;
    part->types = part->values || r->strictness == SCHEMA_RELAXED ? TYPE_ANY : 0;
    return true;
}

static bool read_all(Reader *r, Schema *s) {
    enum { OTHER_KEYWORDS = 5 };
    Schemas listed = {0};
    if (!read_children(r, s, "allOf", JSON_ARRAY, &listed) || !read_each(r, listed))
        return false;
    s->all.at = grammar_alloc(r->grammar, listed.count + OTHER_KEYWORDS, sizeof(Schema *));
    if (!s->all.at || !read_reference(r, s))
        return false;
    for (int i = 0; i < listed.count; i++)
        add_to_all(s, listed.at[i]);
    return read_values(r, s, "const", false) && read_values(r, s, "enum", true) &&
           read_options(r, s, "anyOf", false) && read_options(r, s, "oneOf", true);
}

static bool read_keywords(Reader *r, Schema *s) {
    return refuse_the_rest(r, s) && read_type(r, s) && read_limits(r, s) && read_format(r, s) &&
           read_pattern(r, s) && read_required(r, s) && read_items(r, s) && read_members(r, s) &&
           read_all(r, s);
}

// OpenAPI's "nullable" makes a schema the choice between null and all its other keywords.
static bool read_nullable(Reader *r, Schema *s) {
    Schema *choice = schema_new(r->grammar, s->json), *null = schema_new(r->grammar, s->json);
    Schema *rest = schema_new(r->grammar, s->json);
    Schema **list = grammar_alloc(r->grammar, 3, sizeof(Schema *));
    if (!choice || !null || !rest || !list)
        return false;
    list[0] = choice;
    list[1] = null;
    list[2] = rest;
    s->all = (Schemas){list, 1};
    choice->options = (Schemas){list + 1, 2};
    null->types = TYPE_NULL;
    rest->resource = s->resource;
    return read_keywords(r, rest);
}

static bool read_schema(Reader *r, Schema *s) {
    enum { KEYWORDS = 64 }; // each is looked for among all the members
    if (s->state == SCHEMA_READ)
        return true;
    if (s->json->type != JSON_OBJECT && s->json->type != JSON_BOOLEAN)
        return complain(r, s, NULL, "must be an object or a boolean");
    if (!grammar_spend(r->grammar, (size_t)s->json->count * KEYWORDS))
        return false;
    s->state = SCHEMA_READING;
    r->depth++;
    const Json *nullable = json_get(s->json, "nullable");
    bool is_nullable = nullable && nullable->boolean && r->strictness != SCHEMA_STRICT;
    bool ok = is_nullable ? read_nullable(r, s) : read_keywords(r, s);
    if (s->json->type == JSON_BOOLEAN && !s->json->boolean)
        s->types = 0;
    r->depth--;
    s->state = SCHEMA_READ;
    return ok;
}

const Schema *schema_read(Grammar *grammar, const Json *root, Strictness strictness, Error *error) {
    Reader r = {grammar, root, strictness, .error = error};
    Schema *first = schema_at(&r, root, root), *unread = first;
    while (unread && read_schema(&r, unread))
        unread = unread->queued;
    // The readers above set no error when the memory or a budget runs out.
    if (!grammar_spend(grammar, 0))
        grammar_failure(grammar, error);
    return unread ? NULL : first;
}
