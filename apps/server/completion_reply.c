// Writes the replies of chat completions, text completions and llama-server's /completion.
#include "routes.h"

// ---- How the job went

// Of OpenAI's reasons, only "length" tells a client that the answer is not whole.
static const char *finish_reason(const Reply *reply) {
    const char *called = reply->wants_legacy_call ? "function_call" : "tool_calls";
    return reply->job->is_truncated ? "length" : reply->calls > 0 ? called : "stop";
}

// ---- A chat's message

static void write_function(Buffer *out, const char *name, const char *arguments) {
    write_member(out, "{", "name", text_of(name));
    write_member(out, ",", "arguments", text_of(arguments));
    write_format(out, "}");
}

// A call's id holds the reply's, so that no two in a conversation are the same.
static void write_calls(Buffer *out, Reply *reply, const char *before, Text calls) {
    if (reply->wants_legacy_call) { // the legacy form allows only one call
        write_format(out, "%s\"function_call\":", before);
        write_function(out, calls.data, calls.data + strlen(calls.data) + 1);
        reply->calls++;
        return;
    }
    write_format(out, "%s\"tool_calls\":[", before);
    for (const char *name = calls.data; name < calls.data + calls.size; reply->calls++) {
        const char *arguments = name + strlen(name) + 1;
        write_format(out, "%s{", name == calls.data ? "" : ",");
        if (reply->job->streams)
            write_format(out, "\"index\":%d,", reply->calls);
        write_format(out, "\"id\":\"call_%016llx%02x%d\",\"type\":\"function\",\"function\":",
                     (unsigned long long)reply->id, (unsigned)reply->index, reply->calls);
        write_function(out, name, arguments);
        write_format(out, "}");
        name = arguments + strlen(arguments) + 1;
    }
    write_format(out, "]");
}

static void write_message(Buffer *out, Reply *reply, const Output *output) {
    Text content = written(&output->content), calls = written(&output->calls);
    write_format(out, "\"message\":{\"role\":\"assistant\"");
    if (content.size == 0 && calls.size > 0)
        write_format(out, ",\"content\":null");
    else
        write_member(out, ",", "content", content);
    if (output->reasoning.size > 0)
        write_member(out, ",", "reasoning_content", written(&output->reasoning));
    if (calls.size > 0)
        write_calls(out, reply, ",", calls);
    write_format(out, "}");
}

// send_output has split the output, so only one of its parts is not empty.
static void write_delta(Buffer *out, Reply *reply, const Output *output) {
    write_format(out, "\"delta\":{");
    if (output->reasoning.size > 0)
        write_member(out, "", "reasoning_content", written(&output->reasoning));
    else if (output->calls.size > 0)
        write_calls(out, reply, "", written(&output->calls));
    else if (!output_is_empty(output))
        write_member(out, "", "content", written(&output->content));
    write_format(out, "}");
}

// ---- The object of a whole reply or of an event. These functions leave out its closing brace.

static void write_identity(Buffer *out, const Reply *reply) {
    bool is_chat = reply->request->dialect == DIALECT_CHAT;
    const char *chat_object = reply->job->streams ? "chat.completion.chunk" : "chat.completion";
    write_format(out, "{\"id\":\"%s-%016llx\",\"object\":\"%s\",\"created\":%lld",
                 is_chat ? "chatcmpl" : "cmpl", (unsigned long long)reply->id,
                 is_chat ? chat_object : "text_completion", (long long)reply->created);
    write_format(out, ",\"seed\":%lld", (long long)reply->seed);
    write_member(out, ",", "model", text_of(reply->request->service->settings->alias));
}

static void write_logprobs(Buffer *out, Reply *reply, const Output *output) {
    const bitrun_model *model = reply->request->service->model;
    write_format(out, ",\"logprobs\":");
    if (!reply->job->options.logprobs_callback ||
        (reply->job->streams && output->logprobs.size == 0))
        write_format(out, "null");
    else if (reply->request->dialect == DIALECT_CHAT)
        write_chat_logprobs(out, model, output);
    else
        write_text_logprobs(out, model, output, &reply->characters);
}

static void write_choice(Buffer *out, Reply *reply, const Output *output, bool is_last) {
    write_format(out, "{\"index\":%d,", reply->index);
    if (reply->request->dialect == DIALECT_TEXT)
        write_member(out, "", "text", written(&output->content));
    else if (reply->job->streams)
        write_delta(out, reply, output);
    else
        write_message(out, reply, output);
    write_logprobs(out, reply, output);
    if (is_last)
        write_format(out, ",\"finish_reason\":\"%s\",\"seed\":%lld}", finish_reason(reply),
                     (long long)reply->job->options.seed);
    else
        write_format(out, ",\"finish_reason\":null}");
}

