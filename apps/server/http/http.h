// An HTTP/1.1 server with a thread for each connection. It keeps the limits on headers, bodies,
// connections and stalled clients, checks Origin, Host and the key, and answers preflights.
#ifndef HTTP_H
#define HTTP_H

#include "base/common.h"

typedef struct HttpServer HttpServer;
typedef struct Connection Connection;

// Valid until the handler returns.
typedef struct {
    Text method; // HEAD arrives as GET, and its reply loses the body
    Text path;   // without the query
    Text body;   // with a terminator
    int key;     // the index of the client's key; 0 if it needs none
} HttpRequest;

// Runs on the connection's thread, whose stack has 1 MB. Unless the client has left, it must answer
// with http_reply, http_error or a stream.
typedef void HttpHandler(void *user, Connection *connection, const HttpRequest *request);

// How a request went, for the log.
typedef struct {
    Text method, path; // as the client sent them; empty if it sent no such thing
    int status;        // if a stream has failed, that of its error
    double seconds;    // from the end of the headers
    Error cause;       // empty unless it failed
    char note[160];    // the handler's own
} HttpRecord;

typedef struct {
    const char *host;
    int port;                      // 0 takes a free one
    const char *const *keys;       // NULL for none. No key is empty, and NULL comes last
    const char *const *open_paths; // these need no key; NULL comes last
    const char *const *origins;    // allowed beside the page's own and loopback; NULL comes last
    const char *const *hosts;      // allowed without a key, beside local names; NULL comes last
    void (*log)(const HttpRecord *record); // gets each request that was answered; may be NULL
    int timeout;                           // in seconds, for a stalled read or write
    int max_requests;                      // in handlers at once, not counting GET; 0 for 256
    HttpHandler *handler;
    void *user;
} HttpOptions;

// The strings of the options must outlive the server.
HttpServer *http_listen(const HttpOptions *options, Error *error);
int http_port(const HttpServer *server);
bool http_is_loopback(const HttpServer *server);
// Accepts connections until http_stop, then ends them and waits for their handlers.
void http_serve(HttpServer *server);
// A signal handler may call this.
void http_stop(HttpServer *server);
void http_close(HttpServer *server);

// Frees the request's body before the handler returns. Its size still counts against the bound on
// all bodies, which thus covers what the handler keeps of it.
void http_free_body(Connection *connection);

void http_reply(Connection *connection, int status, const char *content_type, Text body);
// Sends {"error": {"message", "type", "param", "code"}}. `param` and `code` may be NULL. A
// client of Anthropic's API gets that API's form. A 503 gets a Retry-After header. In a stream, the
// error is the last event. After a reply that is complete, it only goes into the record.
void http_error(Connection *connection, int status, const char *message, const char *param,
                const char *code);
// Starts a 200 reply of the type text/event-stream. Returns false if the client is gone.
bool http_begin_events(Connection *connection);
// Sends one `data:` event, after an `event:` line unless the name is NULL. The data holds no line
// break. Returns false if the client is gone.
bool http_event(Connection *connection, const char *name, Text data);
void http_end_events(Connection *connection);

// That of the current request.
HttpRecord *http_record(Connection *connection);

// Whether the client has left, or the server is stopping. It does not wait, and until the handler
// returns any thread may call it.
bool http_is_abandoned(Connection *connection);

#endif
