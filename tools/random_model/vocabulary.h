// A made-up vocabulary: 256 bytes, the shortest words of spaces and letters, then special tokens.
#ifndef RANDOM_MODEL_VOCABULARY_H
#define RANDOM_MODEL_VOCABULARY_H

#include "output.h"

enum { TOKEN_NORMAL = 1, TOKEN_CONTROL = 3, TOKEN_USER = 4, TOKEN_UNUSED = 5 };

// clang-format off
// The special tokens come last in a vocabulary, in this order. The gaps are reserved tokens.
static const char *const llama_specials[256] = {
    "<|begin_of_text|>", "<|end_of_text|>", [6] = "<|start_header_id|>", "<|end_header_id|>",
    [9] = "<|eot_id|>"};
static const char *const qwen_specials[] = {
    "<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|object_ref_start|>", "<|object_ref_end|>",
    "<|box_start|>", "<|box_end|>", "<|quad_start|>", "<|quad_end|>", "<|vision_start|>",
    "<|vision_end|>", "<|vision_pad|>", "<|image_pad|>", "<|video_pad|>", "<tool_call>",
    "</tool_call>", "<|fim_prefix|>", "<|fim_middle|>", "<|fim_suffix|>", "<|fim_pad|>",
    "<|repo_name|>", "<|file_sep|>", "<tool_response>", "</tool_response>", "<think>", "</think>"};
// clang-format on

// Like the published file's template, this is not the format that BitNet was trained on.
static const char bitnet_template[] =
    "{% for m in messages %}{% if m.role == 'user' %}Human: {{ m.content }}\n\nBITNETAssistant: "
    "{% else %}{{ m.content }}{% endif %}{{ eos_token }}{% endfor %}";
static const char qwen_template[] =
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n\n</think>\n\n{% endif %}";

// Writes a character below U+0800 as UTF-8 and returns the end.
static char *spell(char *out, int character) {
    if (character >= 0x80)
        *out++ = (char)(0xc0 | character >> 6);
    *out++ = (char)(character < 0x80 ? character : 0x80 | (character & 0x3f));
    return out;
}

// In GPT-2's order: the printable bytes, then the stand-ins for the others.
static void put_byte_token(int id) {
    char text[3] = {0};
    spell(text, id < 94 ? '!' + id : id < 106 ? 0xa1 + id - 94 : 0xae + id - 106);
    put_text(text);
}

// Word 0 is two spaces, and shorter words come first, so both halves of any word are tokens.
// With a cut, it is written as the merge whose right half has that many letters, if there is one.
static bool put_word(int word, int cut) {
    int letters[8], length = 0;
    for (int n = word + 28; n > 0; n = (n - 1) / 27)
        letters[length++] = (n - 1) % 27;
    if (cut >= length)
        return false;
    char text[20] = {0}, *end = text;
    while (length-- > 0) {
        end = spell(end, letters[length] ? 'a' + letters[length] - 1 : 0x100 + ' ');
        if (cut > 0 && length == cut)
            *end++ = ' ';
    }
    put_text(text);
    return true;
}

static int special_token_type(size_t i) {
    if (is_bitnet)
        return TOKEN_CONTROL;
    if (i >= COUNT(qwen_specials))
        return TOKEN_UNUSED;
    return qwen_specials[i][1] == '|' ? TOKEN_CONTROL : TOKEN_USER;
}

static void put_special_tokens(void) {
    const char *const *specials = is_bitnet ? llama_specials : qwen_specials;
    for (int i = 0, reserved = 0; i < model->special_tokens; i++) {
        const char *text = special_token_type(i) == TOKEN_UNUSED ? NULL : specials[i];
        char spare[MAX_NAME];
        if (!text)
            snprintf(spare, sizeof spare, "<|reserved_special_token_%d|>", reserved++);
        put_text(text ? text : spare);
    }
}

static void put_vocabulary(int first_special) {
    int words = first_special - 256;
    key_array("tokenizer.ggml.tokens", GGUF_STRING, model->tokens);
    for (int id = 0; id < 256; id++)
        put_byte_token(id);
    for (int word = 0; word < words; word++)
        put_word(word, 0);
    put_special_tokens();

    if (is_bitnet) {
        key_array("tokenizer.ggml.scores", GGUF_F32, model->tokens);
        for (int id = 0; id < model->tokens; id++)
            put_uint(0, 4);
    }
    key_array("tokenizer.ggml.token_type", GGUF_I32, model->tokens);
    for (int id = 0; id < first_special; id++)
        put_uint(TOKEN_NORMAL, 4);
    for (int i = 0; i < model->special_tokens; i++)
        put_uint(special_token_type(i), 4);

    // Llama 3 has more merges than tokens: most tokens can be joined in several ways.
    key_array("tokenizer.ggml.merges", GGUF_STRING, model->merges);
    for (int i = 0, merges = 0; merges < model->merges; i++)
        merges += put_word(i % words, 1 + i / words);
}

// The published BitNet file names no pre-tokenizer, and an end token that the model does not use.
static void put_tokenizer_keys(void) {
    int first_special = model->tokens - model->special_tokens;
    key_text("tokenizer.ggml.model", "gpt2");
    if (!is_bitnet)
        key_text("tokenizer.ggml.pre", is_qwen35 ? "qwen35" : "qwen2");
    put_vocabulary(first_special);
    if (is_bitnet || is_qwen35)
        key_int("tokenizer.ggml.bos_token_id", first_special);
    key_int("tokenizer.ggml.eos_token_id", first_special + (is_bitnet ? 1 : 2));
    key_int("tokenizer.ggml.padding_token_id", first_special + (is_bitnet ? 1 : 0));
    key_text("tokenizer.chat_template", is_bitnet ? bitnet_template : qwen_template);
}

#endif
