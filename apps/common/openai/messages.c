// A client resends the whole history on every turn, and its user cannot edit what the model and the
// tools wrote there. So replies and results are taken in any shape. What the user wrote is refused
// if the model could not be shown all of it.
#include "openai.h"

typedef struct {
    Buffer messages; // an array of bitrun_message
    Arena *arena;
    Error *error;
} MessageReader;

// Each JSON value but the first follows a comma or an opening bracket, so this counts those.
size_t most_json_values(Text text) {
    size_t count = 1;
    bool is_in_string = false;
    for (size_t at = 0; at < text.size; at++) {
        char c = text.data[at];
        if (c == '"')
            is_in_string = !is_in_string;
        else if (is_in_string)
            at += c == '\\';
        else
            count += c == ',' || c == '[' || c == '{';
    }
    return count;
}

void write_without_zeros(Buffer *out, Text text) {
    for (const char *zero; text.size > 0 && (zero = memchr(text.data, 0, text.size)) != NULL;) {
        size_t size = zero - text.data;
        write_text(out, (Text){text.data, size});
        write_text(out, text_of("\xEF\xBF\xBD"));
        text = (Text){zero + 1, text.size - size - 1};
    }
    write_text(out, text);
}

// Frees `out`.
static bool add(MessageReader *r, const char *role, Buffer *out) {
    bitrun_message message = {role, buffer_keep(out, r->arena, r->error)};
    return message.text &&
           buffer_add(&r->messages, (Text){(char *)&message, sizeof message}, r->error);
}

// Returns a member if it is a string with text in it, and else NULL.
static const Json *filled_string(const Json *object, const char *key) {
    const Json *json = json_get(object, key);
    return json_is(json, JSON_STRING) && json->text.size > 0 ? json : NULL;
}

// ---- Content

typedef enum {
    PART_TEXT,
    PART_THOUGHT,
    PART_OTHER, // an object with another type, such as an image
    PART_DATA,  // a value without a type
} PartKind;

static const struct {
    const char *type, *key;
    PartKind kind;
} part_types[] = {
    {"text", "text", PART_TEXT},
    {"input_text", "text", PART_TEXT},
    {"output_text", "text", PART_TEXT},
    {"refusal", "refusal", PART_TEXT},
    {"thinking", "thinking", PART_THOUGHT},
    {"reasoning", "reasoning", PART_THOUGHT},
    {"redacted_thinking", "text", PART_THOUGHT},
};

// Sets *value to the part's text, which may be NULL; or else to its type, or to the part itself.
static PartKind classify_part(const Json *part, const Json **value) {
    const Json *type = json_field(part, "type");
    *value = part->type == JSON_NULL ? NULL : part;
    if (part->type == JSON_STRING || part->type == JSON_NULL)
        return PART_TEXT;
    if (!json_is(type, JSON_STRING))
        return PART_DATA;
    for (size_t i = 0; i < COUNT(part_types); i++)
        if (text_is(type->text, part_types[i].type)) {
            const Json *text = json_field(part, part_types[i].key);
            *value = text ? text : json_field(part, "text");
            return !*value || (*value)->type == JSON_STRING ? part_types[i].kind : PART_DATA;
        }
    *value = type;
    return PART_OTHER;
}

// A tool may return a record that happens to have a "type", so only these count as media there.
static bool is_media(Text type) {
    static const char *const starts[] = {"image", "input_", "audio", "video", "document"};
    for (size_t i = 0; i < COUNT(starts); i++)
        if (text_starts_with(type, starts[i]))
            return true;
    return false;
}

static void write_part(Buffer *out, const Json *part, PartKind kind, const Json *value) {
    bool is_file = json_field(json_field(part, "file"), "file_data") != NULL;
    if (kind == PART_TEXT || kind == PART_THOUGHT)
        write_without_zeros(out, value->text);
    else if (kind == PART_OTHER && (is_media(value->text) || is_file))
        write_format(out, "[%.*s left out: only text can be read]", TEXT_ARGS(value->text));
    else
        write_json(out, part);
}

// Joins the parts with newlines. If `thought` is not NULL, the thinking among them goes there.
static void write_content(Buffer *out, Buffer *thought, const Json *content) {
    int texts = 0;
    for (const Json *part = first_item(content), *value; part; part = next_item(content, part)) {
        PartKind kind = classify_part(part, &value);
        if (!value)
            continue;
        Buffer *to = kind == PART_THOUGHT && thought ? thought : out;
        if (to == out ? texts++ > 0 : to->size > 0)
            write_text(to, text_of("\n"));
        write_part(to, part, kind, value);
    }
}

