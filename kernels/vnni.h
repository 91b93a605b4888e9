// Many tokens times a ternary panel, on AVX-512's byte dot products. Where a CPU does 128 of those
// a cycle, this beats the tables of tiles.h, which are bound by the caches.
//
// A slice of 256 columns is unpacked to one code a byte, 16 KB that stay in the first cache, and
// all the tokens pass over it six at a time.
#ifndef VNNI_H
#define VNNI_H

enum {
    SLICE = 256, // columns: one vector of a row's codes
    STRIP = 6,   // tokens: 6 x 4 vectors of sums stay in registers
};

// Lane r of codes[i][v] holds the four codes of row 16v + r that meet bytes 4i to 4i + 3 of the
// slice in a PreparedRows.
typedef struct {
    U8 codes[SLICE / 4][4];
    I32 sums[][4]; // tokens x 64 rows
} SliceScratch;

_Static_assert(sizeof(SliceScratch) + (MANY_TOKENS + STRIP) * PANEL * 4 <= TILE_SCRATCH,
               "TILE_SCRATCH is too small");

// Four rounds of zipping 16 vectors together transpose their 32-bit lanes.
INLINE void transpose_16x16(__m512i lines[16]) {
    const I32 low = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    UNROLLED (int round = 0; round < 4; round++) {
        __m512i next[16];
        UNROLLED (int i = 0; i < 16; i++)
            next[i] = _mm512_permutex2var_epi32(lines[i / 2], (__m512i)(low + i % 2 * 8),
                                                lines[8 + i / 2]);
        UNROLLED (int i = 0; i < 16; i++)
            lines[i] = next[i];
    }
}

// Where the `index`-th cache line of a slice is: one for each row, or one for each column. Rows and
// columns past the end repeat the last; they are not stored, or meet activations of 0.
INLINE const uint8_t *slice_line(const Panel *panel, int slice, int index) {
    const Matrix *matrix = panel->matrix;
    if (matrix->layout == LAYOUT_ROWS)
        return matrix->data + MIN(panel->row + index, matrix->rows - 1) * matrix->stride +
               (size_t)slice * SLICE / 4;
    return matrix->data + MIN(slice * SLICE + index, matrix->columns - 1) * matrix->stride +
           panel->row % (unsigned)matrix->stride;
}

static void unpack_rows(SliceScratch *scratch, const Panel *panel, int slice) {
    for (int v = 0; v < 4; v++) {
        __m512i lines[16];
        UNROLLED (int r = 0; r < 16; r++)
            lines[r] = _mm512_loadu_si512(slice_line(panel, slice, 16 * v + r));
        transpose_16x16(lines);
        UNROLLED (int i = 0; i < 16; i++)
            UNROLLED (int pair = 0; pair < 4; pair++)
                scratch->codes[16 * pair + i][v] = (U8)((U16)lines[i] >> (6 - 2 * pair)) & 3;
    }
}

static void unpack_columns(SliceScratch *scratch, const Panel *panel, int slice) {
    // Zips work within 16 bytes, so the rows are first put where the zips will sort them.
    const I32 order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    int shift = (int)(panel->row / panel->matrix->stride * 2);
    for (int column = 0; column < SLICE; column += 4) {
        U8 c[4];
        UNROLLED (int i = 0; i < 4; i++) {
            __m512i line = _mm512_loadu_si512(slice_line(panel, slice, column + i));
            c[i] = (U8)((U16)_mm512_permutexvar_epi32((__m512i)order, line) >> shift) & 3;
        }
        U8 *codes = scratch->codes[column % GROUP / 32 * 16 + column / GROUP * 8 + column % 32 / 4];
        UNROLLED (int half = 0; half < 2; half++) {
            __m512i ab = (__m512i)(half ? zip_high(c[0], c[1]) : zip_low(c[0], c[1]));
            __m512i cd = (__m512i)(half ? zip_high(c[2], c[3]) : zip_low(c[2], c[3]));
            codes[2 * half] = (U8)_mm512_unpacklo_epi16(ab, cd);
            codes[2 * half + 1] = (U8)_mm512_unpackhi_epi16(ab, cd);
        }
    }
}

