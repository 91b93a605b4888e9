#include "history.h"

bool history_add(History *h, const char *role, const char *text, Error *error) {
    bitrun_message *messages = realloc(h->messages, (h->count + 1) * sizeof *messages);
    if (!messages)
        return FAIL(error, "out of memory");
    h->messages = messages;
    size_t size = strlen(text) + 1;
    char *copy = malloc(size);
    if (!copy)
        return FAIL(error, "out of memory");
    messages[h->count++] = (bitrun_message){role, memcpy(copy, text, size)};
    if (strcmp(role, "system") == 0)
        h->first = h->count;
    return true;
}

static void forget(History *h, int from, int count) {
    for (int i = from; i < from + count; i++)
        free((char *)h->messages[i].text);
    h->count -= count;
    for (int i = from; i < h->count; i++)
        h->messages[i] = h->messages[i + count];
}

void history_drop_last(History *h) {
    forget(h, h->count - 1, 1);
}

void history_clear(History *h) {
    forget(h, h->first, h->count - h->first);
}

void history_free(History *h) {
    forget(h, 0, h->count);
    free(h->messages);
}

int history_turns(const History *h) {
    return (h->count - h->first) / 2;
}

// Forgetting makes the KV cache useless, so it should be rare: the turns that stay may take only
// half of the room that the system prompt and the new message leave.
int history_trim(History *h, int size, TokenCounter *counter, void *user, Error *error) {
    bitrun_message kept_anyway[] = {h->messages[0], h->messages[h->count - 1]};
    int least =
        h->first ? counter(user, kept_anyway, 2, error) : counter(user, kept_anyway + 1, 1, error);
    if (least < 0 || least >= size)
        return least;
    int frame = counter(user, h->messages, 0, error); // what every chat has, such as BOS
    if (frame < 0)
        return -1;

    int forgotten = history_turns(h);
    for (int room = (size - least) / 2; forgotten > 1; forgotten--) {
        int tokens = counter(user, h->messages + h->first + 2 * (forgotten - 1), 2, error);
        if (tokens < 0)
            return -1;
        room -= tokens - frame;
        if (room < 0)
            break;
    }
    forget(h, h->first, 2 * forgotten);
    return least;
}
