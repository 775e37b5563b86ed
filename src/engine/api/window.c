/* Windows: allocating their memory, registering them, and finding the window of a buffer. */
#include "engine/api/window.h"

#include <stdlib.h>

#include "common/error.h"
#include "engine/comm.h"
#include "engine/init/transport_facts.h"
#include "transport/p2p/gpu_driver.h"

struct ipc_memory window_ipc_memory(const muster_comm *comm)
{
    struct ipc_memory ipc =
        ipc_memory_for(comm->device.driver, link_map_spans_hosts(&comm->link_map, comm->rank));
    ipc.hidden_peers = comm->link_map.hidden_peers;
    return ipc;
}

bool window_any_mapped(const struct window_list *windows)
{
    const muster_window *window = windows->first;
    while (window && !window->device_peer_offsets)
        window = window->next;
    return window;
}

const muster_window *window_find(const struct window_list *windows, const void *buffer,
                                 size_t bytes)
{
    for (const muster_window *window = windows->first; window; window = window->next) {
        const size_t offset = (uintptr_t)buffer - (uintptr_t)window->memory;
        if (window->device_peer_offsets && offset <= window->bytes &&
            bytes <= window->bytes - offset)
            return window;
    }
    return NULL;
}

/* Equal keys for different places would mix up data, so every bit must reach every other. */
static uint64_t mix_key(uint64_t key, uint64_t word)
{
    key = (key ^ word ^ (key ^ word) >> 32) * UINT64_C(0x9e3779b97f4a7c15);
    key = (key ^ key >> 29) * UINT64_C(0xd6e8feb86659fd93);
    return key ^ key >> 32;
}

static char *multicast_address_and_key(const muster_window *window, const char *buffer,
                                       size_t bytes, uint64_t *key)
{
    char *address = multicast_address(&window->multicast, buffer, bytes);
    if (address)
        *key = mix_key(mix_key(*key, window->number), address - window->multicast.address);
    return address;
}

void window_fill_work(struct work *work, const muster_window *input, const muster_window *output)
{
    work->input_peer_offsets = input ? input->device_peer_offsets : NULL;
    work->output_peer_offsets = output ? output->device_peer_offsets : NULL;
    if (!input || !output || ((uintptr_t)work->input | (uintptr_t)work->output) % MULTICAST_VECTOR)
        return;
    if (!input->comm->device.driver) { /* host memory emulates a switch wherever the buffers lie */
        work->multicast.key = 1;
        return;
    }

    /* A buffer that is only the rank's own shard never goes through the switch. */
    const struct collective_buffers buffers = collective_buffers(work->operation);
    struct multicast_view view = {0};
    if (buffers.input == BUFFER_WHOLE &&
        !(view.input = multicast_address_and_key(input, work->input, work->bytes, &view.key)))
        return;
    if (buffers.output == BUFFER_WHOLE &&
        !(view.output = multicast_address_and_key(output, work->output, work->bytes, &view.key)))
        return;
    work->multicast = view;
}

/* An entry message carries the address that its reader must use, so ranks need these offsets. */
static muster_status exchange_peer_offsets(muster_window *window, muster_error *error)
{
    const muster_comm *comm = window->comm;
    const struct layout *layout = &comm->link_map.layout;
    const int local_ranks = layout_local_ranks(layout, comm->rank);
    char *own[ISLAND_MAX_RANKS] = {0};
    for (int i = 0; i < local_ranks; i++)
        own[i] = window->exchange.views[layout_local_peer(layout, comm->rank, i)];
    const size_t row = layout->max_island_size * sizeof(char *);
    window->peer_offsets = calloc((size_t)comm->ranks, sizeof *window->peer_offsets);
    char **views = window->peer_offsets ? malloc(comm->ranks * row) : NULL;
    if (!views)
        return FAIL_MEMORY(error, "out of memory");
    const muster_status status = bootstrap_all_gather(comm->bootstrap, own, row, views, error);
    for (int i = 0; i < local_ranks && status == MUSTER_OK; i++) {
        const int peer = layout_local_peer(layout, comm->rank, i);
        const char *view =
            views[peer * layout->max_island_size + layout->local_rank_of[comm->rank]];
        window->peer_offsets[peer] = (uintptr_t)view - (uintptr_t)window->memory;
    }
    free(views);
    return status;
}

static muster_status upload_peer_offsets(muster_window *window, muster_error *error)
{
    const muster_comm *comm = window->comm;
    const size_t bytes = comm->ranks * sizeof *window->peer_offsets;
    TRY(comm->device.ops->allocate((void **)&window->device_peer_offsets, bytes, error));
    return comm_copy(comm, window->device_peer_offsets, window->peer_offsets, bytes, error);
}

