// What the engine needs from the system under it: IEEE 754 arithmetic, and a file that stays put.
#define _XOPEN_SOURCE 700 // mkstemp, futimens
#define _DARWIN_C_SOURCE
#define _FILE_OFFSET_BITS 64
#include "base/file.h"
#include "base/maths.h"
#include "tests/helpers/test.h"

#include <fenv.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __SSE__
#include <xmmintrin.h>
#endif

enum { PATH_SIZE = 256 };

static void check_refusal(const char *cause) {
    Error error = {""};
    CHECK(!check_arithmetic(true, &error));
    CHECKF(strstr(error.message, cause) && strstr(error.message, "-ffast-math"), "%s",
           error.message);
}

static void this_build_has_ieee_arithmetic(void) {
    Error error = {""};
    bool ok = check_arithmetic(true, &error);
    CHECKF(ok, "%s", error.message);
}

static void another_rounding_mode_is_noticed(void) {
    const int modes[] = {FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO};
    for (size_t i = 0; i < COUNT(modes); i++) {
        CHECK(fesetround(modes[i]) == 0);
        check_refusal("nearest");
        Error error = {""};
        CHECK(!bitrun_open("models/demo-bonsai.gguf", NULL, &error));
        CHECK(bitrun_error_kind(&error) == BITRUN_ERROR_SYSTEM && strstr(error.message, "nearest"));
    }
    fesetround(FE_TONEAREST);
}

static void flushing_to_zero_is_noticed(void) {
#if defined(__SSE__)
    const unsigned normal = _mm_getcsr(), flush_results = 0x8000, flush_operands = 0x40;
    _mm_setcsr(normal | flush_results);
    check_refusal("subnormal");
    _mm_setcsr(normal | flush_operands);
    check_refusal("subnormal");
    _mm_setcsr(normal);
#elif defined(__aarch64__)
    uint64_t normal;
    __asm__ volatile("mrs %0, fpcr" : "=r"(normal));
    __asm__ volatile("msr fpcr, %0" : : "r"(normal | 1 << 24));
    check_refusal("subnormal");
    __asm__ volatile("msr fpcr, %0" : : "r"(normal));
#else
    skip("the test cannot switch it on for this CPU");
#endif
}

// Dates a file to long ago, so that a write changes its time on the coarsest of clocks.
static void backdate(int descriptor) {
    const struct timespec times[2] = {{.tv_sec = 1000000000}, {.tv_sec = 1000000000}};
    CHECK(futimens(descriptor, times) == 0);
}

static int create(char path[PATH_SIZE], const char *text) {
    const char *directory = getenv("TMPDIR");
    snprintf(path, PATH_SIZE, "%s/platform-XXXXXX", directory ? directory : "/tmp");
    int descriptor = mkstemp(path);
    CHECK(write(descriptor, text, strlen(text)) > 0);
    backdate(descriptor);
    return descriptor;
}

static void a_change_under_a_mapping_is_noticed(void) {
    char path[PATH_SIZE];
    int descriptor = create(path, "weights");
    File mapped, copied;
    Error error;
    CHECK(file_open(&mapped, path, true, &error));
    CHECK(file_open(&copied, path, false, &error));
    CHECK(file_unchanged(&mapped, &error));

    CHECK(pwrite(descriptor, "h", 1, 0) == 1); // only the time differs
    CHECK(!file_unchanged(&mapped, &error) && strstr(error.message, "has changed"));
    CHECK(ftruncate(descriptor, 3) == 0);
    backdate(descriptor); // only the size differs
    CHECK(!file_unchanged(&mapped, &error));
    CHECK(!file_unchanged(&copied, &error)); // it is still being loaded
    file_detach(&copied);
    CHECK(file_unchanged(&copied, &error));

    file_close(&mapped);
    file_close(&copied);
    close(descriptor);
    remove(path);
}

static void a_file_that_remembers_its_bytes_outlives_a_touch(void) {
    char path[PATH_SIZE];
    int descriptor = create(path, "weights");
    File file;
    Error error;
    CHECK(file_open(&file, path, true, &error) && file_remember(&file, &error));
    CHECK(pwrite(descriptor, "w", 1, 0) == 1);
    CHECK(file_unchanged(&file, &error) && file_unchanged(&file, &error));

    // As `cp -p` does, this leaves the time of writing as it was. The system's clock is coarse.
    for (FileStamp now = file.compared; now.changed == file.compared.changed;) {
        CHECK(pwrite(descriptor, "h", 1, 0) == 1);
        backdate(descriptor);
        CHECK(descriptor_stamp(file.descriptor, &now));
    }
    for (int i = 0; i < 2; i++)
        CHECK(!file_unchanged(&file, &error) && bitrun_error_kind(&error) == BITRUN_ERROR_MODEL);
    file_close(&file);
    close(descriptor);
    remove(path);
}

