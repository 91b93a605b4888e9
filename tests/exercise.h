// Puts bytes that may be anything through the engine, for test_damage.c and the fuzzers. A refusal
// is fine. A broken promise aborts, and the sanitizers see the rest.
#ifndef EXERCISE_H
#define EXERCISE_H

#include "base/utf8.h"
#include "engine/generator.h"
#include "text/chat.h"
#include "text/stream.h"

static inline void require(bool holds, const char *promise) {
    if (holds)
        return;
    fprintf(stderr, "broken: %s\n", promise);
    abort();
}

// On the heap, where a sanitizer knows its end.
static inline bool open_bytes(Model *model, const uint8_t *bytes, size_t size, Error *error) {
    uint8_t *copy = malloc(size + !size);
    require(copy, "there is memory");
    *model = (Model){.file = {.data = memcpy(copy, bytes, size), .size = size}};
    return model_parse(model, error);
}

static inline void close_bytes(Model *model) {
    free((void *)model->file.data);
    model->file = (File){0};
    model_close(model);
}

// Returns whether the ids spell the text again. SentencePiece adds spaces, so there they need not.
static inline bool exercise_tokenizer(const Tokenizer *tokenizer, Text text, bool specials) {
    Error error;
    Tokens tokens = {0};
    Stream stream = {.stops = {{"ab", "\n\n"}, 2}};
    bool same = tokenizer_encode(tokenizer, text, specials, &tokens, &error);
    size_t at = 0;
    for (size_t i = 0; i < tokens.count; i++) {
        require(tokens.ids[i] >= 0 && tokens.ids[i] < tokenizer_size(tokenizer), "ids are tokens");
        Text piece = tokenizer_text(tokenizer, tokens.ids[i]), shown = stream_push(&stream, piece);
        require(utf8_valid_size(shown) == shown.size, "output is UTF-8");
        same =
            same && piece.size <= text.size - at && !memcmp(piece.data, text.data + at, piece.size);
        at += piece.size;
    }
    free(tokens.ids);
    return same && at == text.size;
}

static inline bool exercise_weights(Model *model, Cpu cpu, Error *error) {
    Generator generator = {0};
    int next = 0;
    bool ok = model_load(model, cpu, error) && model_build_shortlist(model, cpu, error) &&
              generator_init(&generator, model, cpu, 4, 2, error);
    if (ok)
        sampler_start(&generator.sampler, sampling_of_file(&model->gguf));
    ok =
        ok && generator_next(&generator, (int[]){0, model->config.vocabulary - 1}, 2, &next, error);
    require(next >= 0 && next < MAX(model->config.vocabulary, 1), "the next id is a token");
    generator_free(&generator);
    return ok;
}

// Returns whether the model ran.
static inline bool exercise_model(const uint8_t *bytes, size_t size, Cpu cpu, Error *error) {
    Model model;
    error->message[0] = 0;
    bool ok = open_bytes(&model, bytes, size, error);
    if (ok) {
        Tokens tokens = {0};
        chat_render(&model, chat_detect(&model), &(bitrun_message){"user", " Hi 12 é<|im_end|>"}, 1,
                    &tokens, &(Error){""});
        free(tokens.ids);
        exercise_tokenizer(model.tokenizer, text_of("the rest's 123 \xF0\x9F\xA6\x99\n\n"), true);
        ok = exercise_weights(&model, cpu, error);
    }
    require(ok || error->message[0], "a failure has a message");
    close_bytes(&model);
    return ok;
}

#endif
