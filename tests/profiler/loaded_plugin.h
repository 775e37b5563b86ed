/* The real profiler plug-in, called as NCCL calls it in one version of the interface. */
#ifndef MUSTER_TESTS_PROFILER_LOADED_PLUGIN_H
#define MUSTER_TESTS_PROFILER_LOADED_PLUGIN_H

#include "common/nccl_profiler.h"

enum { OLDEST_VERSION = 3, NEWEST_VERSION = 7 };

#define PLUGIN_FILE "libnccl-profiler-muster.so"

struct plugin_comm {
    void *context;
    uint64_t id;
    int rank;
};

/* What the plug-in has asked for, and the last line that it has logged. */
extern int plugin_mask;
extern char plugin_logged[256];

void plugin_load(const char *path, int wanted_version);
void plugin_unload(void);

struct plugin_comm plugin_init(uint64_t id, int ranks, int rank);
void plugin_finalize(const struct plugin_comm *comm);

/* The event is rewritten for the version. One that the version or the mask lacks gives NULL. */
void *plugin_start(const struct plugin_comm *comm, struct nccl_event_v5 event);

/* Both do nothing for NULL, and the first does nothing for a state that the version lacks. */
void plugin_state(void *handle, enum nccl_event_state state, uint64_t argument);
void plugin_stop(void *handle);

#endif
