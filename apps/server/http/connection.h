// What the files of the HTTP layer share. server.c accepts connections, connection.c reads their
// requests, and reply.c writes the replies.
#ifndef HTTP_CONNECTION_H
#define HTTP_CONNECTION_H

#include "apps/common/os/os.h"
#include "http.h"
#include "net.h"
#include "parser.h"

#include <pthread.h>
#include <stdatomic.h>

struct HttpServer {
    HttpOptions options;
    Socket listener;
    atomic_int stopping;
    atomic_int requests; // other than GET, in their handlers
    pthread_mutex_t mutex;
    size_t reserved; // bytes, for the bodies of all connections; the mutex guards it

    // Only the thread in http_serve uses these.
    Connection *connections;
    int count;
};

typedef enum { REPLY_NONE, REPLY_STREAMING, REPLY_DONE } ReplyState;

struct Connection {
    HttpServer *server;
    Connection *next;
    pthread_t thread;
    atomic_int dropped; // it was evicted, or a write has failed

    // The server's mutex guards changes to these two, and other threads' use of them.
    Socket socket;        // NO_SOCKET once the thread has finished
    double waiting_since; // INFINITY unless the thread is waiting for its client

    RequestHead head; // of the current request; it points into head_text
    BodyParser body;
    size_t reserved; // bytes, for the body
    bool keep_alive;
    ReplyState reply;
    HttpRecord record;
    size_t input_size;
    char input[HTTP_MAX_HEAD], head_text[HTTP_MAX_HEAD];
};

// Answers requests until the connection ends. It leaves the socket open.
void connection_serve(Connection *connection);
// Returns false, now and from then on, if the client is gone or has stalled.
bool connection_send(Connection *connection, Text text);

void reply_to_preflight(Connection *connection);

#endif
