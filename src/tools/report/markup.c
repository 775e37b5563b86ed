/* Writing HTML and XML so that text stays text. */
#include "tools/report/markup.h"

#include <assert.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "formats/text_format.h"

/* Of valid UTF-8. Returns the character's length. */
static size_t decode(const unsigned char *text, uint32_t *code)
{
    const size_t length = *text < 0x80 ? 1 : *text < 0xe0 ? 2 : *text < 0xf0 ? 3 : 4;
    *code = length == 1 ? *text : *text & (0x7fU >> length);
    for (size_t i = 1; i < length; i++)
        *code = *code << 6 | (text[i] & 0x3fU);
    return length;
}

/* NULL for a character that may stand for itself. */
static const char *escape_for(uint32_t code)
{
    /* In an XML attribute, a bare tab or line end would be read as a space. */
    static const char *const entities[128] = {
        ['&'] = "&amp;",  ['<'] = "&lt;",  ['>'] = "&gt;",   ['"'] = "&quot;",
        ['\''] = "&#39;", ['\t'] = "&#9;", ['\n'] = "&#10;",
    };
    if (code < 128 && entities[code])
        return entities[code];
    const bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
    const bool reorders = (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    return control || reorders || code == 0xfffe || code == 0xffff ? "\xef\xbf\xbd" : NULL;
}

static void print_escaped(struct markup *out, const char *text)
{
    char *valid = text_format_utf8(text);
    out->out_of_memory |= !valid;
    for (const char *at = valid; at && *at;) {
        uint32_t code = 0;
        const size_t length = decode((const unsigned char *)at, &code);
        const char *other = escape_for(code);
        fwrite(other ? other : at, 1, other ? strlen(other) : length, out->stream);
        at += length;
    }
    free(valid);
}

void markup_print(struct markup *out, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    for (const char *at; (at = strchr(format, '%'));) {
        fwrite(format, 1, (size_t)(at - format), out->stream);
        format = at + 2 + strspn(at + 1, ".0123456789z");
        char conversion[8];
        snprintf(conversion, sizeof conversion, "%.*s", (int)(format - at), at);
        const char letter = format[-1];
        assert(strchr("sdufg%", letter));
        if (letter == 's')
            print_escaped(out, va_arg(arguments, const char *));
        else if (letter == 'd')
            fprintf(out->stream, "%d", va_arg(arguments, int));
        else if (letter == 'u')
            fprintf(out->stream, "%zu", va_arg(arguments, size_t));
        else if (letter == '%')
            fputc('%', out->stream);
        else
            fprintf(out->stream, conversion, va_arg(arguments, double));
    }
    fputs(format, out->stream);
    va_end(arguments);
}

void *markup_allocate(struct markup *out, size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    out->out_of_memory |= !memory;
    return memory;
}

muster_status markup_finish(const struct markup *out, muster_error *error)
{
    return out->out_of_memory ? FAIL(error, MUSTER_NO_MEMORY, "out of host memory") : MUSTER_OK;
}
