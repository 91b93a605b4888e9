// Byte-level byte-pair encoding. Special tokens are cut out of the text first, and what remains is
// split into pieces (pretokenizer.c). Each piece starts as single bytes; then the two neighbours
// that come earliest in the file's list of merges are joined, again and again, until none is
// listed.
#include "tokenizer.h"

#include "pretokenizer.h"

#include <inttypes.h>
#include <stdlib.h>

// Far above real use. They keep offsets within 32 bits and bound the work for each byte of text.
enum {
    MAX_TOKENS = 1 << 21,
    MAX_MERGES = 1 << 23,
    MAX_TEXT_BYTES = 1 << 30,
};

// The values of tokenizer.ggml.token_type.
enum {
    TOKEN_NORMAL = 1,
    TOKEN_UNKNOWN,
    TOKEN_CONTROL,
    TOKEN_USER_DEFINED,
    TOKEN_UNUSED,
    TOKEN_BYTE,
};

typedef struct {
    uint32_t start; // in Tokenizer.bytes
    uint32_t merge; // the rank of a merge that makes this token, or 0
    uint16_t size;
    uint8_t type;
    bool is_stop;
} Token;

// A merge is filed under the token that it makes, so one hash table serves tokens and merges.
// Its rank is its place in the file's list, counted from 1.
typedef struct {
    uint32_t left_size; // where the token is cut into the two that are joined
    uint32_t next;      // the rank of another merge that makes the same token, or 0
} Merge;

typedef struct {
    uint32_t tag; // bits of the hash, which spare most probes a look at the token's bytes
    int id;       // -1 if the slot is empty
} Slot;

// A node in the trie of special tokens. Node 0 is the root, so a link of 0 means none.
typedef struct {
    uint32_t child, sibling;
    int id; // of the token that ends here, or -1
    char byte;
} Node;

struct Tokenizer {
    const Pretokenizer *pretokenizer;
    int size, bos;
    Token *tokens;
    char *bytes;      // of all tokens, end to end
    Slot *slots;      // a hash table of the tokens that are not special
    size_t slot_mask; // the number of slots, a power of two, less 1
    Merge *merges;    // by rank
    Node *trie;
};

// Looking up

static bool is_special(const Token *token) {
    return token->type == TOKEN_CONTROL || token->type == TOKEN_USER_DEFINED;
}

static bool has_id(const Tokenizer *tokenizer, int64_t id) {
    return id >= 0 && id < tokenizer->size;
}

static Text slice(Text text, size_t start, size_t end) {
    return (Text){text.data + start, end - start};
}

static bool token_is(const Tokenizer *tokenizer, int id, Text text) {
    return id < tokenizer->size && tokenizer->tokens[id].size == text.size &&
           memcmp(tokenizer->bytes + tokenizer->tokens[id].start, text.data, text.size) == 0;
}

// The top 24 bits choose the slot, and the 32 below them are the tag.
static uint64_t hash_of(Text text) {
    uint64_t hash = 0xcbf29ce484222325; // FNV-1a, with a multiplier that reaches the top bits
    for (size_t i = 0; i < text.size; i++)
        hash = (hash ^ (uint8_t)text.data[i]) * 0x9e3779b97f4a7c15;
    return hash;
}

static uint32_t tag_of(uint64_t hash) {
    return (uint32_t)(hash >> 8);
}

// The slot that holds `text`, or the empty one where it belongs. Unless `exact`, a matching tag is
// enough, which is wrong about once in a billion times.
static inline Slot *find_slot(const Tokenizer *tokenizer, Text text, bool exact) {
    uint64_t hash = hash_of(text);
    for (size_t i = (size_t)(hash >> 40);; i++) {
        Slot *slot = &tokenizer->slots[i & tokenizer->slot_mask];
        if (slot->id < 0)
            return slot;
        if (slot->tag == tag_of(hash) && (!exact || token_is(tokenizer, slot->id, text)))
            return slot;
    }
}

static int find_ordinary(const Tokenizer *tokenizer, Text text) {
    return find_slot(tokenizer, text, true)->id;
}

