// The Responses and Messages APIs. The shapes are those of the SDKs' types, against which
// tests/ci/clients_agents.py validates the replies.
#include "tests/helpers/serve.h"
#ifndef _WIN32

#include "tests/helpers/answers.h"
#include "tests/helpers/scripted_model.h"

#define RESPONSES "/v1/responses"
#define MESSAGES "/v1/messages?beta=true"
#define SCHEMA "{'type':'object','properties':{'at':{'type':'integer'}}}"
#define CHAT_TOOLS                                                                                 \
    "'tools':[{'type':'function','function':{'name':'clock','description':'Time',"                 \
    "'parameters':" SCHEMA "}}]"
#define RESPONSES_TOOLS                                                                            \
    "'tools':[{'type':'function','name':'clock','description':'Time','strict':false,"              \
    "'parameters':" SCHEMA "}]"
#define MESSAGES_TOOLS                                                                             \
    "'tools':[{'name':'clock','description':'Time','input_schema':" SCHEMA                         \
    ",'cache_control':{'type':'ephemeral'}}]"
#define THINK "'thinking':{'type':'enabled','budget_tokens':1024}"

static const Json *answer_to(const char *path, const char *fields) {
    Reply reply = post(path, print("{%s}", fields));
    CHECKF(reply.status == 200, "got %d %.300s", reply.status, reply.body);
    return reply.json;
}

typedef struct {
    const char *types;  // with a space after each; repeats count once
    const char *deltas; // all their texts
    const Json *last, *before_last;
} Events;

static const char *delta_of(const Json *event) {
    return print("%s%s%s%s", text_at(event, "delta"), text_at(event, "delta.text"),
                 text_at(event, "delta.thinking"), text_at(event, "delta.partial_json"));
}

static Events events_of(const char *path, const char *fields) {
    Events events = {.types = "", .deltas = ""};
    char *body = (char *)post(path, print("{'stream':true,%s}", fields)).body;
    int count = 0;
    for (char *end; (end = strstr(body, "\n\n")) != NULL; body = end + 2, count++) {
        *end = 0;
        const char *data = strstr(body, "\ndata: ");
        const Json *event = parse(data ? data + strlen("\ndata: ") : "");
        const char *type = text_at(event, "type");
        CHECKF(*type && text_starts_with(text_of(body), print("event: %s\n", type)), "%s", body);
        CHECK(!strstr(path, "responses") || number_at(event, "sequence_number") == count);
        if (strcmp(type, text_at(events.last, "type")) != 0)
            events.types =
                print("%s%s ", events.types, strchr(type, '.') ? strchr(type, '.') + 1 : type);
        events.deltas = joined(events.deltas, delta_of(event));
        events.before_last = events.last;
        events.last = event;
    }
    return events;
}

static void start_caller(void) {
    START_SCRIPTED("--chat-template qwen3.5", "Hm", "m", "</think>", "\n\n", "Wait.", "\n\n",
                   "<tool_call>", "\n<function=clock>\n<parameter=at>\n7\n</parameter>",
                   "\n</function>\n", "</tool_call>");
}

static void a_response_has_an_item_for_each_part(void) {
    start_caller();
    const Json *json = answer_to(RESPONSES, "'input':'Hi','seed':5," RESPONSES_TOOLS);
    CHECK_AT(json, "status", "'completed'");
    CHECK_AT(json, "output.0.content", "[{'type': 'reasoning_text', 'text': 'Hmm'}]");
    CHECK(text_starts_with(text_of(text_at(json, "output.1.content.0.text")), "Wait."));
    CHECK_AT(json, "output.2.name", "'clock'");
    CHECK_AT(parse(text_at(json, "output.2.arguments")), "", "{'at': 7}");
    CHECK(*text_at(json, "output.2.call_id") && count_at(json, "output") == 3);
    CHECK(number_at(json, "seed") == 5 && number_at(json, "usage.output_tokens") == 10);
    CHECK(number_at(json, "usage.output_tokens_details.reasoning_tokens") >= 2);
    CHECK_AT(json, "tools.0.name", "'clock'");

    Events events = events_of(RESPONSES, "'input':'Hi'," RESPONSES_TOOLS);
    CHECK_SAME(events.types,
               "created in_progress output_item.added content_part.added reasoning_text.delta "
               "reasoning_text.done content_part.done output_item.done output_item.added "
               "content_part.added output_text.delta output_text.done content_part.done "
               "output_item.done output_item.added function_call_arguments.delta "
               "function_call_arguments.done output_item.done completed ");
    CHECK_SAME(events.deltas, print("Hmm%s%s", text_at(json, "output.1.content.0.text"),
                                    text_at(json, "output.2.arguments")));
    CHECK_AT(events.last, "response.output.2.name", "'clock'");

    events = events_of(RESPONSES, "'input':'Hi','max_output_tokens':1");
    CHECK_AT(events.last, "type", "'response.incomplete'");
    CHECK_AT(events.last, "response.incomplete_details", "{'reason': 'max_output_tokens'}");
    CHECK_AT(events.last, "response.output.0.status", "'incomplete'");
}

