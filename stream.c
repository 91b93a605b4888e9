#include "stream.h"

#include "unicode.h"

bool stops_add(Stops *stops, const char *string, Error *error) {
    Text stop = text_of(string);
    if (stops->count == MAX_STOPS)
        return FAIL(error, "stop can be given %d times at most", MAX_STOPS);
    if (stop.size == 0 || stop.size > MAX_STOP_BYTES || utf8_valid_size(stop) < stop.size)
        return FAIL(error, "stop needs UTF-8 text of 1 to %d bytes", MAX_STOP_BYTES);
    stops->strings[stops->count++] = string;
    return true;
}

static bool ends_with(const Stream *stream, const char *string, size_t size) {
    return size <= stream->size && memcmp(stream->text + stream->size - size, string, size) == 0;
}

static void append(Stream *stream, Text character) {
    memcpy(stream->text + stream->size, character.data, character.size);
    stream->size += character.size;
    size_t longest = 0;
    for (int i = 0; i < stream->stops.count; i++) {
        Text stop = text_of(stream->stops.strings[i]);
        if (ends_with(stream, stop.data, stop.size))
            longest = MAX(longest, stop.size);
    }
    stream->size -= longest;
    stream->stopped = longest > 0;
}

static void take_byte(Stream *stream, char byte) {
    stream->partial[stream->partial_size++] = byte;
    while (stream->partial_size > 0 && !stream->stopped) {
        size_t size;
        int32_t code = utf8_decode((Text){stream->partial, stream->partial_size}, &size);
        if (code == UTF8_INCOMPLETE)
            return;
        append(stream,
               code == UTF8_INVALID ? text_of("\xEF\xBF\xBD") : (Text){stream->partial, size});
        stream->partial_size -= size;
        memmove(stream->partial, stream->partial + size, stream->partial_size);
    }
}

// How many bytes at the end could still become a stop string.
static size_t undecided(const Stream *stream) {
    size_t longest = 0;
    for (int i = 0; i < stream->stops.count && !stream->stopped; i++) {
        Text stop = text_of(stream->stops.strings[i]);
        for (size_t size = longest + 1; size < stop.size; size++)
            if (ends_with(stream, stop.data, size))
                longest = size;
    }
    return longest;
}

static void drop_shown(Stream *stream) {
    stream->size -= stream->shown;
    memmove(stream->text, stream->text + stream->shown, stream->size);
}

Text stream_push(Stream *stream, Text bytes) {
    drop_shown(stream);
    for (size_t i = 0; i < bytes.size && !stream->stopped; i++)
        take_byte(stream, bytes.data[i]);
    stream->shown = stream->size - undecided(stream);
    return (Text){stream->text, stream->shown};
}

Text stream_finish(Stream *stream) {
    drop_shown(stream);
    stream->shown = stream->size;
    return (Text){stream->text, stream->shown};
}
