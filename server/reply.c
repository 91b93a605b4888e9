#include "reply.h"

#include "cli/openai/logprobs.h"
#include "cli/openai/usage.h"

static const Output no_output;

Reply reply_to(Request *r, const Job *job, Dialect dialect) {
    uint64_t state = r->service->random + atomic_fetch_add(&r->service->replies, 1);
    return (Reply){r, job, dialect, .id = next_random(&state), .created = time(NULL)};
}

static void write_member(Writer *w, const char *before, const char *key, Text text) {
    write_format(w, "%s\"%s\":", before, key);
    write_json_string(w, text);
}

// ---- How the job went

static const char *finish_reason(const Reply *reply) {
    return is_limit(reply->job->reason) ? "length" : reply->calls > 0 ? "tool_calls" : "stop";
}

static const char *stop_type(const Job *job) {
    return is_limit(job->reason) ? "limit" : job->reason == BITRUN_STOP_STRING ? "word" : "eos";
}

static Usage usage_of(const Job *job) {
    return (Usage){job->count, job->cached, job->generated, job->prompt_seconds,
                   job->generation_seconds};
}

// ---- A chat's message

// A call's id holds the reply's, so that no two in a conversation are the same.
static void write_calls(Writer *w, Reply *reply, const char *before, Text calls) {
    write_format(w, "%s\"tool_calls\":[", before);
    for (const char *name = calls.data; name < calls.data + calls.size; reply->calls++) {
        const char *arguments = name + strlen(name) + 1;
        write_format(w, "%s{", name == calls.data ? "" : ",");
        if (reply->job->streams)
            write_format(w, "\"index\":%d,", reply->calls);
        write_format(w, "\"id\":\"call_%016llx%d\",\"type\":\"function\",\"function\":",
                     (unsigned long long)reply->id, reply->calls);
        write_member(w, "{", "name", text_of(name));
        write_member(w, ",", "arguments", text_of(arguments));
        write_format(w, "}}");
        name = arguments + strlen(arguments) + 1;
    }
    write_format(w, "]");
}

static void write_message(Writer *w, Reply *reply, const Output *output) {
    Text content = written(&output->content), calls = written(&output->calls);
    write_format(w, "\"message\":{\"role\":\"assistant\"");
    if (content.size == 0 && calls.size > 0)
        write_format(w, ",\"content\":null");
    else
        write_member(w, ",", "content", content);
    if (output->reasoning.buffer.size > 0)
        write_member(w, ",", "reasoning_content", written(&output->reasoning));
    if (calls.size > 0)
        write_calls(w, reply, ",", calls);
    write_format(w, "}");
}

// The output has only one of these parts.
static void write_delta(Writer *w, Reply *reply, const Output *output) {
    write_format(w, "\"delta\":{");
    if (output->reasoning.buffer.size > 0)
        write_member(w, "", "reasoning_content", written(&output->reasoning));
    else if (output->calls.buffer.size > 0)
        write_calls(w, reply, "", written(&output->calls));
    else if (!output_is_empty(output))
        write_member(w, "", "content", written(&output->content));
    write_format(w, "}");
}

// ---- The object of a whole reply or of an event. These functions leave it open.

static void write_head(Writer *w, const Reply *reply) {
    bool is_chat = reply->dialect == DIALECT_CHAT;
    const char *chat_object = reply->job->streams ? "chat.completion.chunk" : "chat.completion";
    write_format(w, "{\"id\":\"%s-%016llx\",\"object\":\"%s\",\"created\":%lld",
                 is_chat ? "chatcmpl" : "cmpl", (unsigned long long)reply->id,
                 is_chat ? chat_object : "text_completion", (long long)reply->created);
    write_member(w, ",", "model", text_of(reply->request->service->name));
}

static void write_logprobs(Writer *w, Reply *reply, const Output *output) {
    const bitrun_model *model = reply->request->service->model;
    write_format(w, ",\"logprobs\":");
    if (!reply->job->options.logprobs_callback ||
        (reply->job->streams && output->logprobs.buffer.size == 0))
        write_format(w, "null");
    else if (reply->dialect == DIALECT_CHAT)
        write_chat_logprobs(w, model, output);
    else
        write_text_logprobs(w, model, output, &reply->characters);
}

