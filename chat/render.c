// Writes the turns of a conversation, as the templates of its format do.
#include "render.h"

#include "text/pretokenizer.h"
#include "tools.h"

// Python, and so Jinja, also counts the four separators from U+001C as white space.
static bool is_space(int32_t code) {
    return unicode_class(code) == CHAR_SPACE || (code >= 0x1C && code <= 0x1F);
}

static Text trimmed(Text text, int ends) {
    size_t start = ends & TRIM_START ? text.size : 0, end = ends & TRIM_END ? 0 : text.size, size;
    for (size_t at = 0; ends && at < text.size; at += size)
        if (!is_space(utf8_decode((Text){text.data + at, text.size - at}, &size))) {
            start = MIN(start, at);
            end = MAX(end, at + size);
        }
    return (Text){text.data + start, end > start ? end - start : 0};
}

static bool put_turn(Renderer *r, int role, Text text) {
    return render_markup(r, r->format->before[role]) &&
           render_text(r, trimmed(text, r->traits->trims[role])) &&
           render_markup(r, r->format->after[role]);
}

// ---- Earlier replies

// The messages that make up one turn of the assistant's.
typedef struct {
    Text text;
    const char *reasoning; // NULL unless it is a message of its own
    const bitrun_message *calls;
    int call_count;
    bool is_latest; // it comes after the user's last question
    bool is_last;   // nothing follows it
    bool is_open;   // the model is to go on from the end of its text
} Reply;

// Takes the think block off the front of a reply, and returns what was inside it.
static Text take_reasoning(Text *reply) {
    if (!text_has(*reply, "</think>"))
        return text_of("");
    Text reasoning = text_before(*reply, "</think>");
    *reply = text_strip(text_after_last(*reply, "</think>"), "\n", TRIM_START);
    return text_after_last(reasoning, "<think>");
}

static bool put_think_block(Renderer *r, Text reasoning) {
    return render_markup(r, "<think>\n") && render_text(r, reasoning) &&
           render_markup(r, "\n</think>");
}

// Qwen3's template, and those like it, keep only what an earlier reply says after its think block.
// Some keep the block of a reply to the last question. Qwen3's own gives the very last reply an
// empty block if it has none.
static bool put_plain_reply(Renderer *r, Reply *reply) {
    bool splits = r->traits->drops_old_reasoning;
    bool needs_block = reply->is_last && r->traits->pads_last_reply;
    Text reasoning = reply->reasoning ? text_of(reply->reasoning)
                     : splits         ? text_strip(take_reasoning(&reply->text), "\n", TRIM_BOTH)
                                      : text_of("");
    reply->text = trimmed(reply->text, r->traits->trims[ASSISTANT]);
    if (r->kept_reasoning == KEEP_NO_REASONING || !reply->is_latest ||
        (reasoning.size == 0 && !needs_block))
        return render_trusted_text(r, reply->text);
    return put_think_block(r, text_strip(reasoning, "\n", TRIM_BOTH)) && render_markup(r, "\n\n") &&
           render_trusted_text(r, text_strip(reply->text, "\n", TRIM_START));
}

// Qwen3.8's template does not look for the reasoning in the reply's text. Where a template trims,
// transformers ends an open reply at its last character that is not white space.
static bool put_qwen35_reply(Renderer *r, Reply *reply) {
    bool splits = r->format != chat_format(QWEN38);
    reply->text = trimmed(reply->text, TRIM_BOTH);
    Text reasoning = reply->reasoning ? text_of(reply->reasoning)
                     : splits         ? take_reasoning(&reply->text)
                                      : text_of("");
    if (r->kept_reasoning != KEEP_ALL_REASONING && !reply->is_latest)
        return render_trusted_text(r, reply->text);
    return put_think_block(r, trimmed(reasoning, TRIM_BOTH)) &&
           render_markup(r, reply->is_open && reply->text.size == 0 ? "" : "\n\n") &&
           render_trusted_text(r, reply->text);
}

static bool put_reply(Renderer *r, Reply reply) {
    bool ok =
        render_markup(r, r->format->before[ASSISTANT]) &&
        (is_qwen35_or_later(r->format) ? put_qwen35_reply(r, &reply) : put_plain_reply(r, &reply));
    const char *gap = reply.text.size == 0 ? "" : r->format->tools == TOOLS_QWEN35 ? "\n\n" : "\n";
    for (int i = 0; ok && i < reply.call_count; i++)
        ok = render_markup(r, i == 0 ? gap : "\n") && render_call(r, reply.calls[i].text);
    return ok && (reply.is_open || render_markup(r, r->format->after[ASSISTANT]));
}

// A reply that has only begun to think. A model that is not to think goes on with the answer.
static bool put_open_reasoning(Renderer *r, const char *reasoning, bool thinks) {
    if (!thinks)
        return put_reply(r, (Reply){text_of(""), reasoning, .is_latest = true, .is_last = true,
                                    .is_open = true});
    Text text = r->format->trim ? trimmed(text_of(reasoning), TRIM_BOTH)
                                : text_strip(text_of(reasoning), "\n", TRIM_START);
    return render_markup(r, r->format->before[ASSISTANT]) &&
           render_markup(r, r->format->trim && text.size == 0 ? "<think>" : "<think>\n") &&
           render_text(r, text);
}

