/* The backend for NCCL, which is loaded at run time. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/nccl_abi.h"
#include "common/parse.h"
#include "common/sizes.h"
#include "perf/backends/nccl_tuning.h"
#include "perf/workload/p2p.h"

struct nccl_session {
    struct session base;
    const struct nccl_functions *nccl;
    nccl_comm *comm;
    nccl_comm *parent; /* NULL unless `comm` is a child */
    nccl_op op;
    bool op_created;
    bool declined; /* NCCL reported success for a registration, but made none */
    const char *method;
};

#define SYMBOL(field, name, optional)                          \
    {                                                          \
        name, offsetof(struct nccl_functions, field), optional \
    }

static const struct symbol {
    const char *name;
    size_t offset;
    bool optional; /* older versions lack it */
} symbols[] = {
    SYMBOL(get_version, "ncclGetVersion", false),
    SYMBOL(get_error_string, "ncclGetErrorString", false),
    SYMBOL(get_last_error, "ncclGetLastError", false),
    SYMBOL(get_unique_id, "ncclGetUniqueId", false),
    SYMBOL(comm_init_rank, "ncclCommInitRank", false),
    SYMBOL(comm_init_rank_config, "ncclCommInitRankConfig", true),
    SYMBOL(comm_init_rank_scalable, "ncclCommInitRankScalable", true),
    SYMBOL(comm_split, "ncclCommSplit", true),
    SYMBOL(comm_shrink, "ncclCommShrink", true),
    SYMBOL(comm_get_unique_id, "ncclCommGetUniqueId", true),
    SYMBOL(comm_grow, "ncclCommGrow", true),
    SYMBOL(comm_finalize, "ncclCommFinalize", true),
    SYMBOL(comm_destroy, "ncclCommDestroy", false),
    SYMBOL(comm_abort, "ncclCommAbort", false),
    SYMBOL(comm_get_async_error, "ncclCommGetAsyncError", false),
    SYMBOL(mem_alloc, "ncclMemAlloc", true),
    SYMBOL(mem_free, "ncclMemFree", true),
    SYMBOL(comm_register, "ncclCommRegister", true),
    SYMBOL(comm_deregister, "ncclCommDeregister", true),
    SYMBOL(comm_window_register, "ncclCommWindowRegister", true),
    SYMBOL(comm_window_deregister, "ncclCommWindowDeregister", true),
    SYMBOL(red_op_create_pre_mul_sum, "ncclRedOpCreatePreMulSum", false),
    SYMBOL(red_op_destroy, "ncclRedOpDestroy", false),
    SYMBOL(all_reduce, "ncclAllReduce", false),
    SYMBOL(reduce_scatter, "ncclReduceScatter", false),
    SYMBOL(reduce, "ncclReduce", false),
    SYMBOL(all_gather, "ncclAllGather", false),
    SYMBOL(broadcast, "ncclBroadcast", false),
    SYMBOL(allto_all, "ncclAlltoAll", true),
    SYMBOL(gather, "ncclGather", true),
    SYMBOL(scatter, "ncclScatter", true),
    SYMBOL(send, "ncclSend", false),
    SYMBOL(recv, "ncclRecv", false),
    SYMBOL(group_start, "ncclGroupStart", false),
    SYMBOL(group_end, "ncclGroupEnd", false),
};

static muster_status translate_error(const struct nccl_functions *nccl, nccl_result result,
                                     const char *action, muster_error *error)
{
    if (result == NCCL_SUCCESS)
        return MUSTER_OK;
    /* NCCL reports a dead rank with either result. */
    const bool remote = result == NCCL_REMOTE_ERROR || result == NCCL_SYSTEM_ERROR;
    const char *detail = nccl->get_last_error(NULL);
    return FAIL(error, remote ? MUSTER_PEER : MUSTER_DEVICE, "NCCL cannot %s: %s%s%s", action,
                nccl->get_error_string(result), *detail ? ": " : "", detail);
}

static muster_status check(struct nccl_session *self, nccl_result result, const char *action)
{
    return translate_error(self->nccl, result, action, self->base.error);
}

static muster_status refuse_host_memory(muster_error *error)
{
    return FAIL(error, MUSTER_INVALID, "--engine nccl runs only on GPUs, not --device cpu");
}

/* Only libmuster-nccl takes host memory, and MUSTER_NCCL_LIB may name it. */
static muster_status check_options(const struct options *options, bool reduces, muster_error *error)
{
    (void)reduces;
    return options->device == DEVICE_CPU && !parse_environment("MUSTER_NCCL_LIB")
               ? refuse_host_memory(error)
               : MUSTER_OK;
}

