"""Process groups on the fake NCCL. As in PyTorch, a group's first call makes its communicator."""
import ctypes
import functools
import os
import socket
import zlib
from types import SimpleNamespace

from torch import live_comms, nccl

job = SimpleNamespace()
group = SimpleNamespace()
destroy_process_group = nccl.fake_nccl_finish


class Group(tuple):
    def _get_backend(self, device):
        return SimpleNamespace(_comm_ptr=lambda: communicator(self).value)


new_group = Group


def init_process_group(backend, store, rank, world_size):
    job.folder = os.path.dirname(store.removeprefix("file://")).encode()
    job.rank, group.WORLD = rank, Group(range(world_size))
    # The network works for as long as this descriptor is a TCP connection.
    job.server = socket.create_server(("127.0.0.1", 0))
    job.connection = socket.create_connection(job.server.getsockname())
    nccl.fake_nccl_start(os.environ["NCCL_PROFILER_PLUGIN"].encode(), 7,
                         ctypes.c_uint64(zlib.crc32(job.folder)), "NCCL_HOSTID" in os.environ)


@functools.cache
def communicator(group):
    number = ctypes.c_uint64(zlib.crc32(job.folder + bytes(group)))
    comm = nccl.fake_nccl_init(job.folder, number, len(group), group.index(job.rank))
    live_comms.add(comm)
    return ctypes.c_void_p(comm)


def run(function, group, count):
    with socket.socket(fileno=os.dup(job.connection.fileno())) as connection:
        if connection.family != socket.AF_INET:
            nccl.fake_nccl_cut()
    nccl.fake_nccl_collective(communicator(group), function, ctypes.c_uint64(count))


def broadcast(tensor, src, group):
    run(b"Broadcast", group, len(tensor))


def all_reduce(tensor, group):
    run(b"AllReduce", group, len(tensor))


def all_gather_into_tensor(whole, shard, group):
    run(b"AllGather", group, len(shard))


def reduce_scatter_tensor(shard, whole, group):
    run(b"ReduceScatter", group, len(shard))
