// The server as a service: its log, and the names by which it is reached.
#include "tests/helpers/serve.h"
#ifndef _WIN32

#include "tests/helpers/answers.h"
#include "tests/helpers/scripted_model.h"

#include <sys/stat.h>

// A line is written after its reply, so only the log of a server that has ended is whole.
static const char *whole_log(void) {
    stop();
    return server_log();
}

static void each_request_has_a_line(void) {
    start_greeter("-a tiny -np 2 -c 99");
    ask(CHAT, STREAMED, HI);
    post(CHAT, "{" HI ",'top_p':2}");
    request("GET /health?a", "Host: example.org\r\n", "");
    const char *log = whole_log();
    CHECK(strstr(log, "model=tiny architecture=llama chat=chatml") &&
          strstr(log, "slots=2 context=99\n"));
    CHECK(strstr(log, "\nPOST /v1/chat/completions 200 ") &&
          strstr(log, "s prompt=21 cached=0 generated=4 prompt/s="));
    CHECK(strstr(log, "\nPOST /v1/chat/completions 400 ") &&
          strstr(log, " cause=\"top_p must be from 0 to 1, not 2\"\n"));
    CHECK(strstr(log, "\nGET /health 403 "));
    start_greeter("--log-disable");
    get("/health");
    CHECK(!strstr(whole_log(), "GET"));
}

static void a_client_cannot_write_into_the_log(void) {
    static const char key[] = LOCAL "x-api-key: secret\r\n";
    start_greeter("--api-key secret");
    request("POST " CHAT, key, "{'messages':[{'role':'user','content':'secret'}]}");
    request("POST " CHAT, key, "{'messages':[{'role':'a\\'secret\\nforged','content':''}]}");
    request("POST " CHAT, key, "{'messages':secret}");
    request("POST " CHAT, key, "{" HI ",'chat_template_kwargs':{'\\nforged\\u001b\\u2028':1}}");
    request("GET /v1/models?key=secret", LOCAL "Authorization: Bearer secret2\r\n", "");
    request("GET /\xc2\x9b", key, "");
    exchange("secret words\r\n\r\n");
    const char *log = strstr(whole_log(), "listening on");
    int lines = 0;
    for (const char *c = log; *c; c++) {
        lines += *c == '\n';
        CHECK(*c == '\n' || (*c >= ' ' && *c < 127));
    }
    CHECKF(lines == 8 && !strstr(log, "secret") && !strstr(log, "\nforged"), "%s", log);
}

// A program may read a pipe up to the address, and then keep it open or close it.
static void a_log_that_nobody_reads_holds_up_no_request(void) {
    const char *path = temporary_file(text_of(""));
    CHECK(remove(path) == 0 && mkfifo(path, 0600) == 0);
    launch(print(DEMO " --port 0 -t 1 2>'%s'", path));
    FILE *pipe = fopen(path, "r");
    for (char line[256]; !server.port && pipe && fgets(line, sizeof line, pipe);)
        if (strstr(line, "listening on"))
            server.port = (int)strtol(strrchr(line, ':') + 1, NULL, 10);
    const char *line = request_text(print("GET /%s", repeated("\xff", 80)), LOCAL, "");
    Client *client = CHECK(server.port > 0) ? dial() : NULL;
    for (int i = 0; client && i < 400 && !failed_checks; i++) { // some 200 KB of lines
        send_text(client, line);
        CHECK(read_reply(client).status == 404);
        if (i == 390)
            fclose(pipe);
    }
    if (client)
        hang_up(client);
    remove(path);
}

static void a_host_can_be_allowed_by_name(void) {
    start_greeter("--allow-host raspberrypi --allow-host pi.example.org");
    CHECK(request("GET /v1/models", "Host: RaspberryPi:8080\r\n", "").status == 200);
    CHECK(
        request("GET /", "Host: pi.example.org\r\nOrigin: http://pi.example.org\r\n", "").status ==
        200);
    CHECK_ERROR(request("GET /", "Host: raspberrypi.example.org\r\n", ""), 403, "--allow-host");
    check_exit(DEMO " --port 0 --allow-host pi:8080", 1, "without a port");
}

int main(void) {
    RUN_SERVED(each_request_has_a_line);
    RUN_SERVED(a_client_cannot_write_into_the_log);
    RUN_SERVED(a_log_that_nobody_reads_holds_up_no_request);
    RUN_SERVED(a_host_can_be_allowed_by_name);
    return failed_tests != 0;
}
#endif
