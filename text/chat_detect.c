// Recognises a file's chat format and what its template adds to it, and warns of the rest.
#include "chat_formats.h"

#include "base/utf8.h"
#include "tools.h"

// ---- Recognising a file's format

static Text text_key(const ChatSource *source, const char *name) {
    Text text = text_of("");
    gguf_text(source->gguf, name, &text, &(Error){0});
    return text;
}

static Text template_of(const ChatSource *source) {
    return text_key(source, "tokenizer.chat_template");
}

// Returns -1 unless the key names a token.
static int id_key(const ChatSource *source, const char *name) {
    int64_t id = -1;
    gguf_int(source->gguf, name, &id, &(Error){0});
    return id >= 0 && id < tokenizer_size(source->tokenizer) ? (int)id : -1;
}

static bool has_token(const ChatSource *source, const char *text) {
    return tokenizer_find(source->tokenizer, text_of(text)) >= 0;
}

static bool has_think_tokens(const ChatSource *source) {
    return has_token(source, "<think>") && has_token(source, "</think>");
}

static bool is_qwen35(const ChatSource *source) {
    return text_is(text_key(source, "general.architecture"), "qwen35") &&
           has_token(source, "<|im_start|>") && has_think_tokens(source);
}

// The format whose labels the template writes, or NULL. All that have ChatML's count as ChatML.
static const ChatFormat *family_of(const ChatSource *source) {
    Text template = template_of(source);
    if (text_has(template, "<|im_start|>"))
        return chat_format(CHATML);
    if (text_has(template, "<|start_header_id|>"))
        return chat_format(LLAMA3);
    // Zephyr and Phi have the same labels, but end their turns differently.
    if (text_has(template, "<|assistant|>") && has_token(source, "<|endoftext|>") &&
        !has_token(source, "<|end|>"))
        return chat_format(FALCON3);
    return NULL;
}

// Llama 3.1 and later tell the model this date, unless the caller has a clock.
#define LLAMA_CUTOFF "Cutting Knowledge Date: December 2023\n"
#define LLAMA_TODAY "Today Date: "
#define LLAMA_DATE "26 Jul 2024"

// Skips all that the formats write themselves, and returns the template's first words of its own.
static const char *own_words(const char *text, const Customs *customs) {
    static const char *const known[] = {
        // clang-format off
        MARK_VALUE, MARK_PASSAGE, MARK_DEFAULT, "\n", "system", "user", "assistant", "<|im_start|>",
        "<|im_end|>", "<think>", "</think>", "<|begin_of_text|>", "<|start_header_id|>",
        "<|end_header_id|>", "<|eot_id|>", "<|endoftext|>", "<|system|>", "<|user|>",
        "<|assistant|>", LLAMA_CUTOFF, LLAMA_TODAY, LLAMA_DATE,
        // clang-format on
    };
    size_t count = COUNT(known) - (customs->preamble ? 0 : 3); // the last three are the preamble
    for (size_t i = 0; i < count;) {
        bool found = strncmp(text, known[i], strlen(known[i])) == 0;
        text += found ? strlen(known[i]) : 0;
        i = found ? 0 : i + 1;
    }
    return text;
}

// The default system prompt is a whole system turn of plain text, or else all of a passage that
// stands in for the system message.
static Text find_default_system(const Customs *customs, const ChatFormat *format) {
    const char *end = format == chat_format(LLAMA3) ? "<|eot_id|>" : "<|im_end|>";
    for (const char *at = customs->outline.text; *at;) {
        bool is_default = *at++ == *MARK_DEFAULT;
        Text passage = {at, strcspn(at, PASSAGE_MARKS)};
        at += passage.size;
        Text turn = text_after(passage, format->before[SYSTEM]), text = turn.data ? turn : passage;
        Text rest = text_after(text, end);
        if (rest.data)
            text.size -= rest.size + strlen(end);
        if ((is_default || (turn.data && rest.data)) && !text_has(text, MARK_VALUE) &&
            own_words(text.data, customs) < text.data + text.size)
            return text;
    }
    return (Text){0};
}

