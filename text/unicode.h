// The Unicode character classes by which the tokenizer splits text.
#ifndef UNICODE_H
#define UNICODE_H

#include "base/utf8.h"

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
