// Each turn renders the whole conversation again. The library reuses the part that is unchanged.
#include "conversation.h"

#include "console.h"
#include "input.h"
#include "reply.h"

static const char help[] =
    "Enter sends a message. End a line with \\ to go on; pasted lines stay together.\n"
    "Ctrl-C stops a reply, /clear starts again, and Ctrl-D or /exit leaves.";

// The system prompt, if any, and then the user's and the assistant's messages in turn.
typedef struct {
    bitrun_message *messages;
    int count;
    int first; // past the system prompt
} History;

static bool remember(History *h, const char *role, const Buffer *text, Error *error) {
    bitrun_message *messages = realloc(h->messages, (h->count + 1) * sizeof *messages);
    h->messages = messages ? messages : h->messages;
    char *copy = messages ? malloc(text->size + 1) : NULL;
    if (!copy)
        return FAIL(error, "out of memory");
    messages[h->count++] = (bitrun_message){role, memcpy(copy, text->data, text->size + 1)};
    return true;
}

static void forget(History *h, int from, int count) {
    for (int i = from; i < from + count; i++)
        free((char *)h->messages[i].text);
    h->count -= count;
    for (int i = from; i < h->count; i++)
        h->messages[i] = h->messages[i + count];
}

// Renders the conversation without its oldest `turns`.
static bool tokenize_without(Session *s, History *h, int turns, Error *error) {
    bitrun_message *start = h->messages + 2 * turns, kept = *start;
    if (h->first)
        *start = h->messages[0];
    bool ok = tokenize_chat(s, start, h->count - 2 * turns, error);
    *start = kept;
    return ok;
}

// A quarter of the context is kept for the reply. Dropping turns makes the cache useless, so
// enough of them go to leave half. Nothing is dropped for a message that cannot fit anyway.
static bool fit_context(Session *s, History *h, bool *fits, Error *error) {
    size_t size = bitrun_context_size(s->context);
    int turns = 0, earlier = (h->count - h->first) / 2;
    if (!tokenize_without(s, h, 0, error))
        return false;
    size_t limit = s->tokens.count > size - size / 4 ? size / 2 : size;
    while (s->tokens.count > limit && turns < earlier)
        if (!tokenize_without(s, h, ++turns, error))
            return false;
    *fits = s->tokens.count < size;
    if (!*fits)
        set_error(error, "that message needs %zu tokens, but the context holds %zu; -c sets it",
                  s->tokens.count, size);
    if (*fits && turns > 0) {
        forget(h, h->first, 2 * turns);
        warn("the context of %zu tokens is nearly full, so the oldest %d turn%s forgotten", size,
             turns, turns == 1 ? " is" : "s are");
    }
    return true;
}

// At a terminal the user can try again. A script must not lose a message unnoticed.
static bool excuse(const Error *error) {
    if (is_terminal(stdin))
        warn("error: %s", error->message);
    return is_terminal(stdin);
}

static bool take_turn(Session *s, History *h, const Buffer *message, Error *error) {
    bool fits;
    if (!remember(h, "user", message, error) || !fit_context(s, h, &fits, error))
        return false;
    if (fits && !reply(s, error))
        return false;
    s->options.library.seed++;
    if (!fits || (interrupted && s->reply.size == 0)) {
        forget(h, h->count - 1, 1);
        return fits || excuse(error);
    }
    return remember(h, "assistant", &s->reply, error);
}

// Text such as "/etc/hosts is empty" is a message.
static bool is_command(const char *text) {
    return text[0] == '/' && !text[1 + strspn(text + 1, "abcdefghijklmnopqrstuvwxyz?")];
}

static bool obey(History *h, const char *command, bool *more, Error *error) {
    if (!strcmp(command, "/exit") || !strcmp(command, "/quit") || !strcmp(command, "/bye")) {
        *more = false;
    } else if (strcmp(command, "/clear") == 0) {
        forget(h, h->first, h->count - h->first);
        note("the conversation is cleared");
    } else if (strcmp(command, "/help") == 0 || strcmp(command, "/?") == 0) {
        warn("%s", help);
    } else {
        set_error(error, "there is no command %s; /help lists them", command);
        return excuse(error);
    }
    return true;
}

bool converse(Session *s, Error *error) {
    History history = {.first = s->prompt.size > 0};
    Buffer message = {0};
    bool ok = !history.first || remember(&history, "system", &s->prompt, error), more = true;
    if (is_terminal(stdin)) {
        catch_interrupts(&interrupted);
        note("%s", help);
    }
    while (ok && more) {
        show_input_mark();
        Input input = read_message(&message, error);
        interrupted = 0;
        if (input == INPUT_FAILED)
            ok = excuse(error);
        else if (input == INPUT_INTERRUPTED)
            note("\nCtrl-D leaves");
        else if (input == INPUT_END)
            more = false;
        else if (is_command(message.data))
            ok = obey(&history, message.data, &more, error);
        else if (message.data[strspn(message.data, " \t\n")])
            ok = take_turn(s, &history, &message, error);
    }
    if (is_terminal(stdin))
        fputc('\n', stderr);
    forget(&history, 0, history.count);
    free(history.messages);
    free(message.data);
    return ok;
}
