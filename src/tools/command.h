/* The subcommands of `muster`, and the command line that they share. */
#ifndef MUSTER_TOOLS_COMMAND_H
#define MUSTER_TOOLS_COMMAND_H

#include <stdbool.h>

#include "formats/json_build.h"
#include "formats/results.h"

/* Every command also has --help and --json. */
struct command_flag {
    const char *name;
    const char *value; /* what --help calls it; NULL if it takes none */
    const char *help;
    char letter; /* may be 0 */
};

enum { COMMAND_MAX_FLAGS = 24 };

struct command_line {
    const struct subcommand *command;
    char **operands;                       /* up to a NULL */
    const char *values[COMMAND_MAX_FLAGS]; /* by flag: NULL if absent, "" for one that takes none */
    bool json;
};

struct subcommand {
    const char *name;
    const char *operand; /* what --help calls its operand; NULL if it takes none */
    const char *summary;
    const char *details; /* whole lines for --help: examples and exit status */
    const struct command_flag *flags;
    int flag_count;
    bool takes_many_operands;    /* any number of operands, in place of one */
    bool runs_with_bad_settings; /* so it runs even if nccl.conf has a bad one */
    enum exit_status (*run)(const struct command_line *line);

    /* May be NULL. It is called first, and `work` reads the settings' files and calls `run`. */
    enum exit_status (*supervise)(const struct command_line *line,
                                  enum exit_status (*work)(const struct command_line *line));
    void (*on_refusal)(const struct command_line *line); /* in place of `run`; may be NULL */

    /* In place of `run`: the commands that its first word chooses from, up to a NULL. Their names
     * have two words, such as "fleet run". */
    const struct subcommand *const *verbs;
};

extern const struct subcommand topo_command, plan_command, doctor_command, links_command,
    tune_command, analyze_command, check_command, compare_command, report_command, accept_command,
    burn_command, fleet_command;

/* Reads the words after the command's name, up to a NULL, and runs it or prints its help.
 * It moves the operands to their front. */
enum exit_status command_main(const struct subcommand *entry, char **words);

/* Says why on stderr. MUSTER_INVALID is bad usage, and any other status could not finish. */
enum exit_status command_fail(const struct command_line *line, muster_status status,
                              const muster_error *error);

/* Sends the standard output to the standard error, and keeps the real one as `output`. */
muster_status command_set_output_aside(int *output, muster_error *error);

/* Makes a command's JSON: the format's name and version, then `members`, which it frees. */
json_t *command_json(const struct command_line *line, json_t *members);

/* Whether it has so many hosts that only compact JSON stays within the size that report reads. */
bool command_json_is_large(const json_t *document);

/* Prints that JSON, and returns `verdict` unless that fails. NULL `members` are a failure. */
enum exit_status command_print_json(const struct command_line *line, json_t *members,
                                    enum exit_status verdict);

#endif
