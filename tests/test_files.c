// What the command line leaves behind when a signal ends it. Each case runs in a child process.
#define _GNU_SOURCE // mkstemp, truncate
#include "base/platform.h"
#include "cli/os/files.h"
#include "test.h"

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
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 8, FILE_BYTES = 1 << 17 };

static char part[MAX_PATH_BYTES], mapped[MAX_PATH_BYTES], errors[MAX_PATH_BYTES];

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

static void be_killed_while_writing(int number) {
    signal(number, SIG_DFL);
    open_unfinished(part);
    raise(number);
}

static void be_killed_after_writing(int number) {
    signal(number, SIG_DFL);
    open_unfinished(part);
    forget_unfinished();
    raise(number);
}

static void ignore_the_signal(int number) {
    signal(number, SIG_IGN);
    open_unfinished(part);
    raise(number);
}

static void a_signal_removes_only_an_unfinished_file(void) {
    const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
    for (size_t i = 0; i < COUNT(signals); i++) {
        int status = in_child(be_killed_while_writing, signals[i]);
        CHECK(WIFSIGNALED(status) && WTERMSIG(status) == signals[i]);
        CHECKF(access(part, F_OK) != 0, "signal %d left the file", signals[i]);
    }
    int status = in_child(be_killed_after_writing, SIGINT);
    CHECK(WIFSIGNALED(status) && access(part, F_OK) == 0);
}

static void an_ignored_signal_stays_ignored(void) {
    CHECK(in_child(ignore_the_signal, SIGHUP) == 0);
    CHECK(access(part, F_OK) == 0);
}

static atomic_int threads_ready;

static void *read_last_byte(void *file) {
    threads_ready++;
    while (threads_ready < THREADS)
        cpu_yield();
    const volatile uint8_t *data = ((File *)file)->data;
    return data[FILE_BYTES - 1] ? file : NULL;
}

static void read_a_cut_file(int unused) {
    (void)unused;
    File file;
    pthread_t threads[THREADS];
    if (!freopen(errors, "w", stderr) || truncate(mapped, FILE_BYTES) != 0 ||
        !file_open(&file, mapped, true, &(Error){""}) || truncate(mapped, 1) != 0)
        return;
    catch_lost_mapping("lost\n");
    open_unfinished(part);
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, read_last_byte, &file);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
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
    char *const paths[] = {part, mapped, errors};
    for (size_t i = 0; i < COUNT(paths); i++)
        make_temporary(paths[i]);
    RUN(a_signal_removes_only_an_unfinished_file);
    RUN(an_ignored_signal_stays_ignored);
    RUN(a_cut_file_gives_one_line_from_any_number_of_threads);
    for (size_t i = 0; i < COUNT(paths); i++)
        remove(paths[i]);
    return failed_tests > 0;
}
#endif
