/* The records of one GPU share a thread, and one whose fetch hangs must not silence another. */
#include <criterion/criterion.h>
#include <unistd.h>

#include "common/clock.h"
#include "engine/flight/timestamp_thread.h"

TestSuite(timestamp_thread, .timeout = 60);

/* It stands in for a communicator's stream. */
struct fake_stream {
    atomic_bool is_blocked;
    atomic_int thread;
};

static bool fetch(struct executor *executor, void *stream, uint64_t deadline)
{
    (void)executor;
    struct fake_stream *fake = stream;
    fake->thread = gettid();
    while (fake->is_blocked && clock_now() < deadline)
        clock_sleep(100 * NS_PER_US);
    return !fake->is_blocked;
}

static muster_status select_device(int device, muster_error *error)
{
    (void)device, (void)error;
    return MUSTER_OK;
}

static struct timestamp_thread *start(struct record *record, struct fake_stream *stream)
{
    static const struct device_ops device = {.select = select_device};
    static const struct executor_ops executor = {.fetch_timestamps = fetch};
    const struct timestamp_thread_config config = {record, &device, &executor, NULL, stream};
    struct timestamp_thread *state = NULL;
    record->front.calls = 1;
    cr_assert_eq(timestamp_thread_start(&state, &config, NULL), MUSTER_OK);
    return state;
}

static bool is_silent_after_refresh(struct timestamp_thread *state, const struct record *record)
{
    timestamp_thread_refresh(state, 30 * NS_PER_S);
    return record_word(&record->front.heartbeat.gpu_silent);
}

Test(timestamp_thread, only_the_record_whose_fetch_hangs_is_silent_and_only_while_it_hangs)
{
    static struct record hung_record, sound_record;
    struct fake_stream hung_stream = {.is_blocked = true}, sound_stream = {0};
    struct timestamp_thread *hung = start(&hung_record, &hung_stream);
    struct timestamp_thread *sound = start(&sound_record, &sound_stream);
    cr_assert(!is_silent_after_refresh(sound, &sound_record));
    cr_assert(is_silent_after_refresh(hung, &hung_record));
    cr_assert(!is_silent_after_refresh(sound, &sound_record));
    cr_assert_eq(hung_stream.thread, sound_stream.thread);
    hung_stream.is_blocked = false;
    cr_assert(!is_silent_after_refresh(hung, &hung_record));
    timestamp_thread_stop(hung);
    timestamp_thread_stop(sound);
}

/* A fetch may wait behind a stalled operation. The failure that asks for it also ends that wait. */
Test(timestamp_thread, a_request_gives_an_overdue_fetch_time_to_end)
{
    static struct record record;
    struct fake_stream stream = {.is_blocked = true};
    struct timestamp_thread *state = start(&record, &stream);
    cr_assert(is_silent_after_refresh(state, &record));
    const uint64_t asked_at = clock_now();
    cr_assert(is_silent_after_refresh(state, &record));
    cr_assert_geq(clock_now() - asked_at, 250 * NS_PER_MS);
    timestamp_thread_stop(state);
}
