/* Writing HTML and XML, with all text escaped. */
#include "tools/report/markup.h"

#include <assert.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/sizes.h"
#include "formats/text_format.h"

/* The length of the character at the start of valid UTF-8 if the page must not have it; or 0. */
static size_t forbidden_length(const char *text)
{
    /* NOLINTBEGIN(misc-misleading-bidirectional): they are escaped, and never printed. */
    static const char *const ranges[][2] = {
        {"\x01", "\x1f"},
        {"\x7f", "\x7f"},
        {"\xc2\x80", "\xc2\x9f"},         /* more controls */
        {"\xe2\x80\xaa", "\xe2\x80\xae"}, /* U+202A to U+202E reorder text */
        {"\xe2\x81\xa6", "\xe2\x81\xa9"}, /* and so do U+2066 to U+2069 */
        {"\xef\xbf\xbe", "\xef\xbf\xbf"}, /* XML forbids U+FFFE and U+FFFF */
    };
    /* NOLINTEND(misc-misleading-bidirectional) */
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        const size_t length = strlen(ranges[i][0]);
        if (strncmp(text, ranges[i][0], length) >= 0 && strncmp(text, ranges[i][1], length) <= 0)
            return length;
    }
    return 0;
}

static void print_escaped(struct markup *out, const char *text)
{
    /* In an XML attribute, a bare tab or line end would be read as a space. */
    static const char *const entities[256] = {
        ['&'] = "&amp;",  ['<'] = "&lt;",  ['>'] = "&gt;",   ['"'] = "&quot;",
        ['\''] = "&#39;", ['\t'] = "&#9;", ['\n'] = "&#10;",
    };
    char *valid = text_format_utf8(text);
    out->out_of_memory |= !valid;
    for (const char *at = valid; at && *at;) {
        const char *entity = entities[(unsigned char)*at];
        const size_t forbidden = forbidden_length(at);
        if (entity || forbidden)
            fputs(entity ? entity : "\xef\xbf\xbd", out->stream);
        else
            fputc(*at, out->stream);
        at += forbidden ? forbidden : 1;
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
