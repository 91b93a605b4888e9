// How the C side of the WebAssembly module meets JavaScript.
#ifndef WEB_H
#define WEB_H

#include "base/common.h"

#define IMPORT(name) __attribute__((import_module("host"), import_name(#name))) name
#define EXPORT(name) __attribute__((export_name(#name))) name

#endif
