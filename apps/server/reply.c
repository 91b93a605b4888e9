// What the replies of all dialects share. A ReplyFormat writes the JSON.
#include "routes.h"

#include "base/platform.h"

static const ReplyFormat *format_of(Dialect dialect) {
    return dialect == DIALECT_RESPONSES  ? &responses_reply
           : dialect == DIALECT_MESSAGES ? &messages_reply
                                         : &completion_reply;
}

bool reply_prepare(Reply *reply, Request *r) {
    uint64_t state = r->service->random + atomic_fetch_add(&r->service->replies, 1);
    *reply = (Reply){r,
                     format_of(r->dialect),
                     .id = next_random(&state),
                     .created = time(NULL),
                     .reasoning_format = r->service->settings->reasoning_format,
                     .wants_legacy_call = has_legacy_functions(r)};
    const Json *options;
    const char *name = "reasoning_format", *word = NULL;
    int is_included = true, is_excluded = false;
    if (!read_field(r, "stream_options", JSON_OBJECT, &options) ||
        !read_boolean(r, "stream_options.include_usage", &reply->wants_usage) ||
        !read_boolean(r, "stream_options.continuous_usage_stats", &reply->wants_running_usage) ||
        !read_string(r, name, &word) || !read_boolean(r, "include_reasoning", &is_included) ||
        !read_boolean(r, "reasoning.exclude", &is_excluded))
        return false;
    reply->wants_reasoning = is_included && !is_excluded;
    return !word || parse_reasoning_format(&reply->reasoning_format, name, word, &r->error) ||
           blame_field(r, name);
}

void reply_free(Reply *reply) {
    free(reply->body.data);
    free(reply->block.text.data);
    free(reply->tail.data);
}

void reply_send_event(Reply *reply, const char *name, Buffer *data) {
    reply->is_broken = reply->is_broken || data->failed ||
                       !http_event(reply->request->connection, name, written(data));
    reply->last_event = clock_seconds();
    free(data->data);
}

// ---- Echo

// The library gives logprobs from the prompt's second token on, so the first token is added here.
// The ids may begin with a BOS token that the text lacks, and the text offsets allow for that.
static void put_prompt_first(Reply *reply, Output *output) {
    const bitrun_model *model = reply->request->service->model;
    const Prompt *prompt = reply->echo;
    Output echo = {0};
    for (int i = 0; i < prompt->count; i++)
        write_text(&echo.content, text_of_token(model, prompt->ids[i]));
    if (prompt->text.data) {
        reply->characters = characters_in(prompt->text) - characters_in(written(&echo.content));
        echo.content.size = 0;
        write_text(&echo.content, prompt->text);
    }
    if (reply->job->options.prompt_logprobs)
        output_add_unscored(&echo, prompt->ids[0]);
    write_text(&echo.content, written(&output->content));
    write_text(&echo.logprobs, written(&output->logprobs));
    echo.content.failed |= output_failed(output);
    output_free(output);
    *output = echo;
    reply->echo = NULL;
}

// Scorers such as lm-eval ask for one new token, and drop the last entry. If that token ends the
// text and had no entry, they would drop the prompt's last token.
static void mark_end_token(const Reply *reply, Output *output) {
    if (reply->job->options.prompt_logprobs && reply->job->reason == BITRUN_END_OF_TEXT)
        output_add_unscored(output, NO_TOKEN);
}

// ---- The steps of a reply

void reply_begin_choice(Reply *reply, const EngineJob *job, int index, const Prompt *echo) {
    reply->job = job;
    reply->index = index;
    reply->echo = echo;
    reply->think_block = (ThinkBlock){0};
    reply->calls = reply->characters = 0;
    if (index == 0) {
        reply->seed = job->options.seed;
        reply->last_event = clock_seconds();
        reply->is_broken = job->streams && !http_begin_events(reply->request->connection);
    }
    if (job->streams)
        reply->format->begin_choice(reply);
}

static void place_thinking(Reply *reply, Output *output, bool is_last) {
    reply->reasoning_tokens += output->reasoning_tokens;
    if (reply->wants_reasoning && reply->reasoning_format != REASONING_APART)
        output_inline_thinking(output, &reply->think_block, is_last && !reply->job->is_truncated);
    if (!reply->wants_reasoning || reply->reasoning_format == REASONING_INLINE)
        output->reasoning.size = 0;
}

void reply_add(Reply *reply, Output *output, bool is_last) {
    if (!reply->job->streams && !is_last)
        return;
    place_thinking(reply, output, is_last);
    if (reply->echo)
        put_prompt_first(reply, output);
    if (is_last)
        mark_end_token(reply, output);
    if (output_failed(output))
        reply->is_broken = true;
    else if (!reply->job->streams || !output_is_empty(output))
        reply->format->add(reply, output);
}

static bool send_whole(Reply *reply) {
    Buffer out = {0};
    reply->format->write_whole(&out, reply);
    return send_json(reply->request, &out);
}

bool reply_end(Reply *reply, bool has_succeeded) {
    Request *r = reply->request;
    if (has_succeeded && (reply->is_broken || reply->body.failed))
        has_succeeded =
            http_is_abandoned(r->connection) ? refuse_abandoned(r) : out_of_memory(&r->error);
    if (!reply->job->streams)
        return has_succeeded && send_whole(reply);
    if (!has_succeeded && !reply->format->fail_stream)
        return false;
    (has_succeeded ? reply->format->end_stream : reply->format->fail_stream)(reply);
    if (!reply->is_broken)
        http_end_events(r->connection);
    return has_succeeded;
}
