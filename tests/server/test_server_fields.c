// Each field of OpenAI's API, llama-server and vLLM that changes the result is obeyed or refused.
// test_server.c explains the numbers in comments.
#include "tests/helpers/serve.h"
#ifndef _WIN32

#include "tests/helpers/answers.h"
#include "tests/helpers/scripted_model.h"

// A field, a value that asks for what bitrun lacks, and one that does not.
static const char *const missing_features[][3] = {
    {"best_of", "2", "1"},
    {"echo", "true", "false"},
    {"n_cmpl", "2", "1.0"},
    {"modalities", "['text','audio']", "['text']"},
    {"web_search_options", "{}", "null"},
    {"typical_p", "0.9", "1"},
    {"top_n_sigma", "1", "-1"},
    {"adaptive_target", "0", "-1"},
    {"mirostat", "2", "0"},
    {"dry_multiplier", "0.8", "0"},
    {"xtc_probability", "0.5", "0"},
    {"dynatemp_range", "0.5", "0"},
    {"min_keep", "5", "0"},
    {"t_max_predict_ms", "100", "-1"},
    {"lora", "[{'id':0,'scale':1}]", "[]"},
    {"grammar", "'root ::= [a]'", "''"},
    {"samplers", "['penalties','temperature','top_k','top_p','min_p']",
     "['penalties','dry','top_n_sigma','top_k','typ_p','top_p','min_p','xtc','temperature']"},
    {"samplers", "'etkpm'", "'edskypmxt'"},
    {"reasoning_budget_message", "'Enough'", "''"},
    {"min_tokens", "10", "0"},
    {"use_beam_search", "true", "false"},
    {"stop_token_ids", "[33]", "[256]"},
    {"bad_words", "['Hello']", "[]"},
    {"allowed_token_ids", "[65]", "null"},
    {"include_stop_str_in_output", "true", "false"},
    {"skip_special_tokens", "false", "true"},
    {"truncate_prompt_tokens", "5", "null"},
    {"prompt_logprobs", "0", "null"},
    {"guided_regex", "'a+'", "null"},
    {"guided_choice", "['a','b']", "null"},
    {"structured_outputs", "{'choice':['a']}", "{'disable_any_whitespace':false}"},
    {"chat_template", "'{{ messages }}'", "''"},
    {"documents", "[{'text':'a'}]", "[]"},
    {"chat_template_kwargs", "{'date_string':'today'}", "{'add_vision_id':true}"},
    {"add_generation_prompt", "false", "true"},
    {"continue_final_message", "true", "false"},
    {"reasoning_format", "'xml'", "'auto'"},
    {"reasoning", "{'effort':'some'}", "{'summary':null}"},
    {"reasoning", "1", "{'effort':'default'}"},
    {"function_call", "'none','tool_choice':'auto'", "'auto','tool_choice':'auto'"},
};

static void a_missing_feature_is_refused_unless_it_is_off(void) {
    start_greeter("");
    for (size_t i = 0; i < COUNT(missing_features); i++) {
        const char *const *row = missing_features[i];
        Reply reply = post(CHAT, print("{" HI ",'%s':%s}", row[0], row[1]));
        CHECK_ERROR(reply, 400, row[0]);
        CHECK(text_starts_with(text_of(text_at(reply.json, "error.param")), row[0]));
        CHECK_SAME(ask(CHAT, PLAIN, print(HI ",'%s':%s", row[0], row[2])).content, HELLO);
    }
    CHECK_ERROR(post(TEXT, "{'prompt':'Hi','mirostat':1}"), 400, "mirostat");
    CHECK_ERROR(post("/completion", "{'prompt':'Hi','return_tokens':true}"), 400, "return_tokens");
    CHECK_ERROR(post("/apply-template", "{" HI ",'chat_template':'a'}"), 400, "chat_template");
}

static void each_spelling_of_a_schema_constrains(void) {
    static const char *const spellings[] = {
        "'json_schema':{'const':7}",
        "'guided_json':{'const':7}",
        "'guided_json':'{\\'const\\':7}'",
        "'structured_outputs':{'json':{'const':7}}",
        "'response_format':{'type':'json_schema','schema':{'const':7}}",
        "'response_format':{'type':'json_object'},'json_schema':{'const':7}",
    };
    start_greeter("");
    for (size_t i = 0; i < COUNT(spellings); i++)
        CHECK_SAME(ask(CHAT, PLAIN, print(HI ",%s", spellings[i])).content, "7");
    CHECK(strchr(ask(CHAT, PLAIN,
                     HI ",'structured_outputs':{'json_object':true},'max_tokens':1,"
                        "'logit_bias':{'123':9}")
                     .content,
                 '{'));
    CHECK_ERROR(post(CHAT, "{" HI ",'json_schema':{'const':7},'guided_json':{'const':8}}"), 400,
                "guided_json");
}

