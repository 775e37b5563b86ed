/* muster analyze on synthetic records, and on real ones of each version. */
#include <stdio.h>
#include <unistd.h>

#include "common/host.h"
#include "tests/support/command.h"
#include "tests/support/temp_folder.h"
#include "tests/tools/analyze/simulated_job.h"
#include "tests/tools/analyze/synthetic_job.h"

#define RECORDS "\"$TMPDIR\"/records"
#define CULPRITS_FILE RECORDS "/node1/1-5.flight"
#define ANALYZE "muster analyze " RECORDS
#define SAYS(words) REQUIRE(strstr(command.out, words))

TestSuite(analyze, .timeout = 120, .fini = command_clean_up);
TestSuite(slow_analyze, .timeout = 240, .fini = command_clean_up);

enum { CULPRIT = 5, STALLED = 41 };

static void write_stall(void (*edit)(struct record *, int), bool frozen)
{
    synthetic_job_write(&(struct synthetic_job){1, 8, 4, STALLED - 1, true, frozen, edit});
}

static void require_cause(const char *words)
{
    command_run(1, ANALYZE);
    cr_assert(strstr(command.out, words) && occurrences(command.out, "\ncause") == 1, "%s\n%s",
              words, command_transcript());
}

static void stop_waiting(struct record *record, int rank)
{
    if (rank == CULPRIT)
        record->front.waits[0] = (struct record_wait){0};
}

static void end_heartbeat(struct record *record, int rank)
{
    if (rank != CULPRIT)
        return;
    record->front.failure = (struct record_failure){0};
    record->front.heartbeat.beat_ns = record->front.waits[0].since_ns;
    stop_waiting(record, rank);
}

static void be_found_stopped(struct record *record, int rank)
{
    end_heartbeat(record, rank);
    if (rank == CULPRIT - 1)
        record->front.liveness[0] = (struct liveness_range){CULPRIT, 1, LIVENESS_STOPPED};
}

Test(analyze, a_stopped_rank_is_named_and_not_those_that_wait)
{
    write_stall(be_found_stopped, true);
    command_run(1, ANALYZE);
    REQUIRE(strcmp(command.out,
                   "job 0000000000000001: 8 ranks, started 2027-01-15 08:00:01 UTC, 41 operations\n"
                   "stall in all_reduce #41 (64 MiB, ring), no progress for 60 s\n"
                   "cause: rank 5 (node1, GPU 1, pid 4705) is alive but stopped\n"
                   "ranks 0-4 and 6-7 wait for it, directly or through others\n") == 0);
    command_run(0,
                "sh -c '" ANALYZE " --json | jq -c \"[.version, .communicators[0].causes[0].kinds,"
                " .communicators[0].causes[0].ranks, .communicators[0].waiting]\"'");
    SAYS("[1,[\"frozen\"],[5],[0,1,2,3,4,6,7]]");
}

Test(analyze, a_record_that_ends_early_fits_two_causes_even_if_all_were_killed)
{
    for (int frozen = 0; frozen < 2; frozen++) {
        write_stall(end_heartbeat, frozen);
        require_cause(
            "(the evidence fits several): rank 5 (node1, GPU 1, pid 4705) died or was fro");
    }
}

static void never_start(struct record *record, int rank)
{
    stop_waiting(record, rank);
    if (rank == CULPRIT)
        record->timestamps[STALLED] = (struct timestamp){0};
}

static void never_call(struct record *record, int rank)
{
    never_start(record, rank);
    record->front.calls = record->front.collectives = STALLED - (rank == CULPRIT);
}

static void lose_the_gpu(struct record *record, int rank)
{
    stop_waiting(record, rank);
    record->front.heartbeat.gpu_silent = rank == CULPRIT;
}

static void finish_alone(struct record *record, int rank)
{
    stop_waiting(record, rank);
    if (rank == CULPRIT)
        record->timestamps[STALLED].end = record->timestamps[STALLED].start + 1;
}

static void skip_a_replay(struct record *record, int rank)
{
    struct record_call *call = &record->calls[STALLED];
    struct timestamp *timestamp = &record->timestamps[STALLED];
    call->called_ns = record->front.head.opened_ns;
    call->check = record_call_checksum(call);
    timestamp->end = timestamp->start - 1;
    finish_alone(record, rank);
}

