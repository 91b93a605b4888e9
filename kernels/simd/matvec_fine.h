// LAYOUT_FINE_CODES times one token or a few, by byte dot products. As in matmul_codes.h, each
// 32-bit lane sums one row.
//
// An activation has nine bits, but its magnitude fits a byte, and its sign can go into the weights:
// where q < 0, code * q = (code ^ 3) * |q| - 3 * |q|. One XOR flips all 16 codes of a word.
#ifndef MATVEC_FINE_H
#define MATVEC_FINE_H

#include "vector.h"

// Two subgroups of a token. That is the smallest input group.
typedef struct {
    uint8_t magnitudes[2][SUBGROUP];
    uint32_t flips[2]; // 3 where q < 0, placed as the codes of a word are
    int32_t excess;    // of the sum of flipped code * |q| over the sum of weight * q
} PreparedFine;

static void prepare_fine(void *prepared, const int16_t *q, int n) {
    PreparedFine *restrict out = prepared;
    for (const int16_t *end = q + n; q < end; q += 2 * SUBGROUP, out++) {
        uint32_t signs[2][4];
        uint16_t excess = 0;
        ROLLED (int c = 0; c < 2 * SUBGROUP; c++) {
            ((uint8_t *)out->magnitudes)[c] = (uint8_t)(q[c] < 0 ? -q[c] : q[c]);
            ((uint8_t *)signs)[c] = q[c] < 0 ? 3 : 0;
            excess += (uint16_t)(q[c] < 0 ? -2 * q[c] : q[c]);
        }
        for (int j = 0; j < 2; j++)
            out->flips[j] = signs[j][0] | signs[j][1] << 2 | signs[j][2] << 4 | signs[j][3] << 6;
        out->excess = excess;
    }
}

// Adds a subgroup to one vector of rows; x is its four quads of magnitudes, and its flips. To save
// shifts, the odd fields are masked in place, which gives 4 * code, and have a sum of their own.
INLINE void add_fine_words(Quads partial[2], U8 words, const U8 x[5]) {
    U8 flipped = words ^ x[4];
    UNROLLED (int field = 0; field < 4; field++) {
        if (field == 2)
            flipped = (U8)((U16)flipped >> 4);
        PIN(flipped);
        U8 codes = flipped & (uint8_t)(field % 2 ? 12 : 3);
        partial[field % 2] = add_magnitudes(partial[field % 2], x[field], codes);
        PIN_QUADS(partial[field % 2]);
    }
}

// Returns ones + fours / 4, whatever the width of their lanes: each lane of `fours` ends in two 0s.
INLINE Quads add_quarter(Quads ones, Quads fours) {
    U32 lanes[2][sizeof ones / WIDTH];
    memcpy(lanes[0], &ones, sizeof ones);
    memcpy(lanes[1], &fours, sizeof fours);
    UNROLLED (size_t k = 0; k < COUNT(lanes[0]); k++)
        lanes[0][k] += lanes[1][k] >> 2;
    memcpy(&ones, lanes[0], sizeof ones);
    return ones;
}

enum { FINE_VECTORS = 2 }; // of rows in a tile

// Adds an input group, from a block's subgroup `first` on, to a tile's outputs. Its sums stay below
// 16 * 12 * 255 < 2^16 in an int16 lane, and fit it again once they are divided by 4.
INLINE void add_fine_tile(float *out, const CodeBlock *block, size_t row, size_t first,
                          int subgroups, const PreparedFine *x, float q_scale) {
    Quads partial[FINE_VECTORS][2];
    UNROLLED (int i = 0; i < 2 * FINE_VECTORS; i++)
        partial[i / 2][i % 2] = (Quads){0};
    IN_ORDER (int j = 0; j < subgroups; j++) {
        FENCE();
        U8 quads[5] = {[4] = repeat_quad(&x[j / 2].flips[j % 2])};
        UNROLLED (int field = 0; field < 4; field++)
            quads[field] = repeat_quad(&x[j / 2].magnitudes[j % 2][4 * field]);
        prefetch_lines(&block->words[first][0] +
                           (row / FLOATS * subgroups + j * FINE_VECTORS) * FLOATS,
                       AHEAD, DIVIDE_UP(FINE_VECTORS, LINE));
        UNROLLED (int v = 0; v < FINE_VECTORS; v++)
            add_fine_words(partial[v], ((const U8 *)&block->words[first + j][row])[v], quads);
    }
    int32_t excess = x[0].excess + (subgroups > 2 ? x[1].excess : 0);
    UNROLLED (int v = 0; v < FINE_VECTORS; v++, row += FLOATS) {
        Quads sum = add_quarter(partial[v][0], partial[v][1]);
        *(F32 *)(out + row) +=
            to_floats(finish_quads(sum) - excess) * (load_halves(block->scales + row) * q_scale);
    }
}

INLINE void fine_times_tokens(float *out, const Panel *panel, const Activations *x, int tokens,
                              int subgroups) {
    int group = panel->matrix->group, input = 0;
    const uint8_t *block = panel_blocks(panel), *end = block + panel->matrix->stride;
    for (; block < end; block += code_block_size(group)) {
        prefetch_lines(block, AHEAD, 2);
        for (int first = 0; first < group / SUBGROUP; first += subgroups, input++)
            for (int t = 0; t < tokens; t++)
                ROLLED (size_t row = 0; row < PANEL; row += FINE_VECTORS * FLOATS)
                    add_fine_tile(out + t * PANEL, (const CodeBlock *)block, row, first, subgroups,
                                  (const PreparedFine *)x[t].prepared + input * subgroups / 2,
                                  x[t].scales[input]);
    }
}

static void matvec_fine(float *out, const Panel *panel, const Activations *x, int tokens) {
    preload(panel_blocks(panel), panel->matrix->stride);
    memset(out, 0, sizeof *out * tokens * PANEL);
    if (panel->matrix->input_group == 64)
        fine_times_tokens(out, panel, x, tokens, 4);
    else
        fine_times_tokens(out, panel, x, tokens, 2);
}

#endif