static void write_chunk(Buffer *out, Reply *reply, const Output *output, bool is_last) {
    const EngineJob *job = reply->job;
    write_identity(out, reply);
    write_format(out, ",\"choices\":[");
    write_choice(out, reply, output, is_last);
    write_format(out, "]");
    if (reply->wants_usage && reply->wants_running_usage && job->tokens_taken > 0)
        write_usage(out, (Usage){.prompt = job->count,
                                 .cached = job->usage.cached,
                                 .generated = job->tokens_taken});
}

static void write_llama_object(Buffer *out, const Reply *reply, const Output *output,
                               bool is_last) {
    const EngineJob *job = reply->job;
    write_member(out, "{", "content", written(&output->content));
    write_format(out, ",\"stop\":%s", is_last ? "true" : "false");
    if (!is_last)
        return;
    const char *stop_type = job->is_truncated                   ? "limit"
                            : job->reason == BITRUN_STOP_STRING ? "word"
                                                                : "eos";
    write_member(out, ",", "model", text_of(reply->request->service->settings->alias));
    write_format(out, ",\"stop_type\":\"%s\",\"tokens_evaluated\":%d,\"tokens_predicted\":%d",
                 stop_type, job->count, job->usage.generated);
    write_format(out, ",\"seed\":%lld", (long long)reply->seed);
}

// ---- The steps

static bool is_llama(const Reply *reply) {
    return reply->request->dialect == DIALECT_LLAMA;
}

static void send_chunk(Reply *reply, const Output *output, bool is_last) {
    Buffer out = {0};
    if (is_llama(reply))
        write_llama_object(&out, reply, output, is_last);
    else
        write_chunk(&out, reply, output, is_last);
    if (is_last)
        write_timings(&out, reply->job->usage);
    write_format(&out, "}");
    reply_send_event(reply, NULL, &out);
}

static void begin_choice(Reply *reply) {
    if (reply->request->dialect != DIALECT_CHAT)
        return;
    Buffer out = {0};
    write_identity(&out, reply);
    write_format(&out,
                 ",\"choices\":[{\"index\":%d,\"delta\":{\"role\":\"assistant\",\"content\":\"\"},"
                 "\"logprobs\":null,\"finish_reason\":null}]}",
                 reply->index);
    reply_send_event(reply, NULL, &out);
}

// Each kind of output gets an event of its own, because some clients look for only one in a delta.
static void send_output(Reply *reply, const Output *output) {
    const Output parts[] = {
        {.reasoning = output->reasoning},
        {.content = output->content, .logprobs = output->logprobs},
        {.calls = output->calls},
    };
    for (size_t i = 0; i < COUNT(parts); i++)
        if (!output_is_empty(&parts[i]))
            send_chunk(reply, &parts[i], false);
}

static void add(Reply *reply, const Output *output) {
    if (reply->job->streams) {
        send_output(reply, output);
    } else if (is_llama(reply)) {
        write_llama_object(&reply->body, reply, output, true);
    } else {
        write_comma(&reply->body);
        write_choice(&reply->body, reply, output, true);
    }
}

static void keep_alive(Reply *reply) {
    send_chunk(reply, &(Output){0}, false);
}

static void end_choice(Reply *reply) {
    if (reply->job->streams)
        send_chunk(reply, &(Output){0}, true);
}

// In a stream, this is the event with the usage and no choices.
static void write_whole(Buffer *out, const Reply *reply) {
    if (is_llama(reply)) {
        write_text(out, written(&reply->body));
    } else {
        write_identity(out, reply);
        write_format(out, ",\"choices\":[");
        write_text(out, written(&reply->body));
        write_format(out, "]");
        write_usage(out, reply->request->usage);
    }
    write_timings(out, reply->request->usage);
    write_format(out, "}");
}

static void end_stream(Reply *reply) {
    if (is_llama(reply))
        return;
    Buffer usage = {0}, done = {0};
    if (reply->wants_usage) {
        write_whole(&usage, reply);
        reply_send_event(reply, NULL, &usage);
    }
    write_format(&done, "[DONE]");
    reply_send_event(reply, NULL, &done);
}

const ReplyFormat completion_reply = {begin_choice, add,        keep_alive, end_choice,
                                      write_whole,  end_stream, NULL};
