#include "chat.h"

#include "unicode.h"

enum { BITNET, CHATML, BONSAI, LLAMA3, FALCON3 };

#define EACH_ROLE(before, after)                                                                   \
    { before "system" after, before "user" after, before "assistant" after }
#define ALL_ROLES(text)                                                                            \
    { text, text, text }

static const ChatFormat formats[] = {
    [BITNET] = {"bitnet", {"System: ", "User: ", "Assistant: "}, ALL_ROLES("<|eot_id|>"), "", true},
    [CHATML] = {"chatml", EACH_ROLE("<|im_start|>", "\n"), ALL_ROLES("<|im_end|>\n"), "", false},
    // The empty block tells the model not to think aloud.
    [BONSAI] = {"bonsai", EACH_ROLE("<|im_start|>", "\n"), ALL_ROLES("<|im_end|>\n"),
                "<think>\n\n</think>\n\n", false},
    [LLAMA3] = {"llama3", EACH_ROLE("<|start_header_id|>", "<|end_header_id|>\n\n"),
                ALL_ROLES("<|eot_id|>"), "", true},
    [FALCON3] = {"falcon3", EACH_ROLE("<|", "|>\n"), {"\n", "\n", "<|endoftext|>\n"}, "", false},
};

const ChatFormat *chat_format(int index) {
    return index < (int)COUNT(formats) ? &formats[index] : NULL;
}

const ChatFormat *chat_find(const char *name) {
    for (size_t i = 0; i < COUNT(formats); i++)
        if (strcmp(name, formats[i].name) == 0)
            return &formats[i];
    return NULL;
}

// ---- Recognising a file's format

// What follows the first `part` in the text; its data is NULL if there is none.
static Text after(Text text, const char *part) {
    for (; text.size > 0; text.data++, text.size--)
        if (text_starts_with(text, part))
            return (Text){text.data + strlen(part), text.size - strlen(part)};
    return (Text){0};
}

static Text template_of(const Model *model) {
    Text template = {0};
    gguf_text(&model->gguf, "tokenizer.chat_template", &template, &(Error){0});
    return template;
}

static bool has_token(const Model *model, const char *text) {
    return tokenizer_find(model->tokenizer, text_of(text)) >= 0;
}

const ChatFormat *chat_detect(const Model *model) {
    Text template = template_of(model), architecture = text_of("");
    gguf_text(&model->gguf, "general.architecture", &architecture, &(Error){0});
    // BitNet 2B's template is not what it was trained on; with it, the model never stops.
    if (text_starts_with(architecture, "bitnet-") && has_token(model, "<|eot_id|>"))
        return &formats[BITNET];
    if (after(template, "<|im_start|>").data)
        return &formats[after(template, "</think>").data ? BONSAI : CHATML];
    if (after(template, "<|start_header_id|>").data)
        return &formats[LLAMA3];
    // Zephyr and Phi have the same labels, but end their turns differently.
    if (after(template, "<|assistant|>").data && has_token(model, "<|endoftext|>") &&
        !has_token(model, "<|end|>"))
        return &formats[FALCON3];
    return NULL;
}

// Some ChatML templates hold a system prompt for conversations that have none.
static Text default_system(const Model *model) {
    Text start = after(template_of(model), "<|im_start|>system\n");
    for (; start.data; start = after(start, "<|im_start|>system\n")) {
        size_t size = 0;
        while (size < start.size && !strchr("<{'\"\\", start.data[size]))
            size++;
        if (size > 0 &&
            text_starts_with((Text){start.data + size, start.size - size}, "<|im_end|>"))
            return (Text){start.data, size};
    }
    return (Text){0};
}

// ---- Rendering. Text is collected up to the next control token and then encoded in one piece, as
// it was in training: the space after "User:" belongs to the first word.

typedef struct {
    const Tokenizer *tokenizer;
    const ChatFormat *format;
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
        bool tag = strncmp(markup, "<|", 2) == 0;
        size = tag ? (size_t)(strstr(markup, "|>") + 2 - markup) : 1;
        int id = tag ? tokenizer_find(r->tokenizer, (Text){markup, size}) : -1;
        if (tag && id < 0 && r->format != &formats[FALCON3]) // its labels are plain text
            return FAIL(r->error, "the chat format %s needs a token %.*s, which this model lacks",
                        r->format->name, (int)size, markup);
        if (id >= 0 ? !flush(r) || !tokens_push(r->tokens, id, r->error)
                    : !buffer_add(&r->text, (Text){markup, size}, r->error))
            return false;
    }
    return true;
}

static Text trimmed(Text text) {
    size_t start = text.size, end = 0, size;
    for (size_t at = 0; at < text.size; at += size)
        if (unicode_class(utf8_decode((Text){text.data + at, text.size - at}, &size)) !=
            CHAR_SPACE) {
            start = MIN(start, at);
            end = at + size;
        }
    return (Text){text.data + start, end > start ? end - start : 0};
}

static bool put_message(Renderer *r, const char *role_name, Text text) {
    static const char *const names[ROLES] = EACH_ROLE("", "");
    for (int role = 0; role < ROLES; role++)
        if (strcmp(role_name, names[role]) == 0)
            return put_markup(r, r->format->before[role]) &&
                   buffer_add(&r->text, r->format->trim ? trimmed(text) : text, r->error) &&
                   put_markup(r, r->format->after[role]);
    return FAIL(r->error, "a message's role is \"%s\", not system, user or assistant", role_name);
}

bool chat_render(const Model *model, const ChatFormat *format, const bitrun_message *messages,
                 int count, Tokens *tokens, Error *error) {
    if (!format)
        return FAIL(error, "this model has no chat format that bitrun knows");
    Renderer r = {model->tokenizer, format, .tokens = tokens, .error = error};
    int bos = tokenizer_bos(model->tokenizer);
    bool ok = bos < 0 || tokens_push(tokens, bos, error);
    bool has_system = count > 0 && strcmp(messages[0].role, "system") == 0;
    Text system = format == &formats[CHATML] && !has_system ? default_system(model) : (Text){0};
    ok = ok && (!system.data || put_message(&r, "system", system));
    for (int i = 0; ok && i < count; i++)
        ok = put_message(&r, messages[i].role, text_of(messages[i].text));
    ok = ok && put_markup(&r, format->before[ASSISTANT]) && put_markup(&r, format->reply) &&
         flush(&r);
    free(r.text.data);
    return ok;
}
