// The float kernels: RMSNorm, RoPE, the gates, activation quantization, rotations and dot products.
//
// This code defines their results. Each kernel set also compiles it for its own instructions to get
// its vector code, so the loops are written to vectorize without reordering any operation. Sums run
// in LANES (16) separate lanes, whatever the width of the CPU's vectors.
#ifndef FLOATS_H
#define FLOATS_H

#include "base/maths.h"
#include "kernels.h"

// Loops over the lanes. The pragma stops gcc from unrolling the loop fully before vectorizing it.
#ifdef __clang__
#define EACH_LANE(lane) for (int lane = 0; lane < LANES; lane++)
#else
#define EACH_LANE(lane) _Pragma("GCC unroll 4") for (int lane = 0; lane < LANES; lane++)
#endif

// Adds up the lanes in one fixed order, which is part of the definition of every float sum.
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

// The two plain_ functions serve scalar.c and ARMv7. simd/kernel_set.h has vector versions.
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

// RMSNorm. `out` may be `x`.
static void rms_norm(float *out, const float *x, const float *restrict weight, int n,
                     float epsilon) {
    float squares = dot_f32(x, x, n);
    // If `squares` overflows, `factor` would be 0 and hide the fault. `squares * 0` then makes it
    // NaN, which reaches the logits. Otherwise that term is 0.
    float factor = 1.0F / sqrtf(squares / (float)n + epsilon) + squares * 0;
    for (int i = 0; i < n; i++)
        out[i] = x[i] * factor * weight[i];
}

// RoPE: rotates the point (head[i], head[i + pairs]) by the i-th angle.
static void rope(float *restrict head, const float *restrict cosines, const float *restrict sines,
                 int pairs) {
    for (int i = 0; i < pairs; i++) {
        float a = head[i], b = head[i + pairs];
        head[i] = a * cosines[i] - b * sines[i];
        head[i + pairs] = a * sines[i] + b * cosines[i];
    }
}

// SwiGLU: gate = SiLU(gate) * up.
static void gate_silu(float *restrict gate, const float *restrict up, int n) {
    for (int i = 0; i < n; i++)
        gate[i] = gate[i] / (1.0F + exp_float(-gate[i])) * up[i];
}

// The output gate of attention.
static void gate_sigmoid(float *restrict x, const float *restrict gate, int n) {
    for (int i = 0; i < n; i++)
        x[i] /= 1.0F + exp_float(-gate[i]);
}

// Squared ReLU: gate = max(gate, 0)^2 * up. Where the gate is closed (<= 0), `up` is ignored and
// need not have been computed.
static void gate_relu2(float *restrict gate, const float *restrict up, int n) {
    for (int i = 0; i < n; i++) {
        float open = gate[i] * gate[i] * up[i];
        gate[i] = gate[i] <= 0 ? 0.0F : open;
    }
}

// Returns the largest |x[i]|, or `least` if that is larger. The floats are compared as integers, so
// a NaN counts as the largest and reaches the logits.
static inline float largest_magnitude(const float *x, int n, float least) {
    int32_t largest = (int32_t)float_bits(least);
    for (int i = 0; i < n; i++)
        largest = MAX(largest, (int32_t)(float_bits(x[i]) & 0x7fffffff));
    return float_from_bits((uint32_t)largest);
}

// Quantizes x so that the value `range` becomes the integer `limit`. Returns the scale, for which
// x[i] is about q[i] * scale.
static inline float round_to_scale(int16_t *restrict q, const float *restrict x, int n, float range,
                                   float limit) {
    float factor = limit / range;
    for (int i = 0; i < n; i++)
        q[i] = (int16_t)round_to_int(x[i] * factor);
    return range / limit;
}

// Absmax activation quantization, with one scale for each `group` elements. Their largest magnitude
// becomes `limit`, so an int8 is never -128. The floor of 1e-5 is the one in BitNet's BitLinear.
static void quantize(int16_t *q, float *scales, const float *x, int n, int group, int limit) {
    for (int i = 0; i < n; i += group) {
        float largest = largest_magnitude(x + i, group, 1e-5F);
        *scales++ = round_to_scale(q + i, x + i, group, largest, (float)limit);
    }
}

