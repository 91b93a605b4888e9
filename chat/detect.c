// Recognises a file's chat format, and warns if its template would write a chat in another way.
#include "render.h"

#include "base/utf8.h"
#include "tools.h"

// ---- Recognising a file's format

static bool is_qwen35(const ChatSource *source) {
    return text_is(text_key(source->gguf, "general.architecture"), "qwen35") &&
           has_token(source->tokenizer, "<|im_start|>") && has_think_tokens(source->tokenizer);
}

const ChatFormat *chat_detect(const ChatSource *source) {
    const ChatFormat *family = template_family(source);
    Text template = template_code(source);
    if (is_qwen35(source) &&
        (family != chat_format(CHATML) || text_has(template, "enable_thinking")))
        return chat_format(text_has(template, "xhigh") ? QWEN38 : QWEN35);
    if (family == chat_format(CHATML)) {
        TemplateTraits traits = template_traits(source, family);
        return chat_format(writes_think_tags(&traits) ? BONSAI : CHATML);
    }
    if (family)
        return family;
    // BitNet 2B's template is not what it was trained on; with it, the model never stops.
    if (text_starts_with(text_key(source->gguf, "general.architecture"), "bitnet-") &&
        has_token(source->tokenizer, "<|eot_id|>"))
        return chat_format(BITNET);
    // Falcon-E's files may have no template.
    bool is_falcon_e =
        text_is_among(text_key(source->gguf, "tokenizer.ggml.pre"), "falcon_e falcon-e");
    if (is_falcon_e && template.size == 0 && has_token(source->tokenizer, "<|im_start|>"))
        return chat_format(CHATML);
    return NULL;
}

Thinking chat_thinking(const ChatSource *source, const ChatFormat *format) {
    Text template = template_code(source);
    if (!format || !format->thinking_reply || !has_think_tokens(source->tokenizer))
        return THINKS_NEVER;
    TemplateTraits traits = template_traits(source, format);
    bool has_switch = text_has(template, "enable_thinking");
    bool is_off_by_default = strstr(traits.default_start, "</think>") != NULL;
    if (format != chat_format(BONSAI))
        return has_switch && is_off_by_default ? THINKS_IF_ASKED : THINKS_BY_DEFAULT;
    if (always_thinks(&traits))
        return THINKS_BY_DEFAULT;
    // Bonsai's own template has no switch, but Qwen3's does.
    return has_switch ? THINKS_IF_ASKED : THINKS_NEVER;
}

// Qwen2.5, Qwen3 and Hermes all have ChatML's labels, a token that opens a call, and JSON in it.
const char *chat_tool_format(const Tokenizer *tokenizer, const ChatFormat *format) {
    if (format && format->tools == TOOLS_QWEN35)
        return "qwen3.5";
    bool is_chatml = format == chat_format(CHATML) || format == chat_format(BONSAI);
    return is_chatml && has_token(tokenizer, CALL_OPEN) ? "qwen3" : NULL;
}

// ---- Checking the format against the template

// The size of the start of a text that a warning quotes.
static int quoted_size(Text text) {
    return (int)utf8_valid_size(text_take(&text, 60));
}

// Renders the sample as text, and compares that with the template's trace.
static bool check_sample(const ChatSource *source, const ChatFormat *format,
                         const TemplateTraits *traits, SampleChat sample, Error *how) {
    ChatRequest request = {sample.messages, sample.count, sample.thinking, sample.effort,
                           .preserve_thinking = -1};
    Renderer r = {source->tokenizer, format, traits, &request, .error = how};
    Trace trace;
    bool ok = render_chat(&r);
    Text ours = written(&r.text), theirs = jinja_trace(&traits->template, &sample, &trace);
    size_t same = 0;
    while (same < MIN(ours.size, theirs.size) && ours.data[same] == theirs.data[same])
        same++;
    free(r.text.data);
    if (!ok || same == MAX(ours.size, theirs.size))
        return ok;
    Text part = skip_white_space(jinja_source_of(&traits->template, &sample, &trace, same));
    return FAIL(how, "the chat template has parts that bitrun's %s does not follow, near \"%.*s\"",
                format->name, quoted_size(part), part.data);
}

// `thinks` is the variable enable_thinking.
static bool check_samples(const ChatSource *source, const ChatFormat *format,
                          const TemplateTraits *traits, bool thinks, Error *how) {
    static const bitrun_message chat[] = {
        {"system", PADDED(SAMPLE_SYSTEM)},
        {"user", PADDED(SAMPLE_QUESTION)},
        {"assistant", PADDED(SAMPLE_REPLY)},
        {"user", SAMPLE_QUESTION},
        {"assistant", "<think>" SAMPLE_THOUGHT "</think>" SAMPLE_REPLY},
        {"user", SAMPLE_QUESTION},
        {"reasoning", SAMPLE_THOUGHT},
        {"assistant", SAMPLE_REPLY},
    };
    // A first turn, later ones with and without a system message, and a chat that ends with a
    // reply. That last one is skipped for Falcon3, whose own template leaves its newline off.
    const SampleChat samples[] = {{chat + 1, 1, .thinking = thinks},
                                  {chat, 4, .thinking = thinks},
                                  {chat + 3, 3, .thinking = thinks},
                                  {chat + 3, 5, .thinking = thinks}};
    for (size_t i = 0; i < COUNT(samples) - (format == chat_format(FALCON3)); i++)
        if (!check_sample(source, format, traits, samples[i], how))
            return false;
    for (const Effort *effort = format->efforts; thinks && effort && effort->name; effort++)
        if (!check_sample(source, format, traits, (SampleChat){chat, 2, 1, .effort = effort->name},
                          how))
            return false;
    return true;
}

static bool check_template(const ChatSource *source, const ChatFormat *format,
                           const TemplateTraits *traits, Error *how) {
    bool can_think = chat_thinking(source, format) != THINKS_NEVER;
    // If the template always thinks, turning thinking off departs from it on purpose. So that case
    // is not checked.
    bool must_think = can_think && format == chat_format(BONSAI) && always_thinks(traits);
    for (int thinks = must_think; thinks <= can_think; thinks++)
        if (!check_samples(source, format, traits, thinks, how))
            return false;
    // The traces have no clock, so they took the branch for a Jinja without one.
    if (text_has(traits->template.code, "strftime_now"))
        return FAIL(how, "the chat template asks for today's date; its own fixed date is used, so "
                         "that a seed gives the same text every day");
    if (strstr(format->after[USER], "<|im_end|>") && !has_token(source->tokenizer, "<|im_end|>"))
        return FAIL(how, "the chat template's <|im_end|> is not a token of this model; if replies "
                         "run on, make it a stop string");
    return true;
}

bool chat_check(const ChatSource *source, const ChatFormat *format, Error *how) {
    Text template = template_code(source);
    TemplateTraits traits = template_traits(source, format);
    if (traits.family)
        return check_template(source, format, &traits, how);
    if (is_qwen35(source) && template.size == 0)
        return FAIL(how, "the file has no chat template, so %s is used", format->name);
    if (is_qwen35(source))
        return FAIL(how,
                    "the chat template that begins \"%.*s\" is not one that bitrun knows, so %s "
                    "is used",
                    quoted_size(template), template.data, format->name);
    // Both of Microsoft's templates, the right one and the wrong one, have this label.
    return template.size == 0 || text_has(template, "Assistant: ") ||
           FAIL(how, "the chat template is not one that bitrun knows, so BitNet's own is used");
}
