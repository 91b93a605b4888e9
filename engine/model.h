// A model's hyperparameters and weights, read from a GGUF file, checked once and then never
// changed.
#ifndef MODEL_H
#define MODEL_H

#include "kernels/kernels.h"
#include "rope.h"

// The few ways in which the supported transformers differ.
typedef struct {
    const char *name;      // the value of general.architecture
    const char *tokenizer; // if set, the value that tokenizer.ggml.model must have
    bool adjacent_pairs;   // RoPE pairs neighbouring elements, and not the two halves of a head
    bool squared_relu;     // the feed-forward activation is squared ReLU, and not SiLU
    bool sub_norms;        // SubLN: an RMSNorm before attn_output and before ffn_down
    bool qk_norms;         // QK-norm: an RMSNorm on each head of the queries and keys
} Architecture;

typedef struct {
    int layers;
    int dim;        // of the residual stream
    int hidden_dim; // inside the feed-forward network
    int heads, kv_heads, head_dim;
    int vocabulary;
    int context;   // positions that the model was trained for
    float epsilon; // of RMSNorm
} Config;

// The norms are RMSNorm weights. One that the architecture lacks is NULL.
typedef struct {
    const float *attn_norm, *q_norm, *k_norm, *attn_sub_norm;
    Matrix q, k, v, output;
    const float *ffn_norm, *ffn_sub_norm;
    Matrix gate, up, down;
} Layer;

typedef struct {
    File file;
    Gguf gguf;

    const Architecture *architecture;
    Config config;
    Rope rope;
    const GgufTensor *embedding;
    Layer *layers;
    const float *output_norm;
    Matrix lm_head; // one row for each token
    int widest;     // the most columns in any matrix
    Arena arena;
} Model;

// Reads the keys of the file, which the caller has opened into a zeroed model's `file`. Whether or
// not it succeeds, call model_close afterwards.
bool model_parse(Model *model, Error *error);
// Checks the shapes and, unless `pool` is NULL, makes the weights ready to run.
bool model_load(Model *model, Pool *pool, Progress progress, Error *error);
void model_close(Model *model);

#endif
