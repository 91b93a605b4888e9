// curl only carries the bytes. They pass through this file, which counts, hashes and writes them.
#include "download.h"

#include "cli/console.h"
#include "cli/os/process.h"

#include <errno.h>

#define HUB "https://huggingface.co"

enum {
    CURL_HTTP_ERROR = 22,
    CURL_CANNOT_RESUME = 33,
    HTTP_DIGITS = 3,
};

typedef enum {
    DONE,
    WRONG_FILE, // the server offers something else, or what was there before is wrong
    FAILED,
} Outcome;

typedef struct {
    const Listing *listing;
    char url[MAX_PATH_BYTES], target[MAX_PATH_BYTES];
    Error *error;
} Download;

typedef struct {
    char path[MAX_PATH_BYTES];
    FILE *file;
    Sha256 hash; // of all that it holds
} Part;

// `return END(FAILED, d, "format", ...)` records the cause.
#define END(outcome, d, ...) (set_error((d)->error, __VA_ARGS__), outcome)

static unsigned long long size_of(const Part *part) {
    return part->hash.size;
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

static bool is_already_there(const Download *d) {
    FILE *file = stream_open(d->target, "rb");
    if (!file)
        return false;
    note_progress(false, "checking %s", d->listing->name);
    bool is_right = is_listed_file(d->listing, hash_of_stream(file));
    fclose(file);
    if (is_right)
        note("%s is already there", d->target);
    else
        warn("warning: %s is not the listed file, so the download will replace it", d->target);
    return is_right;
}

static bool cannot_write(const Download *d, const char *path) {
    return FAIL(d->error, "cannot write %s: %s", path, strerror(errno));
}

// Forgets all but the bytes that `kept` has seen.
static bool cut_part(const Download *d, Part *part, Sha256 kept) {
    part->hash = kept;
    return truncate_stream(part->file, kept.size) || cannot_write(d, part->path);
}

static bool open_part(const Download *d, Part *part, const char *ending) {
    if (!FORMAT_PATH(part->path, d->error, "%s%s", d->target, ending))
        return false;
    part->file = open_locked(part->path, false);
    if (!part->file && errno == EAGAIN) {
        note("waiting for another download of %s", d->listing->name);
        part->file = open_locked(part->path, true);
    }
    if (!part->file)
        return cannot_write(d, part->path);
    if (cut_part(d, part, hash_of_stream(part->file))) // this turns from reading to writing
        return true;
    fclose(part->file);
    return false;
}

// ---- curl

static bool start_curl(const Download *d, unsigned long long start, Child *curl) {
    char offset[24];
    snprintf(offset, sizeof offset, "%llu", start);
    // clang-format off
    const char *const arguments[] = {
        "curl", is_quiet() ? "--silent" : "--progress-bar", "--fail", "--location", "--globoff",
        "--continue-at", offset, "--connect-timeout", "30", "--speed-time", "60",
        "--write-out", "%{http_code}", "--url", d->url, NULL,
    };
    // clang-format on
    return child_start(curl, arguments);
}

// curl's output ends with the HTTP status, so the last bytes are always held back. This stops early
// if the part outgrows the listed size.
static bool receive(const Download *d, Part *part, FILE *from, char http[HTTP_DIGITS]) {
    char bytes[1 << 14];
    size_t held = 0, got;
    while (size_of(part) <= d->listing->bytes &&
           (got = fread(bytes + held, 1, sizeof bytes - held, from)) > 0) {
        size_t total = held + got;
        held = MIN(total, HTTP_DIGITS);
        if (fwrite(bytes, 1, total - held, part->file) < total - held)
            return cannot_write(d, part->path);
        sha256_add(&part->hash, bytes, total - held);
        memmove(bytes, bytes + total - held, held);
    }
    memcpy(http, bytes, held);
    return fflush(part->file) == 0 || cannot_write(d, part->path);
}

static Outcome judge_transfer(const Download *d, const Part *part, int status, const char *http) {
    unsigned long long wanted = d->listing->bytes;
    if (size_of(part) == wanted)
        return DONE;
    if (size_of(part) > wanted)
        return END(WRONG_FILE, d, "the server has more than %llu bytes", wanted);
    if (status == 0)
        return END(WRONG_FILE, d, "the server has %llu bytes, not %llu", size_of(part), wanted);
    if (status == CURL_CANNOT_RESUME || strcmp(http, "416") == 0)
        return END(WRONG_FILE, d, "the server cannot resume");
    if (status == CURL_HTTP_ERROR)
        return END(FAILED, d, "the server answered HTTP %s for %s", http, d->url);
    if (status == CHILD_NOT_FOUND)
        return END(FAILED, d, "curl is not installed; save %s as %s", d->url, d->target);
    if (strcmp(http, "000") == 0)
        return END(FAILED, d, "cannot reach %s (curl error %d); HF_ENDPOINT can name a mirror",
                   d->url, status);
    return END(FAILED, d, "interrupted at %llu of %llu bytes; run this again to resume",
               size_of(part), wanted);
}

// Brings the part to the listed size. If the server offers something else, it stays as it was.
static Outcome fetch(const Download *d, Part *part) {
    Sha256 before = part->hash;
    char http[HTTP_DIGITS + 1] = "";
    Child curl;
    if (!start_curl(d, size_of(part), &curl))
        return errno == ENOENT ? judge_transfer(d, part, CHILD_NOT_FOUND, http)
                               : END(FAILED, d, "cannot start curl: %s", strerror(errno));
    bool is_written = receive(d, part, curl.output, http);
    int status = child_finish(&curl);
    Outcome outcome = is_written ? judge_transfer(d, part, status, http) : FAILED;
    return outcome == WRONG_FILE && !cut_part(d, part, before) ? FAILED : outcome;
}

// ---- Attempts

// Completes the part, and makes it the target.
static Outcome complete(const Download *d, Part *part) {
    Outcome outcome = size_of(part) < d->listing->bytes ? fetch(d, part) : DONE;
    if (outcome != DONE)
        return outcome;
    if (!is_listed_file(d->listing, part->hash))
        return cut_part(d, part, sha256_start())
                   ? END(WRONG_FILE, d, "the download has the wrong sha256")
                   : FAILED;
    if (sync_stream(part->file) && replace_file(part->path, d->target))
        return DONE;
    cannot_write(d, d->target);
    return FAILED;
}

// What an earlier run left may be wrong, so there is a second try from the start. But the fault may
// be the server's, as with a login page, so the old part is kept until that try has succeeded.
static Outcome start_again(const Download *d, Part *part) {
    note("%s; starting again", d->error->message);
    if (size_of(part) == 0)
        return complete(d, part);
    Part spare;
    if (!open_part(d, &spare, ".again.part"))
        return FAILED;
    Outcome outcome = complete(d, &spare);
    remove_file(outcome == DONE ? part->path : spare.path);
    fclose(spare.file);
    return outcome;
}

static bool download_into(const Download *d, Part *part) {
    const Listing *l = d->listing;
    note("%s, %.0f MB, licence %s, from %s", l->name, (double)l->bytes / 1e6, l->licence, d->url);
    bool is_resumed = size_of(part) > 0;
    Outcome outcome = complete(d, part);
    if (outcome == WRONG_FILE && is_resumed)
        outcome = start_again(d, part);
    Error cause = *d->error;
    if (outcome == WRONG_FILE)
        set_error(d->error, "%s; is a login page in the way, or the list of models out of date?",
                  cause.message);
    if (outcome == DONE)
        note("saved %s", d->target);
    return outcome == DONE;
}

// As in Hugging Face's own tools, HF_ENDPOINT names a mirror of the hub.
static bool choose_url(Download *d) {
    const char *url = d->listing->url;
    char mirror[MAX_PATH_BYTES] = "";
    if (text_starts_with(text_of(url), HUB "/") && read_environment("HF_ENDPOINT", mirror))
        url += strlen(HUB) + (mirror[strlen(mirror) - 1] == '/');
    return FORMAT_PATH(d->url, d->error, "%s%s", mirror, url) &&
           (!strpbrk(d->url, "\"\\ ") || FAIL(d->error, "%s is no valid URL", d->url));
}

static bool make_folders(const Download *d, const char *folder) {
    char above[MAX_PATH_BYTES];
    for (const char *end = folder + 1; (end = strpbrk(end, "/\\")); end++) {
        snprintf(above, sizeof above, "%.*s", (int)(end - folder), folder);
        make_folder(above);
    }
    return kind_of_path(folder) == PATH_FOLDER || make_folder(folder) || errno == EEXIST ||
           cannot_write(d, folder);
}

bool download(const Listing *listing, const char *folder, Error *error) {
    Download d = {listing, .error = error};
    Part part;
    if (!FORMAT_PATH(d.target, error, "%s/%s.gguf", folder, listing->name) || !choose_url(&d) ||
        !make_folders(&d, folder) || !open_part(&d, &part, ".part"))
        return false;
    bool ok = is_already_there(&d) || download_into(&d, &part);
    if (size_of(&part) == 0)
        remove_file(part.path);
    fclose(part.file);
    return ok;
}
