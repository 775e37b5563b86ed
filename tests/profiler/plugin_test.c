/* The records that the real plug-in writes for single events, and its life in a process. */
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/record/record_file.h"
#include "tests/profiler/loaded_plugin.h"
#include "tests/support/command.h"
#include "tests/support/rng.h"
#include "tests/support/temp_folder.h"

static struct record *record;

static void set_up(void)
{
    record = record_allocate();
    setenv("MUSTER_RECORD_DIR", temp_folder_path(), 1);
    setenv("MUSTER_PROFILE_KERNELS", "1", 1);
    setenv("NCCL_ALLGATHERV_ENABLE", "0", 1);
    setenv("RANK", "21", 1);
    setenv("WORLD_SIZE", "32", 1);
}

static void clean_up(void)
{
    free(record);
    temp_folder_remove();
}

TestSuite(profiler_events, .timeout = 60, .init = set_up, .fini = clean_up);

static void load(int version)
{
    plugin_load(phrase("%s/" PLUGIN_FILE, command_build_folder()).text, version);
}

/* Returns the number of files, and reads the first. An id of 0 stands for all. */
static size_t read_records(uint64_t id)
{
    glob_t found = {0};
    const muster_error own = phrase("%016llx", (unsigned long long)id);
    glob(phrase("%s/muster-%s-*", temp_folder_path(), id ? own.text : "*").text, 0, NULL, &found);
    struct record_extent extent;
    if (found.gl_pathc > 0)
        cr_assert_eq(record_read(found.gl_pathv[0], record, true, &extent, NULL), MUSTER_OK);
    const size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void read_after_beat(uint64_t id)
{
    const uint64_t now = clock_now();
    for (int beats = 0; beats<2; beats += record->front.heartbeat.beat_ns> now) {
        clock_sleep(5 * NS_PER_MS);
        cr_assert_eq(read_records(id), 1);
    }
}

static struct record_op operation(uint64_t number)
{
    struct record_op op_entry;
    cr_assert(record_get_op(record, number, &op_entry));
    return op_entry;
}

static void *launch(const struct plugin_comm *comm, const char *function, uint64_t sequence)
{
    plugin_start(comm, (struct nccl_event_v5){.type = NCCL_EVENT_GROUP});
    return plugin_start(comm, (struct nccl_event_v5){.type = NCCL_EVENT_COLL,
                                                     .coll = {.sequence = sequence,
                                                              .function = function,
                                                              .count = 100,
                                                              .root = 2,
                                                              .type = "ncclBfloat16",
                                                              .channels = 2,
                                                              .algorithm = "RING",
                                                              .protocol = "LL128"}});
}

static void *message(const struct plugin_comm *comm, const char *function, int peer)
{
    return plugin_start(
        comm, (struct nccl_event_v5){.type = NCCL_EVENT_P2P,
                                     .p2p = {.function = function, .count = 10, .peer = peer}});
}

static void *start_kernel(const struct plugin_comm *comm, void *task, uint64_t gpu_ns)
{
    return plugin_start(comm, (struct nccl_event_v5){.type = NCCL_EVENT_KERNEL_CHANNEL,
                                                     .parent = task,
                                                     .kernel.gpu_ns = gpu_ns});
}

static void stop_kernel(void *kernel, uint64_t gpu_ns)
{
    plugin_state(kernel, NCCL_KERNEL_CHANNEL_STOP, gpu_ns);
    plugin_stop(kernel);
}

static void capture_stderr(void)
{
    const int file = open(phrase("%s/stderr", temp_folder_path()).text, O_WRONLY | O_CREAT, 0600);
    cr_assert_eq(dup2(file, STDERR_FILENO), STDERR_FILENO);
    close(file);
}

static void require_one_warning(const char *words)
{
    char text[2048] = "";
    const int file = open(phrase("%s/stderr", temp_folder_path()).text, O_RDONLY);
    cr_assert_geq(read(file, text, sizeof text - 1), 0);
    close(file);
    cr_assert(occurrences(text, "\n") == 1 && strstr(text, words), "it said: %s", text);
}

Test(profiler_events, every_version_records_arguments_times_and_waits)
{
    for (int version = OLDEST_VERSION; version <= NEWEST_VERSION; version++) {
        load(version);
        const struct plugin_comm comm = plugin_init(version, 4, 1);
        cr_assert(version == 3 || strstr(plugin_logged, "is loaded as NCCL's profiler plug-in"));
        void *task = launch(&comm, "ReduceScatter", 0);
        void *first = start_kernel(&comm, task, 7000), *second = start_kernel(&comm, task, 7100);
        stop_kernel(first, 9000);
        read_after_beat(version);
        const struct record_front *front = &record->front;
        cr_assert(front->head.rank == 1 && front->head.rank_info.job_rank == 21);
        cr_assert_eq(front->head.ranks, version == 3 ? RECORD_MAX_RANKS : 4);
        cr_assert(front->waits[0].number == 1 && !front->waits[1].number && !operation(1).end_ns);

        stop_kernel(second, 9500);
        launch(&comm, "Broadcast", 0);
        plugin_finalize(&comm);
        plugin_unload();
        read_records(version);
        const struct record_op done = operation(1), called = operation(2);
        cr_assert_eq(done.call.bytes, version == 3 ? 200 : 800);
        cr_assert(done.call.type == MUSTER_BFLOAT16 && done.call.root == 0 && done.end_ns);
        cr_assert_str_eq(front->methods[done.call.method].name, "RING/LL128");
        cr_assert(called.call.operation == OPERATION_BROADCAST && called.call.root == 2);
        cr_assert(called.call.history != done.call.history && !called.start_ns);
        cr_assert(front->heartbeat.closed_ns && !front->waits[0].number);
    }
}

Test(profiler_events, a_duration_is_the_gpus_even_if_nccl_reports_it_late)
{
    load(NEWEST_VERSION);
    const struct plugin_comm comm = plugin_init(1, 4, 1);
    const uint64_t gpu_ns = UINT64_C(1) << 60;
    void *kernel = start_kernel(&comm, launch(&comm, "AllReduce", 0), gpu_ns);
    stop_kernel(kernel, gpu_ns + 500 * NS_PER_MS);
    const uint64_t stopped = clock_now();
    plugin_finalize(&comm);
    read_records(1);
    cr_assert_eq(operation(1).end_ns - operation(1).start_ns, 500 * NS_PER_MS);
    cr_assert_leq(operation(1).end_ns, stopped);
}

Test(profiler_events, a_group_of_messages_is_one_operation_and_each_message_counts_once)
{
    load(NEWEST_VERSION);
    const struct plugin_comm comm = plugin_init(1, 4, 1);
    for (int group = 0; group < 3000; group++) {
        plugin_start(&comm, (struct nccl_event_v5){.type = NCCL_EVENT_GROUP});
        void *tasks[] = {message(&comm, "Send", 2), message(&comm, "Recv", 0),
                         message(&comm, "Send", 1)};
        for (int channel = 0; channel < 6; channel++) {
            void *kernel = start_kernel(&comm, tasks[channel % 3], 1);
            if (group < 2999)
                stop_kernel(kernel, 2);
        }
    }
    /* As after an abort, the last kernel has not ended. */
    plugin_finalize(&comm);
    read_records(1);
    const struct record_wait *waits = record->front.waits;
    cr_assert(record->front.calls == 3000 && operation(3000).call.bytes == 20);
    cr_assert(record->messages[2].sends == 3000 && record->messages[0].receives == 3000);
    cr_assert(waits[0].number == 3000 && waits[1].number == 3000 && !waits[2].number);
    for (int i = 0; i < 2; i++)
        cr_assert_eq(waits[i].awaited, waits[i].peer == 2 ? AWAIT_CREDIT : AWAIT_DATA);
}

Test(profiler_events, old_versions_are_not_asked_for_kernels_and_a_graph_ends_their_record)
{
    unsetenv("MUSTER_PROFILE_KERNELS");
    capture_stderr();
    load(4);
    const struct plugin_comm comm = plugin_init(1, 4, 1);
    cr_assert(plugin_mask && !(plugin_mask & NCCL_EVENT_KERNEL_CHANNEL));
    launch(&comm, "AllReduce", 0);
    read_after_beat(1);
    cr_assert(operation(1).call.flags & CALL_UNTIMED && record->totals.last_end_ns == 0);
    launch(&comm, "AllReduce", 0);
    plugin_finalize(&comm);
    cr_assert_eq(read_records(1), 0);
    require_one_warning("NCCL leaves out collectives");
}

Test(profiler_events, operations_after_an_unreported_broadcast_have_no_times)
{
    unsetenv("NCCL_ALLGATHERV_ENABLE");
    capture_stderr();
    load(NEWEST_VERSION);
    const struct plugin_comm comm = plugin_init(1, 4, 0);
    const struct nccl_event_v5 call = {.type = NCCL_EVENT_COLL_API,
                                       .coll_api = {"Broadcast", 100, "ncclBfloat16", .root = 2}};
    for (uint64_t i = 0; i < 2; i++) {
        void *group = plugin_start(&comm, (struct nccl_event_v5){.type = NCCL_EVENT_GROUP_API});
        plugin_start(&comm, call);
        /* The first broadcast is reported, as by an NCCL without that fault. */
        if (i == 0)
            launch(&comm, "Broadcast", 0);
        plugin_stop(group);
        cr_assert_eq(!(plugin_mask & NCCL_EVENT_KERNEL_CHANNEL), i == 1);
        stop_kernel(start_kernel(&comm, launch(&comm, "AllReduce", i), 1000), 2000);
    }
    plugin_finalize(&comm);
    read_records(1);
    cr_assert(record->front.collectives == 4 && operation(3).call.bytes == 200);
    cr_assert(!(operation(2).call.flags & CALL_UNTIMED) && operation(4).call.flags & CALL_UNTIMED);
    cr_assert_eq(operation(4).start_ns, operation(4).end_ns);
    require_one_warning("set NCCL_ALLGATHERV_ENABLE=0");

    const struct plugin_comm later = plugin_init(2, 4, 1);
    launch(&later, "AllReduce", 0);
    read_after_beat(2);
    cr_assert(operation(1).call.flags & CALL_UNTIMED && !(plugin_mask & NCCL_EVENT_KERNEL_CHANNEL));
}

Test(profiler_events, a_broadcast_after_a_graph_leaves_the_mask_but_its_kernels_are_ignored)
{
    unsetenv("NCCL_ALLGATHERV_ENABLE");
    load(NEWEST_VERSION);
    const struct plugin_comm comm = plugin_init(1, 4, 1);
    void *group = plugin_start(&comm, (struct nccl_event_v5){.type = NCCL_EVENT_GROUP_API});
    plugin_start(&comm, (struct nccl_event_v5){.type = NCCL_EVENT_COLL_API,
                                               .coll_api = {"Broadcast", .captured = true}});
    plugin_stop(group);
    cr_assert(plugin_mask & NCCL_EVENT_KERNEL_CHANNEL);
    cr_assert_null(start_kernel(&comm, launch(&comm, "AllReduce", 0), 1000));
    read_after_beat(1);
    cr_assert(record->front.calls == 1 && operation(1).call.flags & CALL_UNTIMED);
}

/* ---- When it cannot record */

static void require_no_events(const char *words)
{
    capture_stderr();
    load(NEWEST_VERSION);
    for (uint64_t id = 1; id <= 3; id++) {
        const struct plugin_comm comm = plugin_init(id, 4, 1);
        cr_assert(plugin_mask == 0 && strstr(plugin_logged, "does not record"));
        plugin_finalize(&comm);
    }
    cr_assert_eq(read_records(0), 0);
    require_one_warning(words);
}

Test(profiler_events, without_a_folder_it_says_so_once_and_asks_for_no_events)
{
    setenv("MUSTER_RECORD_DIR", "/dev/null/records", 1);
    require_no_events("cannot create a flight record in '/dev/null/records'");
}

Test(profiler_events, without_room_it_says_so_once_and_asks_for_no_events)
{
    cr_assert_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){100000, 100000}), 0);
    require_no_events("cannot create a flight record");
}