// The rank of the merge that makes token `id` from its first `left_size` bytes and the rest, or 0.
static uint32_t find_merge(const Tokenizer *tokenizer, int id, size_t left_size) {
    uint32_t rank = id < 0 ? 0 : tokenizer->tokens[id].merge;
    while (rank && tokenizer->merges[rank].left_size != left_size)
        rank = tokenizer->merges[rank].next;
    return rank;
}

static uint32_t find_child(const Node *trie, uint32_t parent, char byte) {
    uint32_t node = trie[parent].child;
    while (node && trie[node].byte != byte)
        node = trie[node].sibling;
    return node;
}

// The longest special token with which `text` begins, or -1.
static int find_special(const Tokenizer *tokenizer, Text text, bool with_controls) {
    int longest = -1;
    uint32_t node = 0;
    for (size_t i = 0; i < text.size; i++) {
        node = find_child(tokenizer->trie, node, text.data[i]);
        if (!node)
            break;
        int id = tokenizer->trie[node].id;
        if (id >= 0 && (with_controls || tokenizer->tokens[id].type != TOKEN_CONTROL))
            longest = id;
    }
    return longest;
}

int tokenizer_find(const Tokenizer *tokenizer, Text text) {
    int id = find_special(tokenizer, text, true);
    return id >= 0 && tokenizer->tokens[id].size == text.size ? id : find_ordinary(tokenizer, text);
}

int tokenizer_size(const Tokenizer *tokenizer) {
    return tokenizer->size;
}

int tokenizer_bos(const Tokenizer *tokenizer) {
    return tokenizer->bos;
}

bool tokenizer_is_stop(const Tokenizer *tokenizer, int id) {
    return has_id(tokenizer, id) && tokenizer->tokens[id].is_stop;
}

// Unused tokens, such as [PAD151700], only pad the vocabulary to the size of the embedding.
bool tokenizer_is_control(const Tokenizer *tokenizer, int id) {
    return !has_id(tokenizer, id) || tokenizer->tokens[id].type == TOKEN_CONTROL ||
           tokenizer->tokens[id].type == TOKEN_UNUSED;
}

Text tokenizer_text(const Tokenizer *tokenizer, int id) {
    if (!has_id(tokenizer, id))
        return text_of("");
    return (Text){tokenizer->bytes + tokenizer->tokens[id].start, tokenizer->tokens[id].size};
}

// Loading

// Files spell each byte as a printable character: bytes 33-126, 161-172 and 174-255 as that code
// point, and the other 68, in order, as U+0100 to U+0143. Returns -1 for any other code point.
static int byte_spelled_as(int code) {
    if (code < 0x100)
        return code > 160 && code != 173 ? code : -1;
    if (code <= 0x120)
        return code - 0x100;
    if (code <= 0x142)
        return code - 0x121 + 127;
    return code == 0x143 ? 173 : -1;
}

// Writes the bytes that `spelling` stands for, at most spelling.size, and returns their number.
// Only two-byte UTF-8 can need undoing; all else is copied.
static size_t unspell(Text spelling, char *bytes) {
    const uint8_t *in = (const uint8_t *)spelling.data;
    size_t size = 0;
    for (size_t i = 0; i < spelling.size; i++) {
        int byte = -1;
        if (in[i] >> 5 == 6 && i + 1 < spelling.size && in[i + 1] >> 6 == 2)
            byte = byte_spelled_as((in[i] & 0x1F) << 6 | (in[i + 1] & 0x3F));
        bytes[size++] = (char)(byte < 0 ? in[i] : byte);
        i += byte >= 0;
    }
    return size;
}

static bool choose_pretokenizer(Tokenizer *tokenizer, const Gguf *gguf, Error *error) {
    Text architecture = text_of(""), model = {0}, pre = {0};
    if (!gguf_text(gguf, "general.architecture", &architecture, error))
        return false;
    // The official BitNet 2B file lacks the key. Its tokenizer is that of Llama 3.
    if (text_is(architecture, "bitnet-b1.58") || text_is(architecture, "bitnet-25"))
        pre = text_of("llama-bpe");
    if (!gguf_text(gguf, "tokenizer.ggml.model", &model, error) ||
        !gguf_text(gguf, "tokenizer.ggml.pre", &pre, error))
        return false;
    if (!model.data)
        return FAIL(error, "the file has no tokenizer: key tokenizer.ggml.model is missing");
    if (!text_is(model, "gpt2"))
        return FAIL(error, "the tokenizer \"%.*s\" is not supported, only gpt2", TEXT_ARGS(model));
    if (!pre.data)
        return FAIL(error, "key tokenizer.ggml.pre is missing, so how to split text is unknown");
    tokenizer->pretokenizer = pretokenizer_find(pre);
    if (!tokenizer->pretokenizer)
        return FAIL(error, "the pre-tokenizer \"%.*s\" is not supported, only llama-bpe and qwen2",
                    TEXT_ARGS(pre));
    return true;
}

