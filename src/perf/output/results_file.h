/*
 * The file that -J names, as JSON or CSV; docs/reference/output.md gives both formats.
 *
 * Only the process of rank 0 opens one. The file is always valid and holds every row
 * so far. Only a hidden shadow stays behind if the process ends without a summary, an error or a
 * close. Every call but the first takes a lock, may come from any thread, and does nothing with a
 * NULL file. A write that fails is MUSTER_SYSTEM.
 */
#ifndef MUSTER_PERF_OUTPUT_RESULTS_FILE_H
#define MUSTER_PERF_OUTPUT_RESULTS_FILE_H

#include <jansson.h>

#include "common/run_fact/fact_list.h"
#include "formats/results.h"
#include "perf/cli/options.h"

struct results_file;

/* Refuses an unknown suffix with MUSTER_INVALID, and touches no file: every process can ask. */
muster_status results_file_check_name(const char *path, muster_error *error);

/*
 * Creates the file, and records the arguments and the environment's settings. A NULL path gives a
 * NULL file. If the name is taken, the first free one of PATH.0, PATH.1 and so on is used, as in
 * nccl-tests. An unknown suffix or a path that cannot be created is MUSTER_INVALID.
 */
muster_status results_file_open(struct results_file **file, const char *path, const char *program,
                                int argc, char **argv, muster_error *error);

/* Leaves the file as it is, and opens another in its place. `path` is NULL only if `file` is. */
muster_status results_file_open_next(struct results_file *file, const char *path,
                                     const char *program, int argc, char **argv,
                                     muster_error *error);

/* A comment for the text output, "Writing JSON output to out.json.0"; NULL without a file. */
const char *results_file_announcement(const struct results_file *file);

/* Once, before any row. The arguments are those of text_output_header. */
muster_status results_file_header(struct results_file *file, const struct options *options,
                                  const char *engine_version, const struct rank_info *rank_infos,
                                  int ranks, muster_error *error);

/*
 * A comment about the whole run, without its "# ". Only a limited number is kept, so comments that
 * follow every row do not belong here. A failure is returned by the next row or the summary.
 */
void results_file_note(struct results_file *file, const char *note);

/* Adds facts to the file, without a limit. A failure is returned later, as with a note. */
void results_file_facts(struct results_file *file, struct fact_list *facts);

/* Likewise. Past a limit it keeps only the first that degrades the run at each rank's NIC. */
void results_file_failovers(struct results_file *file, const struct timed_failover *failovers,
                            int count);

/* Likewise. It takes over the value of the key `counters`, for which NULL means no memory. */
void results_file_counters(struct results_file *file, json_t *counters);

muster_status results_file_row(struct results_file *file, const struct result_row *result,
                               muster_error *error);

/* Records the verdict, and waits until the file is on its disk. */
muster_status results_file_summary(struct results_file *file, const struct summary *summary,
                                   muster_error *error);

/*
 * Records why the run ends unfinished, even after the summary. Later calls change nothing, so it is
 * safe to _exit while other threads go on. It blocks if the disk does: tell the user first.
 */
void results_file_error(struct results_file *file, const char *message);

/* Frees the file, once no other thread can use it. */
void results_file_close(struct results_file *file);

#endif
