#include "flags.h"

enum { MAX_NAME = 32 };

// The fewest letters to add, drop, change or swap.
static size_t edit_distance(const char *a, const char *b) {
    size_t m = strlen(a), n = strlen(b), d[MAX_NAME + 1][MAX_NAME + 1];
    if (m > MAX_NAME || n > MAX_NAME)
        return SIZE_MAX;
    for (size_t i = 0; i <= m; i++)
        for (size_t j = 0; j <= n; j++) {
            d[i][j] = i + j;
            if (i > 0 && j > 0)
                d[i][j] = MIN(MIN(d[i - 1][j], d[i][j - 1]) + 1,
                              d[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                d[i][j] = MIN(d[i][j], d[i - 2][j - 2] + 1);
        }
    return d[m][n];
}

// Dashes in front are not counted, and an abbreviation is as good as one slip.
void guess_offer(Guess *guess, const char *typed, const char *name) {
    const char *a = typed + strspn(typed, "-"), *b = name + strspn(name, "-");
    size_t distance = edit_distance(a, b);
    if (strlen(a) >= 3 && strncmp(a, b, strlen(a)) == 0)
        distance = MIN(distance, 1);
    if (distance <= strlen(a) / 3 && (!guess->name || distance < guess->distance))
        *guess = (Guess){name, distance};
}

bool flag_number(const Flag *flag, const char *name, const char *value, Error *error) {
    char *end;
    double number = strtod(value, &end);
    if (flag->real && *end == ',')
        return FAIL(error, "%s needs a point, not a comma; did you mean %.*s.%s?", name,
                    (int)(end - value), value, end + 1);
    bool ok = end != value && !*end && number >= flag->min && number <= flag->max;
    if (!ok || (flag->integer && number != (int)number))
        return FAIL(error, "%s needs a %snumber from %.10g to %.10g, not \"%s\"", name,
                    flag->integer ? "whole " : "", flag->min, flag->max, value);
    if (flag->integer)
        *flag->integer = (int)number;
    else if (flag->real)
        *flag->real = number;
    return true;
}

static bool add_to_list(const Flag *flag, const char *name, const char *value, Error *error) {
    int count = 0;
    while (flag->list[count])
        count++;
    if (count == (int)flag->max)
        return FAIL(error, "%s can be given %d times at most", name, count);
    flag->list[count] = value;
    return true;
}

static bool set_value(const Flag *flag, const char *name, const char *value, Error *error) {
    if (flag->list)
        return add_to_list(flag, name, value, error);
    if (!flag->text)
        return flag_number(flag, name, value, error);
    *flag->text = value;
    return true;
}

static const Flag *find_flag(const Flag *flags, const char *name, Error *error) {
    Guess guess = {0};
    for (; flags->names[0]; flags++)
        for (size_t i = 0; i < COUNT(flags->names) && flags->names[i]; i++) {
            if (strcmp(name, flags->names[i]) == 0)
                return flags;
            guess_offer(&guess, name, flags->names[i]);
        }
    if (guess.name)
        set_error(error, "there is no option %s; did you mean %s?", name, guess.name);
    else
        set_error(error, "there is no option %s; see --help", name);
    return NULL;
}

bool flags_parse(const Flag *flags, char **arguments, const char **operand, Error *error) {
    while (*arguments) {
        char *name = *arguments++, *value = strchr(name, '=');
        if (name[0] != '-' && *operand)
            return FAIL(error, "unexpected argument \"%.*s\"; a prompt goes after -p, in quotes",
                        TEXT_ARGS(text_of(name)));
        if (name[0] != '-') {
            *operand = name;
            continue;
        }
        if (value)
            *value++ = 0;
        const Flag *flag = find_flag(flags, name, error);
        if (!flag)
            return false;
        if (flag->on && value)
            return FAIL(error, "%s takes no value", name);
        if (flag->on)
            *flag->on = 1;
        else if (!value && !*arguments)
            return FAIL(error, "%s needs a value", name);
        else if (!set_value(flag, name, value ? value : *arguments++, error))
            return false;
    }
    return true;
}
