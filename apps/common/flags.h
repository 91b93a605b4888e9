// Parses arguments by tables of flags. Each program has a table of its own.
#ifndef FLAGS_H
#define FLAGS_H

#include "base/common.h"

typedef enum {
    NOT_IGNORED,
    IGNORED_ALONE,
    IGNORED_WITH_VALUE,
    IGNORED_WITH_SWITCH, // a word such as on, off or auto may follow
} Ignored;

// A table ends with a flag that has no name.
typedef struct {
    const char *names[6];

    // Exactly one of these is set.
    int *on, *off;
    const char **text;
    const char **list; // ends with NULL, and takes up to `max` values
    int *integer;
    double *real;
    int *cache_type; // a BITRUN_CACHE_*
    Ignored ignored;
    const char *neutral; // the flag is ignored with this value, and refused with any other
    const char *lacking; // the flag is always refused, with "bitrun has no <lacking>"

    double min, max; // the range of a number

    // The parser does not read these two; they are for its caller's warnings.
    unsigned modes; // the modes in which the flag has an effect; 0 for all
    bool once;      // only its last value counts, so giving it twice deserves a warning
} Flag;

// The rows of both programs' tables that say how the model is loaded and how large its contexts
// are. `lib` points to bitrun_options.
// clang-format off
#define LOADING_FLAGS(lib) \
    {{"-c", "--ctx-size"}, .integer = &(lib)->context, .max = BITRUN_MAX_CONTEXT}, \
    {{"-b", "--batch-size"}, .integer = &(lib)->batch, .min = 1, .max = BITRUN_MAX_CONTEXT}, \
    {{"--memory"}, .integer = &(lib)->memory, .min = 1, .max = INT_MAX}, \
    {{"--no-mmap"}, .on = &(lib)->no_mmap}, \
    {{"--mmap"}, .off = &(lib)->no_mmap}, \
    {{"--full-head"}, .on = &(lib)->full_head}, \
    {{"--no-draft"}, .on = &(lib)->no_draft}, \
    {{"-ctk", "--cache-type-k"}, .cache_type = &(lib)->cache_type_k}, \
    {{"-ctv", "--cache-type-v"}, .cache_type = &(lib)->cache_type_v}
// clang-format on

// The flags of llama.cpp that bitrun has no use for. It accepts them where it can, so that a pasted
// command line runs.
extern const Flag llama_cpp_flags[];

// The parser calls this for each flag that it reads, with the name by which the flag was given.
typedef void FlagObserver(void *user, const Flag *flag, const char *name);

typedef struct {
    const Flag *tables[2];
    const char **operand;  // takes the one argument that is not a flag
    FlagObserver *observe; // may be NULL
    void *user;
    const char **surplus; // if not NULL, takes the second operand, which is otherwise an error
} Parser;

// A value may follow its flag or an = sign. In a long name, an underscore counts as a dash. One
// error names all the flags that are unknown.
bool flags_parse(const Parser *parser, char **arguments, Error *error);
// Checks a value against the range of a flag, and stores it.
bool flag_store_number(const Flag *flag, const char *name, const char *value, Error *error);

// Returns 1 for llama.cpp's words for "on", 0 for those for "off", and else -1.
int switch_value(const char *word);

// Replaces \n, \r, \t, \\, escaped quotes and \xHH in place. Any other backslash stays.
void unescape(char *text);

// Adds an item to a comma-separated list for a message, as far as `capacity` bytes allow.
void append_to_list(char *list, size_t capacity, const char *item);

// Finds the name that a typing error most likely meant. Start it zeroed, and offer all the names.
typedef struct {
    const char *name; // NULL if none is close
    size_t distance;
} Guess;

void guess_offer(Guess *guess, const char *typed, const char *name);

#endif
