#include "formats.h"

#include "maths.h"

static float scale_at(const uint8_t *bytes) {
    return half_to_float(half_at(bytes));
}

// ---- Floats, 16 at a time, because the kernels' rows are a multiple of that.

static void decode_f32(float *restrict out, const uint8_t *restrict block) {
    memcpy(out, block, 16 * sizeof *out);
}

static void decode_f16(float *restrict out, const uint8_t *restrict block) {
    for (size_t j = 0; j < 16; j++)
        out[j] = scale_at(block + 2 * j);
}

static void decode_bf16(float *restrict out, const uint8_t *restrict block) {
    for (size_t j = 0; j < 16; j++)
        out[j] = float_from_bits((uint32_t)half_at(block + 2 * j) << 16);
}

// ---- The types that embeddings and heads are often given.

static void decode_q8_0(float *restrict out, const uint8_t *restrict block) {
    float scale = scale_at(block);
    for (int j = 0; j < 32; j++)
        out[j] = (float)(int8_t)block[2 + j] * scale;
}

// Eight groups of 32 nibbles, each with a 6-bit scale and a 6-bit minimum, packed into 12 bytes.
static void decode_q4_k(float *restrict out, const uint8_t *restrict block) {
    const uint8_t *packed = block + 4, *nibbles = block + 16;
    for (int g = 0; g < 8; g++) {
        int scale = g < 4 ? packed[g] & 63 : (packed[g + 4] & 15) | packed[g - 4] >> 6 << 4;
        int least = g < 4 ? packed[g + 4] & 63 : packed[g + 4] >> 4 | packed[g] >> 6 << 4;
        float step = scale_at(block) * (float)scale, offset = scale_at(block + 2) * (float)least;
        for (int j = 0; j < 32; j++)
            out[32 * g + j] = step * (float)(nibbles[g / 2 * 32 + j] >> g % 2 * 4 & 15) - offset;
    }
}

// The low 4 bits of all weights, their high 2 bits, and an int8 scale for each 16.
static void decode_q6_k(float *restrict out, const uint8_t *restrict block) {
    float scale = scale_at(block + 208);
    for (int run = 0; run < 8; run++) {
        const uint8_t *low = block + run / 4 * 64 + run % 2 * 32,
                      *high = block + 128 + run / 4 * 32;
        int8_t levels[32];
        for (int j = 0; j < 32; j++)
            levels[j] =
                (int8_t)((low[j] >> run % 4 / 2 * 4 & 15) + 16 * (high[j] >> run % 4 * 2 & 3) - 32);
        for (int half = 0; half < 2; half++) {
            float step = scale * (float)(int8_t)block[192 + 2 * run + half];
            for (int j = 16 * half; j < 16 * half + 16; j++)
                out[32 * run + j] = step * (float)levels[j];
        }
    }
}

// ---- One and two bits.

static void decode_q1_0(float *restrict out, const uint8_t *restrict block) {
    float scale = scale_at(block);
    for (int j = 0; j < 128; j++)
        out[j] = block[2 + j / 8] >> j % 8 & 1 ? scale : -scale;
}

static uint16_t decode_i2_s(uint8_t *restrict codes, const uint8_t *restrict block) {
    for (int field = 0; field < 4; field++)
        for (int j = 0; j < 32; j++)
            codes[32 * field + j] = block[j] >> (6 - 2 * field) & 3;
    return 0x3c00; // 1
}

static uint16_t decode_in_order(uint8_t *restrict codes, const uint8_t *restrict block, int bytes) {
    for (int j = 0; j < bytes; j++)
        for (int field = 0; field < 4; field++)
            codes[4 * j + field] = block[2 + j] >> 2 * field & 3;
    return half_at(block);
}

static uint16_t decode_q2_0(uint8_t *codes, const uint8_t *block) {
    return decode_in_order(codes, block, 16);
}

static uint16_t decode_pq2_0(uint8_t *codes, const uint8_t *block) {
    return decode_in_order(codes, block, 32);
}

// The bytes are arranged as in I2_S, but their lowest bits come first.
static uint16_t decode_tq2_0(uint8_t *restrict codes, const uint8_t *restrict block) {
    for (int run = 0; run < 8; run++)
        for (int j = 0; j < 32; j++)
            codes[32 * run + j] = block[run / 4 * 32 + j] >> run % 4 * 2 & 3;
    return half_at(block + 64);
}

// A byte is a fraction of 256, and its codes are that fraction's first digits in base 3. The two
// comparisons are fraction * 3 >> 8, which gcc 12 miscompiles for ARMv7.
static void take_digits(uint8_t *restrict codes, const uint8_t *restrict bytes, int count,
                        int digits) {
    for (int digit = 0, power = 1; digit < digits; digit++, power *= 3)
        for (int j = 0; j < count; j++) {
            uint8_t fraction = (uint8_t)(bytes[j] * power);
            codes[count * digit + j] = (uint8_t)((fraction >= 86) + (fraction >= 171));
        }
}

static uint16_t decode_tq1_0(uint8_t *codes, const uint8_t *block) {
    take_digits(codes, block, 32, 5);
    take_digits(codes + 160, block + 32, 16, 5);
    take_digits(codes + 240, block + 48, 4, 4);
    return half_at(block + 52);
}

static const Format formats[] = {
    {TENSOR_F32, 16, 64, .to_floats = decode_f32},
    {TENSOR_F16, 16, 32, .to_floats = decode_f16},
    {TENSOR_BF16, 16, 32, .to_floats = decode_bf16},
    {TENSOR_Q8_0, 32, 34, .to_floats = decode_q8_0},
    {TENSOR_Q4_K, 256, 144, .to_floats = decode_q4_k},
    {TENSOR_Q6_K, 256, 210, .to_floats = decode_q6_k},
    {TENSOR_Q1_0, 128, Q1_0_BYTES, .to_floats = decode_q1_0},
    {TENSOR_I2_S, 128, 32, .to_codes = decode_i2_s},
    {TENSOR_Q2_0, 64, 18, .to_codes = decode_q2_0},
    {TENSOR_PQ2_0, 128, 34, .to_codes = decode_pq2_0},
    {TENSOR_TQ2_0, 256, 66, .to_codes = decode_tq2_0},
    {TENSOR_TQ1_0, 256, 54, .to_codes = decode_tq1_0},
};

const char format_names[] =
    "I2_S, Q1_0, Q2_0, PQ2_0, TQ1_0, TQ2_0, Q4_K, Q6_K, Q8_0, BF16, F16, F32";

const Format *format_of(uint32_t type) {
    for (size_t i = 0; i < COUNT(formats); i++)
        if (formats[i].type == type)
            return &formats[i];
    return NULL;
}

void format_decode(const Format *format, float *out, const uint8_t *row, int n) {
    for (const float *end = out + n; out < end; out += format->weights, row += format->bytes) {
        if (format->to_floats) {
            format->to_floats(out, row);
            continue;
        }
        uint8_t codes[MAX_BLOCK];
        float scale = half_to_float(format->to_codes(codes, row));
        for (int j = 0; j < format->weights; j++)
            out[j] = (float)(codes[j] - 1) * scale;
    }
}
