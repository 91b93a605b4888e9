// Writes a GGUF file with the shapes, tensor types and keys of a published model, but random
// weights and a made-up vocabulary, so that tests and benchmarks need no download.
//
// The bytes are the same on every little-endian machine: random values are integers, and the few
// float operations on them are exactly rounded and cannot be fused.
#define _POSIX_C_SOURCE 200809L
#include "gguf.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { PTQ1_0 = 143 };

typedef enum {
    HEAD_TIED,
    HEAD_COPY, // output.weight repeats the embedding
    HEAD_SEPARATE,
} Head;

// The gated delta-net layers of qwen35.
typedef struct {
    int key_heads, value_heads;
    int interval;       // every so many layers have full attention instead
    uint32_t gate_type; // of ssm_alpha and ssm_beta
} DeltaNet;

typedef struct {
    const char *name, *architecture, *title;
    uint32_t weight_type, embedding_type;
    Head head;
    int layers, width, ffn_width, heads, kv_heads, head_size, context;
    float rope_base;
    int tokens, special_tokens, merges;
    int hadamard_block; // 0 if the weights are not rotated
    DeltaNet delta_net;
} Model;

// clang-format off
static const Model models[] = {
    {"bitnet-2b",      "bitnet-b1.58", "bitnet2b",      TENSOR_I2_S, TENSOR_F16,  HEAD_TIED,
     30, 2560,  6912, 20, 5, 128,  4096, 5e5f, 128256, 256, 280147,    0, {0}},
    {"bitnet-2b-old",  "bitnet-25",    "bitnet2b_2501", TENSOR_I2_S, TENSOR_F16,  HEAD_COPY,
     30, 2560,  6912, 20, 5, 128,  4096, 5e5f, 128256, 256, 280147,    0, {0}},
    {"bonsai-1.7b",    "qwen3",        "Bonsai-1.7B",   TENSOR_Q1_0, TENSOR_Q1_0, HEAD_TIED,
     28, 2048,  6144, 16, 8, 128, 32768, 1e6f, 151669,  26, 151387,    0, {0}},
    {"bonsai-4b",      "qwen3",        "Bonsai-4B",     TENSOR_Q1_0, TENSOR_Q1_0, HEAD_TIED,
     36, 2560,  9728, 32, 8, 128, 32768, 5e6f, 151669,  26, 151387,    0, {0}},
    {"bonsai-8b",      "qwen3",        "Bonsai-8B",     TENSOR_Q1_0, TENSOR_Q1_0, HEAD_SEPARATE,
     36, 4096, 12288, 32, 8, 128, 65536, 1e6f, 151669,  26, 151387,    0, {0}},
    {"ternary-bonsai-1.7b", "qwen3",   "Ternary-Bonsai-1.7B", TENSOR_PQ2_0, TENSOR_PQ2_0, HEAD_TIED,
     28, 2048,  6144, 16, 8, 128, 32768, 1e6f, 151669,  26, 151387,    0, {0}},
    {"bonsai-27b",     "qwen35",       "Bonsai-27B",    TENSOR_Q1_0, TENSOR_Q1_0, HEAD_SEPARATE,
     64, 5120, 17408, 24, 4, 256, 262144, 1e7f, 248320, 276, 247587,    0, {16, 48, 4, TENSOR_Q1_0}},
    {"bonsai2-2b",     "qwen35",       "Ternary-Bonsai-2-2B", PTQ1_0, PTQ1_0, HEAD_TIED,
     24, 2048,  6144,  8, 2, 256, 262144, 1e7f, 248320, 276, 247587,  512, {16, 16, 4, TENSOR_F32}},
    {"bonsai2-4b",     "qwen35",       "Ternary-Bonsai-2-4B", PTQ1_0, PTQ1_0, HEAD_TIED,
     32, 2560,  9216, 16, 4, 256, 262144, 1e7f, 248320, 276, 247587,  512, {16, 32, 4, TENSOR_F32}},
    {"bonsai2-9b",     "qwen35",       "Ternary-Bonsai-2-9B", PTQ1_0, PTQ1_0, HEAD_SEPARATE,
     32, 4096, 12288, 16, 4, 256, 262144, 1e7f, 248320, 276, 247587, 4096, {16, 32, 4, TENSOR_F32}},
    {"bonsai2-27b",    "qwen35",       "Hf",            PTQ1_0, PTQ1_0, HEAD_SEPARATE,
     64, 5120, 17408, 24, 4, 256, 262144, 1e7f, 248320, 276, 247587, 1024, {16, 48, 4, TENSOR_BF16}},
    {"tiny-bitnet-25", "bitnet-25",    "tiny",          TENSOR_I2_S, TENSOR_F16,  HEAD_COPY,
      2,  256,   640,  4, 2,  64,  4096, 5e5f,    608,  16,    336,    0, {0}},
    {"tiny-bonsai",    "qwen3",        "tiny",          TENSOR_Q1_0, TENSOR_Q1_0, HEAD_SEPARATE,
      2,  256,   640, 12, 4,  32,  4096, 1e6f,    613,  26,    331,    0, {0}},
    {"tiniest",        "qwen3",        "tiny",          TENSOR_Q1_0, TENSOR_Q1_0, HEAD_TIED,
      1,  128,   128,  8, 1,  16,  4096, 1e6f,    287,  26,      5,    0, {0}},
    {"tiny-float",     "qwen3",        "tiny",          TENSOR_F16,  TENSOR_F32,  HEAD_TIED,
      2,  128,   384,  4, 2,  64,  4096, 1e6f,    613,  26,    331,    0, {0}},
    {"tiny-qwen35",    "qwen35",       "tiny",          PTQ1_0, PTQ1_0, HEAD_SEPARATE,
      5,  256,   768,  4, 2, 128,  8192, 1e7f,    640,  53,    331,    0, {2, 6, 4, TENSOR_BF16}},
    {"tiny-bonsai2",   "qwen35",       "tiny",          PTQ1_0, PTQ1_0, HEAD_TIED,
      5,  256,   768,  4, 2, 128,  8192, 1e7f,    640,  53,    331,  256, {2, 6, 4, TENSOR_F32}},
    {"tiniest-bonsai2", "qwen35",      "tiny",          PTQ1_0, PTQ1_0, HEAD_TIED,
      2,  128,   128,  2, 1,  64,  8192, 1e7f,    287,  26,      5,  128, {2, 4, 2, TENSOR_F32}},
    {"tiny-rotated-qwen3", "qwen3",    "tiny",          PTQ1_0, PTQ1_0, HEAD_TIED,
      2,  256,   640,  6, 2,  64,  4096, 1e6f,    613,  26,    331,  128, {0}},
};