static bool require_strings(const Gguf *gguf, const char *name, size_t limit, const GgufKey **array,
                            Error *error) {
    if (!gguf_array(gguf, name, GGUF_STRING, array, error))
        return false;
    if (!*array)
        return FAIL(error, "key %s is missing", name);
    if ((*array)->count > limit)
        return FAIL(error, "key %s has %zu entries; the limit is %zu", name, (*array)->count,
                    limit);
    return true;
}

static bool allocate_tokens(Tokenizer *tokenizer, const GgufKey *spellings, Error *error) {
    const uint8_t *cursor = spellings->data;
    size_t total = 0;
    for (size_t id = 0; id < spellings->count; id++) {
        size_t size = gguf_next_text(&cursor).size;
        if (size > MAX_TOKEN_BYTES)
            return FAIL(error, "token %zu has %zu bytes; the limit is %d", id, size,
                        MAX_TOKEN_BYTES);
        total += size;
    }
    tokenizer->size = (int)spellings->count;
    tokenizer->tokens = calloc(spellings->count + 1, sizeof *tokenizer->tokens);
    tokenizer->bytes = malloc(total + 1);
    return (tokenizer->tokens && tokenizer->bytes) || FAIL(error, "out of memory");
}

static bool load_tokens(Tokenizer *tokenizer, const Gguf *gguf, Error *error) {
    const GgufKey *spellings, *types;
    if (!require_strings(gguf, "tokenizer.ggml.tokens", MAX_TOKENS, &spellings, error) ||
        !gguf_array(gguf, "tokenizer.ggml.token_type", GGUF_I32, &types, error) ||
        !allocate_tokens(tokenizer, spellings, error))
        return false;
    if (types && types->count != spellings->count)
        return FAIL(error, "the file has %zu tokens but %zu token types", spellings->count,
                    types->count);
    const uint8_t *cursor = spellings->data;
    uint32_t start = 0;
    for (size_t id = 0; id < spellings->count; id++) {
        int64_t type = types ? gguf_int_at(types, id) : TOKEN_NORMAL;
        if (type < TOKEN_NORMAL || type > TOKEN_BYTE)
            return FAIL(error, "token %zu has the unknown type %" PRId64, id, type);
        Text spelling = gguf_next_text(&cursor);
        Token *token = &tokenizer->tokens[id];
        *token = (Token){.start = start, .size = (uint16_t)spelling.size, .type = (uint8_t)type};
        if (is_special(token)) // these are stored as they are
            memcpy(tokenizer->bytes + start, spelling.data, spelling.size);
        else
            token->size = (uint16_t)unspell(spelling, tokenizer->bytes + start);
        start += token->size;
    }
    return true;
}

// Here and in the trie, the first of two tokens with the same text wins.
static bool index_ordinary(Tokenizer *tokenizer, Error *error) {
    size_t count = 1;
    while (count <= (size_t)tokenizer->size * 3 / 2) // a third stays empty, so probes are short
        count *= 2;
    tokenizer->slot_mask = count - 1;
    tokenizer->slots = malloc(count * sizeof *tokenizer->slots);
    if (!tokenizer->slots)
        return FAIL(error, "out of memory");
    memset(tokenizer->slots, -1, count * sizeof *tokenizer->slots);
    for (int id = 0; id < tokenizer->size; id++) {
        Text text = tokenizer_text(tokenizer, id);
        Slot *slot = find_slot(tokenizer, text, true);
        if (slot->id < 0 && !is_special(&tokenizer->tokens[id]))
            *slot = (Slot){tag_of(hash_of(text)), id};
    }
    for (int byte = 0; byte < 256; byte++)
        if (find_ordinary(tokenizer, (Text){&(char){(char)byte}, 1}) < 0)
            return FAIL(error, "the vocabulary has no token for the byte 0x%02X", byte);
    return true;
}

