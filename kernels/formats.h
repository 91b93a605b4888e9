// Decoders for the weight formats of GGUF files. docs/formats.md draws each format.
#ifndef FORMATS_H
#define FORMATS_H

#include "gguf.h"

enum {
    MAX_BLOCK = 256,     // the most weights in a block of any format
    Q1_0_BYTES = 2 + 16, // an f16 scale, then 128 sign bits, lowest first
};

// A row is a run of blocks. Exactly one of the two decoders is set.
typedef struct {
    uint32_t type;
    int weights, bytes; // in a block
    void (*to_floats)(float *out, const uint8_t *block);
    // Unpacks a block of two-bit weights to one code a byte, and returns its scale as an f16. A
    // weight is (code - 1) * scale.
    uint16_t (*to_codes)(uint8_t *codes, const uint8_t *block);
} Format;

// Returns NULL if the GGUF tensor type is not supported.
const Format *format_of(uint32_t type);
extern const char format_names[];

// Decodes n weights to floats. I2_S has one scale for the whole tensor, which the caller applies.
void format_decode(const Format *format, float *out, const uint8_t *row, int n);

static inline uint16_t half_at(const uint8_t *bytes) {
    return (uint16_t)(bytes[0] | bytes[1] << 8);
}

#endif
