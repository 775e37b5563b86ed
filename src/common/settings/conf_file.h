/* NCCL's configuration files, in which cloud images name their topology file and their NICs. */
#ifndef MUSTER_COMMON_SETTINGS_CONF_FILE_H
#define MUSTER_COMMON_SETTINGS_CONF_FILE_H

#include "muster.h"

struct conf_notes {
    muster_error taken;       /* which variables came from which file; empty if none did */
    muster_error warnings[8]; /* about lines that are ignored, or may not mean what they seem to */
    int warning_count;
};

/*
 * Exports the NCCL_* variables that are not set yet: from NCCL_CONF_FILE or else ~/.nccl.conf, and
 * then from /etc/nccl.conf. `root` goes before the last two paths. It calls setenv, so call it
 * before threads start where that is possible; libmuster-nccl can only do it in its first call. A
 * value that the engine refuses is MUSTER_INVALID, and exported all the same.
 */
muster_status conf_files_load(const char *root, struct conf_notes *notes, muster_error *error);

#endif
