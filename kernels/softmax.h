// The float kernels of attention, between and after its two products; engine/forward/attention.c
// explains the whole. This text defines their results, as floats.h does for the others.
//
// Each step runs for all the rows before the next begins. A step of one row is a chain of
// operations that wait for each other, and the CPU can overlap the chains of neighbouring rows.
#ifndef SOFTMAX_H
#define SOFTMAX_H

#include "floats.h"

static inline float highest_score(const float scores[KV_BLOCK]) {
    float lanes[LANES], four[4];
    EACH_LANE (i)
        lanes[i] = MAX(MAX(scores[i], scores[i + 16]), MAX(scores[i + 32], scores[i + 48]));
    for (int i = 0; i < 4; i++)
        four[i] = MAX(MAX(lanes[i], lanes[i + 8]), MAX(lanes[i + 4], lanes[i + 12]));
    return MAX(MAX(four[0], four[2]), MAX(four[1], four[3]));
}

// Each weight is e^(score - peak) times its value's scale, quantized so that a row's weights add up
// to about 32767: their dot product with int16 values then fits an int32.
static void softmax(Softmax *restrict results, int16_t *restrict weights, const Scores *in) {
    _Alignas(64) float scores[ATTENTION_ROWS][KV_BLOCK];
    float sums[ATTENTION_ROWS];
    int rows = in->rows;
    for (int r = 0; r < rows; r++) {
        const int32_t *dots = in->dots + r * KV_BLOCK;
        for (int i = 0; i < KV_BLOCK; i++)
            scores[r][i] = (float)dots[i] * (in->key_scales[i] * in->query_scales[r]);
        for (int i = in->visible[r]; i < KV_BLOCK; i++)
            scores[r][i] = -INFINITY;
        results[r].peak = highest_score(scores[r]);
    }
    for (int r = 0; r < rows; r++)
        for (int i = 0; i < KV_BLOCK; i++)
            scores[r][i] = exp_float(scores[r][i] - results[r].peak);
    for (int r = 0; r < rows; r++) {
        results[r].total = sum_floats(scores[r], KV_BLOCK);
        for (int i = 0; i < KV_BLOCK; i++)
            scores[r][i] *= in->value_scales[i];
        for (int i = in->visible[r]; i < KV_BLOCK; i++)
            scores[r][i] = 0; // whatever an earlier text has left in the scale
        sums[r] = sum_floats(scores[r], KV_BLOCK);
    }
    for (int r = 0; r < rows; r++)
        results[r].scale =
            round_to_scale(weights + r * KV_BLOCK, scores[r], KV_BLOCK, sums[r], 32767);
}

// Online softmax: `keep` rescales the earlier blocks' result, and `gain` the new block's, to the
// higher of their two peaks.
static void merge_softmax(float *restrict out, Softmax *restrict wholes,
                          const int32_t *restrict sums, const Softmax *restrict parts, int rows,
                          int n) {
    _Alignas(64) float factors[2 * ATTENTION_ROWS] = {0};
    for (int r = 0; r < rows; r++) {
        float peak = MAX(wholes[r].peak, parts[r].peak);
        factors[2 * r] = wholes[r].peak - peak;
        factors[2 * r + 1] = parts[r].peak - peak;
        wholes[r].peak = peak;
    }
    for (int first = 0; first < 2 * rows; first += LANES)
        EACH_LANE (lane)
            factors[first + lane] = exp_float(factors[first + lane]);
    for (int r = 0; r < rows; r++, out += n, sums += n) {
        float keep = factors[2 * r], gain = factors[2 * r + 1], scale = parts[r].scale * gain;
        wholes[r].total = wholes[r].total * keep + parts[r].total * gain;
        for (int i = 0; i < n; i += LANES)
            EACH_LANE (lane)
                out[i + lane] = out[i + lane] * keep + (float)sums[i + lane] * scale;
    }
}

#endif
