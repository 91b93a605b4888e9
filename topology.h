// How many threads are worth starting on Linux and Android, from the files in /sys and /proc.
#ifndef TOPOLOGY_H
#define TOPOLOGY_H

#include "common.h"

enum { MAX_CPUS = 1024 }; // their numbers are below this

// `cpus` lists those in the affinity mask. `root` is "" except in tests. At least 1.
int topology_threads(const char *root, const int *cpus, int count);

#endif
