/* How outside text and times are spelled in the output. */
#ifndef MUSTER_FORMATS_TEXT_FORMAT_H
#define MUSTER_FORMATS_TEXT_FORMAT_H

#include <time.h>

/* A copy from malloc, or NULL, with U+FFFD for each byte that is not part of valid UTF-8. */
char *text_format_utf8(const char *text);

struct time_text {
    char text[32];
};

/* nccl-tests' form, in the local zone. */
#define LOCAL_TIME_FORMAT "%Y-%m-%d %H:%M:%S"
struct time_text text_format_local_time(time_t instant);

/* RFC 3339, which means the same everywhere. */
struct time_text text_format_utc_time(time_t instant);

#endif
