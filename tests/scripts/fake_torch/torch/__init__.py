"""The parts of PyTorch that the campaign's job uses. FAKE_NCCL names libfake_nccl.so."""
import ctypes
import os
from types import SimpleNamespace

nccl = ctypes.CDLL(os.environ["FAKE_NCCL"])
nccl.fake_nccl_init.restype = ctypes.c_void_p


def empty(count, device):
    return range(count)


def make_event(blocking):
    return SimpleNamespace(record=lambda: None, synchronize=nccl.fake_nccl_synchronize)


cuda = SimpleNamespace(set_device=lambda device: None, synchronize=nccl.fake_nccl_synchronize,
                       Event=make_event)
