// Each turn renders the whole conversation again. The library reuses the part that is unchanged.
#include "chat.h"

#include "console.h"
#include "input.h"
#include "reply.h"

static const char help[] =
    "Enter sends a message. End a line with \\ to go on; pasted lines stay together.\n"
    "Ctrl-C stops a reply, /clear starts again, and Ctrl-D or /exit leaves.";

// At a terminal the user can try again. A script must not lose a message unnoticed.
static bool excuse(const Error *error) {
    if (is_terminal(stdin))
        warn("error: %s", error->message);
    return is_terminal(stdin);
}

static bool take_turn(Session *s, const char *message, Error *error) {
    History *h = &s->history;
    int size = bitrun_context_size(s->context), turns = history_turns(h);
    if (!history_add(h, "user", message, error))
        return false;
    int needed = tokenize_history(s, text_of(""), false, error);
    bool fits = needed < size;
    if (needed < 0 || (fits && !reply(s, error)))
        return false;
    s->options.library.seed++;

    int forgotten = turns - history_turns(h);
    if (forgotten > 0)
        warn("the context of %d tokens ran out, so the oldest %d turn%s forgotten; -c sets it",
             size, forgotten, forgotten == 1 ? " is" : "s are");
    if (fits && (!interrupted || s->reply.size > 0))
        return history_add(h, "assistant", s->reply.data, error);
    history_drop_last(h);
    if (fits)
        return true;
    set_error(error, "that message needs %d tokens, but the context holds %d; -c sets it", needed,
              size);
    return excuse(error);
}

static bool is_blank(const char *text) {
    return !text[strspn(text, " \t\n")];
}

// Cuts off the spaces after a command. Text such as "/etc/hosts is empty" is a message.
static bool take_as_command(char *text) {
    if (text[0] != '/')
        return false;
    char *end = text + 1 + strspn(text + 1, "abcdefghijklmnopqrstuvwxyz?");
    if (!is_blank(end))
        return false;
    *end = 0;
    return true;
}

static bool obey(History *h, const char *command, bool *more, Error *error) {
    if (!strcmp(command, "/exit") || !strcmp(command, "/quit") || !strcmp(command, "/bye")) {
        *more = false;
    } else if (strcmp(command, "/clear") == 0) {
        history_clear(h);
        note("the conversation is cleared");
    } else if (strcmp(command, "/help") == 0 || strcmp(command, "/?") == 0) {
        warn("%s", help);
    } else {
        set_error(error, "there is no command %s; /help lists them", command);
        return excuse(error);
    }
    return true;
}

bool chat(Session *s, Error *error) {
    Buffer message = {0};
    bool ok = s->system.size == 0 || history_add(&s->history, "system", s->system.data, error);
    bool more = true, had_message = false;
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
        else if (take_as_command(message.data))
            ok = obey(&s->history, message.data, &more, error);
        else if (!is_blank(message.data))
            ok = take_turn(s, message.data, error);
        had_message = s->reply.data != NULL;
        more = more && !(had_message && s->options.single_turn);
    }
    if (is_terminal(stdin))
        fputc('\n', stderr);
    else if (ok && !had_message)
        warn("warning: the chat got no message on stdin; for one answer, use --ask TEXT");
    free(message.data);
    return ok;
}
