// The matcher for tests/ci/schemas.py. The input is texts that each end in a zero byte. "S" before
// a schema is answered with "ok" or the error, "T" before a text with 1 if it matches and else 0,
// and "W" with a random text that matches, which is empty if it grows too long. "A" is like "S",
// for the arguments of a strict tool.
#include "tests/helpers/schema_walk.h"

static void answer(const char *request, Compiled *compiled) {
    static char text[WALK_ROOM];
    static uint64_t seed;
    if (request[0] == 'S' || request[0] == 'A') {
        free_compiled(compiled);
        *compiled = compile_text(text_of(request + 1),
                                 request[0] == 'S' ? SCHEMA_STRICT : SCHEMA_STRICT_TOOL);
        printf("%s", compiled->matcher ? "ok" : compiled->error.message);
    } else if (request[0] == 'T') {
        printf("%d", matches(compiled->matcher, text_of(request + 1)));
    } else {
        Walk walk = random_walk(compiled->matcher, &seed, text, WALK_ROOM);
        printf("%s", walk == WALK_ENDED ? text : walk == WALK_STUCK ? "a dead end" : "");
    }
    putchar(0);
    fflush(stdout);
}

int main(void) {
    Compiled compiled = {0};
    Buffer request = {0};
    for (int byte = getchar(); byte != EOF; byte = getchar()) {
        if (byte) {
            write_text(&request, (Text){&(char){(char)byte}, 1});
        } else {
            answer(written(&request).data, &compiled);
            request.size = 0;
        }
    }
    free(request.data);
    free_compiled(&compiled);
    return 0;
}
