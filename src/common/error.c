/* Reporting a failure: a status, and a message that is written where the cause is known. */
#include "common/error.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "common/format.h"

void error_format(muster_error *error, const char *format, ...)
{
    if (!error)
        return;
    /* Formats into a copy, so that a caller may quote the text that it replaces. */
    muster_error written;
    FORMAT_INTO(written.text, format);
    *error = written;
}

bool error_is_shortage(int cause)
{
    return cause == EMFILE || cause == ENFILE || cause == ENOMEM || cause == ENOBUFS;
}

/* In the units of ulimit, so that the user finds the same number there. */
static muster_error describe_limit(int resource, char option, unsigned unit)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return (muster_error){""};
    return phrase("; `ulimit -%c` is %llu", option, (unsigned long long)limit.rlim_cur / unit);
}

muster_error error_limits(int cause)
{
    if (cause == EMFILE)
        return phrase("%s, so raise it", describe_limit(RLIMIT_NOFILE, 'n', 1).text);
    if (cause == ENFILE)
        return phrase("; raise the sysctl fs.file-max");
    if (cause == ENOMEM)
        return phrase("%s%s", describe_limit(RLIMIT_AS, 'v', 1024).text,
                      describe_limit(RLIMIT_DATA, 'd', 1024).text);
    return (muster_error){""};
}

void error_format_errno(muster_error *error, const char *format, ...)
{
    const int cause = errno;
    char action[sizeof error->text];
    char reason[128];
    FORMAT_INTO(action, format);
    error_format(error, "%s: %s%s", action, strerror_r(cause, reason, sizeof reason),
                 error_limits(cause).text);
    errno = cause;
}

void error_format_memory(muster_error *error, const char *format, ...)
{
    char action[sizeof error->text];
    FORMAT_INTO(action, format);
    error_format(error, "%s%s", action, error_limits(ENOMEM).text);
}

/* The kernel and the C library give EAGAIN for each of these limits. */
muster_error error_thread_limits(void)
{
    return phrase("%s%s; the cgroup's pids.max counts threads too",
                  describe_limit(RLIMIT_NPROC, 'u', 1).text, error_limits(ENOMEM).text);
}

int error_remote_rank(const char *text)
{
    int rank = -1;
    int tag_length = 0;
    (void)sscanf(text, REMOTE_ERROR_TAG "%n", &rank, &tag_length); // NOLINT(cert-err34-c)
    return tag_length > 0 ? rank : -1;
}

muster_error phrase(const char *format, ...)
{
    muster_error words;
    FORMAT_INTO(words.text, format);
    return words;
}
