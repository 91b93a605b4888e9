// curl only carries the bytes. They pass through this file, which counts, hashes and writes them.
#include "internal.h"

#include "apps/common/console.h"

#include <errno.h>

#define UNVERIFIED ".unverified" // ends the name of a model that is not the listed file

enum { MAX_RETRIES = 4 }; // in a row without a new byte, after pauses of 1, 2, 4 and 8 seconds
enum { VERSION_DIGITS = 12 };

typedef enum {
    DONE,
    TRY_AGAIN,
    CANNOT_RESUME,
    WRONG_FILE, // the server offers something else, or what was there before is wrong
    FAILED,
} Outcome;

typedef struct {
    Listing *listing;
    const char *folder;
    char url[MAX_PATH_BYTES], target[MAX_PATH_BYTES];
    char token[MAX_PATH_BYTES];       // empty unless the hub gets one
    RemoteFile remote;                // what the server has said of an unlisted file
    char version[VERSION_DIGITS + 1]; // tells its versions apart, if it has no sha256
    bool has_received;                // whether any bytes have come in this run
    Error *error;
} Download;

typedef struct {
    char path[MAX_PATH_BYTES];
    FILE *file;
    Sha256 hash;          // of the whole file so far, whose size is hash.size
    bool is_gguf;         // this run wrote its first bytes, and they are GGUF's magic
    uint64_t listed_size; // 0 if it is unknown
    int write_errno;      // 0 unless a write has failed
} PartFile;

// `return END(FAILED, d, "format", ...)` records the cause.
#define END(outcome, d, ...) (set_error((d)->error, __VA_ARGS__), outcome)

static unsigned long long size_of(const PartFile *part) {
    return part->hash.size;
}

static bool has_listed_size(const PartFile *part) {
    return part->listed_size > 0 && size_of(part) == part->listed_size;
}

// A transfer ends once the part outgrows this. A model that replaces the listed one may be larger.
static unsigned long long size_limit(const PartFile *part) {
    if (part->listed_size == 0)
        return UINT64_MAX;
    return part->is_gguf ? 2 * part->listed_size : part->listed_size;
}

// ---- Files

static Sha256 hash_of_stream(FILE *file) {
    Sha256 hash = sha256_start();
    char bytes[1 << 14];
    for (size_t size; (size = fread(bytes, 1, sizeof bytes, file)) > 0;)
        sha256_add(&hash, bytes, size);
    return hash;
}

static bool is_listed_file(const Listing *listing, Sha256 hash) {
    char digits[SHA256_DIGITS + 1];
    sha256_digits(hash, digits);
    return strcmp(digits, listing->sha256) == 0;
}

static bool begins_like_gguf(FILE *file) {
    char magic[4];
    return fseek(file, 0, SEEK_SET) == 0 && fread(magic, sizeof magic, 1, file) == 1 &&
           memcmp(magic, "GGUF", sizeof magic) == 0;
}

static bool is_already_there(const Download *d) {
    const Listing *l = d->listing;
    FILE *file = stream_open(d->target, "rb");
    if (!file)
        return false;
    note_progress(false, "checking %s", l->name);
    bool is_right = l->sha256[0] ? is_listed_file(l, hash_of_stream(file))
                                 : l->bytes == 0 || l->bytes == bytes_left_in(file);
    fclose(file);
    if (is_right && !l->sha256[0])
        warn("warning: %s is already there, but without a sha256 it cannot be compared with the "
             "server's; `bitrun rm %s` lets it be fetched anew",
             d->target, l->name);
    else if (is_right)
        note("%s is already there", d->target);
    else
        warn("warning: %s is not the %s file, so the download will replace it", d->target,
             l->is_unlisted ? "server's" : "listed");
    return is_right;
}

static bool cannot_write(const Download *d, const char *path) {
    return FAIL(d->error, "cannot write %s: %s", path, strerror(errno));
}

// Truncates the part to its first kept.size bytes, whose hash is `kept`.
static bool cut_part(const Download *d, PartFile *part, Sha256 kept) {
    part->hash = kept;
    return truncate_stream(part->file, kept.size) || cannot_write(d, part->path);
}

// Without a hash or a version, nothing would show that a second transfer continues the same file.
static bool can_resume(const Download *d) {
    return d->listing->sha256[0] || d->version[0];
}

