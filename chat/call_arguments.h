// Qwen3.5 writes each argument of a tool call as bare text between <parameter> tags. The grammar
// for a call (call_rule*.c) and its reader (call_read.c) must agree on that text's JSON type.
#ifndef CALL_ARGUMENTS_H
#define CALL_ARGUMENTS_H

#include "grammar/schema_compiler.h"
#include "tools.h"

// Qwen3.5's template writes these values as Python does.
static const struct {
    const char *word;
    Json json;
} python_values[] = {
    {"True", {.type = JSON_BOOLEAN, .boolean = true}},
    {"False", {.type = JSON_BOOLEAN}},
    {"None", {.type = JSON_NULL}},
};

// The types that a parameter may have. A schema with no "type", enum or anyOf means those that its
// keywords are about, such as a string for maxLength.
static inline int wanted_types(const Parts *parts) {
    Schema merged = parts_merge(parts);
    bool is_open =
        merged.types == TYPE_ANY && !parts_value_list(parts) && parts_options_index(parts) < 0;
    return is_open && merged.hinted_types ? merged.hinted_types : merged.types;
}

// Whether the parameter may have this value, which is not a string. If its schema allows only
// strings, the text 1 is read as "1".
static inline bool fits_parameter(Compiler *c, const Parts *parts, const Json *value) {
    int wanted = wanted_types(parts);
    return wanted != TYPE_STRING && (wanted & value_type(value)) &&
           value_fit(c, parts, NULL, value) != MISFITS;
}

static inline Strictness strictness_of(const Json *tool) {
    return tool_is_strict(tool) ? SCHEMA_STRICT_TOOL : SCHEMA_RELAXED;
}

// ---- call_rule_tagged.c

// For Compiler.raw_string: any text, and the PARAMETER_CLOSE that ends it.
const Rule *raw_string_rule(Grammar *grammar);
// The parameters of a call in TOOLS_QWEN35, and FUNCTION_CLOSE.
const Rule *tagged_arguments_rule(Compiler *c, const Parts *parts);

#endif
