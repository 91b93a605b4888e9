// Bonsai 2's rotated weights, which its prism.hadamard.* keys describe.
//
// Before it was quantized, each listed matrix W was multiplied by a rotation, which spreads out any
// outliers. So the file holds W', and W x = W' T(s * x), where s is a vector of signs and T is the
// normalized Walsh-Hadamard transform of each block of elements. The embedding's rows are stored
// rotated too, and are turned back by s * T(row). Ignoring these keys gives garbage without an
// error.
#include "model.h"

#include <inttypes.h>
#include <math.h>

#define PREFIX "prism.hadamard."

// What the keys say. An optional key that is absent leaves its field zero.
typedef struct {
    int64_t version, block, identity, grouped, tied;
    const GgufKey *widths, *signs, *names, *inverse_names;
} RotationKeys;

// A key is a number, a list, or a text with one or two choices; `number` then gets its index.
typedef struct {
    const char *name;
    int64_t *number;
    const char *choices[2];
    const GgufKey **list;
    GgufType list_type;
    bool is_optional;
} Key;

static bool read_key(const Gguf *gguf, const Key *key, Error *error) {
    const char *name = key->name, *first = key->choices[0], *second = key->choices[1];
    if (!gguf_key(gguf, name))
        return key->is_optional || FAIL(error, "key %s is missing", name);
    if (key->list)
        return gguf_array(gguf, name, key->list_type, key->list, error) &&
               ((*key->list)->count > 0 || key->is_optional ||
                FAIL(error, "key %s is empty", name));
    if (!first)
        return gguf_int(gguf, name, key->number, error);
    Text text = text_of("");
    if (!gguf_text(gguf, name, &text, error))
        return false;
    bool is_second = second && text_is(text, second);
    if (is_second)
        *key->number = 1;
    return is_second || text_is(text, first) ||
           FAIL(error, "key %s is \"%.*s\"; only %s%s%s is supported", name, TEXT_ARGS(text), first,
                second ? " or " : "", second ? second : "");
}

// A file without rotations leaves k->version 0.
static bool read_keys(RotationKeys *k, const Gguf *gguf, Error *error) {
    const Key keys[] = {
        {PREFIX "version", .number = &k->version},
        {PREFIX "transform", .choices = {"normalized-sylvester-walsh-hadamard"}},
        {PREFIX "axis", .choices = {"input-last-dimension"}},
        {PREFIX "sign_mode", &k->identity, .choices = {"explicit", "identity"}},
        {PREFIX "block_size", .number = &k->block},
        {PREFIX "gdn_v_grouped", &k->grouped, .is_optional = true},
        {PREFIX "sign_widths", .list = &k->widths, GGUF_I32},
        {PREFIX "sign_values", .list = &k->signs, GGUF_I32},
        {PREFIX "weight_names", .list = &k->names, GGUF_STRING},
        {PREFIX "inverse_weight_names", .list = &k->inverse_names, GGUF_STRING, true},
        {PREFIX "tied_output", &k->tied, .is_optional = true},
    };
    bool found = false;
    for (const GgufKey *key = gguf->keys; key < gguf->keys + gguf->key_count; key++) {
        bool is_known = false;
        for (size_t i = 0; i < COUNT(keys); i++)
            is_known |= text_is(key->name, keys[i].name);
        if (!is_known && text_starts_with(key->name, PREFIX)) // it might change the rotation
            return FAIL(error, "key %.*s is not supported", TEXT_ARGS(key->name));
        found |= is_known;
    }
    for (const Key *key = keys; found && key < keys + COUNT(keys); key++) {
        bool is_unused = k->identity && (key->list == &k->widths || key->list == &k->signs);
        if (!is_unused && !read_key(gguf, key, error))
            return false;
        if (k->version != 1 && k->version != 2) // in another, the later keys may differ too
            return FAIL(error, "key " PREFIX "version is %" PRId64 "; only 1 and 2 are supported",
                        k->version);
    }
    return !found ||
           (k->block >= LANES && k->block <= MAX_COLUMNS && !(k->block & (k->block - 1))) ||
           FAIL(error,
                "key " PREFIX "block_size is %" PRId64 "; it must be a power of two from %d to %d",
                k->block, LANES, MAX_COLUMNS);
}

// Adds a vector of `width` signs, all +1 / sqrt(block).
static bool add_signs(Model *model, int width, Error *error) {
    Rotations *r = &model->rotations;
    if (r->width_count == MAX_SIGN_WIDTHS)
        return FAIL(error, "key " PREFIX "sign_widths has more than %d entries", MAX_SIGN_WIDTHS);
    float *signs = arena_alloc(&model->arena, width, sizeof *signs);
    if (!signs)
        return out_of_memory(error);
    for (int i = 0; i < width; i++)
        signs[i] = 1 / sqrtf((float)r->block);
    r->widths[r->width_count] = width;
    r->signs[r->width_count++] = signs;
    return true;
}

static float *find_signs(const Rotations *r, int64_t width) {
    for (int i = 0; i < r->width_count; i++)
        if (r->widths[i] == width)
            return r->signs[i];
    return NULL;
}

