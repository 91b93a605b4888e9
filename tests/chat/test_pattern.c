// "pattern" in schemas. Patterns and strings are written here without JSON's escapes.
#include "tests/helpers/test.h"

#include "tests/helpers/schema_walk.h"

// `beside` is empty, or more keywords after a comma.
static Compiled compile_pattern(const char *pattern, const char *beside, Strictness strictness) {
    Buffer schema = {0};
    write_text(&schema, text_of("{\"type\": \"string\", \"pattern\": "));
    write_json_string(&schema, text_of(pattern));
    write_format(&schema, "%s}", beside);
    Compiled c = compile_text(written(&schema), strictness);
    free(schema.data);
    return c;
}

static bool matches_string(Matcher *matcher, Text string) {
    Buffer json = {0};
    write_json_string(&json, string);
    bool found = matches(matcher, written(&json));
    free(json.data);
    return found;
}

// Each string ends with a '|'.
static void check_strings(Matcher *matcher, const char *name, const char *strings, bool expected) {
    for (Text rest = text_of(strings); rest.size > 0; rest = text_after(rest, "|")) {
        Text string = text_before(rest, "|");
        CHECKF(matches_string(matcher, string) == expected, "%.200s must %s %.*s", name,
               expected ? "accept" : "reject", TEXT_ARGS(string));
    }
}

static void check_walks(Matcher *matcher, const char *name) {
    char text[256];
    uint64_t seed = random_bits();
    for (int i = 0; i < 10; i++)
        CHECKF(random_walk(matcher, &seed, text, sizeof text) != WALK_STUCK,
               "%.200s is stuck after %s", name, text);
}

static void check_beside(const char *pattern, const char *beside, const char *good,
                         const char *bad) {
    for (int strictness = SCHEMA_STRICT; strictness <= SCHEMA_RELAXED; strictness++) {
        Compiled c = compile_pattern(pattern, beside, strictness);
        if (CHECKF(c.matcher, "%.200s: %s", pattern, c.error.message)) {
            check_strings(c.matcher, pattern, good, true);
            check_strings(c.matcher, pattern, bad, false);
            check_walks(c.matcher, pattern);
        }
        free_compiled(&c);
    }
}

static void check(const char *pattern, const char *good, const char *bad) {
    check_beside(pattern, "", good, bad);
}

// A tool that is not strict loses the pattern, and keeps its type.
static void check_refusal(const char *pattern, const char *beside, const char *message) {
    Compiled c = compile_pattern(pattern, beside, SCHEMA_STRICT);
    CHECKF(!c.matcher && strstr(c.error.message, message), "%.200s gave \"%s\"", pattern,
           c.error.message);
    free_compiled(&c);
    c = compile_pattern(pattern, beside, SCHEMA_RELAXED);
    CHECKF(c.matcher && matcher_allows(c.matcher, text_of("\"~")) &&
               !matches(c.matcher, text_of("1")),
           "%.200s", pattern);
    free_compiled(&c);
}

static void a_pattern_searches_unless_it_is_anchored(void) {
    check("", "|a|", "");
    check("b+c", "bc|abbcd|\nbc\n|", "|b|cb|");
    check("^a|b$", "ax|xb|", "xa|bx|x\nax|");
    check("(^|,)a($|,)", "a|x,a|a,x|", "xa|ax|");
    check("^(^a|b)*$", "|abb|bb|", "aa|ba|");
}

static void quantifiers_count(void) {
    check("^a?b*c+$", "c|abbcc|", "aac|ab|");
    check("^a{2}b{1,2}?c{2,}d*?$", "aabcc|aabbcccd|", "abcc|aabbbcc|aabc|");
    check("^(a*|b?)*(?:c|){2}(?<n>d)(?P<m>e){0}$", "d|abbaccd|", "cccd|de|");
    check("^a{x}{$", "a{x}{|", "a|");
}

static void sets_and_escapes_are_characters(void) {
    check("^[^a-c\\]][-x][\\w-.][+-]$", "d-.+|😀x--|", "b-.+|]-.+|dy.+|d-.,|");
    check("^\\x41\\u00e9\\u{1F600}\\t\\n\\v\\f\\r\\.\\/[\\b]$", "Aé😀\t\n\v\f\r./\b|", "A|");
    check("^[α-ω]{2}.$", "αω😀|", "αΩa|αω|");
}

