// Writes a conversation as token ids. Text is collected up to the next control token and then
// encoded in one piece, as it was in training: the space after "User:" belongs to the first word.
#include "chat_formats.h"

#include "unicode.h"

typedef struct {
    const Tokenizer *tokenizer;
    const ChatFormat *format;
    Text template; // the file's, if it is in this format
    int trims[ROLES];
    Buffer text;
    Tokens *tokens;
    Error *error;
} Renderer;

static bool flush(Renderer *r) {
    Text text = {r->text.data, r->text.size};
    r->text.size = 0;
    return tokenizer_encode(r->tokenizer, text, false, r->tokens, r->error);
}

static bool put_markup(Renderer *r, const char *markup) {
    for (size_t size; *markup; markup += size) {
        bool is_label = strncmp(markup, "<|", 2) == 0;
        // Qwen3.5's think tags must be tokens, whichever type the file gives them.
        bool tag = is_label || (*markup == '<' && r->format->keeps);
        size = tag ? strcspn(markup, ">") + 1 : 1;
        int id = tag ? tokenizer_find(r->tokenizer, (Text){markup, size}) : -1;
        // Falcon3's labels are plain text, as are those of a fine-tune that added no tokens.
        bool may_be_text = is_label && (r->format == chat_format(FALCON3) || r->template.size > 0);
        if (tag && id < 0 && !may_be_text)
            return FAIL(r->error, "the chat format %s needs a token %.*s, which this model lacks",
                        r->format->name, (int)size, markup);
        if (id >= 0 ? !flush(r) || !tokens_push(r->tokens, id, r->error)
                    : !buffer_add(&r->text, (Text){markup, size}, r->error))
            return false;
    }
    return true;
}

static Text trimmed(Text text, int ends) {
    size_t start = ends & TRIM_START ? text.size : 0, end = ends & TRIM_END ? 0 : text.size, size;
    for (size_t at = 0; ends && at < text.size; at += size)
        if (unicode_class(utf8_decode((Text){text.data + at, text.size - at}, &size)) !=
            CHAR_SPACE) {
            start = MIN(start, at);
            end = MAX(end, at + size);
        }
    return (Text){text.data + start, end > start ? end - start : 0};
}

static bool ends_with(Text text, const char *end) {
    size_t size = strlen(end);
    return text.size >= size && memcmp(text.data + text.size - size, end, size) == 0;
}

static bool put_turn_end(Renderer *r, int role, const char *preamble, Text text) {
    return put_markup(r, preamble) && buffer_add(&r->text, text, r->error) &&
           put_markup(r, r->format->after[role]);
}

static bool put_turn(Renderer *r, int role, const char *preamble, Text text) {
    return put_markup(r, r->format->before[role]) && put_turn_end(r, role, preamble, text);
}

// ---- Earlier replies

// Returns all of the text if it lacks the part.
static Text after_last(Text text, const char *part) {
    for (Text rest = text; rest.data; rest = text_after(text, part))
        text = rest;
    return text;
}

// Takes the think block off the front of a reply, and returns what was inside it.
static Text take_reasoning(Text *reply) {
    Text rest = text_after(*reply, "</think>");
    if (!rest.data)
        return text_of("");
    Text reasoning = {reply->data, reply->size - rest.size - strlen("</think>")};
    rest = after_last(rest, "</think>");
    while (rest.size > 0 && rest.data[0] == '\n')
        rest = (Text){rest.data + 1, rest.size - 1};
    *reply = rest;
    return after_last(reasoning, "<think>");
}

// Qwen3's template, and those like it, keep only what an earlier reply says after its think block.
static bool put_plain_reply(Renderer *r, Text reply) {
    if (text_has(r->template, "split('</think>')[-1]") ||
        text_has(r->template, "split(\"</think>\")[-1]"))
        take_reasoning(&reply);
    return put_turn(r, ASSISTANT, "", trimmed(reply, r->trims[ASSISTANT]));
}

// `given` is the reply's reasoning, or NULL. Only Qwen3.5's template looks for it in the reply too.
static bool put_reasoned_reply(Renderer *r, Text reply, const char *given, bool is_latest) {
    bool keeps_all = r->format->keeps == KEEPS_ALL_REASONING;
    reply = trimmed(reply, TRIM_BOTH);
    Text reasoning = given ? text_of(given) : keeps_all ? text_of("") : take_reasoning(&reply);
    if (!keeps_all && !is_latest)
        return put_turn(r, ASSISTANT, "", reply);
    return put_markup(r, r->format->before[ASSISTANT]) && put_markup(r, "<think>\n") &&
           buffer_add(&r->text, trimmed(reasoning, TRIM_BOTH), r->error) &&
           put_markup(r, "\n</think>\n\n") && buffer_add(&r->text, reply, r->error) &&
           put_markup(r, r->format->after[ASSISTANT]);
}