static void call_for_a_maximum(struct record *record, int rank)
{
    struct record_call *call = &record->calls[STALLED];
    call->op = rank == CULPRIT ? MUSTER_MAX : MUSTER_SUM;
    call->history += rank == CULPRIT;
    call->check = record_call_checksum(call);
}

static void wait_elsewhere(struct record *record, int rank)
{
    never_call(record, rank);
    record->front.heartbeat.awaited_elsewhere =
        (struct record_rank_info){"far", .pid = 7, .device = 1, .job_rank = 9};
}

static void lose_a_link(struct record *record, int rank)
{
    if (rank == 3)
        record->front.network.outages[0] =
            (struct record_outage){60 * NS_PER_S, 4, false, "mlx5_3", "mlx5_0", ""};
}

Test(analyze, the_causes_are_told_apart)
{
    static const struct {
        void (*edit)(struct record *, int);
        const char *words;
    } cases[] = {
        {never_call, "cause: rank 5 (node1, GPU 1, pid 4705) is running, but never called it\n"},
        {stop_waiting, "4705) started it, but its GPU makes no progress\n"},
        {never_start, "4705) called it, but its GPU makes no progress in the work before it\n"},
        {lose_the_gpu, "4705) called it, but its GPU makes no progress, nor answers\n"},
        {call_for_a_maximum, "4705) called all_reduce of 67108864 bytes, float max as #41, where"},
        {finish_alone, "link from rank 5 (node1, GPU 1, pid 4705) to rank 6 (node1, GPU 2, pid 47"},
        {skip_a_replay, "4705) has not launched its graph, or its GPU makes no progress\n"},
        {wait_elsewhere, "4705) waits for rank 9 (far, GPU 1, pid 7) in another communicator\n"},
        {lose_a_link,
         "cause: the link between rank 3 (node0, GPU 3, pid 4703), NIC mlx5_3, and rank "
         "4 (node1, GPU 0, pid 4704), NIC mlx5_0, delivers nothing\n"},
        {NULL, "(the evidence fits several): ranks 0-7 wait for each other"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_stall(cases[i].edit, true);
        require_cause(cases[i].words);
    }
}

static void end_the_wait(struct record *record, int rank)
{
    (void)rank;
    record->timestamps[STALLED].end = record->front.waits[0].seen_ns - 50 * NS_PER_MS;
}

Test(analyze, a_long_wait_that_has_just_ended_is_no_stall)
{
    write_stall(end_the_wait, false);
    command_run(0, ANALYZE);
}

static void pause_and_answer(struct record *record, int rank)
{
    never_call(record, rank);
    record->front.heartbeat.paused_ns = rank == 2 ? NS_PER_S : 0;
    record->front.liveness[0] = (struct liveness_range){0, 8, LIVENESS_RUNNING};
}

Test(analyze, a_pause_does_not_outweigh_an_answer)
{
    write_stall(pause_and_answer, true);
    require_cause("cause: rank 5 (node1, GPU 1, pid 4705) is running, but never called it\n");
}

Test(analyze, a_record_that_is_cut_anywhere_or_missing_never_moves_the_blame)
{
    static const size_t lengths[] = {sizeof(struct record) + 300,
                                     offsetof(struct record, calls[STALLED - 1]),
                                     offsetof(struct record, timestamps[9]) + 3,
                                     offsetof(struct record, totals) + 70,
                                     offsetof(struct record, front.liveness),
                                     offsetof(struct record, front.network) + 1,
                                     offsetof(struct record, front.waits) + 9,
                                     sizeof(struct record_head),
                                     5,
                                     0};
    write_stall(never_call, true);
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        command_run(0, "truncate -s %zu " CULPRITS_FILE, lengths[i]);
        require_cause(i ? "several): rank 5 (node1, GPU 1, pid 4705) has "
                        : "4705) is running, but");
        SAYS(lengths[i] < sizeof(struct record_head) ? "no record: rank 5 ("
                                                     : "cut short: rank 5 (");
    }
    REQUIRE(strstr(command.err, "1-5.flight' is empty"));
}

Test(analyze, the_files_of_one_host_may_be_enough_and_copies_do_no_harm)
{
    write_stall(never_call, true);
    command_run(0, "cp " CULPRITS_FILE " " RECORDS "/node1/copy.flight");
    command_run(0, "truncate -s 999 " RECORDS "/node1/copy.flight");
    command_run(1, "muster analyze " RECORDS "/node1 " CULPRITS_FILE);
    SAYS("no record: ranks 0-3 (node0)\n");
    SAYS("cause: rank 5 (node1, GPU 1, pid 4705) is running, but never called it\n");
    REQUIRE(!strstr(command.out, "cut short"));
}

