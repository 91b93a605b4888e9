#include "messages.h"

#include "base/writer.h"

typedef struct {
    Conversation *conversation;
    Arena *arena;
    Error *error;
} Reader;

// A text of NULL stands for a failure that has been recorded.
static bool add(Reader *r, const char *role, const char *text) {
    Conversation *c = r->conversation;
    c->messages[c->count++] = (bitrun_message){role, text};
    return text != NULL;
}

static bool write_part(Reader *r, Writer *w, const Json *part) {
    const Json *type = json_field(part, "type"), *text = json_field(part, "text");
    if (!json_check_type(part, "a part of the content", JSON_OBJECT, r->error) ||
        !json_check_string(type, "a part's type", r->error))
        return false;
    if (!text_is(type->text, "text"))
        return FAIL(r->error, "content of the type \"%.*s\" is not supported, only text",
                    TEXT_ARGS(type->text));
    if (!json_check_string(text, "a part's text", r->error))
        return false;
    write_text(w, text->text);
    write_text(w, text_of(part->next ? "\n" : ""));
    return true;
}

static bool write_content(Reader *r, Writer *w, const Json *content) {
    if (!json_is(content, JSON_ARRAY)) {
        if (!json_check_string(content, "content", r->error))
            return false;
        write_text(w, content->text);
        return true;
    }
    for (const Json *part = content->first; part; part = part->next)
        if (!write_part(r, w, part))
            return false;
    return true;
}

static const char *content_of(Reader *r, const Json *message) {
    Writer w = {0};
    bool ok = write_content(r, &w, json_field(message, "content"));
    const char *text = writer_keep(&w, r->arena, r->error);
    return ok ? text : NULL;
}

// The arguments are an object, or its JSON in a string. A call without any may leave that empty.
static bool write_arguments(Reader *r, Writer *w, const Json *given) {
    Json *parsed = NULL;
    if (!given || given->type == JSON_STRING) {
        parsed = json_parse(given && given->text.size > 0 ? given->text : text_of("{}"), r->error);
        if (!parsed)
            return blame("a tool call's arguments", r->error);
        given = parsed;
    }
    bool ok = json_check_type(given, "a tool call's arguments", JSON_OBJECT, r->error);
    write_json(w, given);
    json_free(parsed);
    return ok;
}

static const char *text_of_call(Reader *r, const Json *call) {
    const Json *function = json_field(call, "function"), *name = json_field(function, "name");
    if (!json_check_string(name, "a tool call's function.name", r->error))
        return NULL;
    Writer w = {0};
    write_format(&w, "{\"name\": ");
    write_json(&w, name);
    write_format(&w, ", \"arguments\": ");
    bool ok = write_arguments(r, &w, json_field(function, "arguments"));
    write_format(&w, "}");
    const char *text = writer_keep(&w, r->arena, r->error);
    return ok ? text : NULL;
}

static bool add_reply(Reader *r, const Json *message) {
    const Json *reasoning = json_field(message, "reasoning_content");
    const Json *calls = json_field(message, "tool_calls");
    if ((reasoning && !json_check_string(reasoning, "reasoning_content", r->error)) ||
        (calls && !json_check_type(calls, "tool_calls", JSON_ARRAY, r->error)))
        return false;
    if (reasoning && reasoning->text.size > 0)
        add(r, "reasoning", reasoning->text.data);
    bool ok = add(r, "assistant", json_field(message, "content") ? content_of(r, message) : "");
    for (const Json *call = calls ? calls->first : NULL; ok && call; call = call->next)
        ok = add(r, "tool_call", text_of_call(r, call));
    return ok;
}

static bool is_system(const Json *message) {
    const Json *role = json_field(message, "role");
    return json_is(role, JSON_STRING) &&
           (text_is(role->text, "system") || text_is(role->text, "developer"));
}

static bool add_message(Reader *r, const Json *message) {
    const Json *role = json_field(message, "role");
    if (!json_check_type(message, "a message", JSON_OBJECT, r->error) ||
        !json_check_string(role, "role", r->error))
        return false;
    if (is_system(message))
        return add(r, "system", content_of(r, message));
    if (text_is(role->text, "assistant"))
        return add_reply(r, message);
    if (text_is(role->text, "user") || text_is(role->text, "tool"))
        return add(r, text_is(role->text, "user") ? "user" : "tool", content_of(r, message));
    return FAIL(r->error, "the role is \"%.*s\", not system, developer, user, assistant or tool",
                TEXT_ARGS(role->text));
}

// Chat formats expect one system message at the start, so several there become its paragraphs.
static bool merge_system_messages(Reader *r) {
    Conversation *c = r->conversation;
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
    c->messages[0].text = writer_keep(&w, r->arena, r->error);
    return c->messages[0].text != NULL;
}

// A reply also brings its reasoning and its calls.
static size_t most_messages(const Json *all) {
    size_t most = 0;
    for (const Json *message = all->first; message; message = message->next) {
        const Json *calls = json_field(message, "tool_calls");
        most += 2 + (calls ? calls->count : 0);
    }
    return most;
}

bool read_messages(const Json *all, Conversation *c, Arena *arena, Error *error) {
    if (!json_check_type(all, "messages", JSON_ARRAY, error))
        return false;
    *c = (Conversation){arena_reserve(arena, most_messages(all) + 1, sizeof *c->messages), 0};
    if (!c->messages)
        return out_of_memory(error);
    Reader reader = {c, arena, error};
    int index = 0;
    for (const Json *message = all->first; message; message = message->next, index++)
        if (!add_message(&reader, message)) {
            char name[32];
            snprintf(name, sizeof name, "messages[%d]", index);
            return blame(name, error);
        }
    return merge_system_messages(&reader);
}
