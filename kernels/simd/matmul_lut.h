// Matmul by lookup tables (LUTs): prefill for every low-bit layout but LAYOUT_COLUMNS, with
// additions in place of multiplications.
//
// Four ternary weights have only 81 values, and six signs 64. The table for those columns holds
// each value's dot product with their activations, as an int16 for each of a tile's 32 tokens: one
// cache line an entry. Those weights then cost one line of loads and additions for all 32 tokens.
// A tile of up to 16 tokens has entries of half that size.
//
// A slice is 32 ternary or 64 one-bit columns. Its 8 or 11 tables take 41 KB, about an L1 cache,
// and serve all the rows of the task.
#ifndef MATMUL_LUT_H
#define MATMUL_LUT_H

#include "lut_indices.h"

// One int16 for each token of a tile, in the order of token_of_word.
typedef struct {
    U16 vectors[LINE];
} TokenWords;

typedef struct {
    TokenWords tables[8 * 81];
    // The tile's activations for the current group.
    TokenWords q[GROUP], multipliers[GROUP / SUBGROUP];
    F32 token_scales[2 * LINE];
} LutTables;

_Static_assert(sizeof(LutTables) <= LUT_TABLE_BYTES, "LUT_TABLE_BYTES is too small");

typedef struct {
    // These two are constants in the hot loops.
    Layout layout;
    int vectors; // in an entry: LINE, or half as many

    const LutTask *task;
    int tokens;
    size_t rows; // in all the panels
    // The task's scratch memory.
    LutTables *lut;
    F32 *totals;       // rows x tokens: the sums of the columns that are finished
    U16 *sums;         // rows x tokens: the running sums; int16, or int32 for LAYOUT_CODES
    float *row_scales; // groups x rows
    uint64_t *indices; // slices x rows
} LutTile;

// ---- The activations, a group at a time

// Tokens are ordered so that widen_four, which works within each 16 bytes, puts them in sequence.
INLINE int token_of_word(int word) {
    int place = word % (WIDTH / 2);
    return word - place + place % 8 / 4 * FLOATS + place / 8 * 4 + place % 4;
}

// Returns a token's q from `column` on, which may be put in `spare`, and stores its scale and
// multipliers. Words past the tile's last token repeat that token.
INLINE const int16_t *load_token(const LutTile *tile, int word, size_t column,
                                 int16_t *restrict spare) {
    const LutTask *task = tile->task;
    const Matrix *matrix = task->panels->matrix;
    size_t token = task->first_token + MIN(token_of_word(word), tile->tokens - 1);
    float *scale = (float *)tile->lut->token_scales + token_of_word(word);
    if (tile->layout != LAYOUT_CODES) {
        size_t place = token * matrix->columns + column;
        *scale = task->scales[place / matrix->input_group];
        prefetch_lines(task->q + place, sizeof(int16_t[GROUP]), 4);
        return task->q + place;
    }
    const ByteGroup *x = &task->bytes[column / GROUP * task->tokens + token];
    prefetch_lines(x, task->tokens * sizeof *x, 4);
    *scale = x->scale;
    for (int j = 0; j < GROUP / SUBGROUP; j++)
        ((uint16_t *)&tile->lut->multipliers[j])[word] = (uint16_t)x->multipliers[j].value;
    for (int c = 0; c < GROUP; c++)
        spare[c] = (int16_t)x->q[c];
    return spare;
}

// Transposes `count` columns into lut->q, for 8 tokens at a time.
static void load_group(const LutTile *tile, int column, int count) {
    for (int word = 0; word < tile->vectors * WIDTH / 2; word += 8) {
        int16_t spare[8][GROUP];
        const int16_t *tokens[8];
        for (int i = 0; i < 8; i++)
            tokens[i] = load_token(tile, word + i, column, spare[i]);
        for (int first = 0; first < count; first += WIDTH / 2) {
            TokenWords *to = &tile->lut->q[first];
            U8 lines[8];
            UNROLLED (int i = 0; i < 8; i++)
                lines[i] = *(const U8 *)(tokens[i] + first);
            interleave_eight(lines, true);
            UNROLLED (int c = 0; c < WIDTH / 2; c++)
                *(Four *)((uint16_t *)&to[c] + word) = sixteen_bytes(lines[c % 8], c / 8);
        }
    }
}

