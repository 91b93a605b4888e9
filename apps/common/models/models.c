#include "models.h"

#include "apps/common/console.h"
#include "apps/common/flags.h"
#include "internal.h"

#include <errno.h>

// These come with the program.
static const Listing demos[] = {
    {"demo-bitnet", .licence = "MIT", .bytes = 1270656, .memory = 31000000},
    {"demo-bonsai", .licence = "MIT", .bytes = 522048, .memory = 33000000},
    {"demo-bonsai2", .licence = "MIT", .bytes = 1232480, .memory = 36000000},
};

// A 32-bit process has 3 GB of addresses, less its code and stacks. A float LM head is mapped
// without counting as memory, and the file's size bounds the weights with it.
static bool fits_address_space(const Listing *listing) {
    return sizeof(void *) >= 8 || MAX(listing->bytes, listing->memory) <= 2800000000U;
}

// A longer context and other programs need some memory too.
static const char *how_it_fits(const Listing *listing) {
    uint64_t available = memory_limit();
    if (!fits_address_space(listing) || listing->memory > available)
        return "no";
    if (available == UINT64_MAX)
        return "?";
    return listing->memory > available / 4 * 3 ? "barely" : "yes";
}

// ---- bitrun list

static void print_size(uint64_t bytes) {
    bool is_large = bytes >= 999500000;
    printf("%5.*f %s  ", is_large, (double)bytes / (is_large ? 1e9 : 1e6), is_large ? "GB" : "MB");
}

// Returns the whole file if there is one, or else a part.
static const LocalFile *find_local(const LocalFiles *local, const char *name) {
    for (size_t i = 0; i < local->count; i++)
        if (strcmp(local->files[i].name, name) == 0)
            return &local->files[i];
    return NULL;
}

static void print_listing(const Listing *listing, const LocalFiles *local, int width) {
    char path[MAX_PATH_BYTES];
    const char *absence = find_local(local, listing->name) ? "part" : "no";
    printf("%-*s ", width, listing->name);
    print_size(listing->bytes);
    print_size(listing->memory);
    printf("%-7s %-5s %s\n", how_it_fits(listing),
           find_model_file(listing->name, path) ? "yes" : absence, listing->licence);
}

static bool has_listing(const Catalog *catalog, const char *name) {
    for (size_t i = 0; i < COUNT(demos); i++)
        if (strcmp(demos[i].name, name) == 0)
            return true;
    return catalog_find(catalog, name) != NULL;
}

static void print_table(const Catalog *catalog, const LocalFiles *local) {
    int width = 22;
    for (size_t i = 0; i < local->count; i++)
        width = MAX(width, (int)strlen(local->files[i].name));
    printf("%-*s %8s  %8s  %-7s %-5s %s\n", width, "NAME", "SIZE", "MEMORY", "FITS", "HERE",
           "LICENCE");
    for (int i = 0; i < catalog->count; i++)
        print_listing(&catalog->listings[i], local, width);
    for (size_t i = 0; i < COUNT(demos); i++)
        print_listing(&demos[i], local, width);
    for (size_t i = 0; i < local->count; i++) {
        const LocalFile *file = &local->files[i];
        if (has_listing(catalog, file->name) || find_local(local, file->name) != file)
            continue;
        printf("%-*s ", width, file->name);
        print_size(file->bytes);
        printf("%8s  %-7s %-5s ?\n", "?", "?", file->is_part ? "part" : "yes");
    }
}

bool print_models(Error *error) {
    Catalog catalog = {0};
    LocalFiles local = {0};
    char folder[MAX_PATH_BYTES];
    bool ok = catalog_read(&catalog, error);
    for (int i = 0; ok && i < MODEL_FOLDERS; i++)
        ok = !model_folder(i, folder) || local_files_add(&local, folder, error);
    if (ok) {
        print_table(&catalog, &local);
        ok = flush_output(error);
    }
    local_files_free(&local);
    if (ok && sizeof(void *) < 8)
        note("this is a 32-bit build, so the large files do not fit in any amount of memory");
    if (ok && download_folder(folder, error))
        note("`bitrun pull NAME` downloads into %s", folder);
    free(catalog.listings);
    return ok;
}

