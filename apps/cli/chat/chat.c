// The loop of a chat, and its commands. turn.c writes the replies.
#include "chat.h"

#include "apps/cli/editor/editor.h"
#include "apps/cli/lines/lines.h"
#include "apps/common/console.h"
#include "apps/common/flags.h"

#define SPACES " \t\r\n"

static const char welcome[] = "Enter sends a message. /help lists the commands, and Ctrl-D leaves.";

static const char help[] =
    "/regen        another reply in place of the last one\n"
    "/read FILE    send a text file with the next message\n"
    "/save FILE    write the chat as JSON\n"
    "/load FILE    go on with such a chat\n"
    "/clear        start again\n"
    "/exit         leave, as Ctrl-D does\n"
    "Ctrl-C stops a reply, and Up brings back a message. For a new line, press\n"
    "Alt-Enter or end the line with \\. To send a /word, put a space before it.";

// ---- Commands. Those without a file ignore `path`.

static bool leave(Chat *c, const char *path, Error *error) {
    (void)path, (void)error;
    c->has_ended = true;
    return true;
}

static bool show_help(Chat *c, const char *path, Error *error) {
    (void)c, (void)path, (void)error;
    warn("%s", help);
    return true;
}

static bool clear(Chat *c, const char *path, Error *error) {
    (void)path, (void)error;
    history_cut(&c->transcript, c->transcript.first_turn);
    history_cut(&c->history, c->history.first_turn);
    c->documents.size = c->known_files.size = 0;
    note("the conversation is cleared");
    return true;
}

// If no new reply comes, the old one stays.
static bool regenerate(Chat *c, const char *path, Error *error) {
    (void)path;
    const bitrun_message *messages = c->transcript.messages;
    int start = history_last_turn(&c->transcript);
    if (start == c->transcript.count)
        return FAIL(error, "there is no message to reply to yet");
    c->session->prompt.size = 0;
    bool ok = buffer_add(&c->session->prompt, text_of(messages[start].text), error);
    History old = {0};
    for (int i = start; ok && i < c->transcript.count; i++)
        ok = history_add(&old, messages[i].role, messages[i].text, error);
    if (ok) {
        history_cut(&c->transcript, start);
        history_cut(&c->history, history_last_turn(&c->history));
        ok = take_turn(c, error);
    }
    bool has_no_reply = c->transcript.count == start;
    for (int i = 0; has_no_reply && i < old.count; i++)
        ok = chat_remember(c, old.messages[i], error) && ok;
    history_free(&old);
    return ok;
}

// Sets the session's prompt to the files from /read, followed by a text.
static bool compose_prompt(Chat *c, Text text, Error *error) {
    Buffer *prompt = &c->session->prompt;
    prompt->size = 0;
    return buffer_add(prompt, written(&c->documents), error) &&
           append_paragraph(prompt, text, error);
}

// A file that can never fit is refused before the user has typed a question about it.
static bool check_documents_fit(Chat *c, Text document, Error *error) {
    Session *s = c->session;
    const char *subject = "with that file the message needs";
    if (!check_model_file(c, error) || !session_check_size(s, subject, document, error) ||
        !compose_prompt(c, document, error))
        return false;
    int count = count_chat_tokens(s, &(bitrun_message){"user", s->prompt.data}, 1, error);
    return count >= 0 && (count < bitrun_context_size(s->run.context) ||
                          session_too_long(s, subject, count, error));
}

// Waiting for a pipe or a device would leave Ctrl-C without effect.
static bool read_plain_file(const char *path, Buffer *text, Error *error) {
    return kind_of_path(path) == PATH_OTHER ? FAIL(error, "%s is not a plain file", path)
                                            : read_text_file(path, text, error);
}

static bool read_document(Chat *c, const char *path, Error *error) {
    Buffer file = {0};
    bool ok = read_plain_file(path, &file, error);
    while (ok && file.size > 0 && strchr(SPACES, file.data[file.size - 1]))
        file.size--;
    ok = ok && (file.size > 0 || FAIL(error, "%s is empty", path)) &&
         check_documents_fit(c, written(&file), error) &&
         append_paragraph(&c->documents, written(&file), error);
    if (ok)
        note("%s, %zu bytes, goes before your next message", path, file.size);
    free(file.data);
    return ok;
}

