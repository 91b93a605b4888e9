// Processes on Windows.
#include "os.h"

#ifdef _WIN32
#include "base/buffer.h"
#include "base/windows/wide.h"

#include <errno.h>
#include <fcntl.h>
#include <io.h>

bool program_path(char path[MAX_PATH_BYTES]) {
    wchar_t wide[WIDE_SIZE];
    return GetModuleFileNameW(NULL, wide, WIDE_SIZE) && narrow(path, MAX_PATH_BYTES, wide);
}

bool read_environment(const char *name, char value[MAX_PATH_BYTES]) {
    const wchar_t *found = _wgetenv(WIDE(name));
    return found && *found && narrow(value, MAX_PATH_BYTES, found);
}

void sleep_seconds(double seconds) {
    Sleep((DWORD)(seconds * 1000));
}

// ---- Ending

static void (*_Atomic undos[2])(void);

static void undo_all(void) {
    for (size_t i = 0; i < COUNT(undos) && undos[i]; i++)
        undos[i]();
}

// The default handler runs next, and ends the program.
static BOOL WINAPI on_termination(DWORD event) {
    (void)event;
    undo_all();
    return FALSE;
}

// The latest handler runs first, so this one is added once, before catch_interrupts adds its own.
void undo_at_exit(void (*undo)(void)) {
    if (undos[0] == undo || undos[1] == undo)
        return;
    if (!undos[0])
        SetConsoleCtrlHandler(on_termination, TRUE);
    undos[undos[0] != NULL] = undo;
    atexit(undo);
}

static const char *lost_mapping_line;

// Windows lets nobody cut a mapped file, but the drive that holds it can go away.
static LONG WINAPI on_exception(EXCEPTION_POINTERS *exception) {
    static atomic_flag reported = ATOMIC_FLAG_INIT;
    if (exception->ExceptionRecord->ExceptionCode != EXCEPTION_IN_PAGE_ERROR)
        return EXCEPTION_CONTINUE_SEARCH;
    // All the threads of a pass may get here. The first one reports, and ends them all.
    if (atomic_flag_test_and_set(&reported))
        Sleep(INFINITE);
    undo_all();
    _write(_fileno(stderr), lost_mapping_line, (unsigned)strlen(lost_mapping_line));
    _exit(EXIT_FAILURE);
}

void catch_lost_mapping(const char *line) {
    lost_mapping_line = line;
    AddVectoredExceptionHandler(0, on_exception);
}

// ---- Another program

static bool start_reading_from(HANDLE input, Child *child, const char *const *arguments) {
    HANDLE from, to;
    if (!CreatePipe(&from, &to, NULL, 1 << 16))
        return false;
    SetHandleInformation(to, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT);
    Buffer line = {0};
    for (; *arguments; arguments++)
        write_format(&line, "\"%s\" ", *arguments);
    STARTUPINFOW start = {sizeof start, .dwFlags = STARTF_USESTDHANDLES, .hStdInput = input,
                          .hStdOutput = to, .hStdError = GetStdHandle(STD_ERROR_HANDLE)};
    PROCESS_INFORMATION process;
    bool started = !line.failed && CreateProcessW(NULL, WIDE(written(&line).data), NULL, NULL, TRUE,
                                                  0, NULL, NULL, &start, &process);
    free(line.data);
    CloseHandle(to);
    CloseHandle(started ? process.hThread : from);
    if (!started)
        return false;
    child->id = (intptr_t)process.hProcess;
    child->output = _fdopen(_open_osfhandle((intptr_t)from, _O_RDONLY), "rb");
    return child->output != NULL;
}

bool child_start(Child *child, const char *const *arguments, Text input) {
    HANDLE from, to;
    DWORD size;
    errno = ENOENT;
    if (!CreatePipe(&from, &to, NULL, 1 << 16))
        return false;
    bool is_written = input.size == 0 || WriteFile(to, input.data, (DWORD)input.size, &size, NULL);
    CloseHandle(to);
    SetHandleInformation(from, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT);
    bool started = is_written && start_reading_from(from, child, arguments);
    CloseHandle(from);
    return started;
}

int child_finish(Child *child) {
    DWORD status = (DWORD)-1;
    fclose(child->output);
    WaitForSingleObject((HANDLE)child->id, INFINITE);
    GetExitCodeProcess((HANDLE)child->id, &status);
    CloseHandle((HANDLE)child->id);
    return (int)status;
}
#endif
