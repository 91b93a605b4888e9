// The chat formats. A file's own template picks one, and can add a system prompt or trimming to it.
#ifndef CHAT_H
#define CHAT_H

#include "template.h"
#include "tokenizer.h"

// In these strings, <|text like this|> is a token.
typedef struct {
    const char *name;
    const char *before[ROLES], *after[ROLES];
    const char *reply; // follows before[ASSISTANT] in the reply that is being asked for
    bool trim;         // takes the white space off both ends of a message
} ChatFormat;

// What a model file says about chatting is in its keys and its tokens.
typedef struct {
    const Gguf *gguf;
    const Tokenizer *tokenizer;
} ChatSource;

// These return NULL if there is no such format.
const ChatFormat *chat_format(int index);
const ChatFormat *chat_find(const char *name);
const ChatFormat *chat_detect(const ChatSource *source);

// Whether the recognised format departs from the file's template. If so, `how` is a warning.
bool chat_differs(const ChatSource *source, Error *how);

// Appends a conversation's ids, up to where the next reply begins.
bool chat_render(const ChatSource *source, const ChatFormat *format, const bitrun_message *messages,
                 int count, Tokens *tokens, Error *error);

#endif