// ---- The conversation

static bool has_role(const bitrun_message *message, const char *role) {
    return strcmp(message->role, role) == 0;
}

// A tool's result has the user's role too, but asks nothing new.
static int last_question(const bitrun_message *messages, int count) {
    for (int i = count - 1; i >= 0; i--) {
        if (!has_role(&messages[i], "user"))
            continue;
        Text text = trimmed(text_of(messages[i].text), TRIM_BOTH);
        if (!text_starts_with(text, "<tool_response>") || !ends_with(text, "</tool_response>"))
            return i;
    }
    return -1;
}

static bool put_messages(Renderer *r, const bitrun_message *messages, int count) {
    int question = last_question(messages, count);
    bool ok = true;
    for (int i = 0; ok && i < count; i++) {
        const char *reasoning = has_role(&messages[i], "reasoning") ? messages[i++].text : NULL;
        if (reasoning && (i == count || !has_role(&messages[i], "assistant")))
            return FAIL(r->error, "a reasoning message must come right before an assistant's");
        Text text = text_of(messages[i].text);
        if (has_role(&messages[i], "system"))
            ok = put_turn(r, SYSTEM, "", trimmed(text, r->trims[SYSTEM]));
        else if (has_role(&messages[i], "user"))
            ok = put_turn(r, USER, "", trimmed(text, r->trims[USER]));
        else if (has_role(&messages[i], "assistant"))
            ok = r->format->keeps ? put_reasoned_reply(r, text, reasoning, i > question)
                                  : put_plain_reply(r, text);
        else
            return FAIL(r->error, "a message's role is \"%s\", not system, user or assistant",
                        messages[i].role);
    }
    return ok;
}

// The instruction for the effort begins the system turn, which is left out if it would be empty.
static bool put_effort_and_system(Renderer *r, const ChatRequest *request, Text system) {
    const Effort *effort = r->format->efforts;
    while (request->effort && effort->name && strcmp(effort->name, request->effort) != 0)
        effort++;
    if (request->thinks && !effort->name)
        return FAIL(r->error, "the reasoning effort is \"%s\", not low, medium or xhigh",
                    request->effort);
    const char *instruction = request->thinks ? effort->instruction : "";
    if (!*instruction && system.size == 0)
        return true;
    return put_markup(r, r->format->before[SYSTEM]) && put_markup(r, instruction) &&
           put_turn_end(r, SYSTEM, *instruction && system.size > 0 ? "\n\n" : "", system);
}

// `given` is the conversation's own system message, or NULL.
static bool put_system(Renderer *r, const ChatRequest *request, const Customs *customs,
                       const char *given) {
    Text system = given                  ? trimmed(text_of(given), r->trims[SYSTEM])
                  : customs->system.data ? customs->system
                                         : text_of("");
    if (r->format->efforts)
        return put_effort_and_system(r, request, system);
    if (!given && !customs->system.data && !customs->preamble)
        return true;
    return put_turn(r, SYSTEM, customs->preamble ? customs->preamble : "", system);
}

// The template's customs hold for a format that was named too, if it has the template's labels.
static void adopt_customs(Renderer *r, const ChatSource *source, Customs *customs) {
    bool adopts_trims = chat_read_customs(source, r->format, customs) && !r->format->keeps;
    r->template = customs->template;
    for (int role = 0; role < ROLES; role++)
        r->trims[role] = adopts_trims ? customs->outline.trims[role] : r->format->trim * TRIM_BOTH;
}

bool chat_render(const ChatSource *source, const ChatFormat *format, const ChatRequest *request,
                 Tokens *tokens, Error *error) {
    if (!format)
        return FAIL(error, "this model has no chat format that bitrun knows");
    Renderer r = {source->tokenizer, format, .tokens = tokens, .error = error};
    Customs customs = {.bos = -1};
    adopt_customs(&r, source, &customs);
    int bos = tokenizer_bos(r.tokenizer) >= 0 ? tokenizer_bos(r.tokenizer) : customs.bos;
    const bitrun_message *messages = request->messages;
    int systems = request->count > 0 && has_role(&messages[0], "system");
    bool ok = (bos < 0 || tokens_push(tokens, bos, error)) &&
              put_system(&r, request, &customs, systems ? messages[0].text : NULL) &&
              put_messages(&r, systems ? messages + 1 : messages, request->count - systems) &&
              put_markup(&r, format->before[ASSISTANT]) &&
              put_markup(&r, request->thinks ? format->thinking_reply : format->reply) && flush(&r);
    free(r.text.data);
    return ok;
}
