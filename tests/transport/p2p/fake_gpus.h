/*
 * GPUs in host memory, behind the driver table. A call that breaks a rule which cuda.h documents,
 * or that would block, aborts the test. Ranks may be threads, or processes forked after the start.
 * Each rank must have a GPU of its own, because whatever it holds is recorded under that GPU.
 */
#ifndef MUSTER_TESTS_TRANSPORT_P2P_FAKE_GPUS_H
#define MUSTER_TESTS_TRANSPORT_P2P_FAKE_GPUS_H

#include "common/sizes.h"
#include "transport/p2p/gpu_driver.h"

/* They differ, unlike a real GPU's first two, so that using the wrong one shows. */
#define FAKE_MEMORY_UNIT (64 * KIB)
#define FAKE_BINDING_UNIT (128 * KIB)
#define FAKE_OBJECT_UNIT (4 * MIB)

enum { FAKE_GPUS = 16 };

struct fake_gpu {
    int host;
    bool multicast;
    bool fabric;
    bool imex_channel;
    bool imex_daemon;    /* without it, other hosts' handles cannot be imported */
    bool fabric_manager; /* without it, nothing can be bound */
    int unready_binds;   /* so many binds find the fabric not ready all the same */
    bool masked;         /* CUDA shows its rank no other GPU */
    bool confined;       /* and a device cgroup forbids importing their memory */
    bool no_ipc;         /* its rank cannot open other GPUs' memory from cudaMalloc */

    int calls;            /* so far, of those that can fail */
    int failing_call;     /* that call of them fails; 0 for none */
    char failed_call[32]; /* its name */
};

struct fake_gpus {
    struct fake_gpu gpus[FAKE_GPUS];
    int processors;  /* of each GPU */
    int max_objects; /* that the switches have */
    int objects_made;
};

extern const struct gpu_driver fake_driver;

/* Healthy GPUs with multicast and no IMEX, on one host. Change them while no call is under way. */
struct fake_gpus *fake_gpus_start(void);
void fake_gpus_stop(void);

/* The bytes of all the memory that the current GPU holds. */
uint64_t fake_gpu_allocated(void);

/* Checks that nothing is held any more, not even a file descriptor of this process. */
void fake_gpus_check_idle(void);

/* Gives each GPU a working IMEX, and the host that its letter names. */
void fake_gpus_spread(struct fake_gpus *gpus, const char *hosts);

/*
 * Checks that the switches could serve these bytes at a multicast address of the current GPU, and
 * that they include `buffer` there. Returns what is equal exactly for the same place of an object.
 */
uint64_t fake_multicast_place(const char *address, const char *buffer, size_t bytes);

#endif
