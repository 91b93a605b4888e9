// Moves low-bit weights from the order of the file into that of a layout, on all threads.
#include "matrix.h"

#include "base/maths.h"

#include <stdatomic.h>

// What the tasks share while they load one matrix.
typedef struct {
    const Matrix *source; // as it is in the file
    const Matrix *matrix; // as it will be
    uint8_t *target;      // its data
    atomic_bool found;    // a code 3, a scale that is not finite, or what a search looks for
} Load;

// ---- Searches that decide the layout. Each task takes one panel of the source.

static const uint8_t *panel_start(const Matrix *source, int panel) {
    return source->data + (size_t)MIN(panel * PANEL, source->rows) * source->stride;
}

static bool holds_code_3(const uint8_t *codes, size_t size) {
    uint64_t both_bits = 0;
    for (size_t i = 0; i < size; i += sizeof both_bits) {
        uint64_t word;
        memcpy(&word, codes + i, sizeof word);
        both_bits |= word & word >> 1;
    }
    return both_bits & 0x5555555555555555;
}

// For I2_S. This also faults the file's pages in, on all threads.
static void find_code_3(void *job, int panel, int thread) {
    (void)thread;
    Load *load = job;
    const uint8_t *codes = panel_start(load->source, panel);
    if (holds_code_3(codes, (size_t)(panel_start(load->source, panel + 1) - codes)))
        atomic_store(&load->found, true);
}

// Q2_0 has two blocks in a group. Bonsai 2 gives both the same scale, but other files need not.
static void find_two_scales(void *job, int panel, int thread) {
    (void)thread;
    Load *load = job;
    const uint8_t *end = panel_start(load->source, panel + 1);
    for (const uint8_t *group = panel_start(load->source, panel); group < end;
         group += (size_t)2 * Q2_0_BYTES)
        if (half_at(group) != half_at(group + Q2_0_BYTES))
            atomic_store(&load->found, true);
}

static bool search(const Matrix *source, Pool *pool, Task *task) {
    Load load = {.source = source};
    if (source->data)
        pool_for(pool, DIVIDE_UP(source->rows, PANEL), task, &load);
    return atomic_load(&load.found);
}

bool has_code_3(const Matrix *source, Pool *pool) {
    return search(source, pool, find_code_3);
}

bool has_two_scales(const Matrix *source, Pool *pool) {
    return search(source, pool, find_two_scales);
}

// ---- Rearranging. Each task writes one panel of the target, or one group of LAYOUT_COLUMNS.

static void zip_halves(uint8_t *restrict to, const uint8_t *restrict from) {
    for (size_t i = 0; i < 128; i++) {
        to[2 * i] = from[i];
        to[2 * i + 1] = from[128 + i];
    }
}

// Transposes 64 lines of `width` bytes into `width` lines of 64 bytes, `stride` apart. Interleaving
// the two halves of a 16 x 16 square four times transposes it, and compilers vectorize that well.
static void transpose_bytes(uint8_t *to, size_t stride, const uint8_t *from, size_t width) {
    for (size_t square = 0; square < PANEL / 16 * (width / 16); square++) {
        size_t line = square % (PANEL / 16) * 16, column = square / (PANEL / 16) * 16;
        uint8_t bytes[2][256];
        for (size_t i = 0; i < 16; i++)
            memcpy(&bytes[0][16 * i], from + (line + i) * width + column, 16);
        for (int round = 0; round < 2; round++) {
            zip_halves(bytes[1], bytes[0]);
            zip_halves(bytes[0], bytes[1]);
        }
        for (size_t i = 0; i < 16; i++)
            memcpy(to + (column + i) * stride + line, &bytes[0][16 * i], 16);
    }
}

// Unpacks one group of a row: the code of column c is ORed into bytes[c], shifted left by `shift`.
static void spread_codes(uint8_t *restrict bytes, const uint8_t *restrict codes, int shift) {
    for (int field = 0; field < 4; field++)
        for (int j = 0; j < 32; j++)
            bytes[32 * field + j] |= (uint8_t)((codes[j] >> (6 - 2 * field) & 3) << shift);
}