static void read_customs(const ChatSource *source, const ChatFormat *family, Customs *customs) {
    Text eos = tokenizer_text(source->tokenizer, id_key(source, "tokenizer.ggml.eos_token_id"));
    template_outline(template_of(source), eos, &customs->outline);
    customs->template = template_of(source);
    customs->bos = customs->outline.writes_bos ? id_key(source, "tokenizer.ggml.bos_token_id") : -1;
    const char *text = customs->outline.text;
    bool is_dated = strstr(text, LLAMA_CUTOFF LLAMA_TODAY) && strstr(text, LLAMA_DATE);
    customs->preamble = is_dated ? LLAMA_CUTOFF LLAMA_TODAY LLAMA_DATE "\n\n" : NULL;
    customs->system =
        family == chat_format(FALCON3) ? (Text){0} : find_default_system(customs, family);
}

bool chat_read_customs(const ChatSource *source, const ChatFormat *format, Customs *customs) {
    const ChatFormat *family = family_of(source);
    if (!family || strcmp(family->before[USER], format->before[USER]) != 0)
        return false;
    read_customs(source, family, customs);
    return true;
}

// What follows the outline's last label for the assistant: the start of the reply. NULL if none.
static const char *reply_in(const Outline *outline, const ChatFormat *format) {
    const char *label = format->before[ASSISTANT], *reply = NULL;
    for (const char *at = outline->text; (at = strstr(at, label)) != NULL; at++)
        reply = at + strlen(label);
    return reply;
}

const ChatFormat *chat_detect(const ChatSource *source) {
    const ChatFormat *family = family_of(source);
    Text template = template_of(source);
    if (is_qwen35(source) &&
        (family != chat_format(CHATML) || text_has(template, "enable_thinking")))
        return chat_format(text_has(template, "xhigh") ? QWEN38 : QWEN35);
    if (family == chat_format(CHATML)) {
        Customs customs;
        read_customs(source, family, &customs);
        const char *reply = reply_in(&customs.outline, family);
        bool thinks = reply && !customs.outline.is_cut ? strstr(reply, "<think>") != NULL
                                                       : text_has(template, "</think>");
        return thinks ? chat_format(BONSAI) : family;
    }
    if (family)
        return family;
    // BitNet 2B's template is not what it was trained on; with it, the model never stops.
    if (text_starts_with(text_key(source, "general.architecture"), "bitnet-") &&
        has_token(source, "<|eot_id|>"))
        return chat_format(BITNET);
    // Falcon-E's files may have no template.
    bool is_falcon_e = text_is(text_key(source, "tokenizer.ggml.pre"), "falcon_e") ||
                       text_is(text_key(source, "tokenizer.ggml.pre"), "falcon-e");
    if (is_falcon_e && template.size == 0 && has_token(source, "<|im_start|>"))
        return chat_format(CHATML);
    return NULL;
}

Thinking chat_thinking(const ChatSource *source, const ChatFormat *format) {
    Text template = template_of(source);
    if (!format || !format->thinking_reply || !has_think_tokens(source))
        return THINKS_NEVER;
    // Bonsai's own template has no switch, but Qwen3's does.
    if (format == chat_format(BONSAI))
        return text_has(template, "enable_thinking") ? THINKS_IF_ASKED : THINKS_NEVER;
    return text_has(template, "enable_thinking is defined and enable_thinking is true")
               ? THINKS_IF_ASKED
               : THINKS_BY_DEFAULT;
}

// Qwen2.5, Qwen3 and Hermes all have ChatML's labels, a token that opens a call, and JSON in it.
const char *chat_tool_format(const Tokenizer *tokenizer, const ChatFormat *format) {
    if (format && format->tools == TOOLS_QWEN35)
        return "qwen3.5";
    bool is_chatml = format == chat_format(CHATML) || format == chat_format(BONSAI);
    return is_chatml && tokenizer_find(tokenizer, text_of(CALL_OPEN)) >= 0 ? "qwen3" : NULL;
}

// ---- Warning of what the format leaves out

// Whether the outline has this text, perhaps with statements in the middle of it.
static bool writes(const char *outline, const char *text) {
    for (; *outline; outline++) {
        const char *at = outline, *wanted = text;
        for (; *wanted && *at == *wanted; wanted++)
            at += 1 + strspn(at + 1, PASSAGE_MARKS);
        if (!*wanted)
            return true;
    }
    return false;
}

