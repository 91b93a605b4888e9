#include "session.h"

#include "console.h"
#include "engine/library.h"
#include "input.h"
#include "warnings.h"

bool session_read(Session *s, Error *error) {
    return read_system_prompt(&s->options, &s->system, error) &&
           (s->options.mode == MODE_CHAT || read_prompt(&s->options, &s->prompt, error));
}

// As in llama.cpp, -st on a model without a chat format continues the prompt.
static bool settle_chat_format(Session *s, Error *error) {
    Options *o = &s->options;
    const char *warning = bitrun_model_info(s->model, "chat_warning");
    if (warning && (o->as_message || o->mode == MODE_CHAT))
        warn("warning: %s", warning);
    if (bitrun_model_info(s->model, "chat_format"))
        return true;
    if (o->question || o->mode == MODE_CHAT || s->system.data)
        return FAIL(
            error,
            "%s has no chat format; continue a text with -p, or name a format with --chat-template",
            o->model);
    o->as_message = false;
    if (o->mode == MODE_ASK)
        o->mode = MODE_CONTINUE;
    return true;
}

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
    s->model = bitrun_open(o->model, &options, error);
    if (!s->model || !settle_chat_format(s, error))
        return false;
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
    bool whole = o->mode & (MODE_CONTINUE | MODE_ASK | MODE_LOGITS);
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
    if (whole && !o->prompt && s->prompt.size == 0)
        warn("warning: %s is empty, so the model starts from nothing; give a prompt with -p",
             o->prompt_file ? o->prompt_file : "the piped input");
    warn_of_unread_input(o);
    return true;
}

void session_close(Session *s) {
    bitrun_context_free(s->context);
    bitrun_close(s->model);
    history_free(&s->history);
    free(s->system.data);
    free(s->prompt.data);
    free(s->tokens.ids);
    free(s->reply.data);
}

static bool reserve_ids(Tokens *tokens, size_t capacity, Error *error) {
    if (capacity <= tokens->capacity)
        return true;
    int *ids = realloc(tokens->ids, capacity * sizeof *ids);
    if (!ids)
        return FAIL(error, "out of memory");
    tokens->ids = ids;
    tokens->capacity = capacity;
    return true;
}

// Encodes the messages, or for NULL the prompt as plain text. Returns the number of ids, of which
// only those that fit are written.
static int encode(Session *s, const bitrun_message *messages, int count, Error *error) {
    Tokens *t = &s->tokens;
    if (messages)
        return bitrun_format_chat(s->model, messages, count, t->ids, (int)t->capacity, error);
    int flags = BITRUN_ADD_BOS | (s->options.mode == MODE_PERPLEXITY ? 0 : BITRUN_SPECIAL_TOKENS);
    return bitrun_tokenize(s->model, s->prompt.data, s->prompt.size, flags, t->ids,
                           (int)t->capacity, error);
}

// A token for each byte is nearly always room enough, which saves a second pass.
static bool set_tokens(Session *s, const bitrun_message *messages, int count, Error *error) {
    Tokens *t = &s->tokens;
    if (!reserve_ids(t, s->prompt.size + s->system.size + 64, error))
        return false;
    int needed = encode(s, messages, count, error);
    if (needed > (int)t->capacity)
        needed = reserve_ids(t, needed, error) ? encode(s, messages, count, error) : -1;
    t->count = MAX(needed, 0);
    return needed >= 0;
}

bool tokenize_prompt(Session *s, Error *error) {
    if (!s->options.as_message)
        return set_tokens(s, NULL, 0, error);
    if (s->prompt.size == 0)
        return FAIL(error, "the question is empty");
    bitrun_message messages[] = {{"system", s->system.data}, {"user", s->prompt.data}};
    return s->system.data ? set_tokens(s, messages, 2, error)
                          : set_tokens(s, messages + 1, 1, error);
}

static int count_tokens(void *model, const bitrun_message *messages, int count, Error *error) {
    return bitrun_format_chat(model, messages, count, NULL, 0, error);
}

static bool render_history(Session *s, Text begun, int begun_count, Error *error) {
    Tokens *t = &s->tokens;
    if (!set_tokens(s, s->history.messages, s->history.count, error))
        return false;
    if (begun_count == 0)
        return true;
    if (!reserve_ids(t, t->count + begun_count, error) ||
        bitrun_tokenize(s->model, begun.data, begun.size, 0, t->ids + t->count, begun_count,
                        error) < 0)
        return false;
    t->count += begun_count;
    return true;
}

int tokenize_history(Session *s, Text begun, bool full, Error *error) {
    int size = bitrun_context_size(s->context);
    int begun_count = bitrun_tokenize(s->model, begun.data, begun.size, 0, NULL, 0, error);
    if (begun_count < 0 || !render_history(s, begun, begun_count, error))
        return -1;
    if ((!full && s->tokens.count < (size_t)size) || history_turns(&s->history) == 0)
        return (int)s->tokens.count;
    int least = history_trim(&s->history, size - begun_count, count_tokens, s->model, error);
    if (least < 0)
        return -1;
    if (least + begun_count >= size)
        return least + begun_count;
    return render_history(s, begun, begun_count, error) ? (int)s->tokens.count : -1;
}
