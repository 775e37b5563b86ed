/* The judgement of a burn, on made-up results. */
#include "tools/judge/burn/burn_judgement.h"

#include <criterion/criterion.h>

#include "common/format.h"

enum { GPUS = 8 };

static struct rank_info infos[GPUS];
static struct rank_result ranks[GPUS];
static struct burn_results results;
static struct burn_judgement judgement;

static void make_healthy_server(void)
{
    results = (struct burn_results){GPUS, infos, ranks, .seconds_wanted = 60, .seconds = 60};
    for (int rank = 0; rank < GPUS; rank++) {
        infos[rank] = (struct rank_info){"node", .device = rank,
                                         .info = {"H100", .uuid = {(uint8_t)(rank + 1)}}};
        snprintf(infos[rank].info.bus_id, sizeof infos[rank].info.bus_id, "0000:0%c:00",
                 (char)('0' + rank));
        for (int load = 0; load < LOADS; load++)
            ranks[rank].loads[load] = (struct load_result){.checks = 9, .work = 2e15, .seconds = 4};
        ranks[rank].sensors.throttled_seconds[THROTTLE_POWER_CAP] = 50;
    }
}

static void free_judgement(void)
{
    burn_judgement_free(&judgement);
    judgement = (struct burn_judgement){0};
}

TestSuite(burn_judgement, .init = make_healthy_server, .fini = free_judgement);

/* `words` are those of the first finding. */
static void require(enum verdict verdict, int findings, const char *words)
{
    free_judgement();
    cr_assert_eq(burn_judgement_make(&judgement, &results, NULL), MUSTER_OK);
    const char *text = judgement.finding_count ? judgement.findings->text.text : "";
    cr_assert_eq(judgement.verdict, verdict, "%s", text);
    cr_assert_eq(judgement.finding_count, findings, "%s", text);
    cr_assert(strstr(text, words), "%s", text);
}

Test(burn_judgement, a_slow_gpu_warns_and_then_fails_and_a_fast_gpu_blames_no_other)
{
    ranks[0].loads[GEMM_FP8].work *= 1.2;
    ranks[3].loads[GEMM_FP8].work = 2e15 * 0.966;
    ranks[4].loads[LOAD_LINKS].work /= 2;
    require(VERDICT_PASS, 0, "");
    ranks[3].loads[GEMM_FP8].work = 2e15 * 0.964;
    require(VERDICT_PASS, 1,
            "node GPU 0000:03:00 (rank 3) is 3.6% slower than its peers in fp8: 482 against 500");
    ranks[3].loads[GEMM_TF32].work = 2e15 * 0.931;
    require(VERDICT_PASS, 1, "6.9% slower than its peers in tf32");
    ranks[5].loads[LOAD_MEMORY].work = 2e15 * 0.929;
    require(VERDICT_FAIL, 2, "(rank 5) is 7.1% slower than its peers in memory");
}

Test(burn_judgement, only_gpus_of_one_model_with_one_rank_and_enough_time_are_compared)
{
    results.rank_count = 2;
    ranks[1].loads[GEMM_FP64].work *= 0.9;
    require(VERDICT_FAIL, 1, "(rank 1) is 10.0% slower");
    SET_TEXT(infos[1].info.name, "A100");
    require(VERDICT_PASS, 0, "");
    cr_assert(!judgement.has_compared);
    infos[1] = infos[0];
    require(VERDICT_PASS, 0, "");
    cr_assert(!judgement.has_compared);
    make_healthy_server();
    ranks[1].loads[GEMM_FP64] = (struct load_result){.checks = 1, .work = 1, .seconds = 0.1};
    require(VERDICT_PASS, 0, "");
}

Test(burn_judgement, heat_warns_and_the_hardware_slowing_a_gpu_fails)
{
    ranks[2].sensors.throttled_seconds[THROTTLE_WARM] = 0.2;
    require(VERDICT_PASS, 0, "");
    ranks[2].sensors.throttled_seconds[THROTTLE_WARM] = 12;
    require(VERDICT_PASS, 1, "(rank 2) was slowed by its driver because of heat for 12.0 s");
    ranks[6].sensors.throttled_seconds[THROTTLE_POWER_BRAKE] = 0.1;
    require(VERDICT_FAIL, 2, "(rank 6) was slowed by the server's power brake");
}

Test(burn_judgement, a_format_that_the_library_lacks_is_no_pass_but_one_that_the_gpu_lacks_is)
{
    ranks[4].loads[GEMM_FP8] = (struct load_result){.state = LOAD_ABSENT};
    require(VERDICT_PASS, 0, "");
    ranks[4].loads[GEMM_FP8] = (struct load_result){LOAD_INCOMPLETE, .reason = "too old"};
    require(VERDICT_INCONCLUSIVE, 1,
            "fp8 is incomplete on 1 of 8 ranks. On node GPU 0000:04:00 (rank 4): too old.");
}

Test(burn_judgement, an_early_end_is_no_pass_and_hides_no_wrong_bit)
{
    results.stop.reason = phrase("interrupted");
    require(VERDICT_INCONCLUSIVE, 1, "interrupted");
    burn_stop_add(&results.stop, &(struct burn_stop){{"an ECC error"}, 1, 5});
    require(VERDICT_FAIL, 1, "(rank 5) failed under the load.");
    burn_stop_add(&results.stop, &(struct burn_stop){{"an NVLink error"}, 1, 6});
    require(VERDICT_FAIL, 1, "The GPUs of 2 ranks failed");
    require(VERDICT_FAIL, 1, "an ECC error");
    results.stop.failed_devices = 0;
    ranks[7].loads[GEMM_FP16].wrong = ranks[7].loads[GEMM_INT8].wrong = 2;
    ranks[7].loads[GEMM_FP16].first_wrong.seconds = 30;
    ranks[7].loads[GEMM_INT8].first_wrong = (struct wrong_value){20, true, 5, 6, 0, 0x10, 0x18};
    require(VERDICT_FAIL, 2,
            "(rank 7) computes wrong products: in int8 at 20.0 s, row 5 of column 6 was 0x18 and "
            "not 0x10 (bit 3). Wrong columns: 2 in fp16, 2 in int8.");
}

Test(burn_judgement, a_nic_that_went_down_fails_only_if_it_carried_the_all_reduces)
{
    struct counter_rise rise = {"node",
                                {COUNTER_PART_NIC, .name = "mlx5_2:1"},
                                COUNTERS_INFINIBAND,
                                "link_downed",
                                COUNTER_NO_INDEX,
                                1,
                                .seconds = 60};
    results.counters = (struct counter_report){&rise, .rise_count = 1};
    ranks[2].nics[1] = (struct nic_bytes){.name = "mlx5_2:1"};
    burn_results_mark_used_nics(&results);
    require(VERDICT_PASS, 1, "the test may not have used it");
    ranks[2].nics[1].sent = 1;
    burn_results_mark_used_nics(&results);
    require(VERDICT_FAIL, 1, "mlx5_2:1 went down");
    results.counters = (struct counter_report){0};
}

Test(burn_judgement, a_counter_that_shows_a_fault_fails)
{
    struct counter_rise rise = {"node", {.name = "GPU 3"}, COUNTERS_XID,   "xid", 79,
                                1,      .seconds = 60,     .is_used = true};
    results.counters = (struct counter_report){&rise, .rise_count = 1};
    require(VERDICT_FAIL, 1, "Xid 79");
}