// `values` holds a vector of signs for each of `widths`, one after the other.
static bool read_signs(Model *model, const GgufKey *widths, const GgufKey *values, Error *error) {
    const Rotations *r = &model->rotations;
    size_t total = 0;
    for (size_t i = 0; i < widths->count; i++) {
        int64_t width = gguf_int_at(widths, i);
        if (width < 1 || width > MAX_COLUMNS || width % r->block != 0 || find_signs(r, width))
            return FAIL(error,
                        "key " PREFIX "sign_widths has %" PRId64
                        "; each must be a multiple of the block size %d, and occur once",
                        width, r->block);
        if (!add_signs(model, (int)width, error))
            return false;
        float *signs = find_signs(r, width);
        for (size_t j = 0; j < (size_t)width && total + j < values->count; j++) {
            int64_t sign = gguf_int_at(values, total + j);
            if (sign != 1 && sign != -1)
                return FAIL(error, "key " PREFIX "sign_values has %" PRId64 ", not 1 or -1", sign);
            signs[j] *= (float)sign;
        }
        total += (size_t)width;
    }
    return total == values->count ||
           FAIL(error, "key " PREFIX "sign_values has %zu entries, but the widths add up to %zu",
                values->count, total);
}

static bool may_be_rotated(const char *name) {
    const char *dot = strncmp(name, "blk.", 4) == 0 ? strchr(name + 4, '.') : NULL;
    Text kind = text_of(dot ? dot + 1 : "");
    // A .nextn. tensor belongs to a draft layer.
    return strcmp(name, "output.weight") == 0 || text_starts_with(kind, "nextn.") ||
           text_is_among(kind, "attn_q.weight attn_k.weight attn_v.weight attn_qkv.weight "
                               "attn_gate.weight attn_output.weight ffn_gate.weight "
                               "ffn_up.weight ffn_down.weight ssm_out.weight");
}

// Marks the tensors of a list, which may be NULL. The inverse list may name only the embedding.
static bool read_names(Model *model, const GgufKey *list, bool inverse, Error *error) {
    const Gguf *gguf = &model->gguf;
    Rotations *r = &model->rotations;
    const uint8_t *cursor = list ? list->data : NULL;
    for (size_t i = 0; list && i < list->count; i++) {
        char name[KEY_SIZE];
        Text text = gguf_next_text(&cursor);
        snprintf(name, sizeof name, "%.*s", TEXT_ARGS(text));
        const GgufTensor *tensor = text_is(text, name) ? gguf_tensor(gguf, name) : NULL;
        const char *fault = NULL;
        if (!tensor && is_in_mtp_layer(model, text)) // which is then left out
            continue;
        if (inverse ? strcmp(name, "token_embd.weight") != 0 : !may_be_rotated(name))
            fault = "cannot be rotated in that way";
        else if (!tensor)
            fault = "is not in the file";
        else if (r->is_rotated[tensor - gguf->tensors])
            fault = "is listed twice";
        if (fault)
            return FAIL(error, "key %.*s lists %s, which %s", TEXT_ARGS(list->name), name, fault);
        r->is_rotated[tensor - gguf->tensors] = true;
    }
    return true;
}

// Version 2 is version 1 with a rotated embedding that serves as the LM head too.
static bool check_tied_output(const Rotations *r, const Gguf *gguf, int64_t version, bool tied,
                              Error *error) {
    if (tied != (version == 2))
        return FAIL(error, "key " PREFIX "tied_output must be true in version 2, and only there");
    const GgufTensor *embedding = gguf_tensor(gguf, "token_embd.weight");
    bool has_output = gguf_tensor(gguf, "output.weight") != NULL;
    bool is_tied = !has_output && embedding && r->is_rotated[embedding - gguf->tensors];
    if (tied && !is_tied)
        return FAIL(error, "key " PREFIX "tied_output is true, but %s",
                    has_output ? "the file has output.weight"
                               : "inverse_weight_names lacks token_embd.weight");
    return tied || !is_tied ||
           FAIL(error, "a rotated embedding without output.weight needs " PREFIX
                       "version 2 and tied_output");
}

bool rotations_load(Model *model, Error *error) {
    const Gguf *gguf = &model->gguf;
    Rotations *r = &model->rotations;
    RotationKeys k = {0};
    if (!read_keys(&k, gguf, error))
        return false;
    if (k.version == 0)
        return true;
    *r = (Rotations){(int)k.block, k.grouped != 0, k.identity != 0,
                     .is_rotated = arena_alloc(&model->arena, gguf->tensor_count, sizeof(bool))};
    return (r->is_rotated || out_of_memory(error)) &&
           (k.identity || read_signs(model, k.widths, k.signs, error)) &&
           read_names(model, k.names, false, error) &&
           read_names(model, k.inverse_names, true, error) &&
           check_tied_output(r, gguf, k.version, k.tied != 0, error);
}

bool rotations_find(Model *model, const GgufTensor *tensor, InputTransform *input, Error *error) {
    const Rotations *r = &model->rotations;
    if (r->block == 0 || !r->is_rotated[tensor - model->gguf.tensors])
        return true;
    int width = (int)tensor->shape[0];
    if (width % r->block != 0)
        return FAIL(error,
                    "key " PREFIX "block_size is %d, which does not divide the %d columns of %.*s",
                    r->block, width, TEXT_ARGS(tensor->name));
    if (r->has_identity_signs && !find_signs(r, width) && !add_signs(model, width, error))
        return false;
    input->block = r->block;
    input->signs = find_signs(r, width);
    return input->signs || FAIL(error, "key " PREFIX "sign_widths lacks the %d columns of %.*s",
                                width, TEXT_ARGS(tensor->name));
}
