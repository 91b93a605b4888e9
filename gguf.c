// A GGUF file is a header, a list of keys, a list of tensors, and the tensors' data, aligned.
// Everything is little-endian and unpadded, so every field is read with memcpy.
#include "gguf.h"

#include <inttypes.h>
#include <math.h>

// Far above any real file, and low enough that a damaged count cannot cost time or memory.
enum {
    MAX_KEYS = 1 << 16,
    MAX_TENSORS = 1 << 16,
    MAX_ALIGNMENT = 1 << 20,
    MAX_HEADER = 1 << 28,
};
#define MAX_WEIGHTS ((uint64_t)1 << 40) // in one tensor

enum { I2_S_TAIL = 32 }; // bytes after the last block, which begin with the tensor's one scale

typedef struct {
    const char *name;
    uint32_t id;
    uint32_t block_weights, block_bytes; // 0 for a type that bitrun does not read
} TensorType;

#define TYPE_ROW(name, id, weights, bytes) {#name, id, weights, bytes},
// clang-format off
static const TensorType types[] = {
    TENSOR_TYPES(TYPE_ROW)
    // These are known only so that a message can name them.
    {"IQ2_XXS", 16, 0, 0}, {"IQ2_XS", 17, 0, 0},  {"IQ3_XXS", 18, 0, 0},      {"IQ1_S", 19, 0, 0},
    {"IQ3_S", 21, 0, 0},   {"IQ2_S", 22, 0, 0},   {"IQ4_XS", 23, 0, 0},       {"IQ1_M", 29, 0, 0},
    {"I8_S", 37, 0, 0},    {"TL1", 38, 0, 0},     {"TL2 or MXFP4", 39, 0, 0}, {"NVFP4", 40, 0, 0},
    {"F8_E4M3", 43, 0, 0}, {"IQ1_BN", 134, 0, 0}, {"IQ2_BN", 135, 0, 0},      {"IQ4_KS", 144, 0, 0},
    {"IQ2_KS", 145, 0, 0},
};
// clang-format on

static const TensorType *find_type(uint32_t id) {
    static const TensorType unknown = {.name = "unknown"};
    for (size_t i = 0; i < COUNT(types); i++)
        if (types[i].id == id)
            return &types[i];
    return &unknown;
}

const char *tensor_type_name(uint32_t tensor_type) {
    return find_type(tensor_type)->name;
}

// Bytes in a value of each GgufType. Strings and arrays vary.
static const uint8_t value_sizes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

// The one place where bounds are checked. Past the end, reads give zeros and set `overrun`.
typedef struct {
    const uint8_t *data;
    size_t size, position;
    uint64_t file_size; // of which `data` is the start
    bool overrun;
} Cursor;

static const uint8_t *take(Cursor *cursor, uint64_t count, size_t size) {
    const uint8_t *start = cursor->data + cursor->position;
    if (count > (cursor->size - cursor->position) / size)
        cursor->overrun = true;
    else
        cursor->position += (size_t)count * size;
    return start;
}

static uint64_t take_uint(Cursor *cursor, size_t size) {
    uint64_t value = 0;
    const uint8_t *bytes = take(cursor, 1, size);
    if (!cursor->overrun)
        memcpy(&value, bytes, size);
    return value;
}

static Text take_text(Cursor *cursor) {
    uint64_t size = take_uint(cursor, 8);
    const char *data = (const char *)take(cursor, size, 1);
    return (Text){data, cursor->overrun ? 0 : (size_t)size};
}

static bool check_cursor(const Cursor *cursor, const char *part, Error *error) {
    if (cursor->overrun && cursor->size < cursor->file_size)
        return FAIL(error, "the file is damaged: the %s goes on past %zu bytes", part,
                    cursor->size);
    if (cursor->overrun)
        return FAIL(error, "the file is cut short or damaged: its %zu bytes end inside the %s",
                    cursor->size, part);
    return true;
}

