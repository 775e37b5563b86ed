/* The environment variables that the engine reads. */
#include "common/settings/settings.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "common/error.h"
#include "common/parse.h"
#include "common/sizes.h"

static muster_status read_switch(const struct setting *setting, const char *text, void *value,
                                 muster_error *error)
{
    bool on = false;
    TRY(parse_switch(setting->name, text, &on, error));
    *(int *)value = on;
    return MUSTER_OK;
}

static muster_status read_number(const struct setting *setting, const char *text, void *value,
                                 muster_error *error)
{
    int64_t number = 0;
    TRY(parse_integer(setting->name, text, setting->low, setting->high, &number, error));
    *(int *)value = (int)number;
    return MUSTER_OK;
}

/* Takes any number from 0 up. A number above the setting's highest becomes `beyond`. */
static muster_status read_open_ended(const struct setting *setting, const char *text, int beyond,
                                     int *value, muster_error *error)
{
    int64_t number = 0;
    TRY(parse_integer(setting->name, text, 0, INT64_MAX, &number, error));
    *value = number > setting->high ? beyond : (int)number;
    return MUSTER_OK;
}

static muster_status read_capped(const struct setting *setting, const char *text, void *value,
                                 muster_error *error)
{
    return read_open_ended(setting, text, setting->high, value, error);
}

static muster_status read_exponent(const struct setting *setting, const char *text, void *value,
                                   muster_error *error)
{
    return read_open_ended(setting, text, 0, value, error);
}

static muster_status read_text(const struct setting *setting, const char *text, void *value,
                               muster_error *error)
{
    if (strlen(text) >= setting->size)
        return FAIL(error, MUSTER_INVALID, "%s may have %zu characters, but has %zu", setting->name,
                    setting->size - 1, strlen(text));
    memcpy(value, text, strlen(text) + 1);
    return MUSTER_OK;
}

static muster_status read_algorithms(const struct setting *setting, const char *text, void *value,
                                     muster_error *error)
{
    return selection_read_algorithms(setting->name, text, value, error);
}

static muster_status read_protocols(const struct setting *setting, const char *text, void *value,
                                    muster_error *error)
{
    return selection_read_protocols(setting->name, text, value, error);
}

static muster_status read_feature(const struct setting *setting, const char *text, void *value,
                                  muster_error *error)
{
    static const int features[] = {FEATURE_OFF, FEATURE_ON, FEATURE_AUTO};
    int64_t number = 0;
    TRY(parse_integer(setting->name, text, 0, 2, &number, error));
    *(int *)value = features[number];
    return MUSTER_OK;
}

static muster_status read_bytes(const struct setting *setting, const char *text, void *value,
                                muster_error *error)
{
    uint64_t bytes = 0;
    TRY(parse_size(setting->name, text, &bytes, error));
    if (bytes == 0)
        return parse_invalid(setting->name, text, "a number of bytes above 0", error);
    *(int *)value = (int)size_min(bytes, INT32_MAX);
    return MUSTER_OK;
}

static muster_status read_plugin(const struct setting *setting, const char *text, void *value,
                                 muster_error *error)
{
    static const char *const names[] = {"soft-bonding", "none"};
    return parse_choice(setting->name, text, names, COUNT_OF(names), value, error);
}

static muster_status read_net(const struct setting *setting, const char *text, void *value,
                              muster_error *error)
{
    static const char *const names[] = {"IB", "Socket"};
    int index = 0;
    TRY(parse_choice(setting->name, text, names, COUNT_OF(names), &index, error));
    *(int *)value = NET_IB + index;
    return MUSTER_OK;
}

static muster_status read_level(const struct setting *setting, const char *text, void *value,
                                muster_error *error)
{
    /* NCCL's ABORT lies between INFO and TRACE. */
    static const char *const names[] = {"NONE", "VERSION", "WARN", "INFO", "TRACE", "ABORT"};
    int level = 0;
    TRY(parse_choice(setting->name, text, names, COUNT_OF(names), &level, error));
    *(int *)value = level > LOG_TRACE ? LOG_INFO : level;
    return MUSTER_OK;
}

