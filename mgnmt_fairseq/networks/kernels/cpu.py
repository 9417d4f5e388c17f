"""What speed depends on in this machine: its kind of CPU, its cores and its allocator."""

import ctypes
import platform
from pathlib import Path

import torch

_INFO = Path("/proc/cpuinfo")

# MKL, which does PyTorch's float32 products, keeps its best kernels for Intel.
IS_AMD = "AuthenticAMD" in (_INFO.read_text() if _INFO.exists() else platform.processor())
VECTORS = torch.backends.cpu.get_cpu_capability()  # such as AVX2 or AVX512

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
    """Set the threads and the allocator. Only a command may do so, since it owns its process."""
    keep_freed_memory()
    if torch.get_num_threads() > 1:
        torch.set_num_threads(usable_cores())