// ---- The conversation

static bool has_role(const bitrun_message *message, const char *role) {
    return strcmp(message->role, role) == 0;
}

// The number of messages in a row that have this role.
static int run_of(const bitrun_message *message, const bitrun_message *end, const char *role) {
    int count = 0;
    while (message + count < end && has_role(&message[count], role))
        count++;
    return count;
}

// A caller may send a tool's result as a user message, which then does not count as a question.
static int last_question(const Renderer *r, const bitrun_message *messages, int count) {
    for (int i = count - 1; i >= 0; i--) {
        if (!has_role(&messages[i], "user"))
            continue;
        Text text = trimmed(text_of(messages[i].text), r->traits->trims[USER]);
        if (!text_starts_with(text, RESULT_OPEN) || !text_ends_with(text, RESULT_CLOSE))
            return i;
    }
    return -1;
}

// Results that follow each other share one turn of the user's.
static bool put_results(Renderer *r, const bitrun_message *results, int count) {
    bool ok = render_markup(r, r->format->before[USER]);
    for (int i = 0; ok && i < count; i++)
        ok = render_markup(r, i == 0 ? RESULT_OPEN "\n" : "\n" RESULT_OPEN "\n") &&
             render_text(r, trimmed(text_of(results[i].text), r->traits->trims[USER])) &&
             render_markup(r, "\n" RESULT_CLOSE);
    return ok && render_markup(r, r->format->after[USER]);
}

// Writes the turn that begins at `message`. Returns the number of its messages, or 0 on failure.
static int put_next_turn(Renderer *r, const bitrun_message *message, const bitrun_message *end,
                         bool is_latest) {
    int reasons = has_role(message, "reasoning");
    if (message + reasons < end && has_role(&message[reasons], "assistant")) {
        const bitrun_message *calls = message + reasons + 1;
        int count = run_of(calls, end, "tool_call");
        Reply reply = {.text = text_of(message[reasons].text),
                       .reasoning = reasons ? message->text : NULL,
                       .calls = calls,
                       .call_count = count,
                       .is_latest = is_latest,
                       .is_last = calls + count == end,
                       .is_open = r->request->continues && calls == end};
        return put_reply(r, reply) ? reasons + 1 + count : 0;
    }
    if (reasons && r->request->continues && message + 1 == end)
        return put_open_reasoning(r, message->text, r->request->thinks);
    int results = run_of(message, end, "tool");
    if (results > 0)
        return put_results(r, message, results) ? results : 0;
    r->is_new_message = message + 1 == end && has_role(message, "user");
    if (has_role(message, "system") || has_role(message, "user"))
        return put_turn(r, has_role(message, "user") ? USER : SYSTEM, text_of(message->text));
    if (reasons)
        return FAIL(r->error, "a reasoning message must come right before an assistant's");
    if (has_role(message, "tool_call"))
        return FAIL(r->error, "a tool_call message must follow an assistant's or another call");
    return FAIL(r->error, "a message's role is \"%s\", not system, user, assistant or tool",
                message->role);
}

static bool put_messages(Renderer *r, const bitrun_message *messages, int count) {
    int question = last_question(r, messages, count);
    // With no user message, Qwen3's template treats every reply as an old one and drops its
    // thinking.
    if (question < 0 && !is_qwen35_or_later(r->format))
        question = count;
    for (int i = 0, used; i < count; i += used) {
        used = put_next_turn(r, messages + i, messages + count, i > question);
        if (used == 0)
            return false;
    }
    return true;
}

// ---- The system turn

// Returns NULL if the format has no such effort.
static const char *effort_instruction(Renderer *r) {
    const ChatRequest *request = r->request;
    if (!r->format->efforts || !request->thinks)
        return "";
    if (!request->effort && r->traits->default_instruction)
        return r->traits->default_instruction;
    for (const Effort *effort = r->format->efforts; effort->name; effort++)
        if (!request->effort || strcmp(effort->name, request->effort) == 0)
            return effort->instruction;
    set_error(r->error, "the reasoning effort is \"%s\", not low, medium or xhigh",
              request->effort);
    return NULL;
}

// The given system message with what the template puts around it, or else the template's own.
static bool put_prompt(Renderer *r, Text given) {
    if (!given.data)
        return render_trusted_text(r, r->preamble.default_system);
    return render_trusted_text(r, r->preamble.before_system) && render_text(r, given) &&
           render_trusted_text(r, r->preamble.after_system);
}