// Names what people tend to download in place of the model.
static const char *describe_foreign(Text file) {
    if (file.size == 0)
        return "it is empty";
    if (text_starts_with(file, "version https://git-lfs"))
        return "it is a Git LFS pointer; run `git lfs pull`, or download the file itself";
    if (text_starts_with(file, "<") || text_starts_with(file, "\n<"))
        return "it is a web page; download from the address with /resolve/ in place of /blob/";
    if (file.size >= 10 && memcmp(file.data + 8, "{\"", 2) == 0)
        return "it is a safetensors checkpoint; download the model's GGUF version";
    if (text_starts_with(file, "lmgg") || text_starts_with(file, "fmgg") ||
        text_starts_with(file, "tjgg"))
        return "it is in the older GGML format; download the model's GGUF version";
    return "it does not begin with the letters GGUF";
}

static bool parse_header(Gguf *gguf, Cursor *cursor, Error *error) {
    Text file = {(const char *)cursor->data, cursor->size};
    if (!text_starts_with(file, "GGUF"))
        return FAIL(error, "not a GGUF file: %s", describe_foreign(file));
    take(cursor, 4, 1);
    uint64_t version = take_uint(cursor, 4);
    uint64_t tensors = take_uint(cursor, 8);
    uint64_t keys = take_uint(cursor, 8);
    if (!check_cursor(cursor, "header", error))
        return false;
    if (version == 2U << 24 || version == 3U << 24)
        return FAIL(error, "big-endian GGUF files are not supported");
    if (version != 2 && version != 3)
        return FAIL(error, "GGUF version %" PRIu64 " is not supported, only 2 and 3", version);
    if (keys > MAX_KEYS || tensors > MAX_TENSORS)
        return FAIL(error,
                    "the header claims %" PRIu64 " keys and %" PRIu64
                    " tensors; the limits are %d and %d",
                    keys, tensors, MAX_KEYS, MAX_TENSORS);
    gguf->key_count = (size_t)keys;
    gguf->tensor_count = (size_t)tensors;
    gguf->keys = calloc(gguf->key_count + 1, sizeof *gguf->keys);
    gguf->tensors = calloc(gguf->tensor_count + 1, sizeof *gguf->tensors);
    return (gguf->keys && gguf->tensors) || out_of_memory(error);
}

static bool parse_key(GgufKey *key, Cursor *cursor, Error *error) {
    key->name = take_text(cursor);
    uint64_t type = take_uint(cursor, 4);
    uint64_t count = 1;
    key->is_array = type == GGUF_ARRAY;
    if (key->is_array) {
        type = take_uint(cursor, 4);
        count = take_uint(cursor, 8);
    }
    if (type == GGUF_ARRAY)
        return FAIL(error, "key %.*s is an array of arrays, which is not supported",
                    TEXT_ARGS(key->name));
    if (type >= COUNT(value_sizes))
        return FAIL(error, "key %.*s has the unknown value type %" PRIu64, TEXT_ARGS(key->name),
                    type);
    key->type = (GgufType)type;
    key->count = (size_t)count;
    key->data = cursor->data + cursor->position;
    if (type == GGUF_STRING) {
        for (uint64_t i = 0; i < count && !cursor->overrun; i++)
            take_text(cursor);
    } else {
        take(cursor, count, value_sizes[type]);
    }
    return check_cursor(cursor, "metadata", error);
}

static bool measure_tensor(GgufTensor *tensor, Error *error) {
    uint64_t weights = 1;
    for (size_t i = 0; i < COUNT(tensor->shape); i++) {
        if (tensor->shape[i] == 0 || tensor->shape[i] > MAX_WEIGHTS / weights)
            return FAIL(error, "tensor %.*s has the impossible dimension %" PRIu64,
                        TEXT_ARGS(tensor->name), tensor->shape[i]);
        weights *= tensor->shape[i];
    }
    const TensorType *type = find_type(tensor->type);
    if (type->block_weights == 0)
        return true;
    if (tensor->shape[0] % type->block_weights != 0)
        return FAIL(error, "tensor %.*s has rows of %" PRIu64 ", but %s comes in blocks of %u",
                    TEXT_ARGS(tensor->name), tensor->shape[0], type->name,
                    (unsigned)type->block_weights);
    tensor->size = weights / type->block_weights * type->block_bytes +
                   (tensor->type == TENSOR_I2_S ? I2_S_TAIL : 0);
    return true;
}

