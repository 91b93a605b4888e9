// Writes replies: whole ones, errors, and streams of server-sent events.
#include "connection.h"

#include "chat/grammar/json.h"

// The page can run its own script and talk to this server, and nothing else. No site may frame it.
#define PAGE_POLICY                                                                                \
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; "   \
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

typedef struct {
    int status;
    const char *phrase, *error_type;
} Status;

static Status find_status(int status) {
    static const Status statuses[] = {
        {200, "OK", NULL},
        {204, "No Content", NULL},
        {400, "Bad Request", "invalid_request_error"},
        {401, "Unauthorized", "authentication_error"},
        {403, "Forbidden", "permission_error"},
        {404, "Not Found", "not_found_error"},
        {405, "Method Not Allowed", "invalid_request_error"},
        {408, "Request Timeout", "invalid_request_error"},
        {413, "Content Too Large", "invalid_request_error"},
        {415, "Unsupported Media Type", "invalid_request_error"},
        {431, "Request Header Fields Too Large", "invalid_request_error"},
        {500, "Internal Server Error", "server_error"},
        {503, "Service Unavailable", "server_error"},
    };
    for (size_t i = 0; i < COUNT(statuses); i++)
        if (statuses[i].status == status)
            return statuses[i];
    return (Status){status, "", "server_error"};
}

static void write_header(Buffer *out, const char *name, Text value) {
    write_format(out, "%s: %.*s\r\n", name, (int)value.size, value.data);
}

// The status line, and the headers that any reply may have.
static Buffer begin_reply(Connection *connection, int status) {
    Buffer out = {0};
    const RequestHead *head = &connection->head;
    connection->record.status = status;
    write_format(&out, "HTTP/1.1 %d %s\r\n", status, find_status(status).phrase);
    write_header(&out, "Connection", text_of(connection->keep_alive ? "keep-alive" : "close"));
    write_header(&out, "Cache-Control", text_of("no-store"));
    write_header(&out, "X-Content-Type-Options", text_of("nosniff"));
    write_header(&out, "Vary", text_of("Origin"));
    if (guard_allows_origin(&connection->server->options, head))
        write_header(&out, "Access-Control-Allow-Origin", head->origin);
    if (status == 401)
        write_header(&out, "WWW-Authenticate", text_of("Bearer"));
    if (status == 503)
        write_header(&out, "Retry-After", text_of("1"));
    return out;
}

// Sends all in one piece, and frees `out`.
static bool send_written(Connection *connection, Buffer *out) {
    if (out->failed)
        connection->dropped = true;
    bool sent = connection_send(connection, written(out));
    free(out->data);
    return sent;
}

static bool wants_body(const Connection *connection) {
    return !text_is(connection->head.method, "HEAD");
}

void reply_to_preflight(Connection *connection) {
    Buffer out = begin_reply(connection, 204);
    write_header(&out, "Access-Control-Allow-Methods", text_of("GET, POST, OPTIONS"));
    write_header(&out, "Access-Control-Max-Age", text_of("600"));
    if (connection->head.requested_headers.size > 0)
        write_header(&out, "Access-Control-Allow-Headers", connection->head.requested_headers);
    write_text(&out, text_of("\r\n"));
    connection->reply = REPLY_DONE;
    send_written(connection, &out);
}

void http_reply(Connection *connection, int status, const char *content_type, Text body) {
    Buffer out = begin_reply(connection, status);
    write_header(&out, "Content-Type", text_of(content_type));
    if (text_starts_with(text_of(content_type), "text/html"))
        write_header(&out, "Content-Security-Policy", text_of(PAGE_POLICY));
    write_format(&out, "Content-Length: %zu\r\n\r\n", body.size);
    if (wants_body(connection))
        write_text(&out, body);
    connection->reply = REPLY_DONE;
    send_written(connection, &out);
}

static void write_member(Buffer *out, const char *start, const char *value) {
    write_text(out, text_of(start));
    if (value)
        write_json_string(out, text_of(value));
    else
        write_text(out, text_of("null"));
}

static void write_openai_error(Buffer *json, int status, const char *message, const char *param,
                               const char *code) {
    write_member(json, "{\"error\":{\"message\":", message);
    write_member(json, ",\"type\":", find_status(status).error_type);
    write_member(json, ",\"param\":", param);
    write_member(json, ",\"code\":", code);
    write_text(json, text_of("}}"));
}

static void write_anthropic_error(Buffer *json, int status, const char *message) {
    const char *type = status == 413   ? "request_too_large"
                       : status == 500 ? "api_error"
                       : status == 503 ? "overloaded_error"
                                       : find_status(status).error_type;
    write_member(json, "{\"type\":\"error\",\"error\":{\"type\":", type);
    write_member(json, ",\"message\":", message);
    write_text(json, text_of("}}"));
}

void http_error(Connection *connection, int status, const char *message, const char *param,
                const char *code) {
    connection->record.status = status;
    set_error(&connection->record.cause, "%s", message);
    if (connection->reply == REPLY_DONE)
        return;
    Buffer json = {0};
    bool is_for_anthropic = connection->head.is_for_anthropic;
    if (is_for_anthropic)
        write_anthropic_error(&json, status, message);
    else
        write_openai_error(&json, status, message, param, code);
    if (json.failed)
        connection->dropped = true;
    if (connection->reply != REPLY_STREAMING)
        http_reply(connection, status, "application/json", written(&json));
    else if (http_event(connection, is_for_anthropic ? "error" : NULL, written(&json)))
        http_end_events(connection);
    free(json.data);
}

// HTTP/1.0 has no chunks: its stream ends with the connection.
bool http_begin_events(Connection *connection) {
    connection->keep_alive &= !connection->head.is_http_1_0;
    Buffer out = begin_reply(connection, 200);
    write_header(&out, "Content-Type", text_of("text/event-stream"));
    write_header(&out, "X-Accel-Buffering", text_of("no")); // or nginx would hold events back
    if (!connection->head.is_http_1_0)
        write_header(&out, "Transfer-Encoding", text_of("chunked"));
    write_text(&out, text_of("\r\n"));
    connection->reply = REPLY_STREAMING;
    return send_written(connection, &out);
}

bool http_event(Connection *connection, const char *name, Text data) {
    if (connection->reply != REPLY_STREAMING || !wants_body(connection))
        return false;
    Buffer out = {0};
    bool chunked = !connection->head.is_http_1_0;
    size_t name_size = name ? strlen("event: \n") + strlen(name) : 0;
    if (chunked)
        write_format(&out, "%zx\r\n", name_size + data.size + strlen("data: \n\n"));
    if (name)
        write_format(&out, "event: %s\n", name);
    write_text(&out, text_of("data: "));
    write_text(&out, data);
    write_text(&out, text_of(chunked ? "\n\n\r\n" : "\n\n"));
    return send_written(connection, &out);
}

void http_end_events(Connection *connection) {
    bool has_chunks = connection->reply == REPLY_STREAMING && wants_body(connection) &&
                      !connection->head.is_http_1_0;
    connection->reply = REPLY_DONE;
    connection_send(connection, text_of(has_chunks ? "0\r\n\r\n" : ""));
}
