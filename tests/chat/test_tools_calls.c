// Lists of tools, the rule for a call, and reading a call. To spare backslashes, a ' is a " here.
#include "tests/helpers/test.h"

#include "chat/tools.h"

static Error error;
static bool is_trained = true;

typedef struct {
    char text[2048];
} Line;

static Line with_quotes(const char *format, const char *part) {
    Line line;
    CHECK(snprintf(line.text, sizeof line.text, format, part) < (int)sizeof line.text);
    for (char *at = line.text; (at = strchr(at, '\'')) != NULL;)
        *at = '"';
    return line;
}

// The tool f has the schema, and ff takes no arguments.
static Json *tools_with(const char *schema) {
    const char *list = "[{'function': {'name': 'ff', 'strict': true}}, "
                       "{'type': 'function', 'function': {'name': 'f', 'parameters': %s}}]";
    Line line = with_quotes(list, schema);
    return tools_parse(line.text, &error);
}

static void bad_lists_are_refused(void) {
    static const char *const cases[][2] = {
        {"[", "tools: "},
        {"{}", "an object, not a list"},
        {"[1]", "tools[0] is a number"},
        {"[{'type': 'custom', 'function': {'name': 'f'}}]", "\"type\" of tools[0]"},
        {"[{'function': {'name': 'f'}}, {'name': 'g'}]", "tools[1] needs an object"},
        {"[{'function': {}}]", "a string as its \"name\""},
        {"[{'function': {'name': ''}}]", "the name of tools[0]"},
        {"[{'function': {'name': 'a>b'}}]", "the name of tools[0]"},
        {"[{'function': {'name': 'a\\'b'}}]", "the name of tools[0]"},
        {"[{'function': {'name': 'a\\u0000'}}]", "the name of tools[0]"},
        {"[{'function': {'name': 'f'}}, {'function': {'name': 'f', 'strict': true}}]",
         "two tools have the name"},
        {"[{'function': {'name': 'f', 'strict': true, 'parameters': []}}]", "are a list, not"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        Line line = with_quotes("%s", cases[i][0]);
        Json *tools = tools_parse(line.text, &error);
        CHECKF(!tools && strstr(error.message, cases[i][1]), "%s: %s", line.text, error.message);
        json_free(tools);
    }
}

static void strict_tools_are_refused_by_name(void) {
    static const char *const cases[][2] = {
        {"{'properties': {'a': {'$ref': '#/lost'}}}, 'strict': true", "#/lost"},
        {"{'type': 'string'}, 'strict': true", "fits no value"},
        {"{'properties': {'a': false}, 'required': ['a']}, 'strict': true", "fits no value"},
        {"{'properties': {'a': {'pattern': '(?<=b)'}}}, 'strict': true",
         "\"pattern\" at #/properties/a"},
        {"{'properties': {'a': {'oneOf': [{}, {}]}}}, 'strict': true", "\"oneOf\""},
        {"{'oneOf': [{'required': ['a']}, {'required': ['b']}]}, 'strict': true", "\"oneOf\""},
    };
    for (size_t i = 0; i < 2 * COUNT(cases); i++) {
        Json *tools = tools_with(cases[i / 2][0]);
        Grammar *grammar = grammar_new(&error);
        CHECKF(!tools_call_rule(grammar, tools, i % 2 ? TOOLS_QWEN35 : TOOLS_QWEN3, true, &error) &&
                   strstr(error.message, "tool \"f\": ") && strstr(error.message, cases[i / 2][1]),
               "case %d: %s", (int)i, error.message);
        grammar_free(grammar);
        json_free(tools);
    }
}

// ---- Calls

typedef struct {
    const char *schema; // NULL keeps the one before
    const char *written;
    const char *read; // NULL if the rule must refuse it
} Case;

static bool matches(const Json *tools, ToolFormat format, const char *call) {
    Grammar *grammar = grammar_new(&error);
    const Rule *rule = tools_call_rule(grammar, tools, format, is_trained, &error);
    Matcher *matcher = CHECKF(rule, "%s", error.message) ? matcher_new(rule, &error) : NULL;
    bool fits = matcher && matcher_advance(matcher, text_of(call)) && matcher_must_end(matcher);
    matcher_free(matcher);
    grammar_free(grammar);
    return fits;
}

static void check_call(const Json *tools, ToolFormat format, const char *call, const char *tool,
                       const char *expected) {
    if (!CHECKF(matches(tools, format, call) == (expected != NULL), "%s", call) || !expected)
        return;
    Buffer name = {0}, arguments = {0};
    Line line = with_quotes("%s", expected);
    CHECKF(tools_read_call(tools, format, text_of(call), &name, &arguments, &error), "%s",
           error.message);
    CHECK(text_is(written(&name), tool));
    CHECKF(text_is(written(&arguments), line.text), "expected %s, got %s", line.text,
           written(&arguments).data);
    free(name.data);
    free(arguments.data);
}

#define JSON_CALL(name, arguments)                                                                 \
    "<tool_call>\n{\"name\": \"" name "\", \"arguments\": " arguments "}\n</tool_call>"
#define TAGGED_CALL(name, arguments)                                                               \
    "<tool_call>\n<function=" name ">\n" arguments "</function>\n</tool_call>"
#define P(key, value) "<parameter=" key ">\n" value "\n</parameter>\n"

// `wrapper` is a format that makes each schema, call and result out of the case's.
static void check_cases(ToolFormat format, const char *const wrapper[3], const Case *cases,
                        size_t count) {
    Json *tools = NULL;
    for (const Case *c = cases; c < cases + count; c++) {
        if (c->schema) {
            Line schema = with_quotes(wrapper[0], c->schema);
            json_free(tools);
            tools = tools_with(schema.text);
        }
        Line call = with_quotes(wrapper[1], c->written);
        Line read = with_quotes(wrapper[2], c->read ? c->read : "");
        if (CHECKF(tools, "%s", error.message))
            check_call(tools, format, call.text, "f", c->read ? read.text : NULL);
    }
    json_free(tools);
}

#define WEATHER                                                                                    \
    "{'type': 'object', 'properties': {'city': {'type': 'string', 'pattern': '(?<=A)'}, 'days': "  \
    "{'type': 'integer', 'maximum': 9}, 'hot': {'type': 'boolean'}}, 'required': ['days']}"
#define SHAPES                                                                                     \
    "{'anyOf': [{'type': 'null'}, {'$ref': '#/$defs/id'}, {'properties': {'kind': {'const': "      \
    "'n'}, 'v': {'type': 'number'}}, 'required': ['kind']}], '$defs': {'id': {'properties': "      \
    "{'kind': {'const': 's'}, 'v': {'type': 'string'}}, 'required': ['kind']}}}"

static void json_arguments_are_an_object_that_fits(void) {
    static const Case cases[] = {
        {WEATHER, "{'city':'Ö\\u00d6',\n  'days': 2}", "{'city': 'ÖÖ', 'days': 2}"},
        {NULL, "{'city': '}\\n</tool_call>', 'days': 2}",
         "{'city': '}\\n</tool_call>', 'days': 2}"},
        {NULL, "{'days': 10}", NULL},
        {NULL, "{'city': 'A'}", NULL},
        {NULL, "{'wind': 1, 'days': 2.0, 'city': 'A'}", "{'wind': 1, 'days': 2.0, 'city': 'A'}"},
        {"null", "{}", "{}"},
        {NULL, "{'a': 1}", "{'a': 1}"},
        {"{}", "{'a': 1}", "{'a': 1}"},
        {"{'description': 'any'}", "{'a': [1]}", "{'a': [1]}"},
        {NULL, "[1]", NULL},
        {SHAPES, "{'kind': 's', 'v': '1'}", "{'kind': 's', 'v': '1'}"},
        {NULL, "null", NULL},
    };
    const char *const wrapper[] = {"%s", JSON_CALL("f", "%s"), "%s"};
    check_cases(TOOLS_QWEN3, wrapper, cases, COUNT(cases));
}

static void tagged_parameters_follow_the_schema(void) {
    static const Case cases[] = {
        {WEATHER, P("city", "B") P("days", "2") P("hot", "True"),
         "{'city': 'B', 'days': 2, 'hot': true}"},
        {NULL, P("days", "-2"), "{'days': -2}"},
        {NULL, P("days", "2") P("city", "B"), "{'days': 2, 'city': 'B'}"},
        {NULL, P("days", "2") P("days", "2"), NULL},
        {NULL, P("city", "B"), NULL},
        {NULL, P("day", "x") P("days", "2") P("days2", "1"), "{'day': 'x', 'days': 2, 'days2': 1}"},
        {NULL,
         "<parameter=city>1</parameter><parameter=days> 2 </parameter>\n\n  "
         "<parameter=hot>True</parameter>",
         "{'city': '1', 'days': 2, 'hot': true}"},
        {"{'properties': {'a>b': {'type': 'string'}}}", P("a>b", "1"), "{'a>b': '1'}"},
        {"{'required': ['a', 'b'], 'maxProperties': 2}", P("b", "1") P("c", "1") P("a", "1"), NULL},
        {"null", "", "{}"},
        {"{'type': 'object', 'properties': {}}", P("a", "1"), "{'a': 1}"},
        {"{'type': 'object'}", "", "{}"},
        {NULL, P("a b", "1") P("é", "x"), "{'a b': 1, 'é': 'x'}"},
        {NULL, P("a\nb", "1"), NULL},
        {"{'additionalProperties': {'type': 'string'}}", P("a", "1"), "{'a': '1'}"},
        {"{'additionalProperties': {'type': 'number'}}", P("a", "x"), NULL},
        {"{'additionalProperties': false}", P("a", "1"), NULL},
        {"{'required': ['a']}", P("a", "None"), "{'a': null}"},
        {NULL, "", NULL},
        {"{'properties': {'a': {'type': 'null'}}, 'additionalProperties': true}", P("a", "1"),
         NULL},
        {"{'$ref': '#/$defs/n', '$defs': {'n': {'properties': {'a': {'$ref': '#/$defs/n'}}}}}",
         P("a", "{'a': {}}"), "{'a': {'a': {}}}"},
        {SHAPES, P("kind", "s") P("v", "1"), "{'kind': 's', 'v': '1'}"},
        {NULL, P("kind", "n") P("v", "1"), "{'kind': 'n', 'v': 1}"},
        {NULL, P("kind", "n") P("v", "x"), NULL},
        {NULL, "", NULL},
    };
    const char *const wrapper[] = {"%s", TAGGED_CALL("f", "%s"), "%s"};
    check_cases(TOOLS_QWEN35, wrapper, cases, COUNT(cases));
}

// The written values include the newline before the closing tag.
static void tagged_values_have_the_schemas_type(void) {
    static const Case cases[] = {
        {"{'type': 'string'}", "12\n", "'12'"},
        {NULL, "\n 'a\\'\t</tool_call>\n\n", "'\\n \\'a\\\\\\'\\t</tool_call>\\n'"},
        {NULL, "None\n", "'None'"},
        {NULL, "\n", "''"},
        {NULL, "", "''"},
        {NULL, "no newline", "'no newline'"},
        {NULL, "a</parameter>\nb\n", "'a</parameter>\\nb'"},
        {NULL, "<parameter a>1</parameter>\n</parameters>\n",
         "'<parameter a>1</parameter>\\n</parameters>'"},
        {NULL, "a</parameter>\n", "'a</parameter>'"},
        {NULL, "\n</parameter>\nb\n", "'\\n</parameter>\\nb'"},
        {NULL, "a</parameter>\n</function>\n", NULL},
        {"{'type': 'string', 'nullable': true}", "null\n", "null"},
        {NULL, "12\n", "'12'"},
        {"{'type': 'integer', 'enum': ['1']}", "1\n", "1"},
        {"{'$ref': '#/lost'}", "[1]\n", "[1]"},
        {"{'type': 'string', 'required': true}", "1\n", "'1'"},
        {NULL, "\xC3\n", NULL},
        {"{'minLength': 2, 'maxLength': 3}", "12\n", "'12'"},
        {NULL, "ééé\n", "'ééé'"},
        {NULL, "abcé", "'abc'"},
        {NULL, "a\n", NULL},
        {NULL, "abcd\n", NULL},
        {"{'pattern': '^[0-9\\'\\\\\\\\]+$', 'maxLength': 3}", "12\n", "'12'"},
        {NULL, "1'\\", "'1\\'\\\\'"},
        {NULL, "\\u0031\n", NULL},
        {NULL, "1234", NULL},
        {NULL, "1\n\n", NULL},
        {"{'pattern': '^a\\\\n$'}", "a\n\n", "'a\\n'"},
        {NULL, "a\n", NULL},
        {"{'pattern': 'é'}", "\n<é</parameter\n", "'\\n<é</parameter'"},
        {NULL, "e\n", NULL},
        {NULL, "é</parameter>\n<parameter=a>\né\n", NULL},
        {"{'anyOf': [{'type': 'integer'}, {'type': 'string', 'pattern': '^1[.]5$'}]}", "1.5\n",
         "'1.5'"},
        {NULL, "15\n", "15"},
        {"{'type': 'string', 'pattern': '^a$', 'minLength': 2}", "bb\n", "'bb'"},
        {"{'type': 'string', 'format': 'date'}", "2024-02-29\n", "'2024-02-29'"},
        {NULL, "2023-02-29\n", NULL},
        {"{'type': 'string', 'enum': ['1', 'a\\'b', 2, null]}", "1\n", "'1'"},
        {NULL, "a'b\n", "'a\\'b'"},
        {NULL, "'1'\n", NULL},
        {NULL, "2\n", NULL},
        {NULL, "None\n", NULL},
        {"{'enum': ['a', 2, false, [1]]}", "2\n", "2"},
        {NULL, "False\n", "false"},
        {NULL, "[ 1 ]\n", "[1]"},
        {NULL, "True\n", NULL},
        {"{'type': 'boolean'}", "True\n", "true"},
        {NULL, "false\n", "false"},
        {NULL, "None\n", NULL},
        {"{'type': ['string', 'null']}", "None\n", "null"},
        {NULL, "null\n", "null"},
        {NULL, "true\n", "'true'"},
        {"{'anyOf': [{'$ref': '#/$defs/unit'}, {'type': 'null'}]}", "C\n", "'C'"},
        {NULL, "None\n", "null"},
        {NULL, "K\n", NULL},
        {"{'oneOf': [{'type': 'integer', 'maximum': 9}, {'type': 'string'}]}", "9\n", "9"},
        {NULL, "10\n", "'10'"},
        {NULL, " 9\n", "' 9'"},
        {"{'allOf': [{'$ref': '#/$defs/unit'}, {'const': 'F'}]}", "F\n", "'F'"},
        {NULL, "C\n", NULL},
        {"{'items': {'type': 'string'}}", "['</parameter>',\n'']\n", "['</parameter>', '']"},
        {NULL, "['</parameter><parameter=b>']\n", "['</parameter><parameter=b>']"},
        {NULL, "[1]\n", NULL},
        {NULL, "a\n", NULL},
        {NULL, "None\n", NULL},
        {"{}", "{'a':null}\n", "{'a': null}"},
        {NULL, "{'a'\n", "'{\\'a\\''"},
    };
    const char *const wrapper[] = {
        "{'properties': {'a': %s}, '$defs': {'unit': {'enum': ['C', 'F']}}}",
        TAGGED_CALL("f", "<parameter=a>\n%s</parameter>\n"), "{'a': %s}"};
    check_cases(TOOLS_QWEN35, wrapper, cases, COUNT(cases));
}

static void an_untrained_model_invents_no_keys(void) {
    static const Case cases[] = {
        {WEATHER, "{'days': 2, 'city': 'A'}", "{'days': 2, 'city': 'A'}"},
        {NULL, "{'days': 2, 'wind': 1}", NULL},
        {"null", "{'a': 1}", NULL},
        {"{'properties': {'a': {'properties': {}}}}", "{'a': {'b': 1}}", "{'a': {'b': 1}}"},
        {"{'properties': {'a': {}}, 'additionalProperties': true}", "{'b': 1}", "{'b': 1}"},
    };
    const char *const wrapper[] = {"%s", JSON_CALL("f", "%s"), "%s"};
    is_trained = false;
    check_cases(TOOLS_QWEN3, wrapper, cases, COUNT(cases));
    is_trained = true;
}

static void a_call_has_any_layout(void) {
    static const char *const calls[] = {
        "<tool_call>{\"name\":\"f\",\"arguments\":{\"a\":1}}</tool_call>",
        "<tool_call>\n\n{\n  \"arguments\" : {\"a\": 1},\n  \"name\": \"f\"\n}\n</tool_call>",
        "<tool_call><function=f><parameter=a>1</parameter></function></tool_call>",
    };
    Json *tools = tools_with("{'required': ['a']}");
    for (size_t i = 0; i < COUNT(calls); i++)
        check_call(tools, i < 2 ? TOOLS_QWEN3 : TOOLS_QWEN35, calls[i], "f", "{'a': 1}");
    check_call(tools, TOOLS_QWEN3, "<tool_call>{\"name\": \"ff\"}</tool_call>", "ff", "{}");
    check_call(tools, TOOLS_QWEN3, "<tool_call>{\"name\": \"f\"}</tool_call>", NULL, NULL);
    check_call(tools, TOOLS_QWEN3, "<tool_call>{\"arguments\": {}, \"name\": \"f\"}</tool_call>",
               NULL, NULL);
    json_free(tools);
}

#define TWO_WAYS "{'anyOf': [{'minimum': 1}, {'maximum': 2}]}, "
#define TEN(text) text text text text text text text text text text

// The tool after it is held to its schema all the same.
static void a_useless_schema_leaves_its_tool_free(void) {
    static const char *const schemas[] = {
        "[]",
        "'{}'",
        "{'type': 'string'}",
        "{'$ref': '#'}",
        "{'const': {'a': 1}}",
        "{'required': ['a'], 'additionalProperties': false}",
        "{}}}, {'function': {'name': 'f', 'parameters': {'required': ['b']}",
        "{'properties': {'a': {'allOf': [" TEN(TWO_WAYS TWO_WAYS) "{}]}}}",
    };
    for (size_t i = 0; i < COUNT(schemas); i++) {
        Json *tools = tools_parse(
            with_quotes("[{'function': {'name': 'f', 'parameters': %s}}, "
                        "{'function': {'name': 'g', 'parameters': {'required': ['b']}}}]",
                        schemas[i])
                .text,
            &error);
        if (!CHECKF(tools, "%s", error.message))
            continue;
        check_call(tools, TOOLS_QWEN3, JSON_CALL("f", "{\"a\": 1}"), "f", "{'a': 1}");
        check_call(tools, TOOLS_QWEN35, TAGGED_CALL("f", P("a", "1")), "f", "{'a': 1}");
        check_call(tools, TOOLS_QWEN35, TAGGED_CALL("g", P("a", "1")), NULL, NULL);
        json_free(tools);
    }
}

static void the_name_picks_the_schema(void) {
    Json *tools = tools_with(WEATHER);
    check_call(tools, TOOLS_QWEN3, JSON_CALL("ff", "{}"), "ff", "{}");
    check_call(tools, TOOLS_QWEN3, JSON_CALL("ff", "{\"days\": 1}"), NULL, NULL);
    check_call(tools, TOOLS_QWEN3, JSON_CALL("g", "{}"), NULL, NULL);
    check_call(tools, TOOLS_QWEN35, TAGGED_CALL("ff", ""), "ff", "{}");
    check_call(tools, TOOLS_QWEN35, TAGGED_CALL("ff", P("days", "1")), NULL, NULL);
    check_call(tools, TOOLS_QWEN35, TAGGED_CALL("g", ""), NULL, NULL);
    json_free(tools);
}

static void an_unfinished_call_is_not_read(void) {
    const char *calls[] = {JSON_CALL("f", "{\"days\": 1}"), TAGGED_CALL("f", P("days", "1"))};
    Json *tools = tools_with(WEATHER);
    Buffer name = {0}, arguments = {0};
    for (int i = 0; i < 2; i++)
        for (size_t size = 0; size < strlen(calls[i]); size++)
            CHECK(!tools_read_call(tools, i ? TOOLS_QWEN35 : TOOLS_QWEN3, (Text){calls[i], size},
                                   &name, &arguments, &error));
    json_free(tools);
}

int main(void) {
    RUN(bad_lists_are_refused);
    RUN(strict_tools_are_refused_by_name);
    RUN(json_arguments_are_an_object_that_fits);
    RUN(tagged_parameters_follow_the_schema);
    RUN(tagged_values_have_the_schemas_type);
    RUN(an_untrained_model_invents_no_keys);
    RUN(a_call_has_any_layout);
    RUN(a_useless_schema_leaves_its_tool_free);
    RUN(the_name_picks_the_schema);
    RUN(an_unfinished_call_is_not_read);
    return failed_tests > 0;
}
