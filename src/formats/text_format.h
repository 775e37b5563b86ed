/* How outside text and times are spelled in the output. */
#ifndef MUSTER_FORMATS_TEXT_FORMAT_H
#define MUSTER_FORMATS_TEXT_FORMAT_H

#include <time.h>

/* A copy from malloc, or NULL, with U+FFFD for each byte that is not part of valid UTF-8. */
char *spell_utf8(const char *text);

struct spelled_time {
    char text[32];
};

/* nccl-tests' form, in the local zone. */
#define LOCAL_TIME_FORMAT "%Y-%m-%d %H:%M:%S"
struct spelled_time spell_local_time(time_t instant);

/* RFC 3339, which means the same everywhere. */
struct spelled_time spell_utc_time(time_t instant);

#endif
