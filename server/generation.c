#include "generation.h"

#include <limits.h>
#include <math.h>

// This follows each field that only the library can judge, so a refusal is that field's fault.
static bool check_options(Request *r, const bitrun_options *o, const char *field) {
    if (bitrun_check_options(r->service->model, o, &r->error) == 0)
        return true;
    r->param = field;
    return false;
}

static const char *json_text(Request *r, const char *before, const Json *json, const char *after) {
    Writer w = {0};
    write_text(&w, text_of(before));
    write_json(&w, json);
    write_text(&w, text_of(after));
    return writer_keep(&w, &r->arena, &r->error);
}

// ---- Sampling

// As in llama-server, -1 asks for a random seed. A double would lose the last digits of a long one.
static bool read_seed(Request *r, bitrun_options *o) {
    const Json *seed = NULL;
    if (!read_field(r, r->body, "seed", JSON_NUMBER, &seed))
        return false;
    if (!seed || seed->number == -1)
        return true;
    char *end;
    uint64_t bits = strtoull(seed->text.data, &end, 10);
    if (seed->number != floor(seed->number) || fabs(seed->number) > (*end ? 0x1p53 : 0x1p64))
        return REFUSE(r, "seed", "seed must be a whole number of up to 64 bits, not %.*s",
                      TEXT_ARGS(seed->text));
    o->seed = (int64_t)((*end ? (uint64_t)(int64_t)seed->number : bits) & INT64_MAX);
    return true;
}

static bool read_sampling(Request *r, bitrun_options *o) {
    int top_k = BITRUN_AUTO, window = BITRUN_AUTO;
    bool ok = read_real(r, "temperature", 0, 1000, &o->temperature) &&
              read_real(r, "top_p", 0, 1, &o->top_p) && read_real(r, "min_p", 0, 1, &o->min_p) &&
              read_real(r, "repeat_penalty", 0.01, 100, &o->repeat_penalty) &&
              read_real(r, "presence_penalty", -100, 100, &o->presence_penalty) &&
              read_real(r, "frequency_penalty", -100, 100, &o->frequency_penalty) &&
              read_integer(r, "top_k", -1, INT_MAX, &top_k) &&
              read_integer(r, "repeat_last_n", -1, INT_MAX, &window) && read_seed(r, o);
    // For clients, -1 means no limit. For the library, it means the default.
    o->top_k = top_k == -1 ? 0 : top_k;
    o->repeat_last_n = window == -1 ? INT_MAX : window;
    return ok;
}

// OpenAI's form is a member "ID": BIAS, and llama-server's is [ID, BIAS]. A bias of false bans.
static bool read_bias(Request *r, const Json *entry, bitrun_logit_bias *bias) {
    Text key = entry->key;
    bool is_member = key.size > 0 && strspn(key.data, "0123456789") == key.size;
    bool is_pair = !key.data && entry->type == JSON_ARRAY && entry->count == 2 &&
                   entry->first->type == JSON_NUMBER;
    const Json *value = is_pair ? entry->first->next : entry;
    bool bans = value->type == JSON_BOOLEAN && !value->boolean;
    if ((!is_member && !is_pair) || (!bans && value->type != JSON_NUMBER))
        return REFUSE(r, "logit_bias", "logit_bias must map token ids to numbers");
    double id = is_pair ? entry->first->number : strtod(key.data, NULL);
    if (!check_token_id(r, id, "logit_bias"))
        return false;
    *bias = (bitrun_logit_bias){(int)id, bans ? -INFINITY : (float)value->number};
    return true;
}

static bool read_biases(Request *r, bitrun_options *o) {
    const Json *all = json_field(r->body, "logit_bias");
    if (!all)
        return true;
    if (all->type != JSON_ARRAY && !check_type(r, all, "logit_bias", JSON_OBJECT))
        return false;
    bitrun_logit_bias *biases = request_alloc(r, all->count + 1, sizeof *biases);
    if (!biases)
        return false;
    o->logit_bias = biases;
    for (const Json *entry = all->first; entry; entry = entry->next)
        if (!read_bias(r, entry, &biases[o->logit_bias_count++]))
            return false;
    return check_options(r, o, "logit_bias");
}

// ---- Where the text ends, and its form

static bool read_stops(Request *r, bitrun_options *o) {
    const Json *all = json_field(r->body, "stop");
    if (!all)
        return true;
    bool is_list = all->type == JSON_ARRAY;
    const char **stops = request_alloc(r, all->count + 2, sizeof *stops);
    if (!stops)
        return false;
    o->stop = stops;
    for (const Json *stop = is_list ? all->first : all; stop; stop = is_list ? stop->next : NULL) {
        if (!check_string(r, stop, "stop"))
            return false;
        if (stop->text.size > 0) // a form whose field is left blank sends an empty one
            *stops++ = stop->text.data;
    }
    return check_options(r, o, "stop");
}

static bool take_schema(Request *r, bitrun_options *o, const Json *schema, const char *field) {
    o->json_schema = schema ? json_text(r, "", schema, "") : "{\"type\": \"object\"}";
    return o->json_schema && check_options(r, o, field);
}

// A schema right in the body or in response_format is llama-server's spelling.
static bool read_response_format(Request *r, bitrun_options *o) {
    const char *field = "response_format";
    const Json *format = NULL, *plain = json_field(r->body, "json_schema");
    if (!read_field(r, r->body, field, JSON_OBJECT, &format))
        return false;
    const Json *type = json_field(format, "type");
    if (format && !json_is(type, JSON_STRING))
        return REFUSE(r, field, "response_format needs a type: text, json_object or json_schema");
    if (!format || text_is(type->text, "text"))
        return !plain || take_schema(r, o, plain, "json_schema");
    if (text_is(type->text, "json_object"))
        return take_schema(r, o, json_field(format, "schema"), field);
    if (!text_is(type->text, "json_schema"))
        return REFUSE(r, field,
                      "the type of response_format is \"%.*s\", not text, json_object or "
                      "json_schema",
                      TEXT_ARGS(type->text));
    const Json *schema = json_field(json_field(format, "json_schema"), "schema");
    return schema ? take_schema(r, o, schema, field)
                  : REFUSE(r, field, "response_format.json_schema.schema is missing");
}

