#include "parser.h"

#include <ctype.h>

enum { MAX_CHUNK_LINE = 4096 };

// ---- Text

bool text_matches(Text a, Text b) {
    for (size_t i = 0; i < MIN(a.size, b.size); i++)
        if (tolower((unsigned char)a.data[i]) != tolower((unsigned char)b.data[i]))
            return false;
    return a.size == b.size;
}

Text text_cut(Text *text, char separator) {
    const char *end = memchr(text->data, separator, text->size);
    Text part = {text->data, end ? (size_t)(end - text->data) : text->size};
    *text = text_skip(*text, part.size + (end != NULL));
    return part;
}

Text text_strip(Text text) {
    while (text.size > 0 && isblank((unsigned char)text.data[0]))
        text = text_skip(text, 1);
    while (text.size > 0 && isblank((unsigned char)text.data[text.size - 1]))
        text.size--;
    return text;
}

static bool is_token(Text text) {
    for (size_t i = 0; i < text.size; i++)
        if (!isgraph((unsigned char)text.data[i]) || strchr("\"(),/:;<=>?@[\\]{}", text.data[i]))
            return false;
    return text.size > 0;
}

static bool has_control(Text text) {
    for (size_t i = 0; i < text.size; i++)
        if (iscntrl((unsigned char)text.data[i]) && text.data[i] != '\t')
            return true;
    return false;
}

static bool list_has(Text list, const char *word) {
    while (list.size > 0)
        if (matches(text_strip(text_cut(&list, ',')), word))
            return true;
    return false;
}

// Whatever exceeds the limit on bodies comes out as one more than the limit.
static bool parse_size(Text digits, size_t base, size_t *size) {
    *size = 0;
    for (size_t i = 0; i < digits.size; i++) {
        int c = tolower((unsigned char)digits.data[i]);
        if (base == 16 ? !isxdigit(c) : !isdigit(c))
            return false;
        *size = MIN(*size * base + (size_t)(c <= '9' ? c - '0' : c - 'a' + 10), HTTP_MAX_BODY + 1);
    }
    return digits.size > 0;
}

static bool body_too_large(Refusal *refusal) {
    return REFUSE(refusal, 413, "the request's body is larger than %d MB", HTTP_MAX_BODY >> 20);
}

// ---- The head

// In the head, a line may end without the CR, as when someone types it.
static Text cut_line(Text *text) {
    Text line = text_cut(text, '\n');
    line.size -= line.size > 0 && line.data[line.size - 1] == '\r';
    return line;
}

Text skip_line_breaks(Text text) {
    while (text.size > 0 && (text.data[0] == '\r' || text.data[0] == '\n'))
        text = text_skip(text, 1);
    return text;
}

bool find_head(Text input, size_t *size, Refusal *refusal) {
    Text rest = skip_line_breaks((Text){input.data, MIN(input.size, HTTP_MAX_HEAD)});
    *size = 0;
    // A TLS handshake has no empty line, so its client would wait for the timeout.
    if (rest.size > 0 && !is_token((Text){rest.data, 1}))
        return REFUSE(refusal, 400, "this is not an HTTP request; use http://, not https://");
    while (memchr(rest.data, '\n', rest.size))
        if (cut_line(&rest).size == 0) {
            *size = (size_t)(rest.data - input.data);
            return true;
        }
    return input.size < HTTP_MAX_HEAD ||
           REFUSE(refusal, 431, "the request's headers are larger than %d KB", HTTP_MAX_HEAD >> 10);
}

// A proxy may send a whole URL. Its host then counts instead of the Host header.
static Text cut_authority(Text *target) {
    size_t start = strlen("http://"), end = start;
    if (!matches((Text){target->data, MIN(target->size, start)}, "http://"))
        return (Text){NULL, 0};
    while (end < target->size && target->data[end] != '/')
        end++;
    Text authority = {target->data + start, end - start};
    *target = end < target->size ? text_skip(*target, end) : text_of("/");
    return authority;
}

static bool parse_request_line(Text line, RequestHead *head, Text *authority, Refusal *refusal) {
    Text version = line;
    head->method = text_cut(&version, ' ');
    Text target = text_cut(&version, ' ');
    if (has_control(line) || !is_token(head->method) || !text_starts_with(version, "HTTP/"))
        return REFUSE(refusal, 400, "the request line is not of the form METHOD /path HTTP/1.1");
    head->is_http_1_0 = text_is(version, "HTTP/1.0");
    if (!head->is_http_1_0 && !text_is(version, "HTTP/1.1"))
        return REFUSE(refusal, 400, "\"%.*s\" is not supported; use HTTP/1.1", TEXT_ARGS(version));
    head->path = text_cut(&target, '?');
    *authority = cut_authority(&head->path);
    head->is_for_anthropic =
        text_starts_with(head->path, "/v1/messages") || text_starts_with(head->path, "/messages");
    return text_starts_with(head->path, "/") || text_is(head->path, "*") ||
           REFUSE(refusal, 400, "the request's path does not start with /");
}

// The headers that matter only while the head is parsed.
typedef struct {
    Text length, coding;
    bool close, keep_alive;
} Framing;

