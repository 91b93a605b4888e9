// A model: the file's metadata and tensors, checked once and then never changed.
#ifndef MODEL_H
#define MODEL_H

#include "kernels/kernels.h"
#include "rope.h"
#include "shortlist.h"
#include "tokenizer.h"

// The few ways in which the supported transformers differ.
typedef struct {
    const char *name;      // the value of general.architecture
    const char *tokenizer; // if set, the value that tokenizer.ggml.model must have
    bool adjacent_pairs;   // RoPE turns neighbours together; otherwise the two halves of a head
    bool squared_relu;     // the feed-forward gate; otherwise SiLU
    bool sub_norms;        // a norm before each of the two output projections
    bool qk_norms;         // a norm on each head of the queries and keys
} Architecture;

typedef struct {
    int layers;
    int dim;        // of the residual stream
    int hidden_dim; // inside the feed-forward network
    int heads, kv_heads, head_dim;
    int vocabulary;
    int context;   // positions that the model was trained for
    float epsilon; // of the norms
} Config;

// A norm that the architecture lacks is NULL.
typedef struct {
    const float *attn_norm, *q_norm, *k_norm, *attn_sub_norm;
    Matrix q, k, v, output;
    const float *ffn_norm, *ffn_sub_norm;
    Matrix gate, up, down;
} Layer;

typedef struct {
    Progress progress; // of model_load; may be set after model_open
    File file;
    Gguf gguf;
    Tokenizer *tokenizer;

    const Architecture *architecture;
    Config config;
    Rope rope;
    const GgufTensor *embedding;
    Layer *layers;
    const float *output_norm;
    Matrix lm_head; // one row for each token
    int widest;     // the most columns in any matrix
    Shortlist shortlist;
    Arena arena;
} Model;

// Opens the file and its tokenizer. Whether or not it succeeds, call model_close afterwards.
bool model_open(Model *model, const char *path, bool map, Error *error);
// The second half of model_open, for a model whose `file` is set.
bool model_parse(Model *model, Error *error);
// Checks the shapes and, unless cpu.pool is NULL, makes the weights ready to run.
bool model_load(Model *model, Cpu cpu, Error *error);
// Optional: builds the shortcut through the head, which speeds up generation.
bool model_build_shortlist(Model *model, Cpu cpu, Error *error);
void model_close(Model *model);

#endif
