#include "request.h"

#include "apps/common/console.h"

#include <math.h>

// Clients retry after a 5xx, so their own mistakes must never get one.
int failure_status(const Request *r) {
    int kind = bitrun_error_kind(&r->error);
    bool is_mistake = kind == BITRUN_ERROR_ARGUMENT || kind == BITRUN_ERROR_TOO_LONG;
    return r->status ? r->status : is_mistake ? 400 : 500;
}

void *request_alloc(Request *r, size_t count, size_t size) {
    void *memory = arena_reserve(&r->arena, count, size);
    if (!memory)
        out_of_memory(&r->error);
    return memory;
}

// ---- Reading the body

// A prompt may be a list of ids, so each token of the context allows one more value.
static bool check_value_count(Request *r, Text text) {
    size_t most = (size_t)MAX_PARSED_VALUES + r->service->context_size;
    return most_json_values(text) <= most ||
           FAIL(&r->error, "the JSON has more than %zu values", most);
}

// The caller holds parse_mutex. If parsing fails, this unlocks it.
static bool parse_body(Request *r, Text text) {
    r->body = json_parse(text, &r->error);
    if (!r->body)
        pthread_mutex_unlock(&r->service->parse_mutex);
    return r->body != NULL;
}

bool request_begin_reading(Request *r, Text text) {
    if (!check_value_count(r, text))
        return false;
    pthread_mutex_lock(&r->service->parse_mutex);
    return parse_body(r, text) &&
           (r->body->type == JSON_OBJECT ||
            FAIL(&r->error, "the body must be an object, not %s", json_type_name(r->body->type)));
}

bool request_replace_body(Request *r, Text text) {
    if (!check_value_count(r, text))
        return false;
    json_free(r->body);
    return parse_body(r, text);
}

void request_end_reading(Request *r) {
    if (!r->body)
        return;
    json_free(r->body);
    r->body = NULL;
    pthread_mutex_unlock(&r->service->parse_mutex);
}

// ---- Fields

const Json *find_field(const Request *r, const char *name) {
    const Json *json = r->body;
    for (const char *dot; (dot = strchr(name, '.')) != NULL; name = dot + 1) {
        char key[64];
        snprintf(key, sizeof key, "%.*s", (int)(dot - name), name);
        json = json_field(json, key);
    }
    return json_field(json, name);
}

bool blame_field(Request *r, const char *name) {
    r->param = name;
    return false;
}

bool check_type(Request *r, const Json *json, const char *name, JsonType type) {
    return json_check_type(json, name, type, &r->error) || blame_field(r, name);
}

bool check_string(Request *r, const Json *json, const char *name) {
    return json_check_string(json, name, &r->error) || blame_field(r, name);
}

bool read_field(Request *r, const char *name, JsonType type, const Json **value) {
    *value = find_field(r, name);
    return !*value || check_type(r, *value, name, type);
}

bool read_string(Request *r, const char *name, const char **value) {
    const Json *json = find_field(r, name);
    if (json && !check_string(r, json, name))
        return false;
    *value = json ? json->text.data : *value;
    return true;
}

bool read_boolean(Request *r, const char *name, int *value) {
    const Json *json;
    if (!read_field(r, name, JSON_BOOLEAN, &json))
        return false;
    *value = json ? json->boolean : *value;
    return true;
}

bool read_real(Request *r, const char *name, double min, double max, double *value) {
    const Json *json;
    if (!read_field(r, name, JSON_NUMBER, &json))
        return false;
    if (json && (json->number < min || json->number > max))
        return FAIL_FIELD(r, name, "%s must be from %g to %g, not %.*s", name, min, max,
                          TEXT_ARGS(json->text));
    *value = json ? json->number : *value;
    return true;
}

bool read_integer(Request *r, const char *name, int min, int max, int *value) {
    const Json *json;
    if (!read_field(r, name, JSON_NUMBER, &json))
        return false;
    if (!json)
        return true;
    double number = MIN(json->number, INT_MAX);
    if (number < min || number > max || number != floor(number))
        return FAIL_FIELD(r, name, "%s must be a whole number from %d to %d, not %.*s", name, min,
                          max, TEXT_ARGS(json->text));
    *value = (int)number;
    return true;
}

