"""The parts of PyTorch that the campaign's job uses. FAKE_NCCL names libfake_nccl.so."""
import contextlib
import ctypes
import os
from types import SimpleNamespace

nccl = ctypes.CDLL(os.environ["FAKE_NCCL"])
nccl.fake_nccl_init.restype = ctypes.c_void_p
live_comms = set()


def abort(comm):
    """As with NCCL, the stream goes on only once all of its communicators are aborted."""
    live_comms.remove(comm.value)
    if not live_comms:
        nccl.fake_nccl_abort()


ctypes.CDLL = {"libnccl.so.2": SimpleNamespace(ncclGroupStart=int, ncclCommAbort=abort)}.get
device = str


def empty(count, device):
    return range(count)


def set_device(device):
    """The first process to find the file FAKE_FAILURE removes it, and fails."""
    with contextlib.suppress(FileNotFoundError):
        os.remove(os.environ.get("FAKE_FAILURE", ""))
        raise RuntimeError("MPS server is not ready")


def make_event(blocking):
    return SimpleNamespace(record=lambda: None, synchronize=nccl.fake_nccl_synchronize)


cuda = SimpleNamespace(set_device=set_device, synchronize=nccl.fake_nccl_synchronize,
                       Event=make_event)