static const char *library_path(void)
{
    const char *named = parse_environment("MUSTER_NCCL_LIB");
    return named ? named : "libnccl.so.2";
}

/* NULL unless libmuster-nccl is loaded, from whichever file. */
static void *find_muster(void)
{
    return dlopen("libmuster-nccl.so.0", RTLD_LAZY | RTLD_NOLOAD);
}

static muster_status refuse_muster(muster_error *error)
{
    return FAIL(error, MUSTER_UNSUPPORTED,
                "NCCL cannot be tested, because libmuster-nccl is loaded in its place; take that "
                "out of LD_PRELOAD, LD_LIBRARY_PATH and MUSTER_NCCL_LIB");
}

muster_status backend_nccl_require_real(muster_error *error)
{
    (void)dlopen(library_path(), RTLD_LAZY | RTLD_LOCAL);
    return find_muster() ? refuse_muster(error) : MUSTER_OK;
}

/* An older NCCL would lack a function, or ignore a field of the configuration. */
static muster_status check_features(const struct options *options, int version, bool is_muster,
                                    muster_error *error)
{
    const struct {
        const char *name;
        int minor_version;
        bool is_wanted;
        bool is_in_muster;
    } features[] = {
        {"comm_ops_perf grow", 29, options->comm.op == COMM_GROW, false},
        {"-x 2", 28, options->cta_policy == 2, false},
        {"-x 1", 27, options->cta_policy == 1, false},
        {"comm_ops_perf shrink", 27, options->comm.op == COMM_SHRINK, true},
        {"-S (--share)", 23, options->comm.share, false},
        {"comm_ops_perf", 23, options->is_comm_ops, true},
    };
    for (size_t i = 0; i < COUNT_OF(features); i++) {
        if (features[i].is_wanted && is_muster && !features[i].is_in_muster)
            return FAIL(error, MUSTER_INVALID, "%s needs NCCL itself, not libmuster-nccl",
                        features[i].name);
        if (features[i].is_wanted && version < 20000 + 100 * features[i].minor_version)
            return FAIL(error, MUSTER_INVALID, "%s needs NCCL 2.%d or later, and this is %d.%d",
                        features[i].name, features[i].minor_version, version / 10000,
                        version / 100 % 100);
    }
    return options->device == DEVICE_CPU && !is_muster ? refuse_host_memory(error) : MUSTER_OK;
}

/*
 * The library stays loaded, because its threads outlive its communicators. libmuster-nccl is run
 * only if MUSTER_NCCL_LIB names it. Beside a real NCCL it would take some of NCCL's own calls.
 */
static muster_status load(struct backend_library *library, const struct options *options,
                          muster_error *error)
{
    if (options->tuning)
        nccl_tuning_enable();
    const char *path = library_path();
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!handle)
        return FAIL(error, MUSTER_UNSUPPORTED,
                    "cannot load NCCL: %s; set MUSTER_NCCL_LIB to the path of libnccl.so.2",
                    dlerror());
    const void *muster = find_muster();
    if (muster && (muster != handle || !parse_environment("MUSTER_NCCL_LIB")))
        return refuse_muster(error);
    struct nccl_functions *nccl = calloc(1, sizeof *nccl);
    library->state = nccl;
    if (!nccl)
        return FAIL_MEMORY(error, "out of host memory");
    for (const struct symbol *symbol = symbols; symbol < symbols + COUNT_OF(symbols); symbol++) {
        void *address = dlsym(handle, symbol->name);
        if (!address && !symbol->optional)
            return FAIL(error, MUSTER_UNSUPPORTED, "%s is not NCCL 2.13 or later: it lacks %s",
                        path, symbol->name);
        memcpy((char *)nccl + symbol->offset, (const void *)&address, sizeof address);
    }
    int code = 0;
    TRY(translate_error(nccl, nccl->get_version(&code), "tell its version", error));
    snprintf(library->version, sizeof library->version, "%d.%d.%d%s", code / 10000,
             code / 100 % 100, code % 100, muster ? "+libmuster-nccl" : "");
    /* libmuster-nccl must use the device that --device has chosen. */
    if (muster && options->device != DEVICE_AUTO)
        setenv("MUSTER_DEVICE", options->device == DEVICE_CPU ? "cpu" : "gpu", 1);
    return check_features(options, code, muster, error);
}

