#include "chat.h"

enum { BITNET, CHATML, BONSAI, LLAMA3, FALCON3 };

static const ChatFormat formats[] = {
    [BITNET] = {"bitnet"}, [CHATML] = {"chatml"},   [BONSAI] = {"bonsai"},
    [LLAMA3] = {"llama3"}, [FALCON3] = {"falcon3"},
};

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
