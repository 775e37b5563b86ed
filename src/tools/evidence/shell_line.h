/* Writing a command for a POSIX shell, of any length. */
#ifndef MUSTER_TOOLS_EVIDENCE_SHELL_LINE_H
#define MUSTER_TOOLS_EVIDENCE_SHELL_LINE_H

#include "tools/command.h"

/* Start from zeros. */
struct shell_line {
    char *text;
    bool out_of_memory;
};

/* Appends a space and then the text as it is, so the text must be Muster's own. */
void shell_line_add(struct shell_line *line, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Appends one word from any source, in quotes if it needs them. */
void shell_line_add_word(struct shell_line *line, const char *word);

/*
 * Appends `muster`, the subcommand and its options. A value that looks like a secret becomes
 * HIDDEN. Without `with_output`, the options that say where the results go are left out.
 */
void shell_line_add_command(struct shell_line *line, const struct command_line *command,
                            bool with_output);

/* Frees the line. Returns NULL if memory has run out. */
json_t *shell_line_finish(struct shell_line *line);

#endif
