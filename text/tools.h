// The tools that a model may call, and how a call is written. See docs/tools.md.
#ifndef TOOLS_H
#define TOOLS_H

#include "base/writer.h"
#include "chat.h"
#include "grammar.h"

#define CALL_OPEN "<tool_call>"
#define CALL_CLOSE "</tool_call>"
#define RESULT_OPEN "<tool_response>"
#define RESULT_CLOSE "</tool_response>"

// What stands between CALL_OPEN and CALL_CLOSE in TOOLS_QWEN3, around the name and the arguments.
#define JSON_BEFORE_NAME "\n{\"name\": \""
#define JSON_AFTER_NAME "\", \"arguments\": "
#define JSON_AFTER_ARGUMENTS "}\n"

// The same in TOOLS_QWEN35. TAG_END follows the name of the function and of each parameter.
#define FUNCTION_OPEN "\n<function="
#define FUNCTION_CLOSE "</function>\n"
#define PARAMETER_OPEN "<parameter="
#define PARAMETER_CLOSE "</parameter>\n"
#define TAG_END ">\n"

// Parses and checks bitrun_options.tools. The list may be empty.
Json *tools_parse(const char *text, Error *error);
// These take what tools_parse has accepted. A tool without a schema has no arguments.
const Json *tools_find(const Json *tools, Text name);
Text tool_name(const Json *tool);
const Json *tool_schema(const Json *tool);

// One call to any of the tools, from CALL_OPEN to CALL_CLOSE. The list must not be empty.
const Rule *tools_call_rule(Grammar *grammar, const Json *tools, ToolFormat format, Error *error);

// Takes apart a text that the rule has matched. The arguments become a JSON object.
bool tools_read_call(const Json *tools, ToolFormat format, Text call, Writer *name,
                     Writer *arguments, Error *error);

#endif
