#include "console.h"

#include <errno.h>
#include <math.h>

#define DIM "\033[2m"
#define YELLOW "\033[33m"
#define GREEN "\033[1;32m"
#define PLAIN "\033[0m"

enum { PROGRESS_COLUMNS = 70 };

atomic_int interrupted;
static bool quiet, colour;
static bool progress_is_shown;
static bool mid_line;           // the terminal has an unfinished line, which progress would erase
static bool output_is_mid_line; // so has stdout, which may reach the terminal through a pipe

void console_start(bool be_quiet) {
    const char *no_colour = getenv("NO_COLOR");
    quiet = be_quiet;
    colour = !(no_colour && *no_colour) && takes_escape_codes(stderr);
}

bool is_quiet(void) {
    return quiet;
}

bool flush_output(Error *error) {
    if (fflush(stdout) == 0 && !ferror(stdout))
        return true;
    if (errno == EPIPE)
        exit(141); // SIGPIPE is ignored; this is how a shell would have shown it
    return FAIL(error, "cannot write the output: %s", strerror(errno));
}

bool show(Text text, Error *error) {
    end_progress();
    print_text(stdout, text);
    if (text.size > 0) {
        output_is_mid_line = text.data[text.size - 1] != '\n';
        mid_line = output_is_mid_line && is_terminal(stdout);
    }
    return flush_output(error);
}

// A line that wrapped could not be erased.
static int progress_columns(void) {
    int columns = terminal_size(stderr).columns;
    return columns > 0 ? MIN(columns - 1, PROGRESS_COLUMNS) : PROGRESS_COLUMNS;
}

void end_progress(void) {
    if (progress_is_shown)
        fprintf(stderr, "\r%*s\r", progress_columns(), "");
    progress_is_shown = false;
}

static void show_in_style(const char *style, Text text, const char *end) {
    end_progress();
    fputs(colour ? style : "", stderr);
    print_text(stderr, text);
    fprintf(stderr, "%s%s", colour ? PLAIN : "", end);
    fflush(stderr);
}

void show_dimmed(Text text) {
    show_in_style(DIM, text, "");
    if (text.size > 0)
        mid_line = text.data[text.size - 1] != '\n' && is_terminal(stderr);
}

void end_line(void) {
    if (mid_line)
        fputc('\n', stderr);
    mid_line = output_is_mid_line = false;
}

static void write_note(const char *style, const char *format, va_list arguments) {
    char line[1024];
    vsnprintf(line, sizeof line, format, arguments);
    show_in_style(style, text_of(line), "\n");
}

const char *input_mark(void) {
    return colour ? GREEN "> " PLAIN : "> ";
}

void note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (!quiet)
        write_note(DIM, format, arguments);
    va_end(arguments);
}

void warn(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_note(YELLOW, format, arguments);
    va_end(arguments);
}

void note_progress(bool milestone, const char *format, ...) {
    bool terminal = is_terminal(stderr);
    if (quiet || !(terminal || milestone))
        return;
    char line[PROGRESS_COLUMNS + 1];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, progress_columns() + 1, format, arguments);
    va_end(arguments);
    show_in_style(DIM, text_of(line), terminal ? "" : "\n");
    progress_is_shown = terminal;
}

// In the first second the weights may still be paged in, which would spoil the estimate.
void show_progress(const char *job_name, double done) {
    static double began, due;
    double now = clock_seconds();
    if (done == 0) {
        began = now;
        due = now + 1;
        return;
    }
    if (done == 1)
        end_progress();
    double total = (now - began) / done;
    if (done == 1 || now < due || total < 2 || mid_line || output_is_mid_line)
        return;
    due = now + 0.2;
    long left = lround(ceil(total * (1 - done)));
    note_progress(false, "%s: %d%%, %ld:%02ld left", job_name, (int)(100 * done), left / 60,
                  left % 60);
}

static int report_progress(void *job_name, double done) {
    show_progress(job_name, done);
    return interrupted;
}

bitrun_options with_progress(bitrun_options options, const char *job_name) {
    options.progress = report_progress;
    options.progress_user = (void *)job_name;
    return options;
}

int trained_context(const bitrun_model *model) {
    return (int)bitrun_model_number(model, "context_length");
}

void warn_of_model(const bitrun_model *model, const char *path, const char *selftest) {
    const char *paging = bitrun_model_info(model, "memory_warning");
    const char *faulty = bitrun_model_info(model, "faulty_kernels");
    const char *missing = bitrun_model_info(model, "missing_kernels");
    const char *draft = bitrun_model_info(model, "draft_warning");
    if (draft)
        warn("warning: %s", draft);
    if (paging)
        warn("warning: %s: %s", path, paging);
    if (faulty)
        warn("warning: the %s kernels compute wrongly here, so %s is used; please report what %s "
             "prints",
             faulty, bitrun_model_info(model, "kernels"), selftest);
    if (missing)
        warn("warning: this CPU could run the faster %s kernels, but the compiler could not build "
             "them; see docs/porting.md",
             missing);
}

void warn_of_long_context(const bitrun_model *model, int size) {
    if (size > trained_context(model))
        warn("warning: the model was trained for %d tokens, and writes badly past them",
             trained_context(model));
}

// ---- The int8 KV cache, and other ways to save memory

const char *describe_cache(const bitrun_options *options) {
    bool has_int8_values = options->cache_type_v == BITRUN_CACHE_INT8;
    if (options->cache_type_k == BITRUN_CACHE_INT8)
        return has_int8_values ? "int8 keys and values" : "int8 keys";
    return has_int8_values ? "int8 values" : NULL;
}

bool add_flag_hint(Error *error) {
    static const char *const hints[] = {
        [BITRUN_REMEDY_FULL_HEAD] = "; --full-head needs none",
        [BITRUN_REMEDY_INT8_CACHE] = " (" INT8_FLAGS ")",
    };
    Error cause = *error;
    size_t remedy = (size_t)bitrun_error_remedy(&cause);
    if (remedy > 0 && remedy < COUNT(hints))
        set_error_as(bitrun_error_kind(&cause), error, "%s%s", cause.message, hints[remedy]);
    return false;
}

// Unlike an error, a warning or a line of --info has no bitrun_error_remedy, so this looks at how
// its text ends.
const char *int8_flags_after(const char *line) {
    const char *words = strstr(line, "an int8 KV cache");
    return words && strcmp(words, "an int8 KV cache") == 0 ? " (" INT8_FLAGS ")" : "";
}
