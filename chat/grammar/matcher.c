// Follows a text through a rule: a pushdown automaton, with a lazy DFA as its cache.
//
// Each point in the text has a stack of what must still follow, for each way to read the text so
// far. Equal stacks are stored once, so a stack is a number, and pushing onto one copies nothing.
// A depth-first search for the rules that accept the next byte gives the next list of stacks.
//
// A state of the DFA is such a list. Where a byte leads from it is worked out once, so a token
// costs one look-up for each byte up to the first that is refused. When the table is full it starts
// again, which changes no answer.
#include "pattern.h"

enum {
    // Alternatives past these two bounds are dropped. Each that remains can be completed.
    MAX_STACKS = 1024,    // at one point in the text
    MAX_VISITS = 1 << 14, // of rules, for one byte; also the most frames that it adds
    // There is room for two lists of the tallest stacks, and for several bytes from them.
    MAX_FRAMES = 2 * MAX_STACKS * MAX_HEIGHT + 4 * MAX_VISITS,
    FRAME_BUCKETS = 1 << 13,
    NO_BYTE = -1,
};

// A rule, part of which may have been matched, on top of a stack. Stack 0 is the empty one.
typedef struct {
    const Rule *rule;
    int below;
    int done;     // the bytes of a word, the repeats, or the options that were tried
    int from, to; // the words ruled out at each end; RULE_UNTIL has seen `from` bytes of its end
    uint64_t seen[MAX_MEMBERS / 64]; // a bit for each listed member of a RULE_MEMBERS that has come
} Position;

typedef struct {
    Position position;
    int height;
    int chain;    // the next frame in its bucket
    bool is_kept; // it is among the successors that are being found
} Frame;

// The stacks after a byte.
typedef struct {
    int count;
    int stacks[MAX_STACKS];
    // Of the stacks before the byte: whether the text could have ended, and could have gone on.
    bool could_end, could_go_on;
} Successors;

typedef struct {
    int count;
    int buckets[FRAME_BUCKETS];
    Position untried[MAX_STACKS];
    Frame frames[MAX_FRAMES];
    int moved[MAX_FRAMES]; // for stacks_keep
} Stacks;

// ---- Frames

// Returns the stack that has this on top.
static int push(Stacks *s, Position position) {
    uint64_t key = (uintptr_t)position.rule + ((uint64_t)position.below << 40) +
                   ((uint64_t)position.done << 24) + (uint64_t)position.from * 1000003;
    for (size_t i = 0; i < COUNT(position.seen); i++)
        key = key * 1000003 + position.seen[i];
    int *bucket = &s->buckets[next_random(&key) % FRAME_BUCKETS];
    for (int i = *bucket; i; i = s->frames[i].chain) {
        const Position *old = &s->frames[i].position;
        if (old->rule == position.rule && old->below == position.below &&
            old->done == position.done && old->from == position.from && old->to == position.to &&
            memcmp(old->seen, position.seen, sizeof position.seen) == 0)
            return i;
    }
    s->frames[s->count] = (Frame){position, s->frames[position.below].height + 1, *bucket, 0};
    return *bucket = s->count++;
}

static void forget(Stacks *s) {
    memset(s->buckets, 0, sizeof s->buckets);
    s->frames[0] = (Frame){0};
    s->count = 1;
}

// Forgets all stacks but these, which get new numbers. A frame is newer than the one below it, so
// one loop can move them all down.
static void stacks_keep(Stacks *s, int *list, int count) {
    int old_count = s->count;
    memset(s->moved, 0, old_count * sizeof *s->moved);
    for (int i = 0; i < count; i++)
        for (int at = list[i]; at && !s->moved[at]; at = s->frames[at].position.below)
            s->moved[at] = at;
    forget(s);
    for (int i = 1; i < old_count; i++) {
        if (!s->moved[i])
            continue;
        Position position = s->frames[i].position;
        position.below = s->moved[position.below];
        s->moved[i] = push(s, position);
    }
    for (int i = 0; i < count; i++)
        list[i] = s->moved[list[i]];
}