static muster_status read_p2p_level(const struct setting *setting, const char *text, void *value,
                                    muster_error *error)
{
    /* NCCL's other distances count as the farthest of Muster's distances that they include. */
    static const char *const names[] = {"LOC", "NVL", "NVB", "C2C", "PIX",
                                        "PXB", "P2C", "PXN", "PHB", "SYS"};
    static const int levels[COUNT_OF(names)] = {P2P_LOC, P2P_NVL, P2P_NVL, P2P_NVL, P2P_PIX,
                                                P2P_PXB, P2P_PXB, P2P_PXB, P2P_PHB, P2P_SYS};
    int index = 0;
    if (parse_choice(setting->name, text, names, COUNT_OF(names), &index, NULL) == MUSTER_OK)
        *(int *)value = levels[index];
    else if (read_capped(setting, text, &index, NULL) == MUSTER_OK)
        *(int *)value = index == PCI_LOC ? P2P_LOC : index - PCI_PIX + P2P_PIX;
    else
        return parse_invalid(setting->name, text, "LOC, NVL, PIX, PXB, PHB or SYS", error);
    return MUSTER_OK;
}

static muster_status read_distance(const struct setting *setting, const char *text, void *value,
                                   muster_error *error)
{
    int level = 0;
    TRY(read_p2p_level(setting, text, &level, error));
    *(int *)value = level < P2P_PIX ? PCI_LOC : level - P2P_PIX + PCI_PIX;
    return MUSTER_OK;
}

static muster_status read_family(const struct setting *setting, const char *text, void *value,
                                 muster_error *error)
{
    static const char *const names[] = {"AF_INET", "AF_INET6"};
    int index = 0;
    TRY(parse_choice(setting->name, text, names, COUNT_OF(names), &index, error));
    *(int *)value = index ? 6 : 4;
    return MUSTER_OK;
}

/* NCCL ignores a range of another family than NCCL_IB_ADDR_FAMILY names. */
static muster_status read_range(const struct setting *setting, const char *text, void *value,
                                muster_error *error)
{
    struct address_range range = {.version = strchr(text, ':') ? 6 : 4};
    const char *slash = strchr(text, '/'), *named = parse_environment("NCCL_IB_ADDR_FAMILY");
    int family = range.version;
    if (named)
        (void)read_family(setting, named, &family, NULL);
    char address[64];
    snprintf(address, sizeof address, "%.*s", (int)strcspn(text, "/"), text);
    int64_t prefix = 0;
    if (!slash || inet_pton(family == 4 ? AF_INET : AF_INET6, address, range.bytes) != 1 ||
        parse_integer("", slash + 1, 0, family == 4 ? 32 : 128, &prefix, NULL) != MUSTER_OK)
        return parse_invalid(setting->name, text,
                             "a subnet of NCCL_IB_ADDR_FAMILY, such as 10.1.0.0/16", error);
    range.prefix = (uint8_t)prefix;
    memcpy(value, &range, sizeof range);
    return MUSTER_OK;
}

/* Writes two values: the lowest port, then the highest. */
static muster_status read_ports(const struct setting *setting, const char *text, void *value,
                                muster_error *error)
{
    const char *dash = strchr(text, '-');
    char first[16] = "";
    int64_t low = 0;
    int64_t high = 0;
    if (dash && dash < text + sizeof first)
        memcpy(first, text, dash - text);
    if (!dash || parse_integer("", first, 1, UINT16_MAX, &low, NULL) != MUSTER_OK ||
        parse_integer("", dash + 1, low, UINT16_MAX, &high, NULL) != MUSTER_OK)
        return parse_invalid(setting->name, text, "LOW-HIGH within 1-65535, such as 20000-20099",
                             error);
    memcpy(value, (int[]){(int)low, (int)high}, 2 * sizeof(int));
    return MUSTER_OK;
}

