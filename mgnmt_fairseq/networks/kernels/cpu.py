"""What kind of CPU this is, which decides the fastest way to a result."""

import platform
from pathlib import Path

import torch

_INFO = Path("/proc/cpuinfo")

# MKL, which does PyTorch's float32 products, keeps its best kernels for Intel.
IS_AMD = "AuthenticAMD" in (_INFO.read_text() if _INFO.exists() else platform.processor())
VECTORS = torch.backends.cpu.get_cpu_capability()  # such as AVX2 or AVX512
FLOATS_A_REGISTER = 16 if VECTORS == "AVX512" else 8
