// The parts of OpenAI's formats that both programs read or write.
#ifndef OPENAI_H
#define OPENAI_H

#include "chat/grammar/json.h"

// Many fields take a list, or one item without a list. These two walk through either.
static inline const Json *first_item(const Json *items) {
    return json_is(items, JSON_ARRAY) ? items->first : items;
}

static inline const Json *next_item(const Json *items, const Json *item) {
    return item == items ? NULL : item->next;
}

// Puts "LIST[INDEX]: " before the error's message, and returns false.
static inline bool blame_item(const char *list, int index, Error *error) {
    char name[32];
    snprintf(name, sizeof name, "%s[%d]", list, index);
    return blame(name, error);
}

// Writes a comma, unless a list or an object has just begun.
static inline void write_comma(Buffer *out) {
    if (out->size > 0 && !strchr("[{", out->data[out->size - 1]))
        write_text(out, text_of(","));
}

// Writes `before`, such as a brace or a comma, and then "KEY":"TEXT".
static inline void write_member(Buffer *out, const char *before, const char *key, Text text) {
    write_format(out, "%s\"%s\":", before, key);
    write_json_string(out, text);
}

// ---- messages.c: turns OpenAI's messages into the library's

typedef struct {
    bitrun_message *messages;
    int count;
} Conversation;

// `list` may be NULL, and then fails. The roles are constants, and the texts last as long as the
// arena.
bool read_messages(const Json *list, Conversation *conversation, Arena *arena, Error *error);

// Returns the library's name of a message's role, or NULL if read_messages would refuse the
// message.
const char *check_message(const Json *message, Error *error);
// Fails unless the content is text: a string, a part, or a list of them.
bool check_content(const Json *content, Error *error);

// The library takes terminated strings, so this writes U+FFFD for each zero byte.
void write_without_zeros(Buffer *out, Text text);

// A parsed value takes about 150 bytes beside its text, so this many take 20 MB.
enum { MAX_PARSED_VALUES = 1 << 17 };

// An upper bound on the number of values that json_parse would make of a text. It takes no memory.
size_t most_json_values(Text text);

// ---- output.c: collects what the library's callbacks report during a generation

typedef struct {
    bitrun_logprob picked, top[BITRUN_MAX_TOP_LOGPROBS];
    int count; // of `top`, or -1 if the token has no logprob
} TokenLogprobs;

enum { NO_TOKEN = -1 }; // its text is empty

// Start it zeroed.
typedef struct {
    Buffer reasoning, content;
    Buffer calls;    // the name and the arguments of each, both with a terminator
    Buffer logprobs; // an array of TokenLogprobs
    int reasoning_tokens;
} Output;

// Each of these takes an Output as its `user`, and cancels if memory runs out.
int output_add_reasoning(void *user, const char *text, size_t size);
int output_add_content(void *user, const char *text, size_t size);
int output_add_call(void *user, const char *name, const char *arguments);
void output_add_logprobs(void *user, bitrun_logprob picked, const bitrun_logprob *top, int count);
// Adds a token whose logprob is null in a text completion.
void output_add_unscored(Output *output, int id);

const TokenLogprobs *tokens_of(const Output *output, size_t *count);
bool output_is_empty(const Output *output);
// Whether memory has run out.
bool output_failed(const Output *output);
// Leaves it empty.
void output_free(Output *output);

// The <think> block of a reply whose thinking is a part of its content. Start it zeroed.
typedef struct {
    bool is_open;     // the content has a <think> that is not closed yet
    bool is_mid_line; // the thinking so far does not end with a newline
} ThinkBlock;

// Copies the reasoning to the start of the content, between its tags. A stream calls this for each
// piece of output. The block closes when the answer begins, or if `is_finished`.
void output_inline_thinking(Output *output, ThinkBlock *block, bool is_finished);

// ---- logprobs.c: writes the logprobs of an output in OpenAI's two forms

Text text_of_token(const bitrun_model *model, int id);
int characters_in(Text text);

void write_chat_logprobs(Buffer *out, const bitrun_model *model, const Output *output);
// *offset is the "text_offset" of the first token, in characters, and moves past the last one.
// While it is negative, 0 is written.
void write_text_logprobs(Buffer *out, const bitrun_model *model, const Output *output, int *offset);

// ---- usage.c: counts and times tokens, for OpenAI's `usage` and llama-server's `timings`

typedef struct {
    int prompt, cached, generated; // in tokens; the cached ones are a part of the prompt
    double prompt_seconds, generation_seconds;
    double began_at, first_token_at; // by clock_seconds
} Usage;

// Starts the clock for a prompt of so many tokens.
Usage usage_start(int prompt);
// Call this after each pass or token, with the number of tokens generated so far.
void usage_update(Usage *usage, int generated);

// These write `,"usage":{...}` and `,"timings":{...}`.
void write_usage(Buffer *out, Usage usage);
void write_timings(Buffer *out, Usage usage);

// Whether a reason from bitrun_generate is what OpenAI calls "length".
static inline bool is_limit(int reason) {
    return reason == BITRUN_MAX_TOKENS || reason == BITRUN_CONTEXT_FULL;
}

#endif