// The instruction for the effort, the tools and the prompt, with blank lines between those present.
static bool put_qwen35_system(Renderer *r, Text given, const char *instruction) {
    const Json *tools = r->request->tools;
    bool has_prompt = (given.data ? given : r->preamble.default_system).size > 0;
    return render_markup(r, instruction) &&
           (!tools || (render_markup(r, *instruction ? "\n\n" : "") && render_tools(r, tools))) &&
           render_markup(r, has_prompt && (*instruction || tools) ? "\n\n" : "") &&
           put_prompt(r, given);
}

// The other formats have the tools last.
static bool put_plain_system(Renderer *r, Text given) {
    const Json *tools = r->request->tools;
    bool needs_gap = given.data || (r->preamble.default_system.size > 0 &&
                                    !text_ends_with(r->preamble.default_system, "\n\n"));
    return put_prompt(r, given) &&
           (!tools || (render_markup(r, needs_gap ? "\n\n" : "") && render_tools(r, tools)));
}

// `message` is the text of the conversation's own system message, or NULL.
static bool put_system(Renderer *r, const char *message) {
    const char *instruction = effort_instruction(r);
    if (!instruction)
        return false;
    Text given = message ? trimmed(text_of(message), r->traits->trims[SYSTEM]) : (Text){0};
    Text prompt = message ? given : r->preamble.default_system;
    // A format with efforts leaves an empty prompt out.
    bool has_prompt = r->format->efforts ? prompt.size > 0 : prompt.data != NULL;
    if (!has_prompt && !*instruction && !r->request->tools)
        return true;
    return render_markup(r, r->format->before[SYSTEM]) &&
           (r->format->tools == TOOLS_QWEN35 ? put_qwen35_system(r, given, instruction)
                                             : put_plain_system(r, given)) &&
           render_markup(r, r->format->after[SYSTEM]);
}

// ---- All of it

static bool uses_tools(const ChatRequest *request) {
    for (int i = 0; i < request->count; i++)
        if (has_role(&request->messages[i], "tool_call") || has_role(&request->messages[i], "tool"))
            return true;
    return request->tools != NULL;
}

static bool ends_open(const ChatRequest *request) {
    if (!request->continues || request->count < 1)
        return false;
    const bitrun_message *last = &request->messages[request->count - 1];
    return has_role(last, "assistant") || has_role(last, "reasoning");
}

// Templates like Qwen3's differ in their think tags. One that always thinks has none to turn that
// off, so a caller who wants it off gets Qwen3's.
static bool put_reply_start(Renderer *r) {
    bool thinks = r->request->thinks;
    const char *start = thinks ? r->format->thinking_reply : r->format->reply;
    bool is_turned_off = !thinks && always_thinks(r->traits) && has_think_tokens(r->tokenizer);
    if (r->format == chat_format(BONSAI) && writes_think_tags(r->traits) && !is_turned_off)
        start = thinks ? r->traits->thinking_start : r->traits->plain_start;
    return render_markup(r, r->format->before[ASSISTANT]) && render_markup(r, start);
}

static KeptReasoning kept_reasoning_of(const Renderer *r) {
    int preserve = r->request->preserve_thinking;
    bool has_switch = r->format == chat_format(QWEN38) || r->traits->has_preserve_thinking;
    if (is_qwen35_or_later(r->format) && has_switch && preserve >= 0)
        return preserve ? KEEP_ALL_REASONING : KEEP_LATEST_REASONING;
    if (is_qwen35_or_later(r->format))
        return r->format->kept_reasoning;
    // Calls and results are written in Qwen3's way, whatever the template.
    bool is_qwen3 =
        r->traits->keeps_latest_reasoning || (r->format == chat_format(BONSAI) && r->uses_tools);
    return is_qwen3 ? KEEP_LATEST_REASONING : KEEP_NO_REASONING;
}

bool render_chat(Renderer *r) {
    const ChatRequest *request = r->request;
    r->uses_tools = uses_tools(request);
    r->kept_reasoning = kept_reasoning_of(r);
    template_preamble(r->traits, r->format, request, &r->preamble);
    // The file may ask for a start token too, which is the tokenizer's and no part of the text.
    int bos = r->tokens && tokenizer_bos(r->tokenizer) >= 0 ? tokenizer_bos(r->tokenizer)
                                                            : r->preamble.bos;
    const bitrun_message *messages = request->messages;
    int systems = request->count > 0 && has_role(&messages[0], "system");
    return (bos < 0 || render_token(r, bos)) && put_system(r, systems ? messages[0].text : NULL) &&
           put_messages(r, systems ? messages + 1 : messages, request->count - systems) &&
           (ends_open(request) || put_reply_start(r)) && render_flush(r);
}

bool chat_render(const ChatSource *source, const ChatFormat *format, const ChatRequest *request,
                 Tokens *tokens, Error *error) {
    if (!format)
        return FAIL(error, "this model has no chat format that bitrun knows");
    TemplateTraits traits = template_traits(source, format);
    Renderer r = {source->tokenizer, format, &traits, request, tokens, .error = error};
    bool ok = render_chat(&r);
    free(r.text.data);
    return ok;
}
