// BitNet b1.58 and Bonsai, from the file to the text, in plain C.
//
//     cc -O2 reference.c -lm
//     ./a.out models/demo-bitnet.gguf -p "ROMEO:" -n 100
//
// Both are transformers in the style of Llama, whose matrices hold tiny integers: -1, 0 and +1 in
// BitNet, -1 and +1 in Bonsai. Once its input is rounded to integers too, a matrix product is only
// additions and subtractions. That layer is called BitLinear.
//
// This program is slow, but its logits are those of the fast engine, byte for byte; --logits FILE
// writes the prompt's. Sizes in the comments are BitNet 2B's. docs/internals.md lists the papers.
#include <ctype.h>
#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Compilers may fuse a * b + c into one instruction, which rounds once instead of twice.
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#else
#pragma GCC optimize("fp-contract=off")
#endif
#if defined(__FAST_MATH__) || FLT_EVAL_METHOD == 2
#error "Floats must round as in IEEE 754: no -ffast-math, and on 32-bit x86 -msse2 -mfpmath=sse"
#endif

enum { MAX_WIDTH = 16384, MAX_HEAD_DIM = 128, MAX_CONTEXT = 4096 };

#define REQUIRE(condition, ...)                                                                    \
    ((condition) ? (void)0 : (fprintf(stderr, "error: " __VA_ARGS__), putc('\n', stderr), exit(1)))

// The spare element of zeros ends a string or a list.
static void *allocate(uint64_t count, size_t size) {
    void *memory = count < INT32_MAX ? calloc(count + 1, size) : NULL;
    REQUIRE(memory, "the model is damaged, or too large for the memory");
    return memory;
}

// ---- 1. The file
//
// A GGUF file holds keys (sizes and the vocabulary), a list of tensors, and then their weights.
// Its numbers are little-endian, and this program assumes that the CPU is too.

enum { KEY_FLOAT = 6, KEY_STRING = 8, KEY_ARRAY = 9 };
enum { F32 = 0, F16 = 1, I2_S = 36, Q1_0 = 41 };

typedef struct {
    const char *name, **strings;
    double *numbers;
    uint64_t count; // a single value is an array of one
} Key;

// A matrix has a row for each output, and a column for each input. A vector is one row.
typedef struct {
    const char *name;
    uint64_t type, columns, rows, offset;
    const uint8_t *data;
} Tensor;

static FILE *file;
static Key *keys;
static Tensor *tensors;
static uint64_t tensor_count, data_start;

static void *read_into(void *memory, uint64_t size) {
    REQUIRE(fread(memory, 1, size, file) == size, "the file is cut short or unreadable");
    return memory;
}

static uint64_t read_integer(int size) {
    uint64_t value = 0;
    read_into(&value, size);
    return value;
}

static void *read_bytes(uint64_t size) {
    return read_into(allocate(size, 1), size);
}

static void read_key(Key *key) {
    static const int sizes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8}; // of each type
    key->name = read_bytes(read_integer(8));
    uint64_t outer = read_integer(4), type = outer == KEY_ARRAY ? read_integer(4) : outer;
    REQUIRE(type <= 12 && type != KEY_ARRAY, "a key has an unknown type");
    key->count = outer == KEY_ARRAY ? read_integer(8) : 1;
    key->strings = allocate(key->count, sizeof(char *));
    key->numbers = allocate(key->count, sizeof(double));
    for (uint64_t i = 0; i < key->count; i++) {
        float real;
        key->strings[i] = type == KEY_STRING ? read_bytes(read_integer(8)) : "";
        key->numbers[i] =
            type == KEY_FLOAT ? *(float *)read_into(&real, 4) : (double)read_integer(sizes[type]);
    }
}

// Finds the key "group.name". One that is missing has no values.
static Key find_key(const char *group, const char *name) {
    char full[100];
    snprintf(full, sizeof full, "%s.%s", group, name);
    const Key *key = keys;
    while (key->name && strcmp(key->name, full) != 0)
        key++;
    return *key;
}

static const char *key_string(const char *group, const char *name, const char *fallback) {
    Key key = find_key(group, name);
    return key.count ? key.strings[0] : fallback;
}

