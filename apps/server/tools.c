// Reads a chat's `tools` and `tool_choice`, or the legacy `functions` and `function_call`.
#include "routes.h"

#include <math.h>

typedef struct {
    bool is_legacy;
    const char *list_field, *choice_field;
    const Json *list, *choice;
    const Json *named; // the only tools that may be called: a list, or the choice; NULL for all
    bool is_required;
} ToolOffer;

bool has_legacy_functions(const Request *r) {
    const Json *functions = find_field(r, "functions");
    return functions && functions->count > 0;
}

// Takes a tool or a tool_choice: {"function": {"name": ...}}, or in the legacy form {"name": ...}.
static const Json *name_of_function(const Json *object) {
    const Json *function = json_field(object, "function");
    const Json *name = json_field(function ? function : object, "name");
    return json_is(name, JSON_STRING) ? name : NULL;
}

// Whether one of `functions` has this name. A name that is NULL matches none.
static bool has_name(const Json *functions, const Json *name) {
    for (const Json *item = first_item(functions); name && item;
         item = next_item(functions, item)) {
        const Json *other = name_of_function(item);
        if (other && other->text.size == name->text.size &&
            memcmp(other->text.data, name->text.data, name->text.size) == 0)
            return true;
    }
    return false;
}

static const char *text_of_tools(Request *r, const ToolOffer *offer, bool only_named) {
    Buffer out = {0};
    const char *separator = "";
    write_text(&out, text_of("["));
    for (const Json *tool = offer->list->first; tool; tool = tool->next) {
        if (only_named && !has_name(offer->named, name_of_function(tool)))
            continue;
        write_format(&out, "%s%s", separator,
                     offer->is_legacy ? "{\"type\": \"function\", \"function\": " : "");
        write_json(&out, tool);
        write_text(&out, text_of(offer->is_legacy ? "}" : ""));
        separator = ", ";
    }
    write_text(&out, text_of("]"));
    return buffer_keep(&out, &r->arena, &r->error);
}

static bool check_names(Request *r, const ToolOffer *offer) {
    for (const Json *item = first_item(offer->named); item; item = next_item(offer->named, item)) {
        const Json *name = name_of_function(item);
        if (!has_name(offer->list, name))
            return FAIL_FIELD(r, offer->choice_field,
                              "%s names \"%.*s\", which is not among the %s", offer->choice_field,
                              TEXT_ARGS(name ? name->text : text_of("")), offer->list_field);
    }
    return true;
}

static bool read_choice(Request *r, ToolOffer *offer) {
    const Json *mode = offer->choice, *allowed = json_field(offer->choice, "allowed_tools");
    if (name_of_function(offer->choice)) {
        offer->named = offer->choice;
        offer->is_required = true;
        return true;
    }
    const Json *tools = json_field(allowed, "tools");
    if (json_is(tools, JSON_ARRAY) && tools->first) {
        offer->named = tools;
        mode = json_field(allowed, "mode");
    }
    offer->is_required = is_word(mode, "required");
    return !mode || offer->is_required || is_word(mode, "auto") || is_word(offer->choice, "none") ||
           FAIL_FIELD(r, offer->choice_field,
                      "%s must be none, auto, required, a function or allowed_tools",
                      offer->choice_field);
}

static bool read_offer(Request *r, ToolOffer *offer) {
    const Json *tools, *functions;
    if (!read_field(r, "tools", JSON_ARRAY, &tools) ||
        !read_field(r, "functions", JSON_ARRAY, &functions))
        return false;
    bool is_legacy = has_legacy_functions(r);
    if (is_legacy && tools && tools->count > 0)
        return FAIL_FIELD(r, "functions", "a request can have tools or functions, but not both");
    const Json *legacy_choice = find_field(r, "function_call"),
               *choice = find_field(r, "tool_choice");
    if (legacy_choice && choice &&
        !(legacy_choice->type == JSON_STRING && is_word(choice, legacy_choice->text.data)))
        return FAIL_FIELD(r, "function_call",
                          "a request can have tool_choice or function_call, but not both");
    *offer = (ToolOffer){is_legacy, is_legacy ? "functions" : "tools",
                         legacy_choice ? "function_call" : "tool_choice",
                         .list = is_legacy ? functions : tools,
                         .choice = legacy_choice ? legacy_choice : choice};
    return read_choice(r, offer);
}

// The prompt still lists the tools, so that it shares its start with the conversation's others. A
// model that sees them might write a call as text, so the token that opens one is banned.
static bool forbid_calls(Request *r, bitrun_options *o) {
    static const char opening[] = "<tool_call>";
    o->tools = NULL;
    int id;
    if (bitrun_tokenize(r->service->model, opening, strlen(opening), BITRUN_SPECIAL_TOKENS, &id, 1,
                        NULL) != 1)
        return true;
    bitrun_logit_bias *biases = request_alloc(r, o->logit_bias_count + 1, sizeof *biases);
    if (!biases)
        return false;
    for (size_t i = 0; i < o->logit_bias_count; i++)
        biases[i] = o->logit_bias[i];
    biases[o->logit_bias_count++] = (bitrun_logit_bias){id, -INFINITY};
    o->logit_bias = biases;
    return true;
}

// Some clients send tools with every request, so a model that never learnt them is not told of
// them unless a call is demanded.
bool read_tools(Request *r, bitrun_options *o, const char **prompt_tools) {
    ToolOffer offer;
    int parallel = true;
    if (!read_offer(r, &offer) || !read_boolean(r, "parallel_tool_calls", &parallel))
        return false;
    if (!offer.list || offer.list->count == 0)
        return !offer.is_required ||
               FAIL_FIELD(r, offer.choice_field, "%s demands a call without tools",
                          offer.choice_field);
    if (!offer.is_required && !bitrun_model_info(r->service->model, "tool_format"))
        return true;
    o->tools = *prompt_tools = text_of_tools(r, &offer, false);
    if (o->tools && is_word(offer.choice, "none"))
        return forbid_calls(r, o);
    o->tool_required = offer.is_required;
    o->max_tool_calls = parallel && !json_is(offer.named, JSON_OBJECT) && !offer.is_legacy ? 0 : 1;
    if (!o->tools || !check_prompt_size(r, &(PromptSize){0}, text_of(o->tools), offer.list_field) ||
        !check_options(r, o, offer.list_field) || !check_names(r, &offer))
        return false;
    if (offer.named)
        o->tools = text_of_tools(r, &offer, true);
    return o->tools != NULL;
}
