// The gated delta-net (Yang, Kautz and Hatamizadeh, "Gated Delta Networks", 2024). Attention keeps
// every key and value. A delta-net keeps a 128 x 128 state matrix S for each head instead, which
// maps keys to values. For each token and head:
//
//     q, k, v = SiLU(causal convolution over the last 4 tokens), then q and k are normalized
//     decay   = exp(ssm_a * softplus(alpha + dt_bias))
//     S       = decay * S
//     S      += sigmoid(beta) * k (v - k^T S)^T    the delta rule: move S's value for k towards v
//     out     = SiLU(gate) * RMSNorm(q^T S)
//
// The functions below follow that order; the kernels for the convolution and for S are in
// kernels/delta.h. Tokens go through the rule one by one, in prefill too. The paper's chunked form
// would round differently, and the bits must not depend on the batch.
//
// A token cannot be taken out of S. So a draft's tokens run on a copy of each head's S while that
// is in the cache, and those that are accepted are replayed at the start of the next pass. Then
// neither a draft nor its rejection reads the state from memory a second time.
#include "mixers.h"

#include "base/maths.h"

enum {
    HISTORY_FLOATS = (CONV_TAPS - 1) * DELTA_HEAD, // the earlier inputs of one head's convolution
    MATRIX_FLOATS = DELTA_HEAD * DELTA_HEAD,
    TOKENS_AT_ONCE = 64, // that update S in a row, while it stays in the cache
};

typedef struct {
    const Kernels *kernels;
    const Model *model;
    const DeltaWeights *weights;
    DeltaRows rows;
} DeltaJob;

// The state is each value head's S, and then the convolution's history for each head of qkv.
size_t deltanet_state_size(const Config *config) {
    return (size_t)config->delta_value_heads * MATRIX_FLOATS +
           (size_t)delta_channels(config) / DELTA_HEAD * HISTORY_FLOATS;
}

// A row of the log is a token's qkv, alpha and beta.
static size_t log_row_size(const Config *config) {
    return delta_channels(config) + 2 * (size_t)config->delta_value_heads;
}

size_t deltanet_log_size(const Config *config) {
    return (FEW_TOKENS - 1) * log_row_size(config);
}

typedef struct {
    float *qkv;
    const float *alpha, *beta;
} TokenInputs;

// The replayed tokens have the numbers below 0.
static TokenInputs inputs_of(const DeltaJob *job, int token) {
    const Config *c = &job->model->config;
    const DeltaRows *rows = &job->rows;
    size_t channels = delta_channels(c), heads = c->delta_value_heads;
    if (token >= 0)
        return (TokenInputs){rows->qkv + token * channels, rows->alpha + token * heads,
                             rows->beta + token * heads};
    float *row = rows->replayed + (rows->accepted + token) * log_row_size(c);
    return (TokenInputs){row, row + channels, row + channels + heads};
}

static int first_drafted(const DeltaJob *job) {
    return job->rows.tokens - job->rows.drafted;
}

static void log_draft(const DeltaJob *job) {
    const Config *c = &job->model->config;
    size_t channels = delta_channels(c), heads = c->delta_value_heads;
    float *row = job->rows.log;
    for (int token = first_drafted(job); token < job->rows.tokens;
         token++, row += log_row_size(c)) {
        TokenInputs inputs = inputs_of(job, token);
        memcpy(row, inputs.qkv, channels * sizeof *row);
        memcpy(row + channels, inputs.alpha, heads * sizeof *row);
        memcpy(row + channels + heads, inputs.beta, heads * sizeof *row);
    }
}

// Convolves one head of qkv, whose heads are the queries, then the keys, then the values. Keys are
// then scaled to a length of 1, and queries to 1 / sqrt(128).
static void convolve_task(void *argument, int head, int thread) {
    (void)thread;
    const DeltaJob *job = argument;
    const Config *c = &job->model->config;
    float *history = job->rows.state + c->delta_value_heads * MATRIX_FLOATS + head * HISTORY_FLOATS;
    const float *taps = job->weights->taps + head * CONV_TAPS * DELTA_HEAD;
    float lengths[] = {1 / sqrtf(DELTA_HEAD), 1, 0},
          length = lengths[MIN(head / c->delta_key_heads, 2)], copy[HISTORY_FLOATS];
    for (int token = -job->rows.accepted; token < job->rows.tokens; token++) {
        if (token == first_drafted(job))
            history = memcpy(copy, history, sizeof copy);
        job->kernels->convolve(inputs_of(job, token).qkv + head * DELTA_HEAD, history, taps,
                               length);
    }
}

