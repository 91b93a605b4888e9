// Evaluates Jinja's expressions, as far as their values are certain.
#include "jinja.h"

enum { MAX_DEPTH = 16, MAX_DIGITS = 6 };

// ---- Words

static bool is_digit(char byte) {
    return byte >= '0' && byte <= '9';
}

static bool is_string(Text word) {
    return word.size >= 2 && is_one_of(word.data[0], "'\"");
}

static bool is_in_word(char byte) {
    return byte == '_' || (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') ||
           is_digit(byte);
}

Text jinja_word(Text *code) {
    *code = skip_white_space(*code);
    size_t size = 1;
    if (code->size > 0 && is_one_of(code->data[0], "'\"")) {
        while (size < code->size && code->data[size] != code->data[0])
            size += code->data[size] == '\\' ? 2 : 1;
        return text_take(code, size + 1);
    }
    while (size < code->size && is_in_word(code->data[0]) && is_in_word(code->data[size]))
        size++;
    return text_take(code, size);
}

bool jinja_accept(Text *code, const char *words) {
    Text rest = *code;
    for (Text wanted = text_of(words); wanted.size > 0;)
        if (!same_text(jinja_word(&wanted), jinja_word(&rest)))
            return false;
    *code = rest;
    return true;
}

// ---- Values

static Member *new_member(Evaluator *e, Member member) {
    e->is_lost |= e->member_count == COUNT(e->members);
    if (e->is_lost)
        return NULL;
    e->members[e->member_count] = member;
    return &e->members[e->member_count++];
}

Value jinja_collection(Evaluator *e, Kind kind) {
    Member *head = new_member(e, (Member){.value = undefined});
    return head ? (Value){kind, .head = head} : unknown;
}

void jinja_set(Evaluator *e, Value object, Text key, Value value) {
    if (object.kind == OBJECT && new_member(e, (Member){key, value, object.head->next}))
        object.head->next = &e->members[e->member_count - 1];
}

void jinja_append(Evaluator *e, Value *list, Value item) {
    if (list->kind != LIST)
        return;
    Member *last = list->head;
    while (last->next)
        last = last->next;
    last->next = new_member(e, (Member){.value = item});
    list->number += last->next != NULL;
}

static bool is_known(Value value) {
    return value.kind != UNKNOWN && !text_has(value.text, MARK_UNKNOWN);
}

Truth jinja_truth(Value value) {
    if (!is_known(value) || value.kind == OBJECT || value.kind == MACRO)
        return MAYBE;
    return value.number != 0 || value.text.size > 0 ? SURELY : NEVER;
}

static Value value_of(Truth truth) {
    return truth == MAYBE ? unknown : boolean_of(truth == SURELY);
}

static Value negated_if(bool negates, Value value) {
    return negates ? value_of(SURELY - jinja_truth(value)) : value;
}

Text jinja_text(Value value) {
    return value.kind == STRING ? value.text : text_of(value.kind == UNDEFINED ? "" : MARK_UNKNOWN);
}

// Adds the bytes to the string that was made last.
static void add_bytes(Evaluator *e, Value *string, Text text) {
    e->is_lost |= text.size > sizeof e->bytes - e->byte_count;
    if (e->is_lost)
        return;
    memcpy(e->bytes + e->byte_count, text.data, text.size);
    e->byte_count += text.size;
    string->text.size += text.size;
}

static Value new_string(Evaluator *e) {
    return string_of((Text){e->bytes + e->byte_count, 0});
}

static Value joined(Evaluator *e, Text left, Text right) {
    bool is_last = left.data + left.size == e->bytes + e->byte_count;
    Value string = is_last ? string_of(left) : new_string(e);
    add_bytes(e, &string, is_last ? text_of("") : left);
    add_bytes(e, &string, right);
    return string;
}

static Value member_of(Value value, Value key) {
    bool by_index = value.kind == LIST && key.kind == NUMBER;
    if (!by_index && !(value.kind == OBJECT && key.kind == STRING && is_known(key)))
        return unknown;
    int index = key.number < 0 ? value.number + key.number : key.number;
    for (const Member *member = value.head->next; member; member = member->next)
        if (by_index ? index-- == 0 : same_text(member->key, key.text))
            return member->value;
    return value.head->value;
}

static Value equals(Value a, Value b) {
    if (!is_known(a) || !is_known(b) || (a.head && b.head))
        return unknown;
    return boolean_of(a.kind == b.kind && a.number == b.number && same_text(a.text, b.text));
}

// A sample's message stands for any text, so a search for a word in it has no known result. The
// exceptions are the think and tool_response tags, for which the sample's own text decides.
static bool can_search(Value whole, Value part) {
    bool is_tag = text_has(part.text, "think>") || text_has(part.text, "tool_response>");
    return whole.kind == STRING && part.kind == STRING && is_known(whole) && is_known(part) &&
           (is_tag || !text_has(whole.text, MARK_MESSAGE));
}

static Value contains(Value whole, Value part) {
    Kind member = member_of(whole, part).kind;
    if (whole.kind == OBJECT && member != UNKNOWN)
        return boolean_of(member != UNDEFINED);
    Truth found = NEVER;
    if (whole.kind == LIST) {
        for (const Member *item = whole.head->next; item; item = item->next)
            found = MAX(found, jinja_truth(equals(item->value, part)));
        return value_of(found);
    }
    return can_search(whole, part) ? boolean_of(text_after_part(whole.text, part.text).data)
                                   : unknown;
}

static Value passes_test(Value value, Text test) {
    const struct {
        const char *name;
        bool passes;
    } tests[] = {
        {"defined", value.kind != UNDEFINED},
        {"undefined", value.kind == UNDEFINED},
        {"true", value.kind == BOOLEAN && value.number},
        {"false", value.kind == BOOLEAN && !value.number},
        {"none", value.kind == NONE},
        {"string", value.kind == STRING},
        {"mapping", value.kind == OBJECT},
        {"iterable", value.kind == UNDEFINED || value.kind >= STRING},
    };
    for (size_t i = 0; i < COUNT(tests) && value.kind != UNKNOWN; i++)
        if (text_is(test, tests[i].name))
            return boolean_of(tests[i].passes);
    return unknown;
}

static Value split(Evaluator *e, Text text, Text separator) {
    Value list = jinja_collection(e, LIST);
    for (Text rest; text.data && !e->is_lost; text = rest) {
        rest = text_after_part(text, separator);
        text.size -= rest.data ? separator.size + rest.size : 0;
        jinja_append(e, &list, string_of(text));
    }
    return list;
}

// A filter and a method of the same name are not told apart. `arguments` is a list, or undefined.
static Value apply(Evaluator *e, Value value, Text name, Value arguments) {
    Value argument = member_of(arguments, number_of(0));
    if (value.kind == UNKNOWN || arguments.kind == UNKNOWN || arguments.number > 1)
        return unknown;
    if (text_is(name, "default"))
        return value.kind == UNDEFINED ? argument : value;
    if (text_is(name, "length") && value.kind != OBJECT && is_known(value))
        return number_of(value.number + (int)value.text.size);
    int ends = text_is(name, "lstrip")             ? TRIM_START
               : text_is(name, "rstrip")           ? TRIM_END
               : text_is_among(name, "strip trim") ? TRIM_BOTH
                                                   : 0;
    if (ends && (arguments.number == 0 || text_is(argument.text, "\n")))
        return string_of(
            text_strip(jinja_text(value), arguments.number ? "\n" : WHITE_SPACE, ends));
    if (!can_search(value, argument) || argument.text.size == 0)
        return unknown;
    if (text_is(name, "startswith"))
        return boolean_of(same_text(text_take(&value.text, argument.text.size), argument.text));
    return text_is(name, "split") ? split(e, value.text, argument.text) : unknown;
}

// Macros are not run. Unless one is known to return its string, it may have changed a namespace,
// so nothing is known after its call.
static Value call(Evaluator *e, Value function, Value arguments) {
    Value first = member_of(arguments, number_of(0));
    if (function.kind == MACRO && function.number && first.kind == STRING)
        return first;
    e->is_lost |= function.kind == MACRO;
    return unknown;
}

// ---- Expressions, by recursive descent, from the tightest binding up

static Value read_expression(Evaluator *e, Text *code);

// Reads a list, or the keyword arguments of an object, up to the `closer`.
static Value read_collection(Evaluator *e, Text *code, Kind kind, const char *closer) {
    Value collection = jinja_collection(e, kind);
    while (!jinja_accept(code, closer)) {
        Text rest = *code, key = jinja_word(&rest);
        if (!jinja_accept(&rest, "==") && jinja_accept(&rest, "=")) {
            *code = rest;
            collection = kind == LIST ? unknown : collection;
        }
        Value value = read_expression(e, code);
        jinja_append(e, &collection, value);
        jinja_set(e, collection, key, value);
        if (!jinja_accept(code, ","))
            return jinja_accept(code, closer) ? collection : unknown;
    }
    return collection;
}

// Takes one byte's spelling off the inside of a string. An escape that is not known is
// MARK_UNKNOWN.
static char take_byte(Text *inside) {
    static const char escapes[] = "ntr\\'\"", meanings[] = "\n\t\r\\'\"";
    char byte = *text_take(inside, 1).data;
    if (byte != '\\' || inside->size == 0)
        return byte;
    byte = *text_take(inside, 1).data;
    return (char)(is_one_of(byte, escapes) ? meanings[strchr(escapes, byte) - escapes]
                                           : *MARK_UNKNOWN);
}

// Strings that follow each other are one. Jinja drops the CR of a line break.
static Value read_strings(Evaluator *e, Text *code) {
    Value string = new_string(e);
    for (Text rest = *code, word; is_string(word = jinja_word(&rest)); *code = rest)
        for (Text inside = {word.data + 1, word.size - 2}; inside.size > 0;) {
            bool is_kept = *inside.data != '\r';
            add_bytes(e, &string, (Text){&(char){take_byte(&inside)}, is_kept});
        }
    return string;
}

static Value read_number(Text word) {
    Value value = {.kind = word.size <= MAX_DIGITS ? NUMBER : UNKNOWN};
    for (size_t i = 0; value.kind == NUMBER && i < word.size; i++)
        value.number = 10 * value.number + word.data[i] - '0';
    return value;
}

static Value read_primary(Evaluator *e, Text *code) {
    Text rest = *code, word = jinja_word(&rest);
    if (is_string(word))
        return read_strings(e, code);
    if (jinja_accept(code, "(")) {
        Value items = read_collection(e, code, LIST, ")");
        return items.number == 1 ? items.head->next->value : items;
    }
    if (jinja_accept(code, "["))
        return read_collection(e, code, LIST, "]");
    if (jinja_accept(code, "namespace("))
        return read_collection(e, code, OBJECT, ")");
    if (text_is(word, "-")) // is read as a subtraction from zero
        return number_of(0);
    if (word.size == 0 || !is_in_word(word.data[0]))
        return unknown;
    *code = rest;
    if (is_digit(word.data[0]))
        return read_number(word);
    if (text_is_among(word, "true True false False"))
        return boolean_of(word.size == strlen("true"));
    if (text_is_among(word, "none None"))
        return (Value){.kind = NONE};
    return member_of(e->variables, string_of(word));
}

static Value slice(Evaluator *e, Value list, int first, int direction) {
    Value items = jinja_collection(e, LIST);
    for (int i = first; i >= 0 && i < list.number; i += direction)
        jinja_append(e, &items, member_of(list, number_of(i)));
    return items;
}

// Of the slices, only messages[::-1] and those like messages[1:] are understood.
static Value read_subscript(Evaluator *e, Text *code, Value value) {
    if (value.kind == LIST && jinja_accept(code, "::-1]"))
        return slice(e, value, value.number - 1, -1);
    Value key = read_expression(e, code);
    if (value.kind == LIST && key.kind == NUMBER && key.number >= 0 && jinja_accept(code, ":]"))
        return slice(e, value, key.number, 1);
    return jinja_accept(code, "]") ? member_of(value, key) : unknown;
}

static Value read_postfix(Evaluator *e, Text *code) {
    for (Value value = read_primary(e, code);;) {
        bool is_filter = jinja_accept(code, "|");
        if (is_filter || jinja_accept(code, ".")) {
            Text name = jinja_word(code);
            Value arguments =
                jinja_accept(code, "(") ? read_collection(e, code, LIST, ")") : undefined;
            bool is_call = is_filter || arguments.kind != UNDEFINED;
            value = is_call ? apply(e, value, name, arguments) : member_of(value, string_of(name));
        } else if (jinja_accept(code, "[")) {
            value = read_subscript(e, code, value);
        } else if (jinja_accept(code, "is")) {
            bool negates = jinja_accept(code, "not");
            value = negated_if(negates, passes_test(value, jinja_word(code)));
        } else if (jinja_accept(code, "(")) {
            value = call(e, value, read_collection(e, code, LIST, ")"));
        } else {
            return value;
        }
    }
}

static Value combined(Evaluator *e, Value a, char sign, Value b) {
    if (sign == '~' || (sign == '+' && (a.kind == STRING || b.kind == STRING)))
        return joined(e, jinja_text(a), jinja_text(b));
    int sum = a.number + (sign == '+' ? b.number : -b.number);
    return a.kind == NUMBER && b.kind == NUMBER && abs(sum) < 1 << 20 ? number_of(sum) : unknown;
}

static Value read_sum(Evaluator *e, Text *code) {
    for (Value value = read_postfix(e, code);;) {
        Text rest = *code, sign = jinja_word(&rest);
        if (sign.size == 0 || !is_one_of(sign.data[0], "+-~"))
            return value;
        *code = rest;
        value = combined(e, value, sign.data[0], read_postfix(e, code));
    }
}

static Value read_comparison(Evaluator *e, Text *code) {
    Value a = read_sum(e, code);
    bool negates = jinja_accept(code, "!=");
    if (negates || jinja_accept(code, "=="))
        return negated_if(negates, equals(a, read_sum(e, code)));
    negates = jinja_accept(code, "not in");
    if (negates || jinja_accept(code, "in"))
        return negated_if(negates, contains(read_sum(e, code), a));
    bool is_less = jinja_accept(code, "<");
    if (!is_less && !jinja_accept(code, ">"))
        return a;
    bool or_equal = jinja_accept(code, "=");
    Value b = read_sum(e, code);
    if (a.kind != NUMBER || b.kind != NUMBER)
        return unknown;
    return boolean_of(a.number == b.number ? or_equal : (a.number < b.number) == is_less);
}

static Value read_negation(Evaluator *e, Text *code) {
    bool negates = false;
    while (jinja_accept(code, "not"))
        negates = !negates;
    return negated_if(negates, read_comparison(e, code));
}

// "a and b" is a if that is false, and "a or b" is a if that is true: `decisive` is that truth.
static Value either(Value a, Value b, Truth decisive) {
    if (jinja_truth(a) != MAYBE)
        return jinja_truth(a) == decisive ? a : b;
    return b.kind == BOOLEAN && jinja_truth(b) == decisive ? b : unknown;
}

static Value read_conjunction(Evaluator *e, Text *code) {
    Value value = read_negation(e, code);
    while (jinja_accept(code, "and"))
        value = either(value, read_negation(e, code), NEVER);
    return value;
}

static Value read_disjunction(Evaluator *e, Text *code) {
    Value value = read_conjunction(e, code);
    while (jinja_accept(code, "or"))
        value = either(value, read_conjunction(e, code), SURELY);
    return value;
}

static Value read_expression(Evaluator *e, Text *code) {
    e->is_lost |= e->depth == MAX_DEPTH;
    if (e->is_lost)
        return unknown;
    e->depth++;
    Value value = read_disjunction(e, code);
    if (jinja_accept(code, "if")) {
        Truth truth = jinja_truth(read_disjunction(e, code));
        Value other = jinja_accept(code, "else") ? read_expression(e, code) : undefined;
        value = truth == SURELY ? value : truth == NEVER ? other : unknown;
    }
    e->depth--;
    return value;
}

Value jinja_evaluate(Evaluator *e, Text code) {
    Value value = read_expression(e, &code);
    return e->is_lost || jinja_word(&code).size > 0 ? unknown : value;
}
