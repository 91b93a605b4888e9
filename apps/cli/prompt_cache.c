// --prompt-cache: a file that keeps the context's sequence from one run to the next.
#include "session.h"

#include "apps/common/console.h"
#include "base/file.h"
#include "replace.h"

// An empty file, as mktemp leaves it, may become a cache.
static bool check_is_cache(const char *path, Error *error) {
    return is_empty_or_missing(path) || file_starts_with(path, BITRUN_SAVED_MAGIC) ||
           FAIL(error,
                "%s is not a prompt cache, so it is left alone; give --prompt-cache another "
                "name",
                path);
}

bool prompt_cache_check(const Options *o, Error *error) {
    if (!o->cache_file)
        return true;
    if (is_same_file(id_of_path(o->cache_file), id_of_stream(stdout)))
        return FAIL(error, "the output is redirected into the prompt cache; send it elsewhere");
    return check_is_cache(o->cache_file, error);
}

// Only a prefix can be reused. Moving the document before the question would allow that, but would
// change the answer, which a cache must never do.
static void warn_of_question_first(const Session *s) {
    enum { LONG_DOCUMENT = 1000 }; // bytes
    const char *question = s->options.question;
    if (question && *question && s->prompt.size > strlen(question) + LONG_DOCUMENT)
        warn("warning: --ask puts its question before the document, so another question cannot "
             "reuse the cache; give the document with -sysf FILE");
}

void prompt_cache_read(Session *s) {
    const char *path = s->options.cache_file;
    bool has_cache = path && !is_empty_or_missing(path);
    if (s->options.cache_is_read_only && !has_cache)
        warn("warning: --prompt-cache-ro has no cache to read; --prompt-cache FILE alone writes "
             "one");
    if (path)
        warn_of_question_first(s);
    if (!has_cache)
        return;
    File file = {0};
    Error error;
    int count = -1;
    const uint8_t *bytes;
    if (file_open(&file, path, true, &error) && (bytes = file_view(&file, 0, file.size, &error)))
        count = bitrun_restore(s->run.context, bytes, (size_t)file.size, &error);
    file_close(&file);
    s->cached = MAX(count, 0);
    if (count >= 0)
        return;
    // The file is sound, and will serve a run that has more memory.
    s->options.cache_is_read_only |= bitrun_error_kind(&error) == BITRUN_ERROR_MEMORY;
    warn("warning: the prompt cache %s is not used: %s", path, error.message);
}

static int write_bytes(void *file, const void *bytes, size_t size) {
    return fwrite(bytes, 1, size, file) < size;
}

// An error of the stream is left for replace_whole, which names it.
static bool write_sequence(FILE *file, const void *session, Error *error) {
    const Session *s = session;
    return bitrun_save(s->run.context, write_bytes, file, error) >= 0 || ferror(file);
}

// Saving a token is far quicker than computing it, but a save writes all the tokens. So it happens
// only if more than one token in NEW_ONE_IN is new: not for a short question after a long document.
void prompt_cache_update(Session *s) {
    enum { NEW_ONE_IN = 16 };
    Options *o = &s->options;
    int count;
    bitrun_tokens(s->run.context, &count);
    s->cached = MIN(s->cached, s->run.reused);
    if (!o->cache_file || o->cache_is_read_only || (count - s->cached) * NEW_ONE_IN <= count)
        return;
    // After a power cut the checksum finds a file that never reached the disk.
    Replacement replacement = {.durable = false, write_sequence, s};
    Error error;
    s->cached = count;
    if (!check_is_cache(o->cache_file, &error) ||
        !replace_whole(o->cache_file, replacement, &error))
        warn("warning: the prompt cache is not saved: %s", error.message);
}