muster_status window_map(muster_window *window, muster_error *error)
{
    muster_comm *comm = window->comm;
    const struct ipc_memory ipc = window_ipc_memory(comm);
    bool with[comm->ranks];
    for (int peer = 0; peer < comm->ranks; peer++)
        with[peer] =
            peer != comm->rank && layout_same_island(&comm->link_map.layout, comm->rank, peer);
    TRY(ipc_exchange_open(&window->exchange, comm->bootstrap, &ipc, window->memory, window->bytes,
                          with, error));
    const muster_status status = exchange_peer_offsets(window, error);
    if (status != MUSTER_OK)
        return async_error_raise(&comm->async_error, status, error->text);
    return bootstrap_agree(comm->bootstrap, upload_peer_offsets(window, error), error);
}

muster_status window_bind(muster_window *window, muster_error *error)
{
    muster_comm *comm = window->comm;
    const struct ipc_memory ipc = window_ipc_memory(comm);
    TRY(multicast_open(&window->multicast, comm->bootstrap, &comm->link_map.layout, &ipc,
                       window->memory, error));
    if (window->multicast.retried)
        log_line(&comm->log, LOG_WARN, "the NVSwitches were ready only at the second attempt");
    window->number = ++comm->windows.bound;
    return MUSTER_OK;
}

void window_close(muster_window *window)
{
    multicast_close(&window->multicast);
    ipc_exchange_close(&window->exchange);
    window->comm->device.ops->release(window->device_peer_offsets);
    free(window->peer_offsets);
}

/* Logs every such note, and keeps the first. Returns a fact for the caller to add. */
static struct run_fact note_window(muster_comm *comm, enum fallback_kind kind, const char *what,
                                   const char *reason)
{
    const muster_error note = phrase("A window %s: %s", what, reason);
    log_line(&comm->log, LOG_WARN, "%s", note.text);
    if (!comm->windows.note.text[0])
        comm->windows.note = note;
    return run_fact_make(FACT_FALLBACK, kind, SOURCE_UNSUPPORTED, -1, "A window %s", what);
}

static muster_status compare_starts(const muster_window *window, muster_error *error)
{
    muster_comm *comm = window->comm;
    const uint64_t start = window->memory - window->multicast.allocation;
    uint64_t starts[comm->ranks];
    TRY(bootstrap_all_gather(comm->bootstrap, &start, sizeof start, starts, error));
    int rank = 1;
    while (rank < comm->ranks &&
           starts[rank] == starts[layout_local_peer(&comm->link_map.layout, rank, 0)])
        rank++;
    if (rank < comm->ranks)
        fact_list_add(&comm->facts,
                      note_window(comm, FALLBACK_WINDOW_NO_NVLS,
                                  "starts at different offsets in the ranks' allocations",
                                  "NVLS copies buffers whose offsets differ"));
    return MUSTER_OK;
}

/* Neither memory of the wrong kind nor a full switch is a fault of the hardware. */
static muster_status bind_if_possible(muster_window *window, muster_error *error)
{
    muster_comm *comm = window->comm;
    muster_error reason;
    (void)comm->device.driver->take_error();
    const muster_status status = window_bind(window, &reason);
    if (status == MUSTER_OK)
        return compare_starts(window, error);
    TRY(bootstrap_status(comm->bootstrap, error));
    const char *what =
        status == MUSTER_NO_MEMORY
            ? "is not bound to NVLS, since the switches may have no multicast object left"
            : "is not bound to NVLS";
    struct run_fact fact = note_window(comm, FALLBACK_WINDOW_NO_NVLS, what, reason.text);
    fact.degrades = status != MUSTER_UNSUPPORTED && status != MUSTER_NO_MEMORY;
    fact.source = status == MUSTER_UNSUPPORTED ? SOURCE_UNSUPPORTED : SOURCE_MUSTER;
    comm->nvls.degraded |= fact.degrades;
    transport_facts_driver_failure(comm, fact);
    return MUSTER_OK;
}

static muster_status register_window(void *context, muster_error *error)
{
    muster_window *window = context;
    muster_comm *comm = window->comm;
    comm->device.ops->ignore_captures();
    muster_status status = comm->device.ops->select(comm->device.number, error);
    if (!window->memory || window->bytes == 0)
        status = FAIL(error, MUSTER_INVALID, "a window must not be NULL or empty");
    TRY(bootstrap_agree(comm->bootstrap, status, error));
    if (comm->methods.model.paths[DATA_PATH_ZERO_COPY].gbps == 0)
        return MUSTER_OK;
    status = window_map(window, error);
    const bool fabric = link_map_any_spans_hosts(&comm->link_map);
    if (status == MUSTER_UNSUPPORTED && (fabric || comm->link_map.hidden_peers)) {
        const char *what = fabric
                               ? "cannot be reached from other hosts, so its data is staged"
                               : "cannot be reached on GPUs that CUDA hides, so its data is staged";
        fact_list_add(&comm->facts, note_window(comm, FALLBACK_WINDOW_STAGED, what, error->text));
        return MUSTER_OK;
    }
    return status == MUSTER_OK && comm->nvls.passed ? bind_if_possible(window, error) : status;
}

