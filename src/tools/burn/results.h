/* All that `muster burn` measures. Process 0 holds it, and the judge is a pure function of it. */
#ifndef MUSTER_TOOLS_BURN_RESULTS_H
#define MUSTER_TOOLS_BURN_RESULTS_H

#include "common/record/record.h"
#include "counters/counter.h"
#include "counters/gpu_sampler.h"
#include "formats/results.h"
#include "tools/burn/gemm.h"

/* The loads are the formats of `enum gemm_format`, and then these two. */
enum { LOAD_MEMORY = GEMM_FORMATS, LOAD_LINKS, LOADS };

static const char *const load_names[LOADS] = {"fp64", "fp32", "tf32",   "fp16", "bf16",
                                              "fp8",  "int8", "memory", "links"};

/* A wrong value and its place. */
struct wrong_value {
    double seconds;       /* into the burn */
    bool is_located;      /* false if a column differs from its checksum and in no element */
    uint32_t row, column; /* of a product */
    uint64_t offset;      /* in bytes, in the tested memory or in the output of the all_reduce */
    uint64_t expected, found;
};

enum load_state {
    LOAD_RUNS,
    LOAD_ABSENT,    /* the GPU has no such format, or the job has or wants no link */
    LOAD_INCOMPLETE /* the hardware has it, and it was not tested, or not all of it */
};

struct load_result {
    enum load_state state;
    char reason[240];     /* unless it runs */
    uint64_t checks;      /* GEMMs, passes over the memory, or all_reduces */
    double work, seconds; /* the operations or bytes that were timed, and their time */
    uint64_t wrong;       /* columns of products, words of memory, or elements of all_reduces */
    struct wrong_value first_wrong;
};

/* A figure that is not known is 0. */
struct sensor_totals {
    char failure[120]; /* why the sensors cannot be read; or empty */
    double watts_limit, max_watts;
    double steady_joules, steady_seconds;
    int max_celsius, max_memory_celsius;
    bool knows_throttling;
    double throttled_seconds[THROTTLES];
};

enum {
    FIGURE_GEMM,
    FIGURE_MEMORY,
    FIGURE_LINKS,
    FIGURE_MHZ,
    FIGURE_WATTS,
    FIGURE_CELSIUS,
    FIGURES
};

/* One rank over one span of time. A figure that is not known is 0. */
struct burn_sample {
    float figures[FIGURES]; /* in TFLOP/s, GB/s, MHz, watts and degrees */
};

/* Plain bytes, which each rank sends after each round. */
struct rank_result {
    uint64_t memory_bytes;
    struct load_result loads[LOADS];
    struct sensor_totals sensors;
    struct burn_sample sample; /* of the current pass */
    struct nic_bytes nics[RECORD_NICS];
};

/* Why a burn ended early. Plain bytes; all zeros if it finished. */
struct burn_stop {
    muster_error reason;
    int failed_devices; /* that reported an error or hung under the load */
    int failed_rank;    /* the first of them, whose error is the reason */
};

struct sample_time {
    double seconds; /* at its end */
    bool is_pulsed; /* throughout */
};

/* Start from zeros. */
struct burn_results {
    int rank_count;
    const struct rank_info *rank_infos;
    struct rank_result *ranks;
    const char *fault;   /* MUSTER_FAULT, or NULL */
    uint64_t started_us; /* since 1970 */
    double seconds_wanted, seconds;
    struct burn_stop stop;
    struct counter_report counters;

    /* When these are full, neighbours merge into their worst figures, and later ones span more. */
    struct sample_time *times;
    struct burn_sample *samples; /* by time, and then by rank */
    int sample_count, sample_capacity;
    uint64_t passes, passes_per_sample;
};

/* Free the results even if this fails. They keep `rank_infos`. */
muster_status burn_results_open(struct burn_results *results, const struct rank_info *rank_infos,
                                int rank_count, muster_error *error);

/* Keeps each rank's `sample`, at the present `seconds`. */
void burn_results_end_pass(struct burn_results *results, bool is_pulsed);
void burn_results_free(struct burn_results *results);

/* A rise of a NIC can be a fault only if that NIC has carried the all_reduces. */
void burn_results_mark_used_nics(struct burn_results *results);

/* The first reason stands, unless only a later one is the failure of a device. */
void burn_stop_add(struct burn_stop *stop, const struct burn_stop *other);

/* In TFLOP/s for a format, and otherwise in GB/s; 0 if it was not timed. */
static inline double load_rate(int load, double work, double seconds)
{
    return seconds > 0 ? work / seconds / (load < GEMM_FORMATS ? 1e12 : 1e9) : 0;
}

static inline const char *load_rate_unit(int load)
{
    return load < GEMM_FORMATS ? "TFLOP/s" : "GB/s";
}

/* Such as "node3 GPU 0000:1b:00 (rank 2)". */
muster_error burn_rank_name(const struct rank_info *rank_infos, int rank);

/* Such as "in fp8 at 12.0 s, row 5 of column 7 was 0x4 and not 0x5 (bit 0)". */
muster_error wrong_value_text(int load, const struct wrong_value *wrong);

#endif
