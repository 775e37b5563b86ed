/* The `muster` command: finds a subcommand by its name. */
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "common/sizes.h"
#include "tools/command.h"

static const struct subcommand *const commands[] = {
    &topo_command,    &plan_command,   &doctor_command,  &links_command,
    &burn_command,    &tune_command,   &analyze_command, &check_command,
    &compare_command, &report_command, &accept_command,  &fleet_command};

static void print_help(FILE *stream)
{
    fputs("Usage: muster COMMAND [OPTION]...\n\n", stream);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(stream, "  %-8s %s\n", commands[i]->name, commands[i]->summary);
    fputs("\nEach has --help and --json. The benchmarks are programs of their own, such as "
          "all_reduce_perf.\n",
          stream);
}

int main(int argc, char **argv)
{
    /* A reader that has gone must give a message, not a silent death. */
    signal(SIGPIPE, SIG_IGN);
    if (argc < 2) {
        print_help(stderr);
        return EXIT_BAD_USAGE;
    }
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(argv[1], commands[i]->name) == 0)
            return command_main(commands[i], argv + 2);
    if (strcmp(argv[1], "--version") == 0) {
        puts("muster " MUSTER_VERSION);
    } else if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0) {
        print_help(stdout);
    } else {
        fprintf(stderr, "muster: there is no command '%s'; see muster --help\n", argv[1]);
        return EXIT_BAD_USAGE;
    }
    return fflush(stdout) == 0 ? EXIT_PASSED : EXIT_UNFINISHED;
}
