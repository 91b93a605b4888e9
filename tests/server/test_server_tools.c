// Tool calls through the server. test_server.c explains the numbers in comments.
#include "tests/helpers/serve.h"
#ifndef _WIN32

#include "tests/helpers/answers.h"
#include "tests/helpers/scripted_model.h"

// They are spaced as the templates write them.
#define WEATHER                                                                                    \
    "{'type': 'function', 'function': {'name': 'weather', 'description': 'Für morgen', "          \
    "'parameters': {'type': 'object', 'properties': {'city': {'enum': ['Köln', 'Rome'], 'type': " \
    "'string'}, 'days': {'type': 'integer', 'minimum': 1, 'maximum': 9}}, 'required': ['city', "   \
    "'days'], 'additionalProperties': false}}}"
#define CLOCK                                                                                      \
    "{'type': 'function', 'function': {'name': 'clock', 'parameters': {'type': 'object', "         \
    "'properties': {}, 'additionalProperties': false}}}"
#define TOOLS "'tools':[" WEATHER "," CLOCK "]"
#define NO_THINKING "'reasoning_effort':'none'"

enum { QWEN3_FORMAT, QWEN35_FORMAT, FORMATS };

static const char *const format_flags[FORMATS] = {"--chat-template bonsai",
                                                  "--chat-template qwen3.5"};

// The pieces do not end where the parts of a call do.
static void start_caller(int format) {
    if (format == QWEN3_FORMAT)
        START_SCRIPTED(format_flags[format], "Wait.", "\n", "<tool_call>", "\n{\"name\": \"wea",
                       "ther\", \"arguments\": {\"city\": \"K\xc3", "\xb6ln\", \"days\": 2}}\n",
                       "</tool_call>", "\n", "<tool_call>",
                       "\n{\"name\": \"clock\", \"arguments\": {}}\n", "</tool_call>");
    else
        START_SCRIPTED(format_flags[format], "Wait.", "\n\n", "<tool_call>", "\n<function=wea",
                       "ther>\n<parameter=city>\nK\xc3", "\xb6ln\n</parameter>\n<parameter=days>",
                       "\n2\n</parameter>\n</function>\n", "</tool_call>", "\n", "<tool_call>",
                       "\n<function=clock>\n</function>\n", "</tool_call>");
}

static void check_call(Call call, const char *name, const char *arguments) {
    CHECK_SAME(call.name, name);
    CHECK_AT(parse(call.arguments), "", arguments);
}

// ollama#15457. take_call checks the indexes.
static void two_calls_get_the_indexes_0_and_1(void) {
    for (int format = 0; format < FORMATS; format++) {
        start_caller(format);
        for (int mode = 0; mode < MODES; mode++) {
            Answer answer = ask(CHAT, mode, HI "," TOOLS "," NO_THINKING);
            CHECK_SAME(answer.finish, "tool_calls");
            CHECK_SAME(print("%.*s", (int)strcspn(answer.content, "\n"), answer.content), "Wait.");
            CHECK(!strchr(answer.content, '<') && answer.call_count == 2);
            check_call(answer.calls[0], "weather", "{'city': 'Köln', 'days': 2}");
            check_call(answer.calls[1], "clock", "{}");
            CHECK(strcmp(answer.calls[0].id, answer.calls[1].id) != 0);
        }
    }
}

static void a_request_can_limit_or_forbid_calls(void) {
    for (int format = 0; format < FORMATS; format++) {
        start_caller(format);
        const char *fields = HI "," TOOLS "," NO_THINKING;
        Answer one = ask(CHAT, STREAMED, print("%s,'parallel_tool_calls':false", fields));
        CHECK(one.call_count == 1 && strcmp(one.finish, "tool_calls") == 0);
        Answer none =
            ask(CHAT, PLAIN, print("%s,'tool_choice':'none','max_tokens':3,'seed':1", fields));
        CHECK(none.call_count == 0 && strstr(none.content, "Wait.") &&
              !strstr(none.content, "<tool_call>"));
        CHECK(none.prompt_tokens == one.prompt_tokens && none.cached >= one.prompt_tokens - 1);
        Answer cut = ask(CHAT, PLAIN, print("%s,'max_tokens':5", fields));
        CHECK(cut.call_count == 0 && strcmp(cut.finish, "length") == 0);
    }
}

