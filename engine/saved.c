// bitrun_save, bitrun_restore and bitrun_copy. The KV cache and the recurrent state have one layout
// on every CPU, so they are stored as they lie in memory. docs/formats.md describes the bytes.
#include "context.h"

#include "base/hash.h"

enum { SAVED_VERSION = 2 };

typedef struct {
    char magic[sizeof BITRUN_SAVED_MAGIC - 1];
    uint32_t version;
    uint32_t count;       // of the ids
    uint64_t fingerprint; // of the model file
    uint32_t position;    // the ids that have been computed
    uint32_t checkpoint_count;
    uint32_t checkpoints[CHECKPOINTS]; // their positions
    uint32_t key_type, value_type;     // of the KV cache. Version 1 lacks these two, and has int16
} Header;

_Static_assert(sizeof(Header) == 64, "this is a stored format");

// A checksum of 8 bytes follows the last part. A part that a model lacks has a size of 0.
enum { HEADER, IDS, KV_CACHE, RECURRENT, FIRST_CHECKPOINT, PARTS = FIRST_CHECKPOINT + CHECKPOINTS };

// A sequence in a context or in saved bytes.
typedef struct {
    Header header;
    const char *parts[PARTS];
    uint8_t *const *pages; // of a context's KV cache, which is not in one piece
} Saved;

static KvTypes types_of(const Header *header) {
    return (KvTypes){header->key_type == BITRUN_CACHE_INT8,
                     header->value_type == BITRUN_CACHE_INT8};
}

static uint64_t size_of_part(const Config *config, const Header *header, int part) {
    switch (part) {
    case HEADER:
        return header->version == 1 ? offsetof(Header, key_type) : sizeof *header;
    case IDS:
        return header->count * (uint64_t)sizeof(int32_t);
    case KV_CACHE:
        return kv_cache_bytes(config, types_of(header), (int)header->position);
    default:
        return part - RECURRENT <= (int)header->checkpoint_count ? recurrent_state_bytes(config)
                                                                 : 0;
    }
}

// A part is written and hashed in one piece, except that since version 2 each page of the KV cache
// is a piece.
static int pieces_in(const Header *header, int part) {
    return part == KV_CACHE && header->version > 1 ? DIVIDE_UP((int)header->position, KV_BLOCK) : 1;
}

static const void *piece_at(const Saved *saved, int part, int piece, size_t size) {
    if (part == KV_CACHE && saved->pages && size > 0)
        return saved->pages[piece];
    return size == 0 ? saved->parts[part] : saved->parts[part] + piece * size;
}

typedef int Write(void *user, const void *bytes, size_t size);

// Adds all the pieces to the checksum, and hands them to `write` unless that is NULL.
static bool visit_pieces(const Config *config, const Saved *saved, uint64_t *checksum, Write *write,
                         void *user) {
    for (int part = 0; part < PARTS; part++) {
        int pieces = pieces_in(&saved->header, part);
        size_t size = (size_t)(size_of_part(config, &saved->header, part) / MAX(pieces, 1));
        for (int piece = 0; piece < pieces; piece++) {
            const void *bytes = piece_at(saved, part, piece, size);
            *checksum = hash_bytes(*checksum, bytes, size);
            if (write && size > 0 && write(user, bytes, size) != 0)
                return false;
        }
    }
    return true;
}

// The model is read-only, so a fingerprint that it lacks is kept with the contexts.
static bool find_fingerprint(bitrun_context *c, Error *error) {
    const File *file = &c->owner->model.file;
    uint64_t *known = &c->shared->fingerprint;
    return (*known || file_fingerprint(file, known, error)) && file_unchanged(file, error);
}

// ---- Saving

static void describe(const bitrun_context *c, Saved *saved) {
    const Sequence *s = &c->sequence;
    KvTypes types = s->kv_cache.types;
    *saved = (Saved){
        .header = {.version = SAVED_VERSION,
                   .count = (uint32_t)c->count,
                   .fingerprint = c->shared->fingerprint,
                   .position = (uint32_t)MIN(s->position, c->count),
                   .checkpoint_count = (uint32_t)s->checkpoint_count,
                   .key_type = types.int8_keys ? BITRUN_CACHE_INT8 : BITRUN_CACHE_INT16,
                   .value_type = types.int8_values ? BITRUN_CACHE_INT8 : BITRUN_CACHE_INT16},
        .parts = {[HEADER] = (const char *)&saved->header,
                  [IDS] = (const char *)c->ids,
                  [RECURRENT] = (const char *)s->recurrent},
        .pages = s->kv_cache.pages,
    };
    memcpy(saved->header.magic, BITRUN_SAVED_MAGIC, sizeof saved->header.magic);
    for (int i = 0; i < s->checkpoint_count; i++) {
        saved->header.checkpoints[i] = (uint32_t)s->checkpoints[i].position;
        saved->parts[FIRST_CHECKPOINT + i] = (const char *)s->checkpoints[i].recurrent;
    }
}