static void hang_without_failure(struct record *record, int rank)
{
    never_call(record, rank);
    if (rank >= 4)
        record->front.waits[0] = (struct record_wait){0};
}

Test(analyze, records_that_lack_the_waiting_ranks_cannot_tell)
{
    write_stall(hang_without_failure, false);
    command_run(1, ANALYZE);
    command_run(3, ANALYZE "/node1");
    SAYS("INCONCLUSIVE: cannot tell whether the job has stalled without the records of ranks 0-3");
    REQUIRE(!strstr(command.out, "no stall"));
    command_run(3, ANALYZE "/node1 --json");
    SAYS("\"inconclusive\": true");
    command_run(0, "sh -c 'truncate -s %zu " RECORDS "/node0/*'",
                offsetof(struct record, front.waits));
    command_run(3, ANALYZE);
}

static void idle_but_wait_elsewhere(struct record *record, int rank)
{
    record->front.heartbeat.awaited_elsewhere.pid = rank == 1;
}

Test(analyze, a_communicator_that_is_left_out_cannot_tell_but_a_cut_after_the_waits_can)
{
    synthetic_job_write(&(struct synthetic_job){1, 2, 2, 10, .edit = idle_but_wait_elsewhere});
    command_run(3, ANALYZE);
    SAYS("waits in another communicator");
    synthetic_job_write(&(struct synthetic_job){1, 2, 2, .operations = 10});
    command_run(0, "truncate -s %zu " RECORDS "/node0/1-1.flight", sizeof(struct record_front));
    command_run(0, ANALYZE);
}

static void run_here(struct record *record, int rank)
{
    record->front.head.rank_info.pid_namespace = host_pid_namespace();
    record->front.head.rank_info.process = host_process_hash();
    record->front.head.rank_info.pid = getpid();
    record_rank_infos(record)[rank] = record->front.head.rank_info;
    record->timestamps[10].end = clock_now();
}

static void run_here_and_hang(struct record *record, int rank)
{
    run_here(record, rank);
    record->timestamps[10].end -= 3 * NS_PER_S;
}

Test(analyze, one_rank_that_finishes_collectives_now_speaks_for_all)
{
    synthetic_job_write(&(struct synthetic_job){1, 2, 1, 10, .edit = run_here});
    command_run(0, ANALYZE "/node1");
    synthetic_job_write(&(struct synthetic_job){1, 2, 1, 10, .edit = run_here_and_hang});
    command_run(3, ANALYZE "/node1");
}

/* No process has the identity that a synthetic rank has. */
static void end_here(struct record *record, int rank)
{
    record_rank_infos(record)[0].pid_namespace = record_rank_infos(record)[1].pid_namespace =
        host_pid_namespace();
    record->front.head.rank_info = record_rank_infos(record)[rank];
}

Test(analyze, a_record_that_a_finished_job_has_left_behind_is_no_alarm)
{
    synthetic_job_write(&(struct synthetic_job){1, 2, 2, 10, .edit = end_here});
    command_run(0, "rm " RECORDS "/node0/1-0.flight");
    command_run(0, "MUSTER_RECORD_DIR=" RECORDS " muster analyze");
    SAYS("no stall");
}

static void use_newer_version(struct record *record, int rank)
{
    record->front.head.version += rank == 1;
}

Test(analyze, what_is_no_record_is_named)
{
    command_refused(2, "cannot be read: No such file", ANALYZE);
    command_refused(2, "is neither a file nor a folder", "muster analyze /dev/null");
    synthetic_job_write(&(struct synthetic_job){1, 2, 2, 10, .edit = use_newer_version});
    temp_folder_write("records/notes.txt", "not looked at");
    temp_folder_write("records/text.flight", "some text");
    command_run(0, "mkfifo " RECORDS "/pipe.flight");
    command_run(3, ANALYZE);
    REQUIRE(strstr(command.err, "is of version 3, and this Muster reads versions 1 to 2") &&
            strstr(command.err, "text.flight' is no flight record") &&
            occurrences(command.err, "\n") == 3);
}

