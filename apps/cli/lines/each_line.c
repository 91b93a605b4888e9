// --each-line. All the prompts begin with the question. That prefix is evaluated once and copied
// into several contexts, which share their passes. Each answer is the same as in a run of its own.
#include "lines.h"

#include "apps/cli/input.h"
#include "apps/cli/reply.h"
#include "apps/common/console.h"

enum { MAX_PENDING = 2 * MAX_PARALLEL }; // answers that are begun but not yet printed

typedef struct {
    Output output;
    Result result; // its reason is BITRUN_FAILED if the line got no answer
    Error cause;   // why it got none
} Answer;

typedef struct {
    Session *session;
    LineReader input;

    bitrun_context *contexts[MAX_PARALLEL]; // the first is the session's
    Answer *in_progress[MAX_PARALLEL];      // NULL where a context is free
    int slot_count;
    Answer answers[MAX_PENDING]; // a ring buffer, indexed by `started` and `printed`
    unsigned long long started, printed;

    // Input that cannot be read ends the run, but only after the lines before have their answers.
    LineKind last_read;
    Error read_error;
    unsigned long long cut_off; // counts the answers that reached a limit
    bool has_filled_context;
} Queue;

// ---- The shared prefix

static bool format_line(Session *s, Text line, Error *error) {
    s->prompt.size = 0;
    return buffer_add(&s->prompt, text_of(s->options.question), error) &&
           append_paragraph(&s->prompt, line, error) && session_tokenize(s, error);
}

// Formats two different lines, and sets the session's tokens to their common prefix.
static bool find_prefix(Session *s, Error *error) {
    if (!format_line(s, text_of("a"), error))
        return false;
    Tokens other = s->run.tokens;
    s->run.tokens = (Tokens){0};
    bool ok = format_line(s, text_of("?"), error);
    size_t same = 0;
    while (ok && same < MIN(other.count, s->run.tokens.count) &&
           other.ids[same] == s->run.tokens.ids[same])
        same++;
    s->run.tokens.count = same;
    free(other.ids);
    return ok;
}

static bool evaluate_prefix(Session *s, Error *error) {
    if (!check_encoding(text_of(s->options.question), "the prompt", error) ||
        !find_prefix(s, error))
        return false;
    int count = (int)s->run.tokens.count;
    if (count == 0)
        return true;
    if (count >= bitrun_context_size(s->run.context))
        return session_too_long(s, "the question has", count, error);
    return session_evaluate(s, error);
}

// If there is no address space for another context, fewer lines share a pass.
static void add_contexts(Queue *q) {
    const Session *s = q->session;
    while (q->slot_count < bitrun_context_sequences(s->run.context) &&
           (q->contexts[q->slot_count] =
                bitrun_context_share(s->run.context, &s->options.library, NULL)))
        q->slot_count++;
}

// ---- Starting a line

_Static_assert(offsetof(Answer, output) == 0, "the output_add_* callbacks get an Answer");

static bool begin_answer(Queue *q, bitrun_context *context, Answer *answer, Error *error) {
    Session *s = q->session;
    if (!format_line(s, q->input.line, error))
        return false;
    const int *ids = s->run.tokens.ids;
    int count = (int)s->run.tokens.count;
    if (count > bitrun_context_size(context))
        return session_too_long(s, "the prompt has", count, error);
    // The prefix is copied only if that saves more than two tokens. Even a context that has it may
    // lose two: the line can change the prefix's last token, and a recurrent state redoes one more.
    if (bitrun_reusable(context, ids, count) + 2 < bitrun_reusable(s->run.context, ids, count) &&
        bitrun_copy(context, s->run.context, error) < 0)
        return false;

    bitrun_options options = s->options.library;
    options.reasoning_callback = output_add_reasoning;
    options.logprobs_callback = s->options.logprobs >= 0 ? output_add_logprobs : NULL;
    Usage *usage = &answer->result.usage;
    *usage = usage_start(count);
    usage->cached = bitrun_begin(context, ids, count, &options, output_add_content, answer, error);
    return usage->cached >= 0;
}

static bool has_more_lines(const Queue *q) {
    return q->last_read != LINE_END && q->last_read != LINE_FAILED;
}

// Every line gets a row, so that row N of the output belongs to line N of the input.
static void start_line(Queue *q, int slot) {
    q->last_read = lines_read(&q->input, &q->read_error);
    if (!has_more_lines(q))
        return;
    Answer *answer = &q->answers[q->started++ % MAX_PENDING];
    *answer = (Answer){.result = {BITRUN_FAILED, .line = q->input.count}};
    if (q->last_read == LINE_BAD) {
        answer->cause = q->read_error;
    } else if (is_blank(q->input.line.data)) {
        answer->result.reason = BITRUN_END_OF_TEXT;
    } else if (begin_answer(q, q->contexts[slot], answer, &answer->cause)) {
        answer->result.reason = BITRUN_RUNNING;
        q->in_progress[slot] = answer;
    }
}