// ---- bitrun pull

// Adds to the message how to find a name that exists. Returns false.
static bool suggest_name(const Catalog *catalog, const char *name, Error *error) {
    Guess guess = {0};
    for (int i = 0; i < catalog->count; i++)
        guess_offer(&guess, name, catalog->listings[i].name);
    for (size_t i = 0; i < COUNT(demos); i++)
        guess_offer(&guess, name, demos[i].name);
    Error cause = *error;
    if (guess.name)
        return FAIL(error, "%s; did you mean %s? `bitrun list` shows all", cause.message,
                    guess.name);
    return FAIL(error, "%s; `bitrun list` shows the names", cause.message);
}

static void warn_if_too_large(const Listing *listing) {
    Error shortage;
    if (!fits_address_space(listing)) {
        warn("warning: %s needs a 64-bit build", listing->name);
    } else if (listing->memory > memory_limit()) {
        too_little_memory(listing->memory, "", memory_limit(), &shortage);
        warn("warning: %s: %s", listing->name, shortage.message);
    }
}

static bool read_source(const char *text, Listing *source, Error *error) {
    char hub[MAX_PATH_BYTES];
    hub_address(hub);
    return parse_source(text, hub, source, error);
}

static bool can_pull(const Catalog *catalog, const char *name, Error *error) {
    char path[MAX_PATH_BYTES];
    if (file_name(name) != name)
        return read_source(name, &(Listing){0}, error);
    if (catalog_find(catalog, name) || find_model_file(name, path))
        return true;
    set_error(error, "%s is not in %s", name, catalog->path);
    return suggest_name(catalog, name, error);
}

static bool pull_source(const char *text, Error *error) {
    char folder[MAX_PATH_BYTES];
    Listing source;
    if (!read_source(text, &source, error) || !download_folder(folder, error) ||
        !download(source, folder, error))
        return false;
    const char *quote = strpbrk(source.name, " ()&;$") ? "'" : "";
    note("`bitrun %s%s%s` runs it", quote, source.name, quote);
    return true;
}

bool pull_models(char *const *names, Error *error) {
    Catalog catalog = {0};
    char path[MAX_PATH_BYTES];
    bool ok = catalog_read(&catalog, error);
    for (int i = 0; ok && names[i]; i++)
        ok = can_pull(&catalog, names[i], error);
    for (int i = 0; ok && names[i]; i++) {
        const Listing *listing = catalog_find(&catalog, names[i]);
        if (listing) {
            warn_if_too_large(listing);
            ok = download_folder(path, error) && download(*listing, path, error);
        } else if (file_name(names[i]) != names[i]) {
            ok = pull_source(names[i], error);
        } else if (find_model_file(names[i], path)) {
            note("%s is already there", path);
        }
    }
    free(catalog.listings);
    return ok;
}

// ---- bitrun rm

// Whatever `pull` was given stands for the name that it saved the file under.
static void local_name(const char *text, char name[MAX_PATH_BYTES]) {
    Listing source;
    if (read_source(text, &source, &(Error){""}))
        snprintf(name, MAX_PATH_BYTES, "%s", source.name);
    else
        snprintf(name, MAX_PATH_BYTES, "%.*s", size_without_ending(text), text);
}

// Holding a part's lock keeps a download from starting on it meanwhile.
static bool remove_local_file(const LocalFile *file, const char *folder, Error *error) {
    FILE *lock = file->is_part ? open_locked(file->path, false) : NULL;
    if (file->is_part && !lock && errno == EAGAIN)
        return FAIL(error, "%s is being downloaded; stop that first", file->name);
    remove_file(file->path);
    int cause = errno;
    if (lock)
        fclose(lock);
    if (kind_of_path(file->path) != PATH_MISSING)
        return FAIL(error, "cannot remove %s: %s", file->path, strerror(cause));
    remove_empty_folders(folder, file->path);
    note("removed %s", file->path);
    return true;
}

