// Combines the schemas that apply to one value, and finds out when they contradict each other.
#include "schema_compiler.h"

// A schema with only $ref or allOf is left out of the parts, so that all references to one schema
// share a rule.
static bool constrains(const Schema *s) {
    return s->types != TYPE_ANY || s->hinted_types || s->values || s->options.count > 0;
}

void parts_add(Compiler *c, Parts *parts, const Schema *s) {
    if (!s || !compiler_spend(c, 1 + parts->count))
        return;
    for (int i = 0; i < parts->count; i++)
        if (parts->at[i] == s)
            return;
    if (constrains(s) && parts->count == MAX_PARTS)
        compiler_complain(c, s, NULL, "is one of too many that apply to the same value");
    else if (constrains(s))
        parts->at[parts->count++] = s;
    if (!compiler_descend(c, s))
        return;
    for (int i = 0; i < s->all.count; i++)
        parts_add(c, parts, s->all.at[i]);
    c->depth--;
}

Parts parts_choose(Compiler *c, const Parts *parts, int index, const Schema *option) {
    Parts chosen = {0};
    for (int i = 0; i < parts->count; i++)
        if (i != index)
            chosen.at[chosen.count++] = parts->at[i];
    parts_add(c, &chosen, option);
    return chosen;
}

const Schema *schema_of_member(Compiler *c, const Schema *s, Text key) {
    // The last of two equal keys counts, as it does for most parsers.
    for (int i = s->properties.count - 1; i >= 0 && compiler_spend(c, 1 + key.size / 64); i--)
        if (same_text(s->properties.at[i]->json->key, key))
            return s->properties.at[i];
    return s->additional;
}

const Schema *schema_of_item(const Schema *s, int index) {
    return index < s->prefix_items.count ? s->prefix_items.at[index] : s->items;
}

Parts parts_of_member(Compiler *c, const Parts *parts, const Text *key) {
    Parts member = {0};
    for (int i = 0; i < parts->count; i++) {
        const Schema *s = parts->at[i];
        parts_add(c, &member, key ? schema_of_member(c, s, *key) : s->additional);
    }
    return member;
}

Parts parts_of_item(Compiler *c, const Parts *parts, int index) {
    Parts item = {0};
    for (int i = 0; i < parts->count; i++)
        parts_add(c, &item, schema_of_item(parts->at[i], index));
    return item;
}

const Schema *parts_value_list(const Parts *parts) {
    for (int i = 0; i < parts->count; i++)
        if (parts->at[i]->values)
            return parts->at[i];
    return NULL;
}

int parts_options_index(const Parts *parts) {
    for (int i = 0; i < parts->count; i++)
        if (parts->at[i]->options.count > 0)
            return i;
    return -1;
}

static Range overlap_of(Range a, Range b) {
    return (Range){MAX(a.least, b.least), MIN(a.most, b.most)};
}

Schema parts_merge(const Parts *parts) {
    Range any = {0, NO_LIMIT};
    Schema merged = {.types = TYPE_ANY, .length = any, .item_count = any, .member_count = any};
    for (int i = 0; i < parts->count; i++) {
        const Schema *s = parts->at[i];
        merged.types &= s->types;
        merged.hinted_types |= s->hinted_types;
        merged.length = overlap_of(merged.length, s->length);
        merged.item_count = overlap_of(merged.item_count, s->item_count);
        merged.member_count = overlap_of(merged.member_count, s->member_count);
    }
    return merged;
}

// ---- Contradictions

// The search goes through this many options, items and members.
enum { PROOF_DEPTH = 4 };

static bool values_conflict(Compiler *c, const Parts *parts, const Schema *list) {
    const Json *value = list->values;
    for (int i = 0; i < list->value_count; i++, value = value->next)
        if (value_fit(c, parts, list, value) != MISFITS)
            return false;
    return true;
}

static bool options_conflict(Compiler *c, const Parts *parts, int index, int depth) {
    Schemas options = parts->at[index]->options;
    for (int i = 0; i < options.count; i++) {
        Parts chosen = parts_choose(c, parts, index, options.at[i]);
        if (!parts_conflict(c, &chosen, depth + 1))
            return false;
    }
    return true;
}

static bool members_conflict(Compiler *c, const Parts *parts, int depth) {
    for (int i = 0; i < parts->count; i++) {
        const Json *required = parts->at[i]->required;
        for (const Json *key = required ? required->first : NULL; key; key = key->next) {
            Parts member = parts_of_member(c, parts, &key->text);
            if (parts_conflict(c, &member, depth + 1))
                return true;
        }
    }
    return false;
}

static bool items_conflict(Compiler *c, const Parts *parts, Range count, int depth) {
    Parts first = parts_of_item(c, parts, 0);
    return count.least > count.most || (count.least > 0 && parts_conflict(c, &first, depth + 1));
}

bool parts_conflict(Compiler *c, const Parts *parts, int depth) {
    // A failure ends the search, and the answer no longer matters.
    if (!compiler_spend(c, 16))
        return true;
    Schema merged = parts_merge(parts);
    int types = merged.types & ~(merged.length.least > merged.length.most ? TYPE_STRING : 0);
    if (types & TYPE_STRING && patterns_conflict(c, parts, merged.length))
        types &= ~TYPE_STRING;
    if (types == 0 || depth == PROOF_DEPTH)
        return types == 0;
    const Schema *list = parts_value_list(parts);
    if (list)
        return values_conflict(c, parts, list);
    if ((types == TYPE_OBJECT && members_conflict(c, parts, depth)) ||
        (types == TYPE_ARRAY && items_conflict(c, parts, merged.item_count, depth)))
        return true;
    int index = parts_options_index(parts);
    return index >= 0 && options_conflict(c, parts, index, depth);
}
