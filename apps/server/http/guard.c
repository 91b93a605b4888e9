#include "parser.h"

static bool is_made_of(Text text, const char *characters) {
    for (size_t i = 0; i < text.size; i++)
        if (!text.data[i] || !strchr(characters, text.data[i]))
            return false;
    return text.size > 0;
}

// ---- Hosts and origins

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

// Takes the port off "name:port" or "[address]:port".
static Text without_port(Text authority) {
    size_t end = authority.size;
    while (end > 0 && is_made_of((Text){authority.data + end - 1, 1}, DIGITS))
        end--;
    return end > 0 && authority.data[end - 1] == ':' ? (Text){authority.data, end - 1} : authority;
}

static bool is_ipv4(Text name) {
    for (int i = 0; i < 3; i++)
        if (!is_made_of(text_cut(&name, '.'), DIGITS))
            return false;
    return is_made_of(name, DIGITS);
}

static bool is_ipv6(Text name) {
    return name.size > 2 && name.data[0] == '[' && name.data[name.size - 1] == ']' &&
           is_made_of((Text){name.data + 1, name.size - 2}, DIGITS "abcdefABCDEF:.");
}

// In DNS rebinding, a foreign site points its own name at this machine. These names are not in the
// public DNS, so no site can own one.
static bool is_local_name(Text name) {
    size_t suffix = strlen(".local");
    bool is_mdns = name.size > suffix && matches(text_skip(name, name.size - suffix), ".local") &&
                   is_made_of(name, LETTERS DIGITS "-_.");
    return is_mdns || is_ipv4(name) || is_ipv6(name) || matches(name, "localhost") ||
           matches(name, "host.docker.internal");
}

static bool is_allowed_host(const HttpOptions *options, Text name) {
    for (const char *const *host = options->hosts; host && *host; host++)
        if (matches(name, *host))
            return true;
    return is_local_name(name);
}

static bool is_loopback_name(Text name) {
    return matches(name, "localhost") || matches(name, "[::1]") ||
           (is_ipv4(name) && text_starts_with(name, "127."));
}

// The page's own origin is https if a proxy in front of the server adds TLS.
static bool is_own_or_loopback(Text origin, Text host) {
    Text scheme = text_cut(&origin, ':');
    if (!(matches(scheme, "http") || matches(scheme, "https")) || !text_starts_with(origin, "//"))
        return false;
    Text authority = text_skip(origin, 2);
    return (host.size > 0 && text_matches(authority, host)) ||
           is_loopback_name(without_port(authority));
}

bool guard_allows_origin(const HttpOptions *options, const RequestHead *head) {
    if (!head->origin.data)
        return false;
    for (const char *const *origin = options->origins; origin && *origin; origin++)
        if (strcmp(*origin, "*") == 0 || matches(head->origin, *origin))
            return true;
    return is_own_or_loopback(head->origin, head->host);
}

// ---- Keys

// Takes the same time wherever the two differ, so that timing reveals nothing. `key` is not empty.
static bool equals_key(Text given, Text key) {
    volatile unsigned difference = given.size != key.size;
    for (size_t i = 0; i < given.size; i++)
        difference |= (unsigned char)(given.data[i] ^ key.data[i % key.size]);
    return difference == 0;
}

static Text bearer_token(Text authorization) {
    bool is_bearer = authorization.data && matches(text_cut(&authorization, ' '), "bearer");
    return is_bearer ? text_strip(authorization) : text_of("");
}

int guard_find_key(const HttpOptions *options, const RequestHead *head) {
    int found = -1;
    for (int i = 0; options->keys && options->keys[i]; i++)
        if (equals_key(bearer_token(head->authorization), text_of(options->keys[i])) ||
            equals_key(head->api_key, text_of(options->keys[i])))
            found = i;
    return found;
}

static bool needs_key(const HttpOptions *options, const RequestHead *head) {
    for (const char *const *path = options->open_paths; path && *path; path++)
        if (text_is(head->path, *path))
            return false;
    return options->keys && !text_is(head->method, "OPTIONS");
}

// ---- Admitting a request

bool guard_admit(const HttpOptions *options, const RequestHead *head, Refusal *refusal) {
    // Only HTTP/1.0 may lack a Host, and no browser leaves it out.
    if (!options->keys && head->host.data && !is_allowed_host(options, without_port(head->host)))
        return REFUSE(refusal, 403,
                      "the Host '%.*s' is not allowed: use localhost or an IP address, or start "
                      "the server with --allow-host or --api-key",
                      TEXT_ARGS(head->host));
    if (head->origin.data && !guard_allows_origin(options, head))
        return REFUSE(refusal, 403,
                      "the Origin '%.*s' is not allowed: name it with --allow-origin when "
                      "starting the server",
                      TEXT_ARGS(head->origin));
    if (!needs_key(options, head) || guard_find_key(options, head) >= 0)
        return true;
    if (bearer_token(head->authorization).size > 0 || head->api_key.size > 0)
        return REFUSE(refusal, 401, "the API key is not the server's --api-key");
    return REFUSE(refusal, 401,
                  "an API key is needed: send the server's --api-key in the header "
                  "'Authorization: Bearer KEY' or 'x-api-key: KEY'");
}

// Browsers send "null" for a page that was opened from a file.
static bool is_origin(const char *origin) {
    const char *separator = strstr(origin, "://");
    if (!separator)
        return strcmp(origin, "*") == 0 || strcmp(origin, "null") == 0;
    return separator > origin && is_made_of(text_of(separator + 3), LETTERS DIGITS "-_.:[]");
}

bool guard_check_options(const HttpOptions *options, Error *error) {
    for (const char *const *origin = options->origins; origin && *origin; origin++)
        if (!is_origin(*origin))
            return FAIL(error,
                        "--allow-origin takes * or one origin without a path, such as "
                        "https://example.com:3000, not '%.80s'",
                        *origin);
    for (const char *const *host = options->hosts; host && *host; host++)
        if (!is_made_of(text_of(*host), LETTERS DIGITS "-_."))
            return FAIL(error,
                        "--allow-host takes one name without a port, such as raspberrypi, not "
                        "'%.80s'",
                        *host);
    return true;
}
