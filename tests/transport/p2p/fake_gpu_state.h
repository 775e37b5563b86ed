/* What the fake GPUs' two tables share: the record of all that each GPU holds. */
#ifndef MUSTER_TESTS_TRANSPORT_P2P_FAKE_GPU_STATE_H
#define MUSTER_TESTS_TRANSPORT_P2P_FAKE_GPU_STATE_H

#include <pthread.h>

#include "tests/transport/bootstrap/job_fixture.h"
#include "tests/transport/p2p/fake_gpus.h"

enum { MAX_ENTRIES = 2048 };

/* Memory or a multicast object. Number 0 is none, and no number is used twice. */
struct fake_object {
    size_t bytes;
    int references; /* handles, mappings and bindings */
    int owner;
    bool legacy, fabric;
    int devices; /* 0 for memory */
    unsigned joined;
    struct fake_binding {
        int memory;
        size_t bytes;
    } bindings[FAKE_GPUS];
};

struct fake_handle {
    int object;
    int gpu;
};

struct fake_range {
    char *base; /* NULL once it is freed */
    size_t bytes;
    int gpu;
    int object;
    bool has_access;
};

struct fake_gpu_state {
    struct fake_gpus public;
    pthread_mutex_t lock;
    int file;
    int object_count, handle_count, range_count;
    struct fake_object objects[MAX_ENTRIES];
    struct fake_handle handles[MAX_ENTRIES];
    struct fake_range ranges[MAX_ENTRIES];
};

extern struct fake_gpu_state *fake_state;
extern _Thread_local int fake_current;
extern struct device_ops fake_device;

/* Holds the lock until the function returns. */
#define ENTER() \
    __attribute__((cleanup(fake_state_unlock), unused)) const int locked = fake_state_lock()
int fake_state_lock(void);
void fake_state_unlock(const int *unused);

/* All act for the current GPU. The last takes the lock, and the others need it. */
int fake_state_add_object(struct fake_object object);
struct fake_range *fake_state_range_holding(const void *address);
struct fake_range *fake_state_reserve(size_t bytes, size_t alignment);
void fake_state_open_range(struct fake_range *range);
char *fake_state_map_legacy(int object);
void fake_state_unmap_legacy(char *base);

#endif