// Converts one group from LAYOUT_ROWS to LAYOUT_COLUMNS, a cache line of each column at a time.
static void rows_to_columns(void *job, int group, int thread) {
    (void)thread;
    const Load *load = job;
    const Matrix *source = load->source;
    const uint8_t *codes = source->data + (size_t)group * GROUP / 4;
    uint8_t *columns = load->target + (size_t)group * GROUP * load->matrix->stride;
    for (size_t first = 0; first < load->matrix->stride; first += PANEL) {
        uint8_t by_row[PANEL][GROUP] = {{0}};
        for (int k = 0; k < 4; k++) {
            size_t row = k * load->matrix->stride + first;
            for (size_t j = 0; j < PANEL && row + j < (size_t)source->rows; j++)
                spread_codes(by_row[j], codes + (row + j) * source->stride, 2 * k);
        }
        transpose_bytes(columns + first, load->matrix->stride, &by_row[0][0], GROUP);
    }
}

// A panel is read across its rows, which no CPU foresees. So each group of columns prefetches its
// share of the next panel.
static void prefetch_share(const Matrix *source, int panel, size_t column, int group) {
    size_t share = PANEL * source->stride / (source->columns / group);
    for (size_t at = 0; (panel + 1) * PANEL <= source->rows && at < share; at += 64)
        __builtin_prefetch(panel_start(source, panel) + column / group * share + at, 0, 2);
}

static void q1_0_to_sign_blocks(void *job, int panel, int thread) {
    (void)thread;
    const Load *load = job;
    const Matrix *source = load->source;
    const uint8_t *rows = panel_start(source, panel);
    int count = MIN(PANEL, source->rows - panel * PANEL);
    SignBlock *block = (SignBlock *)(load->target + panel * load->matrix->stride);
    uint8_t signs[PANEL][GROUP / 8] = {{0}};
    for (int g = 0; g < source->columns / GROUP; g++, block++) {
        prefetch_share(source, panel + 1, (size_t)g * GROUP, GROUP);
        for (int r = 0; r < count; r++) {
            const uint8_t *group = rows + r * source->stride + (size_t)g * Q1_0_BYTES;
            block->scales[r] = half_at(group);
            memcpy(signs[sign_place(r)], group + 2, sizeof *signs);
        }
        transpose_bytes(&block->signs[0][0], PANEL, &signs[0][0], GROUP / 8);
    }
}

// The fill functions below make a CodeBlock from `rows` rows, whose blocks begin at `from`. This
// puts the same word of all rows side by side, so that their arithmetic runs on vectors.
static inline void gather_words(uint32_t words[][PANEL], size_t count, const Matrix *source,
                                const uint8_t *from, int rows) {
    size_t stride = source->stride;
    for (int r = 0; r < rows; r++, from += stride)
        UNROLLED (size_t j = 0; j < count; j++)
            memcpy(&words[j][r], from + 4 * j, 4);
}

// Exchanges the bits in `mask` with those `distance` places higher.
static uint32_t swap_bits(uint32_t word, uint32_t mask, int distance) {
    uint32_t differences = (word ^ word >> distance) & mask;
    return word ^ differences ^ differences << distance;
}

// Q2_0 and PQ2_0 have their codes in order, so a word's 4 x 4 codes only need to be transposed.
static void fill_from_ordered(CodeBlock *block, int group, const Matrix *source,
                              const uint8_t *from, int rows) {
    for (int r = 0; r < rows; r++)
        block->scales[r] = half_at(from + r * source->stride);
    for (int half = 0; half < group / 64; half++)
        gather_words(block->words + 4 * half, 4, source,
                     from + 2 + half * (source->format->bytes == Q2_0_BYTES ? Q2_0_BYTES : 16),
                     rows);
    for (int j = 0; j < group / SUBGROUP; j++)
        for (int r = 0; r < PANEL; r++)
            block->words[j][r] =
                swap_bits(swap_bits(block->words[j][r], 0x00cc00cc, 6), 0x0000f0f0, 12);
}

