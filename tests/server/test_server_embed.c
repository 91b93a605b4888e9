// Embeddings through the server. test_server.c explains the numbers in comments.
#include "tests/helpers/serve.h"
#ifndef _WIN32

#include "tests/helpers/answers.h"

#define EMBED "/v1/embeddings"

enum { DIM = 128 };

typedef struct {
    float values[DIM];
} Vector;

// Returns the number of tokens.
static int embed_alone(const char *text, Vector *vector) {
    bitrun_options options = BITRUN_DEFAULTS;
    options.threads = 1;
    options.context = 512;
    bitrun_model *model = bitrun_open(EMBEDDER, &options, NULL);
    bitrun_context *context = model ? bitrun_context_new(model, &options, NULL) : NULL;
    int tokens = context ? bitrun_embed(context, &text, 1, vector->values, NULL) : -1;
    CHECK(tokens > 0);
    bitrun_context_free(context);
    bitrun_close(model);
    return tokens;
}

static Vector from_base64(const char *text) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    Vector vector = {0};
    size_t count = DIVIDE_UP(8 * sizeof vector, 6), size = 0;
    if (!CHECK(strspn(text, digits) == count && strcmp(text + count, "=") == 0))
        return vector;
    for (uint32_t i = 0, bits = 0, held = 0; i < count; i++) {
        bits = bits << 6 | (uint32_t)(strchr(digits, text[i]) - digits);
        held += 6;
        if (held >= 8) {
            held -= 8;
            ((uint8_t *)&vector)[size++] = (uint8_t)(bits >> held);
        }
    }
    return vector;
}

static Vector from_numbers(const Json *list) {
    Vector vector = {0};
    if (CHECK(count_at(list, "") == DIM))
        for (int i = 0; i < DIM; i++)
            vector.values[i] = (float)number_at(list, print("%d", i));
    return vector;
}

static void check_vector(const Json *item, bool is_base64, const Vector *expected) {
    CHECK_AT(item, "object", "'embedding'");
    Vector got =
        is_base64 ? from_base64(text_at(item, "embedding")) : from_numbers(at(item, "embedding"));
    for (int i = 0; i < DIM; i++)
        if (!CHECKF(got.values[i] == expected->values[i], "element %d differs", i))
            break;
}

static void vectors_are_the_librarys_as_numbers_and_as_base64(void) {
    static const char *const texts[] = {"What is BitNet?", "Grüße 🦙", "a <|endoftext|>"};
    Vector expected[COUNT(texts)] = {0};
    int tokens = 0;
    for (size_t i = 0; i < COUNT(texts); i++)
        tokens += embed_alone(texts[i], &expected[i]);
    start(EMBEDDER, "-c 512");
    for (int is_base64 = 0; is_base64 < 2; is_base64++) {
        const Json *json = post(is_base64 ? EMBED : "/embeddings",
                                print("{'input':['%s','%s','%s'],'encoding_format':'%s'}", texts[0],
                                      texts[1], texts[2], is_base64 ? "base64" : "float"))
                               .json;
        CHECK_AT(json, "object", "'list'");
        CHECK(count_at(json, "data") == 3 && *text_at(json, "model"));
        CHECK(number_at(json, "usage.prompt_tokens") == tokens);
        CHECK(number_at(json, "usage.total_tokens") == tokens);
        for (int i = 0; i < 3; i++) {
            CHECK(number_at(json, print("data.%d.index", i)) == i);
            check_vector(at(json, print("data.%d", i)), is_base64, &expected[i]);
        }
    }
}

// LC#25293
static void a_long_input_gets_the_same_vector_at_any_batch_size(void) {
    const char *text = repeated("7", 300);
    Vector expected = {0};
    CHECK(embed_alone(text, &expected) >= 300);
    for (int batch = 7; batch < 512; batch *= 8) {
        start(EMBEDDER, print("-c 512 -b %d", batch));
        Client *clients[2];
        for (int i = 0; i < 2; i++)
            clients[i] = submit(EMBED, print("{'input':'%s','encoding_format':null}", text));
        for (int i = 0; i < 2; i++) {
            check_vector(at(read_reply(clients[i]).json, "data.0"), false, &expected);
            hang_up(clients[i]);
        }
    }
}

static void a_zero_byte_cuts_no_text(void) {
    Vector expected = {0};
    embed_alone("a\xEF\xBF\xBDz", &expected);
    start(EMBEDDER, "-c 64 --embeddings --pooling last");
    check_vector(at(post(EMBED, "{'input':['','a\\u0000z']}").json, "data.1"), false, &expected);
    start(EMBEDDER, "-c 64 --pooling mean");
    Vector mean = from_numbers(at(post(EMBED, "{'input':'a\\u0000z'}").json, "data.0.embedding"));
    CHECK(mean.values[0] != expected.values[0]);
}

static void bad_inputs_get_a_400(void) {
    start(EMBEDDER, "-c 64");
    CHECK_ERROR(post(EMBED, "{}"), 400, "input");
    CHECK_ERROR(post(EMBED, "{'input':[]}"), 400, "input");
    CHECK_ERROR(post(EMBED, "{'input':['a',null]}"), 400, "input");
    // LangChain sends the ids of OpenAI's tokenizer unless it is told not to.
    CHECK_ERROR(post(EMBED, "{'input':[[1,2]]}"), 400, "check_embedding_ctx_length=False");
    CHECK_ERROR(post(EMBED, "{'input':'a','encoding_format':'hex'}"), 400, "encoding_format");
    Reply reply = post(EMBED, print("{'input':['a','%s']}", repeated("7", 100)));
    CHECK_ERROR(reply, 400, "input[1]: This model's maximum context length is 64");
    CHECK_ERROR(post(EMBED, print("{'input':'%s'}", repeated("7", 2 << 20))), 400, "or more");
    CHECK_ERROR(post(EMBED, "{'input':'a','dimensions':8}"), 400, "dimensions");
    CHECK_ERROR(post(EMBED, "{'input':'a','embd_normalize':-1}"), 400, "embd_normalize");
    CHECK_ERROR(post(EMBED, "{'input':'a','truncate_prompt_tokens':8}"), 400, "truncate_prompt");
    CHECK_AT(reply.json, "error.code", "'context_length_exceeded'");
    CHECK_ERROR(post(TEXT, "{'prompt':'Hi','stream':true}"), 400, "embedding model");
    CHECK(post(EMBED, "{'input':'a'}").status == 200);
}

static void the_cache_types_apply_to_embeddings(void) {
    start(EMBEDDER, "");
    const char *with_int16 = post(EMBED, "{'input':'one two'}").body;
    start(EMBEDDER, "-ctk q8_0 -ctv q8_0");
    Reply reply = post(EMBED, "{'input':'one two'}");
    CHECK(reply.status == 200 && strcmp(reply.body, with_int16) != 0);
}

int main(void) {
    RUN_SERVED(vectors_are_the_librarys_as_numbers_and_as_base64);
    RUN_SERVED(a_long_input_gets_the_same_vector_at_any_batch_size);
    RUN_SERVED(a_zero_byte_cuts_no_text);
    RUN_SERVED(bad_inputs_get_a_400);
    RUN_SERVED(the_cache_types_apply_to_embeddings);
    return failed_tests != 0;
}
#endif
