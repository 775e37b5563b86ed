/*
 * proxy_rate: the most that one rank's proxy could carry in an alltoall among 1,024 ranks, if its
 * NIC and its GPU cost nothing. It prints a summary in the format of results/.
 *
 * One thread runs the proxy's turns, and between them does to the FIFOs what the kernel would. The
 * time is that thread's CPU time, and includes both.
 */
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "common/list.h"
#include "engine/tuning/select_algorithm.h"
#include "engine/tuning/select_p2p.h"
#include "tests/proxy_rate/free_nic_verbs.h"
#include "tests/proxy_rate/rank_verbs.h"
#include "tests/support/check.h"
#include "tests/support/temp_folder.h"

enum { HOSTS = 128, RUNS = 21, ROWS_OF_A_CASE = 3 };

/* One direction of one channel of a link. */
struct fifo_end {
    struct fifo_ctrl *local, *remote;
    uint64_t *sequence;
    bool sends;
};

/* A step waits until it can use all its FIFOs. A block runs its steps in order, `repeats` times. */
struct block {
    struct fifo_end *ends;
    int *step_ends;
    int end_count, step_count, repeats;
    int steps_done;
};

/* The blocks of a launch run side by side, and a launch starts when the one before has ended. */
struct kernel {
    struct block *blocks;
    int *launch_ends;
    int block_count, launch_count;
    uint32_t slice_bytes;
};

#define APPEND(array, count, item) \
    CHECK(list_append(&(array), &(count), &(item), sizeof(item), NULL) == MUSTER_OK)

static void add_end(struct block *block, enum traffic_class traffic_class, int peer,
                    uint32_t channel, bool sends)
{
    static uint64_t sequences[HOSTS * 8][MAX_CHANNELS][2];
    const struct fifo_link *link = rank_link(traffic_class, peer);
    const struct fifo_end end = {fifo_view_at(link->local_fifo, &link->sizes, channel).ctrl,
                                 fifo_view_at(link->remote_fifo, &link->sizes, channel).ctrl,
                                 &sequences[peer][channel][sends], sends};
    APPEND(block->ends, block->end_count, end);
}

static struct block block_of_plan(const muster_comm *comm, const struct plan *plan,
                                  uint32_t channel)
{
    struct block block = {0};
    for (const struct step *step = plan_steps(plan); step < plan_steps(plan) + plan->step_count;
         step++) {
        for (int i = 0; i < step->sources + step->destinations; i++) {
            const struct operand *operand = &plan_operands(plan)[step->first_operand + i];
            const int peer =
                operand->kind == OPERAND_LINK ? (int)plan_peers(plan)[operand->peer] : 0;
            if (!layout_same_island(&comm->link_map.layout, 0, peer))
                add_end(&block, TRAFFIC_COLLECTIVE, peer, channel, i >= step->sources);
        }
        APPEND(block.step_ends, block.step_count, block.end_count);
    }
    return block;
}

static void add_two_phase(struct kernel *kernel, const muster_comm *comm, struct work work)
{
    select_algorithm(&comm->methods, false, &work);
    CHECK(work.channels > 0 && work.protocol == PROTOCOL_SIMPLE);
    kernel->slice_bytes = work.sliced.slice_bytes;
    const uint64_t slices = size_divide_up(work.sliced.chunk_bytes, kernel->slice_bytes);
    for (uint32_t channel = 0; channel < work.channels; channel++) {
        struct block block = block_of_plan(comm, &work.sliced.plan, channel);
        block.repeats = (int)size_divide_up(slices - channel, work.channels);
        APPEND(kernel->blocks, kernel->block_count, block);
    }
    APPEND(kernel->launch_ends, kernel->launch_count, kernel->block_count);
}

/* Each send and each receive runs on its own, like a block of one step. */
static void add_sends(struct kernel *kernel, const muster_comm *comm, struct work work)
{
    struct p2p_op ops[2 * HOSTS * 8];
    const size_t count = group_list_shard_ops(&work, 0, comm->ranks, ops);
    for (size_t i = 0; i < count; i++) {
        struct p2p_op *op = &ops[i];
        if (!layout_same_island(&comm->link_map.layout, 0, op->peer)) {
            select_p2p(&comm->methods, false, &rank_link(TRAFFIC_SHARDS, op->peer)->sizes, true,
                       op);
            CHECK(op->channels == 1 && op->protocol == PROTOCOL_SIMPLE);
            kernel->slice_bytes = op->slice_bytes;
            struct block block = {.repeats = (int)size_divide_up(op->bytes, op->slice_bytes)};
            add_end(&block, TRAFFIC_SHARDS, op->peer, 0, op->kind == P2P_OP_SEND);
            APPEND(block.step_ends, block.step_count, block.end_count);
            APPEND(kernel->blocks, kernel->block_count, block);
        }
        if ((i + 1) % P2P_OPS_PER_LAUNCH == 0 || i + 1 == count)
            APPEND(kernel->launch_ends, kernel->launch_count, kernel->block_count);
    }
}

