// bitrun: 1-bit and ternary language models on a CPU. Link with `pkg-config --libs bitrun`.
//
// A model is read-only once it is open, and may be shared by any threads. A context is one sequence
// of tokens over a model; use each from one thread at a time. Text and paths are UTF-8.
// A function that fails returns NULL or -1 and, if `error` is not NULL, names the cause there.
//
// A build without chat/ lacks bitrun_format_chat*, bitrun_chat_format_name and bitrun_is_reasoning.
// It has no facts about chat, and refuses chat_format, json_schema, tools and the reasoning options
// (reasoning = 0 is allowed).
#ifndef BITRUN_H
#define BITRUN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#if defined(__GNUC__) && !defined(_WIN32)
#pragma GCC visibility push(default)
#endif

// The version of this header. bitrun_version() gives the library's, in the same form.
#define BITRUN_VERSION "0.2.0"
#define BITRUN_VERSION_NUMBER 200 // 10000 * major + 100 * minor + patch

typedef struct bitrun_model bitrun_model;
typedef struct bitrun_context bitrun_context;

typedef struct {
    char message[512]; // one line
} bitrun_error;

enum {
    BITRUN_ERROR_ARGUMENT = 1, // options, ids, text or messages that cannot be used
    BITRUN_ERROR_MODEL,        // the file is missing, damaged or unsupported, or has changed
    BITRUN_ERROR_MEMORY,       // memory or threads ran out
    BITRUN_ERROR_TOO_LONG,     // the prompt does not fit the context
    BITRUN_ERROR_CANCELLED,    // by the progress callback
    BITRUN_ERROR_SYSTEM,       // this build or process does not compute as IEEE 754 says
};

// Which of these an error is. Later versions may add kinds.
int bitrun_error_kind(const bitrun_error *error);

enum {
    BITRUN_REMEDY_FULL_HEAD = 1, // the option `full_head` saves the memory that ran out
    BITRUN_REMEDY_INT8_CACHE,    // it would fit with both cache types set to BITRUN_CACHE_INT8
};

// Which option would avoid an error, or 0. Later versions may add remedies.
int bitrun_error_remedy(const bitrun_error *error);

typedef struct {
    int id;
    float bias; // is added to the token's logit; minus infinity bans the token
} bitrun_logit_bias;

typedef struct {
    int id;
    float logprob; // the natural logarithm of the token's probability
} bitrun_logprob;

enum {
    BITRUN_MAX_TOP_LOGPROBS = 20,
    BITRUN_MAX_CONTEXT = 1 << 20, // tokens
    BITRUN_MAX_STOPS = 16,        // stop strings
    BITRUN_MAX_STOP_BYTES = 256,  // in each of them
};

// The elements of the KV cache. int8 takes half the memory, and changes the logits a little.
enum { BITRUN_CACHE_INT16, BITRUN_CACHE_INT8 };

// Asks for the default in the two penalty options, where -1 is a valid penalty.
#define BITRUN_AUTO (-1000)

