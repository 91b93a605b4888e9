// What the server refuses: bad requests, strangers and wrong flags. test_http.c has the details of
// HTTP, and test_server.c explains the numbers in comments.
#include "tests/helpers/serve.h"
#ifndef _WIN32

#include "tests/helpers/answers.h"
#include "tests/helpers/scripted_model.h"

static void check_still_answers(void) {
    CHECK_SAME(ask(CHAT, PLAIN, HI).content, HELLO);
}

#define MESSAGE(members) "'messages':[{" members "}]"

static const struct {
    const char *path, *fields, *cause;
} bad_requests[] = {
    {CHAT, "'prompt':'Hi'", "messages"},
    {CHAT, "'messages':'Hi'", "messages"},
    {CHAT, "'messages':[]", "messages"},
    {CHAT, "'messages':[7]", "message"},
    {CHAT, MESSAGE("'content':'Hi'"), "role"},
    {CHAT, MESSAGE("'role':'wizard','content':'Hi'"), "role"},
    {CHAT, MESSAGE("'role':'user','content':7"), "content"},
    {CHAT, MESSAGE("'role':'user','content':[{'type':'image_url','image_url':{}}]"), "image"},
    {CHAT, HI ",'max_tokens':'many'", "max_tokens"},
    {CHAT, HI ",'max_tokens':1.5", "max_tokens"},
    {CHAT, HI ",'temperature':'hot'", "temperature"},
    {CHAT, HI ",'temperature':1e999", "temperature"},
    {CHAT, HI ",'top_p':2", "top"},
    {CHAT, HI ",'presence_penalty':1000", "presence"},
    {CHAT, HI ",'seed':'x'", "seed"},
    {CHAT, HI ",'n':0", "n"},
    {CHAT, HI ",'stop':[1]", "stop"},
    {CHAT, HI ",'logit_bias':{'99999':1}", "99999"},
    {CHAT, HI ",'logit_bias':{'65':'x'}", "logit_bias"},
    {CHAT, HI ",'logprobs':true,'top_logprobs':21", "top_logprobs"},
    {CHAT, HI ",'response_format':{'type':'yaml'}", "response_format"},
    {CHAT, HI ",'response_format':{'type':'json_schema'}", "schema"},
    {CHAT, HI ",'tools':7", "tools"},
    {CHAT, HI ",'tool_choice':'sometimes'", "tool_choice"},
    {CHAT, HI ",'tool_choice':'required'", "tool"},
    {TEXT, "'input':'Hi'", "prompt"},
    {TEXT, "'prompt':{}", "prompt"},
    {TEXT, "'prompt':[65,99999]", "99999"},
    {TEXT, "'prompt':[65,-1]", "-1"},
    {"/completion", "'prompt':'Hi','n_predict':'all'", "n_predict"},
    {"/tokenize", "'content':7", "content"},
    {"/detokenize", "'tokens':[99999]", "99999"},
    {"/apply-template", "'messages':7", "messages"},
    {"/v1/embeddings", "'input':'Hi'", "embedding"},
};

static void bad_fields_get_a_400_that_names_them(void) {
    start_greeter("");
    for (size_t i = 0; i < COUNT(bad_requests); i++)
        for (int mode = 0; mode < MODES; mode++) {
            const char *fields = bad_requests[i].fields, *stream = mode ? "true" : "false";
            Reply reply = post(bad_requests[i].path, print("{'stream':%s,%s}", stream, fields));
            CHECKF(CHECK_ERROR(reply, 400, bad_requests[i].cause), "that was for %s", fields);
        }
    CHECK_ERROR(post(CHAT, "{'stream':'yes'," HI "}"), 400, "stream");
    CHECK_ERROR(post(TEXT, "{'prompt':''}"), 400, "");
    check_still_answers();
}

static void bad_bodies_and_paths_are_refused(void) {
    start_greeter("");
    CHECK_ERROR(post(CHAT, "{" HI ",\n}"), 400, "line 2");
    CHECK_ERROR(post(CHAT, ""), 400, "");
    CHECK_ERROR(post(CHAT, "[]"), 400, "object");
    CHECK_ERROR(post(TEXT, "{'prompt':'\xff'}"), 400, "UTF-8");
    CHECK_ERROR(post("/v1/images/generations", "{}"), 404, "");
    CHECK_ERROR(get("/../Makefile"), 404, "");
    CHECK_ERROR(get(CHAT), 405, "POST");
    check_still_answers();
}

