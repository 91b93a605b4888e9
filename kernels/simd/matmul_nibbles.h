// LAYOUT_NIBBLES times any number of tokens, by byte dot products. As in matmul_codes.h, each
// 32-bit lane sums one row. Only a draft layer has such weights, so nothing is shared among tokens.
#ifndef MATMUL_NIBBLES_H
#define MATMUL_NIBBLES_H

#include "matmul_codes.h"

// Adds the products of 32 columns, which are the subgroups j and j + 1 of x. The low nibbles of the
// four words belong to the first, and the high nibbles to the second.
INLINE I32 add_nibbles(I32 sums, const U8 words[4], const ByteGroup *x, int j) {
    UNROLLED (int high = 0; high < 2; high++) {
        Quads partial = {0};
        UNROLLED (int w = 0; w < 4; w++)
            partial = add_quads_by_lane(partial, (U8)((U16)words[w] >> 4 * high) & 15,
                                        x->q + SUBGROUP * (j + high), w);
        sums = add_multiple(sums, partial, x->multipliers[j + high].value,
                            x->multipliers[j + high].pair);
    }
    return sums;
}

INLINE void add_nibble_block(float *out, const NibbleBlock *block, const ByteGroup *x, int j) {
    U8 zero = (U8){0} + 0x88, words[4] = {zero, zero, zero, zero}; // the nibble 8 is a weight of 0
    I32 offset = add_nibbles((I32){0}, words, x, j);
    for (int v = 0; v < PANEL_VECTORS; v++) {
        UNROLLED (int w = 0; w < 4; w++)
            words[w] = ((const U8 *)block->words[w])[v];
        ((F32 *)out)[v] += to_floats(add_nibbles(-offset, words, x, j)) *
                           (load_halves(block->scales + v * FLOATS) * x->scale);
    }
}

static void matmul_nibbles(float *out, const NibbleBlock *blocks, int groups, const ByteGroup *x,
                           int tokens) {
    memset(out, 0, sizeof *out * tokens * PANEL);
    for (int g = 0; g < groups; g++, x += tokens)
        for (int j = 0; j < GROUP / SUBGROUP; j += 2, blocks++) {
            prefetch_lines(blocks, AHEAD, sizeof *blocks / 64);
            for (int t = 0; t < tokens; t++)
                add_nibble_block(out + t * PANEL, blocks, &x[t], j);
        }
}

#endif
