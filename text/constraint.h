// Decides which tokens may come next in a reply that has a schema or tools. The answer is free text
// or a value of the schema, and calls may follow the text or take the place of either.
#ifndef CONSTRAINT_H
#define CONSTRAINT_H

#include "reasoning.h"
#include "tools.h"

typedef struct Constraint Constraint;

// Compiles the options' `json_schema` and `tools`, of which one may be NULL.
Constraint *constraint_new(const Tokenizer *tokenizer, ToolFormat format,
                           const bitrun_options *options, Error *error);
// NULL is allowed.
void constraint_free(Constraint *constraint);
// Whether constraint_new would make the same of these options.
bool constraint_is_of(const Constraint *constraint, const bitrun_options *options);

// Whether any token may come next.
bool constraint_is_free(const Constraint *constraint);
// `reasoning` is NULL if the model is not to think. Thinking is free, but must lead to an answer.
bool constraint_allows(Constraint *constraint, const Reasoning *reasoning, int id);
// Whether no token can follow.
bool constraint_is_complete(const Constraint *constraint);

typedef enum {
    TAKEN_TEXT, // which is shown
    TAKEN_CALL, // a part of a call, or the line break between two
    TAKEN_CALL_END,
} Taken;

// Takes an allowed token of the answer.
Taken constraint_take(Constraint *constraint, int id);
// Gives the call that has just ended.
bool constraint_read_call(const Constraint *constraint, Writer *name, Writer *arguments,
                          Error *error);

#endif