/* The user's own values are kept. */
static void share_gpu(int processors)
{
    setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", 0);
    /* Ranks wait for each other, so all their blocks must fit on the GPU at once. */
    int blocks = 64;
    while (blocks > 1 && blocks > processors)
        blocks /= 2;
    char text[16];
    snprintf(text, sizeof text, "%d", blocks);
    setenv("NCCL_MAX_CTAS", text, 0);
}

static muster_status id_create(const void *library, bool one_host, muster_id *id,
                               muster_error *error)
{
    (void)one_host;
    const struct nccl_functions *nccl = library;
    nccl_id created;
    _Static_assert(sizeof created == sizeof *id, "one travels as the other");
    TRY(translate_error(nccl, nccl->get_unique_id(&created), "create an id", error));
    memcpy(id, &created, sizeof created);
    return MUSTER_OK;
}

/* The values are those that nccl-tests gives, which differ between its two kinds of program. */
static nccl_full_config config_of(const struct session *session)
{
    const bool is_sweep = session->id_count == 0;
    return (nccl_full_config){.start = {sizeof(nccl_full_config), NCCL_CONFIG_MAGIC,
                                        NCCL_FULL_CONFIG_VERSION, NCCL_UNSET, NCCL_UNSET,
                                        NCCL_UNSET, NCCL_UNSET},
                              .split_share = is_sweep ? NCCL_UNSET : session->shares_resources,
                              .traffic_class = NCCL_UNSET,
                              .collnet_enable = NCCL_UNSET,
                              .cta_policy = session->cta_policy ? session->cta_policy : NCCL_UNSET,
                              .shrink_share = is_sweep ? NCCL_UNSET : session->shares_resources,
                              .nvls_ctas = NCCL_UNSET,
                              .channels_per_net_peer = NCCL_UNSET,
                              .nvlink_centric_scheduling = is_sweep ? 1 : NCCL_UNSET,
                              .graph_usage_mode = is_sweep ? session->uses_graphs : NCCL_UNSET,
                              .rma_contexts = NCCL_UNSET};
}

static nccl_result init(const struct session *session, const muster_id *ids, nccl_comm **comm)
{
    const struct nccl_functions *nccl = session->library;
    const int rank = session->config.rank, ranks = session->config.ranks;
    nccl_full_config config = config_of(session);
    if (session->id_count > 0)
        return nccl->comm_init_rank_scalable(comm, ranks, rank, session->id_count, (nccl_id *)ids,
                                             &config.start);
    nccl_id id;
    memcpy(&id, ids, sizeof id);
    return nccl->comm_init_rank_config
               ? nccl->comm_init_rank_config(comm, ranks, id, rank, &config.start)
               : nccl->comm_init_rank(comm, ranks, id, rank);
}

static muster_status end(struct session *session, const muster_id *id)
{
    struct nccl_session *self = (struct nccl_session *)session;
    const struct nccl_functions *nccl = session->library;
    self->nccl = nccl;
    if ((session->registration == REGISTER_LOCAL && !(nccl->mem_alloc && nccl->comm_register)) ||
        (session->registration == REGISTER_SYMMETRIC && !nccl->comm_window_register))
        return FAIL(session->error, MUSTER_UNSUPPORTED,
                    "this NCCL is too old: -R 1 needs 2.19, and -R 2 needs 2.27");
    nccl_comm *comm = NULL;
    TRY(check(self, init(session, id, &comm), "create a communicator"));
    self->comm = comm;
    return MUSTER_OK;
}

static void close_session(struct session *session)
{
    struct nccl_session *self = (struct nccl_session *)session;
    (void)self->nccl->comm_destroy(self->comm);
}

/* It frees the communicator, so no other thread may do it while the rank is inside NCCL. */
static void abort_own_thread(struct session *session)
{
    struct nccl_session *self = (struct nccl_session *)session;
    if (self->comm)
        (void)self->nccl->comm_abort(self->comm);
}

static muster_status adopt_child(struct nccl_session *self, nccl_result result, nccl_comm *child,
                                 const char *action)
{
    TRY(check(self, result, action));
    self->parent = self->comm;
    self->comm = child;
    return MUSTER_OK;
}

static muster_status split(struct session *session, int color)
{
    struct nccl_session *self = (struct nccl_session *)session;
    nccl_comm *child = NULL;
    const nccl_result result = self->nccl->comm_split(self->comm, color, 0, &child, NULL);
    return adopt_child(self, result, child, "split a communicator");
}

