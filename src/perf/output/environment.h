/* Which environment variables a results file may record. People pass such files around. */
#ifndef MUSTER_PERF_OUTPUT_ENVIRONMENT_H
#define MUSTER_PERF_OUTPUT_ENVIRONMENT_H

#include <stdbool.h>

/* True for any text that may hold a secret. */
bool environment_looks_secret(const char *entry);

/* True for a NAME=value that steers NCCL, Muster or CUDA, and does not look like a secret. */
bool environment_may_record(const char *entry);

#endif
