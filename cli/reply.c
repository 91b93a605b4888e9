#include "reply.h"

#include "console.h"

// A reply is written in one part, or in more if a chat's context fills on the way.
typedef struct {
    Buffer *text;
    Error *error;
    bool failed;
    const Buffer *echo; // the prompt, until it is shown
    int room;           // the tokens until this part must end to make room; negative for no limit
    int reason;         // why the last part ended
    int evaluated, generated;
    double prompt_time;
    double first, last; // the times of the first and the last token
} Reply;

// The prompt waits for the first token, so that a model that cannot run prints nothing.
static bool echo(Reply *r) {
    const Buffer *prompt = r->echo;
    r->echo = NULL;
    return !prompt || show((Text){prompt->data, prompt->size}, r->error);
}

static int print_text(void *user, const char *data, size_t size) {
    Reply *r = user;
    Text text = {data, size};
    r->last = clock_seconds();
    r->first = r->first ? r->first : r->last;
    r->failed =
        !echo(r) || !buffer_add(r->text, text, r->error) || (size > 0 && !show(text, r->error));
    if (r->room > 0)
        r->room--;
    return r->failed || interrupted || r->room == 0;
}

// ---- With --special, control tokens are shown, but a chat must not remember them as text.

static Text token_text(const bitrun_model *model, int id) {
    Text text;
    text.data = bitrun_token_text(model, id, &text.size);
    return text;
}

static void cut(Buffer *text, size_t start, size_t size) {
    memmove(text->data + start, text->data + start + size, text->size - start - size + 1);
    text->size -= size;
}

// The token that ends a text is not in the sequence, so it is found by its text.
static void cut_end_token(const bitrun_model *model, Buffer *text) {
    size_t longest = 0;
    for (int id = 0; id < bitrun_vocabulary_size(model); id++) {
        Text end = token_text(model, id);
        if (bitrun_token_flags(model, id) & BITRUN_TOKEN_ENDS_TEXT && end.size <= text->size &&
            memcmp(text->data + text->size - end.size, end.data, end.size) == 0)
            longest = MAX(longest, end.size);
    }
    cut(text, text->size - longest, longest);
}

// The ids were shown from byte `at` on. A token's text is where the sizes before it say, or later
// if a stray byte became U+FFFD. A stop string may have cut the last one short.
static void cut_control_tokens(const bitrun_model *model, const int *ids, int count, Buffer *text,
                               size_t at) {
    for (int i = 0; i < count && at < text->size; i++) {
        Text token = token_text(model, ids[i]);
        if (!(bitrun_token_flags(model, ids[i]) & BITRUN_TOKEN_CONTROL)) {
            at += token.size;
            continue;
        }
        while (memcmp(text->data + at, token.data, MIN(token.size, text->size - at)) != 0)
            at++;
        cut(text, at, MIN(token.size, text->size - at));
    }
}

// ---- Generating

// Evaluates s->tokens, and generates. Where old turns could make room, it is cancelled just before
// the context is full, so that the start of a character or of a stop string stays unshown.
static bool write_part(Session *s, Reply *r) {
    bitrun_options options = s->options.library;
    int count = (int)s->tokens.count, total;
    double start = clock_seconds();
    int reused = bitrun_evaluate(s->context, s->tokens.ids, count, r->error);
    if (reused < 0) {
        r->reason = BITRUN_CANCELLED;
        return interrupted;
    }
    r->prompt_time += clock_seconds() - start;
    r->evaluated += count - reused;

    if (options.max_tokens > 0)
        options.max_tokens -= r->generated;
    r->room = bitrun_context_size(s->context) - count + 1;
    bool ends_in_time = options.max_tokens >= 0 && options.max_tokens <= r->room;
    if (ends_in_time || history_turns(&s->history) == 0)
        r->room = -1;
    size_t shown_before = r->text->size;
    r->reason = bitrun_generate(s->context, &options, print_text, r, r->error);
    if (r->reason == BITRUN_FAILED || r->failed)
        return false;

    const int *ids = bitrun_tokens(s->context, &total);
    r->generated += total - count;
    if (options.special && r->reason == BITRUN_END_OF_TEXT)
        cut_end_token(s->model, r->text);
    if (options.special)
        cut_control_tokens(s->model, ids + count, total - count, r->text, shown_before);
    return true;
}

// Each further part forgets at least one turn, so this ends.
static bool write_parts(Session *s, Reply *r) {
    while (write_part(s, r)) {
        if (r->reason != BITRUN_CANCELLED || interrupted)
            return true;
        int needed = tokenize_history(s, (Text){r->text->data, r->text->size}, true, r->error);
        if (needed < 0)
            return false;
        r->reason = BITRUN_CONTEXT_FULL;
        if (needed >= bitrun_context_size(s->context))
            return true;
    }
    return false;
}

static void explain_end(const Session *s, int reason) {
    bool continuation = s->options.mode == MODE_CONTINUE;
    if (reason == BITRUN_CONTEXT_FULL)
        warn("stopped: the context of %d tokens is full; -c sets it",
             bitrun_context_size(s->context));
    // A plain continuation has no natural end, so there -n is how one asks for a length.
    if (reason == BITRUN_MAX_TOKENS && !continuation)
        warn("stopped: the reply reached %d tokens; -n sets that", s->options.library.max_tokens);
    bool blank = !s->reply.data[strspn(s->reply.data, " \t\r\n")];
    if (reason == BITRUN_END_OF_TEXT && continuation && blank)
        warn("stopped: the model ended the text at once; %s",
             bitrun_model_info(s->model, "chat_format") ? "a question needs --ask, not -p"
                                                        : "--ignore-eos makes it go on");
}

bool reply(Session *s, Error *error) {
    const Options *o = &s->options;
    Reply r = {&s->reply, error,
               .echo = o->mode == MODE_CONTINUE && !o->hide_prompt ? &s->prompt : NULL};
    s->reply.size = 0;
    if (!buffer_add(&s->reply, text_of(""), error) || !write_parts(s, &r) || !echo(&r) ||
        !show(text_of("\n"), error))
        return false;

    explain_end(s, r.reason);
    if (o->mode != MODE_CHAT || !is_terminal(stdin))
        note("prompt: %d tokens, %.1f tokens/s; generation: %d tokens, %.1f tokens/s", r.evaluated,
             r.evaluated / r.prompt_time, r.generated,
             r.generated > 1 ? (r.generated - 1) / (r.last - r.first) : 0);
    return true;
}
