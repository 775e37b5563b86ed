/* Reporting a failure: a status, and a message that is written where the cause is known. */
#ifndef MUSTER_COMMON_ERROR_H
#define MUSTER_COMMON_ERROR_H

#include <errno.h>
#include <stdbool.h>

#include "muster.h"

#ifdef __cplusplus
extern "C" {
#endif

/*
 * All three accept a NULL error. error_format_errno appends the text of errno, and the resource
 * limit that may have caused it. error_format_memory appends the limits on host memory.
 */
void error_format(muster_error *error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void error_format_errno(muster_error *error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void error_format_memory(muster_error *error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Whether an errno says that memory or descriptors have run out. */
bool error_is_shortage(int cause);

/* The status of FAIL_FILE, from errno. */
static inline muster_status error_file_status(void)
{
    return error_is_shortage(errno) ? MUSTER_SYSTEM : MUSTER_INVALID;
}

/* Text that names the limits behind such an errno, to append to a message. It may be empty. */
muster_error error_limits(int cause);
muster_error error_thread_limits(void);

/* Like sprintf, but returns the text as a value. */
muster_error phrase(const char *format, ...) __attribute__((format(printf, 1, 2)));

#ifdef __cplusplus
}
#endif

/* Macros, so that compilers and analysers see which status a failing path returns. */
#define FAIL(error, status, ...) (error_format(error, __VA_ARGS__), (status))
#define FAIL_ERRNO(error, ...) (error_format_errno(error, __VA_ARGS__), MUSTER_SYSTEM)
#define FAIL_MEMORY(error, ...) (error_format_memory(error, __VA_ARGS__), MUSTER_NO_MEMORY)

/* For a file that the user has named: the name is at fault, unless a resource has run out. */
#define FAIL_FILE(error, ...) (error_format_errno(error, __VA_ARGS__), error_file_status())

/*
 * The prefix of an error that one rank has forwarded to the other ranks. It is part of the flight
 * record's format, so it must never change.
 */
#define REMOTE_ERROR_TAG "rank %d: "

/* The rank in the REMOTE_ERROR_TAG that a text begins with, or -1. */
int error_remote_rank(const char *text);

/* Returns a failure to the caller. Only for functions that have nothing to clean up. */
#define TRY(call)                            \
    do {                                     \
        const muster_status tried_ = (call); \
        if (tried_ != MUSTER_OK)             \
            return tried_;                   \
    } while (0)

#endif
