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

// Checks the encoding, and removes what editors add: a byte-order mark, carriage returns, and the
// last newline.
bool clean_text(Buffer *buffer, const char *name, Error *error) {
    Text text = {buffer->data, buffer->size};
    if (!check_encoding(text, name, error))
        return false;
    text = without_byte_order_mark(text);
    size_t size = 0;
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] != '\r' || text.data[i + 1] != '\n')
            buffer->data[size++] = text.data[i];
    if (size > 0 && buffer->data[size - 1] == '\n')
        size--;
    buffer->size = size;
    buffer->data[buffer->size] = 0;
    return true;
}

static bool add_bytes(Buffer *buffer, const char *bytes, size_t size, const char *name,
                      Error *error) {
    if (buffer->size + size > MAX_PROMPT_BYTES)
        return FAIL(error, "%s is longer than the limit of %d bytes", name, MAX_PROMPT_BYTES);
    return buffer_add(buffer, (Text){bytes, size}, error);
}

bool read_text_file(const char *path, Buffer *text, Error *error) {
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
    return ok && clean_text(text, name, error);
}

bool append_paragraph(Buffer *text, Text paragraph, Error *error) {
    return buffer_add(text, text_of(text->size && paragraph.size ? "\n\n" : ""), error) &&
           buffer_add(text, paragraph, error);
}

// Reads the file or the pipe whose text follows the question of --ask.
static bool add_document(const char *path, Buffer *question, Error *error) {
    Buffer document = {0};
    bool ok = read_text_file(path, &document, error);
    // No text is expected of a device such as /dev/null.
    if (ok && question->size > 0 && document.size == 0 && (path || input_is_pipe_or_file()))
        warn("warning: %s is empty, so the question goes alone; %s",
             path ? path : "the piped input",
             path ? "check the file" : "add </dev/null if that is meant");
    ok = ok && append_paragraph(question, (Text){document.data, document.size}, error);
    free(document.data);
    return ok;
}

// Takes the text that was typed as an argument, or if that is NULL reads the file or stdin.
static bool read_text(const char *typed, const char *path, Buffer *text, Error *error) {
    if (!typed)
        return read_text_file(path, text, error);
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

static int read_piped_line(char *to, int size) {
    int count = 0, byte = 0;
    while (count < size && byte != '\n' && (byte = getchar()) != EOF)
        to[count++] = (char)byte;
    return count;
}

// Returns what terminal_read does. Once a line is complete, only pasted text can add to it.
static int read_more(char *to, int size, bool line_is_complete) {
    if (is_terminal(stdin))
        return terminal_read(to, size, line_is_complete);
    return line_is_complete ? 0 : read_piped_line(to, size);
}

// If the last line, which is complete, ends with a backslash, removes that and returns true.
static bool remove_continuation(Buffer *message) {
    size_t length = message->size - 1; // without the newline
    if (length > 0 && message->data[length - 1] == '\r')
        length--;
    if (length == 0 || message->data[length - 1] != '\\')
        return false;
    message->data[length - 1] = '\n';
    message->size = length;
    return true;
}

Input read_message(Buffer *message, Error *error) {
    enum { TERMINAL_LINE = 4096 }; // Linux drops what is typed past this
    bool line_is_complete = false;
    message->size = 0;
    for (;;) {
        char bytes[4 * TERMINAL_LINE];
        int size = read_more(bytes, sizeof bytes, line_is_complete);
        if (ferror(stdin)) {
            set_error(error, "the piped input: %s", strerror(errno));
            return INPUT_FAILED;
        }
        if (size < 0)
            return INPUT_INTERRUPTED;
        if (size == 0 && message->size == 0)
            return INPUT_END;
        if (size == 0 && !(line_is_complete && remove_continuation(message)))
            return clean_text(message, "the message", error) ? INPUT_MESSAGE : INPUT_FAILED;
        if (is_terminal(stdin) && !line_is_complete && size == TERMINAL_LINE) {
            set_error(error,
                      "the terminal cut that line short; use --ask with -f FILE for long text");
            return INPUT_FAILED;
        }
        if (!add_bytes(message, bytes, size, "the message", error))
            return INPUT_FAILED;
        line_is_complete = size > 0 && bytes[size - 1] == '\n';
    }
}