/* If no window is bound to multicast, an NVLS plan would only displace better zero-copy plans. */
static void update_multicast(muster_comm *comm)
{
    comm->methods.windows_unbound = comm->nvls.passed && comm->windows.first;
    for (const muster_window *window = comm->windows.first; window; window = window->next)
        comm->methods.windows_unbound &= window->number == 0;
}

muster_status muster_window_begin(muster_comm *comm, void *memory, size_t bytes,
                                  muster_window **window)
{
    TRY(comm_check_ready(comm));
    if (!window || comm->group.depth > 0)
        return FAIL(&comm->last_error, MUSTER_INVALID, "muster_window_begin was %s",
                    window ? "called inside a group" : "given NULL");
    muster_window *made = *window = calloc(1, sizeof *made);
    if (!made)
        return FAIL_MEMORY(&comm->last_error, "out of memory");
    made->comm = comm;
    made->memory = memory;
    made->bytes = bytes;
    const muster_status status =
        async_job_begin(&comm->job, register_window, made, &comm->last_error);
    if (status != MUSTER_OK) {
        free(made);
        *window = NULL;
        return status;
    }
    made->next = comm->windows.first;
    comm->windows.first = made;
    return MUSTER_OK;
}

static bool is_registering(const muster_window *window)
{
    return window->comm->job.running && window->comm->job.context == window;
}

muster_status muster_window_end(muster_window *window)
{
    if (!window)
        return MUSTER_INVALID;
    if (!is_registering(window))
        return MUSTER_OK;
    const muster_status status = async_job_end(&window->comm->job, &window->comm->last_error);
    if (status == MUSTER_OK)
        update_multicast(window->comm);
    else
        muster_window_destroy(window);
    return status;
}

void window_unlink(muster_window *window)
{
    muster_comm *comm = window->comm;
    if (is_registering(window))
        async_job_end(&comm->job, NULL);
    muster_window **link = &comm->windows.first;
    while (*link != window)
        link = &(*link)->next;
    *link = window->next;
    update_multicast(comm);
}

static void free_window(muster_window *window)
{
    const muster_comm *comm = window->comm;
    void *before = NULL;
    (void)device_enter(comm->device.ops, comm->device.number, comm->device.context, &before, NULL);
    window_close(window);
    comm->device.ops->restore(before);
    free(window);
}

void muster_window_destroy(muster_window *window)
{
    if (!window)
        return;
    window_unlink(window);
    free_window(window);
}

void window_free_all(struct window_list *windows)
{
    for (muster_window *window = windows->first, *next = NULL; window; window = next) {
        next = window->next;
        muster_window_destroy(window);
    }
    for (muster_window *window; (window = windows->deferred);) {
        windows->deferred = window->next;
        free_window(window);
    }
}

static struct ipc_memory ipc_memory_on(int device)
{
    return ipc_memory_for(device == MUSTER_HOST ? NULL : &gpu_driver_cuda, false);
}

muster_status muster_alloc(void **memory, size_t bytes, int device, muster_error *error)
{
    if (!memory)
        return FAIL(error, MUSTER_INVALID, "muster_alloc was given NULL");
    *memory = NULL;
    if (bytes == 0 || bytes > PTRDIFF_MAX)
        return FAIL(error, MUSTER_INVALID, "cannot allocate %zu bytes", bytes);
    const struct device_ops *ops = NULL;
    void *before = NULL;
    TRY(device_lookup(device, &ops, error));
    TRY(device_enter(ops, device, NULL, &before, error));
    const struct ipc_memory ipc = ipc_memory_on(device);
    const muster_status status = ipc.ops->allocate(&ipc, memory, bytes, error);
    ops->restore(before);
    return status;
}

void muster_free(void *memory, int device)
{
    const struct device_ops *ops = NULL;
    void *before = NULL;
    if (!memory || device_lookup(device, &ops, NULL) != MUSTER_OK ||
        device_enter(ops, device, NULL, &before, NULL) != MUSTER_OK)
        return;
    const struct ipc_memory ipc = ipc_memory_on(device);
    ipc.ops->release(&ipc, memory);
    ops->restore(before);
}
