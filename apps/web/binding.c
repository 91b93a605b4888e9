// What engine.js needs beside the functions of bitrun.h: options by name, so that it knows no
// struct's layout, and the callbacks, since JavaScript has no function pointers.
#include "web.h"

#include "apps/common/models/sha256.h"
#include "base/file.h"

int IMPORT(on_progress)(void *user, double done);
int IMPORT(on_text)(void *user, const char *text, size_t size);
int IMPORT(on_reasoning)(void *user, const char *text, size_t size);
int IMPORT(on_logits)(void *user, int position, const float *logits);

_Static_assert(sizeof(Error) == 512 && sizeof(bitrun_message) == 8, "the scripts know these two");

// The caller frees them.
bitrun_options *EXPORT(options_new)(void) {
    bitrun_options *options = malloc(sizeof *options);
    if (!options)
        return NULL;
    *options = (bitrun_options)BITRUN_DEFAULTS;
    options->no_mmap = 1;
    options->progress = on_progress;
    options->reasoning_callback = on_reasoning;
    return options;
}

// A pointer comes as its address.
void EXPORT(options_set)(bitrun_options *options, const char *name, double value) {
#define SET(field, converted)                                                                      \
    if (strcmp(name, #field) == 0)                                                                 \
    options->field = (converted)
#define SET_ADDRESS(field) SET(field, (void *)(uintptr_t)value) // NOLINT(*-no-int-to-ptr)
    SET(context, (int)value);
    SET(batch, (int)value);
    SET(threads, (int)value);
    SET(memory, (int)value);
    SET(cache_type_k, (int)value);
    SET(cache_type_v, (int)value);
    SET(max_tokens, (int)value);
    SET(seed, (int64_t)value);
    SET(temperature, value);
    SET(top_k, (int)value);
    SET(top_p, value);
    SET(min_p, value);
    SET(repeat_penalty, value);
    SET(repeat_last_n, (int)value);
    SET(presence_penalty, value);
    SET(frequency_penalty, value);
    SET(ignore_eos, (int)value);
    SET(reasoning, (int)value);
    SET(reasoning_budget, (int)value);
    SET(continue_reply, (int)value);
    SET_ADDRESS(chat_format);
    SET_ADDRESS(stop);
    SET_ADDRESS(json_schema);
    SET_ADDRESS(reasoning_effort);
}

int EXPORT(begin)(bitrun_context *context, const int *ids, int count, const bitrun_options *options,
                  Error *error) {
    return bitrun_begin(context, ids, count, options, on_text, NULL, error);
}

int EXPORT(evaluate_logits)(bitrun_context *context, const int *ids, int count, Error *error) {
    return bitrun_evaluate_logits(context, ids, count, 0, on_logits, NULL, error);
}

// Returns the file's SHA-256 in hexadecimal, or NULL. Web Crypto would need all of it in memory.
const char *EXPORT(source_sha256)(Error *error) {
    enum { CHUNK = 1 << 22 };
    static char digits[SHA256_DIGITS + 1];
    Sha256 hash = sha256_start();
    File file;
    bool ok = file_open(&file, "", false, error);
    for (uint64_t done = 0; ok && done < file.size; done += CHUNK) {
        size_t size = (size_t)MIN(CHUNK, file.size - done);
        const uint8_t *chunk = file_view(&file, done, size, error);
        if ((ok = chunk != NULL))
            sha256_add(&hash, chunk, size);
        file_release(&file, chunk);
        on_progress(NULL, (double)(done + size) / (double)file.size);
    }
    file_close(&file);
    sha256_digits(hash, digits);
    return ok ? digits : NULL;
}