static bool save(Chat *c, const char *path, Error *error) {
    int turns = history_turns(&c->transcript);
    if (!check_replaceable(&c->known_files, path, turns == 0, error) ||
        !save_conversation(path, &c->transcript, error) ||
        !record_file(&c->known_files, path, error))
        return false;
    note("saved %d turn%s in %s", turns, turns == 1 ? "" : "s", path);
    return true;
}

static bool remember_system_prompt(Chat *c, Error *error) {
    const Buffer *system = &c->session->system;
    return system->size == 0 || chat_remember(c, (bitrun_message){"system", system->data}, error);
}

// A file without a system prompt gets that of the command line. A failure leaves the chat as it is.
static bool replace_chat(Chat *c, const History *loaded, Error *error) {
    Chat next = *c;
    next.transcript = next.history = (History){0};
    bool ok = loaded->first_turn > 0 || remember_system_prompt(&next, error);
    for (int i = 0; ok && i < loaded->count; i++)
        ok = chat_remember(&next, loaded->messages[i], error);
    ok = ok && count_chat_tokens(c->session, next.history.messages, next.history.count, error) >= 0;
    Chat *dropped = ok ? c : &next;
    history_free(&dropped->transcript);
    history_free(&dropped->history);
    if (ok)
        *c = next;
    return ok;
}

static bool load(Chat *c, const char *path, Error *error) {
    Buffer file = {0};
    History loaded = {0};
    bool ok =
        check_model_file(c, error) && read_plain_file(path, &file, error) &&
        ((parse_conversation(written(&file), &loaded, error) && replace_chat(c, &loaded, error)) ||
         blame(path, error));
    int turns = history_turns(&loaded);
    if (ok) {
        c->known_files.size = 0;
        ok = record_file(&c->known_files, path, error);
        note("loaded %d turn%s from %s%s", turns, turns == 1 ? "" : "s", path,
             history_last_turn(&loaded) == loaded.count - 1 ? "; /regen answers its last message"
                                                            : "");
    }
    history_free(&loaded);
    free(file.data);
    return ok;
}

static const struct {
    const char *name;
    bool (*run)(Chat *c, const char *path, Error *error);
    bool takes_file;
} commands[] = {
    {"/regen", regenerate, false}, {"/read", read_document, true}, {"/save", save, true},
    {"/load", load, true},         {"/clear", clear, false},       {"/help", show_help, false},
    {"/?", show_help, false},      {"/exit", leave, false},        {"/quit", leave, false},
    {"/bye", leave, false},
};

// ---- Reading a command

// Returns the /word that the input begins with. For a message, which may begin with /etc/hosts or
// with a comment in C, the result has size 0.
static Text command_of(const char *input) {
    size_t size = input[0] == '/' ? strcspn(input, SPACES) : 0;
    return (Text){input, size > 0 && strcspn(input + 1, "/*.") >= size - 1 ? size : 0};
}

// A path may be written as for a shell, which is also how terminals insert a file that is dropped
// on them: in quotes, or with a backslash before each space. A leading ~/ is the home folder.
static bool read_path(const char *typed, char path[MAX_PATH_BYTES], Error *error) {
    size_t size = strlen(typed), used = 0;
    while (strchr(SPACES, typed[size - 1]))
        size--;
    bool is_quoted = size >= 2 && strchr("\"'", typed[0]) && typed[size - 1] == typed[0];
    const char *next = typed + is_quoted, *end = typed + size - is_quoted;
    if (text_starts_with(text_of(next), "~/") && read_environment("HOME", path)) {
        used = strlen(path);
        next++;
    }
    for (; next < end && *next != '\n' && used < MAX_PATH_BYTES - 1; next++)
        if (is_quoted || next[0] != '\\' || next[1] != ' ')
            path[used++] = *next;
    path[used] = 0;
    return (next == end && used > 0) || FAIL(error, "the name of a file must be one short line");
}

