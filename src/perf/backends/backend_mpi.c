/* The backend for MPI: host buffers, and one rank in each process of MPI_COMM_WORLD. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "common/types.h"
#include "launch/mpi_status.h"
#include "perf/workload/p2p.h"

/* MPI counts in an int, so longer buffers go in pieces of this many bytes. */
#define PIECE GIB

struct growable_buffer {
    void *memory;
    size_t bytes;
};

struct mpi_session {
    struct session base;
    MPI_Comm comm;
    const char *method;
    struct growable_buffer scratch;

    /* Messages start at once, and the end of the outermost group waits for them. */
    int depth;
    size_t pending;
    struct growable_buffer requests;
};

/* Zero where MPI has none, and for "all". */
static const MPI_Datatype mpi_types[TYPE_COUNT + 1] = {
    [MUSTER_INT8] = MPI_INT8_T,     [MUSTER_UINT8] = MPI_UINT8_T, [MUSTER_INT32] = MPI_INT32_T,
    [MUSTER_UINT32] = MPI_UINT32_T, [MUSTER_INT64] = MPI_INT64_T, [MUSTER_UINT64] = MPI_UINT64_T,
    [MUSTER_FLOAT] = MPI_FLOAT,     [MUSTER_DOUBLE] = MPI_DOUBLE,
};
static const MPI_Op mpi_ops[OP_COUNT + 1] = {[MUSTER_SUM] = MPI_SUM,
                                             [MUSTER_PROD] = MPI_PROD,
                                             [MUSTER_MAX] = MPI_MAX,
                                             [MUSTER_MIN] = MPI_MIN};

static muster_status check_options(const struct options *options, bool reduces, muster_error *error)
{
    if (options->is_comm_ops)
        return FAIL(error, MUSTER_INVALID, "comm_ops_perf takes --engine muster or nccl, not mpi");
    if (options->tuning)
        return FAIL(error, MUSTER_INVALID, "MPI does not tell which algorithm it chose; use -U 0");
    if (options->device == DEVICE_GPU)
        return FAIL(error, MUSTER_INVALID, "--engine mpi uses host memory, not --device gpu");
    if (options->threads * options->gpus > 1)
        return FAIL(error, MUSTER_INVALID,
                    "--engine mpi has one rank per process; use mpirun -np in place of -g and -t");
    if (options->registration != REGISTER_NONE)
        return FAIL(error, MUSTER_INVALID, "--engine mpi cannot register buffers; use -R 0");
    if (reduces && !mpi_types[options->type])
        return FAIL(error, MUSTER_INVALID,
                    "--engine mpi cannot reduce half, bfloat16 or fp8; give -d one other type");
    if (reduces && !mpi_ops[options->op])
        return FAIL(error, MUSTER_INVALID,
                    "--engine mpi has no avg or mulsum; give -o sum, prod, max or min");
    return MUSTER_OK;
}