static void write_openai_object(Writer *w, Reply *reply, const Output *output, bool is_last) {
    write_head(w, reply);
    write_format(w, ",\"choices\":[{\"index\":0,");
    if (reply->dialect == DIALECT_TEXT)
        write_member(w, "", "text", written(&output->content));
    else if (reply->job->streams)
        write_delta(w, reply, output);
    else
        write_message(w, reply, output);
    write_logprobs(w, reply, output);
    if (is_last)
        write_member(w, ",", "finish_reason", text_of(finish_reason(reply)));
    else
        write_format(w, ",\"finish_reason\":null");
    write_format(w, "}]");
    if (!reply->job->streams)
        write_usage(w, usage_of(reply->job));
}

static void write_llama_object(Writer *w, const Reply *reply, const Output *output, bool is_last) {
    const Job *job = reply->job;
    write_member(w, "{", "content", written(&output->content));
    write_format(w, ",\"stop\":%s", is_last ? "true" : "false");
    if (!is_last)
        return;
    write_member(w, ",", "model", text_of(reply->request->service->name));
    write_format(w, ",\"stop_type\":\"%s\",\"tokens_evaluated\":%d,\"tokens_predicted\":%d",
                 stop_type(job), job->count, job->generated);
}

static Writer object_of(Reply *reply, const Output *output, bool is_last) {
    Writer w = {0};
    if (reply->dialect == DIALECT_LLAMA)
        write_llama_object(&w, reply, output, is_last);
    else
        write_openai_object(&w, reply, output, is_last);
    if (is_last)
        write_timings(&w, usage_of(reply->job));
    write_format(&w, "}");
    return w;
}

bool reply_send_whole(Reply *reply, const Output *output) {
    Writer w = object_of(reply, output, true);
    return send_json(reply->request, &w);
}

// ---- Streams

// Frees the writer.
static bool send_event(const Reply *reply, Writer w) {
    bool ok = !w.failed && http_event(reply->request->connection, written(&w));
    free(w.buffer.data);
    return ok;
}

bool reply_begin_stream(Reply *reply) {
    if (!http_begin_events(reply->request->connection))
        return false;
    if (reply->dialect != DIALECT_CHAT)
        return true;
    Writer w = {0};
    write_head(&w, reply);
    write_format(&w,
                 ",\"choices\":[{\"index\":0,\"delta\":{\"role\":\"assistant\",\"content\":\"\"},"
                 "\"logprobs\":null,\"finish_reason\":null}]}");
    return send_event(reply, w);
}

// Each kind of output gets an event of its own, because some clients look for only one in a delta.
bool reply_send_output(Reply *reply, const Output *output) {
    const Output parts[] = {
        {.reasoning = output->reasoning},
        {.content = output->content, .logprobs = output->logprobs},
        {.calls = output->calls},
    };
    if (output_is_empty(output))
        return send_event(reply, object_of(reply, output, false));
    for (size_t i = 0; i < COUNT(parts); i++)
        if (!output_is_empty(&parts[i]) && !send_event(reply, object_of(reply, &parts[i], false)))
            return false;
    return true;
}

static bool send_usage(const Reply *reply) {
    Writer w = {0};
    write_head(&w, reply);
    write_format(&w, ",\"choices\":[]");
    write_usage(&w, usage_of(reply->job));
    write_timings(&w, usage_of(reply->job));
    write_format(&w, "}");
    return send_event(reply, w);
}

void reply_end_stream(Reply *reply, bool with_usage) {
    Connection *connection = reply->request->connection;
    bool ok = send_event(reply, object_of(reply, &no_output, true));
    if (ok && reply->dialect != DIALECT_LLAMA)
        ok = (!with_usage || send_usage(reply)) && http_event(connection, text_of("[DONE]"));
    if (ok)
        http_end_events(connection);
}
