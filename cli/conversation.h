// --chat: a conversation at the terminal, or with one message on each line of a pipe.
#ifndef CONVERSATION_H
#define CONVERSATION_H

#include "session.h"

bool converse(Session *s, Error *error);

#endif
