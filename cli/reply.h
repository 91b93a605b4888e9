// Generating text onto the screen.
#ifndef REPLY_H
#define REPLY_H

#include "session.h"

// Evaluates s->tokens and prints what the model adds, which is also left in s->reply, without any
// control tokens. If a chat's context fills, old turns are forgotten and the reply goes on. Ctrl-C,
// where it is caught, ends the reply early and is no failure.
bool reply(Session *s, Error *error);

#endif