static bool refuse_command(Text command, Error *error) {
    char typed[64];
    snprintf(typed, sizeof typed, "%.*s", TEXT_ARGS(command));
    Guess guess = {0};
    for (size_t i = 0; i < COUNT(commands); i++)
        guess_offer(&guess, typed, commands[i].name);
    if (guess.name)
        return FAIL(error, "there is no command %s; did you mean %s?", typed, guess.name);
    return FAIL(error, "there is no command %s; /help lists them, and a space before it sends it",
                typed);
}

static bool run_command(Chat *c, Text command, Error *error) {
    const char *rest = command.data + command.size;
    rest += strspn(rest, SPACES);
    for (size_t i = 0; i < COUNT(commands); i++) {
        if (!text_is(command, commands[i].name))
            continue;
        char path[MAX_PATH_BYTES] = "";
        if (commands[i].takes_file != (*rest != 0))
            return FAIL(error,
                        *rest ? "%s takes nothing after it; a space before it sends the line"
                              : "%s needs the name of a file",
                        commands[i].name);
        return (!*rest || read_path(rest, path, error)) && commands[i].run(c, path, error);
    }
    return refuse_command(command, error);
}

// ---- The loop

static void drop_documents(Chat *c, bool silently) {
    if (c->documents.size > 0 && !silently)
        warn("warning: the file from /read was not sent; to ask about it, /read it again");
    c->documents.size = 0;
}

// The message has a terminator.
static bool handle_message(Chat *c, Text message, Error *error) {
    if (is_blank(message.data))
        return true;
    Text command = command_of(message.data);
    if (command.size > 0)
        return run_command(c, command, error);
    int count = c->transcript.count;
    bool ok = compose_prompt(c, message, error) && take_turn(c, error);
    drop_documents(c, c->transcript.count > count);
    return ok;
}

static bool goes_on(const Chat *c) {
    return !c->has_ended && !(c->has_replied && c->session->options.single_turn);
}

// An error ends nothing here: the user can try again, or save the chat.
static void chat_at_terminal(Chat *c) {
    Editor editor;
    Buffer message = {0};
    editor_start(&editor);
    catch_interrupts(&interrupted);
    note("%s", welcome);
    while (goes_on(c)) {
        Error error;
        interrupted = 0;
        InputStatus input = editor_read(&editor, &message, &error);
        interrupted = 0;
        if (input == INPUT_INTERRUPTED)
            note("Ctrl-D leaves");
        c->has_ended = input == INPUT_END;
        if (input == INPUT_FAILED ||
            (input == INPUT_MESSAGE && !handle_message(c, written(&message), &error))) {
            add_flag_hint(&error);
            warn("error: %s", error.message);
        }
    }
    editor_stop(&editor);
    free(message.data);
    if (!c->session->options.single_turn)
        c->session->unusable = 0; // each was reported to a user, who could try again
}

// A script must not lose a message unnoticed, and each reply depends on all before it. So the first
// error ends the chat.
static bool chat_from_pipe(Chat *c, Error *error) {
    LineReader lines;
    bool ok = lines_open(&lines, c->session, error);
    while (ok && goes_on(c)) {
        LineKind kind = lines_read(&lines, error);
        if (kind == LINE_BAD)
            blame_line(&lines, lines.count, error);
        c->has_ended = kind == LINE_END;
        ok = c->has_ended || (kind == LINE_TEXT && handle_message(c, lines.line, error));
    }
    lines_close(&lines);
    drop_documents(c, !ok);
    if (ok && !c->has_replied)
        warn("warning: the chat got no message on stdin; for one answer, use --ask TEXT");
    return ok;
}

bool chat(Session *s, Error *error) {
    Chat c = {.session = s};
    bool ok = remember_system_prompt(&c, error);
    if (ok && is_terminal(stdin))
        chat_at_terminal(&c);
    else if (ok)
        ok = chat_from_pipe(&c, error);
    history_free(&c.transcript);
    history_free(&c.history);
    free(c.known_files.data);
    free(c.documents.data);
    return ok;
}
