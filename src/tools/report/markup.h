/* Writing HTML and XML, with all text escaped. */
#ifndef MUSTER_TOOLS_REPORT_MARKUP_H
#define MUSTER_TOOLS_REPORT_MARKUP_H

#include <stdbool.h>
#include <stdio.h>

#include "muster.h"
#include "tools/judge/three_digits.h"

struct markup {
    FILE *stream;
    bool out_of_memory; /* so something is missing from it */
};

/*
 * As fprintf, but every %s is escaped, for an element or a quoted attribute. What is not valid
 * UTF-8, what XML forbids, and what would reorder the text around it become U+FFFD.
 * Knows only a plain %s, %d, %zu, %%, and %f and %g with a precision.
 */
void markup_print(struct markup *out, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* As calloc, but never NULL for a count of 0, and a failure is noted. */
void *markup_allocate(struct markup *out, size_t count, size_t size);

muster_status markup_finish(const struct markup *out, muster_error *error);

#endif