// `count` is the number of nodes in use.
static void add_to_trie(Node *trie, uint32_t *count, Text text, int id) {
    uint32_t node = 0;
    for (size_t i = 0; i < text.size; i++) {
        uint32_t child = find_child(trie, node, text.data[i]);
        if (!child) {
            child = (*count)++;
            trie[child] = (Node){.sibling = trie[node].child, .id = -1, .byte = text.data[i]};
            trie[node].child = child;
        }
        node = child;
    }
    if (trie[node].id < 0)
        trie[node].id = id;
}

static bool index_specials(Tokenizer *tokenizer, Error *error) {
    size_t capacity = 1;
    for (int id = 0; id < tokenizer->size; id++)
        if (is_special(&tokenizer->tokens[id]))
            capacity += tokenizer->tokens[id].size;
    tokenizer->trie = calloc(capacity, sizeof *tokenizer->trie);
    if (!tokenizer->trie)
        return FAIL(error, "out of memory");
    uint32_t count = 1;
    for (int id = 0; id < tokenizer->size; id++)
        if (is_special(&tokenizer->tokens[id]))
            add_to_trie(tokenizer->trie, &count, tokenizer_text(tokenizer, id), id);
    return true;
}

// Files list merges in the order of the tokens that they make, so a guess saves most cache misses.
static int find_near(const Tokenizer *tokenizer, Text text, int previous) {
    for (int id = previous; id <= previous + 1; id++)
        if (token_is(tokenizer, id, text) && !is_special(&tokenizer->tokens[id]))
            return id;
    return find_ordinary(tokenizer, text);
}

// A merge is spelled "left right". Returns the token that it makes, or -1 unless both halves, and
// the two together, are tokens. `previous` is what the merge before it made.
static int add_merge(Tokenizer *tokenizer, Text spelling, uint32_t rank, int previous) {
    char bytes[MAX_TOKEN_BYTES];
    const char *space = memchr(spelling.data, ' ', spelling.size);
    if (!space || spelling.size - 1 > sizeof bytes)
        return -1;
    size_t gap = (size_t)(space - spelling.data);
    size_t left_size = unspell(slice(spelling, 0, gap), bytes);
    size_t right_size = unspell(slice(spelling, gap + 1, spelling.size), bytes + left_size);
    int id = find_near(tokenizer, (Text){bytes, left_size + right_size}, previous);
    // Tags will do for the halves: a merge of something that is no token could never apply.
    if (id < 0 || find_slot(tokenizer, (Text){bytes, left_size}, false)->id < 0 ||
        find_slot(tokenizer, (Text){bytes + left_size, right_size}, false)->id < 0)
        return -1;
    // Repeats are dropped, so a token has no more merges than places to cut it.
    if (!find_merge(tokenizer, id, left_size)) {
        tokenizer->merges[rank] = (Merge){(uint32_t)left_size, tokenizer->tokens[id].merge};
        tokenizer->tokens[id].merge = rank;
    }
    return id;
}

static bool load_merges(Tokenizer *tokenizer, const Gguf *gguf, Error *error) {
    const GgufKey *spellings;
    if (!require_strings(gguf, "tokenizer.ggml.merges", MAX_MERGES, &spellings, error))
        return false;
    tokenizer->merges = calloc(spellings->count + 1, sizeof *tokenizer->merges);
    if (!tokenizer->merges)
        return FAIL(error, "out of memory");
    const uint8_t *cursor = spellings->data;
    int made = 0;
    for (size_t i = 0; i < spellings->count; i++) {
        Text spelling = gguf_next_text(&cursor);
        made = add_merge(tokenizer, spelling, (uint32_t)i + 1, made);
        if (made < 0)
            return FAIL(error, "merge %zu, \"%.*s\", does not join two tokens into a third", i,
                        TEXT_ARGS(spelling));
    }
    return true;
}

