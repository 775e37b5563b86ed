/* How outside text and times are spelled in the output. */
#include "formats/text_format.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* The length of the character at the start of a text, or 0 if it is not valid by RFC 3629. */
static size_t character_length(const unsigned char *text)
{
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    if (text[0] < 0x80)
        return 1;
    if (text[0] < 0xc0 || text[0] >= 0xf8)
        return 0;
    const size_t length = text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;
    uint32_t code = text[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3fU);
    }
    const bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code >= least[length] && code <= 0x10ffff && !surrogate ? length : 0;
}

char *text_format_utf8(const char *text)
{
    static const char replacement[] = "\xef\xbf\xbd";
    char *copy = malloc(strlen(text) * strlen(replacement) + 1);
    if (!copy)
        return NULL;
    char *end = copy;
    while (*text) {
        const size_t length = character_length((const unsigned char *)text);
        end = length ? mempcpy(end, text, length) : stpcpy(end, replacement);
        text += length ? length : 1;
    }
    *end = '\0';
    return copy;
}

struct time_text text_format_local_time(time_t instant)
{
    struct time_text formatted = {""};
    struct tm parts;
    if (localtime_r(&instant, &parts))
        strftime(formatted.text, sizeof formatted.text, LOCAL_TIME_FORMAT, &parts);
    return formatted;
}

struct time_text text_format_utc_time(time_t instant)
{
    struct time_text formatted = {""};
    struct tm parts;
    if (gmtime_r(&instant, &parts))
        strftime(formatted.text, sizeof formatted.text, "%Y-%m-%dT%H:%M:%SZ", &parts);
    return formatted;
}
