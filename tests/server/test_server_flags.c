// The flags and variables that set the requests' defaults, and those that give API keys.
#include "tests/helpers/serve.h"
#ifndef _WIN32

#include "tests/helpers/answers.h"
#include "tests/helpers/scripted_model.h"

#define STORY "'prompt':'ROMEO:'"
#define SEEDED STORY ",'seed':3,'max_tokens':60"

static const char *story(const char *fields) {
    return ask(TEXT, PLAIN, fields).content;
}

// A flag, the field that means the same, and a field that takes it back.
static const char *const defaults[][3] = {
    {"--temp 2", "'temperature':2", "'temperature':0.8"},
    {"--top-k 2", "'top_k':2", "'top_k':40"},
    {"--top-p 0.3", "'top_p':0.3", "'top_p':0.95"},
    {"--min-p 0.6", "'min_p':0.6", "'min_p':0.05"},
    {"--repeat-penalty 3 --repeat-last-n 9", "'repeat_penalty':3,'repeat_last_n':9",
     "'repeat_last_n':0"},
    {"--presence-penalty 3", "'presence_penalty':3", "'presence_penalty':0"},
    {"--frequency-penalty 3", "'frequency_penalty':3", "'frequency_penalty':0"},
    {"-l 65+50", "'logit_bias':{'65':50}", "'logit_bias':{}"},
    {"-r '\\n'", "'stop':'\\n'", "'stop':'~'"},
    {"-j '{\"const\":7}'", "'json_schema':{'const':7}", "'response_format':{'type':'text'}"},
};

static void a_flag_is_the_default_of_its_field(void) {
    const char *expected[COUNT(defaults)];
    start(DEMO, "");
    const char *plain = story(SEEDED);
    for (size_t i = 0; i < COUNT(defaults); i++)
        expected[i] = story(print(SEEDED ",%s", defaults[i][1]));
    for (size_t i = 0; i < COUNT(defaults); i++) {
        start(DEMO, print("-s 3 -n 60 %s", defaults[i][0]));
        CHECKF(strcmp(expected[i], plain) != 0, "%s has no effect", defaults[i][1]);
        CHECK_SAME(story(STORY), expected[i]);
        CHECK_SAME(story(print(STORY ",%s", defaults[i][2])), plain);
    }
    CHECK(ask(TEXT, PLAIN, STORY ",'response_format':{'type':'text'},'max_tokens':70").tokens ==
          70);
}

static void an_owner_can_stop_the_thinking(void) {
    START_SCRIPTED("--chat-template qwen3.8 --reasoning off --reasoning-effort low", "Yes");
    CHECK_SAME(prompt_for(HI), TURN("user", "Hi") REPLY THOUGHT(""));
    CHECK_SAME(ask(CHAT, PLAIN, HI).content, "Yes");
    CHECK(strstr(prompt_for(HI ",'chat_template_kwargs':{'enable_thinking':true}"), "set to low."));
}

static void other_flags_are_obeyed_or_end_it(void) {
    start_greeter("--kernels scalar --no-cache-prompt --no-webui -sp");
    CHECK_SAME(ask(CHAT, PLAIN, HI).content, HELLO "<|im_end|>");
    CHECK(ask(CHAT, PLAIN, HI).cached == 0 && get("/").status == 404);
    check_exit(DEMO " --port 0 --kernels abacus", 1, "abacus");
    check_exit(DEMO " --port 0 -l 999999+1", 1, "999999");
    check_exit(DEMO " --port 0 --reasoning maybe", 2, "--reasoning");
    check_exit(DEMO " --port 0 --lora a.gguf", 2, "--lora");
}

// ---- The two lines of scripts/start_llama_server.sh in PrismML-Eng/Bonsai-demo, on a CPU

#define COMMON_FLAGS "--host 127.0.0.1 -ngl 0 -fa on -c 8192 "
#define LARGE_LINE                                                                                 \
    COMMON_FLAGS "--temp 0.7 --top-p 0.95 --top-k 20 --min-p 0 --jinja --image-max-tokens 1024 "   \
                 "--webui-config-file scripts/webui-config.json "
