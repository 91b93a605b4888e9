// Processes on POSIX systems.
#define _GNU_SOURCE // fdopen, sigaction
#include "os.h"

#ifndef _WIN32
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#if defined(__APPLE__)
#include <mach-o/dyld.h>
#elif defined(__FreeBSD__)
#include <sys/auxv.h>
#endif

#ifdef __linux__
// Finds the file that this code is mapped from. /proc/self/exe would name the loader if that has
// started the program, as it does in the Play Store's Termux.
static void find_own_mapping(char path[MAX_PATH_BYTES]) {
    FILE *maps = fopen("/proc/self/maps", "r");
    if (!maps)
        return;
    uintptr_t code = (uintptr_t)find_own_mapping;
    char line[MAX_PATH_BYTES]; // START-END PERMISSIONS OFFSET DEVICE INODE PATH
    while (fgets(line, sizeof line, maps)) {
        char *dash, *file = strchr(line, '/');
        if (file && strtoull(line, &dash, 16) <= code && code < strtoull(dash + 1, NULL, 16))
            snprintf(path, MAX_PATH_BYTES, "%.*s", (int)strcspn(file, "\n"), file);
    }
    fclose(maps);
}
#endif

bool program_path(char path[MAX_PATH_BYTES]) {
    char link[MAX_PATH_BYTES] = "/proc/self/exe";
#if defined(__linux__)
    find_own_mapping(link);
#elif defined(__APPLE__)
    _NSGetExecutablePath(link, &(uint32_t){sizeof link});
#elif defined(__FreeBSD__)
    elf_aux_info(AT_EXECPATH, link, sizeof link);
#endif
    return resolve_path(link, path);
}

bool read_environment(const char *name, char value[MAX_PATH_BYTES]) {
    const char *found = getenv(name);
    return found && *found && snprintf(value, MAX_PATH_BYTES, "%s", found) < MAX_PATH_BYTES;
}

void sleep_seconds(double seconds) {
    poll(NULL, 0, (int)(seconds * 1000));
}

// ---- Ending

static void (*_Atomic undos[2])(void);

static void undo_all(void) {
    for (size_t i = 0; i < COUNT(undos) && undos[i]; i++)
        undos[i]();
}

// The program still ends by the signal, which is how a shell knows to stop its script.
static void on_termination(int number) {
    undo_all();
    signal(number, SIG_DFL);
    raise(number);
}

void undo_at_exit(void (*undo)(void)) {
    static const int signals[] = {SIGINT,  SIGTERM, SIGHUP,  SIGQUIT, SIGPIPE, SIGALRM, SIGUSR1,
                                  SIGUSR2, SIGXCPU, SIGXFSZ, SIGABRT, SIGSEGV, SIGILL,  SIGFPE};
    if (undos[0] == undo || undos[1] == undo)
        return;
    undos[undos[0] != NULL] = undo;
    atexit(undo);
    for (size_t i = 0; i < COUNT(signals); i++) {
        struct sigaction old;
        if (sigaction(signals[i], NULL, &old) == 0 && old.sa_handler == SIG_DFL)
            sigaction(signals[i], &(struct sigaction){.sa_handler = on_termination}, NULL);
    }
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
    undo_all();
    ssize_t written = write(STDERR_FILENO, lost_mapping_line.data, lost_mapping_line.size);
    (void)written;
    _exit(EXIT_FAILURE);
}

void catch_lost_mapping(const char *line) {
    lost_mapping_line = text_of(line);
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO},
              NULL);
}

// ---- Another program

// Returns the end to read from, or -1.
static int pipe_holding(Text text) {
    int ends[2];
    if (pipe(ends) != 0)
        return -1;
    bool is_written = write(ends[1], text.data, text.size) == (ssize_t)text.size;
    close(ends[1]);
    if (!is_written)
        close(ends[0]);
    return is_written ? ends[0] : -1;
}

static bool start_reading_from(int input, Child *child, const char *const *arguments) {
    int ends[2];
    if (pipe(ends) != 0)
        return false;
    child->output = fdopen(ends[0], "rb");
    child->id = child->output ? fork() : -1;
    if (child->id == 0) {
        close(ends[0]);
        dup2(input, STDIN_FILENO);
        dup2(ends[1], STDOUT_FILENO);
        execvp(arguments[0], (char *const *)arguments);
        _exit(CHILD_NOT_FOUND);
    }
    close(ends[1]);
    if (child->id < 0 && child->output)
        fclose(child->output);
    return child->id > 0;
}

bool child_start(Child *child, const char *const *arguments, Text input) {
    int descriptor = pipe_holding(input);
    if (descriptor < 0)
        return false;
    bool started = start_reading_from(descriptor, child, arguments);
    close(descriptor);
    return started;
}

int child_finish(Child *child) {
    int status;
    fclose(child->output);
    bool has_exited = waitpid((pid_t)child->id, &status, 0) > 0 && WIFEXITED(status);
    return has_exited ? WEXITSTATUS(status) : -1;
}
#endif
