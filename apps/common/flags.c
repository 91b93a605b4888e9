#include "flags.h"

#include <ctype.h>

enum { MAX_NAME = 32 };

// Returns the Damerau-Levenshtein distance: how many letters to add, drop, change or swap.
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

// Leading dashes are not compared, and an abbreviation counts as one typing error.
void guess_offer(Guess *guess, const char *typed, const char *name) {
    const char *a = typed + strspn(typed, "-"), *b = name + strspn(name, "-");
    size_t distance = edit_distance(a, b);
    if (strlen(a) >= 3 && strncmp(a, b, strlen(a)) == 0)
        distance = MIN(distance, 1);
    if (distance <= strlen(a) / 3 && (!guess->name || distance < guess->distance))
        *guess = (Guess){name, distance};
}

bool flag_store_number(const Flag *flag, const char *name, const char *value, Error *error) {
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

// Returns -1 for a type that bitrun lacks. llama.cpp's names are q8_0, and f16 for its default.
static int cache_type_named(const char *name) {
    if (text_is_among(text_of(name), "q8_0 int8"))
        return BITRUN_CACHE_INT8;
    return text_is_among(text_of(name), "f16 int16") ? BITRUN_CACHE_INT16 : -1;
}

// Returns the byte that the escape at the start of this text stands for, or 0 if there is none.
static char escaped_byte(const char *text) {
    static const char letters[] = "nrt\\'\"", bytes[] = "\n\r\t\\'\"";
    if (text[0] != '\\' || !text[1])
        return 0;
    const char *letter = strchr(letters, text[1]);
    if (letter)
        return bytes[letter - letters];
    if (text[1] != 'x' || !isxdigit((uint8_t)text[2]) || !isxdigit((uint8_t)text[3]))
        return 0;
    char digits[] = {text[2], text[3], 0};
    return (char)strtol(digits, NULL, 16);
}

void unescape(char *text) {
    char *to = text;
    for (const char *from = text; *from;) {
        char byte = escaped_byte(from);
        if (byte) {
            from += from[1] == 'x' ? 4 : 2;
            *to++ = byte;
        } else {
            *to++ = *from++;
        }
    }
    *to = 0;
}

void append_to_list(char *list, size_t capacity, const char *item) {
    size_t used = strlen(list);
    snprintf(list + used, capacity - used, "%s%s", used > 0 ? ", " : "", item);
}

// ---- Splitting the arguments into flags and their values

// An argument is one flag with its value, or else an operand, which has only a value.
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
                if (!flag->ignored && !flag->neutral && !flag->lacking)
                    guess_offer(&guess, a->typed, flag->names[i]);
            }
    a->name = guess.name;
}

int switch_value(const char *word) {
    static const char *const words[] = {"off",      "on",      "false", "true",
                                        "disabled", "enabled", "0",     "1"};
    for (int i = 0; i < (int)COUNT(words); i++)
        if (strcmp(word, words[i]) == 0)
            return i % 2;
    return -1;
}

static bool stands_alone(const Flag *flag) {
    return flag->on || flag->off || flag->ignored == IGNORED_ALONE;
}

// An unknown or refused flag is taken to own the next argument, unless that looks like a flag too.
static bool is_value_of(const Flag *flag, const char *next) {
    if (!flag || flag->lacking)
        return next[0] != '-' || isdigit((uint8_t)next[1]);
    if (flag->ignored == IGNORED_WITH_SWITCH)
        return switch_value(next) >= 0 || strcmp(next, "auto") == 0 || strcmp(next, "-1") == 0;
    return !stands_alone(flag);
}

// Reads one argument into *a, and returns the arguments that are left.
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

// ---- Flags that are refused

// Numbers are compared as numbers, so that 1.0 is 1.
static bool is_neutral(const char *value, const char *neutral) {
    char *value_end, *neutral_end;
    bool equal = strtod(value, &value_end) == strtod(neutral, &neutral_end);
    return strcmp(value, neutral) == 0 ||
           (equal && *value && !*value_end && *neutral && !*neutral_end);
}

// A flag is refused if it is unknown, or if it turns on a feature that bitrun lacks.
static bool is_refused(const Argument *a) {
    if (!a->flag)
        return a->typed[0] != 0;
    if (a->flag->cache_type)
        return a->value && cache_type_named(a->value) < 0;
    return a->flag->lacking ||
           (a->flag->neutral && a->value && !is_neutral(a->value, a->flag->neutral));
}

static void list_refused(char *list, size_t capacity, const Argument *a) {
    char item[256];
    if (a->flag && a->flag->lacking)
        snprintf(item, sizeof item, "%s (bitrun has no %s)", a->typed, a->flag->lacking);
    else if (a->flag && a->flag->cache_type)
        snprintf(item, sizeof item, "%s %.20s (only int16 and q8_0 are accepted)", a->typed,
                 a->value);
    else if (a->flag)
        snprintf(item, sizeof item, "%s %.20s (only \"%s\" is accepted)", a->typed, a->value,
                 a->flag->neutral);
    else if (a->name)
        snprintf(item, sizeof item, "%s (did you mean %s?)", a->typed, a->name);
    else
        snprintf(item, sizeof item, "%s", a->typed);
    append_to_list(list, capacity, item);
}

static bool check_none_refused(const Parser *parser, char **arguments, Error *error) {
    char list[512] = "";
    Argument a, refused = {0};
    int count = 0;
    while (*arguments) {
        arguments = next_argument(parser, arguments, &a);
        if (is_refused(&a)) {
            list_refused(list, sizeof list, &a);
            refused = a;
            count++;
        }
    }
    if (count == 0)
        return true;
    if (count > 1)
        return FAIL(error, "there are no options %s; see --help", list);
    if (refused.flag && refused.flag->cache_type)
        return FAIL(error, "%s needs int16 or q8_0, not \"%s\"", refused.typed, refused.value);
    if (refused.flag)
        return FAIL(error, "there is no option %s", list);
    if (refused.name)
        return FAIL(error, "there is no option %s; did you mean %s?", refused.typed, refused.name);
    return FAIL(error, "there is no option %s; see --help", refused.typed);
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
    if (value && flag->cache_type)
        *flag->cache_type = cache_type_named(value);
    if (value && flag->list)
        return add_to_list(flag, name, value, error);
    if (value && (flag->integer || flag->real))
        return flag_store_number(flag, name, value, error);
    return true;
}

static bool store_operand(const Parser *parser, const char *text, Error *error) {
    if (!*parser->operand)
        *parser->operand = text;
    else if (!parser->surplus)
        return FAIL(error, "unexpected argument \"%.*s\"; a prompt goes after -p, in quotes",
                    TEXT_ARGS(text_of(text)));
    else if (!*parser->surplus)
        *parser->surplus = text;
    return true;
}

bool flags_parse(const Parser *parser, char **arguments, Error *error) {
    if (!check_none_refused(parser, arguments, error))
        return false;
    while (*arguments) {
        Argument a;
        const char *first = *arguments;
        arguments = next_argument(parser, arguments, &a);
        if (a.flag ? !store(a.flag, a.name, a.value, error) : !store_operand(parser, first, error))
            return false;
        if (a.flag && parser->observe)
            parser->observe(parser->user, a.flag, a.name);
    }
    return true;
}
