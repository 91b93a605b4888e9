#include "console.h"

#include "../unicode.h"

#include <errno.h>
#include <stdlib.h>

enum { MAX_PROMPT_BYTES = 1 << 26 };

// Memory that is never written costs nothing, so the buffer can have its full size from the start.
static bool read_all(FILE *file, const char *name, Text *text, Error *error) {
    char *data = malloc(MAX_PROMPT_BYTES + 1);
    if (!data)
        return FAIL(error, "out of memory");
    *text = (Text){data, fread(data, 1, MAX_PROMPT_BYTES + 1, file)};
    if (ferror(file))
        return FAIL(error, "%s: %s", name, strerror(errno));
    return text->size <= MAX_PROMPT_BYTES ||
           FAIL(error, "%s is longer than the limit of %d bytes", name, MAX_PROMPT_BYTES);
}

static bool read_file(const char *path, Text *text, Error *error) {
    FILE *file = stream_open(path, "rb");
    if (!file)
        return FAIL(error, "%s: %s", path, strerror(errno));
    bool ok = read_all(file, path, text, error);
    fclose(file);
    return ok;
}

static bool check_encoding(Text text, const char *name, Error *error) {
    if (text_starts_with(text, "\xFF\xFE") || text_starts_with(text, "\xFE\xFF"))
        return FAIL(error, "%s is UTF-16; save it as UTF-8", name);
    const char *nul = memchr(text.data, 0, text.size);
    if (nul)
        return FAIL(error, "%s has a NUL at byte %zu, so it is binary or UTF-16; save it as UTF-8",
                    name, (size_t)(nul - text.data));
    size_t valid = utf8_valid_size(text);
    if (valid < text.size)
        return FAIL(error, "%s is not UTF-8: byte %zu is 0x%02X; is it in a legacy code page?",
                    name, valid, (unsigned char)text.data[valid]);
    return true;
}

// Undoes what editors add: a byte-order mark, carriage returns, and the last line's end.
static void tidy(Text *text) {
    char *data = (char *)text->data;
    size_t size = 0;
    for (size_t i = text_starts_with(*text, "\xEF\xBB\xBF") ? 3 : 0; i < text->size; i++)
        if (data[i] != '\r' || i + 1 == text->size || data[i + 1] != '\n')
            data[size++] = data[i];
    text->size = size - (size > 0 && data[size - 1] == '\n');
}

static bool copy_text(const char *string, Text *text, Error *error) {
    size_t size = strlen(string);
    char *data = malloc(size + 1);
    if (!data)
        return FAIL(error, "out of memory");
    *text = (Text){memcpy(data, string, size + 1), size};
    return true;
}

bool read_prompt(const Options *options, Text *prompt, Error *error) {
    if (options->prompt)
        return copy_text(options->prompt, prompt, error) &&
               check_encoding(*prompt, "the prompt", error);
    const char *path = options->prompt_file, *name = path ? path : "the piped input";
    if (!(path ? read_file(path, prompt, error) : read_all(stdin, name, prompt, error)) ||
        !check_encoding(*prompt, name, error))
        return false;
    tidy(prompt);
    return true;
}

bool show(Text text, Error *error) {
    write_text(stdout, text);
    return (fflush(stdout) == 0 && !ferror(stdout)) ||
           FAIL(error, "cannot write the output: %s", strerror(errno));
}

static void write_note(const char *format, va_list arguments, const char *end) {
    char line[1024];
    vsnprintf(line, sizeof line, format, arguments);
    write_text(stderr, text_of(line));
    fputs(end, stderr);
    fflush(stderr);
}

static bool in_progress;

void end_progress(void) {
    if (in_progress)
        fprintf(stderr, "\r%70s\r", "");
    in_progress = false;
}

void note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    end_progress();
    write_note(format, arguments, "\n");
    va_end(arguments);
}

void note_progress(bool milestone, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    end_progress();
    in_progress = is_terminal(stderr);
    if (in_progress || milestone)
        write_note(format, arguments, in_progress ? "" : "\n");
    va_end(arguments);
}
