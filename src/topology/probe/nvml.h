/*
 * NVML, the driver's management library, found at run time. The part of its binary interface that
 * Muster uses is declared here, so that building needs no nvml.h.
 */
#ifndef MUSTER_TOPOLOGY_PROBE_NVML_H
#define MUSTER_TOPOLOGY_PROBE_NVML_H

#include <stdbool.h>
#include <stdint.h>

#include "muster.h"

#define NVML_LIBRARY "libnvidia-ml.so.1"

typedef enum nvml_result {
    NVML_OK = 0,
    NVML_UNINITIALIZED = 1,
    NVML_INVALID_ARGUMENT = 2,
    NVML_NOT_SUPPORTED = 3,
    NVML_NO_PERMISSION = 4,
    NVML_NOT_FOUND = 6,
    NVML_INSUFFICIENT_POWER = 8,
    NVML_DRIVER_NOT_LOADED = 9,
    NVML_TIMEOUT = 10,
    NVML_FUNCTION_NOT_FOUND = 13,
    NVML_GPU_IS_LOST = 15,
    NVML_RESET_REQUIRED = 16,
    NVML_OPERATING_SYSTEM = 17,
    NVML_VERSION_MISMATCH = 18, /* between the library and the kernel's module */
    NVML_UNKNOWN = 999
} nvml_result;

typedef struct nvml_device nvml_device;

/* Holds any name, UUID or version. */
enum { NVML_TEXT_SIZE = 96 };

struct nvml_pci {
    char short_text[16];
    unsigned domain, bus, device;
    unsigned product_and_vendor, subsystem;
    char text[32]; /* 00000000:0C:00.0 */
};

enum nvml_remote { NVML_REMOTE_GPU = 0, NVML_REMOTE_SWITCH = 2 };

/* Those of a single link take its number as their scope. Speeds are in MB/s. */
enum nvml_field_id {
    NVML_FIELD_POWER_CAP_NS = 74,
    NVML_FIELD_MEMORY_TEMPERATURE = 82,
    NVML_FIELD_NVLINK_COUNT = 91,
    NVML_FIELD_NVLINK_STATE = 165,
    NVML_FIELD_C2C_COUNT = 170,
    NVML_FIELD_C2C_STATE = 171,
    NVML_FIELD_C2C_SPEED = 172,
    NVML_FIELD_RECOVERY_ACTION = 230,

    /* Some drivers before release 580 have settings of power smoothing under these numbers. */
    NVML_FIELD_WARM_NS = 269,
    NVML_FIELD_HOT_NS = 270,
    NVML_FIELD_POWER_BRAKE_NS = 271
};

/* A link that sleeps to save power wakes when it is used. */
enum { NVML_LINK_DOWN = 0, NVML_LINK_UP = 1, NVML_LINK_ASLEEP = 2 };
enum { NVML_RECOVERY_NONE = 0, NVML_RECOVERY_REBOOT = 2 };
enum { NVML_DOUBLE = 0, NVML_UINT32 = 1, NVML_UINT64 = 3, NVML_INT32 = 5, NVML_UINT16 = 6 };

struct nvml_field {
    unsigned id, scope;
    int64_t time, latency;
    int type;
    nvml_result result;
    union {
        double real;
        uint16_t uint16;
        uint32_t uint32;
        uint64_t uint64;
    } value;
};

enum { NVML_FABRIC_NONE, NVML_FABRIC_NOT_STARTED, NVML_FABRIC_IN_PROGRESS, NVML_FABRIC_COMPLETED };

struct nvml_fabric {
    uint8_t cluster[16];
    nvml_result result; /* of joining, once that has completed */
    unsigned clique;
    uint8_t state;
};

/* Version 3. Version 2 ends before `summary`. */
struct nvml_fabric_health {
    unsigned version;
    struct nvml_fabric fabric;
    unsigned health;
    uint8_t summary;
};

/* A version holds the size of its struct. */
enum { NVML_FABRIC_HEALTH_V2 = 0x02000024, NVML_FABRIC_HEALTH_V3 = 0x03000028 };
_Static_assert(sizeof(struct nvml_fabric_health) == (NVML_FABRIC_HEALTH_V3 & 0xffffff),
               "NVML writes this many bytes");

/* Where `health` has each answer. The first four have two bits; the last has four. */
enum {
    NVML_HEALTH_DEGRADED_SHIFT = 0,
    NVML_HEALTH_ROUTE_RECOVERY_SHIFT = 2,
    NVML_HEALTH_BAD_ROUTE_SHIFT = 4,
    NVML_HEALTH_TIMEOUT_RECOVERY_SHIFT = 6,
    NVML_HEALTH_CONFIGURATION_SHIFT = 8
};

