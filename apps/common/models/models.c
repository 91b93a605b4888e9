#include "models.h"

#include "apps/common/console.h"
#include "apps/common/flags.h"
#include "internal.h"

// These come with the program.
static const Listing demos[] = {
    {"demo-bitnet", .licence = "MIT", .bytes = 1270656, .memory = 31000000},
    {"demo-bonsai", .licence = "MIT", .bytes = 522048, .memory = 33000000},
    {"demo-bonsai2", .licence = "MIT", .bytes = 1232480, .memory = 36000000},
};

// The file is mapped whole, beside what the program allocates. A 32-bit process has 3 GB of
// addresses, less its code and stacks, and no one mapping may have 2 GB.
static bool fits_address_space(const Listing *listing) {
    return sizeof(void *) >= 8 ||
           (listing->bytes <= INT32_MAX && listing->bytes + listing->memory <= 2700000000U);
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

static void print_listing(const Listing *listing) {
    char path[MAX_PATH_BYTES];
    printf("%-22s ", listing->name);
    print_size(listing->bytes);
    print_size(listing->memory);
    printf("%-7s %-5s %s\n", how_it_fits(listing),
           find_model_file(listing->name, path) ? "yes" : "no", listing->licence);
}

bool print_models(Error *error) {
    Catalog catalog = {0};
    char folder[MAX_PATH_BYTES];
    bool ok = catalog_read(&catalog, error);
    if (ok) {
        printf("%-22s %8s  %8s  %-7s %-5s %s\n", "NAME", "SIZE", "MEMORY", "FITS", "HERE",
               "LICENCE");
        for (int i = 0; i < catalog.count; i++)
            print_listing(&catalog.listings[i]);
        for (size_t i = 0; i < COUNT(demos); i++)
            print_listing(&demos[i]);
        ok = flush_output(error);
    }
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

bool pull_models(char *const *names, Error *error) {
    Catalog catalog = {0};
    char path[MAX_PATH_BYTES];
    bool ok = catalog_read(&catalog, error);
    for (int i = 0; ok && names[i]; i++)
        if (!catalog_find(&catalog, names[i]) && !find_model_file(names[i], path)) {
            set_error(error, "%s is not in %s", names[i], catalog.path);
            ok = suggest_name(&catalog, names[i], error);
        }
    for (int i = 0; ok && names[i]; i++) {
        const Listing *listing = catalog_find(&catalog, names[i]);
        if (listing) {
            warn_if_too_large(listing);
            ok = download_folder(path, error) && download(listing, path, error);
        } else if (find_model_file(names[i], path)) {
            note("%s is already there", path);
        }
    }
    free(catalog.listings);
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
        return download(listing, folder, error);
    return FAIL(error, "%s is not here yet; `bitrun pull %s` downloads its %.0f MB", listing->name,
                listing->name, (double)listing->bytes / 1e6);
}

// Whatever cannot be a name is left for bitrun_open, which says what is wrong with it.
bool resolve_model(const char **model, char path[MAX_PATH_BYTES], Error *error) {
    const char *name = *model;
    PathKind kind = kind_of_path(name);
    if (kind == PATH_FILE || kind == PATH_OTHER || file_name(name) != name)
        return true;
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
