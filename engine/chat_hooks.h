// The one seam between the core and chat/. The core continues any text, and knows nothing of turns,
// reasoning, schemas or tools. If chat/ is linked in, it supplies these hooks; if not, there are
// none, and the options that would need them are refused.
#ifndef CHAT_HOOKS_H
#define CHAT_HOOKS_H

#include "sampling/sampler.h"
#include "tokenizer.h"

#define NEEDS_CHAT " needs chat/, which this build of bitrun lacks"

typedef struct ChatModel ChatModel; // how a model chats; one block from malloc
typedef struct ChatReply ChatReply; // a generation that is a chat's reply, or has a constraint

// How a generation starts. The core fills this in for plain text, and begin_reply may change it.
typedef struct {
    ChatReply *reply;  // NULL for plain text. It may be the context's present one
    Sampling sampling; // for the options that the caller has left open
    int token_limit;   // likewise, if the context has its default size
    bool has_ended;    // no token can follow
} GenerationStart;

// Positions in a prompt; 0 if it has no such place.
typedef struct {
    int after_system, reply_start;
    int first_reply; // the start of the first reply to the last question, before any calls of tools
} TurnPositions;

typedef struct {
    // For a model. `open` sets model->chat_model, and `info` gives chat/'s part of
    // bitrun_model_info.
    MarkupTest *markup_of;
    bool (*open)(bitrun_model *model, const char *chat_format, Error *error);
    const char *(*info)(const bitrun_model *model, const char *key);

    // For any sequence. A token that `interrupts` it ends the text, as an end token does.
    TurnPositions (*find_turns)(const Tokenizer *tokenizer, const int *ids, int count);
    bool (*interrupts)(const Tokenizer *tokenizer, const int *ids, int count, int id);

    // For bitrun_check_options and bitrun_begin. `ids` is the sequence that is to be continued,
    // and `resumes` says that the context's last generation goes on. A failure changes nothing.
    bool (*check_options)(const bitrun_model *model, const bitrun_options *options, Error *error);
    bool (*begin_reply)(GenerationStart *start, const bitrun_context *context, const int *ids,
                        int count, bool resumes, const bitrun_options *options, Error *error);

    // Only for a generation that has a ChatReply. Before each pick, `steer` sets the sampler's
    // mask, or takes a token of its own choice and returns true. `accept` takes each token that is
    // picked. `cut_off` is called when the tokens or the context run out.
    bool (*steer)(bitrun_context *context);
    bool (*accept)(bitrun_context *context, int id, Error *error);
    void (*cut_off)(bitrun_context *context);
    void (*free_reply)(ChatReply *reply);
} ChatHooks;

// The weak definition in engine/library.c returns NULL. That in chat/library.c replaces it.
const ChatHooks *chat_hooks(void);

#endif
