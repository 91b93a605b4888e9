// The steps of the forward pass other than matmul and attention, for a batch of tokens. Each token
// is one task for the thread pool, and each array of activations is tokens x n floats.
#ifndef BATCH_H
#define BATCH_H

#include "kernels.h"

// The residual connection: x += y.
void batch_add(Cpu cpu, float *x, const float *y, int tokens, int n);
// RMSNorm of each run of `size` floats: out = in * weight / sqrt(mean(in^2) + epsilon). `out` may
// be `in`.
void batch_rms_norm(Cpu cpu, float *out, const float *in, int tokens, int n, const float *weight,
                    int size, float epsilon);
// Applies RoPE to the first 2 * pairs elements of each attention head. For each token, `angles`
// holds `pairs` cosines, then as many sines. Element i goes with i + pairs, or 2i with 2i + 1.
// Adjacent pairs are first moved into the two halves and stay there; queries and keys are permuted
// alike, so their dot products do not change.
void batch_rope(Cpu cpu, float *heads, int tokens, int n, int head_dim, const float *angles,
                int pairs, bool adjacent_pairs);
// The output gate of attention: x = x * sigmoid(gate).
void batch_gate_sigmoid(Cpu cpu, float *x, const float *gate, int tokens, int n);
// The feed-forward network's gate: gate = f(gate) * up, where f is SiLU or squared ReLU.
void batch_gate(Cpu cpu, float *gate, const float *up, int tokens, int n, bool squared_relu);

#endif
