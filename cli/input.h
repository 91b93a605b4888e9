// Text from the user: arguments, files, pipes and the terminal. All of it comes out as valid UTF-8.
#ifndef INPUT_H
#define INPUT_H

#include "options.h"

// The text of -p, -f or a pipe; after that of --ask, if there is one.
bool read_prompt(const Options *options, Buffer *prompt, Error *error);
// Leaves the buffer without data if no system prompt was given.
bool read_system_prompt(const Options *options, Buffer *system, Error *error);
bool check_encoding(Text text, const char *name, Error *error);

typedef enum {
    INPUT_MESSAGE,
    INPUT_END,
    INPUT_INTERRUPTED,
    INPUT_FAILED,
} Input;

// One message of a chat: a line, with any that follow a backslash or were pasted with it.
Input read_message(Buffer *message, Error *error);

#endif