Test(profiler_events, too_many_communicators_are_left_out_and_old_records_are_removed)
{
    enum { MOST = 256, KEPT = 16 };
    static struct plugin_comm comms[MOST + 2];
    capture_stderr();
    load(NEWEST_VERSION);
    for (size_t i = 0; i < COUNT_OF(comms); i++) {
        comms[i] = plugin_init(i + 1, 2, 1);
        cr_assert_eq(launch(&comms[i], "AllReduce", 0) != NULL, i < MOST);
    }
    for (size_t i = 0; i < COUNT_OF(comms); i++)
        plugin_finalize(&comms[i]);
    cr_assert_eq(read_records(0), MOST);
    require_one_warning("more than 256 communicators");
    plugin_init(1000, 2, 1);
    cr_assert(read_records(0) == KEPT + 1 && read_records(MOST) == 1 && read_records(1) == 0);
}

/* ---- The process */

Test(profiler_events, a_forked_child_leaves_the_parents_record_alone)
{
    load(NEWEST_VERSION);
    const struct plugin_comm comm = plugin_init(1, 4, 1);
    const pid_t child = fork();
    if (child == 0) {
        launch(&comm, "AllReduce", 0);
        plugin_finalize(&comm);
        plugin_unload();
        _exit(0);
    }
    int status = -1;
    cr_assert(waitpid(child, &status, 0) == child && status == 0);
    read_after_beat(1);
    cr_assert(record->front.calls == 0 && !record->front.heartbeat.closed_ns);
}

