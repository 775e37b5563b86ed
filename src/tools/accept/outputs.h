/* The files that `muster accept` writes: those of --out, and that of --prometheus. */
#ifndef MUSTER_TOOLS_ACCEPT_OUTPUTS_H
#define MUSTER_TOOLS_ACCEPT_OUTPUTS_H

#include "tools/accept/options.h"
#include "tools/report/out_folder.h"

/*
 * With --replace, this empty file is in the folder from the start of a check until its result is
 * saved. From the file's modification time on, the earlier result is outdated.
 */
#define ACCEPT_UNFINISHED_FILE "accept.unfinished"

/* Start from zeros. */
struct accept_outputs {
    struct out_folder folder; /* its path is NULL without --out */
    const char *metrics;      /* or NULL */
    bool is_marked;
    int marker; /* then, the locked descriptor of ACCEPT_UNFINISHED_FILE */
};

/* Makes the file of --prometheus say that there is no verdict yet. Only for process 0. */
muster_status accept_outputs_clear_metrics(const struct command_line *line, muster_error *error);

muster_status accept_outputs_prepare(struct accept_outputs *outputs,
                                     const struct accept_options *options, muster_error *error);

/* After a failure, call it again with a verdict that is no PASS. */
muster_status accept_outputs_save(struct accept_outputs *outputs, const json_t *acceptance,
                                  muster_error *error);

#endif