static double key_number(const char *group, const char *name, double fallback) {
    Key key = find_key(group, name);
    return key.count ? key.numbers[0] : fallback;
}

static int key_size(const char *group, const char *name, int fallback, int limit) {
    double size = key_number(group, name, fallback);
    REQUIRE(size >= 1 && size <= limit, "key %s must be from 1 to %d", name, limit);
    return (int)size;
}

static void read_gguf(const char *path) {
    file = fopen(path, "rb");
    REQUIRE(file, "cannot read %s", path);
    // The file begins with the letters GGUF and the version.
    REQUIRE(read_integer(8) == 0x346554747, "%s is not a GGUF file of version 3", path);
    tensor_count = read_integer(8);
    uint64_t key_count = read_integer(8);
    keys = allocate(key_count, sizeof *keys);
    for (uint64_t i = 0; i < key_count; i++)
        read_key(&keys[i]);
    tensors = allocate(tensor_count, sizeof *tensors);
    for (Tensor *t = tensors; t < tensors + tensor_count; t++) {
        t->name = read_bytes(read_integer(8));
        uint64_t dimensions = read_integer(4);
        REQUIRE(dimensions == 1 || dimensions == 2, "a tensor is neither a vector nor a matrix");
        t->columns = read_integer(8);
        t->rows = dimensions == 2 ? read_integer(8) : 1;
        t->type = read_integer(4);
        t->offset = read_integer(8);
    }
    uint64_t alignment = key_size("general", "alignment", 32, 1 << 16);
    data_start = (ftell(file) + alignment - 1) / alignment * alignment;
}

// Finds a layer's tensor, or for -1 one outside the layers. Its first use reads the weights.
static const Tensor *tensor(int layer, const char *name, uint64_t rows, uint64_t columns) {
    char full[100];
    if (layer < 0)
        snprintf(full, sizeof full, "%s.weight", name);
    else
        snprintf(full, sizeof full, "blk.%d.%s.weight", layer, name);
    Tensor *t = tensors;
    while (t->name && strcmp(t->name, full) != 0)
        t++;
    REQUIRE(t->name, "tensor %s is missing", full);
    REQUIRE(t->type <= F16 || t->type == I2_S || t->type == Q1_0,
            "tensor %s is not I2_S, Q1_0, F16 or F32", full);
    REQUIRE(t->rows == rows && t->columns == columns && columns % (t->type <= F16 ? 16 : 128) == 0,
            "tensor %s has an unsupported shape", full);
    if (!t->data) {
        uint64_t n = rows * columns, floats = n * (t->type == F16 ? 2 : 4);
        REQUIRE(fseek(file, (long)(data_start + t->offset), SEEK_SET) == 0, "cannot find %s", full);
        t->data = read_bytes(t->type == I2_S   ? n / 4 + 32
                             : t->type == Q1_0 ? n / 128 * 18
                                               : floats);
    }
    return t;
}

static const char *arch;
static bool bitnet;                   // or else Bonsai, which is a Qwen3
static int dim, hidden_dim;           // 2560 and 6912: the widths of x and of the feed-forward
static int heads, kv_heads, head_dim; // 20, 5 and 128
static int layers, context;           // 30 and 4096
static float epsilon;

static void read_sizes(void) {
    arch = key_string("general", "architecture", "");
    bitnet = strcmp(arch, "bitnet-b1.58") == 0 || strcmp(arch, "bitnet-25") == 0;
    REQUIRE(bitnet || strcmp(arch, "qwen3") == 0, "architecture \"%s\" is not supported", arch);
    layers = key_size(arch, "block_count", 0, 64);
    dim = key_size(arch, "embedding_length", 0, MAX_WIDTH);
    hidden_dim = key_size(arch, "feed_forward_length", 0, MAX_WIDTH);
    heads = key_size(arch, "attention.head_count", 0, MAX_WIDTH / MAX_HEAD_DIM);
    kv_heads = key_size(arch, "attention.head_count_kv", heads, heads);
    head_dim = key_size(arch, "attention.key_length", dim / heads, MAX_HEAD_DIM);
    context = (int)fmin(key_size(arch, "context_length", 0, INT32_MAX), MAX_CONTEXT);
    epsilon = (float)key_number(arch, "attention.layer_norm_rms_epsilon", 0);
    REQUIRE(heads % kv_heads == 0 && head_dim % 16 == 0 && epsilon > 0,
            "the heads' shape or RMSNorm's epsilon is not supported");
    // Each layer has 11 tensors. One more, such as a bias, means a step that this program lacks.
    REQUIRE(tensor_count <= 11U * layers + 3, "the model has tensors that are not supported");
}