static void vllms_name_for_the_repeat_penalty_works(void) {
    static const char fields[] = "'prompt':'ROMEO:','temperature':0,'max_tokens':40";
    start(DEMO, "");
    const char *text = ask(TEXT, PLAIN, print("%s,'repetition_penalty':3", fields)).content;
    CHECK_SAME(text, ask(TEXT, PLAIN, print("%s,'repeat_penalty':3", fields)).content);
    CHECK(strcmp(text, ask(TEXT, PLAIN, fields).content) != 0);
}

static void usage_can_come_with_each_event(void) {
    start_greeter("");
    Client *client = submit(CHAT, "{" HI ",'stream':true,'stream_options':{'include_usage':true,"
                                  "'continuous_usage_stats':true}}");
    CHECK(read_head(client).status == 200);
    const char *content = "", *const so_far[] = {"", "Hello", "Hello,", "Hello, world", HELLO};
    for (const char *data; (data = read_event(client)) && strcmp(data, "[DONE]") != 0;) {
        const Json *event = parse(data);
        content = joined(content, text_at(event, "choices.0.delta.content"));
        int tokens = *content ? (int)number_at(event, "usage.completion_tokens") : 0;
        if (CHECK(tokens >= 0 && tokens < (int)COUNT(so_far)))
            CHECK_SAME(content, so_far[tokens]);
    }
    hang_up(client);
}

// ---- A last assistant message

#define BEGUN(members)                                                                             \
    "'messages':[{'role':'user','content':'Hi'},{'role':'assistant'," members "}]"
#define BERLIN BEGUN("'content':'The city is called Ber'")

// LC#11755
static void a_last_assistant_message_is_continued(void) {
    static const char open[] = TURN("user", "Hi") REPLY "The city is called Ber";
    static const char closed[] =
        TURN("user", "Hi") TURN("assistant", "The city is called Ber") REPLY;
    start_greeter("");
    CHECK_SAME(prompt_for(BERLIN), open);
    CHECK_SAME(prompt_for(BERLIN ",'add_generation_prompt':false"), open);
    CHECK_SAME(prompt_for(BERLIN ",'add_generation_prompt':true"), closed);
    CHECK_SAME(prompt_for(BERLIN ",'continue_final_message':false"), closed);
    CHECK_ERROR(
        post(CHAT, "{" BERLIN ",'add_generation_prompt':true,'continue_final_message':true}"), 400,
        "continue_final_message");
    start_greeter("--no-prefill-assistant");
    CHECK_SAME(prompt_for(BERLIN), closed);
    CHECK_SAME(prompt_for(BERLIN ",'continue_final_message':true"), open);
}

static void a_continued_reply_goes_on_inside_its_value_or_thought(void) {
    START_SCRIPTED("--chat-template qwen3.5", "m", "</think>", "\n\n", "Yes");
    for (int mode = 0; mode < MODES; mode++) {
        Answer value =
            ask(CHAT, mode, BEGUN("'content':'\\'Ber'") ",'json_schema':{'const':'Berlin'}");
        CHECK_SAME(print("%s|%s", value.content, value.finish), "lin\"|stop");
        Answer thought = ask(CHAT, mode, BEGUN("'content':'','reasoning_content':'H'"));
        CHECK_SAME(print("%s|%s", thought.reasoning, thought.content), "m|Yes");
    }
}

// Agents ask for a structured form of their last answer in this way.
static void prose_before_a_schema_is_a_finished_turn(void) {
    start_greeter("");
    for (int mode = 0; mode < MODES; mode++)
        CHECK_SAME(ask(CHAT, mode, BERLIN ",'json_schema':{'const':75}").content, "75");
    CHECK_SAME(ask(CHAT, PLAIN, BEGUN("'content':'7'") ",'json_schema':{'const':75}").content, "5");
    CHECK_SAME(ask(CHAT, PLAIN, BEGUN("'content':'t'") ",'json_schema':{'const':true}").content,
               "rue");
    CHECK_ERROR(post(CHAT, "{" BERLIN ",'json_schema':{'const':75},'continue_final_message':true}"),
                400, "does not fit");
    CHECK(strstr(prompt_for(BERLIN ",'tools':[{'function':{'name':'f'}}],'tool_choice':'required'"),
                 "Ber<|im_end|>"));
}

// ---- Thinking

static void start_thinker(const char *flags) {
    START_SCRIPTED(print("--chat-template qwen3.8 %s", flags), "A", "B", "C", "</think>", "\n\n",
                   "Yes");
}

// LC#20297. The prompt's line break counts.
static void each_spelling_of_the_budget_ends_the_thinking(void) {
    static const char *const spellings[] = {
        "'reasoning_budget':2",         "'thinking_budget_tokens':2",
        "'reasoning_budget_tokens':2",  "'thinking_token_budget':2",
        "'reasoning':{'max_tokens':2}", "'thinking':{'type':'enabled','budget_tokens':2}",
    };
    start_thinker("");
    CHECK_SAME(ask(CHAT, PLAIN, HI).reasoning, "ABC");
    for (size_t i = 0; i < COUNT(spellings); i++) {
        Answer answer = ask(CHAT, PLAIN, print(HI ",%s", spellings[i]));
        CHECK_SAME(print("%s|%s", answer.reasoning, answer.content), "A\n|Yes");
    }
}

