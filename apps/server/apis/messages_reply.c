// Writes the reply of Anthropic's /v1/messages.
#include "apis.h"

// Clients send a thought back only if it has a signature. Nothing checks this one.
#define SIGNATURE "bitrun"

// ---- Blocks

static void write_block(Buffer *out, const Reply *reply, bool is_done) {
    const Block *block = &reply->block;
    if (block->kind == BLOCK_CALL) {
        write_format(out, "{\"type\":\"tool_use\",\"id\":\"toolu_%016llx%d\"",
                     (unsigned long long)reply->id, block->index);
        write_member(out, ",", "name", text_of(block->name));
        write_format(out, ",\"input\":");
        write_text(out, is_done ? written(&block->text) : text_of("{}"));
    } else if (block->kind == BLOCK_THOUGHT) {
        write_member(out, "{\"type\":\"thinking\",", "thinking", written(&block->text));
        write_member(out, ",", "signature", text_of(is_done ? SIGNATURE : ""));
    } else {
        write_member(out, "{\"type\":\"text\",", "text", written(&block->text));
    }
    write_format(out, "}");
}

static Buffer begin_in_block(const Reply *reply, const char *type) {
    Buffer event = begin_event(type);
    write_format(&event, ",\"index\":%d", reply->block.index);
    return event;
}

static void send_delta(Reply *reply, const char *type, const char *key, Text text) {
    Buffer event = begin_in_block(reply, "content_block_delta");
    write_format(&event, ",\"delta\":{\"type\":\"%s\"", type);
    write_member(&event, ",", key, text);
    write_format(&event, "}");
    end_event(reply, &event);
}

static void open_block(Reply *reply) {
    Buffer event = begin_in_block(reply, "content_block_start");
    write_format(&event, ",\"content_block\":");
    write_block(&event, reply, false);
    end_event(reply, &event);
}

static void extend_block(Reply *reply, Text text) {
    if (reply->block.kind == BLOCK_CALL)
        send_delta(reply, "input_json_delta", "partial_json", text);
    else if (reply->block.kind == BLOCK_THOUGHT)
        send_delta(reply, "thinking_delta", "thinking", text);
    else
        send_delta(reply, "text_delta", "text", text);
}

static void close_block(Reply *reply) {
    if (reply->block.kind == BLOCK_THOUGHT)
        send_delta(reply, "signature_delta", "signature", text_of(SIGNATURE));
    Buffer event = begin_in_block(reply, "content_block_stop");
    end_event(reply, &event);
    write_comma(&reply->body);
    write_block(&reply->body, reply, true);
}

static const BlockFormat blocks = {open_block, extend_block, close_block};

// ---- Why it ended

// The library does not say which stop string it found. If there are several, read_job therefore
// asks for logprobs, which carry the token ids. This keeps the text of the last token, and enough
// text before it to hold the longest stop string.
static void keep_last_tokens(Reply *reply, const Output *output) {
    size_t count;
    const TokenLogprobs *tokens = tokens_of(output, &count);
    Buffer *tail = &reply->tail;
    for (size_t i = 0; i < count; i++) {
        if (tail->size > BITRUN_MAX_STOP_BYTES) {
            memmove(tail->data, tail->data + tail->size - BITRUN_MAX_STOP_BYTES,
                    BITRUN_MAX_STOP_BYTES);
            tail->size = BITRUN_MAX_STOP_BYTES;
        }
        reply->last_token_at = tail->size;
        write_text(tail, text_of_token(reply->request->service->model, tokens[i].picked.id));
    }
}

// Of the stop strings that end in the last token, this is the one that begins first.
static const char *find_stop(const Reply *reply) {
    const char *const *stops = reply->job->options.stop;
    Text tail = written(&reply->tail);
    for (size_t at = 0; at < tail.size; at++)
        for (const char *const *stop = stops; *stop; stop++)
            if (at + strlen(*stop) > reply->last_token_at &&
                text_starts_with((Text){tail.data + at, tail.size - at}, *stop))
                return *stop;
    return stops[0];
}

static void write_stop(Buffer *out, const Reply *reply) {
    const EngineJob *job = reply->job;
    bool has_stop = job->reason == BITRUN_STOP_STRING && reply->calls == 0;
    const char *reason = job->reason == BITRUN_CONTEXT_FULL ? "model_context_window_exceeded"
                         : job->is_truncated                ? "max_tokens"
                         : reply->calls > 0                 ? "tool_use"
                         : has_stop                         ? "stop_sequence"
                                                            : "end_turn";
    write_format(out, "\"stop_reason\":\"%s\",\"stop_sequence\":%s", reason,
                 has_stop ? "" : "null");
    if (has_stop)
        write_json_string(out, text_of(find_stop(reply)));
}

// ---- The message

// Here input_tokens does not include the cached ones.
static void write_tokens(Buffer *out, Usage usage) {
    write_format(out,
                 ",\"usage\":{\"input_tokens\":%d,\"output_tokens\":%d,"
                 "\"cache_read_input_tokens\":%d,\"cache_creation_input_tokens\":0}",
                 usage.prompt - usage.cached, usage.generated, usage.cached);
}

// Writes the message's first members, and a comma after them.
static void begin_message(Buffer *out, const Reply *reply) {
    write_format(out,
                 "{\"id\":\"msg_%016llx\",\"type\":\"message\",\"role\":\"assistant\","
                 "\"seed\":%lld",
                 (unsigned long long)reply->id, (long long)reply->seed);
    write_member(out, ",", "model", text_of(reply->request->service->settings->alias));
    write_format(out, ",\"content\":[");
    write_text(out, written(&reply->body));
    write_format(out, "],");
}

static void write_whole(Buffer *out, const Reply *reply) {
    begin_message(out, reply);
    write_stop(out, reply);
    write_tokens(out, reply->job->usage);
    write_timings(out, reply->job->usage);
    write_format(out, "}");
}

static void begin(Reply *reply) {
    Buffer event = begin_event("message_start");
    write_format(&event, ",\"message\":");
    begin_message(&event, reply);
    write_format(&event, "\"stop_reason\":null,\"stop_sequence\":null");
    write_tokens(&event, (Usage){.prompt = reply->job->count});
    write_format(&event, "}");
    end_event(reply, &event);
}

static void add(Reply *reply, const Output *output) {
    keep_last_tokens(reply, output);
    add_blocks(reply, &blocks, output);
}

static void keep_alive(Reply *reply) {
    Buffer event = begin_event("ping");
    end_event(reply, &event);
}

static void end_choice(Reply *reply) {
    end_blocks(reply, &blocks);
}

static void end_stream(Reply *reply) {
    Buffer event = begin_event("message_delta");
    write_format(&event, ",\"delta\":{");
    write_stop(&event, reply);
    write_format(&event, "}");
    write_tokens(&event, reply->job->usage);
    end_event(reply, &event);
    event = begin_event("message_stop");
    end_event(reply, &event);
}

const ReplyFormat messages_reply = {begin,       add,        keep_alive, end_choice,
                                    write_whole, end_stream, NULL};
