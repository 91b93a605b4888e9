#include "internal.h"

#include "apps/common/console.h"

#include <errno.h>

// After the body, curl writes this mark, the HTTP status, the last URL and any redirect.
#define REPORT_MARK " bitrun-report:"
enum { MAX_REPORT = 1 << 14 }; // a CDN's signed URL has one or two thousand bytes

// The token goes through stdin, where `ps` does not show it. A .curlrc could log it, or add a URL
// that would get it too, so that file is then not read. Over plain http, a proxy would see it.
static bool start_curl(CurlRequest r, Child *curl) {
    static const char report[] = REPORT_MARK "%{http_code} %{url_effective} %{redirect_url}";
    char offset[24], header[MAX_PATH_BYTES] = "";
    bool has_token = r.token && *r.token;
    snprintf(offset, sizeof offset, "%llu", (unsigned long long)r.start);
    // clang-format off
    const char *arguments[48] = {
        "curl", has_token ? "--disable" : "--globoff", // --disable counts only in this place
        is_quiet() || r.is_head ? "--silent" : "--progress-bar", "--globoff",
        has_token || r.is_head ? "--no-location" : "--location",
        "--continue-at", offset, "--connect-timeout", "30", "--speed-time", "60",
        "--write-out", report,
        // A .curlrc is read for its proxy and certificates. These undo the settings in it that
        // would put anything but the body on stdout, or send the body elsewhere.
        "--no-include", "--no-remote-name-all", "--no-remote-header-name", "--no-compressed",
        "--dump-header", NULL_DEVICE, "--retry", "0", "--max-time", "0", "--max-filesize", "0",
    };
    // clang-format on
    const char **end = arguments;
    while (*end)
        end++;
    if (r.is_head)
        *end++ = "--head";
    if (has_token) {
        snprintf(header, sizeof header, "Authorization: Bearer %s\n", r.token);
        *end++ = "--header";
        *end++ = "@-";
    }
    if (has_token && text_starts_with(text_of(r.url), "http:")) {
        *end++ = "--noproxy";
        *end++ = "*";
    }
    *end++ = "--url"; // last, because curl decides at a URL where its body goes
    *end = r.url;
    return child_start(curl, arguments, text_of(header));
}

// Leaves out the name and password that a URL may hold.
static void take_host(Transfer *transfer, const char *url) {
    const char *scheme_end = strstr(url, "://"), *host = scheme_end ? scheme_end + 3 : url;
    const char *end = host + strcspn(host, "/?# "), *at = memchr(host, '@', end - host);
    host = at ? at + 1 : host;
    snprintf(transfer->host, sizeof transfer->host, "%.*s", (int)(end - host), host);
}

// `tail` is the end of curl's output, with a terminator. Returns how many of its bytes are body:
// all of them, if curl was killed before its report.
static size_t take_report(Transfer *transfer, const char *tail, size_t size) {
    for (size_t start = size; start-- > 0;) {
        if (!text_starts_with((Text){tail + start, size - start}, REPORT_MARK))
            continue;
        char *url;
        transfer->http = (int)strtol(tail + start + strlen(REPORT_MARK), &url, 10);
        if (strstr(url, "://"))
            take_host(transfer, url);
        const char *space = strrchr(url, ' ');
        if (space && strlen(space) <= sizeof transfer->location)
            snprintf(transfer->location, sizeof transfer->location, "%s", space + 1);
        return start;
    }
    return size;
}

// The last MAX_REPORT bytes are always held back, because they may be the report.
static void read_output(FILE *from, Receiver *receive, void *user, Transfer *transfer) {
    char bytes[4 * MAX_REPORT + 1];
    size_t held = 0, got;
    while ((got = fread(bytes + held, 1, sizeof bytes - 1 - held, from)) > 0) {
        size_t total = held + got;
        held = MIN(total, MAX_REPORT);
        if (!receive(user, bytes, total - held))
            return;
        memmove(bytes, bytes + total - held, held);
    }
    bytes[held] = 0;
    receive(user, bytes, take_report(transfer, bytes, held));
}

bool curl_run(CurlRequest request, Receiver *receive, void *user, Transfer *transfer,
              Error *error) {
    *transfer = (Transfer){.status = CHILD_NOT_FOUND};
    take_host(transfer, request.url);
    Child curl;
    if (!start_curl(request, &curl))
        return errno == ENOENT || FAIL(error, "cannot start curl: %s", strerror(errno));
    read_output(curl.output, receive, user, transfer);
    transfer->status = child_finish(&curl);
    return true;
}

// The HTTP statuses are those that huggingface_hub tries again.
bool is_transient(const Transfer *transfer) {
    // HTTP/2, a short body, a timeout, the TLS handshake, no reply, send, receive, an HTTP/2 stream
    static const int dropped[] = {16, 18, 28, 35, 52, 55, 56, 92};
    int http = transfer->http;
    for (size_t i = 0; i < COUNT(dropped); i++)
        if (transfer->status == dropped[i] && http < 400)
            return true;
    return http == 408 || http == 429 || http == 500 || (http >= 502 && http <= 504);
}
