/*
 * Recognising a misspelt variable. NCCL and its plug-ins have hundreds, and gain more with each
 * release, so being unknown is no fault: only a name that is close to a common name counts.
 */
#include "tools/doctor/check.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "common/settings/settings.h"
#include "common/sizes.h"

/* Beside the settings' table: NCCL's common variables, and the benchmarks' variables. */
static const char *const others[] = {"NCCL_COLLNET_ENABLE",       "NCCL_CUMEM_ENABLE",
                                     "NCCL_DEBUG_SUBSYS",         "NCCL_DMABUF_ENABLE",
                                     "NCCL_IB_ADAPTIVE_ROUTING",  "NCCL_IB_PCI_RELAXED_ORDERING",
                                     "NCCL_IB_SPLIT_DATA_ON_QPS", "NCCL_NET_GDR_READ",
                                     "NCCL_NSOCKS_PERTHREAD",     "NCCL_SOCKET_FAMILY",
                                     "NCCL_RAS_ENABLE",           "NCCL_TESTS_MIN_BW",
                                     "NCCL_TESTS_SPLIT",          "NCCL_TESTS_SPLIT_MASK",
                                     "NCCL_TESTS_SPLIT_VERBOSE",  "NCCL_TESTS_DEVICE",
                                     "MUSTER_ALLOW_DEGRADED",     "MUSTER_OVERSUBSCRIBE",
                                     "MUSTER_NCCL_LIB",           "MUSTER_DEVICE",
                                     "CUDA_VISIBLE_DEVICES"};

/* NULL after the last. */
static const char *known_name(size_t index)
{
    return index < COUNT_OF(others) ? others[index] : settings_table[index - COUNT_OF(others)].name;
}

/* Letters that must be added, dropped or changed. */
static int edit_distance(const char *one, const char *other)
{
    int row[VARIABLE_NAME_SIZE];
    const int length = (int)strlen(other);
    for (int j = 0; j <= length; j++)
        row[j] = j;
    for (int i = 0; one[i]; i++) {
        int diagonal = row[0]++;
        for (int j = 1; j <= length; j++) {
            const int changed = diagonal + (one[i] != other[j - 1]);
            diagonal = row[j];
            row[j] = (int)size_min(changed, size_min(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

/* Such as NCCL_DISABLE_P2P, or two letters that have changed places. */
static bool has_same_letters(const char *one, const char *other)
{
    static const signed char none[256];
    signed char counts[256] = {0};
    for (; *one && *other; one++, other++) {
        counts[(unsigned char)*one]++;
        counts[(unsigned char)*other]--;
    }
    return *one == *other && memcmp(counts, none, sizeof none) == 0;
}

bool misspelling_find(const char *name, char meant[VARIABLE_NAME_SIZE])
{
    /* Among shorter names, real names lie two edits apart: NCCL_IB_DISABLE and NCCL_NVB_DISABLE. */
    enum { LONG_NAME = 18 };
    char upper[VARIABLE_NAME_SIZE] = "";
    for (int i = 0; name[i] && i < VARIABLE_NAME_SIZE - 1; i++)
        upper[i] = (char)toupper((unsigned char)name[i]);

    /* Other libraries copy NCCL's names, as in RCCL_DEBUG and HCCL_ALGO. */
    if (strncmp(upper, "NC", 2) != 0 && strncmp(upper, "MUSTER", 6) != 0 &&
        strncmp(upper, "CUDA", 4) != 0)
        return false;
    int fewest = strlen(upper) >= LONG_NAME ? 3 : 2;
    *meant = '\0';
    const char *known = NULL;
    for (size_t i = 0; (known = known_name(i)); i++) {
        if (strcmp(known, name) == 0)
            return false;
        int edits = edit_distance(upper, known);
        if (edits > 1 && has_same_letters(upper, known))
            edits = 1;
        if (edits < fewest) {
            fewest = edits;
            snprintf(meant, VARIABLE_NAME_SIZE, "%s", known);
        }
    }
    return *meant != '\0';
}