static void a_call_follows_the_thinking(void) {
    START_SCRIPTED("--chat-template qwen3.5", "Use ", "<tool_call>", "</think>", "\n\n",
                   "<tool_call>", "\n<function=clock>\n</function>\n", "</tool_call>");
    for (int mode = 0; mode < MODES; mode++) {
        Answer answer = ask(CHAT, mode, HI "," TOOLS);
        CHECK_SAME(answer.reasoning, "Use <tool_call>");
        CHECK_SAME(answer.content, "");
        CHECK(answer.call_count == 1);
        check_call(answer.calls[0], "clock", "{}");
    }
}

static void check_weather(Call call) {
    const Json *arguments = parse(call.arguments);
    const char *city = text_at(arguments, "city");
    double days = number_at(arguments, "days");
    CHECK_SAME(call.name, "weather");
    CHECKF(arguments && arguments->count == 2 && days >= 1 && days <= 9 &&
               (!strcmp(city, "Köln") || !strcmp(city, "Rome")),
           "the arguments are %s", call.arguments);
}

// This model would rather say hello, so all of the call comes from the schema.
static void a_forced_call_fits_its_schema(void) {
    static const char fields[] = HI "," NO_THINKING ",'parallel_tool_calls':false,'temperature':20,"
                                    "'max_tokens':400";
    static const char named[] = "'tool_choice':{'type':'function','function':{'name':'%s'}}";
    static const char *const formats[] = {"bonsai", "qwen3.5", "chatml"};
    for (size_t i = 0; i < COUNT(formats); i++) {
        START_SCRIPTED(print("--chat-template %s", formats[i]), "Hello");
        for (int mode = 0; mode < MODES; mode++) {
            const char *seeded = print("%s,'seed':%d", fields, mode);
            Answer answer =
                ask(CHAT, mode, print("%s,'tools':[" WEATHER "],'tool_choice':'required'", seeded));
            CHECK(answer.call_count == 1 && !*answer.content);
            CHECK_SAME(answer.finish, "tool_calls");
            check_weather(answer.calls[0]);
            answer = ask(CHAT, mode, print("%s," TOOLS ",%s", seeded, print(named, "weather")));
            check_weather(answer.calls[0]);
            answer = ask(CHAT, mode, print("%s," TOOLS ",%s", seeded, print(named, "clock")));
            check_call(answer.calls[0], "clock", "{}");
        }
        CHECK_ERROR(post(CHAT, print("{" HI "," TOOLS ",%s}", print(named, "lost"))), 400, "lost");
    }
}

#define NAMED(name) "{'type':'function','function':{'name':'" name "'}}"

static void allowed_tools_narrow_the_calls_and_not_the_prompt(void) {
    static const char format[] = HI
        "," TOOLS "," NO_THINKING ",'parallel_tool_calls':false,"
        "'tool_choice':{'type':'allowed_tools','allowed_tools':{'mode':'required','tools':[%s]}}";
    start_caller(QWEN3_FORMAT);
    Answer answer = ask(CHAT, PLAIN, print(format, NAMED("clock")));
    check_call(answer.calls[0], "clock", "{}");
    CHECK_SAME(prompt_for(print(format, NAMED("clock"))), prompt_for(HI "," TOOLS "," NO_THINKING));
    CHECK_ERROR(post(CHAT, print("{%s}", print(format, NAMED("lost")))), 400, "lost");
}

#define FUNCTIONS "'functions':[{'name':'weather','parameters':{'type':'object'}},{'name':'clock'}]"

