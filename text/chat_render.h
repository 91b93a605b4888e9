// What chat_render.c, which writes a conversation's turns, shares with chat_tools.c.
#ifndef CHAT_RENDER_H
#define CHAT_RENDER_H

#include "chat_formats.h"

typedef struct {
    const Tokenizer *tokenizer;
    const ChatFormat *format;
    Text template; // the file's, if it is in this format
    int trims[ROLES];
    bool uses_tools; // some are on offer, or the conversation has calls or results
    Buffer text;
    Tokens *tokens;
    Error *error;
} Renderer;

// In markup, the format's labels and tags are tokens. In text, no control token is.
bool render_markup(Renderer *r, const char *markup);
bool render_text(Renderer *r, Text text);

// The passage of the system turn that lists the tools and says how to call them.
bool render_tools(Renderer *r, const Json *tools);
// `message` is the text of a tool_call message.
bool render_call(Renderer *r, const char *message);

#endif
