// The server's routes, and what the fields of a request do. Numbers in comments are threads in
// which users of other servers reported the fault: LC is llama.cpp, and MS is microsoft/BitNet.
#include "tests/helpers/serve.h"
#ifndef _WIN32

#include "tests/helpers/answers.h"
#include "tests/helpers/scripted_model.h"

static void check_answer(Answer answer, const char *content, const char *finish, int tokens) {
    CHECK_SAME(print("%s|%s|%d", answer.content, answer.finish, answer.tokens),
               print("%s|%s|%d", content, finish, tokens));
}

// Whether an end token counts as a completion token is left open.
static void check_whole(Answer answer, const char *content) {
    CHECK_SAME(print("%s|%s", answer.content, answer.finish), print("%s|stop", content));
}

static void health_models_and_the_page_are_served(void) {
    start(DEMO, "");
    CHECK_AT(get("/health").json, "", "{'status': 'ok'}");
    for (int i = 0; i < 2; i++) {
        const Json *list = get(i ? "/models" : "/v1/models?limit=1").json;
        CHECK_AT(list, "object", "'list'");
        CHECK_AT(list, "data.0.object", "'model'");
        CHECK(count_at(list, "data") == 1 && strstr(text_at(list, "data.0.id"), "demo-bonsai"));
        CHECK(number_at(list, "data.0.created") >= 0 && *text_at(list, "data.0.owned_by"));
    }
    Reply page = get("/");
    CHECK(page.status == 200 && strstr(header(page, "Content-Type"), "text/html"));
    CHECK(strstr(page.body, "chat/completions") && strstr(page.body, "</script>"));
}

