/* The verdict of an acceptance: as JSON and in the terminal. */
#ifndef MUSTER_TOOLS_ACCEPT_VERDICT_H
#define MUSTER_TOOLS_ACCEPT_VERDICT_H

#include "tools/accept/checks.h"

enum exit_status verdict_status(const struct checks *checks);

/* Takes `start` over, from command_json. NULL for want of memory. */
json_t *verdict_json(json_t *start, const struct acceptance *acceptance,
                     const struct checks *checks);

void verdict_print(const struct acceptance *acceptance, const struct checks *checks);

#endif
