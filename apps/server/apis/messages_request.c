// Rewrites a request for Anthropic's /v1/messages as a chat completion.
#include "apis.h"

// ---- The conversation

// Claude Code's first system block is meant for Anthropic's billing. It differs between requests,
// so with it no prompt could reuse another.
static bool is_billing_header(const Json *block) {
    const Json *text = json_field(block, "text");
    return text && text_starts_with(text->text, "x-anthropic-billing-header:");
}

static bool put_system(Translation *t) {
    Request *r = t->request;
    const Json *all = find_field(r, "system");
    for (const Json *block = first_item(all); block; block = next_item(all, block)) {
        if (!check_content(block, &r->error))
            return blame("system", &r->error) || blame_field(r, "system");
        if (!is_billing_header(block) && !is_word(block, ""))
            put_message(t, "system", NULL, block);
    }
    return true;
}

static bool has_type(const Json *block, const char *type) {
    return is_word(json_field(block, "type"), type);
}

static void put_reply(Translation *t, const Json *content) {
    for (const Json *block = first_item(content); block; block = next_item(content, block))
        if (has_type(block, "tool_use"))
            put_call(t, json_field(block, "id"), json_field(block, "name"),
                     json_field(block, "input"));
        else
            put_reply_part(t, block);
}

// Finishes an open message with `first`, which is JSON or "", and all blocks but the tool results.
static void put_blocks(Translation *t, const char *first, const Json *content) {
    write_format(&t->out, "[%s", first);
    for (const Json *block = first_item(content); block; block = next_item(content, block))
        if (!has_type(block, "tool_result")) {
            write_comma(&t->out);
            write_json(&t->out, block);
        }
    write_format(&t->out, "]}");
}

// No chat format has a mark for a tool that failed, so the result says it.
static void put_result(Translation *t, const Json *block) {
    const Json *is_error = json_field(block, "is_error");
    open_message(t, "tool", json_field(block, "tool_use_id"));
    put_blocks(t, is_error && is_error->boolean ? "\"Error:\"" : "", json_field(block, "content"));
}

// The results come first, as the API demands. The other blocks make one message.
static bool put_user_turn(Translation *t, const char *role, const Json *content) {
    bool has_text = !first_item(content);
    for (const Json *block = first_item(content); block; block = next_item(content, block))
        if (has_type(block, "tool_result"))
            put_result(t, block);
        else if (check_content(block, &t->request->error))
            has_text = true;
        else
            return false;
    if (has_text) {
        open_message(t, role, NULL);
        put_blocks(t, "", content);
    }
    return true;
}

static bool put_turn(Translation *t, const Json *message) {
    const Json *role = json_field(message, "role"), *content = json_field(message, "content");
    if (!content)
        return FAIL(&t->request->error, "content is missing");
    if (is_word(role, "user") || is_word(role, "system"))
        return put_user_turn(t, role->text.data, content);
    put_reply(t, content);
    return is_word(role, "assistant") ||
           FAIL(&t->request->error, "the role must be user, assistant or system");
}

static bool put_conversation(Translation *t) {
    Request *r = t->request;
    const Json *all = find_field(r, "messages");
    if (!check_type(r, all, "messages", JSON_ARRAY) || !put_system(t))
        return false;
    int index = 0;
    for (const Json *message = all->first; message; message = message->next, index++)
        if (!put_turn(t, message))
            return blame_item("messages", index, &r->error);
    return all->first || FAIL_FIELD(r, "messages", "messages is empty");
}

// ---- The other fields

static bool put_tool_choice(Translation *t) {
    Request *r = t->request;
    const Json *choice, *type = find_field(r, "tool_choice.type");
    int is_single = false;
    if (!read_field(r, "tool_choice", JSON_OBJECT, &choice) ||
        !read_boolean(r, "tool_choice.disable_parallel_tool_use", &is_single))
        return false;
    if (is_single)
        write_format(&t->out, ",\"parallel_tool_calls\":false");
    if (is_word(type, "any"))
        write_format(&t->out, ",\"tool_choice\":\"required\"");
    else if (is_word(type, "auto") || is_word(type, "none"))
        put_member(&t->out, "tool_choice", type);
    else if (is_word(type, "tool") && json_is(json_field(choice, "name"), JSON_STRING))
        put_member(&t->out, "tool_choice", choice); // a chat takes {"name": ...} too
    else if (choice)
        return FAIL_FIELD(r, "tool_choice",
                          "the type of tool_choice must be auto, any, none, or tool with a name");
    return true;
}

// A chat completion reads `thinking` unchanged. There an effort alone turns thinking on, but in
// this API it does not, so the effort is passed on only beside `thinking`.
static bool put_fields(Translation *t) {
    Request *r = t->request;
    put_member(&t->out, "stop", find_field(r, "stop_sequences"));
    if (find_field(r, "thinking"))
        put_member(&t->out, "reasoning_effort", find_field(r, "output_config.effort"));
    if (is_word(find_field(r, "thinking.display"), "omitted"))
        write_format(&t->out, ",\"include_reasoning\":false");
    return put_tools(t, "custom", "input_schema") && put_tool_choice(t) &&
           put_format(t, "output_format") && put_format(t, "output_config.format");
}

const RequestFormat messages_request = {
    FOR_MESSAGES,
    put_conversation,
    put_fields,
    {{"stop_sequences", "stop"},
     {"output_config.effort", "reasoning_effort"},
     {"output_config.format", "response_format"}},
};
