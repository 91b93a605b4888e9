#include "reply.h"

#include "console.h"

typedef struct {
    Buffer *reply;
    Error *error;
    bool failed;
    const Buffer *echo; // the prompt, until it is shown
    double first, last; // the times of the first and the last token
} Printer;

// The prompt waits for the first token, so that a model that cannot run prints nothing.
static bool echo(Printer *p) {
    const Buffer *prompt = p->echo;
    p->echo = NULL;
    return !prompt || show((Text){prompt->data, prompt->size}, p->error);
}

static int print_text(void *user, const char *data, size_t size) {
    Printer *p = user;
    Text text = {data, size};
    p->last = clock_seconds();
    p->first = p->first ? p->first : p->last;
    p->failed =
        !echo(p) || !buffer_add(p->reply, text, p->error) || (size > 0 && !show(text, p->error));
    return p->failed || interrupted;
}

static void explain_end(const Session *s, int reason) {
    if (reason == BITRUN_CONTEXT_FULL)
        warn("stopped: the context of %d tokens is full; -c sets it",
             bitrun_context_size(s->context));
    // A plain continuation has no natural end, so there -n is how one asks for a length.
    if (reason == BITRUN_MAX_TOKENS && s->options.mode != MODE_CONTINUE)
        warn("stopped: the reply reached %d tokens; -n sets that", s->options.library.max_tokens);
}

bool reply(Session *s, Error *error) {
    const Options *o = &s->options;
    int count = (int)s->tokens.count, total;
    Printer printer = {&s->reply, error, .failed = false};
    s->reply.size = 0;
    if (!buffer_add(&s->reply, text_of(""), error))
        return false;

    double start = clock_seconds();
    int reused = bitrun_evaluate(s->context, s->tokens.ids, count, error);
    double prompt_time = clock_seconds() - start;
    if (reused < 0)
        return interrupted;
    printer.echo = o->mode == MODE_CONTINUE && !o->hide_prompt ? &s->prompt : NULL;
    int reason = bitrun_generate(s->context, &o->library, print_text, &printer, error);
    if (reason == BITRUN_FAILED || printer.failed || !echo(&printer) || !show(text_of("\n"), error))
        return false;

    explain_end(s, reason);
    bitrun_tokens(s->context, &total);
    int generated = total - count;
    if (o->mode != MODE_CHAT || !is_terminal(stdin))
        note("prompt: %d tokens, %.1f tokens/s; generation: %d tokens, %.1f tokens/s",
             count - reused, (count - reused) / prompt_time, generated,
             generated > 1 ? (generated - 1) / (printer.last - printer.first) : 0);
    return true;
}
