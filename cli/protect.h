// Keeps a run from overwriting the files that it reads, and from crashing when another program
// truncates them.
#ifndef PROTECT_H
#define PROTECT_H

#include "options.h"
#include "os/files.h"

// Call it before any file is opened.
bool protect_inputs(const Options *options, Error *error);
// A failure must not destroy an earlier file, so --logits writes under this name until it is done.
// For a link, a pipe or a device, the name is the path itself.
bool name_unfinished_logits(const char *path, char name[MAX_PATH_BYTES], Error *error);

#endif
