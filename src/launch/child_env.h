/* Changes to the environment, for a child. */
#ifndef MUSTER_LAUNCH_CHILD_ENV_H
#define MUSTER_LAUNCH_CHILD_ENV_H

enum { VARIABLE_SIZE = 256, MOST_VARIABLES = 10 };

/* An empty value unsets it. Values need no quoting beyond a pair of single quotes. */
struct variable {
    const char *name;
    char value[VARIABLE_SIZE];
};

struct variables {
    int count;
    struct variable list[MOST_VARIABLES];
};

#endif
