/* Runs that were saved before: Muster's files, and nccl-tests' JSON and logs. */
#ifndef MUSTER_TOOLS_READERS_SAVED_RUN_H
#define MUSTER_TOOLS_READERS_SAVED_RUN_H

#include <jansson.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/run_fact/run_fact.h"

enum { WRONG_NOT_CHECKED = -1 };

/* The limits of one file. JSON takes many times its size in memory. */
enum { SAVED_MAX_MIB = 256, SAVED_MAX_RUNS = 10000 };

/* One placement of a row: out of place, or in place. A figure that is missing is 0. */
struct row_figures {
    double time_us;
    double algbw, busbw; /* GB/s */
    int64_t wrong;       /* or WRONG_NOT_CHECKED */
};

struct saved_row {
    uint64_t bytes;
    char type[16];
    char op[16]; /* "none" where nothing is reduced */
    int root;    /* -1 where there is none */
    struct row_figures placements[2];
    uint64_t unix_us; /* when it was measured; only Muster's JSON says */
};

enum run_end { RUN_PASSED, RUN_FAILED, RUN_UNFINISHED };

/* The data's paths, from Muster's facts, NCCL's INFO lines and the settings. Zeros if unknown. */
struct saved_paths {
    unsigned transports; /* a bit for each enum transport_kind */
    unsigned fallbacks;  /* a bit for each enum fallback_kind */
    bool shows_settings; /* so a ring cannot have been forced unseen */
    bool forces_ring;    /* by NCCL_ALGO */

    /* The engine of Muster's first release had NVLS only for windows, and only without a network.
     */
    bool is_first_release;
    bool has_plain_buffers;
};

/*
 * The facts that a run reported. Only the first wrong data of each placement is kept. Transports
 * are in struct saved_paths instead. Nothing may be decided by a run's notes.
 */
struct saved_facts {
    struct run_fact *list; /* in the order of enum fact_kind, and then as they were found */
    int count;
    bool is_complete; /* false if the file is too old to have more than failovers and wrong data */
};

enum { FACT_ANY = -1 };

/* The first fact of that kind and subkind, which may be FACT_ANY. NULL if there is none. */
const struct run_fact *saved_facts_find(const struct saved_facts *facts, enum fact_kind kind,
                                        int subkind);
muster_status saved_facts_add(struct saved_facts *facts, const struct run_fact *fact,
                              muster_error *error);

struct saved_device {
    char host[68], bus[24];
};

/* One group of NCCL_TESTS_SPLIT. A count is 0 where the file does not say. */
struct saved_group {
    int number, ranks, hosts;
    char host[68]; /* of its first rank */
    bool has_rows;
    double deficit; /* by how much its busbw is below that of the table's rows, in sum */
};

struct saved_group_row {
    int group;
    size_t row; /* an index into the run's rows */
    uint64_t bytes;
    struct row_figures placements[2];
    int ranks; /* of the group, if the file has no list of devices; otherwise 0 */
};

/* What a file says about each group. Only group_rows.c uses it. */
struct saved_groups {
    struct saved_group *list; /* the first is the group whose sizes the table shows */
    struct saved_group_row *rows;
    json_t *indexes; /* into `list`, by a group's number */
    int count, row_count;
};

/* Texts are valid UTF-8 without control characters, and empty where the file does not say. */
struct saved_run {
    char source[320]; /* its file, with "#2" and so on where that holds several */
    char collective[32];
    char engine[16]; /* "muster", "nccl" or "mpi" */
    char engine_version[32];
    char gpu[96];                 /* of rank 0 */
    char host[68];                /* likewise */
    json_t *host_ranks;           /* has a key for each host that its devices name; or NULL */
    int ranks, hosts;             /* 0 where it does not say */
    int group_ranks, group_hosts; /* likewise, of its first communicator */
    bool in_host_memory, shares_gpu, has_mixed_gpus;
    bool has_uneven_hosts; /* they have different numbers of that communicator's ranks */
    struct saved_paths paths;
    enum run_end end;
    muster_error reason; /* why it did not pass */
    struct saved_row *rows;
    size_t row_count;
    muster_error naming_note; /* if the file names no collective: how it was inferred, or why not */
    muster_error group_note;  /* which group the figures are of, if they are of only one */
    struct saved_groups groups;
    bool lacks_verdict;  /* CSV, which does not say whether its run finished */
    char acceptance[16]; /* the verdict of the `muster accept` that it was part of */

    /* Only JSON has the rest. */
    bool by_muster;               /* a benchmark of Muster wrote it, and not one of nccl-tests */
    bool has_summary;             /* it ran to its end, whether it passed or failed */
    int nccl_version;             /* as 22707; 0 for another engine */
    int shared_gpu_max_ctas;      /* where NCCL's ranks share a GPU; otherwise 0 */
    struct saved_device *devices; /* by rank; by process in the JSON of nccl-tests */
    int device_count;
    struct saved_facts facts;
};

/*
 * Reads the JSON of one benchmark. A fact whose name this version does not know is an error, since
 * it may stand for a fault. After an error the run holds what came before it, and must be freed
 * too.
 */
muster_status saved_run_from_json(struct saved_run *run, const json_t *document,
                                  muster_error *error);
void saved_run_free(struct saved_run *run);

/* Start from zeros. */
struct saved_runs {
    struct saved_run *list;
    size_t count;
};

struct saved_file {
    char path[PATH_MAX + sizeof "/accept.json"];
    char *text; /* from malloc */
};

/* Loads a file, or the accept.json in a folder. A refusal does not name the file. */
muster_status saved_file_load(struct saved_file *file, const char *path, muster_error *error);

/* Returns `status`. If that is a failure, `error` gets the source and then the cause. */
muster_status saved_file_error(const char *source, muster_status status, const muster_error *cause,
                               muster_error *error);

/*
 * Adds all runs of a file. A folder stands for the accept.json in it. What cannot be read, or holds
 * no run, is MUSTER_INVALID, with the path in the message.
 */
muster_status saved_runs_read(struct saved_runs *runs, const char *path, muster_error *error);

/* The same for a file's text, whose lines end in \n. A refusal does not name the source. */
muster_status saved_runs_parse(struct saved_runs *runs, const char *text, const char *source,
                               muster_error *error);

/* Adds the runs of a document: a benchmark's JSON, or that of `muster accept`. */
muster_status saved_runs_from_json(struct saved_runs *runs, const json_t *document,
                                   const char *source, muster_error *error);

void saved_runs_free(struct saved_runs *runs);

#endif
