// What a script gets of a generation: whether it can be used, the object of --json, which has the
// names of OpenAI's API, and an answer that fits on one line.
#include "reply.h"

#include "apps/common/console.h"

// -n 0 asks for no answer; it is the way to fill a prompt cache.
const char *why_unusable(const Options *o, const Result *r) {
    if (r->failure)
        return r->failure;
    if (r->is_thinking && o->library.max_tokens != 0)
        return "the reply ended while the model was still thinking, so it has no answer; "
               "--reasoning-budget N or --reasoning off makes it answer sooner";
    if (!o->library.json_schema || r->reason == BITRUN_END_OF_TEXT)
        return NULL;
    if (r->reason == BITRUN_MAX_TOKENS)
        return "the JSON was cut off before its end; a larger -n allows more";
    return r->reason == BITRUN_CONTEXT_FULL
               ? "the JSON was cut off before its end, because the context is full"
               : "the JSON was cut off before its end";
}

static void write_error(Buffer *out, const char *cause) {
    write_member(out, ",\"error\":{", "message", text_of(cause));
    write_format(out, "}");
}

// Prints the buffer, followed by `end`, and frees it.
static bool print_buffer(Buffer *out, const char *end, Error *error) {
    write_text(out, text_of(end));
    bool ok = out->failed ? out_of_memory(error) : show(written(out), error);
    free(out->data);
    return ok;
}

bool print_result(const Session *s, const Output *output, const Result *r, Error *error) {
    Buffer out = {.failed = output_failed(output)};
    write_format(&out, "{");
    if (r->line > 0)
        write_format(&out, "\"line\":%llu,", r->line);
    write_member(&out, "", "text", written(&output->content));
    if (output->reasoning.size > 0 && !s->options.inline_reasoning)
        write_member(&out, ",", "reasoning_content", written(&output->reasoning));
    write_format(&out, ",\"finish_reason\":\"%s\",\"seed\":%lld",
                 is_limit(r->reason) || r->failure ? "length" : "stop",
                 (long long)s->options.library.seed);
    const char *flaw = why_unusable(&s->options, r);
    if (flaw)
        write_error(&out, flaw);
    if (r->forgotten > 0)
        write_format(&out, ",\"forgotten_turns\":%d", r->forgotten);
    if (s->options.logprobs >= 0) {
        write_format(&out, ",\"logprobs\":");
        write_chat_logprobs(&out, s->run.model, output);
    }
    write_usage(&out, r->usage);
    write_timings(&out, r->usage);
    return print_buffer(&out, "}\n", error);
}

bool print_failed_line(unsigned long long line, const char *cause, Error *error) {
    Buffer out = {0};
    write_format(&out, "{\"line\":%llu", line);
    write_error(&out, cause);
    return print_buffer(&out, "}\n", error);
}

// ---- An answer on one line

static void write_compact_json(Buffer *out, JsonScanner *scanner, Text piece) {
    for (size_t i = 0; i < piece.size; i++) {
        char byte = piece.data[i];
        if (scanner->in_string || !strchr(" \t\r\n", byte))
            write_text(out, (Text){&byte, 1});
        if (byte == '"' && !scanner->after_backslash)
            scanner->in_string = !scanner->in_string;
        scanner->after_backslash = byte == '\\' && !scanner->after_backslash;
    }
}

bool print_compact_json(JsonScanner *scanner, Text piece, Error *error) {
    Buffer out = {0};
    write_compact_json(&out, scanner, piece);
    return print_buffer(&out, "", error);
}

// Writes \\, \n, \r and \xHH for a backslash and for each control character but the tab.
static void write_escaped(Buffer *out, Text text) {
    for (size_t i = 0; i < text.size; i++) {
        char byte = text.data[i];
        if (byte == '\\' || byte == '\n' || byte == '\r')
            write_text(out, text_of(byte == '\\' ? "\\\\" : byte == '\n' ? "\\n" : "\\r"));
        else if ((unsigned char)byte < ' ' && byte != '\t')
            write_format(out, "\\x%02x", (unsigned)byte);
        else
            write_text(out, (Text){&byte, 1});
    }
}

// A value that was cut off, such as the 12 of 125, is left out, so it is never taken for a whole
// one.
bool print_row(const Options *o, const Output *output, const char *flaw, Error *error) {
    bool has_thinking = o->inline_reasoning && o->library.reasoning;
    Buffer row = {.failed = output_failed(output)};
    if (flaw)
        write_format(&row, "error: %s", flaw);
    else if (o->library.json_schema && !has_thinking)
        write_compact_json(&row, &(JsonScanner){0}, written(&output->content));
    else
        write_escaped(&row, written(&output->content));
    return print_buffer(&row, "\n", error);
}