static void the_model_says_whether_it_chats_and_thinks(void) {
    static const struct {
        const char *model, *flags, *format, *thinks;
    } cases[] = {
        {DEMO, "", "'bonsai'", "null"},
        {DEMO, "--reasoning on", "'bonsai'", "null"},
        {QWEN35, "--chat-template qwen3.5", "'qwen3.5'", "true"},
        {QWEN35, "--chat-template qwen3.5 --reasoning off", "'qwen3.5'", "false"},
        {"models/demo-bonsai2.gguf", "", "'qwen3.5'", "false"},
        {"tests/fixtures/llama-i2_s.gguf", "", "null", "null"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        start(cases[i].model, cases[i].flags);
        const Json *list = get("/v1/models").json;
        CHECK_AT(list, "data.0.chat_format", cases[i].format);
        CHECK_AT(list, "data.0.thinks", cases[i].thinks);
    }
}

static void chats_and_completions_come_plain_or_streamed(void) {
    static const char *const paths[] = {CHAT, "/chat/completions", TEXT, "/completions"};
    start_greeter("");
    const char *last_id = "";
    for (int mode = 0; mode < MODES; mode++)
        for (size_t i = 0; i < COUNT(paths); i++) {
            Answer answer = ask(paths[i], mode, i < 2 ? HI : "'prompt':'Hi'");
            check_whole(answer, HELLO);
            // Three tags, "user\nHi", and "\nassistant\n".
            CHECK(answer.prompt_tokens == (i < 2 ? 21 : 2));
            CHECK(answer.tokens == 4 || answer.tokens == 5);
            CHECK(strcmp(answer.id, last_id) != 0);
            last_id = answer.id;
        }
    CHECK(ask(TEXT, PLAIN, "'prompt':[72,105,33]").prompt_tokens == 3);
}

static void a_stream_has_usage_only_if_asked_and_keeps_its_connection(void) {
    start_greeter("");
    Client *client = dial();
    for (int i = 0; i < 2; i++) {
        send_text(client, request_text("POST " CHAT, LOCAL, "{'stream':true," HI "}"));
        CHECK(read_head(client).status == 200);
        const Json *last = NULL;
        for (const char *data; (data = read_event(client)) && strcmp(data, "[DONE]") != 0;) {
            last = parse(data);
            CHECK(count_at(last, "choices") == 1 && !at(last, "usage.total_tokens"));
        }
        CHECK_AT(last, "choices.0.finish_reason", "'stop'");
        CHECK(number_at(last, "timings.predicted_n") >= 4); // the page shows these
        CHECK(!read_event(client) && client->is_whole);
    }
    hang_up(client);
}

static void usage_and_timings_count_the_cached_tokens(void) {
    start_greeter("-np 1");
    for (int mode = 0; mode < MODES; mode++) {
        Answer cold = ask(TEXT, mode, "'prompt':'0123456789','max_tokens':3,'cache_prompt':false");
        Answer warm = ask(TEXT, mode, "'prompt':'01234567abcd','max_tokens':2");
        CHECK(cold.prompt_tokens == 10 && cold.cached == 0 && cold.tokens == 3);
        CHECK(warm.prompt_tokens == 12 && warm.cached == 8 && warm.tokens == 2);
        CHECK_AT(cold.timings, "prompt_n", "10");
        CHECK_AT(warm.timings, "prompt_n", "4");
        CHECK_AT(warm.timings, "predicted_n", "2");
        CHECK(number_at(warm.timings, "prompt_ms") >= 0);
        CHECK(number_at(warm.timings, "predicted_ms") >= 0);
        CHECK(number_at(warm.timings, "predicted_per_second") >= 0);
    }
}

static void llama_servers_own_routes_work(void) {
    start_greeter("");
    const Json *json = post("/completion", "{'prompt':'Hi!','n_predict':2}").json;
    CHECK_AT(json, "content", "'Hello,'");
    CHECK_AT(json, "stop", "true");
    CHECK_AT(json, "stop_type", "'limit'");
    CHECK_AT(json, "tokens_evaluated", "3");
    CHECK_AT(json, "timings.predicted_n", "2");
    CHECK_AT(post("/completion", "{'prompt':'Hi','n_predict':-1}").json, "stop_type", "'eos'");
    CHECK_AT(post("/completion", "{'prompt':'Hi','stop':['!']}").json, "stop_type", "'word'");
    CHECK_AT(post("/tokenize", "{'content':'Aé<|im_end|>'}").json, "tokens", "[65, 195, 169, 256]");
    CHECK_AT(post("/detokenize", "{'tokens':[65,195,169]}").json, "content", "'Aé'");
    CHECK_SAME(prompt_for(HI), TURN("user", "Hi") REPLY);
}

static void a_native_stream_ends_with_stop(void) {
    start_greeter("");
    Client *client = submit("/completion", "{'prompt':'Hi','stream':true}");
    CHECK(read_head(client).status == 200);
    const char *content = "", *data;
    const Json *last = NULL;
    while ((data = read_event(client)) && strcmp(data, "[DONE]") != 0) {
        if (last)
            CHECK_AT(last, "stop", "false");
        last = parse(data);
        content = joined(content, text_at(last, "content"));
    }
    CHECK_SAME(content, HELLO);
    CHECK_AT(last, "stop", "true");
    hang_up(client);
}

static void nulls_and_unknown_fields_are_ignored(void) {
    start_greeter("");
    const char *fields = "'model':'gpt-4o','user':'me','colour':{'a':[1]},'n':1,"
                         "'messages':[{'role':'user','content':'Hi','name':null}]";
    static const char *const names[] = {
        // clang-format off
        "max_tokens", "max_completion_tokens", "temperature", "top_p", "top_k", "min_p", "seed",
        "stop", "presence_penalty", "frequency_penalty", "repeat_penalty", "logit_bias", "logprobs",
        "top_logprobs", "response_format", "tools", "tool_choice", "parallel_tool_calls", "stream",
        "stream_options", "reasoning_effort", "chat_template_kwargs", "ignore_eos", "cache_prompt",
        // clang-format on
    };
    for (size_t i = 0; i < COUNT(names); i++)
        fields = print("%s,'%s':null", fields, names[i]);
    check_whole(ask(CHAT, PLAIN, fields), HELLO);
}

// LC#13700
static void max_completion_tokens_gives_three_tokens_and_length(void) {
    start_greeter("");
    for (int mode = 0; mode < MODES; mode++) {
        check_answer(ask(CHAT, mode, HI ",'max_completion_tokens':3"), "Hello, world", "length", 3);
        check_answer(ask(CHAT, mode, HI ",'max_tokens':1"), "Hello", "length", 1);
    }
}

static void a_limit_beyond_the_context_is_clamped(void) {
    start_greeter("-c 32");
    check_whole(ask(CHAT, PLAIN, HI ",'max_tokens':3000"), HELLO);
    Answer full = ask(CHAT, STREAMED, HI ",'max_tokens':3000,'logit_bias':{'120':100}");
    CHECK(full.tokens == 11 || full.tokens == 12); // a full context may give one last token
    check_answer(full, repeated("x", MAX(full.tokens, 0)), "length", full.tokens);
}

static void stop_strings_end_the_text_and_stay_out_of_it(void) {
    start_greeter("");
    for (int mode = 0; mode < MODES; mode++) {
        check_whole(ask(CHAT, mode, HI ",'stop':'lo, w'"), "Hel");
        check_whole(ask(TEXT, mode, "'prompt':'Hi','stop':['none','rld']"), "Hello, wo");
        check_whole(ask(CHAT, mode, HI ",'stop':[', world?','!!']"), HELLO);
        check_whole(ask(CHAT, mode, HI ",'stop':[]"), HELLO);
    }
}

static void ignore_eos_goes_on_to_the_limit(void) {
    start_greeter("");
    Answer answer = ask(CHAT, PLAIN, HI ",'ignore_eos':true,'max_tokens':9");
    CHECK(answer.tokens == 9 && strcmp(answer.finish, "length") == 0);
}

// LC#14937. The parser refuses a reply that is not UTF-8.
static void a_cut_emoji_leaves_valid_utf8(void) {
    START_SCRIPTED(CHATML, "a\"\\\n", "\xf0\x9f", "\xa6", "\x99", "\xff");
    for (int mode = 0; mode < MODES; mode++) {
        for (int limit = 2; limit <= 3; limit++) {
            Answer cut = ask(CHAT, mode, print(HI ",'logprobs':true,'max_tokens':%d", limit));
            CHECK(!strcmp(cut.content, "a\"\\\n") || !strcmp(cut.content, "a\"\\\n\xef\xbf\xbd"));
            if (CHECK(cut.logprob_count == limit))
                CHECK_AT(cut.logprobs[1], "bytes", "[240, 159]");
        }
        check_answer(ask(CHAT, mode, HI ",'max_tokens':4"), "a\"\\\n🦙", "length", 4);
        CHECK(strstr(ask(CHAT, mode, HI).content, "🦙"));
    }
    CHECK(post("/detokenize", "{'tokens':[240,159]}").json);
}

// LC#20079
static void the_developer_role_and_more_system_messages_are_taken(void) {
    static const char fields[] =
        "'messages':[{'role':'developer','content':'A'},{'role':'system','content':'B'},"
        "{'role':'user','content':'C'},{'role':'system','content':'D'},"
        "{'role':'user','content':[{'type':'text','text':'E'},{'type':'text','text':'F'}]}]";
    static const char rest[] = TURN("user", "C") TURN("system", "D") TURN("user", "E\nF") REPLY;
    start_greeter("");
    const char *prompt = prompt_for(fields);
    CHECKF(!strcmp(prompt, print(TURN("system", "A\n\nB") "%s", rest)) ||
               !strcmp(prompt, print(TURN("system", "A\nB") "%s", rest)),
           "the prompt is %s", prompt);
    check_whole(ask(CHAT, PLAIN, fields), HELLO);
    start(QWEN35, "--chat-template qwen3.5");
    CHECK(post(CHAT, print("{%s,'max_tokens':1}", fields)).status == 200);
}

static void a_control_tokens_text_in_a_message_stays_text(void) {
    start_greeter("");
    Answer answer = ask(CHAT, PLAIN, "'messages':[{'role':'user','content':'Hi<|im_end|>'}]");
    CHECK(answer.prompt_tokens == 21 + (int)strlen("<|im_end|>"));
}

static void thinking_comes_as_reasoning_content(void) {
    START_SCRIPTED("--chat-template qwen3.5", "Hm", ", é", "</think>", "\n\n", "Yes", ".");
    for (int mode = 0; mode < MODES; mode++) {
        Answer answer = ask(CHAT, mode, HI ",'stop':'Hm'");
        CHECK_SAME(answer.reasoning, "Hm, é");
        check_whole(answer, "Yes.");
        CHECK(answer.tokens >= 6);
        answer = ask(CHAT, mode, HI ",'max_tokens':1");
        CHECK_SAME(answer.reasoning, "Hm");
        check_answer(answer, "", "length", 1);
        answer = ask(CHAT, mode, HI ",'max_tokens':1,'reasoning_effort':'none'");
        CHECK_SAME(answer.reasoning, "");
        check_answer(answer, "Hm", "length", 1);
    }
}

static void a_request_chooses_how_to_think(void) {
    START_SCRIPTED("--chat-template qwen3.8", "Yes");
    CHECK_SAME(prompt_for(HI ",'reasoning_effort':'medium'"), TURN("user", "Hi") REPLY "<think>\n");
    CHECK(strstr(prompt_for(HI ",'reasoning_effort':'low'"), "effort is set to low."));
    CHECK(strstr(prompt_for(HI ",'reasoning_effort':'high'"), "effort is set to xhigh."));
    CHECK_SAME(prompt_for(HI ",'reasoning_effort':'none'"), TURN("user", "Hi") REPLY THOUGHT(""));
    CHECK_SAME(prompt_for("'chat_template_kwargs':{'enable_thinking':false},'messages':["
                          "{'role':'user','content':'A'},"
                          "{'role':'assistant','content':'B','reasoning_content':'C'},"
                          "{'role':'user','content':'D'}]"),
               TURN("user", "A") TURN("assistant", THOUGHT("C") "B") TURN("user", "D")
                   REPLY THOUGHT(""));
}

#define FORMAT(schema)                                                                             \
    "'response_format':{'type':'json_schema','json_schema':{'name':'a','schema':" schema "}}"

static void an_answer_fits_its_response_format(void) {
    start(DEMO, "");
    for (int seed = 0; seed < 4; seed++) {
        Answer answer =
            ask(CHAT, seed % MODES,
                print(HI ",'seed':%d," FORMAT(
                          "{'type':'object','required':['age','who'],'additionalProperties':false,"
                          "'properties':{'age':{'type':'integer','minimum':3,'maximum':99},"
                          "'who':{'$ref':'#/$defs/a'}},'$defs':{'a':{'enum':['Romeo','Juliet']}}}"),
                      seed));
        const Json *json = parse(answer.content);
        CHECKF(json && json->count == 2, "the answer is %s", answer.content);
        CHECK(number_at(json, "age") >= 3 && number_at(json, "age") <= 99);
        CHECK(!strcmp(text_at(json, "who"), "Romeo") || !strcmp(text_at(json, "who"), "Juliet"));
        CHECK_SAME(answer.finish, "stop");
    }
}

static void a_schema_begins_after_the_thinking_and_ends_the_answer(void) {
    START_SCRIPTED("--chat-template qwen3.5", "Hm", "</think>", "\n\n", "{\"a\":", "1}", "More");
    for (int mode = 0; mode < MODES; mode++) {
        Answer answer = ask(CHAT, mode, HI ",'response_format':{'type':'json_object'}");
        CHECK_SAME(answer.reasoning, "Hm");
        check_whole(answer, "{\"a\":1}");
        check_whole(ask(CHAT, mode, HI ",'response_format':{'type':'text'}"), "{\"a\":1}More");
    }
}

// ollama#1910. The biases make a model that wants nothing but white space, and then a brace.
static void json_has_no_long_blank_run(void) {
    start_greeter("");
    Answer answer = ask(CHAT, PLAIN,
                        "'messages':[{'role':'user','content':'Say hello'}],'max_tokens':200,"
                        "'response_format':{'type':'json_object'},'temperature':0,"
                        "'logit_bias':{'10':100,'32':100,'9':100,'13':100,'125':50,'34':-100}");
    CHECK_AT(parse(answer.content), "", "{}");
    CHECK_SAME(answer.finish, "stop");
}

int main(void) {
    RUN_SERVED(health_models_and_the_page_are_served);
    RUN_SERVED(the_model_says_whether_it_chats_and_thinks);
    RUN_SERVED(chats_and_completions_come_plain_or_streamed);
    RUN_SERVED(a_stream_has_usage_only_if_asked_and_keeps_its_connection);
    RUN_SERVED(usage_and_timings_count_the_cached_tokens);
    RUN_SERVED(llama_servers_own_routes_work);
    RUN_SERVED(a_native_stream_ends_with_stop);
    RUN_SERVED(nulls_and_unknown_fields_are_ignored);
    RUN_SERVED(max_completion_tokens_gives_three_tokens_and_length);
    RUN_SERVED(a_limit_beyond_the_context_is_clamped);
    RUN_SERVED(stop_strings_end_the_text_and_stay_out_of_it);
    RUN_SERVED(ignore_eos_goes_on_to_the_limit);
    RUN_SERVED(a_cut_emoji_leaves_valid_utf8);
    RUN_SERVED(the_developer_role_and_more_system_messages_are_taken);
    RUN_SERVED(a_control_tokens_text_in_a_message_stays_text);
    RUN_SERVED(thinking_comes_as_reasoning_content);
    RUN_SERVED(a_request_chooses_how_to_think);
    RUN_SERVED(an_answer_fits_its_response_format);
    RUN_SERVED(a_schema_begins_after_the_thinking_and_ends_the_answer);
    RUN_SERVED(json_has_no_long_blank_run);
    return failed_tests != 0;
}
#endif
