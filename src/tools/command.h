/* The subcommands of `muster`, and the command line that they share. */
#ifndef MUSTER_TOOLS_COMMAND_H
#define MUSTER_TOOLS_COMMAND_H

#include <stdbool.h>

#include "formats/json_build.h"
#include "formats/results.h"

/* Every command also has --help and --json. */
struct flag {
    const char *name;
    const char *value; /* what --help calls it; NULL if it takes none */
    const char *help;
    char letter; /* may be 0 */
};

enum { MOST_FLAGS = 24 };

struct call_line {
    const struct command_entry *command;
    char **operands;                /* up to a NULL */
    const char *values[MOST_FLAGS]; /* by flag: NULL if absent, "" for one that takes none */
    bool json;
};

struct command_entry {
    const char *name;
    const char *operand; /* what --help calls its operand; NULL if it takes none */
    const char *summary;
    const char *details; /* whole lines for --help: examples and exit status */
    const struct flag *flags;
    int flag_count;
    bool takes_list;      /* any number of operands, in place of one */
    bool judges_settings; /* so it runs even if nccl.conf has a bad one */
    enum exit_status (*run)(const struct call_line *line);
};

extern const struct command_entry topo_command, plan_command, doctor_command, links_command,
    tune_command, analyze_command, check_command, compare_command, report_command, accept_command;

/* Reads the words after the command's name, up to a NULL, and runs it or prints its help.
 * It moves the operands to their front. */
enum exit_status command_main(const struct command_entry *entry, char **words);

/* Says why on stderr. MUSTER_INVALID is bad usage, and any other status could not finish. */
enum exit_status command_fail(const struct call_line *line, muster_status status,
                              const muster_error *error);

/* Starts a command's JSON, with the format's name and version. */
json_t *command_json(const struct call_line *line, int version);

/* Prints and frees it, and returns `verdict` unless that fails. Accepts NULL, as a failure. */
enum exit_status command_print_json(const struct call_line *line, json_t *document,
                                    enum exit_status verdict);

#endif
