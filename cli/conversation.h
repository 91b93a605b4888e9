// --chat: a conversation at the terminal, or with one message on each line of a pipe.
#ifndef CONVERSATION_H
#define CONVERSATION_H

#include "session.h"

// s->prompt holds the system prompt, if there is one.
bool converse(Session *s, Error *error);

#endif