static void the_older_functions_get_a_function_call(void) {
    start_caller(QWEN3_FORMAT);
    const Json *choice = at(post(CHAT, "{" HI "," FUNCTIONS "}").json, "choices.0");
    CHECK_AT(choice, "finish_reason", "'function_call'");
    CHECK_AT(choice, "message.function_call.name", "'weather'");
    CHECK_AT(parse(text_at(choice, "message.function_call.arguments")), "days", "2");
    CHECK(!at(choice, "message.tool_calls"));
    Reply reply =
        post(CHAT, "{" HI "," FUNCTIONS ",'function_call':{'name':'clock'},'stream':true}");
    CHECK(strstr(reply.body, with_double_quotes("'delta':{'function_call':{'name':'clock'")));
    CHECK_SAME(prompt_for(HI "," FUNCTIONS ",'function_call':'none'"),
               prompt_for(HI "," FUNCTIONS));
    CHECK_ERROR(post(CHAT, "{" HI "," FUNCTIONS "," TOOLS "}"), 400, "functions");
    CHECK_ERROR(post(CHAT, "{" HI ",'function_call':{'name':'a'}}"), 400, "function_call");
}

// ---- What the model reads. The expected texts are those of Qwen's templates.

#define HISTORY                                                                                    \
    "'messages':[{'role':'system','content':'Be brief.'},{'role':'user','content':'Hi'},"          \
    "{'role':'assistant','content':null,'tool_calls':["                                            \
    "{'id':'a','type':'function','function':{'name':'weather',"                                    \
    "'arguments':'{\\'city\\': \\'Köln\\', \\'days\\': 2}'}},"                                    \
    "{'id':'b','type':'function','function':{'name':'clock','arguments':'{}'}}]},"                 \
    "{'role':'tool','tool_call_id':'a','content':'Rain'},"                                         \
    "{'role':'tool','tool_call_id':'b','content':[{'type':'text','text':'Noon'}]}]"
#define LISTED "<tools>\n" WEATHER "\n" CLOCK "\n</tools>"
#define RESULTS                                                                                    \
    TURN("user", "<tool_response>\nRain\n</tool_response>\n<tool_response>\nNoon\n</"              \
                 "tool_response>")

static void check_has(const char *text, const char *part) {
    CHECKF(strstr(text, with_double_quotes(part)), "<%s> is not in <%s>", part, text);
}

static void results_go_back_in_qwen3s_format(void) {
    START_SCRIPTED(format_flags[QWEN3_FORMAT], "Wet");
    const char *prompt = prompt_for(HISTORY "," TOOLS);
    check_has(prompt, "<|im_start|>system\nBe brief.\n\n# Tools\n\nYou may call one or more");
    check_has(prompt, LISTED);
    check_has(prompt, TURN("user", "Hi") REPLY
              "<tool_call>\n{'name': 'weather', 'arguments': {'city': 'Köln', 'days': 2}}\n"
              "</tool_call>\n<tool_call>\n{'name': 'clock', 'arguments': {}}\n</tool_call>"
              "<|im_end|>\n" RESULTS REPLY THOUGHT(""));
    Answer answer = ask(CHAT, STREAMED, HISTORY "," TOOLS);
    CHECK(strcmp(answer.content, "Wet") == 0 && strcmp(answer.finish, "stop") == 0);
}

static void results_go_back_in_qwen35s_format(void) {
    START_SCRIPTED(format_flags[QWEN35_FORMAT], "</think>", "Wet");
    const char *prompt = prompt_for(HISTORY "," TOOLS);
    check_has(prompt, "<|im_start|>system\n# Tools\n\nYou have access to the following");
    check_has(prompt, LISTED);
    check_has(prompt,
              "</IMPORTANT>\n\nBe brief.<|im_end|>\n" TURN("user", "Hi") REPLY THOUGHT(
                  "") "<tool_call>\n<function=weather>\n<parameter=city>\nKöln\n</parameter>\n"
                      "<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>\n"
                      "<tool_call>\n<function=clock>\n</function>\n</tool_call>"
                      "<|im_end|>\n" RESULTS REPLY "<think>\n");
    Answer answer = ask(CHAT, PLAIN, HISTORY "," TOOLS);
    CHECK(strcmp(answer.content, "Wet") == 0 && strcmp(answer.finish, "stop") == 0);
}

