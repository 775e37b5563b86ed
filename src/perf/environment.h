/* Which environment variables a results file may record. People pass such files around. */
#ifndef MUSTER_PERF_ENVIRONMENT_H
#define MUSTER_PERF_ENVIRONMENT_H

enum variable_kind {
    VARIABLE_UNRELATED,
    VARIABLE_SETTING,
    VARIABLE_SECRET /* named like a setting, but only its name may be shown */
};

/* `entry` is NAME=value. */
enum variable_kind environment_classify(const char *entry);

#endif
