/* All flight records of this process. */
#include "engine/flight/registry.h"

#include <pthread.h>
#include <stdlib.h>

#include "common/clock.h"
#include "engine/diagnosis/snapshot.h"

#define EXIT_PATIENCE_NS (4 * NS_PER_S)
#define LEAST_WAIT_NS (500 * NS_PER_MS)

/* A wait that has expired lets its rank go on, but still explains for this long why it is behind.
 */
#define AFTERMATH_NS (5 * NS_PER_S)

static pthread_once_t hooked = PTHREAD_ONCE_INIT;
/* Among hundreds of readers, a writer without priority might never get its turn. */
static pthread_rwlock_t lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static struct resident *residents;

/* Until when any record shows a long wait. It spares each record a look at all the others. */
static _Atomic uint64_t waits_until;

static void settle(int exit_status, void *unused)
{
    (void)unused;
    const uint64_t deadline = clock_now() + EXIT_PATIENCE_NS;
    pthread_rwlock_rdlock(&lock);
    for (const struct resident *at = residents; at; at = at->next)
        at->at_exit(at->context, exit_status, deadline);
    pthread_rwlock_unlock(&lock);
}

/* A child has none of the threads, and the files are its parent's. */
static void forget_all(void)
{
    lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    residents = NULL;
}

/* After CUDA has started, so that `settle` runs before CUDA's own end. */
static void hook(void)
{
    pthread_atfork(NULL, NULL, forget_all);
    (void)on_exit(settle, NULL);
}

void household_join(struct resident *resident)
{
    pthread_once(&hooked, hook);
    pthread_rwlock_wrlock(&lock);
    resident->next = residents;
    residents = resident;
    pthread_rwlock_unlock(&lock);
}

void household_leave(struct resident *resident)
{
    pthread_rwlock_wrlock(&lock);
    struct resident **link = &residents;
    while (*link && *link != resident)
        link = &(*link)->next;
    if (*link)
        *link = resident->next;
    pthread_rwlock_unlock(&lock);
}

static bool shares_its_device(const struct record_head *own)
{
    for (const struct resident *at = residents; at; at = at->next) {
        const struct record_head *head = &at->record->front.head;
        if (head != own && head->job == own->job && head->seat.device == own->seat.device)
            return true;
    }
    return false;
}

static const struct record_seat *awaited_in(const struct record *record, uint64_t now)
{
    for (int channel = 0; channel < MAX_CHANNELS; channel++) {
        struct record_wait wait;
        RECORD_GET(wait, record->front.waits[channel]);
        const uint64_t memory_ns = wait.expired ? AFTERMATH_NS : WAIT_STALE_NS;
        if (wait.number && wait.since_ns + LEAST_WAIT_NS <= wait.seen_ns &&
            wait.seen_ns + memory_ns >= now && wait.peer < record->front.head.ranks)
            return &record->seats[wait.peer];
    }
    return NULL;
}

void household_note_waits(const struct record *record, uint64_t now)
{
    if (!awaited_in(record, now))
        return;
    pthread_rwlock_rdlock(&lock);
    for (struct resident *at = residents; at; at = at->next)
        if (at->record == record)
            at->waits_until = waits_until = now + AFTERMATH_NS;
    pthread_rwlock_unlock(&lock);
}

/* Communicators number their ranks as they please, so a rank is known by its device if it can be.
 */
struct record_seat household_awaited(const struct record *own, uint64_t now)
{
    const struct record_head *mine = &own->front.head;
    const struct record_seat *found = NULL;
    if (now > waits_until)
        return (struct record_seat){0};
    pthread_rwlock_rdlock(&lock);
    for (const struct resident *at = residents; at && !found; at = at->next) {
        const struct record_head *head = &at->record->front.head;
        if (now <= at->waits_until && head->job != mine->job &&
            head->seat.device == mine->seat.device &&
            (head->seat.job_rank == mine->seat.job_rank || !shares_its_device(mine)))
            found = awaited_in(at->record, now);
    }
    const struct record_seat seat = found ? *found : (struct record_seat){0};
    pthread_rwlock_unlock(&lock);
    return seat;
}