static void a_message_has_a_block_for_each_part(void) {
    start_caller();
    const Json *json = answer_to(MESSAGES, HI "," THINK "," MESSAGES_TOOLS);
    CHECK_AT(json, "content.0.thinking", "'Hmm'");
    CHECK(*text_at(json, "content.0.signature") && *text_at(json, "content.2.id"));
    CHECK_AT(json, "content.2.input", "{'at': 7}");
    CHECK_AT(json, "stop_reason", "'tool_use'");
    double prompt = number_at(json, "usage.input_tokens");
    const Json *count = answer_to("/v1/messages/count_tokens", HI "," THINK "," MESSAGES_TOOLS);
    CHECK(number_at(count, "input_tokens") == prompt);

    Events events = events_of(MESSAGES, HI "," THINK "," MESSAGES_TOOLS);
    const char *block = "content_block_start content_block_delta content_block_stop ";
    CHECK_SAME(events.types,
               print("message_start %smessage_delta message_stop ", repeated(block, 3)));
    CHECK_SAME(events.deltas, print("Hmm%s{\"at\": 7}", text_at(json, "content.1.text")));
    double cached = number_at(events.before_last, "usage.cache_read_input_tokens");
    CHECK(cached > 0 && number_at(events.before_last, "usage.input_tokens") == prompt - cached);
    CHECK_AT(answer_to(MESSAGES, HI ",'max_tokens':1"), "content.0.type", "'text'");
    CHECK_AT(answer_to(MESSAGES, HI ",'max_tokens':1"), "stop_reason", "'max_tokens'");
}

static void a_message_names_its_stop_sequence(void) {
    start_greeter("");
    const Json *json = answer_to(MESSAGES, HI ",'stop_sequences':['x','ld',', wo','!']");
    CHECK_AT(json, "content", "[{'type': 'text', 'text': 'Hello'}]");
    CHECK_AT(json, "stop_reason", "'stop_sequence'");
    CHECK_AT(json, "stop_sequence", "', wo'");
    CHECK_AT(answer_to(MESSAGES, HI ",'stop_sequences':['Hello']"), "content.0.text", "''");
    CHECK_AT(answer_to(MESSAGES, HI ",'stop_sequences':['x','y']"), "stop_reason", "'end_turn'");
}

// A prompt that the only slot reuses to its last token is the one that came before. In both APIs,
// the results come in the opposite order to their calls.
static void an_agents_history_gives_the_prompt_of_a_chat(void) {
    START_SCRIPTED("--chat-template qwen3.5 -np 1", "</think>", "\n\n", "Done");
    const char *chat = CHAT_TOOLS
        ",'messages':[{'role':'system','content':'Be\\n\\nbrief'},{'role':'user','content':'Hi'},"
        "{'role':'assistant','reasoning_content':'Hmm','content':'Wait.','tool_calls':["
        "{'function':{'name':'clock','arguments':'{\\'at\\':7}'}},{'function':{'name':'clock'}}]},"
        "{'role':'tool','content':'a\\nb'},{'role':'tool','content':'Error:\\nno'}]";
    int count = ask(CHAT, PLAIN, chat).prompt_tokens;
    const Json *json = answer_to(
        RESPONSES, RESPONSES_TOOLS
        ",'instructions':'Be','store':false,'include':['reasoning.encrypted_content'],"
        "'prompt_cache_key':'a','reasoning':{'summary':'auto'},'tool_choice':'none','input':["
        "{'type':'message','role':'developer','content':[{'type':'input_text','text':'brief'}]},"
        "{'role':'user','content':'Hi'},"
        "{'type':'reasoning','summary':[],'content':[{'type':'reasoning_text','text':'Hmm'}]},"
        "{'id':'m','role':'assistant','content':[{'type':'output_text','text':'Wait.'}]},"
        "{'type':'function_call','call_id':'1','name':'clock','arguments':'{\\'at\\':7}'},"
        "{'type':'function_call','call_id':'2','name':'clock','arguments':'{}'},"
        "{'type':'function_call_output','call_id':'2','output':'Error:\\nno'},"
        "{'type':'function_call_output','call_id':'1','output':[{'type':'input_text','text':'a'},"
        "{'type':'input_text','text':'b'}]}]");
    CHECK(number_at(json, "usage.input_tokens") == count);
    CHECK(number_at(json, "usage.input_tokens_details.cached_tokens") >= count - 1);
    json = answer_to(
        MESSAGES, MESSAGES_TOOLS
        ",'thinking':{'type':'adaptive'},'metadata':{'user_id':'a'},'max_tokens':32000,'system':["
        "{'type':'text','text':'x-anthropic-billing-header: cch=1;'},{'type':'text','text':'Be'},"
        "{'type':'text','text':'brief','cache_control':{'type':'ephemeral'}}],'messages':["
        "{'role':'user','content':[{'type':'text','text':'Hi'}]},{'role':'assistant','content':["
        "{'type':'thinking','thinking':'Hmm','signature':'a'},{'type':'text','text':'Wait.'},"
        "{'type':'tool_use','id':'1','name':'clock','input':{'at':7}},"
        "{'type':'tool_use','id':'2','name':'clock','input':{}}]},{'role':'user','content':["
        "{'type':'tool_result','tool_use_id':'2','is_error':true,'content':'no'},"
        "{'type':'tool_result','tool_use_id':'1','content':[{'type':'text','text':'a'},"
        "{'type':'text','text':'b'}]}]}]");
    double fresh = number_at(json, "usage.input_tokens");
    CHECK(fresh <= 1 && fresh + number_at(json, "usage.cache_read_input_tokens") == count);
}

