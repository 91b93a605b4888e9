// libFuzzer: the body of a request that generates text, in each of the server's dialects. It is
// either refused as the client's mistake, or becomes jobs that the library accepts.
#include "apps/server/routes.h"
#include "tests/helpers/exercise.h"

enum { DIALECTS = 5, CONTEXT = 2048 };

static Service *service_for(size_t choice) {
    static const char *const formats[] = {"bonsai", "qwen3.5", "qwen3.8", "chatml"};
    static Service services[COUNT(formats)];
    static Settings settings = {BITRUN_DEFAULTS, .alias = "model"};
    Service *service = &services[choice % COUNT(formats)];
    if (service->model)
        return service;
    bitrun_options options = BITRUN_DEFAULTS;
    options.chat_format = formats[choice % COUNT(formats)];
    options.threads = 1;
    *service = (Service){&settings, .context_size = CONTEXT, .int8_size = CONTEXT, .slots = 1};
    pthread_mutex_init(&service->parse_mutex, NULL);
    service->model = bitrun_open("tests/fixtures/qwen35/tiniest-bonsai2.gguf", &options, NULL);
    require(service->model, "the fuzzer runs from the top of the project");
    return service;
}

static void check_accepted(const Request *r, const Completion *c) {
    const bitrun_model *model = r->service->model;
    require(c->prompt_count > 0 && c->n > 0 && c->prompt_count * c->n <= MAX_CHOICES,
            "the choices are bounded");
    require(bitrun_check_options(model, &c->job.options, NULL) == 0, "the options are valid");
    for (const Prompt *p = c->prompts; p < c->prompts + c->prompt_count; p++) {
        require(p->count > 0 && p->count <= CONTEXT, "a prompt fits");
        for (int i = 0; i < p->count; i++)
            require(p->ids[i] >= 0 && p->ids[i] < bitrun_vocabulary_size(model), "ids are tokens");
    }
}

static void check_refused(Request *r, bool was_parsed) {
    translate_error(r);
    require(failure_status(r) == 400, "a refusal is a 400");
    require(r->error.message[0] && !strchr(r->error.message, '\n'), "a failure has one line");
    require(!was_parsed || r->body || strstr(r->error.message, "64"),
            "a translation is JSON, unless it is nested too deeply");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size == 0)
        return 0;
    Request r = {service_for(data[0] / DIALECTS), .dialect = DIALECT_CHAT + data[0] % DIALECTS};
    Completion completion;
    Reply reply;
    bool was_parsed = request_begin_reading(&r, (Text){(const char *)data + 1, size - 1});
    bool ok = was_parsed && read_completion(&r, &completion, &reply);
    if (!ok)
        check_refused(&r, was_parsed);
    request_end_reading(&r); // nothing that a job uses may point into the body
    if (ok)
        check_accepted(&r, &completion);
    arena_free(&r.arena);
    return 0;
}