static muster_status load(struct backend_library *library, const struct options *options,
                          muster_error *error)
{
    (void)options;
    char text[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    int length = 0;
    TRY(mpi_status(MPI_Get_library_version(text, &length), "tell its version", error));
    const char *number = text + strcspn(text, "0123456789");
    snprintf(library->version, sizeof library->version, "%.*s", (int)strspn(number, "0123456789."),
             number);
    return MUSTER_OK;
}

static muster_status end(struct session *session, const muster_id *id)
{
    (void)id;
    return mpi_status(MPI_Comm_split(MPI_COMM_WORLD, session->group, session->job_rank,
                                     &((struct mpi_session *)session)->comm),
                      "form the groups", session->error);
}

static void close_session(struct session *session)
{
    struct mpi_session *self = (struct mpi_session *)session;
    MPI_Comm_free(&self->comm);
    free(self->requests.memory);
    free(self->scratch.memory);
}

/* An all-reduce, reduce or broadcast of at most one piece. */
static int run_piece(const struct mpi_session *self, const struct op_args *piece)
{
    const bool root = self->base.config.rank == piece->root;
    const void *input = piece->input == piece->output ? MPI_IN_PLACE : piece->input;
    if (piece->operation == OPERATION_ALL_REDUCE)
        return MPI_Allreduce(input, piece->output, (int)piece->count, mpi_types[piece->type],
                             mpi_ops[piece->op], self->comm);
    if (piece->operation == OPERATION_REDUCE)
        return MPI_Reduce(root ? input : piece->input, root ? piece->output : NULL,
                          (int)piece->count, mpi_types[piece->type], mpi_ops[piece->op],
                          piece->root, self->comm);
    /* MPI's broadcast has one buffer. */
    if (root && piece->input != piece->output)
        memcpy(piece->output, piece->input, op_args_bytes(piece));
    return MPI_Bcast(piece->output, (int)op_args_bytes(piece), MPI_BYTE, piece->root, self->comm);
}

static int run_pieces(const struct mpi_session *self, const struct op_args *args)
{
    const size_t bytes = op_args_bytes(args);
    int result = MPI_SUCCESS;
    for (size_t done = 0; done < bytes && result == MPI_SUCCESS; done += PIECE) {
        struct op_args piece = *args;
        piece.input = (const char *)args->input + done;
        /* Where the output is not used, it may be too short to step through. */
        if (args->operation != OPERATION_REDUCE || self->base.config.rank == args->root)
            piece.output = (char *)args->output + done;
        piece.count = size_min(bytes - done, PIECE) / type_size(args->type);
        result = run_piece(self, &piece);
    }
    return result;
}

static int reduce_each_shard(const struct mpi_session *self, const struct op_args *args)
{
    struct op_args shard = *args;
    shard.operation = OPERATION_REDUCE;
    int result = MPI_SUCCESS;
    for (shard.root = 0; shard.root < self->base.config.ranks && result == MPI_SUCCESS;
         shard.root++) {
        shard.input = (const char *)args->input + op_args_bytes(args) * (size_t)shard.root;
        result = run_pieces(self, &shard);
    }
    return result;
}

/* Makes a buffer hold at least `bytes`, and keeps what it held. */
static muster_status reserve(struct growable_buffer *block, size_t bytes, muster_error *error)
{
    if (bytes <= block->bytes)
        return MUSTER_OK;
    bytes = size_max(bytes, 2 * block->bytes);
    void *memory = realloc(block->memory, bytes);
    if (!memory)
        return FAIL_MEMORY(error, "out of host memory");
    *block = (struct growable_buffer){memory, bytes};
    return MUSTER_OK;
}

/* MPI's own way to work in place would overwrite the first shard, whatever the rank. */
static muster_status reduce_scatter(struct mpi_session *self, const struct op_args *args)
{
    const size_t bytes = op_args_bytes(args);
    const bool in_place =
        args->output == (const char *)args->input + bytes * (size_t)self->base.config.rank;
    if (in_place)
        TRY(reserve(&self->scratch, bytes, self->base.error));
    TRY(mpi_status(MPI_Reduce_scatter_block(
                       args->input, in_place ? self->scratch.memory : args->output,
                       (int)args->count, mpi_types[args->type], mpi_ops[args->op], self->comm),
                   "finish a collective", self->base.error));
    if (in_place)
        memcpy(args->output, self->scratch.memory, bytes);
    return MUSTER_OK;
}

/* An all-gather, alltoall, gather or scatter whose shards together fit in an int. */
static int move_shards(const struct mpi_session *self, const struct op_args *args)
{
    const int bytes = (int)op_args_bytes(args);
    const size_t own = op_args_bytes(args) * (size_t)self->base.config.rank;
    const bool root = self->base.config.rank == args->root;
    const char *input = args->input;
    char *output = args->output;
    switch (args->operation) {
    case OPERATION_ALL_GATHER:
        return MPI_Allgather(input == output + own ? MPI_IN_PLACE : input, bytes, MPI_BYTE, output,
                             bytes, MPI_BYTE, self->comm);
    case OPERATION_ALLTOALL:
        return MPI_Alltoall(input == output ? MPI_IN_PLACE : input, bytes, MPI_BYTE, output, bytes,
                            MPI_BYTE, self->comm);
    case OPERATION_GATHER:
        return MPI_Gather(root && input == output + own ? MPI_IN_PLACE : input, bytes, MPI_BYTE,
                          output, bytes, MPI_BYTE, args->root, self->comm);
    default:
        return MPI_Scatter(input, bytes, MPI_BYTE,
                           root && output == input + own ? MPI_IN_PLACE : output, bytes, MPI_BYTE,
                           args->root, self->comm);
    }
}

/* It returns when the collective is complete, in a group too. */
static muster_status collective(struct session *session, const struct op_args *args)
{
    struct mpi_session *self = (struct mpi_session *)session;
    const bool fits = op_args_bytes(args) * (size_t)session->config.ranks <= INT_MAX;
    int result = MPI_SUCCESS;
    self->method = NULL;
    if (args->count == 0)
        return MUSTER_OK;
    switch (args->operation) {
    case OPERATION_ALL_REDUCE:
    case OPERATION_REDUCE:
    case OPERATION_BROADCAST:
        result = run_pieces(self, args);
        break;
    case OPERATION_REDUCE_SCATTER:
        if (fits)
            return reduce_scatter(self, args);
        self->method = "a reduce for each share";
        result = reduce_each_shard(self, args);
        break;
    default:
        if (!fits) {
            self->method = P2P_METHOD_NAME;
            return p2p_collective(session, args);
        }
        result = move_shards(self, args);
    }
    return mpi_status(result, "finish a collective", session->error);
}

static muster_status group_begin(struct session *session)
{
    ((struct mpi_session *)session)->depth++;
    return MUSTER_OK;
}

static muster_status post(struct session *session, const struct op_args *args, int peer,
                          bool sending)
{
    struct mpi_session *self = (struct mpi_session *)session;
    const size_t total = op_args_bytes(args);
    for (size_t done = 0; done < total; done += PIECE) {
        TRY(reserve(&self->requests, (self->pending + 1) * sizeof(MPI_Request), session->error));
        MPI_Request *request = (MPI_Request *)self->requests.memory + self->pending;
        const int bytes = (int)size_min(total - done, PIECE);
        const int result = sending ? MPI_Isend((const char *)args->input + done, bytes, MPI_BYTE,
                                               peer, 0, self->comm, request)
                                   : MPI_Irecv((char *)args->output + done, bytes, MPI_BYTE, peer,
                                               0, self->comm, request);
        TRY(mpi_status(result, "start a message", session->error));
        self->pending++;
    }
    return MUSTER_OK;
}

static muster_status send_to(struct session *session, const struct op_args *args, int peer)
{
    return post(session, args, peer, true);
}

static muster_status receive_from(struct session *session, const struct op_args *args, int peer)
{
    return post(session, args, peer, false);
}

static muster_status group_end(struct session *session)
{
    struct mpi_session *self = (struct mpi_session *)session;
    if (--self->depth > 0)
        return MUSTER_OK;
    const int count = (int)self->pending;
    self->pending = 0;
    return mpi_status(MPI_Waitall(count, (MPI_Request *)self->requests.memory, MPI_STATUSES_IGNORE),
                      "exchange messages", session->error);
}

static const char *last_method(const struct session *session)
{
    return ((const struct mpi_session *)session)->method;
}

const struct backend backend_mpi = {
    .session_size = sizeof(struct mpi_session),
    .splits = true,
    .check_options = check_options,
    .load = load,
    .end = end,
    .close = close_session,
    .collective = collective,
    .group_begin = group_begin,
    .send = send_to,
    .receive = receive_from,
    .group_end = group_end,
    .last_method = last_method,
};
