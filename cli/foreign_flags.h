// The flags of llama.cpp that bitrun has no use for, but accepts so that a pasted line runs.
#ifndef FOREIGN_FLAGS_H
#define FOREIGN_FLAGS_H

#include "flags.h"

extern const Flag foreign_flags[];

#endif