// The special tokens come last in a vocabulary, in this order. The gaps are reserved tokens.
static const char *const llama_specials[256] = {
    "<|begin_of_text|>", "<|end_of_text|>", [6] = "<|start_header_id|>", "<|end_header_id|>",
    [9] = "<|eot_id|>"};
static const char *const qwen_specials[] = {
    "<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|object_ref_start|>", "<|object_ref_end|>",
    "<|box_start|>", "<|box_end|>", "<|quad_start|>", "<|quad_end|>", "<|vision_start|>",
    "<|vision_end|>", "<|vision_pad|>", "<|image_pad|>", "<|video_pad|>", "<tool_call>",
    "</tool_call>", "<|fim_prefix|>", "<|fim_middle|>", "<|fim_suffix|>", "<|fim_pad|>",
    "<|repo_name|>", "<|file_sep|>", "<tool_response>", "</tool_response>", "<think>", "</think>"};
// clang-format on

// Like the published file's template, this is not the format that BitNet was trained on.
static const char bitnet_template[] =
    "{% for m in messages %}{% if m.role == 'user' %}Human: {{ m.content }}\n\nBITNETAssistant: "
    "{% else %}{{ m.content }}{% endif %}{{ eos_token }}{% endfor %}";
static const char qwen_template[] =
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n\n</think>\n\n{% endif %}";

enum {
    ALIGNMENT = 32,
    MAX_NAME = 64,
    MAX_TENSORS = 1024,
    MAX_COLUMNS = 32768,
    STATE_SIZE = 128,
    CONVOLUTION_TAPS = 4,
    TOKEN_NORMAL = 1,
    TOKEN_CONTROL = 3,
    TOKEN_USER = 4,
    TOKEN_UNUSED = 5,
};

typedef struct {
    char name[MAX_NAME];
    uint32_t type;
    int columns, rows; // one row makes it a norm's weights
    float size;        // the root mean square of the values
    uint64_t seed;
    float (*draw)(float size); // makes one value of an F32 or BF16 tensor
    bool is_rotated;
} Tensor;

static const Model *model;
static bool is_bitnet, is_qwen35, has_draft_layer;
static Tensor tensors[MAX_TENSORS];
static uint64_t tensor_count, key_count, random_state;
static FILE *file;
static char part_path[4096];

// Output

static void check_write(bool succeeded) {
    if (succeeded)
        return;
    fprintf(stderr, "random-model: cannot write %s: %s\n", part_path, strerror(errno));
    if (file)
        remove(part_path);
    exit(1);
}

