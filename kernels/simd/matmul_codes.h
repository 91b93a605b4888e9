// LAYOUT_CODES times any number of tokens, by byte dot products. It serves decode, and prefill
// where matmul_lut is no faster.
//
// A vector holds four columns of FLOATS rows, one row in each 32-bit lane, and meets a token's four
// activations repeated in every lane. So each lane sums one row, and nothing is summed across
// lanes. A tile is some vectors of rows times some tokens.
#ifndef MATMUL_CODES_H
#define MATMUL_CODES_H

#include "vector.h"

enum {
    PANEL_VECTORS = PANEL / FLOATS,
    // A tile needs two registers for each of its sums, and a few more.
    CODE_TILE_SUMS = HAS_BYTE_DOT && REGISTERS == 32 ? 12 : 6,
    CODE_TILE_TOKENS = 3, // in a tile, if they do not all fit one
    CODE_TILE_VECTORS = CODE_TILE_SUMS / CODE_TILE_TOKENS,
    MOST_VECTORS = 4,
    MOST_TOKENS = CODE_TILE_SUMS / 2,
};

// One group of a panel, with a byte for each code. That is 8 KB, which stay in the L1 cache while
// all the tokens are multiplied by them.
typedef struct {
    U8 codes[PANEL_VECTORS / CODE_TILE_VECTORS][GROUP / 4 * CODE_TILE_VECTORS];
} UnpackedGroup;

typedef struct {
    const CodeBlock *block;
    WeightSource source;
    U8 *unpacked; // the tile's part of an UnpackedGroup
    int first_vector, vectors;
    int tokens;
} CodeTile;

// Returns one field of word j, and so four columns, of the tile's vector v.
INLINE U8 codes_of(CodeTile tile, int j, int field, int v) {
    U8 *kept = tile.unpacked + (4 * j + field) * CODE_TILE_VECTORS + v;
    if (tile.source == FROM_UNPACKED)
        return *kept;
    U8 codes = take_field(((const U8 *)tile.block->words[j])[tile.first_vector + v], 2 * field, 0);
    if (tile.source == FROM_BLOCK_KEPT)
        *kept = codes;
    return codes;
}

// A block's tiles prefetch a block's worth of bytes in memory order, a few lines with each
// subgroup. Prefetching it all at once would stall the CPU.
INLINE void prefetch_share(CodeTile tile, int j) {
    enum { SUBGROUPS = GROUP / SUBGROUP };
    const uint8_t *start =
        (const uint8_t *)tile.block + tile.first_vector * (sizeof(CodeBlock) / PANEL_VECTORS);
    size_t share = sizeof(CodeBlock) / PANEL_VECTORS * tile.vectors / SUBGROUPS;
    prefetch_lines(start + j * share, AHEAD, DIVIDE_UP(share, 64));
}

#ifndef HAS_LANE_DOT
INLINE Quads add_quads_by_lane(Quads partial, U8 codes, const int8_t q[16], int lane) {
    return add_quads(partial, codes, repeat_quad(q + 4 * lane));
}
#endif

// Adds one subgroup to the sums of a tile.
INLINE void add_subgroup(I32 sums[][MOST_VECTORS], CodeTile tile, const ByteGroup *x, int j) {
    Quads partial[MOST_TOKENS][MOST_VECTORS] = {0};
    UNROLLED (int field = 0; field < 4; field++) {
        U8 codes[MOST_VECTORS];
        UNROLLED (int v = 0; v < tile.vectors; v++) {
            codes[v] = codes_of(tile, j, field, v);
            PIN(codes[v]);
        }
        UNROLLED (int t = 0; t < tile.tokens; t++)
            UNROLLED (int v = 0; v < tile.vectors; v++) {
                partial[t][v] =
                    add_quads_by_lane(partial[t][v], codes[v], x[t].q + SUBGROUP * j, field);
                PIN_QUADS(partial[t][v]);
            }
    }
    UNROLLED (int t = 0; t < tile.tokens; t++)
        UNROLLED (int v = 0; v < tile.vectors; v++) {
            sums[t][v] = add_multiple(sums[t][v], partial[t][v], x[t].multipliers[j].value,
                                      x[t].multipliers[j].pair);
#ifndef HAS_LANE_DOT // there, it would make gcc copy the sums
            PIN(sums[t][v]);
#endif
        }
}

// Adds one group to the outputs of a tile. `out` and `x` begin at its first token.
INLINE void add_tile(float *out, CodeTile tile, const ByteGroup *x) {
    I32 sums[MOST_TOKENS][MOST_VECTORS];
    UNROLLED (int t = 0; t < tile.tokens; t++)
        UNROLLED (int v = 0; v < tile.vectors; v++)
            sums[t][v] = (I32){0};
    ROLLED (int j = 0; j < GROUP / SUBGROUP; j++) {
        if (tile.source != FROM_UNPACKED)
            prefetch_share(tile, j);
        add_subgroup(sums, tile, x, j);
    }
    UNROLLED (int v = 0; v < tile.vectors; v++) {
        int row = (tile.first_vector + v) * FLOATS;
        F32 scales = load_halves(tile.block->scales + row);
        UNROLLED (int t = 0; t < tile.tokens; t++)
            *(F32 *)(out + t * PANEL + row) +=
                to_floats(sums[t][v] - x[t].sum) * (scales * x[t].scale);
    }
}

// Adds one group to a panel's outputs, for as many tokens as one tile holds.
INLINE void add_group(float *out, const CodeBlock *block, WeightSource source,
                      UnpackedGroup *unpacked, const ByteGroup *x, int tokens) {
    int vectors = MOST_VECTORS * tokens <= CODE_TILE_SUMS ? MOST_VECTORS : 2;
    if (source != FROM_BLOCK)
        vectors = CODE_TILE_VECTORS;
    for (int v = 0; v < PANEL_VECTORS; v += vectors)
        add_tile(
            out,
            (CodeTile){block, source, unpacked->codes[v / CODE_TILE_VECTORS], v, vectors, tokens},
            x);
}

static void add_group_for_many(float *out, const CodeBlock *block, UnpackedGroup *unpacked,
                               const ByteGroup *x, int tokens) {
    add_group(out, block, FROM_BLOCK_KEPT, unpacked, x, CODE_TILE_TOKENS);
    int t = CODE_TILE_TOKENS;
    for (; t + CODE_TILE_TOKENS <= tokens; t += CODE_TILE_TOKENS)
        add_group(out + t * PANEL, block, FROM_UNPACKED, unpacked, x + t, CODE_TILE_TOKENS);
    UNROLLED (int left = 1; left < CODE_TILE_TOKENS; left++)
        if (tokens - t == left)
            add_group(out + t * PANEL, block, FROM_UNPACKED, unpacked, x + t, left);
}

static inline void matmul_codes(float *out, const CodeBlock *blocks, int groups, const ByteGroup *x,
                                int tokens, void *scratch) {
    preload(blocks, groups * sizeof *blocks);
    memset(out, 0, sizeof *out * tokens * PANEL);
    for (const CodeBlock *block = blocks; block < blocks + groups; block++, x += tokens) {
        UNROLLED (int few = 1; few <= MOST_TOKENS; few++)
            if (tokens == few)
                add_group(out, block, FROM_BLOCK, scratch, x, few);
        if (tokens > MOST_TOKENS)
            add_group_for_many(out, block, scratch, x, tokens);
    }
}

#endif
