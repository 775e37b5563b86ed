/* The busbw that a plateau must reach. */
#ifndef MUSTER_TOOLS_ACCEPT_THRESHOLD_H
#define MUSTER_TOOLS_ACCEPT_THRESHOLD_H

#include "tools/accept/acceptance.h"

struct threshold {
    double busbw;        /* 0 if there is none */
    muster_error source; /* or else why there is none */
    bool is_owed;        /* there is none, and ought to be */

    /* By how much NVSwitches that reduce lift busbw above the links' rate; at least 1. */
    double switch_gain;
};

/* For a sweep of Muster's that has finished. */
struct threshold threshold_for(const struct acceptance *acceptance, int index);

#endif
