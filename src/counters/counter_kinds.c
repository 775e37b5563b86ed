/*
 * The tables of counters and Xids. The ids are those of nvml.h. docs/reference/counters.md gives
 * the source of each limit.
 *
 * Only damage on the part's own wire or in its own memory can be a fault. What congestion, a peer
 * or another job can cause is at most a warning.
 */
#include "counters/counter_kinds.h"

#include "common/sizes.h"

/* clang-format off */
#define ANY {0, 0}
#define NEVER {-1, 0}

static const char memory[] = "Reset the GPU, and have it replaced if the errors come back.";
static const char watch_memory[] = "Run `dcgmi diag -r 3`, and watch the count.";
static const char slot[] = "Reseat the card, and check its riser and PCIe cables.";
static const char nvlink[] = "Compare `nvidia-smi nvlink -e` before and after another run. Have the GPU reseated; the fault may also be at the link's other end.";
static const char cable[] = "Clean or replace the cable and its transceivers, and look at the switch's port. `mlxlink -c -e` shows the link's quality.";
static const char network[] = "Look for congestion, or for a bad link elsewhere on the path. Other jobs on this host count too.";
static const char receiver[] = "Muster's own queue pairs never cause this. Look for another program on this NIC, such as a file system.";

const struct counter_kind counter_kinds[] = {
    {"xid", FROM_XID_EVENTS, 0, NULL, "reported", "time", ANY, NEVER, "", 0},

    {"ecc_corrected", FROM_ECC_FIELDS, 3, NULL, "corrected", "memory error", {100, 0.01}, NEVER, watch_memory, 0},
    {"ecc_uncorrected", FROM_ECC_FIELDS, 4, NULL, "had", "uncorrectable memory error", ANY, ANY, memory, 0},
    {"rows_remapped_corrected", FROM_ECC_FIELDS, 142, NULL, "remapped", "weak memory row", ANY, NEVER, watch_memory, 0},
    {"rows_remapped_uncorrected", FROM_ECC_FIELDS, 143, NULL, "remapped", "bad memory row", ANY, ANY, memory, 0},

    /* A healthy GPU changes its link's speed with its load, which causes a few of these. */
    {"pcie_replays", FROM_PCIE_FIELDS, 94, NULL, "replayed", "PCIe packet", {80, 0.5}, {800, 5}, slot, 0},
    {"pcie_replay_rollovers", FROM_PCIE_FIELDS, 95, NULL, "had", "PCIe replay rollover", {8, 0.01}, NEVER, slot, 0},
    {"pcie_correctable", FROM_PCIE_FIELDS, 173, NULL, "had", "correctable PCIe error", {80, 0.5}, NEVER, slot, 0},
    {"pcie_nonfatal", FROM_PCIE_FIELDS, 179, NULL, "had", "non-fatal PCIe error", ANY, NEVER, slot, 0},
    {"pcie_fatal", FROM_PCIE_FIELDS, 180, NULL, "had", "fatal PCIe error", ANY, ANY, slot, 0},

    {"nvlink_replays", FROM_NVLINK_FIELDS, 161, NULL, "replayed", "time", ANY, {100, 0.2}, nvlink, 0},
    {"nvlink_recoveries", FROM_NVLINK_FIELDS, 162, NULL, "was retrained", "time", ANY, ANY, nvlink, 0},
    {"nvlink_crc_errors", FROM_NVLINK_FIELDS, 163, NULL, "had", "CRC error", {100, 1}, {100, 100}, nvlink, 0},

    {"nvlink_malformed_packets", FROM_NVLINK_5_FIELDS, 206, NULL, "received", "malformed packet", ANY, NEVER, nvlink, 0},
    {"nvlink_buffer_overruns", FROM_NVLINK_5_FIELDS, 207, NULL, "had", "buffer overrun", ANY, NEVER, nvlink, 0},
    {"nvlink_receive_errors", FROM_NVLINK_5_FIELDS, 208, NULL, "received", "damaged packet", ANY, {100, 0.4}, nvlink, 0},
    {"nvlink_integrity_errors", FROM_NVLINK_5_FIELDS, 211, NULL, "had", "link integrity error", ANY, ANY, nvlink, 0},
    {"nvlink_good_recoveries", FROM_NVLINK_5_FIELDS, 213, NULL, "was retrained", "time", ANY, {2, 1.0 / 3600}, nvlink, 0},
    {"nvlink_failed_recoveries", FROM_NVLINK_5_FIELDS, 214, NULL, "went down", "time", ANY, ANY, nvlink, 0},
    {"nvlink_effective_errors", FROM_NVLINK_5_FIELDS, 219, NULL, "had", "effective error", {10, 0.4}, NEVER, nvlink, 0},
    {"nvlink_symbol_errors", FROM_NVLINK_5_FIELDS, 221, NULL, "had", "symbol error", ANY, {100, 0.4}, nvlink, 0},

    {"link_downed", FROM_INFINIBAND_PORT, 0, "counters/link_downed", "went down", "time", ANY, ANY, cable, 8},
    {"link_error_recovery", FROM_INFINIBAND_PORT, 0, "counters/link_error_recovery", "was retrained", "time", ANY, {5, 5.0 / 60}, cable, 8},
    {"symbol_error", FROM_INFINIBAND_PORT, 0, "counters/symbol_error", "had", "symbol error", {2, 10.0 / 3600}, {30, 120.0 / 3600}, cable, 16},
    {"port_rcv_errors", FROM_INFINIBAND_PORT, 0, "counters/port_rcv_errors", "received", "damaged packet", ANY, {100, 10}, cable, 16},
    {"local_link_integrity_errors", FROM_INFINIBAND_PORT, 0, "counters/local_link_integrity_errors", "had", "link integrity error", ANY, ANY, cable, 4},
    {"excessive_buffer_overrun_errors", FROM_INFINIBAND_PORT, 0, "counters/excessive_buffer_overrun_errors", "had", "buffer overrun", ANY, ANY, cable, 4},
    {"port_xmit_discards", FROM_INFINIBAND_PORT, 0, "counters/port_xmit_discards", "discarded", "packet", {100, 100}, NEVER, network, 16},

    {"local_ack_timeout_err", FROM_RDMA_TRANSPORT, 0, "hw_counters/local_ack_timeout_err", "had", "acknowledgement timeout", {10, 1}, NEVER, network, 0},
    {"packet_seq_err", FROM_RDMA_TRANSPORT, 0, "hw_counters/packet_seq_err", "had", "sequence error", {100, 10}, NEVER, network, 0},
    {"implied_nak_seq_err", FROM_RDMA_TRANSPORT, 0, "hw_counters/implied_nak_seq_err", "missed", "read response", {100, 10}, NEVER, network, 0},
    {"roce_slow_restart", FROM_RDMA_TRANSPORT, 0, "hw_counters/roce_slow_restart", "had", "slow restart", {100, 10}, NEVER, network, 0},
    {"req_transport_retries_exceeded", FROM_RDMA_TRANSPORT, 0, "hw_counters/req_transport_retries_exceeded", "ran out of retries", "time", ANY, NEVER, network, 0},
    {"rnr_nak_retry_err", FROM_RDMA_TRANSPORT, 0, "hw_counters/rnr_nak_retry_err", "found a receiver not ready", "time", ANY, NEVER, receiver, 0},

    {"rx_drops", FROM_EFA, 0, "hw_counters/rx_drops", "dropped", "packet", ANY, NEVER, network, 0},
    {"retrans_timeout_events", FROM_EFA, 0, "hw_counters/retrans_timeout_events", "had", "retransmission timeout", ANY, NEVER, network, 0},

    /* One change is a link that has come up, or a link that stays down, which other checks find. */
    {"carrier_changes", FROM_INTERFACE, 0, "carrier_changes", "went down or up", "time", ANY, {1, 0}, cable, 0},
    {"rx_crc_errors", FROM_INTERFACE, 0, "statistics/rx_crc_errors", "received", "damaged frame", ANY, {100, 10}, cable, 0},
    {"rx_missed_errors", FROM_INTERFACE, 0, "statistics/rx_missed_errors", "had no room for", "frame", {1000, 100}, NEVER, network, 0},

    {"aer_correctable", FROM_AER, 0, "aer_dev_correctable", "had", "correctable PCIe error", {80, 0.5}, NEVER, slot, 0},
    {"aer_nonfatal", FROM_AER, 0, "aer_dev_nonfatal", "had", "non-fatal PCIe error", ANY, NEVER, slot, 0},
    {"aer_fatal", FROM_AER, 0, "aer_dev_fatal", "had", "fatal PCIe error", ANY, ANY, slot, 0},

    {"tcp_retransmissions", FROM_TCP, 0, "proc/net/snmp", "retransmitted", "segment", {1000, 0}, NEVER, network, 0},
    {0}};

