#include "file.h"

#include <errno.h>

struct FileView {
    FileView *next;
    uint8_t *pages; // a mapping, or from pages_alloc
    size_t skipped; // bytes before the part, because a mapping begins at a multiple of MAP_UNIT
    size_t size;    // with those
};

bool file_open(File *file, const char *path, bool map, Error *error) {
    *file = (File){.mapped = map, .descriptor = descriptor_open(path, error)};
    if (!file->descriptor)
        return false;
    bool ok = descriptor_stamp(file->descriptor, &file->stamp) || FAIL(error, CANNOT_READ);
    file->size = file->stamp.size;
    if (ok && (file->size > 0 || FAIL(error, "the file is empty")))
        return true;
    file_close(file);
    return false;
}

void file_close(File *file) {
    while (file->views)
        file_release(file, file->views->pages + file->views->skipped);
    if (file->descriptor)
        descriptor_close(file->descriptor);
    *file = (File){0};
}

void file_detach(File *file) {
    if (file->mapped || !file->descriptor)
        return;
    descriptor_close(file->descriptor);
    file->descriptor = 0;
}

bool file_read(const File *file, void *to, uint64_t offset, size_t size) {
    if (!file->data)
        return file->descriptor && descriptor_read(file->descriptor, to, offset, size);
    memcpy(to, file->data + offset, size);
    return true;
}

static FileView *add_view(File *file, uint64_t offset, uint64_t size) {
    errno = ENOMEM;
    FileView *view = size <= PTRDIFF_MAX - MAP_UNIT ? calloc(1, sizeof *view) : NULL;
    if (!view)
        return NULL;
    view->skipped = file->mapped ? offset % MAP_UNIT : 0;
    view->size = view->skipped + (size_t)size;
    view->pages = file->mapped ? pages_map(file->descriptor, offset - view->skipped, view->size)
                               : pages_alloc(view->size);
    if (!view->pages) {
        free(view);
        return NULL;
    }
    view->next = file->views;
    return file->views = view;
}

const uint8_t *file_view(File *file, uint64_t offset, uint64_t size, Error *error) {
    if (file->data)
        return file->data + offset;
    FileView *view = add_view(file, offset, size);
    if (!view) {
        set_error_as(BITRUN_ERROR_MEMORY, error, "cannot %s %llu bytes of it: %s%s",
                     file->mapped ? "map" : "hold", (unsigned long long)size, strerror(errno),
                     errno == ENOMEM ? ADDRESS_HINT : "");
        return NULL;
    }
    if (file->mapped || file_read(file, view->pages, offset, view->size))
        return view->pages + view->skipped;
    set_error(error, CANNOT_READ ": %s", strerror(errno));
    file_release(file, view->pages);
    return NULL;
}

void file_release(File *file, const uint8_t *part) {
    FileView **link = &file->views;
    while (*link && (*link)->pages + (*link)->skipped != part)
        link = &(*link)->next;
    FileView *view = *link;
    if (!view)
        return;
    *link = view->next;
    if (file->mapped)
        pages_unmap(view->pages, view->size);
    else
        pages_free(view->pages, view->size);
    free(view);
}