#define CALLED(function)                                                                           \
    "{'role':'assistant','content':null,'tool_calls':[{'function':" function "}]}"
#define RESULT(content) "{'role':'tool','content':" content "}"

// Each has messages from the middle of a chat, and a text that the model must get.
static const char *const blemishes[][2] = {
    {CALLED("{'name':'clock','arguments':'null'}"), "clock"}, // kagent#2851
    {CALLED("{'name':'clock','arguments':null}"), "clock"},
    {CALLED("{'name':'clock','arguments':''}"), "clock"},
    {CALLED("{'name':'clock','arguments':'{\\'zone\\': \\'Eur'}"), "clock"},
    {CALLED("{'name':'clock','arguments':[1]}"), "clock"},
    {CALLED("{'name':'clock','arguments':{'zone':'a\\u0000kept'}}"), "kept"},
    {CALLED("{'name':'a\\u0000kept'}"), "kept"},
    {CALLED("{'name':null,'arguments':'{\\'kept\\':1}'}"), "kept"},
    {"{'role':'assistant','content':'kept','tool_calls':[{},null],'function_call':null}", "kept"},
    {"{'role':'assistant','content':'kept','tool_calls':'','reasoning_content':{}}", "kept"},
    {"{'role':'assistant','tool_calls':[{'custom':{'name':'kept','input':'ls'}}]}", "kept"},
    {"{'role':'assistant','function_call':{'name':'kept','arguments':'{}'}}", "kept"},
    {"{'role':'assistant','content':null,'refusal':'kept'}", "kept"},
    {"{'role':'assistant','content':[{'type':'thinking','thinking':'Hm'},"
     "{'type':'output_text','text':'kept'}]}",
     "kept"},
    {"{'role':'model','content':'a\\u0000kept'}", "kept"},
    {"{'role':'user','content':[null,'a\\u0000kept',{'type':'text','text':null}]}", "kept"},
    {"{'role':'user','content':null},{'role':'system','content':'\\ud83dkept'}", "kept"},
    {"{'role':'function','name':'clock','content':'kept'}", "<tool_response>\nkept\n"},
    {RESULT("'\\u0000ELF\\u0000kept'"), "\xEF\xBF\xBD"
                                        "ELF\xEF\xBF\xBDkept"},
    {RESULT("null"), "<tool_response>\n\n"},
    {RESULT("7"), "<tool_response>\n7\n"},
    {RESULT("{'type':'file','size':7}"), "{'type': 'file', 'size': 7}"},
    {RESULT("[{'a':1},2]"), "[{'a': 1}, 2]"},
    {RESULT("[{'type':'image_url','image_url':{'url':'data:'}},{'type':'text','text':'kept'}]"),
     "[image_url left out: only text can be read]\nkept"},
};

// A zero byte in a call's JSON may reach the model as it is, and would end the string here.
static const char *whole_prompt_for(const char *fields) {
    const Json *prompt = at(post("/apply-template", print("{%s}", fields)).json, "prompt");
    char *text = copy_of(prompt ? prompt->text : text_of(""));
    for (size_t i = 0; prompt && i < prompt->text.size; i++)
        text[i] = (char)(text[i] ? text[i] : '?');
    return text;
}

static void a_blemish_in_the_history_refuses_no_request(void) {
    for (int format = 0; format < FORMATS; format++) {
        START_SCRIPTED(format_flags[format], "Wet");
        for (size_t i = 0; i < COUNT(blemishes); i++) {
            const char *fields = print("'messages':[{'role':'user','content':'Hi'},%s,"
                                       "{'role':'user','content':'Well?'}]," NO_THINKING,
                                       blemishes[i][0]);
            check_has(whole_prompt_for(fields), blemishes[i][1]);
            CHECK_SAME(ask(CHAT, PLAIN, fields).content, "Wet");
        }
    }
}

