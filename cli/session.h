// A model and a context as the command line uses them, and what its modes share.
#ifndef SESSION_H
#define SESSION_H

#include "history.h"
#include "options.h"

typedef struct {
    Options options;
    bitrun_model *model;
    bitrun_context *context;
    History history; // of a chat
    Buffer system;   // the system prompt; it has no data if none was given
    Buffer prompt;   // as it was given
    Tokens tokens;   // of the prompt, or of the whole conversation
    Buffer reply;    // the last one
} Session;

// Reads the system prompt and, except in a chat, the prompt.
bool session_read(Session *s, Error *error);
bool session_open(Session *s, Error *error);
// Makes the context, and says what will run.
bool session_start(Session *s, Error *error);
void session_close(Session *s);

// These two set s->tokens.
bool tokenize_prompt(Session *s, Error *error);
// The history, and then what has been written of the reply. Old turns are forgotten if that leaves
// no room for another token, or if the context is known to be `full`. Returns the number of tokens
// that are needed, or -1. Unless that is less than the context's size, s->tokens is of no use.
int tokenize_history(Session *s, Text begun, bool full, Error *error);

#endif