typedef uint8_t Bytes16 __attribute__((vector_size(16), may_alias, aligned(1)));
typedef int8_t Signed16 __attribute__((vector_size(16)));

// Appends the next digit of each fraction to `codes`; see take_digits in formats.c. A fraction is
// kept 128 too low, which tripling preserves, because SSE2 compares only signed bytes.
static inline Bytes16 add_digit(Bytes16 codes, Bytes16 fractions) {
    Signed16 below = ((Signed16)fractions < 86 - 128) + ((Signed16)fractions < 171 - 128);
    codes += codes;
    return codes + codes + (Bytes16)below; // each digit is 2 too low
}

// Each of a row's 7 words gives 4 columns with each digit. The last has only two bytes of digits,
// and the scale. Those bytes times 3 take the scale's place, so it gives two digits at once.
static void fill_from_ptq1_0(CodeBlock *restrict block, const Matrix *source, const uint8_t *from,
                             int rows) {
    uint32_t words[7][PANEL] = {{0}};
    gather_words(words, 7, source, from, rows);
    ROLLED (int r = 0; r < PANEL; r++) {
        uint32_t last = words[6][r];
        block->scales[r] = (uint16_t)(last >> 16);
        words[6][r] =
            (last & 0xffff) | ((last & 0xff) * 3 & 0xff) << 16 | (last & 0xff00) * 3 << 16;
    }
    for (int r = 0; r < PANEL; r += 4) {
        Bytes16 fractions[7];
        UNROLLED (int k = 0; k < 7; k++)
            fractions[k] = *(const Bytes16 *)&words[k][r] - 128;
        UNROLLED (int j = 0; j < GROUP / SUBGROUP; j++) {
            Bytes16 quads[4], codes = {0};
            UNROLLED (int f = 0; f < 4; f++) {
                int quad = 4 * j + f, k = quad < 20 ? f : quad < 30 ? 4 + f % 2 : 6;
                quads[f] = fractions[k];
                fractions[k] *= (uint8_t)(k == 6 ? 9 : 3);
            }
            UNROLLED (int f = 3; f >= 0; f--)
                codes = add_digit(codes, quads[f]);
            *(Bytes16 *)&block->words[j][r] = codes + 0xaa;
        }
    }
}

// For the other formats, whose blocks hold one group or two. `part` says which one is wanted.
static void fill_from_decoded(CodeBlock *block, size_t part, const Matrix *source,
                              const uint8_t *from, int rows) {
    for (int r = 0; r < rows; r++, from += source->stride) {
        uint8_t codes[MAX_BLOCK];
        block->scales[r] = source->format->to_codes(codes, from);
        for (size_t j = 0; j < GROUP / SUBGROUP; j++) {
            uint32_t fields[4];
            memcpy(fields, codes + part * GROUP + j * SUBGROUP, sizeof fields);
            block->words[j][r] = fields[0] | fields[1] << 2 | fields[2] << 4 | fields[3] << 6;
        }
    }
}

static void codes_to_code_blocks(void *job, int panel, int thread) {
    (void)thread;
    Load *load = job;
    const Matrix *source = load->source;
    const Format *format = source->format;
    int rows = MIN(PANEL, source->rows - panel * PANEL), group = load->matrix->group;
    size_t size = code_block_size(group);
    uint8_t *to = load->target + panel * load->matrix->stride;
    for (size_t column = 0; column < (size_t)source->columns; column += group, to += size) {
        const uint8_t *from = panel_start(source, panel) + column / format->weights * format->bytes;
        CodeBlock *block = (CodeBlock *)to;
        prefetch_share(source, panel + 1, column, group);
        if (format->type == TENSOR_PTQ1_0)
            fill_from_ptq1_0(block, source, from, rows);
        else if (format->type == TENSOR_Q2_0 || format->type == TENSOR_PQ2_0)
            fill_from_ordered(block, group, source, from, rows);
        else
            fill_from_decoded(block, column % format->weights / GROUP, source, from, rows);
        if (holds_code_3((const uint8_t *)block->words, size - sizeof block->scales))
            atomic_store(&load->found, true);
    }
}