// Start from BITRUN_DEFAULTS and set what you need, or pass NULL. Each group of fields is headed
// by the function that reads it. Later versions add fields at the end, and `size` tells the library
// how many bytes of the struct the caller's header has.
typedef struct { // NOLINT(*.Padding): the order of the fields is part of the ABI
    size_t size;

    // bitrun_generate. A negative number takes the file's recommendation, or else the one shown.
    int max_tokens;          // no limit, except the one described at `context`
    int top_k;               // 40; 0 is off
    double temperature;      // 0.8; 0 takes the best token
    double top_p;            // 0.95; 1 is off
    double min_p;            // 0.05; 0 is off
    double repeat_penalty;   // 1, which is off
    int64_t seed;            // random. A seed gives the same text on every machine
    const char *const *stop; // strings that end the text, then NULL
    int ignore_eos;          // if not 0, end-of-text tokens are never sampled

    // bitrun_context_new. Threads and batch change the speed, never a result.
    // `context` is the size in tokens. Below 1, it is the length that the model was trained for, or
    // as much as fits into memory. If it is negative, a reply without max_tokens also ends after
    // 4096 tokens, or 16384 if the model thinks.
    int context;
    int batch;   // the most tokens in one forward pass; below 1 is the default
    int threads; // also for bitrun_open; below 1 is one for each fast core
    // Also for bitrun_open: called now and then while it or bitrun_evaluate works, with the share
    // of the work that is `done`, from 0 to 1. Return nonzero to make that call fail.
    int (*progress)(void *user, double done);
    void *progress_user;

    // bitrun_open
    int no_mmap;             // if not 0, read the file instead of mapping it
    int full_head;           // if not 0, always compute the whole LM head, with no shortlist
    int vocabulary_only;     // if not 0, load no weights: the model can only tokenize
    const char *kernels;     // a bitrun_kernels_name; NULL is the fastest
    const char *chat_format; // a bitrun_chat_format_name; NULL detects it from the file

    // bitrun_generate again. The two penalties are from -100 to 100, or BITRUN_AUTO for the model's
    // recommendation, or else 0. They are subtracted from the logit of each token in the window.
    double presence_penalty;  // once, if the token occurs there
    double frequency_penalty; // for each time that it occurs
    int repeat_last_n;        // the window of all three penalties, in tokens: 64; 0 is off
    int special;              // if not 0, the callback gets the text of control tokens too
    const bitrun_logit_bias *logit_bias;
    size_t logit_bias_count;
    // Speculative decoding drafts tokens, from the earlier text or with the model's draft layer,
    // and verifies several in one pass. That changes the speed, never a token. If this is not 0,
    // nothing is drafted, and bitrun_open does not load that layer.
    int no_draft;
    int reserved; // stays 0; without it, 32-bit ARM would pad the end of these options

    // For models that think before they answer; others ignore these. Give the same options to
    // bitrun_format_chat_with and bitrun_generate.
    int reasoning;                // 1 is on, 0 is off, and negative is the chat template's default
    int reasoning_budget;         // the most tokens of thinking; negative is no limit
    const char *reasoning_effort; // low, medium or xhigh, if the format has them; NULL is xhigh
    // Gets the tokens of thinking in place of bitrun_generate's callback, with the same `user`. If
    // this is NULL, bitrun_generate's callback gets an empty text for each of them.
    int (*reasoning_callback)(void *user, const char *text, size_t size);

    // A JSON Schema, as text, which may be wrapped as for OpenAI's API. The answer is then a value
    // that fits it. The value is whole only if the generation ends with BITRUN_END_OF_TEXT.
    const char *json_schema;
    // What the model may call: a JSON list of {"type": "function", "function": {"name": ...,
    // "parameters": SCHEMA}}. bitrun_format_chat_with tells the model of them, and bitrun_generate
    // constrains each call's arguments to their schema.
    const char *tools;
    int tool_required;  // if not 0, the answer consists of calls
    int max_tool_calls; // in one answer; below 1 is no limit
    // Gets each finished call, whose arguments are a JSON object. Return nonzero to cancel.
    // bitrun_generate's callback gets an empty text for the tokens of a call. Tokens that might
    // begin a call are held back, and reach that callback together once they prove not to.
    int (*tool_callback)(void *user, const char *name, const char *arguments);

    // Gets each token of the answer before the text callback does, with the likeliest tokens in
    // order. The logprobs come from the raw logits, before biases, schemas and sampling.
    void (*logprobs_callback)(void *user, bitrun_logprob picked, const bitrun_logprob *top,
                              int count);
    int top_logprobs; // the length of `top`: 0 to BITRUN_MAX_TOP_LOGPROBS
    int no_reuse;     // if not 0, bitrun_begin computes all the ids that it is given

    // bitrun_generate. To resume a reply: how many tokens at the end of the sequence already
    // belong to it, thinking included. The schema, the tools and the reasoning budget go on from
    // there, and it is an error if those tokens violate them. They are not delivered again.
    int reply_tokens;

    // bitrun_format_chat_with
    int continue_reply;    // if not 0, a last assistant or reasoning message stays open
    int preserve_thinking; // 1 keeps the thinking of old replies, 0 drops it, -1 is the default

    // bitrun_open
    int mean_pooling; // if not 0, an embedding is the mean of all tokens, and not the last one
    int hash_file;    // if not 0, hash the file, so that a `touch` does not count as a change
    int memory;       // the MB that the process may take for the model; below 1 is what is free

    // bitrun_context_new. How many contexts, this one and those from bitrun_context_share, should
    // fit into memory together. If memory is short, the plan is cut as far as `fewest_sequences`;
    // bitrun_context_sequences gives the result.
    int sequences;                  // below 1 is 1
    int fewest_sequences;           // below 1 is 1
    int cache_type_k, cache_type_v; // of the keys and of the values: BITRUN_CACHE_INT16

    // bitrun_begin. If this is not 0, all the ids are computed, and `logprobs_callback` first gets
    // each of them from the second on. `max_tokens` may then be 0.
    int prompt_logprobs;
    int reserved_2; // stays 0, like `reserved`
} bitrun_options;

