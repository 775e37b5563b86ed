/* Translating NCCL's messages about transports and fallbacks into Muster's kinds of fact. */
#include "tools/readers/nccl_info.h"

#include <fnmatch.h>
#include <string.h>

#include "common/sizes.h"

enum { NONE = -1 };

/* The first pattern that fits a line counts. */
static const struct {
    const char *pattern;
    int transport, fallback;
} messages[] = {
    {"* via NET/Socket/*", TRANSPORT_TCP, FALLBACK_NO_RDMA},
    {"Using network Socket*", NONE, FALLBACK_NO_RDMA},
    {"* via NET/*/GDRDMA*", TRANSPORT_GPUDIRECT_RDMA, NONE},
    {"* via NET/*/[0-9]*", TRANSPORT_RDMA, FALLBACK_NO_GPUDIRECT},
    {"* via SHM*", TRANSPORT_HOST_MEMORY, FALLBACK_NO_P2P},
    {"* via direct shared memory*", TRANSPORT_HOST_MEMORY, FALLBACK_NO_P2P},
    {"NVLS multicast support is not available*", NONE, FALLBACK_NO_NVLS},
    {"* 0 nvls channels*", NONE, FALLBACK_NO_NVLS},
    {"* nvls channels*", TRANSPORT_NVLS, NONE},
    {"NCCL_NVLS_ENABLE set by environment to 0*", NONE, FALLBACK_NO_NVLS},
    {"comm * nNodes * MNNVL 0*", NONE, FALLBACK_NO_MNNVL},
    {"comm * nNodes * MNNVL 1*", TRANSPORT_MNNVL, NONE},
};

static bool is_only_ring(const char *algorithms)
{
    algorithms += strspn(algorithms, "'\"");
    return strncasecmp(algorithms, "ring", 4) == 0 && strchr("'\". ", algorithms[4]);
}

void nccl_info_parse_message(struct saved_paths *paths, const char *message)
{
    static const char marker[] = "NCCL INFO ", algo[] = "NCCL_ALGO set by environment to ";
    if (!message || strncmp(message, marker, strlen(marker)) != 0)
        return;
    char start[256]; /* since a pattern's time grows faster than its text */
    snprintf(start, sizeof start, "%s", message + strlen(marker));
    message = start;
    if (strncmp(message, algo, strlen(algo)) == 0)
        paths->forces_ring = is_only_ring(message + strlen(algo));
    paths->shows_settings |= strncmp(message, "comm ", 5) == 0 || strstr(message, "ncclCommInit");
    for (size_t i = 0; i < COUNT_OF(messages); i++) {
        if (fnmatch(messages[i].pattern, message, 0) != 0)
            continue;
        if (messages[i].transport != NONE)
            paths->transports |= 1U << messages[i].transport;
        if (messages[i].fallback != NONE)
            paths->fallbacks |= 1U << messages[i].fallback;
        break;
    }
}

void nccl_info_parse_settings(struct saved_paths *paths, const char *text)
{
    static const char algo[] = "NCCL_ALGO=";
    const char *at = strstr(text, algo);
    if (at)
        paths->forces_ring = is_only_ring(at + strlen(algo));
    if (strstr(text, "NCCL_NVLS_ENABLE=0"))
        paths->fallbacks |= 1U << FALLBACK_NO_NVLS;
}
