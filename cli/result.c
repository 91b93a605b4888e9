#include "result.h"

#include "console.h"
#include "openai/logprobs.h"

bool print_result(const Session *s, const Output *output, int reason, Usage usage, Error *error) {
    Writer w = {0};
    write_format(&w, "{\"text\":");
    write_json_string(&w, written(&output->content));
    if (output->reasoning.buffer.size > 0) {
        write_format(&w, ",\"reasoning_content\":");
        write_json_string(&w, written(&output->reasoning));
    }
    write_format(&w, ",\"finish_reason\":\"%s\",\"seed\":%lld",
                 is_limit(reason) ? "length" : "stop", (long long)s->options.library.seed);
    if (s->options.logprobs >= 0) {
        write_format(&w, ",\"logprobs\":");
        write_chat_logprobs(&w, s->model, output);
    }
    write_usage(&w, usage);
    write_timings(&w, usage);
    write_format(&w, "}\n");
    bool ok = w.failed || output_failed(output) ? out_of_memory(error) : show(written(&w), error);
    free(w.buffer.data);
    return ok;
}
