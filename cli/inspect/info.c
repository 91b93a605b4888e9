// --info: what a model file holds, and how much memory it needs.
#include "inspect.h"

#include "cli/console.h"
#include "engine/library.h"

static void print_key(const Gguf *gguf, const char *label, const char *key) {
    Error line;
    Text value = {0};
    if (!gguf_text(gguf, key, &value, &line) || !value.data)
        return;
    set_error(&line, "%-14s%.*s", label, TEXT_ARGS(value)); // this removes control characters
    puts(line.message);
}

static void print_types(const Gguf *gguf) {
    enum { TYPES = 256 };
    size_t counts[TYPES] = {0};
    double weights = 0;
    for (const GgufTensor *t = gguf->tensors; t < gguf->tensors + gguf->tensor_count; t++) {
        counts[MIN(t->type, TYPES - 1)]++;
        weights += (double)(t->shape[0] * t->shape[1] * t->shape[2] * t->shape[3]);
    }
    printf("weights       %.1f million\ntensors       %zu", weights / 1e6, gguf->tensor_count);
    for (uint32_t type = 0, listed = 0; type < TYPES; type++)
        if (counts[type])
            printf("%s %zu %s", listed++ ? "," : ":", counts[type], gguf_type_name(type));
    putchar('\n');
}

// Repacked weights take about as much memory as in the file. Only single rows of the embedding are
// read, and the shortlist, at 4 bits a weight, takes the place of a float LM head.
static double weight_bytes(const Model *model, bool full_head) {
    const Matrix *head = &model->lm_head;
    double bytes = 0;
    for (size_t i = 0; i < model->gguf.tensor_count; i++)
        bytes += (double)model->gguf.tensors[i].size;
    if (head->data != model->embedding->data)
        bytes -= (double)model->embedding->size;
    if (head->layout == LAYOUT_FLOATS && !full_head)
        bytes += head->rows * (head->columns / 2.0 - (double)head->stride);
    return bytes;
}

static void print_shape(const Model *model, const ChatFormat *chat, const Options *options) {
    const Config *c = &model->config;
    int context = context_for(c, options->library.context);
    printf("layers        %d, of width %d and feed-forward width %d\n", c->layers, c->dim,
           c->hidden_dim);
    printf("heads         %d of size %d, sharing %d for keys and values\n", c->heads, c->head_dim,
           c->kv_heads);
    printf("vocabulary    %d\ncontext       %d\n", c->vocabulary, c->context);
    printf("chat format   %s\n", chat ? chat->name : "none");
    printf("memory        about %.0f MB, and %.0f MB more as a context of %d fills\n",
           weight_bytes(model, options->library.full_head) / 1e6,
           (double)kv_cache_bytes(c, context) / 1e6, context);
}

bool print_info(const Options *options, Error *error) {
    bitrun_model *whole = calloc(1, sizeof *whole);
    if (!whole)
        return out_of_memory(error);
    Model *model = &whole->model;
    bool ok = file_open(&model->file, options->model, true, error) &&
              load_vocabulary(whole, NULL, error) && load_shapes(whole, NULL, (Progress){0}, error);
    if (model->gguf.keys) {
        printf("file          %zu bytes\n", model->file.size);
        print_key(&model->gguf, "name", "general.name");
        print_key(&model->gguf, "architecture", "general.architecture");
        print_types(&model->gguf);
        print_key(&model->gguf, "tokenizer", "tokenizer.ggml.model");
        print_key(&model->gguf, "split", "tokenizer.ggml.pre");
        if (ok)
            print_shape(model, whole->chat, options);
        printf("supported     %s\n", ok ? "yes" : "no");
    }
    bitrun_close(whole);
    return ok ? flush_output(error) : blame(options->model, error);
}
