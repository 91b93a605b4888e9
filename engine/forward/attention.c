// Keys, values, queries and softmax weights are int16 with a float scale each, so both products are
// integer sums, exact in any order. That is more precise than an f16 cache, and of the same size.
//
// Positions come in fixed blocks of 64. Each block gives a partial result of its own, and these are
// merged in order. So the bits do not depend on how blocks or tokens are shared among threads.
//
// Keys and values may be int8 instead. One large element would then leave the others few levels, so
// they are first rotated by a Hadamard matrix, which spreads it over all of them. The queries and
// the results are rotated to match. Before that, keys are made smaller in two more ways: they are
// taken relative to the mean of the block before, and smoothing.c evens out their channels.
#include "mixers.h"

#include "base/maths.h"

enum {
    TASKS_PER_THREAD = 4, // with fewer, the threads would end far apart
    // For a few tokens: the partial results of each query head that are kept until they are merged.
    PARTS = 64,
    MERGE_ROWS = 4, // in a task that merges those
};

// What the tasks of one call share. A row is one query head of one token; the rows that share a KV
// head are numbered token by token.
typedef struct {
    const Attention *attention;
    CacheRange range;
    const float *in, *values; // `in` holds the keys or the queries
    float *out;
    int group;               // query heads for each KV head
    int rows;                // for each KV head
    int first_block, blocks; // for a few tokens: those that are being computed
} AttentionJob;

// Some consecutive rows of one KV head.
typedef struct {
    int kv_head, first, count;
} Rows;

void attention_init(Attention *attention, Cpu cpu, const Config *config, int batch, Arena *arena) {
    uint64_t queries = (uint64_t)batch * config->heads, parts = (uint64_t)PARTS * config->heads,
             few = (uint64_t)FEW_TOKENS * config->heads,
             kv_heads = (uint64_t)(config->layers - config->delta_layers) * config->kv_heads;
    *attention = (Attention){
        .cpu = cpu,
        .config = config,
        .smoothing = arena_reserve(arena, kv_heads * config->head_dim, sizeof(float)),
        .queries = arena_alloc(arena, queries * config->head_dim, sizeof(int16_t)),
        .query_scales = arena_alloc(arena, queries, sizeof(float)),
        .sums = arena_alloc(arena, parts * config->head_dim, sizeof(int32_t)),
        .parts = arena_alloc(arena, parts, sizeof(Softmax)),
        .results = arena_alloc(arena, few * config->head_dim, sizeof(float)),
        .wholes = arena_alloc(arena, few, sizeof(Softmax)),
    };
}

static KvBlock block_at(const AttentionJob *job, int block, int kv_head) {
    return kv_cache_block(job->range.cache, job->attention->config, block, job->range.layer,
                          kv_head);
}

// ---- What int8 needs

// The largest power of two that divides a head's size.
static int rotation_size(const AttentionJob *job) {
    int n = job->attention->config->head_dim;
    return n & -n;
}

// Rotating two vectors multiplies their dot product by rotation_size, and rotating one twice
// multiplies it by as much.
static void rotate(const AttentionJob *job, float *head) {
    for (int i = 0; i < job->attention->config->head_dim; i += rotation_size(job))
        job->attention->cpu.kernels->walsh_hadamard(head + i, rotation_size(job));
}

static const float *smoothing_of(const AttentionJob *job, int kv_head) {
    const Config *c = job->attention->config;
    return job->attention->smoothing +
           ((size_t)job->range.layer * c->kv_heads + kv_head) * c->head_dim;
}

// The mean is that of the keys as they are stored, so it is the same after a rewind. The first
// block's center is 0.
static void set_center(const AttentionJob *job, int block, int kv_head) {
    int n = job->attention->config->head_dim;
    float *center = memset(block_at(job, block, kv_head).center, 0, n * sizeof *center);
    if (block == 0)
        return;
    KvBlock before = block_at(job, block - 1, kv_head);
    const int8_t *keys = (const int8_t *)before.keys;
    for (int i = 0; i < n; i += 2)
        for (int slot = 0; slot < KV_BLOCK; slot++, keys += 2) {
            center[i] += (float)keys[0] * before.key_scales[slot];
            center[i + 1] += (float)keys[1] * before.key_scales[slot];
        }
    rotate(job, center);
    const float *factors = smoothing_of(job, kv_head);
    for (int i = 0; i < n; i++)
        center[i] =
            before.center[i] + center[i] * factors[i] / (float)(KV_BLOCK * rotation_size(job));
}

