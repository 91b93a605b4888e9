// `list` and `rm` know only the files that this walk finds, so no name can lead them elsewhere.
#include "internal.h"

#include "base/platform.h"

typedef struct {
    LocalFiles *local;
    const char *folder;
    size_t root_size; // of the path before a name
    Error *error;
} Walk;

// NAME.gguf is a model, and NAME.gguf.part and NAME.gguf.*.part are its parts. Returns the size of
// NAME, or 0 for any other file.
static size_t size_of_name(const char *file, bool *is_part) {
    const char *ending = NULL, *last_dot = strrchr(file, '.');
    for (const char *c = file; (c = strstr(c, ".gguf")); c++)
        ending = !c[strlen(".gguf")] || c[strlen(".gguf")] == '.' ? c : ending;
    *is_part = ending != last_dot;
    return ending && (!*is_part || strcmp(last_dot, ".part") == 0) ? ending - file : 0;
}

static uint64_t size_of_file(const char *path) {
    FILE *file = stream_open(path, "rb");
    uint64_t bytes = file ? bytes_left_in(file) : 0;
    if (file)
        fclose(file);
    return bytes;
}

static bool add_file(const Walk *w, const char *path, size_t name_size, bool is_part) {
    LocalFile *files = realloc(w->local->files, (w->local->count + 1) * sizeof *files);
    if (!files)
        return out_of_memory(w->error);
    w->local->files = files;
    size_t path_size = strlen(path) + 1;
    char *copy = checked_calloc(path_size + name_size + 1, w->error);
    if (!copy)
        return false;
    memcpy(copy, path, path_size);
    memcpy(copy + path_size, path + w->root_size, name_size);
    files[w->local->count++] = (LocalFile){copy, copy + path_size, size_of_file(path), is_part};
    return true;
}

static bool visit(void *user, const char *entry, bool is_folder) {
    Walk w = *(const Walk *)user;
    char path[MAX_PATH_BYTES];
    if (!FORMAT_PATH(path, &(Error){""}, "%s/%s", w.folder, entry))
        return true;
    w.folder = path;
    if (is_folder)
        return *entry == '.' || visit_folder(path, visit, &w);
    bool is_part;
    size_t size = size_of_name(entry, &is_part);
    if (size == 0 || kind_of_path(path) != PATH_FILE)
        return true;
    return add_file(&w, path, strlen(path) - strlen(entry) + size - w.root_size, is_part);
}

static int compare_files(const void *left, const void *right) {
    const LocalFile *a = left, *b = right;
    int order = strcmp(a->name, b->name);
    return order ? order : a->is_part - b->is_part;
}

bool local_files_add(LocalFiles *local, const char *folder, Error *error) {
    if (!visit_folder(folder, visit, &(Walk){local, folder, strlen(folder) + 1, error}))
        return false;
    if (local->count > 0)
        qsort(local->files, local->count, sizeof *local->files, compare_files);
    return true;
}

void local_files_free(LocalFiles *local) {
    for (size_t i = 0; i < local->count; i++)
        free(local->files[i].path);
    free(local->files);
}

void remove_empty_folders(const char *folder, const char *path) {
    char above[MAX_PATH_BYTES];
    snprintf(above, sizeof above, "%s", path);
    for (char *slash; (slash = strrchr(above + strlen(folder) + 1, '/'));) {
        *slash = 0;
        if (!remove_folder(above))
            return;
    }
}
