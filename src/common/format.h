/* A macro for functions that take arguments as printf does. */
#ifndef MUSTER_COMMON_FORMAT_H
#define MUSTER_COMMON_FORMAT_H

#include <stdarg.h>
#include <stdio.h>

/* Fills an array from the function's `format` and the arguments that follow it. */
#define FORMAT_INTO(text, format)                         \
    do {                                                  \
        va_list arguments;                                \
        va_start(arguments, format);                      \
        vsnprintf(text, sizeof(text), format, arguments); \
        va_end(arguments);                                \
    } while (0)

#endif
