/* The lines that NCCL_DEBUG asks for. */
#ifndef MUSTER_COMMON_LOG_H
#define MUSTER_COMMON_LOG_H

#include "common/settings/settings.h"

/* One rank's log, or with a rank of -1 a process's. All zeros is a log that says nothing. */
struct log {
    enum log_level level;
    int descriptor;
    char prefix[128];
};

/* Opens NCCL_DEBUG_FILE. Without one it takes stdout; also, saying why, if it cannot be written. */
void log_open(struct log *log, const struct local_settings *settings, int rank);
void log_close(struct log *log);

/* Writes one whole line, which starts with `#`, if the level asks for it. From any thread. */
void log_line(const struct log *log, enum log_level level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Keeps a text to one line, and respells the words that the parsers of the table key on. */
void log_make_comment(char *text);

#endif