bool read_limit(Request *r, const char *name, int *value) {
    int limit = -1;
    bool ok = read_integer(r, name, -2, INT_MAX, &limit);
    *value = limit < 0 ? *value : limit;
    return ok;
}

bool check_options(Request *r, const bitrun_options *options, const char *name) {
    return bitrun_check_options(r->service->model, options, &r->error) == 0 || blame_field(r, name);
}

bool check_token_id(Request *r, double id, const char *name) {
    return (id >= 0 && id < bitrun_vocabulary_size(r->service->model) && id == floor(id)) ||
           FAIL_FIELD(r, name, "%s: there is no token %.10g in this model", name, id);
}

// ---- The length of prompts

// Rendering and tokenizing can take 80 times a text's size in memory. A prompt of up to this many
// bytes is always tokenized, so that an error can give its exact length. A larger one is refused
// first if bitrun_fewest_tokens shows that it cannot fit, even with an int8 KV cache.
enum { SAFE_TEXT_BYTES = 256 << 10 };

static const char *remedy_for_length(const Service *s, size_t count) {
    if (count <= (size_t)s->int8_size)
        return "It would fit with an int8 KV cache: start the server with " INT8_FLAGS ".";
    if (s->context_size >= trained_context(s->model))
        return "The model was trained for no more, so shorten the prompt.";
    return s->slots > 1 ? "Start the server with a larger -c, and with -np 1 if memory is short."
                        : "Start the server with a larger -c, if the memory allows.";
}

// Clients recognise a context overflow by its message. Anthropic's look for the first phrase here,
// and LangChain, LiteLLM and Roo for the second.
static bool refuse_length(Request *r, size_t count, const char *or_more, const char *name) {
    r->code = "context_length_exceeded";
    if (r->dialect == DIALECT_MESSAGES)
        return FAIL_FIELD(r, name, "prompt is too long: %zu tokens%s > %d maximum. %s", count,
                          or_more, r->service->context_size, remedy_for_length(r->service, count));
    return FAIL_FIELD(
        r, name,
        "This model's maximum context length is %d tokens; the prompt is too long (%zu%s). %s",
        r->service->context_size, count, or_more, remedy_for_length(r->service, count));
}

bool check_prompt_size(Request *r, PromptSize *size, Text text, const char *name) {
    size->bytes += text.size;
    size->fewest_tokens += bitrun_fewest_tokens(r->service->model, text.data, text.size);
    return size->bytes <= SAFE_TEXT_BYTES || size->fewest_tokens <= (size_t)r->service->int8_size ||
           refuse_length(r, size->fewest_tokens, " or more", name);
}

bool check_prompt_length(Request *r, int count, const char *name) {
    if (count > r->service->context_size)
        return refuse_length(r, count, "", name);
    return count > 0 || FAIL_FIELD(r, name, "the prompt is empty");
}

// ---- Jobs and replies

bool request_submit(Request *r, EngineJob *job) {
    request_end_reading(r);
    return job_submit(job, r->service->scheduler) ||
           FAIL_STATUS(r, 503, "the server is busy: its queue is full");
}

bool refuse_abandoned(Request *r) {
    return FAIL_STATUS(r, 503, "the server is stopping, or the client has closed the connection");
}

bool request_release(Request *r, EngineJob *job, bool ended) {
    job_release(job);
    if (!ended)
        return refuse_abandoned(r);
    r->error = job->error;
    add_flag_hint(&r->error);
    return job->reason != BITRUN_FAILED;
}

bool request_run(Request *r, EngineJob *job) {
    if (!request_submit(r, job))
        return false;
    bool ended;
    do
        ended = job_wait(job, &(Output){0});
    while (!ended && !http_is_abandoned(r->connection));
    return request_release(r, job, ended);
}

bool send_json(Request *r, Buffer *out) {
    request_end_reading(r);
    if (!out->failed)
        http_reply(r->connection, 200, "application/json", written(out));
    free(out->data);
    return !out->failed || out_of_memory(&r->error);
}
