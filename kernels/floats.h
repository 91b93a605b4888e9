// The float kernels. This one text is their definition and, compiled by each kernel set with its
// own flags, their vector code too: the loops are written so that a compiler can vectorize them
// without reordering anything. Sums run in 16 lanes, whatever the width of the CPU's vectors.
#ifndef FLOATS_H
#define FLOATS_H

#include "kernels.h"
#include "maths.h"

// Keeps a loop over the lanes rolled until the vectorizer has seen it.
#ifdef __clang__
#define EACH_LANE(lane) for (int lane = 0; lane < LANES; lane++)
#else
#define EACH_LANE(lane) _Pragma("GCC unroll 4") for (int lane = 0; lane < LANES; lane++)
#endif

// Small arrays stay in registers only if the loops over them are unrolled.
#define UNROLLED(...) _Pragma("GCC unroll 32") for (__VA_ARGS__)

static inline float fold_lanes(const float lanes[LANES]) {
    float four[4];
    for (int i = 0; i < 4; i++)
        four[i] = (lanes[i] + lanes[i + 8]) + (lanes[i + 4] + lanes[i + 12]);
    return (four[0] + four[2]) + (four[1] + four[3]);
}

static inline float dot_f32(const float *row, const float *x, int n) {
    float lanes[LANES] = {0};
    for (int i = 0; i < n; i += LANES)
        EACH_LANE (lane)
            lanes[lane] += row[i + lane] * x[i + lane];
    return fold_lanes(lanes);
}

static inline float plain_dot_f16(const uint16_t *row, const float *x, int n) {
    float lanes[LANES] = {0};
    for (int i = 0; i < n; i += LANES)
        for (int lane = 0; lane < LANES; lane++)
            lanes[lane] += half_to_float(row[i + lane]) * x[i + lane];
    return fold_lanes(lanes);
}

static inline void plain_dot_four(float out[4], const float *row, const float *x, int n) {
    for (size_t i = 0; i < 4; i++)
        out[i] = dot_f32(row, x + i * n, n);
}

static inline float sum_floats(const float *x, int n) {
    float lanes[LANES] = {0};
    for (int i = 0; i < n; i += LANES)
        EACH_LANE (lane)
            lanes[lane] += x[i + lane];
    return fold_lanes(lanes);
}

static void add(float *restrict x, const float *restrict y, int n) {
    for (int i = 0; i < n; i++)
        x[i] += y[i];
}

// `out` may be `x`.
static void rms_norm(float *out, const float *x, const float *restrict weight, int n,
                     float epsilon) {
    float squares = dot_f32(x, x, n);
    // An overflow must give NaNs, which are noticed, and not zeros. Otherwise this adds 0.
    float scale = 1.0F / sqrtf(squares / (float)n + epsilon) + squares * 0;
    for (int i = 0; i < n; i++)
        out[i] = x[i] * scale * weight[i];
}

// RoPE: element i and element i + pairs turn as one point in the plane.
static void rope(float *restrict head, const float *restrict cosines, const float *restrict sines,
                 int pairs) {
    for (int i = 0; i < pairs; i++) {
        float a = head[i], b = head[i + pairs];
        head[i] = a * cosines[i] - b * sines[i];
        head[i + pairs] = a * sines[i] + b * cosines[i];
    }
}

static void gate_silu(float *restrict gate, const float *restrict up, int n) {
    for (int i = 0; i < n; i++)
        gate[i] = gate[i] / (1.0F + exp_float(-gate[i])) * up[i];
}

// Where the gate is closed, `up` need not have been computed.
static void gate_relu2(float *restrict gate, const float *restrict up, int n) {
    for (int i = 0; i < n; i++) {
        float open = gate[i] * gate[i] * up[i];
        gate[i] = gate[i] <= 0 ? 0.0F : open;
    }
}

// Magnitudes compare as their bits do. That way a NaN wins, and so reaches the logits.
static inline float largest_magnitude(const float *x, int n, float least) {
    int32_t largest = (int32_t)float_bits(least);
    for (int i = 0; i < n; i++)
        largest = MAX(largest, (int32_t)(float_bits(x[i]) & 0x7fffffff));
    return float_from_bits((uint32_t)largest);
}

// Rounds x to integers, on a scale where `size` becomes `limit`. Returns the value of 1.
static inline float round_to_scale(int16_t *restrict q, const float *restrict x, int n, float range,
                                   float limit) {
    float factor = limit / range;
    for (int i = 0; i < n; i++)
        q[i] = (int16_t)round_to_int(x[i] * factor);
    return range / limit;
}

// The largest of each group becomes +-limit, so an int8 is never -128. The floor is BitNet's.
static void quantize(int16_t *q, float *steps, const float *x, int n, int group, int limit) {
    for (int i = 0; i < n; i += group) {
        float largest = largest_magnitude(x + i, group, 1e-5F);
        *steps++ = round_to_scale(q + i, x + i, group, largest, (float)limit);
    }
}