bool check_content(const Json *content, Error *error) {
    for (const Json *part = first_item(content), *value; part; part = next_item(content, part)) {
        PartKind kind = classify_part(part, &value);
        if (kind == PART_OTHER)
            return FAIL(error, "content of the type \"%.*s\" is not supported, only text",
                        TEXT_ARGS(value->text));
        if (kind == PART_DATA)
            return FAIL(error, "content must be a string, or parts with a type and a text");
    }
    return true;
}

// ---- Replies

// Arguments usually come as an object's JSON in a string. The library takes anything else too.
static void write_arguments(Buffer *out, const Json *given) {
    bool is_parsed =
        json_is(given, JSON_STRING) && most_json_values(given->text) <= MAX_PARSED_VALUES;
    Json *parsed = is_parsed ? json_parse(given->text, &(Error){""}) : NULL;
    if (given)
        write_json(out, json_is(parsed, JSON_OBJECT) ? parsed : given);
    else
        write_text(out, text_of("{}"));
    json_free(parsed);
}

// A call of a custom tool has an `input` for its arguments, and some clients send a bare function.
static bool add_call(MessageReader *r, const Json *call) {
    const Json *function = json_field(call, "function"), *custom = json_field(call, "custom");
    function = function ? function : custom ? custom : call;
    const Json *name = json_field(function, "name");
    Buffer out = {0};
    write_format(&out, "{\"name\": ");
    write_json_string(&out, json_is(name, JSON_STRING) ? name->text : text_of(""));
    write_format(&out, ", \"arguments\": ");
    write_arguments(&out, json_field(function, function == custom ? "input" : "arguments"));
    write_format(&out, "}");
    return add(r, "tool_call", &out);
}

static bool add_calls(MessageReader *r, const Json *message) {
    const Json *calls = json_field(message, "tool_calls");
    calls = first_item(calls) ? calls : json_field(message, "function_call");
    for (const Json *call = first_item(calls); call; call = next_item(calls, call))
        if (call->type == JSON_OBJECT && call->first && !add_call(r, call))
            return false;
    return true;
}

static bool add_reply(MessageReader *r, const Json *message) {
    const Json *reasoning = filled_string(message, "reasoning_content");
    reasoning = reasoning ? reasoning : filled_string(message, "reasoning");
    Buffer text = {0}, thought = {0};
    write_content(&text, &thought, json_field(message, "content"));
    if (text.size == 0)
        write_content(&text, NULL, json_field(message, "refusal"));
    if (reasoning) { // it repeats any thinking parts of the content, and so replaces them
        thought.size = 0;
        write_without_zeros(&thought, reasoning->text);
    }
    bool has_thought = thought.size > 0 || thought.failed;
    bool ok = !has_thought || add(r, "reasoning", &thought);
    return add(r, "assistant", &text) && ok && add_calls(r, message);
}

// ---- Messages

// Returns the library's name of a role, or NULL.
static const char *find_role(Text given) {
    static const char *const roles[][2] = {
        {"system", "system"},       {"developer", "system"}, {"user", "user"},    {"human", "user"},
        {"assistant", "assistant"}, {"model", "assistant"},  {"ai", "assistant"}, {"tool", "tool"},
        {"function", "tool"},       {"ipython", "tool"},
    };
    for (size_t i = 0; i < COUNT(roles); i++)
        if (text_is(given, roles[i][0]))
            return roles[i][1];
    return NULL;
}

// A tool's result may be a list of records, and is then not a list of parts.
static bool is_data(const Json *content) {
    for (const Json *part = first_item(content), *value; part; part = next_item(content, part))
        if (classify_part(part, &value) == PART_DATA)
            return true;
    return false;
}

const char *check_message(const Json *message, Error *error) {
    const Json *given = json_field(message, "role"), *content = json_get(message, "content");
    if (!json_check_type(message, "a message", JSON_OBJECT, error) ||
        !json_check_type(given, "role", JSON_STRING, error))
        return NULL;
    const char *role = find_role(given->text);
    if (!role)
        set_error(error, "the role is \"%.*s\", not system, developer, user, assistant or tool",
                  TEXT_ARGS(given->text));
    if (!role || strcmp(role, "assistant") == 0 || strcmp(role, "tool") == 0)
        return role;
    // Null is an empty text. With no `content` at all, the text is probably under a wrong key.
    bool is_text = content ? check_content(content, error) : FAIL(error, "content is missing");
    return is_text ? role : NULL;
}

