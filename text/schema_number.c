// Rules for the numbers between two bounds. They work on decimal digits, so they are exact, and the
// same on every CPU.
#include "schema_compiler.h"

enum {
    POINT = WHOLE_DIGITS,
    PLACES = POINT + 20, // digits in all
    // A double tells apart any two numbers of this many digits. Longer integers get no fraction,
    // because a parser's rounding could then carry them past a bound.
    PRECISION = 15,
};

typedef struct {
    int sign;      // 1 or -1, also for zero
    bool overflow; // it is beyond all that the digits can hold
    uint8_t digits[PLACES];
} Decimal;

// PLACES if there is none.
static int first_nonzero(const uint8_t *digits, int from) {
    while (from < PLACES && digits[from] == 0)
        from++;
    return from;
}

static bool is_zero(const Decimal *d) {
    return !d->overflow && first_nonzero(d->digits, 0) == PLACES;
}

static int compare(const Decimal *a, const Decimal *b) {
    int sign = is_zero(a) ? 0 : a->sign, other = is_zero(b) ? 0 : b->sign;
    if (sign != other)
        return sign - other;
    int order = a->overflow || b->overflow ? a->overflow - b->overflow
                                           : memcmp(a->digits, b->digits, PLACES);
    return sign * ((order > 0) - (order < 0));
}

// Adds 1 or -1 at a place, which is not before the first digit.
static void nudge(Decimal *d, int place, int direction) {
    if (is_zero(d))
        d->sign = direction;
    int carry = direction * d->sign;
    for (; carry && place >= 0; place--) {
        int sum = d->digits[place] + carry;
        d->digits[place] = (uint8_t)((sum + 10) % 10);
        carry = sum > 9 ? 1 : sum < 0 ? -1 : 0;
    }
    d->overflow |= carry > 0;
}

// Says whether it had to drop digits other than zeros at the end.
static bool parse(Text number, Decimal *d) {
    enum { FAR = 1 << 30 };
    const char *at = number.data + (number.data[0] == '-'), *end = at + strcspn(at, "eE");
    long long exponent = *end ? strtoll(end + 1, NULL, 10) : 0;
    long long place = POINT - (long long)strcspn(at, ".eE") - MAX(MIN(exponent, FAR), -FAR);
    bool dropped = false;
    *d = (Decimal){.sign = number.data[0] == '-' ? -1 : 1};
    for (; at < end; place += *at++ != '.') {
        if (*at == '.' || *at == '0')
            continue;
        if (place >= 0 && place < PLACES)
            d->digits[place] = (uint8_t)(*at - '0');
        d->overflow |= place < 0;
        dropped |= place >= PLACES;
    }
    return dropped;
}

// The outermost number of `places` digits that is safely within a bound. `inward` is 1 for a lower
// bound and -1 for an upper one. Dropping digits moves a number towards zero, which may be outward.
static Decimal limit_of(Bound bound, int places, int inward) {
    Decimal d;
    Text text = bound.number->text;
    if (parse(text, &d) && d.sign == inward)
        nudge(&d, PLACES - 1, inward);
    int first = first_nonzero(d.digits, 0);
    // A parser reads such a bound as a double, which may lie on either side of it.
    bool is_rounded = first < POINT - PRECISION && strpbrk(text.data, ".eE");
    if (bound.is_exclusive || is_rounded)
        nudge(&d, MIN(first + PRECISION, PLACES) - 1, inward);
    if (first_nonzero(d.digits, places) < PLACES && d.sign == inward)
        nudge(&d, places - 1, inward);
    memset(d.digits + places, 0, PLACES - places);
    return d;
}

static void tighten(Compiler *c, Decimal *limit, Bound bound, int places, int inward) {
    if (!bound.number || !compiler_spend(c, bound.number->text.size))
        return;
    Decimal d = limit_of(bound, places, inward);
    if (compare(&d, limit) * inward > 0)
        *limit = d;
}

// ---- Rules

static const Rule *digit_between(Compiler *c, int low, int high) {
    ByteSet set = {{0}};
    set_add(&set, '0' + low, '0' + high);
    return rule_byte(c->grammar, &set);
}

static const Rule *digits_rule(Compiler *c, int place, int places, const uint8_t *low,
                               const uint8_t *high);

