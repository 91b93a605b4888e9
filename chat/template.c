// Runs a file's Jinja template on sample chats, to learn what it adds to a chat format.
#include "template.h"

Text template_code(const ChatSource *source) {
    return text_key(source->gguf, "tokenizer.chat_template");
}

const ChatFormat *template_family(const ChatSource *source) {
    Text template = template_code(source);
    if (text_has(template, "<|im_start|>"))
        return chat_format(CHATML);
    if (text_has(template, "<|start_header_id|>"))
        return chat_format(LLAMA3);
    // Zephyr and Phi have the same labels, but end their turns differently.
    if (text_has(template, "<|assistant|>") && has_token(source->tokenizer, "<|endoftext|>") &&
        !has_token(source->tokenizer, "<|end|>"))
        return chat_format(FALCON3);
    return NULL;
}

// ---- The traits

// Returns -1 unless the key names a token.
static int id_key(const ChatSource *source, const char *name) {
    int64_t id = -1;
    gguf_int(source->gguf, name, &id, &(Error){0});
    return id >= 0 && id < tokenizer_size(source->tokenizer) ? (int)id : -1;
}

// Copies the trace's think tags after the last label, if nothing else but newlines follows that.
static void read_reply_start(ReplyStart start, Text trace, const ChatFormat *family) {
    Text text = text_after_last(trace, family->before[ASSISTANT]), rest = text;
    while (text_starts_with(rest, "<think>") || text_starts_with(rest, "</think>"))
        rest = text_strip(text_after(rest, ">"), "\n", TRIM_START);
    if (text.size < trace.size && rest.size == 0 && text_starts_with(text, "<think>") &&
        text.size < sizeof(ReplyStart))
        memcpy(start, text.data, text.size);
}

static void read_thinking(TemplateTraits *t) {
    static const bitrun_message question = {"user", SAMPLE_QUESTION};
    char *starts[] = {t->default_start, t->plain_start, t->thinking_start};
    Trace trace;
    for (int thinking = -1; thinking <= 1; thinking++) {
        SampleChat sample = {&question, 1, .thinking = thinking};
        read_reply_start(starts[thinking + 1], jinja_trace(&t->template, &sample, &trace),
                         t->family);
    }
    t->default_instruction = text_has(t->template.code, "xhigh") ? "" : NULL;
    for (const Effort *effort = chat_format(QWEN38)->efforts; effort->name; effort++)
        if (*effort->instruction && strstr(trace.text, effort->instruction))
            t->default_instruction = effort->instruction;
}

static void read_trims(TemplateTraits *t) {
    static const char *const texts[ROLES] = {SAMPLE_SYSTEM, SAMPLE_QUESTION, SAMPLE_REPLY};
    static const bitrun_message chat[ROLES] = {{"system", PADDED(SAMPLE_SYSTEM)},
                                               {"user", PADDED(SAMPLE_QUESTION)},
                                               {"assistant", PADDED(SAMPLE_REPLY)}};
    Trace trace;
    Text text = jinja_trace(&t->template, &(SampleChat){chat, .count = ROLES}, &trace);
    for (int role = 0; role < ROLES; role++) {
        Text before = text_before(text, texts[role]), after = text_after(text, texts[role]);
        if (!after.data)
            continue;
        t->trims[role] = (text_ends_with(before, "\t") ? 0 : TRIM_START) |
                         (text_starts_with(after, "\t") ? 0 : TRIM_END);
        t->pads_last_reply = role == ASSISTANT && text_has(before, EMPTY_THINK_BLOCK);
    }
}

static void read_earlier_reasoning(TemplateTraits *t) {
    static const bitrun_message chat[] = {
        {"user", SAMPLE_QUESTION},
        {"assistant", "<think>" SAMPLE_THOUGHT " before</think>" SAMPLE_REPLY},
        {"user", SAMPLE_QUESTION},
        {"reasoning", SAMPLE_THOUGHT},
        {"assistant", SAMPLE_REPLY}};
    Trace trace;
    Text text = jinja_trace(&t->template, &(SampleChat){chat, .count = COUNT(chat)}, &trace);
    // If the trace cannot show how a thinking model's earlier replies are written, their reasoning
    // is left out.
    t->drops_old_reasoning = !text_has(text, SAMPLE_THOUGHT " before") &&
                             (text_has(text, SAMPLE_REPLY) || writes_think_tags(t));
    t->keeps_latest_reasoning = text_has(text, "<think>\n" SAMPLE_THOUGHT "\n</think>\n\n");
}

