// The decoders of llama.cpp's weight types must give the bits that the gguf Python package gives.
// tools/decoder_sums.py wrote its checksums to tests/fixtures/decoders.txt.
#include "kernels/matrix.h"
#include "tests/helpers/gguf_builder.h"
#include "tests/helpers/test.h"

#include <math.h>

enum { BLOCKS = 64 };

typedef struct {
    char name[16];
    uint32_t type, weights, bytes, checksum;
} Expected;

static bool read_expected(FILE *file, Expected *expected) {
    char line[80], *rest = line;
    if (!fgets(line, sizeof line, file) || sscanf(line, "%15s", expected->name) != 1)
        return false;
    rest += strlen(expected->name);
    expected->type = (uint32_t)strtoul(rest, &rest, 10);
    expected->weights = (uint32_t)strtoul(rest, &rest, 10);
    expected->bytes = (uint32_t)strtoul(rest, &rest, 10);
    expected->checksum = (uint32_t)strtoul(rest, &rest, 10);
    return true;
}

static Bytes seeded_bytes(uint32_t state, uint32_t count) {
    Bytes bytes = {0};
    for (uint32_t i = 0; i < count; i++) {
        state = state * 1664525 + 1013904223;
        bytes_uint(&bytes, state >> 24, 1);
    }
    return bytes;
}

// FNV-1a over the floats' bytes. CPUs differ in a NaN's bits, so it counts as zero.
static uint32_t checksum(const float *weights, uint32_t count) {
    uint32_t total = 2166136261;
    for (uint32_t i = 0; i < count; i++) {
        uint8_t bytes[sizeof(float)] = {0};
        if (!isnan(weights[i]))
            memcpy(bytes, &weights[i], sizeof bytes);
        for (size_t j = 0; j < sizeof bytes; j++)
            total = (total ^ bytes[j]) * 16777619;
    }
    return total;
}

// The parser must know the tensor's size too, because that is what keeps a decoder inside the file.
static void check_parsed_size(const Expected *expected, Bytes blocks) {
    Builder builder = {0};
    builder_tensor(&builder, "w", expected->type, 2, (uint64_t[]){expected->weights, BLOCKS},
                   blocks.data, blocks.size);
    Bytes file = builder_finish(&builder);
    Gguf gguf;
    Error error;
    if (CHECKF(gguf_of_bytes(&gguf, file.data, file.size, &error), "%s", error.message)) {
        CHECK(gguf.tensors[0].size == blocks.size);
        gguf_close(&gguf);
    }
    free(file.data);
}

static void check_decoder(const Expected *expected) {
    static float weights[BLOCKS * MAX_BLOCK];
    const Format *format = format_of(expected->type);
    if (!CHECK(format && format->weights == (int)expected->weights &&
               format->bytes == (int)expected->bytes))
        return;
    Bytes blocks = seeded_bytes(expected->type, BLOCKS * expected->bytes);
    format_decode(format, weights, blocks.data, BLOCKS * format->weights);
    CHECK(checksum(weights, BLOCKS * expected->weights) == expected->checksum);
    char names[256];
    list_formats(names, sizeof names);
    CHECK(strstr(names, expected->name));
    check_parsed_size(expected, blocks);
    free(blocks.data);
}

// The first block of Ternary-Bonsai-2-2B's embedding, as ELRdn/tinySLM-REA reports it. The gguf
// package does not know PTQ1_0.
static void a_published_ptq1_0_block_decodes(void) {
    static const uint8_t block[] = {0x06, 0x97, 0x4d, 0x48, 0xd8, 0x85, 0x6b, 0xa5, 0xe1, 0x65,
                                    0x49, 0x9d, 0x58, 0xb3, 0xd3, 0x0a, 0x60, 0x16, 0x25, 0xde,
                                    0xdd, 0x98, 0x2f, 0x05, 0xf4, 0xcb, 0xf5, 0x24};
    static const int first[] = {-1, 0, -1, -1, 1, 0, 0, 0};
    float weights[128];
    format_decode(format_of(TENSOR_PTQ1_0), weights, block, COUNT(weights));
    float scale = weights[4];
    CHECK(fabs(scale - 0.0193634) < 1e-7);
    for (size_t i = 0; i < COUNT(first); i++)
        CHECK(weights[i] == (float)first[i] * scale);
    int minus = 0, zero = 0, plus = 0;
    for (size_t i = 0; i < COUNT(weights); i++) {
        minus += weights[i] == -scale;
        zero += weights[i] == 0;
        plus += weights[i] == scale;
    }
    CHECK(minus == 42 && zero == 42 && plus == 44);
}

int main(void) {
    RUN(a_published_ptq1_0_block_decodes);
    FILE *file = fopen("tests/fixtures/decoders.txt", "r");
    if (!file) {
        perror("tests/fixtures/decoders.txt");
        return 1;
    }
    for (Expected expected; read_expected(file, &expected);) {
        char name[64];
        snprintf(name, sizeof name, "%s_decodes_as_in_the_gguf_package", expected.name);
        check_decoder(&expected);
        report(name);
    }
    fclose(file);
    return failed_tests > 0;
}
