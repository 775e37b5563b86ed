/* The time limit of `muster accept`, which holds whatever hangs. */
#ifndef MUSTER_TOOLS_ACCEPT_TIME_LIMIT_H
#define MUSTER_TOOLS_ACCEPT_TIME_LIMIT_H

#include "tools/command.h"

/*
 * Calls `run` in a child process, and returns within the limit. The steps of that process stop
 * early enough for a verdict to be saved. If the process does not end, it is killed. As with
 * fork, both processes return.
 */
enum exit_status time_limit_run(const struct command_line *line, double seconds,
                                enum exit_status (*run)(const struct command_line *line));

#endif