static bool open_part(const Download *d, PartFile *part, const char *kind) {
    *part = (PartFile){.listed_size = d->listing->bytes};
    if (!FORMAT_PATH(part->path, d->error, "%s%s%s%s.part", d->target, d->version[0] ? "." : "",
                     d->version, kind))
        return false;
    part->file = open_locked(part->path, false);
    if (!part->file && errno == EAGAIN) {
        note("waiting for another download of %s", d->listing->name);
        part->file = open_locked(part->path, true);
    }
    if (!part->file)
        return cannot_write(d, part->path);
    // This leaves the size as it is, but C requires a seek between a read and a write.
    if (cut_part(d, part, can_resume(d) ? hash_of_stream(part->file) : sha256_start()))
        return true;
    fclose(part->file);
    return false;
}

// ---- Transfers

static bool add_to_part(void *user, const char *bytes, size_t size) {
    PartFile *part = user;
    if (size_of(part) == 0)
        part->is_gguf = text_starts_with((Text){bytes, size}, "GGUF");
    if (fwrite(bytes, 1, size, part->file) < size || fflush(part->file) != 0) {
        part->write_errno = errno;
        return false;
    }
    sha256_add(&part->hash, bytes, size);
    return size_of(part) <= size_limit(part);
}

static Outcome judge_failure(const Download *d, unsigned long long size, const Transfer *t) {
    Outcome outcome = is_transient(t) ? TRY_AGAIN : FAILED;
    // A URL that the user has given may hold a password or a signature.
    const char *source = d->listing->is_unlisted ? d->listing->name : d->url;
    if (t->status == CHILD_NOT_FOUND)
        return END(FAILED, d, "curl is not installed; save %s as %s", source, d->target);
    if (t->status == CURL_BAD_OPTIONS)
        return END(FAILED, d, "curl refuses its options; is one in .curlrc wrong?");
    if (t->http >= 400)
        return END(outcome, d, "%s answered HTTP %d for %s", t->host, t->http, source);
    bool is_redirect = t->http / 100 == 3; // to t->host, which has then not answered
    if (t->http >= 200 && !is_redirect && d->listing->bytes == 0)
        return END(outcome, d, "interrupted at %llu bytes; run this again", size);
    if (t->http >= 200 && !is_redirect)
        return END(outcome, d, "interrupted at %llu of %llu bytes; run this again to resume", size,
                   (unsigned long long)d->listing->bytes);
    // A host that has sent bytes is not blocked, so the network may be down for a moment.
    outcome = d->has_received ? TRY_AGAIN : outcome;
    if (is_redirect)
        return END(outcome, d,
                   "cannot reach %s (curl error %d), to which the download is redirected; have "
                   "that host allowed, or name a mirror in HF_ENDPOINT",
                   t->host, t->status);
    return END(outcome, d, "cannot reach %s (curl error %d); %s",
               d->listing->is_unlisted ? t->host : d->url, t->status,
               d->token[0] ? "with a token, .curlrc is not read, but https_proxy is"
                           : "HF_ENDPOINT can name a mirror");
}

// DONE means that the part has all that the server offers.
static Outcome judge_transfer(const Download *d, const PartFile *part, const Transfer *t) {
    bool is_refused = t->http >= 400;
    if (part->write_errno != 0)
        return END(FAILED, d, "cannot write %s: %s", part->path, strerror(part->write_errno));
    if (size_of(part) > size_limit(part))
        return END(WRONG_FILE, d, "the server has more than %llu bytes", size_limit(part));
    if (t->http == 416 || (t->status == CURL_CANNOT_RESUME && !is_refused))
        return END(CANNOT_RESUME, d, "the server cannot resume");
    if (t->status == 0 && t->http == 200 && size_of(part) == 0)
        return END(FAILED, d, "curl passed on no bytes; does .curlrc set output or remote-name?");
    if (!is_refused && ((t->status == 0 && t->http / 100 != 3) || has_listed_size(part)))
        return DONE;
    return judge_failure(d, size_of(part), t);
}

static Outcome ask_server(Download *d, PartFile *unused) {
    (void)unused;
    const Transfer *t = &d->remote.transfer;
    if (!find_remote_file(d->url, d->token, &d->remote, d->error))
        return FAILED;
    const char *refusal = explain_refusal(&d->remote);
    if (refusal)
        return END(FAILED, d, "%s: %s", d->listing->name, refusal);
    // A URL that is signed for GET may refuse HEAD. If GET is refused too, that is reported.
    char hub[MAX_PATH_BYTES];
    hub_address(hub);
    bool is_get_only =
        (t->http == 403 && !is_below(d->remote.url, hub)) || t->http == 405 || t->http == 501;
    return is_get_only || (t->status == 0 && t->http < 400) ? DONE : judge_failure(d, 0, t);
}

