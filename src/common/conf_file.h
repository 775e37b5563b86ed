/* NCCL's files of settings, in which cloud images keep their topology file and their ports. */
#ifndef MUSTER_COMMON_CONF_FILE_H
#define MUSTER_COMMON_CONF_FILE_H

#include "muster.h"

/*
 * Exports the NCCL_* variables that are not set yet: from NCCL_CONF_FILE or else ~/.nccl.conf, and
 * then from `root`/etc/nccl.conf. It calls setenv, so do so before threads start where
 * that is possible; libmuster-nccl can only do it in its first call. `taken` says which came from
 * where, or is empty. A value that the engine refuses is MUSTER_INVALID, and exported all the same.
 */
muster_status conf_files_load(const char *root, muster_error *taken, muster_error *error);

#endif
