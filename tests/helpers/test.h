// The harness of the C tests. Each test program prints one line a test, "ok NAME", "FAIL NAME" or
// "skip NAME: why", and tests/run.sh adds them up. Programs run from the top of the project.
#ifndef TEST_H
#define TEST_H

#include "base/common.h"

static int failed_checks, failed_tests;
static const char *skip_reason, *running_test;

// Records a failure and goes on. It gives the condition back, so that a test can stop early.
#define CHECK(condition) check_that((condition), __FILE__, __LINE__, "%s", #condition)
// The same, with a printf message that says which case failed.
#define CHECKF(condition, ...) check_that((condition), __FILE__, __LINE__, __VA_ARGS__)
#define RUN(test) (begin_test(#test), test(), report(#test))

PRINTF(4)
static inline bool check_that(bool holds, const char *file, int line, const char *format, ...) {
    if (holds || ++failed_checks > 5)
        return holds;
    va_list arguments;
    va_start(arguments, format);
    printf("  %s:%d: ", file, line);
    vprintf(format, arguments);
    printf("\n");
    va_end(arguments);
    return false;
}

static inline void skip(const char *reason) {
    skip_reason = reason;
}

// A test that calls exit(0) would hide those after it. A forked child has to use _exit.
static inline void report_unfinished_test(void) {
    if (running_test)
        printf("FAIL %s: the program ended during it\n", running_test);
}

static inline void begin_test(const char *name) {
    static bool is_registered;
    if (!is_registered)
        is_registered = atexit(report_unfinished_test) == 0;
    running_test = name;
}

// Closes the test that has just run.
static inline void report(const char *name) {
    if (skip_reason && !failed_checks)
        printf("skip %s: %s\n", name, skip_reason);
    else
        printf("%s %s\n", failed_checks ? "FAIL" : "ok", name);
    fflush(stdout);
    failed_tests += failed_checks > 0;
    failed_checks = 0;
    skip_reason = running_test = NULL;
}

// Seeded, so that a failure can be repeated.
static inline uint32_t random_bits(void) {
    static uint64_t state;
    return (uint32_t)(next_random(&state) >> 32);
}

static inline float gaussian(void) {
    float sum = -6;
    for (int i = 0; i < 12; i++)
        sum += (float)(random_bits() >> 8) * 0x1p-24F;
    return sum;
}

#endif