// A publisher may drop a revision and keep the file, so this turns /resolve/REVISION/ into
// /resolve/main/. Returns false if the URL names no revision.
static bool unpin_url(Download *d) {
    enum { REVISION_DIGITS = 40 };
    char *resolve = strstr(d->url, "/resolve/");
    char *revision = resolve ? resolve + strlen("/resolve/") : NULL;
    if (!revision || strspn(revision, "0123456789abcdef") != REVISION_DIGITS)
        return false;
    char rest[MAX_PATH_BYTES];
    snprintf(rest, sizeof rest, "%s", revision + REVISION_DIGITS);
    snprintf(revision, sizeof d->url - (revision - d->url), "main%s", rest);
    note("the listed revision is gone; trying %s", d->url);
    return true;
}

// curl may follow redirects only without the token. With one, they are followed here beforehand,
// and anew for each try, because the signed URL at their end expires.
static Outcome fetch(Download *d, PartFile *part) {
    if (!can_resume(d) && !cut_part(d, part, sha256_start()))
        return FAILED;
    Sha256 before = part->hash;
    CurlRequest request = {d->url, .start = before.size};
    Transfer transfer;
    Outcome outcome =
        d->token[0] || (before.size > 0 && d->version[0]) ? ask_server(d, NULL) : DONE;
    if (outcome != DONE)
        return outcome;
    if (d->version[0] && !text_starts_with(text_of(d->remote.version), d->version))
        return cut_part(d, part, sha256_start())
                   ? END(FAILED, d, "the file has changed on the server; run this again")
                   : FAILED;
    if (d->token[0])
        request = (CurlRequest){d->remote.url, d->remote.token, .start = before.size};
    for (bool again = true; again;) {
        if (!curl_run(request, add_to_part, part, &transfer, d->error))
            return FAILED;
        bool is_error_page = transfer.http >= 300;
        if (is_error_page && !cut_part(d, part, before))
            return FAILED;
        again = transfer.http == 404 && !d->listing->is_unlisted && unpin_url(d);
        // The hub may redirect the GET although it did not redirect the HEAD.
        if (transfer.http / 100 == 3 && request.token && *request.token) {
            if (is_url(transfer.location))
                memcpy(d->remote.url, transfer.location, sizeof d->remote.url);
            request.token = NULL;
            again = true;
        }
    }
    d->has_received |= size_of(part) > before.size;
    return judge_transfer(d, part, &transfer);
}

static Outcome with_retries(Outcome (*attempt)(Download *, PartFile *), Download *d,
                            PartFile *part) {
    uint64_t most = size_of(part);
    for (int retries = 0;; retries++) {
        Outcome outcome = attempt(d, part);
        if (size_of(part) > most)
            retries = 0;
        most = MAX(most, size_of(part));
        if (outcome != TRY_AGAIN || retries == MAX_RETRIES)
            return outcome == TRY_AGAIN ? FAILED : outcome;
        const char *cause = d->error->message; // any advice after a semicolon is left out
        note("%.*s; trying again in %d s", (int)strcspn(cause, ";"), cause, 1 << retries);
        sleep_seconds(1 << retries);
    }
}

// ---- Attempts

static bool save_part(const Download *d, PartFile *part, const char *path) {
    return (sync_stream(part->file) && replace_file(part->path, path)) || cannot_write(d, path);
}

// The publisher has probably replaced the file. It never gets the listed name.
static Outcome keep_unverified(const Download *d, PartFile *part) {
    char path[MAX_PATH_BYTES];
    const char *name = d->listing->name;
    Error cause = *d->error;
    if (!FORMAT_PATH(path, d->error, "%s/%s" UNVERIFIED ".gguf", d->folder, name) ||
        !save_part(d, part, path))
        return FAILED;
    return END(FAILED, d,
               "%s, so the publisher may have replaced the file; if you trust it, `bitrun "
               "%s" UNVERIFIED "` runs it. It is kept as %s",
               cause.message, name, path);
}

static Outcome verify(const Download *d, const PartFile *part) {
    unsigned long long wanted = d->listing->bytes;
    if (wanted > 0 && size_of(part) != wanted)
        return END(WRONG_FILE, d, "the server has %llu bytes, not %llu", size_of(part), wanted);
    if (d->listing->is_unlisted && !begins_like_gguf(part->file))
        return END(WRONG_FILE, d, "the download is no GGUF file");
    if (d->listing->sha256[0] && !is_listed_file(d->listing, part->hash))
        return END(WRONG_FILE, d, "the download has the wrong sha256");
    return DONE;
}

