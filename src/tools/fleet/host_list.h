/* Lists of hosts in Slurm's notation, such as "gpu[001-200],rack[1-2]-n[1,3]". */
#ifndef MUSTER_TOOLS_FLEET_HOST_LIST_H
#define MUSTER_TOOLS_FLEET_HOST_LIST_H

#include <jansson.h>
#include <stdbool.h>

#include "muster.h"

enum { HOST_LIST_MAX = 65536 };

/* Different names, in the order of their arrival. Start from zeros. */
struct host_list {
    char **names;
    int count;
    json_t *index; /* from each name to its place */
};

/*
 * A name has up to 64 letters, digits, '.', '-' and '_', and begins with a letter or a digit. So it
 * is safe as a file's name and as a word of a command. Any other name is MUSTER_INVALID, and so is
 * a name that the list already has. Free the list even after a failure.
 */
muster_status host_list_add(struct host_list *list, const char *name, muster_error *error);

/* Adds the hosts of a text. Commas and white space separate its items. */
muster_status host_list_parse(struct host_list *list, const char *text, muster_error *error);

/*
 * Reads the value of an option, which the errors name. As for `srun --nodelist`, a value with a '/'
 * is a file, in which '#' begins a comment. A list without hosts is an error.
 */
muster_status host_list_read(struct host_list *list, const char *option, const char *value,
                             muster_error *error);

/* The place of a name, or -1. */
int host_list_find(const struct host_list *list, const char *name);

/* Joins names in their order, with ranges for consecutive numbers. From malloc; or NULL. */
char *host_names_join(const char *const *names, int count);

void host_list_free(struct host_list *list);

#endif
