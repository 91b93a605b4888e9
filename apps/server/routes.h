// The routes, and the steps in which they read a request. main.c shows the order of the steps.
#ifndef ROUTES_H
#define ROUTES_H

#include "request.h"

// ---- routes.c

// These need no key. NULL comes last.
extern const char *const open_paths[];

// An HttpHandler, whose `user` is the Service.
void route(void *service, Connection *connection, const HttpRequest *http);

// ---- The handlers in completion.c, embeddings.c and prompt.c. Each has replied, unless it fails.

bool serve_completion(Request *r);
bool serve_embeddings(Request *r);
bool serve_tokenize(Request *r);
bool serve_detokenize(Request *r);
bool serve_apply_template(Request *r);
bool serve_count_tokens(Request *r);

// ---- unsupported.c

// What a request is used for. Several can apply.
enum {
    FOR_GENERATION = 1,
    FOR_CHAT_PROMPT = 2,
    FOR_PLAIN_PROMPT = 4,
    FOR_ONE_TEXT = 8, // the reply has no place for choices or logprobs
    FOR_EMBEDDING = 16,
    FOR_TOKENIZING = 32,
    FOR_NO_ECHO = 64,
    FOR_RESPONSES = 128,
    FOR_MESSAGES = 256,
};

// Fails at the first field that bitrun cannot obey, unless its value turns its feature off.
bool refuse_unsupported(Request *r, unsigned uses);

// ---- generation.c

// Reads what all completions have: limits, sampling, stop strings and the answer's schema. The
// options come with the server's defaults.
bool read_generation(Request *r, bitrun_options *options);
// Compiles the schema that read_generation has found, if any. A fault in it replaces the request's
// error.
bool check_schema(Request *r, const bitrun_options *options);

// ---- prompt.c

// The ids last as long as the request.
typedef struct {
    int *ids;
    int count;
    Text text; // as it was sent, if it is to be echoed and did not come as ids
} Prompt;

enum { MAX_CHOICES = 128 }; // of one request: its prompts times `n`

// What a request asks the model for: `n` choices for each prompt.
typedef struct {
    EngineJob job; // what the jobs of all choices share
    Prompt prompts[MAX_CHOICES];
    int prompt_count, n;
    int echoes;
} Completion;

// Reads `prompt`, which is text, ids, or a list of either. `n` and `echo` must have been read.
bool read_text_prompts(Request *r, Completion *completion);
// Reads `messages`, and adds the fields for thinking and tools to the options.
bool read_chat_prompt(Request *r, bitrun_options *options, Prompt *prompt);

// ---- thinking.c

// Reads the fields that choose how the model thinks. The options come with the server's defaults.
bool read_thinking(Request *r, bitrun_options *options);

// ---- tools.c

// Whether the request has `functions` in place of `tools`, and so expects a `function_call`.
bool has_legacy_functions(const Request *r);
// Sets *prompt_tools to all the tools, which the prompt lists, and options->tools to those that
// tool_choice allows the model to call. If the model is to get no tools, it changes neither.
// Under `none` the prompt still lists them, and the options ban the token that opens a call.
bool read_tools(Request *r, bitrun_options *options, const char **prompt_tools);

// ---- reply.c: sends the output of generations as JSON, whole or as a stream of events

typedef enum { BLOCK_NONE, BLOCK_THOUGHT, BLOCK_TEXT, BLOCK_CALL } BlockKind;

// A part of a reply in the Responses and Messages APIs.
typedef struct {
    BlockKind kind;
    int index;
    const char *name; // of a call
    Buffer text;      // so far; a call's arguments
    bool is_cut;
} Block;

typedef struct ReplyFormat ReplyFormat;

typedef struct {
    Request *request;
    const ReplyFormat *format;
    uint64_t id;
    time_t created;
    int64_t seed;                         // of the first choice
    int reasoning_format;                 // REASONING_APART, REASONING_INLINE or REASONING_BOTH
    int wants_usage, wants_running_usage; // in a stream: at its end, and with all output
    bool wants_reasoning;                 // if not, the client gets none of the thinking
    bool wants_legacy_call;               // the request has `functions`, and gets a `function_call`
    bool is_broken;                       // the client is gone, or memory has run out
    double last_event;                    // by clock_seconds
    Buffer body;                          // the finished choices or blocks, with commas

    // The current choice
    const EngineJob *job;
    const Prompt *echo; // until it has been sent
    int index;
    int calls, characters; // that have been sent
    ThinkBlock think_block;

    // For apis/
    Block block;
    int events, reasoning_tokens;
    Buffer tail; // the text of the last tokens
    size_t last_token_at;
} Reply;

// How a dialect writes its replies.
struct ReplyFormat {
    void (*begin_choice)(Reply *reply); // only in a stream
    // Without a stream, this gets all the output of a choice at once.
    void (*add)(Reply *reply, const Output *output);
    void (*keep_alive)(Reply *reply);
    void (*end_choice)(Reply *reply);
    void (*write_whole)(Buffer *out, const Reply *reply);
    void (*end_stream)(Reply *reply);
    void (*fail_stream)(Reply *reply); // if it is NULL, http_error writes the last event
};

extern const ReplyFormat completion_reply, responses_reply, messages_reply;

// Reads the fields about the form of the reply.
bool reply_prepare(Reply *reply, Request *r);
// `echo` is the prompt if the reply is to begin with it, and else NULL.
void reply_begin_choice(Reply *reply, const EngineJob *job, int index, const Prompt *echo);
// `is_last` says that the job has ended. It may change the output.
void reply_add(Reply *reply, Output *output, bool is_last);
// Sends the whole reply, or ends the stream. Returns false if the request has failed.
bool reply_end(Reply *reply, bool has_succeeded);
void reply_free(Reply *reply);
// `name` may be NULL. It frees the data.
void reply_send_event(Reply *reply, const char *name, Buffer *data);

// ---- completion.c and choices.c

// Reads and checks all of a request that generates text. It does not use the connection.
bool read_completion(Request *r, Completion *completion, Reply *reply);
bool run_choices(Request *r, const Completion *completion, Reply *reply);

// ---- apis/translation.c. These change nothing in the other dialects.

// Replaces the body of a Responses or Messages request with that of a chat completion.
bool translate_request(Request *r);
// Makes the request's error name the field that the client sent.
void translate_error(Request *r);

// ---- log.c

void log_request(const HttpRecord *record);
// Adds the request's tokens and speeds to its line.
void log_usage(const Request *r);

#endif
