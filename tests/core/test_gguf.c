// The GGUF reader, on right, damaged and foreign files.
#include "tests/helpers/gguf_builder.h"
#include "tests/helpers/test.h"

static Gguf gguf;
static Error error;
static uint8_t *parsed; // the bytes that `gguf` points into

static void forget(void) {
    gguf_close(&gguf);
    free(parsed);
    parsed = NULL;
}

// Parses a copy of exactly that size, so that a sanitizer sees any read past the end.
static bool parse(const void *data, size_t size) {
    forget();
    parsed = malloc(size + !size);
    if (!parsed)
        abort();
    if (data)
        memcpy(parsed, data, size);
    set_error(&error, "accepted");
    return gguf_of_bytes(&gguf, parsed, size, &error);
}

static bool parse_built(Builder *builder) {
    Bytes file = builder_finish(builder);
    bool ok = parse(file.data, file.size);
    free(file.data);
    return ok;
}

#define CHECK_ACCEPTED(call) check_accepted(call, __LINE__)
#define CHECK_REFUSED(call, words) check_refused(call, words, __LINE__)

static bool check_accepted(bool ok, int line) {
    return check_that(ok, __FILE__, line, "%s", error.message);
}

static void check_refused(bool ok, const char *words, int line) {
    check_that(!ok && strstr(error.message, words), __FILE__, line, "wanted \"%s\", got \"%s\"",
               words, ok ? "accepted" : error.message);
}

// Overwrites the `size` bytes at `offset`, little-endian.
static void patch(Bytes *bytes, size_t offset, uint64_t value, size_t size) {
    for (size_t i = 0; i < size; i++)
        bytes->data[offset + i] = (uint8_t)(value >> 8 * i);
}

// ---- A file spelled out from the specification, so that builder and reader share no mistake.

static const char small_file[] = "GGUF\3\0\0\0"
                                 "\1\0\0\0\0\0\0\0"                  // tensors
                                 "\1\0\0\0\0\0\0\0"                  // keys
                                 "\1\0\0\0\0\0\0\0k\4\0\0\0\1\2\0\0" // k is the u32 513
                                 "\1\0\0\0\0\0\0\0t\2\0\0\0"         // t has 2 dimensions,
                                 "\2\0\0\0\0\0\0\0\3\0\0\0\0\0\0\0"  // 3 rows of 2,
                                 "\1\0\0\0\0\0\0\0\0\0\0\0"          // is F16, at offset 0
                                 "\0\0\0\0\0\0\0\0\0\0\0\0\0\0"      // up to byte 96
                                 "twelve bytes";

// Where its fields are.
enum {
    VERSION = 4,
    TENSOR_COUNT = 8,
    KEY_COUNT = 16,
    KEY_NAME = 24,
    KEY_TYPE = 33,
    TENSOR_NAME = 41,
    DIMENSIONS = 50,
    COLUMNS = 54,
    ROWS = 62,
    TENSOR_TYPE = 70,
    OFFSET = 74,
};

static bool parse_patched(size_t offset, uint64_t value, size_t size) {
    uint8_t copy[sizeof small_file - 1];
    patch(&(Bytes){.data = memcpy(copy, small_file, sizeof copy)}, offset, value, size);
    return parse(copy, sizeof copy);
}

static void versions_2_and_3_are_read(void) {
    for (int version = 2; version <= 3; version++) {
        if (!CHECK_ACCEPTED(parse_patched(VERSION, version, 4)))
            continue;
        int64_t value = 0;
        CHECK(gguf_int(&gguf, "k", &value, &error) && value == 513);
        const GgufTensor *t = gguf_tensor(&gguf, "t");
        CHECK(t && t->type == TENSOR_F16 && t->size == 12 && t->offset == 96);
        CHECK(t && memcmp(t->shape, (uint64_t[]){2, 3, 1, 1}, sizeof t->shape) == 0);
    }
}

