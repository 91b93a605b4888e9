// The life of one connection: it reads each request, has it checked, and calls the handler.
#include "connection.h"

#include "base/platform.h"

#include <math.h>

enum {
    MAX_RESERVED = 16 << 20, // bytes for all bodies together, beside the small ones
    SMALL_BODY = 16 << 10,   // a body of up to this size never waits
    LARGE_BODY = 1 << 20,    // bodies above this size leave a quarter of MAX_RESERVED to the others
};

static const double CHECK_SECONDS = 0.5; // how soon a wait that cannot be woken notices its end
static const double LINGER_SECONDS = 2;
static const double RETRY_SECONDS = 0.01; // between two tries to reserve memory

// ---- Bytes

static bool is_ending(Connection *connection) {
    return connection->dropped || connection->server->stopping;
}

bool http_is_abandoned(Connection *connection) {
    return is_ending(connection) || net_peer_has_left(connection->socket);
}

static double timeout_from_now(const Connection *connection) {
    return clock_seconds() + connection->server->options.timeout;
}

static void set_waiting_since(Connection *connection, double time) {
    pthread_mutex_lock(&connection->server->mutex);
    connection->waiting_since = time;
    pthread_mutex_unlock(&connection->server->mutex);
}

// While it waits, the connection may be evicted, the longest waiting first. `since` is when the
// whole transfer began, so that a client cannot escape eviction by trickling bytes.
static bool wait_for_client(Connection *connection, bool writing, double since, double deadline) {
    bool ready = false;
    set_waiting_since(connection, since);
    for (double left; !ready && !is_ending(connection) && (left = deadline - clock_seconds()) > 0;)
        ready = net_wait(connection->socket, writing, MIN(left, CHECK_SECONDS));
    set_waiting_since(connection, INFINITY);
    return ready;
}

bool connection_send(Connection *connection, Text text) {
    double since = clock_seconds();
    while (text.size > 0 && !connection->dropped) {
        ptrdiff_t sent = net_send(connection->socket, text);
        if (sent > 0)
            text = text_skip(text, (size_t)sent);
        else if (sent == NET_CLOSED ||
                 !wait_for_client(connection, true, since, timeout_from_now(connection)))
            connection->dropped = true;
    }
    return !connection->dropped;
}

// Adds to the input, which must have room. Returns false at the deadline or the connection's end.
// Bytes that have arrived count even after the deadline, since the delay may be the server's own.
static bool receive(Connection *connection, double since, double deadline) {
    while (!is_ending(connection)) {
        ptrdiff_t got = net_receive(connection->socket, connection->input + connection->input_size,
                                    sizeof connection->input - connection->input_size);
        if (got != NET_NOT_READY) {
            connection->input_size += (size_t)MAX(got, 0);
            return got > 0;
        }
        if (clock_seconds() >= deadline)
            break;
        wait_for_client(connection, false, since, deadline);
    }
    return false;
}

static Text input_of(const Connection *connection) {
    return (Text){connection->input, connection->input_size};
}

static void keep_input(Connection *connection, Text rest) {
    memmove(connection->input, rest.data, rest.size);
    connection->input_size = rest.size;
}

// Closing a socket with unread input resets it, and the client may then lose the reply. So this
// discards what still comes, such as the rest of a body that was refused.
static void linger(Connection *connection) {
    double since = clock_seconds(), deadline = timeout_from_now(connection);
    net_end_writing(connection->socket);
    do
        connection->input_size = 0;
    while (clock_seconds() < deadline &&
           receive(connection, since, MIN(deadline, clock_seconds() + LINGER_SECONDS)));
}

// ---- Memory for bodies

// Replaces the connection's reservation. Lowering it always succeeds.
static bool try_to_reserve(Connection *connection, size_t size) {
    HttpServer *server = connection->server;
    size_t limit = size > LARGE_BODY ? MAX_RESERVED - MAX_RESERVED / 4 : MAX_RESERVED;
    pthread_mutex_lock(&server->mutex);
    size_t total = server->reserved - connection->reserved + size;
    bool fits = size <= connection->reserved || total <= limit;
    if (fits) {
        server->reserved = total;
        connection->reserved = size;
    }
    pthread_mutex_unlock(&server->mutex);
    return fits;
}

// All of a body is reserved at once, so that two half-read bodies never wait for each other. While
// this waits, the rest of the body is not read from the socket.
static bool reserve_body(Connection *connection, Refusal *refusal) {
    const RequestHead *head = &connection->head;
    size_t size = head->chunked ? HTTP_MAX_BODY : head->content_length;
    double deadline = timeout_from_now(connection);
    bool fits;
    set_waiting_since(connection, clock_seconds());
    while (!(fits = try_to_reserve(connection, size)) && clock_seconds() < deadline &&
           !is_ending(connection))
        sleep_seconds(RETRY_SECONDS);
    set_waiting_since(connection, INFINITY);
    return fits ||
           REFUSE(refusal, 503, "the server holds too many large requests; try again later");
}