static void put(const void *data, size_t size) {
    check_write(fwrite(data, 1, size, file) == size);
}

static void put_uint(uint64_t value, size_t size) {
    put(&value, size);
}

static void put_text(const char *text) {
    put_uint(strlen(text), 8);
    put(text, strlen(text));
}

static void pad_after(uint64_t size) {
    put((char[ALIGNMENT]){0}, ROUND_UP(size, ALIGNMENT) - size);
}

// A name that starts with a dot belongs to the architecture.
static void put_key(const char *name, GgufType type) {
    char full_name[MAX_NAME];
    snprintf(full_name, sizeof full_name, "%s%s", *name == '.' ? model->architecture : "", name);
    put_text(full_name);
    put_uint(type, 4);
    key_count++;
}

static void key_int(const char *name, int value) {
    put_key(name, GGUF_U32);
    put_uint(value, 4);
}

static void key_bool(const char *name, bool value) {
    put_key(name, GGUF_BOOL);
    put_uint(value, 1);
}

static void key_float(const char *name, float value) {
    put_key(name, GGUF_F32);
    put(&value, 4);
}

static void key_text(const char *name, const char *value) {
    put_key(name, GGUF_STRING);
    put_text(value);
}

static void key_array(const char *name, GgufType type, int count) {
    put_key(name, GGUF_ARRAY);
    put_uint(type, 4);
    put_uint(count, 8);
}

// The vocabulary: 256 bytes, then the shortest words of spaces and letters, then special tokens

// Writes a character below U+0800 as UTF-8 and returns the end.
static char *spell(char *out, int character) {
    if (character >= 0x80)
        *out++ = (char)(0xc0 | character >> 6);
    *out++ = (char)(character < 0x80 ? character : 0x80 | (character & 0x3f));
    return out;
}

// In GPT-2's order: the printable bytes, then the stand-ins for the others.
static void put_byte_token(int id) {
    char text[3] = {0};
    spell(text, id < 94 ? '!' + id : id < 106 ? 0xa1 + id - 94 : 0xae + id - 106);
    put_text(text);
}

// Word 0 is two spaces, and shorter words come first, so both halves of any word are tokens.
// With a cut, it is written as the merge whose right half has that many letters, if there is one.
static bool put_word(int word, int cut) {
    int letters[8], length = 0;
    for (int n = word + 28; n > 0; n = (n - 1) / 27)
        letters[length++] = (n - 1) % 27;
    if (cut >= length)
        return false;
    char text[20] = {0}, *end = text;
    while (length-- > 0) {
        end = spell(end, letters[length] ? 'a' + letters[length] - 1 : 0x100 + ' ');
        if (cut > 0 && length == cut)
            *end++ = ' ';
    }
    put_text(text);
    return true;
}

static int special_token_type(size_t i) {
    if (is_bitnet)
        return TOKEN_CONTROL;
    if (i >= COUNT(qwen_specials))
        return TOKEN_UNUSED;
    return qwen_specials[i][1] == '|' ? TOKEN_CONTROL : TOKEN_USER;
}

static void put_special_tokens(void) {
    const char *const *specials = is_bitnet ? llama_specials : qwen_specials;
    for (int i = 0, reserved = 0; i < model->special_tokens; i++) {
        const char *text = special_token_type(i) == TOKEN_UNUSED ? NULL : specials[i];
        char spare[MAX_NAME];
        if (!text)
            snprintf(spare, sizeof spare, "<|reserved_special_token_%d|>", reserved++);
        put_text(text ? text : spare);
    }
}

static void put_vocabulary(int first_special) {
    int words = first_special - 256;
    key_array("tokenizer.ggml.tokens", GGUF_STRING, model->tokens);
    for (int id = 0; id < 256; id++)
        put_byte_token(id);
    for (int word = 0; word < words; word++)
        put_word(word, 0);
    put_special_tokens();

    if (is_bitnet) {
        key_array("tokenizer.ggml.scores", GGUF_F32, model->tokens);
        for (int id = 0; id < model->tokens; id++)
            put_uint(0, 4);
    }
    key_array("tokenizer.ggml.token_type", GGUF_I32, model->tokens);
    for (int id = 0; id < first_special; id++)
        put_uint(TOKEN_NORMAL, 4);
    for (int i = 0; i < model->special_tokens; i++)
        put_uint(special_token_type(i), 4);

    // Llama 3 has more merges than tokens: most tokens can be joined in several ways.
    key_array("tokenizer.ggml.merges", GGUF_STRING, model->merges);
    for (int i = 0, merges = 0; merges < model->merges; i++)
        merges += put_word(i % words, 1 + i / words);
}