static void each_spelling_of_the_switch_stops_the_thinking(void) {
    static const char *const spellings[] = {
        "'enable_thinking':false",
        "'think':false",
        "'thinking':false",
        "'reasoning':false",
        "'thinking':{'type':'disabled'}",
        "'reasoning':{'effort':'none'}",
        "'reasoning':{'enabled':false}",
        "'chat_template_kwargs':{'enable_thinking':false},'reasoning_effort':'low'",
    };
    start_thinker("");
    for (size_t i = 0; i < COUNT(spellings); i++)
        CHECK_SAME(prompt_for(print(HI ",%s", spellings[i])), TURN("user", "Hi") REPLY THOUGHT(""));
    CHECK(strstr(prompt_for(HI ",'reasoning':{'effort':'low'}"), "effort is set to low."));
    CHECK(strstr(prompt_for(HI ",'think':'low'"), "effort is set to low."));
}

#define OLD_THOUGHT(key)                                                                           \
    "'messages':[{'role':'user','content':'A'},{'role':'assistant','content':'B','" key "':'Hm'}," \
    "{'role':'user','content':'C'}]"
#define PRESERVE(value) ",'chat_template_kwargs':{'preserve_thinking':" value "}"

// LC#22255
static void preserve_thinking_decides_about_old_thoughts(void) {
    static const char kept[] = TURN("assistant", THOUGHT("Hm") "B"),
                      dropped[] = TURN("assistant", "B");
    start_thinker("");
    CHECK(strstr(prompt_for(OLD_THOUGHT("reasoning")), kept));
    CHECK(strstr(prompt_for(OLD_THOUGHT("reasoning_content") PRESERVE("false")), dropped));
    start_thinker("--chat-template-kwargs '{\"preserve_thinking\": false}'");
    CHECK(strstr(prompt_for(OLD_THOUGHT("reasoning_content")), dropped));
    CHECK(strstr(prompt_for(OLD_THOUGHT("reasoning_content") PRESERVE("true")), kept));
    start_thinker("--chat-template-kwargs '{\"preserve_thinking\": false}' "
                  "--chat-template-kwargs '{\"enable_thinking\": false}'");
    CHECK(strstr(prompt_for(OLD_THOUGHT("reasoning_content")), dropped));
    CHECK(strstr(prompt_for(HI), REPLY THOUGHT("")));
}

static void check_thinking(const char *fields, const char *expected) {
    for (int mode = 0; mode < MODES; mode++) {
        Answer answer = ask(CHAT, mode, print(HI ",%s", fields));
        CHECK_SAME(print("%s|%s|%s", answer.reasoning, answer.content, answer.finish), expected);
    }
}

static void the_thinking_goes_where_the_request_wants_it(void) {
    start_thinker("");
    check_thinking("'reasoning_format':'none'", "|" THOUGHT("ABC") "Yes|stop");
    check_thinking("'reasoning_format':'none','max_tokens':2", "|<think>\nAB|length");
    check_thinking("'reasoning_format':'deepseek-legacy'", "ABC|" THOUGHT("ABC") "Yes|stop");
    check_thinking("'include_reasoning':false", "|Yes|stop");
    check_thinking("'reasoning':{'exclude':true},'reasoning_format':'none'", "|Yes|stop");
}

// ---- Answers that cannot be used

static void a_reply_without_a_whole_answer_has_the_reason_length(void) {
    START_SCRIPTED("--chat-template qwen3.5", "Hm");
    check_thinking("'seed':1", "Hm||length");
    START_SCRIPTED(CHATML, "{", "\n", "\"a\":1", "}");
    check_thinking("'response_format':{'type':'json_object'},'max_tokens':2", "|{\n|length");
    check_thinking("'response_format':{'type':'json_object'},'stop':'\\n'", "|{\n\"a\":1}|stop");
}

int main(void) {
    RUN_SERVED(a_missing_feature_is_refused_unless_it_is_off);
    RUN_SERVED(each_spelling_of_a_schema_constrains);
    RUN_SERVED(vllms_name_for_the_repeat_penalty_works);
    RUN_SERVED(usage_can_come_with_each_event);
    RUN_SERVED(a_last_assistant_message_is_continued);
    RUN_SERVED(a_continued_reply_goes_on_inside_its_value_or_thought);
    RUN_SERVED(prose_before_a_schema_is_a_finished_turn);
    RUN_SERVED(each_spelling_of_the_budget_ends_the_thinking);
    RUN_SERVED(each_spelling_of_the_switch_stops_the_thinking);
    RUN_SERVED(preserve_thinking_decides_about_old_thoughts);
    RUN_SERVED(the_thinking_goes_where_the_request_wants_it);
    RUN_SERVED(a_reply_without_a_whole_answer_has_the_reason_length);
    return failed_tests != 0;
}
#endif
