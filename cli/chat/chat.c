// Each turn formats and evaluates the whole chat again. The library reuses the KV cache for the
// part that is unchanged.
#include "chat.h"

#include "cli/console.h"
#include "cli/input.h"
#include "cli/reply.h"
#include "history.h"

static const char help[] =
    "Enter sends a message. End a line with \\ to go on; pasted lines stay together.\n"
    "Ctrl-C stops a reply, /clear starts again, and Ctrl-D or /exit leaves.";

typedef struct {
    Session *session;
    History history;
    Reply reply;
    int tokens_left; // the generation is cancelled after this many; negative for no limit
    bool has_replied, has_ended;
} Chat;

// ---- Fitting the history into the context

// What has been generated of a reply.
typedef struct {
    TokenIds reasoning;
    Text answer;
} Draft;

#define NO_DRAFT ((Draft){.answer = text_of("")})

// Sets the session's tokens to the history, followed by the draft, which has `count` tokens.
static bool format_history(Chat *c, Draft draft, int count, Error *error) {
    Session *s = c->session;
    TokenIds *t = &s->tokens;
    if (!session_format_chat(s, c->history.messages, c->history.count, error) ||
        !reserve_ids(t, t->count + count, error))
        return false;
    int *end = t->ids + t->count, thought = draft.reasoning.count;
    for (int i = 0; i < thought; i++)
        *end++ = draft.reasoning.ids[i];
    t->count += count;
    return bitrun_tokenize(s->model, draft.answer.data, draft.answer.size, 0, end, count - thought,
                           error) >= 0;
}

static int count_tokens(void *session, const bitrun_message *messages, int count, Error *error) {
    const Session *s = session;
    return bitrun_format_chat_with(s->model, messages, count, &s->options.library, NULL, 0, error);
}

// Forgets old turns, and sets the session's tokens to what is left, followed by the draft.
// Returns their number, or -1. If the context is too small even without any old turn, it changes
// nothing, and returns the number that would then be needed.
static int make_room(Chat *c, Draft draft, Error *error) {
    Session *s = c->session;
    int size = bitrun_context_size(s->context);
    int reply_count =
        bitrun_tokenize(s->model, draft.answer.data, draft.answer.size, 0, NULL, 0, error);
    if (reply_count < 0)
        return -1;
    reply_count += draft.reasoning.count;
    int least = history_trim(&c->history, size - reply_count, count_tokens, s, error);
    if (least < 0)
        return -1;
    if (least + reply_count >= size)
        return least + reply_count;
    return format_history(c, draft, reply_count, error) ? s->tokens.count : -1;
}

// Sets the session's tokens for a new message, and returns what make_room does.
static int tokenize_history(Chat *c, Error *error) {
    Session *s = c->session;
    if (!format_history(c, NO_DRAFT, 0, error))
        return -1;
    if (s->tokens.count < bitrun_context_size(s->context) || history_turns(&c->history) == 0)
        return s->tokens.count;
    return make_room(c, NO_DRAFT, error);
}

// ---- Replying

// Counts a token, and returns whether the generation is to be cancelled after it.
static bool count_down(Chat *c) {
    if (c->tokens_left > 0)
        c->tokens_left--;
    return interrupted || c->tokens_left == 0;
}

static int print_answer(void *chat_state, const char *text, size_t size) {
    Chat *c = chat_state;
    return reply_print(&c->reply, text, size) || count_down(c);
}

static int print_reasoning(void *chat_state, const char *text, size_t size) {
    Chat *c = chat_state;
    return reply_print_reasoning(&c->reply, text, size) || count_down(c);
}

// If forgetting old turns could make room, the generation is cancelled at the last token that the
// context allows. Letting it end by itself would print the text that the library is holding back,
// which may be the start of a stop string. JSON cannot go on like that: the library would begin a
// new value.
static int tokens_until_cancel(const Chat *c, int max_tokens) {
    int room = bitrun_context_size(c->session->context) - c->session->tokens.count + 1;
    bool ends_in_time = max_tokens >= 0 && max_tokens <= room;
    bool can_go_on = history_turns(&c->history) > 0 && !c->session->options.library.json_schema;
    return can_go_on && !ends_in_time ? room : -1;
}

// Ctrl-C ends the reply early, and is not a failure.
static bool evaluate_and_generate(Chat *c, Error *error) {
    Session *s = c->session;
    double start = clock_seconds();
    int reused = bitrun_evaluate(s->context, s->tokens.ids, s->tokens.count, error);
    if (reused < 0) {
        c->reply.reason = BITRUN_CANCELLED;
        return interrupted;
    }
    reply_record_prefill(&c->reply, reused, clock_seconds() - start);

    bitrun_options options = s->options.library;
    options.reasoning_callback = print_reasoning;
    if (options.max_tokens > 0)
        options.max_tokens -= c->reply.generated;
    c->tokens_left = tokens_until_cancel(c, options.max_tokens);
    int reason = bitrun_generate(s->context, &options, print_answer, c, error);
    return reply_record_generation(&c->reply, reason);
}