// clang-format off
#define BITRUN_DEFAULTS \
    {sizeof(bitrun_options), -1, -1, -1, -1, -1, -1, -1, NULL, 0, -1, 0, 0, NULL, NULL, 0, 0, 0, NULL, NULL, \
     BITRUN_AUTO, BITRUN_AUTO, -1, 0, NULL, 0, 0, 0, -1, -1, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, 0, 0, \
     0, 0, -1, 0, 0, 0, 0, 0, 0, 0, 0, 0}
// clang-format on

const char *bitrun_version(void);

// ---- Models

bitrun_model *bitrun_open(const char *path, const bitrun_options *options, bitrun_error *error);
// Free the model's contexts first. NULL is allowed.
void bitrun_close(bitrun_model *model);
// Returns -1 if the mapped file has changed, and else 0. Calls that read weights check this too.
int bitrun_check_file(const bitrun_model *model, bitrun_error *error);
// The number of token ids, and of logits.
int bitrun_vocabulary_size(const bitrun_model *model);
// The bytes that a token stands for. They have no terminator, and may be part of a character.
const char *bitrun_token_text(const bitrun_model *model, int id, size_t *size);

enum {
    BITRUN_TOKEN_ENDS_TEXT = 1,
    BITRUN_TOKEN_CONTROL = 2, // such as a role marker; it is not shown
};

int bitrun_token_flags(const bitrun_model *model, int id);
// A fact as text, or NULL if the model has no such thing:
//   "architecture", "layers", "chat_format"
//   "context_length"     the tokens that it was trained for
//   "embedding_size"     the floats in a vector, if it is an embedding model
//   "chat_warning"       how the chat format departs from the file's own template
//   "reasoning"          "on" or "off": the default of a model that can think
//   "reasoning_effort"   the default effort, if the chat format has efforts
//   "preserve_thinking"  "on" if old replies keep their thinking by default
//   "tool_format"        "qwen3" or "qwen3.5", if it was trained for tools; others get "qwen3"
//   "kernels"            the set in use
//   "memory_warning"     a line for the user, if the weights have to be paged from the file
//   "draft_warning"      likewise, if its draft layer is damaged or does not fit, and is left out
//   "faulty_kernels"     the set that was wanted, if it failed the self-test and was replaced
//   "missing_kernels"    the CPU's fastest set, if the compiler could not build it
const char *bitrun_model_info(const bitrun_model *model, const char *key);
// "layers", "context_length" or "embedding_size" as a number; or "kv_bytes", the bytes of keys and
// values that attention reads for each earlier token, in int16. Returns 0 if the model has no such
// thing.
int64_t bitrun_model_number(const bitrun_model *model, const char *key);
// Describes any GGUF file without loading its weights: its tensors, the model's shape, and the
// memory that it would need with these options. `line` gets each fact as a label and a text. These
// are for people to read, and their wording may change. Returns 0 if the model is supported. If it
// is not, `line` still gets what is known.
int bitrun_describe(const char *path, const bitrun_options *options,
                    void (*line)(void *user, const char *label, const char *text), void *user,
                    bitrun_error *error);

enum {
    BITRUN_ADD_BOS = 1,        // begin with the model's start token, unless the text does
    BITRUN_SPECIAL_TOKENS = 2, // text such as <|eot_id|> counts as that token
};

// The thinking of an earlier reply is a "reasoning" message, right before the assistant's. The chat
// format decides whether the model sees it again. Each tool that the reply called is a "tool_call"
// right after the assistant's message, with the text {"name": NAME, "arguments": {...}}.
typedef struct {
    const char *role; // "system", "user", "reasoning", "assistant", "tool_call" or "tool", a result
    const char *text; // is never parsed for control tokens
} bitrun_message;

// A lower bound on the number of tokens in a text. It is quick and takes no memory, so that a text
// which is far too long can be refused before it is tokenized.
size_t bitrun_fewest_tokens(const bitrun_model *model, const char *text, size_t size);

// These three return the number of ids, and write the first `capacity` of them, like snprintf.
int bitrun_tokenize(const bitrun_model *model, const char *text, size_t size, int flags, int *ids,
                    int capacity, bitrun_error *error);
// A whole conversation in the model's chat format, up to where the assistant's next reply begins.
int bitrun_format_chat(const bitrun_model *model, const bitrun_message *messages, int count,
                       int *ids, int capacity, bitrun_error *error);
