"""A torch side's device, its clock, and the most device memory that it holds."""

import time

import torch

ON_GPU = torch.cuda.is_available()
PLATFORM = "gpu" if ON_GPU else "cpu"


def now() -> float:
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def peak_device_bytes() -> int | None:
    return torch.cuda.max_memory_allocated() if ON_GPU else None
