// Writes small GGUF files in memory, right or wrong, for tests:
//
//     Builder builder = {0};
//     builder_text(&builder, "general.architecture", "qwen3");
//     builder_tensor(&builder, "output_norm.weight", TENSOR_F32, 1, (uint64_t[]){64}, norm, 256);
//     Bytes file = builder_finish(&builder); // then free(file.data)
//
// Keys and tensors may be added in any order. Nothing is checked, and a lack of memory aborts.
#ifndef GGUF_BUILDER_H
#define GGUF_BUILDER_H

#include "gguf.h"

#include <stdlib.h>

typedef struct {
    uint8_t *data;
    size_t size, capacity;
} Bytes;

typedef struct {
    Bytes keys, tensors, data;
    uint64_t key_count, tensor_count;
    size_t alignment; // 0 means 32; any other value also needs the key general.alignment
} Builder;

// Appends zeros if `data` is NULL.
static inline void bytes_add(Bytes *bytes, const void *data, size_t size) {
    if (size == 0)
        return;
    if (size > bytes->capacity - bytes->size) {
        bytes->capacity = MAX(2 * bytes->capacity, bytes->size + size);
        bytes->data = realloc(bytes->data, bytes->capacity);
        if (!bytes->data)
            abort();
    }
    if (data)
        memcpy(bytes->data + bytes->size, data, size);
    else
        memset(bytes->data + bytes->size, 0, size);
    bytes->size += size;
}

// The low `size` bytes of the value, little-endian.
static inline void bytes_uint(Bytes *bytes, uint64_t value, size_t size) {
    for (size_t i = 0; i < size; i++)
        bytes_add(bytes, &(uint8_t){(uint8_t)(value >> 8 * i)}, 1);
}

static inline void bytes_text(Bytes *bytes, Text text) {
    bytes_uint(bytes, text.size, 8);
    bytes_add(bytes, text.data, text.size);
}

static inline size_t builder_value_size(GgufType type) {
    switch (type) {
    case GGUF_U8:
    case GGUF_I8:
    case GGUF_BOOL:
        return 1;
    case GGUF_U16:
    case GGUF_I16:
        return 2;
    case GGUF_U32:
    case GGUF_I32:
    case GGUF_F32:
        return 4;
    default:
        return 8;
    }
}

// Begins a key. The caller appends its value to builder->keys.
static inline void builder_key(Builder *builder, const char *name, uint32_t type) {
    builder->key_count++;
    bytes_text(&builder->keys, text_of(name));
    bytes_uint(&builder->keys, type, 4);
}

// `type` is any integer type, or GGUF_BOOL.
static inline void builder_int(Builder *builder, const char *name, GgufType type, int64_t value) {
    builder_key(builder, name, type);
    bytes_uint(&builder->keys, (uint64_t)value, builder_value_size(type));
}

// `type` is GGUF_F32 or GGUF_F64.
static inline void builder_float(Builder *builder, const char *name, GgufType type, double value) {
    builder_key(builder, name, type);
    if (type == GGUF_F32)
        bytes_add(&builder->keys, &(float){(float)value}, sizeof(float));
    else
        bytes_add(&builder->keys, &value, sizeof value);
}

static inline void builder_text(Builder *builder, const char *name, const char *value) {
    builder_key(builder, name, GGUF_STRING);
    bytes_text(&builder->keys, text_of(value));
}

// `values` is a C array of the matching type: int32_t for GGUF_I32, const char * for GGUF_STRING.
static inline void builder_array(Builder *builder, const char *name, GgufType type,
                                 const void *values, size_t count) {
    builder_key(builder, name, GGUF_ARRAY);
    bytes_uint(&builder->keys, type, 4);
    bytes_uint(&builder->keys, count, 8);
    if (type == GGUF_STRING) {
        for (size_t i = 0; i < count; i++)
            bytes_text(&builder->keys, text_of(((const char *const *)values)[i]));
    } else {
        bytes_add(&builder->keys, values, count * builder_value_size(type));
    }
}

static inline void builder_align(const Builder *builder, Bytes *bytes) {
    size_t alignment = builder->alignment ? builder->alignment : 32;
    bytes_add(bytes, NULL, ROUND_UP(bytes->size, alignment) - bytes->size);
}

// Copies `size` bytes of data, or zeros if it is NULL.
static inline void builder_tensor(Builder *builder, const char *name, uint32_t type,
                                  size_t dimensions, const uint64_t *shape, const void *data,
                                  size_t size) {
    builder->tensor_count++;
    builder_align(builder, &builder->data);
    bytes_text(&builder->tensors, text_of(name));
    bytes_uint(&builder->tensors, dimensions, 4);
    for (size_t i = 0; i < dimensions; i++)
        bytes_uint(&builder->tensors, shape[i], 8);
    bytes_uint(&builder->tensors, type, 4);
    bytes_uint(&builder->tensors, builder->data.size, 8);
    bytes_add(&builder->data, data, size);
}

// A byte-level token: printable bytes as they are, the 68 others from U+0100 on.
static inline void spell_byte(char text[3], int byte) {
    bool printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    int code = printable ? byte : byte <= 32 ? 256 + byte : byte <= 160 ? 289 + byte - 127 : 323;
    text[0] = (char)(code < 128 ? code : 0xC0 | code >> 6);
    text[1] = (char)(code < 128 ? 0 : 0x80 | (code & 0x3F));
    text[2] = 0;
}

// Returns the file and empties the builder. There is no spare room after the file's last byte, so
// that a sanitizer sees any read past it.
static inline Bytes builder_finish(Builder *builder) {
    Bytes draft = {0}, file = {0};
    bytes_add(&draft, "GGUF", 4);
    bytes_uint(&draft, 3, 4);
    bytes_uint(&draft, builder->tensor_count, 8);
    bytes_uint(&draft, builder->key_count, 8);
    bytes_add(&draft, builder->keys.data, builder->keys.size);
    bytes_add(&draft, builder->tensors.data, builder->tensors.size);
    if (builder->tensor_count > 0)
        builder_align(builder, &draft);
    bytes_add(&draft, builder->data.data, builder->data.size);
    bytes_add(&file, draft.data, draft.size);
    free(draft.data);
    free(builder->keys.data);
    free(builder->tensors.data);
    free(builder->data.data);
    *builder = (Builder){0};
    return file;
}

static inline bool gguf_of_bytes(Gguf *gguf, const uint8_t *bytes, size_t size, Error *error) {
    return gguf_read(gguf, &(File){.data = bytes, .size = size}, error);
}

#endif
