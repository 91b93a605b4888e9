// Finds the handler for a path, and turns its failure into an HTTP status.
#include "routes.h"

// The Makefile generates these from apps/common/page/ and page.js.
extern const unsigned char chat_page[];
extern const size_t chat_page_size;

const char *const open_paths[] = {"/", "/health", "/v1/health", NULL};

static bool serve_page(Request *r) {
    if (r->service->settings->no_page)
        return FAIL_STATUS(r, 404, "the chat page is turned off (--no-ui)");
    Text page = {(const char *)chat_page, chat_page_size};
    http_reply(r->connection, 200, "text/html; charset=utf-8", page);
    return true;
}

static bool serve_health(Request *r) {
    http_reply(r->connection, 200, "application/json", text_of("{\"status\":\"ok\"}"));
    return true;
}

// What the chat page needs to know. A request that does not choose thinks if `thinks` is true.
static void write_chat_facts(Buffer *out, const Service *service) {
    const char *format = bitrun_model_info(service->model, "chat_format");
    const char *reasoning = bitrun_model_info(service->model, "reasoning");
    int flag = service->settings->library.reasoning;
    bool thinks = flag < 0 ? reasoning && strcmp(reasoning, "on") == 0 : flag;
    if (format)
        write_member(out, ",", "chat_format", text_of(format));
    else
        write_format(out, ",\"chat_format\":null");
    write_format(out, ",\"thinks\":%s", !reasoning ? "null" : thinks ? "true" : "false");
}

// It has the members of OpenAI's API, and then those of vLLM and of Anthropic. The context is that
// of a slot. Anthropic gives the epoch if it knows no date.
static void write_model(Buffer *out, const Service *service) {
    Text name = text_of(service->settings->alias);
    write_member(out, "{", "id", name);
    write_format(out, ",\"object\":\"model\",\"created\":%lld,\"owned_by\":\"bitrun\"",
                 (long long)service->started);
    write_format(out, ",\"context_length\":%d,\"max_model_len\":%d,\"max_input_tokens\":%d",
                 service->context_size, service->context_size, service->context_size);
    write_chat_facts(out, service);
    write_member(out, ",\"type\":\"model\",", "display_name", name);
    write_format(out, ",\"created_at\":\"1970-01-01T00:00:00Z\",\"lifecycle\":\"active\"}");
}

static bool serve_models(Request *r) {
    Buffer out = {0};
    write_format(&out, "{\"object\":\"list\",\"has_more\":false,\"data\":[");
    write_model(&out, r->service);
    write_format(&out, "]}");
    return send_json(r, &out);
}

// Any ID names the one model, as it does in a request.
static bool serve_model(Request *r) {
    Buffer out = {0};
    write_model(&out, r->service);
    return send_json(r, &out);
}

typedef struct {
    const char *method, *path;
    bool (*serve)(Request *r); // it has replied unless it returns false
    Dialect dialect;
} Route;

static const Route routes[] = {
    {"GET", "/", serve_page, DIALECT_NONE},
    {"GET", "/health", serve_health, DIALECT_NONE},
    {"GET", "/models", serve_models, DIALECT_NONE},
    {"GET", "/models/", serve_model, DIALECT_NONE},
    {"POST", "/chat/completions", serve_completion, DIALECT_CHAT},
    {"POST", "/responses", serve_completion, DIALECT_RESPONSES},
    {"POST", "/responses/input_tokens", serve_count_tokens, DIALECT_RESPONSES},
    {"POST", "/messages", serve_completion, DIALECT_MESSAGES},
    {"POST", "/messages/count_tokens", serve_count_tokens, DIALECT_MESSAGES},
    {"POST", "/completions", serve_completion, DIALECT_TEXT},
    {"POST", "/completion", serve_completion, DIALECT_LLAMA},
    {"POST", "/embeddings", serve_embeddings, DIALECT_NONE},
    {"POST", "/tokenize", serve_tokenize, DIALECT_NONE},
    {"POST", "/detokenize", serve_detokenize, DIALECT_NONE},
    {"POST", "/apply-template", serve_apply_template, DIALECT_NONE},
};

static const Route *find_route(Text path) {
    if (text_starts_with(path, "/v1/"))
        path = (Text){path.data + strlen("/v1"), path.size - strlen("/v1")};
    if (text_starts_with(path, "/models/"))
        path.size = strlen("/models/");
    for (size_t i = 0; i < COUNT(routes); i++)
        if (text_is(path, routes[i].path))
            return &routes[i];
    return NULL;
}

// The weights are mapped from the file, so once it has changed no reply can be right. The server
// then stops, and whatever supervises it can start it on the new file.
static bool check_model_file(Request *r) {
    Service *service = r->service;
    if (bitrun_check_file(service->model, &r->error) == 0)
        return true;
    if (!atomic_exchange(&service->has_failed, 1))
        service->failure = r->error;
    http_stop(service->server);
    r->status = 500;
    return false;
}

static bool dispatch(Request *r, const HttpRequest *http) {
    const Route *found = find_route(http->path);
    if (!found)
        return FAIL_STATUS(r, 404, "there is no route %.*s", TEXT_ARGS(http->path));
    if (!text_is(http->method, found->method))
        return FAIL_STATUS(r, 405, "%.*s needs the method %s", TEXT_ARGS(http->path),
                           found->method);
    r->dialect = found->dialect;
    bool has_body = strcmp(found->method, "POST") == 0;
    bool is_read = !has_body || request_begin_reading(r, http->body);
    http_free_body(r->connection);
    return is_read && found->serve(r);
}

static void send_error(Request *r) {
    int status = failure_status(r);
    translate_error(r);
    http_error(r->connection, status, r->error.message, status == 400 ? r->param : NULL,
               status == 400 ? r->code : NULL);
}

void route(void *service, Connection *connection, const HttpRequest *http) {
    Request r = {.service = service, .connection = connection, .key = http->key};
    bool ok = check_model_file(&r) && dispatch(&r, http);
    request_end_reading(&r);
    if (!ok && !r.status && bitrun_error_kind(&r.error) == BITRUN_ERROR_MODEL)
        check_model_file(&r); // it may have changed while the request ran
    if (!ok)
        send_error(&r);
    log_usage(&r);
    arena_free(&r.arena);
}
