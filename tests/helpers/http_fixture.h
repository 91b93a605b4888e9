// For test_http.c: the HTTP layer on a free loopback port with a small handler, and a client.
#ifndef HTTP_FIXTURE_H
#define HTTP_FIXTURE_H

#include "apps/common/os/os.h"
#include "apps/server/http/http.h"
#include "apps/server/http/net.h"
#include "base/buffer.h"
#include "base/platform.h"
#include "test.h"

#include <pthread.h>
#include <stdatomic.h>

#ifdef _WIN32
#include <winsock2.h>
#include <ws2tcpip.h>
#else
#include <arpa/inet.h>
#include <netinet/in.h>
#include <sys/socket.h>
#endif

// The client gives up long before the server's usual timeout, so no test passes through that.
enum { PATIENCE = 30, LONG_TIMEOUT = 600 };

static HttpServer *server;
static pthread_t server_thread;
static atomic_int busy; // handlers of /hold and /flood

static inline void hold(Connection *connection) {
    busy++;
    while (!http_is_abandoned(connection))
        sleep_seconds(0.002);
    http_error(connection, 503, "abandoned", NULL, NULL);
    busy--;
}

static inline void flood(Connection *connection) {
    static const char data[1 << 16];
    busy++;
    http_begin_events(connection);
    while (http_event(connection, NULL, (Text){data, sizeof data}))
        continue;
    busy--;
}

static inline void send_events(Connection *connection, bool fails) {
    http_begin_events(connection);
    http_event(connection, NULL, text_of("0123456789"));
    if (fails)
        http_error(connection, 500, "a \"fault\"", "p", "c");
    else
        http_end_events(connection);
}

static inline void echo(Connection *connection, const HttpRequest *request) {
    Buffer text = {0};
    write_format(&text, "%.*s %.*s %zu [%.20s]", TEXT_ARGS(request->method),
                 TEXT_ARGS(request->path), request->body.size, request->body.data);
    http_reply(connection, 200, "text/plain", written(&text));
    free(text.data);
}

static inline void handle(void *user, Connection *connection, const HttpRequest *request) {
    (void)user;
    Text path = request->path;
    if (text_is(path, "/slow"))
        sleep_seconds(1.2);
    if (text_is(path, "/hold"))
        hold(connection);
    else if (text_is(path, "/flood"))
        flood(connection);
    else if (text_is(path, "/events") || text_is(path, "/fault"))
        send_events(connection, text_is(path, "/fault"));
    else if (text_is(path, "/broken"))
        http_error(connection, 500, "broken", NULL, NULL);
    else if (text_is(path, "/page"))
        http_reply(connection, 200, "text/html; charset=utf-8", text_of("<p>"));
    else
        echo(connection, request);
}

static inline void *serve(void *unused) {
    http_serve(server);
    return unused;
}

static inline bool try_to_start(HttpOptions options) {
    options.host = options.host ? options.host : "127.0.0.1";
    options.timeout = options.timeout ? options.timeout : LONG_TIMEOUT;
    options.handler = handle;
    server = http_listen(&options, &(Error){""});
    return server && pthread_create(&server_thread, NULL, serve, NULL) == 0;
}

static inline void start(HttpOptions options) {
    if (!CHECK(try_to_start(options)))
        exit(1);
}

static inline void stop(void) {
    http_stop(server);
    pthread_join(server_thread, NULL);
    http_close(server);
}

static inline bool becomes_busy(int count) {
    for (double end = clock_seconds() + PATIENCE; busy != count && clock_seconds() < end;)
        sleep_seconds(0.002);
    return busy == count;
}

// ---- The client, whose sockets block

static inline bool put(Socket client, Text text) {
    while (text.size > 0 && net_wait(client, true, PATIENCE)) {
        ptrdiff_t sent = net_send(client, text);
        if (sent < 0)
            return false;
        text = (Text){text.data + sent, text.size - (size_t)sent};
    }
    return text.size == 0;
}

static inline Socket new_socket(int family) {
    return (Socket)socket(family, SOCK_STREAM, 0);
}

static inline bool connect_to(Socket client, const void *address, socklen_t size) {
    return connect((int)client, address, size) == 0;
}

static inline Socket send_on(Socket client, const char *request) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(http_port(server))};
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    CHECK(connect_to(client, &address, sizeof address) && put(client, text_of(request)));
    return client;
}

static inline Socket open_with(const char *request) {
    return send_on(new_socket(AF_INET), request);
}

static char reply[1 << 13]; // what the client has read last

static inline bool has(const char *part) {
    return strstr(reply, part) != NULL;
}

// Reads until `end` has come or, if that is NULL, until the server closes.
static inline bool read_until(Socket client, const char *end) {
    size_t size = 0;
    for (reply[0] = 0; !(end && has(end)); reply[size] = 0) {
        if (size == sizeof reply - 1 || !net_wait(client, false, PATIENCE))
            return false;
        ptrdiff_t got = net_receive(client, reply + size, sizeof reply - 1 - size);
        if (got < 0)
            return !end;
        size += (size_t)got;
    }
    return true;
}

// Reads all and closes. Returns the first status, 0 if nothing came, or -1 if the server stays
// open.
static inline int finish(Socket client) {
    bool closed = read_until(client, NULL);
    net_close(client);
    return !closed ? -1 : strncmp(reply, "HTTP/1.1 ", 9) ? 0 : (int)strtol(reply + 9, NULL, 10);
}

static inline int ask(const char *request) {
    return finish(open_with(request));
}

static inline bool body_is(const char *body) {
    return has("\r\n\r\n") && strcmp(strstr(reply, "\r\n\r\n") + 4, body) == 0;
}

#endif
