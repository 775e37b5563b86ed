/* Reading NCCL's files of settings into the environment. */
#include "common/conf_file.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/parse.h"
#include "common/settings.h"

static char *trimmed(char *text)
{
    for (size_t length = strlen(text); length > 0 && isspace((unsigned char)text[length - 1]);)
        text[--length] = '\0';
    return text + strspn(text, " \t");
}

/* Returns the name of the variable that the line has set, or NULL. */
static const char *export_line(char *line)
{
    char *equals = strchr(line, '=');
    if (!equals)
        return NULL;
    *equals = '\0';
    const char *name = trimmed(line);
    const bool wanted = strncmp(name, "NCCL_", strlen("NCCL_")) == 0 && !getenv(name);
    return wanted && setenv(name, trimmed(equals + 1), 0) == 0 ? name : NULL;
}

static muster_status load(const char *path, bool named, muster_error *taken, muster_error *error)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return named ? FAIL(error, MUSTER_INVALID, "cannot read NCCL_CONF_FILE, %s: %s", path,
                            strerror(errno))
                     : MUSTER_OK;
    muster_status status = MUSTER_OK;
    muster_error names = {""};
    char line[2048];
    for (int number = 1; fgets(line, sizeof line, file); number++) {
        static const char mark[] = "\xef\xbb\xbf"; /* which some editors put first */
        const char *name = export_line(line + (strncmp(line, mark, 3) == 0 ? 3 : 0));
        muster_error why;
        if (name)
            error_format(&names, "%s %s", names.text, name);
        if (name && status == MUSTER_OK && settings_judge(name, &why) != MUSTER_OK)
            status = FAIL(error, MUSTER_INVALID, "%s, line %d: %s", path, number, why.text);
    }
    if (ferror(file))
        status = FAIL(error, MUSTER_INVALID, "cannot read %s: %s", path, strerror(errno));
    fclose(file);
    if (names.text[0])
        error_format(taken, "%s%s%s sets%s", taken->text, taken->text[0] ? "; " : "", path,
                     names.text);
    return status;
}

muster_status conf_files_load(const char *root, muster_error *taken, muster_error *error)
{
    const char *named = parse_environment("NCCL_CONF_FILE");
    const char *home = parse_environment("HOME");
    char path[PATH_MAX];
    taken->text[0] = '\0';
    snprintf(path, sizeof path, "%s/.nccl.conf", home ? home : "");
    const muster_status own = load(named ? named : path, named != NULL, taken, error);
    snprintf(path, sizeof path, "%s/etc/nccl.conf", root);
    const muster_status common = load(path, false, taken, own == MUSTER_OK ? error : NULL);
    return own != MUSTER_OK ? own : common;
}