// Each character of `calls` and of `results` is an id, and a result's text is its index. Returns
// those indexes in the order in which the prompt has them.
static const char *order_in_prompt(const char *calls, const char *results) {
    const char *body = "{'messages':[{'role':'user','content':'Hi'},{'role':'ai','tool_calls':[{}";
    for (; *calls; calls++)
        body = print("%s,{'id':'%c','function':{'name':'clock'}}", body, *calls);
    body = print("%s]}", body);
    for (int i = 0; results[i]; i++)
        body = print("%s,{'role':'tool','tool_call_id':'%c','content':'#%d'}", body, results[i], i);
    const char *prompt = text_at(post("/apply-template", print("%s]}", body)).json, "prompt");
    const char *order = "";
    while ((prompt = strchr(prompt, '#')) != NULL)
        order = print("%s%c", order, *++prompt);
    return order;
}

static void results_get_the_order_of_their_calls(void) {
    start_greeter("--chat-template qwen3.5");
    CHECK_SAME(order_in_prompt("abc", "abc"), "012");
    CHECK_SAME(order_in_prompt("abc", "cab"), "120");
    CHECK_SAME(order_in_prompt("abc", "cxa"), "210"); // an unknown id keeps its place
    CHECK_SAME(order_in_prompt("aab", "baa"), "120"); // equal ids keep their order
    CHECK_SAME(order_in_prompt("abc", "cb"), "10");
    CHECK_SAME(order_in_prompt("", "ba"), "01");
}

static void schemas_and_tool_choices_constrain(void) {
    start_greeter("");
#define FORMAT "{'format':{'type':'json_schema','name':'a','schema':{'const':7}}}"
    CHECK_AT(answer_to(RESPONSES, "'input':'Hi','text':" FORMAT), "output.0.content.0.text", "'7'");
    CHECK_AT(answer_to(MESSAGES, HI ",'output_config':" FORMAT), "content.0.text", "'7'");
    const char *tools = "'tools':[{'name':'a','%s':{'const':{}}},{'name':'b','%s':{'const':{}}}]";
    const char *fields = print("'input':'Hi','parallel_tool_calls':false,%s",
                               print(tools, "parameters", "parameters"));
    for (const char *name = "ab"; *name; name++) {
        const char *choices[] = {print("{'type':'function','name':'%c'}", *name),
                                 print("{'type':'allowed_tools','mode':'required','tools':[{'type':"
                                       "'function','name':'%c'}]}",
                                       *name)};
        for (size_t i = 0; i < COUNT(choices); i++)
            CHECK(*text_at(answer_to(RESPONSES, print("%s,'tool_choice':%s", fields, choices[i])),
                           "output.0.name") == *name);
        const char *named = print(HI ",%s,'tool_choice':{'type':'tool','name':'%c'}",
                                  print(tools, "input_schema", "input_schema"), *name);
        CHECK(*text_at(answer_to(MESSAGES, named), "content.0.name") == *name);
    }
}

static void check_anthropic_error(Reply reply, int status, const char *type, const char *words) {
    CHECKF(reply.status == status && strcmp(text_at(reply.json, "type"), "error") == 0 &&
               strcmp(text_at(reply.json, "error.type"), type) == 0 &&
               strstr(text_at(reply.json, "error.message"), words),
           "got %d %.300s, not <%s>", reply.status, reply.body, words);
}

