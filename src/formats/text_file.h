/* Loading a text file, whichever system or spreadsheet saved it. */
#ifndef MUSTER_FORMATS_TEXT_FILE_H
#define MUSTER_FORMATS_TEXT_FILE_H

#include <stdint.h>

#include "muster.h"

/*
 * The text, from malloc, has no byte-order mark, and its lines end in \n. UTF-16 becomes UTF-8.
 * A refusal is MUSTER_INVALID, and does not name the path.
 */
muster_status text_file_load(const char *path, uint64_t max_bytes, char **text,
                             muster_error *error);

#endif
