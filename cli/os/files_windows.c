// files.h on Windows.
#include "files.h"

#ifdef _WIN32
#include "base/platform.h"

#include <io.h>
#include <stdatomic.h>
#include <windows.h>

static FileId id_of(HANDLE handle) {
    BY_HANDLE_FILE_INFORMATION info;
    if (GetFileType(handle) != FILE_TYPE_DISK || !GetFileInformationByHandle(handle, &info))
        return (FileId){0};
    uint64_t number = (uint64_t)info.nFileIndexHigh << 32 | info.nFileIndexLow;
    return (FileId){number != 0, info.dwVolumeSerialNumber, number}; // some network drives give 0
}

// Opening a named pipe would use up its connection, so devices are left alone.
FileId id_of_path(const char *path) {
    wchar_t wide[MAX_PATH_BYTES];
    if (!path || is_special_file(path) ||
        !MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, MAX_PATH_BYTES))
        return (FileId){0};
    DWORD sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
    HANDLE handle = CreateFileW(wide, 0, sharing, NULL, OPEN_EXISTING, 0, NULL);
    if (handle == INVALID_HANDLE_VALUE)
        return (FileId){0};
    FileId id = id_of(handle);
    CloseHandle(handle);
    return id;
}

FileId id_of_stream(FILE *stream) {
    return id_of((HANDLE)_get_osfhandle(_fileno(stream)));
}

static char unfinished[MAX_PATH_BYTES];
static atomic_int unfinished_descriptor = -1;

// An open file cannot be removed.
static void remove_unfinished(void) {
    int descriptor = atomic_exchange(&unfinished_descriptor, -1);
    if (descriptor < 0)
        return;
    _close(descriptor);
    remove_file(unfinished);
}

// The default handler runs next, and ends the program.
static BOOL WINAPI on_termination(DWORD event) {
    (void)event;
    remove_unfinished();
    return FALSE;
}

FILE *open_unfinished(const char *path) {
    snprintf(unfinished, sizeof unfinished, "%s", path);
    SetConsoleCtrlHandler(on_termination, TRUE);
    FILE *file = stream_open(path, "wb");
    unfinished_descriptor = file ? _fileno(file) : -1;
    return file;
}

void forget_unfinished(void) {
    unfinished_descriptor = -1;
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
    remove_unfinished();
    _write(_fileno(stderr), lost_mapping_line, (unsigned)strlen(lost_mapping_line));
    _exit(EXIT_FAILURE);
}

void catch_lost_mapping(const char *line) {
    lost_mapping_line = line;
    AddVectoredExceptionHandler(0, on_exception);
}
#endif
