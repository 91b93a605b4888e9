// The server under a changed model file, closed descriptors and large requests.
#define _GNU_SOURCE // prlimit
#include "tests/helpers/serve.h"
#ifndef _WIN32

#include "tests/helpers/answers.h"
#include "tests/helpers/scripted_model.h"

#include <sys/resource.h>
#include <utime.h>

// Returns the path of the model, which stays in place.
static const char *start_on_file(const char *flags) {
    Bytes bytes = build_scripted((const char *const[]){HELLO, NULL});
    const char *path = temporary_file((Text){(const char *)bytes.data, bytes.size});
    free(bytes.data);
    start(print("'%s'", path), print(CHATML "%s", flags));
    return path;
}

static void touch(const char *path) {
    CHECK(utime(path, &(struct utimbuf){1000000000, 1000000000}) == 0);
}

static void change(const char *path) {
    FILE *file = fopen(path, "r+b");
    if (!CHECK(file))
        return;
    CHECK(fseek(file, -1, SEEK_END) == 0 && fputc(1, file) == 1);
    fclose(file);
    touch(path); // so that even a coarse clock shows the write
}

static void a_touched_model_goes_on(void) {
    const char *path = start_on_file("");
    touch(path);
    CHECK(get("/health").status == 200);
    CHECK_SAME(ask(CHAT, PLAIN, HI).content, HELLO);
    remove(path);
}

static void check_ends_with_one_line(const char *path) {
    CHECK(await_exit() == 1);
    const char *line = strstr(server_log(), "error: ");
    CHECKF(line && strstr(line, path) && strstr(line, "changed") && !strchr(line, '\n')[1], "%s",
           server_log());
    remove(path);
}

static void a_changed_model_ends_it(void) {
    for (int i = 0; i < 2; i++) {
        const char *path = start_on_file("");
        change(path);
        CHECK_ERROR(i ? get("/health") : post(CHAT, "{" HI "}"), 500, "changed");
        check_ends_with_one_line(path);
    }
}

static void a_change_during_a_stream_is_its_last_event(void) {
    const char *path = start_on_file("-c 1000000");
    Client *client = submit(CHAT, "{" HI ",'stream':true,'ignore_eos':true}");
    CHECK(read_head(client).status == 200 && read_event(client));
    change(path);
    const char *last = "";
    for (const char *data; (data = read_event(client)) != NULL;)
        last = data;
    CHECK(strstr(text_at(parse(last), "error.message"), "changed"));
    hang_up(client);
    check_ends_with_one_line(path);
}

// Otherwise the listening socket and the model would take their place.
static void closed_descriptors_stay_unused(void) {
    start_greeter("<&- >&-");
    CHECK_SAME(ask(CHAT, PLAIN, HI).content, HELLO);
    for (int descriptor = 0; descriptor < 2; descriptor++) {
        char target[64] = "";
        if (readlink(print("/proc/%d/fd/%d", (int)server.pid, descriptor), target, 63) > 0)
            CHECKF(!strstr(target, "socket") && !strstr(target, "bitrun-"), "it is %s", target);
    }
}

// ---- Large requests

// A figure of /proc's in MB, or 0.
static long memory_status(const char *label) {
    FILE *status = fopen(print("/proc/%d/status", (int)server.pid), "r");
    long megabytes = 0;
    for (char line[256]; status && fgets(line, sizeof line, status);)
        if (text_starts_with(text_of(line), label))
            megabytes = strtol(line + strlen(label), NULL, 10) >> 10;
    if (status)
        fclose(status);
    return megabytes;
}

// In MB. It is 0 where the system does not tell, or where a sanitizer or an emulator adds its own.
static long peak_memory(void) {
    const char *emulator = getenv("EMULATOR");
    bool is_sanitized = memory_status("VmSize:") > 100 << 10; // sanitizers map terabytes
    return is_sanitized || (emulator && *emulator) ? 0 : memory_status("VmHWM:");
}

// A child sends each, because the server reads only as many at once as its memory allows.
static void check_eight_are_refused(const char *path, const char *json, const char *words) {
    const char *text = request_text(print("POST %s", path), LOCAL, json);
    Client *clients[8];
    pid_t senders[COUNT(clients)];
    for (size_t i = 0; i < COUNT(clients); i++) {
        clients[i] = dial();
        senders[i] = fork();
        if (senders[i] == 0) {
            send_text(clients[i], text);
            _exit(0);
        }
    }
    for (size_t i = 0; i < COUNT(clients); i++) {
        CHECK_ERROR(read_reply(clients[i]), 400, words);
        hang_up(clients[i]);
        waitpid(senders[i], NULL, 0);
    }
}

static void large_requests_are_refused_in_little_memory(void) {
    static const char *const requests[][4] = {
        {CHAT, "{'messages':[{'role':'user','content':'", "'}]}", "too long"},
        {"/apply-template", "{'messages':[{'role':'tool','content':'", "'}]}", "too long"},
        {TEXT, "{'prompt':'", "'}", "too long"},
        {"/tokenize", "{'content':'", "'}", "too long"},
        {CHAT, "{" HI ",'json_schema':{'const':'", "'}}", "1 MB"},
        {CHAT, "{" HI ",'tools':[{'function':{'name':'a','description':'", "'}}]}", "too long"},
    };
    START_SCRIPTED("--chat-template qwen3.5 -c 4096 --timeout 60", "</think>", HELLO);
    const char *word = repeated("a", 8000000);
    long before = peak_memory();
    for (size_t i = 0; i < COUNT(requests); i++)
        check_eight_are_refused(
            requests[i][0], print("%s%s%s", requests[i][1], word, requests[i][2]), requests[i][3]);
    check_eight_are_refused(CHAT, print("{'a':[%s1]}", repeated("1,", 1000000)), "values");
    check_eight_are_refused(CHAT, print("{'a':[%s1]}", repeated("1,", 130000)), "messages");
    CHECKF(peak_memory() - before < 48, "they took %ld MB", peak_memory() - before);
    CHECK_SAME(ask(CHAT, PLAIN, HI).content, HELLO);
}

