// What tools_rule.c and tools_read.c must agree on about a tool's schema.
#ifndef TOOLS_SCHEMA_H
#define TOOLS_SCHEMA_H

#include "schema_compiler.h"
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

// The first enum or const among the parts, or NULL.
static inline const Schema *find_list(const Parts *parts) {
    for (int i = 0; i < parts->count; i++)
        if (parts->at[i]->values)
            return parts->at[i];
    return NULL;
}

// The index of the first anyOf or oneOf, or -1.
static inline int find_options(const Parts *parts) {
    for (int i = 0; i < parts->count; i++)
        if (parts->at[i]->options.count > 0)
            return i;
    return -1;
}

// A schema that names no type and lists no values or options means those that its keywords are for.
static inline int wanted_types(const Parts *parts) {
    Schema merged = parts_merge(parts);
    bool is_open = merged.types == TYPE_ANY && !find_list(parts) && find_options(parts) < 0;
    return is_open && merged.hinted_types ? merged.hinted_types : merged.types;
}

// For a value that is no string. Where only strings are wanted, "1" is not the number.
static inline bool fits_parameter(Compiler *c, const Parts *parts, const Json *value) {
    int wanted = wanted_types(parts);
    return wanted != TYPE_STRING && (wanted & value_type(value)) &&
           value_fit(c, parts, NULL, value) != MISFITS;
}

// Puts the tool's name before the message, and returns false.
static inline bool blame_tool(const Json *tool, Error *error) {
    char name[MAX_TOOL_NAME + 32];
    snprintf(name, sizeof name, "the parameters of \"%s\"", tool_name(tool).data);
    return blame(name, error);
}

#endif
