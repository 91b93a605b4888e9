#include "session.h"

#include "apps/common/console.h"
#include "input.h"

// --embed and --each-line read their texts later, a line at a time.
static bool has_one_prompt(const Options *o) {
    return o->mode & MODES_WITH_PROMPT && o->mode != MODE_EMBED && !o->each_line;
}

bool session_read_input(Session *s, Error *error) {
    Options *o = &s->options;
    if (o->schema_file) {
        if (!read_text_file(o->schema_file, &s->schema, error))
            return false;
        o->library.json_schema = s->schema.data;
    }
    return read_system_prompt(o, &s->system, error) &&
           (!has_one_prompt(o) || read_prompt(o, &s->prompt, error));
}

// ---- Checking the model and the context

static bool check_model_kind(const Session *s, Error *error) {
    const Options *o = &s->options;
    bool gives_vectors = bitrun_model_info(s->run.model, "embedding_size") != NULL;
    if (o->mode == MODE_EMBED && !gives_vectors)
        return FAIL(error, "%s writes text; --embed needs an embedding model", o->model);
    if (o->mode != MODE_EMBED && gives_vectors)
        return FAIL(error, "%s is an embedding model, which writes no text; use --embed", o->model);
    return true;
}

// As in llama.cpp, -st on a model without a chat format continues the prompt.
static bool check_chat_format(Session *s, Error *error) {
    Options *o = &s->options;
    const char *warning = bitrun_model_info(s->run.model, "chat_warning");
    if (warning && (o->as_message || o->mode == MODE_CHAT))
        warn("warning: %s", warning);
    if (bitrun_model_info(s->run.model, "chat_format"))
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

// Flags that only turn thinking off draw no warning, since launchers pass them to every model.
static void resolve_thinking(Session *s) {
    bitrun_options *lib = &s->options.library;
    const char *by_default = bitrun_model_info(s->run.model, "reasoning");
    bool replies = s->options.as_message || s->options.mode == MODE_CHAT;
    bool is_wanted = lib->reasoning > 0;
    lib->reasoning =
        replies && by_default && (lib->reasoning < 0 ? strcmp(by_default, "on") == 0 : is_wanted);
    if (!lib->reasoning && (is_wanted || lib->reasoning_effort || lib->reasoning_budget > 0))
        warn("warning: the reasoning flags are ignored, since %s",
             !by_default ? "this model's chat format has no thinking"
             : replies   ? "thinking is off; --reasoning on turns it on"
                         : "only a reply thinks; use --ask or --chat");
    else if (lib->reasoning_effort && !bitrun_model_info(s->run.model, "reasoning_effort"))
        warn(
            "warning: this model has no reasoning efforts; --reasoning-budget limits its thinking");
}

static void describe_run(const Session *s) {
    const Options *o = &s->options;
    int size = bitrun_context_size(s->run.context), threads = o->library.threads;
    const char *cache = describe_cache(&o->library);
    note("%s: %s, %s layers; kernels %s, %d thread%s, context %d%s%s, seed %lld", o->model,
         bitrun_model_info(s->run.model, "architecture"), bitrun_model_info(s->run.model, "layers"),
         bitrun_model_info(s->run.model, "kernels"), threads, threads == 1 ? "" : "s", size,
         cache ? " with " : "", cache ? cache : "", (long long)o->library.seed);
    if (o->mode != MODE_BENCH)
        warn_of_long_context(s->run.model, size);
    // Few machines have the memory for a recent model's whole context. If the user has not asked
    // for a size and still gets an ample one, that deserves only a note.
    enum { AMPLE_TOKENS = 32768 };
    const char *shortage = bitrun_context_warning(s->run.context);
    if (shortage && o->library.context < 0 && size >= AMPLE_TOKENS)
        note("%s%s", shortage, int8_flags_after(shortage));
    else if (shortage)
        warn("warning: %s%s", shortage, int8_flags_after(shortage));
}

// Returns the size of the context or, before there is one, the largest size that it could get.
static int context_tokens(const Session *s) {
    if (s->run.context)
        return bitrun_context_size(s->run.context);
    return s->options.library.context > 0 ? s->options.library.context
                                          : trained_context(s->run.model);
}

const char *session_context_limit(const Session *s) {
    if (s->options.library.context > 0)
        return "-c sets it";
    return context_tokens(s) < trained_context(s->run.model)
               ? "the memory allows no more, which --memory or -c overrides"
               : "the model was trained for no more";
}

const char *session_int8_hint(const Session *s) {
    return bitrun_context_int8_size(s->run.context) > bitrun_context_size(s->run.context)
               ? "; an int8 KV cache holds more (" INT8_FLAGS ")"
               : "";
}

// A text that might fit with an int8 KV cache passes here. It is then tokenized, and its exact
// length shows whether to advise int8.
bool session_check_size(const Session *s, const char *subject, Text text, Error *error) {
    enum { CHEAP_BYTES = 1 << 17 }; // a smaller text is tokenized, which gives an exact message
    size_t fewest =
        text.size > CHEAP_BYTES ? bitrun_fewest_tokens(s->run.model, text.data, text.size) : 0;
    int most = s->run.context ? bitrun_context_int8_size(s->run.context) : context_tokens(s);
    return fewest <= (size_t)most ||
           FAIL_AS(TOO_LONG, error, "%s at least %zu tokens, but the context holds %d; %s", subject,
                   fewest, context_tokens(s), session_context_limit(s));
}

static bool check_input_sizes(const Session *s, Error *error) {
    return s->options.mode & (MODE_TOKENIZE | MODE_PERPLEXITY) ||
           (session_check_size(s, "the system prompt has", written(&s->system), error) &&
            session_check_size(s, "the prompt has", written(&s->prompt), error));
}

// A bad schema is refused before the user has waited for a prompt, or typed a message.
static bool check_schema(const Session *s, Error *error) {
    bitrun_options options = BITRUN_DEFAULTS;
    options.json_schema = s->options.library.json_schema;
    return !options.json_schema || bitrun_check_options(s->run.model, &options, error) == 0 ||
           blame(s->options.schema_file ? s->options.schema_file : "-j", error);
}

static bool open_model(Session *s, Error *error) {
    warn_of_slow_storage(&s->options);
    s->run.path = s->options.model;
    s->run.options = with_progress(s->options.library, "loading");
    if (!s->steps->open(&s->run, error))
        return false;
    if (!check_model_kind(s, error) || !check_chat_format(s, error) || !check_schema(s, error) ||
        !check_input_sizes(s, error))
        return false;
    warn_of_model(s->run.model, s->options.model, "--selftest");
    resolve_thinking(s);
    return true;
}

// Each suggestion leaves some room for the reply.
bool session_too_long(const Session *s, const char *subject, int count, Error *error) {
    enum { REPLY = 256 }; // tokens
    int size = bitrun_context_size(s->run.context), trained = trained_context(s->run.model);
    uint64_t excess = (uint64_t)(count - size) + MIN(REPLY, size / 4);
    unsigned long long cut = DIVIDE_UP((s->prompt.size + s->system.size) * excess, (uint64_t)count);
    Error fact;
    set_error(&fact, "%s %d tokens, but the context holds %d", subject, count, size);
    if (count < bitrun_context_int8_size(s->run.context))
        return FAIL(error,
                    "%s; it would fit with an int8 KV cache (" INT8_FLAGS
                    "), as would about %llu bytes less",
                    fact.message, cut);
    if (count >= trained)
        return FAIL(error, "%s; about %llu bytes less would fit. The model was trained for %d",
                    fact.message, cut, trained);
    if (s->options.library.context < 0)
        return FAIL(error, "%s: %s; about %llu bytes less would fit", fact.message,
                    session_context_limit(s), cut);
    return FAIL(error, "%s; -c %d would fit it, as would about %llu bytes less", fact.message,
                MIN(ROUND_UP(count + REPLY, REPLY), trained), cut);
}

static bool new_context(Session *s, Error *error) {
    const Options *o = &s->options;
    s->run.options = with_progress(o->library, o->mode == MODE_BENCH ? "filling the context"
                                                                     : "reading the prompt");
    if (!s->steps->new_context(&s->run, error))
        return false;
    int count = (int)s->run.tokens.count;
    bool evaluates_whole_prompt = has_one_prompt(o) && o->mode != MODE_PERPLEXITY;
    if (evaluates_whole_prompt && count == 0)
        return FAIL(error, "the prompt is empty; give one with -p");
    if (evaluates_whole_prompt && count > bitrun_context_size(s->run.context))
        return session_too_long(s, "the prompt has", count, error);
    describe_run(s);
    if (evaluates_whole_prompt && !o->prompt && s->prompt.size == 0)
        warn("warning: %s is empty, so the model starts from nothing; give a prompt with -p",
             o->prompt_file ? o->prompt_file : "the piped input");
    warn_of_unread_input(o);
    prompt_cache_read(s);
    return true;
}

bool session_start(Session *s, Error *error) {
    return open_model(s, error) && (!has_one_prompt(&s->options) || session_tokenize(s, error)) &&
           (s->options.mode == MODE_TOKENIZE || new_context(s, error));
}

bool session_evaluate(Session *s, Error *error) {
    if (!s->steps->evaluate(&s->run, error))
        return false;
    prompt_cache_update(s);
    return true;
}

void session_close(Session *s) {
    s->steps->close(&s->run);
    free(s->system.data);
    free(s->prompt.data);
    free(s->schema.data);
    free(s->answer.data);
    free(s->reply_ids.ids);
    output_free(&s->output);
}

// ---- Token ids

_Static_assert(offsetof(Session, run) == 0, "format_chat gets a Session as its Run");

static int format_chat(const Run *run, Error *error) {
    const Session *s = (const Session *)run;
    return bitrun_format_chat_with(run->model, s->formatted.messages, s->formatted.count,
                                   &s->options.library, run->tokens.ids, (int)run->tokens.capacity,
                                   error);
}

bool session_format_chat(Session *s, bitrun_message *messages, int count, Error *error) {
    s->formatted = (Conversation){messages, count};
    s->run.prompt = written(&s->prompt);
    s->run.format_chat = format_chat;
    bool ok = s->steps->tokenize(&s->run, error);
    s->formatted = (Conversation){0};
    return ok;
}

bool session_tokenize(Session *s, Error *error) {
    if (!s->options.as_message) {
        s->run.prompt = written(&s->prompt);
        s->run.token_flags =
            BITRUN_ADD_BOS | (s->options.mode == MODE_PERPLEXITY ? 0 : BITRUN_SPECIAL_TOKENS);
        return s->steps->tokenize(&s->run, error);
    }
    if (s->prompt.size == 0)
        return FAIL(error, "the question is empty");
    bitrun_message messages[] = {{"system", s->system.data}, {"user", s->prompt.data}};
    return s->system.data ? session_format_chat(s, messages, 2, error)
                          : session_format_chat(s, messages + 1, 1, error);
}
