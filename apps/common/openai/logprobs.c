#include "openai.h"

#include "base/utf8.h"

Text text_of_token(const bitrun_model *model, int id) {
    Text text = text_of("");
    if (id != NO_TOKEN)
        text.data = bitrun_token_text(model, id, &text.size);
    return text;
}

int characters_in(Text text) {
    int count = 0;
    for (size_t at = 0; at < text.size; at++)
        count += (text.data[at] & 0xC0) != 0x80; // the byte begins a character
    return count;
}

// JSON has no infinity, so OpenAI writes -9999 for an impossible token.
static void write_logprob(Buffer *out, float logprob) {
    write_format(out, "%.9g", MAX(logprob, -9999));
}

// ---- In a chat

static void write_token_members(Buffer *out, const bitrun_model *model, bitrun_logprob token) {
    Text text = text_of_token(model, token.id);
    write_member(out, "", "token", text);
    write_format(out, ",\"logprob\":");
    write_logprob(out, token.logprob);
    write_format(out, ",\"bytes\":[");
    for (size_t i = 0; i < text.size; i++) {
        write_comma(out);
        write_format(out, "%d", (uint8_t)text.data[i]);
    }
    write_format(out, "]");
}

void write_chat_logprobs(Buffer *out, const bitrun_model *model, const Output *output) {
    size_t count;
    const TokenLogprobs *tokens = tokens_of(output, &count);
    write_format(out, "{\"content\":[");
    for (size_t i = 0; i < count; i++) {
        write_comma(out);
        write_format(out, "{");
        write_token_members(out, model, tokens[i].picked);
        write_format(out, ",\"top_logprobs\":[");
        for (int rank = 0; rank < tokens[i].count; rank++) {
            write_comma(out);
            write_format(out, "{");
            write_token_members(out, model, tokens[i].top[rank]);
            write_format(out, "}");
        }
        write_format(out, "]}");
    }
    write_format(out, "]}");
}

// ---- In a text completion

// Tokens are keys here, so those with a part of a character must not all become U+FFFD.
static void write_token_name(Buffer *out, Text text) {
    if (utf8_valid_size(text) == text.size) {
        write_json_string(out, text);
        return;
    }
    write_format(out, "\"bytes:");
    for (size_t i = 0; i < text.size; i++)
        write_format(out, "\\\\x%02x", (uint8_t)text.data[i]);
    write_format(out, "\"");
}

static void write_top_tokens(Buffer *out, const bitrun_model *model, const TokenLogprobs *token) {
    write_format(out, "{");
    for (int rank = 0; rank < token->count; rank++) {
        write_comma(out);
        write_token_name(out, text_of_token(model, token->top[rank].id));
        write_format(out, ":");
        write_logprob(out, token->top[rank].logprob);
    }
    write_format(out, "}");
}

void write_text_logprobs(Buffer *out, const bitrun_model *model, const Output *output,
                         int *offset) {
    size_t count;
    const TokenLogprobs *tokens = tokens_of(output, &count);
    write_format(out, "{\"tokens\":[");
    for (size_t i = 0; i < count; i++) {
        write_comma(out);
        write_token_name(out, text_of_token(model, tokens[i].picked.id));
    }
    write_format(out, "],\"token_logprobs\":[");
    for (size_t i = 0; i < count; i++) {
        write_comma(out);
        if (tokens[i].count < 0)
            write_format(out, "null");
        else
            write_logprob(out, tokens[i].picked.logprob);
    }
    write_format(out, "],\"top_logprobs\":[");
    for (size_t i = 0; i < count; i++) {
        write_comma(out);
        if (tokens[i].count < 0)
            write_format(out, "null");
        else
            write_top_tokens(out, model, &tokens[i]);
    }
    write_format(out, "],\"text_offset\":[");
    for (size_t i = 0; i < count; i++) {
        write_comma(out);
        write_format(out, "%d", MAX(*offset, 0));
        *offset += characters_in(text_of_token(model, tokens[i].picked.id));
    }
    write_format(out, "]}");
}
