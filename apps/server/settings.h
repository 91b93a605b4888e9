// The server's flags. They have the names and meanings of llama-server's.
#ifndef SETTINGS_H
#define SETTINGS_H

#include "apps/common/generation_flags.h"
#include "base/arena.h"

enum { MAX_ORIGINS = 16, MAX_HOSTS = 16 };

// It points into itself, and so must stay in place.
typedef struct {
    bitrun_options library; // for the model and its contexts, and the defaults of each request
    int reasoning_format;   // also a default
    int no_continuation;    // by default, a last assistant message is not continued
    bitrun_logit_bias biases[MAX_BIASES];
    const char *stops[BITRUN_MAX_STOPS + 1];

    const char *model, *alias;
    const char *host;
    const char *const *keys; // NULL if none is needed
    const char *origins[MAX_ORIGINS + 1], *hosts[MAX_HOSTS + 1];
    int port, timeout, no_page, no_log;
    int help, version;
    char variables[256]; // the names of the LLAMA_ARG_* variables that were read
} Settings;

extern const char server_usage[]; // the text of --help

// The settings point into the arguments and the arena. Flags win over the environment.
bool settings_parse(Settings *settings, char **arguments, Arena *arena, Error *error);

// ---- environment.c

// Parses each variable that is set as if it were its flag, and adds its name to the list `used`.
// The values last as long as the arena.
bool parse_environment(const Parser *parser, char *used, size_t capacity, Arena *arena,
                       Error *error);

// ---- keys.c

enum { MAX_KEY_FLAGS = 16 };

// The values as they were typed. Each list ends with NULL.
typedef struct {
    const char *lists[MAX_KEY_FLAGS + 1]; // of --api-key; commas separate the keys
    const char *files[MAX_KEY_FLAGS + 1]; // of --api-key-file
} KeyFlags;

// Sets *keys to a list that ends with NULL, or to NULL if nothing asks for a key. The environment
// counts only without these flags. A source that is given but holds no key is an error.
bool resolve_keys(const char *const **keys, const KeyFlags *flags, Arena *arena, Error *error);

#endif