// Without reuse, each request takes the slot that has been idle for longest.
static void idle_slots_keep_no_schema(void) {
    const char *fields = print(HI ",'cache_prompt':false,'json_schema':{'enum':[%s7]}",
                               repeated("'a long value',", 20000));
    start_greeter(
        "-np 16 -c 256");        // the system may turn a larger cache into huge pages at any time
    for (int i = 0; i < 16; i++) // so that their KV caches are in the first figure
        ask(CHAT, PLAIN, HI ",'cache_prompt':false");
    ask(CHAT, PLAIN, fields);
    long before = peak_memory();
    for (int i = 1; i < 16; i++)
        ask(CHAT, PLAIN, fields);
    CHECKF(peak_memory() - before < 12, "they took %ld MB", peak_memory() - before);
}

// ---- Too little memory for the KV cache

#define INT8_FLAGS "-ctk q8_0 -ctv q8_0"
#define SHORT "'prompt':'ROMEO:','seed':1,'max_tokens':200,'ignore_eos':true,'cache_prompt':false"

static const char *prompt_of(size_t tokens) {
    return print("'prompt':[%s1],'max_tokens':20,'logit_bias':{'65':100}",
                 repeated("1,", tokens - 1));
}

static bool advises_int8(size_t tokens) {
    Reply reply = post(TEXT, print("{%s}", prompt_of(tokens)));
    CHECK_ERROR(reply, 400, "too long");
    return strstr(reply.body, INT8_FLAGS) != NULL;
}

static int number_after(const char *words) {
    const char *found = strstr(server_log(), words);
    return CHECKF(found, "the log lacks %s", words) ? (int)strtol(found + strlen(words), NULL, 10)
                                                    : 0;
}

static void int8_is_advised_only_if_the_prompt_would_fit(void) {
    start_greeter("--memory 30 -np 1");
    int size = number_after("room for "), int8_size = number_after("; ");
    if (!CHECK(size > 0 && int8_size > size))
        return;
    CHECK(advises_int8(size + 1) && advises_int8(int8_size) && !advises_int8(int8_size + 1));
    start_greeter("--memory 30 -np 1 " INT8_FLAGS);
    CHECK(number_after("room for ") == int8_size && !advises_int8(int8_size + 1));
    start_greeter("-c 100");
    CHECK(!advises_int8(101));
}

// The demo's cache grows by 4,096 tokens, in 17 MB. Its three slots get room for two such steps.
static bool start_with_two_steps(void) {
    start(DEMO, "-c 20000 -np 3");
#ifdef __linux__
    rlim_t bytes = (rlim_t)(memory_status("VmSize:") + 44) << 20;
    if (peak_memory() > 0 &&
        prlimit(server.pid, RLIMIT_AS, &(struct rlimit){bytes, bytes}, NULL) == 0)
        return true;
#endif
    skip("the server's address space cannot be limited here");
    return false;
}

// Returns the text that came before the error.
static const char *check_stream_lacks_memory(const char *fields) {
    Client *client = begin_asking(TEXT, STREAMED, fields);
    CHECK(read_head(client).status == 200);
    const char *text = "", *last = "";
    for (const char *data; (data = read_event(client)) != NULL; last = data)
        text = joined(text, text_at(parse(data), "choices.0.text"));
    const char *message = text_at(parse(last), "error.message");
    CHECKF(strstr(message, "out of memory: the KV cache") && strstr(message, INT8_FLAGS), "%s",
           last);
    hang_up(client);
    return text;
}

static void a_lack_of_memory_fails_only_its_request(void) {
    start(DEMO, "");
    const char *expected = ask(TEXT, PLAIN, SHORT).content;
    if (!start_with_two_steps())
        return;
    Client *other = begin_asking(TEXT, STREAMED, SHORT);
    Reply head = read_head(other);
    CHECK(ask(TEXT, PLAIN, prompt_of(4090)).tokens == 20); // it needs the other's memory
    CHECK_SAME(read_answer(other, head, TEXT, STREAMED).content, expected);
    CHECK_SAME(check_stream_lacks_memory(prompt_of(9000)), "");
    CHECK_ERROR(post(TEXT, print("{%s}", prompt_of(19000))), 500, "out of memory: the KV cache");
    for (int i = 0; i < 4; i++) // each takes another slot
        CHECK_SAME(ask(TEXT, PLAIN, SHORT).content, expected);
}

static void free_slots_give_up_their_memory(void) {
    if (!start_with_two_steps())
        return;
    ask(TEXT, PLAIN, SHORT);
    CHECK(ask(TEXT, PLAIN, prompt_of(4090)).tokens == 20);
}

int main(void) {
    RUN_SERVED(a_touched_model_goes_on);
    RUN_SERVED(a_changed_model_ends_it);
    RUN_SERVED(a_change_during_a_stream_is_its_last_event);
    RUN_SERVED(closed_descriptors_stay_unused);
    RUN_SERVED(large_requests_are_refused_in_little_memory);
    RUN_SERVED(idle_slots_keep_no_schema);
    RUN_SERVED(int8_is_advised_only_if_the_prompt_would_fit);
    RUN_SERVED(a_lack_of_memory_fails_only_its_request);
    RUN_SERVED(free_slots_give_up_their_memory);
    return failed_tests != 0;
}
#endif
