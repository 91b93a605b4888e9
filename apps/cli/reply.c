#include "reply.h"

#include "apps/common/console.h"
#include "base/utf8.h"
#include "input.h"

bool reply_start(Reply *r, Session *s, Error *error) {
    bool echo = s->options.mode == MODE_CONTINUE && !s->options.hide_prompt && !s->options.json;
    *r = (Reply){s, error, .echo_is_due = echo};
    s->answer.size = s->reply_ids.count = 0;
    output_free(&s->output);
    return buffer_add(&s->answer, text_of(""), error); // an empty answer is a string too
}

// ---- Printing

// Only prose on a terminal is wrapped. A continuation or a JSON value keeps its own lines.
static bool print_to(Reply *r, FILE *stream, Text text) {
    const Options *o = &r->session->options;
    bool is_prose = o->mode != MODE_CONTINUE && (stream == stderr || !o->library.json_schema);
    int columns = is_prose ? terminal_size(stream).columns : 0;
    Buffer wrapped = {0};
    if (columns > 0) {
        wrap_text(&r->wrapper, text, columns, &wrapped);
        text = written(&wrapped);
    }
    bool ok = !wrapped.failed || out_of_memory(r->error);
    if (ok && stream == stdout)
        ok = show(text, r->error);
    else if (ok)
        show_dimmed(text);
    free(wrapped.data);
    return ok;
}

static bool show_answer(Reply *r, Text text) {
    Session *s = r->session;
    if (s->options.json)
        write_text(&s->output.content, text);
    return s->options.json || text.size == 0 || print_to(r, stdout, text);
}

// A piped chat prints many values, so each takes one line.
static bool show_value(Reply *r, Text text) {
    const Options *o = &r->session->options;
    if (!o->library.json_schema || o->json || o->mode != MODE_CHAT || is_terminal(stdin))
        return show_answer(r, text);
    return print_compact_json(&r->json_scanner, text, r->error);
}

// The prompt is printed with the first token, so that a model that cannot run prints nothing.
static bool echo_prompt(Reply *r) {
    if (!r->echo_is_due)
        return true;
    r->echo_is_due = false;
    return show(written(&r->session->prompt), r->error);
}

// A chat shows the reasoning even with --quiet, or its user would wait at a blank screen.
static bool show_reasoning(Reply *r, Text text) {
    const Options *o = &r->session->options;
    if (o->inline_reasoning)
        return show_answer(r, text);
    bool is_shown = !o->json && (!o->quiet || o->mode == MODE_CHAT);
    return text.size == 0 || !is_shown || print_to(r, stderr, text);
}

// Finishes the reasoning's last line, and if the model has closed its block, adds a blank one.
static bool end_reasoning(Reply *r, bool is_closed) {
    if (!r->shows_reasoning)
        return true;
    r->shows_reasoning = false;
    const Buffer *thought = &r->session->output.reasoning;
    bool is_mid_line = thought->data[thought->size - 1] != '\n';
    const char *end = r->session->options.inline_reasoning ? "</think>\n\n" : "\n";
    return show_reasoning(r, text_of(is_mid_line ? "\n" : "")) &&
           show_reasoning(r, text_of(is_closed ? end : ""));
}

// ---- Generating

// Counts a token that has been printed, and returns whether to cancel the generation.
static bool count_token(Reply *r) {
    if (r->tokens_left > 0)
        r->tokens_left--;
    return r->failed || interrupted || r->tokens_left == 0;
}

static int print_reasoning(void *reply, const char *data, size_t size) {
    Reply *r = reply;
    usage_update(&r->result.usage, r->result.usage.generated + 1);
    r->reasoning_tokens++;
    if (size == 0)
        return count_token(r);
    bool needs_tag = !r->shows_reasoning && r->session->options.inline_reasoning;
    r->shows_reasoning = true;
    Text text = {data, size};
    r->failed =
        !(buffer_add(&r->session->output.reasoning, text, r->error) &&
          show_reasoning(r, text_of(needs_tag ? "<think>\n" : "")) && show_reasoning(r, text));
    return count_token(r);
}

static int print_answer(void *reply, const char *data, size_t size) {
    Reply *r = reply;
    usage_update(&r->result.usage, r->result.usage.generated + 1);
    Text text = {data, size};
    r->failed = !(echo_prompt(r) && end_reasoning(r, true) &&
                  buffer_add(&r->session->answer, text, r->error) && show_value(r, text));
    return count_token(r);
}

static void add_logprobs(void *reply, bitrun_logprob picked, const bitrun_logprob *top, int count) {
    output_add_logprobs(&((Reply *)reply)->session->output, picked, top, count);
}

// If room can be made, the generation is cancelled at the last token that the context allows.
// Letting it end by itself would print the text that the library is holding back, which may be the
// start of a stop string.
static void prepare_generation(Reply *r, bool can_make_room) {
    Run *run = &r->session->run;
    run->print = print_answer;
    run->print_user = r;
    run->options = r->session->options.library;
    run->options.reasoning_callback = print_reasoning;
    run->options.logprobs_callback = r->session->options.logprobs >= 0 ? add_logprobs : NULL;
    run->options.reply_tokens = r->generated;
    if (run->options.max_tokens > 0)
        run->options.max_tokens -= r->generated;
    int room = bitrun_context_size(run->context) - (int)run->tokens.count + 1;
    bool ends_in_time = run->options.max_tokens >= 0 && run->options.max_tokens <= room;
    r->tokens_left = can_make_room && !ends_in_time ? room : -1;
}