static bool parse_tensor(GgufTensor *tensor, Cursor *cursor, Error *error) {
    tensor->name = take_text(cursor);
    uint64_t dimensions = take_uint(cursor, 4);
    if (dimensions > COUNT(tensor->shape))
        return FAIL(error, "tensor %.*s has %" PRIu64 " dimensions; GGUF allows 4",
                    TEXT_ARGS(tensor->name), dimensions);
    for (size_t i = 0; i < COUNT(tensor->shape); i++)
        tensor->shape[i] = i < dimensions ? take_uint(cursor, 8) : 1;
    tensor->type = (uint32_t)take_uint(cursor, 4);
    tensor->offset = take_uint(cursor, 8);
    return check_cursor(cursor, "list of tensors", error) && measure_tensor(tensor, error);
}

static int compare_offsets(const void *a, const void *b) {
    uint64_t left = ((const GgufTensor *)a)->offset, right = ((const GgufTensor *)b)->offset;
    return (left > right) - (left < right);
}

static int compare_names(const void *a, const void *b) {
    Text left = ((const GgufTensor *)a)->name, right = ((const GgufTensor *)b)->name;
    if (left.size != right.size)
        return left.size < right.size ? -1 : 1;
    return memcmp(left.data, right.data, left.size);
}

// Q2_0 has blocks of 64, but the first Ternary Bonsai files use its id for PQ2_0's blocks of 128.
// Only the distance to the next tensor tells them apart, so the tensors must be sorted by offset.
// The file's last tensor is no evidence, since the file may be truncated.
static bool detect_pq2_0(Gguf *gguf, uint64_t alignment, Error *error) {
    const GgufTensor *largest = NULL;
    for (size_t i = 0; i + 1 < gguf->tensor_count; i++)
        if (gguf->tensors[i].type == TENSOR_Q2_0 &&
            (!largest || gguf->tensors[i].size > largest->size))
            largest = &gguf->tensors[i];
    uint64_t room = largest ? largest[1].offset - largest->offset : 0;
    if (!largest || room == ROUND_UP(largest->size, alignment))
        return true;
    if (room != ROUND_UP(largest->size / (2ULL * Q2_0_BYTES) * PQ2_0_BYTES, alignment))
        return FAIL(error,
                    "tensor %.*s has type 42, but not the size of Q2_0; is it bitnet.cpp's TL2?",
                    TEXT_ARGS(largest->name));
    for (GgufTensor *tensor = gguf->tensors; tensor < gguf->tensors + gguf->tensor_count;
         tensor++) {
        if (tensor->type == TENSOR_Q2_0)
            tensor->type = TENSOR_PQ2_0;
        if (!measure_tensor(tensor, error))
            return false;
    }
    return true;
}