static const char program[] = "A program's mistake usually causes this, and the program may be another job's. Suspect the GPU only if it recurs on that GPU alone.";
static const char reset[] = "Reset the GPU or reboot, and send the output of nvidia-bug-report.sh to the vendor if it recurs.";
static const char look_up[] = "Read its lines in `dmesg`, and look it up in NVIDIA's catalogue of Xids.";

static const struct xid_meaning xids[] = {
    {13, COUNTER_WARNING, "a kernel raised an exception", program},
    {31, COUNTER_WARNING, "a kernel used a bad address", program},
    {32, COUNTER_WARNING, "a stream of commands was damaged", slot},
    {43, COUNTER_WARNING, "a program was stopped after its own fault", program},
    {45, COUNTER_NORMAL, "the driver cleaned up after a program that was ended", ""},
    {48, COUNTER_FAULT, "an uncorrectable memory error", memory},
    {62, COUNTER_FAULT, "an internal microcontroller halted", reset},
    {63, COUNTER_WARNING, "a memory row is to be remapped", "Reset the GPU, so that the row is taken out of use."},
    {64, COUNTER_FAULT, "a memory row could not be remapped", memory},
    {74, COUNTER_FAULT, "an NVLink error", nvlink},
    {79, COUNTER_FAULT, "the GPU has fallen off the bus", "Reboot, and check the GPU's power, cooling and seating."},
    {92, COUNTER_WARNING, "many corrected memory errors", watch_memory},
    {94, COUNTER_WARNING, "an uncorrectable memory error stopped one program", memory},
    {95, COUNTER_FAULT, "an uncorrectable memory error stopped all programs", memory},
    {109, COUNTER_WARNING, "a switch between programs timed out", program},
    {119, COUNTER_FAULT, "the GPU's system processor did not answer", reset},
    {120, COUNTER_FAULT, "the GPU's system processor failed", reset},
    {136, COUNTER_FAULT, "an NVLink could not be trained", nvlink},
    {137, COUNTER_WARNING, "a program made a forbidden access over NVLink", program},
    {140, COUNTER_FAULT, "an uncorrectable memory error was not contained", memory},
    {143, COUNTER_FAULT, "the GPU could not be initialised", reset},
    {154, COUNTER_WARNING, "the driver asks for a recovery action", "`muster doctor` says which action."}};
/* clang-format on */

const struct counter_kind *counter_kind_find(const char *key)
{
    for (const struct counter_kind *kind = counter_kinds; kind->key; kind++)
        if (strcmp(kind->key, key) == 0)
            return kind;
    return NULL;
}

struct xid_meaning xid_meaning_of(int xid)
{
    for (size_t i = 0; i < COUNT_OF(xids); i++)
        if (xids[i].xid == xid)
            return xids[i];

    /* These have fatal and harmless forms, and NVML's event does not say which. */
    const bool is_nvlink_5 = xid >= 144 && xid <= 150;
    return (struct xid_meaning){xid, COUNTER_WARNING,
                                is_nvlink_5 ? "an NVLink error, which may be harmless"
                                            : "an error that Muster does not know",
                                look_up};
}
