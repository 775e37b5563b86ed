/* The verdict of an acceptance, for the terminal and as JSON. */
#ifndef MUSTER_TOOLS_ACCEPT_PRINT_H
#define MUSTER_TOOLS_ACCEPT_PRINT_H

#include "tools/judge/accept/accept_checks.h"

void acceptance_print(const struct acceptance *acceptance, const struct accept_checks *checks);

/* Returns NULL if memory runs out. */
json_t *acceptance_json(const struct acceptance *acceptance, const struct accept_checks *checks);

/* The text that follows the verdict in the last line, without the advice. */
muster_error acceptance_summary_text(const struct acceptance *acceptance,
                                     const struct accept_checks *checks);

#endif
