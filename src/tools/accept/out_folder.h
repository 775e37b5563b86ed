/* The files of --out. */
#ifndef MUSTER_TOOLS_ACCEPT_OUT_FOLDER_H
#define MUSTER_TOOLS_ACCEPT_OUT_FOLDER_H

#include <jansson.h>

#include "muster.h"

/* Creates the folder. It is MUSTER_INVALID if it is not writable, or holds an acceptance. */
muster_status out_folder_prepare(const char *folder, muster_error *error);

muster_status out_folder_fill(const char *folder, const json_t *acceptance, muster_error *error);

#endif
