/* Formatting text: printf's arguments, and sizes in bytes. */
#ifndef MUSTER_COMMON_FORMAT_H
#define MUSTER_COMMON_FORMAT_H

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>

#include "common/sizes.h"

/* Fills an array from the function's `format` and the arguments that follow it. */
#define FORMAT_INTO(text, format)                         \
    do {                                                  \
        va_list arguments;                                \
        va_start(arguments, format);                      \
        vsnprintf(text, sizeof(text), format, arguments); \
        va_end(arguments);                                \
    } while (0)

/* Copies as much of a text as fits into an array. */
#define SET_TEXT(array, text) snprintf(array, sizeof(array), "%.*s", (int)sizeof(array) - 1, text)

struct formatted_text {
    char text[200];
};

/* "1536 KiB" if `exact`, and otherwise "1.5 MiB", with four significant digits. */
static inline struct formatted_text format_bytes(long double bytes, bool exact)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    uint64_t scale = 1;
    for (; unit + 1 < COUNT_OF(units) && bytes >= scale * KIB &&
           !(exact && (uint64_t)bytes % (scale * KIB));
         unit++)
        scale *= KIB;
    struct formatted_text result;
    snprintf(result.text, sizeof result.text, "%.*Lg %s", exact ? 20 : 4, bytes / scale,
             units[unit]);
    return result;
}

static inline struct formatted_text format_size(uint64_t bytes)
{
    return format_bytes(bytes, true);
}

#endif
