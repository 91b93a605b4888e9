// LAYOUT_SIGNS times one token or a few: four signs are an index into a 16-entry lookup table (LUT)
// of sums.
#ifndef MATVEC_SIGNS_H
#define MATVEC_SIGNS_H

#include "vector.h"

// One group of a panel, with a byte for each four signs.
typedef struct {
    U8 nibbles[GROUP / 4][LINE];
    F32 scales[PANEL / FLOATS];
} UnpackedSigns;

// Each vector of signs gives two vectors of int16 sums: the first and the last 8 of each 16 bytes.
typedef U16 SignSums[LINE][2];

#ifdef HAS_SHUFFLE
enum { VECTOR_TABLES = WIDTH / 16 }; // tables in a vector, which are built together

// Each 4 columns have a table. An entry is the sum of |q| over the columns where the weight's sign
// agrees with q's, so it is never negative, and a group's dot product is 2 * (the sum of its
// entries) - (the sum of |q|).
//
// The fastest lookup is a byte shuffle, but an entry can reach 4 * 255. So it is split into a low
// and a high part of 5 bits each, and eight such parts add up within a byte: 8 * 31 < 256.
typedef struct {
    // Byte j of the signs has tables[j / VECTOR_TABLES][nibble][part][j % VECTOR_TABLES]. They are
    // read nearly in memory order, because those of a wide matrix outgrow the L1 cache.
    uint8_t tables[GROUP / 8 / VECTOR_TABLES][2][2][VECTOR_TABLES][16];
    uint16_t magnitude; // sum |q|
    uint16_t padding[31];
} PreparedGroup;

// Within each 8 words, gives word i the value of word `from` if i & mask == mask, and otherwise 0.
INLINE I16 spread_word(I16 words, int from, int mask) {
    U16 indices;
    UNROLLED (int i = 0; i < WIDTH / 2; i++)
        indices[i] = (i & mask) == mask ? 0x0100 + 0x0202 * from : 0x8080;
    return (I16)shuffle((U8)words, (U8)indices);
}

// Builds the tables for the bytes of signs from j on, one in each 16 bytes of a vector. Entry 0 is
// the sum of |q| where q < 0, and each bit of the index adds its q. Word i holds entries 2i and
// 2i + 1.
INLINE void build_sign_tables(PreparedGroup *group, int j, I16 q) {
    U64 negatives = (U64)(-q & q >> 15);
    negatives += negatives >> 16;
    negatives += negatives >> 32;
    UNROLLED (int nibble = 0; nibble < 2; nibble++) {
        I16 even = spread_word((I16)negatives, 4 * nibble, 0);
        UNROLLED (int bit = 1; bit < 4; bit++)
            even += spread_word(q, 4 * nibble + bit, 1 << (bit - 1));
        I16 odd = even + spread_word(q, 4 * nibble, 0);
        *(I16 *)group->tables[j / VECTOR_TABLES][nibble][0] = (even & 31) | (odd & 31) << 8;
        *(I16 *)group->tables[j / VECTOR_TABLES][nibble][1] = even >> 5 | odd >> 5 << 8;
    }
}

static void prepare_signs(void *prepared, const int16_t *q, int n) {
    PreparedGroup *group = prepared;
    for (const int16_t *end = q + n; q < end; q += GROUP, group++) {
        for (int j = 0; j < GROUP / 8; j += VECTOR_TABLES)
            build_sign_tables(group, j, *(const I16 *)(q + 8 * j));
        uint16_t magnitude = 0;
        for (int c = 0; c < GROUP; c++)
            magnitude += (uint16_t)(q[c] < 0 ? -q[c] : q[c]);
        group->magnitude = magnitude;
    }
}

// Adds the entries for byte i of a quarter of the signs to the sums of their low and of their high
// parts.
INLINE void add_parts(U8 parts[LINE][2], const SignBlock *block, WeightSource source,
                      UnpackedSigns *unpacked, const PreparedGroup *group, size_t quarter,
                      size_t i) {
    size_t j = 4 * quarter + i, vector = quarter * (4 / VECTOR_TABLES) + i / VECTOR_TABLES;
    if (source == FROM_BLOCK)
        prefetch(block->signs[j], AHEAD);
    UNROLLED (int v = 0; v < LINE; v++) {
        U8 bits = ((const U8 *)block->signs[j])[v], nibbles[2] = {bits & 15, high_nibbles(bits)};
        UNROLLED (int n = 0; n < 2; n++) {
            if (source == FROM_BLOCK_KEPT)
                unpacked->nibbles[2 * j + n][v] = nibbles[n];
            if (source == FROM_UNPACKED)
                nibbles[n] = unpacked->nibbles[2 * j + n][v];
            PIN(nibbles[n]);
        }
        UNROLLED (int k = 0; k < 2; k++) {
            U8 both = lookup(group->tables[vector][0][k][i % VECTOR_TABLES], nibbles[0]) +
                      lookup(group->tables[vector][1][k][i % VECTOR_TABLES], nibbles[1]);
            PIN(both);
            parts[v][k] += both;
        }
    }
}

