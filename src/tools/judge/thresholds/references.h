/* References: the busbw that healthy systems reach, as published or as given by the user. */
#ifndef MUSTER_TOOLS_JUDGE_THRESHOLDS_REFERENCES_H
#define MUSTER_TOOLS_JUDGE_THRESHOLDS_REFERENCES_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "muster.h"

enum { REFERENCE_MAX_POINTS = 40 };

struct reference_point {
    uint64_t bytes;
    double busbw; /* GB/s */
};

/* One collective on one system. */
struct reference {
    const char *gpu;
    int gpus_per_host;
    int hosts;
    const char *collective;
    const char *source;
    struct reference_point points[REFERENCE_MAX_POINTS + 1]; /* by rising size, then zeros */
    double without_nvls; /* at its largest size; 0 if the figures do not use NVLS */
    double tolerance; /* the fraction by which a healthy system may be slower; 0 for the default */
    bool is_range;    /* systems of this kind differ too much for a gate */
    int max_hosts;    /* if it holds for `hosts` up to this many; otherwise 0 */
};

/* The user's references (user_references.c), which take precedence. Start from zeros. */
struct user_references {
    struct reference *list;
    int count;
    char *text; /* that they point into */
};

#define REFERENCES_FORMAT "muster-references"

/*
 * Takes over a text from malloc. A refusal is MUSTER_INVALID, and names the line and the cause.
 * Free the references in either case.
 */
muster_status user_references_parse(struct user_references *references, char *text,
                                    muster_error *error);

/* The same for a file, which a refusal names too. */
muster_status user_references_read(struct user_references *references, const char *path,
                                   muster_error *error);
void user_references_free(struct user_references *references);

void reference_print_line(FILE *stream, const struct reference *reference);

/* Figures of NCCL with default settings. NVLink joins a row's hosts, in racks of at most 18. */
extern const struct reference published_references[];
extern const size_t published_reference_count;

static inline const struct reference_point *reference_last_point(const struct reference *reference)
{
    const struct reference_point *point = reference->points;
    while (point[1].bytes)
        point++;
    return point;
}

#endif
