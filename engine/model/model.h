// A model's hyperparameters and weights, read from a GGUF file, checked once and then never
// changed. model.c reads the metadata, with rope.c and rotations.c, and weights.c reads the
// tensors.
#ifndef MODEL_H
#define MODEL_H

#include "kernels/kernels.h"

// The few ways in which the supported transformers differ.
typedef struct {
    const char *name;      // the value of general.architecture
    const char *tokenizer; // if set, the value that tokenizer.ggml.model must have
    bool adjacent_pairs;   // RoPE pairs neighbouring elements, and not the two halves of a head
    bool squared_relu;     // the feed-forward activation is squared ReLU, and not SiLU
    bool sub_norms;        // SubLN: an RMSNorm before attn_output and before ffn_down
    bool qk_norms;         // QK-norm: an RMSNorm on each head of the queries and keys
    bool attention_gate;   // attn_q also gives a gate for each element of attention's result
    bool delta_layers;     // some layers have a delta-net in place of attention
    const char *ffn_norm;  // the name of the feed-forward norm's tensor, if not ffn_norm
} Architecture;

typedef struct {
    int layers;
    int dim;        // of the residual stream
    int hidden_dim; // inside the feed-forward network
    int heads, kv_heads, head_dim;
    int vocabulary;
    int context;      // positions that the model was trained for
    float epsilon;    // of RMSNorm
    int delta_layers; // how many of the layers are delta-nets; the others have attention
    int delta_key_heads, delta_value_heads;
} Config;

// The channels of a delta-net's convolution: its queries, keys and values.
static inline int delta_channels(const Config *config) {
    return DELTA_HEAD * (2 * config->delta_key_heads + config->delta_value_heads);
}

// Rotary position embedding (RoPE): the angles by which queries and keys turn at each position.
typedef struct {
    int pairs;                            // of elements that are turned, at the start of a head
    double frequencies[MAX_HEAD_DIM / 2]; // for each pair, in radians per position
    double magnitude;                     // 1, except under YaRN
} Rope;

enum { MAX_SIGN_WIDTHS = 16 };

// Bonsai 2's Hadamard rotations, which rotations.c explains.
typedef struct {
    int block; // the size of each transform; 0 if the file has no rotations
    // If set, the columns of ssm_out list the value heads that share a key head next to each other.
    bool groups_value_heads;
    bool has_identity_signs; // all signs are +1, and their vectors are made as they are needed
    bool *is_rotated;        // for each tensor of the file
    int width_count;
    int widths[MAX_SIGN_WIDTHS];
    float *signs[MAX_SIGN_WIDTHS]; // for the matrices of that width, times 1 / sqrt(block)
} Rotations;

// How a layer mixes information between tokens.
typedef enum { MIXER_ATTENTION, MIXER_DELTA_NET } Mixer;

typedef struct {
    Matrix qkv, gate, alpha, beta;
    const float *taps;            // of the convolution: [head][CONV_TAPS][DELTA_HEAD]
    const float *rates, *dt_bias; // for each value head: ssm_a, which is negative, and ssm_dt.bias
    const float *norm;
} DeltaWeights;

// The norms are RMSNorm weights. One that the architecture lacks is NULL.
typedef struct {
    Mixer mixer;
    int slot; // its place among the layers of that kind: in the KV cache, or in the recurrent state
    const float *attn_norm;
    const float *q_norm, *k_norm, *attn_sub_norm;
    Matrix q, k, v;
    DeltaWeights delta;
    Matrix output; // of either mixer
    const float *ffn_norm, *ffn_sub_norm;
    Matrix gate, up, down;
} Layer;

// A matrix whose tensor has been found and checked, but not yet rearranged.
typedef struct {
    Matrix *matrix;
    const GgufTensor *tensor;
    Use use;
    int layer;   // -1 for the embedding and the LM head
    float scale; // from a tensor of its own, in older BitNet files; otherwise 1
    InputTransform input;
} MatrixSource;

// The first of the multi-token prediction (MTP) layers that a file may end in. It guesses the token
// after the next one, for speculative decoding, and never changes a result.
typedef struct {
    bool is_loaded;
    Error fault; // why the file's layer is left out; empty if it is not, or if there is none
    const float *embedding_norm, *hidden_norm; // of its two inputs
    Matrix join;                               // eh_proj: from both inputs to its residual stream
    Layer layer;
    const float *output_norm;
    int source_count; // these follow the model's own sources
    Arena weights;
} DraftLayer;

typedef struct {
    File file;
    Gguf gguf;

    const Architecture *architecture;
    Config config;
    Rope rope;
    Rotations rotations;
    bool gives_vectors; // it is an embedding model, whose result is its final hidden states
    const Matrix
        *embedding; // own_embedding or lm_head. If it has input.signs, its rows are rotated
    Matrix own_embedding;
    Layer *layers;
    int mtp_layers; // at the end of the file
    DraftLayer draft;
    const float *output_norm;
    Matrix lm_head;        // one row for each token
    MatrixSource *sources; // one for each Matrix above, and then the draft layer's
    int source_count;
    Arena arena; // the layers, the norms and other small arrays

    // model_load_matrices sets these.
    int widest;              // the most columns in any matrix
    uint64_t bytes_in_place; // of matrices that keep the order of the file
    Arena weights;           // the rearranged matrices
    double attention_share;  // what each earlier token adds to a token's prefill time, roughly
} Model;

// Opening takes these three calls. Whether or not they succeed, call model_close afterwards.
//
// Parses the GGUF header of `file`, which the caller has opened in a zeroed model.
bool model_parse(Model *model, Error *error);
// Reads the hyperparameters and the norms, and finds and checks every matrix.
bool model_read(Model *model, Error *error);
// Rearranges the matrices into model->weights. With weights.counts_only, it only finds the memory
// that they would take, and can then be called again; see Loader.
bool model_load_matrices(Model *model, Pool *pool, Progress progress, Error *error);
// Optional, after those: rearranges the draft layer's matrices into draft.weights, if that takes no
// more than `room` bytes. It only counts them if model->weights does. It cannot fail, but may leave
// the layer out and say why in draft.fault.
void model_load_draft_layer(Model *model, Pool *pool, uint64_t room);
void model_close(Model *model);

// The parts of model_read.
bool is_in_mtp_layer(const Model *model, Text tensor_name);
bool model_read_tensors(Model *model, Error *error);
bool rope_load(Rope *rope, const Gguf *gguf, const char *architecture, int head_dim, int context,
               Error *error);
bool rotations_load(Model *model, Error *error);
// If the tensor is rotated, sets the input's block and signs. Tensors of one width share those.
bool rotations_find(Model *model, const GgufTensor *tensor, InputTransform *input, Error *error);

// Writes the cosines of all pairs, then their sines, each times the magnitude.
void rope_angles(const Rope *rope, int position, float *angles);

#endif
