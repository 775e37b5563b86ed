/* Loading a text file, whichever system or spreadsheet saved it. */
#include "formats/text_file.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/error.h"
#include "common/sizes.h"

static muster_status refuse_errno(muster_error *error)
{
    return FAIL_FILE(error, "cannot read it");
}

/* Leaves room for a terminator. */
static muster_status read_all(int file, uint64_t max_bytes, char **bytes, size_t *size,
                              muster_error *error)
{
    struct stat about;
    if (fstat(file, &about) != 0)
        return refuse_errno(error);
    if (!S_ISREG(about.st_mode))
        return FAIL(error, MUSTER_INVALID, "it is not a regular file");
    const size_t whole = (size_t)about.st_size;
    if (whole > max_bytes)
        return FAIL(error, MUSTER_INVALID, "it is larger than %d MiB", (int)(max_bytes / MIB));
    *bytes = calloc(whole + 1, 1);
    if (!*bytes)
        return FAIL_MEMORY(error, "out of host memory");
    while (*size < whole) {
        const ssize_t got = read(file, *bytes + *size, whole - *size);
        if (got < 0 && errno != EINTR)
            return refuse_errno(error);
        if (got == 0)
            return FAIL(error, MUSTER_INVALID, "it shrank while it was being read");
        *size += got > 0 ? (size_t)got : 0;
    }
    return MUSTER_OK;
}

/* Replaces UTF-16, which has a byte-order mark, with UTF-8, which is at most half as long again. */
static muster_status decode_utf16(char **bytes, size_t *size, muster_error *error)
{
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return FAIL_ERRNO(error, "cannot convert it from UTF-16");
    size_t space = *size / 2 * 3;
    size_t unread = *size;
    char *decoded = malloc(space + 1), *from = *bytes, *to = decoded;
    const bool valid = decoded && iconv(converter, &from, &unread, &to, &space) != (size_t)-1;
    iconv_close(converter);
    if (!decoded)
        return FAIL_MEMORY(error, "out of host memory");
    const size_t read_bytes = *size - unread;
    free(*bytes);
    *bytes = decoded;
    *size = (size_t)(to - decoded);
    return valid
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID,
                      "it is not text: its UTF-16 is invalid or cut short at byte %zu", read_bytes);
}

static muster_status decode(char **bytes, size_t *size, muster_error *error)
{
    if (strncmp(*bytes, "\xfe\xff", 2) == 0 || strncmp(*bytes, "\xff\xfe", 2) == 0)
        return decode_utf16(bytes, size, error);
    if (strncmp(*bytes, "\xef\xbb\xbf", 3) == 0) {
        *size -= 3;
        memmove(*bytes, *bytes + 3, *size);
    }
    return MUSTER_OK;
}

static muster_status unify_lines(char *text, size_t size, muster_error *error)
{
    if (memchr(text, '\0', size))
        return FAIL(error, MUSTER_INVALID,
                    "it is not text, since it has a NUL byte; from a spreadsheet, save it as CSV; "
                    "or remove such bytes from a log with tr -d '\\0'");
    const char *first = memchr(text, '\r', size);
    size_t kept = first ? (size_t)(first - text) : size;
    for (size_t at = kept; at < size; at++) {
        if (text[at] != '\r')
            text[kept++] = text[at];
        else if (at + 1 == size || text[at + 1] != '\n')
            text[kept++] = '\n';
    }
    text[kept] = '\0';
    return MUSTER_OK;
}

muster_status text_file_load(const char *path, uint64_t max_bytes, char **text, muster_error *error)
{
    /* Opening a pipe would otherwise wait for its writer. */
    const int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return refuse_errno(error);
    char *bytes = NULL;
    size_t size = 0;
    muster_status status = read_all(file, max_bytes, &bytes, &size, error);
    close(file);
    if (status == MUSTER_OK)
        status = decode(&bytes, &size, error);
    if (status == MUSTER_OK)
        status = unify_lines(bytes, size, error);
    if (status == MUSTER_OK)
        *text = bytes;
    else
        free(bytes);
    return status;
}