// Computes the dot products of one group.
INLINE void dot_signs(SignSums sums, const SignBlock *block, WeightSource source,
                      UnpackedSigns *unpacked, const PreparedGroup *group) {
    UNROLLED (int v = 0; v < LINE; v++)
        sums[v][0] = sums[v][1] = (U16){0} - group->magnitude;
    ROLLED (size_t quarter = 0; quarter < 4; quarter++) {
        U8 parts[LINE][2] = {0};
        IN_ORDER (size_t i = 0; i < 4; i++) {
            add_parts(parts, block, source, unpacked, group, quarter, i);
            UNROLLED (int v = 0; v < 2 * LINE; v++)
                PIN(parts[v / 2][v % 2]);
            FENCE();
        }
        UNROLLED (int v = 0; v < 2 * LINE; v++) {
            U16 *sum = &sums[v / 2][v % 2];
            *sum = add_scaled_bytes(*sum, parts[v / 2][0], parts[v / 2][1], 2, 2 << 5, v % 2);
            PIN(*sum);
        }
    }
}

#else
// SSE2 has no byte shuffle, so each sign bit becomes a mask for q. A group's dot product is twice
// the sum of q where the bit is 1, minus the sum of all q.
typedef struct {
    uint32_t q_pairs[GROUP]; // each q in both 16-bit halves, ready to broadcast
    uint16_t sum;
} PreparedGroup;

static void prepare_signs(void *prepared, const int16_t *q, int n) {
    PreparedGroup *group = prepared;
    for (const int16_t *end = q + n; q < end; q += GROUP, group++) {
        group->sum = 0;
        for (int c = 0; c < GROUP; c++) {
            group->q_pairs[c] = (uint16_t)q[c] * 0x10001U;
            group->sum += (uint16_t)q[c];
        }
    }
}

INLINE void dot_signs(SignSums sums, const SignBlock *block, WeightSource source,
                      UnpackedSigns *unpacked, const PreparedGroup *group) {
    (void)unpacked;
    for (int v = 0; v < LINE; v++) {
        U16 plus[2] = {0};
        for (size_t j = 0; j < GROUP / 8; j++) {
            if (source == FROM_BLOCK && j % LINE == 0)
                prefetch(block->signs[j + v], AHEAD);
            U8 bits = ((const U8 *)block->signs[j])[v];
            U16 words[2] = {(U16)zip_low(bits, bits), (U16)zip_high(bits, bits)};
            UNROLLED (int bit = 7; bit >= 0; bit--)
                UNROLLED (int k = 0; k < 2; k++) {
                    plus[k] +=
                        (U16)((I16)words[k] >> 15) & (U16)((U32){0} + group->q_pairs[8 * j + bit]);
                    words[k] += words[k];
                }
        }
        UNROLLED (int k = 0; k < 2; k++)
            sums[v][k] = plus[k] + plus[k] - group->sum;
    }
}
#endif

// Adds group g to one token's outputs. sign_place has ordered the rows so that they widen into
// whole vectors of the output.
INLINE void add_signs(float *out, const SignBlock *block, WeightSource source,
                      UnpackedSigns *unpacked, const Activations *x, int g) {
    SignSums sums;
    dot_signs(sums, block, source, unpacked, (const PreparedGroup *)x->prepared + g);
    if (source == FROM_BLOCK)
        prefetch_lines(block->scales, AHEAD, 2);
    float q_scale = x->scales[g];
    UNROLLED (int i = 0; i < 4 * LINE; i++) {
        int v = i % LINE, quad = i / LINE;
        F32 scales = load_halves(block->scales + i * FLOATS);
        if (source == FROM_UNPACKED)
            scales = unpacked->scales[i];
        if (source == FROM_BLOCK_KEPT)
            unpacked->scales[i] = scales;
        I32 sum = widen_four((I16)sums[v][quad / 2], quad % 2);
        ((F32 *)out)[i] += to_floats(sum) * (scales * q_scale);
    }
}

static void matvec_signs(float *out, const Panel *panel, const Activations *x, int tokens) {
    const SignBlock *blocks = (const SignBlock *)panel_blocks(panel);
    int groups = panel->matrix->columns / GROUP;
    _Alignas(64) UnpackedSigns unpacked;
    preload(blocks, groups * sizeof *blocks);
    memset(out, 0, sizeof *out * tokens * PANEL);
    for (int g = 0; tokens == 1 && g < groups; g++)
        add_signs(out, &blocks[g], FROM_BLOCK, &unpacked, x, g);
    // Several tokens each prefetch a share of a block, so that memory is never idle.
    size_t share = DIVIDE_UP(sizeof *blocks / 64, tokens);
    for (int g = 0; tokens > 1 && g < groups; g++) {
        prefetch_lines(&blocks[g], AHEAD, share);
        add_signs(out, &blocks[g], FROM_BLOCK_KEPT, &unpacked, x, g);
        for (int t = 1; t < tokens; t++) {
            prefetch_lines(&blocks[g], AHEAD + 64 * share * t, share);
            add_signs(out + t * PANEL, &blocks[g], FROM_UNPACKED, &unpacked, x + t, g);
        }
    }
}

#endif
