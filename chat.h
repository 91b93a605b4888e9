// The chat formats. A file's own template is a Jinja program; it is only used to recognise one.
#ifndef CHAT_H
#define CHAT_H

#include "model.h"

typedef struct {
    const char *name;
} ChatFormat;

// NULL if the model has no format that is known here.
const ChatFormat *chat_detect(const Model *model);

#endif
