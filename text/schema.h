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

#endif