// ---- The tables

INLINE int tables_in(LutTile tile) {
    return tile.layout == LAYOUT_SIGNS ? 11 : 8;
}

// The tables of a slice divide the 64 bits of a row's indices evenly.
INLINE int first_bit(LutTile tile, int table) {
    return 64 * table / tables_in(tile);
}

INLINE int bits_of(LutTile tile, int table) {
    return first_bit(tile, table + 1) - first_bit(tile, table);
}

INLINE int entries_of(LutTile tile, int table) {
    return tile.layout == LAYOUT_SIGNS ? 1 << bits_of(tile, table) : 81;
}

// Lists the dot products of `digits` columns, x[0], x[step] and so on, with all their weights: -1
// and +1 in base 2, and -1, 0 and +1 in base 3. Returns how many there are.
INLINE int list_products(U16 *products, const U16 *x, int step, int base, int digits) {
    int count = 1;
    products[0] = (U16){0};
    UNROLLED (int k = 0; k < digits; k++, count *= base)
        UNROLLED (int i = 0; i < count; i++) {
            if (base == 3)
                products[count + i] = products[i];
            products[(base - 1) * count + i] = products[i] + x[k * step];
            products[i] -= x[k * step];
        }
    return count;
}

// Digit k of an index belongs to the column q[k * step]. An entry is the sum of the products for
// its low and for its high digits.
INLINE void build_table(U16 *table, const TokenWords *q, int step, int base, int digits,
                        int vectors) {
    int low_digits = base == 3 ? 2 : 3;
    for (int v = 0; v < vectors; v++) {
        U16 low[9], high[9], *entry = table + v;
        int highs = list_products(high, &q[low_digits * step].vectors[v], step * LINE, base,
                                  digits - low_digits);
        int lows = list_products(low, &q->vectors[v], step * LINE, base, low_digits);
        ROLLED (int h = 0; h < highs; h++) {
            U16 sum = high[h];
            UNROLLED (int l = 0; l < lows; l++, entry += vectors)
                *entry = sum + low[l];
        }
    }
}

// matrix.h says which columns the bits of each layout's bytes belong to.
INLINE void build_tables(LutTile tile, int slice) {
    const TokenWords *q = tile.lut->q;
    U16 *table = (U16 *)tile.lut->tables;
    int n = tile.vectors;
    for (int j = 0; j < tables_in(tile); table += entries_of(tile, j++) * n) {
        if (tile.layout == LAYOUT_ROWS)
            build_table(table, &q[96 + 8 * slice + j], -32, 3, 4, n);
        else if (tile.layout != LAYOUT_SIGNS)
            build_table(table, &q[32 * slice + j / 4 * SUBGROUP + j % 4], 4, 3, 4, n);
        else if (bits_of(tile, j) == 5)
            build_table(table, &q[64 * slice + first_bit(tile, j)], 1, 2, 5, n);
        else
            build_table(table, &q[64 * slice + first_bit(tile, j)], 1, 2, 6, n);
    }
}

// ---- The hot loops: each adds one slice to all the rows.

#ifdef __wasm__
// A JIT keeps the order of the loads, while clang moves each addition down to the store that needs
// it. So a row's vectors are finished one by one here, or all their entries would be spilled.

// Returns vector v of the sum of a row's entries in the tables from `first` to `end`.
INLINE U16 look_up(LutTile tile, uint64_t indices, int first, int end, int v) {
    uint32_t size = tile.vectors * WIDTH;
    int place = first * entries_of(tile, 0) * tile.vectors + v;
    U16 sum = {0};
    UNROLLED (int j = first; j < end; place += entries_of(tile, j++) * tile.vectors) {
        int by = first_bit(tile, j) - __builtin_ctz(size);
        uint32_t offset = (uint32_t)(by < 0 ? indices << -by : indices >> by);
        const uint8_t *entry = (uint8_t *)tile.lut + (offset & ((size << bits_of(tile, j)) - size));
        OPAQUE(entry); // so that `place` becomes the load's constant offset
        sum += ((const U16 *)entry)[place];
    }
    return sum;
}