// Ignoring one of these would give a reply that looks right and is not.
static bool refuse_missing_features(Request *r) {
    return refuse_feature(r, "n", 1) && refuse_feature(r, "best_of", 1) &&
           refuse_feature(r, "echo", 0) && refuse_feature(r, "suffix", 0) &&
           refuse_feature(r, "grammar", 0) && refuse_feature(r, "n_probs", 0);
}

// Of the three names for the limit, the later wins.
bool read_generation(Request *r, bitrun_options *o) {
    bool ignore_eos = false, cache_prompt = true;
    bool ok = refuse_missing_features(r) &&
              read_integer(r, "n_predict", -2, INT_MAX, &o->max_tokens) &&
              read_integer(r, "max_tokens", -1, INT_MAX, &o->max_tokens) &&
              read_integer(r, "max_completion_tokens", -1, INT_MAX, &o->max_tokens) &&
              read_boolean(r, r->body, "ignore_eos", &ignore_eos) &&
              read_boolean(r, r->body, "cache_prompt", &cache_prompt);
    o->ignore_eos = ignore_eos;
    o->no_reuse = !cache_prompt;
    return ok && read_sampling(r, o) && read_biases(r, o) && read_stops(r, o) &&
           read_response_format(r, o);
}

// ---- Thinking

// Naming an effort also asks for thinking, in a model that does not think by default.
static bool take_effort(Request *r, bitrun_options *o, const char *given) {
    static const struct {
        const char *given, *effort;
    } efforts[] = {{"none", NULL},    {"minimal", "low"}, {"low", "low"},  {"medium", "medium"},
                   {"high", "xhigh"}, {"xhigh", "xhigh"}, {"max", "xhigh"}};
    for (size_t i = 0; i < COUNT(efforts); i++)
        if (strcmp(given, efforts[i].given) == 0) {
            o->reasoning_effort = efforts[i].effort;
            o->reasoning = efforts[i].effort != NULL;
            return true;
        }
    return REFUSE(r, "reasoning_effort",
                  "reasoning_effort is \"%.*s\", not none, minimal, low, medium, high or xhigh",
                  TEXT_ARGS(text_of(given)));
}

static bool read_reasoning(Request *r, bitrun_options *o) {
    const Json *kwargs = NULL, *enable = NULL;
    const char *effort = NULL;
    if (!read_field(r, r->body, "chat_template_kwargs", JSON_OBJECT, &kwargs) ||
        !read_field(r, kwargs, "enable_thinking", JSON_BOOLEAN, &enable) ||
        !read_string(r, kwargs, "reasoning_effort", &effort) ||
        !read_string(r, r->body, "reasoning_effort", &effort) ||
        (effort && !take_effort(r, o, effort)))
        return false;
    if (enable && o->reasoning != 0)
        o->reasoning = enable->boolean;
    return read_integer(r, "reasoning_budget", -1, INT_MAX, &o->reasoning_budget);
}

// ---- Tools

// A tool and a tool_choice that names it have the same shape.
static const Json *name_of_function(const Json *object) {
    const Json *name = json_field(json_field(object, "function"), "name");
    return json_is(name, JSON_STRING) ? name : NULL;
}

static bool choose_function(Request *r, bitrun_options *o, const Json *tools, Text name) {
    for (const Json *tool = tools->first; tool; tool = tool->next) {
        const Json *own = name_of_function(tool);
        if (own && own->text.size == name.size && text_is(name, own->text.data)) {
            o->max_tool_calls = 1;
            o->tools = json_text(r, "[", tool, "]");
            return o->tools != NULL;
        }
    }
    return REFUSE(r, "tool_choice", "tool_choice names \"%.*s\", which is not among the tools",
                  TEXT_ARGS(name));
}

static bool is_word(const Json *json, const char *word) {
    return json_is(json, JSON_STRING) && text_is(json->text, word);
}

// Some clients send tools with every request, so a model that never learnt them is not told of
// them unless a call is demanded.
static bool read_tools(Request *r, bitrun_options *o, const char **prompt_tools) {
    const Json *tools = NULL, *choice = json_field(r->body, "tool_choice");
    const Json *name = name_of_function(choice);
    bool parallel = true, required = name || is_word(choice, "required");
    if (!read_field(r, r->body, "tools", JSON_ARRAY, &tools) ||
        !read_boolean(r, r->body, "parallel_tool_calls", &parallel))
        return false;
    if (choice && !required && !is_word(choice, "auto") && !is_word(choice, "none"))
        return REFUSE(r, "tool_choice", "tool_choice must be none, auto, required or a function");
    if (!tools || tools->count == 0)
        return !required || REFUSE(r, "tool_choice", "tool_choice demands a call without tools");
    if (is_word(choice, "none") ||
        (!required && !bitrun_model_info(r->service->model, "tool_format")))
        return true;
    o->tools = *prompt_tools = json_text(r, "", tools, "");
    o->tool_required = required;
    o->max_tool_calls = parallel ? 0 : 1;
    return o->tools && check_options(r, o, "tools") &&
           (!name || choose_function(r, o, tools, name->text));
}

bool read_chat_options(Request *r, bitrun_options *o, const char **prompt_tools) {
    *prompt_tools = NULL;
    return read_reasoning(r, o) && read_tools(r, o, prompt_tools);
}
