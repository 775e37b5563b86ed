/*
 * Temporary files and folders that the next run removes if their process was killed. Each is locked
 * while it is in use, and creating one first removes this user's unlocked temporaries in the same
 * place.
 */
#ifndef MUSTER_COMMON_TEMPORARY_H
#define MUSTER_COMMON_TEMPORARY_H

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>

struct temporary {
    char path[PATH_MAX + 64];
};

/* Creates a hidden file in the folder of `neighbour`. Returns its descriptor, or -1 with errno. */
int temporary_create(struct temporary *file, const char *neighbour);

/* Like temporary_create, but a stream for a draft that will replace `target`; NULL with errno. */
FILE *temporary_open_draft(struct temporary *draft, const char *target);

/* Closes the stream, and renames the draft or else removes it. A NULL `target` only removes it. */
bool temporary_close_draft(const struct temporary *draft, FILE *stream, const char *target);

/* The path is empty while there is no folder. */
struct temporary_folder {
    char path[PATH_MAX + 72];
    struct temporary lock_file;
    int lock;
};

/* False with errno. The folder may hold only files. */
bool temporary_folder_create(struct temporary_folder *folder, const char *parent);
void temporary_folder_remove(struct temporary_folder *folder);

#endif