// The only words of its own that a template may have are those of its default system prompt.
static bool check_own_words(const Customs *customs, Error *how) {
    const char *text = customs->outline.text, *words = own_words(text, customs);
    Text system = customs->system;
    while (system.data && *words) {
        const char *start = own_words(system.data, customs), *passage = words;
        size_t size = (size_t)(system.data + system.size - start);
        while (!strchr(PASSAGE_MARKS, *passage))
            passage--;
        if (*passage != *MARK_DEFAULT || strncmp(words, start, size) != 0)
            break;
        words = own_words(words + size, customs);
    }
    Text quote = {words, MIN(strcspn(words, MARK_VALUE PASSAGE_MARKS "\n"), 60)};
    return !*words || FAIL(how, "the chat template has text that bitrun may leave out: \"%.*s\"",
                           (int)utf8_valid_size(quote), words);
}

static bool check_customs(const ChatSource *source, const ChatFormat *format,
                          const Customs *customs, Error *how) {
    const char *reply = reply_in(&customs->outline, format);
    if (customs->outline.is_cut)
        return FAIL(how, "the chat template is too long to check against plain %s", format->name);
    if (!check_own_words(customs, how))
        return false;
    if (!reply || !writes(customs->outline.text, format->after[ASSISTANT]) ||
        (!*format->reply && reply[strspn(reply, MARK_VALUE PASSAGE_MARKS)]))
        return FAIL(how, "the chat template separates turns in another way than %s, which is used",
                    format->name);
    if (*format->reply && !writes(reply, format->reply))
        return FAIL(how, "the chat template opens a reply with another think block than Qwen3's "
                         "empty one, which is used");
    if (customs->preamble && text_has(template_of(source), "strftime_now"))
        return FAIL(how, "the chat template asks for today's date; " LLAMA_DATE " is used, so that "
                         "a seed gives the same text every day");
    if (strstr(format->after[USER], "<|im_end|>") && !has_token(source, "<|im_end|>"))
        return FAIL(how, "the chat template's <|im_end|> is not a token of this model; if replies "
                         "run on, make it a stop string");
    return true;
}

// The outline has nothing about thinking, so these are looked up in the template itself.
static bool check_thinking(Text template, const ChatFormat *format, Error *how) {
    for (const Effort *effort = format->efforts; effort && effort->name; effort++)
        if (*effort->instruction && !text_has(template, effort->instruction))
            return FAIL(how,
                        "the chat template words the reasoning effort %s in another way than "
                        "%s, which is used",
                        effort->name, format->name);
    bool keeps_all = text_has(template, "preserve_thinking is undefined");
    if (format->keeps && (!text_has(template, "last_query_index") ||
                          keeps_all != (format->keeps == KEEPS_ALL_REASONING)))
        return FAIL(how,
                    "the chat template may keep other earlier reasoning than %s, which is used",
                    format->name);
    return true;
}

static void name_unknown_template(Text template, const ChatFormat *format, Error *how) {
    Text start = {template.data, MIN(template.size, 60)};
    if (template.size == 0)
        set_error(how, "the file has no chat template, so %s is used", format->name);
    else
        set_error(how,
                  "the chat template that begins \"%.*s\" is not one that bitrun knows, so %s "
                  "is used",
                  (int)utf8_valid_size(start), start.data, format->name);
}

bool chat_differs(const ChatSource *source, Error *how) {
    const ChatFormat *format = chat_detect(source);
    Text template = template_of(source);
    Customs customs;
    if (format && chat_read_customs(source, format, &customs))
        return !check_customs(source, format, &customs, how) ||
               !check_thinking(template, format, how);
    if (format && is_qwen35(source)) {
        name_unknown_template(template, format, how);
        return true;
    }
    // Both of Microsoft's templates, the right one and the wrong one, have this label.
    if (!format || template.size == 0 || text_has(template, "Assistant: "))
        return false;
    set_error(how, "the chat template is not one that bitrun knows, so BitNet's own is used");
    return true;
}