/* Writes three values: the kind, the rank and the detail. */
static muster_status read_fault(const struct setting *setting, const char *text, void *value,
                                muster_error *error)
{
    static const char *const prefixes[] = {
        [FAULT_CORRUPT] = "corrupt:", [FAULT_LINK] = "link:",     [FAULT_NVLS] = "nvls:",
        [FAULT_COMPUTE] = "compute:", [FAULT_MEMORY] = "memory:", [FAULT_DEVICE] = "device:",
        [FAULT_STALL] = "stall:",     [FAULT_SKIP] = "skip:",     [FAULT_MISMATCH] = "mismatch:",
        [FAULT_SLOW] = "slow:"};
    int kind = FAULT_CORRUPT;
    while (kind <= FAULT_SLOW && strncmp(text, prefixes[kind], strlen(prefixes[kind])) != 0)
        kind++;
    if (kind > FAULT_SLOW)
        return FAIL(error, MUSTER_INVALID,
                    "%s must be corrupt:RANK, link:RANK, nvls:RANK, stall:RANK, skip:RANK, "
                    "mismatch:RANK, slow:RANK, compute:RANK, memory:RANK or device:RANK",
                    setting->name);
    text += strlen(prefixes[kind]);
    const char *colon = kind >= FAULT_STALL ? strchr(text, ':') : NULL;
    muster_error first, label;
    int64_t rank = 0;
    int64_t detail = kind == FAULT_SLOW ? 1000 : 1;
    error_format(&first, "%.*s", (int)(colon ? (size_t)(colon - text) : strlen(text)), text);
    error_format(&label, "the rank in %s", setting->name);
    TRY(parse_integer(label.text, first.text, 0, INT32_MAX, &rank, error));
    error_format(&label, "the %s in %s", kind == FAULT_SLOW ? "delay" : "operation", setting->name);
    if (colon)
        TRY(parse_integer(label.text, colon + 1, 1, INT32_MAX, &detail, error));
    memcpy(value, (int[]){kind, (int)rank, (int)detail}, 3 * sizeof(int));
    return MUSTER_OK;
}

#define FIELD(type, name) offsetof(struct type, name), sizeof(((struct type *)0)->name)
#define SHARED(name) SETTING_SHARED, FIELD(settings, name)
#define LOCAL(name) SETTING_LOCAL, FIELD(local_settings, name)
#define LENIENT(name) SETTING_LENIENT, FIELD(local_settings, name)

