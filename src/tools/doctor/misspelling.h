/* Recognising a misspelt variable. */
#ifndef MUSTER_TOOLS_DOCTOR_MISSPELLING_H
#define MUSTER_TOOLS_DOCTOR_MISSPELLING_H

#include <stdbool.h>

enum { VARIABLE_NAME_SIZE = 64 };

/* Whether a name is unknown, but close to a known name, which goes into `meant`. */
bool misspelling_find(const char *name, char meant[VARIABLE_NAME_SIZE]);

#endif