// ---- Storing

static void store_key(const AttentionJob *job, KvBlock block, int slot, const float *key,
                      int kv_head) {
    const Kernels *kernels = job->attention->cpu.kernels;
    int n = job->attention->config->head_dim;
    int16_t q[MAX_HEAD_DIM];
    if (!job->range.cache->types.int8_keys) {
        block.key_scales[slot] = kernels->quantize_length(q, key, n);
        for (int i = 0; i < n; i += 2)
            memcpy((int16_t *)block.keys + i * KV_BLOCK + 2 * slot, &q[i], 2 * sizeof *q);
        return;
    }
    float rotated[MAX_HEAD_DIM] = {0};
    const float *factors = smoothing_of(job, kv_head);
    for (int i = 0; i < n; i++)
        rotated[i] = (key[i] - block.center[i]) / factors[i];
    rotate(job, rotated);
    kernels->quantize(q, &block.key_scales[slot], rotated, n, n, INT8_MAX);
    for (int i = 0; i < n; i += 2)
        memcpy(block.keys + i * KV_BLOCK + 2 * slot, (int8_t[]){(int8_t)q[i], (int8_t)q[i + 1]}, 2);
}

static void store_value(const AttentionJob *job, KvBlock block, int slot, const float *value) {
    const Kernels *kernels = job->attention->cpu.kernels;
    int n = job->attention->config->head_dim, first = slot / 2 * 2 * n + slot % 2;
    int16_t q[MAX_HEAD_DIM];
    if (!job->range.cache->types.int8_values) {
        kernels->quantize(q, &block.value_scales[slot], value, n, n, INT16_MAX);
        for (int i = 0; i < n; i++)
            ((int16_t *)block.values)[first + 2 * i] = q[i];
        return;
    }
    float rotated[MAX_HEAD_DIM];
    rotate(job, memcpy(rotated, value, n * sizeof *value));
    kernels->quantize(q, &block.value_scales[slot], rotated, n, n, INT8_MAX);
    for (int i = 0; i < n; i++)
        block.values[first + 2 * i] = (uint8_t)q[i];
}

static void store_task(void *argument, int kv_head, int thread) {
    (void)thread;
    const AttentionJob *job = argument;
    const Config *config = job->attention->config;
    for (int token = 0; token < job->range.tokens; token++) {
        size_t start = ((size_t)token * config->kv_heads + kv_head) * config->head_dim;
        int position = job->range.position + token, slot = position % KV_BLOCK;
        KvBlock block = block_at(job, position / KV_BLOCK, kv_head);
        if (job->range.cache->types.int8_keys && slot == 0)
            set_center(job, position / KV_BLOCK, kv_head);
        store_key(job, block, slot, job->in + start, kv_head);
        store_value(job, block, slot, job->values + start);
    }
}

void attention_store(const Attention *attention, CacheRange range, const float *keys,
                     const float *values) {
    AttentionJob job = {attention, range, keys, .values = values};
    pool_for(attention->cpu.pool, attention->config->kv_heads, store_task, &job);
}

// ---- The steps of some rows: from their queries, through each block, to their results

// Where a row is in the caller's queries and results.
static size_t offset_of(const AttentionJob *job, int kv_head, int row) {
    const Config *config = job->attention->config;
    int token = row / job->group, head = kv_head * job->group + row % job->group;
    return ((size_t)token * config->heads + head) * config->head_dim;
}

// Where the first of the rows is in the scratch memory.
static size_t index_of(const AttentionJob *job, Rows rows) {
    return (size_t)rows.kv_head * job->rows + rows.first;
}

// The index-th group of `size` rows, counted through all the KV heads.
static Rows rows_at(const AttentionJob *job, int index, int size) {
    int groups = DIVIDE_UP(job->rows, size), first = index % groups * size;
    return (Rows){index / groups, first, MIN(size, job->rows - first)};
}

// Leaves out the first rows if their tokens lie before the block, and so do not attend to it.
static Rows rows_that_see(const AttentionJob *job, Rows rows, int block) {
    int first = MAX((block * KV_BLOCK - job->range.position) * job->group, rows.first);
    return (Rows){rows.kv_head, first, MAX(rows.first + rows.count - first, 0)};
}

