// The weight formats of GGUF files. docs/formats.md draws each one.
#ifndef FORMATS_H
#define FORMATS_H

#include "gguf.h"

enum {
    MAX_BLOCK = 256,     // weights
    Q1_0_BYTES = 2 + 16, // an f16 scale, then 128 sign bits, lowest first
};

// A row is a run of blocks. Exactly one of the two decoders is set.
typedef struct {
    uint32_t type;
    int weights, bytes; // in a block
    void (*to_floats)(float *out, const uint8_t *block);
    // For two-bit weights, which are (code - 1) * scale. Returns the scale as an f16.
    uint16_t (*to_codes)(uint8_t *codes, const uint8_t *block);
} Format;

// NULL if the type is not supported.
const Format *format_of(uint32_t type);
extern const char format_names[];

// Decodes n weights. I2_S's scale is the whole tensor's, and is left to the caller.
void format_decode(const Format *format, float *out, const uint8_t *row, int n);

static inline uint16_t half_at(const uint8_t *bytes) {
    return (uint16_t)(bytes[0] | bytes[1] << 8);
}

#endif
