/* Which collective a run measured. Only recent logs of nccl-tests say. */
#ifndef MUSTER_TOOLS_READERS_COLLECTIVE_NAME_H
#define MUSTER_TOOLS_READERS_COLLECTIVE_NAME_H

#include "tools/readers/saved_run.h"

/* Takes the name from a program such as "./all_reduce_perf_mpi", and ignores other programs. */
void collective_name_from_program(struct saved_run *run, const char *program);

/* The collectives that a text mentions, however it spells them, as a set of bits. */
unsigned collective_name_mentions(const char *text);

/* Refuses a collective that has no benchmark, and accepts NULL. `name` is that of the option. */
muster_status collective_name_check(const char *name, const char *collective, muster_error *error);

/* Gives the value of --collective, unless it is NULL, to the runs that have no name. */
void collective_name_set_default(struct saved_runs *runs, const char *collective);

struct collective_name_clues {
    const char *path;
    unsigned command_mentions; /* mentioned by the last command line before the run */
    bool counts_wrong;         /* so its rows show whether they were checked in place */
};

/* Names a run that has no name, if the clues leave only one, and explains that in `naming_note`. */
void collective_name_infer(struct saved_run *run, const struct collective_name_clues *clues);

#endif