#define SMALL_LINE                                                                                 \
    COMMON_FLAGS "--temp 0.5 --top-p 0.85 --top-k 20 --min-p 0 --reasoning-budget 0 "              \
                 "--reasoning-format none --chat-template-kwargs '{\"enable_thinking\": false}' "

// The random weights of this model leave many tokens likely, so that each setting shows.
static void check_sampling(const char *line, double temperature, double top_p) {
    static const char fields[] = STORY ",'seed':3,'max_tokens':200,'ignore_eos':true";
    start(QWEN35, "");
    const char *expected = story(
        print("%s,'temperature':%g,'top_p':%g,'top_k':20,'min_p':0", fields, temperature, top_p));
    start(QWEN35, line);
    CHECK_SAME(story(fields), expected);
    static const char *const others[] = {"'temperature':0.8", "'top_p':1", "'top_k':40",
                                         "'min_p':0.5"};
    for (size_t i = 0; i < COUNT(others); i++)
        CHECKF(strcmp(story(print("%s,%s", fields, others[i])), expected) != 0, "%s", others[i]);
    CHECK_ERROR(post(TEXT, print("{'prompt':[%s1]}", repeated("1,", 8192))), 400, "is 8192 tokens");
}

static void prismmls_launcher_takes_effect(void) {
    static const char *const script[] = {"Hm", "</think>", "\n\n", "Yes", NULL};
    static const char thinks[] = HI ",'chat_template_kwargs':{'enable_thinking':true}";
    check_sampling(LARGE_LINE, 0.7, 0.95);
    check_sampling(SMALL_LINE, 0.5, 0.85);
    start_scripted(LARGE_LINE "--chat-template qwen3.5", script);
    CHECK_SAME(ask(CHAT, PLAIN, HI).reasoning, "Hm");
    start_scripted(SMALL_LINE "--chat-template qwen3.5", script);
    CHECK_SAME(prompt_for(HI), TURN("user", "Hi") REPLY THOUGHT(""));
    CHECK_SAME(ask(CHAT, PLAIN, thinks).content, "Yes");
    CHECK_SAME(ask(CHAT, PLAIN, print("%s,'reasoning_budget':9", thinks)).content,
               THOUGHT("Hm") "Yes");
}

static void its_optional_flags_are_refused_by_name(void) {
    static const char *const names[] = {
        "--mmproj (bitrun has no vision)",
        "--no-mmproj-offload",
        "-md ",
        "-ngld",
        "--cache-type-k",
        "--cache-type-v",
        "--kv-mean-center",
    };
    check_exit("-m " DEMO " --port 0 " LARGE_LINE "--mmproj a.gguf --no-mmproj-offload -md b.gguf "
               "--spec-type draft-dspark --spec-draft-n-max 4 -ngld 999 -np 1 --cache-type-k q4_0 "
               "--cache-type-v q4_0 --kv-mean-center c.gguf",
               2, "no options");
    for (size_t i = 0; i < COUNT(names); i++)
        CHECKF(strstr(server_log(), names[i]), "%s is not in %s", names[i], server_log());
}

// ---- The environment

static void check_variable_ends_it(const char *name, const char *value) {
    setenv(name, value, 1);
    check_exit(DEMO " --port 0", 2, name);
    check_exit("--help", 0, "Usage");
    unsetenv(name);
}

static void llama_servers_variables_count_as_flags(void) {
    static const char *const variables[][2] = {{"LLAMA_ARG_MODEL", DEMO},
                                               {"LLAMA_ARG_N_PREDICT", "2"},
                                               {"LLAMA_ARG_CACHE_PROMPT", "false"},
                                               {"LLAMA_ARG_CACHE_TYPE_K", "q8_0"}};
    for (size_t i = 0; i < COUNT(variables); i++)
        setenv(variables[i][0], variables[i][1], 1);
    start("", "");
    CHECK(ask(TEXT, PLAIN, STORY).tokens == 2 && ask(TEXT, PLAIN, STORY).cached == 0);
    CHECK(strstr(server_log(), "LLAMA_ARG_N_PREDICT") && strstr(server_log(), "has int8 keys\n"));
    start_greeter("-n 1");
    CHECK_SAME(story(STORY), "Hello");
    for (size_t i = 0; i < COUNT(variables); i++)
        unsetenv(variables[i][0]);
    check_variable_ends_it("LLAMA_ARG_MMPROJ", "a.gguf");
    check_variable_ends_it("LLAMA_ARG_CACHE_TYPE_V", "q4_0");
    check_variable_ends_it("LLAMA_ARG_CTX_SIZE", "many");
}

