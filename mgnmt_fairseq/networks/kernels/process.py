"""Settings of the whole process that speed depends on: its threads and its allocator."""

import ctypes
import platform

import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """Stop glibc from returning each large tensor to the kernel and faulting it in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def usable_cores() -> int:
    """torch's count of threads, within the container's CPU quota and the process's affinity."""
    import joblib

    return min(torch.get_num_threads(), joblib.cpu_count())


def set_up_for_decoding() -> None:
    """For a command that owns its process. A library leaves both to the program that calls it."""
    keep_freed_memory()
    if torch.get_num_threads() > 1:
        torch.set_num_threads(usable_cores())