static bool parse_header(Text line, RequestHead *head, Framing *framing, Refusal *refusal) {
    Text value = line, name = text_cut(&value, ':');
    if (name.size == line.size || !is_token(name))
        return REFUSE(refusal, 400, "a header line is not of the form Name: value");
    if (has_control(value))
        return REFUSE(refusal, 400, "the header %.*s holds a control character", TEXT_ARGS(name));
    value = text_strip(value);
    const struct {
        const char *name;
        Text *field;
    } kept[] = {
        {"host", &head->host},
        {"origin", &head->origin},
        {"authorization", &head->authorization},
        {"x-api-key", &head->api_key},
        {"access-control-request-headers", &head->requested_headers},
        {"content-length", &framing->length},
        {"transfer-encoding", &framing->coding},
    };
    for (size_t i = 0; i < COUNT(kept); i++)
        if (matches(name, kept[i].name)) {
            if (kept[i].field->data) // a proxy and this server might each take a different copy
                return REFUSE(refusal, 400, "the header %.*s is given twice", TEXT_ARGS(name));
            *kept[i].field = value;
        }
    if (matches(name, "connection")) {
        framing->close |= list_has(value, "close");
        framing->keep_alive |= list_has(value, "keep-alive");
    }
    head->is_for_anthropic |= matches(name, "anthropic-version");
    if (matches(name, "expect") && !head->is_http_1_0)
        head->expects_continue |= matches(value, "100-continue");
    if (matches(name, "content-encoding") && value.size > 0 && !matches(value, "identity"))
        return REFUSE(refusal, 415, "Content-Encoding '%.*s' is not supported", TEXT_ARGS(value));
    return true;
}

static bool settle_framing(const Framing *framing, RequestHead *head, Refusal *refusal) {
    head->keep_alive = !framing->close && (framing->keep_alive || !head->is_http_1_0);
    head->chunked = framing->coding.data != NULL;
    if (head->chunked && framing->length.data)
        return REFUSE(refusal, 400, "a request may not have Content-Length and Transfer-Encoding");
    if (head->chunked && (head->is_http_1_0 || !matches(framing->coding, "chunked")))
        return REFUSE(refusal, 400, "Transfer-Encoding can only be chunked, and needs HTTP/1.1");
    if (framing->length.data && !parse_size(framing->length, 10, &head->content_length))
        return REFUSE(refusal, 400, "Content-Length '%.*s' is not a number of bytes",
                      TEXT_ARGS(framing->length));
    return head->content_length <= HTTP_MAX_BODY || body_too_large(refusal);
}

bool parse_head(Text text, RequestHead *head, Refusal *refusal) {
    Framing framing = {0};
    Text authority, rest = skip_line_breaks(text);
    *head = (RequestHead){0};
    if (!parse_request_line(cut_line(&rest), head, &authority, refusal))
        return false;
    for (Text line = cut_line(&rest); line.size > 0; line = cut_line(&rest))
        if (!parse_header(line, head, &framing, refusal))
            return false;
    if (!head->host.data && !head->is_http_1_0)
        return REFUSE(refusal, 400, "an HTTP/1.1 request needs a Host header");
    if (authority.data)
        head->host = authority;
    return settle_framing(&framing, head, refusal);
}

// ---- The body

BodyParser start_body(const RequestHead *head) {
    BodyState state = head->chunked ? BODY_CHUNK_SIZE : has_body(head) ? BODY_DATA : BODY_DONE;
    return (BodyParser){.state = state, .chunked = head->chunked, .left = head->content_length};
}

static bool take_data(BodyParser *body, Text *input, Refusal *refusal) {
    Text data = {input->data, MIN(input->size, body->left)};
    if (!buffer_add(&body->content, data, &refusal->error))
        return REFUSE(refusal, 503, "there is no memory for the request's body");
    *input = text_skip(*input, data.size);
    body->left -= data.size;
    if (body->left == 0)
        body->state = body->chunked ? BODY_CHUNK_END : BODY_DONE;
    return true;
}

static bool take_chunk_size(BodyParser *body, Text line, Refusal *refusal) {
    Text extension = line, digits = text_strip(text_cut(&extension, ';'));
    if (!parse_size(digits, 16, &body->left))
        return REFUSE(refusal, 400, "a chunk's size is not a hexadecimal number");
    body->ignored += line.size - MIN(digits.size, 16);
    body->state = body->left > 0 ? BODY_DATA : BODY_TRAILER;
    return body->left <= HTTP_MAX_BODY - body->content.size || body_too_large(refusal);
}

// The line has lost its LF. It must have the CR: proxies differ on what a bare LF means here.
static bool take_line(BodyParser *body, Text line, Refusal *refusal) {
    bool has_cr = line.size > 0 && line.data[line.size - 1] == '\r';
    line.size -= has_cr;
    if (!has_cr || has_control(line))
        return REFUSE(refusal, 400, "a line of the chunked body does not end with CR LF");
    if (body->state == BODY_CHUNK_SIZE)
        return take_chunk_size(body, line, refusal);
    if (body->state == BODY_CHUNK_END) {
        body->state = BODY_CHUNK_SIZE;
        return line.size == 0 || REFUSE(refusal, 400, "a chunk is longer than its size says");
    }
    body->ignored += line.size;
    body->state = line.size > 0 ? BODY_TRAILER : BODY_DONE;
    return true;
}

bool parse_body(BodyParser *body, Text *input, Refusal *refusal) {
    while (body->state != BODY_DONE && input->size > 0) {
        bool is_data = body->state == BODY_DATA;
        if (!is_data && !memchr(input->data, '\n', MIN(input->size, MAX_CHUNK_LINE)))
            return input->size < MAX_CHUNK_LINE ||
                   REFUSE(refusal, 400, "a line of the chunked body is too long");
        if (is_data ? !take_data(body, input, refusal)
                    : !take_line(body, text_cut(input, '\n'), refusal))
            return false;
        if (body->ignored > HTTP_MAX_HEAD)
            return REFUSE(refusal, 431, "the chunk extensions and trailers are larger than %d KB",
                          HTTP_MAX_HEAD >> 10);
    }
    return true;
}
