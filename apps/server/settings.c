#include "settings.h"

#include "apps/common/os/os.h"
#include "base/pool.h"
#include "scheduler.h"

enum { DEFAULT_SLOTS = 4 };

const char server_usage[] =
    "Usage: bitrun-server FILE.gguf|NAME [options]     (./serve in the source tree)\n"
    "Serves OpenAI's and Anthropic's APIs at http://127.0.0.1:8080/v1, and a chat page.\n"
    "\n"
    "  --host ADDRESS (127.0.0.1)    --port N (8080; 0 takes a free one)\n"
    "  --api-key KEY                 clients must send it; commas separate several\n"
    "  --api-key-file FILE           or one key a line; or set BITRUN_API_KEY\n"
    "  --allow-origin ORIGIN         lets the pages of this site call the server\n"
    "  --allow-host NAME             a name by which clients without a key reach it\n"
    "  --timeout SECONDS (30)        for a client that stalls\n"
    "\n"
    "  -np N  requests at once (4)   -c N   context of each (all that fits)\n"
    "  -b N   batch size (64)        -t N   threads (the fast cores)\n"
    "  -ctk q8_0 -ctv q8_0           int8 keys and values, in half the memory\n"
    "  --memory MB  --alias NAME  --chat-template NAME  --pooling mean|last\n"
    "  --kernels NAME  --no-mmap  --no-draft  --no-ui  --log-disable\n"
    "\n"
    "Defaults for requests, as in bitrun --help:\n"
    "  -n N  -s N  --temp X  --top-k N  --top-p X  --min-p X  --repeat-penalty X ...\n"
    "  --reasoning on|off  --reasoning-effort low|medium|xhigh  --reasoning-budget N\n"
    "  --reasoning-format none  --chat-template-kwargs JSON  --stop TEXT  -j SCHEMA\n"
    "\n"
    "Flags of llama.cpp that change no result, such as -ngl, are ignored.\n"
    "  --version    --help                           More: man bitrun-server\n";

// These flags do not go straight into Settings.
typedef struct {
    const char *operand, *surplus, *pooling;
    SamplingFlags sampling;
    ReasoningFlags thinking;
    KeyFlags keys;
} RawFlags;

// The environment is read if `arguments` is NULL.
static bool read_flags(Settings *s, RawFlags *raw, char **arguments, Arena *arena, Error *error) {
    bitrun_options *lib = &s->library;
    const Flag flags[] = {
        {{"-m", "--model"}, .text = &s->model},
        {{"-a", "--alias"}, .text = &s->alias},
        {{"--chat-template"}, .text = &lib->chat_format},
        {{"--pooling"}, .text = &raw->pooling},
        {{"--kernels"}, .text = &lib->kernels},

        {{"--host"}, .text = &s->host},
        {{"--port"}, .integer = &s->port, .max = UINT16_MAX},
        {{"--api-key"}, .list = raw->keys.lists, .max = MAX_KEY_FLAGS},
        {{"--api-key-file"}, .list = raw->keys.files, .max = MAX_KEY_FLAGS},
        {{"--allow-origin"}, .list = s->origins, .max = MAX_ORIGINS},
        {{"--allow-host"}, .list = s->hosts, .max = MAX_HOSTS},
        {{"--log-disable"}, .on = &s->no_log},
        {{"-to", "--timeout"}, .integer = &s->timeout, .min = 1, .max = 86400},
        {{"--no-ui", "--no-webui"}, .on = &s->no_page},
        {{"--ui", "--webui"}, .off = &s->no_page},

        {{"-np", "--parallel"}, .integer = &lib->sequences, .min = -1, .max = MAX_SLOTS},
        LOADING_FLAGS(lib),
        {{"-t", "--threads"}, .integer = &lib->threads, .min = -1, .max = MAX_THREADS},

        SAMPLING_FLAGS(lib, &raw->sampling, 0),
        REASONING_FLAGS(lib, &raw->thinking),
        {{"--stop", "-r", "--reverse-prompt"}, .list = s->stops, .max = BITRUN_MAX_STOPS},
        {{"-j", "--json-schema"}, .text = &lib->json_schema},
        {{"-sp", "--special"}, .on = &lib->special},
        {{"--no-cache-prompt"}, .on = &lib->no_reuse},
        {{"--cache-prompt"}, .off = &lib->no_reuse},
        {{"--no-prefill-assistant"}, .on = &s->no_continuation},
        {{"--prefill-assistant"}, .off = &s->no_continuation},

        // These are llama-server's alone, and change no reply.
        {{"--embedding", "--embeddings", "--metrics", "--slots", "--no-slots"},
         .ignored = IGNORED_ALONE},
        {{"-cb", "--cont-batching", "-nocb", "--no-cont-batching"}, .ignored = IGNORED_ALONE},
        {{"--threads-http", "--cache-reuse", "-sps", "--slot-prompt-similarity", "--tags"},
         .ignored = IGNORED_WITH_VALUE},
        {{"--webui-config", "--webui-config-file", "--ui-config", "--ui-config-file"},
         .ignored = IGNORED_WITH_VALUE},

        {{"-h", "--help", "--usage"}, .on = &s->help},
        {{"--version"}, .on = &s->version},
        {.names = {NULL}},
    };
    Parser parser = {{flags, llama_cpp_flags}, &raw->operand, .surplus = &raw->surplus};
    if (!arguments)
        return parse_environment(&parser, s->variables, sizeof s->variables, arena, error);
    return !arguments[0] || flags_parse(&parser, arguments + 1, error);
}