// As in Q4_0, the weight that is furthest from 0 becomes the nibble 0. The scale's f16 is cut short
// and not rounded, and one that would be subnormal is 0.
static void round_to_nibbles(NibbleBlock *block, int row, const float weights[32]) {
    float lowest = 0, highest = 0;
    for (int c = 0; c < 32; c++) {
        lowest = MIN(lowest, weights[c]);
        highest = MAX(highest, weights[c]);
    }
    uint32_t bits = float_bits((highest > -lowest ? highest : lowest) / -8);
    int32_t size = (int32_t)(bits << 1 >> 14) - ((127 - 15) << 10);
    block->scales[row] = (uint16_t)(size < 0x400 ? 0 : bits >> 31 << 15 | MIN(size, 0x7c00));
    float factor = block->scales[row] ? 1 / half_to_float(block->scales[row]) : 0;
    uint8_t nibbles[32], bytes[16];
    for (int c = 0; c < 32; c++)
        nibbles[c] = (uint8_t)MIN((uint32_t)round_to_int(weights[c] * factor) + 8, 15);
    for (int c = 0; c < 16; c++)
        bytes[c] = (uint8_t)(nibbles[c] | nibbles[16 + c] << 4);
    for (size_t w = 0; w < 4; w++)
        memcpy(&block->words[w][row], bytes + 4 * w, 4);
}

// Fills the NibbleBlocks of `width` columns, which are whole blocks of the source.
static void fill_nibbles(NibbleBlock *blocks, int width, const Matrix *source, const uint8_t *from,
                         int rows) {
    if (source->format->type == TENSOR_Q4_0) {
        for (int r = 0; r < rows; r++)
            blocks->scales[r] = half_at(from + r * source->stride);
        gather_words(blocks->words, 4, source, from + 2, rows);
        return;
    }
    for (int r = 0; r < rows; r++) {
        float weights[MAX_BLOCK];
        format_decode(source->format, weights, from + r * source->stride, width);
        for (int c = 0; c < width; c += 32)
            round_to_nibbles(&blocks[c / 32], r, weights + c);
    }
}

static void to_nibble_blocks(void *job, int panel, int thread) {
    (void)thread;
    Load *load = job;
    const Matrix *source = load->source;
    const Format *format = source->format;
    int rows = MIN(PANEL, source->rows - panel * PANEL), width = MAX(format->weights, 32);
    NibbleBlock *blocks = (NibbleBlock *)(load->target + panel * load->matrix->stride);
    for (size_t column = 0; column < (size_t)source->columns; column += width) {
        prefetch_share(source, panel + 1, column, width);
        fill_nibbles(blocks + column / 32, width, source,
                     panel_start(source, panel) + column / format->weights * format->bytes, rows);
    }
    bool is_finite = true;
    for (int i = 0; i < source->columns / 32 * PANEL; i++)
        is_finite &= (blocks[i / PANEL].scales[i % PANEL] & 0x7c00) != 0x7c00;
    if (!is_finite)
        atomic_store(&load->found, true);
}

bool rearrange(uint8_t *target, const Matrix *matrix, const Matrix *source, Pool *pool) {
    static Task *const tasks[LAYOUTS] = {
        [LAYOUT_SIGNS] = q1_0_to_sign_blocks,       [LAYOUT_CODES] = codes_to_code_blocks,
        [LAYOUT_FINE_CODES] = codes_to_code_blocks, [LAYOUT_COLUMNS] = rows_to_columns,
        [LAYOUT_NIBBLES] = to_nibble_blocks,
    };
    Load load = {source, matrix, target, false};
    bool by_columns = matrix->layout == LAYOUT_COLUMNS;
    pool_for(pool, by_columns ? matrix->columns / GROUP : DIVIDE_UP(matrix->rows, PANEL),
             tasks[matrix->layout], &load);
    return atomic_load(&load.found);
}
