/* One line of a log: taking off what others wrote into it, and finding a row's words. */
#include "tools/readers/log_line.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/sizes.h"

#define DIGITS "0123456789"

enum { LONGEST_TAG = 128 };

/* The length of a terminal's code, or 0. */
static size_t escape_code_length(const char *at)
{
    if (*at != '\033')
        return 0;
    size_t length = 1;
    if (at[1] == '[')
        length = 2 + strspn(at + 2, DIGITS ";:?");
    else if (at[1] == '(')
        length = 2;
    else if (at[1] == ']' || at[1] == '_')
        return 2 + strcspn(at + 2, "\a\033");
    return length + (at[length] != '\0');
}

/* The length of Open MPI's "[1,0]<stdout>:", or 0. */
static size_t tag_length(const char *at)
{
    const char *end = *at == '[' ? memchr(at, ']', strnlen(at, LONGEST_TAG)) : NULL;
    if (!end || memchr(at + 1, '[', (size_t)(end - at)) ||
        (strncmp(end, "]<stdout>:", 10) != 0 && strncmp(end, "]<stderr>:", 10) != 0))
        return 0;
    return (size_t)(end - at) + 10;
}

/* The length of MPICH's "[0] ", or 0. */
static size_t rank_length(const char *at)
{
    const size_t digits = *at == '[' ? strspn(at + 1, DIGITS) : 0;
    return digits && at[digits + 1] == ']' && at[digits + 2] == ' ' ? digits + 2 : 0;
}

void log_line_clean(char *line)
{
    char *to = line;
    for (const char *from = line; *from;) {
        const size_t code = escape_code_length(from);
        const size_t tag = tag_length(from) + rank_length(from);
        if (code) {
            from += code;
        } else if (tag || iscntrl((unsigned char)*from) || !strncmp(from, "\xc2\xa0", 2)) {
            from += tag ? tag : *from == '\xc2' ? 2 : 1;
            *to++ = ' ';
        } else {
            *to++ = *from++;
        }
    }
    *to = '\0';
}

/* Where ":PID:TID " stands in NCCL's "HOST:PID:TID [DEVICE] NCCL INFO", or NULL. */
static char *find_process(char *line, const char *marker)
{
    char *found = NULL;
    for (char *at = line; (at = strchr(at, ':')) && at < marker; at++) {
        const size_t pid = strspn(at + 1, DIGITS);
        const size_t thread = pid && at[pid + 1] == ':' ? strspn(at + pid + 2, DIGITS) : 0;
        if (thread && at[pid + thread + 2] == ' ')
            found = at;
    }
    return found;
}

/* The part of a word like "-1node7" that belongs to a row. */
static size_t row_part_length(const char *word, size_t length, const char *host)
{
    static const char *const endings[] = {"N/A", "sum", "prod", "max", "min", "avg", "none"};
    const size_t host_length = strlen(host);
    if (host_length && host_length <= length &&
        strncmp(word + length - host_length, host, host_length) == 0)
        return length - host_length;
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (strncmp(word, endings[i], strlen(endings[i])) == 0)
            return strlen(endings[i]);
    return strspn(word, "-." DIGITS);
}

const char *log_line_cut_message(char *line, const char *host)
{
    static const char *const markers[] = {" NCCL INFO ",   " NCCL WARN ",   " NCCL TRACE ",
                                          " NCCL CALL ",   " MUSTER INFO ", " MUSTER WARN ",
                                          " MUSTER TRACE "};
    char *marker = NULL;
    for (size_t i = 0; !marker && i < COUNT_OF(markers); i++)
        marker = strstr(line, markers[i]);
    if (!marker)
        return NULL;
    char *process = find_process(line, marker);
    char *word = process;
    while (word && word > line && word[-1] != ' ')
        word--;
    char *end = word ? word + row_part_length(word, (size_t)(process - word), host) : line;
    *end = '\0';

    /* NCCL may put the time first, in brackets. */
    char *bracket = strrchr(line, '[');
    if (bracket && end - line >= 2 && strcmp(end - 2, "] ") == 0 && !strchr(bracket, '#'))
        *bracket = '\0';
    return marker + 1;
}

struct log_words log_line_split(char *line)
{
    struct log_words words = {.count = 0};
    char *rest;
    for (char *word = strtok_r(line, " ", &rest); word && words.count < MAX_WORDS;
         word = strtok_r(NULL, " ", &rest))
        words.list[words.count++] = word;
    return words;
}

static bool is_count(const char *word)
{
    const size_t digits = strspn(word, DIGITS);
    return digits > 0 && digits < 19 && !word[digits];
}

/* Such as int, uint8, bfloat16 and f8e4m3. */
static bool is_type(const char *word)
{
    static const char *const stems[] = {"int",    "uint",   "char", "half", "float",
                                        "double", "bfloat", "bf",   "f",    "fp"};
    for (size_t i = 0; i < COUNT_OF(stems); i++) {
        const size_t length = strlen(stems[i]);
        if (strncmp(word, stems[i], length) == 0 &&
            (isdigit((unsigned char)word[length]) || (!word[length] && length > 2)))
            return true;
    }
    return false;
}

int log_line_find_row(const struct log_words *words)
{
    for (int i = 0; i + 2 < words->count; i++)
        if (is_count(words->list[i]) && is_count(words->list[i + 1]) && is_type(words->list[i + 2]))
            return i;
    return -1;
}

bool log_line_figure(const char *word, double *figure)
{
    char *end;
    *figure = strtod(word, &end);
    if (!isfinite(*figure) || end == word)
        *figure = NAN;
    return (end != word && !*end) || strcmp(word, "N/A") == 0;
}