// Keys

static void put_qwen35_keys(void) {
    const DeltaNet *net = &model->delta_net;
    int rotated = model->head_size / 4, pairs = rotated / 2;
    key_int(".rope.dimension_count", rotated);
    key_array(".rope.dimension_sections", GGUF_I32, 4);
    put((int32_t[]){(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0}, 16);
    key_int(".full_attention_interval", net->interval);
    key_int(".ssm.conv_kernel", CONVOLUTION_TAPS);
    key_int(".ssm.state_size", STATE_SIZE);
    key_int(".ssm.group_count", net->key_heads);
    key_int(".ssm.time_step_rank", net->value_heads);
    key_int(".ssm.inner_size", net->value_heads * STATE_SIZE);
    if (has_draft_layer)
        key_int(".nextn_predict_layers", 1);
    key_text("general.type", "model");
    key_float("general.sampling.temp", 1);
    key_float("general.sampling.top_p", 0.95f);
    key_int("general.sampling.top_k", 20);
    key_float("general.sampling.min_p", 0);
    key_float("general.sampling.penalty_repeat", 1);
}

// 40 is I2_S to bitnet.cpp and Q1_0 to llama.cpp.
static int file_type(void) {
    switch (model->weight_type) {
    case TENSOR_F16:
        return 1;
    case TENSOR_Q2_0:
        return 41;
    case TENSOR_PQ2_0:
        return is_qwen35 ? 141 : 40;
    case PTQ1_0:
        return 143;
    default:
        return 40;
    }
}

static void put_model_keys(void) {
    key_text("general.architecture", model->architecture);
    key_text("general.name", model->title);
    if (is_bitnet)
        key_int(".vocab_size", model->tokens);
    key_int(".context_length", model->context);
    key_int(".embedding_length", model->width);
    key_int(".block_count", model->layers + has_draft_layer);
    key_int(".feed_forward_length", model->ffn_width);
    if (is_bitnet)
        key_int(".rope.dimension_count", model->head_size);
    key_int(".attention.head_count", model->heads);
    key_int(".attention.head_count_kv", model->kv_heads);
    key_bool("tokenizer.ggml.add_bos_token", is_bitnet);
    key_float(".attention.layer_norm_rms_epsilon", is_bitnet ? 1e-5f : 1e-6f);
    key_float(".rope.freq_base", model->rope_base);
    if (!is_bitnet) {
        key_int(".attention.key_length", model->head_size);
        key_int(".attention.value_length", model->head_size);
    }
    if (is_qwen35) {
        put_qwen35_keys();
    } else if (!is_bitnet) {
        key_text(".rope.scaling.type", "yarn");
        key_float(".rope.scaling.factor", 4);
        key_int(".rope.scaling.original_context_length", model->context / 4);
    }
    key_int("general.file_type", file_type());
}

// The published BitNet file names no pre-tokenizer, and an end token that the model does not use.
static void put_tokenizer_keys(void) {
    int first_special = model->tokens - model->special_tokens;
    key_text("tokenizer.ggml.model", "gpt2");
    if (!is_bitnet)
        key_text("tokenizer.ggml.pre", is_qwen35 ? "qwen35" : "qwen2");
    put_vocabulary(first_special);
    if (is_bitnet || is_qwen35)
        key_int("tokenizer.ggml.bos_token_id", first_special);
    key_int("tokenizer.ggml.eos_token_id", first_special + (is_bitnet ? 1 : 2));
    key_int("tokenizer.ggml.padding_token_id", first_special + (is_bitnet ? 1 : 0));
    key_text("tokenizer.chat_template", is_bitnet ? bitnet_template : qwen_template);
}

// Random values

static uint64_t random_bits(void) {
    return next_random(&random_state);
}

// Within a quarter of `size`.
static float random_near(float size) {
    return size * ((float)(768 + (int)(random_bits() % 513)) / 1024);
}

// Twelve uniform values add up to nearly a Gaussian of variance 1.
static float random_gaussian(float size) {
    int sum = -6 * 65535;
    for (int i = 0; i < 12; i++)
        sum += (int)(random_bits() >> 48);
    return size * ((float)sum / 65536);
}

// A rate of decay: some heads forget at once, and others over thousands of tokens.
static float random_decay(float size) {
    float fastest = random_near(size);
    return -fastest / (float)(1 << random_bits() % 14);
}

// The list of tensors

// Seeded by name, so that the two BitNet files hold the same model.
static uint64_t seed_of(const char *name) {
    uint64_t hash = 0xcbf29ce484222325; // FNV-1a
    while (*name)
        hash = (hash ^ (uint8_t)*name++) * 0x100000001b3;
    return hash;
}

// `gain` is the size of an output when the inputs have size 1. Layer -1 means none.
static Tensor *add(int layer, const char *name, uint32_t type, int columns, int rows, float gain) {
    Tensor *tensor = &tensors[tensor_count++];
    *tensor = (Tensor){.type = type, .columns = columns, .rows = rows};
    tensor->size = rows == 1 ? gain : gain / sqrtf(columns);
    tensor->draw = rows == 1 ? random_near : random_gaussian;
    if (layer < 0)
        snprintf(tensor->name, MAX_NAME, "%s.weight", name);
    else
        snprintf(tensor->name, MAX_NAME, "blk.%d.%s.weight", layer, name);
    tensor->seed = seed_of(tensor->name);
    return tensor;
}

// As in published files, a draft layer's matrices are Q4_0, and can be listed as rotated.
static void add_projection(int layer, const char *name, int columns, int rows, float gain) {
    uint32_t type = layer < model->layers ? model->weight_type : TENSOR_Q4_0;
    add(layer, name, type, columns, rows, gain)->is_rotated = true;
}

// The layers must outweigh the embedding, or a tied head would always repeat its input.
static float ffn_gain(void) {
    return 16 / sqrtf(model->layers);
}

// Attention averages over positions. If it were strong or flat, all of them would look alike.
static float mixer_gain(int layer) {
    return layer == 0 ? 1 / sqrtf(model->width) : ffn_gain() / 3;
}

static void add_attention(int layer) {
    int width = model->width;
    int q_width = model->heads * model->head_size, kv_width = model->kv_heads * model->head_size;
    float query_gain = 2;
    add_projection(layer, "attn_q", width, is_qwen35 ? 2 * q_width : q_width, query_gain);
    add_projection(layer, "attn_k", width, kv_width, 1);
    add_projection(layer, "attn_v", width, kv_width, 1);
    if (is_bitnet) {
        add(layer, "attn_sub_norm", TENSOR_F32, q_width, 1, 1);
    } else {
        add(layer, "attn_q_norm", TENSOR_F32, model->head_size, 1, query_gain);
        add(layer, "attn_k_norm", TENSOR_F32, model->head_size, 1, 1);
    }
    add_projection(layer, "attn_output", q_width, width, mixer_gain(layer));
}

// One value for each value head, under a name that does not end in ".weight".
static void add_head_values(int layer, const char *name, float (*draw)(float), float size) {
    Tensor *tensor = add(layer, name, TENSOR_F32, model->delta_net.value_heads, 1, size);
    *strrchr(tensor->name, '.') = '\0';
    tensor->draw = draw;
}

static void add_delta_net(int layer) {
    const DeltaNet *net = &model->delta_net;
    int width = model->width, value_width = net->value_heads * STATE_SIZE;
    int channels = 2 * net->key_heads * STATE_SIZE + value_width;
    add_projection(layer, "attn_qkv", width, channels, 1);
    add_projection(layer, "attn_gate", width, value_width, 1);
    add(layer, "ssm_alpha", net->gate_type, width, net->value_heads, 1);
    add(layer, "ssm_beta", net->gate_type, width, net->value_heads, 2);
    add(layer, "ssm_conv1d", TENSOR_F32, CONVOLUTION_TAPS, channels, 1);
    add_head_values(layer, "ssm_a", random_decay, 8);
    add_head_values(layer, "ssm_dt.bias", random_gaussian, 1);
    add(layer, "ssm_norm", TENSOR_F32, STATE_SIZE, 1, 1);
    add_projection(layer, "ssm_out", value_width, width, 2 * mixer_gain(layer));
}

static void add_layer(int layer) {
    int width = model->width, ffn_width = model->ffn_width;
    add(layer, "attn_norm", TENSOR_F32, width, 1, 1);
    if (is_qwen35 && layer < model->layers && (layer + 1) % model->delta_net.interval != 0)
        add_delta_net(layer);
    else
        add_attention(layer);
    add(layer, is_qwen35 ? "post_attention_norm" : "ffn_norm", TENSOR_F32, width, 1, 1);
    add_projection(layer, "ffn_gate", width, ffn_width, 1);
    add_projection(layer, "ffn_up", width, ffn_width, 1);
    if (is_bitnet)
        add(layer, "ffn_sub_norm", TENSOR_F32, ffn_width, 1, 1);
    add_projection(layer, "ffn_down", ffn_width, width, ffn_gain());
}

static void add_draft_layer(int layer) {
    add_layer(layer);
    add(layer, "nextn.eh_proj", TENSOR_Q4_0, 2 * model->width, model->width, 1);
    add(layer, "nextn.enorm", TENSOR_F32, model->width, 1, 1);
    add(layer, "nextn.hnorm", TENSOR_F32, model->width, 1, 1);
    add(layer, "nextn.shared_head_norm", TENSOR_F32, model->width, 1, 1);
}

static Tensor *add_token_matrix(const char *name) {
    float logit_deviation = 2.5f;
    return add(-1, name, model->embedding_type, model->width, model->tokens, logit_deviation);
}

static void add_tensors(void) {
    if (model->head == HEAD_COPY)
        add_token_matrix("output")->seed = seed_of("token_embd.weight");
    if (model->head == HEAD_SEPARATE)
        add_token_matrix("output")->is_rotated = true;
    add_token_matrix("token_embd");
    for (int layer = 0; layer < model->layers; layer++)
        add_layer(layer);
    if (has_draft_layer)
        add_draft_layer(model->layers);
    add(-1, "output_norm", TENSOR_F32, model->width, 1, 1);
}

static uint64_t tensor_bytes(const Tensor *tensor) {
    uint64_t count = (uint64_t)tensor->columns * tensor->rows;
    switch (tensor->type) {
    case TENSOR_I2_S:
        return count / 4 + 32;
    case TENSOR_Q1_0:
        return count / 128 * 18;
    case TENSOR_PQ2_0:
        return count / 128 * 34;
    case TENSOR_Q2_0:
        return count / 64 * 18;
    case PTQ1_0:
        return count / 128 * 28;
    case TENSOR_Q4_0:
        return count / 32 * 18;
    default:
        return count * (tensor->type == TENSOR_F32 ? 4 : 2);
    }
}

static void put_tensor_list(void) {
    uint64_t offset = 0;
    for (const Tensor *tensor = tensors; tensor < tensors + tensor_count; tensor++) {
        put_text(tensor->name);
        put_uint(tensor->rows > 1 ? 2 : 1, 4);
        put_uint(tensor->columns, 8);
        if (tensor->rows > 1)
            put_uint(tensor->rows, 8);
        // The first Ternary Bonsai files give PQ2_0 the id of Q2_0.
        bool has_old_id = tensor->type == TENSOR_PQ2_0 && !is_qwen35;
        put_uint(has_old_id ? TENSOR_Q2_0 : tensor->type, 4);
        put_uint(offset, 8);
        offset += ROUND_UP(tensor_bytes(tensor), ALIGNMENT);
    }
}

// Hadamard rotations. Random weights are as good rotated as not, so only the keys differ.

static void put_signs(void) {
    bool is_used[MAX_COLUMNS + 1] = {0};
    int count = 0, total = 0;
    for (const Tensor *tensor = tensors; tensor < tensors + tensor_count; tensor++) {
        if (tensor->is_rotated && !is_used[tensor->columns]) {
            is_used[tensor->columns] = true;
            count++;
            total += tensor->columns;
        }
    }
    key_text("prism.hadamard.sign_mode", "explicit");
    key_array("prism.hadamard.sign_widths", GGUF_I32, count);
    for (int width = 0; width <= MAX_COLUMNS; width++)
        if (is_used[width])
            put_uint(width, 4);
    key_array("prism.hadamard.sign_values", GGUF_I32, total);
    random_state = seed_of("signs");
    for (int i = 0; i < total; i++)
        put_uint(random_bits() >> 63 ? 1 : UINT32_MAX, 4);
}

static void put_rotation_keys(void) {
    bool is_tied = model->head == HEAD_TIED;
    key_int("prism.hadamard.version", is_tied ? 2 : 1);
    key_int("prism.hadamard.block_size", model->hadamard_block);
    key_text("prism.hadamard.transform", "normalized-sylvester-walsh-hadamard");
    key_text("prism.hadamard.axis", "input-last-dimension");
    put_signs();
    int count = 0;
    for (uint64_t i = 0; i < tensor_count; i++)
        count += tensors[i].is_rotated;
    key_array("prism.hadamard.weight_names", GGUF_STRING, count);
    for (uint64_t i = 0; i < tensor_count; i++)
        if (tensors[i].is_rotated)
            put_text(tensors[i].name);
    key_array("prism.hadamard.inverse_weight_names", GGUF_STRING, 1);
    put_text("token_embd.weight");
    if (is_tied)
        key_bool("prism.hadamard.tied_output", true);
    if (model->delta_net.value_heads > model->delta_net.key_heads)
        key_bool("prism.hadamard.gdn_v_grouped", true);
}

// Weights

// Cuts off the low bits. The value must be in range.
static uint16_t to_half(float value) {
    uint32_t bits;
    memcpy(&bits, &value, 4);
    uint32_t size = fabsf(value) < 0x1p-14f ? (uint32_t)(fabsf(value) * 0x1p24f)
                                            : ((bits & 0x7fffffff) >> 13) - ((127 - 15) << 10);
    return (uint16_t)((bits >> 16 & 0x8000) | size);
}

// BF16 is the upper half of F32.
static void put_floats(const Tensor *tensor) {
    size_t size = tensor->type == TENSOR_BF16 ? 2 : 4;
    for (int i = 0; i < tensor->columns * tensor->rows; i++) {
        float value = tensor->draw(tensor->size);
        put((char *)&value + 4 - size, size);
    }
}

// Picks from a table for speed. The table is symmetric, so that the rows share no mean.
static void put_f16(const Tensor *tensor) {
    static uint16_t table[65536], row[MAX_COLUMNS];
    for (int i = 0; i < 65536; i += 2) {
        table[i] = to_half(random_gaussian(tensor->size));
        table[i + 1] = table[i] ^ 0x8000;
    }
    for (int r = 0; r < tensor->rows; r++) {
        for (int i = 0; i < tensor->columns; i += 4) {
            uint64_t bits = random_bits();
            for (int j = 0; j < 4; j++)
                row[i + j] = table[bits >> 16 * j & 0xffff];
        }
        put(row, tensor->columns * sizeof *row);
    }
}

// A code is the sum of two random bits, so half of the weights are zero and none has code 3.
static uint64_t random_codes(void) {
    uint64_t bits = random_bits(), low_bits = 0x5555555555555555;
    return (bits & low_bits) + (bits >> 1 & low_bits);
}

static void put_i2_s(const Tensor *tensor) {
    uint64_t row[MAX_COLUMNS / 32];
    for (int r = 0; r < tensor->rows; r++) {
        for (int i = 0; i < tensor->columns / 32; i++)
            row[i] = random_codes();
        put(row, tensor->columns / 4);
    }
    put((float[8]){random_near(tensor->size * sqrtf(2))}, 32);
}

// A block of Q1_0 or Q4_0 is a scale and 128 bits, all of whose values are valid.
static void put_scaled_bits(const Tensor *tensor, int block_size, float scale) {
    uint8_t row[MAX_COLUMNS / 32][18];
    for (int r = 0; r < tensor->rows; r++) {
        for (int block = 0; block < tensor->columns / block_size; block++) {
            memcpy(row[block], &(uint16_t){to_half(random_near(scale))}, 2);
            memcpy(row[block] + 2, &(uint64_t){random_bits()}, 8);
            memcpy(row[block] + 10, &(uint64_t){random_bits()}, 8);
        }
        put(row, tensor->columns / block_size * sizeof *row);
    }
}

// Each byte holds `digits` weights, `bytes` apart, as a base-3 fraction that is rounded up.
static uint8_t *pack_base_3(uint8_t *out, const uint8_t *weights, int bytes, int digits) {
    for (int i = 0; i < bytes; i++) {
        int number = 0;
        for (int k = 0; k < 5; k++)
            number = 3 * number + (k < digits ? weights[k * bytes + i] : 0);
        *out++ = (uint8_t)((number * 256 + 242) / 243);
    }
    return out;
}

static uint8_t *append(uint8_t *out, const void *data, size_t size) {
    memcpy(out, data, size);
    return out + size;
}

// Packs 128 two-bit codes and their scale, and returns the end.
static uint8_t *pack_ternary(uint8_t *out, uint32_t type, const uint8_t *codes, uint16_t scale) {
    if (type == TENSOR_PQ2_0)
        return append(append(out, &scale, 2), codes, 32);
    if (type == TENSOR_Q2_0) {
        out = append(append(out, &scale, 2), codes, 16);
        return append(append(out, &scale, 2), codes + 16, 16);
    }
    uint8_t weights[128];
    for (int i = 0; i < 32; i++)
        for (int j = 0; j < 4; j++)
            weights[4 * i + j] = codes[i] >> 2 * j & 3;
    out = pack_base_3(out, weights, 16, 5);
    out = pack_base_3(out, weights + 80, 8, 5);
    out = pack_base_3(out, weights + 120, 2, 4);
    return append(out, &scale, 2);
}

// PTQ1_0, PQ2_0 and Q2_0 get the same weights.
static void put_ternary(const Tensor *tensor) {
    uint8_t row[MAX_COLUMNS / 128 * 36];
    for (int r = 0; r < tensor->rows; r++) {
        uint8_t *end = row;
        for (int block = 0; block < tensor->columns / 128; block++) {
            uint16_t scale = to_half(random_near(tensor->size * sqrtf(2)));
            uint64_t codes[4];
            for (int i = 0; i < 4; i++)
                codes[i] = random_codes();
            end = pack_ternary(end, tensor->type, (const uint8_t *)codes, scale);
        }
        put(row, end - row);
    }
}

static void put_weights(const Tensor *tensor) {
    random_state = tensor->seed;
    if (tensor->type == TENSOR_I2_S)
        put_i2_s(tensor);
    else if (tensor->type == TENSOR_Q1_0)
        put_scaled_bits(tensor, 128, tensor->size);
    else if (tensor->type == TENSOR_Q4_0)
        put_scaled_bits(tensor, 32, tensor->size / 4);
    else if (tensor->type == TENSOR_F32 || tensor->type == TENSOR_BF16)
        put_floats(tensor);
    else if (tensor->type == TENSOR_F16)
        put_f16(tensor);
    else
        put_ternary(tensor);
    pad_after(tensor_bytes(tensor));
}

// The file

static void put_header(void) {
    put("GGUF", 4);
    put_uint(3, 4);
    put_uint(tensor_count, 8);
    put_uint(key_count, 8);
}

static void write_model(const char *path) {
    static char buffer[1 << 20];
    is_bitnet = model->weight_type == TENSOR_I2_S;
    is_qwen35 = model->delta_net.interval > 0;
    add_tensors();
    snprintf(part_path, sizeof part_path, "%s.part", path);
    file = fopen(part_path, "wb");
    check_write(file);
    setvbuf(file, buffer, _IOFBF, sizeof buffer);

    put_header();
    put_model_keys();
    if (model->hadamard_block)
        put_rotation_keys();
    put_tokenizer_keys();
    key_int("general.quantization_version", 2);
    put_tensor_list();
    pad_after(ftell(file));
    for (uint64_t i = 0; i < tensor_count; i++)
        put_weights(&tensors[i]);
    check_write(fseek(file, 0, SEEK_SET) == 0);
    put_header(); // again, now that the keys are counted
    check_write(fclose(file) == 0 && rename(part_path, path) == 0);
}

static bool take(const char **text, const char *start) {
    size_t length = strlen(start);
    if (strncmp(*text, start, length) != 0)
        return false;
    *text += length;
    return true;
}

// Returns false unless `name` is that of `shape`, with endings that suit it.
static bool choose(const Model *shape, const char *name) {
    static const struct {
        const char *ending;
        uint32_t type;
    } packings[] = {{"-q1_0", TENSOR_Q1_0}, {"-q2_0", TENSOR_Q2_0}, {"-pq2_0", TENSOR_PQ2_0}};
    static Model chosen;
    if (!take(&name, shape->name))
        return false;
    chosen = *shape;
    if (shape->head == HEAD_TIED && take(&name, "-untied"))
        chosen.head = HEAD_SEPARATE;
    has_draft_layer = shape->delta_net.interval > 0 && take(&name, "-mtp");
    for (size_t i = 0; i < COUNT(packings); i++)
        if (chosen.weight_type == PTQ1_0 && take(&name, packings[i].ending))
            chosen.weight_type = chosen.embedding_type = packings[i].type;
    model = *name ? NULL : &chosen;
    return model;
}

int main(int argc, char **argv) {
    for (size_t i = 0; argc == 3 && i < COUNT(models); i++)
        if (choose(&models[i], argv[1]))
            break;
    if (!model) {
        FILE *stream = argc == 1 ? stdout : stderr;
        fprintf(stream, "usage: random-model NAME OUT.gguf, where NAME is one of\n");
        for (size_t i = 0; i < COUNT(models); i++)
            fprintf(stream, "  %s\n", models[i].name);
        fprintf(stream,
                "A name can be followed by these, in this order:\n"
                "-untied gives a tied model an LM head of its own, and version 1 rotations.\n"
                "-mtp gives a qwen35 model a draft layer.\n"
                "-pq2_0 or -q2_0 repacks a PTQ1_0 model. -q1_0 gives it 1-bit weights.\n");
        return argc > 1;
    }
    struct stat status;
    if (stat(argv[2], &status) == 0 && !S_ISREG(status.st_mode)) { // renaming would replace it
        fprintf(stderr, "random-model: %s is not a regular file\n", argv[2]);
        return 1;
    }
    write_model(argv[2]);
    return 0;
}