static void a_model_knows_whether_its_file_has_changed(void) {
    File demo;
    char path[PATH_SIZE];
    int descriptor = create(path, "?");
    CHECK(file_open(&demo, "models/demo-bonsai.gguf", true, &(Error){""}));
    CHECK(pwrite(descriptor, file_view(&demo, 0, demo.size, &(Error){""}), demo.size, 0) ==
          (ssize_t)demo.size);
    bitrun_options options = BITRUN_DEFAULTS;
    bitrun_model *plain = bitrun_open(path, &options, NULL);
    options.hash_file = 1;
    bitrun_model *hashed = bitrun_open(path, &options, NULL);
    CHECK(bitrun_check_file(plain, NULL) == 0);
    backdate(descriptor);
    CHECK(bitrun_check_file(plain, NULL) == -1 && bitrun_check_file(hashed, NULL) == 0);
    CHECK(pwrite(descriptor, "other weights", 13, 400000) == 13);
    CHECK(bitrun_check_file(hashed, NULL) == -1);
    bitrun_close(plain);
    bitrun_close(hashed);
    file_close(&demo);
    close(descriptor);
    remove(path);
}

static void a_mapped_file_never_becomes_the_input(void) {
    int input = dup(STDIN_FILENO);
    close(STDIN_FILENO);
    File file;
    CHECK(file_open(&file, "LICENSE", true, &(Error){""}) && file.descriptor > STDERR_FILENO);
    CHECK(read(STDIN_FILENO, &(char){0}, 1) < 0);
    file_close(&file);
    dup2(input, STDIN_FILENO);
    close(input);
}

static void renaming_over_a_mapped_file_is_harmless(void) {
    char path[PATH_SIZE], newer[PATH_SIZE];
    close(create(path, "weights"));
    close(create(newer, "newer weights"));
    File file;
    Error error;
    if (CHECK(file_open(&file, path, true, &error) && replace_file(newer, path)))
        CHECK(file_unchanged(&file, &error) &&
              memcmp(file_view(&file, 0, 7, &error), "weights", 7) == 0);
    file_close(&file);
    remove(path);
}

// The file is sparse. A 32-bit program could not hold it whole.
static void views_show_any_part_of_a_large_file(void) {
    const uint64_t offsets[] = {0, 4097, MAP_UNIT - 3, (5ULL << 30) + 12345};
    char path[PATH_SIZE];
    int descriptor = create(path, "?");
    for (size_t i = 0; i < COUNT(offsets); i++)
        CHECK(pwrite(descriptor, &offsets[i], 8, (off_t)offsets[i]) == 8);
    for (int map = 0; map < 2; map++) {
        File file;
        Error error;
        const uint8_t *views[COUNT(offsets)];
        CHECK(file_open(&file, path, map, &error));
        for (size_t i = 0; i < COUNT(offsets); i++)
            views[i] = file_view(&file, offsets[i], 8, &error);
        CHECK(map || !file_view(&file, file.size - 4, 8, &error));
        file_release(&file, views[1]);
        file_detach(&file);
        for (size_t i = 0; i < COUNT(offsets); i++)
            CHECK(i == 1 || (views[i] && memcmp(views[i], &offsets[i], 8) == 0));
        file_close(&file);
    }
    close(descriptor);
    remove(path);
}

int main(void) {
    RUN(this_build_has_ieee_arithmetic);
    RUN(another_rounding_mode_is_noticed);
    RUN(flushing_to_zero_is_noticed);
    RUN(a_change_under_a_mapping_is_noticed);
    RUN(a_file_that_remembers_its_bytes_outlives_a_touch);
    RUN(a_model_knows_whether_its_file_has_changed);
    RUN(a_mapped_file_never_becomes_the_input);
    RUN(views_show_any_part_of_a_large_file);
    RUN(renaming_over_a_mapped_file_is_harmless);
    return failed_tests > 0;
}