Test(analyze, the_newest_job_is_taken_unless_another_is_named)
{
    write_stall(never_call, true);
    synthetic_job_write(&(struct synthetic_job){.id = 2, .ranks = 2, .ranks_per_host = 2});
    command_run(0, ANALYZE);
    SAYS("show no stall, no failure and no straggler\n\nalso here, for --job:\n  job 00000000000");
    command_run(1, ANALYZE " --job 0000000000000001");
    command_refused(2, "more than one id", ANALYZE " --job 00");
    command_refused(2, "no id here begins with 'f'", ANALYZE " --job f");
}

static void start_late(struct record *record, int rank)
{
    for (int i = 0; rank == CULPRIT && i < TIMESTAMP_COUNT; i++)
        record->timestamps[i].start += 700 * NS_PER_US;
}

static void end_early(struct record *record, int rank)
{
    for (int i = 1; rank == CULPRIT && i <= 100; i++)
        record->timestamps[i].end -= 700 * NS_PER_US;
}

static void send_slowly(struct record *record, int rank)
{
    record->front.network.active_ns = NS_PER_S;
    record->front.network.nics[1] =
        (struct record_nic){"mlx5_1",        (rank == CULPRIT ? 5 : 40) * UINT64_C(1000000000),
                            995 * NS_PER_MS, 995 * NS_PER_MS,
                            rank ^ 4,        "mlx5_7"};
}

Test(analyze, a_late_rank_and_a_slow_link_are_named_but_no_rank_that_ends_early)
{
    synthetic_job_write(&(struct synthetic_job){1, 8, 4, 100, .edit = start_late});
    command_run(1, ANALYZE);
    SAYS("\nstraggler: rank 5 (node1, GPU 1, pid 4705) arrives 700 us late\n");
    synthetic_job_write(&(struct synthetic_job){1, 8, 4, 100, .edit = end_early});
    command_run(0, ANALYZE);
    synthetic_job_write(&(struct synthetic_job){1, 8, 4, 100, .edit = send_slowly});
    command_run(1, ANALYZE);
    SAYS("link from rank 5 (node1, GPU 1, pid 4705), NIC mlx5_1, to rank 1 (node0, GPU 1, pid "
         "4701), "
         "NIC mlx5_7, is slow: it held up 5000.0 MB for 0.99 s, and the median NIC as much for 125 "
         "ms");
}

Test(analyze, a_trace_aligns_the_hosts_clocks)
{
    synthetic_job_write(
        &(struct synthetic_job){.id = 1, .ranks = 4, .ranks_per_host = 2, .operations = 3});
    command_run(0, ANALYZE " --trace $TMPDIR/trace.json");
    command_run(0, "jq -c '[.traceEvents[] | select(.args.number == 2) | [.pid, .ts, .dur]]' "
                   "$TMPDIR/trace.json");
    SAYS("[[1,2000,999],[1,2000,999],[2,2000,999],[2,2000,999]]");
}

/* Written by the benchmarks, on three hosts of which the second had lost both its rails. */
Test(analyze, records_of_version_1_open_whole)
{
    command_run(0, "tar -xzf tests/tools/analyze/records-1.tar.gz -C \"$TMPDIR\"");
    command_run(1, ANALYZE " --trace $TMPDIR/trace.json");
    REQUIRE(!*command.err && !strstr(command.out, "cut short") &&
            !strstr(command.out, "no record"));
    SAYS("cause: every silent link ends at host1, NIC rail0,rail1");
    command_run(0, "jq -e '[.traceEvents[].name] | contains([\"all_reduce\", \"NIC rail1\", "
                   "\"rail lost: rail0\"])' $TMPDIR/trace.json");
}

/* Written by sendrecv_perf, whose rank 1 skipped a call. Only the counts of messages show that. */
static void require_skipped_message(const char *archive)
{
    command_run(0, "tar -xzf tests/tools/analyze/%s -C \"$TMPDIR\"", archive);
    command_run(1, "muster analyze $TMPDIR/messages");
    REQUIRE(!*command.err && !strstr(command.out, "cut short"));
    SAYS("\nstall in send/recv #44 (8 KiB, send/zero-copy), no progress for 1 s\ncause: rank 1 (");
    SAYS(") is running, but never called it\nranks 0 and 2 wait for it");
    command_run(1, "muster analyze $TMPDIR/messages --json");
    SAYS("\"counted\": 43,");
}

Test(analyze, records_of_version_1_keep_their_messages)
{
    require_skipped_message("records-1-messages.tar.gz");
}

