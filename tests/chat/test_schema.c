// Grammars, schemas and the matcher. In the schemas, texts and messages here, ' stands for ".
#include "tests/helpers/test.h"

#include "tests/helpers/schema_walk.h"

// The result lasts until the next call.
static Text requoted(const char *text) {
    static Buffer writer;
    writer.size = 0;
    for (; *text; text++)
        write_text(&writer, (Text){*text == '\'' ? "\"" : text, 1});
    return written(&writer);
}

// The texts are divided by '|'.
static void check_texts(Matcher *matcher, const char *name, const char *texts, bool expected) {
    for (Text rest = requoted(texts); rest.size > 0;) {
        Text text = {rest.data, strcspn(rest.data, "|")};
        CHECKF(matches(matcher, text) == expected, "%.200s must %s %.*s", name,
               expected ? "accept" : "reject", TEXT_ARGS(text));
        rest = text_of(text.data + text.size + (text.size < rest.size));
    }
}

static void check_walks(Matcher *matcher, const char *name, int count) {
    static char text[WALK_ROOM];
    for (uint64_t seed = random_bits(); count-- > 0;) {
        Error error = {"it does not end"};
        bool ended = random_walk(matcher, &seed, text, sizeof text) == WALK_ENDED;
        Json *json = ended ? json_parse(text_of(text), &error) : NULL;
        CHECKF(json, "%.200s gave %.200s: %s", name, text, error.message);
        json_free(json);
    }
}

static void check_as(Strictness strictness, const char *schema, const char *good, const char *bad) {
    Compiled c = compile_text(requoted(schema), strictness);
    if (CHECKF(c.matcher, "%.200s: %s", schema, c.error.message)) {
        check_texts(c.matcher, schema, good, true);
        check_texts(c.matcher, schema, bad, false);
        check_walks(c.matcher, schema, 10);
    }
    free_compiled(&c);
}

static void check(const char *schema, const char *good, const char *bad) {
    check_as(SCHEMA_STRICT, schema, good, bad);
}

static void check_error(Strictness strictness, const char *schema, const char *message) {
    Compiled c = compile_text(requoted(schema), strictness);
    CHECKF(!c.matcher && strstr(c.error.message, requoted(message).data), "%.200s gave \"%s\"",
           schema, c.matcher ? "no error" : c.error.message);
    free_compiled(&c);
}

// The start, `count` items that may hold their number and the next one, and the end.
static const char *repeated(const char *start, const char *item, int count, const char *end) {
    static Buffer writer;
    writer.size = 0;
    write_text(&writer, text_of(start));
    for (int i = 0; i < count; i++)
        for (const char *c = item; *c; c++)
            if (*c == '@' || *c == '+')
                write_format(&writer, "%d", i + (*c == '+'));
            else
                write_text(&writer, (Text){c, 1});
    write_text(&writer, text_of(end));
    return written(&writer).data;
}

// ---- Values

static void an_empty_schema_is_any_json(void) {
    check("{}", "null|true|-0.5e+10|0|''|[]|{}|[1,[2,{'a':{}}]]|{'a': 1, 'b': [ ]}",
          " 1|1 |01|1.|.5|+1|1e|1e400|nul|[1,]|[,1]|{'a'}|{'a':1,}|{1:1}|[1 2]|[}|NaN|[]]");
    check("true", "1|'a'", "a");
    check("{'type': ['null', 'integer'], 'title': 'a', 'x-unit': {'not': 1}}", "null|-12",
          "1.5|''");
}

static void white_space_and_digits_are_bounded(void) {
    check("{}", "{\n  'a': [\n\t\t1,\n    2\n  ]\n}|18446744073709551615",
          "[  1]|[\n\n1]|{'a':  1}|100000000000000000000|0.000000000000000000001");
    check("{}", repeated("[\n", " ", 40, "]"), "");
    check("{}", "", repeated("[\n", " ", 41, "]"));
}

static void strings_are_valid_unicode(void) {
    check("{'type': 'string'}",
          "'é歪😀\x7F'|'\\'\\\\\\/\\b\\f\\n\\r\\t'|'\\u00e9\\uD83D\\ude00\\ud7ff'",
          "'\n'|'\\x'|'\\u12'|'\\ud83d'|'\\ude00'|'\\ud83d\\u0041'|'\x80'|'\xC3'|'\xC0\x80'|"
          "'\xE0\x9F\xBF'|'\xED\xA0\x80'|'\xF0\x8F\xBF\xBF'|'\xF4\x90\x80\x80'|'\xFF'|'\\'");
    check("{'minLength': 2, 'maxLength': 3}", "'ab'|'😀😀😀'|'\\n\\ud83d\\ude00a'",
          "'😀'|'\\ud83d\\ude00'|'abcd'|''");
}