static void quantize_queries(const AttentionJob *job, Rows rows) {
    const Attention *attention = job->attention;
    int n = attention->config->head_dim;
    for (int i = 0; i < rows.count; i++) {
        size_t index = index_of(job, rows) + i;
        const float *query = job->in + offset_of(job, rows.kv_head, rows.first + i);
        float rotated[MAX_HEAD_DIM], divisor = sqrtf((float)n);
        if (job->range.cache->types.int8_keys) {
            const float *factors = smoothing_of(job, rows.kv_head);
            for (int j = 0; j < n; j++)
                rotated[j] = query[j] * factors[j];
            rotate(job, rotated);
            query = rotated;
            divisor *= (float)rotation_size(job);
        }
        attention->query_scales[index] =
            attention->cpu.kernels->quantize_length(attention->queries + index * n, query, n) /
            divisor;
    }
}

// The partial results of up to ATTENTION_ROWS rows over a block that they all see. Meanwhile, the
// block that the thread will probably take `next` is prefetched.
static void attend_block(const AttentionJob *job, Rows rows, int block_index, KvBlock next,
                         int32_t *sums, Softmax *parts) {
    const Attention *attention = job->attention;
    const Kernels *kernels = attention->cpu.kernels;
    KvTypes types = job->range.cache->types;
    KvBlock block = block_at(job, block_index, rows.kv_head);
    int n = attention->config->head_dim, visible[ATTENTION_ROWS];
    _Alignas(64) int32_t dots[ATTENTION_ROWS * KV_BLOCK];
    _Alignas(64) int16_t weights[ATTENTION_ROWS * KV_BLOCK];
    int before = job->range.position - block_index * KV_BLOCK; // positions, of the first token
    for (int i = 0; i < rows.count; i++)
        visible[i] = before >= KV_BLOCK ? KV_BLOCK
                                        : MIN(before + (rows.first + i) / job->group + 1, KV_BLOCK);
    for (const uint8_t *line = (uint8_t *)next.key_scales; line < next.keys; line += 64)
        __builtin_prefetch(line, 0, 2);

    kernels->dot_pairs(dots, attention->queries + index_of(job, rows) * n, rows.count,
                       &(PairMatrix){block.keys, next.keys, n, KV_BLOCK, types.int8_keys});
    kernels->softmax(parts, weights,
                     &(Scores){dots, attention->query_scales + index_of(job, rows),
                               block.key_scales, block.value_scales, visible, rows.count});
    kernels->dot_pairs(sums, weights, rows.count,
                       &(PairMatrix){block.values, next.values, KV_BLOCK, n, types.int8_values});
    // The center adds the same to all of a row's scores, so it moves only their peak.
    for (int i = 0; types.int8_keys && i < rows.count; i++)
        parts[i].peak += kernels->dot_f32(job->in + offset_of(job, rows.kv_head, rows.first + i),
                                          block.center, n) /
                         sqrtf((float)n);
}

static void start_rows(const AttentionJob *job, int count, float *results, Softmax *wholes) {
    memset(results, 0, (size_t)count * job->attention->config->head_dim * sizeof *results);
    for (int i = 0; i < count; i++)
        wholes[i] = (Softmax){.peak = -INFINITY};
}

static void finish_rows(const AttentionJob *job, Rows rows, float *results, const Softmax *wholes) {
    int n = job->attention->config->head_dim;
    for (int r = 0; r < rows.count; r++, results += n) {
        float *out = job->out + offset_of(job, rows.kv_head, rows.first + r);
        float scale = 1.0F / wholes[r].total;
        if (job->range.cache->types.int8_values) {
            rotate(job, results);
            scale /= (float)rotation_size(job);
        }
        for (int i = 0; i < n; i++)
            out[i] = results[i] * scale;
    }
}

static int blocks_in_range(const AttentionJob *job) {
    return DIVIDE_UP(job->range.position + job->range.tokens, KV_BLOCK);
}

// ---- With enough rows for all the threads, as in prefill, a task takes ATTENTION_ROWS rows
// through all the blocks.

