// A model and a context as the command line uses them, and what its modes share.
#ifndef SESSION_H
#define SESSION_H

#include "options.h"

typedef struct {
    Options options;
    bitrun_model *model;
    bitrun_context *context;
    Buffer prompt; // as it was given
    Tokens tokens; // of the prompt, or of the whole conversation
    Buffer reply;  // the last one
} Session;

bool session_open(Session *s, Error *error);
// Makes the context, and says what will run.
bool session_start(Session *s, Error *error);
void session_close(Session *s);

// These two set s->tokens.
bool tokenize_prompt(Session *s, Error *error);
bool tokenize_chat(Session *s, const bitrun_message *messages, int count, Error *error);

#endif