Test(profiler_events, it_goes_on_after_dlclose_and_after_its_last_communicator)
{
    for (uint64_t id = 1; id <= 2; id++) {
        load(NEWEST_VERSION);
        const struct plugin_comm comm = plugin_init(id, 4, 1);
        plugin_unload();
        read_after_beat(id);
        plugin_finalize(&comm);
        clock_sleep(50 * NS_PER_MS);
    }
}

/* ---- Events in any order, from several threads */

static _Atomic(void *) handles[32];
static struct plugin_comm contexts[4];
static atomic_uint threads_left;

/* Any handle that was ever given out, or as with PXN, that of some other process. */
static void *any_handle(struct rng *rng)
{
    const uint64_t known = (uint64_t)handles[rng_below(rng, COUNT_OF(handles))];
    const uint64_t bits = rng_one_in(rng, 8) ? known ^ UINT64_C(1) << rng_below(rng, 64) : known;
    void *handle;
    memcpy(&handle, &bits, sizeof handle);
    return handle;
}

static struct nccl_event_v5 any_event(struct rng *rng)
{
    static const char *const names[] = {"Send", "Recv", "AllGather", "Broadcast", "", NULL};
    const char *name = names[rng_below(rng, COUNT_OF(names))];
    const int number = rng_one_in(rng, 4) ? (int)rng_bits(rng) : (int)rng_below(rng, 5);
    struct nccl_event_v5 event = {.type = 1U << rng_below(rng, 11), .parent = any_handle(rng)};
    if (event.type == NCCL_EVENT_COLL)
        event.coll = (struct nccl_coll){.function = rng_one_in(rng, 4000) ? name : "Other",
                                        .count = rng_bits(rng),
                                        .root = number,
                                        .channels = 1,
                                        .protocol = name};
    else if (event.type == NCCL_EVENT_P2P)
        event.p2p = (struct nccl_p2p){.function = name, .count = rng_bits(rng), .peer = number};
    else if (event.type == NCCL_EVENT_PROXY_OP)
        event.proxy_op = (struct nccl_proxy_op){getpid(), (uint8_t)rng_bits(rng), number, 0, 0, 1};
    else if (event.type == NCCL_EVENT_COLL_API)
        event.coll_api = (struct nccl_coll_api){.function = name, .root = number};
    else if (event.type != NCCL_EVENT_P2P_API)
        event.kernel = (struct nccl_kernel_channel){(uint8_t)number, rng_bits(rng)};
    return event;
}

