// What the server computes again, and what it takes from its slots.
#include "tests/helpers/serve.h"
#ifndef _WIN32

#include "tests/helpers/answers.h"

#define QWEN35_FLAGS "--chat-template qwen3.5 -c 8192"
#define BRIEFLY "'max_tokens':12,'ignore_eos':true,'seed':1,'logprobs':true,'reasoning_budget':0"

static const char *message(const char *role, const char *text) {
    return print("{'role':'%s','content':'%s'}", role, text);
}

static const char *chat(const char *system, const char *question) {
    return print("'messages':[%s,%s]," BRIEFLY, message("system", system),
                 message("user", question));
}

static int tokens_in(const char *text) {
    return count_at(post("/tokenize", print("{'content':%s}", quoted(text))).json, "tokens");
}

// The tokens at the start of two rendered chats that are the same.
static int tokens_in_common(const char *a, const char *b) {
    size_t same = 0;
    while (a[same] && a[same] == b[same])
        same++;
    return tokens_in(copy_of((Text){a, same}));
}

// The logprobs show a change in the last bits that would seldom change a token.
static void check_as_if_alone(Answer answer, const char *fields) {
    Answer alone = ask(CHAT, PLAIN, print("%s,'cache_prompt':false", fields));
    CHECK(alone.cached == 0 && alone.logprob_count == answer.logprob_count &&
          alone.logprob_count > 0);
    CHECK_SAME(answer.content, alone.content);
    for (int i = 0; i < MIN(answer.logprob_count, alone.logprob_count); i++)
        CHECK_SAME(shown(answer.logprobs[i]), shown(alone.logprobs[i]));
}

// ---- Prefixes of other slots

// Each digit is a token.
static void check_concurrent_requests(const char *model) {
    enum { SYSTEM = 600 };
    start(model, QWEN35_FLAGS);
    const char *fields[4];
    Client *clients[4];
    Answer answers[4];
    for (int i = 0; i < 4; i++) {
        fields[i] = chat(repeated("7", SYSTEM), print("%d?", i));
        clients[i] = begin_asking(CHAT, PLAIN, fields[i]);
    }
    int computed = 0;
    for (int i = 0; i < 4; i++) {
        answers[i] = finish_asking(clients[i], CHAT, PLAIN);
        computed += answers[i].prompt_tokens - answers[i].cached;
    }
    CHECKF(computed < SYSTEM + 4 * 50, "%s: %d tokens", model, computed);
    for (int i = 0; i < 4; i++)
        check_as_if_alone(answers[i], fields[i]);
}

static void concurrent_requests_compute_their_system_prompt_once(void) {
    check_concurrent_requests(QWEN35);
    check_concurrent_requests(DEMO);
}

static void a_prefix_is_copied_and_its_conversation_stays(void) {
    start(QWEN35, QWEN35_FLAGS);
    const char *system = repeated("7", 200), *first = chat(system, repeated("1", 100));
    Answer before = ask(CHAT, PLAIN, first), other = ask(CHAT, PLAIN, chat(system, "2"));
    CHECK(other.cached >= 200);
    CHECK(ask(CHAT, PLAIN, first).cached >= before.prompt_tokens - tokens_in("<think>\n"));
    CHECK(ask(CHAT, PLAIN, print("%s,'cache_salt':'x'", first)).cached == 0);
    check_as_if_alone(other, chat(system, "2"));
}

// No checkpoint lies at the end of the document until a second prompt has shown where that is.
static void a_third_question_reuses_the_document(void) {
    start(QWEN35, QWEN35_FLAGS);
    Answer answer = {0};
    for (int i = 1; i <= 3; i++)
        answer = ask(CHAT, PLAIN,
                     chat("Hi", print("%s%s", repeated("7", 150), repeated(print("%d", i), 150))));
    CHECKF(answer.cached >= 150, "%d", answer.cached);
}

// ---- An agent

#define TOOLS "'tools':[{'type':'function','function':{'name':'f','parameters':{'type':'object'}}}]"

// After every fourth reply comes a new question, for which the template drops all thinking so far.
static const char *extend_history(const char *history, int step) {
    if (step % 4 == 3)
        return print("%s,{'role':'assistant','reasoning_content':'So','content':'Done'},%s",
                     history, message("user", print("And %d?", step)));
    return print(
        "%s,{'role':'assistant','reasoning_content':'Call %d','tool_calls':[{'id':'c','type':"
        "'function','function':{'name':'f','arguments':'{}'}}]},%s",
        history, step, message("tool", print("%d", step)));
}

static void an_agent_computes_only_what_the_template_changed(void) {
    enum { STEPS = 30, OTHERS = 3 };
    start(QWEN35, QWEN35_FLAGS);
    static Answer answers[STEPS];
    const char *fields[STEPS], *history = message("user", "Go"), *before = "";
    int opening = tokens_in("<think>\n");
    for (int step = 0; step < STEPS; history = extend_history(history, step++)) {
        Client *others[OTHERS];
        for (int i = 0; i < OTHERS; i++)
            others[i] = begin_asking(
                CHAT, PLAIN, chat(print("Client %d", i), repeated(print("%d", step % 10), 20)));
        fields[step] = print("'messages':[%s]," TOOLS "," BRIEFLY, history);
        answers[step] = ask(CHAT, PLAIN, fields[step]);
        const char *prompt = prompt_for(fields[step]);
        int unchanged = tokens_in_common(before, prompt);
        CHECKF(answers[step].cached >= unchanged - opening, "step %d reuses %d of %d", step,
               answers[step].cached, unchanged);
        before = prompt;
        for (int i = 0; i < OTHERS; i++)
            finish_asking(others[i], CHAT, PLAIN);
    }
    for (int step = 0; step < STEPS; step++)
        check_as_if_alone(answers[step], fields[step]);
}

int main(void) {
    RUN_SERVED(concurrent_requests_compute_their_system_prompt_once);
    RUN_SERVED(a_prefix_is_copied_and_its_conversation_stays);
    RUN_SERVED(a_third_question_reuses_the_document);
    RUN_SERVED(an_agent_computes_only_what_the_template_changed);
    return failed_tests > 0;
}
#endif