// ---- 2. The tokenizer
//
// Byte-pair encoding (BPE): the text is split into words, each word starts as single bytes, and
// neighbours are joined in the order of the file's list of merges. BitNet has the tokenizer of
// Llama 3, and Bonsai that of Qwen. A prompt with a special token in it is refused.

enum { CONTROL = 3, USER_DEFINED = 4 }; // the special tokens, such as <|im_start|> and <think>
enum { LETTER = 1, DIGIT = 2, SPACE = 4, NEWLINE = 8, SYMBOL = 16 };

static Key vocabulary, token_types, merges;
static char spellings[256][3];
static int prompt[MAX_CONTEXT], prompt_size;

static void load_tokenizer(void) {
    const char *split = bitnet ? "llama-bpe" : "qwen2";
    vocabulary = find_key("tokenizer.ggml", "tokens");
    token_types = find_key("tokenizer.ggml", "token_type");
    merges = find_key("tokenizer.ggml", "merges");
    REQUIRE(strcmp(key_string("tokenizer.ggml", "pre", split), split) == 0 && merges.count &&
                token_types.count == vocabulary.count,
            "the tokenizer is not %s", split);
    // Tokens spell each byte as a visible character in UTF-8. Invisible ones move to U+0100 and up.
    for (int byte = 0, moved = 0x100; byte < 256; byte++) {
        int code = byte <= 32 || (byte >= 127 && byte <= 160) || byte == 173 ? moved++ : byte;
        spellings[byte][0] = (char)(code < 128 ? code : 0xc0 | code >> 6);
        spellings[byte][1] = (char)(code < 128 ? 0 : 0x80 | (code & 63));
    }
}

static void print_token(int id) {
    for (const char *at = vocabulary.strings[id]; *at; at++)
        for (int byte = 0; byte < 256; byte++)
            if (strncmp(at, spellings[byte], strlen(spellings[byte])) == 0)
                putchar(byte);
    fflush(stdout);
}

// Appends a token to the prompt. Returns whether the vocabulary has it.
static bool push(const char *token) {
    REQUIRE(prompt_size < context, "the prompt does not fit the context");
    for (int id = 0; id < (int)vocabulary.count; id++)
        if (strcmp(vocabulary.strings[id], token) == 0) {
            prompt[prompt_size++] = id;
            return true;
        }
    return false;
}

// All bytes outside ASCII count as letters here, so the engine may split such text differently.
static int class_of(uint8_t byte) {
    if (isspace(byte))
        return byte == '\n' || byte == '\r' ? NEWLINE : SPACE;
    return isalpha(byte) || byte >= 128 ? LETTER : isdigit(byte) ? DIGIT : SYMBOL;
}

static int skip(const char *text, int at, int classes) {
    while (text[at] && class_of(text[at]) & classes)
        at++;
    return at;
}

