/* `muster fleet judge`: one verdict for a folder of many hosts' results. */
#include "tools/fleet/subcommand.h"

enum exit_status fleet_judge_run_folder(const struct command_line *line, const char *folder)
{
    (void)folder;
    return command_fail(line, MUSTER_UNSUPPORTED, &(muster_error){"this build cannot judge"});
}

static enum exit_status run(const struct command_line *line)
{
    return fleet_judge_run_folder(line, *line->operands);
}

const struct subcommand fleet_judge_command = {
    .name = "fleet judge",
    .operand = "DIR",
    .summary = "Judges a folder of results, host by host",
    .details = "",
    .run = run,
};
