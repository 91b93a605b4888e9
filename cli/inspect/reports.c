#include "reports.h"

#include "bench.h"
#include "cli/console.h"
#include "engine/library.h"
#include "health.h"
#include "info.h"
#include "measure.h"
#include "perplexity.h"

static const char help[] =
    "Usage: bitrun MODEL.gguf [options]        (./run in the source tree)\n"
    "  bitrun m.gguf                           chat; also --chat, with --system TEXT\n"
    "  bitrun m.gguf -p \"Once upon a time\"     continue a text; also -f FILE, a pipe\n"
    "  cat notes | bitrun m.gguf --ask \"Summarise\"      answer once, and exit\n"
    "\n"
    "  -n N   tokens to generate (no limit)    -t N   threads (one a fast core)\n"
    "  -c N   context (4096; 0 for the most)   -b N   prompt tokens a pass (128)\n"
    "  -s N   seed (random)                    -e     turn \\n in text into a newline\n"
    "  --temp X (0.8; 0 is greedy)  --top-k N (40)  --top-p X (0.95)\n"
    "  --min-p X (0.05)  --repeat-penalty X (1)     (the file may set other defaults)\n"
    "  --presence-penalty X (0)  --frequency-penalty X (0)  --repeat-last-n N (64)\n"
    "  --logit-bias ID+X  --ignore-eos  --stop TEXT  --special  --no-display-prompt\n"
    "  --chat-template NAME   bitnet, chatml, bonsai, llama3 or falcon3\n"
    "  -sysf FILE   --kernels NAME|list   --no-mmap   --full-head   -q, --quiet\n"
    "  Flags of llama.cpp that change no result, such as -ngl, are ignored.\n"
    "\n"
    "  --info                 what the file holds and needs\n"
    "  --tokenize             print the prompt's ids    --logits FILE   write logits\n"
    "  --perplexity -f FILE [-c 512] [--chunks N]       --kl-divergence-base FILE\n"
    "  --bench [-p 512] [-n 128] [-d DEPTH] [-r 5] [--json]\n"
    "  --selftest    --version    --help                More: man bitrun\n";

static bool open_with_prompt(Session *s, Error *error) {
    return session_read(s, error) && session_open(s, error) && tokenize_prompt(s, error);
}

static bool compare_with_base(Session *s, Error *error) {
    Base base = {0};
    bool ok = base_open(&base, s->options.base_file, error);
    s->options.library.context = base.context;
    ok = ok && session_open(s, error) && session_start(s, error) &&
         kl_divergence(s->context, &base, s->options.chunks, error);
    file_close(&base.file);
    return ok;
}

bool report(Session *s, Error *error) {
    const Options *o = &s->options;
    switch (o->mode) {
    case MODE_TOKENIZE:
        return open_with_prompt(s, error) && print_ids(&s->tokens, error);
    case MODE_LOGITS:
        return open_with_prompt(s, error) && session_start(s, error) &&
               write_logits(s->context, &s->tokens, o->logits_file, error);
    case MODE_PERPLEXITY:
        return open_with_prompt(s, error) && session_start(s, error) &&
               perplexity(s->context, &s->tokens, o->chunks, error);
    case MODE_DIVERGENCE:
        return compare_with_base(s, error);
    case MODE_BENCH:
        return session_open(s, error) && session_start(s, error) && bench(s->context, o, error);
    case MODE_INFO:
        return print_info(o, error);
    case MODE_SELFTEST:
        return report_selftest(o->library.threads, error);
    case MODE_LIST_KERNELS:
        for (int i = 0; kernels_available(i); i++)
            puts(kernels_available(i)->name);
        return show(text_of(""), error);
    case MODE_VERSION:
        return show(text_of("bitrun " VERSION "\n"), error);
    default:
        return show(text_of(help), error);
    }
}