// The size of the first word. The models define this by a regular expression, whose alternatives
// are tried here in the same order.
static int word_size(const char *text) {
    static const char *const endings[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"};
    for (int i = 0; i < 7; i++)
        for (int at = 0; tolower((uint8_t)text[at]) == endings[i][at]; at++)
            if (!endings[i][at + 1])
                return at + 1;
    // Letters, with one space or symbol before them.
    int start = class_of(text[0]) & (SPACE | SYMBOL) ? 1 : 0, end = skip(text, start, LETTER);
    if (end > start)
        return end;
    // Up to three digits, or for Qwen only one.
    int digits = skip(text, 0, DIGIT), most = bitnet ? 3 : 1;
    if (digits > 0)
        return digits < most ? digits : most;
    // Symbols, with one space before them and the newlines after them.
    start = text[0] == ' ' ? 1 : 0;
    end = skip(text, start, SYMBOL);
    if (end > start)
        return skip(text, end, NEWLINE);
    // White space up to its last newline, or else all but a space that goes with the next word.
    end = skip(text, 0, SPACE | NEWLINE);
    for (int at = end; at > 0; at--)
        if (class_of(text[at - 1]) == NEWLINE)
            return at;
    return end > 1 && text[end] ? end - 1 : end;
}

// A word is held with spaces around its tokens, as in " t h e ". The first merge that occurs in it,
// such as "h e", loses its space, and the search starts again.
static void encode_word(const char *text, int size) {
    char whole[1024] = "", word[1024] = " ", pair[1024];
    REQUIRE(size <= 300, "a word of the prompt is too long");
    for (int i = 0; i < size; i++) {
        snprintf(strchr(whole, 0), 3, "%.2s", spellings[(uint8_t)text[i]]);
        snprintf(strchr(word, 0), 4, "%.2s ", spellings[(uint8_t)text[i]]);
    }
    if (bitnet && push(whole)) // Llama 3 takes a word that is a token as it is
        return;
    for (uint64_t rank = 0; rank < merges.count;) {
        snprintf(pair, sizeof pair, " %s ", merges.strings[rank++]);
        if (strstr(word, pair)) {
            char *space = strchr(strstr(word, pair) + 1, ' ');
            memmove(space, space + 1, strlen(space));
            rank = 0;
        }
    }
    for (char *token = strtok(word, " "); token; token = strtok(NULL, " "))
        REQUIRE(push(token), "the vocabulary lacks the token %s", token);
}

static void tokenize(const char *text) {
    for (uint64_t id = 0; id < vocabulary.count; id++)
        if (token_types.numbers[id] == CONTROL || token_types.numbers[id] == USER_DEFINED)
            REQUIRE(!strstr(text, vocabulary.strings[id]), "the prompt has a special token");
    if (key_number("tokenizer.ggml", "add_bos_token", bitnet) != 0)
        REQUIRE(push("<|begin_of_text|>"), "the vocabulary lacks <|begin_of_text|>");
    for (; *text; text += word_size(text))
        encode_word(text, word_size(text));
    REQUIRE(prompt_size > 0, "the prompt is empty");
}

// ---- 3. Arithmetic that is the same on every machine
//
// Integer sums are exact in any order. Float sums are not, so their order is fixed. C libraries
// differ in the last bit of exp, log, sin and cos, so these are Taylor series here.

#define PI 3.14159265358979323846
#define LN2 0.69314718055994530942

static float checked(float x) {
    REQUIRE(isfinite(x), "a result is not finite: the model's weights are damaged");
    return x;
}

// Keeps 16 running sums, as a CPU's vector registers do. n is a multiple of 16.
static float sum(const float *x, int n) {
    float lanes[16] = {0};
    for (int i = 0; i < n; i++)
        lanes[i % 16] += x[i];
    for (int half = 8; half > 0; half /= 2)
        for (int i = 0; i < half; i++)
            lanes[i] += lanes[i + half];
    return checked(lanes[0]);
}

static float dot(const float *a, const float *b, int n) {
    static float products[MAX_WIDTH];
    for (int i = 0; i < n; i++)
        products[i] = a[i] * b[i];
    return sum(products, n);
}

// With x = n ln 2 + r, e^x is 2^n e^r. ln 2 is taken in two parts, for precision.
static float exp_float(float x) {
    if (!(x >= -64))
        return 0;
    x = fminf(x, 88);
    float n = rintf(x * 1.44269504F), r = (x - n * 0.693359375F) + n * 2.12194440e-4F;
    float tail = 1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720 + r * (1.0F / 5040)));
    return ldexpf(1 + r * (1 + r * (1.0F / 2 + r * (1.0F / 6 + r * tail))), (int)n);
}

static double portable_exp(double x) {
    double n = floor(x / LN2 + 0.5), r = x - n * LN2, series = 1;
    for (int k = 16; k > 0; k--)
        series = 1 + series * r / k;
    return ldexp(series, (int)n);
}

