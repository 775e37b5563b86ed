/* The environment variables that the engine reads, each declared once. */
#ifndef MUSTER_COMMON_SETTINGS_H
#define MUSTER_COMMON_SETTINGS_H

#include <stdbool.h>
#include <stdint.h>

#include "muster.h"

enum algorithm_choice {
    ALGORITHM_AUTO,
    ALGORITHM_ONE_SHOT,
    ALGORITHM_TWO_SHOT,
    ALGORITHM_RING,
    ALGORITHM_CHOICES
};

enum protocol_choice { CHOOSE_PROTOCOL_AUTO, CHOOSE_LL, CHOOSE_SIMPLE, PROTOCOL_CHOICES };

enum fault_kind {
    FAULT_NONE,
    FAULT_CORRUPT, /* the rank damages one element of every result */
    FAULT_LINK     /* the rank sends a wrong pattern in the first test of its links */
};

/* Plain numbers, so that ranks can exchange and compare them. */
struct settings {
    int p2p_disable;
    int shm_disable;
    int max_channels; /* 0 when unset */
    int algorithm;    /* enum algorithm_choice */
    int protocol;     /* enum protocol_choice */
    int fault;        /* enum fault_kind */
    int fault_rank;
};

struct setting {
    const char *name;
    const char *help;
    size_t offset; /* of its value in struct settings */
    size_t size;
    muster_status (*read)(const char *name, const char *text, int *value, muster_error *error);
};

/* Ends with an entry whose name is NULL. */
extern const struct setting settings_table[];

/* Reads the environment for a job of `ranks`. A bad value is MUSTER_INVALID. */
muster_status settings_read(struct settings *settings, int ranks, muster_error *error);

/* The name of a variable in which two ranks differ, or NULL. */
const char *settings_difference(const struct settings *a, const struct settings *b);

#endif
