// The tools that a model may call, and how a call is written. See docs/tools.md.
#ifndef TOOLS_H
#define TOOLS_H

#include "base/writer.h"
#include "grammar.h"

#define CALL_OPEN "<tool_call>"
#define CALL_CLOSE "</tool_call>"

typedef enum {
    TOOLS_QWEN3,  // a call is a JSON object
    TOOLS_QWEN35, // a call is a nest of tags
} ToolFormat;

// Parses and checks bitrun_options.tools. The list may be empty.
Json *tools_parse(const char *text, Error *error);

// One call to any of the tools, from CALL_OPEN to CALL_CLOSE. The list must not be empty.
const Rule *tools_call_rule(Grammar *grammar, const Json *tools, ToolFormat format, Error *error);

// Takes apart a text that the rule has matched. The arguments become a JSON object.
bool tools_read_call(const Json *tools, ToolFormat format, Text call, Writer *name,
                     Writer *arguments, Error *error);

#endif