TemplateTraits template_traits(const ChatSource *source, const ChatFormat *format) {
    const ChatFormat *family = template_family(source);
    bool is_used = family && strcmp(family->before[USER], format->before[USER]) == 0;
    int trim = format->trim ? TRIM_BOTH : 0;
    TemplateTraits t = {.trims = {trim, trim, trim},
                        .keeps_latest_reasoning = !is_used && format == chat_format(BONSAI),
                        .pads_last_reply = !is_used};
    if (!is_used)
        return t;
    t.family = family;
    t.bos = id_key(source, "tokenizer.ggml.bos_token_id");
    int eos = id_key(source, "tokenizer.ggml.eos_token_id");
    t.template = (Template){template_code(source), tokenizer_text(source->tokenizer, t.bos),
                            tokenizer_text(source->tokenizer, eos)};
    read_thinking(&t);
    if (!is_qwen35_or_later(format)) {
        read_trims(&t);
        read_earlier_reasoning(&t);
    }
    // Like the labels, these name a version of the format: they tell Qwen3.6 from Qwen3.5.
    t.has_preserve_thinking = text_has(t.template.code, "preserve_thinking");
    t.has_json_values = text_has(t.template.code, "if args_value is string else");
    return t;
}

// ---- The preamble

// Returns the trace after any start token. SmolLM2's start token is <|im_start|>, which does not
// count where it begins a label.
static Text trace_after_bos(const TemplateTraits *t, SampleChat sample, Trace *trace) {
    Text text = jinja_trace(&t->template, &sample, trace), rest = text;
    bool has_bos = same_text(text_take(&rest, t->template.bos_token.size), t->template.bos_token) &&
                   !text_starts_with(text, t->family->before[SYSTEM]) &&
                   !text_starts_with(text, t->family->before[USER]);
    return has_bos ? rest : text;
}

// The inside of the system turn with which the text begins. Its data is NULL if there is none, or
// if a part of it is unknown.
static Text system_turn(Text text, const ChatFormat *format) {
    if (!text_starts_with(text, format->before[SYSTEM]))
        return (Text){0};
    Text inside = text_after(text, format->before[SYSTEM]);
    char end[40]; // Falcon3's turns end only in a newline, so the next label is needed
    snprintf(end, sizeof end, "%s%s", format->after[SYSTEM],
             format == chat_format(FALCON3) ? format->before[USER] : "");
    Text turn = text_before(inside, end);
    return text_has(inside, end) && !text_has(turn, MARK_UNKNOWN) ? turn : (Text){0};
}

// A system prompt may depend on who speaks first, or on whether this is the first turn, so the
// sample begins as the request does. Its messages go into `chat`, which has room for three.
static SampleChat sample_like(const ChatRequest *request, bitrun_message *chat) {
    bool has_question = false, has_reply = false;
    for (int i = 0; i < request->count && !has_reply; i++) {
        has_question |= strcmp(request->messages[i].role, "user") == 0;
        has_reply = strcmp(request->messages[i].role, "assistant") == 0;
    }
    int count = 0;
    if (has_question && has_reply)
        chat[count++] = (bitrun_message){"user", SAMPLE_QUESTION};
    if (has_reply)
        chat[count++] = (bitrun_message){"assistant", SAMPLE_REPLY};
    chat[count++] = (bitrun_message){"user", SAMPLE_QUESTION};
    return (SampleChat){chat, .count = count};
}

static bool lacks(Text text, Text part) {
    return !text_after_part(text, part).data;
}

void template_preamble(const TemplateTraits *t, const ChatFormat *format,
                       const ChatRequest *request, Preamble *p) {
    *p = (Preamble){.bos = -1};
    if (!t->family)
        return;
    bitrun_message chat[4] = {{"system", SAMPLE_SYSTEM}};
    SampleChat without = sample_like(request, chat + 1);
    // An effort's instruction is the format's own, and no part of the prompt.
    without.thinking = request->thinks && !format->efforts;
    SampleChat with = {chat, without.count + 1, .thinking = without.thinking};

    Text text = trace_after_bos(t, without, &p->traces[0]);
    p->bos = text.data == p->traces[0].text ? -1 : t->bos;
    p->default_system = system_turn(text, t->family);
    Text turn = system_turn(trace_after_bos(t, with, &p->traces[1]), t->family);
    Text after = text_after(turn, SAMPLE_SYSTEM);
    if (after.data && !text_has(after, SAMPLE_SYSTEM)) {
        p->before_system = text_before(turn, SAMPLE_SYSTEM);
        p->after_system = after;
    }
    if (!request->tools)
        return;
    // A template may say other things to a model that has tools.
    Trace trace;
    without.has_tools = with.has_tools = true;
    if (lacks(trace_after_bos(t, without, &trace), p->default_system))
        p->default_system = (Text){0};
    text = trace_after_bos(t, with, &trace);
    if (lacks(text, p->before_system) || lacks(text, p->after_system))
        p->before_system = p->after_system = (Text){0};
}