bool remove_models(char *const *names, Error *error) {
    char folder[MAX_PATH_BYTES], name[MAX_PATH_BYTES];
    LocalFiles local = {0};
    bool ok = download_folder(folder, error) && local_files_add(&local, folder, error);
    for (int i = 0; ok && names[i]; i++) {
        local_name(names[i], name);
        ok = find_local(&local, name) ||
             FAIL(error, "%s is not in %s, and rm removes nothing elsewhere", names[i], folder);
        if (ok && strcmp(names[i], name) != 0 && kind_of_path(names[i]) == PATH_FILE)
            ok = FAIL(error, "%s is a file here, but rm takes a name in %s, such as %s", names[i],
                      folder, name);
    }
    for (int i = 0; ok && names[i]; i++) {
        local_name(names[i], name);
        // Backwards, so that a part in use is met before its whole file is gone.
        for (size_t j = local.count; ok && j-- > 0;)
            if (strcmp(local.files[j].name, name) == 0)
                ok = remove_local_file(&local.files[j], folder, error);
    }
    local_files_free(&local);
    return ok;
}

// ---- bitrun NAME

static bool user_agrees(const Listing *listing, const char *folder) {
    char answer[64];
    warn_if_too_large(listing);
    fprintf(stderr, "%s is not here yet. Download %.0f MB into ", listing->name,
            (double)listing->bytes / 1e6);
    print_text(stderr, text_of(folder));
    fputs("? [Y/n] ", stderr);
    fflush(stderr);
    return terminal_read(answer, sizeof answer, false) > 0 && strchr("yY\r\n", answer[0]);
}

static bool offer_to_pull(const Catalog *catalog, const char *name, Error *error) {
    const Listing *listing = catalog_find(catalog, name);
    char folder[MAX_PATH_BYTES];
    if (!listing) {
        set_error(error, "%s: No such file or model", name);
        return suggest_name(catalog, name, error);
    }
    if (!download_folder(folder, error))
        return false;
    if (is_terminal(stdin) && is_terminal(stderr) && user_agrees(listing, folder))
        return download(*listing, folder, error);
    return FAIL(error, "%s is not here yet; `bitrun pull %s` downloads its %.0f MB", listing->name,
                listing->name, (double)listing->bytes / 1e6);
}

// OWNER/REPO/FILE, or a URL. If it begins with a folder that is here, it is meant as a path.
static bool resolve_source(const char **model, char path[MAX_PATH_BYTES], Error *error) {
    const char *text = *model;
    char name[MAX_PATH_BYTES];
    local_name(text, name);
    if (find_model_file(name, path)) {
        *model = path;
        return true;
    }
    snprintf(name, sizeof name, "%.*s", (int)strcspn(text, "/"), text);
    if (kind_of_path(name) == PATH_FOLDER || !read_source(text, &(Listing){0}, &(Error){""}))
        return true;
    return FAIL(error, "%s: No such file or model; `bitrun pull` downloads it, if it is %s", text,
                is_url(text) ? "a GGUF file" : "on the hub");
}

// Whatever cannot be a name is left for bitrun_open, which says what is wrong with it.
bool resolve_model(const char **model, char path[MAX_PATH_BYTES], Error *error) {
    const char *name = *model;
    PathKind kind = kind_of_path(name);
    if (kind == PATH_FILE || kind == PATH_OTHER)
        return true;
    if (file_name(name) != name)
        return resolve_source(model, path, error);
    if (find_model_file(name, path)) {
        *model = path;
        return true;
    }
    Catalog catalog = {0};
    Error cause;
    bool ok = kind == PATH_FOLDER;
    if (!catalog_read(&catalog, &cause))
        set_error(error, "%s: No such file, and no names are known: %s", name, cause.message);
    else if (kind == PATH_MISSING || catalog_find(&catalog, name))
        ok = offer_to_pull(&catalog, name, error);
    if (ok && find_model_file(name, path))
        *model = path;
    free(catalog.listings);
    return ok;
}
