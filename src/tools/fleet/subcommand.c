/* `muster fleet`: chooses between its commands. */
#include "tools/fleet/subcommand.h"

static const struct subcommand *const verbs[] = {&fleet_run_command, &fleet_judge_command, NULL};

const struct subcommand fleet_command = {
    .name = "fleet",
    .operand = "COMMAND",
    .summary = "Accepts many servers and their network, and names the parts at fault",
    .details = "Each command has its own --help.\n"
               "\n"
               "  muster fleet run --hosts 'gpu[001-200]' --out delivery\n"
               "  muster fleet judge delivery --drain-list\n",
    .verbs = verbs,
};
