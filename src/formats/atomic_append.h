/* A file that grows by whole pieces, and is never left with half of one. */
#ifndef MUSTER_FORMATS_ATOMIC_APPEND_H
#define MUSTER_FORMATS_ATOMIC_APPEND_H

#include <limits.h>
#include <sys/types.h>

#include "common/temporary.h"
#include "muster.h"

/* Text from malloc. The next piece overwrites it from `ending_at` on. */
struct append_piece {
    char *text;
    size_t size;
    size_t ending_at;
};

struct atomic_append_file {
    char path[PATH_MAX + 16];
    struct temporary shadow_name;
    int descriptor;
    int shadow; /* -1 once pieces are written in place */
    struct append_piece last;
    off_t last_at;
};

/* Takes the first free name of PATH, PATH.0, PATH.1 and so on. A failure is MUSTER_INVALID. */
muster_status atomic_append_create(struct atomic_append_file *file, const char *path,
                                   muster_error *error);

/* The least size of the next piece, which must cover the present ending. */
static inline size_t atomic_append_ending_size(const struct atomic_append_file *file)
{
    return file->last.size - file->last.ending_at;
}

/* Takes ownership of the text. Returns 0, or an errno with the file as it was. */
int atomic_append_piece(struct atomic_append_file *file, struct append_piece piece);

/* Leaves nothing beside the file, for a process that may end without closing it. */
void atomic_append_drop_shadow(struct atomic_append_file *file);

/* Waits until the file is on its disk. Returns an errno, or 0. */
int atomic_append_sync(const struct atomic_append_file *file);

void atomic_append_close(struct atomic_append_file *file);

#endif
