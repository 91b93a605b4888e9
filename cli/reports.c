#include "reports.h"

#include "../library.h"
#include "bench.h"
#include "console.h"
#include "health.h"
#include "info.h"
#include "input.h"
#include "measure.h"
#include "perplexity.h"

static bool open_with_prompt(Session *s, Error *error) {
    return read_prompt(&s->options, &s->prompt, error) && session_open(s, error) &&
           tokenize_prompt(s, error);
}

static Transformer *transformer_of(Session *s) {
    return &s->context->generator.transformer;
}

static bool compare_with_base(Session *s, Error *error) {
    Base base = {0};
    bool ok = base_open(&base, s->options.base_file, error);
    s->options.library.context = base.context;
    ok = ok && session_open(s, error) && session_start(s, error) &&
         kl_divergence(transformer_of(s), &base, s->options.chunks, error);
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
               write_logits(transformer_of(s), &s->tokens, o->logits_file, error);
    case MODE_PERPLEXITY:
        return open_with_prompt(s, error) && session_start(s, error) &&
               perplexity(transformer_of(s), &s->tokens, o->chunks, error);
    case MODE_DIVERGENCE:
        return compare_with_base(s, error);
    case MODE_BENCH:
        return session_open(s, error) && session_start(s, error) &&
               start_sampler(s->context, &o->library, error) &&
               bench(&s->context->generator, o, error);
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
        return show(text_of(options_help), error);
    }
}
