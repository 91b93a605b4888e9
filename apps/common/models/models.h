// Models by name: `bitrun list`, `bitrun pull NAME`, `bitrun rm NAME` and `bitrun NAME`.
#ifndef MODELS_H
#define MODELS_H

#include "apps/common/os/os.h"

bool print_models(Error *error);
// The names end with NULL, and may also be OWNER/REPO/FILE.gguf or a URL. Nothing is downloaded
// unless all are listed or well formed.
bool pull_models(char *const *names, Error *error);
// Removes files and their parts from the download folder; none, unless all are there.
bool remove_models(char *const *names, Error *error);

// If *model is the name of a model, and no file's, this writes the path and points *model to it.
// At a terminal it offers to download a model that is not here yet.
bool resolve_model(const char **model, char path[MAX_PATH_BYTES], Error *error);

#endif
