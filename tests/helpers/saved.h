// What the test and the fuzzer of saved sequences share. It follows docs/formats.md.
#ifndef TESTS_SAVED_H
#define TESTS_SAVED_H

#include "base/hash.h"
#include "engine/context.h"

#define RECURRENT_MODEL "tests/fixtures/qwen35/tiniest-bonsai2.gguf"

static inline int add_to_buffer(void *buffer, const void *bytes, size_t size) {
    return !buffer_add(buffer, (Text){bytes, size}, &(Error){""});
}

static inline Buffer save_to_memory(bitrun_context *context) {
    Buffer saved = {0};
    if (bitrun_save(context, add_to_buffer, &saved, NULL) < 0)
        abort();
    return saved;
}

// Gives changed bytes a right checksum, if their header still describes their size.
static inline void mend_checksum(const bitrun_model *model, Buffer saved) {
    uint32_t header[16];
    memcpy(header, saved.data, sizeof header);
    const Config *config = &model->model.config;
    uint64_t page = kv_cache_bytes(config, (KvTypes){header[14] == 1, header[15] == 1}, 1);
    uint64_t sizes[8] = {sizeof header, 4ULL * header[5], page};
    for (uint32_t copy = 0; copy <= MIN(header[9], 4); copy++)
        sizes[3 + copy] = recurrent_state_bytes(config);
    uint64_t checksum = 0, at = 0, pages = DIVIDE_UP((uint64_t)header[8], KV_BLOCK);
    for (size_t i = 0; i < COUNT(sizes); i++)
        for (uint64_t piece = 0; piece < (i == 2 ? pages : 1); piece++, at += sizes[i]) {
            if (at + sizes[i] + sizeof checksum > saved.size)
                return;
            checksum = hash_bytes(checksum, saved.data + at, (size_t)sizes[i]);
        }
    memcpy(saved.data + at, &checksum, sizeof checksum);
}

#endif