static void numbers_keep_their_bounds(void) {
    check("{'type': 'integer', 'minimum': -9007199254740991, 'maximum': 9007199254740991}",
          "0|9007199254740991|-9007199254740991|999999999999999",
          "9007199254740992|-9007199254740992|9100000000000000|-0|1e3|1.5");
    check("{'exclusiveMinimum': 0, 'exclusiveMaximum': 1}", "0.5|0.000001|0.99999999999999",
          "0|0.0|-0.1|1|1.0|0.99999999999999999999|5e5");
    check("{'minimum': 0.1, 'maximum': 25e-2}", "0.1|0.10|0.25|0.2500|0.2", "0|0.09|0.251|0.3");
    check("{'minimum': 1, 'exclusiveMinimum': true, 'maximum': 1e400}", "1.1|99999", "1|1.0|0");
    check("{'maximum': -1e-30}", "-0.001|-5", "0|-0|-0.0");
    check("{'minimum': 1e19, 'type': 'integer'}", "20000000000000000000", "9999999999999999999");
    check("{'type': 'number', 'maximum': 9223372036854775807}", "9223372036854775807|1.5",
          "9223372036854775806.5|9223372036854775808");
}

// Bounds and numbers are in tenths.
static void check_range(int low, int high, bool is_exclusive, bool is_integer) {
    char schema[128], text[32];
    snprintf(schema, sizeof schema,
             "{'type': ['null', '%s'], '%sinimum': %de-1, '%saximum': %de-1}",
             is_integer ? "integer" : "number", is_exclusive ? "exclusiveM" : "m", low,
             is_exclusive ? "exclusiveM" : "m", high);
    Compiled c = compile_text(requoted(schema), SCHEMA_STRICT);
    for (int i = 0; i < 120 && CHECK(c.matcher); i++) {
        int n = i < 50    ? low + i - 25
                : i < 100 ? high + i - 75
                          : (int)(random_bits() % 4000) - 2000;
        snprintf(text, sizeof text, n % 10 ? "%s%d.%d" : "%s%d", n < 0 ? "-" : "", abs(n) / 10,
                 abs(n) % 10);
        bool fits = n >= low + is_exclusive && n <= high - is_exclusive && !(is_integer && n % 10);
        CHECKF(matches(c.matcher, text_of(text)) == fits, "%s and %s", schema, text);
    }
    free_compiled(&c);
}

static void bounds_agree_with_arithmetic(void) {
    static const int bounds[] = {-1234, -1000, -99, -10, -5, 0, 1, 10, 95, 100, 999, 1507};
    for (size_t low = 0; low < COUNT(bounds); low++)
        for (size_t high = low - (low > 0); high < COUNT(bounds); high++)
            check_range(bounds[low], bounds[high], (low + high) % 2, random_bits() % 2);
}

static void formats_are_held(void) {
    check("{'format': 'date'}", "'2024-02-29'|'2000-02-29'|'1999-12-31'|'0001-04-30'",
          "'2023-02-29'|'1900-02-29'|'2024-04-31'|'2024-13-01'|'0000-01-01'|'2024-1-1'");
    check("{'format': 'time'}", "'23:59:59Z'|'08:30:06.283-08:00'", "'24:00:00Z'|'12:00:00'");
    check("{'format': 'date-time'}", "'1985-04-12T23:20:50.52Z'", "'1985-04-12 23:20:50Z'");
    check("{'format': 'duration'}", "'P4DT12H30M5S'|'P1Y2M'|'PT1M'|'P2W'",
          "'P'|'PT'|'P1Y2W'|'P1H'");
    check("{'format': 'uuid'}", "'2eb8aa08-AA98-11ea-b4aa-73b441d16380'", "'2eb8aa08-aa98'");
    check("{'format': 'ipv4'}", "'192.0.2.255'|'0.0.0.0'", "'256.0.0.1'|'01.0.0.1'|'1.2.3'");
    check("{'format': 'ipv6'}", "'::'|'::1'|'2001:db8::8:800'|'1:2:3:4:5:6:7:8'",
          "'1::2::3'|'12345::'|'1:2:3:4:5:6:7'|'1:2:3:4::5:6:7:8'");
    check("{'format': 'hostname'}", "'a-1.example.com'|'a'", "'-a'|'a-'|'a..b'|'a_b'|''");
    check("{'format': 'email', 'maxLength': 255}", "'a.b+c@example.org'",
          "'a'|'a..b@c.de'|'@a.bc'");
    check("{'format': 'uri'}", "'https://example.com:80/a%20b?c=d#e'|'urn:isbn:1'", "'/a'|'a:%zz'");
    check("{'format': 'uri-reference'}", "'/a/b?c'|'a.html'|'http://a/'", "'a b'|'\\\\'");
    check("{'type': ['integer', 'string'], 'format': 'int32'}", "1|'a'", "");
}

