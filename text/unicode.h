// The little of Unicode that the engine needs: UTF-8, and the classes by which text is split.
#ifndef UNICODE_H
#define UNICODE_H

#include "base/common.h"

enum {
    UTF8_INVALID = -1,    // also overlong forms, surrogates, and values above U+10FFFF
    UTF8_INCOMPLETE = -2, // the text ends inside a character that more bytes could complete
};

// Decodes the character at the start of a non-empty text and sets *size to the bytes used (at least
// 1). After an error these are the bytes that could still have begun a character: the "maximal
// subpart" for which the Unicode standard recommends one U+FFFD.
int32_t utf8_decode(Text text, size_t *size);

// The bytes before the first error; all of them if the text is valid UTF-8.
size_t utf8_valid_size(Text text);

// A character has one of these bits, so classes can be joined into sets. tools/unicode_table.py
// has them in the same order.
typedef enum {
    CHAR_OTHER = 1 << 0,
    CHAR_UPPER = 1 << 1,       // \p{Lu} and \p{Lt}
    CHAR_LOWER = 1 << 2,       // \p{Ll}
    CHAR_CASELESS = 1 << 3,    // \p{Lm} and \p{Lo}
    CHAR_MARK = 1 << 4,        // \p{M}
    CHAR_NUMBER = 1 << 5,      // \p{N}
    CHAR_PUNCTUATION = 1 << 6, // \p{P}, and the symbols of ASCII: $+<=>^`|~
    CHAR_SPACE = 1 << 7,       // \s, the White_Space property
} CharClass;

// The errors of utf8_decode count as CHAR_OTHER.
CharClass unicode_class(int32_t code);

#endif
