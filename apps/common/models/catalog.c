#include "internal.h"

#include "apps/common/console.h"

#include <errno.h>

// ---- Folders. apps/python/bitrun/_names.py has the same rules.

bool download_folder(char folder[MAX_PATH_BYTES], Error *error) {
    static const struct {
        const char *variable, *rest;
    } places[] = {
        {"BITRUN_MODELS", ""},
#if defined(_WIN32)
        {"LOCALAPPDATA", "/bitrun"},
#elif defined(__APPLE__)
        {"HOME", "/Library/Caches/bitrun"},
#else
        {"XDG_CACHE_HOME", "/bitrun"},
        {"HOME", "/.cache/bitrun"},
#endif
    };
    char value[MAX_PATH_BYTES];
    for (size_t i = 0; i < COUNT(places); i++)
        if (read_environment(places[i].variable, value))
            return FORMAT_PATH(folder, error, "%s%s", value, places[i].rest);
    return FAIL(error, "there is no home folder to keep models in; set BITRUN_MODELS");
}

// What comes with the program is in ../share/bitrun once it is installed, and beside it before.
static bool find_beside_program(const char *below, PathKind kind, char path[MAX_PATH_BYTES]) {
    char program[MAX_PATH_BYTES], found[MAX_PATH_BYTES];
    return program_path(program) &&
           FORMAT_PATH(found, &(Error){""}, "%.*s%s", (int)(file_name(program) - program), program,
                       below) &&
           kind_of_path(found) == kind && resolve_path(found, path);
}

bool model_folder(int index, char folder[MAX_PATH_BYTES]) {
    if (index == 0)
        return download_folder(folder, &(Error){""});
    return find_beside_program(index == 1 ? "models" : "../share/bitrun", PATH_FOLDER, folder);
}

bool find_model_file(const char *name, char path[MAX_PATH_BYTES]) {
    char folder[MAX_PATH_BYTES];
    if (file_name(name) != name && !is_safe_name(name))
        return false;
    for (int i = 0; i < MODEL_FOLDERS; i++)
        if (model_folder(i, folder) &&
            FORMAT_PATH(path, &(Error){""}, "%s/%.*s.gguf", folder, size_without_ending(name),
                        name) &&
            kind_of_path(path) == PATH_FILE)
            return true;
    return false;
}

// ---- models.txt

// Returns 0 unless the text is a whole number.
static uint64_t number_of(const char *text) {
    return text[strspn(text, "0123456789")] ? 0 : strtoull(text, NULL, 10);
}

// The memory may be left out, and is then taken to be the file's size.
static bool parse_listing(const char *line, Listing *l) {
    char bytes[20], megabytes[10] = "";
    *l = (Listing){0};
    if (sscanf(line, "%127s %1023s %19s %64s %63s %9s", l->name, l->url, bytes, l->sha256,
               l->licence, megabytes) < 5)
        return false;
    l->name[size_without_ending(l->name)] = 0;
    l->bytes = number_of(bytes);
    l->memory = number_of(megabytes) > 0 ? number_of(megabytes) * 1000000 : l->bytes;
    return l->bytes > 0 && strspn(l->sha256, "0123456789abcdef") == SHA256_DIGITS &&
           file_name(l->name) == l->name;
}

static bool add_line(Catalog *c, const char *line, int number, Error *error) {
    const char *text = without_byte_order_mark(text_of(line)).data;
    text += strspn(text, " \t\r\n");
    const char *rest = text + strcspn(text, "\r");
    if (rest[strspn(rest, "\r\n")])
        return FAIL(error, "the lines end in CR alone; save them with LF or CRLF");
    if (!*text || *text == '#')
        return true;
    Listing *listings = realloc(c->listings, (c->count + 1) * sizeof *listings);
    if (!listings)
        return out_of_memory(error);
    c->listings = listings;
    return parse_listing(text, &listings[c->count++]) ||
           FAIL(error, "line %d is not \"NAME.gguf URL BYTES SHA256 LICENCE\"", number);
}

static bool read_list_file(Catalog *c, Error *error) {
    FILE *file = stream_open(c->path, "rb");
    if (!file)
        return FAIL(error, "%s: %s", c->path, strerror(errno));
    char line[2048];
    bool ok = true;
    for (int number = 1; ok && fgets(line, sizeof line, file); number++)
        ok = add_line(c, line, number, error);
    ok = ok && (!ferror(file) || FAIL(error, "%s", strerror(errno)));
    fclose(file);
    return ok || blame(c->path, error);
}

static const char *const built_in_lines[] = {
#if __has_include("models_txt.h") // the Makefile writes it; a build without make has no list
#include "models_txt.h"
#endif
    NULL,
};

bool catalog_read(Catalog *c, Error *error) {
    if (read_environment("BITRUN_MODEL_LIST", c->path))
        return read_list_file(c, error);
    if (find_beside_program("models.txt", PATH_FILE, c->path) ||
        find_beside_program("../share/bitrun/models.txt", PATH_FILE, c->path)) {
        if (read_list_file(c, error))
            return true;
        // The program may have been copied beside another program's models.txt.
        warn("warning: %s; using the built-in list", error->message);
    }
    c->count = 0;
    snprintf(c->path, sizeof c->path, "the built-in list");
    for (int i = 0; built_in_lines[i]; i++)
        if (!add_line(c, built_in_lines[i], i + 1, error))
            return false;
    return true;
}

const Listing *catalog_find(const Catalog *c, const char *name) {
    for (int i = 0; i < c->count; i++)
        if (text_is((Text){name, size_without_ending(name)}, c->listings[i].name))
            return &c->listings[i];
    return NULL;
}
