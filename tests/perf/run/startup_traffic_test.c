/*
 * The bytes that a whole short benchmark moves through rank 0, for jobs of up to 16,384 ranks.
 *
 * A real job with a process for each rank, and eight on each host, logs its sequence of exchanges.
 * It also logs the bytes that the kernel has counted on the bootstrap's sockets. A simulation plays
 * that sequence for any number of ranks, and must match the kernel's count for the real job.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "tests/support/command.h"
#include "tests/support/ports.h"
#include "transport/bootstrap/result_tree.h"

TestSuite(slow_startup_traffic, .fini = command_clean_up, .timeout = 300);

enum { HOST_RANKS = 8, MAX_EXCHANGES = 256 };

#define MB 1e6

struct exchange {
    char operation[16];
    size_t bytes;
};

struct traffic {
    uint64_t rank_0;  /* the root's, and the rank's own in the tree */
    uint64_t busiest; /* of any rank in the tree */
};

struct job_log {
    int bootstraps;
    int count;
    struct exchange exchanges[MAX_EXCHANGES];
    struct traffic counted;
};

static void read_line(struct job_log *log, const char *line, uint64_t *in_tree)
{
    char *rest = NULL;
    const long rank = strtol(strchr(line, '[') + 1, NULL, 10);
    const char *text = strstr(line, " ranks: ") + strlen(" ranks: ");
    const uint64_t with_root = strtoull(text, &rest, 10);
    if (rest != text) {
        in_tree[rank] += strtoull(strchr(rest, ',') + 1, NULL, 10);
        log->counted.rank_0 += with_root;
        log->bootstraps += rank == 0;
        return;
    }
    cr_assert_lt(log->count, MAX_EXCHANGES);
    struct exchange *exchange = &log->exchanges[log->count++];
    snprintf(exchange->operation, sizeof exchange->operation, "%.*s", (int)strcspn(text, " "),
             text);
    exchange->bytes = strtoull(strstr(text, " of ") + strlen(" of "), NULL, 10);
}

static void run_job(struct job_log *log, int ranks)
{
    command_timeout_seconds = 140;
    command_run(0,
                "WORLD_SIZE=%d NCCL_COMM_ID=127.0.0.1:%u MUSTER_JOB_TOKEN=traffic NCCL_DEBUG=TRACE "
                "NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 sh -c 'for rank in $(seq 0 %d); do "
                "RANK=$rank NCCL_HOSTID=host$((rank / %d)) " ALL_REDUCE_CPU
                " -b 8 -e 8 -n 1 -w 0 -T 120 & done | "
                "grep -e \"bootstrap of\" -e \"Out of bounds\"'",
                ranks, ports_reserve(1), ranks - 1, HOST_RANKS);
    REQUIRE(strstr(command.out, "Out of bounds values : 0 OK"));
    uint64_t *in_tree = calloc(ranks, sizeof *in_tree);
    for (char *line = strtok(command.out, "\n"); line; line = strtok(NULL, "\n"))
        if (strstr(line, phrase("bootstrap of %d ranks: ", ranks).text))
            read_line(log, line, in_tree);
    log->counted.rank_0 += in_tree[0];
    for (int rank = 0; rank < ranks; rank++)
        log->counted.busiest = size_max(log->counted.busiest, in_tree[rank]);
    free(in_tree);
}

#define HEADER sizeof(struct wire_header)
#define CANDIDATE (HEADER + sizeof(struct wire_candidate))
#define HANDSHAKE (3 * sizeof(struct handshake_message) - HANDSHAKE_PAYLOAD_BYTES)