static bool add_message(MessageReader *r, const Json *message) {
    const Json *content = json_field(message, "content");
    const char *role = check_message(message, r->error);
    if (!role)
        return false;
    if (strcmp(role, "assistant") == 0)
        return add_reply(r, message);
    Buffer out = {0};
    if (is_data(content))
        write_json(&out, content);
    else
        write_content(&out, NULL, content);
    return add(r, role, &out);
}

// ---- Tool results

enum { MAX_ORDERED_RESULTS = 256 }; // after one reply; pairing takes quadratic time

static bool is_result(const Json *message) {
    const Json *given = filled_string(message, "role");
    const char *role = given ? find_role(given->text) : NULL;
    return role && strcmp(role, "tool") == 0;
}

// Returns the index of the first result with the call's id that is not paired yet, or -1.
static int find_result(const Json *call, const Json *const *ids, const bool *is_paired, int count) {
    const Json *id = filled_string(call, "id");
    for (int i = 0; id && i < count; i++)
        if (!is_paired[i] && ids[i] && ids[i]->text.size == id->text.size &&
            memcmp(ids[i]->text.data, id->text.data, id->text.size) == 0)
            return i;
    return -1;
}

// Chat formats show the model no ids, so it pairs results with calls by their order. The results
// that follow `reply` have just been added, and this puts them in the order of its calls. One whose
// id matches no call keeps its place.
static void order_results(MessageReader *r, const Json *reply) {
    const Json *ids[MAX_ORDERED_RESULTS];
    int count = 0, paired = 0;
    for (const Json *result = reply->next; is_result(result); result = result->next) {
        if (count == MAX_ORDERED_RESULTS)
            return;
        ids[count++] = filled_string(result, "tool_call_id");
    }
    bitrun_message *results = (bitrun_message *)(r->messages.data + r->messages.size) - count;
    bitrun_message ordered[MAX_ORDERED_RESULTS];
    bool is_paired[MAX_ORDERED_RESULTS] = {false};
    const Json *calls = json_field(reply, "tool_calls");
    for (const Json *call = first_item(calls); call; call = next_item(calls, call)) {
        int index = find_result(call, ids, is_paired, count);
        if (index >= 0) {
            is_paired[index] = true;
            ordered[paired++] = results[index];
        }
    }
    for (int i = 0, next = 0; next < paired; i++)
        if (is_paired[i])
            results[i] = ordered[next++];
}

// ---- The whole list

static bool add_messages(MessageReader *r, const Json *all) {
    const Json *last_turn = NULL; // the last message that is no result
    int index = 0;
    for (const Json *message = all->first; message; message = message->next, index++) {
        if (!add_message(r, message))
            return blame_item("messages", index, r->error);
        if (!is_result(message))
            last_turn = message;
        else if (last_turn && !is_result(message->next))
            order_results(r, last_turn);
    }
    return true;
}

// Chat formats expect one system message at the start, so several there become its paragraphs.
static bool merge_system_messages(Conversation *c, Arena *arena, Error *error) {
    int systems = 0;
    while (systems < c->count && strcmp(c->messages[systems].role, "system") == 0)
        systems++;
    if (systems < 2)
        return true;
    Buffer out = {0};
    for (int i = 0; i < systems; i++) {
        write_text(&out, text_of(i > 0 ? "\n\n" : ""));
        write_text(&out, text_of(c->messages[i].text));
    }
    c->messages += systems - 1;
    c->count -= systems - 1;
    c->messages[0].text = buffer_keep(&out, arena, error);
    return c->messages[0].text != NULL;
}

bool read_messages(const Json *all, Conversation *c, Arena *arena, Error *error) {
    if (!json_check_type(all, "messages", JSON_ARRAY, error))
        return false;
    MessageReader reader = {.arena = arena, .error = error};
    if (!add_messages(&reader, all)) {
        free(reader.messages.data);
        return false;
    }
    c->count = (int)(reader.messages.size / sizeof *c->messages);
    c->messages = (bitrun_message *)buffer_keep(&reader.messages, arena, error);
    return c->messages && merge_system_messages(c, arena, error);
}