// The offsets count from the next multiple of the alignment after the cursor. This checks them, and
// makes them count from the start of the file.
static bool place_tensors(Gguf *gguf, const Cursor *cursor, Error *error) {
    int64_t alignment = 32;
    if (!gguf_int(gguf, "general.alignment", &alignment, error))
        return false;
    if (alignment < 8 || alignment > MAX_ALIGNMENT || alignment % 8 != 0)
        return FAIL(error, "general.alignment is %" PRId64 ", not a multiple of 8 up to %d",
                    alignment, MAX_ALIGNMENT);
    uint64_t start = ROUND_UP((uint64_t)cursor->position, (uint64_t)alignment);
    uint64_t end = 0;
    qsort(gguf->tensors, gguf->tensor_count, sizeof *gguf->tensors, compare_offsets);
    if (!detect_pq2_0(gguf, (uint64_t)alignment, error))
        return false;
    for (size_t i = 0; i < gguf->tensor_count; i++) {
        const GgufTensor *tensor = &gguf->tensors[i];
        if (tensor->offset % (uint64_t)alignment != 0 || tensor->offset > UINT64_MAX / 2)
            return FAIL(error, "tensor %.*s has the impossible offset %" PRIu64,
                        TEXT_ARGS(tensor->name), tensor->offset);
        if (start + tensor->offset < end)
            return FAIL(error, "tensor %.*s overlaps the one before it", TEXT_ARGS(tensor->name));
        end = start + tensor->offset + tensor->size;
    }
    if (end > cursor->file_size)
        return FAIL(
            error, "the file is cut short: it has %" PRIu64 " bytes, but its tensors need %" PRIu64,
            cursor->file_size, end);
    for (size_t i = 0; i < gguf->tensor_count; i++)
        gguf->tensors[i].offset += start;
    return true;
}

static bool index_tensors(Gguf *gguf, Error *error) {
    qsort(gguf->tensors, gguf->tensor_count, sizeof *gguf->tensors, compare_names);
    for (size_t i = 1; i < gguf->tensor_count; i++)
        if (compare_names(&gguf->tensors[i - 1], &gguf->tensors[i]) == 0)
            return FAIL(error, "tensor %.*s occurs twice", TEXT_ARGS(gguf->tensors[i].name));
    return true;
}

static bool parse(Gguf *gguf, Cursor *cursor, Error *error) {
    bool ok = parse_header(gguf, cursor, error);
    for (size_t i = 0; ok && i < gguf->key_count; i++)
        ok = parse_key(&gguf->keys[i], cursor, error);
    for (size_t i = 0; ok && i < gguf->tensor_count; i++)
        ok = parse_tensor(&gguf->tensors[i], cursor, error);
    return ok && place_tensors(gguf, cursor, error) && index_tensors(gguf, error);
}

// Parses the first `size` bytes of the file, in place of any earlier attempt.
static bool parse_start(Gguf *gguf, File *file, size_t size, Cursor *cursor, Error *error) {
    file_release(file, gguf->header);
    gguf_close(gguf);
    gguf->header_size = (size_t)MIN(size, file->size);
    gguf->header = file_view(file, 0, gguf->header_size, error);
    *cursor = (Cursor){gguf->header, gguf->header_size, .file_size = file->size};
    return gguf->header && parse(gguf, cursor, error);
}

// Only parsing tells where the header ends, so the view grows until it is enough. If the view is a
// copy, it is then read once more at its exact size, so as to hold no weights.
bool gguf_read(Gguf *gguf, File *file, Error *error) {
    enum { FIRST_GUESS = 1 << 24 }; // bytes; the largest vocabularies take about 11 MB
    *gguf = (Gguf){0};
    Cursor cursor;
    bool ok = parse_start(gguf, file, FIRST_GUESS, &cursor, error);
    while (cursor.overrun && cursor.size < MIN(file->size, MAX_HEADER))
        ok = parse_start(gguf, file, 2 * cursor.size, &cursor, error);
    if (ok && !file->mapped)
        ok = parse_start(gguf, file, cursor.position, &cursor, error);
    if (!ok)
        gguf_close(gguf);
    return ok;
}

void gguf_close(Gguf *gguf) {
    free(gguf->keys);
    free(gguf->tensors);
    memset(gguf, 0, sizeof *gguf);
}

const GgufKey *gguf_key(const Gguf *gguf, const char *name) {
    for (size_t i = 0; i < gguf->key_count; i++)
        if (text_is(gguf->keys[i].name, name))
            return &gguf->keys[i];
    return NULL;
}

