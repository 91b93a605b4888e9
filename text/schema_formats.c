// The string formats. Each pattern matches the usual spellings of its format, and nothing else.
#include "schema_tree.h"

#define HEX "[0-9a-fA-F]"

// RFC 3339, from the year 1 and without leap seconds, which many parsers refuse.
#define YEAR "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
#define FOURTH "(0[48]|[2468][048]|[13579][26])"
#define DATE                                                                                       \
    "(" YEAR "-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|"                  \
    "(0[13578]|1[02])-31)|([0-9]{2}" FOURTH "|" FOURTH "00)-02-29)"
#define CLOCK "([01][0-9]|2[0-3]):[0-5][0-9]"
#define TIME CLOCK ":[0-5][0-9](.[0-9]{1,9})?(Z|[+\\-]" CLOCK ")"
#define AMOUNT "[0-9]{1,6}"
#define HOURS "T" AMOUNT "(H(" AMOUNT "M(" AMOUNT "S)?)?|M(" AMOUNT "S)?|S)"
#define DAYS AMOUNT "(Y(" AMOUNT "M(" AMOUNT "D)?)?|M(" AMOUNT "D)?|D)"
#define DURATION "P(" DAYS "(" HOURS ")?|" HOURS "|" AMOUNT "W)"

#define OCTET "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
#define GROUP HEX "{1,4}"
#define GROUPS(more) "(" GROUP "(:" GROUP "){0," #more "})?"
#define IPV6                                                                                       \
    "(" GROUP ":){7}" GROUP                                                                        \
    "|" GROUPS(0) "::" GROUPS(5) "|" GROUPS(1) "::" GROUPS(4) "|" GROUPS(2) "::" GROUPS(           \
        3) "|" GROUPS(3) "::" GROUPS(2) "|" GROUPS(4) "::" GROUPS(1) "|" GROUPS(5) "::" GROUPS(0)

// A hyphen is never first, last or doubled, which also keeps Punycode out.
#define LABEL "[a-zA-Z0-9](-?[a-zA-Z0-9]){0,19}"
#define LAST_LABEL "[a-zA-Z](-?[a-zA-Z0-9]){0,19}"
#define HOST "(" LABEL ".){0,4}" LAST_LABEL
#define MAILBOX "[a-zA-Z0-9_](.?[a-zA-Z0-9_+\\-]){0,31}"
#define EMAIL MAILBOX "@(" LABEL ".){1,3}[a-zA-Z]{2,20}"

// RFC 3986.
#define SAFE "a-zA-Z0-9._~!$&'()*+,;=@\\-"
#define ESCAPE "|%" HEX HEX ")"
#define PATH_AND_QUERY "([" SAFE ":/?]" ESCAPE "{0,500}(#([" SAFE ":/?]" ESCAPE "{0,100})?"
#define URI                                                                                        \
    "[a-z][a-z0-9+.\\-]{0,19}:(//[a-zA-Z0-9][a-zA-Z0-9.\\-]{0,99}(:[0-9]{1,4})?([/"                \
    "?]" PATH_AND_QUERY ")?|(///|[a-zA-Z0-9+])" PATH_AND_QUERY ")"
#define REFERENCE URI "|/|[" SAFE "]{0,99}(/[" SAFE "]" PATH_AND_QUERY ")?"

static const struct {
    const char *name, *pattern;
} formats[FORMAT_COUNT] = {
    {"", NULL},
    {"date", DATE},
    {"time", TIME},
    {"date-time", DATE "T" TIME},
    {"duration", DURATION},
    {"uuid", HEX "{8}-(" HEX "{4}-){3}" HEX "{12}"},
    {"ipv4", "(" OCTET ".){3}" OCTET},
    {"ipv6", IPV6},
    {"hostname", HOST},
    {"idn-hostname", HOST},
    {"email", EMAIL},
    {"idn-email", EMAIL},
    {"uri", URI},
    {"iri", URI},
    {"uri-reference", REFERENCE},
    {"iri-reference", REFERENCE},
};

int format_named(Text name) {
    static const char *const others[] = {"regex", "json-pointer", "relative-json-pointer",
                                         "uri-template"};
    for (int i = 1; i < FORMAT_COUNT; i++)
        if (text_is(name, formats[i].name))
            return i;
    for (size_t i = 0; i < COUNT(others); i++)
        if (text_is(name, others[i]))
            return FORMAT_UNSUPPORTED;
    return 0;
}

const Rule *format_rule(Grammar *grammar, int format) {
    return rule_pattern(grammar, formats[format].pattern);
}

Range format_length(const Rule *rule) {
    if (rule->kind == RULE_BYTE || rule->kind == RULE_WORDS)
        return rule->kind == RULE_BYTE ? (Range){1, 1} : (Range){0, 0}; // the only word is ""
    bool is_choice = rule->kind == RULE_CHOICE;
    Range a = format_length(is_choice ? rule->options[0] : rule->first);
    Range b = format_length(is_choice ? rule->options[1] : rule->second);
    if (is_choice)
        return (Range){MIN(a.least, b.least), MAX(a.most, b.most)};
    Range times = rule->kind == RULE_PAIR ? (Range){1, 1} : (Range){rule->least, rule->most};
    return (Range){times.least * a.least + b.least, times.most * a.most + b.most};
}
