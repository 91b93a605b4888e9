// What a bitrun_context holds. context.c creates it and evaluates prompts; begin.c, step.c and
// generate.c generate; saved.c saves it. Outside engine/, only chat/reply.c looks inside.
#ifndef CONTEXT_H
#define CONTEXT_H

#include "draft_layer.h"
#include "library.h"
#include "text/stream.h"

// The threads and scratch memory of a context, and of those made from it by bitrun_context_share.
typedef struct {
    Runner runner;
    int users;             // contexts
    bitrun_context *first; // of them; each links to the next
    uint64_t turns;        // the runs that have begun
    uint64_t fingerprint;  // of the model file; 0 until it is needed
    // Scratch: the spans of one pass, and for each the index of its context in bitrun_step's list.
    Span *spans;
    int *indexes;
} SharedRunner;

typedef struct Embedder Embedder;

// One run of generation, as bitrun_begin has set it up.
typedef struct {
    int reason;             // BITRUN_RUNNING, or why it ended
    uint64_t turn;          // of the runs on one runner, an earlier one has a lower number
    int tokens_left;        // negative for no limit
    int unscored;           // the last ids of the prompt, whose logprobs are yet to be delivered
    int drafted, accepted;  // speculative tokens so far, and those of them that were right
    bitrun_options options; // the caller may have freed the strings and arrays that they point to
    bitrun_callback *callback;
    void *user;
    Stream stream;
    Embedder *embedder;     // if this is set, the run makes vectors and no text
    ChatReply *reply;       // NULL for plain text
    const char *mask_error; // the message if the sampler's mask leaves no token; may be NULL
    // Until the sequence is replaced, the next generation resumes this one. With the same `seed`,
    // it also continues the random numbers.
    bool has_begun;
} Generation;

// The places where a later prompt is likely to depart from the present one. A checkpoint at one of
// the first PINNED_PLACES gives way only to another of those.
enum {
    AFTER_SYSTEM,
    FIRST_REPLY,
    REPLY_START,
    LAST_DIVERGENCE,
    LAST_TOKEN,
    BEFORE_QUESTION,
    REQUESTED,
    CHECKPOINT_PLACES
};
_Static_assert(LAST_DIVERGENCE == (int)PINNED_PLACES, "the pinned places come first");

struct bitrun_context {
    const bitrun_model *owner;
    SharedRunner *shared;
    bitrun_context *next;
    Progress progress;
    Demand demand;         // the sizes that were asked of the memory budget
    Plan plan;             // the sizes that it has granted
    Error warning;         // how the two differ; empty if they do not
    bool has_default_size; // which may be far more tokens than one generation should have

    int *ids, count; // the tokens; the Sequence may not have reached the end of them yet
    Sequence sequence;
    int checkpoint_at[CHECKPOINT_PLACES]; // where the recurrent state is saved; 0 for nowhere
    float *hidden; // the final hidden state of the last token, if `has_hidden`
    bool has_hidden;
    float *logits; // for bitrun_logits, and for logprobs

    double stepped_at; // when its last step ended; infinite during a step
    // During a step: it has the memory that it needs, which no other may take; and it has its
    // spans.
    bool keeps_cache, is_in_pass;

    Sampler sampler;
    Drafter drafter;
    DraftState draft_state;
    Generation generation;
    Arena arena;
};

// ---- context.c

#define EMPTY_SEQUENCE "the sequence is empty; evaluate a prompt first"

// `subject` is "prompt" or "text", for the message.
bool context_check_length(const bitrun_context *context, const char *subject, size_t count,
                          Error *error);
bool context_check_ids(const bitrun_context *context, const int *ids, int count, Error *error);
// As bitrun_reusable, for another context, which does not get the final hidden state.
int context_shared_prefix(const bitrun_context *context, const int *ids, int count);
// Makes checked ids the context's tokens, and returns how many of them need not be computed again.
int context_set_ids(bitrun_context *context, const int *ids, int count, bool reuses);
// Forgets the generation, as when the sequence is replaced.
void context_reset_generation(bitrun_context *context);
// The next tokens to run, at most `most`, for a context that lacks its final hidden state. This may
// rewind the sequence or save a checkpoint.
Span context_next_span(bitrun_context *context, int most);
// Takes the outputs of such a span after its pass.
void context_take_outputs(bitrun_context *context, const Span *span, const float *hidden);
// Copies the final hidden state of the context's last token.
void context_take_hidden(bitrun_context *context, const float *hidden);

// ---- embed.c, for a context whose generation has an Embedder

// The tokens that have yet to go through the model, and the positions that the next text needs.
int embedder_tokens_left(const bitrun_context *context);
int embedder_positions(const bitrun_context *context);
// Lists the spans for a pass, of at most `room` tokens in all, and returns their number.
int embedder_next_spans(bitrun_context *context, Span *spans, int room);
// Takes the outputs of one of them. After the last text, the generation ends.
bool embedder_take_outputs(bitrun_context *context, const Span *span, const float *hidden,
                           Error *error);
void embedder_free(bitrun_context *context);

// ---- growth.c

// Whether the KV cache could grow to hold this many positions, if it took the others' memory.
bool context_can_grow(const bitrun_context *context, int positions, Error *error);
// Grows it that far, or as far as the context goes.
bool context_grow(bitrun_context *context, int positions, Error *error);
// The same in a step. It sets `keeps_cache`, unless the context has to wait for an earlier one.
bool context_grow_in_turn(bitrun_context *context, int positions, Error *error);

// ---- generate.c

// Picks the next token from these logits, appends it, and hands its text to the callback.
bool sample_token(bitrun_context *context, float *logits, Error *error);
typedef int LogitsCallback(void *user, int position, const float *logits);
// Hands over the logits of `count` final hidden states, of the tokens from `position` on.
bool deliver_logits(Runner *runner, const float *hidden, int position, int count,
                    LogitsCallback *callback, void *user, Error *error);
// Delivers the logprobs of the prompt's ids that follow a span's outputs.
bool score_prompt(bitrun_context *context, const Span *span, const float *hidden, Error *error);
// Ends a running generation that has no tokens or no room left.
void stop_at_limits(bitrun_context *context);

// The rest are the parts of sample_token, from which chat/ builds its own way to accept a token.

// A picked token, with what the logprobs callback is to be told of it.
typedef struct {
    bitrun_logprob token, top[BITRUN_MAX_TOP_LOGPROBS];
    int top_count;
} Pick;

// Whether the token ends the text, and so is not appended.
bool ends_text(const bitrun_context *context, int id);
void append_token(bitrun_context *context, int id);
// Measures the logprobs of the token that was just picked, if there is a callback for them.
Pick measure_pick(const bitrun_context *context, int id);
void deliver_logprobs(const Generation *generation, const Pick *pick);
// Hands text to a callback, which may be NULL. If that cancels, the generation ends.
void deliver_text(Generation *generation, bitrun_callback *callback, Text text);
// Ends with BITRUN_END_OF_TEXT. It shows the text that was held back, and then `last`.
void end_text(Generation *generation, Text last);

#endif
