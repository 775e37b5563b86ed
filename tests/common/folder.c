/* Temporary folders of fixture files. Criterion gives each test a process, and so a folder. */
#include "tests/common/folder.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static char folder[64];

const char *folder_path(void)
{
    if (!*folder) {
        snprintf(folder, sizeof folder, P_tmpdir "/muster-test-XXXXXX");
        cr_assert_not_null(mkdtemp(folder), "cannot create %s: %s", folder, strerror(errno));
    }
    return folder;
}

void folder_write(const char *file, const char *text)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder_path(), file);
    for (char *slash = path + strlen(folder); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        cr_assert(mkdir(path, 0700) == 0 || errno == EEXIST, "cannot create %s", path);
        *slash = '/';
    }
    FILE *stream = fopen(path, "we");
    cr_assert_not_null(stream, "cannot create %s: %s", path, strerror(errno));
    fputs(text, stream);
    cr_assert_eq(fclose(stream), 0);
}

void folder_require_empty(DIR *opened)
{
    cr_assert_not_null(opened);
    for (const struct dirent *entry; (entry = readdir(opened));)
        cr_assert(strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0,
                  "%s was left behind", entry->d_name);
    closedir(opened);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

void folder_remove(void)
{
    if (*folder)
        (void)nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    *folder = '\0';
}
