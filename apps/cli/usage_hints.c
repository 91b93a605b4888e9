// Refuses arguments that people type from habit, and names the flag that does what they meant.
#include "options.h"

#include "apps/common/os/os.h"
#include "replace.h"

bool is_command(const char *argument, const char *command) {
    return argument && strcmp(argument, command) == 0 && !file_starts_with(argument, "GGUF");
}

// Returns the word if it names a mode that has a flag of that name, and else NULL.
static const char *mode_word(const char *argument) {
    static const char *const words[] = {"chat",  "ask",      "embed",      "info",
                                        "bench", "tokenize", "perplexity", "selftest"};
    for (size_t i = 0; i < COUNT(words); i++)
        if (is_command(argument, words[i]))
            return words[i];
    return NULL;
}

bool refuse_foreign_command(const char *argument, Error *error) {
    static const char *const hints[][2] = {
        {"run", "`bitrun NAME` runs a model"},
        {"serve", "`bitrun-server NAME` serves a model"},
        {"server", "`bitrun-server NAME` serves a model"},
        {"show", "`bitrun NAME --info` describes a model"},
        {"ls", "`bitrun list` shows the models"},
        {"download", "`bitrun pull NAME` downloads a model"},
        {"remove", "`bitrun rm NAME` removes a model"},
    };
    for (size_t i = 0; i < COUNT(hints); i++)
        if (is_command(argument, hints[i][0]))
            return FAIL(error, "there is no command %s; %s", hints[i][0], hints[i][1]);
    const char *word = mode_word(argument);
    return !word || FAIL(error, "there is no command %s; it is a flag, --%s", word, word);
}

static bool begins_like_json(const char *text) {
    const char *start = without_byte_order_mark(text_of(text)).data;
    start += strspn(start, " \t\r\n");
    return *start == '{' || *start == '[';
}

static bool has_ending(const char *text, const char *ending) {
    const char *dot = strrchr(text, '.');
    return dot && strcmp(dot, ending) == 0;
}

static const char *hint_for_surplus(const Options *o, const char *argument) {
    if (o->json && begins_like_json(argument))
        return "--json takes no value; a schema goes after -j";
    if (o->json && has_ending(argument, ".json"))
        return "--json takes no value; -jf reads a schema, and > writes the result to a file";
    if (file_starts_with(argument, "GGUF") || has_ending(argument, ".gguf"))
        return "there is one model, which comes first; a question goes after --ask, in quotes";
    if (kind_of_path(argument) == PATH_FILE)
        return "a file goes after -f, and a question about it after --ask";
    if (o->question)
        return "a question goes after --ask, in quotes";
    return o->prompt ? "a prompt goes after -p, in quotes"
                     : "a question goes after --ask, and a prompt goes after -p, in quotes";
}

bool refuse_surplus(const Options *o, const char *argument, Error *error) {
    const char *word = o->prompt || o->question ? NULL : mode_word(argument);
    if (word)
        return FAIL(error, "unexpected argument \"%s\"; did you mean --%s?", word, word);
    return FAIL(error, "unexpected argument \"%.*s\"; %s", TEXT_ARGS(text_of(argument)),
                hint_for_surplus(o, argument));
}

// Whether a missing file's name looks like a prompt: it has a space, but no folder or extension.
static bool is_sentence(const char *path) {
    return path && strchr(path, ' ') && !strpbrk(path, "/\\") && !strstr(path, ".gguf") &&
           !has_ending(path, ".txt") && kind_of_path(path) == PATH_MISSING;
}

// In llama2.c -t is the temperature, and in several chat programs -s is the system prompt.
bool refuse_misplaced_values(const Options *o, const char *threads, const char *seed,
                             Error *error) {
    if (threads && strpbrk(threads, ".,"))
        return FAIL(error, "-t needs a whole number of threads; for a temperature, use --temp %s",
                    threads);
    if (strchr(seed, ' '))
        return FAIL(error, "--seed needs a whole number; a system prompt goes after --system");
    const char *schema = o->library.json_schema;
    if (schema && !begins_like_json(schema) &&
        (has_ending(schema, ".json") || kind_of_path(schema) != PATH_MISSING))
        return FAIL(error, "-j takes the schema itself; to read it from a file, use -jf %s",
                    schema + (schema[0] == '@'));
    if (o->schema_file && begins_like_json(o->schema_file) &&
        kind_of_path(o->schema_file) == PATH_MISSING)
        return FAIL(error, "-jf takes a file; the schema itself goes after -j");
    if (is_sentence(o->model))
        return FAIL(error,
                    "\"%.*s\" is no model; the model comes first, and a question after --ask",
                    TEXT_ARGS(text_of(o->model)));
    if (is_sentence(o->system_file))
        return FAIL(error, "-sysf: there is no file \"%.*s\"; the text itself goes after --system",
                    TEXT_ARGS(text_of(o->system_file)));
    return !is_sentence(o->prompt_file) ||
           FAIL(error, "-f: there is no file \"%.*s\"; the text itself goes after --ask or -p",
                TEXT_ARGS(text_of(o->prompt_file)));
}
