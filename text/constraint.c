#include "constraint.h"

#include "matcher.h"
#include "schema.h"

enum { MAX_BREAKS = 2 }; // tokens of line breaks between </think> and the answer

typedef enum {
    AT_START, // a value or a call has to come
    IN_TEXT,  // anything may come, and the token CALL_OPEN begins a call
    IN_VALUE,
    IN_CALL,
    AFTER_CALL, // the text ends, or a line break leads to another call
    AT_END,
} Place;

struct Constraint {
    const Tokenizer *tokenizer;
    Writer options; // see describe
    Grammar *grammar;
    Matcher *value, *call; // either may be NULL
    Json *tools;
    ToolFormat format;
    int calls_left; // below 1 for no limit
    Place place;
    Writer call_text;
};

// ---- Compiling

// Writes the options that a constraint depends on as one text.
static void describe(Writer *text, const bitrun_options *o) {
    write_format(text, "%d %d ", o->tool_required != 0, o->max_tool_calls);
    write_json_string(text, text_of(o->json_schema ? o->json_schema : ""));
    write_json_string(text, text_of(o->tools ? o->tools : ""));
}

static bool compile_schema(Constraint *k, const char *text, Error *error) {
    Json *schema = json_parse(text_of(text), error);
    if (!schema)
        return blame("the schema", error);
    const Rule *rule = schema_compile(k->grammar, schema, schema, SCHEMA_STRICT, error);
    json_free(schema);
    return rule && (k->value = matcher_new(rule, error));
}

static bool compile_tools(Constraint *k, const char *text, Error *error) {
    if (!(k->tools = tools_parse(text, error)))
        return false;
    if (k->tools->count == 0)
        return true;
    const Rule *rule = tools_call_rule(k->grammar, k->tools, k->format, error);
    return rule && (k->call = matcher_new(rule, error));
}

static bool compile(Constraint *k, const bitrun_options *o, Error *error) {
    if (!(k->grammar = grammar_new(error)) ||
        (o->json_schema && !compile_schema(k, o->json_schema, error)) ||
        (o->tools && !compile_tools(k, o->tools, error)))
        return false;
    if (o->tool_required && !k->call)
        return FAIL(error, "a tool call is required, but there are no tools");
    k->place = o->tool_required ? IN_CALL : k->value ? AT_START : IN_TEXT;
    k->calls_left = o->max_tool_calls;
    describe(&k->options, o);
    return !k->options.failed || out_of_memory(error);
}

Constraint *constraint_new(const Tokenizer *tokenizer, ToolFormat format,
                           const bitrun_options *options, Error *error) {
    Constraint *k = calloc(1, sizeof *k);
    if (!k) {
        out_of_memory(error);
        return NULL;
    }
    k->tokenizer = tokenizer;
    k->format = format;
    if (compile(k, options, error))
        return k;
    constraint_free(k);
    return NULL;
}

void constraint_free(Constraint *k) {
    if (!k)
        return;
    matcher_free(k->value);
    matcher_free(k->call);
    grammar_free(k->grammar);
    json_free(k->tools);
    free(k->options.buffer.data);
    free(k->call_text.buffer.data);
    free(k);
}

bool constraint_is_of(const Constraint *k, const bitrun_options *options) {
    Writer text = {0};
    describe(&text, options);
    bool same = !text.failed && text_is(written(&text), written(&k->options).data);
    free(text.buffer.data);
    return same;
}

// ---- What may come next

bool constraint_is_free(const Constraint *k) {
    return k->place == IN_TEXT;
}

bool constraint_is_complete(const Constraint *k) {
    return k->place == AT_END;
}

// The matchers are asked first, since they refuse most tokens at a glance.
static bool value_allows(Constraint *k, int id, Text text) {
    return matcher_allows(k->value, text) && !tokenizer_is_control(k->tokenizer, id);
}

static bool call_allows(Constraint *k, int id, Text text) {
    return k->call && matcher_allows(k->call, text) &&
           (!tokenizer_is_control(k->tokenizer, id) || text_is(text, CALL_OPEN) ||
            text_is(text, CALL_CLOSE));
}

static bool answer_allows(Constraint *k, int id, Text text) {
    switch (k->place) {
    case AT_START:
        return value_allows(k, id, text) || call_allows(k, id, text);
    case IN_VALUE:
        return value_allows(k, id, text);
    case IN_CALL:
        return call_allows(k, id, text);
    default:
        return k->place == AFTER_CALL && text_is(text, "\n");
    }
}

bool constraint_allows(Constraint *k, const Reasoning *reasoning, int id) {
    if (k->place == IN_TEXT)
        return true;
    if (tokenizer_is_stop(k->tokenizer, id))
        return k->place == AFTER_CALL || (k->place == IN_VALUE && matcher_may_end(k->value));
    Text text = tokenizer_text(k->tokenizer, id);
    if (text.size == 0)
        return false;
    if (reasoning && reasoning->phase != PHASE_ANSWER) {
        Reasoning next = *reasoning;
        ReplyPart part = reasoning_advance(&next, id);
        if (part == PART_MARKUP)
            return next.breaks <= MAX_BREAKS;
        if (part == PART_REASONING)
            return !tokenizer_is_control(k->tokenizer, id);
    }
    return answer_allows(k, id, text);
}

// ---- Moving on

static Taken take_of_call(Constraint *k, Text text) {
    matcher_advance(k->call, text);
    write_text(&k->call_text, text);
    if (!matcher_may_end(k->call))
        return TAKEN_CALL;
    k->place = k->calls_left == 1 ? AT_END : AFTER_CALL;
    k->calls_left -= k->calls_left > 0;
    return TAKEN_CALL_END;
}

Taken constraint_take(Constraint *k, int id) {
    Text text = tokenizer_text(k->tokenizer, id);
    if (k->place == AT_START)
        k->place = text.data[0] == '<' ? IN_CALL : IN_VALUE; // no JSON value begins with <
    if (k->place == IN_TEXT && k->call && text_is(text, CALL_OPEN))
        k->place = IN_CALL;
    switch (k->place) {
    case IN_CALL:
        return take_of_call(k, text);
    case AFTER_CALL:
        matcher_reset(k->call);
        k->call_text.buffer.size = 0;
        k->place = IN_CALL;
        return TAKEN_CALL;
    case IN_VALUE:
        matcher_advance(k->value, text);
        k->place = matcher_must_end(k->value) ? AT_END : IN_VALUE;
        return TAKEN_TEXT;
    default:
        return TAKEN_TEXT;
    }
}

bool constraint_read_call(const Constraint *k, Writer *name, Writer *arguments, Error *error) {
    if (k->call_text.failed)
        return out_of_memory(error);
    return tools_read_call(k->tools, k->format, written(&k->call_text), name, arguments, error) &&
           (!(name->failed || arguments->failed) || out_of_memory(error));
}
