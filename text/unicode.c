#include "unicode.h"

#include "base/utf8.h"
#include "unicode_table.h"

CharClass unicode_class(int32_t code) {
    if (code < 0)
        return CHAR_OTHER;
    if (code >= 'a' && code <= 'z') // most of most prompts
        return CHAR_LOWER;
    return (CharClass)(1 << unicode_look_up(class_runs, COUNT(class_runs), code));
}
