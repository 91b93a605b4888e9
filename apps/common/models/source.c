// What `pull` is given, as a local name and a URL. Nothing here touches a file or the network.
#include "internal.h"

#define UNRESERVED "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

enum { MAX_STEM = 64, TAG_DIGITS = 12 }; // the parts of the name that a plain URL gets

// Returns the rest of the text, or NULL if it does not begin so.
static const char *after(const char *text, const char *start) {
    return text_starts_with(text_of(text), start) ? text + strlen(start) : NULL;
}

static const char *after_scheme(const char *url) {
    return after(url, "https://") ? after(url, "https://") : after(url, "http://");
}

static bool has_none_of(const char *text, const char *forbidden) {
    for (; *text; text++)
        if ((uint8_t)*text < ' ' || *text == 0x7f || strchr(forbidden, *text))
            return false;
    return true;
}

bool is_url(const char *text) {
    const char *host = after_scheme(text);
    return host && strcspn(host, "/?#") > 0 && has_none_of(text, " \"\\");
}

bool is_private_channel(const char *url) {
    static const char *const loopback[] = {"http://127.0.0.1", "http://localhost", "http://[::1]"};
    for (size_t i = 0; i < COUNT(loopback); i++) {
        const char *rest = after(url, loopback[i]);
        if (rest && *rest == ':')
            rest += 1 + strspn(rest + 1, "0123456789");
        if (rest && (!*rest || *rest == '/'))
            return true;
    }
    return after(url, "https://") != NULL;
}

bool is_below(const char *url, const char *base) {
    const char *rest = after(url, base);
    return rest && *rest == '/';
}

// Windows drops a dot or a space at the end of a part, which would make two names one.
bool is_safe_name(const char *name) {
    for (const char *part = name;;) {
        size_t size = strcspn(part, "/");
        if (size == 0 || *part == '.' || strchr(". ", part[size - 1]))
            return false;
        if (!part[size])
            return *name != '-' && has_none_of(name, "\\:*?\"<>|");
        part += size + 1;
    }
}

// ---- A file on the hub

// `to` needs room for three times the path.
static void percent_encode(const char *path, char *to) {
    for (*to = 0; *path; path++)
        to += snprintf(to, 4, strchr(UNRESERVED "/", *path) ? "%c" : "%%%02X", (uint8_t)*path);
}

// Works in place. %00 stays as it is.
static void percent_decode(char *text) {
    char *to = text;
    for (; *text; to++) {
        bool is_escape = *text == '%' && strspn(text + 1, "0123456789abcdefABCDEF") >= 2;
        long byte = is_escape ? strtol((char[]){text[1], text[2], 0}, NULL, 16) : 0;
        *to = (char)(byte ? byte : *text);
        text += byte ? 3 : 1;
    }
    *to = 0;
}

// These parts of the hub have an owner and a repository after their own name.
static bool is_beside_models(const char *path) {
    return after(path, "datasets/") || after(path, "spaces/");
}

// OWNER/REPO[@REVISION]/FILE.gguf. A revision stays encoded as in a URL: refs%2Fpr%2F1.
static bool parse_hub_name(const char *name, const char *hub, Listing *l) {
    int owner = (int)strspn(name, UNRESERVED);
    if (!is_safe_name(name) || is_beside_models(name) || name[owner] != '/' ||
        strlen(name) >= sizeof l->name)
        return false;
    int repo = owner + 1 + (int)strspn(name + owner + 1, UNRESERVED);
    const char *file = name + repo;
    Text revision = text_of("main");
    if (*file == '@') {
        revision = (Text){file + 1, strspn(file + 1, UNRESERVED "%+")};
        file += 1 + revision.size;
    }
    int bare = size_without_ending(file);
    if (repo == owner + 1 || revision.size == 0 || strchr(".%", *revision.data) || *file != '/' ||
        !file[bare])
        return false;
    int folder = text_is(revision, "main") ? repo : (int)(file - name);
    char encoded[3 * sizeof l->name];
    percent_encode(file, encoded);
    snprintf(l->name, sizeof l->name, "%.*s%.*s", folder, name, bare, file);
    return is_safe_name(l->name) &&
           snprintf(l->url, sizeof l->url, "%s/%.*s/resolve/%.*s%s", hub, repo, name,
                    (int)revision.size, revision.data, encoded) < (int)sizeof l->url;
}

// Returns what follows the hub's address, or NULL for any other URL.
static const char *path_on_hub(const char *url, const char *hub) {
    static const char *const hosts[] = {"huggingface.co/", "www.huggingface.co/", "hf.co/"};
    for (size_t i = 0; i < COUNT(hosts); i++)
        if (after(after_scheme(url), hosts[i]))
            return after(after_scheme(url), hosts[i]);
    return is_below(url, hub) ? url + strlen(hub) + 1 : NULL;
}

// OWNER/REPO/resolve/REVISION/FILE.gguf?QUERY; the file's page has blob in place of resolve.
static bool parse_hub_path(const char *path, const char *hub, Listing *l) {
    char owner[100], repo[100], kind[8], revision[100], file[1024], name[MAX_PATH_BYTES];
    if (sscanf(path, "%99[^/]/%99[^/]/%7[^/]/%99[^/]/%1023[^?#]", owner, repo, kind, revision,
               file) < 5 ||
        (strcmp(kind, "resolve") != 0 && strcmp(kind, "blob") != 0))
        return false;
    percent_decode(file);
    snprintf(name, sizeof name, "%s/%s@%s/%s", owner, repo, revision, file);
    return parse_hub_name(name, hub, l);
}

// ---- Any other URL

// The name ends with a hash of the URL, so that two files called model.gguf stay apart.
static bool parse_plain_url(const char *url, Listing *l) {
    char stem[sizeof l->url], tag[SHA256_DIGITS + 1];
    size_t size = strcspn(url, "#");
    if (size >= sizeof l->url)
        return false;
    snprintf(l->url, sizeof l->url, "%.*s", (int)size, url);
    snprintf(stem, sizeof stem, "%.*s", (int)strcspn(url, "?#"), url);
    const char *file = file_name(stem) + strspn(file_name(stem), ".-");
    int kept = MIN((int)strspn(file, UNRESERVED), MIN(size_without_ending(file), MAX_STEM));
    sha256_of_text(text_of(l->url), tag);
    snprintf(l->name, sizeof l->name, "%.*s-%.*s", kept ? kept : MAX_STEM, kept ? file : "model",
             TAG_DIGITS, tag);
    return true;
}

bool parse_source(const char *text, const char *hub, Listing *l, Error *error) {
    *l = (Listing){.is_unlisted = true};
    if (!strstr(text, "://"))
        return parse_hub_name(text, hub, l) ||
               FAIL(error, "\"%.*s\" is not of the form OWNER/REPO/FILE.gguf",
                    TEXT_ARGS(text_of(text)));
    if (!is_url(text))
        return FAIL(error, "a URL must begin with https:// or http://, and hold no spaces, quotes "
                           "or backslashes");
    const char *path = path_on_hub(text, hub);
    if (path && !is_beside_models(path))
        return parse_hub_path(path, hub, l) ||
               FAIL(error, "that URL is on the hub, but is not OWNER/REPO/blob/REVISION/FILE.gguf; "
                           "copy the link of one file under \"Files and versions\"");
    return parse_plain_url(text, l) || FAIL(error, "the URL is too long");
}