/* Returns the root's bytes, and adds those in the tree to `in_tree`. */
static uint64_t simulate_exchange(const struct exchange *exchange, uint64_t ranks,
                                  uint64_t *in_tree)
{
    const uint64_t bytes = exchange->bytes, all = ranks * bytes;
    if (strcmp(exchange->operation, "reduction") == 0)
        return ranks * 2 * CANDIDATE + bytes + all;
    if (strcmp(exchange->operation, "scatter") == 0) {
        const uint64_t parts = (BOOTSTRAP_MAX_BYTES - sizeof(struct wire_candidate)) / bytes;
        return size_divide_up(ranks, parts) * ranks * (CANDIDATE + HEADER) + 2 * all;
    }
    if (strcmp(exchange->operation, "gather") == 0)
        return ranks * 2 * HEADER + 2 * all;
    cr_assert_str_eq(exchange->operation, "all-gather");
    if (!result_tree_carries((int)ranks, bytes))
        return ranks * 2 * HEADER + all + ranks * all;
    uint64_t root = ranks * (5 * HEADER + sizeof(struct wire_forward_order)) + all;
    for (int rank = 0; rank < (int)ranks; rank++) {
        const int parent = result_tree_parent(rank, (int)ranks);
        if (parent == RESULT_TREE_ROOT) {
            root += all;
            continue;
        }
        in_tree[rank] += HANDSHAKE + HEADER + all;
        in_tree[parent] += HANDSHAKE + HEADER + all;
    }
    return root;
}

/* A bootstrap has a welcome, a notice of exit and its answer, a batch of departures, a goodbye. */
static struct traffic simulate(const struct job_log *log, uint64_t ranks)
{
    const uint64_t of_each_rank = HANDSHAKE + 5 * HEADER + size_divide_up(ranks, 8);
    const uint64_t forwarders = ranks / HOST_RANKS * (HEADER + sizeof(struct unique_id_location));
    struct traffic traffic = {.rank_0 = log->bootstraps * (ranks * of_each_rank + forwarders)};
    uint64_t *in_tree = calloc(ranks, sizeof *in_tree);
    for (int i = 0; i < log->count; i++)
        traffic.rank_0 += simulate_exchange(&log->exchanges[i], ranks, in_tree);
    traffic.rank_0 += in_tree[0];
    for (uint64_t rank = 0; rank < ranks; rank++)
        traffic.busiest = size_max(traffic.busiest, in_tree[rank]);
    free(in_tree);
    return traffic;
}

static void expect_near(uint64_t simulated, uint64_t counted, const char *what)
{
    cr_expect(simulated > 0.95 * counted && simulated < 1.05 * counted,
              "%s: %" PRIu64 " bytes in the simulation, and %" PRIu64 " in the real job", what,
              simulated, counted);
}

Test(slow_startup_traffic, rank_0_moves_few_bytes_in_the_largest_job)
{
    static const int real_ranks[] = {40, 56};
    static struct job_log logs[COUNT_OF(real_ranks)];
    for (size_t i = 0; i < COUNT_OF(logs); i++)
        run_job(&logs[i], real_ranks[i]);

    /* The first job's sequence must predict the second job too. */
    for (size_t i = 0; i < COUNT_OF(logs); i++) {
        const struct traffic simulated = simulate(&logs[0], real_ranks[i]);
        expect_near(simulated.rank_0, logs[i].counted.rank_0, "rank 0");
        expect_near(simulated.busiest, logs[i].counted.busiest, "the busiest forwarder");
        cr_log_info("%d ranks: rank 0 moves %" PRIu64 " bytes, and %" PRIu64 " in the simulation",
                    real_ranks[i], logs[i].counted.rank_0, simulated.rank_0);
    }

    double for_each_rank_and_host = 1e9;
    for (int ranks = 128; ranks <= BOOTSTRAP_MAX_RANKS; ranks *= 2) {
        const struct traffic traffic = simulate(&logs[0], ranks);
        cr_log_info("%5d ranks: rank 0 moves %.1f MB, and the busiest forwarder %.1f MB", ranks,
                    traffic.rank_0 / MB, traffic.busiest / MB);
        const double now = (double)traffic.rank_0 / ranks / ranks * HOST_RANKS;
        cr_expect_lt(now, for_each_rank_and_host, "%d ranks", ranks);
        for_each_rank_and_host = now;

        /* The target is 50 MB. The rest is left for GPUs, whose NICs and NVLS add exchanges. */
        if (ranks == 1024)
            cr_expect(traffic.rank_0 < 35 * MB && traffic.busiest < 35 * MB);
    }
}
