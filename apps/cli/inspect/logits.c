// The modes that read the logits at every position: --logits, --perplexity and
// --kl-divergence-base.
#include "inspect.h"

#include "apps/cli/replace.h"
#include "apps/common/console.h"
#include "base/file.h"
#include "base/maths.h"

#include <errno.h>

// ---- --logits

typedef struct {
    FILE *file;
    size_t vocabulary;
    size_t rows;
    int failure; // the errno of a failed write
} LogitsFile;

static int write_row(void *user, int position, const float *logits) {
    LogitsFile *out = user;
    bool failed = fwrite(logits, sizeof *logits, out->vocabulary, out->file) != out->vocabulary;
    out->failure = errno;
    show_progress("writing the logits", (position + 1) / (double)out->rows);
    return failed;
}

static bool write_all_rows(FILE *file, const void *session, Error *error) {
    const Session *s = session;
    LogitsFile out = {file, .vocabulary = bitrun_vocabulary_size(s->run.model),
                      .rows = s->run.tokens.count};
    show_progress("writing the logits", 0);
    if (bitrun_evaluate_logits(s->run.context, s->run.tokens.ids, (int)s->run.tokens.count, 0,
                               write_row, &out, error) >= 0)
        return true;
    if (bitrun_error_kind(error) == BITRUN_ERROR_CANCELLED)
        set_error(error, "cannot write the logits: %s", strerror(out.failure));
    return false;
}

// A link, a pipe or a device is written directly.
bool write_logits(const Session *s, Error *error) {
    const char *path = s->options.logits_file;
    if (!is_special_file(path))
        return replace_whole(path, (Replacement){.write = write_all_rows, .user = s}, error);
    FILE *file = stream_open(path, "wb");
    if (!file)
        return FAIL(error, "cannot write %s: %s", path, strerror(errno));
    bool ok = write_all_rows(file, s, error);
    bool closed = fclose(file) == 0;
    return ok && (closed || FAIL(error, "cannot write %s: %s", path, strerror(errno)));
}

// ---- Perplexity and KL divergence, by the method of llama.cpp's llama-perplexity.
//
// The text is cut into chunks of one context, and each is run from an empty KV cache, with BOS in
// place of its first token. Only the second half of a chunk is scored, so that each token that
// counts has at least half a context before it.

// The base is the file that llama-perplexity --kl-divergence-base writes. It holds some tokens, and
// a model's logits for them.
typedef struct {
    File file;
    int context, vocabulary, chunks;
} BaseLogits;

typedef struct {
    int vocabulary;
    const int *chunk;   // the tokens being scored
    size_t count;       // positions so far
    double loss, loss2; // the sums of -log p(next), and of its square

    // These are for the KL divergence only.
    const BaseLogits *base; // NULL for perplexity alone
    uint64_t stored;        // where the next row is in its file
    uint16_t *row;          // a copy of that row
    double *divergences;    // one for each position
    double base_loss;       // the sum of the base's -log p(next)
    double change2;         // the sum of the squared differences in p(next)
    size_t same_top;        // positions at which both models have the same best token
    Error failure;          // why score_position has cancelled
} Score;

// Returns the number of positions that are scored in each chunk.
static int scored_in(int context) {
    return context - 1 - context / 2;
}

// A row is two floats, a scale and an offset, then a u16 for each token, padded to an even number.
// A token's log-probability is scale * u16 + offset.
static size_t row_size(int vocabulary) {
    return 2 * sizeof(float) + ROUND_UP((size_t)vocabulary, 2) * sizeof(uint16_t);
}

