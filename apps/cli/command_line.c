// The full command line: it reads the flags and the input, and runs the mode that they choose. The
// modes that need a model begin with the steps of run.c, around which session.c puts its checks.
#include "apps/cli/chat/chat.h"
#include "apps/common/console.h"
#include "apps/common/models/models.h"
#include "base/maths.h"
#include "inspect/inspect.h"
#include "lines/lines.h"
#include "reply.h"

enum { EXIT_UNUSABLE = 3 }; // the run came to its end, but a script cannot use an answer

static bool answer(Session *s, Error *error) {
    Reply reply;
    return reply_start(&reply, s, error) && reply_generate(&reply, false) && reply_finish(&reply);
}

static bool print_ids(const Tokens *tokens, Error *error) {
    for (size_t i = 0; i < tokens->count; i++)
        printf(i ? " %d" : "%d", tokens->ids[i]);
    return show(text_of("\n"), error);
}

static bool run_mode(Session *s, Error *error) {
    switch (s->options.mode) {
    case MODE_CONTINUE:
    case MODE_ASK:
        return session_start(s, error) &&
               (s->options.each_line ? answer_each_line(s, error) : answer(s, error));
    case MODE_CHAT:
        return session_start(s, error) && chat(s, error);
    case MODE_EMBED:
        return session_start(s, error) && print_embeddings(s, error);
    case MODE_TOKENIZE:
        return session_start(s, error) && print_ids(&s->run.tokens, error);
    case MODE_LOGITS:
        return session_start(s, error) && write_logits(s, error);
    case MODE_PERPLEXITY:
        return session_start(s, error) && perplexity(s, error);
    case MODE_DIVERGENCE:
        return kl_divergence(s, error);
    case MODE_BENCH:
        return session_start(s, error) && bench(s, error);
    case MODE_INFO:
        return print_info(&s->options, error);
    case MODE_LIST_MODELS:
        return print_models(error);
    case MODE_PULL:
        return pull_models(s->options.names, error);
    case MODE_REMOVE:
        return remove_models(s->options.names, error);
    case MODE_SELFTEST:
        return print_selftest(s->options.library.threads, error);
    case MODE_LIST_KERNELS:
        for (int i = 0; bitrun_kernels_name(i); i++)
            puts(bitrun_kernels_name(i));
        return true;
    case MODE_VERSION:
        printf("bitrun %s\n", bitrun_version());
        return true;
    default:
        return show(text_of(run_usage), error);
    }
}

static bool run(Session *s, Error *error) {
    Options *o = &s->options;
    warn_of_ignored_flags(o);
    bool reads_model = !(o->mode & (MODES_WITHOUT_MODEL | MODE_PULL | MODE_REMOVE));
    if (reads_model && !resolve_model(&o->model, s->model_path, error))
        return false;
    if (!check_arithmetic(true, error) || !protect_inputs(o, error) ||
        !prompt_cache_check(o, error) || !session_read_input(s, error) || !run_mode(s, error))
        return false;
    warn_of_unread_input(o);
    return flush_output(error);
}

int command_line(char **argv, const RunSteps *steps) {
    Arena arena = {0};
    Session session = {.steps = steps};
    Error error = {"out of memory"};

    char **arguments = start_program(argv, &arena);
    bool parsed = arguments && options_parse(&session.options, arguments, &error);
    console_start(session.options.quiet);
    int status = EXIT_SUCCESS;
    if (!parsed || !run(&session, &error)) {
        add_flag_hint(&error);
        warn("error: %s", error.message);
        status = arguments && !parsed ? EXIT_USAGE : EXIT_FAILURE;
    } else if (session.unusable > 0) {
        status = EXIT_UNUSABLE;
    }

    session_close(&session);
    arena_free(&arena);
    return status;
}
