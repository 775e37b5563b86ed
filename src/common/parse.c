/* Reading values as people type them. Space around a value is ignored; nothing else is. */
#include "common/parse.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/error.h"

enum { QUOTED_LENGTH = 40 };

static const char *skip_space(const char *text)
{
    return text + strspn(text, " \t\r\n");
}

static bool at_end(const char *text)
{
    return *skip_space(text) == '\0';
}

static bool is_word(const char *text, const char *word)
{
    const size_t length = strlen(word);
    return strncasecmp(text, word, length) == 0 && at_end(text + length);
}

/* Quotes the text shortened and without control characters, so that the error is one line. */
muster_status parse_invalid(const char *name, const char *text, const char *wanted,
                            muster_error *error)
{
    char quoted[QUOTED_LENGTH + 1];
    snprintf(quoted, sizeof quoted, "%.*s", QUOTED_LENGTH, text);
    for (char *letter = quoted; *letter; letter++)
        if (iscntrl((unsigned char)*letter))
            *letter = '?';
    return FAIL(error, MUSTER_INVALID, "%s must be %s, not '%s%s'", name, wanted, quoted,
                strlen(text) > QUOTED_LENGTH ? "..." : "");
}

/* Like strtold, but without "inf", "nan" and hexadecimal. Returns the rest, or NULL. */
static const char *read_decimal(const char *text, long double *value)
{
    const char *start = skip_space(text);
    char *rest = NULL;
    errno = 0;
    *value = strtold(start, &rest);
    if (rest == start || errno != 0 || rest > start + strspn(start, "0123456789.eE+-"))
        return NULL;
    return rest;
}

muster_status parse_integer(const char *name, const char *text, int64_t low, int64_t high,
                            int64_t *value, muster_error *error)
{
    /* Never octal: people who type 010 mean ten. */
    const int base = strncasecmp(skip_space(text), "0x", 2) == 0 ? 16 : 10;
    char *rest = NULL;
    errno = 0;
    const int64_t number = strtoll(text, &rest, base);
    if (rest == text || errno != 0 || !at_end(rest) || number < low || number > high)
        return parse_invalid(name, text,
                             phrase("a whole number from %" PRId64 " to %" PRId64, low, high).text,
                             error);
    *value = number;
    return MUSTER_OK;
}

bool parse_digits(const char *text, int base, uint64_t *value)
{
    const char *start = skip_space(text);
    if (strncasecmp(start, "0x", 2) == 0) {
        base = 16;
        start += 2;
    } else if (base != 16 && strncasecmp(start, "0b", 2) == 0) {
        base = 2;
        start += 2;
    }
    const char *digits = base == 2 ? "01" : "0123456789";
    const size_t length = strspn(start, base == 16 ? "0123456789abcdefABCDEF" : digits);
    errno = 0;
    *value = strtoull(start, NULL, base);
    return length > 0 && at_end(start + length) && errno == 0;
}

muster_status parse_number(const char *name, const char *text, double low, double high,
                           double *value, muster_error *error)
{
    long double number = 0;
    const char *rest = read_decimal(text, &number);
    if (!rest || !at_end(rest) || (double)number < low || (double)number > high)
        return parse_invalid(name, text, phrase("a number from %.15g to %.15g", low, high).text,
                             error);
    *value = (double)number;
    return MUSTER_OK;
}

/* The bytes in a unit such as "k", "MB" or "GiB"; 0 if it is none. */
static uint64_t read_unit(const char *text)
{
    if (at_end(text) || is_word(text, "B"))
        return 1;
    static const char prefixes[] = "KMG";
    const char *prefix = strchr(prefixes, toupper((unsigned char)*text));
    if (!prefix || !(at_end(text + 1) || is_word(text + 1, "B") || is_word(text + 1, "iB")))
        return 0;
    return UINT64_C(1024) << (10 * (prefix - prefixes));
}

muster_status parse_size(const char *name, const char *text, uint64_t *bytes, muster_error *error)
{
    long double number = 0;
    const char *rest = read_decimal(text, &number);
    const uint64_t unit = rest ? read_unit(skip_space(rest)) : 0;
    if (unit == 0 || number < 0)
        return parse_invalid(name, text, "a size such as 4096, 8K, 1.5M or 2GiB", error);

    const long double exact = number * (long double)unit;
    if (exact >= 0x1p63L)
        return parse_invalid(name, text, "less than 2^63 bytes", error);
    /* A fraction without a unit most likely lost its unit. */
    const uint64_t whole = (uint64_t)exact;
    if (unit == 1 && (long double)whole != exact)
        return parse_invalid(name, text, "a whole number of bytes, or end in K, M or G", error);
    *bytes = whole;
    return MUSTER_OK;
}

muster_status parse_switch(const char *name, const char *text, bool *on, muster_error *error)
{
    static const char *const words[] = {"0", "1"};
    int index = 0;
    TRY(parse_choice(name, text, words, 2, &index, error));
    *on = index == 1;
    return MUSTER_OK;
}

muster_status parse_choice(const char *name, const char *text, const char *const *choices,
                           int count, int *index, muster_error *error)
{
    char wanted[256] = "";
    for (int i = 0; i < count; i++) {
        if (is_word(skip_space(text), choices[i])) {
            *index = i;
            return MUSTER_OK;
        }
        const size_t used = strlen(wanted);
        const char *separator = i == count - 1 ? " or " : ", ";
        snprintf(wanted + used, sizeof wanted - used, "%s%s", i ? separator : "", choices[i]);
    }
    return parse_invalid(name, text, wanted, error);
}

const char *parse_environment(const char *name)
{
    const char *text = getenv(name);
    return text && *text ? text : NULL;
}

muster_status parse_percent(const char *name, const char *text, double low, double high,
                            double *fraction, muster_error *error)
{
    const size_t length = strlen(text);
    const muster_error number =
        phrase("%.*s", (int)length - (length > 0 && text[length - 1] == '%'), text);
    if (parse_number(name, number.text, low, high, fraction, NULL) != MUSTER_OK)
        return parse_invalid(
            name, text, phrase("a percentage from %g to %g, such as 5 or 2.5%%", low, high).text,
            error);
    *fraction /= 100;
    return MUSTER_OK;
}
