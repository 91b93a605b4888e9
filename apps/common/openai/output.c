#include "openai.h"

int output_add_reasoning(void *user, const char *text, size_t size) {
    Output *output = user;
    output->reasoning_tokens++;
    write_text(&output->reasoning, (Text){text, size});
    return output_failed(output);
}

int output_add_content(void *user, const char *text, size_t size) {
    Output *output = user;
    write_text(&output->content, (Text){text, size});
    return output_failed(output);
}

int output_add_call(void *user, const char *name, const char *arguments) {
    Output *output = user;
    write_text(&output->calls, (Text){name, strlen(name) + 1});
    write_text(&output->calls, (Text){arguments, strlen(arguments) + 1});
    return output_failed(output);
}

void output_add_logprobs(void *user, bitrun_logprob picked, const bitrun_logprob *top, int count) {
    Output *output = user;
    TokenLogprobs token = {picked, .count = MIN(count, BITRUN_MAX_TOP_LOGPROBS)};
    for (int i = 0; i < token.count; i++)
        token.top[i] = top[i];
    write_text(&output->logprobs, (Text){(const char *)&token, sizeof token});
}

void output_add_unscored(Output *output, int id) {
    TokenLogprobs token = {.picked.id = id, .count = -1};
    write_text(&output->logprobs, (Text){(const char *)&token, sizeof token});
}

const TokenLogprobs *tokens_of(const Output *output, size_t *count) {
    *count = output->logprobs.size / sizeof(TokenLogprobs);
    return (const void *)output->logprobs.data;
}

bool output_is_empty(const Output *o) {
    return !o->reasoning.size && !o->content.size && !o->calls.size && !o->logprobs.size;
}

bool output_failed(const Output *o) {
    return o->reasoning.failed || o->content.failed || o->calls.failed || o->logprobs.failed;
}

void output_free(Output *output) {
    free(output->reasoning.data);
    free(output->content.data);
    free(output->calls.data);
    free(output->logprobs.data);
    *output = (Output){0};
}

void output_inline_thinking(Output *output, ThinkBlock *block, bool is_finished) {
    Text thought = written(&output->reasoning);
    Buffer content = {.failed = output->content.failed};
    if (thought.size > 0) {
        write_text(&content, text_of(block->is_open ? "" : "<think>\n"));
        write_text(&content, thought);
        block->is_open = true;
        block->is_mid_line = thought.data[thought.size - 1] != '\n';
    }
    bool has_answer = output->content.size > 0 || output->calls.size > 0;
    if (block->is_open && (has_answer || is_finished)) {
        write_text(&content, text_of(block->is_mid_line ? "\n</think>\n\n" : "</think>\n\n"));
        block->is_open = false;
    }
    write_text(&content, written(&output->content));
    free(output->content.data);
    output->content = content;
}
