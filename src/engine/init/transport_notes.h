/* The sentences that tell the user which transports the ranks use, and why not faster ones. */
#ifndef MUSTER_ENGINE_INIT_TRANSPORT_NOTES_H
#define MUSTER_ENGINE_INIT_TRANSPORT_NOTES_H

#include "engine/tuning/methods.h"

/* Each text completes the words "the link uses". */
extern const char *const transport_notes_p2p_text[P2P_TYPE_COUNT];

/* Sentences about the whole job, which also cover unmet settings and warnings at start-up. */
struct transport_notes {
    int count;
    bool degraded;
    char lines[P2P_TYPE_COUNT + 15 + NETWORK_WARNING_COUNT][sizeof(muster_error)];
};

/* Starts the notes, with the links inside islands. */
void transport_notes_islands(struct transport_notes *notes, const struct link_map *map);

void transport_notes_add(struct transport_notes *notes, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Notes what the settings ask for and do not get. */
void transport_notes_settings(struct transport_notes *notes, const struct methods *methods,
                              const struct settings *settings);

/* The ranks with a GPU whose NICs cannot reach its memory. */
struct staged_ranks {
    bool any_gpu;
    int count;
    const char *reason; /* of the first such rank */
    int partly;         /* the other ranks that stage some of their links */
    int link[2];        /* the first of those links */
};

void transport_notes_network(struct transport_notes *notes, const struct link_map *map,
                             const struct network_facts *facts, struct staged_ranks staged);

/* Logs one rank's links inside its island. The network logs the other links as they connect. */
void transport_notes_log_links(const struct log *log, const struct link_map *map, int rank);

#endif
