/* Reading values as people type them. An error names the option or variable, and the reason. */
#ifndef MUSTER_COMMON_PARSE_H
#define MUSTER_COMMON_PARSE_H

#include <stdbool.h>
#include <stdint.h>

#include "muster.h"

/* In each function, `name` is the user's name for the value, and a bad value is MUSTER_INVALID. */

muster_status parse_integer(const char *name, const char *text, int64_t low, int64_t high,
                            int64_t *value, muster_error *error);

muster_status parse_number(const char *name, const char *text, double low, double high,
                           double *value, muster_error *error);

/* From `low` to `high` percent, with or without the sign. It gives 5% as 0.05. */
muster_status parse_percent(const char *name, const char *text, double low, double high,
                            double *fraction, muster_error *error);

/* Bytes, with K, M or G (powers of 1024) in either case, fractions, and a trailing B or iB. */
muster_status parse_size(const char *name, const char *text, uint64_t *bytes, muster_error *error);

/* 0 or 1. */
muster_status parse_switch(const char *name, const char *text, bool *on, muster_error *error);

/* One of `count` words, in either case. */
muster_status parse_choice(const char *name, const char *text, const char *const *choices,
                           int count, int *index, muster_error *error);

/* Digits in `base`, hexadecimal after 0x, or binary after 0b unless `base` is 16; else false. */
bool parse_digits(const char *text, int base, uint64_t *value);

/* Fails with a message that says what is `wanted` in place of `text`. */
muster_status parse_invalid(const char *name, const char *text, const char *wanted,
                            muster_error *error);

/* The variable's value; NULL when it is unset or empty. */
const char *parse_environment(const char *name);

#endif
