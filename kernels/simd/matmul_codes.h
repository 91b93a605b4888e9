// LAYOUT_CODES times any number of tokens, by byte dot products.
//
// A vector holds four columns of FLOATS rows, one row in each 32-bit lane, and meets a token's four
// activations repeated in every lane. So each lane sums one row, and nothing is summed across
// lanes. The work goes in patches of some vectors of rows times some tokens, whose sums stay in
// registers.
#ifndef MATMUL_CODES_H
#define MATMUL_CODES_H

#include "vector.h"

enum {
    PANEL_VECTORS = PANEL / FLOATS,
// A patch needs two registers for each of its sums, and a few more.
#if defined(__AVX512F__) || defined(__ARM_FEATURE_DOTPROD)
    PATCH_VECTORS = 4,
#else
    PATCH_VECTORS = 2,
#endif
    PATCH_TOKENS = 3,
    SINGLE_VECTORS = 4, // in the patch of a single token
};

// One group of a panel, with a byte for each code. That is 8 KB, which stay in the L1 cache while
// all the tokens pass over them.
typedef struct {
    U8 codes[PANEL_VECTORS / PATCH_VECTORS][GROUP / 4 * PATCH_VECTORS];
} UnpackedGroup;

// Returns one field of word j, and so four columns, of the rows in vector `v`.
INLINE U8 unpack_quad(const CodeBlock *block, int j, int field, int v) {
    U16 words = ((const U16 *)block->words[j])[v];
    return (U8)(words >> 2 * field) & 3;
}

typedef struct {
    const CodeBlock *block;
    bool is_unpacked;   // if not, codes are unpacked from the block as they are used
    const U8 *unpacked; // the patch's part of an UnpackedGroup
    int first_vector, vectors;
    int tokens;
} Patch;

// Adds one subgroup to the sums of a patch.
INLINE void add_subgroup(I32 sums[][SINGLE_VECTORS], Patch patch, const ByteGroup *x, int j) {
    Quads partial[PATCH_TOKENS][SINGLE_VECTORS] = {0};
    UNROLLED (int field = 0; field < 4; field++) {
        int quad = 4 * j + field;
        U8 codes[SINGLE_VECTORS];
        UNROLLED (int v = 0; v < patch.vectors; v++) {
            codes[v] = patch.is_unpacked
                           ? patch.unpacked[quad * PATCH_VECTORS + v]
                           : unpack_quad(patch.block, j, field, patch.first_vector + v);
            PIN(codes[v]);
        }
        UNROLLED (int t = 0; t < patch.tokens; t++) {
            int32_t four;
            memcpy(&four, &x[t].q[4 * quad], sizeof four);
            UNROLLED (int v = 0; v < patch.vectors; v++) {
                partial[t][v] = add_quads(partial[t][v], codes[v], (U8)((I32){0} + four));
                PIN_QUADS(partial[t][v]);
            }
        }
    }
    UNROLLED (int t = 0; t < patch.tokens; t++)
        UNROLLED (int v = 0; v < patch.vectors; v++) {
            sums[t][v] = add_multiple(sums[t][v], partial[t][v], x[t].multipliers[j].value,
                                      x[t].multipliers[j].pair);
            PIN(sums[t][v]);
        }
}

// Adds one group to the outputs of a patch. `out` and `x` begin at its first token.
INLINE void add_patch(float *out, Patch patch, const ByteGroup *x) {
    I32 sums[PATCH_TOKENS][SINGLE_VECTORS];
    UNROLLED (int t = 0; t < patch.tokens; t++)
        UNROLLED (int v = 0; v < patch.vectors; v++)
            sums[t][v] = (I32){0};
    _Pragma("GCC unroll 1") for (int j = 0; j < GROUP / SUBGROUP; j++)
        add_subgroup(sums, patch, x, j);
    UNROLLED (int v = 0; v < patch.vectors; v++) {
        int row = (patch.first_vector + v) * FLOATS;
        F32 scales = load_halves(patch.block->scales + row);
        UNROLLED (int t = 0; t < patch.tokens; t++)
            *(F32 *)(out + t * PANEL + row) +=
                to_floats(sums[t][v] - x[t].sum) * (scales * x[t].step);
    }
}

// Adds one group to a panel's outputs, for one or two tokens. This is bound by memory.
INLINE void add_group(float *out, const CodeBlock *block, const ByteGroup *x, int tokens) {
    int vectors = tokens == 1 ? SINGLE_VECTORS : PATCH_VECTORS;
    size_t share = sizeof *block / PANEL_VECTORS; // of the bytes to prefetch, for each vector
    for (int v = 0; v < PANEL_VECTORS; v += vectors) {
        UNROLLED (size_t line = 0; line < DIVIDE_UP(vectors * share, 64); line++)
            prefetch(block, AHEAD + v * share + 64 * line);
        add_patch(out, (Patch){block, false, NULL, v, vectors, tokens}, x);
    }
}

static void unpack_group(UnpackedGroup *unpacked, const CodeBlock *block) {
    prefetch(block, AHEAD);
    prefetch(block, AHEAD + 64);
    for (int j = 0; j < GROUP / SUBGROUP; j++)
        UNROLLED (int v = 0; v < PANEL_VECTORS; v++) {
            if (v % LINE == 0)
                prefetch(&block->words[j][v * FLOATS], AHEAD);
            U8 *codes = &unpacked->codes[v / PATCH_VECTORS][v % PATCH_VECTORS];
            UNROLLED (int field = 0; field < 4; field++)
                codes[(4 * j + field) * PATCH_VECTORS] = unpack_quad(block, j, field, v);
        }
}

// Adds one group to a panel's outputs, for up to PATCH_TOKENS tokens.
INLINE void add_unpacked_group(float *out, const CodeBlock *block, const UnpackedGroup *unpacked,
                               const ByteGroup *x, int tokens) {
    for (int i = 0; i < PANEL_VECTORS / PATCH_VECTORS; i++)
        add_patch(
            out, (Patch){block, true, unpacked->codes[i], i * PATCH_VECTORS, PATCH_VECTORS, tokens},
            x);
}

static void add_group_for_many(float *out, const CodeBlock *block, const ByteGroup *x, int tokens,
                               UnpackedGroup *unpacked) {
    unpack_group(unpacked, block);
    int t = 0;
    for (; t + PATCH_TOKENS <= tokens; t += PATCH_TOKENS)
        add_unpacked_group(out + t * PANEL, block, unpacked, x + t, PATCH_TOKENS);
    for (; t < tokens; t++)
        add_unpacked_group(out + t * PANEL, block, unpacked, x + t, 1);
}

// Unpacking into memory pays only if the tokens fill more than one patch.
static void matmul_codes(float *out, const CodeBlock *blocks, int groups, const ByteGroup *x,
                         int tokens, void *scratch) {
    memset(out, 0, sizeof *out * tokens * PANEL);
    for (const CodeBlock *block = blocks; block < blocks + groups; block++, x += tokens) {
        if (tokens == 1)
            add_group(out, block, x, 1);
        else if (tokens == 2)
            add_group(out, block, x, 2);
        else
            add_group_for_many(out, block, x, tokens, scratch);
    }
}

#endif