// With x = m 2^e and z = (m - 1) / (m + 1), ln x is e ln 2 + 2 (z + z^3 / 3 + z^5 / 5 + ...).
static double portable_log(double x) {
    int exponent;
    double m = 2 * frexp(x, &exponent), z = (m - 1) / (m + 1), series = 0;
    for (int k = 37; k > 0; k -= 2)
        series = 1.0 / k + series * z * z;
    return 2 * z * series + (exponent - 1) * LN2;
}

static void portable_sincos(double angle, double *sine, double *cosine) {
    double half_turns = floor(angle / PI + 0.5), r = angle - half_turns * PI, s = 1, c = 1;
    for (int k = 18; k > 0; k -= 2) {
        s = 1 - s * (r * r / (k * (k + 1)));
        c = 1 - c * (r * r / (k * (k - 1)));
    }
    double sign = fmod(half_turns, 2) == 0 ? 1 : -1;
    *sine = sign * r * s;
    *cosine = sign * c;
}

// ---- 4. BitLinear
//
// Weights are numbered row after row, and are packed in groups of 128.

// An F16 has a sign, 5 bits of exponent and 10 of fraction.
static float half_at(const uint8_t *bytes) {
    int exponent = bytes[1] >> 2 & 31, fraction = (bytes[1] & 3) << 8 | bytes[0];
    float size = exponent ? (float)(1024 + fraction) * (float)(1U << exponent) : 2.0F * fraction;
    return exponent == 31 ? NAN : size * (bytes[1] >> 7 ? -0x1p-25F : 0x1p-25F);
}