// `variable` is the model that the environment names, or NULL. It gives way to the operand.
static bool resolve_model_flags(Settings *s, const RawFlags *raw, const char *variable,
                                Error *error) {
    if (raw->surplus)
        return FAIL(error, "unexpected argument \"%.*s\"; see --help",
                    TEXT_ARGS(text_of(raw->surplus)));
    if (s->model != variable && raw->operand)
        return FAIL(error, "unexpected argument \"%.*s\" beside -m",
                    TEXT_ARGS(text_of(raw->operand)));
    s->model = raw->operand ? raw->operand : s->model;
    if (!s->model)
        return FAIL(error, "no model given; see --help");
    s->alias = s->alias ? s->alias : file_name(s->model);
    bitrun_options *lib = &s->library;
    lib->fewest_sequences = lib->sequences; // only the default may shrink to fit the memory
    lib->sequences = lib->sequences < 1 ? DEFAULT_SLOTS : lib->sequences;
    lib->hash_file = 1;
    lib->mean_pooling = strcmp(raw->pooling, "mean") == 0;
    return lib->mean_pooling || strcmp(raw->pooling, "last") == 0 ||
           FAIL(error, "--pooling needs mean or last, not \"%s\"", raw->pooling);
}

// As in llama-server, a stop string may have escapes such as \n.
static bool resolve_defaults(Settings *s, const RawFlags *raw, Error *error) {
    for (const char **stop = s->stops; *stop; stop++)
        unescape((char *)*stop);
    s->library.stop = s->stops;
    return resolve_sampling(&s->library, s->biases, &raw->sampling, error) &&
           resolve_reasoning(&s->library, &s->reasoning_format, &raw->thinking, error);
}

bool settings_parse(Settings *s, char **arguments, Arena *arena, Error *error) {
    *s = (Settings){BITRUN_DEFAULTS, .host = "127.0.0.1", .port = 8080, .timeout = 30};
    RawFlags raw = {.pooling = "last", .sampling = NO_SAMPLING_FLAGS};
    bool environment_is_valid = read_flags(s, &raw, NULL, arena, error);
    const char *model_variable = s->model;
    if (!read_flags(s, &raw, arguments, arena, error))
        return false;
    return s->help || s->version ||
           (environment_is_valid && resolve_model_flags(s, &raw, model_variable, error) &&
            resolve_defaults(s, &raw, error) && resolve_keys(&s->keys, &raw.keys, arena, error));
}
