// What the core needs to know of the tokens that mark a chat's turns.
#include "reply.h"

Markup chat_markup_of(Text spelling) {
    if (text_is_among(spelling, "<|im_start|> <|im_sep|> <|begin_of_text|> <|start_header_id|> "
                                "<|end_header_id|> <|system|> <|user|> <|assistant|>"))
        return MARKUP_MARKER;
    if (is_call_marker(spelling) || text_is_among(spelling, RESULT_OPEN " " RESULT_CLOSE))
        return MARKUP_TAG;
    return text_is_among(spelling, "<think> </think>") ? MARKUP_WORD : MARKUP_NONE;
}

bool chat_interrupts(const Tokenizer *tokenizer, const int *ids, int count, int id) {
    Text next = tokenizer_text(tokenizer, id);
    if (!text_is_among(next, "<|im_start|> <|start_header_id|> <|user|>"))
        return false;
    Text open = text_is(next, "<|user|>") ? text_of("<|assistant|>") : next;
    for (int at = count - 1; at >= 0 && !tokenizer_is_end(tokenizer, ids[at]); at--)
        if (same_text(tokenizer_text(tokenizer, ids[at]), open))
            return true;
    return false;
}

// Whether the text of these ids begins with `start`.
static bool spell(const Tokenizer *tokenizer, const int *ids, int count, const char *start) {
    for (size_t size; count > 0 && *start; ids++, count--, start += size) {
        Text text = tokenizer_text(tokenizer, *ids);
        size = MIN(text.size, strlen(start));
        if (memcmp(text.data, start, size) != 0)
            return false;
    }
    return !*start;
}

// Returns where the line "<|im_start|>ROLE" that begins at `at` ends.
static int end_of_line(const Tokenizer *tokenizer, const int *ids, int count, int at) {
    for (; at < count - 1; at++) {
        Text text = tokenizer_text(tokenizer, ids[at]);
        if (text.size > 0 && text.data[text.size - 1] == '\n')
            return at + 1;
    }
    return count - 1;
}

// Only recurrent models need these positions, and all of them use ChatML. Where there is a system
// prompt, the second turn follows it. The results of tools are turns of the user's too.
TurnPositions chat_find_turns(const Tokenizer *tokenizer, const int *ids, int count) {
    int marker = tokenizer_find(tokenizer, text_of("<|im_start|>"));
    TurnPositions turns = {0};
    bool follows_question = false;
    for (int at = 0; at < count - 1; at++) {
        if (ids[at] != marker)
            continue;
        turns.after_system = turns.after_system > 0 ? turns.after_system : at;
        turns.reply_start = end_of_line(tokenizer, ids, count, at);
        if (follows_question)
            turns.first_reply = turns.reply_start;
        follows_question = spell(tokenizer, ids + at + 1, count - at - 1, "user\n") &&
                           !spell(tokenizer, ids + at + 1, count - at - 1, "user\n" RESULT_OPEN);
    }
    return turns;
}