static muster_status shrink(struct session *session, int kept, bool aborts)
{
    struct nccl_session *self = (struct nccl_session *)session;
    const int count = session->config.ranks - kept;
    int *excluded = calloc((size_t)count, sizeof *excluded);
    if (!excluded)
        return FAIL_MEMORY(session->error, "out of host memory");
    for (int i = 0; i < count; i++)
        excluded[i] = kept + i;
    nccl_comm *child = NULL;
    const nccl_result result = self->nccl->comm_shrink(self->comm, excluded, count, &child, NULL,
                                                       aborts ? NCCL_SHRINK_ABORTS : 0);
    free(excluded);
    return adopt_child(self, result, child, "shrink a communicator");
}

static muster_status grow_id(struct session *session, muster_id *id)
{
    struct nccl_session *self = (struct nccl_session *)session;
    return check(self, self->nccl->comm_get_unique_id(self->comm, (nccl_id *)id),
                 "create an id for growing");
}

static muster_status grow(struct session *session, const muster_id *id, int ranks)
{
    struct nccl_session *self = (struct nccl_session *)session;
    self->nccl = session->library;
    nccl_full_config config = config_of(session);
    nccl_comm *child = NULL;
    const nccl_result result =
        self->nccl->comm_grow(self->comm, ranks, (const nccl_id *)id,
                              self->comm ? -1 : session->config.rank, &child, &config.start);
    return adopt_child(self, result, child, "grow a communicator");
}

static muster_status finalize(struct session *session)
{
    struct nccl_session *self = (struct nccl_session *)session;
    return check(self, self->nccl->comm_finalize(self->comm), "finalize a communicator");
}

static muster_status destroy(struct session *session, bool aborts)
{
    struct nccl_session *self = (struct nccl_session *)session;
    nccl_comm *comm = self->comm;
    self->comm = self->parent;
    self->parent = NULL;
    return aborts ? check(self, self->nccl->comm_abort(comm), "abort a communicator")
                  : check(self, self->nccl->comm_destroy(comm), "destroy a communicator");
}

static muster_status allocate(struct session *session, void **memory, size_t bytes)
{
    struct nccl_session *self = (struct nccl_session *)session;
    return check(self, self->nccl->mem_alloc(memory, bytes), "allocate a buffer");
}

static void release(struct session *session, void *memory)
{
    (void)((struct nccl_session *)session)->nccl->mem_free(memory);
}

static muster_status register_buffer(struct session *session, void *memory, size_t bytes,
                                     void **handle)
{
    struct nccl_session *self = (struct nccl_session *)session;
    nccl_result result = NCCL_SUCCESS;
    *handle = NULL;
    if (session->registration == REGISTER_LOCAL) {
        result = self->nccl->comm_register(self->comm, memory, bytes, handle);
    } else {
        nccl_window *window = NULL;
        result = self->nccl->comm_window_register(self->comm, memory, bytes, &window,
                                                  NCCL_WINDOW_SYMMETRIC);
        *handle = window;
    }
    self->declined |= !*handle;
    return check(self, result, "register a buffer");
}

static void deregister_buffer(struct session *session, void *handle)
{
    struct nccl_session *self = (struct nccl_session *)session;
    if (!handle)
        return;
    if (session->registration == REGISTER_LOCAL)
        (void)self->nccl->comm_deregister(self->comm, handle);
    else
        (void)self->nccl->comm_window_deregister(self->comm, handle);
}

static muster_status prepare(struct session *session, const struct op_args *args)
{
    struct nccl_session *self = (struct nccl_session *)session;
    if (self->op_created)
        TRY(check(self, self->nccl->red_op_destroy(self->op, self->comm), "destroy an operator"));
    self->op = (nccl_op)args->op;
    self->op_created = args->op == MUSTER_MULSUM;
    if (!self->op_created)
        return MUSTER_OK;
    uint64_t scalar = args->scalar;
    return check(self,
                 self->nccl->red_op_create_pre_mul_sum(&self->op, &scalar, (nccl_type)args->type,
                                                       NCCL_SCALAR_HOST_IMMEDIATE, self->comm),
                 "create the mulsum operator");
}