// The same with options, of which it reads `reasoning`, `reasoning_effort`, `tools`,
// `continue_reply` and `preserve_thinking`.
int bitrun_format_chat_with(const bitrun_model *model, const bitrun_message *messages, int count,
                            const bitrun_options *options, int *ids, int capacity,
                            bitrun_error *error);
// The names that the option `chat_format` takes, from index 0. Returns NULL past the last.
const char *bitrun_chat_format_name(int index);

// ---- Contexts

bitrun_context *bitrun_context_new(const bitrun_model *model, const bitrun_options *options,
                                   bitrun_error *error);
// Another context over the same model, on the same threads and scratch memory. Of the options it
// reads `context`, `progress` and the cache types, which for NULL options are the other's. Such
// contexts can be stepped together. Use all of them from one thread at a time, and free them in any
// order. A callback of one must not use any of the others, because the scratch memory still holds
// results while it runs. One that lacks memory takes the KV cache of another, which keeps its
// tokens and computes them again when it needs them.
bitrun_context *bitrun_context_share(bitrun_context *other, const bitrun_options *options,
                                     bitrun_error *error);
// NULL is allowed.
void bitrun_context_free(bitrun_context *context);
// The most tokens that it can evaluate. Its KV cache grows as it fills. If memory runs out before
// that, the call fails with BITRUN_ERROR_MEMORY, and the sequence so far is kept.
int bitrun_context_size(const bitrun_context *context);
// The size that it would have with an int8 KV cache. That is larger only if memory has cut it.
int bitrun_context_int8_size(const bitrun_context *context);
// How many such contexts fit into the memory, from `fewest_sequences` to `sequences`.
int bitrun_context_sequences(const bitrun_context *context);
// One line that says what was made smaller to fit the memory, or what does not fit; or NULL.
const char *bitrun_context_warning(const bitrun_context *context);
// The sequence: the evaluated tokens, then the generated ones, including those of a stop string but
// not an end token. `*count` can be the context size + 1, because the last token is sampled but not
// evaluated. Valid until the context changes.
const int *bitrun_tokens(const bitrun_context *context, int *count);

// Makes these tokens the whole sequence. A prefix that they share with the old sequence is not
// computed again, and the results are the same bits either way. Returns the number reused.
int bitrun_evaluate(bitrun_context *context, const int *ids, int count, bitrun_error *error);
// All the logits after the sequence's last token. Valid until the next call with this context.
const float *bitrun_logits(bitrun_context *context, bitrun_error *error);
// Like bitrun_evaluate, and hands `callback` the logits after each of ids[first] to ids[count - 1],
// in order; for scoring a text. The callback returns nonzero to cancel, and must not use this
// context. `progress` is not called. Returns the number of ids reused, which is at most `first`.
int bitrun_evaluate_logits(bitrun_context *context, const int *ids, int count, int first,
                           int (*callback)(void *user, int position, const float *logits),
                           void *user, bitrun_error *error);

// Why bitrun_generate returned.
enum {
    BITRUN_FAILED = -1,
    BITRUN_END_OF_TEXT,
    BITRUN_STOP_STRING,
    BITRUN_MAX_TOKENS,
    BITRUN_CONTEXT_FULL,
    BITRUN_CANCELLED,
    BITRUN_RUNNING, // only from bitrun_step
};

// Called for each token with the text that can now be shown, which may be empty. It is whole UTF-8
// characters without a terminator, control tokens or stop strings. Return nonzero to cancel.
typedef int bitrun_callback(void *user, const char *text, size_t size);

// Continues the sequence. With one seed, several calls in a row give the tokens of one long call,
// and end where it does. A call that reaches max_tokens delivers all its text, even if the next
// call finds that a stop string began there. Stop strings and `special` do not apply to reasoning,
// nor stop strings to a schema's value or a tool call. The callback may be NULL, and must not use
// this context.
int bitrun_generate(bitrun_context *context, const bitrun_options *options,
                    bitrun_callback *callback, void *user, bitrun_error *error);
// Whether the latest generation is inside the model's reasoning. If it has ended there, for
// whatever reason, there is no answer.
int bitrun_is_reasoning(const bitrun_context *context);
// Returns how many tokens the latest generation has drafted, and sets how many of them it accepted.
int bitrun_drafted(const bitrun_context *context, int *accepted);

// ---- Saving a sequence

// What bitrun_save writes begins with these bytes, in every version.
#define BITRUN_SAVED_MAGIC "bitrun sequence\n"

