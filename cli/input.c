#include "input.h"

#include "base/platform.h"
#include "base/utf8.h"
#include "console.h"

#include <errno.h>

enum { MAX_PROMPT_BYTES = 1 << 25 };

bool check_encoding(Text text, const char *name, Error *error) {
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
static bool tidy(Buffer *buffer, const char *name, Error *error) {
    Text text = {buffer->data, buffer->size};
    if (!check_encoding(text, name, error))
        return false;
    size_t size = 0;
    for (size_t i = text_starts_with(text, "\xEF\xBB\xBF") ? 3 : 0; i < text.size; i++)
        if (text.data[i] != '\r' || text.data[i + 1] != '\n')
            buffer->data[size++] = text.data[i];
    buffer->size = size - (size > 0 && buffer->data[size - 1] == '\n');
    buffer->data[buffer->size] = 0;
    return true;
}

static bool add_bytes(Buffer *buffer, const char *bytes, size_t size, const char *name,
                      Error *error) {
    if (buffer->size + size > MAX_PROMPT_BYTES)
        return FAIL(error, "%s is longer than the limit of %d bytes", name, MAX_PROMPT_BYTES);
    return buffer_add(buffer, (Text){bytes, size}, error);
}

// A file, or for NULL stdin.
static bool read_all(const char *path, Buffer *text, Error *error) {
    const char *name = path ? path : "the piped input";
    FILE *file = path ? stream_open(path, "rb") : stdin;
    if (!file)
        return FAIL(error, "%s: %s", name, strerror(errno));
    bool ok = true;
    do {
        char bytes[1 << 14];
        size_t size = fread(bytes, 1, sizeof bytes, file);
        ok = ferror(file) ? FAIL(error, "%s: %s", name, strerror(errno))
                          : add_bytes(text, bytes, size, name, error);
    } while (ok && !feof(file));
    if (path)
        fclose(file);
    return ok && tidy(text, name, error);
}

// Reads the file or the pipe whose text follows the question of --ask.
static bool add_document(const char *path, Buffer *question, Error *error) {
    Buffer document = {0};
    bool ok = read_all(path, &document, error);
    // No text is expected of a device such as /dev/null.
    if (ok && question->size > 0 && document.size == 0 && (path || input_is_pipe_or_file()))
        warn("warning: %s is empty, so the question goes alone; %s",
             path ? path : "the piped input",
             path ? "check the file" : "add </dev/null if that is meant");
    ok = ok &&
         buffer_add(question, text_of(question->size && document.size ? "\n\n" : ""), error) &&
         buffer_add(question, (Text){document.data, document.size}, error);
    free(document.data);
    return ok;
}

static bool read_text(const char *typed, const char *path, Buffer *text, Error *error) {
    if (!typed)
        return read_all(path, text, error);
    return check_encoding(text_of(typed), "the prompt", error) &&
           buffer_add(text, text_of(typed), error);
}

bool read_prompt(const Options *o, Buffer *prompt, Error *error) {
    if (!o->question)
        return read_text(o->prompt, o->prompt_file, prompt, error);
    bool has_document = o->prompt_file || !is_terminal(stdin);
    return read_text(o->question, NULL, prompt, error) &&
           (!has_document || add_document(o->prompt_file, prompt, error));
}

bool read_system_prompt(const Options *o, Buffer *system, Error *error) {
    if (!o->system && !o->system_file)
        return true;
    if (!read_text(o->system, o->system_file, system, error))
        return false;
    if (o->system_file && system->size == 0)
        warn("warning: %s is empty, so the system prompt is too; check the file", o->system_file);
    return true;
}

// ---- Chat messages

static int read_piped(char *to, int size) {
    int count = 0;
    for (int byte = 0; count < size && byte != '\n' && (byte = getchar()) != EOF;)
        to[count++] = (char)byte;
    return count;
}

// Takes a backslash off the end of the last line, and tells whether there was one.
static bool is_continued(Buffer *message) {
    char *end = message->data + message->size - 1;
    end -= end > message->data && end[-1] == '\r';
    if (end == message->data || end[-1] != '\\')
        return false;
    message->size = (size_t)(end - message->data);
    end[-1] = '\n';
    return true;
}

Input read_message(Buffer *message, Error *error) {
    enum { TERMINAL_LINE = 4096 }; // Linux drops what is typed past this
    bool terminal = is_terminal(stdin), whole = false;
    message->size = 0;
    for (;;) {
        char bytes[4 * TERMINAL_LINE];
        int size = terminal ? terminal_read(bytes, sizeof bytes, whole)
                   : whole  ? 0
                            : read_piped(bytes, sizeof bytes);
        if (ferror(stdin)) {
            set_error(error, "the piped input: %s", strerror(errno));
            return INPUT_FAILED;
        }
        if (size < 0)
            return INPUT_INTERRUPTED;
        if (size == 0 && message->size == 0)
            return INPUT_END;
        if (size == 0 && !(whole && is_continued(message)))
            return tidy(message, "the message", error) ? INPUT_MESSAGE : INPUT_FAILED;
        if (terminal && !whole && size == TERMINAL_LINE) {
            set_error(error,
                      "the terminal cut that line short; use --ask with -f FILE for long text");
            return INPUT_FAILED;
        }
        if (!add_bytes(message, bytes, size, "the message", error))
            return INPUT_FAILED;
        whole = size > 0 && bytes[size - 1] == '\n';
    }
}
