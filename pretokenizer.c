// Each match_ function is one part of a model's regular expression, given above it. It returns the
// bytes that match at the start of the text, or 0.
#include "pretokenizer.h"

#include "unicode.h"

// Moves *at past one character if it is of the wanted class. Invalid UTF-8 is CHAR_OTHER.
static bool take(Text text, size_t *at, CharClass wanted) {
    if (*at == text.size)
        return false;
    size_t size;
    int32_t code = utf8_decode((Text){text.data + *at, text.size - *at}, &size);
    if (unicode_class(code) != wanted)
        return false;
    *at += size;
    return true;
}

// The same for up to `limit` characters. Returns whether there was any.
static bool take_run(Text text, size_t *at, CharClass wanted, size_t limit) {
    size_t count = 0;
    while (count < limit && take(text, at, wanted))
        count++;
    return count > 0;
}

static bool is_newline(char byte) {
    return byte == '\r' || byte == '\n';
}

static bool starts_with_any_case(Text text, const char *start) {
    for (size_t i = 0; start[i]; i++) {
        if (i == text.size)
            return false;
        char byte = text.data[i];
        if ((byte >= 'A' && byte <= 'Z' ? byte - 'A' + 'a' : byte) != start[i])
            return false;
    }
    return true;
}

// (?i:'s|'t|'re|'ve|'m|'ll|'d)
static size_t match_contraction(Text text) {
    // The last is U+017F, the long s, which Unicode counts as a case of s.
    static const char *const endings[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d", "'\xC5\xBF"};
    if (text.data[0] != '\'')
        return 0;
    for (size_t i = 0; i < COUNT(endings); i++)
        if (starts_with_any_case(text, endings[i]))
            return strlen(endings[i]);
    return 0;
}

// [^\r\n\p{L}\p{N}]?\p{L}+
static size_t match_word(Text text) {
    size_t at = 0;
    if (!is_newline(text.data[0]) && !take(text, &at, CHAR_SPACE))
        take(text, &at, CHAR_OTHER);
    return take_run(text, &at, CHAR_LETTER, SIZE_MAX) ? at : 0;
}

// \p{N}{1,max_digits}
static size_t match_number(Text text, size_t max_digits) {
    size_t at = 0;
    take_run(text, &at, CHAR_NUMBER, max_digits);
    return at;
}

// [ ]?[^\s\p{L}\p{N}]+[\r\n]*
static size_t match_symbols(Text text) {
    size_t at = text.data[0] == ' ' ? 1 : 0;
    if (!take_run(text, &at, CHAR_OTHER, SIZE_MAX))
        return 0;
    while (at < text.size && is_newline(text.data[at]))
        at++;
    return at;
}

// \s*[\r\n]+|\s+(?!\S)|\s+
// A run of whitespace gives three pieces at most, so no byte is scanned more than three times.
static size_t match_spaces(Text text) {
    size_t end = 0, before_last = 0, after_newline = 0;
    for (size_t at = 0; take(text, &at, CHAR_SPACE);) {
        before_last = end;
        end = at;
        if (is_newline(text.data[before_last]))
            after_newline = end;
    }
    if (after_newline)
        return after_newline;
    // The last space is left for the word that follows, unless it is the only one.
    return end < text.size && before_last ? before_last : end;
}

// The first alternative that matches wins. Between them, they match every class of character.
static size_t match_piece(Text text, size_t max_digits) {
    size_t size = match_contraction(text);
    if (!size)
        size = match_word(text);
    if (!size)
        size = match_number(text, max_digits);
    if (!size)
        size = match_symbols(text);
    return size ? size : match_spaces(text);
}

static size_t llama3_piece_size(Text text) {
    return match_piece(text, 3);
}

static size_t qwen2_piece_size(Text text) {
    return match_piece(text, 1);
}

static const Pretokenizer pretokenizers[] = {
    {"llama-bpe", llama3_piece_size, .ignore_merges = true, .add_bos = true},
    {"llama3", llama3_piece_size, .ignore_merges = true, .add_bos = true},
    {"llama-v3", llama3_piece_size, .ignore_merges = true, .add_bos = true},
    {"qwen2", qwen2_piece_size, .ignore_merges = false, .add_bos = false},
};

const Pretokenizer *pretokenizer_find(Text name) {
    for (size_t i = 0; i < COUNT(pretokenizers); i++)
        if (text_is(name, pretokenizers[i].name))
            return &pretokenizers[i];
    return NULL;
}
