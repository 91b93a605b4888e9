#include "reasoning_flags.h"

// Returns the table's own copy of the word, or NULL.
#define AMONG(word, ...) find_word(word, (const char *const[]){__VA_ARGS__, NULL})

static const char *find_word(const char *word, const char *const *words) {
    while (*words && strcmp(word, *words) != 0)
        words++;
    return *words;
}

static bool set_reasoning(bitrun_options *lib, const char *word, Error *error) {
    if (AMONG(word, "on", "true", "enabled", "1"))
        lib->reasoning = 1;
    else if (AMONG(word, "off", "false", "disabled", "0"))
        lib->reasoning = 0;
    else if (!AMONG(word, "auto", "-1"))
        return FAIL(error, "--reasoning needs on, off or auto, not \"%s\"", word);
    return true;
}

static bool set_effort(bitrun_options *lib, const char *word, Error *error) {
    static const char *const efforts[] = {"low", "medium", "xhigh", NULL};
    lib->reasoning_effort = find_word(word, efforts);
    return lib->reasoning_effort || strcmp(word, "default") == 0 ||
           FAIL(error, "the reasoning effort can be low, medium or xhigh, not \"%s\"", word);
}

static bool set_format(Options *o, const char *word, Error *error) {
    o->inline_reasoning = AMONG(word, "none", "deepseek-legacy") != NULL;
    return o->inline_reasoning || AMONG(word, "auto", "deepseek") ||
           FAIL(error,
                "--reasoning-format needs auto, none, deepseek or deepseek-legacy, not \"%s\"",
                word);
}

// Reads one member of the object, and returns its size, or 0 if it is not one that bitrun knows.
static int read_member(const char *json, char *thinking, char *effort) {
    int size = 0;
    if (sscanf(json, " \"enable_thinking\" : %15[a-z] %n", thinking, &size) == 1)
        return AMONG(thinking, "true", "false") ? size : 0;
    return sscanf(json, " \"reasoning_effort\" : \"%15[a-z]\" %n", effort, &size) == 1 ? size : 0;
}

static const char *skip_spaces(const char *text) {
    return text + strspn(text, " \t\r\n");
}

// Reads a JSON object that has only the two keys which bitrun can honour.
static bool read_template_kwargs(bitrun_options *lib, const char *json, Error *error) {
    char thinking[16] = "auto", effort[16] = "default";
    const char *at = skip_spaces(json);
    bool ok = *at == '{';
    if (ok && *skip_spaces(at + 1) == '}')
        at = skip_spaces(at + 1);
    for (char separator = '{'; ok && *at == separator; separator = ',') {
        int size = read_member(at + 1, thinking, effort);
        ok = size > 0;
        at += 1 + size;
    }
    if (!ok || *at != '}' || *skip_spaces(at + 1))
        return FAIL(error, "--chat-template-kwargs needs a JSON object with no other keys than "
                           "\"enable_thinking\" (true or false) and \"reasoning_effort\"");
    return set_reasoning(lib, thinking, error) && set_effort(lib, effort, error);
}

// A launcher's --chat-template-kwargs gives way to the flags that its user adds.
bool resolve_reasoning(Options *o, const ReasoningFlags *flags, Error *error) {
    bitrun_options *lib = &o->library;
    return (!flags->template_kwargs || read_template_kwargs(lib, flags->template_kwargs, error)) &&
           (!flags->reasoning || set_reasoning(lib, flags->reasoning, error)) &&
           (!flags->effort || set_effort(lib, flags->effort, error)) &&
           (!flags->format || set_format(o, flags->format, error));
}