static void rows_task(void *argument, int index, int thread) {
    (void)thread;
    const AttentionJob *job = argument;
    int n = job->attention->config->head_dim;
    Rows rows = rows_at(job, index, ATTENTION_ROWS);
    Softmax wholes[ATTENTION_ROWS], parts[ATTENTION_ROWS];
    _Alignas(64) int32_t sums[ATTENTION_ROWS * MAX_HEAD_DIM];
    _Alignas(64) float results[ATTENTION_ROWS * MAX_HEAD_DIM];

    quantize_queries(job, rows);
    start_rows(job, rows.count, results, wholes);
    int last = (job->range.position + (rows.first + rows.count - 1) / job->group) / KV_BLOCK;
    int next_head =
        rows_at(job, index + 1, ATTENTION_ROWS).kv_head % job->attention->config->kv_heads;
    for (int block = 0; block <= last; block++) {
        Rows seeing = rows_that_see(job, rows, block);
        int early = seeing.first - rows.first;
        KvBlock next =
            block < last ? block_at(job, block + 1, rows.kv_head) : block_at(job, 0, next_head);
        attend_block(job, seeing, block, next, sums, parts);
        job->attention->cpu.kernels->merge_softmax(results + early * n, wholes + early, sums, parts,
                                                   seeing.count, n);
    }
    finish_rows(job, rows, results, wholes);
}

// ---- With fewer rows, a task takes one block of one KV head. Other tasks then merge the partial
// results, which are kept as [block][KV head][row].

static size_t part_of(const AttentionJob *job, int block, Rows rows) {
    return (size_t)(block - job->first_block) * job->attention->config->kv_heads * job->rows +
           index_of(job, rows);
}

static void block_task(void *argument, int index, int thread) {
    (void)thread;
    const AttentionJob *job = argument;
    const Attention *attention = job->attention;
    int kv_heads = attention->config->kv_heads, block = job->first_block + index / kv_heads;
    int next_block = MIN(job->first_block + (index + 1) / kv_heads, blocks_in_range(job) - 1);
    KvBlock next = block_at(job, next_block, (index + 1) % kv_heads);
    Rows left = rows_that_see(job, (Rows){index % kv_heads, 0, job->rows}, block);
    for (; left.count > 0; left.first += ATTENTION_ROWS, left.count -= ATTENTION_ROWS) {
        size_t part = part_of(job, block, left);
        attend_block(job, (Rows){left.kv_head, left.first, MIN(left.count, ATTENTION_ROWS)}, block,
                     next, attention->sums + part * attention->config->head_dim,
                     attention->parts + part);
    }
}

static void merge_task(void *argument, int index, int thread) {
    (void)thread;
    const AttentionJob *job = argument;
    const Attention *attention = job->attention;
    int n = attention->config->head_dim, end = job->first_block + job->blocks;
    Rows rows = rows_at(job, index, MERGE_ROWS);
    float *results = attention->results + index_of(job, rows) * n;
    Softmax wholes[MERGE_ROWS], *kept = attention->wholes + index_of(job, rows);
    memcpy(wholes, kept, rows.count * sizeof *wholes); // other threads write the same cache line
    if (job->first_block == 0)
        start_rows(job, rows.count, results, wholes);
    for (int block = job->first_block; block < end; block++) {
        Rows seeing = rows_that_see(job, rows, block);
        size_t part = part_of(job, block, seeing), early = rows.count - seeing.count;
        attention->cpu.kernels->merge_softmax(results + early * n, wholes + early,
                                              attention->sums + part * n, attention->parts + part,
                                              seeing.count, n);
    }
    memcpy(kept, wholes, rows.count * sizeof *wholes);
    if (end == blocks_in_range(job))
        finish_rows(job, rows, results, wholes);
}

void attention_apply(const Attention *attention, CacheRange range, const float *queries,
                     float *out) {
    Pool *pool = attention->cpu.pool;
    int kv_heads = attention->config->kv_heads, group = attention->config->heads / kv_heads;
    AttentionJob job = {attention,  range,          queries,
                        .out = out, .group = group, .rows = range.tokens * group};
    int tasks = kv_heads * DIVIDE_UP(job.rows, ATTENTION_ROWS);
    if (tasks == 0 || tasks >= TASKS_PER_THREAD * pool_threads(pool) || range.tokens > FEW_TOKENS) {
        pool_for(pool, tasks, rows_task, &job);
        return;
    }
    for (int kv_head = 0; kv_head < kv_heads; kv_head++)
        quantize_queries(&job, (Rows){kv_head, 0, job.rows});
    for (; job.first_block < blocks_in_range(&job); job.first_block += job.blocks) {
        job.blocks = MIN(PARTS / range.tokens, blocks_in_range(&job) - job.first_block);
        pool_for(pool, job.blocks * kv_heads, block_task, &job);
        pool_for(pool, kv_heads * DIVIDE_UP(job.rows, MERGE_ROWS), merge_task, &job);
    }
}
