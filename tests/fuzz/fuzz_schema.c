// libFuzzer: a schema, and after a zero byte a text to match. Whatever the matcher allows must be
// JSON, and must pass the code that checks enums against a schema, which shares no rule with it.
#include "tests/helpers/exercise.h"
#include "tests/helpers/schema_walk.h"

#include "chat/grammar/schema_compiler.h"

static bool may_fit(Text schema, Strictness strictness, const Json *value) {
    Error error;
    Json *root = json_parse(schema, &error);
    Compiler c = {grammar_new(&error), root, strictness, .error = &error};
    require(root && c.grammar, "there is memory");
    Parts parts = {0};
    parts_add(&c, &parts, schema_read(c.grammar, root, strictness, &error));
    bool fits = value_fit(&c, &parts, NULL, value) != MISFITS || c.failed;
    compiler_free(&c);
    grammar_free(c.grammar);
    json_free(root);
    return fits;
}

static void check_value(Text schema, Strictness strictness, Text text) {
    Json *value = json_parse(text, &(Error){""});
    require(value, "what is matched is JSON");
    require(strictness == SCHEMA_RELAXED || may_fit(schema, strictness, value),
            "what is matched fits");
    json_free(value);
}

static void exercise_schema(Text schema, Strictness strictness, Text text, uint64_t seed) {
    Compiled c = compile_text(schema, strictness);
    require(c.matcher || c.error.message[0], "an error has a message");
    if (c.matcher && matches(c.matcher, text))
        check_value(schema, strictness, text);
    for (int i = 0; i < 2 && c.matcher; i++) {
        char written[256];
        Walk walk = random_walk(c.matcher, &seed, written, sizeof written);
        require(walk != WALK_STUCK, "there is no dead end");
        if (walk == WALK_ENDED) {
            require(matches(c.matcher, text_of(written)), "a text matches whole as in bytes");
            check_value(schema, strictness, text_of(written));
        }
    }
    free_compiled(&c);
}

// An input that is no JSON object also serves as a pattern, so that its mutations need no escapes.
static void exercise_pattern(Text pattern, Text text, size_t size) {
    static const char *const beside[] = {"", ", \"minLength\": 3, \"maxLength\": 6",
                                         ", \"maxLength\": 2", ", \"format\": \"ipv4\""};
    Buffer schema = {0};
    write_text(&schema, text_of("{\"pattern\": "));
    write_json_string(&schema, pattern);
    write_format(&schema, "%s}", beside[size % COUNT(beside)]);
    exercise_schema(written(&schema), SCHEMA_STRICT, text, size);
    free(schema.data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *start = (const char *)data, *zero = size ? memchr(start, 0, size) : NULL;
    Text schema = {start, zero ? (size_t)(zero - start) : size};
    Text text = zero ? (Text){zero + 1, size - schema.size - 1} : text_of("");
    if (!text_starts_with(schema, "{"))
        exercise_pattern(schema, text, size);
    exercise_schema(schema, (Strictness)(size % (SCHEMA_RELAXED + 1)), text, size);
    return 0;
}
