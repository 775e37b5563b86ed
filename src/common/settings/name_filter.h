/*
 * NCCL's lists of devices: [^][=]name[:port],... A name is a prefix, unless the list starts with
 * `=`. With `^` the list says what to leave out. Whatever follows a port (a rail, a plane) is
 * skipped. As in NCCL, a blank is part of a name, which then matches nothing.
 */
#ifndef MUSTER_COMMON_SETTINGS_NAME_FILTER_H
#define MUSTER_COMMON_SETTINGS_NAME_FILTER_H

#include <stdbool.h>

enum { NAME_FILTER_ANY_PORT = -1 };

/* A list without names allows everything. */
bool name_filter_allows(const char *filter, const char *name, int port);

/* Whether the list names the device. A device that is merely not excluded does not count. */
bool name_filter_lists(const char *filter, const char *name, int port);

/* The same, but the list must have the whole name and not only a prefix. */
bool name_filter_lists_exactly(const char *filter, const char *name);

#endif