// As the function of this name below.
INLINE void add_slice_to_rows(LutTile tile, int slice, bool first, bool last) {
    bool wide = tile.layout == LAYOUT_CODES;
    const TokenWords factors[2] = {tile.lut->multipliers[2 * slice],
                                   tile.lut->multipliers[2 * slice + 1]};
    ROLLED (size_t r = 0; r < tile.rows; r++) {
        uint64_t indices = tile.indices[r];
        U16 *kept = tile.sums + r * (wide ? 2 : 1) * tile.vectors;
        F32 *totals = tile.totals + 2 * r * tile.vectors;
        float row_scale = last ? tile.row_scales[r] : 0;
        OPAQUE(kept);
        OPAQUE(totals);
        UNROLLED (int v = 0; v < tile.vectors; v++) {
            U16 a = look_up(tile, indices, 0, wide ? 4 : tables_in(tile), v);
            U16 b = look_up(tile, indices, 4, wide ? 8 : 4, v);
            if (!wide && !first)
                a += kept[v];
            if (!wide && !last)
                kept[v] = a;
            UNROLLED (int i = 2 * v; i < 2 * v + 2; i++) {
                I32 sum = widen_four((I16)a, i % 2);
                if (wide)
                    sum = add_scaled_words(first ? (I32){0} : (I32)kept[i], (I16)a, (I16)b,
                                           (I16)factors[0].vectors[v], (I16)factors[1].vectors[v],
                                           i % 2);
                if (wide && !last)
                    kept[i] = (U16)sum;
                if (last)
                    totals[i] += to_floats(sum) * (row_scale * tile.lut->token_scales[i]);
            }
        }
    }
}
#else
// Adds the entry whose index is `bits` bits of `indices`, from `first` on.
INLINE void add_entry(U16 *sums, int vectors, const U16 *table, uint64_t indices, int first,
                      int bits) {
#ifdef __aarch64__
    // Left to itself, gcc computes an address for each vector, and does not load them in pairs.
    size_t index = indices >> first & ((1 << bits) - 1);
    OPAQUE(index);
    OPAQUE(table);
    table += index * vectors;
    U16 entry[4];
    __asm__("ldp %q0, %q1, [%2]" : "=w"(entry[0]), "=w"(entry[1]) : "r"(table) : "memory");
    if (vectors == 4)
        __asm__("ldp %q0, %q1, [%2, 32]" : "=w"(entry[2]), "=w"(entry[3]) : "r"(table) : "memory");
    UNROLLED (int v = 0; v < vectors; v++)
        sums[v] += entry[v];
#else
    // A rotation and a mask take out the index and multiply it by the size of an entry.
    size_t size = (size_t)vectors * WIDTH, by = (first - __builtin_ctz(size)) & 63;
    size_t rotated = (size_t)(indices >> by | indices << (-by & 63));
    OPAQUE(rotated); // or gcc would copy and shift instead
    table = (const U16 *)((const uint8_t *)table + (rotated & ((size << bits) - size)));
    UNROLLED (int v = 0; v < vectors; v++) {
        sums[v] += table[v];
        PIN(sums[v]);
    }
#endif
}

// Sets `sums` to the sum of a row's entries in the tables from `first` to `end`.
INLINE void look_up(U16 sums[LINE], LutTile tile, size_t row, int first, int end) {
    const U16 *table = (const U16 *)tile.lut + first * entries_of(tile, 0) * tile.vectors;
    uint64_t indices = tile.indices[row];
    UNROLLED (int v = 0; v < LINE; v++)
        sums[v] = (U16){0};
    UNROLLED (int j = first; j < end; table += entries_of(tile, j++) * tile.vectors)
        add_entry(sums, tile.vectors, table, indices, first_bit(tile, j), bits_of(tile, j));
}

// Adds one row's sums over a group to its totals.
INLINE void add_to_totals(LutTile tile, size_t row, const I32 *sums, const F32 *token_scales) {
    float row_scale = tile.row_scales[row];
    UNROLLED (int v = 0; v < 2 * tile.vectors; v++)
        tile.totals[2 * row * tile.vectors + v] +=
            to_floats(sums[v]) * (row_scale * token_scales[v]);
}