int bitrun_save(bitrun_context *c, Write *write, void *user, Error *error) {
    error = OR_UNSEEN(error);
    if (!find_fingerprint(c, error))
        return -1;
    settle_draft(&c->shared->runner, &c->sequence);
    Saved saved;
    describe(c, &saved);
    uint64_t checksum = 0;
    if (visit_pieces(&c->owner->model.config, &saved, &checksum, write, user) &&
        write(user, &checksum, sizeof checksum) == 0)
        return c->count;
    set_error_as(BITRUN_ERROR_CANCELLED, error, "the sequence could not be written");
    return -1;
}

// ---- Restoring

#define DAMAGED "the saved sequence is damaged"

static bool is_valid(const Header *header, bool is_recurrent) {
    if (header->key_type > BITRUN_CACHE_INT8 || header->value_type > BITRUN_CACHE_INT8 ||
        header->count > BITRUN_MAX_CONTEXT + 1 || header->position > header->count ||
        header->checkpoint_count > (is_recurrent ? CHECKPOINTS : 0))
        return false;
    uint32_t last = 0;
    for (uint32_t i = 0; i < header->checkpoint_count; i++) {
        if (header->checkpoints[i] <= last)
            return false;
        last = header->checkpoints[i];
    }
    return last <= header->position;
}

// Even a sequence of version 1 is as long as today's header, with its checksum.
static bool read_header(bitrun_context *c, Text bytes, Header *header, Error *error) {
    if (!text_starts_with(bytes, BITRUN_SAVED_MAGIC))
        return FAIL(error, "this is no saved sequence");
    if (bytes.size < sizeof *header)
        return FAIL(error, DAMAGED ": it is cut short");
    memcpy(header, bytes.data, sizeof *header);
    if (header->version < 1 || header->version > SAVED_VERSION)
        return FAIL(error, "the saved sequence has version %u, and this bitrun reads 1 to %d",
                    (unsigned)header->version, SAVED_VERSION);
    if (header->version == 1)
        header->key_type = header->value_type = BITRUN_CACHE_INT16;
    if (!find_fingerprint(c, error))
        return false;
    if (header->fingerprint != c->shared->fingerprint)
        return FAIL(error, "the sequence was saved with another model file");
    return is_valid(header, c->sequence.recurrent != NULL) || FAIL(error, DAMAGED);
}

static bool find_parts(const Config *config, Text bytes, Saved *saved, Error *error) {
    uint64_t checksum = 0;
    for (int part = 0; part < PARTS; part++) {
        uint64_t size = size_of_part(config, &saved->header, part);
        if (size + sizeof checksum > bytes.size)
            return FAIL(error, DAMAGED ": it is cut short");
        saved->parts[part] = bytes.data;
        bytes = (Text){bytes.data + size, bytes.size - (size_t)size};
    }
    visit_pieces(config, saved, &checksum, NULL, NULL);
    return (bytes.size == sizeof checksum && memcmp(bytes.data, &checksum, bytes.size) == 0) ||
           FAIL(error, DAMAGED ": its checksum is wrong");
}

static bool check_saved_ids(const Config *config, const char *ids, uint32_t count, Error *error) {
    for (size_t i = 0; i < count; i++) {
        uint32_t id;
        memcpy(&id, ids + i * sizeof id, sizeof id);
        if (id >= (uint32_t)config->vocabulary)
            return FAIL(error, DAMAGED ": there is no token %u", (unsigned)id);
    }
    return true;
}

