// The state of one run of the program, and the checks and messages around the steps of run.c.
#ifndef SESSION_H
#define SESSION_H

#include "apps/common/openai/openai.h"
#include "apps/common/os/os.h"
#include "options.h"
#include "run.h"

// Start it zeroed but for `steps`.
typedef struct {
    Run run; // the model, the context, and the ids of the prompt or of the whole chat
    const RunSteps *steps;
    Options options;
    char model_path[MAX_PATH_BYTES]; // if the model was given by name
    Conversation formatted;          // is set while session_format_chat runs
    Buffer system;                   // the system prompt; it has no data if none was given
    Buffer prompt;                   // the text to continue, or the question
    Buffer schema;                   // the text of -jf
    Buffer answer;    // the latest reply's text after its reasoning, without control tokens
    Tokens reply_ids; // the reasoning and the answer, as they were generated
    Output output;    // that reply's reasoning, and the rest of what --json prints of it
    int cached;       // the tokens at the start of the context that the prompt cache has too
    unsigned long long unusable; // counts the answers that a script cannot use, and failed lines
} Session;

// Reads the schema, the system prompt and the prompt, in the modes that take them.
bool session_read_input(Session *s, Error *error);
// Opens the model, tokenizes the prompt if the mode has one, and except for --tokenize makes the
// context and reads the prompt cache. It checks each of them, and tells the user what will run.
bool session_start(Session *s, Error *error);
// Sets s->run.tokens to the prompt: a question in the model's chat format, or else a plain text.
bool session_tokenize(Session *s, Error *error);
// Evaluates s->run.tokens, and updates the prompt cache.
bool session_evaluate(Session *s, Error *error);
void session_close(Session *s);

// Sets s->run.tokens to these messages in the model's chat format.
bool session_format_chat(Session *s, bitrun_message *messages, int count, Error *error);

// Refuses a text that cannot fit the context, without tokenizing it, which would take many times
// its size in memory. A text that passes may still be too long.
bool session_check_size(const Session *s, const char *subject, Text text, Error *error);
// Says what limits the context: -c, the memory or the model's training.
const char *session_context_limit(const Session *s);
// Returns the words to add for a context that is full, if an int8 KV cache would hold more; or "".
const char *session_int8_hint(const Session *s);
// Fails because the system prompt and the prompt take `count` tokens, and suggests int8, a larger
// -c or a shorter text. The message begins with `subject`, such as "the prompt has".
bool session_too_long(const Session *s, const char *subject, int count, Error *error);

// ---- prompt_cache.c. Without --prompt-cache, these do nothing.

// Fails if the file exists and is not a cache, so that it is never overwritten.
bool prompt_cache_check(const Options *options, Error *error);
// Restores the sequence into the new context. A cache that cannot be used draws a warning.
void prompt_cache_read(Session *s);
// After an evaluation, writes the file if enough is new. A failure only draws a warning, since
// the answer does not depend on it.
void prompt_cache_update(Session *s);

// ---- protect.c

// Call it before any file is opened.
bool protect_inputs(const Options *options, Error *error);

#endif
