/* The names that facts have in JSON. */
#include "common/run_fact/run_fact.h"

#include "common/sizes.h"

static const char *const transport_names[TRANSPORT_KINDS] = {
    [TRANSPORT_SAME_GPU] = "same_gpu",
    [TRANSPORT_NVLINK] = "nvlink",
    [TRANSPORT_MNNVL] = "mnnvl",
    [TRANSPORT_NVLS] = "nvls",
    [TRANSPORT_PCIE] = "pcie",
    [TRANSPORT_HOST_MEMORY] = "host_memory",
    [TRANSPORT_GPUDIRECT_RDMA] = "gpudirect_rdma",
    [TRANSPORT_RDMA] = "rdma",
    [TRANSPORT_TCP] = "tcp",
};

static const char *const fallback_names[FALLBACK_KINDS] = {
    [FALLBACK_NO_RDMA] = "no_rdma",
    [FALLBACK_NO_GPUDIRECT] = "no_gpudirect",
    [FALLBACK_PORT_DOWN] = "port_down",
    [FALLBACK_NIC_MISSING] = "nic_missing",
    [FALLBACK_POORER_RAILS] = "poorer_rails",
    [FALLBACK_NO_STANDBY_NIC] = "no_standby_nic",
    [FALLBACK_OTHER_NIC] = "other_nic",
    [FALLBACK_DISTANT_NIC] = "distant_nic",
    [FALLBACK_BOOTSTRAP_PATH] = "bootstrap_path",
    [FALLBACK_NVLINKS_DOWN] = "nvlinks_down",
    [FALLBACK_NOT_IN_FABRIC] = "not_in_fabric",
    [FALLBACK_LINK_TEST_FAILED] = "link_test_failed",
    [FALLBACK_NO_P2P] = "no_p2p",
    [FALLBACK_HIDDEN_GPU] = "hidden_gpu",
    [FALLBACK_NO_SHM] = "no_shm",
    [FALLBACK_NO_NVLS] = "no_nvls",
    [FALLBACK_NVLS_TEST_FAILED] = "nvls_test_failed",
    [FALLBACK_WINDOW_NO_NVLS] = "window_no_nvls",
    [FALLBACK_WINDOW_STAGED] = "window_staged",
    [FALLBACK_NO_MNNVL] = "no_mnnvl",
    [FALLBACK_MNNVL_TEST_FAILED] = "mnnvl_test_failed",
    [FALLBACK_OUTSIDE_MNNVL] = "outside_mnnvl",
    [FALLBACK_SETTING_NOT_MET] = "setting_not_met",
    [FALLBACK_NO_TOPOLOGY] = "no_topology",
    [FALLBACK_NO_FLIGHT_RECORDER] = "no_flight_recorder",
};

static const char *const straggler_names[STRAGGLER_KINDS] = {
    [STRAGGLER_RANK] = "rank", [STRAGGLER_LINK] = "link"};

const char *const cause_names[CAUSE_KINDS] = {
    [CAUSE_DIED] = "died",         [CAUSE_FROZEN] = "frozen",   [CAUSE_ABSENT] = "absent",
    [CAUSE_MISMATCH] = "mismatch", [CAUSE_STUCK] = "stuck",     [CAUSE_LINK] = "link",
    [CAUSE_UNKNOWN] = "unknown",   [CAUSE_NO_RAIL] = "no_rail",
};

const char *const failover_kind_names[] = {[FAILOVER_LOST] = "lost",
                                           [FAILOVER_RESTORED] = "restored",
                                           [FAILOVER_UNREACHABLE] = "unreachable"};

const char *const run_fact_source_names[SOURCE_KINDS] = {
    [SOURCE_MUSTER] = "muster",
    [SOURCE_HARDWARE] = "hardware",
    [SOURCE_SETTING] = "setting",
    [SOURCE_UNSUPPORTED] = "unsupported",
};

const struct fact_names run_fact_names[FACT_WRONG_DATA] = {
    [FACT_TRANSPORT] = {"transports", transport_names, TRANSPORT_KINDS},
    [FACT_FALLBACK] = {"fallbacks", fallback_names, FALLBACK_KINDS},
    [FACT_STRAGGLER] = {"stragglers", straggler_names, STRAGGLER_KINDS},
    [FACT_CAUSE] = {"causes", cause_names, CAUSE_KINDS},
    [FACT_FAILOVER] = {"failovers", failover_kind_names, COUNT_OF(failover_kind_names)},
};