// ---- The search for the stacks after one byte

typedef struct {
    Stacks *stacks;
    Successors *successors;
    int byte, untried, visits, pushes;
} Search;

// The functions below return the next position on a path, or this at its end.
static const Position DONE = {0};

static void keep(Search *search, int stack) {
    Successors *successors = search->successors;
    Frame *frame = &search->stacks->frames[stack];
    if (!frame->is_kept && successors->count < MAX_STACKS) {
        frame->is_kept = true;
        successors->stacks[successors->count++] = stack;
    }
}

static void try_later(Search *search, Position position) {
    if (search->untried < MAX_STACKS)
        search->stacks->untried[search->untried++] = position;
}

static Position pop(Search *search, int stack) {
    search->successors->could_end |= stack == 0;
    return search->stacks->frames[stack].position;
}

static bool has_room(const Search *search, int below, int height) {
    return search->stacks->frames[below].height + height <= MAX_HEIGHT;
}

// Goes into a rule, after which `rest` follows.
static Position descend(Search *search, const Rule *rule, Position rest) {
    // Most paths end at once, and need no frame.
    if (rule->kind == RULE_BYTE && (search->byte == NO_BYTE || !set_has(rule->set, search->byte))) {
        search->successors->could_go_on = true;
        return DONE;
    }
    if (++search->pushes > MAX_VISITS)
        return DONE;
    return (Position){.rule = rule, .below = push(search->stacks, rest)};
}

static Position visit_byte(Search *search, Position position) {
    search->successors->could_go_on = true;
    if (search->byte != NO_BYTE && set_has(position.rule->set, search->byte))
        keep(search, position.below);
    return DONE;
}

// The first of these sorted words that has at least this byte at the offset.
static int first_word(const Text *words, int from, int to, int offset, int byte) {
    while (from < to) {
        int middle = from + (to - from) / 2;
        if ((uint8_t)words[middle].data[offset] < byte)
            from = middle + 1;
        else
            to = middle;
    }
    return from;
}

static Position visit_words(Search *search, Position position) {
    const Rule *rule = position.rule;
    bool is_whole = rule->words[position.from].size == (size_t)position.done;
    int from = position.from + is_whole, to = rule->count - position.to;
    search->successors->could_go_on |= from < to;
    from = first_word(rule->words, from, to, position.done, search->byte);
    to = first_word(rule->words, from, to, position.done, search->byte + 1);
    if (to - from == 1 && rule->words[from].size == (size_t)position.done + 1) {
        keep(search, position.below);
    } else if (from < to && search->successors->count < MAX_STACKS &&
               ++search->pushes <= MAX_VISITS) {
        Position next = {rule, position.below, position.done + 1, from, .to = rule->count - to};
        keep(search, push(search->stacks, next));
    }
    return is_whole ? pop(search, position.below) : DONE;
}

// Whether a byte is a character that stands for itself in a JSON string.
static bool is_plain(int byte) {
    return byte >= ' ' && byte < 0x80 && byte != '"' && byte != '\\';
}

// The first byte in which the key differs from the listed ones must not be inside a character, nor
// begin an escape that could spell a listed key after all. `least` holds the closing byte.
static Position visit_other_key(Search *search, Position position) {
    const Rule *rule = position.rule;
    const Text *words = rule->words;
    Position rest = {.rule = rule->first, .below = position.below};
    int byte = search->byte, end = rule->count - position.to;
    bool is_listed = position.from < end && words[position.from].size == (size_t)position.done;
    if (byte == rule->least)
        return is_listed ? DONE : rest;
    int from = position.from + is_listed;
    for (int i = from; i < end && byte == '\\'; i++)
        if (!is_plain((uint8_t)words[i].data[position.done]))
            return DONE;
    from = first_word(words, from, end, position.done, byte);
    int to = first_word(words, from, end, position.done, byte + 1);
    if (from == to)
        return rest;
    if (is_plain(byte) && ++search->pushes <= MAX_VISITS) {
        Position next = {rule, position.below, position.done + 1, from, .to = rule->count - to};
        keep(search, push(search->stacks, next));
    }
    return DONE;
}