/* An answer is 0 if the GPU does not tell. Values above NVML_CONFIGURATION_OK are faults. */
enum { NVML_HEALTH_YES = 1, NVML_CONFIGURATION_OK = 1 };
enum { NVML_SUMMARY_HEALTHY = 1, NVML_SUMMARY_UNHEALTHY = 2, NVML_SUMMARY_LIMITED = 3 };

enum { NVML_P2P_WRITE = 1, NVML_P2P_OK = 0 };

enum { NVML_ECC_CORRECTED = 0, NVML_ECC_UNCORRECTED = 1, NVML_ECC_SINCE_LOAD = 0 };

/* Why clocks are held down. The other reasons are idleness and settings. */
enum {
    NVML_CLOCKS_POWER_CAP = 0x4,
    NVML_CLOCKS_HARDWARE = 0x8,
    NVML_CLOCKS_WARM = 0x20,
    NVML_CLOCKS_HOT = 0x40,
    NVML_CLOCKS_POWER_BRAKE = 0x80
};

enum { NVML_CLOCK_SM = 1, NVML_CLOCK_MEMORY = 2, NVML_SENSOR_GPU = 0 };

typedef struct nvml_event_set nvml_event_set;

enum { NVML_EVENT_XID = 0x8 };

struct nvml_event {
    nvml_device *gpu;
    uint64_t type, xid;
    unsigned gpu_instance, compute_instance;
};

/* The field, the symbol, and the parameters. */
#define NVML_FUNCTIONS(X)                                                                          \
    X(init, nvmlInit_v2, void)                                                                     \
    X(shutdown, nvmlShutdown, void)                                                                \
    X(driver_version, nvmlSystemGetDriverVersion, char *text, unsigned size)                       \
    X(count, nvmlDeviceGetCount_v2, unsigned *count)                                               \
    X(by_index, nvmlDeviceGetHandleByIndex_v2, unsigned index, nvml_device **gpu)                  \
    X(name, nvmlDeviceGetName, nvml_device *gpu, char *text, unsigned size)                        \
    X(uuid, nvmlDeviceGetUUID, nvml_device *gpu, char *text, unsigned size)                        \
    X(serial, nvmlDeviceGetSerial, nvml_device *gpu, char *text, unsigned size)                    \
    X(vbios, nvmlDeviceGetVbiosVersion, nvml_device *gpu, char *text, unsigned size)               \
    X(part_number, nvmlDeviceGetBoardPartNumber, nvml_device *gpu, char *text, unsigned size)      \
    X(pci, nvmlDeviceGetPciInfo_v3, nvml_device *gpu, struct nvml_pci *pci)                        \
    X(capability, nvmlDeviceGetCudaComputeCapability, nvml_device *gpu, int *major, int *minor)    \
    X(max_pci_generation, nvmlDeviceGetMaxPcieLinkGeneration, nvml_device *gpu, unsigned *value)   \
    X(max_pci_width, nvmlDeviceGetMaxPcieLinkWidth, nvml_device *gpu, unsigned *value)             \
    X(pci_generation, nvmlDeviceGetCurrPcieLinkGeneration, nvml_device *gpu, unsigned *value)      \
    X(pci_width, nvmlDeviceGetCurrPcieLinkWidth, nvml_device *gpu, unsigned *value)                \
    X(nvlink_state, nvmlDeviceGetNvLinkState, nvml_device *gpu, unsigned link, unsigned *up)       \
    X(nvlink_remote_pci, nvmlDeviceGetNvLinkRemotePciInfo_v2, nvml_device *gpu, unsigned link,     \
      struct nvml_pci *pci)                                                                        \
    X(nvlink_remote_type, nvmlDeviceGetNvLinkRemoteDeviceType, nvml_device *gpu, unsigned link,    \
      unsigned *type)                                                                              \
    X(p2p_status, nvmlDeviceGetP2PStatus, nvml_device *gpu, nvml_device *peer, unsigned kind,      \
      unsigned *status)                                                                            \
    X(fields, nvmlDeviceGetFieldValues, nvml_device *gpu, int count, struct nvml_field *fields)    \
    X(fabric, nvmlDeviceGetGpuFabricInfo, nvml_device *gpu, struct nvml_fabric *fabric)            \
    X(fabric_health, nvmlDeviceGetGpuFabricInfoV, nvml_device *gpu,                                \
      struct nvml_fabric_health *fabric)                                                           \
    X(performance_state, nvmlDeviceGetPerformanceState, nvml_device *gpu, unsigned *state)         \
    X(clock_reasons, nvmlDeviceGetCurrentClocksEventReasons, nvml_device *gpu, uint64_t *reasons)  \
    X(old_clock_reasons, nvmlDeviceGetCurrentClocksThrottleReasons, nvml_device *gpu,              \
      uint64_t *reasons)                                                                           \
    X(power, nvmlDeviceGetPowerUsage, nvml_device *gpu, unsigned *milliwatts)                      \
    X(power_limit, nvmlDeviceGetEnforcedPowerLimit, nvml_device *gpu, unsigned *milliwatts)        \
    X(energy, nvmlDeviceGetTotalEnergyConsumption, nvml_device *gpu, uint64_t *millijoules)        \
    X(temperature, nvmlDeviceGetTemperature, nvml_device *gpu, unsigned sensor, unsigned *celsius) \
    X(clock_rate, nvmlDeviceGetClockInfo, nvml_device *gpu, unsigned kind, unsigned *mhz)          \
    X(nvlink_errors, nvmlDeviceGetNvLinkErrorCounter, nvml_device *gpu, unsigned link,             \
      unsigned kind, uint64_t *count)                                                              \
    X(create_events, nvmlEventSetCreate, nvml_event_set **set)                                     \
    X(register_events, nvmlDeviceRegisterEvents, nvml_device *gpu, uint64_t types,                 \
      nvml_event_set *set)                                                                         \
    X(wait_event, nvmlEventSetWait_v2, nvml_event_set *set, struct nvml_event *event,              \
      unsigned milliseconds)                                                                       \
    X(free_events, nvmlEventSetFree, nvml_event_set *set)                                          \
    X(mig_mode, nvmlDeviceGetMigMode, nvml_device *gpu, unsigned *now, unsigned *pending)          \
    X(ecc_mode, nvmlDeviceGetEccMode, nvml_device *gpu, unsigned *now, unsigned *pending)          \
    X(ecc_errors, nvmlDeviceGetTotalEccErrors, nvml_device *gpu, unsigned kind, unsigned period,   \
      uint64_t *count)                                                                             \
    X(remapped_rows, nvmlDeviceGetRemappedRows, nvml_device *gpu, unsigned *corrected,             \
      unsigned *uncorrected, unsigned *pending, unsigned *failed)                                  \
    X(pages_pending, nvmlDeviceGetRetiredPagesPendingStatus, nvml_device *gpu, unsigned *pending)

