// Compiles a JSON Schema to a rule that matches only values which fit it. See docs/schemas.md.
#ifndef SCHEMA_H
#define SCHEMA_H

#include "grammar.h"

typedef enum {
    SCHEMA_STRICT,  // a constraint that we cannot hold is an error that names it
    SCHEMA_RELAXED, // it is left out, as tools need
} Strictness;

// References are looked up in `root`, of which `schema` may be a part. The rule matches no white
// space before or after the value, and does not point into the schema.
const Rule *schema_compile(Grammar *grammar, const Json *root, const Json *schema,
                           Strictness strictness, Error *error);

// What a $ref names in `root`. NULL if there is no such thing, or the grammar's budget is spent.
const Json *schema_resolve(Grammar *grammar, const Json *root, Text reference);
// The characters of a string in a format, without quotes. NULL also if we have no such format.
const Rule *schema_format(Grammar *grammar, Text name);

#endif
