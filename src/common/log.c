/*
 * The lines that NCCL_DEBUG asks for.
 *
 * NCCL_DEBUG_FILE is overwritten by the first log of a process, and shared by its later logs. The
 * library remembers nothing between communicators, so the file does: its first line names the
 * process that began it. Every open log also holds a read lock, which keeps the processes of a job
 * that names one file for all from erasing each other's lines.
 */
#include "common/log.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/host.h"
#include "common/sizes.h"

/* False if the result does not fit. */
static bool expand_path(const char *pattern, char path[PATH_MAX])
{
    char host[HOST_NAME_SIZE];
    size_t used = 0;
    for (; *pattern && used < PATH_MAX; pattern++) {
        const int escape = pattern[0] == '%' ? pattern[1] : '\0';
        if (escape == 'h')
            used += snprintf(path + used, PATH_MAX - used, "%s", host_name(host));
        else if (escape == 'p')
            used += snprintf(path + used, PATH_MAX - used, "%d", (int)getpid());
        else
            used += snprintf(path + used, PATH_MAX - used, "%c", *pattern);
        pattern += escape == 'h' || escape == 'p' || escape == '%';
    }
    return used < PATH_MAX;
}

/* True only if another log holds a conflicting lock: a file system may have no locks at all. */
static bool is_locked_against(int file, short kind)
{
    struct flock lock = {.l_type = kind, .l_whence = SEEK_SET};
    return fcntl(file, F_OFD_SETLK, &lock) != 0 && (errno == EAGAIN || errno == EACCES);
}

static bool begin_file(int file)
{
    char mark[64];
    char found[sizeof mark];
    const int length =
        snprintf(mark, sizeof mark, "# Muster's log, begun by process %016" PRIx64 "\n",
                 host_process_hash());
    if (pread(file, found, length, 0) == length && memcmp(found, mark, length) == 0)
        return true;
    return ftruncate(file, 0) == 0 && write(file, mark, length) == length;
}

static bool share_file(int file)
{
    if (!is_locked_against(file, F_WRLCK) && !begin_file(file))
        return false;
    const uint64_t deadline = clock_now() + 2 * NS_PER_S;
    while (is_locked_against(file, F_RDLCK) && clock_now() < deadline)
        clock_sleep(NS_PER_MS);
    return true;
}

static bool is_open_as(const char *path, int descriptor)
{
    struct stat named;
    struct stat opened;
    return stat(path, &named) == 0 && fstat(descriptor, &opened) == 0 &&
           named.st_dev == opened.st_dev && named.st_ino == opened.st_ino;
}

/* Returns -1 with errno set. */
static int open_file(const char *pattern)
{
    char path[PATH_MAX];
    if (!expand_path(pattern, path)) {
        errno = ENAMETOOLONG;
        return -1;
    }
    /* /dev/stdout may stand for a file that holds the program's output. */
    for (int standard = STDOUT_FILENO; standard <= STDERR_FILENO; standard++)
        if (is_open_as(path, standard))
            return standard;
    const int file = open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, 0666);
    struct stat kind;
    if (file < 0 || (fstat(file, &kind) == 0 && !S_ISREG(kind.st_mode)) || share_file(file))
        return file;
    const int cause = errno;
    close(file);
    errno = cause;
    return -1;
}

static void move_to_file(struct log *log, const struct local_settings *settings)
{
    const int file = open_file(settings->debug_file);
    if (file >= 0) {
        log->descriptor = file;
        return;
    }
    muster_error why;
    error_format_errno(&why, "logging here, because NCCL_DEBUG_FILE=%s cannot be written",
                       settings->debug_file);
    log_line(log, log->level < LOG_WARN ? log->level : LOG_WARN, "%s", why.text);
}

void log_open(struct log *log, const struct local_settings *settings, int rank)
{
    char host[HOST_NAME_SIZE];
    *log = (struct log){.level = settings->debug, .descriptor = STDOUT_FILENO};
    const int length =
        snprintf(log->prefix, sizeof log->prefix, "%s:%d", host_name(host), (int)getpid());
    if (rank >= 0)
        snprintf(log->prefix + length, sizeof log->prefix - length, " [%d]", rank);
    if (log->level != LOG_NONE && *settings->debug_file)
        move_to_file(log, settings);
    for (const struct setting *setting = settings_table; setting->name; setting++)
        if (settings->ignored >> (setting - settings_table) & 1)
            log_line(log, LOG_WARN, "ignoring the value of %s, which takes: %s", setting->name,
                     setting->help);
}

void log_close(struct log *log)
{
    if (log->descriptor > STDERR_FILENO)
        close(log->descriptor);
    *log = (struct log){0};
}

void log_make_comment(char *text)
{
    static const char *const words[][2] = {
        {"bandwidth", "Bandwidth"}, {"FAILED", "failed"}, {"out-of-place", "out of place"},
        {"float", "Float"},         {" on ", " at "},     {"Test failure", "test failure"}};
    for (char *letter = text; *letter; letter++)
        if (iscntrl((unsigned char)*letter))
            *letter = ' ';
    for (size_t i = 0; i < COUNT_OF(words); i++)
        for (char *found = text; (found = strstr(found, words[i][0]));)
            memcpy(found, words[i][1], strlen(words[i][1]));
}

void log_line(const struct log *log, enum log_level level, const char *format, ...)
{
    static const char *const names[] = {"", "VERSION", "WARN", "INFO", "TRACE"};
    if (level == LOG_NONE || level > log->level)
        return;
    /* A write of this size to a pipe is atomic. */
    char line[PIPE_BUF];
    const int cause = errno;
    const int start = snprintf(line, sizeof line, "# %s MUSTER %s ", log->prefix, names[level]);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + start, sizeof line - start, format, arguments);
    va_end(arguments);
    log_make_comment(line);
    const size_t length = strlen(line);
    line[length] = '\n';
    while (write(log->descriptor, line, length + 1) < 0 && errno == EINTR)
        continue;
    errno = cause;
}