static void *send_any_events(void *argument)
{
    struct rng *rng = argument;
    for (int i = 0; i < 30000; i++) {
        struct plugin_comm comm = contexts[rng_below(rng, COUNT_OF(contexts))];
        if (rng_one_in(rng, 50))
            comm.context = any_handle(rng);
        void *handle = plugin_start(&comm, any_event(rng));
        if (handle)
            handles[rng_below(rng, COUNT_OF(handles))] = handle;
        plugin_state(any_handle(rng), rng_below(rng, 32), rng_bits(rng));
        if (rng_one_in(rng, 3))
            plugin_stop(any_handle(rng));
    }
    threads_left--;
    return NULL;
}

Test(profiler_events, events_in_any_order_do_no_harm)
{
    for (int version = OLDEST_VERSION; version <= NEWEST_VERSION; version++) {
        if (version == NEWEST_VERSION)
            unsetenv("NCCL_ALLGATHERV_ENABLE");
        load(version);
        for (size_t i = 0; i < COUNT_OF(contexts); i++) {
            contexts[i] = plugin_init(100 * (uint64_t)version + i, 4, (int)i);
            message(&contexts[i], "Send", (int)(i + 1) % 4);
        }
        pthread_t threads[2];
        struct rng rngs[] = {rng_create(version), rng_create(version + 100)};
        threads_left = COUNT_OF(threads);
        for (size_t i = 0; i < COUNT_OF(threads); i++)
            cr_assert_eq(pthread_create(&threads[i], NULL, send_any_events, &rngs[i]), 0);
        /* Communicators end, twice over, and others take their slots. */
        for (uint64_t id = 1000 * (uint64_t)version, i = 0; threads_left > 0 && i < 8; i++) {
            clock_sleep(2 * NS_PER_MS);
            plugin_finalize(&contexts[i % 2]);
            const struct plugin_comm other = plugin_init(id + i, 2, 0);
            plugin_finalize(&other);
        }
        for (size_t i = 0; i < COUNT_OF(threads); i++)
            pthread_join(threads[i], NULL);
        for (size_t i = 0; i < COUNT_OF(contexts); i++)
            plugin_finalize(&contexts[i]);

        const struct plugin_comm fresh = plugin_init(version, 4, 1);
        stop_kernel(start_kernel(&fresh, launch(&fresh, "AllReduce", 0), 1000), 3000);
        plugin_finalize(&fresh);
        cr_assert(read_records(version) == 1 && record->front.calls == 1 && operation(1).end_ns);
        cr_assert_eq(record->front.waits[0].number, 0);
        for (int i = 0; i < RECORD_CONNECTIONS; i++)
            cr_assert_eq(record->front.connections[i].sent, 0);
    }
}