static void both_dialects_must_match(void) {
    check("^a$", "a|", "a\n|");
    check("^\\d\\w\\s$", "1_ |1a\xC2\xA0|", "٣a |1é |1a\x1C|1a\xEF\xBB\xBF|");
    check("^\\D\\W\\S$", "é-é|歪 😀|", "٣-a|aéa|a-\x1C|a-\xEF\xBB\xBF|");
    check("^.$", "é|", "\n|\r|\xE2\x80\xA8|");
    check("^[\\s\\S][\\w\\W][^\\W\\d]$", "\x1Céa|", "aa1|aaé|");
    check("^(?!\\w|-$)", "+|-a|", "a|é|-|-\n|");
}

static void what_zod_and_pydantic_write_is_held(void) {
    check_beside("^(?!\\.)(?!.*\\.\\.)([A-Za-z0-9_'+\\-\\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-"
                 "9\\-]*\\.)+[A-Za-z]{2,}$",
                 ", \"format\": \"email\"", "a.b+c@example.org|", ".a@b.cd|a..b@c.de|a.@b.cd|a@b|");
    check("^P(?:(\\d+W)|(?!.*W)(?=\\d|T\\d)(\\d+Y)?(\\d+M)?(\\d+D)?(T(?=\\d)(\\d+H)?(\\d+M)?(\\d+(["
          ".,]\\d+)?S)?)?)$",
          "P2W|P1YT2.5S|", "P|P1YT|P1Y2W|");
    check("^$|^(?:[0-9a-zA-Z+/]{4})*(?:(?:[0-9a-zA-Z+/]{2}==)|(?:[0-9a-zA-Z+/]{3}=))?$",
          "|YQ==|YWJj|", "YQ=|YWJjY|");
    check("^(?!^[-+.]*$)[+-]?0*(?:\\d{0,3}|(?=[\\d.]{1,6}0*$)\\d{0,3}\\.\\d{0,2}0*$)",
          "-123.45|.5|", "|-|+.|");
    check("^(?!^[-+.]*$)[+-]?0*\\d*\\.?\\d*$", "-1.50|1.|", ".|1.2.3|1e3|");
}

static void json_escapes_spell_the_same_characters(void) {
    Compiled c = compile_pattern("^[\"/é😀\\uD7FF]$", "", SCHEMA_STRICT);
    static const char *const good[] = {"\"\\\"\"", "\"\\/\"", "\"\\u00E9\"", "\"\\ud83d\\uDE00\"",
                                       "\"\\ud7ff\""};
    static const char *const dead_ends[] = {
        "\"\"",        "\"\\n",  "\"\\u01",        "\"\\ud83c",  "\"\\udc", "\"\\ud83d\\ude1",
        "\"\\ud83d\"", "\"\xC2", "\"\xF0\x9F\x99", "\"\xED\xA0", "\"\xE0",  "\"/\\"};
    for (size_t i = 0; i < COUNT(dead_ends); i++)
        CHECKF(!matcher_allows(c.matcher, text_of(dead_ends[i])), "%s", dead_ends[i]);
    for (size_t i = 0; i < COUNT(good); i++)
        CHECKF(matches(c.matcher, text_of(good[i])), "%s", good[i]);
    free_compiled(&c);
}

// The pattern's texts have 3i + 5k characters.
static void lengths_leave_no_dead_end(void) {
    for (int least = 0; least < 12; least++)
        for (int most = least; most < 12; most++) {
            char beside[64];
            snprintf(beside, sizeof beside, ", \"minLength\": %d, \"maxLength\": %d", least, most);
            Compiled c = compile_pattern("^(aaa)*(ééééé)*$", beside, SCHEMA_STRICT);
            bool begins_with_a = false, begins_with_e = false;
            for (int length = MAX(least, 1); length <= most; length++) {
                begins_with_a |= length % 3 == 0 || length == 8 || length == 11;
                begins_with_e |= length % 5 == 0;
            }
            CHECKF(!c.matcher == !(least == 0 || begins_with_a || begins_with_e), "%s", beside);
            if (c.matcher) {
                CHECKF(matcher_allows(c.matcher, text_of("\"a")) == begins_with_a, "%s", beside);
                CHECKF(matcher_allows(c.matcher, text_of("\"\xC3")) == begins_with_e, "%s", beside);
                check_walks(c.matcher, beside);
            }
            free_compiled(&c);
        }
}

static void other_keywords_hold_too(void) {
    check_beside("a", ", \"minLength\": 2, \"maxLength\": 2000000000", "ab|😀a|", "a|bb|");
    check_beside("-02-", ", \"format\": \"date\"", "2024-02-29|", "2023-02-29|2024-03-01|");
    check_beside("^a", ", \"enum\": [\"ab\", \"ba\"]", "ab|", "ba|a|");
    check_beside("a", ", \"allOf\": [{\"pattern\": \"b\"}]", "ab|ba|", "a|b|");
    check_beside("a", ", \"anyOf\": [{\"pattern\": \"^b\"}, {\"maxLength\": 1}]", "a|ba|", "ab|");
    check_beside("", ", \"oneOf\": [{\"pattern\": \"^a\"}, {\"pattern\": \"^b\"}]", "a|b|", "c|");
    check_refusal("^a$", ", \"minLength\": 2", "fits no value");
    check_refusal("a^", "", "fits no value");
    // In Python, both options match "é".
    check_refusal("", ", \"oneOf\": [{\"pattern\": \"^\\\\w$\"}, {\"pattern\": \"^[~é]$\"}]",
                  "may overlap");
}

