// Writes the reply of /v1/responses. Each block is an item of its output.
#include "apis.h"

static const struct {
    const char *id_prefix, *item, *part, *delta_event, *done_event;
} kinds[] = {
    [BLOCK_THOUGHT] = {"rs", "reasoning", "reasoning_text", "response.reasoning_text.delta",
                       "response.reasoning_text.done"},
    [BLOCK_TEXT] = {"msg", "message", "output_text", "response.output_text.delta",
                    "response.output_text.done"},
    [BLOCK_CALL] = {"fc", "function_call", NULL, "response.function_call_arguments.delta",
                    "response.function_call_arguments.done"},
};

static Buffer begin_numbered(Reply *reply, const char *type) {
    Buffer event = begin_event(type);
    write_format(&event, ",\"sequence_number\":%d", reply->events++);
    return event;
}

// ---- Items

static void write_id(Buffer *out, const Reply *reply, const char *key, const char *prefix) {
    write_format(out, ",\"%s\":\"%s_%016llx%d\"", key, prefix, (unsigned long long)reply->id,
                 reply->block.index);
}

static void write_part(Buffer *out, const Block *block) {
    write_format(out, "{\"type\":\"%s\"", kinds[block->kind].part);
    write_member(out, ",", "text", written(&block->text));
    write_format(out, "%s}", block->kind == BLOCK_TEXT ? ",\"annotations\":[]" : "");
}

static void write_item(Buffer *out, const Reply *reply, bool is_done) {
    const Block *block = &reply->block;
    const char *status = !is_done ? "in_progress" : block->is_cut ? "incomplete" : "completed";
    write_format(out, "{\"type\":\"%s\",\"status\":\"%s\"", kinds[block->kind].item, status);
    write_id(out, reply, "id", kinds[block->kind].id_prefix);
    if (block->kind == BLOCK_CALL) {
        write_id(out, reply, "call_id", "call");
        write_member(out, ",", "name", text_of(block->name));
        write_member(out, ",", "arguments", written(&block->text));
    } else {
        write_format(out, ",%s,\"content\":[",
                     block->kind == BLOCK_TEXT ? "\"role\":\"assistant\"" : "\"summary\":[]");
        if (is_done)
            write_part(out, block);
        write_format(out, "]");
    }
    write_format(out, "}");
}

static void send_item(Reply *reply, const char *type, bool is_done) {
    Buffer event = begin_numbered(reply, type);
    write_format(&event, ",\"output_index\":%d,\"item\":", reply->block.index);
    write_item(&event, reply, is_done);
    end_event(reply, &event);
}

static Buffer begin_in_item(Reply *reply, const char *type) {
    Buffer event = begin_numbered(reply, type);
    write_id(&event, reply, "item_id", kinds[reply->block.kind].id_prefix);
    write_format(&event, ",\"output_index\":%d%s", reply->block.index,
                 reply->block.kind == BLOCK_CALL ? "" : ",\"content_index\":0");
    return event;
}

static void send_part(Reply *reply, const char *type) {
    if (reply->block.kind == BLOCK_CALL)
        return;
    Buffer event = begin_in_item(reply, type);
    write_format(&event, ",\"part\":");
    write_part(&event, &reply->block);
    end_event(reply, &event);
}

static void send_text(Reply *reply, const char *type, const char *key, Text text) {
    Buffer event = begin_in_item(reply, type);
    write_member(&event, ",", key, text);
    if (reply->block.kind == BLOCK_TEXT)
        write_format(&event, ",\"logprobs\":[]");
    end_event(reply, &event);
}

static void open_item(Reply *reply) {
    send_item(reply, "response.output_item.added", false);
    send_part(reply, "response.content_part.added");
}

static void extend_item(Reply *reply, Text text) {
    send_text(reply, kinds[reply->block.kind].delta_event, "delta", text);
}

static void close_item(Reply *reply) {
    const Block *block = &reply->block;
    send_text(reply, kinds[block->kind].done_event,
              block->kind == BLOCK_CALL ? "arguments" : "text", written(&block->text));
    send_part(reply, "response.content_part.done");
    send_item(reply, "response.output_item.done", true);
    write_comma(&reply->body);
    write_item(&reply->body, reply, true);
}

static const BlockFormat items = {open_item, extend_item, close_item};

// ---- The response

// Writes the response object without its closing brace.
static void write_response(Buffer *out, const Reply *reply, const char *status) {
    write_format(out,
                 "{\"id\":\"resp_%016llx\",\"object\":\"response\",\"created_at\":%lld,"
                 "\"status\":\"%s\",\"store\":false,\"seed\":%lld",
                 (unsigned long long)reply->id, (long long)reply->created, status,
                 (long long)reply->seed);
    write_member(out, ",", "model", text_of(reply->request->service->settings->alias));
    write_text(out, text_of(reply->request->repeated_fields));
    write_format(out, ",\"output\":[");
    write_text(out, written(&reply->body));
    write_format(out, "]");
}

static void write_result(Buffer *out, const Reply *reply) {
    bool is_cut = reply->job->is_truncated;
    Usage usage = reply->job->usage;
    write_response(out, reply, is_cut ? "incomplete" : "completed");
    write_format(out, ",\"error\":null,\"incomplete_details\":%s",
                 is_cut ? "{\"reason\":\"max_output_tokens\"}" : "null");
    write_format(out,
                 ",\"usage\":{\"input_tokens\":%d,\"output_tokens\":%d,\"total_tokens\":%d,"
                 "\"input_tokens_details\":{\"cached_tokens\":%d,\"cache_write_tokens\":0},"
                 "\"output_tokens_details\":{\"reasoning_tokens\":%d}}",
                 usage.prompt, usage.generated, usage.prompt + usage.generated, usage.cached,
                 reply->reasoning_tokens);
    write_timings(out, usage);
    write_format(out, "}");
}

static void send_progress(Reply *reply, const char *type) {
    Buffer event = begin_numbered(reply, type);
    write_format(&event, ",\"response\":");
    write_response(&event, reply, "in_progress");
    write_format(&event, ",\"error\":null,\"incomplete_details\":null,\"usage\":null}");
    end_event(reply, &event);
}

static void keep_alive(Reply *reply) {
    send_progress(reply, "response.in_progress");
}

static void begin(Reply *reply) {
    send_progress(reply, "response.created");
    keep_alive(reply);
}

static void add(Reply *reply, const Output *output) {
    add_blocks(reply, &items, output);
}

static void end_choice(Reply *reply) {
    end_blocks(reply, &items);
}

static void end_stream(Reply *reply) {
    Buffer event = begin_numbered(reply, reply->job->is_truncated ? "response.incomplete"
                                                                  : "response.completed");
    write_format(&event, ",\"response\":");
    write_result(&event, reply);
    end_event(reply, &event);
}

// Codex waits for response.failed. The SDKs raise an exception only for an event with an `error`.
static void fail(Reply *reply) {
    const Request *r = reply->request;
    Buffer error = {0}, event = begin_numbered(reply, "response.failed");
    write_format(&error, ",\"error\":{\"code\":\"%s\"",
                 failure_status(r) == 400 ? "invalid_prompt" : "server_error");
    write_member(&error, ",", "message", text_of(r->error.message));
    write_format(&error, "}");
    write_text(&event, written(&error));
    write_format(&event, ",\"response\":");
    write_response(&event, reply, "failed");
    write_text(&event, written(&error));
    write_format(&event, "}");
    event.failed |= error.failed;
    free(error.data);
    end_event(reply, &event);
}

const ReplyFormat responses_reply = {begin,        add,        keep_alive, end_choice,
                                     write_result, end_stream, fail};
