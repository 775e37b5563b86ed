/* The typed facts about a communicator's transports. transport_notes.h has the sentences. */
#ifndef MUSTER_ENGINE_INIT_TRANSPORT_FACTS_H
#define MUSTER_ENGINE_INIT_TRANSPORT_FACTS_H

#include "common/run_fact/fact_list.h"
#include "transport/p2p/link_map.h"

/* Each rank's transports inside its island, and the reasons for host memory. */
void transport_facts_islands(struct fact_list *facts, const struct link_map *map);

/* The pairs whose peer memory failed its test. NCCL_SHM_DISABLE=1 later separates such a pair. */
void transport_facts_failed_links(struct fact_list *facts, const struct link_map *map);

/* The pairs that have failed their test in shared memory, which is the last resort. */
void transport_facts_dead_links(struct fact_list *facts, const struct link_map *map,
                                const uint8_t (*failed)[ISLAND_MAX_RANKS]);

void transport_facts_add(struct fact_list *facts, enum transport_kind kind, int rank);

/*
 * Collective, after a step that needs the GPU driver has failed on some rank. Adds `fact` with the
 * driver's error for each rank that has had one since its last take_error, or else adds `fact` as
 * it is. Returns what it added for the lowest such rank.
 */
struct run_fact transport_facts_driver_failure(muster_comm *comm, struct run_fact fact);

#endif
