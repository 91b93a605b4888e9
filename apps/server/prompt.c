// Turns a request's text or conversation into token ids. It also has the routes that generate
// nothing: /tokenize, /detokenize, /apply-template and those that count tokens.
#include "routes.h"

// The first try has room for a token a byte, or for a whole context, so a second one is rare.
static bool tokenize(Request *r, Text text, int flags, Prompt *p) {
    p->count = (int)MIN(text.size + 2, (size_t)r->service->context_size);
    for (int capacity = 0; p->count > capacity;) {
        capacity = p->count;
        p->ids = request_alloc(r, capacity, sizeof *p->ids);
        p->count = !p->ids ? -1
                           : bitrun_tokenize(r->service->model, text.data, text.size, flags, p->ids,
                                             capacity, &r->error);
    }
    return p->count >= 0;
}

static bool format_chat(Request *r, const Conversation *c, const bitrun_options *options,
                        Prompt *p) {
    p->count = r->service->context_size;
    for (int capacity = 0; p->count > capacity;) {
        capacity = p->count;
        p->ids = request_alloc(r, capacity, sizeof *p->ids);
        p->count = !p->ids ? -1
                           : bitrun_format_chat_with(r->service->model, c->messages, c->count,
                                                     options, p->ids, capacity, &r->error);
    }
    r->param = p->count < 0 ? "messages" : NULL;
    return p->count >= 0;
}

static bool read_ids(Request *r, const Json *list, const char *name, Prompt *p) {
    if (!check_type(r, list, name, JSON_ARRAY))
        return false;
    *p = (Prompt){.ids = request_alloc(r, list->count + 1, sizeof *p->ids)};
    if (!p->ids)
        return false;
    for (const Json *id = list->first; id; id = id->next) {
        if (id->type != JSON_NUMBER)
            return FAIL_FIELD(r, name, "%s has %s among its token ids", name,
                              json_type_name(id->type));
        if (!check_token_id(r, id->number, name))
            return false;
        p->ids[p->count++] = (int)id->number;
    }
    return true;
}

static bool read_text_prompt(Request *r, const Json *json, bool echoes, Prompt *prompt) {
    if (json_is(json, JSON_ARRAY))
        return read_ids(r, json, "prompt", prompt);
    int add_special = true;
    if (!check_type(r, json, "prompt", JSON_STRING) ||
        !read_boolean(r, "add_special_tokens", &add_special) ||
        !check_prompt_size(r, &(PromptSize){0}, json->text, "prompt") ||
        !tokenize(r, json->text, (add_special ? BITRUN_ADD_BOS : 0) | BITRUN_SPECIAL_TOKENS,
                  prompt))
        return false;
    char *copy = echoes ? request_alloc(r, json->text.size + 1, 1) : NULL;
    if (copy)
        prompt->text = (Text){memcpy(copy, json->text.data, json->text.size), json->text.size};
    return copy || !echoes;
}

// Each choice of an echo repeats its prompt, so this bounds the size of the reply too.
static bool check_total(Request *r, const Completion *c, int64_t tokens) {
    int most = MAX_PARSED_VALUES + r->service->context_size;
    return tokens * (c->echoes ? c->n : 1) <= most ||
           FAIL_FIELD(r, "prompt", "the prompts have more than %d tokens together; send fewer",
                      most);
}

// Clients that can send several prompts at once put a single one in a list too.
bool read_text_prompts(Request *r, Completion *c) {
    const Json *json = json_field(r->body, "prompt");
    bool is_list = json_is(json, JSON_ARRAY) && json->first && json->first->type != JSON_NUMBER;
    int count = is_list ? json->count : 1;
    if (count > 1 && r->dialect != DIALECT_TEXT)
        return FAIL_FIELD(r, "prompt", "a list of prompts is supported only in /v1/completions");
    if (count > MAX_CHOICES / c->n)
        return FAIL_FIELD(r, "prompt", "the number of prompts times n must be at most %d",
                          MAX_CHOICES);
    int64_t tokens = 0;
    for (json = is_list ? json->first : json; c->prompt_count < count; json = json->next) {
        Prompt *prompt = &c->prompts[c->prompt_count];
        if (!read_text_prompt(r, json, c->echoes, prompt) ||
            !check_prompt_length(r, prompt->count, "prompt"))
            return count > 1 && blame_item("prompt", c->prompt_count, &r->error);
        tokens += prompt->count;
        if (!check_total(r, c, tokens))
            return false;
        c->prompt_count++;
    }
    return true;
}

