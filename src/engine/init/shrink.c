/* Standby bootstrap roots for ncclCommShrink. */
#include "engine/init/shrink.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "transport/bootstrap/unique_id.h"

muster_status shrink_open(struct shrink *shrink, struct bootstrap *bootstrap, muster_error *error)
{
    const struct bootstrap_config *config = bootstrap_config(bootstrap);
    struct unique_id own;
    shrink->standby_roots = calloc((size_t)config->ranks, sizeof own);
    if (!shrink->standby_roots)
        return FAIL_MEMORY(error, "out of memory");
    if (unique_id_listen(config->settings, false, &own, &shrink->listener, NULL) != MUSTER_OK) {
        own = (struct unique_id){0};
        shrink->listener = -1;
    }
    return bootstrap_all_gather_ids(bootstrap, &own, shrink->standby_roots, error);
}

void shrink_close(struct shrink *shrink)
{
    if (shrink->standby_roots && shrink->listener >= 0)
        socket_close(shrink->listener);
    free(shrink->standby_roots);
}

muster_status shrink_take_id(struct shrink *shrink, int first, bool is_first, muster_id *id,
                             muster_error *error)
{
    struct unique_id *held = &shrink->standby_roots[first];
    if (held->location.port == 0)
        return FAIL(
            error, MUSTER_UNSUPPORTED,
            "rank %d has no port left for it: a communicator can be shrunk once to the same "
            "first rank, and MUSTER_PORT_RANGE needs three ports for each rank",
            first);
    struct unique_id content = *held;
    *held = (struct unique_id){0};
    memcpy(id, &content, sizeof content);
    if (!is_first)
        return MUSTER_OK;
    const int listener = shrink->listener;
    shrink->listener = -1;
    return unique_id_start_root(&content, listener, 0, error);
}