// ---- Keys

static const char *bearer(const char *key) {
    return print(LOCAL "Authorization: Bearer %s\r\n", key);
}

static bool admits(const char *key) {
    return request("GET /v1/models", bearer(key), "").status == 200;
}

static void keys_come_from_flags_files_or_the_environment(void) {
    const char *file = temporary_file(text_of("\xEF\xBB\xBFone\r\n\r\n# note\n two,three "));
    setenv("LLAMA_API_KEY", "llama,alpaca", 1);
    start_greeter("");
    CHECK(admits("llama") && admits("alpaca") && !admits(""));
    setenv("BITRUN_API_KEY", "own", 1);
    start_greeter("");
    CHECK(admits("own") && !admits("llama"));
    start_greeter(print("--api-key a --api-key b --api-key-file '%s'", file));
    CHECK(admits("a") && admits("b") && admits("one") && admits("two,three"));
    CHECK(!admits("own") && !admits("two") && !admits("# note") && !admits(""));
    unsetenv("LLAMA_API_KEY");
    unsetenv("BITRUN_API_KEY");
    remove(file);
}

static void an_empty_key_never_leaves_it_open(void) {
    const Text files[] = {text_of(""), text_of("\r\n# none\n"), {"\xFF\xFEk\0", 4}};
    for (size_t i = 0; i < COUNT(files); i++) {
        const char *file = temporary_file(files[i]);
        check_exit(print(DEMO " --port 0 --api-key-file '%s'", file), 2, file);
        remove(file);
    }
    check_exit(DEMO " --port 0 --api-key-file lost.txt", 2, "lost.txt");
    check_exit(DEMO " --port 0 --api-key ' ,'", 2, "--api-key is empty");
    check_variable_ends_it("BITRUN_API_KEY", "");
    check_variable_ends_it("LLAMA_API_KEY", " ");
    check_variable_ends_it("LLAMA_ARG_API_KEY_FILE", "");
}

static int cached_for(const char *key, const char *fields) {
    Reply reply = request("POST " TEXT, bearer(key), print("{'max_tokens':1,%s}", fields));
    CHECK(reply.status == 200);
    return (int)number_at(reply.json, "usage.prompt_tokens_details.cached_tokens");
}

// The second model has recurrent states, and so checkpoints.
static void nothing_is_reused_across_keys_or_salts(void) {
    const char *secret = print("'prompt':'%s'", repeated("my secret ", 9));
    for (int i = 0; i < 4; i++) {
        start(i % 2 ? QWEN35 : DEMO, print("--api-key a,b -np %d", i < 2 ? 1 : 3));
        CHECK(cached_for("a", secret) == 0);
        CHECK(cached_for("a", secret) > 0);
        CHECK(cached_for("b", secret) == 0);
        CHECK(cached_for("b", secret) > 0);
        CHECK(cached_for("b", print("%s,'cache_salt':'x'", secret)) == 0);
        CHECK((cached_for("a", secret) > 0) == (i >= 2)); // the others took the spare slots
    }
}

int main(void) {
    RUN_SERVED(a_flag_is_the_default_of_its_field);
    RUN_SERVED(an_owner_can_stop_the_thinking);
    RUN_SERVED(other_flags_are_obeyed_or_end_it);
    RUN_SERVED(prismmls_launcher_takes_effect);
    RUN_SERVED(its_optional_flags_are_refused_by_name);
    RUN_SERVED(llama_servers_variables_count_as_flags);
    RUN_SERVED(keys_come_from_flags_files_or_the_environment);
    RUN_SERVED(an_empty_key_never_leaves_it_open);
    RUN_SERVED(nothing_is_reused_across_keys_or_salts);
    return failed_tests != 0;
}
#endif