// Of a sequence that is too long, this takes the start.
static void copy_state(Sequence *s, const Saved *saved) {
    const Header *header = &saved->header;
    s->position = (int)header->position;
    s->checkpoint_count = s->accepted = 0;
    if (s->recurrent)
        memcpy(s->recurrent, saved->parts[RECURRENT], s->recurrent_bytes);
    for (uint32_t i = 0; i < header->checkpoint_count; i++)
        if ((int)header->checkpoints[i] <= s->capacity)
            sequence_add_checkpoint(s, (int)header->checkpoints[i],
                                    saved->parts[FIRST_CHECKPOINT + i]);
    sequence_rewind(s, s->capacity);
    const KvCache *cache = &s->kv_cache;
    for (int i = 0; i < MIN(DIVIDE_UP(s->position, KV_BLOCK), cache->page_count); i++)
        memcpy(cache->pages[i], piece_at(saved, KV_CACHE, i, cache->page_bytes), cache->page_bytes);
}

// A state that was computed with other cache types would give other bits, converted or not. The
// error of context_grow might advise those.
static bool grow_for(bitrun_context *c, KvTypes types, int positions, Error *error) {
    return !kv_types_equal(types, c->sequence.kv_cache.types) ||
           context_grow(c, positions, error) ||
           FAIL_AS(MEMORY, error, "out of memory for a KV cache of %d tokens", positions);
}

static void take_sequence(bitrun_context *c, const Saved *saved) {
    Sequence *s = &c->sequence;
    context_reset_generation(c);
    if (kv_types_equal(types_of(&saved->header), s->kv_cache.types))
        copy_state(s, saved);
    else
        sequence_rewind(s, 0);
    c->count = MIN((int)saved->header.count, s->capacity);
    memcpy(c->ids, saved->parts[IDS], c->count * sizeof *c->ids);
    c->has_hidden = false;
    draft_state_rewind(&c->draft_state, 0);
    memset(c->checkpoint_at, 0, sizeof c->checkpoint_at);
}

int bitrun_restore(bitrun_context *c, const void *bytes, size_t size, Error *error) {
    error = OR_UNSEEN(error);
    const Config *config = &c->owner->model.config;
    Saved saved = {0};
    bool ok = read_header(c, (Text){bytes, size}, &saved.header, error) &&
              find_parts(config, (Text){bytes, size}, &saved, error) &&
              check_saved_ids(config, saved.parts[IDS], saved.header.count, error) &&
              grow_for(c, types_of(&saved.header), (int)saved.header.position, error);
    if (ok)
        take_sequence(c, &saved);
    return ok ? c->count : -1;
}

// Leaves a context's sequence as it was at `position`, to which it could be rewound.
static void cut_back(Saved *saved, uint32_t position) {
    Header *header = &saved->header;
    while (header->checkpoint_count > 0 &&
           header->checkpoints[header->checkpoint_count - 1] > position)
        header->checkpoint_count--;
    if (position < header->position && header->checkpoint_count > 0)
        saved->parts[RECURRENT] = saved->parts[RECURRENT + header->checkpoint_count];
    header->count = header->position = position;
}

static bool check_copy(const bitrun_context *to, const bitrun_context *from, Error *error) {
    return (to != from && to->owner == from->owner) ||
           FAIL(error, "a sequence is copied to another context over the same model");
}

// The tokens of the last draft may not be in the recurrent state yet.
static int finish_copy(bitrun_context *to, const bitrun_context *from, const Saved *saved) {
    take_sequence(to, saved);
    Sequence *s = &to->sequence;
    if (s->position == from->sequence.position && (s->accepted = from->sequence.accepted) > 0)
        memcpy(s->draft_log, from->sequence.draft_log, s->log_bytes);
    return to->count;
}

// Growing comes first, since it may take the other's cache.
int bitrun_copy(bitrun_context *to, const bitrun_context *from, Error *error) {
    error = OR_UNSEEN(error);
    if (!check_copy(to, from, error) ||
        !grow_for(to, from->sequence.kv_cache.types, from->sequence.position, error))
        return -1;
    Saved saved;
    describe(from, &saved);
    return finish_copy(to, from, &saved);
}

int bitrun_copy_prefix(bitrun_context *to, const bitrun_context *from, const int *ids, int count,
                       Error *error) {
    error = OR_UNSEEN(error);
    if (!check_copy(to, from, error))
        return -1;
    int position = context_shared_prefix(from, ids, count);
    if (position == 0 ||
        !kv_types_equal(from->sequence.kv_cache.types, to->sequence.kv_cache.types))
        return 0;
    if (!budget_grow(&to->owner->budget, &to->sequence.kv_cache, position)) {
        out_of_memory(error);
        return -1;
    }
    Saved saved;
    describe(from, &saved);
    cut_back(&saved, (uint32_t)position);
    return finish_copy(to, from, &saved);
}
