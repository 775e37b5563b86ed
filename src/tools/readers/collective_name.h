/* Which collective a run measured. Only recent logs of nccl-tests say. */
#ifndef MUSTER_TOOLS_READERS_COLLECTIVE_NAME_H
#define MUSTER_TOOLS_READERS_COLLECTIVE_NAME_H

#include "tools/readers/saved_run.h"

/* From a program such as "./build/all_reduce_perf_mpi". Any other name leaves the run as it is. */
void collective_name_from_program(struct saved_run *run, const char *program);

/* The collectives that a text mentions, however it spells them, as a set of bits. */
unsigned collective_name_mentions(const char *text);

bool collective_name_is_known(const char *collective);

/* For --collective. */
void collective_name_set_default(struct saved_runs *runs, const char *collective);

struct collective_name_clues {
    const char *path;
    unsigned command_mentions; /* mentioned by the last command line before the run */
    bool counts_wrong;         /* so its rows show whether they were checked in place */
};

/* Names a run that has no name, if the evidence leaves one, and explains that in `naming`. */
void collective_name_infer(struct saved_run *run, const struct collective_name_clues *clues);

#endif
