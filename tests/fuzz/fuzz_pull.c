// libFuzzer: one text, as what `pull` is given, and as the headers of a response.
#include "apps/common/models/internal.h"

#define MIRROR "http://127.0.0.1:1/mirror"

static void require(bool holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "not so: %s\n", what);
        abort();
    }
}

static void check_source(const char *text) {
    Listing l, again;
    Error error = {""};
    if (!parse_source(text, MIRROR, &l, &error)) {
        require(error.message[0] && !strchr(error.message, '\n'), "a failure has one line");
        return;
    }
    require(!strchr("/.-", l.name[0]) && !strstr(l.name, "/.") && !strpbrk(l.name, "\\:\n"),
            "the name stays in the folder, and is no option");
    require(is_safe_name(l.name), "the name can be looked up");
    require(is_url(l.url) && !strpbrk(l.url, " \"\\\r\n"), "curl gets one URL");
    require(!strchr(l.name, '/') || is_below(l.url, MIRROR), "a file of the hub comes from there");
    if (strchr(l.name, '/') && parse_source(l.url, MIRROR, &again, &error))
        require(strcmp(l.name, again.name) == 0, "its URL gives the same name");
}

static void check_channel(const char *url) {
    if (!is_private_channel(url) || text_starts_with(text_of(url), "https://"))
        return;
    const char *host = url + strlen("http://");
    require(strcspn(host, "@?#\\") >= strcspn(host, "/"), "no other host hides behind loopback");
}

static bool is_hash_or_empty(const char *digits) {
    return !*digits || strspn(digits, "0123456789abcdef") == SHA256_DIGITS;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = calloc(size + 1, 1);
    require(text, "there is memory");
    memcpy(text, data, size);
    check_source(text);
    check_channel(text);
    Headers h = parse_headers(text);
    require(is_hash_or_empty(h.linked_sha256) && is_hash_or_empty(h.etag_sha256) &&
                is_hash_or_empty(h.version),
            "a hash is hexadecimal, and so can be part of a file's name");
    require(MAX(h.size, h.linked_size) < UINT64_MAX / 2, "a size can be doubled");
    free(text);
    return 0;
}
