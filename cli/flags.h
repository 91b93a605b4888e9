// A table of flags, and how arguments are matched against it. It knows none of bitrun's own.
#ifndef FLAGS_H
#define FLAGS_H

#include "../common.h"

// Exactly one of the pointers is set. A table ends with a flag that has no name.
typedef struct {
    const char *names[3];
    int *on;
    const char **text;
    const char **list; // ends with NULL, and takes up to `max` values
    int *integer;
    double *real;
    double min, max;
} Flag;

// One argument that is not a flag goes to *operand. A value may follow its flag or an = sign.
bool flags_parse(const Flag *flags, char **arguments, const char **operand, Error *error);
bool flag_number(const Flag *flag, const char *name, const char *value, Error *error);

// Finds the name that a typing error most likely meant. Start it zeroed, and offer all the names.
typedef struct {
    const char *name; // NULL if none is close
    size_t distance;
} Guess;

void guess_offer(Guess *guess, const char *typed, const char *name);

#endif