// Each row keeps its sums from slice to slice. A group's `first` slice starts them, and its `last`
// finishes them. A slice of LAYOUT_CODES is two subgroups, each with a multiplier for each token.
INLINE void add_slice_to_rows(LutTile tile, int slice, bool first, bool last) {
    bool wide = tile.layout == LAYOUT_CODES;
    I16 factors[LINE][2];
    F32 token_scales[2 * LINE];
    UNROLLED (int v = 0; v < 2 * LINE; v++) {
        factors[v / 2][v % 2] = (I16)tile.lut->multipliers[2 * slice + v % 2].vectors[v / 2];
        token_scales[v] = tile.lut->token_scales[v];
    }
    _Pragma("GCC unroll 2") for (size_t r = 0; r < tile.rows; r++) {
        int count = wide ? 2 * tile.vectors : tile.vectors;
        U16 a[LINE], b[LINE], *kept = tile.sums + r * count;
        I32 sums[2 * LINE];
        look_up(a, tile, r, 0, wide ? 4 : tables_in(tile));
        if (wide)
            look_up(b, tile, r, 4, 8);
        UNROLLED (int v = 0; v < count; v++) {
            U16 sum = {0};
            if (!first)
                sum = kept[v];
            if (wide) {
                sums[v] = add_scaled_words((I32)sum, (I16)a[v / 2], (I16)b[v / 2],
                                           factors[v / 2][0], factors[v / 2][1], v % 2);
                sum = (U16)sums[v];
            } else {
                sum += a[v];
                sums[2 * v] = widen_four((I16)sum, false);
                sums[2 * v + 1] = widen_four((I16)sum, true);
            }
            if (!last)
                kept[v] = sum;
        }
        if (last)
            add_to_totals(tile, r, sums, token_scales);
    }
}
#endif

// The sums of LAYOUT_ROWS run on from group to group. LAYOUT_CODES has four slices in a group, and
// the others two.
INLINE void add_slice_of_kind(LutTile tile, int slice, int slices) {
    build_tables(tile, slice);
    if (tile.layout == LAYOUT_ROWS || (tile.layout == LAYOUT_CODES && slice % (slices - 1) != 0))
        add_slice_to_rows(tile, slice, false, false);
    else if (slice == 0)
        add_slice_to_rows(tile, slice, true, false);
    else
        add_slice_to_rows(tile, slice, false, true);
}

// Makes the tile's layout, one of four, and its width constants, so that each gets loops of its
// own.
__attribute__((noinline)) static void add_lut_slice(const LutTile *any, int slice, int slices) {
    UNROLLED (int i = 0; i < 4 * MIN(LINE, 2); i++) {
        LutTile tile = *any;
        tile.layout = LAYOUT_ROWS + i % 4;
        tile.vectors = i < 4 ? LINE : LINE / 2;
        if (tile.layout == any->layout && tile.vectors == any->vectors)
            add_slice_of_kind(tile, slice, slices);
    }
}

// ---- A tile

// The sums of LAYOUT_ROWS stay in int16 for as long as they are sure to fit. This adds a group's
// |q| to each token's `bound` on them. If one leaves that range, all restart with this group.
static bool must_restart(TokenWords *bound, const LutTile *tile) {
    TokenWords more = {0};
    U16 all = {0};
    for (int v = 0; v < tile->vectors; v++) {
        U16 sum = {0};
        for (int c = 0; c < GROUP; c++) {
            U16 q = tile->lut->q[c].vectors[v], negative = (U16)((I16)q >> 15);
            sum += (q ^ negative) - negative;
        }
        more.vectors[v] = sum;
        all |= bound->vectors[v] += sum;
    }
    if (sum_lanes((I32)(all >> 15)) == 0)
        return false;
    *bound = more;
    return true;
}

// The totals of LAYOUT_ROWS are floats, but exact.
static void move_sums_to_totals(LutTile tile) {
    for (size_t i = 0; i < tile.rows * tile.vectors; i++) {
        UNROLLED (size_t high = 0; high < 2; high++)
            tile.totals[2 * i + high] += to_floats(widen_four((I16)tile.sums[i], high));
        tile.sums[i] = (U16){0};
    }
}

