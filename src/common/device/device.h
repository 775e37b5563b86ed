/* The device table: memory and streams, in host memory or on a CUDA GPU. */
#ifndef MUSTER_COMMON_DEVICE_DEVICE_H
#define MUSTER_COMMON_DEVICE_DEVICE_H

#include <stdbool.h>
#include <stdint.h>

#include "muster.h"

struct device_info {
    char name[96];
    char bus_id[16];  /* domain:bus:device, as 0000:00:06; zeros for the host */
    uint8_t uuid[16]; /* zeros for the host */
    int processors;   /* a GPU's SMs, or the cores that this process may use */
};

struct device_ops {
    /* Fails, with the driver's reason, when there is no usable device. */
    muster_status (*count)(int *count, muster_error *error);
    muster_status (*describe)(int device, struct device_info *info, muster_error *error);

    /*
     * This thread's CUDA context, which may be none. Going back by device number instead would
     * create a context on GPU 0 in every thread that had not chosen a GPU.
     */
    void *(*save)(void);
    void (*restore)(void *context);

    /*
     * Lets this thread allocate and wait while graphs are being captured, without breaking them. In
     * a thread of the program, pass the result to `heed_captures` afterwards.
     */
    int (*ignore_captures)(void);
    void (*heed_captures)(int mode);

    /* Makes a device current in this thread. All entries below act on the current device. */
    muster_status (*select)(int device, muster_error *error);
    int (*current)(void);

    /* Bytes that could be allocated now. On the host, within the process's cgroup limits. */
    muster_status (*available)(uint64_t *bytes, muster_error *error);

    /* Aligned to at least 256 bytes. Releasing NULL does nothing. */
    muster_status (*allocate)(void **memory, size_t bytes, muster_error *error);
    void (*release)(void *memory);

    /* Lets the device reach whole pages of host memory, at the address that it returns. */
    muster_status (*pin)(void *memory, size_t bytes, void **on_device, muster_error *error);
    void (*unpin)(void *memory);

    /* A stream does not wait for the default stream. On the host it is NULL, and always idle. */
    muster_status (*stream_create)(void **stream, muster_error *error);
    void (*stream_destroy)(void *stream);
    muster_status (*stream_query)(void *stream, bool *idle, muster_error *error);

    /* Asynchronous. Either side of a copy may be host memory, in use until the stream is idle. */
    muster_status (*copy)(void *to, const void *from, size_t bytes, void *stream,
                          muster_error *error);
    muster_status (*fill)(void *memory, int byte, size_t bytes, void *stream, muster_error *error);
};

extern const struct device_ops device_host;

/* The address of this table is NULL in a build without CUDA. */
extern const struct device_ops device_cuda __attribute__((weak));

/* The table for MUSTER_HOST or a CUDA ordinal. Fails for a GPU in a build without CUDA. */
muster_status device_lookup(int device, const struct device_ops **ops, muster_error *error);

/*
 * Makes a device current for the length of a library call, which ends with ops->restore(before).
 * `context` is what ops->save() gave while the device was selected, or NULL if that is not known.
 * It avoids selecting the device again, which costs 3% of a small operation.
 */
muster_status device_enter(const struct device_ops *ops, int device, void *context, void **before,
                           muster_error *error);

/* Polls a stream until it is idle, or fails with MUSTER_TIMEOUT. */
muster_status device_wait(const struct device_ops *ops, void *stream, uint64_t timeout_ns,
                          muster_error *error);

#endif
