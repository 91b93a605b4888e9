// files.h on POSIX systems.
#define _GNU_SOURCE // fileno, sigaction
#define _FILE_OFFSET_BITS 64
#include "files.h"

#ifndef _WIN32
#include <signal.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

static FileId id_of(const struct stat *status) {
    return (FileId){S_ISREG(status->st_mode), (uint64_t)status->st_dev, (uint64_t)status->st_ino};
}

FileId id_of_path(const char *path) {
    struct stat status;
    return path && stat(path, &status) == 0 ? id_of(&status) : (FileId){0};
}

FileId id_of_stream(FILE *stream) {
    struct stat status;
    return fstat(fileno(stream), &status) == 0 ? id_of(&status) : (FileId){0};
}

static char unfinished[MAX_PATH_BYTES];
static atomic_bool has_unfinished;

static void remove_unfinished(void) {
    if (has_unfinished)
        unlink(unfinished);
}

// The program still ends by the signal, which is how a shell knows to stop its script.
static void on_termination(int number) {
    remove_unfinished();
    signal(number, SIG_DFL);
    raise(number);
}

FILE *open_unfinished(const char *path) {
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE, SIGXCPU, SIGXFSZ};
    snprintf(unfinished, sizeof unfinished, "%s", path);
    has_unfinished = true;
    for (size_t i = 0; i < COUNT(signals); i++) {
        struct sigaction old; // a signal that is ignored, as under nohup, stays so
        if (sigaction(signals[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
            sigaction(signals[i], &(struct sigaction){.sa_handler = on_termination}, NULL);
    }
    FILE *file = fopen(path, "wb");
    has_unfinished = file != NULL;
    return file;
}

void forget_unfinished(void) {
    has_unfinished = false;
}

static Text lost_mapping_line;

static void on_bus_error(int number, siginfo_t *info, void *context) {
    static atomic_flag reported = ATOMIC_FLAG_INIT;
    (void)context;
    if (info->si_code == BUS_ADRALN) { // a misaligned access is a bug, and not the file's doing
        on_termination(number);
        return;
    }
    // All the threads of a pass may get here. The first one reports, and ends them all.
    while (atomic_flag_test_and_set(&reported))
        pause();
    remove_unfinished();
    ssize_t written = write(STDERR_FILENO, lost_mapping_line.data, lost_mapping_line.size);
    (void)written;
    _exit(EXIT_FAILURE);
}

void catch_lost_mapping(const char *line) {
    lost_mapping_line = text_of(line);
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO},
              NULL);
}
#endif
