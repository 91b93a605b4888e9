// --chat: a chat at the terminal, or with one message on each line of a pipe.
#ifndef CLI_CHAT_H
#define CLI_CHAT_H

#include "apps/cli/reply.h"

bool chat(Session *s, Error *error);

// ---- history.c: the messages, and which of them to forget when the context runs out

// A history holds the system prompt, if any, and then turns: a user's message, perhaps some
// reasoning, and the reply. Start it zeroed.
typedef struct {
    bitrun_message *messages;
    int count;
    int first_turn; // the index of the first message after the system prompt
} History;

// Copies the text.
bool history_add(History *h, const char *role, const char *text, Error *error);
// Drops all but the first `count` messages, which must include the system prompt.
void history_cut(History *h, int count);
// Leaves it empty.
void history_free(History *h);
// Returns the index of the user's last message, or the number of messages if there is none.
int history_last_turn(const History *h);
// Returns the number of complete turns.
int history_turns(const History *h);

// Returns the number of tokens that these messages take as a chat, or -1.
typedef int TokenCounter(void *user, const bitrun_message *messages, int count, Error *error);

// Forgets the oldest turns, and at least one, of a history that ends with a user's message and has
// outgrown `size` tokens. Returns the tokens that the system prompt and that message take alone, or
// -1. If even those do not fit, nothing is forgotten. The work is linear in what is kept.
int history_trim(History *h, int size, TokenCounter *counter, void *user, Error *error);

// ---- turn.c: one message, and the model's reply to it

// Start it zeroed but for the session.
typedef struct {
    Session *session;
    History transcript; // all that was said
    History history;    // the part of it that the model sees
    Buffer documents;   // from /read, for the next message
    Buffer known_files; // for record_file and check_replaceable
    bool has_replied, has_ended;
} Chat;

// Adds a message to the transcript and the history.
bool chat_remember(Chat *chat, bitrun_message message, Error *error);
// Returns the number of tokens that these messages take as a chat, or -1. It is a TokenCounter.
int count_chat_tokens(void *session, const bitrun_message *messages, int count, Error *error);

// Fails if the model file has changed. Call it before tokenizing: the vocabulary lies in that file,
// and reading a part that was cut off would end the program, and lose the chat.
bool check_model_file(const Chat *chat, Error *error);

// Replies to the session's prompt. If that fails, or if Ctrl-C comes before any answer, the
// transcript stays as it was. But a reply for which the memory ran out is kept as far as it got.
bool take_turn(Chat *chat, Error *error);

// ---- conversation.c: the files of /save and /load

void write_conversation(Buffer *out, const History *history);
bool save_conversation(const char *path, const History *history, Error *error);

// Takes a list of messages, or an object with one in "messages", and adds them to the history. That
// may have changed even if this fails.
bool parse_conversation(Text text, History *history, Error *error);

// Adds what this file holds now to `known`, if it is a saved chat. A chat records each file that it
// loads or saves, so that /save replaces nothing that its user has not seen.
bool record_file(Buffer *known, const char *path, Error *error);
// Fails if /save would destroy something. `is_empty` says that this chat has no reply yet.
bool check_replaceable(Buffer *known, const char *path, bool is_empty, Error *error);

#endif
