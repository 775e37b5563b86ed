"""CuPy's binding of NCCL, with a process for each rank. Their rendezvous is NCCL_COMM_ID."""
import os

import cupy
import numpy as np
from cupy.cuda import nccl
from on_muster import check, inputs

rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
cupy.cuda.Device(rank % int(os.environ["TEST_GPUS"])).use()
os.environ["NCCL_COMM_ID"] = f"127.0.0.1:{int(os.environ['MASTER_PORT']) + 1}"
comm = nccl.NcclCommunicator(ranks, nccl.get_unique_id(), rank)


def shift(source, target, count, datatype, stream):
    nccl.groupStart()
    comm.send(source, count, datatype, (rank + 1) % ranks, stream)
    comm.recv(target, count, datatype, (rank - 1) % ranks, stream)
    nccl.groupEnd()


def run(call, own, wanted, *arguments):
    source, target = cupy.asarray(own), cupy.zeros(wanted.size, np.float32)
    call(source.data.ptr, target.data.ptr, min(own.size, wanted.size), nccl.NCCL_FLOAT32,
         *arguments, cupy.cuda.get_current_stream().ptr)
    return target.get()


for share in (3, 1 << 18):
    rows = inputs(ranks, ranks * share)
    for call, wanted, *arguments in (
        (comm.allReduce, rows.sum(0), nccl.NCCL_SUM),
        (comm.reduceScatter, np.split(rows.max(0), ranks)[rank], nccl.NCCL_MAX),
        (comm.allGather, rows.ravel()),
        (comm.broadcast, rows[1], 1),
        (shift, rows[rank - 1]),
    ):
        check(call.__name__, lambda: run(call, rows[rank], wanted, *arguments), wanted)
comm.destroy()