// The cursor is kept in `seen`, which is zero at the start.
static Position visit_automaton(Search *search, Position position) {
    _Static_assert(sizeof(Cursor) <= sizeof position.seen, "a position has room for a cursor");
    const Rule *rule = position.rule;
    Cursor cursor;
    memcpy(&cursor, position.seen, sizeof cursor);
    if (cursor.state == DEAD_STATE)
        cursor.state = rule->string->automaton->start;
    bool may_end = cursor_may_end(rule, &cursor);
    if (search->byte == NO_BYTE) {
        search->successors->could_go_on |= cursor_may_go_on(rule, &cursor);
    } else if (cursor_advance(rule, &cursor, search->byte) && ++search->pushes <= MAX_VISITS) {
        memcpy(position.seen, &cursor, sizeof cursor);
        keep(search, push(search->stacks, position));
    }
    return may_end ? pop(search, position.below) : DONE;
}

static Position visit_choice(Search *search, Position position) {
    while (position.done < position.rule->count) {
        const Rule *option = position.rule->options[position.done++];
        if (has_room(search, position.below, option->height)) {
            if (position.done < position.rule->count)
                try_later(search, position);
            return (Position){.rule = option, .below = position.below};
        }
        search->visits++;
    }
    return DONE;
}

// Leaving the repeat is tried first, so that dropping later alternatives never makes it endless.
// `to` is 1 once that has been tried.
static Position visit_repeat(Search *search, Position position) {
    const Rule *rule = position.rule;
    bool may_repeat =
        position.done < rule->most && has_room(search, position.below, 1 + rule->first->height);
    if (position.done >= rule->least && !position.to) {
        position.to = 1;
        if (may_repeat)
            try_later(search, position);
        return (Position){.rule = rule->second, .below = position.below};
    }
    // Past the minimum and with no maximum, the count stays as it is, so that DFA states repeat.
    bool counts = position.done < rule->least || rule->most != NO_LIMIT;
    Position next = {.rule = rule, .below = position.below, .done = position.done + counts};
    if (rule->kind == RULE_REPEAT || search->byte == NO_BYTE || search->byte >= 0x80)
        return descend(search, rule->first, next);
    const char *end = rule->second->words->data;
    next.from = search->byte == end[position.from] ? position.from + 1 : search->byte == end[0];
    if (next.from < rule->count && ++search->pushes <= MAX_VISITS)
        keep(search, push(search->stacks, next));
    return DONE;
}

// ---- Members in any order. `done` counts those that have come, and `from` is one of these:

enum { BEFORE_END, BEFORE_SEPARATOR, BEFORE_MEMBER };

static bool has_seen(const Position *position, int index) {
    return position->seen[index / 64] >> index % 64 & 1;
}

static int count_missing(const Position *position) {
    int missing = 0;
    for (int i = 0; i < position->rule->members->required; i++)
        missing += !has_seen(position, i);
    return missing;
}

// Without a bound, a model that cannot think of a required key would invent others for ever.
static bool has_strayed(const Position *position) {
    enum { MAX_OTHERS = 16 }; // before the last required member
    int others = position->done;
    for (int i = 0; i < position->rule->members->count; i++)
        others -= has_seen(position, i);
    return others >= MAX_OTHERS && count_missing(position) > 0;
}

// The index after those of the listed members stands for any other.
static const Rule *member_at(const MemberRules *members, int index) {
    return index < members->count ? members->listed[index] : members->other;
}

// Returns the first index from `index` on of a member that may come next, or -1.
static int next_member(const Search *search, const Position *position, int index) {
    const MemberRules *m = position->rule->members;
    int most = position->rule->most;
    bool only_required = most != NO_LIMIT && position->done + count_missing(position) >= most;
    for (int end = only_required ? m->required : m->count + 1; index < end; index++)
        if ((index == m->count ? !has_strayed(position) : !has_seen(position, index)) &&
            has_room(search, position->below, 1 + member_at(m, index)->height))
            return index;
    return -1;
}

