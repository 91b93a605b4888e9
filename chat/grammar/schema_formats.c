// The string formats of JSON Schema, such as "date". Each pattern matches spellings of its format,
// and nothing else. Both rule_pattern and pattern_parse read them, and take a dot for itself.
#include "schema_compiler.h"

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

// ---- For a tool's arguments, as much of each standard as a pattern can hold

#define FULL_TIME                                                                                  \
    "(" CLOCK ":[0-5][0-9](.[0-9]{1,40})?([Zz]|[+\\-]" CLOCK ")|23:59:60(.[0-9]{1,40})?[Zz])"
#define IPV4 "(" OCTET ".){3}" OCTET
#define SIX_GROUPS GROUPS(6)
#define BEFORE_IPV4 "((" GROUP ":){6}|" GROUPS(1) "::(" GROUP ":){0,3})"
#define FULL_IPV6 IPV6 "|" SIX_GROUPS "::|::" SIX_GROUPS "|" BEFORE_IPV4 IPV4
// Three labels of 63 bytes, or eight of 30, stay below the 253 bytes of a name.
#define LONG_LABEL "[a-zA-Z0-9]([a-zA-Z0-9\\-]{0,61}[a-zA-Z0-9])?"
#define SHORT_LABEL "[a-zA-Z0-9]([a-zA-Z0-9\\-]{0,28}[a-zA-Z0-9])?"
#define FULL_HOST "(" LONG_LABEL "(." LONG_LABEL "){0,2}|" SHORT_LABEL "(." SHORT_LABEL "){3,7})"
#define ATOM "[a-zA-Z0-9!#$%&'*+/=?^_`{|}~\\-]"
#define FULL_EMAIL ATOM "(.?" ATOM "){0,63}@" FULL_HOST
#define NAME "([a-zA-Z0-9._~!$&'()*+,;=\\-]" ESCAPE
#define REST "([" SAFE ":/?]" ESCAPE "{0,8000}"
#define FRAGMENT "(#" REST ")?"
#define AUTHORITY                                                                                  \
    "//((" NAME "|:){0,200}@)?(" NAME "{0,253}|\\[(" FULL_IPV6 ")])(:[0-9]{0,5})?([/?]" REST ")?"
#define FULL_URI                                                                                   \
    "[a-zA-Z][a-zA-Z0-9+.\\-]{0,63}:(" AUTHORITY "|/?(([" SAFE ":?]" ESCAPE REST ")?)" FRAGMENT
#define RELATIVE_PATH "/?(([" SAFE "]" ESCAPE "{1,500}(/" REST ")?)?(\\?" REST ")?"
#define FULL_REFERENCE FULL_URI "|(" AUTHORITY "|" RELATIVE_PATH ")" FRAGMENT

#define UUID HEX "{8}-(" HEX "{4}-){3}" HEX "{12}"

static const struct {
    const char *name, *pattern, *full_pattern;
    bool is_complete; // the full pattern leaves out no value that occurs in practice
} formats[FORMAT_COUNT] = {
    {.name = ""},
    {"date", DATE, DATE, true},
    {"time", TIME, FULL_TIME, true},
    {"date-time", DATE "T" TIME, DATE "[Tt]" FULL_TIME, true},
    {"duration", DURATION, DURATION, false},
    {"uuid", UUID, UUID, true},
    {"ipv4", IPV4, IPV4, true},
    {"ipv6", IPV6, FULL_IPV6, false},
    {"hostname", HOST, FULL_HOST, false},
    {"idn-hostname", HOST, FULL_HOST, false},
    {"email", EMAIL, FULL_EMAIL, false},
    {"idn-email", EMAIL, FULL_EMAIL, false},
    {"uri", URI, FULL_URI, false},
    {"iri", URI, FULL_URI, false},
    {"uri-reference", REFERENCE, FULL_REFERENCE, false},
    {"iri-reference", REFERENCE, FULL_REFERENCE, false},
};

int format_named(Text name) {
    if (text_is_among(name, "regex json-pointer relative-json-pointer uri-template"))
        return FORMAT_UNSUPPORTED;
    for (int i = 1; i < FORMAT_COUNT; i++)
        if (text_is(name, formats[i].name))
            return i;
    return 0;
}

bool format_is_complete(int format) {
    return formats[format].is_complete;
}

const char *format_pattern(const Compiler *c, int format) {
    return is_for_tool(c) ? formats[format].full_pattern : formats[format].pattern;
}

const Rule *format_rule(Compiler *c, int format) {
    if (!c->formats[format])
        c->formats[format] = rule_pattern(c->grammar, format_pattern(c, format));
    return c->formats[format];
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
