// The factors by which int8 keys are divided, and their queries multiplied, channel by channel.
// That changes no score, as in SmoothQuant (Xiao et al., 2022).
//
// Trained models have key channels that are far larger than the rest, and meet small channels of
// the queries. They would take up all of an int8's range, even when rotated. With the mean squares
// k[i] and q[i] of the channels, the variance of a score's rounding error is proportional to
// sum(k / factor^2) * sum(q * factor^2). It is least if factor^4 = k / q.
//
// The mean squares are measured on fixed random inputs. So they depend on the weights alone, and a
// key's bits do not depend on the keys around it.
#include "transformer.h"

#include <math.h>

enum { PROBES = 64 }; // inputs; they give a factor to about 6%

// Each probe is a residual stream of random signs. RoPE turns each of its pairs by 45 degrees, so
// that both channels get the mean of the two, as they do over many positions.
static void make_probes(Runner *r, int count, uint64_t *random) {
    r->segment_count = 0; // so nothing is stored
    r->tokens = count;
    for (size_t i = 0; i < (size_t)count * r->model->config.dim; i++)
        r->x[i] = next_random(random) & 1 ? 1.0F : -1.0F;
    for (int i = 0; i < count * 2 * r->model->rope.pairs; i++)
        r->angles[i] = sqrtf(0.5F);
}

// `heads` is tokens x KV heads x `group` x head_dim, and `squares` is KV heads x head_dim.
static void add_squares(const Runner *r, float *squares, const float *heads, int group) {
    const Config *c = &r->model->config;
    for (int head = 0; head < r->tokens * c->kv_heads * group; head++, heads += c->head_dim) {
        float *sums = squares + head / group % c->kv_heads * c->head_dim;
        for (int i = 0; i < c->head_dim; i++)
            sums[i] += heads[i] * heads[i];
    }
}

static void smooth_layer(Runner *r, const Layer *layer) {
    const Config *c = &r->model->config;
    size_t width = (size_t)c->kv_heads * c->head_dim;
    float *factors = r->attention.smoothing + layer->slot * width;
    float *keys = memset(factors, 0, width * sizeof *keys);
    float *queries = memset(r->mixed, 0, width * sizeof *queries);
    uint64_t random = 0;
    for (int done = 0; done < PROBES; done += r->tokens) {
        make_probes(r, MIN(PROBES - done, r->batch), &random);
        batch_rms_norm(r->cpu, r->branch, r->x, r->tokens, c->dim, layer->attn_norm, c->dim,
                       c->epsilon);
        project_qkv(r, layer);
        add_squares(r, keys, r->k, 1);
        add_squares(r, queries, r->q, c->heads / c->kv_heads);
    }
    for (size_t i = 0; i < width; i++) // a channel may be zero
        factors[i] = sqrtf(sqrtf(keys[i] + 1e-20F) / sqrtf(queries[i] + 1e-20F));
}

void measure_smoothing(Runner *r) {
    for (int i = 0; !r->has_smoothing && i < r->model->config.layers; i++)
        if (r->model->layers[i].mixer == MIXER_ATTENTION)
            smooth_layer(r, &r->model->layers[i]);
    r->has_smoothing = true;
}
