// OpenAI's Responses API and Anthropic's Messages API. A request of either is rewritten as a chat
// completion, and read like any other. Its output is then written as that API's blocks.
#ifndef APIS_H
#define APIS_H

#include "apps/server/routes.h"

// ---- translation.c: writes the body of the chat completion

typedef struct {
    Request *request;
    Buffer out;
    Buffer parts, calls; // of the assistant's turn, until another role speaks
} Translation;

// A field that a chat completion has under another name.
typedef struct {
    const char *own, *chat;
} FieldName;

typedef struct {
    unsigned uses;                          // for refuse_unsupported
    bool (*write_messages)(Translation *t); // the items of `messages`
    bool (*write_fields)(Translation *t);   // any other members
    FieldName names[4];                     // so that an error blames the API's own field
} RequestFormat;

extern const RequestFormat responses_request, messages_request;

// Adds a member to the object that is open, unless the value is NULL.
void put_member(Buffer *out, const char *key, const Json *value);
// Writes a message up to the value of its `content`. `call_id` is for a tool's result, or NULL.
void open_message(Translation *t, const char *role, const Json *call_id);
// `content` is a string or a list of parts, and may be NULL.
void put_message(Translation *t, const char *role, const Json *call_id, const Json *content);
// These three add to the assistant's turn.
void put_reply_part(Translation *t, const Json *part);
void put_thought(Translation *t, const Json *text);
void put_call(Translation *t, const Json *id, const Json *name, const Json *arguments);

// Writes `tools`. Each must have the type `type` or none, and has its schema under `schema_key`.
bool put_tools(Translation *t, const char *type, const char *schema_key);
// Writes the `response_format` for a field that is {"type": ..., "schema": ...}.
bool put_format(Translation *t, const char *name);
// Fails with the words: WHAT of the type "TYPE" is not supported.
bool refuse_type(Request *r, const char *field, const char *what, const Json *type);

// ---- blocks.c: cuts the output into blocks of thinking, blocks of text, and calls

// Each function works on reply->block. `close` also appends the finished block to reply->body.
typedef struct {
    void (*open)(Reply *reply);
    void (*extend)(Reply *reply, Text text);
    void (*close)(Reply *reply);
} BlockFormat;

void add_blocks(Reply *reply, const BlockFormat *format, const Output *output);
void end_blocks(Reply *reply, const BlockFormat *format);

// Starts the JSON of an event, and leaves out its closing brace.
Buffer begin_event(const char *type);
// Closes the JSON and frees it. It is sent only if the reply is a stream.
void end_event(Reply *reply, Buffer *event);

#endif