// The digit at a place, and all that follow. Each bound is NULL once the digits before are off it.
static const Rule *next_digit(Compiler *c, int place, int places, const uint8_t *low,
                              const uint8_t *high) {
    int least = low ? low[place] : 0, most = high ? high[place] : 9, count = 0;
    const Rule *options[3];
    for (int from = least, to; from <= most; from = to + 1) {
        bool on_low = low && from == least, on_high = high && from == most;
        to = on_low || on_high ? from : most - (high != NULL);
        const Rule *rest =
            digits_rule(c, place + 1, places, on_low ? low : NULL, on_high ? high : NULL);
        options[count++] = SEQUENCE(c->grammar, digit_between(c, from, to), rest);
    }
    return rule_choice(c->grammar, options, count);
}

// Up to `places` in all, with the point where it belongs. `digit` may be only the zero.
static const Rule *free_digits(Compiler *c, int place, int places, const Rule *digit) {
    Grammar *g = c->grammar;
    if (place > POINT)
        return rule_repeat(g, digit, 0, places - place, c->empty);
    const Rule *fraction = c->empty;
    if (places > POINT) {
        const Rule *digits = rule_repeat(g, digit, 1, places - POINT, c->empty);
        fraction = CHOICE(g, c->empty, SEQUENCE(g, c->point, digits));
    }
    return rule_repeat(g, digit, POINT - place, POINT - place, fraction);
}

static const Rule *digits_rule(Compiler *c, int place, int places, const uint8_t *low,
                               const uint8_t *high) {
    if (low && first_nonzero(low, place) == PLACES)
        low = NULL;
    if (place == places)
        return low ? c->nothing : c->empty;
    if (!low && (!high || first_nonzero(high, place) == PLACES))
        return free_digits(c, place, places, high ? digit_between(c, 0, 0) : c->digit);
    const Rule *rest = next_digit(c, place, places, low, high);
    if (place == POINT)
        rest = SEQUENCE(c->grammar, c->point, rest);
    return place >= POINT && !low ? CHOICE(c->grammar, c->empty, rest) : rest;
}

// Numbers without a sign. They have one option for each length of their whole part.
static const Rule *magnitudes_rule(Compiler *c, const Decimal *low, const Decimal *high,
                                   int places) {
    int shortest = MIN(first_nonzero(low->digits, 0), POINT - 1), count = 0;
    int longest = high->overflow ? 0 : MIN(first_nonzero(high->digits, 0), POINT - 1);
    const Rule *options[POINT];
    for (int start = shortest; start >= longest && !low->overflow; start--) {
        int end = start < POINT - PRECISION ? POINT : places;
        const uint8_t *top = start == longest && !high->overflow ? high->digits : NULL;
        uint8_t round[PLACES] = {0};
        round[start] = 1;
        const Rule **shared = &c->whole_lengths[end > POINT][start];
        if (start == shortest || top)
            options[count++] =
                digits_rule(c, start, end, start == shortest ? low->digits : round, top);
        else
            options[count++] = *shared =
                *shared ? *shared : digits_rule(c, start, end, round, NULL);
    }
    return rule_choice(c->grammar, options, count);
}

const Rule *number_rule(Compiler *c, const Parts *parts, bool is_integer) {
    Grammar *g = c->grammar;
    int places = is_integer ? POINT : PLACES;
    Decimal low = {.sign = -1, .overflow = true}, high = {.sign = 1, .overflow = true};
    bool is_bounded = false;
    for (int i = 0; i < 2 * parts->count; i++) {
        Bound lower = parts->at[i / 2]->lower[i % 2], upper = parts->at[i / 2]->upper[i % 2];
        tighten(c, &low, lower, places, 1);
        tighten(c, &high, upper, places, -1);
        is_bounded |= lower.number || upper.number;
    }
    if (!is_bounded)
        return is_integer ? c->any_integer : c->any_number;
    if (compare(&low, &high) > 0)
        return c->nothing;
    Decimal zero = {.sign = 1}, nearest = zero;
    nearest.digits[POINT - 1] = is_integer; // "-0" is only the start of a fraction
    bool has_negatives = compare(&low, &zero) < 0, has_others = compare(&high, &zero) >= 0;
    const Rule *negatives = c->nothing, *others = c->nothing;
    if (has_negatives)
        negatives = magnitudes_rule(c, has_others ? &nearest : &high, &low, places);
    if (has_others)
        others = magnitudes_rule(c, has_negatives ? &zero : &low, &high, places);
    return CHOICE(g, others, SEQUENCE(g, rule_string(g, "-"), negatives));
}
