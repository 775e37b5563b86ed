/* What the fake GPUs' two tables share: the record of all that each GPU holds. */
#ifndef MUSTER_TESTS_TRANSPORT_P2P_FAKE_GPU_STATE_H
#define MUSTER_TESTS_TRANSPORT_P2P_FAKE_GPU_STATE_H

#include <pthread.h>

#include "tests/transport/bootstrap/job_fixture.h"
#include "tests/transport/p2p/fake_gpus.h"

enum { MOST_ENTRIES = 2048 };

/* Memory or a multicast object. Number 0 is none, and no number is used twice. */
struct object {
    size_t bytes;
    int references; /* handles, mappings and bindings */
    int owner;
    bool legacy, fabric;
    int team; /* 0 for memory */
    unsigned joined;
    struct binding {
        int memory;
        size_t bytes;
    } bindings[FAKE_GPUS];
};

struct handle {
    int object;
    int gpu;
};

struct range {
    char *base; /* NULL once it is freed */
    size_t bytes;
    int gpu;
    int object;
    bool granted;
};

struct books {
    struct fake_gpus public;
    pthread_mutex_t lock;
    int file;
    int object_count, handle_count, range_count;
    struct object objects[MOST_ENTRIES];
    struct handle handles[MOST_ENTRIES];
    struct range ranges[MOST_ENTRIES];
};

extern struct books *books;
extern _Thread_local int fake_current;
extern struct device_ops fake_device;

/* Holds the lock until the function returns. */
#define ENTER() __attribute__((cleanup(books_unlock), unused)) const int locked = books_lock()
int books_lock(void);
void books_unlock(const int *unused);

/* All act for the current GPU. The last takes the lock, and the others need it. */
int books_add_object(struct object object);
struct range *books_range_holding(const void *address);
struct range *books_reserve(size_t bytes, size_t alignment);
void books_open_range(struct range *range);
char *books_map_legacy(int object);
void books_unmap_legacy(char *base);

#endif
