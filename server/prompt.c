#include "prompt.h"

#include "cli/openai/messages.h"
#include "generation.h"

// The room of a context is enough for any prompt that can run, so a second try is rare.
static bool tokenize(Request *r, Text text, int flags, Prompt *p) {
    p->count = r->service->context;
    for (int room = 0; p->count > room;) {
        room = p->count;
        p->ids = request_alloc(r, room, sizeof *p->ids);
        p->count = !p->ids ? -1
                           : bitrun_tokenize(r->service->model, text.data, text.size, flags, p->ids,
                                             room, &r->error);
    }
    return p->count >= 0;
}

static bool format_chat(Request *r, const Conversation *c, const bitrun_options *options,
                        Prompt *p) {
    p->count = r->service->context;
    for (int room = 0; p->count > room;) {
        room = p->count;
        p->ids = request_alloc(r, room, sizeof *p->ids);
        p->count = !p->ids ? -1
                           : bitrun_format_chat_with(r->service->model, c->messages, c->count,
                                                     options, p->ids, room, &r->error);
    }
    r->param = p->count < 0 ? "messages" : NULL;
    return p->count >= 0;
}

static bool read_ids(Request *r, const Json *list, const char *name, Prompt *p) {
    if (!check_type(r, list, name, JSON_ARRAY))
        return false;
    *p = (Prompt){request_alloc(r, list->count + 1, sizeof *p->ids), 0};
    if (!p->ids)
        return false;
    for (const Json *id = list->first; id; id = id->next) {
        if (id->type != JSON_NUMBER)
            return REFUSE(r, name, "%s has %s among its token ids", name, json_type_name(id->type));
        if (!check_token_id(r, id->number, name))
            return false;
        p->ids[p->count++] = (int)id->number;
    }
    return true;
}

// Clients that can send several prompts at once put a single one in a list too.
bool read_text_prompt(Request *r, Prompt *prompt) {
    const Json *json = json_field(r->body, "prompt");
    if (json_is(json, JSON_ARRAY) && json->first && json->first->type != JSON_NUMBER) {
        if (json->count > 1)
            return REFUSE(r, "prompt", "a list of prompts is not supported; send them one by one");
        json = json->first;
    }
    if (json_is(json, JSON_ARRAY))
        return read_ids(r, json, "prompt", prompt);
    return check_type(r, json, "prompt", JSON_STRING) &&
           tokenize(r, json->text, BITRUN_ADD_BOS | BITRUN_SPECIAL_TOKENS, prompt);
}

bool read_chat_prompt(Request *r, bitrun_options *options, Prompt *prompt) {
    if (!bitrun_model_info(r->service->model, "chat_format"))
        return FAIL(&r->error, "this model has no chat format; use /v1/completions, or start the "
                               "server with --chat-template");
    Conversation conversation;
    const char *tools;
    if (!read_messages(json_field(r->body, "messages"), &conversation, &r->arena, &r->error))
        return blame_field(r, "messages");
    if (conversation.count == 0)
        return REFUSE(r, "messages", "messages is empty");
    if (!read_chat_options(r, options, &tools))
        return false;
    bitrun_options for_prompt = *options;
    for_prompt.tools = tools;
    return format_chat(r, &conversation, &for_prompt, prompt);
}

// ---- Routes

bool serve_tokenize(Request *r) {
    const Json *content = json_field(r->body, "content");
    bool add_special = false, parse_special = true;
    if (!check_type(r, content, "content", JSON_STRING) || !refuse_feature(r, "with_pieces", 0) ||
        !read_boolean(r, r->body, "add_special", &add_special) ||
        !read_boolean(r, r->body, "parse_special", &parse_special))
        return false;
    Prompt prompt;
    int flags = (add_special ? BITRUN_ADD_BOS : 0) | (parse_special ? BITRUN_SPECIAL_TOKENS : 0);
    if (!tokenize(r, content->text, flags, &prompt))
        return false;
    Writer w = {0};
    write_format(&w, "{\"tokens\":[");
    for (int i = 0; i < prompt.count; i++)
        write_format(&w, "%s%d", i > 0 ? "," : "", prompt.ids[i]);
    write_format(&w, "]}");
    return send_json(r, &w);
}

// A character may span tokens, so the text is escaped only once it is whole.
static bool send_text(Request *r, const char *key, const Prompt *prompt) {
    Writer text = {0};
    for (int i = 0; i < prompt->count; i++) {
        Text piece;
        piece.data = bitrun_token_text(r->service->model, prompt->ids[i], &piece.size);
        write_text(&text, piece);
    }
    Writer w = {.failed = text.failed};
    write_format(&w, "{\"%s\":", key);
    write_json_string(&w, written(&text));
    write_format(&w, "}");
    free(text.buffer.data);
    return send_json(r, &w);
}

bool serve_detokenize(Request *r) {
    Prompt prompt;
    return read_ids(r, json_field(r->body, "tokens"), "tokens", &prompt) &&
           send_text(r, "content", &prompt);
}

bool serve_apply_template(Request *r) {
    bitrun_options options = BITRUN_DEFAULTS;
    Prompt prompt = {0};
    return read_chat_prompt(r, &options, &prompt) && send_text(r, "prompt", &prompt);
}
