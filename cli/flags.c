#include "flags.h"

#include <ctype.h>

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

void unescape(char *text) {
    static const char letters[] = "nrt\\'\"", bytes[] = "\n\r\t\\'\"";
    char *to = text;
    for (const char *from = text; *from; from++) {
        const char *letter = from[0] == '\\' && from[1] ? strchr(letters, from[1]) : NULL;
        bool hex = strncmp(from, "\\x", 2) == 0 && isxdigit((uint8_t)from[2]) &&
                   isxdigit((uint8_t)from[3]);
        long code = hex ? strtol((char[]){from[2], from[3], 0}, NULL, 16) : 0;
        *to++ = (char)(letter ? bytes[letter - letters] : code ? code : *from);
        from += letter ? 1 : code ? 3 : 0;
    }
    *to = 0;
}

// ---- Cutting the arguments into flags and their values

// One flag with its value, or else an operand, which has only a value.
typedef struct {
    char typed[2 * MAX_NAME];
    const Flag *flag;  // NULL if it is unknown
    const char *name;  // the table's spelling; for an unknown flag, the closest name or NULL
    const char *value; // NULL if there is none
} Argument;

static void find_flag(const Parser *parser, Argument *a) {
    Guess guess = {0};
    for (size_t table = 0; table < COUNT(parser->tables); table++)
        for (const Flag *flag = parser->tables[table]; flag->names[0]; flag++)
            for (size_t i = 0; i < COUNT(flag->names) && flag->names[i]; i++) {
                if (strcmp(a->typed, flag->names[i]) == 0) {
                    a->flag = flag;
                    a->name = flag->names[i];
                    return;
                }
                if (!flag->ignored && !flag->neutral)
                    guess_offer(&guess, a->typed, flag->names[i]);
            }
    a->name = guess.name;
}

static bool is_switch_word(const char *text) {
    static const char *const words[] = {"on",      "off",      "auto", "true", "false",
                                        "enabled", "disabled", "1",    "0",    "-1"};
    for (size_t i = 0; i < COUNT(words); i++)
        if (strcmp(text, words[i]) == 0)
            return true;
    return false;
}

static bool stands_alone(const Flag *flag) {
    return flag->on || flag->off || flag->ignored == IGNORED_ALONE;
}

// An unknown flag is taken to own the next argument, unless that looks like a flag too.
static bool is_value_of(const Flag *flag, const char *next) {
    if (!flag)
        return next[0] != '-' || isdigit((uint8_t)next[1]);
    return flag->ignored == IGNORED_WITH_SWITCH ? is_switch_word(next) : !stands_alone(flag);
}

// Returns the arguments that are left.
static char **next_argument(const Parser *parser, char **arguments, Argument *a) {
    const char *first = *arguments++;
    *a = (Argument){.value = first};
    if (first[0] != '-')
        return arguments;
    size_t size = strcspn(first, "=");
    for (size_t i = 0; i < MIN(size, sizeof a->typed - 1); i++)
        a->typed[i] = (char)(first[i] == '_' && first[1] == '-' ? '-' : first[i]);
    find_flag(parser, a);
    a->value = first[size] ? first + size + 1 : NULL;
    if (!a->value && *arguments && is_value_of(a->flag, *arguments))
        a->value = *arguments++;
    return arguments;
}

// ---- Flags that cannot be obeyed

// Numbers are compared as numbers, so that 1.0 is 1.
static bool is_neutral(const char *value, const char *neutral) {
    char *value_end, *neutral_end;
    bool equal = strtod(value, &value_end) == strtod(neutral, &neutral_end);
    return strcmp(value, neutral) == 0 ||
           (equal && *value && !*value_end && *neutral && !*neutral_end);
}

// Describes the argument if it is an unknown flag, or has a value that is not the neutral one.
static bool is_refused(const Argument *a, bool alone, Error *description) {
    if (!a->typed[0])
        return false;
    if (!a->flag && a->name)
        set_error(description, alone ? "%s; did you mean %s?" : "%s (did you mean %s?)", a->typed,
                  a->name);
    else if (!a->flag)
        set_error(description, alone ? "%s; see --help" : "%s", a->typed);
    else if (a->flag->neutral && a->value && !is_neutral(a->value, a->flag->neutral))
        set_error(description, "%s %.20s (only \"%s\" is accepted)", a->typed, a->value,
                  a->flag->neutral);
    else
        return false;
    return true;
}

static bool check_known(const Parser *parser, char **arguments, Error *error) {
    Error list = {""}, description;
    Argument a, last;
    int count = 0;
    while (*arguments) {
        arguments = next_argument(parser, arguments, &a);
        if (!is_refused(&a, false, &description))
            continue;
        Error earlier = list;
        set_error(&list, "%s%s%s", earlier.message, count++ ? ", " : "", description.message);
        last = a;
    }
    if (count == 1 && is_refused(&last, true, &description))
        return FAIL(error, "there is no option %s", description.message);
    return count == 0 || FAIL(error, "there are no options %s; see --help", list.message);
}

// ---- Storing the values

static bool add_to_list(const Flag *flag, const char *name, const char *value, Error *error) {
    int count = 0;
    while (flag->list[count])
        count++;
    if (count == (int)flag->max)
        return FAIL(error, "%s can be given %d times at most", name, count);
    flag->list[count] = value;
    return true;
}

static bool store(const Flag *flag, const char *name, const char *value, Error *error) {
    if (stands_alone(flag) && value)
        return FAIL(error, "%s takes no value", name);
    if (!stands_alone(flag) && flag->ignored != IGNORED_WITH_SWITCH && !value)
        return FAIL(error, "%s needs a value", name);
    if (flag->on)
        *flag->on = 1;
    if (flag->off)
        *flag->off = 0;
    if (flag->text)
        *flag->text = value;
    if (value && flag->list)
        return add_to_list(flag, name, value, error);
    if (value && (flag->integer || flag->real))
        return flag_number(flag, name, value, error);
    return true;
}

bool flags_parse(const Parser *parser, char **arguments, Error *error) {
    if (!check_known(parser, arguments, error))
        return false;
    while (*arguments) {
        Argument a;
        const char *first = *arguments;
        arguments = next_argument(parser, arguments, &a);
        if (!a.flag && *parser->operand)
            return FAIL(error, "unexpected argument \"%.*s\"; a prompt goes after -p, in quotes",
                        TEXT_ARGS(text_of(first)));
        if (!a.flag)
            *parser->operand = first;
        else if (store(a.flag, a.name, a.value, error))
            parser->observe(parser->user, a.flag, a.name);
        else
            return false;
    }
    return true;
}
