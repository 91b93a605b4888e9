// What the headers of a response say about a file. The X- headers are those of huggingface_hub.
#include "internal.h"

#include <ctype.h>

static void take_sha256(const char *etag, char digits[SHA256_DIGITS + 1]) {
    etag += text_starts_with(text_of(etag), "W/") ? 2 : 0;
    etag += *etag == '"';
    if (strspn(etag, "0123456789abcdef") == SHA256_DIGITS && strchr("\"", etag[SHA256_DIGITS]))
        snprintf(digits, SHA256_DIGITS + 1, "%.64s", etag);
}

// Returns 0 for anything but a number below 10^18.
static uint64_t size_in(const char *value) {
    size_t digits = strspn(value, "0123456789");
    return digits <= 18 && !value[digits] ? strtoull(value, NULL, 10) : 0;
}

static void take_header(Headers *h, const char *name, const char *value) {
    bool is_etag = strcmp(name, "etag") == 0;
    if (is_etag)
        take_sha256(value, h->etag_sha256);
    if (is_etag || (strcmp(name, "last-modified") == 0 && !h->version[0]))
        sha256_of_text(text_of(value), h->version);
    if (strcmp(name, "x-linked-etag") == 0)
        take_sha256(value, h->linked_sha256);
    if (strcmp(name, "x-linked-size") == 0)
        h->linked_size = size_in(value);
    if (strcmp(name, "content-length") == 0)
        h->size = size_in(value);
    if (strcmp(name, "x-error-code") == 0)
        snprintf(h->error_code, sizeof h->error_code, "%.31s", value);
}

// A proxy's response may come before the server's, so each status line starts afresh.
Headers parse_headers(const char *text) {
    Headers h = {0};
    for (; *text; text += strspn(text, "\r\n")) {
        char line[512], name[32], value[256];
        size_t size = strcspn(text, "\r\n");
        snprintf(line, sizeof line, "%.*s", (int)MIN(size, sizeof line - 1), text);
        text += size;
        if (text_starts_with(text_of(line), "HTTP/"))
            h = (Headers){0};
        if (sscanf(line, "%31[^:]: %255[^\n]", name, value) < 2)
            continue;
        for (char *c = name; *c; c++)
            *c = (char)tolower((uint8_t)*c);
        for (size_t end = strlen(value); end > 0 && strchr(" \t", value[end - 1]);)
            value[--end] = 0;
        take_header(&h, name, value);
    }
    return h;
}
