// The variables, files and headers here are those of Hugging Face's own huggingface_hub.
#include "internal.h"

#include "base/buffer.h"
#include "base/platform.h"

enum { MAX_REDIRECTS = 10, MAX_HEADER_BYTES = 1 << 20, MAX_TOKEN_BYTES = 4000 };

void hub_address(char hub[MAX_PATH_BYTES]) {
    if (!read_environment("HF_ENDPOINT", hub))
        snprintf(hub, MAX_PATH_BYTES, HUB);
    for (size_t end = strlen(hub); end > 0 && hub[end - 1] == '/';)
        hub[--end] = 0;
}

// ---- The token

// `hf auth login` writes this file.
static FILE *open_token_file(void) {
    static const char *const places[][2] = {
        {"HF_TOKEN_PATH", ""},
        {"HF_HOME", "/token"},
        {"XDG_CACHE_HOME", "/huggingface/token"},
#ifdef _WIN32
        {"USERPROFILE", "/.cache/huggingface/token"},
#else
        {"HOME", "/.cache/huggingface/token"},
#endif
    };
    char value[MAX_PATH_BYTES], path[MAX_PATH_BYTES];
    for (size_t i = 0; i < COUNT(places); i++)
        if (read_environment(places[i][0], value))
            return FORMAT_PATH(path, &(Error){""}, "%s%s", value, places[i][1])
                       ? stream_open(path, "rb")
                       : NULL;
    return NULL;
}

static void read_token(char text[MAX_PATH_BYTES]) {
    if (read_environment("HF_TOKEN", text) || read_environment("HUGGING_FACE_HUB_TOKEN", text))
        return;
    FILE *file = open_token_file();
    text[file ? fread(text, 1, MAX_PATH_BYTES - 1, file) : 0] = 0;
    if (file)
        fclose(file);
}

static bool is_token_disabled(void) {
    char value[MAX_PATH_BYTES];
    return read_environment("HF_HUB_DISABLE_IMPLICIT_TOKEN", value) &&
           text_is_among(text_of(value), "1 ON On on YES Yes yes TRUE True true");
}

bool token_for(const char *url, char token[MAX_PATH_BYTES], Error *error) {
    static const char blanks[] = " \t\r\n";
    char hub[MAX_PATH_BYTES], text[MAX_PATH_BYTES] = "";
    hub_address(hub);
    if (is_below(url, hub) && is_private_channel(url) && !is_token_disabled())
        read_token(text);
    const char *start = text + strspn(text, blanks);
    int size = (int)strcspn(start, blanks);
    snprintf(token, MAX_PATH_BYTES, "%.*s", size, start);
    // A second line would become a header of its own.
    return (size <= MAX_TOKEN_BYTES && !start[size + strspn(start + size, blanks)]) ||
           FAIL(error, "HF_TOKEN, or the file of `hf auth login`, holds more than a token");
}

// ---- Asking for a file

static bool add_to_headers(void *user, const char *bytes, size_t size) {
    Buffer *headers = user;
    write_text(headers, (Text){bytes, size});
    return headers->size < MAX_HEADER_BYTES;
}

// Only the hub's own ETag is a sha256. That of its storage has the same form, but is another hash.
static void take_headers(RemoteFile *file, const Headers *h, bool is_hub) {
    bool has_file = file->transfer.http == 200;
    const char *sha256 = h->linked_sha256;
    if (!*sha256 && is_hub && has_file)
        sha256 = h->etag_sha256;
    if (!file->sha256[0])
        snprintf(file->sha256, sizeof file->sha256, "%s", sha256);
    if (file->bytes == 0)
        file->bytes = h->linked_size > 0 || !has_file ? h->linked_size : h->size;
    snprintf(file->version, sizeof file->version, "%s", has_file ? h->version : "");
    snprintf(file->error_code, sizeof file->error_code, "%s", h->error_code);
}

static bool ask_once(RemoteFile *file, bool is_hub, Error *error) {
    Buffer text = {0};
    CurlRequest request = {file->url, file->token, .is_head = true};
    bool ok = curl_run(request, add_to_headers, &text, &file->transfer, error) &&
              (!text.failed || out_of_memory(error));
    Headers headers = parse_headers(ok ? written(&text).data : "");
    take_headers(file, &headers, is_hub);
    free(text.data);
    return ok;
}

bool find_remote_file(const char *url, const char *token, RemoteFile *file, Error *error) {
    char hub[MAX_PATH_BYTES];
    const Transfer *t = &file->transfer;
    hub_address(hub);
    *file = (RemoteFile){.token = token};
    snprintf(file->url, sizeof file->url, "%s", url);
    for (int i = 0; i <= MAX_REDIRECTS; i++) {
        if (!ask_once(file, is_below(file->url, hub), error))
            return false;
        if (t->http / 100 != 3)
            return true;
        if (!is_url(t->location))
            return FAIL(error, "%s redirects to something that is no http or https URL", t->host);
        memcpy(file->url, t->location, sizeof file->url);
        if (is_below(file->url, hub))
            continue;
        file->token = "";
        if (file->sha256[0]) // the storage has nothing to add
            return true;
    }
    return FAIL(error, "%s redirects more than %d times", t->host, MAX_REDIRECTS);
}

const char *explain_refusal(const RemoteFile *file) {
    const char *code = file->error_code;
    char hub[MAX_PATH_BYTES];
    hub_address(hub);
    if (!is_below(file->url, hub) || file->transfer.http < 400)
        return NULL;
    if (strcmp(code, "EntryNotFound") == 0)
        return "the repository has no such file";
    if (strcmp(code, "RevisionNotFound") == 0)
        return "the repository has no such revision";
    bool is_gated = strcmp(code, "GatedRepo") == 0, is_unknown = strcmp(code, "RepoNotFound") == 0;
    if (!is_gated && !is_unknown && file->transfer.http != 401)
        return NULL;
    if (!is_private_channel(hub))
        return "the repository is missing, private or gated, and no token is sent to an "
               "HF_ENDPOINT without https";
    if (is_gated)
        return *file->token ? "the repository is gated, and your token has no access; accept its "
                              "terms on its page, and let the token read gated repositories"
                            : "the repository is gated; accept its terms on its page, and set "
                              "HF_TOKEN or run `hf auth login`";
    if (!*file->token)
        return "there is no such repository, or it is private and needs HF_TOKEN";
    return is_unknown ? "there is no such repository, or your token cannot read it"
                      : "the hub refuses your token; check HF_TOKEN, or run `hf auth login`";
}
