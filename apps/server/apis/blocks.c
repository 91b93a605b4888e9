// Both APIs reply with a list of blocks, and a stream opens, extends and closes each in turn. A
// whole reply takes the same steps, and sends none of the events.
#include "apis.h"

Buffer begin_event(const char *type) {
    Buffer event = {0};
    write_format(&event, "{\"type\":\"%s\"", type);
    return event;
}

// An event's name is its type, with which its JSON begins.
void end_event(Reply *reply, Buffer *event) {
    write_format(event, "}");
    char name[64] = "";
    if (!event->failed) {
        const char *type = event->data + strlen("{\"type\":\"");
        snprintf(name, sizeof name, "%.*s", (int)strcspn(type, "\""), type);
    }
    if (reply->job->streams)
        reply_send_event(reply, name, event);
    else
        free(event->data);
}

static void close_block(Reply *reply, const BlockFormat *format) {
    Block *block = &reply->block;
    if (block->kind == BLOCK_NONE)
        return;
    format->close(reply);
    reply->body.failed |= block->text.failed;
    reply->calls += block->kind == BLOCK_CALL;
    free(block->text.data);
    *block = (Block){.index = block->index + 1};
}

static void add_to_block(Reply *reply, const BlockFormat *format, BlockKind kind, const char *name,
                         Text text) {
    if (reply->block.kind != kind) {
        close_block(reply, format);
        reply->block.kind = kind;
        reply->block.name = name;
        format->open(reply);
    }
    write_text(&reply->block.text, text);
    if (text.size > 0)
        format->extend(reply, text);
}

void add_blocks(Reply *reply, const BlockFormat *format, const Output *output) {
    if (output->reasoning.size > 0)
        add_to_block(reply, format, BLOCK_THOUGHT, NULL, written(&output->reasoning));
    if (output->content.size > 0)
        add_to_block(reply, format, BLOCK_TEXT, NULL, written(&output->content));
    Text calls = written(&output->calls);
    for (const char *name = calls.data; name < calls.data + calls.size;) {
        const char *arguments = name + strlen(name) + 1;
        add_to_block(reply, format, BLOCK_CALL, name, text_of(arguments));
        close_block(reply, format);
        name = arguments + strlen(arguments) + 1;
    }
}

// Clients look for a text in a finished reply without calls, even if it is empty.
void end_blocks(Reply *reply, const BlockFormat *format) {
    if (reply->calls == 0 && !reply->job->is_truncated)
        add_to_block(reply, format, BLOCK_TEXT, NULL, text_of(""));
    reply->block.is_cut = reply->job->is_truncated;
    close_block(reply, format);
}
