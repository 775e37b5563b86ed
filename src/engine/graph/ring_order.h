/* The order in which the ring passes through each island. */
#ifndef MUSTER_ENGINE_GRAPH_RING_ORDER_H
#define MUSTER_ENGINE_GRAPH_RING_ORDER_H

#include "transport/p2p/link_map.h"

/* Sets the layout's ring from the links. Where no order is better, it follows the ranks. */
void ring_order_choose(struct link_map *map);

#endif
