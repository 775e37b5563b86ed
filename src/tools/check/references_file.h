/* The user's file of references, in the format "muster-references 1" of docs/reference/check.md. */
#ifndef MUSTER_TOOLS_CHECK_REFERENCES_FILE_H
#define MUSTER_TOOLS_CHECK_REFERENCES_FILE_H

#include <stdio.h>

#include "tools/judge/thresholds/references.h"

/* Reads the file, and calls user_references_parse. A refusal names the file too. */
muster_status references_file_read(struct user_references *references, const char *path,
                                   muster_error *error);

/* Prints one line of such a file. */
void references_file_print_line(FILE *stream, const struct reference *reference);

#endif
