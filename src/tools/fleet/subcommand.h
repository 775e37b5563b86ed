/* The commands of `muster fleet`. */
#ifndef MUSTER_TOOLS_FLEET_SUBCOMMAND_H
#define MUSTER_TOOLS_FLEET_SUBCOMMAND_H

#include "tools/command.h"

extern const struct subcommand fleet_run_command, fleet_judge_command;

/* Judges a folder of `fleet run`, writes the fleet's reports into it, and prints the verdict. */
enum exit_status fleet_judge_run_folder(const struct command_line *line, const char *folder);

#endif