// Completes the part, and makes it the target. If the server offers something else, an unfinished
// part stays as it was.
static Outcome complete(Download *d, PartFile *part) {
    Sha256 before = part->hash;
    bool may_be_whole = part->listed_size > 0 && size_of(part) >= part->listed_size;
    Outcome outcome = may_be_whole ? DONE : with_retries(fetch, d, part);
    if (outcome == FAILED)
        return FAILED;
    if (outcome == DONE) {
        outcome = verify(d, part);
        if (outcome == DONE)
            return save_part(d, part, d->target) ? DONE : FAILED;
        if (!d->listing->is_unlisted && before.size == 0 &&
            (has_listed_size(part) || part->is_gguf))
            return keep_unverified(d, part);
        if (has_listed_size(part) || before.size > d->listing->bytes)
            before = sha256_start();
    }
    return cut_part(d, part, before) ? outcome : FAILED;
}

// What an earlier run left may be wrong, so there is a second try from the start. But the fault may
// be the server's, as with a login page, so the old part is kept until that try has succeeded.
static Outcome start_again(Download *d, PartFile *part) {
    note("%s; starting again", d->error->message);
    if (size_of(part) == 0)
        return complete(d, part);
    PartFile spare;
    if (!open_part(d, &spare, ".again"))
        return FAILED;
    Outcome outcome = complete(d, &spare);
    remove_file(outcome == DONE ? part->path : spare.path);
    fclose(spare.file);
    return outcome;
}

static bool download_into(Download *d, PartFile *part) {
    const Listing *l = d->listing;
    if (!l->is_unlisted)
        note("%s, %.0f MB, licence %s, from %s", l->name, (double)l->bytes / 1e6, l->licence,
             d->url);
    else if (l->bytes > 0)
        note("%s, %.0f MB, from %s", l->name, (double)l->bytes / 1e6, d->remote.transfer.host);
    if (!l->sha256[0])
        warn("warning: the server gives no sha256 for %s, so its bytes are not checked", l->name);
    bool is_resumed = size_of(part) > 0;
    Outcome outcome = complete(d, part);
    if (outcome == CANNOT_RESUME || (outcome == WRONG_FILE && is_resumed))
        outcome = start_again(d, part);
    Error cause = *d->error;
    if (outcome == WRONG_FILE)
        set_error(d->error, "%s; is a login page in the way%s?", cause.message,
                  l->is_unlisted ? "" : ", or the list of models out of date");
    if (outcome == DONE)
        note("saved %s", d->target);
    return outcome == DONE;
}

// HF_ENDPOINT may name a mirror. parse_source has seen to that for an unlisted file.
static bool choose_url(Download *d) {
    const char *url = d->listing->url;
    char hub[MAX_PATH_BYTES] = "";
    if (!d->listing->is_unlisted && is_below(url, HUB)) {
        hub_address(hub);
        url += strlen(HUB);
    }
    return FORMAT_PATH(d->url, d->error, "%s%s", hub, url) &&
           (!strpbrk(d->url, "\"\\ ") || FAIL(d->error, "%s is no valid URL", d->url));
}

// The listed files are public, so they are fetched without a token.
static bool complete_listing(Download *d) {
    if (!d->listing->is_unlisted)
        return true;
    if (!token_for(d->url, d->token, d->error) ||
        with_retries(ask_server, d, &(PartFile){0}) != DONE)
        return false;
    d->listing->bytes = d->remote.bytes;
    memcpy(d->listing->sha256, d->remote.sha256, sizeof d->listing->sha256);
    if (!d->listing->sha256[0])
        memcpy(d->version, d->remote.version, VERSION_DIGITS);
    return true;
}

static bool make_folders(const Download *d) {
    char above[MAX_PATH_BYTES] = "";
    for (const char *end = d->target + 1; (end = strpbrk(end, "/\\")); end++) {
        snprintf(above, sizeof above, "%.*s", (int)(end - d->target), d->target);
        make_folder(above);
    }
    if (kind_of_path(d->target) == PATH_OTHER) // as CON.gguf is on Windows
        return FAIL(d->error, "%s is a device or a pipe", d->target);
    return kind_of_path(above) == PATH_FOLDER || make_folder(above) || errno == EEXIST ||
           cannot_write(d, above);
}

bool download(Listing listing, const char *folder, Error *error) {
    Download d = {&listing, folder, .error = error};
    PartFile part;
    if (!FORMAT_PATH(d.target, error, "%s/%s.gguf", folder, listing.name) || !choose_url(&d) ||
        !complete_listing(&d) || !make_folders(&d) || !open_part(&d, &part, ""))
        return false;
    bool ok = is_already_there(&d) || download_into(&d, &part);
    if (size_of(&part) == 0)
        remove_file(part.path);
    fclose(part.file);
    remove_empty_folders(folder, d.target);
    return ok;
}
