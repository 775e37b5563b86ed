/* Telling settings from secrets. In doubt it is a secret: a missing setting does less harm. */
#include "perf/output/environment.h"

#include <string.h>

#include "common/sizes.h"

static bool is_related(const char *entry)
{
    static const char *const prefixes[] = {"NCCL_", "MUSTER_", "CUDA_"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (strncmp(entry, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

/* Values are searched too, since a plug-in's options or a URL's query can hold "token=...". */
bool environment_looks_secret(const char *entry)
{
    static const char *const words[] = {"KEY",  "TOKEN",   "SECRET", "PASS",   "PWD",  "CRED",
                                        "AUTH", "PRIVATE", "COOKIE", "BEARER", "CERT", "SIGNATURE"};
    /* InfiniBand's partition key is an address, and often the reason for a failure. */
    static const char partition[] = "NCCL_IB_PKEY=";
    if (strncmp(entry, partition, strlen(partition)) == 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strcasestr(entry, words[i]))
            return true;
    /* A URL can carry a login or a signature in any of its parts. */
    return strstr(entry, "://") != NULL;
}

bool environment_may_record(const char *entry)
{
    return is_related(entry) && !environment_looks_secret(entry);
}
