#include "unicode.h"

#include "unicode_table.h"

CharClass unicode_class(int32_t code) {
    if (code < 0)
        return CHAR_OTHER;
    if (code >= 'a' && code <= 'z') // most of most prompts
        return CHAR_LOWER;
    // Bisects for the last run that starts at or before `code`.
    size_t low = 0, high = COUNT(class_runs);
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        if (class_runs[middle] >> 4 <= (uint32_t)code)
            low = middle;
        else
            high = middle;
    }
    return (CharClass)(1 << (class_runs[low] & 0xF));
}
