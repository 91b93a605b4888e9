// bitrun runs 1-bit and ternary language models on a CPU. This is its command line, which uses the
// library in bitrun.h. A prompt goes through these steps:
//
//     load       model.c         a GGUF file (gguf.c) to checked weights
//     tokenize   tokenizer.c     text to token ids; chat.c does it for a conversation
//     forward    transformer.c   ids to logits, on the inner loops in kernels/
//     sample     sampler.c       logits to the next id
//     print      stream.c        ids to whole characters
//
// bitrun_generate, in bitrun.c, repeats the last three.
#include "cli/chat.h"
#include "cli/console.h"
#include "cli/inspect/reports.h"
#include "cli/protect.h"
#include "cli/reply.h"
#include "cli/warnings.h"
#include "kernels/maths.h"

enum { EXIT_USAGE = 2 };

// -p and --ask
static bool answer(Session *s, Error *error) {
    return session_read(s, error) && session_open(s, error) && tokenize_prompt(s, error) &&
           session_start(s, error) && reply(s, error);
}

static bool run_chat(Session *s, Error *error) {
    return session_read(s, error) && session_open(s, error) && session_start(s, error) &&
           chat(s, error);
}

static bool run_mode(Session *s, Error *error) {
    switch (s->options.mode) {
    case MODE_CONTINUE:
    case MODE_ASK:
        return answer(s, error);
    case MODE_CHAT:
        return run_chat(s, error);
    default:
        return report(s, error);
    }
}

static bool run(Session *s, Error *error) {
    const Options *o = &s->options;
    warn_of_ignored_flags(o);
    if (!check_arithmetic(true, error) || !protect_inputs(o, error) || !run_mode(s, error))
        return false;
    warn_of_unread_input(o);
    return true;
}

int main(int argc, char **argv) {
    (void)argc;
    Arena arena = {0};
    Session session = {0};
    Error error = {"out of memory"};
    int status = EXIT_FAILURE;

    char **arguments = start_program(argv, &arena);
    if (arguments && !options_parse(&session.options, arguments, &error))
        status = EXIT_USAGE;
    console_start(session.options.quiet);
    if (arguments && status != EXIT_USAGE && run(&session, &error))
        status = EXIT_SUCCESS;
    else
        warn("error: %s", error.message);

    session_close(&session);
    arena_free(&arena);
    return status;
}
