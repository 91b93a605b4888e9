// The routes that generate text: reads a request, all of which is checked before a header is sent.
#include "routes.h"

#include "base/hash.h"
#include "base/platform.h"

// In a chat, `logprobs` is a boolean and `top_logprobs` the count. In a text completion, `logprobs`
// is the count.
static bool read_logprobs(Request *r, bitrun_options *o) {
    int wanted = r->dialect == DIALECT_TEXT && json_field(r->body, "logprobs");
    if (r->dialect != DIALECT_CHAT && r->dialect != DIALECT_TEXT)
        return true;
    if (r->dialect == DIALECT_CHAT && !read_boolean(r, "logprobs", &wanted))
        return false;
    const char *key = r->dialect == DIALECT_CHAT ? "top_logprobs" : "logprobs";
    o->logprobs_callback = wanted ? output_add_logprobs : NULL;
    return read_integer(r, key, 0, BITRUN_MAX_TOP_LOGPROBS, &o->top_logprobs) &&
           (wanted || o->top_logprobs == 0 ||
            FAIL_FIELD(r, "top_logprobs", "top_logprobs needs logprobs to be true"));
}

static unsigned uses_of(Dialect dialect) {
    static const unsigned uses[] = {
        [DIALECT_CHAT] = FOR_NO_ECHO,
        [DIALECT_TEXT] = FOR_PLAIN_PROMPT,
        [DIALECT_LLAMA] = FOR_PLAIN_PROMPT | FOR_NO_ECHO | FOR_ONE_TEXT,
        [DIALECT_RESPONSES] = FOR_NO_ECHO | FOR_ONE_TEXT,
        [DIALECT_MESSAGES] = FOR_NO_ECHO | FOR_ONE_TEXT,
    };
    return FOR_GENERATION | uses[dialect];
}

static bool read_prompts(Request *r, Completion *c) {
    bitrun_options *o = &c->job.options;
    if (r->dialect == DIALECT_TEXT || r->dialect == DIALECT_LLAMA) {
        o->reasoning = 0; // so that what follows a plain prompt is all text
        return read_text_prompts(r, c);
    }
    c->prompt_count = 1;
    return read_chat_prompt(r, o, c->prompts) &&
           check_prompt_length(r, c->prompts->count, "messages");
}

static bool read_job(Request *r, Completion *c) {
    bitrun_options *o = &c->job.options;
    const char *salt = "";
    bool ok = refuse_unsupported(r, uses_of(r->dialect)) && read_string(r, "cache_salt", &salt) &&
              read_boolean(r, "stream", &c->job.streams) &&
              read_integer(r, "n", 1, MAX_CHOICES, &c->n) &&
              (r->dialect != DIALECT_TEXT || read_boolean(r, "echo", &c->echoes)) &&
              read_logprobs(r, o) && read_generation(r, o) && read_prompts(r, c);
    // read_tools has compiled the schema together with the tools, if there are any. If it has not
    // passed there, the schema is compiled alone, so that a fault in it is blamed on its own field.
    bool schema_has_passed = ok && o->tools;
    if ((!schema_has_passed && !check_schema(r, o)) || !ok)
        return false;
    c->job.owner = (CacheOwner){r->key, hash_bytes(0, salt, strlen(salt))};
    o->prompt_logprobs = c->echoes && o->logprobs_callback;
    o->seed = o->seed < 0 ? random_seed() : o->seed;
    if (r->dialect == DIALECT_MESSAGES && o->stop && o->stop[0] && o->stop[1])
        o->logprobs_callback = output_add_logprobs; // to tell which of them has ended the text
    return true;
}

bool read_completion(Request *r, Completion *c, Reply *reply) {
    *c = (Completion){.job.options = r->service->settings->library, .n = 1};
    if (bitrun_model_info(r->service->model, "embedding_size"))
        return FAIL(&r->error, "this is an embedding model, which writes no text; use "
                               "/v1/embeddings");
    return translate_request(r) && reply_prepare(reply, r) && read_job(r, c);
}

bool serve_completion(Request *r) {
    Completion completion;
    Reply reply;
    if (!read_completion(r, &completion, &reply))
        return false;
    bool ok = run_choices(r, &completion, &reply);
    reply_free(&reply);
    return ok;
}