// Sets *id to -1 if the key is absent.
static bool read_id(const Tokenizer *tokenizer, const Gguf *gguf, const char *name, int *id,
                    Error *error) {
    int64_t value = -1;
    if (!gguf_int(gguf, name, &value, error))
        return false;
    if (gguf_key(gguf, name) && !has_id(tokenizer, value))
        return FAIL(error, "key %s is %" PRId64 ", but there are only %d tokens", name, value,
                    tokenizer->size);
    *id = (int)value;
    return true;
}

static bool load_bos(Tokenizer *tokenizer, const Gguf *gguf, Error *error) {
    int64_t add_bos = tokenizer->pretokenizer->add_bos;
    int id;
    if (!gguf_int(gguf, "tokenizer.ggml.add_bos_token", &add_bos, error) ||
        !read_id(tokenizer, gguf, "tokenizer.ggml.bos_token_id", &id, error))
        return false;
    if (add_bos && id < 0)
        return FAIL(error,
                    "prompts need a first token, but tokenizer.ggml.bos_token_id is missing");
    tokenizer->bos = add_bos ? id : -1;
    return true;
}

// The keys are not enough: the BitNet 2B file names <|end_of_text|>, but turns end in <|eot_id|>.
static bool load_stops(Tokenizer *tokenizer, const Gguf *gguf, Error *error) {
    static const char *const keys[] = {"tokenizer.ggml.eos_token_id",
                                       "tokenizer.ggml.eot_token_id"};
    static const char *const texts[] = {"<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>",
                                        "<|endoftext|>"};
    for (size_t i = 0; i < COUNT(keys); i++) {
        int id;
        if (!read_id(tokenizer, gguf, keys[i], &id, error))
            return false;
        if (id >= 0)
            tokenizer->tokens[id].is_stop = true;
    }
    for (size_t i = 0; i < COUNT(texts); i++) {
        int id = tokenizer_find(tokenizer, text_of(texts[i]));
        if (id >= 0 && tokenizer->tokens[id].type == TOKEN_CONTROL)
            tokenizer->tokens[id].is_stop = true;
    }
    return true;
}

Tokenizer *tokenizer_open(const Gguf *gguf, Error *error) {
    Tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    if (!tokenizer) {
        set_error(error, "out of memory");
        return NULL;
    }
    if (choose_pretokenizer(tokenizer, gguf, error) && load_tokens(tokenizer, gguf, error) &&
        index_ordinary(tokenizer, error) && index_specials(tokenizer, error) &&
        load_merges(tokenizer, gguf, error) && load_bos(tokenizer, gguf, error) &&
        load_stops(tokenizer, gguf, error))
        return tokenizer;
    tokenizer_close(tokenizer);
    return NULL;
}

void tokenizer_close(Tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    free(tokenizer->tokens);
    free(tokenizer->bytes);
    free(tokenizer->slots);
    free(tokenizer->merges);
    free(tokenizer->trie);
    free(tokenizer);
}

// Encoding

bool tokens_push(Tokens *tokens, int id, Error *error) {
    if (tokens->count == tokens->capacity) {
        size_t capacity = MAX(2 * tokens->capacity, 64);
        int *ids = NULL;
        if (capacity <= SIZE_MAX / sizeof *ids)
            ids = realloc(tokens->ids, capacity * sizeof *ids);
        if (!ids)
            return FAIL(error, "out of memory");
        tokens->ids = ids;
        tokens->capacity = capacity;
    }
    tokens->ids[tokens->count++] = id;
    return true;
}

// A stretch of a piece that is one token so far. It is stored at the offset of its first byte.
typedef struct {
    uint16_t size, previous_size;
} Part;

// A piece of n bytes, while it is merged.
//
// `offers` is a heap with fixed leaves (a tournament tree). Entry n + i is rank << 32 | i if the
// part at offset i can join the next, and each entry below n is the lesser of its two children.
// So entry 1 is the earliest merge, the leftmost of equals, and a piece takes O(n log n).
typedef struct {
    const Tokenizer *tokenizer;
    Text piece;
    Part *parts;
    uint64_t *offers;
    size_t capacity; // the largest n that the arrays can hold
} Merger;

#define NO_OFFER UINT64_MAX

static void set_offer(Merger *merger, size_t at, uint32_t rank) {
    uint64_t offer = rank ? (uint64_t)rank << 32 | at : NO_OFFER;
    for (size_t i = merger->piece.size + at; i > 0 && merger->offers[i] != offer; i /= 2) {
        merger->offers[i] = offer;
        offer = MIN(offer, merger->offers[i ^ 1]);
    }
}