// When the context fills, old turns are forgotten and the reply goes on. Each round forgets at
// least one turn, so the loop ends.
static bool write_reply(Chat *c, Error *error) {
    Session *s = c->session;
    c->has_replied = true;
    if (!reply_start(&c->reply, s, error))
        return false;
    for (;;) {
        if (!evaluate_and_generate(c, error))
            return false;
        if (c->reply.reason != BITRUN_CANCELLED || interrupted)
            break;
        int needed = make_room(c, (Draft){s->reasoning_ids, {s->reply.data, s->reply.size}}, error);
        if (needed < 0)
            return false;
        if (needed >= bitrun_context_size(s->context)) {
            c->reply.reason = BITRUN_CONTEXT_FULL;
            break;
        }
    }
    return reply_finish(&c->reply);
}

// At a terminal this shows the error and returns true, because the user can try again. Elsewhere
// it returns false, because a script must not lose a message unnoticed.
static bool recover_at_terminal(const Error *error) {
    if (!is_terminal(stdin))
        return false;
    warn("error: %s", error->message);
    return true;
}

static bool take_turn(Chat *c, const char *message, Error *error) {
    Session *s = c->session;
    History *h = &c->history;
    int size = bitrun_context_size(s->context), turns = history_turns(h);
    if (!history_add(h, "user", message, error))
        return false;
    int needed = tokenize_history(c, error);
    bool fits = needed < size;
    if (needed < 0 || (fits && !write_reply(c, error)))
        return false;
    s->options.library.seed++;

    int forgotten = turns - history_turns(h);
    if (forgotten > 0)
        warn("the context of %d tokens ran out, so the oldest %d turn%s forgotten; -c sets it",
             size, forgotten, forgotten == 1 ? " is" : "s are");
    if (!fits) {
        history_drop_last(h);
        set_error(error, "that message needs %d tokens, but the context holds %d; -c sets it",
                  needed, size);
        return recover_at_terminal(error);
    }
    if (interrupted && s->reply.size == 0) {
        history_drop_last(h);
        return true;
    }
    // Other formats never show the model its earlier reasoning, so it must not count as history.
    bool keeps_reasoning = s->reasoning.size > 0 && session_has_format(s, "qwen3.8");
    return (!keeps_reasoning || history_add(h, "reasoning", s->reasoning.data, error)) &&
           history_add(h, "assistant", s->reply.data, error);
}

// ---- Commands and the loop

static bool is_blank(const char *text) {
    return !text[strspn(text, " \t\n")];
}

// Returns a command such as "/clear" without the spaces after it. For a message, which may be
// "/etc/hosts is empty", the result has size 0.
static Text command_of(const char *input) {
    size_t size = input[0] == '/' ? 1 + strspn(input + 1, "abcdefghijklmnopqrstuvwxyz?") : 0;
    return (Text){input, is_blank(input + size) ? size : 0};
}

static bool run_command(Chat *c, Text command, Error *error) {
    if (text_is(command, "/exit") || text_is(command, "/quit") || text_is(command, "/bye")) {
        c->has_ended = true;
    } else if (text_is(command, "/clear")) {
        history_clear(&c->history);
        note("the conversation is cleared");
    } else if (text_is(command, "/help") || text_is(command, "/?")) {
        warn("%s", help);
    } else {
        set_error(error, "there is no command %.*s; /help lists them", (int)command.size,
                  command.data);
        return recover_at_terminal(error);
    }
    return true;
}

static bool handle_input(Chat *c, Buffer *message, Error *error) {
    show_input_mark();
    Input input = read_message(message, error);
    interrupted = 0;
    if (input == INPUT_FAILED)
        return recover_at_terminal(error);
    if (input == INPUT_INTERRUPTED)
        note("\nCtrl-D leaves");
    if (input == INPUT_END)
        c->has_ended = true;
    if (input != INPUT_MESSAGE || is_blank(message->data))
        return true;
    Text command = command_of(message->data);
    return command.size > 0 ? run_command(c, command, error) : take_turn(c, message->data, error);
}

bool chat(Session *s, Error *error) {
    Chat c = {.session = s};
    Buffer message = {0};
    bool ok = s->system.size == 0 || history_add(&c.history, "system", s->system.data, error);
    if (is_terminal(stdin)) {
        catch_interrupts(&interrupted);
        note("%s", help);
    }
    while (ok && !c.has_ended && !(c.has_replied && s->options.single_turn))
        ok = handle_input(&c, &message, error);
    if (is_terminal(stdin))
        fputc('\n', stderr);
    else if (ok && !c.has_replied)
        warn("warning: the chat got no message on stdin; for one answer, use --ask TEXT");
    history_free(&c.history);
    free(message.data);
    return ok;
}