// Adds the slice to the sums of `count` tokens, whose activations are `stride` bytes apart.
INLINE void multiply_strip(SliceScratch *scratch, int token, int count, const uint8_t *q,
                           size_t stride) {
    I32 sums[STRIP][4];
    UNROLLED (int t = 0; t < count; t++)
        UNROLLED (int v = 0; v < 4; v++)
            sums[t][v] = scratch->sums[token + t][v];
    for (size_t line = 0; line < SLICE; line += 64) {
        UNROLLED (int t = 0; t < count; t++)
            prefetch(q + line, (STRIP + t) * stride);
        for (size_t i = line; i < line + 64; i += 4)
            UNROLLED (int t = 0; t < count; t++) {
                int32_t four;
                memcpy(&four, q + t * stride + i, sizeof four);
                UNROLLED (int v = 0; v < 4; v++) {
                    sums[t][v] =
                        add_codes(sums[t][v], scratch->codes[i / 4][v], (U8)((I32){0} + four));
                    PIN(sums[t][v]);
                }
            }
    }
    UNROLLED (int t = 0; t < count; t++)
        UNROLLED (int v = 0; v < 4; v++)
            scratch->sums[token + t][v] = sums[t][v];
}

// A slice's share of the weights to come: the next panel's rows in order, or the next columns.
INLINE void fetch_line(const Panel *panel, int slice, int index) {
    const Matrix *matrix = panel->matrix;
    if (matrix->layout == LAYOUT_ROWS)
        prefetch(matrix->data,
                 (panel->row + PANEL) * matrix->stride + (size_t)64 * (slice * PANEL + index));
    else
        prefetch(slice_line(panel, slice + 1, index), 0);
}

static void multiply_slice(SliceScratch *scratch, const Panel *panel, const Batch *batch,
                           int slice) {
    const uint8_t *q = batch->prepared + offsetof(PreparedRows, q) + (size_t)slice * SLICE;
    int lines = panel->matrix->layout == LAYOUT_ROWS ? PANEL : SLICE, fetched = 0;
    int share = DIVIDE_UP(lines * STRIP, batch->tokens);
    for (int token = 0; token < batch->tokens;) {
        for (int end = MIN(fetched + share, lines); fetched < end; fetched++)
            fetch_line(panel, slice, fetched);
        int left = batch->tokens - token;
        int count = left >= STRIP ? STRIP : MIN(left, 2);
        if (count == STRIP)
            multiply_strip(scratch, token, STRIP, q + token * batch->stride, batch->stride);
        else if (count == 2)
            multiply_strip(scratch, token, 2, q + token * batch->stride, batch->stride);
        else
            multiply_strip(scratch, token, 1, q + token * batch->stride, batch->stride);
        token += count;
    }
}

static void multiply_panel(const Panel *panel, const Batch *batch, void *memory) {
    SliceScratch *scratch = memory;
    const Matrix *matrix = panel->matrix;
    for (int t = 0; t < batch->tokens; t++)
        UNROLLED (int v = 0; v < 4; v++) {
            const PreparedRows *prepared =
                (const PreparedRows *)(batch->prepared + t * batch->stride);
            scratch->sums[t][v] = (I32){0} - prepared->sum;
        }
    for (int slice = 0; slice < DIVIDE_UP(matrix->columns, SLICE); slice++) {
        if (matrix->layout == LAYOUT_ROWS)
            unpack_rows(scratch, panel, slice);
        else
            unpack_columns(scratch, panel, slice);
        multiply_slice(scratch, panel, batch, slice);
    }
    int rows = MIN(PANEL, matrix->rows - panel->row);
    for (size_t t = 0; t < (size_t)batch->tokens; t++) {
        float scale = matrix->scale * batch->steps[t * (matrix->columns / GROUP)];
        float *out = panel->out + t * matrix->rows + panel->row;
        for (int r = 0; r < rows; r++)
            out[r] = (float)((const int32_t *)scratch->sums[t])[r] * scale;
    }
}

#endif