static bool is_ready(const struct fifo_end *end)
{
    return end->sends
               ? slot_is_free(*end->sequence, *end->local->credits[PROTOCOL_SIMPLE])
               : header_announces(*fifo_ctrl_header(end->local, PROTOCOL_SIMPLE, *end->sequence),
                                  *end->sequence);
}

/* It takes at most one step. True once the block has ended. */
static bool advance(struct block *block, uint32_t slice_bytes)
{
    if (block->steps_done == block->repeats * block->step_count)
        return true;
    const int step = block->steps_done % block->step_count;
    const struct fifo_end *first = block->ends + (step ? block->step_ends[step - 1] : 0);
    const struct fifo_end *last = block->ends + block->step_ends[step];
    for (const struct fifo_end *end = first; end < last; end++)
        if (!is_ready(end))
            return false;
    for (const struct fifo_end *end = first; end < last; end++) {
        const uint64_t sequence = (*end->sequence)++;
        if (end->sends)
            *fifo_ctrl_header(end->remote, PROTOCOL_SIMPLE, sequence) =
                slot_header(sequence, slice_bytes, 0);
        else
            *end->remote->credits[PROTOCOL_SIMPLE] = sequence + 1;
    }
    block->steps_done++;
    return false;
}

static double cpu_time_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static double time_kernel_us(const struct kernel *kernel)
{
    for (int i = 0; i < kernel->block_count; i++)
        kernel->blocks[i].steps_done = 0;
    const double start = cpu_time_us();
    for (int launch = 0; launch < kernel->launch_count;) {
        bool ended = true;
        for (int i = launch ? kernel->launch_ends[launch - 1] : 0; i < kernel->launch_ends[launch];
             i++)
            ended &= advance(&kernel->blocks[i], kernel->slice_bytes);
        launch += ended;
        rank_progress();
    }
    return cpu_time_us() - start;
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void measure(bool two_phase, uint64_t bytes)
{
    setenv("NCCL_ALGO", two_phase ? "alltoall:hierarchical" : "alltoall:^hierarchical", 1);
    const muster_comm *comm = rank_open(HOSTS);
    const struct work work = {.bytes = bytes, .operation = OPERATION_ALLTOALL};
    struct kernel kernel = {0};
    (two_phase ? add_two_phase : add_sends)(&kernel, comm, work);

    /* The first run connects. */
    double us[RUNS];
    time_kernel_us(&kernel);
    for (int run = 0; run < RUNS; run++)
        us[run] = time_kernel_us(&kernel);
    qsort(us, RUNS, sizeof *us, by_value);

    const muster_error row = phrase("alltoall,%d,%s/Simple,%lu", comm->ranks,
                                    two_phase ? "hierarchical" : "send", bytes);
    const double kilobytes = (double)bytes * (HOSTS - 1) / HOSTS / 1e3;
    const int qps = free_nics_count_qps();
    printf("time_us,%s,%d,%.0f,%.0f,%.0f,\n", row.text, RUNS, us[RUNS / 2], us[0], us[RUNS - 1]);
    printf("network_gb_per_s,%s,%d,%.1f,%.1f,%.1f,\n", row.text, RUNS, kilobytes / us[RUNS / 2],
           kilobytes / us[RUNS - 1], kilobytes / us[0]);
    printf("queue_pairs,%s,1,%d,%d,%d,\n", row.text, qps, qps, qps);
}

int main(void)
{
    static const struct {
        bool two_phase;
        uint64_t bytes;
    } cases[] = {{true, 256 * MIB}, {true, 32 * MIB}, {false, 256 * MIB}, {false, 32 * MIB}};
    puts("measurement,benchmark,ranks,method,size,runs,median,least,most,note\n"
         "experiment,,,,,,,,,proxy_rate");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        fflush(stdout);
        const pid_t child = fork();
        if (child == 0) {
            measure(cases[i].two_phase, cases[i].bytes);
            temp_folder_remove();
            exit(0);
        }
        int status = 0;
        if (child < 0 || waitpid(child, &status, 0) != child || status != 0)
            return 3;
    }
    printf("rows,,,,,,,,,%zu\n", 1 + ROWS_OF_A_CASE * COUNT_OF(cases));
    return 0;
}
