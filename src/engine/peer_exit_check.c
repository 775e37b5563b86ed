/* Noticing that this rank waits for one that has left. */
#include "engine/peer_exit_check.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/error.h"
#include "engine/comm.h"
#include "engine/flight/heartbeat.h"

/* What a rank has sent just before it left has this long to arrive. A diagnosis needs it too. */
#define MIN_WAIT_NS STALL_NS

#define PROBE_INTERVAL_NS (500 * NS_PER_MS)
#define DIAL_SLICE_NS (10 * NS_PER_MS)

/* A wait must outlast the news too, since it may have begun long before the rank sent its data. */
enum { MIN_SIGHTINGS = 5 };

void peer_exit_check_close(struct peer_exit_check *check)
{
    if (check->dial)
        dial_close(check->dial);
    free(check->dial);
    check->dial = NULL;
}

/* It goes no further than the proof, because a hello would start a diagnosis. */
static void continue_probe(muster_comm *comm, struct peer_exit_check *check)
{
    struct dial *dial = check->dial;
    const bool answered = dial_run(dial, clock_now() + DIAL_SLICE_NS);
    if (!answered && dial_goes_on(dial) && clock_now() < check->probed_at + PROBE_INTERVAL_NS)
        return;
    if (!answered && !dial_awaits_answer(dial) && dial_was_refused(dial))
        bootstrap_note_departure(comm->bootstrap, check->probed_rank);
    peer_exit_check_close(check);
}

static void probe_rank(muster_comm *comm, struct peer_exit_check *check, int rank)
{
    const struct record_seat *seats = comm->recorder.file.record->seats;
    const struct wire_id *id = &comm->recorder.ids[rank];
    check->probed_rank = rank;
    check->probed_at = clock_now();
    check->next_probe[rank] = check->probed_at + PROBE_INTERVAL_NS;
    if (seats[rank].space == seats[comm->rank].space &&
        host_process_state(seats[rank].pid, seats[rank].process) == PROCESS_GONE) {
        bootstrap_note_departure(comm->bootstrap, rank);
        return;
    }
    if (!bootstrap_hub_is_gone(comm->bootstrap) || id->place.port == 0)
        return;
    check->dial = calloc(1, sizeof *check->dial);
    if (!check->dial)
        return;
    check->dial->token = id->token;
    dial_add_place(check->dial, &id->place, &(struct dial_origin){.settings = &comm->local});
    continue_probe(comm, check);
}

static void probe_ranks(muster_comm *comm, struct peer_exit_check *check)
{
    if (check->dial)
        continue_probe(comm, check);
    const uint64_t start = clock_now();
    const int first = check->probed_rank + 1;
    for (int i = 0; i < comm->ranks && !check->dial && clock_now() < start + DIAL_SLICE_NS; i++) {
        const int rank = (first + i) % comm->ranks;
        if (start >= check->next_probe[rank] && bootstrap_take_query(comm->bootstrap, rank))
            probe_rank(comm, check, rank);
    }
}

static void fail_wait(muster_comm *comm, const struct record_wait *wait)
{
    muster_error error;
    error_format(&error,
                 "operation #%" PRIu64 " (%s) waits for rank %u, which has left: its process has "
                 "ended, or it has aborted or closed the communicator",
                 wait->number, operation_names[wait->operation], wait->peer);

    /* A rank that has given up by itself makes the diagnosis spare those that nobody waits for. */
    witness_seal(comm->recorder.witness, MUSTER_ABORTED, error.text);
    async_error_raise_nowait(&comm->async_error, MUSTER_PEER, error.text);
}

/* Only a wait that has been renewed since the last look shows that the data has not come. */
void peer_exit_check_run(muster_comm *comm)
{
    struct peer_exit_check *check = &comm->recorder.departures;
    struct record_wait in_vain = {0};
    for (int channel = 0; channel < MAX_CHANNELS; channel++) {
        struct long_wait shown;
        RECORD_GET(shown, comm->device.executor->exec_status->waits[channel]);
        const bool renewed = shown.number && shown.detail != check->seen[channel].detail;
        check->seen[channel] = shown;
        const struct record_wait wait = lookout_unpack(shown, clock_now());
        if (renewed && wait_length(&wait) >= MIN_WAIT_NS && wait.peer < comm->ranks &&
            bootstrap_has_left(comm->bootstrap, wait.peer))
            in_vain = wait;
    }
    if (in_vain.number && ++check->sightings[in_vain.peer] >= MIN_SIGHTINGS)
        fail_wait(comm, &in_vain);
    else
        probe_ranks(comm, check);
}