// For queries and keys: the vector's length becomes 32767. The dot product of two such vectors is
// about 2^30 at most (Cauchy-Schwarz), so it fits an int32.
static float quantize_length(int16_t *q, const float *x, int n) {
    return round_to_scale(q, x, n, sqrtf(dot_f32(x, x, n) + 1e-20F), 32767);
}

// Flips the bits of a negative float, so that floats compare as integers; and flips them back.
static inline int32_t sortable_bits(uint32_t bits) {
    return (int32_t)(bits ^ (-(bits >> 31) >> 1));
}

// Turns one query's dot products with the first `count` keys of a block into integer weights for
// its values. They add up to about 32767, so that weights times int16 values fit an int32.
static Softmax softmax(int16_t *restrict weights, const int32_t *restrict dots, float query_step,
                       const float *restrict key_steps, const float *restrict value_steps,
                       int count) {
    float scores[KV_BLOCK];
    for (int i = 0; i < KV_BLOCK; i++)
        scores[i] = (float)dots[i] * (key_steps[i] * query_step);
    for (int i = count; i < KV_BLOCK; i++)
        scores[i] = -INFINITY;
    int32_t highest = INT32_MIN;
    for (int i = 0; i < KV_BLOCK; i++)
        highest = MAX(highest, sortable_bits(float_bits(scores[i])));

    Softmax result = {.peak = float_from_bits((uint32_t)sortable_bits((uint32_t)highest))};
    for (int i = 0; i < KV_BLOCK; i++)
        scores[i] = exp_float(scores[i] - result.peak);
    result.total = sum_floats(scores, KV_BLOCK);
    for (int i = 0; i < count; i++)
        scores[i] *= value_steps[i];
    result.step = round_to_scale(weights, scores, KV_BLOCK, sum_floats(scores, KV_BLOCK), 32767);
    return result;
}

static void blend(float *restrict out, float keep, const int32_t *restrict sums, float step,
                  int n) {
    for (int i = 0; i < n; i++)
        out[i] = out[i] * keep + (float)sums[i] * step;
}

// Replaces a and b with their sum and their difference.
static inline void butterfly(float *a, float *b) {
    float sum = *a + *b;
    *b = *a - *b;
    *a = sum;
}

static inline void hadamard4(float v[4]) {
    butterfly(&v[0], &v[1]);
    butterfly(&v[2], &v[3]);
    butterfly(&v[0], &v[2]);
    butterfly(&v[1], &v[3]);
}

// Cuts x into eight parts, and gives each eight elements that have the same place in their parts a
// Hadamard transform, after multiplying them by `signs`. The results and the signs are stored LANES
// places at a time, so that no vector is shuffled. n is a multiple of 8 * LANES.
static void hadamard8(float *restrict out, const float *restrict x, const float *restrict signs,
                      int n) {
    size_t part = (size_t)n / 8;
    for (size_t i = 0; i < part; i += LANES, out += 8 * LANES, signs += 8 * LANES)
        EACH_LANE (lane) {
            float v[8];
            UNROLLED (int k = 0; k < 8; k++)
                v[k] = x[k * part + i + lane] * signs[k * LANES + lane];
            hadamard4(v);
            hadamard4(v + 4);
            UNROLLED (int k = 0; k < 4; k++) {
                out[k * LANES + lane] = v[k] + v[k + 4];
                out[(k + 4) * LANES + lane] = v[k] - v[k + 4];
            }
        }
}

// Rounds x to the four levels (code - 1.5) * step, as a row of LAYOUT_ROWS, and leaves the rest.
static void take_codes(uint8_t *restrict codes, float *restrict x, int n, float step) {
    for (const float *end = x + n; x < end; x += GROUP, codes += 32) {
        int32_t levels[GROUP];
        for (int i = 0; i < GROUP; i++) {
            levels[i] = (x[i] > -step) + (x[i] > 0) + (x[i] > step);
            x[i] -= ((float)levels[i] - 1.5F) * step;
        }
        for (int j = 0; j < 32; j++)
            codes[j] = (uint8_t)(levels[j] << 6 | levels[j + 32] << 4 | levels[j + 64] << 2 |
                                 levels[j + 96]);
    }
}

// For a kernel set's table.
#define FLOAT_KERNELS                                                                              \
    .add = add, .rms_norm = rms_norm, .rope = rope, .gate_silu = gate_silu,                        \
    .gate_relu2 = gate_relu2, .quantize = quantize, .quantize_length = quantize_length,            \
    .softmax = softmax, .blend = blend, .hadamard8 = hadamard8, .take_codes = take_codes,          \
    .dot_f32 = dot_f32

#endif