// `to` is the next index to try.
static Position enter_member(Search *search, Position position) {
    const Rule *rule = position.rule;
    int index = next_member(search, &position, position.to);
    if (index < 0)
        return DONE;
    position.to = index + 1;
    try_later(search, position);
    // Past the minimum and with no maximum, the count stays as it is, so that DFA states repeat.
    position.done += position.done < MAX(rule->least, 1) || count_missing(&position) > 0 ||
                     rule->most != NO_LIMIT;
    position.from = BEFORE_END;
    position.to = 0;
    if (index < rule->members->count)
        position.seen[index / 64] |= (uint64_t)1 << index % 64;
    return descend(search, member_at(rule->members, index), position);
}

static Position visit_members(Search *search, Position position) {
    const Punctuation *p = &position.rule->members->punctuation;
    if (position.from == BEFORE_MEMBER)
        return enter_member(search, position);
    if (position.from == BEFORE_END && position.done >= position.rule->least &&
        count_missing(&position) == 0) {
        position.from = BEFORE_SEPARATOR;
        try_later(search, position);
        return (Position){.rule = p->end, .below = position.below};
    }
    position.from = BEFORE_MEMBER;
    return next_member(search, &position, 0) < 0
               ? DONE
               : descend(search, position.done == 0 ? p->first_separator : p->separator, position);
}

static Position visit(Search *search, Position position) {
    const Rule *rule = position.rule;
    search->visits++;
    switch (rule->kind) {
    case RULE_BYTE:
        return visit_byte(search, position);
    case RULE_WORDS:
        return visit_words(search, position);
    case RULE_CHOICE:
        return visit_choice(search, position);
    case RULE_MEMBERS:
        return visit_members(search, position);
    case RULE_OTHER_KEY:
        return visit_other_key(search, position);
    case RULE_AUTOMATON:
        return visit_automaton(search, position);
    case RULE_PAIR:
        return descend(search, rule->first,
                       (Position){.rule = rule->second, .below = position.below});
    default:
        return visit_repeat(search, position);
    }
}

// Finds the stacks that follow from these after a byte. MAX_VISITS frames must be free.
static void find_successors(Stacks *s, const int *list, int count, int byte,
                            Successors *successors) {
    Search search = {.stacks = s, .successors = successors, .byte = byte};
    successors->count = 0;
    successors->could_end = successors->could_go_on = false;
    for (int i = 0; (i < count || search.untried > 0) && search.visits < MAX_VISITS;) {
        Position position =
            search.untried > 0 ? s->untried[--search.untried] : pop(&search, list[i++]);
        while (position.rule)
            position = visit(&search, position);
    }
    for (int i = 0; i < successors->count; i++)
        s->frames[successors->stacks[i]].is_kept = false;
}

// ---- The DFA

enum {
    UNKNOWN, // these two are in the table in place of a state
    REFUSED,
    FIRST_STATE,
    MAX_STATES = 1 << 10,
    STATE_BUCKETS = 1 << 10,
    MAX_LISTED = 1 << 17, // stacks in all the states
};

typedef struct {
    int start, count; // of its stacks in `listed`
    int chain;        // the next state in its bucket
} State;

struct Matcher {
    const Rule *rule;
    int current, state_count, listed_count;
    bool may_end, must_end;
    Successors successors;
    uint16_t buckets[STATE_BUCKETS];
    State states[MAX_STATES];
    uint16_t next[MAX_STATES][256];
    int listed[MAX_LISTED];
    Stacks stacks;
};

