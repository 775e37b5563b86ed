/* Making folders. */
#ifndef MUSTER_COMMON_FOLDERS_H
#define MUSTER_COMMON_FOLDERS_H

#include <string.h>
#include <sys/stat.h>

/* Creates all the folders above a file. A failure shows when the file is opened. */
static inline void folders_make_parents(char *path, mode_t mode)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        (void)mkdir(path, mode);
        *slash = '/';
    }
}

#endif
