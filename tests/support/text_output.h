/* Reading a benchmark's output as strictly as the health checks that parse nccl-tests do. */
#ifndef MUSTER_TESTS_SUPPORT_TEXT_OUTPUT_H
#define MUSTER_TESTS_SUPPORT_TEXT_OUTPUT_H

#include <stdint.h>

#include "tests/support/command.h"

enum { TEXT_OUTPUT_MAX_ROWS = 1024, NOT_CHECKED = -1 };

struct parsed_half {
    double time;
    double algbw;
    double busbw;
    int64_t wrong; /* or NOT_CHECKED */
    double i_min;  /* this and the rest under -I */
    double i_max;
    double i_p99;
    double i_cv;
};

struct parsed_row {
    uint64_t size;
    uint64_t count;
    char type[16];
    char op[16];
    int root;
    struct parsed_half halves[2]; /* out of place, then in place */
    char timestamp[24];           /* under -S */
};

struct parsed_output {
    int ranks;
    int row_count;
    int64_t failed_checks;
    double average;
    struct parsed_row rows[TEXT_OUTPUT_MAX_ROWS];
};

/*
 * Reads the output of a command that finished its sweep, and requires the format's every rule. Rows
 * must have the columns that the table's head names, and more than 13 only if the command asks.
 */
const struct parsed_output *text_output_parse(void);

/* The same, and requires these numbers of ranks and rows, all checked and without wrong data. */
const struct parsed_output *text_output_require_clean(int ranks, int rows);

/* Requires `sizes` rows for each of the 12 types and each of the 6 operators, in their order. */
void text_output_require_every_type_and_op(const struct parsed_output *report, int sizes);

/* Requires algbw to follow from size and time, and busbw to be `factor` times it. */
void text_output_require_bandwidths(const struct parsed_output *report, double factor);

#endif