// ---- Conversations

// Returns the bytes at the start of a message that are thinking.
static size_t thought_size(const bitrun_message *message) {
    if (strcmp(message->role, "reasoning") == 0)
        return strlen(message->text);
    const char *end = message->text;
    if (strcmp(message->role, "assistant") == 0)
        for (const char *tag; (tag = strstr(end, "</think>")) != NULL;)
            end = tag + strlen("</think>");
    return end - message->text;
}

// Templates may drop the thinking of earlier replies. So each thought is measured alone, and only
// the other texts must fit together.
static bool check_chat_size(Request *r, const Conversation *c, const char *tools) {
    PromptSize size = {0};
    if (tools && !check_prompt_size(r, &size, text_of(tools), "tools"))
        return false;
    for (const bitrun_message *m = c->messages; m < c->messages + c->count; m++) {
        Text thought = {m->text, thought_size(m)};
        if (!check_prompt_size(r, &(PromptSize){0}, thought, "messages") ||
            !check_prompt_size(r, &size, text_of(m->text + thought.size), "messages"))
            return false;
    }
    return true;
}

// Whether a reply's text cannot be the start of a JSON value, a think block or a tool call.
static bool is_prose(const bitrun_message *reply) {
    const char *text = reply->text + thought_size(reply);
    text += strspn(text, " \t\r\n");
    bool is_literal = text_starts_with(text_of("true"), text) ||
                      text_starts_with(text_of("false"), text) ||
                      text_starts_with(text_of("null"), text);
    return !is_literal && !strchr("{[\"<", *text) && text[strspn(text, "0123456789+-.eE")] != 0;
}

static bool decide_continuation(Request *r, const Conversation *c, bitrun_options *o) {
    int continues = -1, new_turn = -1; // -1 is absent
    // llama-server also takes the name of the part that is to be continued.
    const Json *part = find_field(r, "continue_final_message");
    if (is_word(part, "content") || is_word(part, "reasoning_content"))
        continues = 1;
    else if (!read_boolean(r, "continue_final_message", &continues))
        return false;
    if (!read_boolean(r, "add_generation_prompt", &new_turn))
        return false;
    const char *name = continues == 1 ? "continue_final_message" : "add_generation_prompt";
    bool can_continue = strcmp(c->messages[c->count - 1].role, "assistant") == 0;
    bool is_demanded = continues == 1 || new_turn == 0;
    if (continues >= 0 && continues == new_turn)
        return FAIL_FIELD(r, name,
                          "of continue_final_message and add_generation_prompt, one must be "
                          "true and the other false");
    if (is_demanded && !can_continue)
        return FAIL_FIELD(
            r, name, "%s can be %s only if the last message is the assistant's, without tool calls",
            name, continues == 1 ? "true" : "false");
    // Agents ask for JSON or a call after an answer in prose. That answer cannot become either, so
    // it counts as finished and a new reply begins.
    bool is_finished = (o->json_schema || o->tool_required) && is_prose(&c->messages[c->count - 1]);
    bool is_declined =
        continues == 0 || new_turn == 1 || r->service->settings->no_continuation || is_finished;
    o->continue_reply = can_continue && (is_demanded || !is_declined);
    return true;
}

// The reply's own tokens begin where the prompt departs from that of an empty reply. A schema, the
// tools and the reasoning budget go on from there. This overwrites the last messages.
static bool format_continuation(Request *r, Conversation c, const bitrun_options *options,
                                Prompt *prompt, int *reply_tokens) {
    bitrun_message *reply = &c.messages[c.count - 1];
    bool has_thought = c.count > 1 && strcmp(reply[-1].role, "reasoning") == 0;
    bool is_in_thought = has_thought && !*reply->text &&
                         !is_word(find_field(r, "continue_final_message"), "content");
    Prompt empty;
    if (!format_chat(r, &(Conversation){c.messages, c.count - is_in_thought}, options, prompt))
        return false;
    c.count -= has_thought;
    c.messages[c.count - 1] = (bitrun_message){"assistant", ""};
    if (!format_chat(r, &c, options, &empty))
        return false;
    int same = 0;
    while (same < MIN(prompt->count, empty.count) && prompt->ids[same] == empty.ids[same])
        same++;
    *reply_tokens = prompt->count - same;
    return true;
}