static float float_at(const uint8_t *bytes) {
    float value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

// I2_S stores weight + 1 in two bits. Byte j of a group's 32 holds its weights j, j + 32, j + 64
// and j + 96, highest bits first. One F32 scale for the whole matrix follows the last group.
// A group of Q1_0 has 18 bytes: an F16 scale, then a bit for each weight, 1 for +1 and 0 for -1.
static int integer_at(const Tensor *w, uint64_t i) {
    if (w->type == I2_S)
        return (w->data[i / 128 * 32 + i % 32] >> (6 - i % 128 / 32 * 2) & 3) - 1;
    return (w->data[i / 128 * 18 + 2 + i % 128 / 8] >> i % 8 & 1) * 2 - 1;
}

static float scale_at(const Tensor *w, uint64_t i) {
    if (w->type == I2_S)
        return float_at(w->data + w->rows * w->columns / 4);
    return half_at(w->data + i / 128 * 18);
}

static float weight_at(const Tensor *w, uint64_t i) {
    if (w->type == I2_S || w->type == Q1_0)
        return (float)integer_at(w, i) * scale_at(w, i);
    return w->type == F16 ? half_at(w->data + 2 * i) : float_at(w->data + 4 * i);
}

// Rounds x to integers q, on a scale where `size` becomes `limit`. Returns the step between two
// integers, so that x[i] is about q[i] * step.
static float quantize(int16_t *q, const float *x, int n, float size, float limit) {
    for (int i = 0; i < n; i++)
        q[i] = (int16_t)lrintf(checked(x[i] * (limit / size)));
    return size / limit;
}

// Absmax quantization takes the largest magnitude as the size.
static float absmax(const float *x, int n) {
    float largest = 1e-5F;
    for (int i = 0; i < n; i++)
        largest = fmaxf(largest, fabsf(x[i]));
    return largest;
}

// The input is rounded to integers. Each weight then adds its input, subtracts it or leaves it out,
// and one multiplication restores both scales. BitNet rounds the whole input to int8, as it did in
// training. Bonsai was not trained so, and a few of its inputs are far larger than the rest, so
// each group of 128 gets its own step. 128 values of up to 255 add up within an int16.
static void bitlinear(float *out, const Tensor *w, const float *x) {
    static int16_t q[MAX_WIDTH];
    int n = w->type == I2_S ? (int)w->columns : 128;
    memset(out, 0, w->rows * sizeof *out);
    for (uint64_t group = 0; group < w->columns; group += n) {
        float step = quantize(q, x + group, n, absmax(x + group, n), w->type == I2_S ? 127 : 255);
        for (uint64_t row = 0; row < w->rows; row++) {
            uint64_t first = row * w->columns + group;
            int32_t total = 0;
            for (int i = 0; i < n; i++)
                total += integer_at(w, first + i) * q[i];
            out[row] += checked((float)total * (scale_at(w, first) * step));
        }
    }
}

// out[rows] = w[rows][columns] times x[columns]. BitNet's LM head is an ordinary product of floats.
static void matvec(float *out, const Tensor *w, const float *x) {
    static float weights[MAX_WIDTH];
    if (w->type == I2_S || w->type == Q1_0) {
        bitlinear(out, w, x);
        return;
    }
    for (uint64_t row = 0; row < w->rows; row++) {
        for (uint64_t i = 0; i < w->columns; i++)
            weights[i] = weight_at(w, row * w->columns + i);
        out[row] = dot(weights, x, (int)w->columns);
    }
}

// ---- 5. The forward pass

// One head's query, key or value. With integers, attention's products are exact sums too.
typedef struct {
    float step;
    int16_t q[MAX_HEAD_DIM];
} Head;

static Head *key_cache, *value_cache; // the KV cache: [layers][kv_heads][context]
static double rope_frequencies[MAX_HEAD_DIM / 2], rope_magnitude;

// RMSNorm scales x to a root mean square of 1, and then each element by a learned weight.
static void rms_norm(float *out, const float *x, const Tensor *weight) {
    int n = (int)weight->columns;
    float scale = 1 / sqrtf(dot(x, x, n) / (float)n + epsilon);
    for (int i = 0; i < n; i++)
        out[i] = x[i] * scale * weight_at(weight, i);
}

// RoPE turns pair i of a head by base^(-2i / head_dim) radians a position. Bonsai stretches its
// context by `factor` with YaRN: pairs that make less than one turn over the original context are
// slowed by that factor, those that make more than 32 are kept, and a ramp joins the two.
static void load_rope(void) {
    bool yarn = strcmp(key_string(arch, "rope.scaling.type", ""), "yarn") == 0;
    double base = key_number(arch, "rope.freq_base", 10000);
    double factor =
        key_number(arch, "rope.scaling.factor", key_number(arch, "rope.scale_linear", 1));
    int longest = key_size(arch, "context_length", 0, INT32_MAX);
    int original = key_size(arch, "rope.scaling.original_context_length", longest, INT32_MAX);
    REQUIRE(base >= 2 && base < 1e30 && (factor == 1 || (yarn && factor > 1 && factor < 1e6)) &&
                key_number(arch, "rope.scaling.attn_factor", 1) == 1 &&
                key_number(arch, "rope.dimension_count", head_dim) == head_dim,
            "only plain RoPE and YaRN are supported");
    double log_base = portable_log(base);
    double first = floor(head_dim * portable_log(original / (2 * PI * 32)) / (2 * log_base));
    double last = ceil(head_dim * portable_log(original / (2 * PI)) / (2 * log_base));
    first = fmax(first, 0);
    last = fmin(last, head_dim - 1);
    for (int i = 0, pairs = head_dim / 2; i < pairs; i++) {
        double frequency = portable_exp(-log_base * i / pairs);
        double slowed = yarn ? fmin(fmax((i - first) / fmax(last - first, 0.001), 0), 1) : 0;
        rope_frequencies[i] = frequency * (1 - slowed) + frequency / factor * slowed;
    }
    rope_magnitude = 1 + 0.1 * portable_log(factor); // YaRN also sharpens the softmax a little
}

// RoPE turns elements i and i + head_dim / 2, as a point in the plane, by an angle that grows with
// the position. The dot product of a query and a key then depends on how far apart they are.
static void rope(float *head, int position) {
    for (int i = 0, pairs = head_dim / 2; i < pairs; i++) {
        double sine, cosine;
        portable_sincos(position * rope_frequencies[i], &sine, &cosine);
        float s = (float)(sine * rope_magnitude), c = (float)(cosine * rope_magnitude);
        float a = head[i], b = head[i + pairs];
        head[i] = a * c - b * s;
        head[i + pairs] = a * s + b * c;
    }
}

// Its length becomes 32767, so the dot product of any query and key is about 2^30 at most.
static Head query_or_key(float *x, int layer, const char *norm, int position) {
    if (!bitnet) // QK-norm
        rms_norm(x, x, tensor(layer, norm, 1, head_dim));
    rope(x, position);
    Head head;
    head.step = quantize(head.q, x, head_dim, sqrtf(dot(x, x, head_dim) + 1e-20F), 32767);
    return head;
}

static float score(const Head *query, const Head *key) {
    int32_t total = 0;
    for (int i = 0; i < head_dim; i++)
        total += query->q[i] * key->q[i];
    return (float)total * (key->step * (query->step / sqrtf((float)head_dim)));
}

// out = softmax(query . keys / sqrt(head_dim)) times values, over `count` positions.
//
// This is the online softmax, in blocks of 64 positions, which the engine can give to different
// threads. Each block weighs its values by e^(score - its highest score), so that nothing
// overflows. It is then added to the blocks before it, with both rescaled to the higher peak.
static void attend(float *out, const Head *query, const Head *keys, const Head *values, int count) {
    float peak = -INFINITY, total = 0;
    memset(out, 0, head_dim * sizeof *out);
    for (int first = 0; first < count; first += 64) {
        int size = count - first < 64 ? count - first : 64;
        float weights[64] = {0}, block_peak = -INFINITY;
        for (int t = 0; t < size; t++) {
            weights[t] = score(query, &keys[first + t]);
            block_peak = fmaxf(block_peak, weights[t]);
        }
        for (int t = 0; t < size; t++)
            weights[t] = exp_float(weights[t] - block_peak);
        float block_total = sum(weights, 64);

        // The weights take in the values' steps, and become integers that add up to about 32767.
        int16_t q[64];
        for (int t = 0; t < size; t++)
            weights[t] *= values[first + t].step;
        float step = quantize(q, weights, 64, sum(weights, 64), 32767);

        float new_peak = fmaxf(peak, block_peak);
        float keep = exp_float(peak - new_peak), gain = exp_float(block_peak - new_peak);
        for (int i = 0; i < head_dim; i++) {
            int32_t mix = 0;
            for (int t = 0; t < size; t++)
                mix += q[t] * values[first + t].q[i];
            out[i] = out[i] * keep + (float)mix * (step * gain);
        }
        total = total * keep + block_total * gain;
        peak = new_peak;
    }
    for (int i = 0; i < head_dim; i++)
        out[i] *= 1 / total;
}

// Attention is the only step in which a token sees those before it, through the KV cache. In
// grouped-query attention (GQA), several query heads share one head of keys and values.
static void attention(float *out, const float *x, int layer, int position) {
    static float in[MAX_WIDTH], q[MAX_WIDTH], k[MAX_WIDTH], v[MAX_WIDTH], mixed[MAX_WIDTH];
    rms_norm(in, x, tensor(layer, "attn_norm", 1, dim));
    matvec(q, tensor(layer, "attn_q", heads * head_dim, dim), in);
    matvec(k, tensor(layer, "attn_k", kv_heads * head_dim, dim), in);
    matvec(v, tensor(layer, "attn_v", kv_heads * head_dim, dim), in);
    for (int h = 0; h < kv_heads; h++) {
        int at = h * head_dim, slot = (layer * kv_heads + h) * context + position;
        key_cache[slot] = query_or_key(k + at, layer, "attn_k_norm", position);
        Head *value = &value_cache[slot];
        value->step = quantize(value->q, v + at, head_dim, absmax(v + at, head_dim), 32767);
    }
    for (int h = 0; h < heads; h++) {
        int at = h * head_dim, shared = (layer * kv_heads + h / (heads / kv_heads)) * context;
        Head query = query_or_key(q + at, layer, "attn_q_norm", position);
        attend(mixed + at, &query, key_cache + shared, value_cache + shared, position + 1);
    }
    if (bitnet) // it has an RMSNorm before every BitLinear, which its paper calls SubLN
        rms_norm(mixed, mixed, tensor(layer, "attn_sub_norm", 1, heads * head_dim));
    matvec(out, tensor(layer, "attn_output", dim, heads * head_dim), mixed);
}

// down(activation(gate) * up), which holds most of the weights.
static void feed_forward(float *out, const float *x, int layer) {
    static float in[MAX_WIDTH], gate[MAX_WIDTH], up[MAX_WIDTH], hidden[MAX_WIDTH];
    rms_norm(in, x, tensor(layer, "ffn_norm", 1, dim));
    matvec(gate, tensor(layer, "ffn_gate", hidden_dim, dim), in);
    matvec(up, tensor(layer, "ffn_up", hidden_dim, dim), in);
    for (int i = 0; i < hidden_dim; i++)
        if (bitnet)
            hidden[i] = gate[i] > 0 ? gate[i] * gate[i] * up[i] : 0; // squared ReLU
        else
            hidden[i] = gate[i] / (1 + exp_float(-gate[i])) * up[i]; // SiLU
    if (bitnet)
        rms_norm(hidden, hidden, tensor(layer, "ffn_sub_norm", 1, hidden_dim));
    matvec(out, tensor(layer, "ffn_down", dim, hidden_dim), hidden);
}

// The token picks a row of the embedding, and each layer adds two branches to it. The LM head turns
// the result into a logit for each token of the vocabulary: its score as the next one.
static void forward(float *logits, int token, int position) {
    static float x[MAX_WIDTH], branch[MAX_WIDTH]; // [dim]; x is the residual stream
    const Tensor *embedding = tensor(-1, "token_embd", vocabulary.count, dim);
    for (int i = 0; i < dim; i++)
        x[i] = weight_at(embedding, (uint64_t)token * dim + i);
    for (int layer = 0; layer < layers; layer++) {
        attention(branch, x, layer, position);
        for (int i = 0; i < dim; i++)
            x[i] += branch[i];
        feed_forward(branch, x, layer);
        for (int i = 0; i < dim; i++)
            x[i] += branch[i];
    }
    rms_norm(x, x, tensor(-1, "output_norm", 1, dim));
    bool tied = tensor_count == 11U * layers + 2; // then the embedding is the LM head too
    matvec(logits, tied ? embedding : tensor(-1, "output", vocabulary.count, dim), x);
}

// ---- 6. Generating

// Greedy decoding takes the token with the highest logit, prints it and feeds it back in. Any
// control token, such as <|eot_id|>, ends the text.
static void generate(float *logits, long limit) {
    for (int position = prompt_size; limit > 0; position++) {
        int token = 0;
        for (int id = 1; id < (int)vocabulary.count; id++)
            if (logits[id] > logits[token])
                token = id;
        if (token_types.numbers[token] == CONTROL)
            break;
        print_token(token);
        if (--limit == 0 || position == context)
            break;
        forward(logits, token, position);
    }
}

int main(int argc, char **argv) {
    const char *text = NULL, *count = "4096", *logits_path = NULL;
    for (int i = 2; i + 1 < argc; i += 2) {
        if (strcmp(argv[i], "-p") == 0)
            text = argv[i + 1];
        else if (strcmp(argv[i], "-n") == 0)
            count = argv[i + 1];
        else if (strcmp(argv[i], "--logits") == 0)
            logits_path = argv[i + 1];
        else
            REQUIRE(false, "unknown option %s", argv[i]);
    }
    REQUIRE(text && argc % 2 == 0, "usage: reference MODEL -p TEXT [-n N] [--logits FILE]");
    REQUIRE(*count && !count[strspn(count, "0123456789")], "-n needs a number of tokens");
    REQUIRE(!logits_path || strcmp(logits_path, argv[1]) != 0, "--logits names the model");

    read_gguf(argv[1]);
    read_sizes();
    load_rope();
    load_tokenizer();
    tokenize(text);
    key_cache = allocate(layers * kv_heads * context, sizeof(Head));
    value_cache = allocate(layers * kv_heads * context, sizeof(Head));

    FILE *out = logits_path ? fopen(logits_path, "wb") : stdout;
    REQUIRE(out, "cannot write %s", logits_path);
    float *logits = allocate(vocabulary.count, sizeof *logits);
    for (int position = 0; position < prompt_size; position++) { // prefill
        forward(logits, prompt[position], position);
        if (logits_path)
            fwrite(logits, sizeof *logits, vocabulary.count, out);
    }
    if (!logits_path) {
        fputs(text, stdout);
        generate(logits, strtol(count, NULL, 10));
        puts("");
    }
    free(logits);
    REQUIRE(!ferror(out) && fclose(out) == 0, "cannot write the output");
    return 0;
}