const struct setting settings_table[] = {
    {"NCCL_P2P_DISABLE", "1 sends between GPUs through host memory", SHARED(p2p_disable),
     .read = read_switch},
    {"NCCL_SHM_DISABLE", "1 uses the network in place of host memory", SHARED(shm_disable),
     .read = read_switch},
    {"NCCL_PXN_DISABLE", "1 keeps GPUs from forwarding each other's data to the network",
     SHARED(pxn_disable), .read = read_switch},
    {"NCCL_P2P_LEVEL", "the farthest GPU for peer memory: LOC, NVL, PIX, PXB, PHB or SYS",
     SHARED(p2p_level), read_p2p_level, PCI_LOC, PCI_SYS},
    {"NCCL_NVLS_ENABLE", "0 keeps NVSwitches from reducing", SHARED(nvls), .read = read_feature},
    {"NCCL_NVLS_NCHANNELS", "the GPU blocks for a large operation under NVLS",
     SHARED(nvls_channels), read_number, 1, INT32_MAX},
    {"NCCL_MNNVL_ENABLE", "0 uses no NVLink between hosts", SHARED(mnnvl), .read = read_feature},
    {"NCCL_ALGO", "algorithms to choose from, such as ring;allreduce:^tree", SHARED(algorithms),
     .read = read_algorithms},
    {"NCCL_PROTO", "likewise LL, LL128 and Simple", SHARED(protocols), .read = read_protocols},
    {"NCCL_BUFFSIZE", "bytes that a channel buffers for each peer", SHARED(buffer_bytes),
     .read = read_bytes},
    {"NCCL_MIN_NCHANNELS", "the fewest GPU blocks for a large operation", SHARED(min_channels),
     read_number, 0, INT32_MAX},
    {"NCCL_MAX_NCHANNELS", "the most GPU blocks that one rank launches", SHARED(max_channels),
     read_number, 1, INT32_MAX},
    {"NCCL_MIN_CTAS", "as NCCL_MIN_NCHANNELS", SHARED(min_ctas), read_number, 0, INT32_MAX},
    {"NCCL_MAX_CTAS", "as NCCL_MAX_NCHANNELS", SHARED(max_ctas), read_number, 1, INT32_MAX},
    {"MUSTER_FAULT",
     "a fault for rank R: corrupt:R, link:R, nvls:R, stall:R, skip:R, mismatch:R, slow:R, "
     "compute:R, memory:R, device:R",
     SETTING_SHARED, offsetof(struct settings, fault), 3 * sizeof(int), .read = read_fault},
    {"NCCL_RASP_DISABLE", "1 turns the flight recorder off", SHARED(no_recorder),
     .read = read_switch},
    {"MUSTER_RECORD_DIR", "the folder for flight records (default /dev/shm)", LOCAL(record_dir),
     .read = read_text},
    {"NCCL_TOPO_FILE", "NCCL's XML, which corrects the topology that is found", LOCAL(topo_file),
     .read = read_text},
    {"NCCL_TOPO_DUMP_FILE", "where rank 0 writes its host's topology", LOCAL(topo_dump_file),
     .read = read_text},
    {"NCCL_IGNORE_CPU_AFFINITY", "1 binds ranks near their GPUs beyond the launcher's cores",
     LENIENT(ignore_affinity), read_capped, 0, 1},
    {"NCCL_SOCKET_IFNAME", "the IP interfaces to use: [^][=]prefix,...", LOCAL(socket_ifname),
     .read = read_text},
    {"NCCL_SOCKET_NTHREADS", "threads that move bulk over TCP, from 0 to 16",
     LENIENT(socket_threads), read_number, 0, 16},
    {"NCCL_NET", "Socket uses TCP; IB makes it an error if RDMA cannot be used", LENIENT(net),
     .read = read_net},
    {"NCCL_IB_DISABLE", "1 uses TCP in place of RDMA", LENIENT(ib_disable), read_capped, 0, 1},
    {"NCCL_IB_HCA", "the RDMA ports to use: [^][=]prefix[:port],...", LOCAL(ib_hca),
     .read = read_text},
    {"NCCL_IB_GID_INDEX", "RoCE's GID, from 0 to 255; -1 chooses one", LENIENT(ib_gid_index),
     read_number, -1, 255},
    {"NCCL_IB_ADDR_FAMILY", "the IP version of RoCE's GID: AF_INET or AF_INET6", LENIENT(ib_family),
     .read = read_family},
    {"NCCL_IB_ADDR_RANGE", "the subnet of RoCE's GID, such as 10.1.0.0/16", LENIENT(ib_range),
     .read = read_range},
    {"NCCL_IB_QPS_PER_CONNECTION", "queue pairs for each rail of a link, from 1 to 128",
     LENIENT(ib_qps), read_number, 1, 128},
    {"NCCL_IB_TC", "RoCE's traffic class, from 0 to 255", LENIENT(ib_tc), read_number, 0, 255},
    {"NCCL_IB_SL", "the service level, from 0 to 15", LENIENT(ib_sl), read_number, 0, 15},
    {"NCCL_IB_PKEY", "the index of InfiniBand's partition key", LENIENT(ib_pkey), read_number, 0,
     UINT16_MAX},
    {"NCCL_IB_TIMEOUT", "a period of 4.096 us x 2^value, from 1 to 31; 0 is for ever",
     LENIENT(ib_timeout), read_exponent, 0, 31},
    {"NCCL_IB_RETRY_CNT", "a queue pair's retries, from 0 to 7", LENIENT(ib_retry_count),
     read_number, 0, 7},
    {"NCCL_IB_ECE_ENABLE", "0 keeps NICs from negotiating their vendor's options (ECE)",
     LENIENT(ib_ece), .read = read_feature},
    {"NCCL_IB_PCI_RELAXED_ORDERING", "0 makes NICs keep PCIe's strict ordering",
     LENIENT(ib_relaxed_ordering), .read = read_feature},
    {"NCCL_DMABUF_ENABLE", "0 registers GPU memory only by nvidia-peermem", LENIENT(dma_buf),
     .read = read_feature},
    {"NCCL_CROSS_NIC", "0 pairs only RDMA ports of the same rail; 1 and 2 try others too",
     LENIENT(cross_nic), read_number, 0, 2},
    {"NCCL_NET_GDR_LEVEL", "the farthest NIC for GPUDirect: LOC, PIX, PXB, PHB or SYS",
     LENIENT(gdr_level), read_distance, PCI_LOC, PCI_SYS},
    {"NCCL_NET_PLUGIN", "soft-bonding survives the loss of a NIC; none does not",
     LENIENT(no_bonding), .read = read_plugin},
    {"MUSTER_PORT_RANGE", "LOW-HIGH confines every listening port", LOCAL(ports),
     .read = read_ports},
    {"NCCL_HOSTID", "ranks with different values count as different hosts", LOCAL(host_id),
     .read = read_text},
    {"NCCL_DEBUG", "VERSION, WARN, INFO or TRACE", LENIENT(debug), .read = read_level},
    {"NCCL_DEBUG_FILE", "where NCCL_DEBUG writes; %h is the host, %p the pid", LOCAL(debug_file),
     .read = read_text},
    {"NCCL_COMM_ID", "HOST:PORT of rank 0, for processes that are given RANK and WORLD_SIZE",
     .scope = SETTING_LAUNCHER},
    {"MUSTER_JOB_TOKEN", "a secret that admits processes to the job, where MPI hands out none",
     .scope = SETTING_LAUNCHER},
    {"MUSTER_TIMEOUT", "seconds after which libmuster-nccl calls a wait a stall (default 600)",
     .scope = SETTING_PRELOAD},
    {"MUSTER_COUNTERS", "0 stops --soak from reading the error counters",
     .scope = SETTING_COUNTERS},
    {"MUSTER_PROFILE_KERNELS", "1 makes the profiler plug-in time kernels before NCCL 2.28 too",
     .scope = SETTING_PRELOAD},
    {0},
};

