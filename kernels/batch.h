// The small steps of the forward pass, for a batch of tokens that the threads share out.
// Each array is tokens x n floats.
#ifndef BATCH_H
#define BATCH_H

#include "kernels.h"

// x += y
void batch_add(Cpu cpu, float *x, const float *y, int tokens, int n);
// out = in * weight / sqrt(mean(in^2) + epsilon), for each `size` floats. `out` may be `in`.
void batch_rms_norm(Cpu cpu, float *out, const float *in, int tokens, int n, const float *weight,
                    int size, float epsilon);
// Turns each head by its token's angles: head_dim / 2 cosines, then as many sines. Adjacent pairs
// come out split into halves too, which changes no dot product of a query and a key.
void batch_rope(Cpu cpu, float *heads, int tokens, int n, const float *angles, int head_dim,
                bool adjacent_pairs);
// gate = activation(gate) * up
void batch_gate(Cpu cpu, float *gate, const float *up, int tokens, int n, bool squared_relu);

#endif
