"""One rank of the PyTorch job that inject_nccl.py runs on NCCL, and the fault that it makes."""
import ctypes
import os
import signal
import socket
import threading
import time
import traceback
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

RANKS, GROUP_RANKS = 8, 4
STEPS, COMPUTE_SECONDS, LATE_SECONDS = 40, 0.02, 0.05

# The calls of a step: whether it is in the rank's sub-group, its function, and its elements.
CALLS = [(True, "all_gather", 1 << 14), (True, "reduce_scatter", 1 << 14),
         (False, "all_reduce", 1 << 18), (False, "all_reduce", 1 << 8)]


class Run(NamedTuple):
    number: int
    kind: str
    link: str  # "memory" or "sockets"
    timed: bool  # whether NCCL reports the kernels rightly after a broadcast
    culprit: int
    step: int  # the fault comes before this call of this step
    call: int
    pause_seconds: float  # of a checkpoint


def cut_sockets() -> list[Any]:
    """Makes each TCP connection of this process silent, without privileges or a packet filter.

    NCCL's descriptor becomes a socket that nobody reads or writes. The connection stays open for
    as long as the result is kept, so its other end gets no error.
    """
    kept: list[Any] = []
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        try:
            if not os.readlink(f"/proc/self/fd/{descriptor}").startswith("socket:"):
                continue
            connection = socket.socket(fileno=os.dup(descriptor))
            connection.getpeername()
        except OSError:
            continue
        if connection.family in (socket.AF_INET, socket.AF_INET6):
            near, far = socket.socketpair()
            near.setblocking(False)
            os.dup2(near.fileno(), descriptor)
            kept += [connection, far]
    return kept


class Rank:
    def __init__(self, run: Run, rank: int, folder: Path) -> None:
        self.run, self.rank, self.folder = run, rank, folder
        self.stopping = threading.Event()
        self.comms: dict[bool, int] = {}  # NCCL's own, by whether it is the sub-group's
        self.comms_lock = threading.Lock()
        self.cut_connections: list[Any] = []
        torch.cuda.set_device(0)
        dist.init_process_group("nccl", f"file://{folder}/store", rank=rank, world_size=RANKS)
        self.group = [dist.new_group(list(range(first, first + GROUP_RANKS)))
                      for first in range(0, RANKS, GROUP_RANKS)][rank // GROUP_RANKS]
        self.whole, self.shard = (torch.empty(1 << 20, device="cuda") for _ in range(2))
        self.finished = torch.cuda.Event(blocking=True)

    def synchronize(self) -> None:
        self.finished.record()
        self.finished.synchronize()

    def call(self, in_group: bool, function: str, count: int) -> None:
        group = self.group if in_group else dist.group.WORLD
        whole, shard = self.whole[:count], self.shard[:count // GROUP_RANKS]
        if self.stopping.is_set():
            return
        if function == "all_gather":
            dist.all_gather_into_tensor(whole, shard, group=group)
        elif function == "reduce_scatter":
            dist.reduce_scatter_tensor(shard, whole, group=group)
        elif function == "broadcast":
            dist.broadcast(whole, 0, group=group)
        else:
            dist.all_reduce(whole, group=group)
        if in_group not in self.comms:
            with self.comms_lock:
                self.comms[in_group] = group._get_backend(torch.device("cuda"))._comm_ptr()

    def make_fault(self) -> None:
        """A client of MPS that dies while its kernel runs can break the other clients."""
        self.synchronize()
        (self.folder / "fault").write_text(str(time.monotonic()))
        if self.run.kind == "link":
            self.cut_connections = cut_sockets()
        elif self.run.kind in ("kill", "stop"):
            os.kill(os.getpid(), signal.SIGKILL if self.run.kind == "kill" else signal.SIGSTOP)

    def train_step(self, step: int) -> None:
        run = self.run
        time.sleep(run.pause_seconds if run.kind == "checkpoint" and step == run.step
                   else COMPUTE_SECONDS)
        for index, (in_group, function, count) in enumerate(CALLS):
            here = self.rank == run.culprit and index == run.call
            fault = run.kind if here and step == run.step else ""
            if fault and not self.stopping.is_set():
                self.make_fault()
            if here and run.kind == "slow" and step >= run.step:
                time.sleep(LATE_SECONDS)
            if fault != "skip":
                self.call(in_group, function, count // 2 if fault == "mismatch" else count)
        self.synchronize()

    def abort_on_request(self) -> None:
        """Ends the kernels of all communicators at once, and then the process.

        PyTorch would abort one communicator after another, and the first would wait for the
        second's kernel. NCCL raises the abort flag at the call, and does the rest only when the
        group ends, which it never does here.
        """
        while not (self.folder / "stop").exists():
            time.sleep(0.02)
        self.stopping.set()
        time.sleep(0.05)  # for a call that is under way
        with self.comms_lock:
            nccl = ctypes.CDLL("libnccl.so.2")
            nccl.ncclGroupStart()
            for comm in self.comms.values():
                nccl.ncclCommAbort(ctypes.c_void_p(comm))
        torch.cuda.synchronize()
        os._exit(0)

    def train(self) -> None:
        aborter = threading.Thread(target=self.abort_on_request, daemon=True)
        aborter.start()
        try:
            # DDP begins with a broadcast too.
            self.call(False, "broadcast", 1024)
            for step in range(STEPS):
                self.train_step(step)
            with self.comms_lock:
                if not self.stopping.is_set():
                    dist.destroy_process_group()
                    self.comms.clear()
                    return
        except RuntimeError:
            # After a peer's socket was closed, a rank stays, like one that waits in peer memory.
            if not (self.folder / "fault").exists() and not self.stopping.is_set():
                raise
            traceback.print_exc()
        aborter.join()


def main(run: Run, rank: int, folder: Path) -> None:
    os.environ.update(
        RANK=str(rank), WORLD_SIZE=str(RANKS), MUSTER_RECORD_DIR=str(folder / "records"),
        NCCL_MULTI_RANK_GPU_ENABLE="1", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1",
        NCCL_DEBUG="INFO",
        # The blocks of all ranks of all jobs must be on the GPU at the same time.
        NCCL_MAX_CTAS="2",
        # PyTorch must not end a rank whose kernel is running.
        TORCH_NCCL_ASYNC_ERROR_HANDLING="0", TORCH_NCCL_ENABLE_MONITORING="0",
        TORCH_NCCL_DUMP_ON_TIMEOUT="0", TORCH_NCCL_USE_COMM_NONBLOCKING="0")
    if run.timed:
        os.environ["NCCL_ALLGATHERV_ENABLE"] = "0"
    if run.link == "sockets":
        os.environ["NCCL_HOSTID"] = f"host{rank}"
    Rank(run, rank, folder).train()