/* The two other jobs ran on NCCL 2.32 with eight ranks. One had a socket that delivered nothing. */
Test(analyze, records_of_version_2_open_whole)
{
    require_skipped_message("records-2.tar.gz");
    command_run(1, "muster analyze $TMPDIR/link --stall 2");
    SAYS("\ncause: the link between rank 1 (vm, GPU 0, pid 712) and rank 2 (vm, GPU 0, pid 719) "
         "deli");
    SAYS("\nranks 0 and 3-7 wait for it");
    command_run(0, "muster analyze $TMPDIR/healthy");
    SAYS("\nsummary of 251 operations in 2.3 s, which is the whole job\n");
    REQUIRE(!*command.err && occurrences(command.out, "all_gather         64 KiB        40") == 2);
}

/* Only the last two ranks get a record. */
static void move_to_the_end(struct record *record, int rank)
{
    struct record_head *head = &record->front.head;
    head->ranks = RECORD_MAX_RANKS;
    head->rank = head->rank_info.job_rank = (uint16_t)(RECORD_MAX_RANKS - 2 + rank);
    head->bytes = (uint32_t)record_size(head);
    memset(record->messages, 0, head->bytes - sizeof *record);
    for (int other = 0; other < RECORD_MAX_RANKS; other++)
        record_rank_infos(record)[other].job_rank = (uint16_t)other;
    record->front.waits[0].peer = RECORD_MAX_RANKS - 1;
}

Test(analyze, the_last_of_the_most_ranks_is_named)
{
    synthetic_job_write(&(struct synthetic_job){1, 2, 2, 10, true, true, move_to_the_end});
    require_cause("cause: rank 16383 (node0, GPU 1, pid 4701) started it");
    SAYS("no record: ranks 0-16381\n");
}

Test(analyze, a_death_on_nccl_is_named_once_for_all_communicators)
{
    simulated_job_write(&(struct simulated_job){1, 4, 4, 8, SIMULATED_DIES, 9, true, true});
    require_cause("cause: rank 9 (node1, GPU 1, pid 2147483638) is gone");
    SAYS(" more of the job's 9 communicators");
    command_run(1, ANALYZE " --stall 3 --trace $TMPDIR/trace.json");
    command_run(0, "jq -e '[.traceEvents[] | select(.name == \"thread_name\")] | length == 48' "
                   "$TMPDIR/trace.json");
}

Test(analyze, a_job_is_summarized_and_held_to_the_references)
{
    simulated_job_write(&(struct simulated_job){1, 8, 2, 8, SIMULATED_ENDS, .from_nccl = true});
    command_run(0, ANALYZE);
    SAYS("\nsummary of 184 operations in ");
    SAYS("s, which is the whole job\n");
    SAYS("% slow\n");
    temp_folder_write("ours.txt", "muster-references 1\ngpu=H100 gpus_per_host=8 hosts=1 "
                                  "collective=all_reduce 64M=100 256M=100\n");
    command_run(0, ANALYZE " --references $TMPDIR/ours.txt");
    SAYS("175.00       100  175%\n");
}

static void fill_the_disk(struct record *record, int rank)
{
    (void)rank;
    record->front.failure =
        (struct record_failure){record->front.heartbeat.beat_ns, MUSTER_SYSTEM, "disk full"};
}

Test(analyze, a_failure_without_a_culprit_is_in_the_metrics_and_outlasts_a_lost_timeline)
{
    synthetic_job_write(&(struct synthetic_job){1, 2, 2, 10, .edit = fill_the_disk});
    command_run(1, ANALYZE " --prometheus $TMPDIR/job.prom");
    command_run(0, "grep -x 'muster_analyze_failed{.*} 1' $TMPDIR/job.prom");
    command_run(0, "sh -c '! " ANALYZE " --trace $TMPDIR/job.prom/trace.json'");
    SAYS("no culprit: disk full");
}

Test(analyze, options_that_make_no_sense_are_refused)
{
    command_refused(2, "--stall", ANALYZE " --stall 0");
    command_refused(2, "takes no --job", ANALYZE " --watch --job 1");
    command_refused(2, "only for --watch", ANALYZE " --start-timeout 1");
    command_refused(2, "contradict", ANALYZE " --gather --alone");
}

Test(slow_analyze, over_a_thousand_full_records_are_analysed)
{
    synthetic_job_write(&(struct synthetic_job){1, 1100, 8, 3000, true, true, stop_waiting});
    require_cause("cause: rank 5 (node0, GPU 5, pid 4705) started it");
    SAYS("\nranks 0-4 and 6-1099 wait for it");
}
