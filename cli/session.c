#include "session.h"

#include "../library.h"
#include "console.h"

bool session_open(Session *s, Error *error) {
    const Options *o = &s->options;
    bitrun_options options = o->library;
    options.progress = report_progress;
    options.progress_user = "loading";
    bool shared_storage =
        strncmp(o->model, "/sdcard/", 8) == 0 || strncmp(o->model, "/storage/", 9) == 0;
    if (shared_storage && !options.no_mmap && getenv("ANDROID_ROOT"))
        warn("warning: mapping from Android's shared storage is very slow; add --no-mmap, or move "
             "the file");
    if (!(s->model = bitrun_open(o->model, &options, error)))
        return false;
    if (!bitrun_model_info(s->model, "chat_format") && (o->question || o->mode == MODE_CHAT))
        return FAIL(
            error,
            "%s has no chat format; continue a text with -p, or name a format with --chat-template",
            o->model);
    const Kernels *wanted = kernels_choose(options.kernels, error), *used = s->model->kernels;
    if (used && used != wanted)
        warn("warning: the %s kernels compute wrongly here, so %s is used; please report what "
             "--selftest prints",
             wanted->name, used->name);
    return true;
}

bool session_start(Session *s, Error *error) {
    const Options *o = &s->options;
    const Model *model = &s->model->model;
    bitrun_options options = o->library;
    options.progress = report_progress;
    options.progress_user = "reading the prompt";
    int size = context_for(&model->config, options.context);
    bool whole = o->mode == MODE_CONTINUE || o->mode == MODE_ASK || o->mode == MODE_LOGITS;
    if (whole && s->tokens.count == 0)
        return FAIL(error, "the prompt is empty; give one with -p");
    if (whole && s->tokens.count > (size_t)size)
        return FAIL(error, "the prompt has %zu tokens, but the context holds %d; -c sets it",
                    s->tokens.count, size);
    if (!(s->context = bitrun_context_new(s->model, &options, error)))
        return false;
    note("%s: %s, %d layers; kernels %s, %d thread%s, context %d, seed %lld", o->model,
         bitrun_model_info(s->model, "architecture"), model->config.layers,
         bitrun_model_info(s->model, "kernels"), options.threads, options.threads == 1 ? "" : "s",
         size, (long long)options.seed);
    if (size > model->config.context && o->mode != MODE_BENCH)
        warn("warning: the model was trained for %d tokens, and writes badly past them",
             model->config.context);
    return true;
}

void session_close(Session *s) {
    bitrun_context_free(s->context);
    bitrun_close(s->model);
    free(s->prompt.data);
    free(s->tokens.ids);
    free(s->reply.data);
}

// The library says how many ids there are. If they did not fit, this makes room and returns false,
// for another try. A failure is left in *ok.
static bool is_settled(Tokens *tokens, int count, bool *ok, Error *error) {
    *ok = count >= 0;
    tokens->count = MAX(count, 0);
    if (tokens->count <= tokens->capacity)
        return true;
    free(tokens->ids);
    tokens->ids = malloc(tokens->count * sizeof *tokens->ids);
    tokens->capacity = tokens->ids ? tokens->count : 0;
    *ok = tokens->ids || FAIL(error, "out of memory");
    return !*ok;
}

bool tokenize_chat(Session *s, const bitrun_message *messages, int count, Error *error) {
    Tokens *t = &s->tokens;
    bool ok;
    while (!is_settled(
        t, bitrun_format_chat(s->model, messages, count, t->ids, (int)t->capacity, error), &ok,
        error))
        continue;
    return ok;
}

bool tokenize_prompt(Session *s, Error *error) {
    const Options *o = &s->options;
    if (o->question) {
        bitrun_message messages[] = {{"system", o->system}, {"user", s->prompt.data}};
        return (s->prompt.size > 0 || FAIL(error, "the question is empty")) &&
               tokenize_chat(s, messages + !o->system, 2 - !o->system, error);
    }
    Tokens *t = &s->tokens;
    int flags = BITRUN_ADD_BOS | (o->mode == MODE_PERPLEXITY ? 0 : BITRUN_SPECIAL_TOKENS);
    bool ok;
    is_settled(t, (int)s->prompt.size + 2, &ok,
               error); // nearly always enough, which saves a second pass
    while (ok && !is_settled(t,
                             bitrun_tokenize(s->model, s->prompt.data, s->prompt.size, flags,
                                             t->ids, (int)t->capacity, error),
                             &ok, error))
        continue;
    return ok;
}