bool read_chat_prompt(Request *r, bitrun_options *options, Prompt *prompt) {
    if (!bitrun_model_info(r->service->model, "chat_format"))
        return FAIL(&r->error, "this model has no chat format; use /v1/completions, or start the "
                               "server with --chat-template");
    if (r->dialect == DIALECT_MESSAGES && options->reasoning < 0)
        options->reasoning = 0; // in that API, a model thinks only if it is asked to
    Conversation conversation;
    const char *tools = NULL;
    if (!read_messages(json_field(r->body, "messages"), &conversation, &r->arena, &r->error))
        return blame_field(r, "messages");
    if (conversation.count == 0)
        return FAIL_FIELD(r, "messages", "messages is empty");
    if (!refuse_unsupported(r, FOR_CHAT_PROMPT) || !read_thinking(r, options) ||
        !read_tools(r, options, &tools) || !check_chat_size(r, &conversation, tools) ||
        !decide_continuation(r, &conversation, options))
        return false;
    bitrun_options for_prompt = *options;
    for_prompt.tools = tools;
    if (options->continue_reply)
        return format_continuation(r, conversation, &for_prompt, prompt, &options->reply_tokens);
    return format_chat(r, &conversation, &for_prompt, prompt);
}

// ---- Routes

// Clients tokenize a document to split it, so a text of up to this size may exceed the context.
enum { MAX_COUNTED_BYTES = 1 << 20 };

bool serve_tokenize(Request *r) {
    const Json *content = json_field(r->body, "content");
    int add_special = false, parse_special = true;
    if (!check_type(r, content, "content", JSON_STRING) || !refuse_unsupported(r, FOR_TOKENIZING) ||
        !read_boolean(r, "add_special_tokens", &add_special) ||
        !read_boolean(r, "add_special", &add_special) ||
        !read_boolean(r, "parse_special", &parse_special))
        return false;
    Prompt prompt;
    int flags = (add_special ? BITRUN_ADD_BOS : 0) | (parse_special ? BITRUN_SPECIAL_TOKENS : 0);
    if ((content->text.size > MAX_COUNTED_BYTES &&
         !check_prompt_size(r, &(PromptSize){0}, content->text, "content")) ||
        !tokenize(r, content->text, flags, &prompt))
        return false;
    Buffer out = {0};
    write_format(&out, "{\"tokens\":[");
    for (int i = 0; i < prompt.count; i++)
        write_format(&out, "%s%d", i > 0 ? "," : "", prompt.ids[i]);
    write_format(&out, "]}");
    return send_json(r, &out);
}

// A character may span tokens, so the text is escaped only once it is whole.
static bool send_text(Request *r, const char *key, const Prompt *prompt) {
    Buffer text = {0};
    for (int i = 0; i < prompt->count; i++)
        write_text(&text, text_of_token(r->service->model, prompt->ids[i]));
    Buffer out = {.failed = text.failed};
    write_member(&out, "{", key, written(&text));
    write_format(&out, "}");
    free(text.data);
    return send_json(r, &out);
}

bool serve_detokenize(Request *r) {
    Prompt prompt;
    return read_ids(r, json_field(r->body, "tokens"), "tokens", &prompt) &&
           send_text(r, "content", &prompt);
}

bool serve_apply_template(Request *r) {
    bitrun_options options = r->service->settings->library;
    Prompt prompt = {0};
    return read_chat_prompt(r, &options, &prompt) && send_text(r, "prompt", &prompt);
}

bool serve_count_tokens(Request *r) {
    bitrun_options options = r->service->settings->library;
    Prompt prompt = {0};
    if (!translate_request(r) || !read_generation(r, &options) ||
        !read_chat_prompt(r, &options, &prompt))
        return false;
    Buffer out = {0};
    write_format(&out, "{%s\"input_tokens\":%d}",
                 r->dialect == DIALECT_RESPONSES ? "\"object\":\"response.input_tokens\"," : "",
                 prompt.count);
    return send_json(r, &out);
}
