// A file's chat template is a Jinja program. It is not run, only skimmed for the text that it can
// write in a plain conversation: one without tools, images or reasoning.
#ifndef TEMPLATE_H
#define TEMPLATE_H

#include "base/common.h"

enum { SYSTEM, USER, ASSISTANT, ROLES };
enum { TRIM_START = 1, TRIM_END = 2, TRIM_BOTH = 3 };

// The marks in an outline's text.
#define MARK_VALUE "\1"   // stands for something that is not a literal, such as a message
#define MARK_PASSAGE "\2" // begins a passage: text with no Jinja statement inside it
#define MARK_DEFAULT "\3" // begins a passage that takes the place of a missing system message
#define PASSAGE_MARKS MARK_PASSAGE MARK_DEFAULT

typedef struct {
    char text[1 << 14]; // the passages of all branches in the template's order, and a terminator
    bool is_cut;        // the template was too long, or nested too deeply
    bool writes_bos;
    int trims[ROLES]; // the ends of a message that lose their white space
} Outline;

// `eos` is the text of the variable eos_token.
void template_outline(Text template, Text eos, Outline *outline);

// What follows the first `part` in the text; its data is NULL if there is none.
static inline Text text_after(Text text, const char *part) {
    for (; text.size > 0; text.data++, text.size--)
        if (*text.data == *part && text_starts_with(text, part))
            return (Text){text.data + strlen(part), text.size - strlen(part)};
    return (Text){0};
}

static inline bool text_has(Text text, const char *part) {
    return text_after(text, part).data != NULL;
}

#endif
