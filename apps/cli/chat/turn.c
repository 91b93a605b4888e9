// Each turn formats and evaluates the whole chat again. The library reuses the KV cache for the
// part that is unchanged.
#include "chat.h"

#include "apps/common/console.h"

// ---- Fitting the history into the context

// Sets the session's tokens to the history, followed by what has been generated of the reply.
static bool format_history(Chat *c, Error *error) {
    Session *s = c->session;
    bool ok = session_format_chat(s, c->history.messages, c->history.count, error);
    for (size_t i = 0; ok && i < s->reply_ids.count; i++)
        ok = tokens_push(&s->run.tokens, s->reply_ids.ids[i], error);
    return ok;
}

int count_chat_tokens(void *session, const bitrun_message *messages, int count, Error *error) {
    const Session *s = session;
    return bitrun_format_chat_with(s->run.model, messages, count, &s->options.library, NULL, 0,
                                   error);
}

// Forgets old turns, and sets the session's tokens to what is left, followed by the reply.
// Returns their number, or -1. If the context is too small even without any old turn, it changes
// nothing, and returns the number that would then be needed.
static int make_room(Chat *c, Error *error) {
    Session *s = c->session;
    int size = bitrun_context_size(s->run.context), generated = (int)s->reply_ids.count;
    int least = history_trim(&c->history, size - generated, count_chat_tokens, s, error);
    if (least < 0)
        return -1;
    if (least + generated >= size)
        return least + generated;
    return format_history(c, error) ? (int)s->run.tokens.count : -1;
}

// Sets the session's tokens for a new message, and forgets old turns if that is needed.
static bool fit_message(Chat *c, Error *error) {
    Session *s = c->session;
    if (!format_history(c, error))
        return false;
    int size = bitrun_context_size(s->run.context), needed = (int)s->run.tokens.count;
    if (needed >= size && history_turns(&c->history) > 0)
        needed = make_room(c, error);
    return needed >= 0 &&
           (needed < size || session_too_long(s, "that message needs", needed, error));
}

// ---- Replying

// When the context fills, old turns are forgotten and the reply goes on. Each round forgets at
// least one turn, so the loop ends.
static bool generate_reply(Chat *c, Reply *reply, Error *error) {
    while (reply_generate(reply, history_turns(&c->history) > 0)) {
        if (reply->result.reason != BITRUN_CANCELLED || interrupted)
            return true;
        int needed = make_room(c, error);
        if (needed < 0)
            return false;
        if (needed >= bitrun_context_size(c->session->run.context)) {
            reply->result.reason = BITRUN_CONTEXT_FULL;
            return true;
        }
    }
    return false;
}

bool check_model_file(const Chat *c, Error *error) {
    if (bitrun_check_file(c->session->run.model, error) == 0)
        return true;
    Error cause = *error;
    return is_terminal(stdin) &&
           FAIL(error, "%s; /save FILE keeps this chat for a new run", cause.message);
}

// Most formats never show the model its earlier reasoning, and then it must not count as history.
bool chat_remember(Chat *c, bitrun_message m, Error *error) {
    bool is_seen = strcmp(m.role, "reasoning") != 0 ||
                   bitrun_model_info(c->session->run.model, "preserve_thinking");
    return history_add(&c->transcript, m.role, m.text, error) &&
           (!is_seen || history_add(&c->history, m.role, m.text, error));
}

static bool remember_turn(Chat *c, Error *error) {
    const Session *s = c->session;
    return chat_remember(c, (bitrun_message){"user", s->prompt.data}, error) &&
           (s->output.reasoning.size == 0 ||
            chat_remember(c, (bitrun_message){"reasoning", s->output.reasoning.data}, error)) &&
           chat_remember(c, (bitrun_message){"assistant", s->answer.data}, error);
}

// `turns` is the number that the history had before the message.
static bool write_reply(Chat *c, Reply *reply, int turns, Error *error) {
    if (!reply_start(reply, c->session, error) || !fit_message(c, error))
        return false;
    if (!generate_reply(c, reply, error)) {
        end_line();
        return false;
    }
    c->has_replied = true;
    reply->result.forgotten = turns - history_turns(&c->history);
    return reply_finish(reply);
}

// The history now takes all the memory, so a further message is likely to fail too. Returns false.
static bool explain_lack_of_memory(Error *error) {
    Error cause = *error;
    return is_terminal(stdin) &&
           FAIL(error, "%s; /save FILE keeps this chat, and /clear makes room", cause.message);
}

bool take_turn(Chat *c, Error *error) {
    Session *s = c->session;
    History *h = &c->history;
    int turns = history_turns(h);
    if (!check_model_file(c, error) ||
        !session_check_size(s, "that message needs", written(&s->prompt), error) ||
        !history_add(h, "user", s->prompt.data, error))
        return false;
    Reply reply;
    bool ok = write_reply(c, &reply, turns, error);
    history_cut(h, h->count - 1);
    s->options.library.seed++;

    int forgotten = turns - history_turns(h);
    if (forgotten > 0)
        warn("the context of %d tokens ran out, so the oldest %d turn%s forgotten; %s%s",
             bitrun_context_size(s->run.context), forgotten, forgotten == 1 ? " is" : "s are",
             session_context_limit(s), session_int8_hint(s));
    if (reply.result.failure)
        return remember_turn(c, error) && explain_lack_of_memory(error);
    return ok && ((interrupted && s->answer.size == 0) || remember_turn(c, error));
}
