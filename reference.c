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
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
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

enum { MAX_LAYERS = 64, MAX_WIDTH = 16384, MAX_HEAD_DIM = 128, MAX_CONTEXT = 4096 };

#define REQUIRE(condition, ...) ((condition) ? (void)0 : fail(__VA_ARGS__))

static _Noreturn void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("error: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs("\n", stderr);
    va_end(arguments);
    exit(1);
}

static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    REQUIRE(memory, "out of memory");
    return memory;
}

// Bytes that need not end in a zero.
typedef struct {
    const char *data;
    int size;
} Text;

static bool equal(Text a, Text b) {
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

static bool is(Text text, const char *string) {
    return equal(text, (Text){string, (int)strlen(string)});
}

// ---- 1. The file
//
// A GGUF file holds keys (sizes and the vocabulary), a list of tensors, and then their weights.
// Its numbers are little-endian, and this program assumes that the CPU is too.

enum { KEY_FLOAT = 6, KEY_STRING = 8, KEY_ARRAY = 9 };
enum { F32 = 0, F16 = 1, I2_S = 36, Q1_0 = 41 };

typedef struct {
    Text name;
    uint64_t type, count; // a single value is an array of one
    uint8_t *values;
} Key;

// A matrix has a row for each output, and a column for each input. A vector is one row.
typedef struct {
    Text name;
    uint64_t type, columns, rows, offset;
    const uint8_t *data; // NULL until the model asks for this tensor
} Tensor;

static uint8_t *file, *file_end, *tensor_data, *cursor;
static Key *keys;
static Tensor *tensors;
static int key_count, tensor_count;

// All reading goes through here, so a file that was cut short is always noticed.
static uint8_t *take(uint64_t size) {
    REQUIRE(size <= (uint64_t)(file_end - cursor), "the file is cut short or damaged");
    cursor += size;
    return cursor - size;
}

static uint64_t take_integer(int size) {
    uint64_t value = 0;
    memcpy(&value, take(size), size);
    return value;
}

static int take_count(void) {
    uint64_t count = take_integer(8);
    REQUIRE(count < 1 << 24, "the file is damaged: it has an impossible size");
    return (int)count;
}

static Text take_text(void) {
    int size = take_count();
    return (Text){(const char *)take(size), size};
}

static float float_at(const uint8_t *bytes) {
    float value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

static const int value_sizes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8}; // for each type of key

static Key take_key(void) {
    Key key = {.name = take_text(), .count = 1};
    key.type = take_integer(4);
    if (key.type == KEY_ARRAY) {
        key.type = take_integer(4);
        key.count = take_count();
    }
    REQUIRE(key.type <= 12 && key.type != KEY_ARRAY, "a key has an unknown type");
    key.values = take(key.count * value_sizes[key.type]);
    for (uint64_t i = 0; key.type == KEY_STRING && i < key.count; i++)
        take_text();
    return key;
}

static Tensor take_tensor(void) {
    Tensor tensor = {.name = take_text()};
    uint64_t dimensions = take_integer(4);
    REQUIRE(dimensions == 1 || dimensions == 2, "a tensor is neither a vector nor a matrix");
    tensor.columns = take_count();
    tensor.rows = dimensions == 2 ? take_count() : 1;
    tensor.type = take_integer(4);
    tensor.offset = take_integer(8);
    return tensor;
}

// Finds the key "group.name", and moves the cursor to its values.
static const Key *find_key(const char *group, const char *name) {
    char full[100];
    snprintf(full, sizeof full, "%s.%s", group, name);
    for (int i = 0; i < key_count; i++)
        if (is(keys[i].name, full)) {
            cursor = keys[i].values;
            return &keys[i];
        }
    return NULL;
}

static Text key_text(const char *group, const char *name) {
    const Key *key = find_key(group, name);
    return key && key->type == KEY_STRING ? take_text() : (Text){"", 0};
}

static double key_number(const char *group, const char *name, double fallback) {
    const Key *key = find_key(group, name);
    if (!key)
        return fallback;
    REQUIRE(key->count == 1 && key->type < KEY_STRING, "key %s is not a 32-bit number", name);
    return key->type == KEY_FLOAT ? float_at(take(4))
                                  : (double)take_integer(value_sizes[key->type]);
}

// A fallback of 0 means that the file must have the key.
static int key_size(const char *group, const char *name, int fallback, int limit) {
    double size = key_number(group, name, fallback);
    REQUIRE(size >= 1 && size <= limit, "key %s must be from 1 to %d", name, limit);
    return (int)size;
}

static void read_gguf(const char *path) {
    FILE *stream = fopen(path, "rb");
    REQUIRE(stream && getc(stream) != EOF && fseek(stream, 0, SEEK_END) == 0, "cannot read %s",
            path);
    long size = ftell(stream);
    rewind(stream);
    cursor = file = allocate(size, 1);
    file_end = file + fread(file, 1, size, stream);
    fclose(stream);

    REQUIRE(memcmp(take(8), "GGUF\3\0\0\0", 8) == 0, "%s is not a GGUF file of version 3", path);
    tensor_count = take_count();
    key_count = take_count();
    keys = allocate(key_count, sizeof *keys);
    tensors = allocate(tensor_count, sizeof *tensors);
    for (int i = 0; i < key_count; i++)
        keys[i] = take_key();
    for (int i = 0; i < tensor_count; i++)
        tensors[i] = take_tensor();
    ptrdiff_t header = cursor - file, alignment = key_size("general", "alignment", 32, 1 << 16);
    cursor = file;
    take((header + alignment - 1) / alignment * alignment);
    tensor_data = cursor;
}

// Finds a tensor of a layer, or one outside the layers for -1, and checks its shape and type.
static const Tensor *find_tensor(int layer, const char *name, int columns, int rows) {
    char full[100];
    if (layer < 0)
        snprintf(full, sizeof full, "%s.weight", name);
    else
        snprintf(full, sizeof full, "blk.%d.%s.weight", layer, name);
    Tensor *t = tensors;
    while (t < tensors + tensor_count && !is(t->name, full))
        t++;
    REQUIRE(t < tensors + tensor_count, "tensor %s is missing", full);
    REQUIRE(t->type == F32 || t->type == F16 || t->type == I2_S || t->type == Q1_0,
            "tensor %s is not I2_S, Q1_0, F16 or F32", full);
    REQUIRE(t->columns == (uint64_t)columns && t->rows == (uint64_t)rows && columns <= MAX_WIDTH &&
                columns % (t->type <= F16 ? 16 : 128) == 0,
            "tensor %s has an unsupported shape", full);
    uint64_t n = t->columns * t->rows;
    cursor = tensor_data;
    take(t->offset);
    t->data = take(t->type == I2_S   ? n / 4 + 32
                   : t->type == Q1_0 ? n / 128 * 18
                                     : n * (t->type == F16 ? 2 : 4));
    return t;
}

// ---- 2. The tokenizer
//
// Byte-pair encoding (BPE): the text is split into words, each word starts as single bytes, and
// neighbours are joined in the order of the file's list of merges.

enum { CONTROL = 3, USER_DEFINED = 4 }; // the special tokens, such as <|im_start|> and <think>
enum { LETTER = 1, DIGIT = 2, SPACE = 4, NEWLINE = 8, SYMBOL = 16 };

typedef struct {
    Text text;
    int type;
} Token;

typedef struct {
    Text left, right;
} Merge;

static Token *vocabulary;
static Merge *merges;
static int vocabulary_size, merge_count;
static bool llama3; // BitNet has the tokenizer of Llama 3, and Bonsai that of Qwen
static int prompt[MAX_CONTEXT], prompt_size;

// The file spells each byte as a visible character, in UTF-8. Most stand for themselves; bytes 0 to
// 32, 127 to 160 and 173 are moved to U+0100 and up. This undoes that, in place.
static Text unspell(Text spelling) {
    uint8_t *bytes = (uint8_t *)spelling.data;
    int size = 0;
    for (int i = 0; i < spelling.size; i++) {
        int code = bytes[i];
        if (code >= 0xc0 && i + 1 < spelling.size)
            code = (code & 31) << 6 | (bytes[++i] & 63);
        if (code >= 0x100)
            code = code <= 0x120 ? code - 0x100 : code <= 0x142 ? code - 0x121 + 127 : 173;
        bytes[size++] = (uint8_t)code;
    }
    return (Text){spelling.data, size};
}

// Moves the cursor to the strings of a list, and returns their number.
static int find_list(const char *name) {
    const Key *key = find_key("tokenizer.ggml", name);
    REQUIRE(key && key->type == KEY_STRING, "the tokenizer has no %s", name);
    return (int)key->count;
}

static void load_tokenizer(void) {
    Text split = key_text("tokenizer.ggml", "pre"); // the published BitNet file lacks this key
    llama3 = is(split, "llama-bpe") || (is(split, "") && !find_key("qwen3", "block_count"));
    REQUIRE(is(key_text("tokenizer.ggml", "model"), "gpt2") && (llama3 || is(split, "qwen2")),
            "the tokenizer is not that of Llama 3 or Qwen");

    vocabulary_size = find_list("tokens");
    vocabulary = allocate(vocabulary_size, sizeof *vocabulary);
    for (int id = 0; id < vocabulary_size; id++)
        vocabulary[id].text = take_text();
    REQUIRE(find_key("tokenizer.ggml", "token_type"), "the tokenizer has no token_type");
    for (Token *token = vocabulary; token < vocabulary + vocabulary_size; token++) {
        token->type = (int)take_integer(4);
        if (token->type != CONTROL && token->type != USER_DEFINED)
            token->text = unspell(token->text);
    }

    merge_count = find_list("merges");
    merges = allocate(merge_count, sizeof *merges);
    for (int rank = 0; rank < merge_count; rank++) {
        Text both = take_text(); // "left right"
        const char *space = memchr(both.data, ' ', both.size);
        REQUIRE(space, "merge %d is not two tokens", rank);
        int left = (int)(space - both.data);
        merges[rank].left = unspell((Text){both.data, left});
        merges[rank].right = unspell((Text){space + 1, both.size - left - 1});
    }
}

static int find_token(Text text) {
    for (int id = 0; id < vocabulary_size; id++)
        if (equal(vocabulary[id].text, text))
            return id;
    return -1;
}

static void push(int id) {
    REQUIRE(id >= 0 && id < vocabulary_size, "the vocabulary lacks a token for the prompt");
    REQUIRE(prompt_size < MAX_CONTEXT, "the prompt does not fit the context");
    prompt[prompt_size++] = id;
}

// All bytes outside ASCII count as letters here. The engine has Unicode's tables, so it may split
// differently around other scripts' digits, spaces and punctuation.
static int class_of(uint8_t byte) {
    if (isspace(byte))
        return byte == '\n' || byte == '\r' ? NEWLINE : SPACE;
    return isalpha(byte) || byte >= 128 ? LETTER : isdigit(byte) ? DIGIT : SYMBOL;
}

static int skip(Text text, int at, int classes) {
    while (at < text.size && class_of(text.data[at]) & classes)
        at++;
    return at;
}

// The size of the first word. The models define this by a regular expression, whose alternatives
// are tried here in the same order.
static int word_size(Text text) {
    static const char *const endings[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"};
    for (int i = 0; i < 7; i++)
        for (int at = 0; at < text.size && tolower((uint8_t)text.data[at]) == endings[i][at]; at++)
            if (!endings[i][at + 1])
                return at + 1;
    // Letters, with one space or symbol before them.
    int start = class_of(text.data[0]) & (SPACE | SYMBOL) ? 1 : 0, end = skip(text, start, LETTER);
    if (end > start)
        return end;
    // Up to three digits, or for Qwen only one.
    int digits = skip(text, 0, DIGIT), most = llama3 ? 3 : 1;
    if (digits > 0)
        return digits < most ? digits : most;
    // Symbols, with one space before them and the newlines after them.
    start = text.data[0] == ' ' ? 1 : 0;
    end = skip(text, start, SYMBOL);
    if (end > start)
        return skip(text, end, NEWLINE);
    // White space up to its last newline, or else all but a space that goes with the next word.
    end = skip(text, 0, SPACE | NEWLINE);
    for (int at = end; at > 0; at--)
        if (class_of(text.data[at - 1]) == NEWLINE)
            return at;
    return end > 1 && end < text.size ? end - 1 : end;
}

// Joins the two neighbours that come first in the list of merges. Returns whether any are in it.
static bool merge_once(Text *parts, int count) {
    for (const Merge *merge = merges; merge < merges + merge_count; merge++)
        for (int i = 0; i + 1 < count; i++)
            if (equal(parts[i], merge->left) && equal(parts[i + 1], merge->right)) {
                parts[i].size += parts[i + 1].size;
                memmove(&parts[i + 1], &parts[i + 2], (count - i - 2) * sizeof *parts);
                return true;
            }
    return false;
}

static void encode_word(Text word) {
    if (llama3 && find_token(word) >= 0) { // Llama 3 takes a word that is a token as it is
        push(find_token(word));
        return;
    }
    int count = word.size;
    Text *parts = allocate(count, sizeof *parts);
    for (int i = 0; i < count; i++)
        parts[i] = (Text){word.data + i, 1};
    while (merge_once(parts, count))
        count--;
    for (int i = 0; i < count; i++)
        push(find_token(parts[i]));
    free(parts);
}

// The special token with which the text begins, or -1.
static int special_at(const char *text) {
    for (int id = 0; id < vocabulary_size; id++) {
        Token token = vocabulary[id];
        if ((token.type == CONTROL || token.type == USER_DEFINED) && token.text.size > 0 &&
            strlen(text) >= (size_t)token.text.size &&
            equal(token.text, (Text){text, token.text.size}))
            return id;
    }
    return -1;
}

// Special tokens are taken whole, and what lies between them is split into words.
static void tokenize(const char *text) {
    if (key_number("tokenizer.ggml", "add_bos_token", llama3) != 0) {
        int first = key_size("tokenizer.ggml", "bos_token_id", 0, vocabulary_size);
        if (special_at(text) != first)
            push(first);
    }
    while (*text) {
        const char *end = text;
        while (*end && special_at(end) < 0)
            end++;
        while (text < end) {
            int size = word_size((Text){text, (int)(end - text)});
            encode_word((Text){text, size});
            text += size;
        }
        if (*text) {
            push(special_at(text));
            text += vocabulary[prompt[prompt_size - 1]].text.size;
        }
    }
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

// I2_S stores weight + 1 in two bits. Byte j of a group's 32 holds its weights j, j + 32, j + 64
// and j + 96, highest bits first. One F32 scale for the whole matrix follows the last group.
static int ternary_at(const Tensor *w, uint64_t i) {
    return (w->data[i / 128 * 32 + i % 32] >> (6 - i % 128 / 32 * 2) & 3) - 1;
}

static float ternary_scale(const Tensor *w) {
    return float_at(w->data + w->rows * w->columns / 4);
}

// A group of Q1_0 has 18 bytes: an F16 scale, then a bit for each weight, 1 for +1 and 0 for -1.
static int sign_at(const Tensor *w, uint64_t i) {
    return (w->data[i / 128 * 18 + 2 + i % 128 / 8] >> i % 8 & 1) * 2 - 1;
}

static float sign_scale(const Tensor *w, uint64_t i) {
    return half_at(w->data + i / 128 * 18);
}

// The number that a weight stands for.
static float weight_at(const Tensor *w, uint64_t i) {
    if (w->type == I2_S)
        return (float)ternary_at(w, i) * ternary_scale(w);
    if (w->type == Q1_0)
        return (float)sign_at(w, i) * sign_scale(w, i);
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

// BitNet's product. The input becomes int8, as it did in training. Each weight then adds its input,
// subtracts it or leaves it out, and one multiplication a row restores both scales.
static void bitlinear_ternary(float *out, const Tensor *w, const float *x) {
    static int16_t q[MAX_WIDTH];
    int n = (int)w->columns;
    float step = quantize(q, x, n, absmax(x, n), 127);
    for (uint64_t row = 0; row < w->rows; row++) {
        int32_t total = 0;
        for (int i = 0; i < n; i++)
            total += ternary_at(w, row * n + i) * q[i];
        out[row] = (float)total * (ternary_scale(w) * step);
    }
}

// Bonsai's product. It was not trained on rounded inputs, and a few of them are far larger than the
// rest, so each group of 128 gets its own step. 128 values of up to 255 add up within an int16.
static void bitlinear_binary(float *out, const Tensor *w, const float *x) {
    memset(out, 0, w->rows * sizeof *out);
    for (uint64_t group = 0; group < w->columns; group += 128) {
        int16_t q[128];
        float step = quantize(q, x + group, 128, absmax(x + group, 128), 255);
        for (uint64_t row = 0; row < w->rows; row++) {
            uint64_t first = row * w->columns + group;
            int32_t total = 0;
            for (int i = 0; i < 128; i++)
                total += sign_at(w, first + i) * q[i];
            out[row] += (float)total * (sign_scale(w, first) * step);
        }
    }
}

// An ordinary product, for BitNet's LM head.
static void linear(float *out, const Tensor *w, const float *x) {
    static float weights[MAX_WIDTH];
    for (uint64_t row = 0; row < w->rows; row++) {
        for (uint64_t i = 0; i < w->columns; i++)
            weights[i] = weight_at(w, row * w->columns + i);
        out[row] = dot(weights, x, (int)w->columns);
    }
}

// out[rows] = w[rows][columns] times x[columns]
static void matvec(float *out, const Tensor *w, const float *x) {
    if (w->type == I2_S)
        bitlinear_ternary(out, w, x);
    else if (w->type == Q1_0)
        bitlinear_binary(out, w, x);
    else
        linear(out, w, x);
    for (uint64_t row = 0; row < w->rows; row++)
        checked(out[row]);
}

// ---- 5. The model

// One head's query, key or value. With integers, attention's products are exact sums too.
typedef struct {
    float step;
    int16_t q[MAX_HEAD_DIM];
} Head;

typedef struct {
    const Tensor *attn_norm, *q, *k, *v, *output, *ffn_norm, *gate, *up, *down;
    const Tensor *attn_sub_norm, *ffn_sub_norm; // only in BitNet
    const Tensor *q_norm, *k_norm;              // only in Bonsai
    Head *keys, *values;                        // the KV cache: [kv_heads][context]
} Layer;

static bool bitnet;
static int dim, hidden_dim;           // 2560 and 6912: the widths of x and of the feed-forward
static int heads, kv_heads, head_dim; // 20, 5 and 128
static int layer_count, context;      // 30 and 4096
static float epsilon;
static Layer layers[MAX_LAYERS];
static const Tensor *embedding, *output_norm, *lm_head;
static double rope_frequencies[MAX_HEAD_DIM / 2], rope_magnitude;

// RoPE turns pair i of a head by base^(-2i / head_dim) radians a position. Bonsai stretches its
// context by `factor` with YaRN: pairs that make less than one turn over the original context are
// slowed by that factor, those that make more than 32 are kept, and a ramp joins the two.
static void load_rope(const char *arch) {
    bool yarn = is(key_text(arch, "rope.scaling.type"), "yarn");
    double base = key_number(arch, "rope.freq_base", 10000);
    double factor = key_number(arch, "rope.scaling.factor", 1);
    int original = key_size(arch, "rope.scaling.original_context_length",
                            key_size(arch, "context_length", 0, INT32_MAX), INT32_MAX);
    REQUIRE(base >= 2 && base < 1e30 && (factor == 1 || (yarn && factor > 1 && factor < 1e6)) &&
                key_number(arch, "rope.scale_linear", 1) == 1 &&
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

static void load_layer(Layer *layer, int i) {
    int q_dim = heads * head_dim, kv_dim = kv_heads * head_dim;
    layer->attn_norm = find_tensor(i, "attn_norm", dim, 1);
    layer->q = find_tensor(i, "attn_q", dim, q_dim);
    layer->k = find_tensor(i, "attn_k", dim, kv_dim);
    layer->v = find_tensor(i, "attn_v", dim, kv_dim);
    layer->output = find_tensor(i, "attn_output", q_dim, dim);
    layer->ffn_norm = find_tensor(i, "ffn_norm", dim, 1);
    layer->gate = find_tensor(i, "ffn_gate", dim, hidden_dim);
    layer->up = find_tensor(i, "ffn_up", dim, hidden_dim);
    layer->down = find_tensor(i, "ffn_down", hidden_dim, dim);
    if (bitnet) {
        layer->attn_sub_norm = find_tensor(i, "attn_sub_norm", q_dim, 1);
        layer->ffn_sub_norm = find_tensor(i, "ffn_sub_norm", hidden_dim, 1);
    } else {
        layer->q_norm = find_tensor(i, "attn_q_norm", head_dim, 1);
        layer->k_norm = find_tensor(i, "attn_k_norm", head_dim, 1);
    }
    layer->keys = allocate(kv_heads * context, sizeof(Head));
    layer->values = allocate(kv_heads * context, sizeof(Head));
}

static void load_model(void) {
    Text name = key_text("general", "architecture");
    char arch[32];
    snprintf(arch, sizeof arch, "%.*s", name.size, name.data);
    bitnet = is(name, "bitnet-b1.58") || is(name, "bitnet-25");
    REQUIRE(bitnet || is(name, "qwen3"),
            "the architecture \"%s\" is not bitnet-b1.58, bitnet-25 or qwen3", arch);
    layer_count = key_size(arch, "block_count", 0, MAX_LAYERS);
    dim = key_size(arch, "embedding_length", 0, MAX_WIDTH);
    hidden_dim = key_size(arch, "feed_forward_length", 0, MAX_WIDTH);
    heads = key_size(arch, "attention.head_count", 0, MAX_WIDTH);
    kv_heads = key_size(arch, "attention.head_count_kv", heads, heads);
    head_dim = key_size(arch, "attention.key_length", dim / heads, MAX_HEAD_DIM);
    context = (int)fmin(key_size(arch, "context_length", 0, INT32_MAX), MAX_CONTEXT);
    epsilon = (float)key_number(arch, "attention.layer_norm_rms_epsilon", 0);
    REQUIRE(heads % kv_heads == 0 && head_dim % 16 == 0, "the heads have an unsupported shape");
    REQUIRE(epsilon > 0 && epsilon < 1, "RMSNorm's epsilon is missing or impossible");
    load_rope(arch);

    for (int i = 0; i < layer_count; i++)
        load_layer(&layers[i], i);
    output_norm = find_tensor(-1, "output_norm", dim, 1);
    // Unless the file has an LM head of its own, the embedding serves as that too.
    lm_head = embedding = find_tensor(-1, "token_embd", dim, vocabulary_size);
    for (const Tensor *t = tensors; t < tensors + tensor_count; t++) {
        if (is(t->name, "output.weight"))
            lm_head = find_tensor(-1, "output", dim, vocabulary_size);
        // A tensor that nothing reads, such as a bias, means a step that this program lacks.
        REQUIRE(t->data, "tensor %.*s is not supported", t->name.size, t->name.data);
    }
}

// ---- 6. The forward pass

// RMSNorm scales x to a root mean square of 1, and then each element by a learned weight.
static void rms_norm(float *out, const float *x, const Tensor *weight) {
    int n = (int)weight->columns;
    float scale = 1 / sqrtf(dot(x, x, n) / (float)n + epsilon);
    for (int i = 0; i < n; i++)
        out[i] = x[i] * scale * weight_at(weight, i);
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
static Head query_or_key(float *x, const Tensor *norm, int position) {
    if (norm)
        rms_norm(x, x, norm);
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
static void attention(float *out, const float *x, const Layer *layer, int position) {
    static float in[MAX_WIDTH], q[MAX_WIDTH], k[MAX_WIDTH], v[MAX_WIDTH], mixed[MAX_WIDTH];
    rms_norm(in, x, layer->attn_norm);
    matvec(q, layer->q, in); // [heads][head_dim]
    matvec(k, layer->k, in); // [kv_heads][head_dim]
    matvec(v, layer->v, in); // [kv_heads][head_dim]
    for (int h = 0; h < kv_heads; h++) {
        int at = h * head_dim, slot = h * context + position;
        layer->keys[slot] = query_or_key(k + at, layer->k_norm, position);
        Head *value = &layer->values[slot];
        value->step = quantize(value->q, v + at, head_dim, absmax(v + at, head_dim), 32767);
    }
    for (int h = 0; h < heads; h++) {
        int at = h * head_dim, shared = h / (heads / kv_heads) * context;
        Head query = query_or_key(q + at, layer->q_norm, position);
        attend(mixed + at, &query, layer->keys + shared, layer->values + shared, position + 1);
    }
    if (bitnet) // it has an RMSNorm before every BitLinear, which its paper calls SubLN
        rms_norm(mixed, mixed, layer->attn_sub_norm);
    matvec(out, layer->output, mixed);
}

// down(activation(gate) * up), which holds most of the weights. BitNet's activation is squared
// ReLU, and Bonsai's is SiLU.
static void feed_forward(float *out, const float *x, const Layer *layer) {
    static float in[MAX_WIDTH], gate[MAX_WIDTH], up[MAX_WIDTH], hidden[MAX_WIDTH];
    rms_norm(in, x, layer->ffn_norm);
    matvec(gate, layer->gate, in); // [hidden_dim]
    matvec(up, layer->up, in);     // [hidden_dim]
    for (int i = 0; i < hidden_dim; i++) {
        if (bitnet)
            hidden[i] = gate[i] > 0 ? gate[i] * gate[i] * up[i] : 0;
        else
            hidden[i] = gate[i] / (1 + exp_float(-gate[i])) * up[i];
    }
    if (bitnet)
        rms_norm(hidden, hidden, layer->ffn_sub_norm);
    matvec(out, layer->down, hidden);
}

// The token picks a row of the embedding, and each layer adds two branches to it. The LM head turns
// the result into a logit for each token of the vocabulary: its score as the next one.
static void forward(float *logits, int token, int position) {
    static float x[MAX_WIDTH], branch[MAX_WIDTH]; // [dim]; x is the residual stream
    for (int i = 0; i < dim; i++)
        x[i] = weight_at(embedding, (uint64_t)token * dim + i);
    for (const Layer *layer = layers; layer < layers + layer_count; layer++) {
        attention(branch, x, layer, position);
        for (int i = 0; i < dim; i++)
            x[i] += branch[i];
        feed_forward(branch, x, layer);
        for (int i = 0; i < dim; i++)
            x[i] += branch[i];
    }
    rms_norm(x, x, output_norm);
    matvec(logits, lm_head, x);
}

// ---- 7. Generating

// BitNet's file names only one of its two ends, so they are known by their text.
static bool ends_text(int id) {
    Text text = vocabulary[id].text;
    return is(text, "<|end_of_text|>") || is(text, "<|eot_id|>") || is(text, "<|endoftext|>") ||
           is(text, "<|im_end|>");
}

// The prompt fills the KV cache, which is called prefill. Then greedy decoding takes the token with
// the highest logit, prints it and feeds it back in, up to `limit` times.
static void generate(float *logits, long limit) {
    for (int position = 0; position < prompt_size - 1; position++)
        forward(logits, prompt[position], position);
    int token = prompt[prompt_size - 1];
    for (int position = prompt_size - 1; position < context && limit > 0; position++, limit--) {
        forward(logits, token, position);
        token = 0;
        for (int id = 1; id < vocabulary_size; id++)
            if (logits[id] > logits[token])
                token = id;
        if (ends_text(token))
            break;
        if (vocabulary[token].type != CONTROL)
            fwrite(vocabulary[token].text.data, 1, vocabulary[token].text.size, stdout);
        fflush(stdout);
    }
}

// Writes floats as [prompt_size][vocabulary_size].
static void write_logits(float *logits, const char *path) {
    FILE *stream = fopen(path, "wb");
    REQUIRE(stream, "cannot write %s", path);
    for (int position = 0; position < prompt_size; position++) {
        forward(logits, prompt[position], position);
        fwrite(logits, sizeof *logits, vocabulary_size, stream);
    }
    REQUIRE(!ferror(stream) && fclose(stream) == 0, "cannot write %s", path);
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
            fail("unknown option %s", argv[i]);
    }
    REQUIRE(text && argc % 2 == 0, "usage: reference MODEL -p TEXT [-n N] [--logits FILE]");
    REQUIRE(*count && !count[strspn(count, "0123456789")], "-n needs a number of tokens");
    REQUIRE(!logits_path || strcmp(logits_path, argv[1]) != 0, "--logits names the model");

    read_gguf(argv[1]);
    load_tokenizer();
    load_model();
    tokenize(text);
    REQUIRE(prompt_size > 0, "the prompt is empty");
    REQUIRE(prompt_size <= context, "the prompt does not fit the context");

    float *logits = allocate(vocabulary_size, sizeof *logits);
    if (logits_path) {
        write_logits(logits, logits_path);
    } else {
        fputs(text, stdout);
        generate(logits, strtol(count, NULL, 10));
        REQUIRE(puts("") >= 0 && fflush(stdout) == 0, "cannot write the text");
    }
    free(logits);
    return 0;
}
