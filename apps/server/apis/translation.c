// What the two APIs' requests have in common on their way to a chat completion.
#include "apis.h"

void put_member(Buffer *out, const char *key, const Json *value) {
    if (!value)
        return;
    write_comma(out);
    write_format(out, "\"%s\":", key);
    write_json(out, value);
}

bool refuse_type(Request *r, const char *field, const char *what, const Json *type) {
    return check_type(r, type, "type", JSON_STRING)
               ? FAIL_FIELD(r, field, "%s of the type \"%.*s\" is not supported", what,
                            TEXT_ARGS(type->text))
               : blame_field(r, field);
}

// ---- Messages

// Writes the assistant's turn, if there is one.
static void end_turn(Translation *t) {
    t->out.failed |= t->parts.failed || t->calls.failed;
    if (t->parts.size == 0 && t->calls.size == 0)
        return;
    write_comma(&t->out);
    write_format(&t->out, "{\"role\":\"assistant\",\"content\":[");
    write_text(&t->out, written(&t->parts));
    write_format(&t->out, "],\"tool_calls\":[");
    write_text(&t->out, written(&t->calls));
    write_format(&t->out, "]}");
    t->parts.size = t->calls.size = 0;
}

void open_message(Translation *t, const char *role, const Json *call_id) {
    end_turn(t);
    write_comma(&t->out);
    write_format(&t->out, "{\"role\":\"%s\"", role);
    put_member(&t->out, "tool_call_id", call_id);
    write_format(&t->out, ",\"content\":");
}

void put_message(Translation *t, const char *role, const Json *call_id, const Json *content) {
    open_message(t, role, call_id);
    write_json(&t->out, content ? content : &(Json){.type = JSON_NULL});
    write_format(&t->out, "}");
}

void put_reply_part(Translation *t, const Json *part) {
    write_comma(&t->parts);
    write_json(&t->parts, part);
}

void put_thought(Translation *t, const Json *text) {
    write_comma(&t->parts);
    write_format(&t->parts, "{\"type\":\"thinking\"");
    put_member(&t->parts, "thinking", text);
    write_format(&t->parts, "}");
}

void put_call(Translation *t, const Json *id, const Json *name, const Json *arguments) {
    write_comma(&t->calls);
    write_format(&t->calls, "{\"function\":{");
    put_member(&t->calls, "name", name);
    put_member(&t->calls, "arguments", arguments);
    write_format(&t->calls, "}");
    put_member(&t->calls, "id", id);
    write_format(&t->calls, "}");
}

// ---- Tools and schemas

// The model sees this JSON, so its members have the order that is usual in a chat.
static void write_tool(Buffer *out, const Json *tool, const char *schema_key) {
    const Json *strict = json_field(tool, "strict");
    write_comma(out);
    write_format(out, "{\"type\":\"function\",\"function\":{");
    put_member(out, "name", json_field(tool, "name"));
    put_member(out, "description", json_field(tool, "description"));
    put_member(out, "parameters", json_field(tool, schema_key));
    put_member(out, "input_examples", json_field(tool, "input_examples"));
    put_member(out, "strict", strict && strict->boolean ? strict : NULL);
    write_format(out, "}}");
}

bool put_tools(Translation *t, const char *type, const char *schema_key) {
    const Json *tools;
    if (!read_field(t->request, "tools", JSON_ARRAY, &tools))
        return false;
    write_format(&t->out, ",\"tools\":[");
    for (const Json *tool = first_item(tools); tool; tool = tool->next) {
        const Json *given = json_field(tool, "type");
        if (given && !is_word(given, type))
            return refuse_type(t->request, "tools", "a tool", given);
        write_tool(&t->out, tool, schema_key);
    }
    write_format(&t->out, "]");
    return true;
}

bool put_format(Translation *t, const char *name) {
    Request *r = t->request;
    const Json *format;
    if (!read_field(r, name, JSON_OBJECT, &format))
        return false;
    if (is_word(json_field(format, "type"), "json_schema") && !json_field(format, "schema"))
        return FAIL_FIELD(r, name, "%s.schema is missing", name);
    put_member(&t->out, "response_format", format);
    return true;
}

// ---- The whole body

// Other fields stay, so that `seed`, `top_k` and the like work in every API.
static void copy_other_fields(Translation *t) {
    static const char *const rewritten[] = {"messages", "input", "instructions",
                                            "system",   "tools", "tool_choice"};
    for (const Json *member = t->request->body->first; member; member = member->next) {
        bool is_rewritten = false;
        for (size_t i = 0; i < COUNT(rewritten); i++)
            is_rewritten |= text_is(member->key, rewritten[i]);
        if (is_rewritten)
            continue;
        write_json_string(&t->out, member->key);
        write_format(&t->out, ":");
        write_json(&t->out, member);
        write_format(&t->out, ",");
    }
}

static bool write_body(Translation *t, const RequestFormat *format) {
    write_format(&t->out, "{");
    copy_other_fields(t);
    write_format(&t->out, "\"messages\":[");
    if (!format->write_messages(t))
        return false;
    end_turn(t);
    write_format(&t->out, "]");
    if (!format->write_fields(t))
        return false;
    write_format(&t->out, "}");
    return !t->out.failed || out_of_memory(&t->request->error);
}

static const RequestFormat *format_of(const Request *r) {
    return r->dialect == DIALECT_RESPONSES  ? &responses_request
           : r->dialect == DIALECT_MESSAGES ? &messages_request
                                            : NULL;
}

bool translate_request(Request *r) {
    const RequestFormat *format = format_of(r);
    if (!format)
        return true;
    Translation t = {.request = r};
    bool ok = refuse_unsupported(r, format->uses) && write_body(&t, format) &&
              request_replace_body(r, written(&t.out));
    free(t.out.data);
    free(t.parts.data);
    free(t.calls.data);
    return ok;
}

void translate_error(Request *r) {
    const RequestFormat *format = format_of(r);
    for (size_t i = 0; format && r->param && i < COUNT(format->names); i++) {
        FieldName name = format->names[i];
        if (!name.chat || strcmp(r->param, name.chat) != 0)
            continue;
        r->param = name.own;
        Error cause = r->error;
        Text message = text_of(cause.message);
        if (text_starts_with(message, name.chat) && !text_starts_with(message, name.own))
            set_error_as(bitrun_error_kind(&cause), &r->error, "%s%s", name.own,
                         cause.message + strlen(name.chat));
    }
}