static void listed_values_must_fit_the_other_keywords(void) {
    check("{'enum': [1, 12, 'a', 'a\\n', null, [1, {'b': true}]]}",
          "1|12|'a'|'a\\n'|null|[1,{'b':true}]|[ 1, {\n'b': true} ]", "2|123|'b'|'a\n'|[1]");
    check("{'type': 'string', 'maxLength': 1, 'enum': [1, 'é', 'ab']}", "'é'", "1|'ab'");
    check("{'type': 'integer', 'exclusiveMinimum': 1, 'enum': [1, 2, 2.5]}", "2", "1|2.5");
    check("{'const': {'a': 1, 'b': 2}, 'enum': [{'b': 2.0, 'a': 1}, 3]}", "{'a':1,'b':2}", "3");
    check("{'enum': [{}, {'a': 1}, {'a': ''}, [], [1]], 'required': ['a'], 'items': false, "
          "'properties': {'a': {'type': 'string'}}}",
          "{'a':''}|[]", "{}|{'a':1}|[1]");
    check("{'enum': ['2024-01-01', 'soon'], 'format': 'date'}", "'2024-01-01'", "'soon'");
    check("{'enum': [1, 2, 3], 'oneOf': [{'minimum': 2}, {'maximum': 2}]}", "1|3", "2");
    check("{'enum': [1, 9007199254740993], 'maximum': 9007199254740992}", "1", "9007199254740993");
    check(repeated("{'enum': [", "'zone @', ", 5000, "0]}"), "'zone 0'|'zone 4999'", "'zone 5000'");
}

// ---- Arrays and objects

static void arrays_keep_their_items_and_counts(void) {
    check("{'items': {'type': 'null'}, 'minItems': 2, 'maxItems': 3}",
          "[null,null]|[null,null,null]", "[]|[null]|[null,1]|[null,null,null,null]");
    check("{'prefixItems': [{'const': 1}, {'const': 2}], 'items': {'const': 3}, 'minItems': 1}",
          "[1]|[1,2]|[1,2,3,3]", "[]|[2]|[1,3]|[1,2,2]");
    check("{'items': [{'const': 1}], 'additionalItems': false}", "[]|[1]", "[1,1]|[2]");
    check("{'prefixItems': [true, false]}", "[]|[1]", "[1,2]");
    check("{'maxItems': 0}", "[]", "[1]");
}

static void members_come_in_order_and_once(void) {
    check("{'properties': {'z': {}, 'b': {'type': 'null'}, 'a\\'': {}, 'no': false}, "
          "'required': ['b']}",
          "{'b':null}|{'z':1,'b':null,'a\\'':1}",
          "{}|{'z':1}|{'b':1}|{'b':null,'z':1}|{'b':null,'b':null}|{'b':null,'c':1}|"
          "{'b':null,'no':1}|1");
    check("{'required': ['a', 'a'], 'additionalProperties': {'type': 'integer'}}",
          "{'a':1}|{'a':1,'b':2}", "{}|{'a':''}|{'b':1}|{'a':1,'a':1}");
    check("{'properties': {'a': {'const': 1}, 'a': {'const': 2}}}", "{'a':2}", "{'a':1}");
}

static void other_members_never_have_a_listed_key(void) {
    check("{'properties': {'name': {'const': 1}, 'é': {'const': 1}}, 'additionalProperties': true}",
          "{'name':1,'note':2,'nam':2,'names':2,'':2,'né':2}",
          "{'name':2}|{'name':1,'name':2}|{'n\\u0061me':2}|{'é':2}|{'\\u00e9':2}");
    check("{'propertyNames': {'type': 'string'}, 'additionalProperties': {'type': 'null'}}",
          "{}|{'é':null,'b':null}", "{'a':1}");
}

static void members_are_counted(void) {
    check("{'properties': {'a': {}, 'b': {}, 'c': {}}, 'minProperties': 2, 'maxProperties': 2}",
          "{'a':1,'b':1}|{'a':1,'c':1}|{'b':1,'c':1}", "{}|{'c':1}|{'a':1,'b':1,'c':1}");
    check("{'minProperties': 1, 'maxProperties': 2}", "{'a':1}|{'a':1,'b':1}",
          "{}|{'a':1,'b':1,'c':1}");
    check("{'properties': {'a': {}}, 'additionalProperties': {}, 'minProperties': 2}",
          "{'a':1,'b':1}", "{'a':1}|{'b':1,'b':1}");
    check("{'properties': {'a': {}}, 'maxProperties': 0}", "{}", "{'a':1}");
}

