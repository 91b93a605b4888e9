// A template is text with three kinds of tag: {{ expression }}, {% statement %} and {# comment #}.
// No condition is evaluated. Its words alone tell what the branch under it is for.
#include "template.h"

enum { MAX_DEPTH = 32, ALL_ROLES = (1 << ROLES) - 1 };

// What is known about the inside of an if, for or macro statement.
typedef struct {
    bool is_dormant; // a plain conversation never gets here
    int system;      // 1 if only conversations with a system message get here, -1 if only others
    int roles;       // a bit for each role whose messages get here
} Branch;

typedef struct {
    Text rest, eos;
    Branch branches[MAX_DEPTH];
    int depth;
    Outline *outline;
    size_t size; // of the outline's text
} Skimmer;

static bool is_among(char byte, const char *set) {
    return byte != 0 && strchr(set, byte);
}

static bool is_letter(char byte) {
    return byte == '_' || (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z');
}

static Text take(Text *text, size_t size) {
    Text taken = {text->data, MIN(size, text->size)};
    *text = (Text){text->data + taken.size, text->size - taken.size};
    return taken;
}

static void skip_all(Text *text, const char *set) {
    while (text->size > 0 && is_among(text->data[0], set))
        take(text, 1);
}

// Takes a name, a string with its quotes, or one other byte. It is empty at the end of the code.
static Text next_word(Text *code) {
    skip_all(code, " \t\r\n");
    size_t size = 1;
    if (code->size > 0 && is_among(code->data[0], "'\"")) {
        while (size < code->size && code->data[size] != code->data[0])
            size += code->data[size] == '\\' ? 2 : 1;
        return take(code, size + 1);
    }
    while (size < code->size && is_letter(code->data[0]) && is_letter(code->data[size]))
        size++;
    return take(code, size);
}

// ---- Conditions

static bool names_an_extra(Text word) {
    static const char *const extras[] = {"tool",     "function", "ipython", "json",   "document",
                                         "image",    "video",    "audio",   "vision", "reasoning",
                                         "thinking", "</think>", "_arg",    "param",  "schema"};
    for (size_t i = 0; i < COUNT(extras); i++)
        if (text_has(word, extras[i]))
            return true;
    return false;
}

// Whether each alternative of the condition needs something that a plain conversation lacks.
static bool needs_an_extra(Text condition) {
    // Such branches turn thinking off.
    if (text_has(condition, "thinking is defined") || text_has(condition, "false") ||
        text_has(condition, "False"))
        return false;
    bool needs = false, negated = false;
    for (Text word, last = text_of(""); (word = next_word(&condition)).size > 0; last = word) {
        if (text_is(word, "or") && !needs)
            return false;
        if (text_is(word, "or") || text_is(word, "and"))
            negated = false;
        // "tools is not none" asks for tools, and "role in ['user', 'tool']" does not.
        negated |= text_is(word, "!") || (text_is(word, "not") && !text_is(last, "is")) ||
                   (text_is(word, "[") && text_is(last, "in"));
        Text ahead = condition;
        skip_all(&ahead, " ");
        bool lacks =
            text_starts_with(ahead, "is none") || text_starts_with(ahead, "is not defined");
        needs = !text_is(word, "or") && (needs || (!negated && !lacks && names_an_extra(word)));
    }
    return needs;
}

static Branch branch_under(Text condition, Branch outer) {
    static const char *const names[ROLES] = {"system", "user", "assistant"};
    Branch branch = outer;
    branch.is_dormant |= needs_an_extra(condition);
    bool negated = text_has(condition, "!=") || text_has(condition, "is none") ||
                   (text_has(condition, "not ") && !text_has(condition, "not none"));
    int roles = 0;
    for (int role = 0; role < ROLES; role++)
        roles |= text_has(condition, names[role]) << role;
    if (roles && !negated)
        branch.roles &= roles;
    // A loop's test of each message's role says nothing about the conversation as a whole.
    if (roles == 1 << SYSTEM && (!text_has(condition, "role") || text_has(condition, "[0]") ||
                                 text_has(condition, "first")))
        branch.system = negated ? -1 : 1;
    return branch;
}

// ---- Writing the outline

static void put(Skimmer *s, Text text) {
    if (s->branches[s->depth].is_dormant)
        return;
    if (text.size >= sizeof s->outline->text - s->size) {
        s->outline->is_cut = true;
        return;
    }
    memcpy(s->outline->text + s->size, text.data, text.size);
    s->size += text.size;
}

static void begin_passage(Skimmer *s, bool is_fallback) {
    int system = s->branches[s->depth].system;
    put(s, text_of(system < 0 || (system == 0 && is_fallback) ? MARK_DEFAULT : MARK_PASSAGE));
}

// Jinja reads a line break of CR and LF as LF. An escape that is not known here becomes a value.
static void put_text(Skimmer *s, Text text, bool has_escapes) {
    static const char escapes[] = "ntr\\'\"", meanings[] = "\n\t\r\\'\"";
    for (size_t i = 0; i < text.size; i++) {
        char byte = text.data[i];
        if (has_escapes && byte == '\\' && ++i < text.size)
            put(s, is_among(text.data[i], escapes)
                       ? (Text){meanings + (strchr(escapes, text.data[i]) - escapes), 1}
                       : text_of(MARK_VALUE));
        else if (byte != '\r' && byte != 0)
            put(s, (Text){&byte, 1});
    }
}

// Takes the rest of a subscript, or of a call's arguments, after the bracket that opens it.
static void skip_brackets(Text *code) {
    for (int depth = 1; depth > 0 && code->size > 0;) {
        Text word = next_word(code);
        if (word.size == 1)
            depth += is_among(word.data[0], "([") - is_among(word.data[0], ")]");
    }
}

static void note_trims(Skimmer *s, Text code) {
    const Branch *branch = &s->branches[s->depth];
    int ends = (text_has(code, "trim") || text_has(code, ".strip()") ? TRIM_BOTH : 0) |
               (text_has(code, ".lstrip()") ? TRIM_START : 0) |
               (text_has(code, ".rstrip()") ? TRIM_END : 0);
    if (branch->is_dormant || text_has(code, "reasoning") || !text_has(code, "content"))
        return;
    for (int role = 0; role < ROLES; role++)
        s->outline->trims[role] |= branch->roles >> role & 1 ? ends : 0;
}

// Returns whether the name is a value, which a subscript or arguments may follow.
static bool skim_name(Skimmer *s, Text name, Text *code, bool is_fallback) {
    if (text_is(name, "if")) // the condition in "a if b else c" is not written
        while (code->size > 0 && !text_is(next_word(code), "else")) {
        }
    if (text_is(name, "if") || text_is(name, "or") || text_is(name, "default") ||
        text_is(name, "namespace")) {
        begin_passage(s, is_fallback);
        return false;
    }
    if (text_is(name, "bos_token"))
        s->outline->writes_bos |= !s->branches[s->depth].is_dormant;
    else
        put(s, text_is(name, "eos_token") ? s->eos : text_of(MARK_VALUE));
    return true;
}

// Of the strings in an assignment, only those with a space or a tag are taken to be written later.
static void skim_expression(Skimmer *s, Text code, bool is_assigned, bool is_fallback) {
    note_trims(s, code);
    bool after_value = false;
    for (Text word; (word = next_word(&code)).size > 0;) {
        char first = word.data[0];
        if (after_value && is_among(first, "([")) {
            skip_brackets(&code);
            continue;
        }
        after_value = is_letter(first) && skim_name(s, word, &code, is_fallback);
        if (is_among(first, "=:,}"))
            begin_passage(s, is_fallback);
        if (is_among(first, "'\"") && word.size >= 2 &&
            (!is_assigned || text_has(word, " ") || text_has(word, "<|")))
            put_text(s, (Text){word.data + 1, word.size - 2}, true);
    }
}

static void skim_statement(Skimmer *s, Text code) {
    Text keyword = next_word(&code);
    bool has_end =
        text_is(keyword, "endif") || text_is(keyword, "endfor") || text_is(keyword, "endmacro");
    if (text_is(keyword, "if") || text_is(keyword, "for") || text_is(keyword, "macro")) {
        s->branches[s->depth + 1] = branch_under(code, s->branches[s->depth]);
        s->depth++;
        s->outline->is_cut |= s->depth == MAX_DEPTH - 1;
    } else if (s->depth > 0 && (text_is(keyword, "elif") || text_is(keyword, "else"))) {
        Branch outer = s->branches[s->depth - 1];
        if (s->branches[s->depth].system != outer.system)
            outer.system = -s->branches[s->depth].system;
        s->branches[s->depth] = branch_under(code, outer);
    } else if (s->depth > 0 && has_end) {
        s->depth--;
    } else if (text_is(keyword, "set")) {
        size_t value_size = text_after(code, "=").size;
        Text target = take(&code, code.size - value_size);
        bool is_fallback = text_has(target, "system") || text_has(code, "system");
        begin_passage(s, is_fallback);
        if (!names_an_extra(target))
            skim_expression(s, code, true, is_fallback);
    }
    begin_passage(s, false);
}

// ---- Tags, and the white space around them, as transformers has Jinja treat it

static bool is_at_tag(Text text) {
    return text.size >= 2 && text.data[0] == '{' && is_among(text.data[1], "{%#");
}

// A minus takes all white space from before a tag. A statement loses its line's indentation.
static void skim_text(Skimmer *s, const char *template_start) {
    Text text = {s->rest.data, 0};
    while (s->rest.size > 0 && !is_at_tag(s->rest))
        text.size += take(&s->rest, 1).size;
    bool strips = s->rest.size > 2 && s->rest.data[2] == '-';
    const char *end = text.data + text.size;
    while (end > text.data && is_among(end[-1], strips ? " \t\r\n" : " \t"))
        end--;
    bool is_indented = end == template_start || end[-1] == '\n';
    if (strips || (is_indented && s->rest.size > 0 && s->rest.data[1] != '{'))
        text.size = (size_t)(end - text.data);
    put_text(s, text, false);
}

// A minus takes all white space from after a tag. A statement loses one line break.
static void skim_tag(Skimmer *s) {
    char kind = take(&s->rest, 2).data[1];
    const char *closer = kind == '{' ? "}}" : kind == '%' ? "%}" : "#}";
    skip_all(&s->rest, "-+");
    Text code = {s->rest.data, 0};
    while (s->rest.size > 0 && !text_starts_with(s->rest, closer))
        code.size += kind != '#' && is_among(s->rest.data[0], "'\"") ? next_word(&s->rest).size
                                                                     : take(&s->rest, 1).size;
    take(&s->rest, 2);
    if (code.size > 0 && code.data[code.size - 1] == '-')
        skip_all(&s->rest, " \t\r\n");
    else if (kind != '{')
        take(&s->rest, text_starts_with(s->rest, "\r\n") ? 2 : text_starts_with(s->rest, "\n"));
    if (kind == '{')
        skim_expression(s, code, false, text_has(code, "system"));
    else if (kind == '%')
        skim_statement(s, code);
}

void template_outline(Text template, Text eos, Outline *outline) {
    memset(outline, 0, sizeof *outline);
    Skimmer s = {template, eos, .branches = {{.roles = ALL_ROLES}}, .outline = outline};
    if (template.size > 0 && template.data[template.size - 1] == '\n') // Jinja drops the last one
        s.rest.size--;
    begin_passage(&s, false);
    while (s.rest.size > 0 && !outline->is_cut) {
        skim_text(&s, template.data);
        if (s.rest.size > 0)
            skim_tag(&s);
    }
}