// The rank of the merge that joins the part at `at` to the next one, or 0.
static uint32_t rank_at(const Merger *merger, size_t at) {
    size_t next = at + merger->parts[at].size;
    if (next == merger->piece.size)
        return 0;
    Text joined = slice(merger->piece, at, next + merger->parts[next].size);
    return find_merge(merger->tokenizer, find_ordinary(merger->tokenizer, joined), next - at);
}

static void join_at(Merger *merger, size_t at) {
    Part *part = &merger->parts[at];
    size_t next = at + part->size;
    part->size += merger->parts[next].size;
    if (at + part->size < merger->piece.size)
        merger->parts[at + part->size].previous_size = part->size;
    set_offer(merger, next, 0);
    set_offer(merger, at, rank_at(merger, at));
    if (at > 0)
        set_offer(merger, at - part->previous_size, rank_at(merger, at - part->previous_size));
}

static bool start_piece(Merger *merger, Text piece, Error *error) {
    if (piece.size > merger->capacity) {
        free(merger->parts);
        free(merger->offers);
        merger->parts = calloc(piece.size, sizeof *merger->parts);
        merger->offers = calloc(piece.size, 2 * sizeof *merger->offers);
        merger->capacity = piece.size;
    }
    if (!merger->parts || !merger->offers)
        return FAIL(error, "out of memory");
    merger->piece = piece;
    for (size_t i = 0; i < 2 * piece.size; i++)
        merger->offers[i] = NO_OFFER;
    for (size_t at = 0; at < piece.size; at++)
        merger->parts[at] = (Part){1, 1};
    for (size_t at = 0; at < piece.size; at++)
        set_offer(merger, at, rank_at(merger, at));
    return true;
}

static bool encode_piece(Merger *merger, Text piece, Tokens *tokens, Error *error) {
    const Tokenizer *tokenizer = merger->tokenizer;
    int whole = tokenizer->pretokenizer->ignore_merges ? find_ordinary(tokenizer, piece) : -1;
    if (whole >= 0)
        return tokens_push(tokens, whole, error);
    if (!start_piece(merger, piece, error))
        return false;
    while (merger->offers[1] != NO_OFFER)
        join_at(merger, (uint32_t)merger->offers[1]);
    // Each part is a byte or was made by a merge, and loading checked that all those are tokens.
    for (size_t at = 0; at < piece.size; at += merger->parts[at].size) {
        Text part = slice(piece, at, at + merger->parts[at].size);
        if (!tokens_push(tokens, find_ordinary(tokenizer, part), error))
            return false;
    }
    return true;
}

static bool encode_ordinary(Merger *merger, Text text, Tokens *tokens, Error *error) {
    while (text.size > 0) {
        size_t size = merger->tokenizer->pretokenizer->piece_size(text);
        if (!encode_piece(merger, slice(text, 0, size), tokens, error))
            return false;
        text = slice(text, size, text.size);
    }
    return true;
}

// Returns the offset of the first special token and sets *id; or the text's size, with *id at -1.
static size_t next_special(const Tokenizer *tokenizer, Text text, bool with_controls, int *id) {
    for (size_t at = 0; at < text.size; at++) {
        *id = find_special(tokenizer, slice(text, at, text.size), with_controls);
        if (*id >= 0)
            return at;
    }
    *id = -1;
    return text.size;
}

bool tokenizer_encode(const Tokenizer *tokenizer, Text text, bool specials, Tokens *tokens,
                      Error *error) {
    if (text.size > MAX_TEXT_BYTES)
        return FAIL(error, "the text has %zu bytes; the limit is %d", text.size, MAX_TEXT_BYTES);
    Merger merger = {.tokenizer = tokenizer};
    bool ok = true;
    while (ok && text.size > 0) {
        int id;
        size_t at = next_special(tokenizer, text, specials, &id);
        ok = encode_ordinary(&merger, slice(text, 0, at), tokens, error) &&
             (id < 0 || tokens_push(tokens, id, error));
        text = slice(text, at + tokenizer_text(tokenizer, id).size, text.size);
    }
    free(merger.parts);
    free(merger.offers);
    return ok;
}
