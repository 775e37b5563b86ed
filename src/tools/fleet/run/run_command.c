/* `muster fleet run`: tests a fleet in rounds of jobs. */
#include "tools/fleet/subcommand.h"

static enum exit_status run(const struct command_line *line)
{
    return command_fail(line, MUSTER_UNSUPPORTED, &(muster_error){"this build starts no jobs"});
}

const struct subcommand fleet_run_command = {
    .name = "fleet run",
    .summary = "Tests each host alone and then the network, through Slurm or mpirun",
    .details = "",
    .run = run,
};
