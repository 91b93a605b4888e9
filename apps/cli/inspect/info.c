// What the library says about a file and about itself: --info, --selftest and the lists of names.
#include "inspect.h"

#include "apps/common/console.h"
#include "apps/common/flags.h"

#include <inttypes.h>

static void print_fact(void *user, const char *label, const char *text) {
    (void)user;
    printf("%-14s%s%s\n", label, text, int8_flags_after(text));
}

bool print_info(const Options *options, Error *error) {
    return bitrun_describe(options->model, &options->library, print_fact, NULL, error) == 0 &&
           flush_output(error);
}

// ---- The self-test

// Every correct build gives this, on any machine. docs/porting.md has it too.
#define KNOWN_FINGERPRINT UINT64_C(0x0608ad5c114dad23)

#ifdef __clang__
#define COMPILER __VERSION__
#else
#define COMPILER "gcc " __VERSION__
#endif

enum { MAX_TRIALS = 32 };

// Prints the line of one kernel set. Set 0 is scalar, and fills in `expected`.
static bool print_set(int set, int threads, uint64_t expected[MAX_TRIALS], bool *agree,
                      Error *error) {
    uint64_t hashes[MAX_TRIALS], fingerprint = 0;
    printf("%-8s", bitrun_kernels_name(set));
    fflush(stdout); // names the set if it crashes
    int trials = bitrun_selftest(bitrun_kernels_name(set), threads, hashes, MAX_TRIALS, error);
    if (trials < 0)
        return false;
    for (int trial = 0; trial < MIN(trials, MAX_TRIALS); trial++) {
        if (set == 0)
            expected[trial] = hashes[trial];
        printf(hashes[trial] == expected[trial] ? " ok" : " DIFFERS");
        fingerprint ^= hashes[trial];
    }
    printf("  fingerprint %016" PRIx64 "\n", fingerprint);
    *agree &= fingerprint == KNOWN_FINGERPRINT;
    return true;
}

bool print_selftest(int threads, Error *error) {
    printf("bitrun %s, %s, %d-bit, %d threads\n", BITRUN_VERSION, COMPILER, (int)sizeof(void *) * 8,
           threads);
    uint64_t expected[MAX_TRIALS] = {0};
    bool ok = true, agree = true;
    for (int i = 0; ok && bitrun_kernels_name(i); i++)
        ok = print_set(i, threads, expected, &agree, error);
    if (ok && !agree)
        return FAIL(error, "the self-test failed: every fingerprint should be %016" PRIx64,
                    KNOWN_FINGERPRINT);
    return ok && show(text_of("passed\n"), error);
}

// ---- Names

// Adds the closest name of a list to the message, if there is one. Returns false.
static bool suggest(const char *name, const char *(*list)(int index), Error *error) {
    Guess guess = {0};
    for (int i = 0; list(i); i++)
        guess_offer(&guess, name, list(i));
    Error cause = *error;
    if (guess.name)
        set_error(error, "%s; did you mean %s?", cause.message, guess.name);
    return false;
}

// A self-test of no trials only looks up the kernel set.
bool check_names(const bitrun_options *options, Error *error) {
    if (bitrun_selftest(options->kernels, 1, NULL, 0, error) < 0)
        return suggest(options->kernels, bitrun_kernels_name, error);
    const char *name = options->chat_format;
    for (int i = 0; bitrun_chat_format_name(i); i++)
        if (!name || strcmp(name, bitrun_chat_format_name(i)) == 0)
            return true;
    set_error(error,
              "there is no chat template \"%s\", only bitnet, chatml, bonsai, llama3, falcon3, "
              "qwen3.5 and qwen3.8",
              name);
    return suggest(name, bitrun_chat_format_name, error);
}