// ---- Schemas of schemas

static void keywords_beside_options_hold_too(void) {
    check("{'maxLength': 1, 'anyOf': [{'type': 'string'}, {'type': 'null'}]}", "'a'|null",
          "'ab'|1");
    check("{'properties': {'a': {}, 'b': {}}, 'anyOf': [{'required': ['a']}, {'required': ['b']}]}",
          "{'a':1}|{'b':1}|{'a':1,'b':1}", "{}");
    check("{'allOf': [{'properties': {'a': {'minimum': 1}}, 'additionalProperties': false}, "
          "{'properties': {'a': {'maximum': 2}, 'b': {}}}]}",
          "{'a':2}", "{'a':0}|{'a':3}|{'b':1}");
    check("{'$ref': '#/$defs/a', 'maximum': 5, '$defs': {'a': {'minimum': 3}}}", "3|5", "2|6");
}

static void one_of_must_be_disjoint(void) {
    const char *overlapping = "{'oneOf': [{'type': 'integer'}, {'type': 'number'}]}";
    const char *message = "'oneOf' at # is not supported with options that may overlap";
    check("{'oneOf': [{'type': 'string'}, {'type': 'number'}, {'const': null}]}", "''|1|null",
          "[]");
    check("{'type': 'object', 'required': ['k'], 'oneOf': [{'properties': {'k': {'const': 1}}}, "
          "{'properties': {'k': {'enum': [2, 3]}, 'v': {}}}]}",
          "{'k':1}|{'k':3,'v':0}", "{}|{'k':4}");
    check_error(SCHEMA_STRICT, overlapping, message);
    check_error(SCHEMA_STRICT, "{'oneOf': [{'const': 1}, {'const': 1.0}]}", message);
    check_error(SCHEMA_STRICT,
                "{'type': 'object', 'oneOf': [{'properties': {'k': {'const': 1}}}, "
                "{'properties': {'k': {'const': 2}}}]}",
                message);
    check_as(SCHEMA_RELAXED, overlapping, "1|1.5", "''");
}

static void references_are_followed(void) {
    check("{'properties': {'next': {'$ref': '#'}}}", "{}|{'next':{'next':{}}}", "{'next':1}");
    check("{'$defs': {'a/b~ c': [{'const': 1}, {'const': 2}]}, '$ref': '#/$defs/a~1b~0%20c/1'}",
          "2", "1");
    check("{'$defs': {'a': {'const': 1}}, 'items': {'$id': 'b', '$ref': '#/$defs/a', "
          "'$defs': {'a': {'const': 2}}}}",
          "[2]", "[1]");
    check("{'anyOf': [{'type': 'null'}, {'items': {'$ref': '#'}, 'minItems': 1}]}", "[[null],null]",
          "[[]]");
}

