// The route /v1/embeddings.
#include "routes.h"

#include "base/platform.h"

enum { MAX_INPUTS = 2048 }; // as at OpenAI; this bounds the reply

typedef struct {
    const char **texts;
    int count, tokens;
    int dimensions;
    bool base64;
} Inputs;

static bool add_input(Request *r, Inputs *in, const Json *input) {
    // Clients take token ids from OpenAI's vocabulary, so they would mean another text here.
    if (json_is(input, JSON_NUMBER) || json_is(input, JSON_ARRAY))
        return FAIL_FIELD(r, "input",
                          "input must be text, not token ids; in LangChain, set "
                          "check_embedding_ctx_length=False");
    if (!check_type(r, input, "input", JSON_STRING) ||
        !check_prompt_size(r, &(PromptSize){0}, input->text, "input"))
        return false;
    Buffer out = {0};
    write_without_zeros(&out, input->text);
    const char *text = in->texts[in->count++] = buffer_keep(&out, &r->arena, &r->error);
    if (!text)
        return false;
    int tokens =
        bitrun_tokenize(r->service->model, text, strlen(text), BITRUN_ADD_BOS, NULL, 0, &r->error);
    in->tokens += tokens + 1; // an end token follows each text
    return tokens >= 0 && check_prompt_length(r, tokens + 1, "input");
}

static bool read_inputs(Request *r, Inputs *in) {
    const Json *all = json_field(r->body, "input");
    bool is_list = json_is(all, JSON_ARRAY) && !json_is(all->first, JSON_NUMBER);
    if (is_list && (all->count == 0 || all->count > MAX_INPUTS))
        return FAIL_FIELD(r, "input", "input must have 1 to %d texts, not %d", MAX_INPUTS,
                          all->count);
    in->texts = request_alloc(r, is_list ? all->count : 1, sizeof *in->texts);
    if (!in->texts || !is_list)
        return in->texts && add_input(r, in, all);
    int index = 0;
    for (const Json *input = all->first; input; input = input->next, index++)
        if (!add_input(r, in, input))
            return blame_item("input", index, &r->error);
    return true;
}

static bool read_format(Request *r, Inputs *in) {
    const char *format = "float";
    in->dimensions = (int)bitrun_model_number(r->service->model, "embedding_size");
    if (in->dimensions == 0)
        return FAIL(&r->error, "this model writes text; embeddings need an embedding model");
    int wanted = in->dimensions;
    if (!refuse_unsupported(r, FOR_EMBEDDING) || !read_string(r, "encoding_format", &format) ||
        !read_integer(r, "dimensions", 1, INT_MAX, &wanted))
        return false;
    if (wanted != in->dimensions)
        return FAIL_FIELD(r, "dimensions", "dimensions other than %d is not supported",
                          in->dimensions);
    in->base64 = strcmp(format, "base64") == 0;
    return in->base64 || strcmp(format, "float") == 0 ||
           FAIL_FIELD(r, "encoding_format", "encoding_format is \"%.*s\", not float or base64",
                      TEXT_ARGS(text_of(format)));
}

static void write_base64(Buffer *out, const uint8_t *bytes, size_t size) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    write_format(out, "\"");
    for (size_t at = 0; at < size; at += 3) {
        size_t count = MIN(size - at, 3);
        uint32_t bits = 0;
        for (size_t i = 0; i < count; i++)
            bits |= (uint32_t)bytes[at + i] << (16 - 8 * i);
        char group[] = "====";
        for (size_t i = 0; i <= count; i++)
            group[i] = digits[bits >> (18 - 6 * i) & 63];
        write_text(out, text_of(group));
    }
    write_format(out, "\"");
}

// Nine significant digits read back as the same float.
static void write_floats(Buffer *out, const float *vector, int count) {
    for (int i = 0; i < count; i++)
        write_format(out, "%c%.9g", i == 0 ? '[' : ',', vector[i]);
    write_format(out, "]");
}

static bool send_vectors(Request *r, const Inputs *in, const float *vector) {
    Buffer out = {0};
    write_member(&out, "{\"object\":\"list\",", "model", text_of(r->service->settings->alias));
    write_format(&out, ",\"data\":[");
    for (int i = 0; i < in->count; i++, vector += in->dimensions) {
        write_format(
            &out, "%s{\"object\":\"embedding\",\"index\":%d,\"embedding\":", i > 0 ? "," : "", i);
        if (in->base64)
            write_base64(&out, (const uint8_t *)vector, in->dimensions * sizeof *vector);
        else
            write_floats(&out, vector, in->dimensions);
        write_format(&out, "}");
    }
    write_format(&out, "],\"usage\":{\"prompt_tokens\":%d,\"total_tokens\":%d}}", in->tokens,
                 in->tokens);
    return send_json(r, &out);
}

bool serve_embeddings(Request *r) {
    Inputs in = {0};
    if (!read_format(r, &in) || !read_inputs(r, &in))
        return false;
    EngineJob job = {.texts = in.texts, .count = in.count};
    job.vectors = request_alloc(r, in.count, in.dimensions * sizeof(float));
    double began = clock_seconds();
    if (!job.vectors || !request_run(r, &job))
        return false;
    r->usage = (Usage){.prompt = in.tokens, .prompt_seconds = clock_seconds() - began};
    return send_vectors(r, &in, job.vectors);
}
