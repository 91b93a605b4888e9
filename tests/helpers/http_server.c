// `http_server FILE` serves one file on the loopback address, well or badly, for the tests of
// `pull`. It prints its port on stdout, and the path and first byte of each request on stderr, with
// any HEAD before them and any token after them.
//
//     /file       the file, or the rest of it after "Range: bytes=N-"
//     /redirect   points to /file
//     /no-range   always the whole file
//     /cut        like /file, but hangs up in the middle of the file
//     /portal     always a short web page
//     /flood      64 MB of zeros, from any start and with no length given
//     /announced  the same, with the length given
//     /held       like /file, but waits in the middle until a line comes on stdin
//     /busy       429 and 503 with a short page, and the third time like /file
//     /down       always 503
//     /silent     hangs up without a word, and the second time like /file
//     /blocked    points to /file at "localhost", on a port that is bound but refuses connections
//     /resolve/main/file   like /file
//     /unsized    the file with no length, and 405 for HEAD
//     /changing   like /cut, with an ETag that is new after each GET
//
// `http_server FILE SHA256 URL` also plays the hub. /REPO/resolve/... redirects to URL, unless:
//
//     REPO is          then it
//     owner/direct     sends the file itself, with the hash as its ETag
//     owner/late       does so for HEAD, but redirects a GET
//     owner/renamed    redirects to owner/direct
//     owner/wrong      names another hash
//     owner/gated      wants the token "hf_good"
//     owner/loop       redirects to itself
//     owner/local      redirects to a file: URL
//     owner/empty      has no such file
//     owner/none       does not exist
//
// A path may follow "http://HOST", as for a proxy. Any other path gets 404 with a short page.
#define _POSIX_C_SOURCE 200809L
#include <arpa/inet.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static char content[1 << 22];
static size_t content_size;
static const char *hub_sha256, *hub_storage;

// Of the current request.
static bool is_head;
static char token[64], etag[80];

static void require(bool holds, const char *what) {
    if (!holds) {
        perror(what);
        exit(1);
    }
}

static int bind_free_port(int *port) {
    struct sockaddr_in address = {.sin_family = AF_INET};
    socklen_t size = sizeof address;
    inet_pton(AF_INET, "127.0.0.1", &address.sin_addr);
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    require(listener >= 0, "socket");
    require(bind(listener, (struct sockaddr *)&address, size) == 0, "bind");
    require(getsockname(listener, (struct sockaddr *)&address, &size) == 0, "getsockname");
    *port = ntohs(address.sin_port);
    return listener;
}

static int listen_on_free_port(void) {
    int port, listener = bind_free_port(&port);
    require(listen(listener, 8) == 0, "listen");
    printf("%d\n", port);
    fflush(stdout);
    return listener;
}

static void send_page(FILE *client, const char *status) {
    fprintf(client, "HTTP/1.0 %s\r\n\r\n<p>Please log in.</p>", status);
}

static void send_to_closed_port(FILE *client) {
    int port;
    bind_free_port(&port);
    fprintf(client, "HTTP/1.0 302 Found\r\nLocation: http://localhost:%d/file?a=b\r\n\r\n", port);
}

static void send_empty(FILE *client, const char *status) {
    fprintf(client, "HTTP/1.0 %s\r\nContent-Length: 0\r\n\r\n", status);
}

static void send_status(FILE *client, size_t start, size_t total) {
    if (start == 0)
        fprintf(client, "HTTP/1.0 200 OK\r\n");
    else
        fprintf(client, "HTTP/1.0 206 Partial Content\r\nContent-Range: bytes %zu-%zu/%zu\r\n",
                start, total - 1, total);
    fprintf(client, "ETag: \"%s\"\r\n", etag);
}

// Promises everything from `start` on, but stops at `end`.
static void send_content(FILE *client, size_t start, size_t end) {
    if (start >= content_size) {
        send_empty(client, "416 Range Not Satisfiable");
        return;
    }
    send_status(client, start, content_size);
    fprintf(client, "Content-Length: %zu\r\n\r\n", content_size - start);
    fwrite(content + start, 1, is_head ? 0 : end - start, client);
}

static void send_flood(FILE *client, size_t start, bool announce) {
    static const char zeros[1 << 16];
    const size_t size = 1024 * sizeof zeros;
    send_status(client, start, start + size);
    if (announce)
        fprintf(client, "Content-Length: %zu\r\n", size);
    fprintf(client, "\r\n");
    size_t sent = 0;
    while (sent < size && fwrite(zeros, sizeof zeros, 1, client) == 1)
        sent += sizeof zeros;
    fprintf(stderr, sent < size ? "hung up\n" : "took all\n");
}

static void send_held(FILE *client, size_t middle) {
    char line[8];
    send_content(client, 0, middle);
    fflush(client);
    require(fgets(line, sizeof line, stdin), "stdin");
    fwrite(content + middle, 1, content_size - middle, client);
}

static void send_busy(FILE *client, size_t start) {
    static int requests;
    if (++requests % 3 == 0)
        send_content(client, start, content_size);
    else
        send_page(client, requests % 3 == 1 ? "429 Too Many Requests" : "503 Service Unavailable");
}

static void send_every_other_time(FILE *client, size_t start) {
    static int requests;
    if (++requests % 2 == 0)
        send_content(client, start, content_size);
}

static void send_unsized(FILE *client) {
    fprintf(client, "HTTP/1.0 %s\r\n\r\n", is_head ? "405 Method Not Allowed" : "200 OK");
    fwrite(content, 1, is_head ? 0 : content_size, client);
}