static int state_of(Matcher *m, const int *stacks, int count) {
    uint32_t hash = 0;
    for (int i = 0; i < count; i++)
        hash = hash * 31 + (uint32_t)stacks[i];
    uint16_t *bucket = &m->buckets[hash % STATE_BUCKETS];
    size_t size = count * sizeof *stacks;
    for (int i = *bucket; i; i = m->states[i].chain)
        if (m->states[i].count == count && !memcmp(m->listed + m->states[i].start, stacks, size))
            return i;
    int state = m->state_count++;
    m->states[state] = (State){m->listed_count, count, *bucket};
    memcpy(m->listed + m->listed_count, stacks, size);
    m->listed_count += count;
    memset(m->next[state], UNKNOWN, sizeof m->next[state]);
    return *bucket = (uint16_t)state;
}

static void forget_states(Matcher *m) {
    memset(m->buckets, 0, sizeof m->buckets);
    m->state_count = FIRST_STATE;
    m->listed_count = 0;
}

// If the next state might not fit, forgets all but the current state and this one. Returns its new
// number.
static int make_room(Matcher *m, int state) {
    if (m->state_count < MAX_STATES && m->listed_count <= MAX_LISTED - MAX_STACKS &&
        m->stacks.count <= MAX_FRAMES - MAX_VISITS)
        return state;
    State a = m->states[m->current], b = m->states[state];
    int kept[2 * MAX_STACKS];
    memcpy(kept, m->listed + a.start, a.count * sizeof *kept);
    memcpy(kept + a.count, m->listed + b.start, b.count * sizeof *kept);
    stacks_keep(&m->stacks, kept, a.count + b.count);
    forget_states(m);
    m->current = state_of(m, kept, a.count);
    return state_of(m, kept + a.count, b.count);
}

// Fills m->successors, and returns the number that the state now has.
static int expand_state(Matcher *m, int state, int byte) {
    state = make_room(m, state);
    State from = m->states[state];
    find_successors(&m->stacks, m->listed + from.start, from.count, byte, &m->successors);
    return state;
}

// Kept apart so that the loop in `follow` needs few registers.
__attribute__((noinline)) static int learn(Matcher *m, int state, int byte) {
    state = expand_state(m, state, byte);
    int next =
        m->successors.count > 0 ? state_of(m, m->successors.stacks, m->successors.count) : REFUSED;
    m->next[state][byte] = (uint16_t)next;
    return next;
}

static int follow(Matcher *m, Text bytes) {
    int state = m->current;
    for (size_t i = 0; i < bytes.size && state != REFUSED; i++) {
        uint8_t byte = bytes.data[i];
        int next = m->next[state][byte];
        state = next == UNKNOWN ? learn(m, state, byte) : next;
    }
    return state;
}

static void move_to(Matcher *m, int state) {
    m->current = state;
    expand_state(m, state, NO_BYTE);
    m->may_end = m->successors.could_end;
    m->must_end = m->successors.could_end && !m->successors.could_go_on;
}

Matcher *matcher_new(const Rule *rule, Error *error) {
    if (rule->height > MAX_HEIGHT) {
        set_error(error, "no text fits the grammar, or it is nested too deeply");
        return NULL;
    }
    // It is not zeroed, so the tables cost memory only as they fill.
    Matcher *m = malloc(sizeof *m);
    if (!m) {
        out_of_memory(error);
        return NULL;
    }
    m->rule = rule;
    matcher_reset(m);
    return m;
}

void matcher_free(Matcher *m) {
    free(m);
}

void matcher_reset(Matcher *m) {
    forget_states(m);
    forget(&m->stacks);
    int stack = push(&m->stacks, (Position){.rule = m->rule});
    move_to(m, state_of(m, &stack, 1));
}

bool matcher_allows(Matcher *m, Text bytes) {
    return follow(m, bytes) != REFUSED;
}

bool matcher_advance(Matcher *m, Text bytes) {
    int state = follow(m, bytes);
    if (state != REFUSED)
        move_to(m, state);
    return state != REFUSED;
}

bool matcher_may_end(const Matcher *m) {
    return m->may_end;
}

bool matcher_must_end(const Matcher *m) {
    return m->must_end;
}