static void responses_refuses_by_name(void) {
    static const char *const rows[][3] = {
        {"'previous_response_id':'resp_1'", "previous_response_id", "stores nothing"},
        {"'background':true", "background", "background"},
        {"'truncation':'auto'", "truncation", "truncation"},
        {"'n':2", "n", "n other"},
        {"'include':['message.output_text.logprobs']", "include", "logprobs"},
        {"'max_output_tokens':'a'", "max_output_tokens", "max_output_tokens"},
        {"'tools':[{'type':'web_search'}]", "tools", "web_search"},
        {"'tool_choice':{'type':'mcp','name':'a'}", "tool_choice", "mcp"},
        {"'text':{'format':{'type':'json_schema','schema':{'$ref':'#/a'}}}", "text.format", "#/a"},
        {"'input':null", "input", "input"},
        {"'input':[]", "input", "input is empty"},
        {"'input':[{'type':'item_reference','id':'a'}]", "input", "input[0]: item_reference"},
        {"'input':[{'type':'computer_call'}]", "input", "computer_call"},
        {"'instructions':'a','input':[{'role':'user','content':[{'type':'input_image'}]}]", "input",
         "input[0]: content of the type \"input_image\""},
    };
    start_greeter("");
    for (size_t i = 0; i < COUNT(rows); i++) {
        Reply reply = post(RESPONSES, print("{'stream':true,'input':'Hi',%s}", rows[i][0]));
        CHECK_ERROR(reply, 400, rows[i][2]);
        CHECK_SAME(text_at(reply.json, "error.param"), rows[i][1]);
    }
}

static void messages_refuses_by_name(void) {
    static const char *const rows[][2] = {
        {"'mcp_servers':[{}]", "mcp_servers"},
        {"'stop_sequences':[1]", "stop_sequences"},
        {"'tools':[{'type':'bash_20250124','name':'bash'}]", "bash_20250124"},
        {"'tool_choice':{'type':'tool'}", "tool_choice"},
        {"'system':[{'type':'image'}]", "system: "},
        {"'system':'a','messages':[]", "messages is empty"},
        {"'messages':[{'role':'tool','content':'a'}]", "role"},
        {"'system':'a','messages':[{'role':'user','content':[{'type':'document'}]}]",
         "messages[0]: content of the type \"document\""},
    };
    start_greeter("-c 64");
    for (size_t i = 0; i < COUNT(rows); i++)
        check_anthropic_error(post(MESSAGES, print("{'stream':true," HI ",%s}", rows[i][0])), 400,
                              "invalid_request_error", rows[i][1]);
    const char *body = print("{" HI ",'system':'%s'}", repeated("a", 100));
    check_anthropic_error(post(MESSAGES, body), 400, "invalid_request_error",
                          "prompt is too long: 131 tokens > 64 maximum");
    CHECK_AT(post("/v1/messages/count_tokens", body).json, "", "{'input_tokens': 131}");
    check_anthropic_error(request("GET /v1/files", LOCAL "anthropic-version: 2023-06-01\r\n", ""),
                          404, "not_found_error", "/v1/files");
}

// A reply that is continued and does not fit its schema fails only when its job begins.
static void a_late_failure_is_the_last_event(void) {
    start_greeter("");
#define TURNS "[{'role':'user','content':'Hi'},{'role':'assistant','content':'{'}]"
    Events events = events_of(MESSAGES, "'messages':" TURNS ",'output_config':" FORMAT);
    CHECK_SAME(events.types, "message_start error ");
    events = events_of(RESPONSES, "'continue_final_message':true,'input':" TURNS ",'text':" FORMAT);
    CHECK_SAME(events.types, "created in_progress failed ");
    CHECK(strstr(text_at(events.last, "response.error.message"), "does not fit the schema"));
}

static void the_key_may_come_as_x_api_key(void) {
    start_greeter("--api-key one,two -c 99");
    CHECK(request("POST " MESSAGES, LOCAL "X-Api-Key: two\r\n", "{" HI "}").status == 200);
    check_anthropic_error(request("POST " MESSAGES, LOCAL "x-api-key: tw\r\n", "{" HI "}"), 401,
                          "authentication_error", "is not the server's");
    CHECK_AT(request("GET /v1/models/a/b", LOCAL "x-api-key: one\r\n", "").json, "context_length",
             "99");
}

int main(void) {
    RUN_SERVED(a_response_has_an_item_for_each_part);
    RUN_SERVED(a_message_has_a_block_for_each_part);
    RUN_SERVED(a_message_names_its_stop_sequence);
    RUN_SERVED(an_agents_history_gives_the_prompt_of_a_chat);
    RUN_SERVED(results_get_the_order_of_their_calls);
    RUN_SERVED(schemas_and_tool_choices_constrain);
    RUN_SERVED(responses_refuses_by_name);
    RUN_SERVED(messages_refuses_by_name);
    RUN_SERVED(a_late_failure_is_the_last_event);
    RUN_SERVED(the_key_may_come_as_x_api_key);
    return failed_tests != 0;
}
#endif
