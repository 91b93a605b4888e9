// Parses HTTP/1.1 requests (RFC 9112) as their bytes arrive, and decides who may be served. All of
// it works on memory and uses no sockets, so that it can be tested and fuzzed alone.
#ifndef HTTP_PARSER_H
#define HTTP_PARSER_H

#include "base/buffer.h"
#include "http.h"

// ---- parser.c

enum {
    HTTP_MAX_HEAD = 16 << 10, // the request line and the headers, with the empty line after them
    HTTP_MAX_BODY = 8 << 20,
};

// Why a request is not served. A status of 0 means that the client has left, and gets no reply.
typedef struct {
    int status;
    Error error;
} Refusal;

// `return REFUSE(refusal, 400, "format", ...)` records the cause and returns false.
#define REFUSE(refusal, code, ...)                                                                 \
    ((refusal)->status = (code), FAIL(&(refusal)->error, __VA_ARGS__))

// The request line and the headers that matter here. The texts hold no control character but the
// tab, so a reply may echo them. The data of a header that is absent is NULL.
typedef struct {
    Text method, path;
    Text host, origin, authorization, api_key, requested_headers;
    bool is_http_1_0, keep_alive, expects_continue;
    bool chunked;
    bool is_for_anthropic; // by its path or its anthropic-version header
    size_t content_length;
} RequestHead;

// Some clients send a line break after a body. It does not begin a request.
Text skip_line_breaks(Text text);
// Sets `size` to that of the head with which the input starts, or to 0 if more must arrive first.
bool find_head(Text input, size_t *size, Refusal *refusal);
// Takes what find_head found. The head points into it.
bool parse_head(Text text, RequestHead *head, Refusal *refusal);

static inline bool has_body(const RequestHead *head) {
    return head->chunked || head->content_length > 0;
}

typedef enum { BODY_DATA, BODY_CHUNK_SIZE, BODY_CHUNK_END, BODY_TRAILER, BODY_DONE } BodyState;

// free(content.data) when done.
typedef struct {
    Buffer content;
    BodyState state;
    bool chunked;
    size_t left;    // of the data of this chunk, or of the whole body
    size_t ignored; // bytes of chunk extensions and trailers
} BodyParser;

BodyParser start_body(const RequestHead *head);
// Moves the input past what it uses. Until the state is BODY_DONE, that is all but an unfinished
// line, which is shorter than HTTP_MAX_HEAD.
bool parse_body(BodyParser *body, Text *input, Refusal *refusal);

// Whether two texts are equal but for the case of ASCII letters.
bool text_matches(Text a, Text b);
// Returns what precedes the first separator, and leaves what follows it. Without a separator it
// returns everything.
Text text_cut(Text *text, char separator);
// Without spaces and tabs at the ends.
Text text_strip(Text text);

// The same as text_matches, with a C string.
static inline bool matches(Text text, const char *word) {
    return text_matches(text, text_of(word));
}

static inline Text text_skip(Text text, size_t count) {
    return (Text){text.data + count, text.size - count};
}

// ---- guard.c: judges a request by its head. Any web page can make a browser send requests to
// loopback, so listening only there is not enough.

// Refuses origins and hosts that no request could ever match.
bool guard_check_options(const HttpOptions *options, Error *error);
// Whether the request has an Origin, and pages from there may read the reply.
bool guard_allows_origin(const HttpOptions *options, const RequestHead *head);
// Checks Host, Origin and the key. Browsers send no key with a preflight, so OPTIONS needs none.
bool guard_admit(const HttpOptions *options, const RequestHead *head, Refusal *refusal);
// Returns the index of the key that the request has, or -1.
int guard_find_key(const HttpOptions *options, const RequestHead *head);

#endif
