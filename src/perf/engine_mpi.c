/* The engine table for MPI: host buffers, and one rank in each process of MPI_COMM_WORLD. */
#include <string.h>

#include "common/types.h"
#include "perf/engine.h"
#include "perf/mpi_status.h"

/* MPI counts in an int, so longer buffers go in pieces of this many elements. */
#define PIECE GIB

enum { MAX_MESSAGES = 2048 };

/* A send has an input, and a receive an output. */
struct message {
    const char *input;
    char *output;
    int bytes;
    int peer;
};

struct mpi_session {
    struct session base;
    MPI_Datatype type;
    MPI_Op op;
    int pending;
    struct message messages[MAX_MESSAGES];
};

static MPI_Datatype mpi_type(int64_t type)
{
    switch (type) {
    case MUSTER_INT8:
        return MPI_INT8_T;
    case MUSTER_UINT8:
        return MPI_UINT8_T;
    case MUSTER_INT32:
        return MPI_INT32_T;
    case MUSTER_UINT32:
        return MPI_UINT32_T;
    case MUSTER_INT64:
        return MPI_INT64_T;
    case MUSTER_UINT64:
        return MPI_UINT64_T;
    case MUSTER_FLOAT:
        return MPI_FLOAT;
    case MUSTER_DOUBLE:
        return MPI_DOUBLE;
    default:
        return MPI_DATATYPE_NULL;
    }
}

static MPI_Op mpi_op(int64_t op)
{
    switch (op) {
    case MUSTER_SUM:
        return MPI_SUM;
    case MUSTER_PROD:
        return MPI_PROD;
    case MUSTER_MAX:
        return MPI_MAX;
    case MUSTER_MIN:
        return MPI_MIN;
    default:
        return MPI_OP_NULL;
    }
}

static muster_status accept_options(const struct options *options, bool reduces,
                                    muster_error *error)
{
    if (options->device == DEVICE_GPU)
        return FAIL(error, MUSTER_INVALID, "--engine mpi uses host memory, not --device gpu");
    if (options->threads * options->gpus > 1)
        return FAIL(error, MUSTER_INVALID,
                    "--engine mpi has one rank per process; use mpirun -np in place of -g and -t");
    if (options->registration != REGISTER_NONE)
        return FAIL(error, MUSTER_INVALID, "--engine mpi cannot register buffers; use -R 0");
    if (reduces && mpi_type(options->type) == MPI_DATATYPE_NULL)
        return FAIL(error, MUSTER_INVALID,
                    "--engine mpi cannot reduce half, bfloat16 or fp8; give -d one other type");
    if (reduces && mpi_op(options->op) == MPI_OP_NULL)
        return FAIL(error, MUSTER_INVALID,
                    "--engine mpi has no avg or mulsum; give -o sum, prod, max or min");
    return MUSTER_OK;
}

static muster_status load(struct engine_library *library, muster_error *error)
{
    char text[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    int length = 0;
    TRY(mpi_status(MPI_Get_library_version(text, &length), "tell its version", error));
    const char *number = text + strcspn(text, "0123456789");
    snprintf(library->version, sizeof library->version, "%.*s", (int)strspn(number, "0123456789."),
             number);
    return MUSTER_OK;
}

static muster_status prepare(struct session *session, const struct call *call)
{
    struct mpi_session *self = (struct mpi_session *)session;
    self->type = mpi_type(call->type);
    self->op = mpi_op(call->op);
    return MUSTER_OK;
}

static muster_status collective(struct session *session, enum operation operation,
                                const struct call *call)
{
    (void)operation;
    const struct mpi_session *self = (struct mpi_session *)session;
    for (size_t done = 0; done < call->count; done += PIECE) {
        const size_t offset = done * type_size(call->type);
        const void *input =
            call->input == call->output ? MPI_IN_PLACE : (const char *)call->input + offset;
        TRY(mpi_status(MPI_Allreduce(input, (char *)call->output + offset,
                                     (int)size_min(call->count - done, PIECE), self->type, self->op,
                                     MPI_COMM_WORLD),
                       "all-reduce", session->error));
    }
    return MUSTER_OK;
}

static muster_status group_begin(struct session *session)
{
    ((struct mpi_session *)session)->pending = 0;
    return MUSTER_OK;
}

static muster_status collect(struct session *session, const struct call *call, int peer,
                             bool sending)
{
    struct mpi_session *self = (struct mpi_session *)session;
    const size_t bytes = call->count * type_size(call->type);
    for (size_t done = 0; done < bytes; done += PIECE) {
        if (self->pending == MAX_MESSAGES)
            return FAIL(session->error, MUSTER_UNSUPPORTED,
                        "--engine mpi holds at most %d messages in a group", MAX_MESSAGES);
        self->messages[self->pending++] = (struct message){
            .input = sending ? (const char *)call->input + done : NULL,
            .output = sending ? NULL : (char *)call->output + done,
            .bytes = (int)size_min(bytes - done, PIECE),
            .peer = peer,
        };
    }
    return MUSTER_OK;
}

static muster_status send_to(struct session *session, const struct call *call, int peer)
{
    return collect(session, call, peer, true);
}

static muster_status receive_from(struct session *session, const struct call *call, int peer)
{
    return collect(session, call, peer, false);
}

/* Whatever was posted is waited for, even after a failure, because MPI holds its buffer. */
static muster_status group_end(struct session *session)
{
    const struct mpi_session *self = (struct mpi_session *)session;
    const int count = self->pending;
    MPI_Request requests[MAX_MESSAGES];
    int failure = MPI_SUCCESS;
    for (int i = 0; i < count; i++) {
        const struct message *message = &self->messages[i];
        requests[i] = MPI_REQUEST_NULL;
        const int result = message->input
                               ? MPI_Isend(message->input, message->bytes, MPI_BYTE, message->peer,
                                           0, MPI_COMM_WORLD, &requests[i])
                               : MPI_Irecv(message->output, message->bytes, MPI_BYTE, message->peer,
                                           0, MPI_COMM_WORLD, &requests[i]);
        failure = failure != MPI_SUCCESS ? failure : result;
    }
    for (int i = 0; i < count; i++) {
        const int result = MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        failure = failure != MPI_SUCCESS ? failure : result;
    }
    return mpi_status(failure, "exchange messages", session->error);
}

const struct engine engine_mpi = {
    .session_size = sizeof(struct mpi_session),
    .accept = accept_options,
    .load = load,
    .prepare = prepare,
    .collective = collective,
    .group_begin = group_begin,
    .send = send_to,
    .receive = receive_from,
    .group_end = group_end,
};
