// bitrun-server puts a model behind the HTTP APIs of OpenAI and Anthropic. It uses the library only
// through bitrun.h. A request passes through these files:
//
//     http/          reads it, on a thread of the connection's own
//     routes.c       finds its handler: completion.c, embeddings.c or prompt.c
//     apis/          rewrites a Responses or Messages request as a chat completion
//     unsupported.c  refuses the fields that bitrun cannot obey
//     generation.c   turns the others into the library's options, with thinking.c and tools.c
//     prompt.c       turns its text into token ids
//     choices.c      makes a job of each choice that it asks for
//     scheduler.c    runs those on the engine thread, in the same passes as other requests
//     reply.c        sends the result, in the format of completion_reply.c or apis/
//     log.c          writes a line about it
#include "apps/common/console.h"
#include "apps/common/models/models.h"
#include "routes.h"

#include <signal.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

enum {
    EXIT_USAGE = 2,
    // The default batch, in tokens. A stream gets one token a pass, so between two tokens it waits
    // for up to this much of another request's prompt. A smaller batch would slow prefill down.
    SHARED_BATCH = 64,
};

static HttpServer *_Atomic running_server;

static void on_signal(int number) {
    signal(number, on_signal); // some systems reset the handler
    interrupted = 1;
    HttpServer *server = running_server;
    if (server)
        http_stop(server); // NOLINT(*-signal-handler,cert-sig30-c,cert-msc54-cpp): it is safe
}

// glibc gives each thread a heap of its own, in which large blocks stay resident after they are
// freed. With a thread for each connection, that would multiply what one request takes.
static void share_one_heap(void) {
#ifdef __GLIBC__
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_THRESHOLD, 256 << 10);
#endif
}

static void print_warnings(const Settings *s, const Service *service) {
    const bitrun_model *model = service->model;
    const char *chat = bitrun_model_info(model, "chat_warning");
    const char *shortage = bitrun_context_warning(scheduler_context(service->scheduler));
    if (chat && !bitrun_model_info(model, "embedding_size"))
        warn("warning: %s", chat);
    warn_of_model(model, s->model, "bitrun --selftest");
    if (shortage)
        warn("warning: %s%s", shortage, int8_flags_after(shortage));
    warn_of_long_context(model, service->context_size);
    if (describe_cache(&s->library))
        warn("note: the KV cache has %s", describe_cache(&s->library));
    if (*s->variables)
        warn("note: settings come from %s", s->variables);
    if (!s->keys && !http_is_loopback(service->server))
        warn("warning: anyone who can reach %s can use this server; set --api-key", s->host);
}

static void print_start(const Settings *s, const Service *service) {
    const char *format = bitrun_model_info(service->model, "chat_format");
    if (!s->no_log)
        warn("bitrun-server %s: model=%s architecture=%s chat=%s kernels=%s slots=%d context=%d",
             bitrun_version(), s->alias, bitrun_model_info(service->model, "architecture"),
             format ? format : "none", bitrun_model_info(service->model, "kernels"), service->slots,
             service->context_size);
}

static bool start_service(Service *service, const Settings *s, Error *error) {
    catch_lost_mapping("error: the model file has changed, or can no longer be read\n");
    bitrun_options options = with_progress(s->library, "loading");
    service->model = bitrun_open(s->model, &options, error);
    if (!service->model)
        return false;
    if (!bitrun_model_info(service->model, "embedding_size") &&
        bitrun_check_options(service->model, &options, error) != 0)
        return blame("the defaults for requests", error);
    if (options.batch < 1)
        options.batch = MAX(SHARED_BATCH, 2 * options.sequences);
    service->scheduler = scheduler_start(service->model, &options, error);
    if (!service->scheduler)
        return false;
    service->context_size = bitrun_context_size(scheduler_context(service->scheduler));
    service->int8_size = bitrun_context_int8_size(scheduler_context(service->scheduler));
    service->slots = bitrun_context_sequences(scheduler_context(service->scheduler));
    return true;
}

// The port is taken first, so that a clash shows before a long load.
static bool serve(const Settings *s, Error *error) {
    Service service = {
        .settings = s, .started = time(NULL), .parse_mutex = PTHREAD_MUTEX_INITIALIZER};
    service.random = (uint64_t)service.started << 32 ^ (uint64_t)random_seed();
    HttpOptions options = {
        .host = s->host,
        .port = s->port,
        .keys = s->keys,
        .open_paths = open_paths,
        .origins = s->origins,
        .hosts = s->hosts,
        .log = s->no_log ? NULL : log_request,
        .timeout = s->timeout,
        .handler = route,
        .user = &service,
    };
    HttpServer *server = http_listen(&options, error);
    if (!server)
        return false;
    running_server = service.server = server;
    signal(SIGINT, on_signal);
    signal(SIGTERM, on_signal);
#ifdef SIGPIPE
    signal(SIGPIPE, SIG_IGN); // whoever reads the log may leave
#endif
    bool started = start_service(&service, s, error);
    if (started) {
        print_start(s, &service);
        print_warnings(s, &service);
        fprintf(stderr,
                strchr(s->host, ':') && *s->host != '[' ? "listening on http://[%s]:%d\n"
                                                        : "listening on http://%s:%d\n",
                s->host, http_port(server));
        fflush(stderr);
        http_serve(server);
    }
    running_server = NULL;
    scheduler_stop(service.scheduler);
    bitrun_close(service.model);
    http_close(server);
    if (service.has_failed)
        return FAIL(error, "%s: %s", s->model, service.failure.message);
    return started || interrupted;
}

static bool run(Settings *s, Error *error) {
    if (s->version) {
        printf("bitrun-server %s\n", bitrun_version());
        return flush_output(error);
    }
    if (s->help)
        return show(text_of(server_usage), error);
    static char path[MAX_PATH_BYTES];
    return resolve_model(&s->model, path, error) && serve(s, error);
}

int main(int argc, char **argv) {
    (void)argc;
    Arena arena = {0};
    Settings settings;
    Error error = {"out of memory"};

    char **arguments = start_program(argv, &arena);
    bool parsed = arguments && settings_parse(&settings, arguments, &arena, &error);
    share_one_heap();
    console_start(false);
    int status = EXIT_SUCCESS;
    if (!parsed || !run(&settings, &error)) {
        add_flag_hint(&error);
        warn("error: %s", error.message);
        status = arguments && !parsed ? EXIT_USAGE : EXIT_FAILURE;
    }
    arena_free(&arena);
    return status;
}