_Static_assert(COUNT_OF(settings_table) <= 64, "local_settings.ignored has a bit for each");
_Static_assert(offsetof(struct settings, fault_detail) ==
                   offsetof(struct settings, fault) + 2 * sizeof(int),
               "read_fault writes all three");

static muster_status read_into(const struct setting *setting, void *values, muster_error *error)
{
    const char *text = parse_environment(setting->name);
    return text ? setting->read(setting, text, (char *)values + setting->offset, error) : MUSTER_OK;
}

muster_status local_settings_read(struct local_settings *settings, muster_error *error)
{
    *settings = (struct local_settings){.socket_threads = -1,
                                        .ib_gid_index = -1,
                                        .cross_nic = 2,
                                        .ib_timeout = 18,
                                        .ib_retry_count = 7,
                                        .gdr_level = PCI_PXB};
    for (const struct setting *setting = settings_table; setting->name; setting++) {
        if (setting->scope == SETTING_LOCAL)
            TRY(read_into(setting, settings, error));
        else if (setting->scope == SETTING_LENIENT &&
                 read_into(setting, settings, NULL) != MUSTER_OK)
            settings->ignored |= UINT64_C(1) << (setting - settings_table);
    }
    settings->ib_disable |= settings->net == NET_SOCKET;
    return MUSTER_OK;
}

const struct setting *settings_find(const char *name)
{
    const struct setting *setting = settings_table;
    while (setting->name && strcmp(setting->name, name) != 0)
        setting++;
    return setting;
}

muster_status setting_check(const struct setting *setting, const char *text, muster_error *error)
{
    union {
        struct settings shared;
        struct local_settings local;
    } scratch;
    return text && setting->read ? setting->read(setting, text, &scratch, error) : MUSTER_OK;
}

bool setting_is_ignored(const struct setting *setting)
{
    return setting->scope == SETTING_LENIENT &&
           setting_check(setting, parse_environment(setting->name), NULL) != MUSTER_OK;
}

bool setting_takes_number(const struct setting *setting)
{
    return setting->high > 0 || setting->read == read_switch || setting->read == read_feature ||
           setting->read == read_bytes;
}

muster_status settings_read(struct settings *settings, int ranks, muster_error *error)
{
    *settings = (struct settings){0};
    for (const struct setting *setting = settings_table; setting->name; setting++)
        if (setting->scope == SETTING_SHARED)
            TRY(read_into(setting, settings, error));
    if (settings->fault != FAULT_NONE && settings->fault_rank >= ranks)
        return FAIL(error, MUSTER_INVALID, "MUSTER_FAULT names rank %d, but the last rank is %d",
                    settings->fault_rank, ranks - 1);
    if (settings->fault >= FAULT_STALL && ranks == 1)
        return FAIL(error, MUSTER_INVALID, "this MUSTER_FAULT needs a second rank to notice it");
    return MUSTER_OK;
}

const char *settings_difference(const struct settings *a, const struct settings *b)
{
    for (const struct setting *setting = settings_table; setting->name; setting++)
        if (setting->scope == SETTING_SHARED &&
            memcmp((const char *)a + setting->offset, (const char *)b + setting->offset,
                   setting->size) != 0)
            return setting->name;
    return NULL;
}