static void other_constraints_are_refused_by_name(void) {
    static const char *const cases[][3] = {
        {"{'properties': {'a': {'pattern': '(b)\\\\1'}}}", "'pattern' at #/properties/a ",
         "{'a':'c'}"},
        {"{'anyOf': [false, {'uniqueItems': true}]}", "'uniqueItems' at #/anyOf/1 ", "[1,1]"},
        {"{'$ref': '#/a', 'a': {'multipleOf': 2}}", "'multipleOf' at #/a ", "3"},
        {"{'not': {}}", "'not' at # is not supported", "1"},
        {"{'if': {}, 'then': false}", "'if'", "1"},
        {"{'format': 'regex'}", "'format'", "'('"},
        {"{'minProperties': 2}", "'minProperties'", "{'a':1,'b':1}"},
        {"{'propertyNames': {'maxLength': 1}}", "'propertyNames'", "{'ab':1}"},
        {"{'patternProperties': {'a': {}}, 'additionalProperties': false}", "'patternProperties'",
         "{'a':1}"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        check_error(SCHEMA_STRICT, cases[i][0], cases[i][1]);
        check_error(SCHEMA_STRICT_TOOL, cases[i][0], cases[i][1]);
        check_as(SCHEMA_RELAXED, cases[i][0], cases[i][2], "");
    }
    check("{'uniqueItems': false, '$defs': {'unused': {'not': {}}}}", "[1,1]", "");
}

static void faulty_schemas_are_errors(void) {
    static const char *const cases[][2] = {
        {"[]", "the schema at # must be an object or a boolean"},
        {"{'items': {'type': 'text'}}", "'type' at #/items must be null, "},
        {"{'maxLength': 1.5}", "'maxLength' at # must be a whole number"},
        {"{'minimum': '1'}", "'minimum' at # must be a number"},
        {"{'required': [1]}", "'required' at # must be a list of strings"},
        {"{'enum': 1}", "'enum' at # must be a list"},
        {"{'properties': []}", "'properties' at # must be an object"},
        {"{'$ref': '#/$defs/a'}", "'$ref' at # names no part of this schema: '#/$defs/a'"},
        {"{'$ref': 'other.json'}", "names no part"},
        {"{'$ref': '#'}", "refers to itself"},
        {"{'anyOf': [{'type': 'null'}, {'allOf': [{'$ref': '#'}]}]}", "refers to itself"},
        {"false", "fits no value"},
        {"{'enum': []}", "fits no value"},
        {"{'type': 'integer', 'minimum': 1.2, 'maximum': 1.8}", "fits no value"},
        {"{'type': 'string', 'minLength': 2, 'maxLength': 1}", "fits no value"},
        {"{'type': 'object', 'required': ['a'], 'additionalProperties': false}", "fits no value"},
        {"{'type': 'object', 'required': ['a'], 'properties': {'a': {'$ref': '#'}}}",
         "fits no value"},
    };
    for (size_t i = 0; i < 2 * COUNT(cases); i++)
        check_error(i % 2 ? SCHEMA_STRICT_TOOL : SCHEMA_STRICT, cases[i / 2][0], cases[i / 2][1]);
}

static void costly_schemas_are_errors(void) {
    const char *start = "{'$ref': '#/0', ";
    check_error(SCHEMA_STRICT, repeated(start, "'@': {'$ref': '#/+'}, ", 1000, "'1000': {}}"),
                "too long a chain");
    check_error(
        SCHEMA_STRICT,
        repeated("{'allOf': [", "{'anyOf': [{'minimum': @}, {'maximum': @}]}, ", 30, "{}]}"),
        "too large or too complex");
}

// ---- A tool's arguments

static void check_tool(const char *schema, const char *good, const char *bad) {
    check_as(SCHEMA_STRICT_TOOL, schema, good, bad);
    check_as(SCHEMA_RELAXED, schema, good, bad);
}

static void arguments_come_in_any_order_and_once(void) {
    check_tool("{'type': 'object', 'properties': {'a': {'$ref': '#'}, 'b': {'type': 'null'}, "
               "'no': false}, 'required': ['b']}",
               "{'b':null}|{'b':null,'a':{'c':1,'b':null}}|{'':1,'a':{'b':null},'n':1,'b':null}|"
               "{\r\n\r\n  'b' : null ,\n\t'ab':\n1\n}|{'\\u00e9':1,'b':null}",
               "{}|{'a':{'b':null}}|{'b':null,'a':{}}|{'b':null,'b':null}|{'b':null,'\\u0062':1}|"
               "{'b':null,'no':1}|{'b':null,}|{,'b':null}");
    check_tool("{'properties': {'a': {}, 'b': {}, 'c': {}}, 'required': ['c'], 'minProperties': 2, "
               "'maxProperties': 2, 'additionalProperties': false}",
               "{'c':1,'a':1}|{'b':1,'c':1}|1",
               "{'c':1}|{'a':1,'b':1}|{'c':1,'b':1,'a':1}|{'c':1,'d':1}");
    check_tool(repeated("{'required': ['k200'], 'properties': {", "'k@': {'const': @}, ", 255,
                        "'z': {}}}"),
               "{'k254':254,'k0':0,'k200':200,'k64':64}",
               "{'k0':0}|{'k200':200,'k199':199,'k199':199}|{'k200':0}");
    check_tool("{'const': {'a': [1], 'b': 2}}", "{'b':2,'a':[1.0]}",
               "{'b':2}|{'a':[1],'b':2,'c':3}");
    check_tool("{'type': 'object', 'properties': {}}", "{}|{'page':2}", "");
}

static void arguments_may_be_null_if_nullable(void) {
    check_tool("{'type': 'string', 'enum': ['a'], 'nullable': true}", "null|'a'", "'b'|1");
    check_tool("{'$ref': '#/a', 'a': {'type': 'integer'}, 'nullable': true}", "null|1", "''");
    check_tool("{'type': 'string', 'nullable': false}", "''", "null");
    check("{'type': 'string', 'nullable': true}", "''", "null");
}

static void arguments_have_all_the_usual_spellings(void) {
    check_tool("{'type': 'integer'}",
               "1.0|-0|-0.0|1e3|1E+03|25e1|-1.5e3|1.50e1|1.0e0|1e300|1234567890123456789012345678",
               "1.5|1e-1|1.25e1|01|1.|1.e1");
    check_tool("{}", "-0.5e+10|25E-2|-12.5e-3|0e0|-1e-30|0.000000000000000000000001", "1e999");
    check_tool("{'type': 'number', 'minimum': 0, 'maximum': 1}",
               "-0|1.0|1e0|1e-7|2.5E-1|5e-324|0.1234567890123456789012345678", "1.1|2e0|1e1|-1e-9");
    check_tool("{'type': 'number', 'minimum': 10}", "1e1|1e307|12345678901234567890123.5",
               "9e0|9.9|2e308");
    check_tool(
        "{'enum': [1, 2.5, 'é/😀', 'a<b']}",
        "1.0|2.50|2.5e0|'\\u00e9/\\ud83d\\ude00'|'\\u00E9/\\uD83D\\uDE00'|'é\\/😀'|'a\\u003cb'",
        "1.5|2|'\\u00e8/😀'");
    check_tool("{'properties': {'é': {'const': 1}}, 'required': ['é']}",
               "{'\\u00e9':1}|{'歪':2,'é':1}", "{'\\u00e9':2}|{'é':1,'\\u00e9':1}");
}

// The numbers are d.dd times a power of ten, and the bounds are in thousandths.
static void check_exponents(long long low, long long high, bool is_integer) {
    char schema[128], text[32];
    snprintf(schema, sizeof schema,
             "{'type': ['null', '%s'], 'minimum': %llde-3, 'maximum': %llde-3}",
             is_integer ? "integer" : "number", low, high);
    Compiled c = compile_text(requoted(schema), SCHEMA_STRICT_TOOL);
    for (int exponent = -1, scale = 1; exponent < 5 && CHECK(c.matcher); exponent++, scale *= 10)
        for (int digits = -995; digits < 1000; digits += abs(digits + 5) < 100 ? 200 : 5) {
            long long n = (long long)digits * scale;
            snprintf(text, sizeof text, "%s%d.%02de%d", n < 0 ? "-" : "", abs(digits) / 100,
                     abs(digits) % 100, exponent);
            bool fits = n >= low && n <= high && !(is_integer && n % 1000);
            CHECKF(matches(c.matcher, text_of(text)) == fits, "%s and %s", schema, text);
        }
    free_compiled(&c);
}

static void exponents_agree_with_arithmetic(void) {
    static const int bounds[] = {-2550000, -1000, -250, 0, 505, 1000, 10000, 25500, 9950000};
    for (size_t low = 0; low < COUNT(bounds); low++)
        for (size_t high = low; high < 2 * COUNT(bounds); high++)
            check_exponents(bounds[low], bounds[high / 2], high % 2);
}

static void formats_leave_valid_arguments_alone(void) {
    check_tool("{'format': 'date-time'}",
               "'1985-04-12t23:20:50.1234567890123z'|'1998-12-31T23:59:60Z'", "'1985-04-12'");
    check_tool("{'format': 'email'}", "'o%b=c@xn--bcher-kva.example'|'root@localhost'", "");
    check_tool("{'format': 'ipv6'}", "'::ffff:192.0.2.1'|'1:2:3:4:5:6:7::'", "");
    check_tool("{'format': 'uri'}", "'HTTP://u:p@[::1]:65535/a?b#c'|'file:/a'|'s3://a_b'", "");
    check_tool("{'format': 'uri-reference'}", "'#a'|'?a'|'//a/b'|'../a/'|''", "");
    check_as(SCHEMA_RELAXED, "{'format': 'iri'}", "'http://é.org/é'", "");
    check_as(SCHEMA_RELAXED, "{'format': 'duration'}", "'PT1H30S'", "");
    check_as(SCHEMA_STRICT_TOOL, "{'format': 'uri'}", "", "'a b'|'/a'|'a://[x]'");
}

// The value of `a` is free, and the rest of the schema still holds.
static void a_blemish_leaves_one_value_free(void) {
    static const char *const blemishes[] = {
        "{'$ref': '#/$defs/lost'}",
        "{'$ref': 'http://a/b'}",
        "{'$ref': 1}",
        "{'$ref': '#/properties/a'}",
        "{'anyOf': [{'$ref': '#/properties/a'}]}",
        "{'anyOf': []}",
        "{'allOf': {}}",
        "{'type': 'any'}",
        "{'type': null}",
        "{'type': []}",
        "'string'",
        "null",
        "{'enum': []}",
        "{'enum': 'a'}",
        "{'type': 'integer', 'enum': ['1']}",
        "{'required': true}",
        "{'maxLength': -1}",
        "{'minimum': '5'}",
        "{'minimum': 5, 'maximum': 4}",
        "{'format': 1}",
        "{'properties': []}",
        "{'items': 'a'}",
        "false",
    };
    for (size_t i = 0; i < COUNT(blemishes); i++) {
        char schema[256];
        snprintf(schema, sizeof schema,
                 "{'properties': {'a': %s, 'b': {'type': 'null'}}, 'required': ['a']}",
                 blemishes[i]);
        check_as(SCHEMA_RELAXED, schema, "{'a':1}|{'a':'x','b':null}|{'a':[{}]}",
                 "{}|{'a':1,'b':1}");
    }
    check_as(SCHEMA_RELAXED, "{'type': 'STRING', 'required': true}", "'a'", "1");
    check_as(SCHEMA_RELAXED,
             repeated("{'$ref': '#/0', ", "'@': {'$ref': '#/+'}, ", 1000, "'1000': false}"), "1",
             "");
    check_as(SCHEMA_RELAXED, repeated("{'properties': {", "'k@': {}, ", 300, "'z': {}}}"),
             "{'z':1,'k0':1}", "");
    check_error(SCHEMA_STRICT_TOOL, repeated("{'properties': {", "'k@': {}, ", 300, "'z': {}}}"),
                "256 keys");
}

// ---- What users give as a schema

static void check_unwrapped(const char *given, const char *expected) {
    Error error = {""};
    Buffer found = {0};
    Json *json = json_parse(requoted(given), &error);
    const Json *schema = json ? schema_unwrap(json, &error) : NULL;
    if (schema)
        write_json(&found, schema);
    CHECKF(schema ? text_is(written(&found), requoted(expected).data)
                  : strstr(error.message, requoted(expected).data) != NULL,
           "%s gave %s%s", given, written(&found).data, error.message);
    free(found.data);
    json_free(json);
}

static void wrappers_are_taken_off(void) {
#define INNER "{'type': 'array', 'schema': {}}"
    static const char *const wrapped[] = {
        INNER,
        "\xEF\xBB\xBF" INNER,
        "{'name': 'x', 'description': '', 'strict': true, 'schema': " INNER "}",
        "{'type': 'json_schema', 'json_schema': {'name': 'x', 'schema': " INNER "}}",
        "{'response_format': {'type': 'json_schema', 'json_schema': {'schema': " INNER "}}}",
        "{'format': {'type': 'json_schema', 'name': 'x', 'schema': " INNER "}}",
        "{'type': 'json_object', 'schema': " INNER "}",
        "{'type': 'function', 'function': {'name': 'f', 'parameters': " INNER "}}",
        "{'name': 'f', 'input_schema': " INNER "}",
    };
    for (size_t i = 0; i < COUNT(wrapped); i++)
        check_unwrapped(wrapped[i], INNER);
    check_unwrapped("{'type': 'json_object'}", "{'type': 'object'}");
}

static void what_is_no_schema_is_refused(void) {
    static const char *const schemas[] = {"{}", "true", "{'title': 'a', '$schema': 'b', 'x-c': 1}",
                                          "{'minimum': 1, 'unit': 'm'}"};
    for (size_t i = 0; i < COUNT(schemas); i++)
        check_unwrapped(schemas[i], schemas[i]);
    check_unwrapped("{'name': 'Al', 'age': 30}", "no JSON Schema: 'name' is not a keyword");
    check_unwrapped("{'title': 'Dune', 'year': {'type': 'integer'}}", "no JSON Schema: 'year'");
    check_unwrapped("{'name': 'x', 'strict': true, 'schema': {'age': 1}}", "no JSON Schema: 'age'");
    check_unwrapped("{'title': {'type': 'string'}}", "no JSON Schema: 'title'");
    check_unwrapped("{'id': 1}", "no JSON Schema: 'id'");
    check_unwrapped("{'type': 'json_schema', 'name': 'x'}", "no JSON Schema inside");
}

// ---- The matcher

// Goes as deep as it may, and then closes everything with what is allowed.
static void check_depth_as(Strictness strictness, const char *schema, const char *opening) {
    Compiled c = compile_text(requoted(schema), strictness);
    Buffer text = {0};
    int depth = 0;
    for (; depth < 100 && matcher_advance(c.matcher, requoted(opening)); depth++)
        write_text(&text, requoted(opening));
    uint64_t seed = 0;
    for (int byte; (byte = random_byte(c.matcher, &seed)) >= 0;) {
        write_text(&text, (Text){&(char){(char)byte}, 1});
        matcher_advance(c.matcher, (Text){&(char){(char)byte}, 1});
    }
    Json *json = json_parse(written(&text), &c.error);
    CHECKF(depth >= 50 && json && matcher_must_end(c.matcher), "%s at depth %d", schema, depth);
    json_free(json);
    free(text.data);
    free_compiled(&c);
}

static void check_depth(const char *schema, const char *opening) {
    check_depth_as(SCHEMA_STRICT, schema, opening);
    check_depth_as(SCHEMA_STRICT_TOOL, schema, opening);
}

static void the_nesting_limit_is_no_dead_end(void) {
    check_depth("{}", "[");
    check_depth("{}", "{'a':");
    check_depth("{'properties': {'a': {'$ref': '#'}, 'b': {'const': [[[1]]]}}, 'required': ['b']}",
                "{'a':");
}

static void too_many_alternatives_are_no_dead_end(void) {
    check(repeated("{'anyOf': [", "{'const': 'n@'}, ", 2000, "false]}"), "'n0'|'n500'", "'n'");
    check_depth("{'anyOf': [{'items': {'$ref': '#'}, 'maxItems': 1}, "
                "{'items': {'$ref': '#'}, 'maxItems': 2}]}",
                "[");
}

static void a_refused_text_changes_nothing(void) {
    Compiled c = compile_text(requoted("{'enum': [12, 123]}"), SCHEMA_STRICT);
    CHECK(matcher_allows(c.matcher, text_of("123")) && !matcher_may_end(c.matcher));
    CHECK(!matcher_advance(c.matcher, text_of("13")) && matcher_advance(c.matcher, text_of("12")));
    CHECK(matcher_may_end(c.matcher) && !matcher_must_end(c.matcher));
    CHECK(matcher_advance(c.matcher, text_of("3")) && matcher_must_end(c.matcher));
    free_compiled(&c);
}

// Each count of characters is a state, so these texts fill the table several times.
static void a_full_table_changes_no_answer(void) {
    Compiled c = compile_text(requoted("{'items': {'maxLength': 3000}}"), SCHEMA_STRICT);
    CHECK(matcher_advance(c.matcher, requoted("['','")));
    for (int left = 3000; left > 0; left -= 1000) {
        CHECK(matcher_allows(c.matcher, text_of(repeated("", "é", left, "\"]"))));
        CHECK(!matcher_allows(c.matcher, text_of(repeated("", "é", left, "a"))));
        CHECK(matcher_advance(c.matcher, text_of(repeated("", "a", 1000, ""))));
    }
    CHECK(matcher_advance(c.matcher, requoted("']")) && matcher_must_end(c.matcher));
    free_compiled(&c);
}

static void check_until(const char *end, int least, int most, const char *good, const char *bad) {
    Error error;
    Grammar *grammar = grammar_new(&error);
    const Rule *parts[] = {rule_optional(grammar, rule_text(grammar, text_of("x"))),
                           rule_text(grammar, text_of("=")),
                           rule_until(grammar, text_of(end), least, most)};
    Matcher *matcher = matcher_new(rule_sequence(grammar, parts, 3), &error);
    check_texts(matcher, end, good, true);
    check_texts(matcher, end, bad, false);
    CHECK(!rule_choice(grammar, (const Rule *[]){parts[0], NULL}, 2));
    matcher_free(matcher);
    grammar_free(grammar);
}

static void raw_text_ends_at_the_first_end(void) {
    check_until("</a>", 0, -1, "=</a>|x=<<//a</a</a>|=\n'é</a>",
                "=|=</a></a>|=<</a>b</a>|=\xC3</a>");
    check_until("</a>", 2, 3, "=éé</a>|=</a</a>", "=é</a>|=abcd</a>");
    check_until("abc", 0, -1, "=aaabc|=ababc", "=aabcabc|=ababcabc");
}

int main(void) {
    RUN(an_empty_schema_is_any_json);
    RUN(white_space_and_digits_are_bounded);
    RUN(strings_are_valid_unicode);
    RUN(numbers_keep_their_bounds);
    RUN(bounds_agree_with_arithmetic);
    RUN(formats_are_held);
    RUN(listed_values_must_fit_the_other_keywords);
    RUN(arrays_keep_their_items_and_counts);
    RUN(members_come_in_order_and_once);
    RUN(other_members_never_have_a_listed_key);
    RUN(members_are_counted);
    RUN(keywords_beside_options_hold_too);
    RUN(one_of_must_be_disjoint);
    RUN(references_are_followed);
    RUN(other_constraints_are_refused_by_name);
    RUN(faulty_schemas_are_errors);
    RUN(costly_schemas_are_errors);
    RUN(arguments_come_in_any_order_and_once);
    RUN(arguments_may_be_null_if_nullable);
    RUN(arguments_have_all_the_usual_spellings);
    RUN(exponents_agree_with_arithmetic);
    RUN(formats_leave_valid_arguments_alone);
    RUN(a_blemish_leaves_one_value_free);
    RUN(wrappers_are_taken_off);
    RUN(what_is_no_schema_is_refused);
    RUN(the_nesting_limit_is_no_dead_end);
    RUN(too_many_alternatives_are_no_dead_end);
    RUN(a_refused_text_changes_nothing);
    RUN(a_full_table_changes_no_answer);
    RUN(raw_text_ends_at_the_first_end);
    return failed_tests > 0;
}
