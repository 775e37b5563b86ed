/* Noticing that this rank waits for a peer that has left. */
#include "engine/peer_exit_check.h"

#include <stdlib.h>

#include "common/host.h"
#include "engine/diagnosis/diagnosis.h"

/* Data that a rank sent just before it left has this long to arrive. A diagnosis needs it too. */
#define MIN_WAIT_NS STALL_NS

#define PROBE_INTERVAL_NS (500 * NS_PER_MS)

/* Short, because all communicators of the process share the monitor thread. */
#define DIAL_SLICE_NS NS_PER_MS

/* A wait may have begun long before the peer sent its data, so it must also outlast the exit. */
enum { MIN_SIGHTINGS = 5 };

void peer_exit_check_close(struct peer_exit_check *check)
{
    if (check->dialer)
        dialer_close(check->dialer);
    free(check->dialer);
    check->dialer = NULL;
}

/* It stops after the handshake, because a hello would start a postmortem. */
static void continue_probe(struct peer_exit_check *check)
{
    struct dialer *dialer = check->dialer;
    const bool answered = dialer_run(dialer, socket_until(clock_now() + DIAL_SLICE_NS));
    if (!answered && dialer_is_trying(dialer) && clock_now() < check->probed_at + PROBE_INTERVAL_NS)
        return;
    if (!answered && !dialer_awaits_response(dialer) && dialer_was_refused(dialer))
        bootstrap_mark_departed(check->bootstrap, check->probed_rank);
    peer_exit_check_close(check);
}

static void probe_rank(struct peer_exit_check *check, int rank)
{
    const struct record_rank_info *rank_infos = record_rank_infos(check->record);
    const struct unique_id *id = &check->ids[rank];
    check->probed_rank = rank;
    check->probed_at = clock_now();
    if (rank_infos[rank].pid_namespace == check->record->front.head.rank_info.pid_namespace &&
        host_process_state(rank_infos[rank].pid, rank_infos[rank].process) == PROCESS_GONE) {
        bootstrap_mark_departed(check->bootstrap, rank);
        return;
    }
    if (!bootstrap_root_is_gone(check->bootstrap) || id->location.port == 0)
        return;
    check->dialer = calloc(1, sizeof *check->dialer);
    if (!check->dialer)
        return;

    unique_id_add_targets(check->dialer, id,
                          &(struct unique_id_local_interfaces){.settings = check->settings});
    continue_probe(check);
}

/* A pass over the ranks may take several runs. */
static void probe_ranks(struct peer_exit_check *check)
{
    if (check->dialer)
        continue_probe(check);
    const uint64_t start = clock_now();
    if (check->next_rank == 0 && start < check->next_pass)
        return;
    while (!check->dialer && clock_now() < start + DIAL_SLICE_NS) {
        const int rank = bootstrap_take_departure_query(check->bootstrap, check->next_rank);
        check->next_rank = rank + 1;
        if (rank < 0)
            return;
        check->next_pass = start + PROBE_INTERVAL_NS;
        probe_rank(check, rank);
    }
}

/* Only a wait that the executor has renewed, which moves its start, shows that no data has come. */
const struct record_wait *peer_exit_check_run(struct peer_exit_check *check)
{
    const struct record_wait *endless_wait = NULL;
    for (int channel = 0; channel < MAX_CHANNELS; channel++) {
        const struct record_wait *wait = &check->record->front.waits[channel];
        if (wait->number && wait->since_ns != check->since_ns[channel] &&
            wait_length(wait) >= MIN_WAIT_NS && wait->peer < check->record->front.head.ranks &&
            bootstrap_has_left(check->bootstrap, wait->peer))
            endless_wait = wait;
        check->since_ns[channel] = wait->since_ns;
    }
    if (endless_wait && ++check->sightings[endless_wait->peer] >= MIN_SIGHTINGS)
        return endless_wait;
    probe_ranks(check);
    return NULL;
}