const GgufTensor *gguf_tensor(const Gguf *gguf, const char *name) {
    GgufTensor wanted = {.name = text_of(name)};
    return bsearch(&wanted, gguf->tensors, gguf->tensor_count, sizeof wanted, compare_names);
}

static bool is_real(GgufType type) {
    return type == GGUF_F32 || type == GGUF_F64;
}

// GGUF writers differ in the widths they choose, so a u32 serves where an i64 is expected.
static const char *kind_of(GgufType type) {
    return type == GGUF_STRING ? "text" : is_real(type) ? "real number" : "integer";
}

static bool find_value(const Gguf *gguf, const char *name, GgufType type, bool is_array,
                       const GgufKey **found, Error *error) {
    const GgufKey *key = *found = gguf_key(gguf, name);
    if (key && (key->is_array != is_array || strcmp(kind_of(key->type), kind_of(type)) != 0))
        return FAIL(error, "key %s has the type %s%s, not %s%s", name, kind_of(key->type),
                    key->is_array ? " array" : "", kind_of(type), is_array ? " array" : "");
    return true;
}

static double first_number(const GgufKey *key) {
    union {
        int64_t integer;
        float f32;
        double f64;
    } value = {gguf_int_at(key, 0)};
    return key->type == GGUF_F32   ? value.f32
           : key->type == GGUF_F64 ? value.f64
                                   : (double)value.integer;
}

// A number may also be written as an array that repeats it for each layer.
static bool find_number(const Gguf *gguf, const char *name, GgufType type, const GgufKey **found,
                        Error *error) {
    const GgufKey *key = *found = gguf_key(gguf, name);
    if (!key || key->type == GGUF_STRING || key->count == 0)
        return find_value(gguf, name, type, false, found, error);
    size_t size = value_sizes[key->type];
    return memcmp(key->data, key->data + size, (key->count - 1) * size) == 0 ||
           FAIL(error, "key %s has %zu values that differ; only one for all layers is supported",
                name, key->count);
}

bool gguf_int(const Gguf *gguf, const char *name, int64_t *value, Error *error) {
    const GgufKey *key;
    if (!find_number(gguf, name, GGUF_I64, &key, error))
        return false;
    if (key && is_real(key->type)) {
        double number = first_number(key);
        if (!(fabs(number) < 0x1p62 && number == floor(number)))
            return FAIL(error, "key %s is %g, not an integer", name, number);
        *value = (int64_t)number;
    } else if (key) {
        *value = gguf_int_at(key, 0);
    }
    return true;
}

bool gguf_float(const Gguf *gguf, const char *name, double *value, Error *error) {
    const GgufKey *key;
    if (!find_number(gguf, name, GGUF_F64, &key, error))
        return false;
    if (key)
        *value = first_number(key);
    return true;
}

bool gguf_text(const Gguf *gguf, const char *name, Text *value, Error *error) {
    const GgufKey *key;
    if (!find_value(gguf, name, GGUF_STRING, false, &key, error))
        return false;
    if (key) {
        const uint8_t *cursor = key->data;
        *value = gguf_next_text(&cursor);
    }
    return true;
}

bool gguf_array(const Gguf *gguf, const char *name, GgufType type, const GgufKey **array,
                Error *error) {
    return find_value(gguf, name, type, true, array, error);
}

int64_t gguf_int_at(const GgufKey *array, size_t index) {
    size_t size = value_sizes[array->type];
    uint64_t bits = 0;
    memcpy(&bits, array->data + index * size, size);
    if (array->type == GGUF_I8)
        return (int8_t)bits;
    if (array->type == GGUF_I16)
        return (int16_t)bits;
    if (array->type == GGUF_I32)
        return (int32_t)bits;
    return (int64_t)bits;
}

Text gguf_next_text(const uint8_t **cursor) {
    uint64_t size;
    memcpy(&size, *cursor, sizeof size);
    Text text = {(const char *)*cursor + sizeof size, (size_t)size};
    *cursor += sizeof size + text.size;
    return text;
}
