// Turns OpenAI's messages into the library's.
#ifndef MESSAGES_H
#define MESSAGES_H

#include "request.h"

typedef struct {
    bitrun_message *messages;
    int count;
} Conversation;

// The result lasts as long as the request.
bool read_messages(Request *r, Conversation *conversation);

#endif