// ln(1 + e^x). A NaN stays a NaN.
static float softplus(float x) {
    return x <= 20 ? (float)portable_log(1.0 + exp_float(x)) : x;
}

// The inputs of the delta rule for one token and value head.
static DeltaInput input_of(const DeltaJob *job, int token, int head) {
    int key_heads = job->model->config.delta_key_heads;
    TokenInputs in = inputs_of(job, token);
    float dt = softplus(in.alpha[head] + job->weights->dt_bias[head]);
    return (DeltaInput){
        .query = in.qkv + head % key_heads * DELTA_HEAD,
        .key = in.qkv + (key_heads + head % key_heads) * DELTA_HEAD,
        .value = in.qkv + (2 * key_heads + head) * DELTA_HEAD,
        .decay = exp_float(job->weights->rates[head] * dt),
        .beta = 1 / (1 + exp_float(-in.beta[head])),
    };
}

// The index of a value head in the input of ssm_out. GGUF files order the value heads so that head
// h uses key head h % key_heads. A rotated ssm_out cannot be reordered, so it keeps the
// order from training, in which the heads that share a key head are adjacent.
static int output_index(const Model *model, int head) {
    int key_heads = model->config.delta_key_heads;
    int sharing = model->config.delta_value_heads / key_heads;
    return model->rotations.groups_value_heads ? head % key_heads * sharing + head / key_heads
                                               : head;
}

// out = SiLU(gate) * RMSNorm(readout), for one token and head.
static void finish_head(const DeltaJob *job, int token, int head, float *readout) {
    const Config *c = &job->model->config;
    size_t first = (size_t)token * c->delta_value_heads;
    float *gate = job->rows.gate + (first + head) * DELTA_HEAD;
    job->kernels->rms_norm(readout, readout, job->weights->norm, DELTA_HEAD, c->epsilon);
    job->kernels->gate_silu(gate, readout, DELTA_HEAD);
    memcpy(job->rows.out + (first + output_index(job->model, head)) * DELTA_HEAD, gate,
           DELTA_HEAD * sizeof *gate);
}

// Takes one value head's S through the tokens from `first` to `end`.
static void advance(const DeltaJob *job, int head, float *state, int first, int end) {
    for (; first < end; first += TOKENS_AT_ONCE) {
        int count = MIN(TOKENS_AT_ONCE, end - first);
        DeltaInput inputs[TOKENS_AT_ONCE];
        float readout[TOKENS_AT_ONCE][DELTA_HEAD];
        for (int t = 0; t < count; t++)
            inputs[t] = input_of(job, first + t, head);
        job->kernels->delta_rule(readout[0], state, inputs, count);
        for (int t = MAX(-first, 0); t < count; t++)
            finish_head(job, first + t, head, readout[t]);
    }
}

static void delta_rule_task(void *argument, int head, int thread) {
    const DeltaJob *job = argument;
    float *state = job->rows.state + head * MATRIX_FLOATS;
    advance(job, head, state, -job->rows.accepted, first_drafted(job));
    if (job->rows.drafted == 0)
        return;
    float *copy = (float *)(job->rows.scratch + (size_t)thread * THREAD_SCRATCH);
    advance(job, head, memcpy(copy, state, MATRIX_FLOATS * sizeof *state), first_drafted(job),
            job->rows.tokens);
}

void deltanet_apply(Cpu cpu, const Model *model, const DeltaWeights *weights, DeltaRows rows) {
    DeltaJob job = {cpu.kernels, model, weights, rows};
    memcpy(rows.replayed, rows.log, rows.accepted * log_row_size(&model->config) * sizeof(float));
    log_draft(&job);
    pool_for(cpu.pool, delta_channels(&model->config) / DELTA_HEAD, convolve_task, &job);
    pool_for(cpu.pool, model->config.delta_value_heads, delta_rule_task, &job);
}