// Text that was generated before the memory ran out is kept, as if a limit had cut it.
static bool keep_partial_text(Reply *r) {
    if (bitrun_error_kind(r->error) != BITRUN_ERROR_MEMORY || r->result.usage.generated == 0)
        return false;
    add_flag_hint(r->error);
    r->result.failure = r->error->message;
    return true;
}

bool reply_generate(Reply *r, bool can_make_room) {
    Session *s = r->session;
    Run *run = &s->run;
    r->result.reason = BITRUN_CANCELLED;
    if (!session_evaluate(s, r->error))
        return interrupted;
    int count = (int)run->tokens.count;
    if (r->result.usage.prompt == 0)
        r->result.usage = (Usage){count, run->reused, .prompt_seconds = run->prefill_seconds,
                                  .began_at = clock_seconds() - run->prefill_seconds};
    r->evaluated += count - run->reused;
    r->prefill_seconds += run->prefill_seconds;

    prepare_generation(r, can_make_room);
    if (!(s->steps->generate(run, r->error) || keep_partial_text(r)) || r->failed)
        return false;
    int total, accepted;
    const int *ids = bitrun_tokens(run->context, &total);
    for (int i = total - run->generated; i < total; i++)
        if (!tokens_push(&s->reply_ids, ids[i], r->error))
            return false;
    r->generated += run->generated;
    r->drafted += bitrun_drafted(run->context, &accepted);
    r->accepted += accepted;
    r->result.reason = run->reason;
    r->result.is_thinking = bitrun_is_reasoning(run->context);
    return true;
}

// ---- The end of a reply

static void write_valid_utf8(Buffer *out, Text bytes) {
    for (size_t at = 0, size; at < bytes.size; at += size) {
        bool is_valid = utf8_decode((Text){bytes.data + at, bytes.size - at}, &size) >= 0;
        write_text(out, is_valid ? (Text){bytes.data + at, size} : text_of("\xEF\xBF\xBD"));
    }
}

// With --special the printed text has control tokens, which a chat must not remember as text. So
// the session's answer is made from the other tokens. It ends where the printed text did, which a
// stop string may have cut short.
static bool answer_from_ids(Reply *r) {
    Session *s = r->session;
    const Tokens *t = &s->reply_ids;
    size_t printed = s->answer.size, control_bytes = 0;
    Buffer plain = {0}; // the tokens since the last control token; a character may span several
    s->answer.size = 0;
    for (size_t i = r->reasoning_tokens; i <= t->count; i++) {
        Text token = i < t->count ? text_of_token(s->run.model, t->ids[i]) : text_of("");
        if (i < t->count && !(bitrun_token_flags(s->run.model, t->ids[i]) & BITRUN_TOKEN_CONTROL)) {
            write_text(&plain, token);
            continue;
        }
        write_valid_utf8(&s->answer, written(&plain));
        s->answer.size = MIN(s->answer.size, printed - control_bytes);
        control_bytes = MIN(control_bytes + token.size, printed - s->answer.size);
        plain.size = 0;
    }
    s->answer.data[s->answer.size] = 0;
    free(plain.data);
    return !(plain.failed || s->answer.failed) || out_of_memory(r->error);
}

static void explain_end(const Reply *r) {
    const Session *s = r->session;
    int reason = r->result.reason;
    bool continuation = s->options.mode == MODE_CONTINUE;
    if (reason == BITRUN_CONTEXT_FULL)
        warn("stopped: the context of %d tokens is full; %s%s", bitrun_context_size(s->run.context),
             session_context_limit(s), session_int8_hint(s));
    // A continuation has no natural end, so reaching -n is what its user expects.
    bool is_expected = s->options.library.max_tokens >= 0 && (continuation || s->options.json);
    if (reason == BITRUN_MAX_TOKENS && !is_expected)
        warn("stopped: the reply reached %d tokens; -n sets that", r->generated);
    if (reason == BITRUN_END_OF_TEXT && continuation && is_blank(s->answer.data))
        warn("stopped: the model ended the text at once; %s",
             bitrun_model_info(s->run.model, "chat_format") ? "a question needs --ask, not -p"
                                                            : "--ignore-eos makes it go on");
}

static void note_speed(const Reply *r) {
    char drafts[64] = "";
    if (r->drafted > 0)
        snprintf(drafts, sizeof drafts, "; drafts: %d of %d tokens accepted", r->accepted,
                 r->drafted);
    // The first token comes from the prefill, so the generation is timed from there on.
    double seconds = r->result.usage.generation_seconds;
    note("prompt: %d tokens, %.1f tokens/s; generation: %d tokens, %.1f tokens/s%s", r->evaluated,
         r->evaluated / r->prefill_seconds, r->generated,
         r->generated > 1 ? (r->generated - 1) / seconds : 0, drafts);
}

bool reply_finish(Reply *r) {
    Session *s = r->session;
    const Options *o = &s->options;
    r->result.usage.generated = r->generated;
    if (!echo_prompt(r) || !end_reasoning(r, !r->result.is_thinking) ||
        (o->library.special && !answer_from_ids(r)))
        return false;
    if (!(o->json ? print_result(s, &s->output, &r->result, r->error)
                  : show_answer(r, text_of("\n"))))
        return false;
    if (r->result.failure)
        return false;
    explain_end(r);
    const char *flaw = why_unusable(o, &r->result);
    if (flaw && !interrupted) {
        warn("error: %s", flaw);
        s->unusable++;
    }
    if (!o->json && !(o->mode == MODE_CHAT && is_terminal(stdin)))
        note_speed(r);
    return true;
}
