/* The lines that NCCL_DEBUG asks for. */
#ifndef MUSTER_COMMON_LOG_H
#define MUSTER_COMMON_LOG_H

#include "common/settings/settings.h"

/* The log of one rank, or of a process if the rank is -1. All zeros is a silent log. */
struct log {
    enum log_level level;
    int descriptor;
    char prefix[128];
};

/* Opens NCCL_DEBUG_FILE. Uses stdout if that is unset, or, with a warning, is not writable. */
void log_open(struct log *log, const struct local_settings *settings, int rank);
void log_close(struct log *log);

/* Writes one whole line, which starts with `#`, if the level asks for it. From any thread. */
void log_line(const struct log *log, enum log_level level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Puts a text on one line, and respells the words that parsers of the result table search for. */
void log_make_comment(char *text);

#endif