// Subtracting `normalizer` turns a logit into a log-probability.
static bool compare_with_base(Score *s, const float *logits, int top, int next, double normalizer,
                              Error *error) {
    int vocabulary = s->base->vocabulary, base_top = 0;
    if (!file_read(&s->base->file, s->row, s->stored, row_size(vocabulary)))
        return FAIL(error, "the base file can no longer be read");
    s->stored += row_size(vocabulary);
    float scale[2];
    memcpy(scale, s->row, sizeof scale);
    if (!(scale[0] >= 0 && scale[1] > -100 && scale[0] * 65535 + scale[1] < 0.01F))
        return FAIL(error, "the base file is damaged: position %zu holds no probabilities",
                    s->count);
    const uint16_t *levels = s->row + 4;
    double divergence = 0;
    for (int id = 0; id < vocabulary; id++) {
        double log_p = scale[0] * (float)levels[id] + scale[1];
        if (log_p > -16) // the file clamps anything lower
            divergence += exp(log_p) * (log_p - (logits[id] - normalizer));
        base_top = levels[id] > levels[base_top] ? id : base_top;
    }
    double log_p = scale[0] * (float)levels[next] + scale[1];
    double change = exp(logits[next] - normalizer) - exp(log_p);
    s->divergences[s->count] = divergence;
    s->base_loss -= log_p;
    s->change2 += change * change;
    s->same_top += top == base_top;
    return true;
}

static int score_position(void *user, int position, const float *logits) {
    Score *s = user;
    int top = 0, next = s->chunk[position + 1];
    for (int id = 0; id < s->vocabulary; id++)
        top = logits[id] > logits[top] ? id : top;
    double total = 0;
    for (int id = 0; id < s->vocabulary; id++)
        total += exp_float(logits[id] - logits[top]);
    double normalizer = logits[top] + portable_log(total), loss = normalizer - logits[next];
    if (s->base && !compare_with_base(s, logits, top, next, normalizer, &s->failure))
        return 1;
    s->loss += loss;
    s->loss2 += loss * loss;
    s->count++;
    return 0;
}

static bool score_chunks(const Session *session, const int *ids, int chunks, Score *s,
                         Error *error) {
    int size = bitrun_context_size(session->run.context);
    int *input = malloc(size * sizeof *input);
    bool ok = input || out_of_memory(error);
    s->vocabulary = bitrun_vocabulary_size(session->run.model);
    double began = clock_seconds();
    for (int chunk = 1; ok && chunk <= chunks; chunk++, ids += size) {
        s->chunk = ids;
        memcpy(input, ids, size * sizeof *input);
        // An empty text gives just BOS, or no token if the model has none.
        ok = bitrun_tokenize(session->run.model, "", 0, BITRUN_ADD_BOS, input, 1, error) >= 0 &&
             bitrun_evaluate_logits(session->run.context, input, size - 1, size / 2, score_position,
                                    s, error) >= 0;
        long left = lround((clock_seconds() - began) / chunk * (chunks - chunk));
        if (ok)
            note_progress(chunk == 1 || chunk % 25 == 0,
                          "chunk %d of %d: perplexity %.4f, %ld:%02ld left", chunk, chunks,
                          exp(s->loss / (double)s->count), left / 60, left % 60);
    }
    if (*s->failure.message)
        *error = s->failure;
    end_progress();
    free(input);
    return ok;
}

static bool print_perplexity(const Score *s, Error *error) {
    double count = (double)s->count, mean = s->loss / count;
    double deviation = sqrt(fmax(s->loss2 / count - mean * mean, 0) / fmax(count - 1, 1));
    printf("Final estimate: PPL = %.4f +/- %.5f", exp(mean), exp(mean) * deviation);
    return show(text_of("\n"), error);
}

static int chunks_to_score(const Options *options, int available) {
    return options->chunks < 0 ? available : MIN(options->chunks, available);
}

bool perplexity(const Session *session, Error *error) {
    int size = bitrun_context_size(session->run.context), count = (int)session->run.tokens.count;
    int chunks = chunks_to_score(&session->options, count / size);
    if (scored_in(size) < 1)
        return FAIL(error, "perplexity needs a context of 3 tokens or more");
    if (chunks == 0)
        return FAIL(error, "the text has %d tokens, but a chunk needs %d; -c sets that", count,
                    size);
    Score score = {0};
    return score_chunks(session, session->run.tokens.ids, chunks, &score, error) &&
           print_perplexity(&score, error);
}

