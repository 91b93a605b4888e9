// Strings that are held to patterns, or to formats and lengths at once.
#include "schema_compiler.h"

const Rule *held_format(Compiler *c, const Parts *parts, Range length) {
    for (int i = 0; i < parts->count; i++) {
        const Rule *rule = parts->at[i]->format ? format_rule(c, parts->at[i]->format) : NULL;
        if (!rule || !compiler_spend(c, 1024))
            continue;
        Range own = format_length(rule);
        if (own.least >= length.least && own.most <= length.most)
            return rule;
    }
    return NULL;
}

// Returns the number of terms, and sets `blamed` to the schema that an error should name.
static int list_terms(const Compiler *c, const Parts *parts, Term *terms, const Schema **blamed) {
    int count = 0, listed_formats = 1; // a bit for each; format 0 is none
    for (int i = 0; i < parts->count; i++) {
        const Schema *s = parts->at[i];
        if (s->pattern.automaton)
            terms[count++] = (Term){TERM_MATCH, s->pattern.text};
        if (!(listed_formats >> s->format & 1))
            terms[count++] = (Term){TERM_FORMAT, text_of(format_pattern(c, s->format))};
        listed_formats |= 1 << s->format;
        if (s->pattern.automaton || (s->format && !*blamed))
            *blamed = s;
    }
    return count;
}

// There must be room for one more term.
static const Rule *terms_rule(Compiler *c, Term *terms, int count, Range length,
                              const char *never) {
    if (never)
        terms[count++] = (Term){TERM_NO_MATCH, text_of(never)};
    const char *complaint;
    const Automaton *a = pattern_compile(c->grammar, terms, count, &complaint);
    const Rule *rule = a ? rule_automaton(c->grammar, a, length.least, length.most, !never) : NULL;
    return rule && rule->height == NO_MATCH && c->strictness == SCHEMA_RELAXED ? NULL : rule;
}

const Rule *held_string(Compiler *c, const Parts *parts, Range length, const char *never) {
    Term terms[2 * MAX_PARTS + 1];
    const Schema *s = NULL;
    int count = list_terms(c, parts, terms, &s);
    if (!s || (count == 1 && held_format(c, parts, length)))
        return NULL;
    const Rule *rule = terms_rule(c, terms, count, length, never);
    // The pattern counts for more than a format: zod's "time" has one that forbids the time zone.
    if (!rule && c->strictness == SCHEMA_RELAXED && s->pattern.automaton)
        return terms_rule(c, (Term[2]){{TERM_MATCH, s->pattern.text}}, 1, length, never);
    if (!rule && c->strictness != SCHEMA_RELAXED && compiler_spend(c, 1))
        compiler_complain(c, s, s->pattern.automaton ? "pattern" : "format",
                          PATTERN_TOO_COMPLEX " beside the other keywords");
    return rule;
}

bool patterns_conflict(Compiler *c, const Parts *parts, Range length) {
    Term terms[MAX_PARTS];
    int count = 0;
    for (int i = 0; i < parts->count; i++)
        if (parts->at[i]->pattern.automaton)
            terms[count++] = (Term){TERM_MAY_MATCH, parts->at[i]->pattern.text};
    if (count == 0 || c->strictness == SCHEMA_RELAXED)
        return false;
    const char *complaint;
    const Automaton *a = pattern_compile(c->grammar, terms, count, &complaint);
    const Rule *rule = a ? rule_automaton(c->grammar, a, length.least, length.most, false) : NULL;
    return rule && rule->height == NO_MATCH;
}

Fit pattern_fit(Compiler *c, Pattern pattern, Text text) {
    if (!pattern.automaton || !compiler_spend(c, 1 + text.size) ||
        automaton_accepts(pattern.automaton, text))
        return FITS;
    const char *complaint;
    const Automaton *lenient =
        pattern_compile(c->grammar, &(Term){TERM_MAY_MATCH, pattern.text}, 1, &complaint);
    return !lenient || automaton_accepts(lenient, text) ? MAY_FIT : MISFITS;
}