static void a_format_takes_any_lengths(void) {
    Compiled c = compile_text(text_of("{\"format\": \"email\", \"maxLength\": 6}"), SCHEMA_STRICT);
    check_strings(c.matcher, "email", "a@b.cd|", true);
    CHECK(!matches_string(c.matcher, text_of("a@b.cde")));
    matcher_reset(c.matcher);
    CHECK(!matcher_allows(c.matcher, text_of("\"ab")));
    free_compiled(&c);
}

static void a_lax_tool_prefers_a_pattern_to_a_format(void) {
    Compiled c = compile_pattern("^\\d\\d:\\d\\d$", ", \"format\": \"time\"", SCHEMA_RELAXED);
    check_strings(c.matcher, "time", "12:30|", true);
    check_strings(c.matcher, "time", "12:30:00Z|", false);
    free_compiled(&c);
}

static void the_rest_is_refused_by_name(void) {
    static const char *const cases[][2] = {
        {"(a)\\1", "\"pattern\" at # is not supported with a back-reference"},
        {"(?P<a>a)(?P=a)", "back-reference"},
        {"(?<!a)b", "look-behind"},
        {"\\ba", "word boundary"},
        {"\\p{L}", "Unicode property"},
        {"(?i)a", "flags"},
        {"[[:alpha:]]", "POSIX class"},
        {"a\\Z", "unknown escape"},
        {"a++", "possessive"},
        {"a{,2}", "no minimum"},
        {"[^]a]", "begins with ]"},
        {"\\ud83d\\ude00", "surrogate pair"},
        {"(a", "no valid"},
        {"a)", "no valid"},
        {"[a", "no valid"},
        {"[b-a]", "no valid"},
        {"a{2,1}", "no valid"},
        {"a\\", "no valid"},
        {"\\u12", "no valid"},
        {"\\u{110000}", "no valid"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        check_refusal(cases[i][0], "", cases[i][1]);
}

static void costly_patterns_are_refused(void) {
    static const char *const cases[] = {"a{99999999999}", "((a{999}){999}){999}",
                                        "((){99999}){99999}", "a.{30}$", "^(a?){9000}$"};
    for (size_t i = 0; i < COUNT(cases); i++)
        check_refusal(cases[i], "", "too complex");
    check_refusal("a", ", \"minLength\": 2000000000", "too complex");
    static char long_one[30000];
    check_refusal(memset(long_one, '(', sizeof long_one - 1), "", "nested too deeply");
    check_refusal(memset(long_one, 'a', sizeof long_one - 1), "", "too complex");
}

// Once the budget for patterns is spent, a tool that is not strict keeps its other keywords.
static void many_patterns_share_one_budget(void) {
    Buffer schema = {0};
    write_text(&schema, text_of("{\"maxItems\": 1, \"prefixItems\": [{}"));
    for (int i = 0; i < 2000; i++)
        write_format(&schema, ", {\"pattern\": \"^%d.{9000}$\"}", i);
    write_text(&schema, text_of("]}"));
    Compiled c = compile_text(written(&schema), SCHEMA_STRICT);
    CHECK(!c.matcher && strstr(c.error.message, "too complex"));
    free_compiled(&c);
    c = compile_text(written(&schema), SCHEMA_RELAXED);
    CHECK(c.matcher && matches(c.matcher, text_of("[1]")) && !matches(c.matcher, text_of("[1,2]")));
    free_compiled(&c);
    free(schema.data);
}

int main(void) {
    RUN(a_pattern_searches_unless_it_is_anchored);
    RUN(quantifiers_count);
    RUN(sets_and_escapes_are_characters);
    RUN(both_dialects_must_match);
    RUN(what_zod_and_pydantic_write_is_held);
    RUN(json_escapes_spell_the_same_characters);
    RUN(lengths_leave_no_dead_end);
    RUN(other_keywords_hold_too);
    RUN(a_format_takes_any_lengths);
    RUN(a_lax_tool_prefers_a_pattern_to_a_format);
    RUN(the_rest_is_refused_by_name);
    RUN(costly_patterns_are_refused);
    RUN(many_patterns_share_one_budget);
    return failed_tests > 0;
}
