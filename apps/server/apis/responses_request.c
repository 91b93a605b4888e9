// Rewrites a request for /v1/responses as a chat completion.
#include "apis.h"

#define STATELESS "the server stores nothing: send the whole conversation, and set store to false"

// ---- The input

static bool put_input_message(Translation *t, const Json *item) {
    const Json *content = json_field(item, "content");
    const char *role = check_message(item, &t->request->error);
    if (!role)
        return false;
    if (strcmp(role, "assistant") != 0)
        put_message(t, role, NULL, content);
    else
        for (const Json *part = first_item(content); part; part = next_item(content, part))
            put_reply_part(t, part);
    return true;
}

// Some clients keep only the summary.
static void put_reasoning(Translation *t, const Json *item) {
    const Json *parts = json_field(item, "content");
    parts = first_item(parts) ? parts : json_field(item, "summary");
    for (const Json *part = first_item(parts); part; part = next_item(parts, part))
        put_thought(t, json_field(part, "text"));
}

static bool put_item(Translation *t, const Json *item) {
    const Json *type = json_field(item, "type"), *call_id = json_field(item, "call_id");
    if (is_word(type, "item_reference") ||
        (!type && json_field(item, "id") && !json_field(item, "role")))
        return FAIL(&t->request->error, "item_reference is not supported; " STATELESS);
    if (!type || is_word(type, "message"))
        return put_input_message(t, item);
    if (is_word(type, "reasoning"))
        put_reasoning(t, item);
    else if (is_word(type, "function_call"))
        put_call(t, call_id, json_field(item, "name"), json_field(item, "arguments"));
    else if (is_word(type, "function_call_output"))
        put_message(t, "tool", call_id, json_field(item, "output"));
    else
        return refuse_type(t->request, "input", "an item", type);
    return true;
}

static bool refuse_stored(Request *r) {
    static const char *const names[] = {"previous_response_id", "conversation", "prompt"};
    for (size_t i = 0; i < COUNT(names); i++)
        if (find_field(r, names[i]))
            return FAIL_FIELD(r, names[i], "%s is not supported; " STATELESS, names[i]);
    return true;
}

static bool put_input(Translation *t) {
    Request *r = t->request;
    const Json *instructions, *input = find_field(r, "input");
    if (!refuse_stored(r) || !read_field(r, "instructions", JSON_STRING, &instructions))
        return false;
    if (instructions && instructions->text.size > 0)
        put_message(t, "system", NULL, instructions);
    if (json_is(input, JSON_STRING)) {
        put_message(t, "user", NULL, input);
        return true;
    }
    if (!check_type(r, input, "input", JSON_ARRAY))
        return false;
    int index = 0;
    for (const Json *item = input->first; item; item = item->next, index++)
        if (!put_item(t, item))
            return blame_item("input", index, &r->error) || blame_field(r, "input");
    return true;
}

// ---- The other fields

// A chat also takes a function as {"name": ...}, so only allowed_tools needs another shape.
static bool put_tool_choice(Translation *t) {
    const Json *choice = find_field(t->request, "tool_choice"), *type = json_field(choice, "type");
    if (is_word(type, "allowed_tools")) {
        write_format(&t->out, ",\"tool_choice\":{");
        put_member(&t->out, "allowed_tools", choice);
        write_format(&t->out, "}");
        return true;
    }
    put_member(&t->out, "tool_choice", choice);
    return !type || is_word(type, "function") ||
           refuse_type(t->request, "tool_choice", "a tool_choice", type);
}

// The other values of `include` ask for parts of items that this server never sends.
static bool check_include(Request *r) {
    const Json *list;
    if (!read_field(r, "include", JSON_ARRAY, &list))
        return false;
    for (const Json *item = first_item(list); item; item = item->next)
        if (is_word(item, "message.output_text.logprobs"))
            return FAIL_FIELD(r, "include",
                              "include: message.output_text.logprobs is not supported; use "
                              "/v1/chat/completions");
    return true;
}

// A response repeats the settings of its request.
static bool keep_settings(Request *r) {
    static const char *const defaults[][2] = {
        {"instructions", "null"}, {"max_output_tokens", "null"},
        {"metadata", "{}"},       {"parallel_tool_calls", "true"},
        {"temperature", "null"},  {"text", "{\"format\":{\"type\":\"text\"}}"},
        {"top_p", "null"},        {"tool_choice", "\"auto\""},
        {"tools", "[]"},
    };
    Buffer out = {0};
    for (size_t i = 0; i < COUNT(defaults); i++) {
        const Json *value = find_field(r, defaults[i][0]);
        write_format(&out, ",\"%s\":%s", defaults[i][0], value ? "" : defaults[i][1]);
        if (value)
            write_json(&out, value);
    }
    r->repeated_fields = buffer_keep(&out, &r->arena, &r->error);
    return r->repeated_fields != NULL;
}

static bool put_fields(Translation *t) {
    Request *r = t->request;
    put_member(&t->out, "max_completion_tokens", find_field(r, "max_output_tokens"));
    // In this API a last assistant message is complete, and is not continued.
    if (!find_field(r, "continue_final_message") && !find_field(r, "add_generation_prompt"))
        write_format(&t->out, ",\"add_generation_prompt\":true");
    return check_include(r) && put_tools(t, "function", "parameters") && put_tool_choice(t) &&
           put_format(t, "text.format") && keep_settings(r);
}

const RequestFormat responses_request = {
    FOR_RESPONSES,
    put_input,
    put_fields,
    {{"input", "messages"},
     {"max_output_tokens", "max_completion_tokens"},
     {"text.format", "response_format"}},
};