static void sum_tile(LutTile tile, const Matrix *matrix) {
    bool by_rows = tile.layout == LAYOUT_ROWS;
    int group = MIN(matrix->input_group, GROUP),
        slices = tile.layout == LAYOUT_SIGNS ? 2 : group / 32;
    TokenWords bound = {0};
    memset(tile.totals, 0, tile.rows * tile.vectors * 2 * WIDTH);
    if (by_rows)
        memset(tile.sums, 0, tile.rows * tile.vectors * WIDTH);
    for (int column = 0; column < matrix->columns; column += group, tile.row_scales += tile.rows) {
        load_group(&tile, column, group);
        if (by_rows && must_restart(&bound, &tile))
            move_sums_to_totals(tile);
        for (int slice = 0; slice < slices; slice++, tile.indices += tile.rows)
            add_lut_slice(&tile, slice, slices);
    }
    if (by_rows)
        move_sums_to_totals(tile);
}

// Transposes a panel's totals to tokens x rows, applies the remaining scales, and stores them.
static void store_panel(const LutTile *tile, const Panel *panel, const float *totals) {
    typedef VECTOR(float, 16) FourFloats;
    const Matrix *matrix = panel->matrix;
    const float *token_scales = (const float *)tile->lut->token_scales;
    size_t rows = MIN(PANEL, matrix->rows - panel->row), width = (size_t)tile->vectors * WIDTH / 2;
    bool direct = rows == PANEL && !FLUSHES_SUBNORMALS;
    for (int first = 0; first < tile->tokens; first += 4) {
        float *outs[4], scales[4], ragged[4][PANEL];
        UNROLLED (int i = 0; i < 4; i++) {
            int t = MIN(first + i, tile->tokens - 1); // which the later words repeat
            scales[i] = matrix->scale * (tile->layout == LAYOUT_ROWS ? token_scales[t] : 1.0F);
            outs[i] =
                panel->out + (size_t)(tile->task->first_token + t) * matrix->rows + panel->row;
            prefetch_lines(outs[i], sizeof *ragged, 4); // for the next panel
        }
        for (size_t r = 0; r < PANEL; r += 4) {
            Four lines[4];
            transpose_4x4(lines, totals + r * width + first, width * sizeof *totals);
            UNROLLED (int i = 0; i < 4; i++) {
                if (direct)
                    *(FourFloats *)(outs[i] + r) = (FourFloats)lines[i] * scales[i];
                else
                    *(Four *)(ragged[i] + r) = lines[i];
            }
        }
        for (size_t i = 0; !direct && i < 4 * rows; i++)
            outs[i % 4][i / 4] = ragged[i % 4][i / 4] * scales[i % 4];
    }
}

static void matmul_lut(const LutTask *task, void *scratch) {
    const Matrix *matrix = task->panels->matrix;
    size_t rows = (size_t)task->panel_count * PANEL;
    LutTile tile = {matrix->layout, .task = task, .rows = rows, .lut = scratch};
    tile.tokens = MIN(LUT_TOKENS, task->tokens - task->first_token);
    tile.vectors = tile.tokens > LUT_TOKENS / 2 ? LINE : DIVIDE_UP(LINE, 2);
    tile.totals = (F32 *)(tile.lut + 1);
    tile.sums = (U16 *)(tile.totals + rows * 2 * LINE);
    tile.row_scales = (float *)(tile.sums + rows * 2 * LINE);
    tile.indices = (uint64_t *)(tile.row_scales + rows * (matrix->columns / matrix->input_group));
    for (size_t r = 0; !task->is_indexed && r < rows; r += PANEL) {
        if (matrix->layout == LAYOUT_ROWS)
            index_rows(tile.indices + r, rows, &task->panels[r / PANEL]);
        else
            index_blocks(tile.indices + r, tile.row_scales + r, rows, &task->panels[r / PANEL]);
    }
    sum_tile(tile, matrix);
    for (size_t r = 0; r < rows; r += PANEL)
        store_panel(&tile, &task->panels[r / PANEL], (float *)&tile.totals[2 * r * tile.vectors]);
}

#endif