// ---- The base file: "_logits_", three int32, all the chunks' tokens, then the scored rows.

enum { HEADER = 8 + 3 * sizeof(int32_t) };

static bool check_base(BaseLogits *base, Error *error) {
    uint8_t header[HEADER];
    int32_t sizes[3];
    if (!file_read(&base->file, header, 0, HEADER) || memcmp(header, "_logits_", 8) != 0)
        return FAIL(error, "it was not written by llama-perplexity --kl-divergence-base");
    memcpy(sizes, header + 8, sizeof sizes);
    *base = (BaseLogits){base->file, sizes[0], sizes[1], sizes[2]};
    if (base->context < 3 || base->context > BITRUN_MAX_CONTEXT || base->vocabulary < 1 ||
        base->chunks < 1)
        return FAIL(error, "its header is damaged");
    uint64_t chunk = (uint64_t)base->context * 4 +
                     (uint64_t)scored_in(base->context) * row_size(base->vocabulary);
    return (base->file.size - HEADER) / chunk >= (uint64_t)base->chunks ||
           FAIL(error, "it is cut short: %llu bytes do not hold %d chunks",
                (unsigned long long)base->file.size, base->chunks);
}

static void print_divergence(const Score *s) {
    double count = (double)s->count, sum = 0;
    sort_doubles(s->divergences, s->count);
    for (size_t i = 0; i < s->count; i++)
        sum += s->divergences[i];
    printf("Tokens scored: %zu\n", s->count);
    printf("Mean KLD: %.6f\n", sum / count);
    printf("Median KLD: %.6f\n", quantile(s->divergences, s->count, 0.5));
    printf("99.0%% KLD: %.6f\n", quantile(s->divergences, s->count, 0.99));
    printf("Maximum KLD: %.6f\n", s->divergences[s->count - 1]);
    printf("Same top token: %.3f%%\n", 100 * (double)s->same_top / count);
    printf("RMS Δp: %.3f%%\n", 100 * sqrt(s->change2 / count));
    printf("Base perplexity: %.4f\n", exp(s->base_loss / count));
}

static bool score_against(const Session *session, BaseLogits *base, Error *error) {
    int vocabulary = bitrun_vocabulary_size(session->run.model);
    if (base->vocabulary != vocabulary)
        return FAIL(error, "the base file is for a vocabulary of %d tokens, but this model has %d",
                    base->vocabulary, vocabulary);
    uint64_t total = (uint64_t)base->chunks * base->context;
    const int *ids = (const int *)file_view(&base->file, HEADER, total * sizeof *ids, error);
    if (!ids)
        return false;
    for (size_t i = 0; i < total; i++)
        if (ids[i] < 0 || ids[i] >= base->vocabulary)
            return FAIL(error, "the base file is damaged: there is no token %d", ids[i]);
    int chunks = chunks_to_score(&session->options, base->chunks);
    Arena arena = {0};
    Score score = {
        .base = base,
        .stored = HEADER + total * sizeof *ids,
        .row = arena_alloc(&arena, 1, row_size(base->vocabulary)),
        .divergences = arena_alloc(&arena, (uint64_t)chunks * base->context, sizeof(double)),
    };
    bool ok = (!arena.failed || out_of_memory(error)) &&
              score_chunks(session, ids, chunks, &score, error);
    if (ok)
        print_divergence(&score);
    arena_free(&arena);
    return ok && print_perplexity(&score, error);
}

bool kl_divergence(Session *s, Error *error) {
    const char *path = s->options.base_file;
    BaseLogits base = {0};
    bool ok = (file_open(&base.file, path, true, error) && check_base(&base, error)) ||
              blame(path, error);
    s->options.library.context = base.context;
    ok = ok && session_start(s, error) && score_against(s, &base, error);
    file_close(&base.file);
    return ok;
}