// This waits for a line only if there is nothing else to do.
static void start_lines(Queue *q) {
    for (int slot = 0; slot < q->slot_count && has_more_lines(q); slot++) {
        unsigned long long pending = q->started - q->printed;
        if (pending == MAX_PENDING || (pending > 0 && !lines_are_waiting(&q->input)))
            return;
        if (!q->in_progress[slot])
            start_line(q, slot);
    }
}

// ---- Generating and printing

static void step(Queue *q) {
    static Error errors[MAX_PARALLEL];
    bitrun_context *running[MAX_PARALLEL];
    int reasons[MAX_PARALLEL], count = 0;
    for (int slot = 0; slot < q->slot_count; slot++)
        if (q->in_progress[slot])
            running[count++] = q->contexts[slot];
    if (count > 0)
        bitrun_step(running, count, reasons, errors);
    for (int slot = 0, i = 0; i < count; slot++) {
        Answer *answer = q->in_progress[slot];
        if (!answer)
            continue;
        int total;
        bitrun_tokens(running[i], &total);
        usage_update(&answer->result.usage, total - answer->result.usage.prompt);
        answer->result.reason = reasons[i];
        answer->result.is_thinking = bitrun_is_reasoning(running[i]);
        if (reasons[i] == BITRUN_FAILED)
            answer->cause = errors[i];
        if (reasons[i++] != BITRUN_RUNNING)
            q->in_progress[slot] = NULL;
    }
}

static bool print_answer(Queue *q, Answer *answer, Error *error) {
    const Options *o = &q->session->options;
    const Result *result = &answer->result;
    bool has_failed = result->reason == BITRUN_FAILED;
    if (has_failed && !is_fault_of_line(&answer->cause)) {
        *error = answer->cause;
        return false;
    }
    add_flag_hint(&answer->cause);
    q->has_filled_context |= result->reason == BITRUN_CONTEXT_FULL;
    const char *flaw = has_failed ? answer->cause.message : why_unusable(o, result);
    if (flaw)
        report_line(q->session, &q->input, result->line, flaw);
    ThinkBlock block = {0};
    if (o->inline_reasoning) // the thinking comes before the answer, as reply.c prints it
        output_inline_thinking(&answer->output, &block, !result->is_thinking);
    if (block.is_open && block.is_mid_line)
        write_text(&answer->output.content, text_of("\n"));
    q->cut_off += !o->json && !flaw && is_limit(result->reason);
    if (!o->json)
        return print_row(o, &answer->output, flaw, error);
    return has_failed ? print_failed_line(result->line, flaw, error)
                      : print_result(q->session, &answer->output, result, error);
}

static bool print_finished(Queue *q, Error *error) {
    for (; q->printed < q->started; q->printed++) {
        Answer *answer = &q->answers[q->printed % MAX_PENDING];
        if (answer->result.reason == BITRUN_RUNNING)
            break;
        if (!print_answer(q, answer, error))
            return false;
        output_free(&answer->output);
    }
    return true;
}

static bool answer_lines(Queue *q, Error *error) {
    add_contexts(q);
    while (has_more_lines(q) || q->printed < q->started) {
        start_lines(q);
        step(q);
        if (!print_finished(q, error))
            return false;
    }
    if (q->last_read == LINE_FAILED) {
        *error = q->read_error;
        return false;
    }
    if (q->printed == 0)
        warn("warning: %s is empty, so there are no answers", q->input.name);
    if (q->cut_off > 0)
        warn("warning: %llu of %llu answers reached the limit of -n or -c; --json shows which",
             q->cut_off, q->printed);
    const char *hint = session_int8_hint(q->session);
    if (q->has_filled_context && *hint)
        warn("warning: an answer has filled the context of %d tokens%s",
             bitrun_context_size(q->contexts[0]), hint);
    report_failed_lines(q->session, &q->input);
    return true;
}

// The options are checked first, or a bad one would be reported once for each line.
bool answer_each_line(Session *s, Error *error) {
    Queue *q = calloc(1, sizeof *q);
    if (!q)
        return out_of_memory(error);
    q->session = s;
    q->contexts[q->slot_count++] = s->run.context;
    bool ok = bitrun_check_options(s->run.model, &s->options.library, error) == 0 &&
              lines_open(&q->input, s, error) && evaluate_prefix(s, error) &&
              answer_lines(q, error);
    for (int slot = 1; slot < q->slot_count; slot++)
        bitrun_context_free(q->contexts[slot]);
    for (int i = 0; i < MAX_PENDING; i++)
        output_free(&q->answers[i].output);
    lines_close(&q->input);
    free(q);
    return ok;
}