/* No entry is NULL: one that the driver lacks returns NVML_FUNCTION_NOT_FOUND. */
struct nvml {
#define NVML_FIELD(field, symbol, ...) nvml_result (*(field))(__VA_ARGS__);
    NVML_FUNCTIONS(NVML_FIELD)
#undef NVML_FIELD
};

/* MUSTER_UNSUPPORTED without the library. Call `init` next. There is nothing to close. */
muster_status nvml_load(struct nvml *nvml, const char *file, muster_error *error);

/* To follow a colon. */
const char *nvml_result_text(nvml_result result);

/* The value of a field that has been read, whatever its type. */
uint64_t nvml_field_value(const struct nvml_field *field);

/* Reads one field. */
nvml_result nvml_read_field(const struct nvml *nvml, nvml_device *gpu, enum nvml_field_id id,
                            unsigned scope, uint64_t *value);

enum { NVML_MAX_LINKS = 64 };

/* What the driver says of one GPU. What it cannot tell is zero. */
struct nvml_gpu {
    nvml_device *handle; /* NULL for the reason in `failure` */
    nvml_result failure;
    char bus[20]; /* empty where a sandbox hides it */
    uint16_t vendor, product;

    /* nvml_read_links sets the rest. */
    bool links_read, mig;
    float c2c_gbps;                /* of the links to a Grace CPU that are up, in GB/s */
    int link_count;                /* of the chip; -1 if the driver fails to tell */
    uint64_t links_up, links_down; /* a bit for each link */
    nvml_result links_failure;     /* of the first link whose state cannot be read */
    struct nvml_fabric_health fabric;
};

struct nvml_gpu nvml_find_gpu(const struct nvml *nvml, unsigned index);

/* As CUDA gives it. Zeros if the driver does not tell. */
void nvml_read_uuid(const struct nvml *nvml, nvml_device *gpu, uint8_t uuid[16]);

/* Slow. A GPU in MIG mode cannot use NVLink, so its NVLinks are read only on request. */
void nvml_read_links(const struct nvml *nvml, struct nvml_gpu *gpu, bool even_with_mig);

/* As sysfs writes it: 0000:0c:00.0. */
void nvml_bus_id(const struct nvml_pci *pci, char bus[20]);

#endif