static void damaged_fields_are_named(void) {
    static const struct {
        size_t offset, size;
        uint64_t value;
        const char *words;
    } cases[] = {
        {VERSION, 4, 1, "version 1 "},
        {VERSION, 4, 4, "version 4 "},
        {VERSION, 4, 0x03000000, "big-endian"},
        {TENSOR_COUNT, 8, UINT64_MAX, "18446744073709551615 tensors"},
        {TENSOR_COUNT, 8, 0x100000001, "4294967297 tensors"},
        {KEY_COUNT, 8, 0x100000001, "4294967297 keys"},
        {KEY_NAME, 8, UINT64_MAX, "inside the metadata"},
        {KEY_NAME, 8, 0x100000001, "inside the metadata"},
        {KEY_TYPE, 4, 13, "key k has the unknown value type 13"},
        {TENSOR_NAME, 8, UINT64_MAX - 40, "inside the list of tensors"},
        {DIMENSIONS, 4, 5, "tensor t has 5 dimensions"},
        {COLUMNS, 8, 0, "impossible dimension 0"},
        {ROWS, 8, 0, "impossible dimension 0"},
        {ROWS, 8, 0x8000000000000001, "impossible dimension 9223372036854775809"},
        {COLUMNS, 8, (uint64_t)1 << 39, "impossible dimension 3"},
        {ROWS, 8, 0x100000003, "has 108 bytes, but its tensors need 17179869292"},
        {TENSOR_TYPE, 4, TENSOR_Q1_0, "rows of 2, but Q1_0 comes in blocks of 128"},
        {OFFSET, 8, 8, "impossible offset 8"},
        {OFFSET, 8, UINT64_MAX - 31, "impossible offset"},
        {OFFSET, 8, 32, "has 108 bytes, but its tensors need 140"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        CHECK_REFUSED(parse_patched(cases[i].offset, cases[i].value, cases[i].size),
                      cases[i].words);
}

// ---- Keys.

static void integers_of_every_type_keep_their_sign(void) {
    static const struct {
        uint32_t type;
        int64_t value;
    } cases[] = {{0, 255},       {1, -128}, {2, 65535},      {3, -32768},    {4, UINT32_MAX},
                 {5, INT32_MIN}, {7, 1},    {10, INT64_MAX}, {11, INT64_MIN}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        Builder builder = {0};
        builder_int(&builder, "n", cases[i].type, cases[i].value);
        builder_int(&builder, "next", GGUF_U8, 7);
        int64_t value = 0, next = 0;
        CHECK_ACCEPTED(parse_built(&builder) && gguf_int(&gguf, "n", &value, &error) &&
                       gguf_int(&gguf, "next", &next, &error));
        CHECKF(value == cases[i].value && next == 7, "type %u", (unsigned)cases[i].type);
    }
}

static void add_keys(Builder *builder) {
    builder_float(builder, "single", 6, 0.15625);
    builder_float(builder, "double", 12, 1e-300);
    builder_text(builder, "text", "qwen3");
    builder_text(builder, "empty", "");
    builder_array(builder, "numbers", GGUF_I16, (int16_t[]){1, -2, 300}, 3);
    builder_array(builder, "reals", GGUF_F32, (float[]){1, 2}, 2);
    builder_array(builder, "words", GGUF_STRING, (const char *[]){"to", "", "be"}, 3);
    builder_array(builder, "none", GGUF_U64, NULL, 0);
}

static bool parse_keys(void) {
    Builder builder = {0};
    add_keys(&builder);
    return CHECK_ACCEPTED(parse_built(&builder));
}

static void reals_and_texts_are_read(void) {
    double real = 0;
    Text text = {0};
    if (!parse_keys())
        return;
    CHECK(gguf_float(&gguf, "single", &real, &error) && real == 0.15625);
    CHECK(gguf_float(&gguf, "double", &real, &error) && real == 1e-300);
    CHECK(gguf_text(&gguf, "text", &text, &error) && text_is(text, "qwen3"));
    CHECK(gguf_text(&gguf, "empty", &text, &error) && text.size == 0);
}

static void arrays_are_read(void) {
    const GgufKey *array;
    if (!parse_keys())
        return;
    CHECK(gguf_array(&gguf, "numbers", GGUF_I32, &array, &error) && array && array->count == 3 &&
          gguf_int_at(array, 1) == -2 && gguf_int_at(array, 2) == 300);
    CHECK(gguf_array(&gguf, "reals", GGUF_F32, &array, &error) && array && array->count == 2);
    CHECK(gguf_array(&gguf, "none", GGUF_I32, &array, &error) && array && array->count == 0);
    if (!CHECK(gguf_array(&gguf, "words", GGUF_STRING, &array, &error) && array))
        return;
    const uint8_t *cursor = array->data;
    CHECK(text_is(gguf_next_text(&cursor), "to"));
    CHECK(text_is(gguf_next_text(&cursor), ""));
    CHECK(text_is(gguf_next_text(&cursor), "be"));
}

static void absent_keys_keep_defaults_and_wrong_types_are_named(void) {
    int64_t integer = 5;
    double real = 6;
    Text text = text_of("default");
    const GgufKey *array = &(GgufKey){0};
    if (!parse_keys())
        return;
    CHECK(gguf_int(&gguf, "tex", &integer, &error) && integer == 5);
    CHECK(gguf_float(&gguf, "singles", &real, &error) && real == 6);
    CHECK(gguf_text(&gguf, "", &text, &error) && text_is(text, "default"));
    CHECK(gguf_array(&gguf, "absent", GGUF_I32, &array, &error) && !array);
    CHECK_REFUSED(gguf_int(&gguf, "single", &integer, &error), "not an integer");
    CHECK_REFUSED(gguf_int(&gguf, "none", &integer, &error), "integer array, not integer");
    CHECK_REFUSED(gguf_float(&gguf, "text", &real, &error), "key text has the type text");
    CHECK_REFUSED(gguf_text(&gguf, "double", &text, &error), "not text");
    CHECK_REFUSED(gguf_array(&gguf, "numbers", GGUF_STRING, &array, &error), "not text array");
}

static void numbers_are_read_however_they_are_typed(void) {
    Builder builder = {0};
    builder_int(&builder, "integer", GGUF_I32, -10000);
    builder_float(&builder, "whole", GGUF_F32, 4096);
    builder_float(&builder, "huge", GGUF_F64, 1e30);
    builder_array(&builder, "equal", GGUF_I32, (int32_t[]){8, 8, 8}, 3);
    builder_array(&builder, "halves", GGUF_F32, (float[]){0.5F, 0.5F}, 2);
    builder_array(&builder, "unequal", GGUF_I32, (int32_t[]){8, 8, 4}, 3);
    Bytes file = builder_finish(&builder);
    Gguf keys;
    int64_t integer = 0;
    double real = 0;
    if (CHECK(gguf_of_bytes(&keys, file.data, file.size, &error))) {
        CHECK(gguf_float(&keys, "integer", &real, &error) && real == -10000);
        CHECK(gguf_float(&keys, "halves", &real, &error) && real == 0.5);
        CHECK(gguf_int(&keys, "whole", &integer, &error) && integer == 4096);
        CHECK(gguf_int(&keys, "equal", &integer, &error) && integer == 8);
        CHECK_REFUSED(gguf_int(&keys, "huge", &integer, &error), "1e+30, not an integer");
        CHECK_REFUSED(gguf_int(&keys, "unequal", &integer, &error), "3 values that differ");
    }
    gguf_close(&keys);
    free(file.data);
}

static bool parse_array_header(uint32_t type, uint64_t count) {
    Builder builder = {0};
    builder_key(&builder, "a", GGUF_ARRAY);
    bytes_uint(&builder.keys, type, 4);
    bytes_uint(&builder.keys, count, 8);
    bytes_add(&builder.keys, NULL, 16);
    return parse_built(&builder);
}

static void impossible_arrays_are_refused(void) {
    CHECK_ACCEPTED(parse_array_header(GGUF_U64, 2));
    CHECK_REFUSED(parse_array_header(GGUF_U64, 3), "cut short");
    CHECK_REFUSED(parse_array_header(GGUF_U64, ((uint64_t)1 << 61) + 1), "cut short"); // wraps to 8
    CHECK_REFUSED(parse_array_header(GGUF_STRING, UINT64_MAX), "cut short");
    CHECK_REFUSED(parse_array_header(GGUF_ARRAY, 1), "array of arrays");
    CHECK_REFUSED(parse_array_header(13, 1), "unknown value type 13");
}

// ---- Tensors.

static void add_floats(Builder *builder, const char *name, uint64_t count) {
    builder_tensor(builder, name, TENSOR_F32, 1, &count, NULL, 4 * (size_t)count);
}

static void tensors_are_sized_and_found_by_name(void) {
    static const struct {
        const char *name; // of the tensor and of its type
        uint32_t type;
        size_t size; // of 3 rows of 256
    } cases[] = {{"Q1_0", 41, 108}, {"F32", 0, 3072},  {"I2_S", 36, 224}, {"unknown", 999, 0},
                 {"F16", 1, 1536},  {"Q4_K", 12, 432}, {"Q8_0", 8, 816}};
    Builder builder = {0};
    for (size_t i = 0; i < COUNT(cases); i++) {
        builder_tensor(&builder, cases[i].name, cases[i].type, 2, (uint64_t[]){256, 3}, &i, 1);
        bytes_add(&builder.data, NULL, MAX(cases[i].size, 1) - 1);
    }
    if (!CHECK_ACCEPTED(parse_built(&builder)))
        return;
    for (size_t i = 0; i < COUNT(cases); i++) {
        const GgufTensor *tensor = gguf_tensor(&gguf, cases[i].name);
        CHECKF(tensor && tensor->size == cases[i].size && parsed[tensor->offset] == i &&
                   strcmp(tensor_type_name(tensor->type), cases[i].name) == 0,
               "%s", cases[i].name);
    }
    CHECK(!gguf_tensor(&gguf, "F3") && !gguf_tensor(&gguf, "F33"));
}

static bool parse_aligned(int64_t declared, size_t used) {
    Builder builder = {.alignment = used};
    builder_int(&builder, "general.alignment", GGUF_I32, declared);
    add_floats(&builder, "a", 1);
    add_floats(&builder, "b", 1);
    return parse_built(&builder);
}

static void the_alignment_key_places_the_data(void) {
    static const size_t cases[][2] = {{8, 128}, {24, 144}, {64, 128}, {4096, 4096}}; // after 123
    for (size_t i = 0; i < COUNT(cases); i++)
        if (CHECK_ACCEPTED(parse_aligned((int64_t)cases[i][0], cases[i][0])))
            CHECK(gguf_tensor(&gguf, "b")->offset == cases[i][1] + cases[i][0]);
    static const int64_t wrong[] = {0, 4, 12, -32, 1 << 30};
    for (size_t i = 0; i < COUNT(wrong); i++)
        CHECK_REFUSED(parse_aligned(wrong[i], 32), "general.alignment is");
}

static bool parse_two(uint64_t first_count, const char *second_name, uint64_t second_offset) {
    Builder builder = {0};
    add_floats(&builder, "a", first_count);
    add_floats(&builder, second_name, 8);
    patch(&builder.tensors, builder.tensors.size - 8, second_offset, 8);
    return parse_built(&builder);
}

static void overlapping_and_duplicate_tensors_are_refused(void) {
    CHECK_ACCEPTED(parse_two(8, "b", 32));
    CHECK_REFUSED(parse_two(9, "b", 32), "tensor b overlaps");
    CHECK_REFUSED(parse_two(8, "b", 0), "overlaps");
    CHECK_REFUSED(parse_two(8, "a", 32), "tensor a occurs twice");
}

static void tensors_may_be_listed_out_of_order(void) {
    Builder builder = {0};
    add_floats(&builder, "a", 8);
    patch(&builder.tensors, builder.tensors.size - 8, 32, 8);
    add_floats(&builder, "b", 8);
    patch(&builder.tensors, builder.tensors.size - 8, 0, 8);
    if (CHECK_ACCEPTED(parse_built(&builder)))
        CHECK(gguf_tensor(&gguf, "a")->offset == gguf_tensor(&gguf, "b")->offset + 32);
}

// ---- Whole files.

static Bytes full_file(void) {
    Builder builder = {0};
    add_keys(&builder);
    add_floats(&builder, "norm", 5);
    builder_tensor(&builder, "codes", TENSOR_I2_S, 2, (uint64_t[]){128, 2}, NULL, 64 + 32);
    return builder_finish(&builder);
}

static void a_cut_at_any_byte_is_refused_with_the_size(void) {
    Bytes file = full_file();
    CHECK_ACCEPTED(parse(file.data, file.size));
    for (size_t size = 0; size < file.size; size++) {
        char words[32];
        snprintf(words, sizeof words, " %zu bytes", size);
        CHECK_REFUSED(parse(file.data, size), size < 4 ? "not a GGUF file" : words);
    }
    free(file.data);
}

// The first guess at a header's size is 16 MB.
static void a_long_header_is_read_and_no_more(void) {
    enum { TEXT = 40 << 20, FLOATS = 10 << 20 };
    Builder builder = {0};
    builder_key(&builder, "long", GGUF_STRING);
    bytes_uint(&builder.keys, TEXT, 8);
    bytes_add(&builder.keys, NULL, TEXT);
    builder_text(&builder, "last", "found");
    add_floats(&builder, "w", FLOATS);
    Text last = {0};
    if (CHECK_ACCEPTED(parse_built(&builder)))
        CHECK(gguf_text(&gguf, "last", &last, &error) && text_is(last, "found") &&
              gguf.header_size < TEXT + 200 && gguf.tensors[0].offset >= gguf.header_size);
}

static void no_flipped_bit_puts_a_tensor_outside_the_file(void) {
    Bytes file = full_file();
    for (size_t bit = 0; bit < 8 * file.size; bit++) {
        file.data[bit / 8] ^= 1 << bit % 8;
        bool ok = parse(file.data, file.size);
        for (size_t i = 0; ok && i < gguf.tensor_count; i++) {
            uint64_t start = gguf.tensors[i].offset;
            CHECKF(start <= file.size && gguf.tensors[i].size <= file.size - start, "bit %zu", bit);
        }
        file.data[bit / 8] ^= 1 << bit % 8;
    }
    free(file.data);
}

#define PARSE_LITERAL(text) parse(text, sizeof(text) - 1)

static void foreign_files_are_named(void) {
    CHECK_REFUSED(PARSE_LITERAL(""), "empty");
    CHECK_REFUSED(PARSE_LITERAL("version https://git-lfs.github.com/spec/v1\n"), "Git LFS");
    CHECK_REFUSED(PARSE_LITERAL("<!doctype html>\n<html>"), "/resolve/");
    CHECK_REFUSED(PARSE_LITERAL("\n<!DOCTYPE html>"), "web page");
    CHECK_REFUSED(PARSE_LITERAL("tjgg\3\0\0\0"), "older GGML format");
    CHECK_REFUSED(PARSE_LITERAL("\x10\1\0\0\0\0\0\0{\"__metadata__\":"), "safetensors");
    CHECK_REFUSED(PARSE_LITERAL("PK\3\4"), "does not begin with the letters GGUF");
}

int main(void) {
    RUN(versions_2_and_3_are_read);
    RUN(damaged_fields_are_named);
    RUN(integers_of_every_type_keep_their_sign);
    RUN(reals_and_texts_are_read);
    RUN(arrays_are_read);
    RUN(numbers_are_read_however_they_are_typed);
    RUN(absent_keys_keep_defaults_and_wrong_types_are_named);
    RUN(impossible_arrays_are_refused);
    RUN(tensors_are_sized_and_found_by_name);
    RUN(the_alignment_key_places_the_data);
    RUN(overlapping_and_duplicate_tensors_are_refused);
    RUN(tensors_may_be_listed_out_of_order);
    RUN(a_cut_at_any_byte_is_refused_with_the_size);
    RUN(a_long_header_is_read_and_no_more);
    RUN(no_flipped_bit_puts_a_tensor_outside_the_file);
    RUN(foreign_files_are_named);
    forget();
    return failed_tests > 0;
}
