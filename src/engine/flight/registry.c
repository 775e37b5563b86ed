/* All flight records of this process. */
#include "engine/flight/registry.h"

#include <pthread.h>
#include <stdlib.h>

#include "common/clock.h"
#include "engine/diagnosis/snapshot.h"

#define EXIT_TIMEOUT_NS (4 * NS_PER_S)
#define MIN_WAIT_NS (500 * NS_PER_MS)

/* An expired wait lets its rank go on, but for this long it still explains why the rank is late. */
#define EXPIRED_WAIT_NS (5 * NS_PER_S)

static pthread_once_t hooked = PTHREAD_ONCE_INIT;
/* Among hundreds of readers, a writer without priority might never get its turn. */
static pthread_rwlock_t lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static struct registry_entry *entries;

/* Until when any record shows a long wait. This saves each record a search of all the others. */
static _Atomic uint64_t waits_until;

static void run_exit_hooks(int exit_status, void *unused)
{
    (void)unused;
    const uint64_t deadline = clock_now() + EXIT_TIMEOUT_NS;
    pthread_rwlock_rdlock(&lock);
    for (const struct registry_entry *at = entries; at; at = at->next)
        at->at_exit(at->context, exit_status, deadline);
    pthread_rwlock_unlock(&lock);
}

/* A child has none of the threads, and the files are its parent's. */
static void reset_in_child(void)
{
    lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    entries = NULL;
}

/* This runs after CUDA has started, so that run_exit_hooks runs before CUDA's own exit hook. */
static void install_hooks(void)
{
    pthread_atfork(NULL, NULL, reset_in_child);
    (void)on_exit(run_exit_hooks, NULL);
}

void registry_add(struct registry_entry *entry)
{
    pthread_once(&hooked, install_hooks);
    pthread_rwlock_wrlock(&lock);
    entry->next = entries;
    entries = entry;
    pthread_rwlock_unlock(&lock);
}

void registry_remove(struct registry_entry *entry)
{
    pthread_rwlock_wrlock(&lock);
    struct registry_entry **link = &entries;
    while (*link && *link != entry)
        link = &(*link)->next;
    if (*link)
        *link = entry->next;
    pthread_rwlock_unlock(&lock);
}

static bool shares_its_device(const struct record_head *own)
{
    for (const struct registry_entry *at = entries; at; at = at->next) {
        const struct record_head *head = &at->record->front.head;
        if (head != own && head->job == own->job && head->rank_info.device == own->rank_info.device)
            return true;
    }
    return false;
}

static const struct record_rank_info *awaited_in(const struct record *record, uint64_t now)
{
    for (int channel = 0; channel < MAX_CHANNELS; channel++) {
        struct record_wait wait;
        RECORD_GET(wait, record->front.waits[channel]);
        const uint64_t memory_ns = wait.expired ? EXPIRED_WAIT_NS : WAIT_STALE_NS;
        if (wait.number && wait.since_ns + MIN_WAIT_NS <= wait.seen_ns &&
            wait.seen_ns + memory_ns >= now && wait.peer < record->front.head.ranks)
            return &record_rank_infos(record)[wait.peer];
    }
    return NULL;
}

void registry_note_waits(const struct record *record, uint64_t now)
{
    if (!awaited_in(record, now))
        return;
    pthread_rwlock_rdlock(&lock);
    for (struct registry_entry *at = entries; at; at = at->next)
        if (at->record == record)
            at->waits_until = waits_until = now + EXPIRED_WAIT_NS;
    pthread_rwlock_unlock(&lock);
}

/* Each communicator has its own rank numbers, so a rank is identified by its device if possible. */
struct record_rank_info registry_awaited(const struct record *own, uint64_t now)
{
    const struct record_head *mine = &own->front.head;
    const struct record_rank_info *found = NULL;
    if (now > waits_until)
        return (struct record_rank_info){0};
    pthread_rwlock_rdlock(&lock);
    for (const struct registry_entry *at = entries; at && !found; at = at->next) {
        const struct record_head *head = &at->record->front.head;
        if (now <= at->waits_until && head->job != mine->job &&
            head->rank_info.device == mine->rank_info.device &&
            (head->rank_info.job_rank == mine->rank_info.job_rank || !shares_its_device(mine)))
            found = awaited_in(at->record, now);
    }
    const struct record_rank_info rank_info = found ? *found : (struct record_rank_info){0};
    pthread_rwlock_unlock(&lock);
    return rank_info;
}