// Hands the tokens, the KV cache and the recurrent state to `write`, in several parts. `write`
// returns nonzero to fail. The bytes can be restored on any machine that has the same model file.
// Returns the number of tokens.
int bitrun_save(bitrun_context *context, int (*write)(void *user, const void *bytes, size_t size),
                void *user, bitrun_error *error);
// Makes a saved sequence the context's own, as far as it fits, for bitrun_evaluate and bitrun_begin
// to reuse. Returns the number of tokens. Bytes that are damaged, or from another model file or a
// later version, fail and change nothing. If they have other cache types, only the tokens are kept,
// and will be computed again. The first save or restore hashes the whole model file.
int bitrun_restore(bitrun_context *context, const void *bytes, size_t size, bitrun_error *error);
// Gives a context the sequence of another over the same model, as saving and restoring would, but
// without reading the model file. Returns the number of tokens.
int bitrun_copy(bitrun_context *to, const bitrun_context *from, bitrun_error *error);
// The same for only that start of it which a prompt of these ids can reuse. Returns its length. If
// that is 0, nothing has changed. It takes no other context's memory.
int bitrun_copy_prefix(bitrun_context *to, const bitrun_context *from, const int *ids, int count,
                       bitrun_error *error);
// Says that another prompt begins with the first `count` of this context's tokens, so that a
// recurrent state gets a checkpoint there, and bitrun_step hurries to it. Returns 1 if they are yet
// to be computed, and else 0.
int bitrun_keep_prefix(bitrun_context *context, int count);

// ---- Embeddings

// With an embedding model, writes a vector of unit length for each text: `count` times
// "embedding_size" floats. The texts share passes, and each gets the bits that it would get alone.
// Each must fit the context, and is never parsed for control tokens. This calls
// `progress` before each pass, and empties the sequence. Returns the number of tokens evaluated.
int bitrun_embed(bitrun_context *context, const char *const *texts, int count, float *vectors,
                 bitrun_error *error);
// Sets up the same, and leaves the work to bitrun_step, which ends it with BITRUN_END_OF_TEXT. The
// texts are copied, and `vectors` must last until then.
int bitrun_begin_embedding(bitrun_context *context, const char *const *texts, int count,
                           float *vectors, bitrun_error *error);

// ---- Several contexts at once

// Returns -1 if bitrun_begin would refuse these options, and else 0. It needs no context.
int bitrun_check_options(const bitrun_model *model, const bitrun_options *options,
                         bitrun_error *error);
// Returns how many of these ids the context would reuse, and changes nothing.
int bitrun_reusable(const bitrun_context *context, const int *ids, int count);
// Sets up what bitrun_evaluate and bitrun_generate would do, and leaves the work to bitrun_step.
// If `ids` is NULL, the sequence is continued. The ids and options are copied. Returns the number
// of ids that are reused.
int bitrun_begin(bitrun_context *context, const int *ids, int count, const bitrun_options *options,
                 bitrun_callback *callback, void *user, bitrun_error *error);
// Advances contexts that share their threads, in one pass over the weights. Each that is generating
// gets a token, or several if it runs alone and drafts. The rest of the batch goes to prompts: a
// quarter to the first in the list, and the rest to the shortest. Every context gets the bits that
// it would get alone. To pause one or give it up, leave it out. If their KV caches do not fit the
// memory together, those that began later wait.
//
// reasons[i] becomes BITRUN_RUNNING or why context i ended; when it fails, errors[i] says why.
// `errors` may be NULL. Callbacks must not use these contexts. Returns how many are still running,
// or -1 if the list is wrong, which changes no context.
int bitrun_step(bitrun_context *const *contexts, int count, int *reasons, bitrun_error *errors);

// ---- Checking and measuring a machine

// The kernel sets that this CPU can run, from "scalar" at index 0 to the fastest; then NULL.
const char *bitrun_kernels_name(int index);
// Runs made-up models on a kernel set, NULL for the fastest, and writes a hash of each trial's
// results. With one version of bitrun, every sound set gives the same hashes on every machine and
// for any `threads`. Returns the number of trials, and runs only the first `capacity` of them.
int bitrun_selftest(const char *kernels, int threads, uint64_t *hashes, int capacity,
                    bitrun_error *error);
// The bytes of weights that passes of one token have read since the last call, in this context and
// those that share its threads. Counting costs a little time, so it starts at the first call.
uint64_t bitrun_bytes_read(bitrun_context *context);

#if defined(__GNUC__) && !defined(_WIN32)
#pragma GCC visibility pop
#endif
#ifdef __cplusplus
}
#endif
#endif
