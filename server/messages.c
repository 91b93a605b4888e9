#include "messages.h"

// A text of NULL stands for a failure that has been recorded.
static bool add(Conversation *c, const char *role, const char *text) {
    c->messages[c->count++] = (bitrun_message){role, text};
    return text != NULL;
}

static bool write_part(Request *r, Writer *w, const Json *part) {
    const Json *type = get_field(part, "type"), *text = get_field(part, "text");
    if (!check_type(r, part, "a part of the content", JSON_OBJECT) ||
        !check_string(r, type, "a part's type"))
        return false;
    if (!text_is(type->text, "text"))
        return FAIL(&r->error, "content of the type \"%.*s\" is not supported, only text",
                    TEXT_ARGS(type->text));
    if (!check_string(r, text, "a part's text"))
        return false;
    write_text(w, text->text);
    write_text(w, text_of(part->next ? "\n" : ""));
    return true;
}

static bool write_content(Request *r, Writer *w, const Json *content) {
    if (!json_is(content, JSON_ARRAY)) {
        if (!check_string(r, content, "content"))
            return false;
        write_text(w, content->text);
        return true;
    }
    for (const Json *part = content->first; part; part = part->next)
        if (!write_part(r, w, part))
            return false;
    return true;
}

static const char *content_of(Request *r, const Json *message) {
    Writer w = {0};
    bool ok = write_content(r, &w, get_field(message, "content"));
    const char *text = request_keep(r, &w);
    return ok ? text : NULL;
}

// The arguments are an object, or its JSON in a string. A call without any may leave that empty.
static bool write_arguments(Request *r, Writer *w, const Json *given) {
    Json *parsed = NULL;
    if (!given || given->type == JSON_STRING) {
        parsed = json_parse(given && given->text.size > 0 ? given->text : text_of("{}"), &r->error);
        if (!parsed)
            return blame("a tool call's arguments", &r->error);
        given = parsed;
    }
    bool ok = check_type(r, given, "a tool call's arguments", JSON_OBJECT);
    write_json(w, given);
    json_free(parsed);
    return ok;
}

static const char *text_of_call(Request *r, const Json *call) {
    const Json *function = get_field(call, "function"), *name = get_field(function, "name");
    if (!check_string(r, name, "a tool call's function.name"))
        return NULL;
    Writer w = {0};
    write_format(&w, "{\"name\": ");
    write_json(&w, name);
    write_format(&w, ", \"arguments\": ");
    bool ok = write_arguments(r, &w, get_field(function, "arguments"));
    write_format(&w, "}");
    const char *text = request_keep(r, &w);
    return ok ? text : NULL;
}

static bool add_reply(Request *r, Conversation *c, const Json *message) {
    const char *reasoning = "";
    const Json *calls = NULL;
    if (!read_string(r, message, "reasoning_content", &reasoning) ||
        !read_field(r, message, "tool_calls", JSON_ARRAY, &calls))
        return false;
    if (*reasoning)
        add(c, "reasoning", reasoning);
    bool ok = add(c, "assistant", get_field(message, "content") ? content_of(r, message) : "");
    for (const Json *call = calls ? calls->first : NULL; ok && call; call = call->next)
        ok = add(c, "tool_call", text_of_call(r, call));
    return ok;
}

static bool is_system(const Json *message) {
    const Json *role = get_field(message, "role");
    return json_is(role, JSON_STRING) &&
           (text_is(role->text, "system") || text_is(role->text, "developer"));
}

static bool add_message(Request *r, Conversation *c, const Json *message) {
    const Json *role = get_field(message, "role");
    if (!check_type(r, message, "a message", JSON_OBJECT) || !check_string(r, role, "role"))
        return false;
    if (is_system(message))
        return add(c, "system", content_of(r, message));
    if (text_is(role->text, "assistant"))
        return add_reply(r, c, message);
    if (text_is(role->text, "user") || text_is(role->text, "tool"))
        return add(c, role->text.data, content_of(r, message));
    return FAIL(&r->error, "the role is \"%.*s\", not system, developer, user, assistant or tool",
                TEXT_ARGS(role->text));
}

// Chat formats expect one system message at the start, so several there become its paragraphs.
static bool merge_system_messages(Request *r, Conversation *c) {
    int systems = 0;
    while (systems < c->count && strcmp(c->messages[systems].role, "system") == 0)
        systems++;
    if (systems < 2)
        return true;
    Writer w = {0};
    for (int i = 0; i < systems; i++)
        write_format(&w, "%s%s", i > 0 ? "\n\n" : "", c->messages[i].text);
    c->messages += systems - 1;
    c->count -= systems - 1;
    c->messages[0].text = request_keep(r, &w);
    return c->messages[0].text != NULL;
}

// A reply also brings its reasoning and its calls.
static size_t most_messages(const Json *all) {
    size_t most = 0;
    for (const Json *message = all->first; message; message = message->next) {
        const Json *calls = get_field(message, "tool_calls");
        most += 2 + (calls ? calls->count : 0);
    }
    return most;
}

bool read_messages(Request *r, Conversation *c) {
    const Json *all = get_field(r->body, "messages");
    if (!check_type(r, all, "messages", JSON_ARRAY))
        return false;
    if (all->count == 0)
        return REFUSE(r, "messages", "messages is empty");
    *c = (Conversation){request_alloc(r, most_messages(all), sizeof *c->messages), 0};
    if (!c->messages)
        return false;
    int index = 0;
    for (const Json *message = all->first; message; message = message->next, index++)
        if (!add_message(r, c, message)) {
            char name[32];
            snprintf(name, sizeof name, "messages[%d]", index);
            r->param = "messages";
            return blame(name, &r->error);
        }
    return merge_system_messages(r, c);
}
