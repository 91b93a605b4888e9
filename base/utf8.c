#include "utf8.h"

int32_t utf8_decode(Text text, size_t *size) {
    const uint8_t *bytes = (const uint8_t *)text.data;
    uint8_t lead = bytes[0];
    *size = 1;
    if (lead < 0x80)
        return lead;
    if (lead < 0xC2 || lead > 0xF4)
        return UTF8_INVALID;
    size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    // Four lead bytes narrow the range of the second byte. That alone rules out overlong forms
    // (E0, F0), surrogates (ED) and values above U+10FFFF (F4).
    uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    int32_t code = lead & (0x7F >> length);
    for (; *size < length; ++*size) {
        if (*size == text.size)
            return UTF8_INCOMPLETE;
        uint8_t byte = bytes[*size];
        if (byte < low || byte > high)
            return UTF8_INVALID;
        code = code << 6 | (byte & 0x3F);
        low = 0x80;
        high = 0xBF;
    }
    return code;
}

size_t utf8_valid_size(Text text) {
    size_t valid = 0, size;
    while (valid < text.size &&
           utf8_decode((Text){text.data + valid, text.size - valid}, &size) >= 0)
        valid += size;
    return valid;
}

size_t utf8_encode(int32_t code, char *bytes) {
    static const uint8_t leads[] = {0x00, 0xC0, 0xE0, 0xF0};
    int following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    bytes[0] = (char)(leads[following] | code >> 6 * following);
    for (int i = 1; i <= following; i++)
        bytes[i] = (char)(0x80 | (code >> 6 * (following - i) & 0x3F));
    return following + 1;
}
