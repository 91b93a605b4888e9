// The metadata of a GGUF file, and where its tensors are. It knows nothing about models.
//
// gguf_read checks every length and offset once, so the accessors cannot read outside the file.
// Names and strings point into a view of the file, which must stay open.
#ifndef GGUF_H
#define GGUF_H

#include "base/file.h"

typedef enum {
    GGUF_U8,
    GGUF_I8,
    GGUF_U16,
    GGUF_I16,
    GGUF_U32,
    GGUF_I32,
    GGUF_F32,
    GGUF_BOOL,
    GGUF_STRING,
    GGUF_ARRAY,
    GGUF_U64,
    GGUF_I64,
    GGUF_F64,
} GgufType;

// The tensor types that bitrun reads: the name, the id in a file, and the weights and bytes in a
// block. Each row defines three constants, such as TENSOR_Q4_0, Q4_0_WEIGHTS and Q4_0_BYTES.
// A tensor with Q2_0's id becomes PQ2_0 if its size shows that it has blocks of 128.
#define TENSOR_TYPES(X)                                                                            \
    X(F32, 0, 1, 4)                                                                                \
    X(F16, 1, 1, 2)                                                                                \
    X(Q4_0, 2, 32, 18)                                                                             \
    X(Q4_1, 3, 32, 20)                                                                             \
    X(Q5_0, 6, 32, 22)                                                                             \
    X(Q5_1, 7, 32, 24)                                                                             \
    X(Q8_0, 8, 32, 34)                                                                             \
    X(Q2_K, 10, 256, 84)                                                                           \
    X(Q3_K, 11, 256, 110)                                                                          \
    X(Q4_K, 12, 256, 144)                                                                          \
    X(Q5_K, 13, 256, 176)                                                                          \
    X(Q6_K, 14, 256, 210)                                                                          \
    X(IQ4_NL, 20, 32, 18)                                                                          \
    X(BF16, 30, 1, 2)                                                                              \
    X(TQ1_0, 34, 256, 54)                                                                          \
    X(TQ2_0, 35, 256, 66)                                                                          \
    X(I2_S, 36, 4, 1)                                                                              \
    X(Q1_0, 41, 128, 18)                                                                           \
    X(Q2_0, 42, 64, 18)                                                                            \
    X(PQ2_0, 142, 128, 34)                                                                         \
    X(PTQ1_0, 143, 128, 28)

#define TYPE_CONSTANTS(name, id, weights, bytes)                                                   \
    TENSOR_##name = (id), name##_WEIGHTS = (weights), name##_BYTES = (bytes),
enum { TENSOR_TYPES(TYPE_CONSTANTS) };

typedef struct {
    Text name;
    GgufType type;       // of the value, or of an array's elements
    bool is_array;       // if not, count is 1
    size_t count;        // number of elements
    const uint8_t *data; // the first element; not aligned
} GgufKey;

typedef struct {
    Text name;
    uint32_t type;
    uint64_t shape[4]; // shape[0] varies fastest; unused dimensions are 1
    uint64_t offset;   // in the file; a multiple of 8
    uint64_t size;     // in bytes; 0 if the type's layout is unknown
} GgufTensor;

typedef struct {
    GgufKey *keys;
    GgufTensor *tensors; // sorted by name
    size_t key_count, tensor_count;
    const uint8_t *header; // a view from the start of the file, at least up to the tensors' data
    size_t header_size;
} Gguf;

bool gguf_read(Gguf *gguf, File *file, Error *error);
void gguf_close(Gguf *gguf);

// KEY("qwen3", "block_count") is "qwen3.block_count", until the end of the enclosing block.
#define KEY(prefix, name) join_key((char[KEY_SIZE]){0}, prefix, name)
enum { KEY_SIZE = 96 };

static inline const char *join_key(char key[KEY_SIZE], const char *prefix, const char *name) {
    snprintf(key, KEY_SIZE, "%s.%s", prefix, name);
    return key;
}

// These return NULL if there is no such name.
const GgufKey *gguf_key(const Gguf *gguf, const char *name);
const GgufTensor *gguf_tensor(const Gguf *gguf, const char *name);

// Each getter leaves *value alone if the key is absent, so set the default first. A key of the
// wrong type is an error. gguf_int and gguf_float take any numeric type, or an array that repeats
// one value; gguf_int refuses a fraction.
bool gguf_int(const Gguf *gguf, const char *name, int64_t *value, Error *error);
bool gguf_float(const Gguf *gguf, const char *name, double *value, Error *error);
bool gguf_text(const Gguf *gguf, const char *name, Text *value, Error *error);

// Sets *array to NULL if the key is absent. Any integer `type` stands for all of them.
bool gguf_array(const Gguf *gguf, const char *name, GgufType type, const GgufKey **array,
                Error *error);
// In an array of real numbers, this returns the bits of one.
int64_t gguf_int_at(const GgufKey *array, size_t index);
// Strings vary in length, so they are read in order: start with *cursor = array->data.
Text gguf_next_text(const uint8_t **cursor);

// "Q4_K" for 12, and so on; "unknown" for an id that has no name here.
const char *tensor_type_name(uint32_t tensor_type);

#endif
