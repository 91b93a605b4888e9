// What the command line leaves behind when a signal ends it. Each case runs in a child process.
#define _GNU_SOURCE // mkstemp, truncate
#include "apps/cli/replace.h"
#include "apps/common/os/os.h"
#include "base/file.h"
#include "tests/helpers/test.h"

#ifdef _WIN32
int main(void) {
    skip("they need fork and signals");
    report("files_tests");
    return 0;
}
#else
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 8, FILE_BYTES = 1 << 17 };

static char target[MAX_PATH_BYTES], part[MAX_PATH_BYTES + 8];
static char mapped[MAX_PATH_BYTES], errors[MAX_PATH_BYTES];

static void make_temporary(char *path) {
    const char *folder = getenv("TMPDIR");
    snprintf(path, MAX_PATH_BYTES, "%s/bitrun-XXXXXX", folder ? folder : "/tmp");
    close(mkstemp(path));
}

// Returns the child's status, as wait gives it.
static int in_child(void (*work)(int), int argument) {
    int status = 0;
    pid_t child = fork();
    if (child == 0) {
        work(argument);
        _exit(0);
    }
    CHECK(child > 0 && waitpid(child, &status, 0) == child);
    return status;
}

static bool write_and_raise(FILE *file, const void *number, Error *error) {
    (void)error;
    fputs("new", file);
    fflush(file);
    return raise(*(const int *)number) == 0;
}

static void replace_target(bool (*write)(FILE *, const void *, Error *), const void *user) {
    replace_whole(target, (Replacement){".part", .write = write, .user = user}, &(Error){""});
}

static bool target_is_new(void) {
    struct stat status;
    return stat(target, &status) == 0 && status.st_size == 3;
}

static void be_killed_while_writing(int number) {
    signal(number, SIG_DFL);
    replace_target(write_and_raise, &number);
}

static void be_killed_after_writing(int number) {
    signal(number, SIG_DFL);
    replace_target(write_and_raise, &(int){0});
    raise(number);
}

static void ignore_the_signal(int number) {
    signal(number, SIG_IGN);
    replace_target(write_and_raise, &number);
}

static void a_signal_removes_only_an_unfinished_file(void) {
    const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
    for (size_t i = 0; i < COUNT(signals); i++) {
        int status = in_child(be_killed_while_writing, signals[i]);
        CHECK(WIFSIGNALED(status) && WTERMSIG(status) == signals[i]);
        CHECKF(access(part, F_OK) != 0 && !target_is_new(), "signal %d left a file", signals[i]);
    }
    int status = in_child(be_killed_after_writing, SIGINT);
    CHECK(WIFSIGNALED(status) && target_is_new());
}

static void an_ignored_signal_stays_ignored(void) {
    remove(target);
    CHECK(in_child(ignore_the_signal, SIGHUP) == 0);
    CHECK(target_is_new());
}

static atomic_int threads_ready;

static void *read_last_byte(void *view) {
    threads_ready++;
    while (threads_ready < THREADS)
        cpu_yield();
    return ((const volatile uint8_t *)view)[FILE_BYTES - 1] ? view : NULL;
}

static bool read_on_many_threads(FILE *unused, const void *view, Error *error) {
    (void)unused, (void)error;
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, read_last_byte, (void *)view);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    return true;
}

static void read_a_cut_file(int unused) {
    (void)unused;
    File file;
    if (!freopen(errors, "w", stderr) || truncate(mapped, FILE_BYTES) != 0 ||
        !file_open(&file, mapped, true, &(Error){""}))
        return;
    const uint8_t *view = file_view(&file, 0, file.size, &(Error){""});
    if (!view || truncate(mapped, 1) != 0)
        return;
    catch_lost_mapping("lost\n");
    replace_target(read_on_many_threads, view);
}

static void a_cut_file_gives_one_line_from_any_number_of_threads(void) {
    int status = in_child(read_a_cut_file, 0);
    CHECK(WIFEXITED(status) && WEXITSTATUS(status) == 1);
    CHECK(access(part, F_OK) != 0);
    char text[64] = "";
    FILE *file = fopen(errors, "r");
    if (!CHECK(file != NULL))
        return;
    CHECKF(fread(text, 1, sizeof text - 1, file) == 5 && strcmp(text, "lost\n") == 0, "%s", text);
    fclose(file);
}

int main(void) {
    char *const paths[] = {target, mapped, errors};
    for (size_t i = 0; i < COUNT(paths); i++)
        make_temporary(paths[i]);
    snprintf(part, sizeof part, "%s.part", target);
    RUN(a_signal_removes_only_an_unfinished_file);
    RUN(an_ignored_signal_stays_ignored);
    RUN(a_cut_file_gives_one_line_from_any_number_of_threads);
    for (size_t i = 0; i < COUNT(paths); i++)
        remove(paths[i]);
    return failed_tests > 0;
}
#endif