static void bad_tools_get_a_400(void) {
    START_SCRIPTED(format_flags[QWEN3_FORMAT], "Hello");
    CHECK_ERROR(post(CHAT, "{" HI ",'tools':[{'type':'function','function':{}}]}"), 400, "name");
    static const char tool[] =
        "{" HI ",'tools':[{'type':'function','function':{'name':'a',"
        "'strict':%s,'parameters':{'type':'object','properties':{'b':%s}}}}]}";
    static const char *const schemas[][2] = {
        {"{'type':'array','unevaluatedItems':false}", "unevaluatedItems"},
        {"{'$ref':'#/$defs/lost'}", "lost"}}; // litellm#26692
    for (size_t i = 0; i < COUNT(schemas); i++) {
        CHECK_ERROR(post(CHAT, print(tool, "true", schemas[i][0])), 400, schemas[i][1]);
        CHECK(post(CHAT, print(tool, "false", schemas[i][0])).status == 200);
    }
    CHECK_SAME(ask(CHAT, PLAIN, HI ",'tools':[]").content, "Hello");
}

// The two are compiled together, before a stream starts.
static void a_schema_and_tools_each_get_the_blame_for_their_own_fault(void) {
    START_SCRIPTED(format_flags[QWEN3_FORMAT], "Hello");
    static const char request[] =
        "{" HI ",'stream':true,'json_schema':%s,'tools':[{'type':'function','function':%s}]}";
    static const char *const cases[][3] = {{"{'$ref':'#/lost'}", "{'name':'a'}", "json_schema"},
                                           {"{'$ref':'#/lost'}", "{}", "json_schema"},
                                           {"{'type':'null'}", "{}", "tools"}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        Reply reply = post(CHAT, print(request, cases[i][0], cases[i][1]));
        CHECK(reply.status == 400);
        CHECK_SAME(text_at(at(reply.json, "error"), "param"), cases[i][2]);
    }
}

// ---- Clients that send tools unasked

// Its schema has constraints that a response_format could not have.
#define WEB_UI_REQUEST                                                                             \
    "'model':'any'," HI ",'max_tokens':3,'ignore_eos':true,'tools':[{'type':'function',"           \
    "'function':{'name':'search_notes','description':'Search.','parameters':"                      \
    "{'type':'object','properties':{'tags':{'type':'array','unevaluatedItems':false,"              \
    "'items':{'not':{'const':''}}}}}}}]"

// MS#527. Home Assistant's setup probe is much the same.
static void open_webuis_default_request_gets_a_reply_from_any_model(void) {
    static const char *const models[][2] = {
        {"models/demo-bitnet.gguf", ""}, {DEMO, ""}, {QWEN35, "--chat-template qwen3.5"}};
    for (size_t i = 0; i < COUNT(models); i++) {
        start(models[i][0], print("-c 2048 -np 1 %s", models[i][1]));
        for (int mode = 0; mode < MODES; mode++)
            CHECK(ask(CHAT, mode, WEB_UI_REQUEST).tokens == 3);
    }
}

static void a_model_without_a_tool_format_is_not_told_of_tools(void) {
    start("models/demo-bitnet.gguf", "");
    CHECK_SAME(prompt_for(HI "," TOOLS), prompt_for(HI));
}

int main(void) {
    RUN_SERVED(two_calls_get_the_indexes_0_and_1);
    RUN_SERVED(a_request_can_limit_or_forbid_calls);
    RUN_SERVED(a_call_follows_the_thinking);
    RUN_SERVED(a_forced_call_fits_its_schema);
    RUN_SERVED(results_go_back_in_qwen3s_format);
    RUN_SERVED(results_go_back_in_qwen35s_format);
    RUN_SERVED(allowed_tools_narrow_the_calls_and_not_the_prompt);
    RUN_SERVED(the_older_functions_get_a_function_call);
    RUN_SERVED(a_blemish_in_the_history_refuses_no_request);
    RUN_SERVED(bad_tools_get_a_400);
    RUN_SERVED(a_schema_and_tools_each_get_the_blame_for_their_own_fault);
    RUN_SERVED(open_webuis_default_request_gets_a_reply_from_any_model);
    RUN_SERVED(a_model_without_a_tool_format_is_not_told_of_tools);
    return failed_tests != 0;
}
#endif