static void send_changing(FILE *client, size_t start) {
    static int version;
    snprintf(etag, sizeof etag, "%d", version);
    version += !is_head;
    send_content(client, start, start > 0 ? content_size : content_size / 2);
}

static void send_to_storage(FILE *client, const char *sha256) {
    fprintf(client, "HTTP/1.0 302 Found\r\nLocation: %s\r\n", hub_storage);
    fprintf(client, "X-Linked-ETag: \"%s\"\r\nx-linked-size: %zu\r\n", sha256, content_size);
    fprintf(client, "Content-Length: 5\r\n\r\n%s", is_head ? "" : "Found");
}

static void play_hub(FILE *client, const char *repo, size_t start) {
    bool is_gated = strcmp(repo, "gated") == 0;
    char other_sha256[65];
    snprintf(other_sha256, sizeof other_sha256, "%064d", 1);
    snprintf(etag, sizeof etag, "%s", hub_sha256);
    if (strcmp(repo, "direct") == 0 || (strcmp(repo, "late") == 0 && is_head))
        send_content(client, start, content_size);
    else if (strcmp(repo, "renamed") == 0)
        send_empty(client, "307 Temporary Redirect\r\nLocation: /owner/direct/resolve/main/m.gguf");
    else if (is_gated && !token[0])
        send_empty(client, "401 Unauthorized\r\nX-Error-Code: GatedRepo");
    else if (is_gated && strcmp(token, "hf_good") != 0)
        send_empty(client, "403 Forbidden\r\nX-Error-Code: GatedRepo");
    else if (strcmp(repo, "loop") == 0)
        send_empty(client, "302 Found\r\nLocation: m.gguf");
    else if (strcmp(repo, "local") == 0)
        send_empty(client, "302 Found\r\nLocation: file:///dev/null");
    else if (strcmp(repo, "empty") == 0)
        send_empty(client, "404 Not Found\r\nX-Error-Code: EntryNotFound");
    else if (strcmp(repo, "none") == 0)
        send_empty(client, "401 Unauthorized");
    else
        send_to_storage(client, strcmp(repo, "wrong") == 0 ? other_sha256 : hub_sha256);
}

// Returns the first byte that is asked for.
static size_t read_request(FILE *request, char path[256]) {
    static const char range[] = "Range: bytes=";
    char line[1024];
    size_t start = 0;
    if (!fgets(line, sizeof line, request))
        return 0;
    is_head = line[0] == 'H';
    token[0] = 0;
    if (sscanf(line, "%*s http://%*[^/]%255s", path) != 1)
        sscanf(line, "%*s %255s", path);
    while (fgets(line, sizeof line, request) && strcmp(line, "\r\n") != 0) {
        sscanf(line, "Authorization: Bearer %63s", token);
        if (strncmp(line, range, strlen(range)) == 0)
            start = strtoul(line + strlen(range), NULL, 10);
    }
    fprintf(stderr, "%s%s %zu%s%s\n", is_head ? "HEAD " : "", path, start, token[0] ? " " : "",
            token);
    return start;
}

static void serve(FILE *request, FILE *client) {
    char path[256] = "", repo[64];
    size_t start = read_request(request, path), middle = content_size / 2;
    path[strcspn(path, "?")] = 0;
    snprintf(etag, sizeof etag, "%064d", 0); // as from the hub's storage, where it is no sha256
    if (hub_storage && sscanf(path, "/owner/%63[^/]", repo) == 1)
        play_hub(client, repo, start);
    else if (strcmp(path, "/unsized") == 0)
        send_unsized(client);
    else if (strcmp(path, "/changing") == 0)
        send_changing(client, start);
    else if (strcmp(path, "/file") == 0 || strcmp(path, "/resolve/main/file") == 0)
        send_content(client, start, content_size);
    else if (strcmp(path, "/redirect") == 0)
        send_empty(client, "302 Found\r\nLocation: /file");
    else if (strcmp(path, "/no-range") == 0)
        send_content(client, 0, content_size);
    else if (strcmp(path, "/cut") == 0)
        send_content(client, start, start < middle ? middle : content_size);
    else if (strcmp(path, "/portal") == 0)
        send_page(client, "200 OK");
    else if (strcmp(path, "/flood") == 0)
        send_flood(client, start, false);
    else if (strcmp(path, "/announced") == 0)
        send_flood(client, start, true);
    else if (strcmp(path, "/held") == 0)
        send_held(client, middle);
    else if (strcmp(path, "/busy") == 0)
        send_busy(client, start);
    else if (strcmp(path, "/down") == 0)
        send_page(client, "503 Service Unavailable");
    else if (strcmp(path, "/silent") == 0)
        send_every_other_time(client, start);
    else if (strcmp(path, "/blocked") == 0)
        send_to_closed_port(client);
    else
        send_page(client, "404 Not Found");
}

int main(int argc, char **argv) {
    FILE *file = argc == 2 || argc == 4 ? fopen(argv[1], "rb") : NULL;
    require(file, "http_server FILE [SHA256 URL]");
    hub_sha256 = argv[2];
    hub_storage = argc == 4 ? argv[3] : NULL;
    content_size = fread(content, 1, sizeof content, file);
    require(feof(file), "FILE is too large");
    fclose(file);
    signal(SIGPIPE, SIG_IGN);
    alarm(300); // in case the test dies before it can stop the server
    int listener = listen_on_free_port();
    for (;;) {
        int connection = accept(listener, NULL, NULL);
        require(connection >= 0, "accept");
        FILE *request = fdopen(connection, "r"), *client = fdopen(dup(connection), "w");
        require(request && client, "fdopen");
        serve(request, client);
        fclose(client);
        fclose(request);
    }
}