void http_free_body(Connection *connection) {
    free(connection->body.content.data);
    connection->body.content = (Buffer){0};
}

// ---- Requests

static bool explain_silence(Connection *connection, const char *part, Refusal *refusal) {
    if (is_ending(connection))
        return false;
    if (net_peer_has_left(connection->socket))
        return REFUSE(refusal, 400, "the connection was closed within the request's %s", part);
    return REFUSE(refusal, 408, "timed out after %d s of waiting for the request's %s (--timeout)",
                  connection->server->options.timeout, part);
}

// The whole head must arrive within one timeout of its first byte.
static bool read_head(Connection *connection, Refusal *refusal) {
    if (connection->input_size == 0 &&
        !receive(connection, clock_seconds(), timeout_from_now(connection)))
        return false;
    double since = clock_seconds(), deadline = timeout_from_now(connection);
    size_t size;
    while (find_head(input_of(connection), &size, refusal)) {
        if (size > 0) {
            memcpy(connection->head_text, connection->input, size);
            keep_input(connection, text_skip(input_of(connection), size));
            return parse_head((Text){connection->head_text, size}, &connection->head, refusal);
        }
        if (!receive(connection, since, deadline))
            return skip_line_breaks(input_of(connection)).size > 0 &&
                   explain_silence(connection, "headers", refusal);
    }
    return false;
}

static bool take_input(Connection *connection, Refusal *refusal) {
    Text input = input_of(connection);
    bool parsed = parse_body(&connection->body, &input, refusal);
    keep_input(connection, input);
    return parsed && (connection->body.content.size <= SMALL_BODY || connection->reserved > 0 ||
                      reserve_body(connection, refusal));
}

static bool read_body(Connection *connection, Refusal *refusal) {
    double since = clock_seconds();
    connection->body = start_body(&connection->head);
    if (connection->head.expects_continue && has_body(&connection->head))
        connection_send(connection, text_of("HTTP/1.1 100 Continue\r\n\r\n"));
    while (take_input(connection, refusal)) {
        if (connection->body.state == BODY_DONE) // only now is the size of a chunked one known
            return try_to_reserve(connection,
                                  MIN(connection->reserved, connection->body.content.size));
        if (!receive(connection, since, timeout_from_now(connection)))
            return explain_silence(connection, "body", refusal);
    }
    return false;
}

// GET is not counted, so that /health answers however many requests are waiting for the model.
static void call_handler(Connection *connection) {
    HttpServer *server = connection->server;
    const RequestHead *head = &connection->head;
    bool is_get = text_is(head->method, "GET") || text_is(head->method, "HEAD");
    HttpRequest request = {is_get ? text_of("GET") : head->method, head->path,
                           written(&connection->body.content),
                           MAX(guard_find_key(&server->options, head), 0)};
    int others = atomic_fetch_add(&server->requests, !is_get);
    if (is_get || others < server->options.max_requests)
        server->options.handler(server->options.user, connection, &request);
    else
        http_error(connection, 503, "the server has too many requests; try again later", NULL,
                   NULL);
    server->requests -= !is_get;
}

static bool answer(Connection *connection, Refusal *refusal) {
    bool complete = read_body(connection, refusal);
    connection->keep_alive = complete && connection->head.keep_alive;
    if (complete && text_is(connection->head.method, "OPTIONS"))
        reply_to_preflight(connection);
    else if (complete)
        call_handler(connection);
    http_free_body(connection);
    try_to_reserve(connection, 0);
    return complete;
}

HttpRecord *http_record(Connection *connection) {
    return &connection->record;
}

// What does not begin with a slash is no path, and may be any text.
static void report(Connection *connection, double seconds) {
    HttpRecord *record = &connection->record;
    if (text_starts_with(connection->head.path, "/")) {
        record->method = connection->head.method;
        record->path = connection->head.path;
    }
    record->seconds = seconds;
    if (record->status && connection->server->options.log)
        connection->server->options.log(record);
}

// Returns whether another request may follow. None may after a refusal, which leaves the body
// unread.
static bool serve_request(Connection *connection) {
    Refusal refusal = {0};
    connection->head = (RequestHead){0};
    connection->keep_alive = false;
    connection->reply = REPLY_NONE;
    connection->record = (HttpRecord){0};
    bool has_head = read_head(connection, &refusal);
    double began = clock_seconds();
    bool served = has_head &&
                  guard_admit(&connection->server->options, &connection->head, &refusal) &&
                  answer(connection, &refusal);
    if (!served && refusal.status)
        http_error(connection, refusal.status, refusal.error.message, NULL,
                   refusal.status == 401 ? "invalid_api_key" : NULL);
    report(connection, clock_seconds() - began);
    return connection->keep_alive && connection->reply == REPLY_DONE && !is_ending(connection);
}

void connection_serve(Connection *connection) {
    while (serve_request(connection))
        continue;
    if (connection->reply != REPLY_NONE)
        linger(connection);
}