// Quantizes a query or a key so that its Euclidean length becomes 32767, and returns the scale. The
// dot product of two such vectors is about 2^30 at most (Cauchy-Schwarz), so it fits an int32.
static float quantize_length(int16_t *q, const float *x, int n) {
    return round_to_scale(q, x, n, sqrtf(dot_f32(x, x, n) + 1e-20F), 32767);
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

// One round of the shortlist's random rotation. It views x as 8 rows of n / 8, multiplies it by
// `signs`, and applies an unnormalized 8-point Hadamard transform to each column. `out` and `signs`
// are laid out as [n / 8 / LANES][8][LANES], so that no vector needs a shuffle. n is a multiple of
// 8 * LANES.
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

static inline void butterflies(float *restrict low, float *restrict high, size_t n) {
    for (size_t i = 0; i < n; i += LANES)
        EACH_LANE (lane)
            butterfly(&low[i + lane], &high[i + lane]);
}

// The Walsh-Hadamard transform in Sylvester's order, not normalized: x[i] becomes the sum of
// (-1)^popcount(i & j) * x[j]. n is a power of two, and at least 16.
static void walsh_hadamard(float *restrict x, int n) {
    for (int i = 0; i < n; i += 4)
        hadamard4(x + i);
    for (int i = 0; i < n; i += 16)
        UNROLLED (int j = 0; j < 4; j++) {
            float v[4] = {x[i + j], x[i + j + 4], x[i + j + 8], x[i + j + 12]};
            hadamard4(v);
            UNROLLED (int k = 0; k < 4; k++)
                x[i + j + 4 * k] = v[k];
        }
    for (int distance = 16; distance < n; distance *= 2)
        for (int i = 0; i < n; i += 2 * distance)
            butterflies(x + i, x + i + distance, distance);
}

// Quantizes one group. Each subgroup gets the smallest multiplier with which its q fit an int8.
static void quantize_bytes(ByteGroup *restrict out, const float *restrict x) {
    enum { SUBGROUPS = GROUP / SUBGROUP };
    float sizes[SUBGROUPS], factors[SUBGROUPS], largest = largest_magnitude(x, GROUP, 1e-20F);
    int32_t multipliers[SUBGROUPS], sums[LANES] = {0};
    for (size_t j = 0; j < SUBGROUPS; j++)
        sizes[j] = largest_magnitude(x + j * SUBGROUP, SUBGROUP, 0);
    out->scale = largest / (TERNARY_LIMIT * MAX_MULTIPLIER);
    for (size_t j = 0; j < SUBGROUPS; j++) {
        // The mask only keeps the multiplier of a NaN in range; the scale carries the NaN on.
        int32_t rounded_up = round_to_int(sizes[j] / largest * MAX_MULTIPLIER + 0.5F) & 0x1ff;
        multipliers[j] = MIN(MAX(rounded_up, 1), MAX_MULTIPLIER);
        factors[j] = 1 / (out->scale * (float)multipliers[j]);
        out->multipliers[j].value = multipliers[j];
        out->multipliers[j].pair = multipliers[j] * 0x10001;
    }
    int32_t q[GROUP];
    for (size_t j = 0; j < SUBGROUPS; j++)
        EACH_LANE (lane) {
            // NOLINTNEXTLINE(*-signed-char-misuse,cert-str34-c): the cast bounds what a NaN gives
            q[j * SUBGROUP + lane] = (int8_t)round_to_int(x[j * SUBGROUP + lane] * factors[j]);
            sums[lane] += q[j * SUBGROUP + lane] * multipliers[j];
        }
    for (int i = 0; i < GROUP; i++)
        out->q[i] = (int8_t)q[i];
    out->sum = 0;
    for (int lane = 0; lane < LANES; lane++)
        out->sum += sums[lane];
}

// Quantizes x for the shortlist to the four levels (code - 1.5) * scale. The codes are packed as a
// row of LAYOUT_ROWS, and x is replaced by the rounding error.
static void take_codes(uint8_t *restrict codes, float *restrict x, int n, float scale) {
    for (const float *end = x + n; x < end; x += GROUP, codes += 32) {
        int32_t levels[GROUP];
        for (int i = 0; i < GROUP; i++) {
            levels[i] = (x[i] > -scale) + (x[i] > 0) + (x[i] > scale);
            x[i] -= ((float)levels[i] - 1.5F) * scale;
        }
        for (int j = 0; j < 32; j++)
            codes[j] = (uint8_t)(levels[j] << 6 | levels[j + 32] << 4 | levels[j + 64] << 2 |
                                 levels[j + 96]);
    }
}

// These are the entries that every kernel set puts in its Kernels table.
#define FLOAT_KERNELS                                                                              \
    .add = add, .rms_norm = rms_norm, .rope = rope, .gate_silu = gate_silu,                        \
    .gate_relu2 = gate_relu2, .quantize = quantize, .quantize_length = quantize_length,            \
    .hadamard8 = hadamard8, .take_codes = take_codes, .dot_f32 = dot_f32,                          \
    .quantize_bytes = quantize_bytes, .walsh_hadamard = walsh_hadamard,                            \
    .gate_sigmoid = gate_sigmoid

#endif
