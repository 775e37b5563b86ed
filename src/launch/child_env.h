/* Changes to the environment, for a child. */
#ifndef MUSTER_LAUNCH_CHILD_ENV_H
#define MUSTER_LAUNCH_CHILD_ENV_H

enum { ENV_VALUE_SIZE = 256, MAX_ENV_CHANGES = 10 };

/* An empty value unsets it. Values need no quoting beyond a pair of single quotes. */
struct env_variable {
    const char *name;
    char value[ENV_VALUE_SIZE];
};

struct env_changes {
    int count;
    struct env_variable list[MAX_ENV_CHANGES];
};

#endif
