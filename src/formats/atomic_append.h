/* A file that grows by whole pieces, and is never left with half of one. */
#ifndef MUSTER_FORMATS_ATOMIC_APPEND_H
#define MUSTER_FORMATS_ATOMIC_APPEND_H

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

#include "common/temporary.h"
#include "muster.h"

/* Text from malloc. What lies from `ending_at` on gives way to the next piece. */
struct piece {
    char *text;
    size_t size;
    size_t ending_at;
};

struct growing_file {
    char path[PATH_MAX + 16];
    struct temporary twin_name;
    int descriptor;
    int twin; /* -1 once pieces are written in place */
    struct piece last;
    off_t last_at;
};

/* Takes the first free name of PATH, PATH.0, PATH.1 and so on. A failure is MUSTER_INVALID. */
muster_status growing_file_create(struct growing_file *file, const char *path, muster_error *error);

/* The least size of the next piece, which must cover the present ending. */
static inline size_t growing_file_ending_size(const struct growing_file *file)
{
    return file->last.size - file->last.ending_at;
}

/* Takes the text over. Returns 0, or an errno with the file as it was. */
int growing_file_add(struct growing_file *file, struct piece piece);

/* Leaves nothing beside the file, for a process that may end without closing it. */
void growing_file_drop_twin(struct growing_file *file);

/* Waits until the file is on its disk. Returns an errno, or 0. */
int growing_file_sync(const struct growing_file *file);

void growing_file_close(struct growing_file *file);

#endif