static nccl_result start(const struct nccl_session *self, const struct op_args *args)
{
    const struct nccl_functions *nccl = self->nccl;
    const void *input = args->input;
    void *output = args->output;
    const size_t count = args->count;
    const nccl_type type = (nccl_type)args->type;
    switch (args->operation) {
    case OPERATION_ALL_GATHER:
        return nccl->all_gather(input, output, count, type, self->comm, args->stream);
    case OPERATION_ALLTOALL:
        return nccl->allto_all(input, output, count, type, self->comm, args->stream);
    case OPERATION_BROADCAST:
        return nccl->broadcast(input, output, count, type, args->root, self->comm, args->stream);
    case OPERATION_GATHER:
        return nccl->gather(input, output, count, type, args->root, self->comm, args->stream);
    case OPERATION_SCATTER:
        return nccl->scatter(input, output, count, type, args->root, self->comm, args->stream);
    case OPERATION_REDUCE:
        return nccl->reduce(input, output, count, type, self->op, args->root, self->comm,
                            args->stream);
    case OPERATION_REDUCE_SCATTER:
        return nccl->reduce_scatter(input, output, count, type, self->op, self->comm, args->stream);
    default:
        return nccl->all_reduce(input, output, count, type, self->op, self->comm, args->stream);
    }
}

/* These three came with NCCL 2.28. */
static bool lacks(const struct nccl_functions *nccl, enum operation operation)
{
    return (operation == OPERATION_ALLTOALL && !nccl->allto_all) ||
           (operation == OPERATION_GATHER && !nccl->gather) ||
           (operation == OPERATION_SCATTER && !nccl->scatter);
}

static muster_status collective(struct session *session, const struct op_args *args)
{
    struct nccl_session *self = (struct nccl_session *)session;
    self->method = lacks(self->nccl, args->operation) ? P2P_METHOD_NAME : NULL;
    if (self->method)
        return p2p_collective(session, args);
    const nccl_result result = start(self, args);
    if (result == NCCL_SUCCESS)
        return MUSTER_OK;
    char action[32];
    snprintf(action, sizeof action, "start %s", operation_names[args->operation]);
    return check(self, result, action);
}

static muster_status group_begin(struct session *session)
{
    struct nccl_session *self = (struct nccl_session *)session;
    return check(self, self->nccl->group_start(), "begin a group");
}

static muster_status send_to(struct session *session, const struct op_args *args, int peer)
{
    struct nccl_session *self = (struct nccl_session *)session;
    return check(self,
                 self->nccl->send(args->input, args->count, (nccl_type)args->type, peer, self->comm,
                                  args->stream),
                 "send");
}

static muster_status receive_from(struct session *session, const struct op_args *args, int peer)
{
    struct nccl_session *self = (struct nccl_session *)session;
    return check(self,
                 self->nccl->recv(args->output, args->count, (nccl_type)args->type, peer,
                                  self->comm, args->stream),
                 "receive");
}

static muster_status group_end(struct session *session)
{
    struct nccl_session *self = (struct nccl_session *)session;
    return check(self, self->nccl->group_end(), "start a group");
}

static muster_status session_status(struct session *session)
{
    struct nccl_session *self = (struct nccl_session *)session;
    nccl_result result = NCCL_SUCCESS;
    TRY(check(self, self->nccl->comm_get_async_error(self->comm, &result), "tell its state"));
    return result == NCCL_IN_PROGRESS ? MUSTER_OK : check(self, result, "finish an operation");
}

static const char *note(const struct session *session, int index)
{
    if (((const struct nccl_session *)session)->declined && index-- == 0)
        return "NCCL declined to register the buffers, so -R has no effect";
    return index == 0 ? nccl_tuning_note() : NULL;
}

static struct tuning_choice take_tuning(struct session *session)
{
    (void)session;
    return nccl_tuning_take();
}

static const char *last_method(const struct session *session)
{
    return ((const struct nccl_session *)session)->method;
}

static const struct backend_comm_ops comm_ops = {split, shrink, grow_id, grow, finalize, destroy};

const struct backend backend_nccl = {
    .comm_ops = &comm_ops,
    .lacks_in_place_alltoall = true,
    .session_size = sizeof(struct nccl_session),
    .check_options = check_options,
    .load = load,
    .share_gpu = share_gpu,
    .id_create = id_create,
    .end = end,
    .close = close_session,
    .abort_own_thread = abort_own_thread,
    .allocate = allocate,
    .release = release,
    .register_buffer = register_buffer,
    .deregister_buffer = deregister_buffer,
    .prepare = prepare,
    .collective = collective,
    .group_begin = group_begin,
    .send = send_to,
    .receive = receive_from,
    .group_end = group_end,
    .status = session_status,
    .take_tuning = take_tuning,
    .note = note,
    .last_method = last_method,
};
