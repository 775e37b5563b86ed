/* The check of -B, that an operation gives the same bits each time that it gets the same inputs. */
#ifndef MUSTER_PERF_MEASURE_BITWISE_H
#define MUSTER_PERF_MEASURE_BITWISE_H

#include "perf/measure/test_case.h"

/* All ranks call it together, and get the same result. It does nothing without -B. */
muster_status bitwise_run(const struct test_case *test, struct bitwise_result *result);

#endif
