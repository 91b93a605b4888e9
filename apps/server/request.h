// One request while it is handled: its fields, its memory, and why it failed.
#ifndef REQUEST_H
#define REQUEST_H

#include "base/arena.h"
#include "http/http.h"
#include "scheduler.h"
#include "settings.h"

#include <time.h>

// What all requests share.
typedef struct {
    const Settings *settings;
    HttpServer *server;
    bitrun_model *model;
    Scheduler *scheduler;
    int context_size; // of each slot, in tokens
    int int8_size;    // what that would be with an int8 KV cache
    int slots;
    atomic_int spare_jobs; // those that requests have in the scheduler beyond one each
    time_t started;
    uint64_t random;     // random + replies seeds the id of the next reply
    atomic_uint replies; // so far

    atomic_int has_failed; // the model file has changed, and the server is stopping
    Error failure;         // says so; only the thread that set has_failed writes it

    // Parsing and tokenizing take many times the size of a body, so one request does it at a time.
    pthread_mutex_t parse_mutex;
} Service;

// Which of the routes that generate text a request has come by.
typedef enum {
    DIALECT_NONE,
    DIALECT_CHAT,      // OpenAI's /v1/chat/completions
    DIALECT_TEXT,      // OpenAI's /v1/completions
    DIALECT_LLAMA,     // llama-server's /completion
    DIALECT_RESPONSES, // OpenAI's /v1/responses
    DIALECT_MESSAGES,  // Anthropic's /v1/messages
} Dialect;

// A function that takes a request and fails returns false or NULL, and leaves the cause here.
typedef struct {
    Service *service;
    Connection *connection;
    Dialect dialect;
    int key;                     // the index of the client's API key
    Json *body;                  // an object while a POST is being read, and else NULL
    Arena arena;                 // is freed when the request has been answered
    const char *schema_field;    // the field that has brought a schema, or NULL
    const char *repeated_fields; // members, as JSON, that the reply takes over from the request
    Usage usage;                 // of all its jobs
    Error error;
    int status;               // the HTTP status; if it is 0, the kind of the error decides
    const char *param, *code; // these go into the error's reply, and may be NULL
} Request;

// `return FAIL_FIELD(r, "field", "format", ...)` blames a field of the request, and returns false.
#define FAIL_FIELD(r, field, ...) ((r)->param = (field), FAIL(&(r)->error, __VA_ARGS__))
// The same for a failure that has an HTTP status of its own.
#define FAIL_STATUS(r, number, ...) ((r)->status = (number), FAIL(&(r)->error, __VA_ARGS__))

// The HTTP status of a request that has failed.
int failure_status(const Request *r);

// Zeroed memory that lasts as long as the request.
void *request_alloc(Request *r, size_t count, size_t size);

// ---- Reading the body

// Takes the service's parse_mutex, and parses the body.
bool request_begin_reading(Request *r, Text text);
// Parses this object in place of the body.
bool request_replace_body(Request *r, Text text);
// Frees the parsed body, and lets the next request be read. Whatever waits for the model or the
// client calls this first. A second call does nothing.
void request_end_reading(Request *r);

// ---- Fields

// A field's name may be a path, such as "stream_options.include_usage". Null counts as absent.
const Json *find_field(const Request *r, const char *name);

// Names the field that the request's error is about. Returns false.
bool blame_field(Request *r, const char *name);
// These are the checks of json.h, and blame the field.
bool check_type(Request *r, const Json *json, const char *name, JsonType type);
bool check_string(Request *r, const Json *json, const char *name);

// Sets *value to the field, or to NULL if it is absent.
bool read_field(Request *r, const char *name, JsonType type, const Json **value);
// These leave *value as it is if the field is absent.
bool read_string(Request *r, const char *name, const char **value);
// As in the library's options, 1 is true and 0 is false.
bool read_boolean(Request *r, const char *name, int *value);
bool read_real(Request *r, const char *name, double min, double max, double *value);
// If `max` is INT_MAX, a larger number counts as that.
bool read_integer(Request *r, const char *name, int min, int max, int *value);
// Reads a number of tokens. As in llama-server, a negative one leaves the server's default.
bool read_limit(Request *r, const char *name, int *value);

static inline bool is_word(const Json *json, const char *word) {
    return json_is(json, JSON_STRING) && text_is(json->text, word);
}

// Calls bitrun_check_options, and blames a failure on the field `name`.
bool check_options(Request *r, const bitrun_options *options, const char *name);
bool check_token_id(Request *r, double id, const char *name);

// ---- The length of prompts

// What the texts of one prompt add up to. Start it zeroed.
typedef struct {
    size_t bytes, fewest_tokens;
} PromptSize;

// Adds a text, and fails if the size alone shows that the prompt cannot fit.
bool check_prompt_size(Request *r, PromptSize *size, Text text, const char *name);
bool check_prompt_length(Request *r, int count, const char *name);

// ---- Jobs and replies

bool request_submit(Request *r, EngineJob *job);
// Records that nobody waits for the reply any more. Returns false.
bool refuse_abandoned(Request *r);
// Fails if the job did, or if it was given up before it had ended.
bool request_release(Request *r, EngineJob *job, bool ended);
// Submits a job that has no output, waits for its end, and releases it.
bool request_run(Request *r, EngineJob *job);
// Replies with the text in `out`, and frees it.
bool send_json(Request *r, Buffer *out);

#endif
