/* Reading the counters of NICs and of TCP from the kernel's files. A NIC's firmware may hang. */
#ifndef MUSTER_COUNTERS_READ_NETWORK_H
#define MUSTER_COUNTERS_READ_NETWORK_H

#include "counters/counter_table.h"

/* Start from zeros, with the first two fields set. The table must be empty. */
struct network_reader {
    const char *root;
    struct counter_table *table;
    char *paths[TABLE_MAX_COUNTERS]; /* of the table's counters */
    uint64_t tcp_sent;               /* at the first reading */
};

/* Adds the counters of every NIC, and a gap for each group that a NIC lacks. */
void network_reader_open(struct network_reader *reader);
void network_reader_read(struct network_reader *reader);
void network_reader_close(struct network_reader *reader);

#endif
