/* The user's file of references, in the format "muster-references 1" of docs/reference/check.md. */
#ifndef MUSTER_TOOLS_CHECK_REFERENCES_FILE_H
#define MUSTER_TOOLS_CHECK_REFERENCES_FILE_H

#include <stdio.h>

#include "muster.h"
#include "tools/judge/references.h"

/* A refusal is MUSTER_INVALID, and names the file, the line and the cause. Free them either way. */
muster_status references_read(struct references *references, const char *path, muster_error *error);

/* The same of a text from malloc, which they then own. A refusal does not name the file. */
muster_status references_parse(struct references *references, char *text, muster_error *error);

void references_free(struct references *references);

#define REFERENCES_FORMAT "muster-references"

/* One line of such a file. */
void reference_print(FILE *stream, const struct reference *reference);

#endif