// LangChain, LiteLLM and Roo look for this wording.
static void check_overflow(const char *stream) {
    start_greeter("-c 64");
    Reply reply = post(TEXT, print("{'stream':%s,'prompt':'%s'}", stream, repeated("a", 65)));
    CHECK_ERROR(reply, 400,
                "This model's maximum context length is 64 tokens; the prompt is too long (65).");
    CHECK_AT(reply.json, "error.code", "'context_length_exceeded'");
    reply = post(CHAT, print("{'stream':%s," MESSAGE("'role':'user','content':'%s'") "}", stream,
                             repeated("a", 1000)));
    CHECK_ERROR(reply, 400, "too long (1019)");
    CHECK(ask(TEXT, PLAIN, print("'prompt':'%s'", repeated("a", 63))).prompt_tokens == 63);
}

// ollama#3839
static void an_oversized_prompt_gets_a_400(void) {
    check_overflow("false");
}

// LC#16486
static void an_oversized_prompt_gets_a_400_when_streamed(void) {
    check_overflow("true");
}

static Reply post_schema(const char *schema, int mode) {
    return post(CHAT, print("{" HI ",'stream':%s,'response_format':{'type':'json_schema',"
                            "'json_schema':{'schema':%s}}}",
                            mode == STREAMED ? "true" : "false", schema));
}

// LC#19051
static void a_broken_schema_gets_a_400(void) {
    start_greeter("");
    for (int mode = 0; mode < MODES; mode++) {
        CHECK_ERROR(post_schema("{'$ref':'#/$defs/lost'}", mode), 400, "#/$defs/lost");
        CHECK_ERROR(post_schema("{'$ref':'#'}", mode), 400, "");
        CHECK_ERROR(post_schema("{'unevaluatedItems':false}", mode), 400, "unevaluatedItems");
    }
    check_still_answers();
}

// LC#25283
static void deep_nesting_gets_a_400(void) {
    start_greeter("");
    const char *lists = print("%s%s", repeated("[", 100000), repeated("]", 100000));
    const char *schema = print("%s{}%s", repeated("{'items':", 100000), repeated("}", 100000));
    CHECK_ERROR(post(CHAT, print("{" HI ",'extra':%s}", lists)), 400, "deep");
    CHECK_ERROR(post_schema(schema, PLAIN), 400, "deep");
    check_still_answers();
}

// llamafile#860
static void an_oversized_body_gets_a_413(void) {
    start_greeter("");
    CHECK_ERROR(exchange("POST " CHAT " HTTP/1.1\r\n" LOCAL "Content-Length: 9000000\r\n\r\n{"),
                413, "");
    check_still_answers();
}

// Once the headers are out, an error can only be an event.
static void a_failure_while_generating_harms_no_other_request(void) {
    start_greeter("-np 1");
    const char *bans = "";
    for (int id = 0; id < SCRIPT_VOCABULARY; id++)
        bans = print("%s%s[%d,false]", bans, id ? "," : "", id);
    CHECK_ERROR(post(CHAT, print("{" HI ",'logit_bias':[%s]}", bans)), 400, "banned");
    Client *client = submit(CHAT, print("{" HI ",'stream':true,'logit_bias':[%s]}", bans));
    CHECK(read_head(client).status == 200);
    const char *message = "";
    for (const char *data; (data = read_event(client)) != NULL;)
        message = joined(message, text_at(parse(data), "error.message"));
    CHECK(strstr(message, "banned") && client->is_whole);
    hang_up(client);
    check_still_answers();
}

// ---- Strangers

#define KEY_HEADER "Authorization: Bearer secret\r\n"

static void the_key_guards_all_but_health_and_the_page(void) {
    static const char *const lines[] = {
        "POST " CHAT,       "POST " TEXT,           "POST /completion",    "POST /tokenize",
        "POST /detokenize", "POST /apply-template", "POST /v1/embeddings", "GET /v1/models"};
    static const char *const wrong[] = {"", "Authorization: Bearer secre\r\n",
                                        "Authorization: Bearer secrets\r\n"};
    start_greeter("--api-key secret");
    for (size_t i = 0; i < COUNT(lines) * COUNT(wrong); i++)
        CHECK_ERROR(
            request(lines[i / COUNT(wrong)], print(LOCAL "%s", wrong[i % COUNT(wrong)]), ""), 401,
            "key");
    CHECK(get("/health").status == 200 && get("/").status == 200);
    Reply reply = request("POST " CHAT, LOCAL KEY_HEADER, "{" HI "}");
    CHECK_SAME(text_at(reply.json, "choices.0.message.content"), HELLO);
    CHECK(!strstr(server_log(), "secret"));
}

