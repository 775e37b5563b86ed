/* Noticing that this rank waits for one that has left. */
#include "engine/api/departures.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/error.h"
#include "engine/comm.h"
#include "engine/flight/heartbeat.h"

/* What a rank has sent just before it left has this long to arrive. A diagnosis needs it too. */
#define LEAST_WAIT_NS STALL_NS

#define CHECK_PAUSE_NS (500 * NS_PER_MS)
#define DIAL_TURN_NS (10 * NS_PER_MS)

/* A wait must outlast the news too, since it may have begun long before the rank sent its data. */
enum { LEAST_LOOKS = 5 };

void departures_close(struct departures *departures)
{
    if (departures->dial)
        dial_close(departures->dial);
    free(departures->dial);
    departures->dial = NULL;
}

/* It goes no further than the proof, because a hello would start a diagnosis. */
static void continue_call(muster_comm *comm, struct departures *departures)
{
    struct dial *dial = departures->dial;
    const bool answered = dial_run(dial, clock_now() + DIAL_TURN_NS);
    if (!answered && dial_goes_on(dial) && clock_now() < departures->called_at + CHECK_PAUSE_NS)
        return;
    if (!answered && !dial_awaits_answer(dial) && dial_was_refused(dial))
        bootstrap_note_departure(comm->bootstrap, departures->called);
    departures_close(departures);
}

static void check_rank(muster_comm *comm, struct departures *departures, int rank)
{
    const struct record_seat *seats = comm->recorder.file.record->seats;
    const struct wire_id *id = &comm->recorder.ids[rank];
    departures->called = rank;
    departures->called_at = clock_now();
    departures->next_check[rank] = departures->called_at + CHECK_PAUSE_NS;
    if (seats[rank].space == seats[comm->rank].space &&
        host_process_state(seats[rank].pid, seats[rank].process) == PROCESS_GONE) {
        bootstrap_note_departure(comm->bootstrap, rank);
        return;
    }
    if (!bootstrap_hub_is_gone(comm->bootstrap) || id->place.port == 0)
        return;
    departures->dial = calloc(1, sizeof *departures->dial);
    if (!departures->dial)
        return;
    departures->dial->token = id->token;
    dial_add_place(departures->dial, &id->place, &(struct dial_origin){.settings = &comm->local});
    continue_call(comm, departures);
}

static void check_ranks(muster_comm *comm, struct departures *departures)
{
    if (departures->dial)
        continue_call(comm, departures);
    const uint64_t start = clock_now();
    const int first = departures->called + 1;
    for (int i = 0; i < comm->ranks && !departures->dial && clock_now() < start + DIAL_TURN_NS;
         i++) {
        const int rank = (first + i) % comm->ranks;
        if (start >= departures->next_check[rank] && bootstrap_take_query(comm->bootstrap, rank))
            check_rank(comm, departures, rank);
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
    fate_announce(&comm->fate, MUSTER_PEER, error.text);
}

/* Only a wait that has been renewed since the last look shows that the data has not come. */
void departures_look(muster_comm *comm)
{
    struct departures *departures = &comm->recorder.departures;
    struct record_wait in_vain = {0};
    for (int channel = 0; channel < MAX_CHANNELS; channel++) {
        struct long_wait shown;
        RECORD_GET(shown, comm->executor->exec_status->waits[channel]);
        const bool renewed = shown.number && shown.detail != departures->seen[channel].detail;
        departures->seen[channel] = shown;
        const struct record_wait wait = lookout_unpack(shown, clock_now());
        if (renewed && wait_length(&wait) >= LEAST_WAIT_NS && wait.peer < comm->ranks &&
            bootstrap_has_left(comm->bootstrap, wait.peer))
            in_vain = wait;
    }
    if (in_vain.number && ++departures->looks[in_vain.peer] >= LEAST_LOOKS)
        fail_wait(comm, &in_vain);
    else
        check_ranks(comm, departures);
}
