#include "warnings.h"

#include "console.h"
#include "flags.h"
#include "os/files.h"

static void warn_of_unused(const Options *o) {
    if (!o->unused[0])
        return;
    char list[512] = "";
    for (const char *const *name = o->unused; *name; name++)
        append_to_list(list, sizeof list, *name);
    // -i is the only flag that a mode which generates text can ignore.
    if (o->mode & MODES_THAT_GENERATE)
        warn("warning: %s is ignored, since this run is not a chat at a terminal; use --chat",
             list);
    else
        warn("warning: this mode ignores %s; leave %s out", list, o->unused[1] ? "them" : "it");
}

static bool has_escape(const char *text) {
    return text && (strstr(text, "\\n") || strstr(text, "\\t") || strstr(text, "\\r"));
}

static void warn_of_escapes(const Options *o) {
    bool has_argument = o->prompt || o->question || o->system || o->stops[0];
    bool found = has_escape(o->prompt) || has_escape(o->question) || has_escape(o->system);
    for (const char *const *stop = o->stops; *stop; stop++)
        found = found || has_escape(*stop);
    if (found && !o->escape && !o->no_escape)
        warn("warning: \\n, \\t and \\r are taken literally; add -e to make them escapes, or "
             "--no-escape if that is meant");
    if (o->escape && o->no_escape)
        warn("warning: --no-escape is ignored beside -e; give only one of them");
    else if (o->escape && !has_argument)
        warn("warning: -e does not apply to files or piped input; put real newlines in those");
}

void warn_of_ignored_flags(const Options *o) {
    if (o->mode & MODES_ABOUT_BITRUN)
        return;
    for (const char *const *name = o->repeated; *name; name++)
        warn("warning: %s is given more than once, and only the last counts; give it once", *name);
    if (o->model && o->mode == MODE_SELFTEST)
        warn("warning: --selftest does not read %s; --info checks a file", o->model);
    warn_of_unused(o);
    warn_of_escapes(o);
}

void warn_of_slow_storage(const Options *o) {
    Text path = text_of(o->model);
    bool shared = text_starts_with(path, "/sdcard/") || text_starts_with(path, "/storage/");
    if (shared && !o->library.no_mmap && getenv("ANDROID_ROOT"))
        warn("warning: mapping from Android's shared storage is very slow; add --no-mmap, or move "
             "the file");
}

void warn_of_unread_input(const Options *o) {
    static bool warned;
    if (warned || !(o->mode & MODES_WITH_PROMPT) || (!o->prompt && !o->prompt_file))
        return;
    FileId input = id_of_stream(stdin); // -f /dev/stdin does read it
    if (is_same_file(input, id_of_path(o->prompt_file)) ||
        is_same_file(input, id_of_path(o->system_file)) || !input_is_waiting())
        return;
    warn("warning: the piped input is ignored beside %s; to use it, %s, or else add </dev/null",
         o->prompt ? "-p" : "-f", o->prompt ? "put --ask in place of -p" : "leave -f out");
    warned = true;
}
