/* Temporary folders of fixture files. Each process, and so each test, has one. */
#include "tests/support/temp_folder.h"

#include <errno.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "tests/support/check.h"

#define CHECK_PATH(condition, path) \
    ((condition) ? (void)0 : check_failed(__FILE__, __LINE__, #condition, path))

const char *temp_folder_parent = P_tmpdir;
static char folder[64];

const char *temp_folder_path(void)
{
    if (!*folder) {
        snprintf(folder, sizeof folder, "%s/muster-test-XXXXXX", temp_folder_parent);
        CHECK_PATH(mkdtemp(folder), folder);
    }
    return folder;
}

void temp_folder_write(const char *file, const char *text)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", temp_folder_path(), file);
    for (char *slash = path + strlen(folder); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        CHECK_PATH(mkdir(path, 0700) == 0 || errno == EEXIST, path);
        *slash = '/';
    }
    FILE *stream = fopen(path, "we");
    CHECK_PATH(stream, path);
    fputs(text, stream);
    CHECK_PATH(fclose(stream) == 0, path);
}

void temp_folder_require_empty(DIR *opened)
{
    CHECK(opened);
    for (const struct dirent *entry; (entry = readdir(opened));)
        CHECK_PATH(strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0,
                   entry->d_name);
    closedir(opened);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

void temp_folder_remove(void)
{
    if (*folder)
        (void)nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    *folder = '\0';
}
