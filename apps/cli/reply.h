// What the user gets of a generation: its text as it arrives, or a result for a script.
#ifndef REPLY_H
#define REPLY_H

#include "editor/editor.h"
#include "session.h"

// ---- result.c: for scripts

typedef struct {
    int reason;          // what bitrun_generate returned
    bool is_thinking;    // it ended before its answer began
    const char *failure; // if memory ran out in the middle of the text, the message; else NULL
    Usage usage;
    unsigned long long line; // the input line of --each-line, from 1; else 0
    int forgotten;           // the old turns of a chat that were dropped to make room
} Result;

// Says why a script cannot use the answer, or returns NULL.
const char *why_unusable(const Options *o, const Result *result);

// Prints the line of --json.
bool print_result(const Session *s, const Output *output, const Result *result, Error *error);
// Prints the object that stands in the row of an input line which has failed.
bool print_failed_line(unsigned long long line, const char *cause, Error *error);

// What print_compact_json must remember between the pieces of one text. Start it zeroed.
typedef struct {
    bool in_string, after_backslash;
} JsonScanner;

// Prints a piece of JSON without the white space between its tokens.
bool print_compact_json(JsonScanner *scanner, Text piece, Error *error);
// Prints an answer on one line. If `flaw` is not NULL, the row is "error: " and that cause.
bool print_row(const Options *o, const Output *output, const char *flaw, Error *error);

// ---- reply.c: prints text as it arrives, and afterwards why it ended and how fast it was

// A reply is one prefill and one generation, or several of each if a chat's context fills.
typedef struct {
    Session *session;     // whose `answer` and `output` collect the text
    Error *error;         // where all the functions below report a failure
    bool failed;          // the printing of a token has failed
    bool echo_is_due;     // the prompt has yet to be printed
    bool shows_reasoning; // reasoning has been printed, and the answer has not begun
    int reasoning_tokens; // they come first in the session's reply_ids
    int tokens_left;      // the generation is cancelled after this many; negative for no limit
    Wrapper wrapper;
    JsonScanner json_scanner;
    Result result; // its reason is the latest generation's, and its prompt the first prefill's
    int evaluated, generated, drafted, accepted; // numbers of tokens
    double prefill_seconds;
} Reply;

bool reply_start(Reply *reply, Session *session, Error *error);
// Evaluates the session's tokens, and continues them. Ctrl-C in a chat is not a failure, but ends
// the reply as BITRUN_CANCELLED. With `can_make_room` so does a full context, and another call
// then goes on with the same reply. If memory runs out after some text, reply_finish will fail.
bool reply_generate(Reply *reply, bool can_make_room);
// Ends the output, and counts an answer that a script cannot use. If the result has a failure, it
// returns false after that.
bool reply_finish(Reply *reply);

#endif