static Reply from_origin(const char *origin) {
    return request("POST " CHAT, print(LOCAL "Origin: %s\r\nContent-Type: text/plain\r\n", origin),
                   "{" HI "}");
}

// LC#25606
static void a_foreign_origin_gets_a_403(void) {
    static const char *const foreign[] = {"https://other.example", "http://localhost.example",
                                          "https://app.example.other.example", "null"};
    start_greeter("--allow-origin https://app.example");
    for (size_t i = 0; i < COUNT(foreign); i++) {
        Reply reply = from_origin(foreign[i]);
        CHECK_ERROR(reply, 403, "origin");
        CHECK_SAME(header(reply, "Access-Control-Allow-Origin"), "");
    }
    CHECK(from_origin("https://app.example").status == 200);
    CHECK(from_origin("http://localhost:3000").status == 200);
}

// LC#6544
static void an_allowed_preflight_gets_a_204_without_the_key(void) {
    start_greeter("--api-key secret --allow-origin https://app.example");
    Reply reply = request("OPTIONS " CHAT,
                          LOCAL "Origin: https://app.example\r\n"
                                "Access-Control-Request-Method: POST\r\n"
                                "Access-Control-Request-Headers: authorization, x-trace\r\n",
                          "");
    CHECK(reply.status == 204);
    CHECK_SAME(header(reply, "Access-Control-Allow-Origin"), "https://app.example");
    CHECK_SAME(header(reply, "Access-Control-Allow-Headers"), "authorization, x-trace");
}

static Reply to_host(const char *host, const char *more) {
    return request("GET /v1/models", print("Host: %s\r\n%s", host, more), "");
}

// ollama#17721
static void a_foreign_or_empty_host_gets_a_403_without_a_key(void) {
    start_greeter("");
    CHECK_ERROR(to_host("other.example", ""), 403, "");
    CHECK_ERROR(to_host("127.0.0.1.other.example:80", ""), 403, "");
    CHECK_ERROR(to_host("", ""), 403, "");
    CHECK(to_host(print("127.0.0.1:%d", server.port), "").status == 200);
    CHECK(to_host("box.local", "").status == 200);
    start_greeter("--api-key secret");
    CHECK(to_host("other.example", KEY_HEADER).status == 200);
}

// ---- Flags

static void wrong_flags_end_it_with_the_cause(void) {
    check_exit("--help", 0, "--api-key");
    check_exit("--port 0", 2, "model");
    check_exit(DEMO " --port 70000", 2, "--port");
    check_exit(DEMO " --port 0 -np 65", 2, "-np");
    check_exit(DEMO " --port 0 --colour", 2, "--colour");
    check_exit("--port 0 -m lost.gguf", 1, "lost.gguf");
}

static void a_port_in_use_is_named(void) {
    struct sockaddr_in address = {.sin_family = AF_INET};
    socklen_t size = sizeof address;
    inet_pton(AF_INET, "127.0.0.1", &address.sin_addr);
    int other = socket(AF_INET, SOCK_STREAM, 0);
    if (CHECK(other >= 0 && bind(other, (struct sockaddr *)&address, size) == 0 &&
              listen(other, 1) == 0 && getsockname(other, (struct sockaddr *)&address, &size) == 0))
        check_exit(print(DEMO " -t 1 --port %d", ntohs(address.sin_port)), 1,
                   print("%d", ntohs(address.sin_port)));
    close(other);
}

int main(void) {
    RUN_SERVED(bad_fields_get_a_400_that_names_them);
    RUN_SERVED(bad_bodies_and_paths_are_refused);
    RUN_SERVED(an_oversized_prompt_gets_a_400);
    RUN_SERVED(an_oversized_prompt_gets_a_400_when_streamed);
    RUN_SERVED(a_broken_schema_gets_a_400);
    RUN_SERVED(deep_nesting_gets_a_400);
    RUN_SERVED(an_oversized_body_gets_a_413);
    RUN_SERVED(a_failure_while_generating_harms_no_other_request);
    RUN_SERVED(the_key_guards_all_but_health_and_the_page);
    RUN_SERVED(a_foreign_origin_gets_a_403);
    RUN_SERVED(an_allowed_preflight_gets_a_204_without_the_key);
    RUN_SERVED(a_foreign_or_empty_host_gets_a_403_without_a_key);
    RUN_SERVED(wrong_flags_end_it_with_the_cause);
    RUN_SERVED(a_port_in_use_is_named);
    return failed_tests != 0;
}
#endif
