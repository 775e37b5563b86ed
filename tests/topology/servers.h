/* The fake servers in tests/topology/servers. */
#ifndef MUSTER_TESTS_TOPOLOGY_SERVERS_H
#define MUSTER_TESTS_TOPOLOGY_SERVERS_H

#include "topology/topology.h"

/* Ends with NULL. */
extern const char *const server_names[];

/* Both skip the test outside the source tree. The path lasts until the next call. */
const char *server_path(const char *name);

/* Free it with free(). */
struct topology *server_load(const char *name);

/* Between two GPUs, by their indices. */
struct topology_path server_gpu_path(const struct topology *topology, int gpu, int peer);

/* Whether a caveat holds the words. */
bool server_warns(const struct topology *topology, const char *words);

#endif
